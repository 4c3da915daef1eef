//! Reads `desk.toml`, and names the line of any mistake in it.

use std::io::Read;
use std::path::Path;

use toml::de::DeTable;

use crate::protocol::team::{AgentEntry, FILE, TeamFile};
use crate::protocol::{Handle, text};
use crate::{Error, Result};

const MAX_BYTES: u64 = 256 * 1024;
const MAX_AGENTS: usize = 64;

/// A mistake, and the line that has it.
pub fn mistake(repository: &Path, line: usize, what: impl std::fmt::Display) -> Error {
    let what = text::excerpt(&what.to_string(), 400);
    Error::refused(format!(
        "{}:{line}: {what}",
        repository.join(FILE).display()
    ))
    .hint("nothing was changed")
}

fn objection(name: &Handle, entry: &AgentEntry) -> Option<String> {
    let AgentEntry {
        provider,
        model,
        thinking,
        permissions,
        trust,
        terminal,
        command,
        ..
    } = entry;
    let is_headless = provider.is_some()
        || model.is_some()
        || thinking.is_some()
        || permissions.is_some()
        || *trust;
    let kinds = [is_headless, terminal.is_some(), command.is_some()];
    if name.is_reserved() || name.lowercase() == Handle::ta() {
        Some(format!("the name {name} is reserved"))
    } else if kinds.into_iter().filter(|it| *it).count() > 1 {
        Some(format!(
            "{name} can have only one of: a terminal, a command, or a headless agent's provider, model, thinking, permissions and trust"
        ))
    } else if terminal.as_ref().is_some_and(Vec::is_empty) {
        Some(format!("the terminal of {name} names no program"))
    } else {
        (entry.count == Some(0)).then(|| format!("the count of {name} must be 1 or more"))
    }
}

fn parse(text: &str) -> Result<TeamFile, (usize, String)> {
    let line_at = |offset: usize| {
        1 + text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
    };
    let explain = |error: toml::de::Error| {
        let what = match error.message() {
            "missing field `check`" => {
                "there is no check; add the command that tests the project, as in check = \"make test\""
            }
            other => other,
        };
        (
            line_at(error.span().map_or(0, |span| span.start)),
            what.replace("unknown field", "unknown key"),
        )
    };
    let table = DeTable::parse(text).map_err(explain)?.into_inner();
    let mut file = toml::from_str::<TeamFile>(text).map_err(explain)?;
    let tables = table
        .get("agents")
        .and_then(|agents| agents.get_ref().as_table());
    let mut handles = Vec::new();
    for (key, _) in tables.into_iter().flatten() {
        let line = line_at(key.span().start);
        let Some((name, entry)) = file
            .agents
            .iter_mut()
            .find(|(name, _)| key.get_ref().parse::<Handle>().as_ref() == Ok(name))
        else {
            continue;
        };
        entry.line = line;
        objection(name, entry).map_or(Ok(()), |what| Err((line, what)))?;
        for handle in entry.handles(name).map_err(|error| (line, error.message))? {
            if handles.contains(&handle) {
                return Err((line, format!("two agents are called {handle}")));
            } else if handles.len() == MAX_AGENTS {
                return Err((line, format!("a team has {MAX_AGENTS} agents at most")));
            }
            handles.push(handle);
        }
    }
    if handles.is_empty() {
        return Err((
            line_at(text.trim_end().len()),
            "there is no agent; add a table such as [agents.lead]".into(),
        ));
    }
    match file
        .review
        .as_ref()
        .filter(|it| !it.is_human() && !handles.contains(&it.lowercase()))
    {
        Some(reviewer) => {
            let line = table.get("review").map_or(1, |it| line_at(it.span().start));
            Err((
                line,
                format!(
                    "the reviewer {reviewer} is neither human nor one of {}",
                    Handle::list(&handles)
                ),
            ))
        }
        None => Ok(file),
    }
}

pub fn read(repository: &Path) -> Result<TeamFile> {
    let path = repository.join(FILE);
    let mut bytes = Vec::new();
    if !path.exists() {
        return Err(Error::not_found(format!("there is no {}", path.display()))
            .hint("write one: desk init"));
    } else if !path.is_file() {
        return Err(Error::refused(format!("{} is not a file", path.display())));
    }
    let read = std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| Error::failed(format!("cannot read {}: {cause}", path.display())))?
        as u64
        > MAX_BYTES
    {
        return Err(Error::refused(format!(
            "{} is over the limit of 256 KiB",
            path.display()
        )));
    }
    let text = text::decode(&bytes).map_err(|error| {
        let sound = std::str::from_utf8(&bytes).map_or_else(|it| it.valid_up_to(), str::len);
        mistake(
            repository,
            bytes[..sound].split(|byte| *byte == b'\n').count(),
            error,
        )
    })?;
    parse(&text.replace("\r\n", "\n").replace('\r', "\n"))
        .map_err(|(line, what)| mistake(repository, line, what))
}
