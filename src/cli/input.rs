//! Reads what the user gives a command: text from arguments, a file or stdin, and confirmations.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, Args, ValueHint};

use super::{args, output};
use crate::error::Kind;
use crate::ops::{FileSource, NewFile};
use crate::platform::pipes;
use crate::protocol::agent::turn::Ask;
use crate::protocol::{Body, text};
use crate::{Error, Result};

/// How long a pipe has to send its first byte, where the user may not have meant it to be read.
const PIPE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Args)]
pub struct Text {
    /// The text; words are joined by spaces. The word - stands for stdin, as does no text at all
    #[arg(value_name = "TEXT", conflicts_with_all = ["paragraphs", "file"])]
    words: Vec<OsString>,

    #[command(flatten)]
    flags: TextFlags,
}

// Every verb that takes a text takes these, as git commit and gh do.
#[derive(Debug, Default, Args)]
pub struct TextFlags {
    /// The text, in place of the words. Each further -m adds a paragraph
    #[arg(
        short = 'm',
        short_alias = 'b',
        long = "body",
        alias = "message",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    paragraphs: Vec<OsString>,

    /// Read the text from a file; - is stdin
    #[arg(short = 'F', long, alias = "body-file", value_name = "PATH", conflicts_with = "paragraphs", value_parser = args::path(), value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
}

impl TextFlags {
    pub fn new(paragraphs: Vec<OsString>, file: Option<PathBuf>) -> Self {
        Self { paragraphs, file }
    }

    pub fn are_given(&self) -> bool {
        !self.paragraphs.is_empty() || self.file.is_some()
    }
}

/// Takes the spelling `--message` from the text, in a verb where that flag gives a message's id.
pub fn without_message_alias(paragraphs: Arg) -> Arg {
    paragraphs.alias(None)
}

/// How much of a file or stdin is read, and the error if it has more.
#[derive(Clone, Copy)]
struct SizeLimit {
    bytes: usize,
    too_large: fn() -> Error,
}

impl SizeLimit {
    const BODY: Self = Self {
        bytes: Body::MAX_INPUT_BYTES,
        too_large: Body::too_large,
    };
    const PROMPT: Self = Self {
        bytes: Ask::MAX_TEXT_BYTES,
        too_large: Ask::too_large,
    };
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

/// Opens a file that is to be attached, or stdin for `-`.
pub fn open_attachment(path: &Path) -> Result<NewFile> {
    let name = match path.file_name() {
        Some(name) if name != "-" => name.to_string_lossy().into_owned(),
        _ => "stdin.txt".into(),
    };
    Ok(NewFile {
        name,
        source: FileSource::Open(open(path)?),
    })
}

/// Decodes UTF-8, and only warns of bad bytes: a log with one stray byte is still worth posting.
fn decode(bytes: &[u8]) -> String {
    let (text, _, is_lossy) = encoding_rs::UTF_8.decode(bytes);
    if is_lossy {
        output::warning("the text is not all valid UTF-8; each bad byte is replaced by U+FFFD");
    }
    text.into_owned()
}

fn join(arguments: &[OsString], separator: &str) -> String {
    let mut texts = Vec::new();
    for argument in arguments {
        texts.push(decode(
            args::without_marker(argument.clone()).as_encoded_bytes(),
        ));
    }
    texts.join(separator)
}

/// Reads a file, or stdin for `-`. It stops as soon as that has more than `limit` allows.
fn read_file(path: &Path, limit: SizeLimit) -> Result<String> {
    if is_stdin(path) && io::stdin().is_terminal() {
        output::hint("type the text, then press Ctrl-D on a line of its own");
    }
    let mut bytes = Vec::new();
    open(path)?
        .take(limit.bytes as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| Error::io("read", path, cause))?;
    if bytes.len() > limit.bytes {
        return Err((limit.too_large)());
    }
    Ok(decode(&bytes))
}

/// Reads what is piped in, if anything is. A program that runs commands may leave their stdin open
/// and never write to it, so this does not wait long for the first byte.
fn read_piped(limit: SizeLimit) -> Result<String> {
    if io::stdin().is_terminal() {
        return Ok(String::new());
    }
    if !pipes::await_input(PIPE_PATIENCE) {
        output::warning(&format!(
            "stdin is left out, since nothing came within {} s. To wait for it, make - the last word; to skip it, add </dev/null",
            PIPE_PATIENCE.as_secs()
        ));
        return Ok(String::new());
    }
    read_file(Path::new("-"), limit)
}

fn to_body(text: &str) -> Result<Body> {
    let error = match text.parse::<Body>() {
        Ok(body) => return Ok(body),
        Err(error) => error,
    };

    // A progress bar in a log redraws its line many times. The text may fit if only the last
    // state of each such line is kept.
    if error.kind == Kind::TooLarge
        && let Ok(shorter) = text::last_frames(text).parse()
    {
        output::warning("to fit, each line that redraws itself is posted only as it ended");
        return Ok(shorter);
    }
    Err(error)
}

/// Joins the parts that are not blank, each as a paragraph.
fn as_paragraphs(parts: &[&str]) -> String {
    let mut paragraphs = Vec::new();
    for part in parts {
        if !part.trim().is_empty() {
            paragraphs.push(part.trim_end());
        }
    }
    paragraphs.join("\n\n")
}

impl Text {
    pub fn new(words: Vec<OsString>, flags: TextFlags) -> Result<Self> {
        if flags.are_given() && !words.is_empty() {
            return Err(Error::usage(
                "give the text as words, with -m or with --file, and in only one of those ways",
            ));
        }
        Ok(Self { words, flags })
    }

