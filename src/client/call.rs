//! Runs an operation here, or sends it to the server that a token is for.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::connection::Client;
use super::relay::RetrySink;
use super::remote::Remote;
use super::retry::retry;
use crate::fs::lock;
use crate::ops::{
    CallFailure, Callable, Caller, Context, Download, Listed, Scope, Sink, Stage, Stream, table,
};
use crate::protocol::api::operations::{Access, OperationRow, Reach};
use crate::protocol::api::wire;
use crate::store::host::server_lock::{self, ServerInfo};
use crate::{Error, Result};

const DOWNLOAD_BUFFER_BYTES: usize = 256 * 1024;

impl Client {
    /// Runs an operation. One that goes to a server is retried while that server is briefly away.
    pub fn call<O: Callable>(&self, mut operation: O) -> Result<O::Reply> {
        // Only an operation with a JSON route has a codec. Any other runs in this process.
        let (Some(server), Some(codec)) = (self.remote_for(O::ROW)?, O::CODEC) else {
            return lock::until(self.deadline, || self.context().call(operation));
        };
        operation.make_repeatable(self)?;
        let request = (codec.encode)(&operation, &self.identity)?;
        let send = || {
            let reply = server.call(O::ROW, &request)?;
            (codec.decode)(reply).map_err(|_| server.unrecognised_reply())
        };
        retry(self.deadline, send).or_else(|failure| operation.recover(failure))
    }

    /// Runs an operation whose reply is a run of messages, and passes those to `sink`.
    pub fn stream<S: Stream + Listed>(&self, mut operation: S, sink: &mut dyn Sink) -> Result<()> {
        let Some(server) = self.remote_for(S::ROW)? else {
            return lock::until(self.deadline, || self.context().stream(operation, sink));
        };
        operation.make_repeatable(self)?;
        let started = Instant::now();
        // `resumed` returns `None` for an operation that cannot carry on after a lost connection.
        let mut sink = match operation.resumed(Duration::ZERO) {
            Some(_) => RetrySink::resumable(sink),
            None => RetrySink::single_use(sink),
        };
        let send = || {
            let resumed = operation.resumed(started.elapsed());
            let request = table::encode(resumed.as_ref().unwrap_or(&operation), &self.identity)?;
            match server.relay(&S::ROW.route(), &request, &mut sink) {
                // Some output has been shown, and a retry would repeat it. Report the failure as a
                // refusal, because `retry` never repeats those.
                Err(failure) if !sink.allows_retry() => Err(CallFailure::Refused(failure.into())),
                outcome => outcome,
            }
        };
        retry(self.deadline, send).map_err(|failure| operation.explain(failure))
    }

    /// Passes the bytes of an attachment to `write`, a piece at a time.
    pub fn download(
        &self,
        download: Download,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(server) = self.remote_for(Download::ROW)? {
            let route = wire::route::file(&download.channel, &download.name);
            return Ok(server.download(&route, write)?);
        }

        let mut file =
            BufReader::with_capacity(DOWNLOAD_BUFFER_BYTES, self.context().call(download)?);
        let failed = |cause| Error::failed(format!("cannot read the attachment: {cause}"));
        loop {
            let bytes = file.fill_buf().map_err(failed)?;
            if bytes.is_empty() {
                return Ok(());
            }
            write(bytes)?;
            let count = bytes.len();
            file.consume(count);
        }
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

    /// Returns the server that an operation must go to, or `None` if it runs in this process.
    ///
    /// Fails if the operation needs this machine's home while the caller has named a server. Before
    /// an operation runs here, this also warns of a setup that is probably a mistake.
    fn remote_for(&self, row: OperationRow) -> Result<Option<Remote>> {
        if row.access == Access::Member && self.is_remote() {
            return self.server().map(Some);
        }
        if row.reach == Reach::Host {
            self.require_own_home()?;
        }
        if row.access == Access::Member || row.reach == Reach::Host {
            self.report_ignored_address();
            self.report_other_release();
        }
        Ok(None)
    }

    /// Warns, once in each process, if the running server is of another release. Such a server may
    /// ignore what this release writes, such as tasks.
    pub(super) fn report_other_release(&self) {
        static HAS_CHECKED: AtomicBool = AtomicBool::new(false);
        if HAS_CHECKED.swap(true, Ordering::Relaxed) {
            return;
        }
        if let Ok(Some(server)) = server_lock::live_server(&self.home)
            && server.release != ServerInfo::RELEASE
        {
            let problem = Error::failed("the server that is running is of another release of desk");
            self.home
                .report(&problem.hint("replace it: desk serve --restart"));
        }
    }

    /// Warns if `DESK_API` is set without `DESK_TOKEN`. A CI job whose token was never set would
    /// otherwise talk to an empty home, unnoticed.
    fn report_ignored_address(&self) {
        let Some(api) = &self.endpoint.api else {
            return;
        };
        if self.endpoint.token.is_some() {
            return;
        }
        if let Ok(Some(own_server)) = server_lock::live_server(&self.home)
            && own_server.url() == api.trim_end_matches('/')
        {
            return;
        }

        let home = self.home.path().display();
        let problem =
            format!("DESK_API is ignored, because DESK_TOKEN is not set: this uses {home}");
        let warning = Error::usage(problem).hint("set DESK_TOKEN, or unset DESK_API");
        self.home.report(&warning);
    }
}

impl Caller for Client {
    fn call<O: Callable>(&self, operation: O) -> Result<O::Reply> {
        Self::call(self, operation)
    }

    /// Uploads an attachment's content to the server, ahead of the post that refers to it.
    fn stage(&self, content: Vec<u8>) -> Result<String> {
        let server = self.server()?;
        let send = || {
            let reply = server.upload(&Stage::ROW.route(), content.clone())?;
            table::decode_reply(reply).map_err(|_| server.unrecognised_reply())
        };
        Ok(retry(self.deadline, send)?)
    }
}
