//! `desk demo`: the real commands, a real server and real git, with shell scripts for agents.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::invocation::Invocation;
use super::output::{BOLD, Mode, Out};
use crate::board::notes;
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

const TEAM_FILE: &str = "\
check = \"sh test.sh\"

[agents.lead]
command = \"sh ../../lead.sh\"

[agents.coder]
command = \"sh ../../coder.sh\"
count = 2
";

const POST_GOAL: [&str; 5] = [
    "desk",
    "channels",
    "post",
    "shop",
    "The checkout needs a discount, shipping and tax.",
];

const READ_UNREAD: [&str; 6] = ["desk", "channels", "read", "shop", "--unread", "--json"];

const NEXT_STEPS: &str = "\
  desk init                  # in your repository: finds your agents and your test command
  desk up
  desk tasks add \"Add a --verbose flag\"";

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How long a person is given to read one step.
const READING_TIME: Duration = Duration::from_millis(700);

const TIMEOUT: Duration = Duration::from_secs(60);

/// Watch a scripted team land tested commits, in a temporary repository
///
/// Needs git and no agent, and touches nothing of yours.
#[derive(Debug, clap::Args)]
pub struct Args {}

fn failed(cause: io::Error) -> Error {
    Error::failed(format!("cannot run the demo: {cause}"))
}

pub fn run(cx: &mut Invocation) -> Result<()> {
    let dir = tempfile::Builder::new()
        .prefix("desk-demo-")
        .tempdir()
        .map_err(failed)?;
    prepare_folder(dir.path())?;

    let mut demo = Demo {
        dir: dir.path(),
        out: &mut cx.out,
    };
    runtime::new()?.block_on(async {
        let interrupted = signals::interrupted()?;
        tokio::select! {
            played = timeout(TIMEOUT, demo.play()) => {
                played.map_err(|_| Error::new(Kind::TimedOut, "the demo's members did not answer"))?
            }
            () = interrupted => Ok(()),
        }
    })
}

/// Fills `dir` with the demo's folders and scripts, and with links to `desk` and `git`. The scripts
/// find those two because `dir` is first on their `PATH`.
fn prepare_folder(dir: &Path) -> Result<()> {
    for folder in ["home", "shop", "tmp"] {
        std::fs::create_dir(dir.join(folder)).map_err(failed)?;
    }
    for (name, script) in SCRIPTS {
        std::fs::write(dir.join(name), script).map_err(failed)?;
    }

    // The scripts call `desk`, which may not be installed yet.
    let desk = std::env::current_exe().map_err(failed)?;
    symlink(desk, dir.join("desk")).map_err(failed)?;
    symlink(find_git()?, dir.join("git")).map_err(failed)
}

/// Looks on the path, and then in the usual place.
fn find_git() -> Result<PathBuf> {
    find_program("git".as_ref())
        .or_else(|not_on_path| find_program("/usr/bin/git".as_ref()).map_err(|_| not_on_path))
}

struct Demo<'a> {
    dir: &'a Path,
    out: &'a mut Out,
}

