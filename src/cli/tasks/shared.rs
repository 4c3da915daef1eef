use std::ffi::OsString;
use std::path::PathBuf;

use clap_complete::ArgValueCandidates;

use crate::Result;
use crate::cli::args::{InChannel, Speaker};
use crate::cli::complete;
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::output::Out;
use crate::ops::ChangeTask;
use crate::protocol::Body;
use crate::protocol::task::{Held, Order, TaskId, TaskView};

/// The board that a verb works on, and who is calling.
#[derive(Debug, clap::Args)]
pub struct OnBoard {
    #[command(flatten)]
    pub channel: InChannel,
    #[command(flatten)]
    pub speaker: Speaker,
}

impl OnBoard {
    pub fn order(&self, cx: &Invocation, order: Order) -> Result<TaskView> {
        let client = cx.client()?.speaking_as(self.speaker.handle.clone());
        client.call(ChangeTask::new(self.channel.name.clone(), order))
    }
}

#[derive(Debug, clap::Args)]
pub struct OfTask {
    /// The task's id, such as t1
    #[arg(add = ArgValueCandidates::new(complete::tasks))]
    pub id: TaskId,
}

/// A task that the caller holds, and a text about it.
#[derive(Debug, clap::Args)]
pub struct Statement {
    /// The task's id, which you may leave out, and then the text. With no text or -, that is read from stdin
    #[arg(value_name = "ID | TEXT", add = ArgValueCandidates::new(complete::tasks))]
    words: Vec<OsString>,
    /// Read the text from a file
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Refuse unless the task's claim is still this one, which take --json prints
    #[arg(long, value_name = "N")]
    claim: Option<u32>,
}

impl Statement {
    pub fn read(mut self) -> Result<(Held, Body)> {
        let id = self.words.first().and_then(|word| word.to_str()?.parse().ok());
        self.words.drain(..usize::from(id.is_some()));
        Ok((Held { id, claim: self.claim }, Text::new(self.words, self.file)?.body()?))
    }
}

/// Prints a task's new state, and what moves it next.
pub fn announce(out: &mut Out, task: &TaskView) -> Result<()> {
    let next = task.next.as_ref().map(|next| format!("; next, {next}")).unwrap_or_default();
    out.result(task, format_args!("{}: {}{next}", task.id, task.state))
}
