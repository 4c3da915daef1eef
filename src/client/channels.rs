//! What works on channels both here and through a remote server.

use std::collections::HashSet;
use std::io::Read;
use std::time::Instant;

use super::Client;
use super::remote::{CallFailure, Remote, retry};
use crate::fs::ids;
use crate::ops::access::Scope;
use crate::ops::channel::members;
use crate::ops::message::ask::{self, PostOffice};
use crate::ops::message::post_files::{self, Draft, Upload};
use crate::ops::message::reader::{self, ChannelSummary, Sink};
use crate::ops::message::search::Pattern;
use crate::ops::message::status::{self, Receipt};
use crate::ops::message::{read, wait};
use crate::protocol::queries::{Frame, Preface, Question, Reading, Search, Wait};
use crate::protocol::wire::{
    self, Empty, Identity, Items, Post, Posted, Prepare, Prepared, Target, Uploaded, route,
};
use crate::protocol::{ChannelName, Conversation, Entry, MessageId};
use crate::store::{Attachment, safe_name};
use crate::{Error, Result};

impl Remote {
    pub fn prepare(
        &self,
        conversation: Conversation,
        identity: &Identity,
        join: bool,
    ) -> Result<Option<MessageId>> {
        let request = Prepare { conversation, identity: identity.clone(), join };
        Ok(retry(|_| self.call::<Prepared>(route::PREPARE, Some(&request)))?.after)
    }

    /// Every attempt has the same id.
    pub fn post(&self, mut post: Post) -> Result<Posted> {
        let id = post.id.insert(ids::message_id()?).clone();
        retry(|_| self.call(route::POST, Some(&post)))
            .map_err(|failure| may_have_landed(failure, &id))
    }

    fn attach(
        &self,
        channel: &ChannelName,
        Upload { name, content }: &mut Upload,
        may_reuse: bool,
    ) -> Result<String> {
        let (name, mut bytes) = (safe_name(name), Vec::new());
        let read = content.take(Attachment::MAX_BYTES + 1).read_to_end(&mut bytes);
        if read.map_err(|cause| Error::failed(format!("cannot read {name}: {cause}")))? as u64
            > Attachment::MAX_BYTES
        {
            return Err(Attachment::too_large(&name));
        }
        let route = route::FILE.replace("{channel}", channel.as_str()).replace("{name}", &name);
        let uploaded: Uploaded =
            retry(|is_repeat| self.upload(&route, bytes.clone(), may_reuse || is_repeat))?;
        Ok(uploaded.link)
    }

    /// Shows a reply as it comes.
    fn relay(
        &self,
        route: &str,
        request: &impl serde::Serialize,
        sink: &mut dyn Sink,
    ) -> Result<(), CallFailure> {
        self.frames(route, request, |frame| {
            match frame {
                Frame::Preface(preface) => sink.preface(preface)?,
                Frame::Message(entry) => sink.show(&entry)?,
                Frame::Flush(confirmation) => {
                    sink.flush()?;
                    if let Some(confirmation) = confirmation {
                        self.call::<Empty>(route::CONFIRM, Some(&confirmation))?;
                    }
                }
                Frame::Done(()) => return Ok(true),
                Frame::Failed(failure) => return Err(CallFailure::Refused(failure.into())),
            }
            Ok(false)
        })
    }

    /// Asks again until something has come. After that a second reply would repeat or skip messages.
    fn relay_once(
        &self,
        route: &str,
        request: &impl serde::Serialize,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let mut sink = Once::new(sink);
        Ok(retry(|_| {
            self.relay(route, request, &mut sink).map_err(|failure| {
                if sink.has_begun { CallFailure::Refused(failure.into()) } else { failure }
            })
        })?)
    }
}

fn may_have_landed(failure: CallFailure, id: &MessageId) -> Error {
    match failure {
        CallFailure::Unanswered(error) => {
            error.hint(format!("the post may have landed: look for {id}"))
        }
        other => other.into(),
    }
}

/// Passes each message on once, however often a request is repeated.
struct Once<'a> {
    sink: &'a mut dyn Sink,
    has_begun: bool,
    /// `None` if there may be too many to remember.
    shown: Option<HashSet<(Conversation, MessageId)>>,
}

impl<'a> Once<'a> {
    fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, has_begun: false, shown: None }
    }

    fn remembering(sink: &'a mut dyn Sink) -> Self {
        Self { shown: Some(HashSet::new()), ..Self::new(sink) }
    }
}

