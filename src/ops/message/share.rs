//! Taking messages elsewhere: a quote in another channel, or a whole channel as one document.

use super::reader::Sink;
use crate::Result;
use crate::protocol::{Body, ChannelName, Conversation, Entry, FileName, mention, text};
use crate::store::{Cursor, Disk, Filter, Store};

/// Leaves room for the marks of quoting, and for a comment.
const MAX_QUOTED_BYTES: usize = 12 * 1024;

/// A body that quotes `entry` under `comment`. Only the comment's mentions count.
pub fn quote(disk: &Disk, entry: &Entry, comment: Option<&Body>) -> Result<Body> {
    let Entry { conversation, message, .. } = entry;
    let files = disk.home().channels_path().join(conversation.channel.as_str()).join("_files");
    let mut quoted = text::inert(&message.body)
        .replace(crate::protocol::block::END_MARKER, "&lt;!-- END_TURN -->");
    if let Some(files) = files.to_str().filter(|path| !path.contains([' ', '(', ')'])) {
        quoted = quoted.replace("](_files/", &format!("]({files}/"));
    }
    for mention::Mention { range, .. } in mention::find(&quoted).into_iter().rev() {
        quoted.replace_range(range.clone(), &format!("`{}`", &quoted[range]));
    }
    let mut quoted = format!("> {}", quoted.replace('\n', "\n> "));
    if quoted.len() > MAX_QUOTED_BYTES {
        quoted.truncate(quoted.floor_char_boundary(MAX_QUOTED_BYTES));
        quoted += "…";
    }
    let (author, comment) = (message.author.as_word(), comment.map_or("", Body::as_str));
    let shared = format!("Shared from {conversation}: {} by `@{author}`\n\n{quoted}", message.id);
    let body = format!("{comment}\n\n{shared}");
    match mention::find(&body).iter().all(|found| found.range.start < comment.len()) {
        true => body.parse(),
        // A stray backtick has paired with one of ours.
        false => format!("{comment}\n\n{}", shared.replace('@', "＠")).parse(),
    }
}

/// Every message, each followed by its replies; then any replies whose parent is gone.
pub fn export(disk: &Disk, channel: &ChannelName, sink: &mut dyn Sink) -> Result<()> {
    let all = |at: &Conversation, visit: &mut dyn FnMut(Entry) -> Result<()>| {
        disk.read(at, &Filter::default(), &mut Cursor::default(), visit)
    };
    let mut threads: std::collections::BTreeSet<_> =
        disk.conversations(channel)?.into_iter().collect();
    let root = Conversation::root(channel);
    threads.remove(&root);
    all(&root, &mut |entry| {
        sink.show(&entry)?;
        let thread = threads.take(&Conversation::new(channel, FileName::Thread(entry.message.id)));
        thread.iter().try_for_each(|thread| all(thread, &mut |reply| sink.show(&reply)))
    })?;
    threads.iter().try_for_each(|thread| all(thread, &mut |reply| sink.show(&reply)))
}
