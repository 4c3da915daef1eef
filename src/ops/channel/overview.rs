//! What a list of channels shows about one channel, for one member.

use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::task::overview::TaskCounts;
use crate::protocol::{Channel, ChannelName, Conversation, FileName, Handle, Member, Message};
use crate::store::Spot;
use crate::store::tasks::Boards;

/// How many of each file's newest messages are looked at.
const RECENT: usize = 20;

#[derive(Clone, Debug)]
pub struct ChannelOverview {
    pub channel: Channel,
    pub last: Option<Message>,
    /// The conversations that have recent unread messages.
    pub unread: Vec<FileName>,
    /// A recent unread message mentions the member.
    pub calls: bool,
    /// Ta has made or joined the channel, and the member has never read it.
    pub is_from_ta: bool,
    pub tasks: TaskCounts,
}

pub struct SurveyChannel(pub ChannelName);

impl Operation for SurveyChannel {
    type Reply = ChannelOverview;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let name = &self.0;
        let channel = cx.store.channel(name)?;
        let mut overview = ChannelOverview {
            channel: channel.clone(),
            last: last_message(cx, name)?,
            unread: Vec::new(),
            calls: false,
            is_from_ta: false,
            tasks: TaskCounts::default(),
        };

        if let Ok(me) = cx.member(&channel) {
            if channel.member(&Handle::ta()).is_some() {
                let cursor = cx.store.cursor(name, me)?;
                overview.is_from_ta = cursor.last_read(&FileName::Root).is_none();
            }
            let mut visit = |file: &FileName, message: Message| {
                overview.add_unread(me, file, &message);
            };
            cx.store.recent_unread(name, me, RECENT, &mut visit)?;
        }

        // A board that cannot be read is in the inbox, and must not hide its channel.
        if let Ok(boards) = Boards::of(cx.store)
            && let Ok(Some(loaded)) = boards.load(name)
        {
            overview.tasks = TaskCounts::of(&loaded.board);
        }
        Ok(overview)
    }
}

impl ChannelOverview {
    fn add_unread(&mut self, me: &Member, file: &FileName, message: &Message) {
        // Every task has a thread of notes. The board shows those, so nobody would read them here.
        let is_task_note =
            message.author.is_desk() && *file != FileName::Root && !message.is_for(&me.handle);
        if is_task_note || message.author.is(&me.handle) {
            return;
        }

        self.calls = self.calls || message.is_for(&me.handle);
        if self.unread.last() != Some(file) {
            self.unread.push(file.clone());
        }
    }
}

fn last_message(cx: &Context<'_>, channel: &ChannelName) -> Result<Option<Message>> {
    let root = Conversation::root(channel);
    let Some(mut excerpt) = cx.store.excerpt(&root, &Spot::End, 1)? else {
        return Ok(None);
    };
    Ok(excerpt.entries.pop().map(|entry| entry.message))
}
