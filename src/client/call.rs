//! Runs an operation here, or sends it to the server that a token is for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::connection::{Client, Endpoint};
use super::relay::Once;
use super::remote::{Remote, retry};
use crate::ops::{
    CallFailure, Callable, Caller, Context, Listed, Scope, Sink, Stage, Stream, table,
};
use crate::protocol::api::operations::{Access, OperationRow, Reach};
use crate::store::host::server_lock::{self, ServerInfo};
use crate::{Error, Result};

impl Client {
    pub fn call<O: Callable>(&self, mut operation: O) -> Result<O::Reply> {
        let (Some(server), Some(codec)) = (self.remote_for(O::ROW)?, O::CODEC) else {
            return self.context().call(operation);
        };
        operation.make_repeatable(self)?;
        let request = (codec.encode)(&operation, &self.identity)?;
        let send = || {
            let reply = server.call(O::ROW, &request)?;
            (codec.decode)(reply).map_err(|_| server.stranger())
        };
        retry(send).or_else(|failure| operation.recover(failure))
    }

    pub fn stream<S: Stream + Listed>(&self, mut operation: S, sink: &mut dyn Sink) -> Result<()> {
        let Some(server) = self.remote_for(S::ROW)? else {
            return self.context().stream(operation, sink);
        };
        operation.make_repeatable(self)?;
        let started = Instant::now();
        let resumes = operation.resumed(Duration::ZERO).is_some();
        let mut sink = Once::new(sink, resumes);
        let send = || {
            let resumed = operation.resumed(started.elapsed());
            let request = table::encode(resumed.as_ref().unwrap_or(&operation), &self.identity)?;
            match server.relay(&S::ROW.route(), &request, &mut sink) {
                Err(failure) if sink.has_begun && !resumes => {
                    Err(CallFailure::Refused(failure.into()))
                }
                outcome => outcome,
            }
        };
        retry(send).map_err(|failure| operation.explain(failure))
    }

    pub(super) fn context(&self) -> Context<'_> {
        Context::new(
            &self.home,
            &self.parts,
            self,
            self.identity.clone(),
            Scope::Home,
        )
    }

    /// The server that an operation must go to, or `None` if it runs in this process.
    fn remote_for(&self, row: OperationRow) -> Result<Option<Remote>> {
        if row.access == Access::Member && self.is_remote() {
            return self.server().map(Some);
        } else if row.reach == Reach::Host {
            self.require_own_home()?;
        }
        if row.access == Access::Member || row.reach == Reach::Host {
            self.report_ignored_address();
            self.report_other_release();
        }
        Ok(None)
    }

    /// A server of another release may pass over what this one writes, such as tasks.
    fn report_other_release(&self) {
        static LOOKED: AtomicBool = AtomicBool::new(false);
        if !LOOKED.swap(true, Ordering::Relaxed)
            && let Ok(Some(server)) = server_lock::live_server(&self.home)
            && server.release != ServerInfo::RELEASE
        {
            let problem = Error::failed("the server that is running is of another release of desk");
            self.home
                .report(&problem.hint("replace it: desk serve --restart"));
        }
    }

    /// A runner whose token was never set would otherwise talk to an empty home, unnoticed.
    fn report_ignored_address(&self) {
        let Endpoint {
            api: Some(api),
            token: None,
            ..
        } = &self.endpoint
        else {
            return;
        };
        let own = server_lock::live_server(&self.home)
            .ok()
            .flatten()
            .map(|server| server.url());
        if own.as_deref() != Some(api.trim_end_matches('/')) {
            let home = self.home.path().display();
            let problem =
                format!("DESK_API is ignored, because DESK_TOKEN is not set: this uses {home}");
            self.home
                .report(&Error::usage(problem).hint("set DESK_TOKEN, or unset DESK_API"));
        }
    }
}

impl Caller for Client {
    fn call<O: Callable>(&self, operation: O) -> Result<O::Reply> {
        Self::call(self, operation)
    }

    fn stage(&self, content: Vec<u8>) -> Result<String> {
        let server = self.server()?;
        let send = || {
            let reply = server.upload(&Stage::ROW.route(), content.clone())?;
            table::decode_reply(reply).map_err(|_| server.stranger())
        };
        Ok(retry(send)?)
    }
}
