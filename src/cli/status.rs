use clap_complete::ArgValueCandidates;
use jiff::Timestamp;

use super::complete;
use super::invocation::Invocation;
use super::output::{self, Mode, cell};
use super::project;
use super::usage::{cost, tokens};
use crate::Result;
use crate::ops::{ListStatus, StatusRow};
use crate::protocol::session::presence::MemberState;
use crate::protocol::{ChannelName, time};

/// Show what every terminal, headless agent and script is doing, and what it has spent today
///
/// The states are working, idle, needs-you, paused, held and offline. This command needs no server.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only the members of this channel [default: the team of this repository, else all]
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,
    /// Everyone, even inside a team's repository
    #[arg(long, conflicts_with = "channel")]
    all: bool,
}

/// The 256-colour code of a row's name.
fn tint(row: &StatusRow) -> Option<u8> {
    match row.condition.state {
        MemberState::Working => Some(35),
        MemberState::NeedsYou => Some(160),
        MemberState::Paused | MemberState::Held => Some(166),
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
        let is_terminal = cx.out.mode == Mode::Terminal;
        let headings = ["NAME", "STATE", "FOR", "ON", "FOLDER", "TOKENS", "COST"];
        cx.out.coloured_list(
            &rows,
            headings,
            tint,
            |StatusRow {
                 name,
                 condition,
                 dir,
                 spent,
                 ..
             }| {
                let age = condition
                    .since
                    .map(|at| at.duration_until(Timestamp::now()).unsigned_abs());
                let channel = condition.channel.as_ref().map(|name| format!("#{name}"));
                let channel = channel
                    .filter(|it| !condition.on.as_ref().is_some_and(|on| on.starts_with(it)));
                let on: Vec<String> = channel.into_iter().chain(condition.on.clone()).collect();
                let dir = dir.as_deref().map(|dir| {
                    if is_terminal {
                        output::short_path(dir)
                    } else {
                        dir.display().to_string()
                    }
                });
                [
                    name.clone(),
                    condition.state.to_string(),
                    cell(age.map(time::rough)),
                    on.join(" "),
                    cell(dir),
                    tokens(spent),
                    cost(spent),
                ]
            },
        )
    }
}
