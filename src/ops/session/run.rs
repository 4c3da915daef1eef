//! Starting an agent's own terminal program as a session.

use std::convert::Infallible;

use super::find;
use super::launch::{self, PaneChoice, TerminalPlan};
use super::memory::{self, Recall};
use crate::ops::channel::members;
use crate::ops::channel::newcomer::{Newcomer, Traits};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::{ChannelName, Handle, Session, SessionName};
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
        let (name, mut recall) = match self.what {
            None => memory::recall(cx.home, &self.name, &find::folder(".".as_ref())?)?,
            Some(recall) if self.replace => (self.name.clone(), recall),
            Some(recall) => (
                memory::name_in(cx.home, &self.name, &find::folder(&recall.dir)?)?,
                recall,
            ),
        };
        let name = &name;
        let runtime = runtime::new()?;
        // This waits for a program whose pane has just been closed, so that it leaves its name and its records.
        let is_running = launch::is_running(cx.home, name)?;
        if self.resumes && !is_running {
            // Its hooks may have reported a conversation since a server last looked.
            runtime.block_on(memory::note(cx.home, &*cx.parts.transport, name))?;
            let is_same = |old: &Recall| {
                old.dir == recall.dir && old.command.first() == recall.command.first()
            };
            recall.conversation = cx
                .home
                .recall(name)?
                .filter(is_same)
                .and_then(|old| old.conversation);
        }
        let plan = TerminalPlan::new(cx.home, name.clone(), recall, self.replace)?;
        for channel in &self.join {
            cx.store.channel(channel)?;
        }
        cx.server.ensure_running()?;
        let pending = runtime.block_on(plan.register(cx.home, &self.pane))?;
        members::bind_again(cx, &pending.session)?;

        // A new run knows nothing of its channels, nor of notices that the last one took and never used.
        for channel in members::channels_of(cx, name)? {
            if let Some(member) = channel.member_of_session(name) {
                cx.store.set_briefed(&channel.name, member, false)?;
            }
        }
        for channel in &self.join {
            // A second project's session has the plain handle too, wherever that is free.
            let now = cx.store.channel(channel)?;
            let is_free =
                |it: &Handle| now.member(it).is_none() && now.member_of_session(name).is_none();
            let handle =
                Handle::slug(self.name.as_str()).filter(|it| *name != self.name && is_free(it));
            members::add(
                cx,
                channel,
                &[Newcomer::Session {
                    session: name.clone(),
                    handle,
                }],
                &Traits::default(),
            )?;
        }
        // Without this the server would notice at its next sweep, or after a back-off.
        let nudge = || drop(cx.server.act(cx, EngineAction::DrainReadyAll));
        nudge();
        if let PaneChoice::Here(_) = self.pane {
            match pending.become_program()? {}
        }
        let waits_for = runtime.block_on(pending.start(cx.home))?;
        nudge();
        Ok((pending.session, waits_for))
    }
}

/// In a new pane, becomes the program of the [`RunTerminal`] that opened the pane.
pub struct BecomeTerminal(pub SessionName);

impl Operation for BecomeTerminal {
    type Reply = Infallible;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        launch::become_registered(cx.home, &self.0)
    }
}
