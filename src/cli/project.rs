//! `init`, `up` and `down`, which both commands have.

use std::path::PathBuf;

use super::input::Consent;
use super::invocation::Invocation;
use super::output::{self, Mode};
use super::variables::variable;
use crate::ops::{FindTeam, InitTeam, PaneChoice, PlanTeam, Proposal, StartTeam, StopTeam};
use crate::protocol::{ChannelName, text};
use crate::{Error, Result};

fn here() -> Result<PathBuf> {
    std::env::current_dir()
        .map_err(|cause| Error::failed(format!("cannot find the current folder: {cause}")))
}

/// The channel of the team whose repository or worktree the command is run in.
pub fn team_here(cx: &Invocation) -> Result<Option<ChannelName>> {
    here().map_or(Ok(None), |dir| cx.call(FindTeam(dir)))
}

/// Write this repository's desk.toml, from the agents and the test command that are found
#[derive(Debug, clap::Args)]
pub struct Init {}

impl Init {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let started = cx.call(InitTeam(here()?))?;
        let check =
            started.check.as_ref().map(|check| format!(", checked by {check}")).unwrap_or_default();
        cx.out.result(
            &started,
            format_args!("wrote desk.toml: a lead and two coders on {}{check}", started.provider),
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
/// again when they change.
#[derive(Debug, clap::Args)]
pub struct Up {
    #[command(flatten)]
    consent: Consent,
}

impl Up {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Proposal { terms, earlier } = cx.call(PlanTeam(here()?))?;
        if terms != earlier {
            output::progress(if earlier.is_empty() {
                "desk.toml says:\n"
            } else {
                "desk.toml has changed:\n"
            });
            let gone = earlier.iter().filter(|line| !terms.contains(line)).map(|line| ('-', line));
            let mark = |line| if earlier.is_empty() || earlier.contains(line) { ' ' } else { '+' };
            for (mark, line) in gone.chain(terms.iter().map(|line| (mark(line), line))) {
                output::progress(format_args!(
                    "{mark} {}\n",
                    text::inert(line).replace('\n', "\n      ")
                ));
            }
            self.consent.require("run and allow the above")?;
        }
        let pane =
            if variable("TMUX").is_some() { PaneChoice::NewWindow } else { PaneChoice::NewSession };
        let spinner = output::spinner("setting up the worktrees and the agents");
        let team = cx.call(StartTeam { dir: here()?, approved: terms, pane });
        drop(spinner);
        let team = team?;
        if cx.out.mode == Mode::Json {
            return cx.out.json(&team);
        }
        let is_terminal = cx.out.mode == Mode::Terminal;
        cx.out.list(&team.agents, ["AGENT", "RUNS", "WORKTREE"], |agent| {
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
        for (agent, attach) in
            team.agents.iter().filter_map(|it| Some((&it.handle, it.attach.as_ref()?)))
        {
            output::hint(&format!("to see @{agent}: {attach}"));
        }
        output::hint(&format!(
            "give it a task: desk tasks add \"TITLE\"; or give its lead a goal: desk channels post {} \"GOAL\"",
            team.channel
        ));
        Ok(())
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
        let team = cx.call(StopTeam { dir: here()?, remove: self.remove })?;
        let refs =
            team.refs.iter().map(|name| format!("\nwork that has not landed is kept at {name}"));
        let folders = team.folders.iter().map(|dir| {
            format!(
                "\nfiles that git ignores are kept in {}",
                text::inert_line(&dir.to_string_lossy())
            )
        });
        let kept = String::from_iter(refs.chain(folders));
        cx.out.result(&team, format_args!("#{} is down{kept}", team.channel))
    }
}
