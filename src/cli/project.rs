//! `init`, `up` and `down`, which both commands have.

use std::path::PathBuf;

use super::input::Consent;
use super::invocation::Invocation;
use super::output::{self, Mode};
use super::variables::variable;
use crate::ops::{
    AwaitTrial, FindTeam, InitTeam, PaneChoice, PlanTeam, Proposal, StartTeam, StopTeam,
};
use crate::protocol::{ChannelName, team, text};
use crate::{Error, Result};

pub fn here() -> Result<PathBuf> {
    std::env::current_dir()
        .map_err(|cause| Error::failed(format!("cannot find the current folder: {cause}")))
}

/// The channel of the team in whose sandbox the command is run. desk's home is out of sight there.
pub fn team_of_sandbox() -> Option<ChannelName> {
    variable(team::variable::SANDBOX)?.parse().ok()
}

/// The channel of the team whose repository or worktree the command is run in.
pub fn team_here(cx: &Invocation) -> Result<Option<ChannelName>> {
    if let Some(channel) = team_of_sandbox() {
        return Ok(Some(channel));
    }
    here().map_or(Ok(None), |dir| cx.call(FindTeam(dir)))
}

/// Write this repository's desk.toml, from the agents and the test command that are found
#[derive(Debug, clap::Args)]
pub struct Init {}

impl Init {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let started = cx.call(InitTeam(here()?))?;
        let check = started
            .check
            .as_ref()
            .map(|check| format!(", checked by {check}"))
            .unwrap_or_default();
        cx.out.result(
            &started,
            format_args!(
                "wrote desk.toml: a lead and two coders on {}{check}",
                started.provider
            ),
        )?;
        cx.out.flush()?;
        match started.check {
            Some(_) => output::hint("start them: desk up"),
            None => output::warning(
                "no test command was found; set check in desk.toml, and then run desk up",
            ),
        }
        Ok(())
    }
}

/// Start the team of this repository's desk.toml, or bring it back
///
/// This makes or mends the channel, the agents, their worktrees and their panes, and starts the
/// server. It is safe to repeat. It shows the file's commands and asks before their first run, and
/// again when they change. It runs the set-up, and starts the check on the target.
#[derive(Debug, clap::Args)]
pub struct Up {
    #[command(flatten)]
    consent: Consent,
}

fn show(
    Proposal {
        terms,
        earlier,
        grant,
        exceptions,
    }: &Proposal,
) {
    let print = |mark: char, line: &str| {
        output::progress(format_args!(
            "{mark} {}\n",
            text::inert(line).replace('\n', "\n      ")
        ));
    };
    if terms != earlier {
        let is_first = earlier.is_empty();
        output::progress(if is_first {
            "desk.toml says:\n"
        } else {
            "desk.toml has changed:\n"
        });
        earlier
            .iter()
            .filter(|line| !terms.contains(line))
            .for_each(|line| print('-', line));
        for line in terms {
            print(
                if is_first || earlier.contains(line) {
                    ' '
                } else {
                    '+'
                },
                line,
            );
        }
    }
    for line in grant.iter().chain(exceptions) {
        output::progress(format_args!("{}\n", text::inert(line)));
    }
}

/// Waits for the check that the server runs on the target, and says how it has gone.
fn await_trial(cx: &Invocation, channel: &ChannelName) -> Result<()> {
    let spinner = output::spinner("running the check on the target; Ctrl-C stops only the waiting");
    let failure = cx.call(AwaitTrial(channel.clone()));
    drop(spinner);
    if let Some(report) = failure? {
        output::progress(format_args!(
            "The check fails on the target. {}\n",
            text::inert(&report)
        ));
    }
    Ok(())
}

impl Up {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let proposal = cx.call(PlanTeam(here()?))?;
        show(&proposal);
        let Proposal { terms, earlier, .. } = proposal;
        if terms != earlier {
            self.consent.require("run and allow the above")?;
        }
        let pane = if variable("TMUX").is_some() {
            PaneChoice::NewWindow
        } else {
            PaneChoice::NewSession
        };
        let spinner = output::spinner("setting up the worktrees and the agents");
        let team = cx.call(StartTeam {
            dir: here()?,
            approved: terms,
            pane,
        });
        drop(spinner);
        let team = team?;
        if cx.out.mode == Mode::Json {
            return cx.out.json(&team);
        }
        let is_terminal = cx.out.mode == Mode::Terminal;
        cx.out
            .list(&team.agents, ["AGENT", "RUNS", "WORKTREE"], |agent| {
                let dir = if is_terminal {
                    output::short_path(&agent.worktree)
                } else {
                    agent.worktree.display().to_string()
                };
                [agent.handle.to_string(), agent.runs.clone(), dir]
            })?;
        cx.out.line(format_args!(
            "#{} is up, and its work lands on the branch {}",
            team.channel, team.target
        ))?;
        cx.out.flush()?;
        for (agent, attach) in team
            .agents
            .iter()
            .filter_map(|it| Some((&it.handle, it.attach.as_ref()?)))
        {
            output::hint(&format!("to see @{agent}: {attach}"));
        }
        output::hint(&format!(
            "give it a task: desk tasks add \"TITLE\"; or give its lead a goal: desk channels post {} \"GOAL\"",
            team.channel
        ));
        if is_terminal {
            await_trial(cx, &team.channel)
        } else {
            Ok(())
        }
    }
}

/// Stop this repository's team, and keep every conversation and all work
#[derive(Debug, clap::Args)]
pub struct Down {
    /// Remove the worktrees too, once their work is kept in git
    #[arg(long)]
    remove: bool,
}

impl Down {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let team = cx.call(StopTeam {
            dir: here()?,
            remove: self.remove,
        })?;
        let refs = team
            .refs
            .iter()
            .map(|name| format!("\nwork that has not landed is kept at {name}"));
        let folders = team.folders.iter().map(|dir| {
            format!(
                "\nfiles that git ignores are kept in {}",
                text::inert_line(&dir.to_string_lossy())
            )
        });
        let kept = String::from_iter(refs.chain(folders));
        cx.out
            .result(&team, format_args!("#{} is down{kept}", team.channel))
    }
}
