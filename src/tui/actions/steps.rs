//! The steps that actions are made of.

use ratatui::text::Span;

use crate::Result;
use crate::client::Client;
use crate::protocol::{Session, SessionName};
use crate::tui::dialog::{Dialog, Done, Next};
use crate::tui::style::{self, DIM, span};

/// `work` returns what to tell the operator.
pub fn run(work: impl FnOnce(&Client) -> Result<String> + Send + 'static) -> Next {
    Next::Run(Box::new(|client| work(client).map(Done::Say)))
}

/// Runs the work after asking for confirmation.
pub fn run_if_sure(
    title: &str,
    text: String,
    work: impl Fn(&Client) -> Result<String> + Clone + Send + 'static,
) -> Next {
    Next::Show(Dialog::confirm(title, text, move || run(work.clone())))
}

pub fn session_option(session: &Session) -> (Vec<Span<'static>>, SessionName) {
    let name = match session.clone().into_agent() {
        Some(named) => style::badge(named.agent.face, &named.name),
        None => span(format!("◇ {}", session.name), style::BOLD),
    };
    (
        vec![name, span(format!("  {} · {}", session.kind, style::folder(&session.dir)), DIM)],
        session.name.clone(),
    )
}
