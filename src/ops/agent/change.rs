//! Changing an agent's settings, conversation or name.

use std::path::PathBuf;

use super::choices::{self, Choices};
use super::{create, show, stop};
use crate::fs::home::Home;
use crate::ops::channel::members;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::text::shell_word;
use crate::protocol::{NamedAgent, SessionName};
use crate::store::EngineFiles;
use crate::{Error, Result};

/// Changes an agent's record under the lock on sessions, and returns the result.
pub(crate) fn change(
    home: &Home,
    name: &SessionName,
    apply: impl FnOnce(&mut NamedAgent) -> Result<()>,
) -> Result<NamedAgent> {
    // An unknown name fails before anything is locked.
    show::require(home, name)?;
    let _lock = home.lock_sessions()?;
    let mut named = show::require(home, name)?;
    let old_dir = named.dir.clone();
    apply(&mut named)?;
    // Trust was given to a folder, so it does not follow the agent to another.
    if named.dir != old_dir {
        named.agent.trusted = false;
    }
    home.save_session(&named.clone().into())?;
    Ok(named)
}

/// Changes an agent's settings, which take effect with its next turn.
pub struct SetAgent {
    pub name: SessionName,
    pub choices: Choices,
}

impl Operation for SetAgent {
    type Reply = NamedAgent;

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        let agent = show::require(cx.home, &self.name)?.agent;
        if let Some(refusal) = self.choices.needs_operator() {
            return Ok(Some(refusal));
        }
        let widens = choices::widens_policy(cx.home, &agent, self.choices.provider.as_ref());
        Ok(widens.then_some("an agent's policy cannot be widened"))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        change(cx.home, &self.name, |named| {
            self.choices.apply(cx.home, &mut named.agent)
        })
    }
}

/// Begins a new conversation, in another folder if one is given.
pub struct RestartAgent {
    pub name: SessionName,
    pub dir: Option<PathBuf>,
}

impl Operation for RestartAgent {
    type Reply = NamedAgent;

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        let agent = show::require(cx.home, &self.name)?.agent;
        let moves_privileges = self.dir.is_some() && choices::is_privileged(cx.home, &agent)?;
        Ok(moves_privileges
            .then_some("an agent with permissions or variables of its own cannot be moved"))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let dir = self.dir.map(|dir| find::folder(&dir)).transpose()?;
        let named = change(cx.home, &self.name, |named| {
            cx.home.restart_conversation(&mut named.agent)?;
            if let Some(dir) = dir {
                named.dir = dir;
            }
            Ok(())
        })?;
        stop::stop(cx.home, &named)?;
        Ok(named)
    }
}

/// Renames an agent. Its handle changes too, in each channel where that was derived from the name.
pub struct RenameAgent {
    pub name: SessionName,
    pub new: SessionName,
}

impl Operation for RenameAgent {
    type Reply = NamedAgent;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let Self { name, new } = &self;
        let home = cx.home;
        // The names are checked before the lock is taken, and again under it.
        let named = show::require(home, name)?;
        create::check_name(home, new, Some(&named.name))?;
        let _lock = home.lock_sessions()?;
        let named = show::require(home, name)?;
        create::check_name(home, new, Some(&named.name))?;

        let files = EngineFiles::new(home.clone());
        let ledger = cx.ledger()?;
        let has_jobs = files
            .queues(&ledger)?
            .iter()
            .any(|queue| queue.session == named.name && !queue.records.is_empty());
        if has_jobs {
            let word = shell_word(named.name.as_str());
            return Err(
                Error::refused(format!("{name} has jobs under that name")).hint(format!(
                    "wait for them, or drop them: desk engine drop {word}"
                )),
            );
        }
        // The pauses are copied first, so that a crash leaves the agent paused under either name.
        files.copy_pauses(&named.name, new)?;
        home.rename_session(&named.name, new)?;
        if named.name != *new {
            files.end_pauses(&named.name, None)?;
        }

        ledger.rename_session(&named.name, new)?;
        let renamed = NamedAgent {
            name: new.clone(),
            ..named.clone()
        };
        home.save_session(&renamed.clone().into())?;
        for channel in members::channels_of(cx, &named.name)? {
            members::rebind(cx, &channel.name, &named.name, new)?;
        }
        Ok(renamed)
    }
}
