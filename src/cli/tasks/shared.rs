//! Arguments and output that the task verbs share.
//!
//! The channel comes first and may be left out, so clap cannot tell which word is which. The verbs
//! take raw words, and parse them once the channel is known.

use std::ffi::OsString;
use std::fmt::Display;
use std::str::FromStr;

use clap_complete::ArgValueCandidates;

use crate::cli::args::{self, Speaker};
use crate::cli::input::{Text, TextFlags};
use crate::cli::invocation::Invocation;
use crate::cli::output::Out;
use crate::cli::{complete, project};
use crate::client::Client;
use crate::ops::{ChangeTask, ChannelNames, ListChannels, ShowChannel};
use crate::protocol::ChannelName;
use crate::protocol::team::task::{ClaimRef, TaskCommand, TaskId, TaskRef, TaskView};
use crate::{Error, Result};

/// The board that a verb works on, and who is calling.
#[derive(Debug, clap::Args)]
pub struct BoardArgs {
    /// The channel, as ops or #ops. Inside a team's repository or worktrees you may leave it out
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<OsString>,
    #[command(flatten)]
    speaker: Speaker,
}

/// A client together with the channel whose board a verb works on.
pub struct BoardClient {
    pub channel: ChannelName,
    pub client: Client,
    /// The verb's arguments after the channel.
    pub words: Vec<OsString>,
}

impl BoardArgs {
    pub fn has_words(&self) -> bool {
        self.channel.is_some()
    }

    /// Works out the channel, and returns a client for its board together with the remaining words.
    ///
    /// `rest` holds the verb's other words. Inside a team's repository the channel may be left out,
    /// and then the word that clap took for the channel is really the first of those.
    pub fn open(
        self,
        cx: &Invocation,
        rest: impl IntoIterator<Item = OsString>,
    ) -> Result<BoardClient> {
        let mut words: Vec<OsString> = self.channel.into_iter().chain(rest).collect();
        let client = cx.client_as(self.speaker)?;
        if let Some(channel) = take_qualified_ids(&mut words)? {
            return Ok(BoardClient {
                channel,
                client,
                words,
            });
        }

        let channel = if let Some(team) = project::team_here(cx)?
            && !starts_with_channel(&client, &words)?
        {
            team
        } else if words.is_empty() || is_stray_id(&client, &words[0])? {
            return Err(missing_argument("channel")
                .hint("only inside a team's repository can it be left out"));
        } else {
            parse_word(&words.remove(0))?
        };
        Ok(BoardClient {
            channel,
            client,
            words,
        })
    }
}

/// If the words start with ids such as `ops/t1`, as a list of several boards prints them, this takes
/// the channel off each, and returns it.
fn take_qualified_ids(words: &mut [OsString]) -> Result<Option<ChannelName>> {
    let mut found: Option<ChannelName> = None;
    for word in words {
        let Some((channel, id)) = split_qualified_id(word) else {
            break;
        };
        if found.as_ref().is_some_and(|first| *first != channel) {
            return Err(Error::usage("the tasks must be in one channel"));
        }
        found = Some(channel);
        *word = id.to_string().into();
    }
    Ok(found)
}

fn split_qualified_id(word: &OsString) -> Option<(ChannelName, TaskId)> {
    let task: TaskRef = word.to_str()?.parse().ok()?;
    Some((task.channel?, task.id))
}

/// Whether the word in the channel's place is a task's id, and no channel has that name.
fn is_stray_id(client: &Client, word: &OsString) -> Result<bool> {
    match (parse_word::<TaskId>(word), parse_word(word)) {
        (Ok(_), Ok(name)) => Ok(!channel_exists(client, &name)?),
        _ => Ok(false),
    }
}

/// Whether the first word is meant as a channel's name.
fn starts_with_channel(client: &Client, words: &[OsString]) -> Result<bool> {
    let Some(first) = words.first().map(|word| word.to_string_lossy()) else {
        return Ok(false);
    };
    let Ok(name) = first.parse::<ChannelName>() else {
        return Ok(false);
    };

    // In `desk tasks add shpo "Fix the tax"`, the first word cannot be part of the quoted title.
    // Take it for a channel even though there is none of that name, so that the typo is reported.
    let precedes_quoted_text = words.len() == 2 && words[1].to_string_lossy().contains(' ');
    if precedes_quoted_text && first.parse::<TaskId>().is_err() {
        return Ok(true);
    }
    channel_exists(client, &name)
}

