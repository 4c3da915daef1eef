//! Starting an agent's own terminal program as a session.

use std::convert::Infallible;
use std::ffi::OsString;

use super::launch::{self, PaneChoice, TerminalPlan};
use crate::ops::channel::members;
use crate::ops::channel::newcomer::{Newcomer, Traits};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::wire::EngineAction;
use crate::protocol::{ChannelName, Session, SessionName};
use crate::{Result, runtime};

/// Returns the session, and what its program is waiting for, if that is the user. In the caller's
/// own pane it does not return, since the program takes this process's place.
pub struct RunTerminal {
    pub name: SessionName,
    pub command: Vec<OsString>,
    pub pane: PaneChoice,
    pub join: Vec<ChannelName>,
    /// Whether it may take the place of a session that is no terminal.
    pub replace: bool,
    /// False types into it whatever its screen shows.
    pub hold: bool,
}

impl Operation for RunTerminal {
    type Reply = (Session, Option<String>);

    fn channels(&self) -> Vec<&ChannelName> {
        self.join.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = &self.name;
        let plan = TerminalPlan::new(cx.home, name.clone(), self.command, self.replace, self.hold)?;
        for channel in &self.join {
            cx.store.channel(channel)?;
        }
        cx.server.ensure_running()?;
        let runtime = runtime::new()?;
        let pending = runtime.block_on(plan.register(cx.home, &self.pane))?;
        members::bind_again(cx, &pending.session)?;

        // A new run knows nothing of its channels, nor of notices that the last one took and never used.
        for channel in members::channels_of(cx, name)? {
            if let Some(member) = channel.member_of_session(name) {
                cx.store.set_briefed(&channel.name, member, false)?;
            }
        }
        let newcomer = [Newcomer::Session { session: name.clone(), handle: None }];
        for channel in &self.join {
            members::add(cx, channel, &newcomer, &Traits::default())?;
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
