//! `ta providers`

use super::invocation::Invocation;
use super::output::{self, cell};
use crate::Result;
use crate::ops::{ListProviders, Providers};
use crate::protocol::text::shell_word;

/// List the agent programs that are installed, and how to sign in to each
#[derive(Debug, clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Providers { offers, absent, .. } = cx.call(ListProviders)?;
        cx.out.list(
            &offers,
            ["PROVIDER", "NAME", "COMMAND", "SIGN IN", "PROBLEM"],
            |offer| {
                let words: Vec<String> = [&offer.command]
                    .into_iter()
                    .chain(&offer.args)
                    .map(|w| shell_word(w))
                    .collect();
                let login = cell(offer.login.as_ref());
                let problem = cell(offer.problem.as_ref());
                [
                    offer.id.to_string(),
                    offer.name.clone(),
                    words.join(" "),
                    login,
                    problem,
                ]
            },
        )?;
        cx.out.flush()?;

        let others = format!(
            "not installed: {}. Any ACP agent can be added in settings.json",
            absent.join(", ")
        );
        match (offers.is_empty(), absent.is_empty()) {
            (true, _) => output::hint(&others),
            (false, false) => cx.out.hint_if_terminal(&others),
            (false, true) => {}
        }
        Ok(())
    }
}
