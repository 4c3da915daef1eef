//! The thread that reads the terminal's input. It can be paused while another program needs the
//! keys.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use ratatui::crossterm::event;

use super::update::Update;
use crate::Result;
use crate::platform::signals;
use crate::runtime::spawn_thread;

pub struct Keyboard {
    /// Each request is a channel. The thread pauses until that channel is closed.
    pause_requests: Sender<Receiver<()>>,
    /// The thread confirms here that it has paused.
    confirmations: Receiver<()>,
}

/// No input is read until this is dropped.
pub struct KeyboardPause {
    _resume_on_drop: Sender<()>,
}

impl Keyboard {
    pub fn start(updates: Sender<Update>) -> Result<Self> {
        let (pause_requests, requests) = mpsc::channel();
        let (confirm, confirmations) = mpsc::channel();
        spawn_thread("input", move || read_input(&updates, &requests, &confirm))?;
        Ok(Self {
            pause_requests,
            confirmations,
        })
    }

    pub fn pause(&self) -> io::Result<KeyboardPause> {
        let (resume, resumed) = mpsc::channel();
        self.pause_requests
            .send(resumed)
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        // The thread is blocked in a read. A resize event wakes it, so that it sees the request.
        signals::announce_resize()?;
        self.confirmations
            .recv()
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(KeyboardPause {
            _resume_on_drop: resume,
        })
    }
}

fn read_input(
    updates: &Sender<Update>,
    pause_requests: &Receiver<Receiver<()>>,
    confirm: &Sender<()>,
) {
    while let Ok(input) = event::read() {
        if updates.send(Update::Input(input)).is_err() {
            break;
        }
        if let Ok(resumed) = pause_requests.try_recv() {
            let _ = confirm.send(());
            let _ = resumed.recv();
        }
    }
    let _ = updates.send(Update::Stop);
}
