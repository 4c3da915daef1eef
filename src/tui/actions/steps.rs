//! The steps that actions are made of.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use ratatui::text::Span;

use crate::Result;
use crate::client::Client;
use crate::protocol::api::wire::Posted;
use crate::protocol::{Session, SessionName};
use crate::tui::dialog::{Dialog, DialogStep, Done};
use crate::tui::style::{self, DIM, span};

/// `work` returns what to tell the operator.
pub fn run(work: impl FnOnce(&Client) -> Result<String> + Send + 'static) -> DialogStep {
    DialogStep::Run(Box::new(|client| work(client).map(Done::Say)))
}

/// Tells of a post's warnings, after any `news`.
pub fn posted(Posted { warnings, .. }: Posted, news: Option<String>) -> Done {
    if warnings.is_empty() {
        news.map_or(Done::Quietly, Done::Say)
    } else {
        Done::Warn(Vec::from_iter(news.into_iter().chain(warnings)).join("; "))
    }
}

/// Runs the work after asking for confirmation.
pub fn run_if_sure(
    title: &str,
    text: String,
    work: impl Fn(&Client) -> Result<String> + Clone + Send + 'static,
) -> DialogStep {
    DialogStep::Show(Dialog::confirm(title, text, move || run(work.clone())))
}

pub fn session_option(session: &Session) -> (Vec<Span<'static>>, SessionName) {
    let name = match session.clone().into_agent() {
        Some(named) => style::badge(named.agent.face, &named.name),
        None => span(format!("◇ {}", session.name), style::BOLD),
    };
    (
        vec![
            name,
            span(
                format!("  {} · {}", session.kind, style::folder(&session.dir)),
                DIM,
            ),
        ],
        session.name.clone(),
    )
}

pub fn unless_blank<T: FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .map(str::parse)
        .transpose()
}

/// Parses a typed path and expands `~`, since no shell has done so.
pub fn path(typed: &str) -> PathBuf {
    let path = Path::new(typed.trim());
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or(path.into(), |(rest, home)| home.join(rest))
}
