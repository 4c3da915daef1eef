//! `desk demo`: the real commands and a real server, with shell scripts for agents.

use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::invocation::Invocation;
use super::output::{BOLD, DIM, Mode, Out};
use super::printer::Printer;
use crate::error::Kind;
use crate::ops::sink::Sink;
use crate::platform::child::{Group, describe_exit};
use crate::platform::signals;
use crate::protocol::text::shell_word;
use crate::protocol::{Entry, FileName};
use crate::{Error, Result, runtime};

const FILES: [(&str, &str); 4] = [
    ("builder.sh", include_str!("builder.sh")),
    ("reviewer.sh", include_str!("reviewer.sh")),
    ("agent.sh", include_str!("agent.sh")),
    (
        "home/settings.json",
        r#"{"agents": {"demo": {"command": "sh", "args": ["agent.sh"]}}, "defaultProvider": "demo"}"#,
    ),
];

const SET_UP: [&[&str]; 4] = [
    &["desk", "channels", "create", "checkout", "--goal", "Ship the new checkout"],
    &["desk", "sessions", "add", "builder", "--exec", "sh builder.sh"],
    &["desk", "sessions", "add", "reviewer", "--exec", "sh reviewer.sh"],
    &["desk", "members", "add", "checkout", "builder", "reviewer"],
];

const TEAM: [&[&str]; 3] = [
    &["ta", "agent", "create", "editor", "--role", "Decides what gets published"],
    &["ta", "agent", "create", "writer", "--role", "Drafts short texts"],
    &["ta", "channel", "create", "notes", "editor", "writer"],
];

const TASK: [&str; 5] = ["ta", "channel", "post", "notes", "We need release notes."];

const QUESTION: [&str; 5] = [
    "desk",
    "channels",
    "post",
    "checkout",
    "@builder the cart total is a cent off. Can you fix it?",
];

const NEXT_STEPS: &str = "\
  desk channels create ops --goal \"What the team is for\"
  desk sessions add alpha --tmux work:0.0       # a pane that runs an agent
  desk sessions add bot --exec 'sh bot.sh'      # or a script
  desk members add ops alpha bot
  desk serve --detach
  desk channels post ops \"@alpha hello\"
  desk channels read ops --follow

  ta agent create lead --role \"Plans and reviews\"
  ta agent create coder
  ta channel create team lead coder
  ta channel post team \"Add a --verbose flag\"";

/// Time for a person to read one step.
const BEAT: Duration = Duration::from_millis(700);
const PATIENCE: Duration = Duration::from_secs(60);

/// Watch scripted members and a scripted team at work, in a temporary home
///
/// Needs no agent, and touches nothing of yours.
#[derive(Debug, clap::Args)]
pub struct Args {}

