use jiff::civil::{DateTime, datetime};

use super::{Arrival, Cut, Ledger, Place};
use crate::protocol::queue::Hold;
use crate::protocol::{
    Channel, FileName, Handle, Limits, Line, Member, MemberType, Message, Routing,
};

const NOON: DateTime = datetime(2026, 12, 31, 12, 0, 0, 0);

fn channel(routing: Routing, limits: Limits) -> Channel {
    let terminal =
        |name: &str| Member::new(name.parse().unwrap(), MemberType::bash(), name.parse().ok());
    let human = Member::new(Handle::human(), MemberType::human(), None);
    let members = vec![human, terminal("a"), terminal("b")];
    Channel { name: "ops".parse().unwrap(), goal: Line::default(), routing, limits, members }
}

/// Enters message `number`, and returns whether it wakes its recipient.
fn wakes(ledger: &mut Ledger, channel: &Channel, number: u32, from: &str, to: &str) -> bool {
    let id = format!("msg-{number}").parse().unwrap();
    let message = Message::new(id, &from.parse().unwrap(), NOON, &"text".parse().unwrap());
    let arrival = Arrival {
        channel,
        place: Place { file: FileName::Root, id: message.id.clone() },
        message: &message,
        recipients: vec![(channel.member(&to.parse().unwrap()).unwrap(), None)],
        spare_id: "msg-spare".parse().unwrap(),
        now: NOON,
        relay: None,
    };
    !ledger.enter(arrival).is_empty()
}

#[test]
fn a_relay_past_the_hop_limit_wakes_nobody() {
    let team = channel(Routing::Lead, Limits { max_hops: 1, ..Limits::default() });
    let mut ledger = Ledger::default();
    assert!(wakes(&mut ledger, &team, 1, "human", "a"));
    assert!(wakes(&mut ledger, &team, 2, "a", "b"));
    assert!(!wakes(&mut ledger, &team, 3, "b", "a"));
    assert_eq!(ledger.rounds[0].cut, Some((Cut::Hops(1), "a".parse().unwrap())));
    assert!(wakes(&mut ledger, &team, 4, "human", "a"));
}

#[test]
fn entering_a_message_again_changes_nothing() {
    let team = channel(Routing::Lead, Limits::default());
    let mut ledger = Ledger::default();
    wakes(&mut ledger, &team, 1, "human", "a");
    wakes(&mut ledger, &team, 2, "a", "b");
    let before = ledger.clone();
    assert!(wakes(&mut ledger, &team, 2, "a", "b"));
    assert_eq!(ledger, before);
}

#[test]
fn the_loop_limit_holds_a_channel_until_the_operator_posts() {
    let room = channel(Routing::Everyone, Limits { loop_limit: 2, ..Limits::default() });
    let mut ledger = Ledger::default();
    let mut hold_after = |number, from, to| {
        wakes(&mut ledger, &room, number, from, to);
        ledger.hold(&room.limits, NOON.date())
    };
    assert_eq!([hold_after(1, "a", "b"), hold_after(2, "b", "a")], [None, None]);
    assert_eq!(hold_after(3, "a", "b"), Some(Hold::LoopLimit));
    assert_eq!(hold_after(4, "human", "b"), None);
}

#[test]
fn a_spent_budget_holds_work_until_the_next_day() {
    let limits = Limits { budget_tokens: 100, ..Limits::default() };
    let (mut ledger, today) = (Ledger::default(), NOON.date());
    ledger.spend(99, today);
    assert_eq!(ledger.hold(&limits, today), None);
    ledger.spend(1, today);
    assert_eq!(ledger.hold(&limits, today), Some(Hold::Budget));
    assert_eq!(ledger.hold(&limits, today.tomorrow().unwrap()), None);
}
