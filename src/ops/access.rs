//! The one place where it is checked who may do what.

use std::io::{self, Read};

use super::context::{Context, Scope};
use super::operation::{Listed, Operation, Stream};
use super::sink::{HEADING_BYTES, Sink};
use crate::error::Kind;
use crate::protocol::api::operations::{Access, OperationRow};
use crate::protocol::api::queries::Preface;
use crate::protocol::api::wire::Identity;
use crate::protocol::{ChannelName, Entry, nearest};
use crate::store::Grant;
use crate::{Error, Result};

/// How much a token's holder may be sent before its token is looked at again.
const BYTES_BETWEEN_CHECKS: usize = 64 * 1024;

fn forbidden(message: String) -> Error {
    Error::new(Kind::Forbidden, message)
        .hint("the operator sees what it is for with: desk token list")
}

impl Context<'_> {
    /// Checks that the caller may do this, and then runs the operation.
    pub fn call<O: Operation + Listed>(&self, operation: O) -> Result<O::Reply> {
        self.authorize(O::ROW, &operation.channels())?;
        // The operator may pass any arguments, so only a session's or a token's are examined.
        let is_restricted =
            self.identity.session_id.is_some() || matches!(self.scope, Scope::Token(_));
        if is_restricted && let Some(what) = operation.needs_operator(self)? {
            self.require(Access::Operator(what))?;
        }
        operation.run(self)
    }

    /// Like [`Self::call`], for a stream. A token is checked again and again while messages flow,
    /// so that revoking it ends the stream.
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
        for channel in channels {
            self.require_channel(channel)?;
        }
        Ok(())
    }

    /// Fails if the caller is of a kind that `access` keeps out.
    fn require(&self, access: Access) -> Result<()> {
        if !matches!(access, Access::Session | Access::Operator(_)) {
            return Ok(());
        }
        match self.scope {
            Scope::Token(_) => return Err(forbidden("this token is for channels only".into())),
            Scope::Sandbox(_) => {
                let message = "a sandbox reaches only channels and tasks";
                return Err(Error::new(Kind::Forbidden, message));
            }
            Scope::Home => {}
        }
        if let Access::Operator(what) = access
            && self.identity.session_id.is_some()
        {
            let error = Error::new(Kind::Forbidden, format!("{what} from inside a session"));
            return Err(error.hint("the operator does that, from a shell of their own"));
        }
        Ok(())
    }

    /// Fails unless the caller may reach the channel. The hint for a mistyped name comes from the
    /// caller's own channels, so that it learns of no other.
    fn require_channel(&self, channel: &ChannelName) -> Result<()> {
        let Err(mut error) = self.check_channel(channel) else {
            return Ok(());
        };
        if error.kind == Kind::NotFound {
            error = error.hint("see desk channels list");
        }
        let meant = nearest(channel.as_str(), self.channels()?);
        Err(error.or_meant(meant.map(|name| format!("#{name}"))))
    }

    /// A token gets the same refusal for a channel that is not its own, whether or not that exists.
    fn check_channel(&self, channel: &ChannelName) -> Result<()> {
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
        names.retain(|name| self.check_channel(name).is_ok());
        Ok(names)
    }

    /// Adopts the identity that a request claims. A token or a sandbox speaks only as its own
    /// member.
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

    /// Long operations call this, because a token can be revoked meanwhile, and its member removed.
    pub fn authorize_again(&self, channels: &[ChannelName]) -> Result<()> {
        let Scope::Token(old) = &self.scope else {
            return Ok(());
        };
        let grants = self.home.grants()?;
        let Some(grant) = grants.into_iter().find(|grant| grant.id == old.id) else {
            return Err(Error::new(Kind::Forbidden, "the token has been revoked"));
        };
        let current = Self {
            scope: Scope::Token(grant),
            ..self.clone()
        };
        for channel in channels {
            current.require_channel(channel)?;
        }
        Ok(())
    }
}

/// Passes on messages or bytes for as long as the caller's token stays good.
pub struct Guarded<'a, T> {
    cx: &'a Context<'a>,
    channels: Vec<ChannelName>,
    inner: T,
    /// At 0, the token is checked before anything more is passed on.
    bytes_until_check: usize,
}

impl<'a, T> Guarded<'a, T> {
    pub fn new(cx: &'a Context<'a>, channels: Vec<ChannelName>, inner: T) -> Self {
        Self {
            cx,
            channels,
            inner,
            bytes_until_check: 0,
        }
    }

    /// Counts bytes that are about to be passed on, and checks the token if that is due.
    fn count_bytes(&mut self, bytes: usize) -> Result<()> {
        if self.bytes_until_check == 0 {
            self.cx.authorize_again(&self.channels)?;
            self.bytes_until_check = BYTES_BETWEEN_CHECKS;
        }
        self.bytes_until_check = self.bytes_until_check.saturating_sub(bytes);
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
        self.count_bytes(entry.message.body.len() + HEADING_BYTES)?;
        self.inner.show(entry)
    }

    fn flush(&mut self) -> Result<()> {
        self.bytes_until_check = 0;
        self.cx.authorize_again(&self.channels)?;
        self.inner.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.bytes_until_check = 0;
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
        // The token is checked once more at the end.
        if count == 0 {
            self.bytes_until_check = 0;
        }
        self.count_bytes(count).map_err(io::Error::other)?;
        Ok(count)
    }
}
