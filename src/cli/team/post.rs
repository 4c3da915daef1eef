use std::collections::HashSet;
use std::time::Duration;

use indicatif::ProgressBar;

use crate::Result;
use crate::cli::args::{InChannel, Speaker};
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::printer::Printer;
use crate::cli::{channels, output};
use crate::client::{Audience, Patience};
use crate::ops::sink::Sink;
use crate::protocol::agent::PermitId;
use crate::protocol::agent::turn::Permit;
use crate::protocol::api::wire::Post;
use crate::protocol::{Entry, FileName, Handle, MessageId, time};

/// Post to a team, and print each answer until the round ends
///
/// If no server is running, one is started that stops when the work is done. Ctrl-C stops only the
/// waiting. Exits 6 if an agent gave no answer, or if its work is held.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    channel: InChannel,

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

    /// Post and print the id, without waiting for answers
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,

    /// Stop waiting after this long, with exit 3; the agents go on [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
}

struct Viewer<'a> {
    printer: Printer<'a>,
    spinner: Option<ProgressBar>,
    working: Vec<Handle>,
    announced: HashSet<PermitId>,
}

impl Audience for Viewer<'_> {
    fn post(&mut self, entry: &Entry) -> Result<()> {
        self.spinner = None;
        self.printer.show(entry).and_then(|()| self.printer.flush())
    }

    fn waiting(&mut self, working: &[Handle], queued: &[Handle], permits: &[Permit]) -> Result<()> {
        for Permit {
            id,
            agent,
            kind,
            target,
            ..
        } in permits
            .iter()
            .filter(|p| self.announced.insert(p.id.clone()))
        {
            self.spinner = None;
            output::hint(&format!(
                "{agent} asks to {kind}: {target}\n  waiting for: ta permit {id} [--deny]"
            ));
        }
        let spinner = self.spinner.get_or_insert_with(|| output::spinner(""));
        let status = match working {
            [] => format!("waiting for {}", Handle::list(queued)),
            _ => format!("working: {}", Handle::list(working)),
        };
        if spinner.is_hidden() && working.iter().any(|handle| !self.working.contains(handle)) {
            output::progress(format_args!("{status}\n"));
        }
        spinner.set_message(status);
        self.working = working.to_vec();
        Ok(())
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let client = cx.client_as(self.speaker)?;
        let post = Post::new(self.channel.name, self.text.body()?);
        let mut post = Post {
            thread: self.thread,
            interrupt: self.interrupt,
            ..post
        };
        let loan = client.lend_environment(&mut post)?;
        let posted = client.call(post.clone())?;
        if self.no_wait {
            return channels::announce(cx, &post.conversation(), &posted);
        }
        posted
            .warnings
            .iter()
            .for_each(|warning| output::warning(warning));
        let printer = Printer::new(&mut cx.out, FileName::from(post.thread.clone()));
        let mut viewer = Viewer {
            printer,
            spinner: None,
            working: Vec::new(),
            announced: HashSet::new(),
        };
        client.await_round(
            &post.channel,
            &posted,
            Patience {
                timeout: self.timeout,
                starts_server: true,
                loan,
            },
            &mut viewer,
        )?;
        if viewer.printer.shown == 0 {
            viewer.spinner = None;
            output::hint(&format!("posted {}; there is no answer to show", posted.id));
        }
        Ok(())
    }
}
