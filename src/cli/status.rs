use clap_complete::ArgValueCandidates;
use jiff::Timestamp;

use super::complete;
use super::invocation::Invocation;
use super::output::{self, Mode, cell, colour};
use super::project;
use super::usage::{cost, tokens};
use crate::Result;
use crate::ops::{ListStatus, StatusRow};
use crate::protocol::session::presence::MemberState;
use crate::protocol::{ChannelName, time};

/// Show what every agent and script is doing, and what it has spent today
///
/// The states are working, idle, needs-you, paused, held and offline. This command needs no server.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only the members of this channel [default: that of this repository's team, else all]
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,
    /// Everyone, even inside a team's repository
    #[arg(long, conflicts_with = "channel")]
    all: bool,
}

/// The 256-colour code of a row's name.
fn name_colour(row: &StatusRow) -> Option<u8> {
    match row.condition.state {
        MemberState::Working => Some(colour::GREEN),
        MemberState::NeedsYou => Some(colour::RED),
        MemberState::Paused | MemberState::Held => Some(colour::ORANGE),
        MemberState::Idle | MemberState::Offline => None,
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channel = if self.all || self.channel.is_some() {
            self.channel
        } else {
            project::team_here(cx)?
        };
        let rows = cx.call(ListStatus(channel))?;
        if rows.is_empty() {
            cx.out.hint_if_terminal(
                "nobody is here yet; start an agent with desk run or ta agent create",
            );
        }
        let mode = cx.out.mode;
        let headings = ["NAME", "STATE", "FOR", "ON", "FOLDER", "TOKENS", "COST"];
        cx.out
            .coloured_list(&rows, headings, name_colour, |row| cells(row, mode))
    }
}

fn cells(row: &StatusRow, mode: Mode) -> [String; 7] {
    let condition = &row.condition;
    let age = condition
        .since
        .map(|since| time::rough(since.duration_until(Timestamp::now()).unsigned_abs()));
    let dir = row.dir.as_deref().map(|dir| match mode {
        Mode::Terminal => output::short_path(dir),
        _ => dir.display().to_string(),
    });
    [
        row.name.clone(),
        condition.state.to_string(),
        cell(age),
        subject(row),
        cell(dir),
        tokens(&row.spent),
        cost(&row.spent),
    ]
}

/// The `ON` cell: the member's channel, and then what the member is working on or held by. The
/// channel is not repeated if that text already starts with it.
fn subject(row: &StatusRow) -> String {
    let on = row.condition.on.clone();
    let Some(name) = &row.condition.channel else {
        return on.unwrap_or_default();
    };
    let channel = format!("#{name}");
    match on {
        Some(on) if on.starts_with(&channel) => on,
        Some(on) => format!("{channel} {on}"),
        None => channel,
    }
}
