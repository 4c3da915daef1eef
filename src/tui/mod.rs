//! `desk chat`: one screen over the operations that the commands use.
//!
//! One thread draws, and sleeps until an event comes. Whatever may be slow runs in [`workers`].

mod actions;
mod app;
mod command;
mod commands;
mod composer;
mod dialog;
mod feed;
mod input;
mod keys;
mod layout;
mod pace;
mod panes;
mod screen;
mod scroll;
mod snapshot;
mod style;
mod workers;

use std::sync::{Arc, mpsc};

use self::app::App;
use self::screen::FullScreen;
use self::workers::{Update, Workers};
use crate::client::Client;
use crate::ops::{ChannelNames, ShowChannel};
use crate::protocol::ChannelName;
use crate::{Error, Result};

pub fn run(client: &Client, channel: Option<ChannelName>, has_colour: bool) -> Result<()> {
    let (sender, events) = mpsc::channel();
    let problems = sender.clone();
    let client = client.for_screen(Arc::new(move |problem: &Error| {
        drop(problems.send(Update::Problem(problem.clone())))
    }));
    if let Some(channel) = channel.clone() {
        client.call(ShowChannel { channel })?;
    }
    let first = channel.or(client.call(ChannelNames)?.into_iter().next());
    let workers = Workers::start(&client, &sender)?;
    let mut screen = FullScreen::enter(sender)?;
    let mut app = App::new(client, workers, first, has_colour);

    let (mut outcome, mut pace) = (Ok(()), pace::Pace::default());
    while !app.is_over && outcome.is_ok() {
        outcome = screen.show(&mut app);
        let frame = pace.gather(&events);
        if frame.is_empty() {
            break;
        }
        app.is_streaming = pace.is_streaming();
        frame.into_iter().for_each(|event| app.take(event));
        app.settle();
    }
    drop(screen);
    app.close(&events).and(outcome)
}