impl Sink for Once<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.has_begun = true;
        let is_new = self.shown.as_mut().is_none_or(|shown| {
            shown.insert((entry.conversation.clone(), entry.message.id.clone()))
        });
        if is_new { self.sink.show(entry) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.has_begun = true;
        self.sink.flush()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        let is_repeat =
            std::mem::replace(&mut self.has_begun, true) && matches!(preface, Preface::Posted(_));
        if is_repeat { Ok(()) } else { self.sink.preface(preface) }
    }
}

impl PostOffice for Client {
    fn post(&self, post: Post) -> Result<Posted> {
        Self::post(self, post)
    }

    fn receipts(&self, at: &Conversation, id: &MessageId) -> Result<Vec<Receipt>> {
        let (thread, identity) = (at.file.parent().cloned(), Identity::default());
        let target = Target { channel: at.channel.clone(), thread, id: id.clone(), identity };
        let ask = |server: &Remote| {
            server.call::<Items<Receipt>>(route::RECEIPTS, Some(&target)).map(|reply| reply.items)
        };
        if let Some(server) = self.remote()? {
            return Ok(retry(|_| ask(&server))?);
        }
        // Only a server can ask other hosts.
        let server = self.own_server().ok().flatten().filter(|_| self.disk.is_shared(&at.channel));
        match server.map(|server| ask(&server)) {
            Some(Ok(receipts)) => Ok(receipts),
            _ => status::of(&self.disk, at, id, &self.known_statuses()?),
        }
    }
}

impl Client {
    fn remote(&self) -> Result<Option<Remote>> {
        self.is_remote().then(|| self.server()).transpose()
    }

    pub fn list(&self) -> Result<Vec<ChannelSummary>> {
        let Some(server) = self.remote()? else { return reader::list(&self.disk, &Scope::Home) };
        Ok(retry(|_| server.call::<Items<ChannelSummary>>(route::LIST, None::<&wire::Empty>))?
            .items)
    }

    pub fn read(&self, reading: &Reading, sink: &mut dyn Sink) -> Result<()> {
        let Some(server) = self.remote()? else { return read::read(&self.disk, reading, sink) };
        server.relay_once(route::READ, reading, sink)
    }

    pub fn search(&self, search: Search, pattern: Pattern, sink: &mut dyn Sink) -> Result<()> {
        let Some(server) = self.remote()? else {
            return read::search(&self.disk, &Scope::Home, search, pattern, sink);
        };
        server.relay_once(route::SEARCH, &search, sink)
    }

    /// It outlasts a restart of a remote server.
    pub fn wait(&self, wait: &Wait, sink: &mut dyn Sink) -> Result<()> {
        let Some(server) = self.remote()? else {
            return wait::wait(&self.disk, &Scope::Home, wait, sink);
        };
        let (started, mut sink) = (Instant::now(), Once::remembering(sink));
        Ok(retry(|_| {
            let timeout = wait.timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
            server.relay(route::WAIT, &Wait { timeout, ..wait.clone() }, &mut sink)
        })?)
    }

    /// As does this.
    pub fn ask(&self, mut question: Question, join: bool, sink: &mut dyn Sink) -> Result<()> {
        let Post { channel, identity, .. } = &question.post;
        let Some(server) = self.remote()? else {
            if join {
                members::join(&self.disk, channel, identity)?;
            }
            return ask::ask(&self.disk, self, question, sink);
        };
        question.post.after = server.prepare(Conversation::root(channel), identity, join)?;
        let id = question.post.id.insert(ids::message_id()?).clone();
        let (started, mut sink) = (Instant::now(), Once::remembering(sink));
        let asked = retry(|_| {
            let timeout = question.timeout.saturating_sub(started.elapsed());
            server.relay(route::QUESTION, &Question { timeout, ..question.clone() }, &mut sink)
        });
        asked.map_err(|failure| may_have_landed(failure, &id))
    }

    pub fn submit(&self, mut draft: Draft) -> Result<Posted> {
        let Some(server) = self.remote()? else {
            return post_files::submit(&self.disk, draft, |post| self.post(post));
        };
        let after = server.prepare(draft.conversation.clone(), &draft.identity, draft.join)?;
        let attach = |upload| {
            server.attach(&draft.conversation.channel, upload, draft.conditions.key.is_some())
        };
        let links = draft.uploads.iter_mut().map(attach).collect::<Result<Vec<_>>>()?;
        server.post(Post { after, ..draft.to_post(&links)? })
    }
}
