//! What is remembered of a terminal, and which project's terminal a name means.
//!
//! A [`Recall`] has a terminal's command, folder and last conversation, so that `desk run NAME`
//! alone can bring it back.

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

/// A name that is taken gets its project's folder in front, and then that folder's parent.
const MAX_FOLDERS_IN_NAME: usize = 2;

/// Remembers the conversation that a terminal is in now.
pub async fn note(home: &Home, transport: &dyn Transport, name: &SessionName) -> Result<()> {
    let Some(conversation) = transport.resumable(name).await else {
        return Ok(());
    };
    let home = home.clone();
    let name = name.clone();
    blocking(move || {
        // The conversation is mostly the same as at the last look, and then no lock is needed.
        let Some(recall) = home.recall(&name)? else {
            return Ok(());
        };
        if recall.conversation.as_ref() == Some(&conversation) {
            return Ok(());
        }

        let _lock = home.lock_sessions()?;
        let Some(mut recall) = home.recall(&name)? else {
            return Ok(());
        };
        recall.conversation = Some(conversation);
        home.save_recall(&name, &recall)
    })
    .await
}

/// The main checkout of the repository that `dir` is in, or else `dir` itself.
fn project_of(dir: &Path) -> PathBuf {
    checkouts_of(dir).pop().unwrap_or(dir.into())
}

/// The session that a name means in `dir`. If another project's terminal has it, this project's
/// folder goes in front, and then that folder's parent.
pub(super) fn name_in(home: &Home, name: &SessionName, dir: &Path) -> Result<SessionName> {
    let project = project_of(dir);
    let mut candidate = name.clone();
    let mut folders = project.iter().rev().take(MAX_FOLDERS_IN_NAME);
    loop {
        let Some(other) = home.session(&candidate)? else {
            return Ok(candidate);
        };
        let is_of_other_project = other.dir.is_dir() && project_of(&other.dir) != project;
        if !other.via.is_terminal() || !is_of_other_project {
            return Ok(candidate);
        }

        let longer = folders
            .next()
            .and_then(|folder| Handle::slug(&format!("{} {candidate}", folder.to_string_lossy())));
        let Some(longer) = longer else {
            return Err(find::taken(&other));
        };
        candidate = longer.as_str().parse()?;
    }
}

/// The terminal that `desk run NAME` alone brings back: this project's, or else the one of that
/// name.
pub(super) fn recall(home: &Home, name: &SessionName, dir: &Path) -> Result<(SessionName, Recall)> {
    let mut name = name.clone();
    if let Ok(in_project) = name_in(home, &name, dir)
        && let Ok(Some(_)) = home.recall(&in_project)
    {
        name = in_project;
    }

    let start = format!("desk run {} -- PROGRAM", shell_word(name.as_str()));
    let Some(recall) = home.recall(&name)? else {
        let problem =
            format!("no terminal called {name} has been run, so its program is not known");
        return Err(Error::usage(problem).hint(format!("name it: {start}")));
    };
    if !recall.dir.is_dir() {
        let problem = format!("{name} ran in {}, which is gone", recall.dir.display());
        return Err(Error::refused(problem).hint(format!("to start it here: {start}")));
    }
    Ok((name, recall))
}
