//! Reads what the user gives a command: text from arguments, a file or stdin, and confirmations.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::Args;

use super::{args, output};
use crate::error::Kind;
use crate::protocol::agent::turn::Ask;
use crate::protocol::{Body, text};
use crate::{Error, Result};

#[derive(Debug, Args)]
pub struct Text {
    /// The text; words are joined by spaces. If omitted or -, it is read from stdin
    #[arg(value_name = "TEXT")]
    words: Vec<OsString>,

    /// Read the text from a file
    #[arg(long, value_name = "PATH", conflicts_with = "words")]
    file: Option<PathBuf>,
}

/// Whether `path` is `-`, which stands for stdin.
pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens a file, or stdin for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if is_stdin(path) {
        return Ok(Box::new(io::stdin()));
    }
    let failed =
        |cause: io::Error| Error::failed(format!("cannot read {}: {cause}", path.display()));
    if path.is_dir() {
        return Err(failed(io::ErrorKind::IsADirectory.into()));
    }
    Ok(Box::new(File::open(path).map_err(failed)?))
}

/// Decodes UTF-8, and only warns of bad bytes: a log with one stray byte is still worth posting.
fn decode(bytes: &[u8]) -> String {
    let (text, _, is_lossy) = encoding_rs::UTF_8.decode(bytes);
    if is_lossy {
        output::warning("the text is not all valid UTF-8; each bad byte is replaced by U+FFFD");
    }
    text.into_owned()
}

impl Text {
    pub fn from_words(words: Vec<String>) -> Self {
        Self {
            words: words.into_iter().map(Into::into).collect(),
            file: None,
        }
    }

    pub fn new(words: Vec<OsString>, file: Option<PathBuf>) -> Result<Self> {
        if file.is_some() && !words.is_empty() {
            return Err(Error::usage(
                "give the text as words or with --file, not both",
            ));
        }
        Ok(Self { words, file })
    }

    pub fn is_absent(&self) -> bool {
        self.words.is_empty() && self.file.is_none()
    }

    /// The file to read the text from, which is `-` for stdin. `None` if the text is in the
    /// arguments.
    pub fn source(&self) -> Option<&Path> {
        if let Some(file) = &self.file {
            return Some(file);
        }
        let reads_stdin = self.words.is_empty() || self.words == ["-"];
        reads_stdin.then_some(Path::new("-"))
    }

    fn joined_words(&self) -> String {
        let mut words = Vec::new();
        for word in &self.words {
            let word = decode(word.as_encoded_bytes());
            words.push(word.trim_start_matches(args::TEXT_MARKER).to_owned());
        }
        words.join(" ")
    }

    /// Returns the text from the arguments, a file or stdin. Once a file or stdin has given more
    /// than `limit` bytes, this stops reading and fails with `too_large`.
    fn read(&self, limit: usize, too_large: fn() -> Error) -> Result<String> {
        let Some(path) = self.source() else {
            return Ok(self.joined_words());
        };
        if is_stdin(path) && io::stdin().is_terminal() {
            output::hint("type the text, then press Ctrl-D on a line of its own");
        }

        let mut bytes = Vec::new();
        open(path)?
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(|cause| Error::io("read", path, cause))?;
        if bytes.len() > limit {
            return Err(too_large());
        }
        Ok(decode(&bytes))
    }

    /// Reads the text as the prompt for an agent's turn.
    pub fn prompt(&self) -> Result<String> {
        let text = self.read(Ask::MAX_TEXT_BYTES, Ask::too_large)?;
        Ok(text::strip_colour(text.trim_end()).replace("\r\n", "\n"))
    }

    /// Reads the text as the body of a message.
    pub fn body(&self) -> Result<Body> {
        let text = self.read(Body::MAX_INPUT_BYTES, Body::too_large)?;
        let error = match text.parse::<Body>() {
            Ok(body) => return Ok(body),
            Err(error) => error,
        };

        // A progress bar in a log redraws its line many times. The text may fit if only the last
        // state of each such line is kept.
        if error.kind == Kind::TooLarge
            && let Ok(shorter) = text::last_frames(&text).parse()
        {
            output::warning("to fit, each line that redraws itself is posted only as it ended");
            return Ok(shorter);
        }
        Err(error)
    }

    /// Like [`Self::body`], but an absent text is `None`, and stdin is not read for it.
    pub fn optional_body(&self) -> Result<Option<Body>> {
        if self.is_absent() {
            return Ok(None);
        }
        self.body().map(Some)
    }
}

#[derive(Debug, Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

impl Consent {
    /// Requires the user's confirmation. `action` names the action, and completes "this would …".
    pub fn require(&self, action: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            let problem = format!("this would {action}, and there is no terminal to ask on");
            return Err(Error::refused(problem).hint("to go ahead, add --yes"));
        }

        let action = text::inert(action);
        output::write_stderr(format_args!("This will {action}. Go ahead? [y/N] "));
        let mut answer = String::new();
        let _ = io::stdin().read_line(&mut answer);
        if !is_yes(&answer) {
            return Err(Error::refused("nothing was changed"));
        }
        Ok(())
    }
}

pub fn is_yes(answer: &str) -> bool {
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