pub fn channel_exists(client: &Client, name: &ChannelName) -> Result<bool> {
    // `ChannelNames` reads the home, which a sandbox hides and a runner does not have.
    if client.is_remote() {
        let summaries = client.call(ListChannels {})?;
        return Ok(summaries.iter().any(|summary| summary.channel == *name));
    }
    Ok(client.call(ChannelNames)?.contains(name))
}

pub fn missing_argument(what: &str) -> Error {
    Error::usage(format!("the {what} is missing")).hint("see --help")
}

pub fn parse_word<T: FromStr<Err: Display>>(word: &OsString) -> Result<T> {
    let word = word
        .to_str()
        .ok_or_else(|| Error::usage("an argument is not valid UTF-8"))?;
    args::text(word).map_err(|error: T::Err| Error::usage(error.to_string()))
}

impl BoardClient {
    pub fn change(&self, command: TaskCommand) -> Result<TaskView> {
        self.client
            .call(ChangeTask::new(self.channel.clone(), command))
    }

    /// The task's id, for a verb that takes one at most.
    pub fn id(&self) -> Result<Option<TaskId>> {
        match self.words.as_slice() {
            [] => Ok(None),
            [id] => parse_word::<TaskRef>(id)?.id_in(&self.channel).map(Some),
            // The verb takes a channel and an id, so two words are left only if the first was not
            // recognised as a channel.
            [first, ..] => {
                let channel = parse_word(first)?;
                self.client.call(ShowChannel { channel })?;
                Err(Error::usage("give one task's id"))
            }
        }
    }

    /// Takes the ids that the words start with, each in either of its forms.
    pub fn take_ids(&mut self) -> Result<Vec<TaskId>> {
        let tasks: Vec<TaskRef> = self
            .words
            .iter()
            .map_while(|word| word.to_str()?.parse().ok())
            .collect();
        if tasks.is_empty() {
            self.required_id()?;
        }
        self.words.drain(..tasks.len());
        TaskRef::ids_in(&tasks, &self.channel)
    }

    pub fn required_id(&self) -> Result<TaskId> {
        self.id()?.ok_or_else(|| missing_argument("task's id"))
    }
}

#[derive(Debug, clap::Args)]
pub struct TaskIdArg {
    /// The task's id, such as t1
    #[arg(add = ArgValueCandidates::new(complete::tasks))]
    pub id: Option<OsString>,
}

/// A task that the caller holds, and a text about it.
#[derive(Debug, clap::Args)]
pub struct HeldTaskArgs {
    /// The task's id, which you may leave out, and then the text. With no text or -, that is read from stdin
    #[arg(value_name = "ID | TEXT", add = ArgValueCandidates::new(complete::tasks))]
    words: Vec<OsString>,
    #[command(flatten)]
    text: TextFlags,
    /// Refuse unless the task's claim is still this one, which take --json prints
    #[arg(long, value_name = "N")]
    claim: Option<u32>,
}

impl HeldTaskArgs {
    /// Opens the board, and splits the words into the task's id, if the first word is one, and the
    /// text. With no text among the words, that is read from `--file` or stdin.
    pub fn read(self, cx: &Invocation, board: BoardArgs) -> Result<(BoardClient, ClaimRef, Text)> {
        let mut board = board.open(cx, self.words)?;
        let mut words = std::mem::take(&mut board.words);
        let task: Option<TaskRef> = words.first().and_then(|word| word.to_str()?.parse().ok());
        let id = task.map(|task| task.id_in(&board.channel)).transpose()?;
        if id.is_some() {
            words.remove(0);
        }

        let held = ClaimRef {
            id,
            claim: self.claim,
        };
        Ok((board, held, Text::new(words, self.text)?))
    }
}

/// Prints a task's state, and what moves it next.
pub fn print_state(out: &mut Out, task: &TaskView) -> Result<()> {
    let TaskView { id, state, .. } = task;
    match &task.next {
        Some(next) => out.result(task, format_args!("{id}: {state}; next, {next}")),
        None => out.result(task, format_args!("{id}: {state}")),
    }
}
