//! What every terminal program has in common: its tmux pane, its screen, its hooks, and typing.

mod foreground;
pub mod formalities;
pub mod hooks;
mod interrupt;
pub mod screen;
pub mod tmux;
pub mod typing;
pub mod unasked;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::protocol::session::queue::Obstacle;
use crate::protocol::{Pane, Session};
use crate::store::{Home, RunFiles};

/// How long a program may take over a prompt that it has been handed, such as during a long turn.
pub const UPTAKE_PATIENCE: Duration = Duration::from_secs(600);

/// A program that shows no prompt after this long is no longer starting.
const START_SECONDS: i64 = 30;

/// A session that lives in a tmux pane.
#[derive(Clone, Copy)]
pub struct Terminal<'a> {
    pub home: &'a Home,
    pub session: &'a Session,
    pub pane: &'a Pane,
}

impl Terminal<'_> {
    pub fn files(&self) -> Result<RunFiles, Obstacle> {
        RunFiles::open(self.home, &self.session.name).map_err(|e| Obstacle::Offline(e.one_line()))
    }

    /// Whether `desk run` started its program only just now.
    pub fn is_starting(&self) -> bool {
        let age = self
            .pane
            .run
            .map(|run| run.at.duration_until(jiff::Timestamp::now()).as_secs());
        age.is_some_and(|seconds| (0..START_SECONDS).contains(&seconds))
    }
}

/// Runs `check` until it has an answer, less often as time passes. `None` if `patience` runs out.
pub async fn poll<T, F: Future<Output = Option<T>>>(
    patience: Duration,
    mut check: impl FnMut() -> F,
) -> Option<T> {
    let started = Instant::now();
    loop {
        let answer = check().await;
        if answer.is_some() || started.elapsed() >= patience {
            return answer;
        }
        sleep((started.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_secs(1)))
            .await;
    }
}
