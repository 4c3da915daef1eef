use std::collections::HashSet;
use std::time::Duration;

use indicatif::ProgressBar;

use crate::Result;
use crate::cli::args::{ChannelArg, Speaker};
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::printer::Printer;
use crate::cli::{channels, output};
use crate::client::{RoundObserver, RoundWaitOptions};
use crate::ops::Sink;
use crate::protocol::agent::PermitId;
use crate::protocol::agent::turn::Permit;
use crate::protocol::api::wire::Post;
use crate::protocol::{Entry, FileName, Handle, MessageId, time};

/// Post to a channel, and print each answer until the round ends
///
/// If no server is running, one is started that stops when the work is done. Ctrl-C stops only the
/// waiting. Exits 6 if an agent gave no answer, or if its work is held.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: ChannelArg,

    #[command(flatten)]
    text: Text,

    /// Reply under this message
    #[arg(long, value_name = "ID")]
    thread: Option<MessageId>,

    #[command(flatten)]
    speaker: Speaker,

    /// Interrupt the recipients' turns, and go before their other work
    #[arg(long)]
    interrupt: bool,

    /// Only post, and print the id. This waits for no answer, and starts no server
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,

    /// Stop waiting after this long, with exit 3; the agents go on [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let mut post = Post {
            thread: self.thread,
            interrupt: self.interrupt,
            ..Post::new(self.channel.name, self.text.body()?)
        };
        let client = client.with_timeout(self.timeout);
        let forwarded_env = client.forward_env_to_round(&mut post)?;
        let posted = client.call(post.clone())?;
        if self.no_wait {
            return channels::print_posted(cx, &post.conversation(), &posted);
        }
        for warning in &posted.warnings {
            output::warning(warning);
        }

        cx.out.exit_with_reader();
        let options = RoundWaitOptions {
            timeout: self.timeout,
            starts_server: true,
            forwarded_env,
        };
        let mut observer = RoundPrinter {
            printer: Printer::new(&mut cx.out, FileName::from(post.thread.clone())),
            spinner: None,
            working: Vec::new(),
            shown_permits: HashSet::new(),
        };
        client.await_round(&post.channel, &posted, &options, &mut observer)?;

        if observer.printer.shown == 0 {
            // Clear the spinner's line before the hint is printed.
            observer.spinner = None;
            output::hint(&format!("posted {}; there is no answer to show", posted.id));
        }
        Ok(())
    }
}

/// Prints a round's answers on stdout, and whom it waits for on stderr.
struct RoundPrinter<'a> {
    printer: Printer<'a>,
    /// Dropping the spinner clears its line, which must happen before anything else is printed.
    spinner: Option<ProgressBar>,
    /// The members that were working at the last poll.
    working: Vec<Handle>,
    shown_permits: HashSet<PermitId>,
}

impl RoundPrinter<'_> {
    fn show_permit_once(&mut self, permit: &Permit) {
        let Permit {
            id,
            agent,
            kind,
            target,
            ..
        } = permit;
        let is_new = self.shown_permits.insert(id.clone());
        if is_new {
            self.spinner = None;
            output::hint(&format!(
                "{agent} asks to {kind}: {target}\n  waiting for: ta permit {id} [--deny]"
            ));
        }
    }
}

impl RoundObserver for RoundPrinter<'_> {
    fn on_post(&mut self, entry: &Entry) -> Result<()> {
        self.spinner = None;
        self.printer.show(entry)?;
        self.printer.flush()
    }

    fn on_waiting(
        &mut self,
        working: &[Handle],
        queued: &[Handle],
        permits: &[Permit],
    ) -> Result<()> {
        for permit in permits {
            self.show_permit_once(permit);
        }

        let status = if working.is_empty() {
            format!("waiting for {}", Handle::list(queued))
        } else {
            format!("working: {}", Handle::list(working))
        };
        let spinner = self.spinner.get_or_insert_with(|| output::spinner(""));
        // With no terminal for a spinner, a line is printed whenever another member starts.
        let has_new_worker = working.iter().any(|handle| !self.working.contains(handle));
        if spinner.is_hidden() && has_new_worker {
            output::progress(format_args!("{status}\n"));
        }
        spinner.set_message(status);
        self.working = working.to_vec();
        Ok(())
    }
}
