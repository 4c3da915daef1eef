//! An agent's stderr and stray output, kept in a file of bounded size.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::protocol::text;
use crate::runtime::locked;

/// At the first size, the file is cut down to its newest bytes of the second.
const MAX_BYTES: u64 = 2 * 1024 * 1024;
const KEPT_BYTES: usize = 256 * 1024;

/// How much of the end of stderr an error message may quote.
const TAIL_BYTES: usize = 2048;
const TAIL_LINES: usize = 10;

#[derive(Clone)]
pub struct Log {
    file: Arc<File>,
    tail: Arc<Mutex<Vec<u8>>>,
}

impl Log {
    /// `file` must be open for appending and reading.
    pub fn new(file: File) -> Self {
        Self { file: Arc::new(file), tail: Arc::default() }
    }

    /// A log that cannot be written must not stop the agent, so errors are dropped.
    pub fn write(&self, bytes: &[u8]) {
        let mut file = &*self.file;
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        if length > MAX_BYTES {
            let mut kept = vec![0; KEPT_BYTES];
            let _ = file
                .read_exact_at(&mut kept, length - KEPT_BYTES as u64)
                .and_then(|()| file.set_len(0))
                .and_then(|()| file.write_all(&kept));
        }
        let _ = file.write_all(bytes);
    }

    /// Copies until the agent closes its stderr.
    pub async fn follow(self, mut stderr: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 64 * 1024];
        while let Ok(count @ 1..) = stderr.read(&mut chunk).await {
            self.write(&chunk[..count]);
            let mut tail = locked(&self.tail);
            tail.extend_from_slice(&chunk[..count]);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    }

    pub fn last_lines(&self) -> String {
        let tail = text::strip_colour(&String::from_utf8_lossy(&locked(&self.tail)));
        let lines: Vec<&str> = tail.lines().filter(|line| !line.trim().is_empty()).collect();
        text::inert(&lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")).into_owned()
    }
}
