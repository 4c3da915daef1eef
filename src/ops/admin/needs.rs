//! What waits for a person for as long as some state lasts. The inbox, the doctor and the `notify`
//! command all ask here.

use jiff::Timestamp;

use crate::Result;
use crate::member_status::{queue_holds, terminal_hold};
use crate::ops::session::survey::MemberSurvey;
use crate::ops::task::view;
use crate::ops::team::sandbox;
use crate::protocol::hold::{Hold, HoldSubject};
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::presence::{Presence, TerminalStatus};
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::{ChannelName, SessionName};
use crate::store::{Home, Ledger, Stalled, Store, Turns};
use crate::work::base::standing;

/// Lists permission requests, dialogs, stalled tool calls, holds and stuck deliveries, in that
/// order, which is the most pressing first.
pub fn lasting(
    home: &Home,
    store: &dyn Store,
    ledger: &Ledger,
    presence: &Presence,
) -> Result<Vec<InboxItem>> {
    let mut deliveries = Vec::new();
    for queue in &presence.queues {
        deliveries.extend(delivery_item(home, queue, presence));
    }

    let mut items: Vec<InboxItem> = home.permits()?.iter().map(InboxItem::permission).collect();
    for terminal in &presence.terminals {
        // A delivery that waits behind the dialog tells of both.
        if let Some(dialog) = dialog_item(home, terminal)
            && deliveries.iter().all(|item| item.cause != dialog.cause)
        {
            items.push(dialog);
        }
    }
    items.extend(stalled_items(home)?);
    items.extend(hold_items(home, store, ledger, presence)?);
    items.extend(deliveries);
    Ok(items)
}

/// `None` unless the queue has something in it that will not go by itself.
fn delivery_item(home: &Home, queue: &QueueStatus, presence: &Presence) -> Option<InboxItem> {
    if queue.queued == 0 {
        return None;
    }
    let hold = queue_holds(queue).into_iter().next()?.hold;
    // A budget has an item of its own.
    if matches!(hold, Hold::Budget(_)) {
        return None;
    }

    let name = &queue.session_id;
    let question = presence
        .terminal(name)
        .and_then(TerminalStatus::reason_with_question);
    let why = question.as_deref().or(queue.reason.as_deref());
    Some(InboxItem::delivery(queue, why, remedy(home, name, &hold)))
}

fn dialog_item(home: &Home, terminal: &TerminalStatus) -> Option<InboxItem> {
    let hold = terminal_hold(terminal)?;
    if !matches!(hold, Hold::Dialog { .. }) {
        return None;
    }
    let name = &terminal.session;
    let why = terminal.reason_with_question().unwrap_or(hold.text());
    Some(InboxItem::dialog(name, &why, remedy(home, name, &hold)))
}

fn remedy(home: &Home, name: &SessionName, hold: &Hold) -> String {
    let session = home.session(name).ok().flatten();
    let via = session.as_ref().map(|session| &session.via);
    hold.remedy(HoldSubject::session(name, via))
}

/// The agents that have been in one tool call for too long.
fn stalled_items(home: &Home) -> Result<Vec<InboxItem>> {
    // Most of the time no agent has such a file, and then no session need be read.
    if !home.may_have_stalled()? {
        return Ok(Vec::new());
    }
    let mut items = Vec::new();
    for named in home.agents()? {
        let Some(turns) = Turns::find(home, &named.agent.id)? else {
            continue;
        };
        if let Some(Stalled { tool, since }) = home.or_report(turns.stalled()).flatten() {
            let minutes = since.duration_until(Timestamp::now()).as_mins();
            items.push(InboxItem::stalled(&named.name, &tool, minutes));
        }
    }
    Ok(items)
}

/// Limits, outages, tasks, damaged files and budgets.
fn hold_items(
    home: &Home,
    store: &dyn Store,
    ledger: &Ledger,
    presence: &Presence,
) -> Result<Vec<InboxItem>> {
    let mut items = ledger.hold_items()?;
    // A channel's folder may have been removed by hand.
    let channels = store.channels()?;
    items.retain(|item| {
        item.channel
            .as_ref()
            .is_some_and(|name| channels.contains(name))
    });
    items.extend(ledger.outage_items(Timestamp::now())?);

    let survey = MemberSurvey::new(home, ledger, presence);
    for name in &channels {
        items.extend(of_channel(home, store, &survey, name));
    }
    if let Err(error) = home.settings() {
        items.push(InboxItem::damage(&error, "desk doctor".into()));
    }

    for budget in presence.queues.iter().flat_map(|queue| &queue.budgets) {
        let budget = InboxItem::budget(budget);
        let is_listed = items
            .iter()
            .any(|item| item.cause == budget.cause && item.channel == budget.channel);
        if !is_listed {
            items.push(budget);
        }
    }
    Ok(items)
}

/// The items of one channel: its sandbox's refusals, its tasks, and damage to its settings. A part
/// that cannot be read is reported, and does not hide the others.
fn of_channel(
    home: &Home,
    store: &dyn Store,
    survey: &MemberSurvey<'_>,
    name: &ChannelName,
) -> Vec<InboxItem> {
    let tasks = view::inbox(home, store, survey, name);
    let tasks = home.or_report(tasks).unwrap_or_default();

    let mut items = Vec::new();
    if let Ok(Some(team)) = home.team(name) {
        let refusals = sandbox::inbox(home, &team, &tasks);
        items.extend(home.or_report(refusals).unwrap_or_default());
        items.extend(
            home.or_report(standing::inbox(home, &team))
                .unwrap_or_default(),
        );
    }
    items.extend(tasks);
    if let Err(error) = store.require_valid_rules(name) {
        let mut item = InboxItem::damage(&error, format!("desk channels check {name}"));
        item.channel = Some(name.clone());
        items.push(item);
    }
    items
}
