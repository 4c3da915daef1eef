//! `state/uploads/`: files from another machine, which wait here until their post is accepted.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use crate::fs::dir::OpenMode;
use crate::fs::home::Home;
use crate::fs::ids;
use crate::store::channel::attachments::Attachment;
use crate::{Error, Result};

const DIR: &str = "state/uploads";

/// An upload whose post has not come by then belongs to a command that was killed.
const LIFETIME: Duration = Duration::from_secs(3600);

/// A ticket comes from a client and is used as a file name, so it must have the form that
/// [`Home::stage_upload`] gives it.
fn is_ticket(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn has_expired(path: &Path) -> bool {
    let Ok(modified) = path.metadata().and_then(|metadata| metadata.modified()) else {
        return false;
    };
    modified.elapsed().is_ok_and(|age| age > LIFETIME)
}

impl Home {
    /// Stores an upload, and returns a ticket for it that nobody else can guess.
    pub fn stage_upload(&self, content: &mut dyn Read) -> Result<String> {
        let dir = self.ensure_dir(DIR)?;
        let ticket = ids::hex(2)?;
        let mut draft = dir.draft()?;
        let size = io::copy(&mut content.take(Attachment::MAX_BYTES + 1), draft.file())
            .map_err(|cause| draft.error(cause))?;
        if size > Attachment::MAX_BYTES {
            return Err(Attachment::too_large("the upload"));
        }
        draft.replace(&ticket)?;
        Ok(ticket)
    }

    pub fn staged_upload(&self, ticket: &str) -> Result<File> {
        if let Some(dir) = self.dir(DIR)?
            && is_ticket(ticket)
            && let Some(file) = dir.open(ticket, OpenMode::Read)?
        {
            return Ok(file);
        }
        Err(Error::not_found("the server no longer has the upload").hint("post again"))
    }

    pub fn forget_upload(&self, ticket: &str) -> Result<()> {
        if let Some(dir) = self.dir(DIR)?
            && is_ticket(ticket)
        {
            dir.remove(ticket)?;
        }
        Ok(())
    }

    pub fn forget_old_uploads(&self) -> Result<()> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(());
        };
        for name in dir.names()? {
            if has_expired(&dir.path_of(&name)) {
                dir.remove(&name)?;
            }
        }
        Ok(())
    }
}
