//! Reads `desk.toml`, and names the line of any mistake in it.

use std::io::Read;
use std::path::Path;

use toml::de::DeTable;

use crate::protocol::team::{AgentEntry, FILE, TeamFile};
use crate::protocol::{Handle, text};
use crate::{Error, Result};

const MAX_BYTES: u64 = 256 * 1024;
const MAX_AGENTS: usize = 64;

/// Makes an error that points at a line of `desk.toml`.
pub fn mistake(repository: &Path, line: usize, what: impl std::fmt::Display) -> Error {
    let what = text::excerpt(&what.to_string(), 400);
    Error::refused(format!(
        "{}:{line}: {what}",
        repository.join(FILE).display()
    ))
    .hint("nothing was changed")
}

pub fn read(repository: &Path) -> Result<TeamFile> {
    let bytes = read_bytes(&repository.join(FILE))?;
    let text = text::decode(&bytes)
        .map_err(|error| mistake(repository, first_invalid_line(&bytes), error))?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    parse(&text).map_err(|error| mistake(repository, error.line, error.message))
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    if !path.exists() {
        return Err(Error::not_found(format!("there is no {shown}")).hint("write one: desk init"));
    }
    if !path.is_file() {
        return Err(Error::refused(format!("{shown} is not a file")));
    }

    let failed = |cause| Error::failed(format!("cannot read {shown}: {cause}"));
    let file = std::fs::File::open(path).map_err(failed)?;
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(failed)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::refused(format!(
            "{shown} is over the limit of 256 KiB"
        )));
    }
    Ok(bytes)
}

/// The line of the first byte that is not UTF-8, or else the last line.
fn first_invalid_line(bytes: &[u8]) -> usize {
    let valid_length = match std::str::from_utf8(bytes) {
        Ok(text) => text.len(),
        Err(error) => error.valid_up_to(),
    };
    line_at(bytes, valid_length)
}

fn line_at(text: impl AsRef<[u8]>, offset: usize) -> usize {
    let before = text.as_ref().iter().take(offset);
    1 + before.filter(|byte| **byte == b'\n').count()
}

struct TeamFileError {
    line: usize,
    message: String,
}

impl TeamFileError {
    fn new(line: usize, message: impl Into<String>) -> Self {
        Self {
            line,
            message: message.into(),
        }
    }

    fn from_toml(text: &str, error: &toml::de::Error) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        let message = match error.message() {
            "missing field `check`" => {
                "there is no check; add the command that tests the project, as in check = \"make test\""
            }
            other => other,
        };
        Self::new(
            line_at(text, offset),
            message.replace("unknown field", "unknown key"),
        )
    }
}

fn parse(text: &str) -> Result<TeamFile, TeamFileError> {
    // The text is parsed twice, because only the untyped table knows where each key is.
    let explain = |error| TeamFileError::from_toml(text, &error);
    let table = DeTable::parse(text).map_err(explain)?.into_inner();
    let mut file = toml::from_str::<TeamFile>(text).map_err(explain)?;

    let handles = check_agents(text, &table, &mut file)?;
    if handles.is_empty() {
        let last_line = line_at(text, text.trim_end().len());
        let message = "there is no agent; add a table such as [agents.lead]";
        return Err(TeamFileError::new(last_line, message));
    }

    if let Some(reviewer) = &file.review
        && !reviewer.is_human()
        && !handles.contains(&reviewer.lowercase())
    {
        let offset = table.get("review").map_or(0, |value| value.span().start);
        let message = format!(
            "the reviewer {reviewer} is neither human nor one of {}",
            Handle::list(&handles)
        );
        return Err(TeamFileError::new(line_at(text, offset), message));
    }
    Ok(file)
}

/// Checks each agent's entry, and notes its line in it. Returns the handles of all the members.
fn check_agents(
    text: &str,
    table: &DeTable<'_>,
    file: &mut TeamFile,
) -> Result<Vec<Handle>, TeamFileError> {
    let mut handles = Vec::new();
    let Some(agents) = table
        .get("agents")
        .and_then(|agents| agents.get_ref().as_table())
    else {
        return Ok(handles);
    };

    for key in agents.keys() {
        let Ok(wanted) = key.get_ref().parse::<Handle>() else {
            continue;
        };
        let Some((name, entry)) = file.agents.iter_mut().find(|(name, _)| **name == wanted) else {
            continue;
        };
        let line = line_at(text, key.span().start);
        entry.line = line;

        let on_this_line = |message: String| TeamFileError::new(line, message);
        check_entry(name, entry).map_err(on_this_line)?;
        for handle in entry
            .handles(name)
            .map_err(|error| on_this_line(error.message))?
        {
            if handles.contains(&handle) {
                return Err(on_this_line(format!("two agents are called {handle}")));
            }
            if handles.len() == MAX_AGENTS {
                return Err(on_this_line(format!(
                    "a team has {MAX_AGENTS} agents at most"
                )));
            }
            handles.push(handle);
        }
    }
    Ok(handles)
}

fn check_entry(name: &Handle, entry: &AgentEntry) -> Result<(), String> {
    if name.is_reserved() || name.lowercase() == Handle::ta() {
        return Err(format!("the name {name} is reserved"));
    }

    let is_headless = entry.provider.is_some()
        || entry.model.is_some()
        || entry.thinking.is_some()
        || entry.permissions.is_some()
        || entry.trust
        || entry.remember;
    let kinds = [
        is_headless,
        entry.terminal.is_some(),
        entry.command.is_some(),
    ];
    if kinds.into_iter().filter(|is_set| *is_set).count() > 1 {
        return Err(format!(
            "{name} can have only one of: a terminal, a command, or a headless agent's provider, model, thinking, permissions, trust and remember"
        ));
    }

    if entry.terminal.as_ref().is_some_and(Vec::is_empty) {
        return Err(format!("the terminal of {name} names no program"));
    }
    if entry.count == Some(0) {
        return Err(format!("the count of {name} must be 1 or more"));
    }
    Ok(())
}
