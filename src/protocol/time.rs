//! Times as files and users write them.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::{Span, SpanRelativeTo, Timestamp};

use super::text::excerpt;
use crate::{Error, Result};

/// `YYYY-MM-DD HH:MM:SS`, the form in blocks and manifests.
pub fn stamp(at: DateTime) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// The instant of a written time that gives its own offset, such as `2026-12-31 20:42:46 +0900`.
pub fn with_offset(written: &str) -> Option<Timestamp> {
    let (local, offset) = written.split_at_checked("YYYY-MM-DD HH:MM:SS".len())?;
    if offset.is_empty() {
        return None;
    }
    format!("{local}{}", offset.trim_start()).parse().ok()
}

/// Parses `30s`, `5m`, `1h30m`, `1.5d`, `2 weeks`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    if let Some(duration) = parse_multiple(text, 1.0) {
        return Ok(duration);
    }
    if let Some(days) = text.strip_suffix('d')
        && let Some(duration) = parse_multiple(days, 86_400.0)
    {
        return Ok(duration);
    }
    if let Ok(span) = text.parse::<Span>()
        && let Ok(signed) = span.to_duration(SpanRelativeTo::days_are_24_hours())
        && let Ok(duration) = signed.try_into()
    {
        return Ok(duration);
    }
    Err(Error::usage(format!(
        "\"{}\" is not a duration such as 30s or 5m",
        excerpt(text, 40)
    )))
}

fn parse_multiple(number: &str, unit_seconds: f64) -> Option<Duration> {
    let count: f64 = number.parse().ok()?;
    Duration::try_from_secs_f64(count * unit_seconds).ok()
}

/// A rough length of time for a person, such as `40 s`, `3 min` or `2 h`.
pub fn rough(length: Duration) -> String {
    match length.as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// Writes an optional duration in JSON as a number of seconds.
pub(super) mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    pub fn serialize<S: Serializer>(length: &Option<Duration>, out: S) -> Result<S::Ok, S::Error> {
        length.map(|length| length.as_secs_f64()).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
        let seconds = Option::deserialize(input)?;
        seconds
            .map(Duration::try_from_secs_f64)
            .transpose()
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, seconds) in [
            ("90", 90),
            ("30s", 30),
            ("5m", 300),
            ("1h30m", 5400),
            ("1d", 86_400),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)));
        }
        for text in ["", "-1", "-5m", "nan", "inf", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
