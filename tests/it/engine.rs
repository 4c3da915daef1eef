//! The engine alone, with a clock that jumps.

use std::collections::BTreeMap;
use std::time::Duration;

use desk::engine::{Effect, Engine, Input, Now, QUEUE_CAPACITY};
use desk::protocol::session::queue::{Item, Notice, Outcome, QueueState, Record};
use desk::protocol::{Conversation, SessionName};
use proptest::prelude::*;

fn session() -> SessionName {
    "alpha".parse().unwrap()
}

fn at(seconds: u64) -> Now {
    Now {
        wall: jiff::Timestamp::UNIX_EPOCH,
        steady: Duration::from_secs(seconds),
    }
}

fn notices(numbers: std::ops::Range<usize>) -> Vec<Item> {
    let notice = |n| Notice {
        conversation: Conversation::root(&"ops".parse().unwrap()),
        message_id: format!("msg-{n}").parse().unwrap(),
        author: "ci".to_owned().into(),
        prompt: None,
    };
    numbers.map(notice).map(Item::Message).collect()
}

fn with_one_queued() -> Engine {
    let mut engine = Engine::default();
    engine.handle(&session(), Input::Arrived(notices(0..1)), at(0));
    engine
}

#[test]
fn retries_back_off_to_a_minute() {
    let mut engine = with_one_queued();
    let mut attempts = Vec::new();
    for second in 0..200 {
        if !engine.pump(at(second)).is_empty() {
            attempts.push(second);
            engine.handle(
                &session(),
                Input::Finished(Outcome::Failed("no".into())),
                at(second),
            );
        }
    }
    assert_eq!(attempts, [0, 1, 3, 7, 15, 31, 63, 123, 183]);
}

#[test]
fn an_unknown_outcome_is_not_retried_unasked() {
    let mut engine = with_one_queued();
    engine.pump(at(0));
    engine.handle(
        &session(),
        Input::Finished(Outcome::Unknown("no answer".into())),
        at(30),
    );
    engine.handle(&session(), Input::Nudge, at(30));
    assert_eq!(
        (engine.pump(at(9999)), engine.status(&session()).state),
        (vec![], QueueState::SendFailed)
    );
    engine.handle(&session(), Input::Revert(None), at(9999));
    assert_eq!(engine.pump(at(9999)).len(), 1);
}

#[test]
fn what_arrives_during_a_send_waits_for_it_and_goes_as_one() {
    let mut engine = with_one_queued();
    engine.pump(at(0));
    engine.handle(&session(), Input::Arrived(notices(1..200)), at(0));
    assert_eq!(engine.pump(at(1)), []);
    engine.handle(&session(), Input::Finished(Outcome::Delivered), at(1));
    let [Effect::Send(_, records)] = &engine.pump(at(1))[..] else {
        panic!("expected one send")
    };
    assert_eq!(records.len(), QUEUE_CAPACITY + 1);
    assert_eq!(
        records
            .iter()
            .map(|record| record.item.weight())
            .sum::<u64>(),
        199
    );
}

fn write(disk: &mut BTreeMap<u64, Record>, effects: impl Iterator<Item = Effect>) {
    for effect in effects {
        match effect {
            Effect::Save(_, record) => drop(disk.insert(record.seq, record)),
            Effect::Remove(_, seq) => drop(disk.remove(&seq)),
            Effect::Send(..) | Effect::Close(_) | Effect::Log(_) => {}
        }
    }
}

proptest! {
    #![proptest_config(crate::properties::seeded(300))]

    /// A batch that was not confirmed is offered again after the crash.
    #[test]
    fn a_crash_between_any_two_effects_miscounts_nothing(
        batches in prop::collection::vec((1..130_usize, prop::option::of(0..160_usize)), 1..6),
    ) {
        let (mut engine, mut disk, mut total) = (Engine::default(), BTreeMap::new(), 0);
        for (size, crash_after) in batches {
            let batch = Input::Arrived(notices(total..total + size));
            total += size;
            if let Some(count) = crash_after {
                write(&mut disk, engine.handle(&session(), batch.clone(), at(0)).into_iter().take(count));
                let next_seq = disk.keys().last().map_or(1, |seq| seq + 1);
                let restored = Input::Restored { records: disk.values().cloned().collect(), next_seq };
                engine = Engine::default();
                write(&mut disk, engine.handle(&session(), restored, at(0)).into_iter());
            }
            write(&mut disk, engine.handle(&session(), batch, at(0)).into_iter());
            prop_assert_eq!(engine.status(&session()).queued, total as u64);
            prop_assert_eq!(disk.values().map(|record| record.item.weight()).sum::<u64>(), total as u64);
        }
    }
}
