//! What waits for a person for as long as some state lasts. The inbox, the doctor and the `notify`
//! command all ask here.

use jiff::Timestamp;

use super::queues::NO_SERVER;
use crate::Result;
use crate::ops::task::view;
use crate::ops::team::sandbox;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::presence::{MemberState, Presence, TerminalStatus};
use crate::protocol::session::queue::{QueueState, QueueStatus};
use crate::protocol::text::shell_word;
use crate::protocol::{SessionName, Via};
use crate::store::{Home, Ledger, Stalled, Store, Turns};

/// Lists the most pressing first.
pub fn lasting(
    home: &Home,
    store: &dyn Store,
    ledger: &Ledger,
    presence: &Presence,
) -> Result<Vec<InboxItem>> {
    let Presence { queues, terminals } = presence;
    let mut items: Vec<InboxItem> = home.permits()?.iter().map(InboxItem::permission).collect();
    let is_blocked = |status: &&QueueStatus| InboxItem::delivery(status, String::new()).is_some();
    let blocked = queues.iter().filter(is_blocked);
    let delivery = |status: &QueueStatus| {
        let seen = terminals
            .iter()
            .find(|seen| seen.session == status.session_id);
        let reason = seen
            .and_then(TerminalStatus::reason_with_question)
            .or(status.reason.clone());
        InboxItem::delivery(
            &QueueStatus {
                reason,
                ..status.clone()
            },
            remedy(home, status),
        )
    };
    let deliveries: Vec<InboxItem> = blocked.filter_map(delivery).collect();
    let asking = terminals
        .iter()
        .filter(|seen| seen.doing == MemberState::NeedsYou);
    for dialog in
        asking.filter_map(|seen| InboxItem::dialog(seen, pane_command(home, &seen.session)))
    {
        // A delivery that waits behind the dialog tells of both.
        if deliveries
            .iter()
            .all(|delivery| delivery.cause != dialog.cause)
        {
            items.push(dialog);
        }
    }
    items.extend(stalled(home)?);
    let mut holds = ledger.hold_items()?;
    // A channel's folder may have been removed by hand.
    let channels = store.channels()?;
    holds.retain(|hold| {
        hold.channel
            .as_ref()
            .is_some_and(|name| channels.contains(name))
    });
    holds.extend(ledger.outage_items(Timestamp::now())?);
    for name in channels {
        let tasks = home.or_report(view::inbox(home, store, ledger, presence, &name));
        let tasks = tasks.unwrap_or_default();
        if let Ok(Some(team)) = home.team(&name) {
            holds.extend(
                home.or_report(sandbox::inbox(home, &team, &tasks))
                    .unwrap_or_default(),
            );
        }
        holds.extend(tasks);
        if let Err(error) = store.require_rules(&name) {
            let item = InboxItem::damage(&error, format!("desk channels check {name}"));
            holds.push(InboxItem {
                channel: Some(name),
                ..item
            });
        }
    }
    holds.extend(
        home.settings()
            .err()
            .map(|error| InboxItem::damage(&error, "desk doctor".into())),
    );
    for budget in queues
        .iter()
        .flat_map(|status| &status.budgets)
        .map(InboxItem::budget)
    {
        if holds
            .iter()
            .all(|hold| (&hold.cause, &hold.channel) != (&budget.cause, &budget.channel))
        {
            holds.push(budget);
        }
    }
    Ok([items, holds, deliveries].concat())
}

fn stalled(home: &Home) -> Result<Vec<InboxItem>> {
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

fn via(home: &Home, name: &SessionName) -> Option<Via> {
    Some(home.session(name).ok()??.via)
}

fn pane_command(home: &Home, name: &SessionName) -> String {
    via(home, name)
        .and_then(|via| Some(via.pane()?.attach_command()))
        .unwrap_or("desk doctor".into())
}

/// The command that helps a session that is held, starting or absent.
fn remedy(
    home: &Home,
    QueueStatus {
        session_id,
        state,
        reason,
        ..
    }: &QueueStatus,
) -> String {
    if reason.as_deref() == Some(NO_SERVER) {
        "desk serve --detach".into()
    } else if *state != QueueState::Offline {
        pane_command(home, session_id)
    } else if via(home, session_id).is_none_or(|via| via.is_terminal()) {
        format!("desk run {} -- PROGRAM", shell_word(session_id.as_str()))
    } else {
        "desk doctor".into()
    }
}
