//! Starting an agent's own terminal program as a session.

use std::convert::Infallible;

use super::find;
use super::launch::{self, PaneChoice, TerminalPlan};
use super::memory::{self, Recall};
use crate::ops::channel::members;
use crate::ops::channel::newcomer::{MemberChanges, Newcomer};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::{ChannelName, Handle, Session, SessionName};
use crate::store::delivery::terminals::Resumable;
use crate::{Result, runtime};

/// Returns the session, and what its program is waiting for, if that is the user. In the caller's
/// own pane it does not return, since the program takes this process's place.
pub struct RunTerminal {
    pub name: SessionName,
    /// With none, the terminal is brought back as it was.
    pub what: Option<Recall>,
    /// It takes up its last conversation, if it has had one in that folder with that program.
    pub resumes: bool,
    pub pane: PaneChoice,
    pub join: Vec<ChannelName>,
    /// Whether it may take the place of a session that is no terminal, or is in another project.
    pub replace: bool,
}

impl Operation for RunTerminal {
    type Reply = (Session, Option<String>);

    fn channels(&self) -> Vec<&ChannelName> {
        self.join.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let (name, mut recall) = self.resolve(cx)?;
        let runtime = runtime::new()?;
        // If its pane has just been closed, this waits until the program has ended and saved its
        // records.
        let is_running = launch::is_running(cx.home, &name)?;
        if self.resumes && !is_running {
            // Its hooks may have reported a conversation since a server last looked.
            runtime.block_on(memory::note(cx.home, &*cx.parts.transport, &name))?;
            recall.conversation = conversation_to_resume(cx, &name, &recall)?;
        }

        let plan = TerminalPlan::new(cx.home, name.clone(), recall, self.replace)?;
        // A channel that does not exist must fail before anything is started.
        for channel in &self.join {
            cx.store.channel(channel)?;
        }
        cx.server.ensure_running()?;
        let pending = runtime.block_on(plan.register(cx.home, &self.pane))?;
        members::restore_bindings(cx, &pending.session)?;
        forget_briefings(cx, &name)?;
        for channel in &self.join {
            self.join(cx, channel, &name)?;
        }

        nudge_server(cx);
        if let PaneChoice::Here(_) = self.pane {
            // This returns only with an error, since the program replaces this process.
            match pending.become_program()? {}
        }
        let obstacle = runtime.block_on(pending.start(cx.home))?;
        nudge_server(cx);
        Ok((pending.session, obstacle))
    }
}

impl RunTerminal {
    /// The session's name in this project, and what is to run in it.
    fn resolve(&self, cx: &Context<'_>) -> Result<(SessionName, Recall)> {
        let Some(recall) = self.what.clone() else {
            return memory::recall(cx.home, &self.name, &find::folder(".".as_ref())?);
        };
        if self.replace {
            return Ok((self.name.clone(), recall));
        }
        let name = memory::name_in(cx.home, &self.name, &find::folder(&recall.dir)?)?;
        Ok((name, recall))
    }

    fn join(&self, cx: &Context<'_>, channel: &ChannelName, session: &SessionName) -> Result<()> {
        // A session that has its project's name in front still gets the plain handle, if that is
        // free.
        let current = cx.store.channel(channel)?;
        let mut handle = None;
        if *session != self.name
            && let Some(plain) = Handle::slug(self.name.as_str())
            && current.member(&plain).is_none()
            && current.member_of_session(session).is_none()
        {
            handle = Some(plain);
        }
        let session = session.clone();
        let newcomer = Newcomer::Session { session, handle };
        members::add(cx, channel, &[newcomer], &MemberChanges::default())?;
        Ok(())
    }
}

/// The terminal's last conversation, if that was in the same folder and with the same program.
fn conversation_to_resume(
    cx: &Context<'_>,
    name: &SessionName,
    wanted: &Recall,
) -> Result<Option<Resumable>> {
    if let Some(old) = cx.home.recall(name)?
        && old.dir == wanted.dir
        && old.command.first() == wanted.command.first()
    {
        return Ok(old.conversation);
    }
    Ok(None)
}

/// Has the session briefed again in each of its channels. A new run knows nothing of them, nor of
/// notices that the last run took and never used.
fn forget_briefings(cx: &Context<'_>, session: &SessionName) -> Result<()> {
    for channel in members::channels_of(cx, session)? {
        if let Some(member) = channel.member_of_session(session) {
            let is_briefed = false;
            cx.store.set_briefed(&channel.name, member, is_briefed)?;
        }
    }
    Ok(())
}

/// Without this, the server would notice the terminal only at its next sweep, or after a back-off.
fn nudge_server(cx: &Context<'_>) {
    let _ = cx.server.act(cx, EngineAction::DrainReadyAll);
}

/// In a new pane, becomes the program of the [`RunTerminal`] that opened the pane.
pub struct BecomeTerminal(pub SessionName);

impl Operation for BecomeTerminal {
    type Reply = Infallible;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        launch::become_registered(cx.home, &self.0)
    }
}
