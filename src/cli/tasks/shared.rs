use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use clap_complete::ArgValueCandidates;

use crate::cli::args::{self, Speaker};
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::output::Out;
use crate::cli::{complete, project};
use crate::client::Client;
use crate::ops::{ChangeTask, ChannelNames, ListChannels};
use crate::protocol::team::task::{ClaimRef, TaskCommand, TaskId, TaskView};
use crate::protocol::{Body, ChannelName, text};
use crate::{Error, Result};

/// The board that a verb works on, and who is calling.
#[derive(Debug, clap::Args)]
pub struct OnBoard {
    /// The channel, as ops or #ops. Inside a team's repository or worktrees you may leave it out
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<OsString>,
    #[command(flatten)]
    speaker: Speaker,
}

pub struct BoardClient {
    pub channel: ChannelName,
    pub client: Client,
    /// The verb's arguments after the channel.
    pub words: Vec<OsString>,
}

impl OnBoard {
    /// `rest` are the arguments after the first, which is itself one of them if the channel is left out.
    pub fn open(
        self,
        cx: &Invocation,
        rest: impl IntoIterator<Item = OsString>,
    ) -> Result<BoardClient> {
        let mut words = Vec::from_iter(self.channel.into_iter().chain(rest));
        let client = cx.client_as(self.speaker)?;
        let team = project::team_here(cx)?;
        let first = words
            .first()
            .map(|word| word.to_string_lossy().into_owned())
            .unwrap_or_default();
        // A word before a text in quotes is a channel with a typo, and no part of that text.
        let is_apart = words.len() == 2
            && words[1].to_string_lossy().contains(' ')
            && first.parse::<TaskId>().is_err();
        let names = || -> Result<Vec<ChannelName>> {
            if project::team_of_sandbox().is_none() {
                return client.call(ChannelNames);
            }
            Ok(client
                .call(ListChannels {})?
                .into_iter()
                .map(|it| it.channel)
                .collect())
        };
        let is_channel = |name: ChannelName| Ok(is_apart || names()?.contains(&name));
        let channel = match team {
            Some(team) if !first.parse().map_or(Result::<_>::Ok(false), is_channel)? => team,
            _ if words.is_empty() => {
                return Err(
                    missing("channel").hint("only inside a team's repository can it be left out")
                );
            }
            _ => parsed(&words.remove(0))?,
        };
        Ok(BoardClient {
            channel,
            client,
            words,
        })
    }
}

pub fn missing(what: &str) -> Error {
    Error::usage(format!("the {what} is missing")).hint("see --help")
}

pub fn parsed<T: FromStr<Err: Display>>(word: &OsString) -> Result<T> {
    let word = word
        .to_str()
        .ok_or_else(|| Error::usage("an argument is not valid UTF-8"))?;
    args::text(word).map_err(|error: T::Err| Error::usage(error.to_string()))
}

impl BoardClient {
    pub fn order(&self, order: TaskCommand) -> Result<TaskView> {
        self.client
            .call(ChangeTask::new(self.channel.clone(), order))
    }

    /// For a verb that takes one id at most.
    pub fn id(&self) -> Result<Option<TaskId>> {
        match &self.words[..] {
            [] | [_] => self.words.first().map(parsed).transpose(),
            [first, ..] => Err(Error::not_found(format!(
                "there is no channel {}",
                text::excerpt(&first.to_string_lossy(), 80)
            ))),
        }
    }

    pub fn required_id(&self) -> Result<TaskId> {
        self.id()?.ok_or_else(|| missing("task's id"))
    }
}

#[derive(Debug, clap::Args)]
pub struct OfTask {
    /// The task's id, such as t1
    #[arg(add = ArgValueCandidates::new(complete::tasks))]
    pub id: Option<OsString>,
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
    pub fn read(self, cx: &Invocation, board: OnBoard) -> Result<(BoardClient, ClaimRef, Body)> {
        let mut board = board.open(cx, self.words)?;
        let id = board
            .words
            .first()
            .and_then(|word| word.to_str()?.parse().ok());
        let text = Text::new(board.words.split_off(usize::from(id.is_some())), self.file)?;
        Ok((
            board,
            ClaimRef {
                id,
                claim: self.claim,
            },
            text.body()?,
        ))
    }
}

/// Prints a task's new state, and what moves it next.
pub fn announce(out: &mut Out, task: &TaskView) -> Result<()> {
    let next = task
        .next
        .as_ref()
        .map(|next| format!("; next, {next}"))
        .unwrap_or_default();
    out.result(task, format_args!("{}: {}{next}", task.id, task.state))
}