impl Demo<'_> {
    async fn play(&mut self) -> Result<()> {
        self.create_repository().await?;
        self.say("A small repository, and its team. Shell scripts stand in for coding agents:")
            .await?;
        self.run_and_show(&["cat", "desk.toml"]).await?;

        // The server ends when this is dropped, however the demo ends.
        let _server = self.start_server().await?;
        self.say("\nEach agent gets a worktree of its own:").await?;
        self.run_and_show(&["desk", "up", "--yes"]).await?;

        self.say("\nThe lead splits a goal into tasks. From there on, the server keeps the books:")
            .await?;
        // This marks what is there as read, so that only what follows the goal is shown.
        self.run_quietly(&READ_UNREAD).await?;
        self.run_and_show(&POST_GOAL).await?;
        self.watch().await?;

        self.say("\nOne task had a conflict and one failed its check. Nobody merged or relayed anything:").await?;
        self.run_and_show(&["git", "log", "--format=%h %s (%an)", "team"])
            .await?;

        self.run_quietly(&["desk", "serve", "--stop"]).await?;
        self.say("\nThe temporary repository is gone now. To do the same with your own agents:")
            .await?;
        self.narrate(format!("  {NEXT_STEPS}"))
    }

    async fn create_repository(&self) -> Result<()> {
        self.run_quietly(&["sh", "../project.sh"]).await?;

        // The scripts are desk's own, so the demo can do without a sandbox where there is none.
        let mut team_file = TEAM_FILE.to_owned();
        if !survey::can_confine(&self.dir.join("home")) {
            team_file.insert_str(0, "sandbox = false\n");
        }
        std::fs::write(self.dir.join("shop/desk.toml"), team_file).map_err(failed)
    }

    /// Returns once the server has printed its address.
    async fn start_server(&self) -> Result<Group> {
        let mut command = self.command(&["desk", "serve", "--port", "0"]);
        let mut server = Group::spawn(command.stdout(Stdio::piped())).map_err(failed)?;
        let Some(stdout) = server.child.stdout.take() else {
            return Err(failed(io::ErrorKind::BrokenPipe.into()));
        };

        let first_line = BufReader::new(stdout).lines().next_line().await;
        if first_line.map_err(failed)?.is_none() {
            return Err(Error::failed("the demo's server did not start"));
        }
        Ok(server)
    }

    /// Shows the channel and its threads live, until the lead reports.
    async fn watch(&mut self) -> Result<()> {
        loop {
            let mut entries = self.read_unread().await?;
            // Put desk's notes before the lead's report. Times are in whole seconds, so the report
            // may sort before the last landing, and the loop would end without showing that.
            entries.sort_by_key(|entry| !entry.message.author.is_desk());
            for entry in entries {
                self.show_entry(&entry).await?;
                let is_report = !entry.message.author.is_desk();
                if is_report {
                    return Ok(());
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn read_unread(&self) -> Result<Vec<Entry>> {
        let printed = self.run_quietly(&READ_UNREAD).await?;
        printed
            .lines()
            .map(|line| serde_json::from_str(line).map_err(|cause| failed(cause.into())))
            .collect()
    }

    async fn show_entry(&mut self, entry: &Entry) -> Result<()> {
        if self.out.mode == Mode::Json {
            return self.out.json(entry);
        }
        let Message { author, body, .. } = &entry.message;
        if !author.is_desk() {
            return self.narrate(format!("  @{}: {body}", author.as_word()));
        }
        if let Some(step) = headline(body) {
            self.narrate(format!("  {step}"))?;
            self.pause(READING_TIME / 2).await?;
        }
        Ok(())
    }

    /// A command that runs in the demo's repository, with none of the user's variables but `TZ`.
    fn command(&self, words: &[&str]) -> Command {
        let (program, arguments) = words.split_first().unwrap_or((&"desk", &[]));
        let mut path = self.dir.as_os_str().to_owned();
        path.push(":/usr/bin:/bin");

        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.dir.join("shop"))
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .env_clear()
            .env("PATH", path)
            .env("DESK_HOME", self.dir.join("home"))
            .env("HOME", self.dir)
            .env("TMPDIR", self.dir.join("tmp"));
        if let Some(zone) = std::env::var_os("TZ") {
            command.env("TZ", zone);
        }
        command
    }

    /// Runs a command without showing it, and returns its stdout.
    async fn run_quietly(&self, arguments: &[&str]) -> Result<String> {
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

    /// Runs a command, and shows it with its output.
    async fn run_and_show(&mut self, arguments: &[&str]) -> Result<()> {
        self.echo(arguments)?;
        let printed = self.run_quietly(arguments).await?;
        self.narrate(printed.trim_end())?;
        self.pause(READING_TIME).await
    }

    fn echo(&mut self, arguments: &[&str]) -> Result<()> {
        let words: Vec<String> = arguments.iter().map(|word| shell_word(word)).collect();
        let line = format!("$ {}", words.join(" "));
        self.narrate(
            self.out
                .painter
                .paint(anstyle::AnsiColor::Cyan.on_default(), line),
        )
    }

    /// Prints a caption in bold, and gives the viewer time to read it.
    async fn say(&mut self, line: &str) -> Result<()> {
        let painter = self.out.painter;
        self.narrate(painter.paint(BOLD, line))?;
        self.pause(READING_TIME).await
    }

    /// Prints a line of the story. With `--json` it prints nothing, so that stdout has only
    /// messages.
    fn narrate(&mut self, line: impl std::fmt::Display) -> Result<()> {
        if self.out.mode == Mode::Json {
            Ok(())
        } else {
            self.out.line(line)
        }
    }

    /// Flushes the output, and waits only if a person is watching.
    async fn pause(&mut self, length: Duration) -> Result<()> {
        self.out.flush()?;
        if self.out.mode == Mode::Terminal {
            sleep(length).await;
        }
        Ok(())
    }
}

/// Shortens one of desk's notes to a line. Returns `None` for one that adds nothing to the story.
fn headline(note: &str) -> Option<String> {
    if notes::is_routine(note) {
        return None;
    }
    let summary = note.lines().next()?;
    // A question, a summary or a check's output follows an empty line.
    let (_, details) = note.split_once("\n\n").unwrap_or_default();
    let first_detail = details.lines().map(str::trim).find(|line| !line.is_empty());
    match first_detail {
        Some(detail) => Some(format!("{summary} {detail}")),
        None => Some(summary.to_owned()),
    }
}
