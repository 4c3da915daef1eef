//! Picks JSON-RPC frames out of an agent's stdout, which may carry anything else too.

use std::borrow::Cow;
use std::io;
use std::time::Duration;

use futures::Stream;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::log::Log;

/// Starts each line of stray output in the log, which is otherwise the agent's stderr.
const NOISE_PREFIX: &str = "[stdout] ";

const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;
const MAX_LOGGED_CHARS: usize = 2000;

/// How many opening braces of a line to try.
const MAX_STARTS: usize = 8;

/// While `is_behind` holds, each line waits this long, so that a flood cannot fill our memory.
const THROTTLE: Duration = Duration::from_millis(5);

pub fn read(
    stdout: impl AsyncRead + Unpin,
    log: Log,
    is_behind: impl Fn() -> bool,
) -> impl Stream<Item = io::Result<String>> {
    futures::stream::unfold(
        (BufReader::new(stdout), log, is_behind),
        |(mut reader, log, is_behind)| async move {
            if is_behind() {
                tokio::time::sleep(THROTTLE).await;
            }
            loop {
                let mut line = Vec::new();
                if (&mut reader)
                    .take(MAX_LINE_BYTES)
                    .read_until(b'\n', &mut line)
                    .await
                    .ok()?
                    == 0
                {
                    return None;
                }
                let line = String::from_utf8_lossy(&line);
                let line = mend_surrogates(&line);
                let (noise, frame) = split(&line);
                if !noise.trim().is_empty() {
                    let noise = crate::protocol::text::excerpt(noise, MAX_LOGGED_CHARS);
                    log.write(format!("{NOISE_PREFIX}{noise}\n").as_bytes());
                }
                if let Some(frame) = frame {
                    return Some((Ok(frame.to_owned()), (reader, log, is_behind)));
                }
            }
        },
    )
}

/// What stands before the line's frame, and the frame.
fn split(line: &str) -> (&str, Option<&str>) {
    #[derive(Deserialize)]
    struct Frame {
        #[serde(rename = "jsonrpc")]
        _version: IgnoredAny,
    }
    for (start, _) in line.match_indices('{').take(MAX_STARTS) {
        let mut values = serde_json::Deserializer::from_str(&line[start..]).into_iter::<Frame>();
        if let Some(Ok(_)) = values.next() {
            return (
                &line[..start],
                Some(&line[start..start + values.byte_offset()]),
            );
        }
    }
    (line, None)
}

/// JavaScript writes half an emoji as a lone `\ud83d` when it cuts a string, and serde refuses
/// the whole frame for it.
fn mend_surrogates(line: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(line.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut mended = Cow::Borrowed(line);
    let mut at = 0;
    while let Some(found) = line
        .as_bytes()
        .get(at..)
        .and_then(|rest| memchr::memchr(b'\\', rest))
    {
        at += found;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}
