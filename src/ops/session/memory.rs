//! What is remembered of a terminal, and which project's terminal a name means.

use std::path::{Path, PathBuf};

use super::find;
use crate::environment::checkouts_of;
use crate::protocol::text::shell_word;
use crate::protocol::{Handle, SessionName};
use crate::runtime::blocking;
use crate::store::Home;
pub use crate::store::delivery::terminals::Recall;
use crate::transport::Transport;
use crate::{Error, Result};

/// Remembers the conversation that a terminal is in now.
pub async fn note(home: &Home, transport: &dyn Transport, name: &SessionName) -> Result<()> {
    let Some(now) = transport.resumable(name).await else {
        return Ok(());
    };
    let home = home.clone();
    let name = name.clone();
    blocking(move || {
        let outdated = || {
            Ok(home
                .recall(&name)?
                .filter(|recall| recall.conversation.as_ref() != Some(&now)))
        };
        let Some(_lock) = Result::<_>::and_then(outdated(), |it| {
            it.map(|_| home.lock_sessions()).transpose()
        })?
        else {
            return Ok(());
        };
        outdated()?.map_or(Ok(()), |recall| {
            home.save_recall(
                &name,
                &Recall {
                    conversation: Some(now.clone()),
                    ..recall
                },
            )
        })
    })
    .await
}

fn project_of(dir: &Path) -> PathBuf {
    checkouts_of(dir).pop().unwrap_or(dir.into())
}

/// The session that a name means in `dir`. If another project's terminal has it, this project's
/// folder goes in front, and then that folder's parent.
pub(super) fn name_in(home: &Home, name: &SessionName, dir: &Path) -> Result<SessionName> {
    let project = project_of(dir);
    let mut candidate = name.clone();
    let mut folders = project.iter().rev().take(2);
    loop {
        let is_foreign = |other: &Path| other.is_dir() && project_of(other) != project;
        let Some(other) = home
            .session(&candidate)?
            .filter(|it| it.via.is_terminal() && is_foreign(&it.dir))
        else {
            return Ok(candidate);
        };
        let longer = folders
            .next()
            .and_then(|folder| Handle::slug(&format!("{} {candidate}", folder.to_string_lossy())));
        candidate = longer
            .ok_or_else(|| find::taken(&other))?
            .as_str()
            .parse()?;
    }
}

/// The terminal that `desk run NAME` alone brings back: this project's, or else the one of that name.
pub(super) fn recall(home: &Home, name: &SessionName, dir: &Path) -> Result<(SessionName, Recall)> {
    let own = name_in(home, name, dir)
        .ok()
        .filter(|own| home.recall(own).is_ok_and(|it| it.is_some()));
    let name = own.unwrap_or(name.clone());
    let start = format!("desk run {} -- PROGRAM", shell_word(name.as_str()));
    match home.recall(&name)? {
        Some(Recall { dir, .. }) if !dir.is_dir() => Err(Error::refused(format!(
            "{name} ran in {}, which is gone",
            dir.display()
        ))
        .hint(format!("to start it here: {start}"))),
        Some(recall) => Ok((name, recall)),
        None => Err(Error::usage(format!(
            "no terminal called {name} has been run, so its program is not known"
        ))
        .hint(format!("name it: {start}"))),
    }
}
