//! `state/uploads/`: files from another machine, which wait here until their post is accepted.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use crate::fs::dir::OpenMode;
use crate::fs::home::Home;
use crate::fs::ids;
use crate::store::channel::attachments::Attachment;
use crate::{Error, Result};

const DIR: &str = "state/uploads";

/// An upload whose post has not come by then belongs to a command that was killed.
const LIFETIME: Duration = Duration::from_secs(3600);

fn is_ticket(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Home {
    /// Returns a ticket that nobody else can guess.
    pub fn stage_upload(&self, content: &mut dyn Read) -> Result<String> {
        let dir = self.ensure_dir(DIR)?;
        let ticket = ids::hex(2)?;
        let mut pending = dir.draft()?;
        let copied = io::copy(&mut content.take(Attachment::MAX_BYTES + 1), pending.file());
        if copied.map_err(|cause| pending.error(cause))? > Attachment::MAX_BYTES {
            return Err(Attachment::too_large("the upload"));
        }
        pending.replace(&ticket).map(|()| ticket)
    }

    pub fn staged_upload(&self, ticket: &str) -> Result<File> {
        let dir = self.dir(DIR)?.filter(|_| is_ticket(ticket));
        let file = dir.map_or(Ok(None), |dir| dir.open(ticket, OpenMode::Read))?;
        file.ok_or_else(|| {
            Error::not_found("the server no longer has the upload").hint("post again")
        })
    }

    pub fn forget_upload(&self, ticket: &str) -> Result<()> {
        self.dir(DIR)?
            .filter(|_| is_ticket(ticket))
            .map_or(Ok(()), |dir| dir.remove(ticket))
    }

    pub fn forget_old_uploads(&self) -> Result<()> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(());
        };
        let is_old = |name: &&String| {
            let modified = dir
                .path_of(name)
                .metadata()
                .and_then(|metadata| metadata.modified());
            modified.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > LIFETIME))
        };
        dir.names()?
            .iter()
            .filter(is_old)
            .try_for_each(|name| dir.remove(name))
    }
}
