//! Times as files and users write them.

use std::time::Duration;

use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::text::excerpt;
use crate::{Error, Result};

/// `YYYY-MM-DD HH:MM:SS`, the form in blocks and manifests.
pub fn stamp(at: DateTime) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Whether a written time is known to be earlier than `limit`.
pub fn is_before(stamp: &str, limit: DateTime) -> bool {
    stamp.parse::<DateTime>().is_ok_and(|at| at < limit)
}

/// `30s`, `5m`, `1h30m`, `2d`, or bare seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let seconds =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    seconds(text, 1.0)
        .or_else(|| seconds(text.strip_suffix('d')?, 86_400.0))
        .or_else(|| text.parse::<SignedDuration>().ok()?.try_into().ok())
        .ok_or_else(|| {
            Error::usage(format!("\"{}\" is not a duration such as 30s or 5m", excerpt(text, 40)))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        for (text, seconds) in
            [("90", 90), ("30s", 30), ("5m", 300), ("1h30m", 5400), ("1d", 86_400)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)));
        }
        for text in ["", "-1", "-5m", "nan", "inf", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
