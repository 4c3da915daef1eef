use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::cli::args::text;
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::ops::{AddSession, SessionAddress};
use crate::protocol::{SessionName, ThreadId, time};

const EXAMPLES: &str = "\
Examples:
  desk sessions add bot --exec 'desk read ops --unread >>bot.log'
  desk members add ops bot";

/// Register a tmux pane, a Codex thread or a command as a session
///
/// A pane is pinned when you add it, so splitting its window or moving the focus changes nothing.
/// After tmux restarts, add it again.
///
/// A command runs once per delivery, with the prompt on stdin and with DESK_HOME, DESK_SESSION_ID
/// and DESK_MESSAGE_IDS set; for a single message also DESK_CHANNEL, DESK_MESSAGE_ID and, for a
/// reply, DESK_THREAD. Exit 0 means accepted. Another exit is retried, up to a minute apart.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("way").required(true), after_help = EXAMPLES)]
pub struct Args {
    /// The session's name
    name: SessionName,

    /// Type into this pane, named as for tmux -t
    #[arg(long, group = "way", value_name = "TARGET")]
    tmux: Option<String>,

    /// The tmux server's socket, as for tmux -S [default: tmux's own]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["exec", "codex_thread"])]
    socket: Option<PathBuf>,

    /// Type messages whatever the pane shows. Enter may then run or approve something
    #[arg(long, conflicts_with_all = ["exec", "codex_thread"])]
    no_hold: bool,

    /// Queue messages into this Codex thread, under the current CODEX_HOME; the thread's shell has
    /// the id in CODEX_THREAD_ID
    #[arg(long, group = "way", value_name = "ID")]
    codex_thread: Option<ThreadId>,

    /// The Codex profile that the thread runs under
    #[arg(long, conflicts_with_all = ["exec", "tmux"])]
    profile: Option<String>,

    /// Run this shell command for each delivery
    #[arg(long, group = "way", value_name = "COMMAND", value_parser = text::<String>)]
    exec: Option<String>,

    /// End the command after this long, and mark the delivery send-failed [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration, conflicts_with_all = ["tmux", "codex_thread"])]
    timeout: Option<Duration>,

    /// The session's project folder, where a command runs [default: the pane's folder, or the
    /// current one]
    #[arg(long, value_hint = clap::ValueHint::DirPath)]
    dir: Option<PathBuf>,

    /// Replace an existing session of this name that has another transport or folder
    #[arg(long)]
    replace: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let connection = if let Some(target) = self.tmux {
            SessionAddress::Tmux {
                target,
                socket: self.socket,
                hold: !self.no_hold,
            }
        } else if let Some(thread) = self.codex_thread {
            SessionAddress::Codex {
                thread,
                profile: self.profile,
            }
        } else {
            // clap requires one of the three.
            SessionAddress::Exec {
                command: self.exec.unwrap_or_default(),
                timeout: self.timeout,
            }
        };
        let add = AddSession {
            name: self.name,
            connection,
            dir: self.dir,
            replace: self.replace,
        };

        let (session, hold_reason) = cx.call(add)?;
        if let Some(hold_reason) = hold_reason {
            output::hint(&format!("deliveries will wait for now: {hold_reason}"));
        }
        let name = &session.name;
        let via = &session.via;
        cx.out.result(
            &session,
            format_args!("added session {name}, by {}: {via}", via.transport()),
        )
    }
}
