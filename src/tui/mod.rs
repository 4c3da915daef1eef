//! `desk chat`: one screen over the operations that the commands use.
//!
//! One thread draws, and sleeps until an event comes. Whatever may be slow runs in [`workers`].

mod actions;
mod app;
mod away;
mod canvas;
mod command;
mod commands;
mod composer;
mod destination;
mod dialog;
mod feed;
mod help;
mod hints;
mod input;
mod keyboard;
mod keys;
mod layout;
mod links;
mod navigation;
mod pace;
mod paint;
mod panes;
mod query;
mod screen;
mod scroll;
mod snapshot;
mod style;
mod subject;
mod updates;
mod workers;

use std::sync::{Arc, mpsc};

use self::app::App;
use self::destination::Destination;
use self::screen::FullScreen;
use self::workers::{Update, Workers};
use crate::client::Client;
use crate::ops::{ChannelNames, ShowChannel, SurveyChannel};
use crate::protocol::ChannelName;
use crate::{Error, Result};

/// What the screen opens on.
pub struct Opening {
    /// With none, the first one, or for a board the first one that has tasks.
    pub channel: Option<ChannelName>,
    pub is_board: bool,
}

impl Opening {
    fn place(self, client: &Client) -> Result<Option<Destination>> {
        let names = match self.channel {
            Some(channel) => vec![client.call(ShowChannel { channel })?.name],
            None => client.call(ChannelNames)?,
        };
        if !self.is_board {
            return Ok(names.into_iter().next().map(Destination::Channel));
        }
        let has_tasks = |name: &&ChannelName| {
            names.len() == 1
                || client
                    .call(SurveyChannel((*name).clone()))
                    .is_ok_and(|it| it.tasks.events > 0)
        };
        Ok(names
            .iter()
            .find(has_tasks)
            .or(names.first())
            .cloned()
            .map(Destination::Board))
    }
}

pub fn run(client: &Client, opening: Opening, has_colour: bool) -> Result<()> {
    let (sender, events) = mpsc::channel();
    let problems = sender.clone();
    let client = client.for_screen(Arc::new(move |problem: &Error| {
        drop(problems.send(Update::Problem(problem.clone())));
    }));
    let first = opening.place(&client)?;
    let workers = Workers::start(&client, &sender)?;
    let mut screen = FullScreen::enter(sender)?;
    let mut app = App::new(client, workers, first, has_colour);

    let mut outcome = Ok(());
    let mut pace = pace::Pace::default();
    while !app.is_over && outcome.is_ok() {
        outcome = screen.show(&mut app);
        let Some(frame) = pace.gather(&events, app.time_to_next_change()) else {
            break;
        };
        if frame.is_empty() {
            app.note_time();
        }
        app.is_streaming = pace.is_streaming();
        frame.into_iter().for_each(|event| app.take(event));
        app.settle();
    }
    drop(screen);
    app.close(&events).and(outcome)
}