    pub fn is_absent(&self) -> bool {
        self.words.is_empty() && !self.flags.are_given()
    }

    /// Whether an argument asks for stdin.
    pub fn names_stdin(&self) -> bool {
        self.flags.file.as_deref().is_some_and(is_stdin) || self.dash_position().is_some()
    }

    /// Finds the word `-`. If there are several, they are taken for punctuation.
    fn dash_position(&self) -> Option<usize> {
        let first = self.words.iter().position(|word| word == "-")?;
        let last = self.words.iter().rposition(|word| word == "-")?;
        (first == last).then_some(first)
    }

    /// Returns the text from the arguments, a file or stdin.
    fn read(&self, limit: SizeLimit) -> Result<String> {
        if let Some(file) = &self.flags.file {
            return read_file(file, limit);
        }
        if !self.flags.paragraphs.is_empty() {
            return Ok(join(&self.flags.paragraphs, "\n\n"));
        }
        if self.words.is_empty() || self.words == ["-"] {
            return read_file(Path::new("-"), limit);
        }
        let first_word = join(&self.words[..1], " ");
        if first_word.starts_with("-m") || first_word.starts_with("-F") {
            output::warning(
                "the text starts with what looks like a flag; a flag needs a space after it",
            );
        }
        match self.dash_position() {
            Some(position) => self.read_around_dash(position, limit),
            None => Ok(join(&self.words, " ")),
        }
    }

    /// Puts stdin in the place of the word `-`. The dash may be punctuation, as in `done - all green`,
    /// and so stays if nothing is piped in. Only a last one waits for a slow pipe.
    fn read_around_dash(&self, position: usize, limit: SizeLimit) -> Result<String> {
        let before = join(&self.words[..position], " ");
        let after = join(&self.words[position + 1..], " ");
        let piped = if after.is_empty() && !io::stdin().is_terminal() {
            read_file(Path::new("-"), limit)?
        } else {
            read_piped(limit)?
        };
        if piped.is_empty() {
            return Ok(join(&self.words, " "));
        }
        Ok(as_paragraphs(&[&before, &piped, &after]))
    }

    /// Reads the text as the prompt for an agent's turn. What is piped in follows it.
    pub fn prompt(&self) -> Result<String> {
        let mut text = self.read(SizeLimit::PROMPT)?;
        if !self.is_absent() && !self.names_stdin() {
            let piped = read_piped(SizeLimit::PROMPT)?;
            text = as_paragraphs(&[&text, &piped]);
        }
        Ok(text::strip_colour(text.trim_end()).replace("\r\n", "\n"))
    }

    /// Reads the text as the body of a message.
    pub fn body(&self) -> Result<Body> {
        to_body(&self.read(SizeLimit::BODY)?)
    }

    /// Like [`Self::body`], but an absent text is `None` unless something is piped in.
    pub fn body_if_any(&self) -> Result<Option<Body>> {
        if self.is_absent() && io::stdin().is_terminal() {
            return Ok(None);
        }
        let text = self.read(SizeLimit::BODY)?;
        if self.is_absent() && text.trim().is_empty() {
            return Ok(None);
        }
        to_body(&text).map(Some)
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
    #[arg(long, short, alias = "force", short_alias = 'f')]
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
