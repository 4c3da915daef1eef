//! An agent's stderr and stray output, kept in a file of bounded size.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::fs::bounded_log::BoundedLog;
use crate::protocol::text;
use crate::runtime::locked;

/// How much of the end of stderr an error message may quote.
const TAIL_BYTES: usize = 2048;
const TAIL_LINES: usize = 10;

#[derive(Clone)]
pub struct AgentLog {
    file: Arc<BoundedLog>,
    /// The last [`TAIL_BYTES`] of stderr.
    tail: Arc<Mutex<Vec<u8>>>,
}

impl AgentLog {
    /// `file` must be open for appending and reading.
    pub fn new(file: File) -> Self {
        Self {
            file: Arc::new(BoundedLog(file)),
            tail: Arc::default(),
        }
    }

    /// A log that cannot be written must not stop the agent, so errors are dropped.
    pub fn write(&self, bytes: &[u8]) {
        let _ = (&*self.file).write_all(bytes);
    }

    /// Copies until the agent closes its stderr.
    pub async fn copy_stderr(self, mut stderr: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
            self.write(&chunk[..count]);

            let mut tail = locked(&self.tail);
            tail.extend_from_slice(&chunk[..count]);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    }

    /// The end of stderr, made safe to print.
    pub fn last_lines(&self) -> String {
        let tail = text::strip_colour(&String::from_utf8_lossy(&locked(&self.tail)));
        let lines: Vec<&str> = tail
            .lines()
            .filter(|line| !line.trim().is_empty())
            .collect();
        let last_lines = &lines[lines.len().saturating_sub(TAIL_LINES)..];
        text::inert(&last_lines.join("\n")).into_owned()
    }
}
