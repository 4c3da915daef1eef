use crate::Result;
use crate::cli::invocation::Invocation;
use crate::ops::{ListTeams, Team};
use crate::protocol::Handle;

/// List the channels, with who leads and who is answering
#[derive(Debug, clap::Args)]
pub struct Args {}

pub fn run(cx: &mut Invocation) -> Result<()> {
    let teams = cx.call(ListTeams {})?;
    if teams.is_empty() {
        cx.out.hint_if_terminal(
            "there are no channels yet; create one: ta channel create NAME AGENT…",
        );
    }
    let headings = ["CHANNEL", "LEAD", "AGENTS", "ANSWERING", "GOAL"];
    cx.out.list(&teams, headings, cells)
}

fn cells(team: &Team) -> [String; 5] {
    [
        format!("#{}", team.channel),
        Handle::list(team.lead.as_slice()),
        Handle::list(&team.agents),
        Handle::list(&team.answering),
        team.goal.to_string(),
    ]
}
