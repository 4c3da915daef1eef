//! `desk demo`: the real commands, a real server and real git, with shell scripts for agents.

use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::invocation::Invocation;
use super::output::{BOLD, Mode, Out};

use crate::error::Kind;

use crate::platform::child::{Group, describe_exit, find_program};
use crate::platform::signals;
use crate::protocol::text::shell_word;
use crate::protocol::{Entry, Message};
use crate::sandbox::survey;
use crate::{Error, Result, runtime};

const SCRIPTS: [(&str, &str); 3] = [
    ("project.sh", include_str!("project.sh")),
    ("lead.sh", include_str!("lead.sh")),
    ("coder.sh", include_str!("coder.sh")),
];

const TEAM: &str = "\
check = \"sh test.sh\"

[agents.lead]
command = \"sh ../../lead.sh\"

[agents.coder]
command = \"sh ../../coder.sh\"
count = 2
";

const GOAL: [&str; 5] = [
    "desk",
    "channels",
    "post",
    "shop",
    "The checkout needs a discount, shipping and tax.",
];

const UNREAD: [&str; 6] = ["desk", "channels", "read", "shop", "--unread", "--json"];

const NEXT_STEPS: &str = "\
  desk init                  # in your repository: finds your agents and your test command
  desk up
  desk tasks add \"Add a --verbose flag\"";

const LOOK: Duration = Duration::from_millis(50);

/// Time for a person to read one step.
const BEAT: Duration = Duration::from_millis(700);
const PATIENCE: Duration = Duration::from_secs(60);

/// Watch a scripted team land tested commits, in a temporary repository
///
/// Needs git and no agent, and touches nothing of yours.
#[derive(Debug, clap::Args)]
pub struct Args {}

fn failed(cause: io::Error) -> Error {
    Error::failed(format!("cannot run the demo: {cause}"))
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let dir = tempfile::Builder::new()
            .prefix("desk-demo-")
            .tempdir()
            .map_err(failed)?;
        for folder in ["home", "shop", "tmp"] {
            std::fs::create_dir(dir.path().join(folder)).map_err(failed)?;
        }
        for (name, script) in SCRIPTS {
            std::fs::write(dir.path().join(name), script).map_err(failed)?;
        }
        // The scripts call `desk`, which may not be installed yet.
        symlink(
            std::env::current_exe().map_err(failed)?,
            dir.path().join("desk"),
        )
        .map_err(failed)?;
        let git = find_program("git".as_ref())
            .or_else(|error| find_program("/usr/bin/git".as_ref()).or(Err(error)))?;
        symlink(git, dir.path().join("git")).map_err(failed)?;
        let mut stage = Demo {
            dir: dir.path(),
            out: &mut cx.out,
        };
        runtime::new()?.block_on(async {
            let interrupted = signals::interrupted()?;
            tokio::select! {
                played = timeout(PATIENCE, stage.play()) => {
                    played.map_err(|_| Error::new(Kind::TimedOut, "the demo's members did not answer"))?
                }
                () = interrupted => Ok(()),
            }
        })
    }
}

struct Demo<'a> {
    dir: &'a Path,
    out: &'a mut Out,
}

