//! The thread that reads the keys. It can leave them to another program for a while.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use ratatui::crossterm::event;

use super::workers::Update;
use crate::Result;
use crate::platform::signals;
use crate::runtime::spawn_thread;

pub struct Keyboard {
    /// Each order is a channel, and the thread rests until that is closed.
    orders: Sender<Receiver<()>>,
    has_paused: Receiver<()>,
}

impl Keyboard {
    pub fn start(events: Sender<Update>) -> Result<Self> {
        let ((orders, pauses), (pausing, has_paused)) =
            (mpsc::channel::<Receiver<()>>(), mpsc::channel());
        spawn_thread("input", move || {
            while event::read().is_ok_and(|input| events.send(Update::Input(input)).is_ok()) {
                if let Ok(end) = pauses.try_recv() {
                    let _ = pausing.send(());
                    let _ = end.recv();
                }
            }
            let _ = events.send(Update::Stop);
        })?;
        Ok(Self { orders, has_paused })
    }

    /// No key is read until what this returns is dropped.
    pub fn pause(&self) -> io::Result<impl Sized + use<>> {
        let (hold, end) = mpsc::channel();
        self.orders
            .send(end)
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        signals::announce_resize()?;
        self.has_paused
            .recv()
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(hold)
    }
}
