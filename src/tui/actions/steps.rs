//! The steps and the parsing that several actions share.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::Result;
use crate::client::Client;
use crate::protocol::api::wire::Posted;
use crate::tui::dialog::{ChatEffect, ChatJobOutcome, Dialog};

/// Queues a job, which returns what to tell the user.
pub fn run_and_report(job: impl FnOnce(&Client) -> Result<String> + Send + 'static) -> ChatEffect {
    ChatEffect::run(|client| job(client).map(ChatJobOutcome::Report))
}

/// Like [`run_and_report`], once the user has said yes.
pub fn confirm_and_run(
    title: &str,
    question: String,
    job: impl FnOnce(&Client) -> Result<String> + Clone + Send + 'static,
) -> ChatEffect {
    ChatEffect::Show(Dialog::confirm(title, question, move || {
        run_and_report(job.clone())
    }))
}

/// Tells the user of a post's warnings, after `report` if there is one.
pub fn post_outcome(posted: Posted, report: Option<String>) -> ChatJobOutcome {
    if !posted.warnings.is_empty() {
        let parts: Vec<String> = report.into_iter().chain(posted.warnings).collect();
        return ChatJobOutcome::Warn(parts.join("; "));
    }
    match report {
        Some(report) => ChatJobOutcome::Report(report),
        None => ChatJobOutcome::Nothing,
    }
}

/// Parses a field's text. Returns `None` if it is blank.
pub fn parse_optional<T: FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    text.parse().map(Some)
}

/// Parses a typed path and expands `~`, since no shell has done so.
pub fn parse_path(typed: &str) -> PathBuf {
    let path = Path::new(typed.trim());
    if let Ok(relative) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(relative);
    }
    path.into()
}