impl Demo<'_> {
    async fn play(&mut self) -> Result<()> {
        self.output(&["sh", "../project.sh"]).await?;
        // The scripts are desk's own, so the demo can do without a sandbox where there is none.
        let mut team = TEAM.to_owned();
        if !survey::can_confine(&self.dir.join("home")) {
            team.insert_str(0, "sandbox = false\n");
        }
        std::fs::write(self.dir.join("shop/desk.toml"), team).map_err(failed)?;
        self.say("A small repository, and its team. Shell scripts stand in for coding agents:")
            .await?;
        self.run(&["cat", "desk.toml"]).await?;
        // This server ends with the demo, however that ends.
        let mut server = Group::spawn(
            self.command(&["desk", "serve", "--port", "0"])
                .stdout(Stdio::piped()),
        )
        .map_err(failed)?;
        lines(&mut server)?
            .next_line()
            .await
            .map_err(failed)?
            .ok_or_else(|| Error::failed("the demo's server did not start"))?;
        self.say("\nEach agent gets a worktree of its own:").await?;
        self.run(&["desk", "up", "--yes"]).await?;
        self.say("\nThe lead splits a goal into tasks. From there on, the server keeps the books:")
            .await?;
        self.output(&UNREAD).await?;
        self.run(&GOAL).await?;
        self.watch().await?;
        self.say("\nOne task had a conflict and one failed its check. Nobody merged or relayed anything:").await?;
        self.run(&["git", "log", "--format=%h %s (%an)", "team"])
            .await?;
        self.output(&["desk", "serve", "--stop"]).await?;
        self.say("\nThe temporary repository is gone now. To do the same with your own agents:")
            .await?;
        self.narrate(format!("  {NEXT_STEPS}"))
    }

    /// Shows the channel and its threads live, until the lead reports.
    async fn watch(&mut self) -> Result<()> {
        loop {
            let entries = self
                .output(&UNREAD)
                .await?
                .lines()
                .map(serde_json::from_str)
                .collect::<Result<Vec<Entry>, _>>();
            let mut entries = entries.map_err(|cause| failed(cause.into()))?;
            // The report may have the same second as the last landing.
            entries.sort_by_key(|entry| !entry.message.author.is_desk());
            for entry in entries {
                let Message { author, body, .. } = &entry.message;
                if self.out.mode == Mode::Json {
                    self.out.json(&entry)?;
                } else if !author.is_desk() {
                    self.narrate(format!("  @{}: {body}", author.as_word()))?;
                } else if let Some(step) = headline(body) {
                    self.narrate(format!("  {step}"))?;
                    self.pause(BEAT / 2).await?;
                }
                if !author.is_desk() {
                    return Ok(());
                }
            }
            sleep(LOOK).await;
        }
    }

    fn command(&self, words: &[&str]) -> Command {
        let (program, arguments) = words.split_first().unwrap_or((&"desk", &[]));
        let mut command = Command::new(program);
        let mut path = self.dir.as_os_str().to_owned();
        path.push(":/usr/bin:/bin");
        command
            .args(arguments)
            .current_dir(self.dir.join("shop"))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
            .env_clear()
            .env("PATH", path)
            .env("DESK_HOME", self.dir.join("home"));
        command
            .env("HOME", self.dir)
            .env("TMPDIR", self.dir.join("tmp"));
        command.envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)));
        command
    }

    async fn output(&self, arguments: &[&str]) -> Result<String> {
        let output = self.command(arguments).output().await.map_err(failed)?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(Error::failed(describe_exit(
                &arguments.join(" "),
                output.status,
                &stderr,
            )));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    async fn run(&mut self, arguments: &[&str]) -> Result<()> {
        self.echo(arguments)?;
        let printed = self.output(arguments).await?;
        self.narrate(printed.trim_end())?;
        self.pause(BEAT).await
    }

    fn echo(&mut self, arguments: &[&str]) -> Result<()> {
        let words: Vec<String> = arguments.iter().map(|word| shell_word(word)).collect();
        let painter = self.out.painter;
        self.narrate(painter.paint(
            anstyle::AnsiColor::Cyan.on_default(),
            format!("$ {}", words.join(" ")),
        ))
    }

    async fn say(&mut self, line: &str) -> Result<()> {
        let painter = self.out.painter;
        self.narrate(painter.paint(BOLD, line))?;
        self.pause(BEAT).await
    }

    /// With --json, only the messages are printed.
    fn narrate(&mut self, line: impl std::fmt::Display) -> Result<()> {
        if self.out.mode == Mode::Json {
            Ok(())
        } else {
            self.out.line(line)
        }
    }

    async fn pause(&mut self, length: Duration) -> Result<()> {
        self.out.flush()?;
        if self.out.mode == Mode::Terminal {
            sleep(length).await;
        }
        Ok(())
    }
}

/// What a note says in one short line. `None` for one that adds nothing to the story.
fn headline(note: &str) -> Option<String> {
    let (first, rest) = note.split_once('\n').unwrap_or((note, ""));
    let first = first.split(" Its ").next().unwrap_or(first);
    let detail = rest
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty())
        .map(|it| format!(" {it}"));
    (!first.starts_with("The work o") && !first.starts_with("All "))
        .then(|| format!("{first}{}", detail.unwrap_or_default()))
}

fn lines(group: &mut Group) -> Result<tokio::io::Lines<BufReader<tokio::process::ChildStdout>>> {
    let stdout = group
        .child
        .stdout
        .take()
        .ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?;
    Ok(BufReader::new(stdout).lines())
}
