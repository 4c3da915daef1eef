//! CodeBuddy Code. It is built from its documentation, and tested only against an imitation.

use serde_json::json;

use super::program::{Facts, Program};
use super::{HeadlessSetup, Modes};
use crate::error::Result;
use crate::protocol::agent::turn::Ending;

pub struct CodeBuddy;

impl Program for CodeBuddy {
    fn facts(&self) -> Facts {
        Facts {
            provider: "codebuddy-code",
            title: "CodeBuddy Code",
            commands: &["cbc", "codebuddy"],
            login: "cbc",
            client_meta: || {
                json!({
                    "codebuddy.ai": {"mainAgentSupport": true, "toolModeSupport": true},
                })
            },
            modes: Modes {
                open: &["fullAccess", "bypassPermissions"],
                ..Facts::PLAIN.modes
            },
            folder_files: &[".codebuddy", ".mcp.json"],
            ..Facts::PLAIN
        }
    }

    fn set_up_headless(&self, setup: &mut HeadlessSetup<'_>) -> Result<(), Ending> {
        // No known setting makes CodeBuddy ignore a folder's own settings.
        if let Some(file) = setup.untrusted_files.first() {
            return Err(Ending::Untrusted { file: file.clone() });
        }
        if setup.env.get("CODEBUDDY_CODE_MODE_ENABLED").is_none() {
            setup.env.set("CODEBUDDY_CODE_MODE_ENABLED", "1");
        }
        Ok(())
    }
}
