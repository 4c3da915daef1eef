//! Picks JSON-RPC frames out of an agent's stdout, which may carry anything else too.

use std::borrow::Cow;
use std::io;
use std::time::Duration;

use futures::Stream;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::log::AgentLog;
use crate::protocol::text::excerpt;

/// This marks stray output in the log, which otherwise holds the agent's stderr.
const NOISE_PREFIX: &str = "[stdout] ";

const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;
const MAX_LOGGED_CHARS: usize = 2000;

/// A frame may follow stray output on the same line. This many of a line's opening braces are tried
/// as the frame's start.
const MAX_FRAME_STARTS: usize = 8;

/// While `is_behind` holds, each line waits this long, so that a flood cannot fill the memory.
const THROTTLE: Duration = Duration::from_millis(5);

/// The length of an escape such as `\ud83d`.
const UNICODE_ESCAPE_LEN: usize = 6;

/// Returns the frames in `stdout`, and writes all else to `log`. `is_behind` says whether too many
/// earlier frames are still unhandled.
pub fn read(
    stdout: impl AsyncRead + Unpin,
    log: AgentLog,
    is_behind: impl Fn() -> bool,
) -> impl Stream<Item = io::Result<String>> {
    let reader = FrameReader {
        stdout: BufReader::new(stdout),
        log,
        is_behind,
    };
    futures::stream::unfold(reader, |mut reader| async move {
        let frame = reader.next_frame().await?;
        Some((Ok(frame), reader))
    })
}

struct FrameReader<R, F> {
    stdout: BufReader<R>,
    log: AgentLog,
    is_behind: F,
}

impl<R: AsyncRead + Unpin, F: Fn() -> bool> FrameReader<R, F> {
    async fn next_frame(&mut self) -> Option<String> {
        if (self.is_behind)() {
            tokio::time::sleep(THROTTLE).await;
        }
        loop {
            let line = self.next_line().await?;
            let line = String::from_utf8_lossy(&line);
            let line = replace_lone_surrogates(&line);

            let (noise, frame) = split_at_frame(&line);
            if !noise.trim().is_empty() {
                let noise = excerpt(noise, MAX_LOGGED_CHARS);
                self.log
                    .write(format!("{NOISE_PREFIX}{noise}\n").as_bytes());
            }
            if let Some(frame) = frame {
                return Some(frame.to_owned());
            }
        }
    }

    async fn next_line(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        let mut limited = (&mut self.stdout).take(MAX_LINE_BYTES);
        match limited.read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => None,
            Ok(_) => Some(line),
        }
    }
}

/// Returns what stands before the line's frame, and the frame.
fn split_at_frame(line: &str) -> (&str, Option<&str>) {
    #[derive(Deserialize)]
    struct RpcFrame {
        #[serde(rename = "jsonrpc")]
        _version: IgnoredAny,
    }

    for (start, _) in line.match_indices('{').take(MAX_FRAME_STARTS) {
        let (noise, candidate) = line.split_at(start);
        let mut values = serde_json::Deserializer::from_str(candidate).into_iter::<RpcFrame>();
        if let Some(Ok(_)) = values.next() {
            return (noise, Some(&candidate[..values.byte_offset()]));
        }
    }
    (line, None)
}

/// JavaScript writes half an emoji as a lone `\ud83d` when it cuts a string, and serde refuses
/// the whole frame for it.
fn replace_lone_surrogates(line: &str) -> Cow<'_, str> {
    let mut repaired = Cow::Borrowed(line);
    let mut position = 0;
    while let Some(start) = next_backslash(line, position) {
        let end = start + UNICODE_ESCAPE_LEN;
        position = match (escaped_unit(line, start), escaped_unit(line, end)) {
            // A high surrogate and a low one make a whole character.
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => end + UNICODE_ESCAPE_LEN,
            (Some(0xd800..0xe000), _) => {
                repaired.to_mut().replace_range(start..end, "\\ufffd");
                end
            }
            // The escaped character is skipped, since it may be another backslash.
            _ => start + 2,
        };
    }
    repaired
}

fn next_backslash(line: &str, from: usize) -> Option<usize> {
    let remainder = line.as_bytes().get(from..)?;
    Some(from + memchr::memchr(b'\\', remainder)?)
}

/// The UTF-16 code unit of the `\uXXXX` escape at `start`, if there is one.
fn escaped_unit(line: &str, start: usize) -> Option<u16> {
    let escape = line.get(start..start + UNICODE_ESCAPE_LEN)?;
    u16::from_str_radix(escape.strip_prefix("\\u")?, 16).ok()
}
