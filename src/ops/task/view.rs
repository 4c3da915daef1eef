//! A board as it stands now, for callers that only look.

use jiff::{SignedDuration, Timestamp};

use super::availability;
use crate::board::{Board, BoardTransaction, MemberStates, Outlook, Task};
use crate::error::Kind;
use crate::ops::session::survey::MemberSurvey;
use crate::protocol::inbox::InboxItem;
use crate::protocol::team::task::TaskView;
use crate::protocol::{Channel, ChannelName, Conversation, Message};
use crate::store::ledger::SharedLedger;
use crate::store::tasks::{Boards, LoadedBoard};
use crate::store::{Cursor, Filter, Home, Ledger, Since, Store};
use crate::work::team_tasks;
use crate::{Error, Result};

/// In a shared channel, a new member may reach another host this much later than its task does.
const ROSTER_LAG: SignedDuration = SignedDuration::from_secs(5);

/// A board, with the steps that its next writer will add already applied.
pub struct BoardView {
    pub channel: Channel,
    pub board: Board,
    /// Why the rest of the board's log cannot be read.
    pub damage: Option<Error>,
}

impl BoardView {
    /// `None` if the channel has never had a task.
    pub fn of(store: &dyn Store, name: &ChannelName) -> Result<Option<Self>> {
        let Ok(boards) = Boards::of(store) else {
            // This store keeps no boards, but a channel that is missing is still an error.
            store.channel(name)?;
            return Ok(None);
        };
        let Some(LoadedBoard {
            mut board, damage, ..
        }) = boards.load(name)?
        else {
            return Ok(None);
        };

        let channel = store.channel(name)?;
        if damage.is_none() {
            let mut transaction = BoardTransaction::new(&mut board, &channel, Timestamp::now());
            reconcile_for_command(store, &SharedLedger::default(), &mut transaction)?;
        }
        Ok(Some(Self {
            channel,
            board,
            damage,
        }))
    }

    /// Like [`Self::of`], with an empty board for a channel that has none.
    pub fn or_empty(store: &dyn Store, name: &ChannelName) -> Result<Self> {
        if let Some(view) = Self::of(store, name)? {
            return Ok(view);
        }
        Ok(Self {
            channel: store.channel(name)?,
            board: Board::default(),
            damage: None,
        })
    }

    pub fn outlook(&self, states: MemberStates) -> Result<Outlook<'_>> {
        Outlook::new(&self.board, &self.channel, states, Timestamp::now())
    }

    /// Like [`Outlook::view`], except that a damaged log is the next step of every unfinished task.
    pub fn view(&self, outlook: &Outlook<'_>, task: Task) -> TaskView {
        let mut view = outlook.view(task);
        if self.damage.is_some() && view.next.is_some() {
            view.next = Some("@human mends the board's log".into());
        }
        view
    }
}

/// Like [`reconcile`], but opens the ledger only for a team's board, since no other needs it.
pub fn reconcile_for_command(
    store: &dyn Store,
    ledger: &SharedLedger,
    transaction: &mut BoardTransaction<'_>,
) -> Result<()> {
    if transaction.board.has_repository()
        && let Some(disk) = store.disk()
    {
        return reconcile(store, &ledger.get_or_empty(disk.home()), transaction);
    }
    reconcile_with_channel(store, transaction)
}

/// Adds the steps that need no server, such as reopening a task whose question has been answered.
pub fn reconcile(
    store: &dyn Store,
    ledger: &Ledger,
    transaction: &mut BoardTransaction<'_>,
) -> Result<()> {
    if transaction.board.has_repository() {
        team_tasks::revoke_forged_finishes(ledger, transaction)?;
    }
    reconcile_with_channel(store, transaction)
}

fn reconcile_with_channel(store: &dyn Store, transaction: &mut BoardTransaction<'_>) -> Result<()> {
    let name = &transaction.channel.name;
    let lag = if Boards::of(store)?.is_shared(name) {
        ROSTER_LAG
    } else {
        SignedDuration::ZERO
    };
    crate::board::reconcile::run(
        transaction,
        &|task, is_answer| find_reply(store, name, task, is_answer),
        lag,
    )
}

/// The first answer in a blocked task's thread, since the task was blocked.
fn find_reply(
    store: &dyn Store,
    channel: &ChannelName,
    task: &Task,
    is_answer: &dyn Fn(&Message) -> bool,
) -> Result<Option<Message>> {
    let Some(block) = &task.block else {
        return Ok(None);
    };
    let thread = Conversation::new(channel, task.file());
    match first_match(store, &thread, Since::Id(block.note.clone()), is_answer) {
        // The note has been deleted, or has yet to be posted.
        Err(error) if error.kind == Kind::NotFound => {
            first_match(store, &thread, Since::Time(task.since), is_answer)
        }
        found => found,
    }
}

fn first_match(
    store: &dyn Store,
    thread: &Conversation,
    since: Since,
    is_match: &dyn Fn(&Message) -> bool,
) -> Result<Option<Message>> {
    let filter = Filter {
        since: Some(since),
        last: None,
    };
    let mut found = None;
    store.read(thread, &filter, &mut Cursor::default(), &mut |entry| {
        if found.is_none() && is_match(&entry.message) {
            found = Some(entry.message);
        }
        Ok(())
    })?;
    Ok(found)
}

/// What a channel's board has for the operator.
pub fn inbox(
    home: &Home,
    store: &dyn Store,
    survey: &MemberSurvey<'_>,
    name: &ChannelName,
) -> Result<Vec<InboxItem>> {
    let Some(view) = BoardView::of(store, name)? else {
        return Ok(Vec::new());
    };
    if let Some(error) = &view.damage {
        let mut item = InboxItem::damage(error, format!("desk tasks list {name}"));
        item.channel = Some(name.clone());
        return Ok(vec![item]);
    }
    let states = availability::from_survey(home, survey, &view.channel);
    view.outlook(states)?.inbox()
}
