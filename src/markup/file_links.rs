//! Recognises the files that a message names, such as `/src/main.rs:10`.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use reqwest::Url;

/// Matches a final `:line`, `:line:column`, `:line-line` or `#Lline`, and captures the line.
static LINE_SUFFIX: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?::|#L)([0-9]+)(?:[:C][0-9]+)?(?:-L?[0-9]+)?$").ok());

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileLink {
    pub path: PathBuf,
    pub line: Option<u32>,
}

impl FileLink {
    /// Reads a URL that [`file_url`] has made. Returns `None` for any other kind.
    pub(super) fn from_url(url: &Url) -> Option<Self> {
        if url.scheme() != "file" {
            return None;
        }
        Some(Self {
            path: url.to_file_path().ok()?,
            line: url.fragment().and_then(|line| line.parse().ok()),
        })
    }
}

/// Returns the URL of the file that a link or a bare word names. Its line becomes the fragment.
/// Only absolute paths, `~/`, `file:` URLs and the channel's `_files/` count. Any other relative
/// path is not linked, because a message does not say which folder it starts from.
pub(super) fn file_url(target: &str, channel_dir: &Path) -> Option<Url> {
    // Every word of every message comes here, and most have no slash.
    if !target.contains('/') {
        return None;
    }

    let (path, line) = split_off_line(target);
    let path: PathBuf = match path.split_once('/')? {
        ("", rest) if !rest.is_empty() && !rest.starts_with('/') => path.into(),
        ("~", rest) => std::env::home_dir()?.join(rest),
        ("_files", _) => channel_dir.join(path),
        ("file:", _) => Url::parse(path).ok()?.to_file_path().ok()?,
        _ => return None,
    };
    let mut url = Url::from_file_path(path).ok()?;
    url.set_fragment(line);
    Some(url)
}

fn split_off_line(target: &str) -> (&str, Option<&str>) {
    let Some(found) = LINE_SUFFIX
        .as_ref()
        .and_then(|regex| regex.captures(target))
    else {
        return (target, None);
    };
    let (suffix, [line]) = found.extract();
    (&target[..target.len() - suffix.len()], Some(line))
}
