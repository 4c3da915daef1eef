//! `desk chat`: a full-screen front end over the same operations that the commands use.
//!
//! The main thread holds all of the state, in an [`App`]. It draws a frame, sleeps until
//! [`Update`]s arrive, applies them, and draws again. Anything that may be slow runs on one of the
//! [`workers`], which send their results back as updates.

mod actions;
mod app;
mod away;
mod canvas;
mod command;
mod composer;
mod destination;
mod dialog;
mod feed;
mod field;
mod focus;
mod format;
mod handover;
mod help;
mod hints;
mod keyboard;
mod keys;
mod layout;
mod lines;
mod links;
mod pacer;
mod panes;
mod picker;
mod query;
mod render;
mod screen;
mod scroll;
mod snapshot;
mod style;
mod update;
mod workers;

use std::sync::mpsc::Receiver;
use std::sync::{Arc, mpsc};

use self::app::App;
use self::destination::Destination;
use self::pacer::FramePacer;
use self::screen::FullScreen;
use self::update::Update;
use self::workers::Workers;
use crate::client::Client;
use crate::ops::{ChannelNames, ShowChannel, SurveyChannel};
use crate::protocol::ChannelName;
use crate::{Error, Result};

/// What the chat shows first.
pub struct Opening {
    /// The default is the first channel or, for a board, the first channel that has tasks.
    pub channel: Option<ChannelName>,
    pub is_board: bool,
}

impl Opening {
    /// Returns `None` if there are no channels.
    fn destination(self, client: &Client) -> Result<Option<Destination>> {
        let names = match self.channel {
            Some(channel) => vec![client.call(ShowChannel { channel })?.name],
            None => client.call(ChannelNames)?,
        };
        let Some(first) = names.first() else {
            return Ok(None);
        };
        if !self.is_board {
            return Ok(Some(Destination::Channel(first.clone())));
        }

        if names.len() > 1
            && let Some(name) = names.iter().find(|name| has_tasks(client, name))
        {
            return Ok(Some(Destination::Board(name.clone())));
        }
        Ok(Some(Destination::Board(first.clone())))
    }
}

fn has_tasks(client: &Client, channel: &ChannelName) -> bool {
    client
        .call(SurveyChannel(channel.clone()))
        .is_ok_and(|overview| overview.tasks.events > 0)
}

/// Runs the chat until the user quits.
pub fn run(client: &Client, opening: Opening, has_colour: bool) -> Result<()> {
    let (sender, updates) = mpsc::channel();
    let problems = sender.clone();
    let client = client.for_screen(Arc::new(move |problem: &Error| {
        let _ = problems.send(Update::Problem(problem.clone()));
    }));

    let first = opening.destination(&client)?;
    let workers = Workers::start(&client, &sender)?;
    let mut screen = FullScreen::enter(sender)?;
    let mut app = App::new(client, workers, first, has_colour);

    let outcome = run_event_loop(&mut app, &mut screen, &updates);
    drop(screen);
    app.close(&updates)?;
    outcome
}

fn run_event_loop(
    app: &mut App,
    screen: &mut FullScreen,
    updates: &Receiver<Update>,
) -> Result<()> {
    let mut pacer = FramePacer::default();
    let mut outcome = Ok(());
    while !app.should_quit && outcome.is_ok() {
        outcome = screen.show(app);

        let Some(batch) = pacer.next_batch(updates, app.time_to_next_tick()) else {
            break;
        };
        if batch.is_empty() {
            app.tick();
        }
        app.is_streaming = pacer.is_streaming();
        for update in batch {
            app.handle_update(update);
        }
        app.finish_batch();
    }
    outcome
}
