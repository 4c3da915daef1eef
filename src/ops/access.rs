//! The one place where it is checked who may do what.

use std::io::{self, Read};

use super::context::{Context, Scope};
use super::operation::{Listed, Operation, Stream};
use super::sink::Sink;
use crate::error::Kind;
use crate::protocol::api::operations::{Access, OperationRow};
use crate::protocol::api::queries::Preface;
use crate::protocol::api::wire::Identity;
use crate::protocol::{ChannelName, Entry};
use crate::store::Grant;
use crate::{Error, Result};

/// How much a token's holder may be sent before its token is looked at again.
const BYTES_BETWEEN_CHECKS: usize = 64 * 1024;

fn forbidden(message: String) -> Error {
    Error::new(Kind::Forbidden, message)
        .hint("the operator sees what it is for with: desk token list")
}

impl Context<'_> {
    pub fn call<O: Operation + Listed>(&self, operation: O) -> Result<O::Reply> {
        self.authorize(O::ROW, &operation.channels())?;
        if (self.identity.session_id.is_some() || matches!(self.scope, Scope::Token(_)))
            && let Some(what) = operation.needs_operator(self)?
        {
            self.require(Access::Operator(what))?;
        }
        operation.run(self)
    }

    pub fn stream<S: Stream + Listed>(&self, operation: S, sink: &mut dyn Sink) -> Result<()> {
        self.authorize(S::ROW, &operation.channels())?;
        if !matches!(self.scope, Scope::Token(_)) {
            return operation.run(self, sink);
        }
        let channels = operation.channels().into_iter().cloned().collect();
        operation.run(self, &mut Guarded::new(self, channels, sink))
    }

    pub fn authorize(&self, row: OperationRow, channels: &[&ChannelName]) -> Result<()> {
        self.require(row.access)?;
        channels.iter().try_for_each(|channel| self.reach(channel))
    }

    fn require(&self, access: Access) -> Result<()> {
        match (access, &self.scope) {
            (Access::Session | Access::Operator(_), Scope::Token(_)) => {
                Err(forbidden("this token is for channels only".into()))
            }
            (Access::Session | Access::Operator(_), Scope::Sandbox(_)) => Err(Error::new(
                Kind::Forbidden,
                "a sandbox reaches only channels and tasks",
            )),
            (Access::Operator(what), _) if self.identity.session_id.is_some() => Err(Error::new(
                Kind::Forbidden,
                format!("{what} from inside a session"),
            )
            .hint("the operator does that, from a shell of their own")),
            _ => Ok(()),
        }
    }

    /// A token is told the same of another channel whether or not that exists.
    fn reach(&self, channel: &ChannelName) -> Result<()> {
        match &self.scope {
            Scope::Home if !self.identity.members_only => Ok(()),
            Scope::Token(grant) if !grant.channels.contains(channel) => {
                Err(forbidden(format!("this token is not for #{channel}")))
            }
            Scope::Token(_) | Scope::Sandbox(_) | Scope::Home => {
                self.member(&self.store.channel(channel)?).map(drop)
            }
        }
    }

    /// Every channel that the caller may reach.
    pub fn channels(&self) -> Result<Vec<ChannelName>> {
        let mut names = self.store.channels()?;
        names.retain(|name| self.reach(name).is_ok());
        Ok(names)
    }

    /// Takes on who a request says that it is from. A token or a sandbox speaks only as its own member.
    pub fn claiming(mut self, claimed: Identity) -> Result<Self> {
        match (&self.scope, &claimed.handle) {
            (Scope::Token(Grant { member, .. }), Some(other)) if other != member => {
                return Err(forbidden(format!(
                    "this token is for @{member}, not @{other}"
                )));
            }
            (Scope::Token(grant), _) => self.identity = grant.member.clone().into(),
            (Scope::Sandbox(_), _) => {}
            (Scope::Home, _) => self.identity = claimed,
        }
        Ok(self)
    }

    /// For work that lasts: a token can be revoked meanwhile, and its member removed.
    pub fn authorize_again(&self, channels: &[ChannelName]) -> Result<()> {
        let Scope::Token(old) = &self.scope else {
            return Ok(());
        };
        let grant = self
            .home
            .grants()?
            .into_iter()
            .find(|grant| grant.id == old.id);
        let grant =
            grant.ok_or_else(|| Error::new(Kind::Forbidden, "the token has been revoked"))?;
        let now = Self {
            scope: Scope::Token(grant),
            ..self.clone()
        };
        channels.iter().try_for_each(|channel| now.reach(channel))
    }
}

/// Passes on messages or bytes for as long as the caller's token stays good.
pub struct Guarded<'a, T> {
    cx: &'a Context<'a>,
    channels: Vec<ChannelName>,
    inner: T,
    /// How much may pass before the next check.
    credit: usize,
}

impl<'a, T> Guarded<'a, T> {
    pub fn new(cx: &'a Context<'a>, channels: Vec<ChannelName>, inner: T) -> Self {
        Self {
            cx,
            channels,
            inner,
            credit: 0,
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        if self.credit == 0 {
            self.cx.authorize_again(&self.channels)?;
            self.credit = BYTES_BETWEEN_CHECKS;
        }
        self.credit = self.credit.saturating_sub(bytes);
        Ok(())
    }
}

impl Sink for Guarded<'_, &mut dyn Sink> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        let channel = &entry.conversation.channel;
        if !self.channels.contains(channel) {
            // A search or a wait over all channels must not trust the token as it was at the start.
            self.cx.authorize_again(std::slice::from_ref(channel))?;
            self.channels.push(channel.clone());
        }
        self.spend(entry.message.body.len() + 200)?;
        self.inner.show(entry)
    }

    fn flush(&mut self) -> Result<()> {
        self.credit = 0;
        self.cx.authorize_again(&self.channels)?;
        self.inner.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.credit = 0;
        self.cx.authorize_again(&self.channels)?;
        self.inner.confirm()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.inner.preface(preface)
    }
}

impl Read for Guarded<'_, Box<dyn Read + Send>> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if count == 0 {
            self.credit = 0;
        }
        self.spend(count).map_err(io::Error::other)?;
        Ok(count)
    }
}
