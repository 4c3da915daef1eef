//! `desk up` and `ta up`

use super::location::current_dir;
use crate::Result;
use crate::cli::input::Consent;
use crate::cli::invocation::Invocation;
use crate::cli::output::{self, Mode, Out};
use crate::cli::variables::variable;
use crate::ops::team::up::RunningTeam;
use crate::ops::{AwaitBaseline, PaneChoice, PlanTeam, StartTeam};
use crate::protocol::{ChannelName, text};

/// Start the team of this repository's desk.toml, or bring it back
///
/// This makes or mends the channel, the agents, their worktrees and their panes, and starts the
/// server. It is safe to repeat. It shows the file's commands and asks before their first run, and
/// again when they change. It runs the set-up, and starts the check on the target.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let approved = self.ask_for_approval(cx)?;
        let team = start_team(cx, approved)?;
        if cx.out.mode == Mode::Json {
            return cx.out.json(&team);
        }

        print_team(&mut cx.out, &team)?;
        print_next_steps(&team);
        if cx.out.mode == Mode::Terminal {
            await_target_check(cx, &team.channel)?;
        }
        Ok(())
    }

    /// Shows the terms of desk.toml, which are the commands that it would run and allow, and asks
    /// for consent if they differ from those last approved. Also shows any news about the sandbox.
    ///
    /// Returns the terms. `StartTeam` is given them because the file may change in the meantime.
    fn ask_for_approval(&self, cx: &Invocation) -> Result<Vec<String>> {
        let proposal = cx.call(PlanTeam(current_dir()?))?;
        let has_changed = proposal.terms != proposal.earlier;
        if has_changed {
            print_changes(&proposal.earlier, &proposal.terms);
        }
        for line in proposal.grant.iter().chain(&proposal.exceptions) {
            output::write_stderr(format_args!("{}\n", text::inert(line)));
        }
        if has_changed {
            self.consent.require("run and allow the above")?;
        }
        Ok(proposal.terms)
    }
}

/// Prints the proposed lines, as a diff if some were approved before.
fn print_changes(approved: &[String], proposed: &[String]) {
    if approved.is_empty() {
        output::write_stderr("desk.toml says:\n");
        for line in proposed {
            print_marked(' ', line);
        }
        return;
    }

    output::write_stderr("desk.toml has changed:\n");
    for line in approved {
        if !proposed.contains(line) {
            print_marked('-', line);
        }
    }
    for line in proposed {
        let mark = if approved.contains(line) { ' ' } else { '+' };
        print_marked(mark, line);
    }
}

fn print_marked(mark: char, line: &str) {
    let indented = text::inert(line).replace('\n', "\n      ");
    output::write_stderr(format_args!("{mark} {indented}\n"));
}

fn start_team(cx: &Invocation, approved: Vec<String>) -> Result<RunningTeam> {
    let pane = if variable("TMUX").is_some() {
        PaneChoice::NewWindow
    } else {
        PaneChoice::NewSession
    };
    let _spinner = output::spinner("setting up the worktrees and the agents");
    cx.call(StartTeam {
        dir: current_dir()?,
        approved,
        pane,
    })
}

fn print_team(out: &mut Out, team: &RunningTeam) -> Result<()> {
    let is_terminal = out.mode == Mode::Terminal;
    out.list(&team.agents, ["AGENT", "RUNS", "WORKTREE"], |agent| {
        let dir = if is_terminal {
            output::short_path(&agent.worktree)
        } else {
            agent.worktree.display().to_string()
        };
        [agent.handle.to_string(), agent.runs.clone(), dir]
    })?;
    let mut line = format!(
        "#{} is up, and its work lands on the branch {}",
        team.channel, team.target
    );
    if let Some(base) = &team.base
        && *base != team.target
    {
        line += &format!(", which follows {base}");
    }
    out.line(line)?;
    out.flush()
}

fn print_next_steps(team: &RunningTeam) {
    for agent in &team.agents {
        if let Some(attach) = &agent.attach {
            output::hint(&format!("to see @{}: {attach}", agent.handle));
        }
    }
    output::hint(&format!(
        "give it a task: desk tasks add \"TITLE\"; or give its lead a goal: desk channels post {} \"GOAL\"",
        team.channel
    ));
}

/// Waits for the check that the server runs on the target branch, and reports a failure.
fn await_target_check(cx: &Invocation, channel: &ChannelName) -> Result<()> {
    let spinner = output::spinner("running the check on the target; Ctrl-C stops only the waiting");
    let failure = cx.call(AwaitBaseline(channel.clone()))?;
    drop(spinner);

    if let Some(report) = failure {
        let report = text::inert(&report);
        output::write_stderr(format_args!("The check fails on the target. {report}\n"));
    }
    Ok(())
}
