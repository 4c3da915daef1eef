//! `ta providers`

use super::invocation::Invocation;
use super::output::{self, cell};
use crate::Result;
use crate::ops::{ListProviders, Offer, Providers};
use crate::protocol::text::shell_word;

/// List the installed programs that can run agents, and how to sign in to each
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &mut Invocation) -> Result<()> {
    let Providers { offers, absent, .. } = cx.call(ListProviders)?;
    let headings = ["PROVIDER", "NAME", "COMMAND", "SIGN IN", "PROBLEM"];
    cx.out.list(&offers, headings, cells)?;
    cx.out.flush()?;

    let hint = format!(
        "not installed: {}. Any ACP agent can be added in settings.json",
        absent.join(", ")
    );
    if offers.is_empty() {
        output::hint(&hint);
    } else if !absent.is_empty() {
        cx.out.hint_if_terminal(&hint);
    }
    Ok(())
}

fn cells(offer: &Offer) -> [String; 5] {
    let mut command_line = vec![shell_word(&offer.command)];
    command_line.extend(offer.args.iter().map(|argument| shell_word(argument)));
    [
        offer.id.to_string(),
        offer.name.clone(),
        command_line.join(" "),
        cell(offer.login.as_ref()),
        cell(offer.problem.as_ref()),
    ]
}
