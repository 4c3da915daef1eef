//! What can be done with an agent's transcripts: fork one, and see the files it changed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use super::create::{self, Choices};
use crate::error::Kind;
use crate::protocol::turn::Step;
use crate::protocol::variables::Variable;
use crate::protocol::{NamedAgent, SessionName};
use crate::store::{Content, Home, Summary, Transcript};
use crate::{Error, Result};

/// Past this, a diff is right but not the shortest.
const DIFF_DEADLINE: Duration = Duration::from_secs(2);

/// A conversation of an agent, even a deleted one. The transcript is `None` if nothing was said.
pub fn conversation(
    home: &Home,
    name: &SessionName,
    number: Option<u32>,
) -> Result<(NamedAgent, Option<Transcript>)> {
    let named = match create::require(home, name) {
        Err(error) if error.kind == Kind::NotFound => home.retired(name)?.ok_or(error)?,
        named => named?,
    };
    let latest = named.agent.conversation;
    let number = number.unwrap_or(latest);
    if !(1..=latest).contains(&number) {
        return Err(Error::not_found(format!(
            "{name} has conversations 1 to {latest}, and no {number}"
        )));
    }
    let transcript = Transcript::find(home, &named.agent.id, number)?;
    Ok((named, transcript))
}

/// A new agent that knows what `name` knew after `turn`, or knows now.
pub fn fork(
    home: &Home,
    name: &SessionName,
    new: Option<SessionName>,
    turn: Option<u64>,
    choices: Choices,
) -> Result<NamedAgent> {
    let (NamedAgent { dir, agent, .. }, source) = conversation(home, name, None)?;
    let summary = source.as_ref().map(Transcript::summary).transpose()?.unwrap_or_default();
    // A turn that was killed has no result, and is in no summary.
    let mut total = 0;
    if let Some(source) = &source {
        source.read(0, |recorded| {
            total += u64::from(matches!(recorded.step, Step::Prompt { .. }));
            Ok(())
        })?;
    }
    let turns = turn.unwrap_or(total);
    if turns > total {
        return Err(Error::not_found(format!("{name} has had {total} turns, and no turn {turns}"))
            .hint(format!("see them: ta agent export {name}")));
    }
    let keeps_provider =
        choices.provider.as_ref().is_none_or(|provider| *provider == agent.provider);
    let kept_rules =
        agent.allow.into_iter().filter(|rule| !choices.disallow.contains(rule)).collect();
    let kept_variables = home.variables(&agent.id)?.into_iter();
    let kept_variables = kept_variables
        .filter(|(name, _)| !choices.unset_env.contains(name))
        .map(|(name, value)| Variable { name, value });
    let choices = Choices {
        provider: choices.provider.or(Some(agent.provider)),
        model: choices.model.or(Some(agent.model.filter(|_| keeps_provider))),
        thinking: choices.thinking.or(Some(agent.thinking)),
        permissions: choices.permissions.or(agent.permissions),
        role: choices.role.or(Some(agent.role)),
        face: choices.face,
        trusted: choices.trusted.or(Some(agent.trusted)),
        allow: [kept_rules, choices.allow].concat(),
        disallow: Vec::new(),
        env: kept_variables.chain(choices.env).collect(),
        unset_env: Vec::new(),
        env_file: choices.env_file.or(Some(agent.env_file)),
    };
    create::create_with(home, create::Naming::Chosen(new), dir, &choices, |fork| {
        let Some(source) = source else { return Ok(()) };
        let (copy, mut begun) = (Transcript::open(home, &fork.agent.id, 1)?, 0);
        source.read(0, |recorded| {
            begun += u64::from(matches!(recorded.step, Step::Prompt { .. }));
            if begun <= turns { copy.append(&recorded) } else { Ok(()) }
        })?;
        copy.save_summary(&Summary { title: summary.title, turns, ..Summary::default() })
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Alteration {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug, Serialize)]
pub struct FileChange {
    pub path: PathBuf,
    pub status: Alteration,
    /// Unified, as `git apply` reads it.
    pub diff: String,
}

/// Compares each file that the agent edited, as it was before, with how the agent left it.
pub fn changes(
    named: &NamedAgent,
    transcript: &Transcript,
    mut visit: impl FnMut(FileChange) -> Result<()>,
) -> Result<()> {
    transcript.edits(|path, before, now| {
        let status = match (&before, &now) {
            (Content::Unreadable, Content::Unreadable) if !path.is_dir() => Alteration::Modified,
            _ if before == now => return Ok(()),
            (Content::Absent, _) => Alteration::Added,
            (_, Content::Absent) => Alteration::Deleted,
            _ => Alteration::Modified,
        };
        let diff = diff(path.strip_prefix(&named.dir).unwrap_or(path), &before, &now);
        visit(FileChange { path: path.to_owned(), status, diff })
    })
}

fn diff(path: &Path, before: &Content, now: &Content) -> String {
    let side = |prefix: &str, content: &Content| match content {
        Content::Absent => "/dev/null".to_owned(),
        _ => format!("{prefix}/{}", path.display().to_string().trim_start_matches('/')),
    };
    let (old_name, new_name) = (side("a", before), side("b", now));
    match (before.text(), now.text()) {
        (Some(old), Some(new)) => {
            let diff = TextDiff::configure().timeout(DIFF_DEADLINE).diff_lines(old, new);
            format!("--- {old_name}\n+++ {new_name}\n{}", diff.unified_diff())
        }
        _ => format!("Files {old_name} and {new_name} are binary or too large to compare\n"),
    }
}