fn failed(cause: io::Error) -> Error {
    Error::failed(format!("cannot run the demo: {cause}"))
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let dir = tempfile::Builder::new().prefix("desk-demo-").tempdir().map_err(failed)?;
        std::fs::create_dir(dir.path().join("home")).map_err(failed)?;
        for (name, script) in FILES {
            std::fs::write(dir.path().join(name), script).map_err(failed)?;
        }
        // The scripts call `desk`, which may not be installed yet.
        let program = std::env::current_exe().map_err(failed)?;
        symlink(&program, dir.path().join("desk")).map_err(failed)?;
        symlink(program.with_file_name("ta"), dir.path().join("ta")).map_err(failed)?;
        let mut stage = Demo { dir: dir.path(), out: &mut cx.out };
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
        self.say("A channel, and two shell scripts that stand in for coding agents:").await?;
        for step in SET_UP {
            self.run(step).await?;
        }
        self.say("\nThe server wakes whoever a message is for:").await?;
        let serve = ["desk", "serve", "--port", "0"];
        self.echo(&serve)?;
        let mut server =
            Group::spawn(self.command(&serve).stdout(Stdio::piped())).map_err(failed)?;
        let ready = lines(&mut server)?.next_line().await.map_err(failed)?;
        self.narrate(ready.ok_or_else(|| Error::failed("the demo's server did not start"))?)?;
        let question = self.run(&QUESTION).await?;
        self.narrate("")?;
        self.watch(question.trim()).await?;

        self.say("Nobody relayed anything. This is all that woke @reviewer:").await?;
        let notice = std::fs::read_to_string(self.dir.join("reviewer.prompt")).map_err(failed)?;
        let painter = self.out.painter;
        notice
            .lines()
            .try_for_each(|line| self.narrate(painter.paint(DIM, format!("  {line}"))))?;
        self.narrate("")?;
        self.team().await?;
        self.run(&["desk", "serve", "--stop"]).await?;
        self.say("\nThe temporary home is gone now. To do the same with your own agents:").await?;
        self.narrate(format!("  {NEXT_STEPS}"))
    }

    async fn team(&mut self) -> Result<()> {
        if !self.dir.join("ta").exists() {
            return self
                .say("With ta built too (cargo build --release), a team would follow here.\n")
                .await;
        }
        self.say("Headless agents can be a team. Its lead gets what mentions nobody:").await?;
        for step in TEAM {
            self.run(step).await?;
        }
        self.echo(&TASK)?;
        self.narrate("")?;
        let mut waiter = Group::spawn(
            self.command(&TASK).arg("--json").stdout(Stdio::piped()).stderr(Stdio::null()),
        )
        .map_err(failed)?;
        let mut answers = lines(&mut waiter)?;
        while let Some(line) = answers.next_line().await.map_err(failed)? {
            self.show(&serde_json::from_str(&line).map_err(|cause| failed(cause.into()))?).await?;
        }
        Ok(())
    }

    async fn show(&mut self, entry: &Entry) -> Result<()> {
        Printer::new(self.out, FileName::Root).show(entry)?;
        self.pause().await
    }

    /// Shows the channel live, until someone reports to the operator.
    async fn watch(&mut self, question: &str) -> Result<()> {
        let mut follow =
            self.command(&["desk", "channels", "read", "checkout", "--follow", "--json"]);
        let mut follower = Group::spawn(follow.stdout(Stdio::piped())).map_err(failed)?;
        let (mut messages, mut begun) = (lines(&mut follower)?, false);
        while let Some(line) = messages.next_line().await.map_err(failed)? {
            let entry: Entry = serde_json::from_str(&line).map_err(|cause| failed(cause.into()))?;
            begun |= entry.message.id.as_str() == question;
            if begun {
                self.show(&entry).await?;
            }
            if entry.message.body.contains("@human") {
                return Ok(());
            }
        }
        Err(Error::failed("the demo's channel can no longer be read"))
    }

    fn command(&self, words: &[&str]) -> Command {
        let (program, arguments) = words.split_first().unwrap_or((&"desk", &[]));
        let mut command = Command::new(self.dir.join(program));
        let mut path = self.dir.as_os_str().to_owned();
        path.push(":/usr/bin:/bin");
        command.args(arguments).current_dir(self.dir).stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().env("PATH", path).env("DESK_HOME", self.dir.join("home"));
        command.envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)));
        command
    }

    async fn run(&mut self, arguments: &[&str]) -> Result<String> {
        self.echo(arguments)?;
        let output = self.command(arguments).output().await.map_err(failed)?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(Error::failed(describe_exit("desk", output.status, &stderr)));
        }
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        self.narrate(printed.trim_end())?;
        self.pause().await.map(|()| printed)
    }

    fn echo(&mut self, arguments: &[&str]) -> Result<()> {
        let words: Vec<String> = arguments.iter().map(|word| shell_word(word)).collect();
        let painter = self.out.painter;
        self.narrate(
            painter.paint(anstyle::AnsiColor::Cyan.on_default(), format!("$ {}", words.join(" "))),
        )
    }

    async fn say(&mut self, line: &str) -> Result<()> {
        let painter = self.out.painter;
        self.narrate(painter.paint(BOLD, line))?;
        self.pause().await
    }

    /// With --json, only the messages are printed.
    fn narrate(&mut self, line: impl std::fmt::Display) -> Result<()> {
        if self.out.mode == Mode::Json { Ok(()) } else { self.out.line(line) }
    }

    async fn pause(&mut self) -> Result<()> {
        self.out.flush()?;
        if self.out.mode == Mode::Terminal {
            sleep(BEAT).await;
        }
        Ok(())
    }
}

fn lines(group: &mut Group) -> Result<tokio::io::Lines<BufReader<tokio::process::ChildStdout>>> {
    let stdout =
        group.child.stdout.take().ok_or_else(|| failed(io::ErrorKind::BrokenPipe.into()))?;
    Ok(BufReader::new(stdout).lines())
}
