//! A board as it stands now, for callers that only look.

use jiff::{SignedDuration, Timestamp};

use super::availability;
use crate::board::next::{Outlook, Sight};
use crate::board::{Board, BoardTransaction, Task, scheduler};
use crate::error::Kind;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::presence::Presence;
use crate::protocol::team::task::TaskView;
use crate::protocol::{Channel, ChannelName, Conversation, Message};
use crate::store::tasks::{Boards, LoadedBoard};
use crate::store::{Cursor, Filter, Home, Ledger, Since, Store};
use crate::{Error, Result};

/// A shared channel's members and its tasks reach another host by different ways.
const ROSTER_LAG: SignedDuration = SignedDuration::from_secs(5);

/// The first message that passes `test` in a blocked task's thread, since it was blocked.
fn find_reply(
    store: &dyn Store,
    channel: &ChannelName,
    task: &Task,
    test: &dyn Fn(&Message) -> bool,
) -> Result<Option<Message>> {
    let Some(block) = &task.block else {
        return Ok(None);
    };
    let search = |since| {
        let thread = Conversation::new(channel, task.file());
        let mut found = None;
        store.read(
            &thread,
            &Filter {
                since: Some(since),
                last: None,
            },
            &mut Cursor::default(),
            &mut |entry| {
                found = found.take().or(Some(entry.message).filter(test));
                Ok(())
            },
        )?;
        Ok(found)
    };
    match search(Since::Id(block.note.clone())) {
        // The note has been deleted, or has yet to be posted.
        Err(Error {
            kind: Kind::NotFound,
            ..
        }) => search(Since::Time(task.since)),
        found => found,
    }
}

/// Does the chores that need no server.
pub fn mend(store: &dyn Store, draft: &mut BoardTransaction<'_>) -> Result<()> {
    let name = &draft.channel.name;
    let lag = if Boards::of(store)?.is_shared(name) {
        ROSTER_LAG
    } else {
        SignedDuration::ZERO
    };
    scheduler::mend(
        draft,
        &|task, test| find_reply(store, name, task, test),
        lag,
    )
}

/// A board, with what the next writer will find to do already applied.
pub struct BoardView {
    pub channel: Channel,
    pub board: Board,
    pub damage: Option<Error>,
}

impl BoardView {
    /// `None` if the channel has never had a task.
    pub fn of(store: &dyn Store, name: &ChannelName) -> Result<Option<Self>> {
        let Ok(boards) = Boards::of(store) else {
            return store.channel(name).map(|_| None);
        };
        let Some(LoadedBoard {
            mut board, damage, ..
        }) = boards.load(name)?
        else {
            return Ok(None);
        };
        let channel = store.channel(name)?;
        if damage.is_none() {
            mend(
                store,
                &mut BoardTransaction::new(&mut board, &channel, Timestamp::now()),
            )?;
        }
        Ok(Some(Self {
            channel,
            board,
            damage,
        }))
    }

    /// Like [`Self::of`], with an empty board for a channel that has none.
    pub fn or_empty(store: &dyn Store, name: &ChannelName) -> Result<Self> {
        let empty = || {
            Ok(Self {
                channel: store.channel(name)?,
                board: Board::default(),
                damage: None,
            })
        };
        Self::of(store, name)?.map_or_else(empty, Ok)
    }

    pub fn outlook(&self, sight: Sight) -> Result<Outlook<'_>> {
        Outlook::new(&self.board, &self.channel, sight, Timestamp::now())
    }

    pub fn view(&self, outlook: &Outlook<'_>, task: Task) -> TaskView {
        let mut view = outlook.view(task);
        if let Some(next) = view.next.as_mut().filter(|_| self.damage.is_some()) {
            *next = "@human mends the board's log".into();
        }
        view
    }
}

/// What a channel's board has for the operator.
pub fn inbox(
    home: &Home,
    store: &dyn Store,
    ledger: &Ledger,
    presence: &Presence,
    name: &ChannelName,
) -> Result<Vec<InboxItem>> {
    let Some(reading) = BoardView::of(store, name)? else {
        return Ok(Vec::new());
    };
    if let Some(error) = &reading.damage {
        let item = InboxItem::damage(error, format!("desk tasks list {name}"));
        return Ok(vec![InboxItem {
            channel: Some(name.clone()),
            ..item
        }]);
    }
    reading
        .outlook(availability::given(
            home,
            ledger,
            &reading.channel,
            presence,
        ))?
        .inbox()
}
