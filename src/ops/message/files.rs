//! Moving attachments to and from another machine.

use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::ops::access::Guarded;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::ChannelName;

/// Keeps a file outside every channel until a post names its ticket.
pub struct Stage {
    pub content: Box<dyn Read + Send>,
}

impl Operation for Stage {
    type Reply = String;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home
            .stage_upload(&mut Guarded::new(cx, Vec::new(), self.content))
    }
}

/// Stores a file in a channel, for a post that the caller writes itself.
pub struct Upload {
    pub channel: ChannelName,
    pub name: String,
    pub content: Box<dyn Read + Send>,
    pub may_reuse: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Uploaded {
    /// The markdown that links the file.
    pub link: String,
}

impl Operation for Upload {
    type Reply = Uploaded;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut content = Guarded::new(cx, vec![self.channel.clone()], self.content);
        let stored =
            cx.parts
                .files
                .attach(&self.channel, &self.name, &mut content, self.may_reuse)?;
        Ok(Uploaded {
            link: stored.link(),
        })
    }
}

pub struct Download {
    pub channel: ChannelName,
    pub name: String,
}

impl Operation for Download {
    type Reply = Box<dyn Read + Send>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.parts.files.content(&self.channel, &self.name)
    }
}
