//! Formats values for the cells of a table.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::protocol::ChannelName;

/// The value as text, or an empty cell for `None`.
pub fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// The values as text, with `separator` between them.
pub fn joined(values: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let texts: Vec<String> = values.into_iter().map(|value| value.to_string()).collect();
    texts.join(separator)
}

/// Channels' names, as in `#ops #shop`.
pub fn channel_list(channels: &[ChannelName]) -> String {
    joined(channels.iter().map(|channel| format!("#{channel}")), " ")
}

/// A channel's name as in `#ops`, or an empty cell for `None`.
pub fn channel_cell(channel: Option<&ChannelName>) -> String {
    cell(channel.map(|channel| format!("#{channel}")))
}

/// A path with `~` for the user's own folder.
pub fn short_path(path: &Path) -> String {
    if let Some(user_dir) = std::env::home_dir()
        && let Ok(rest) = path.strip_prefix(user_dir)
    {
        // Collecting the components drops the trailing slash that an empty `rest` leaves.
        let short: PathBuf = Path::new("~").join(rest).components().collect();
        return short.display().to_string();
    }
    path.display().to_string()
}
