//! The real router, ledger and engine with random teams, from a seed. Turns take from a millisecond to
//! hours, scripts wait and post, the server restarts, and a person now and then steps in.
//!
//! `world` plays the agents and the server's loop. `truth` knows what really caused what, and judges.

mod truth;
mod world;

use world::{Plant, World};

fn simulate(seed: u64, plant: Option<Plant>) -> Result<World, String> {
    let mut world = World::new(seed, plant);
    (0..50).for_each(|_| world.step());
    world.settle();
    world.truth.violation.clone().map_or(Ok(world), Err)
}

#[test]
#[ignore = "takes half a minute"]
fn every_round_stops_within_its_limits_and_nothing_waits_in_silence() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..1000 {
        match simulate(seed, None) {
            Ok(world) => seen.extend(world.truth.seen),
            Err(violation) => panic!("seed {seed}: {violation}"),
        }
    }
    let all = "Answers Hops Loop PerAgent budget check-in continue drop failure restart retry wait";
    assert_eq!(
        Vec::from_iter(seen).join(" "),
        all,
        "the seeds leave something out"
    );
}

#[test]
fn planted_faults_are_caught() {
    for (plant, symptom) in [
        (Plant::ForgetsWakeUps, "a round passed its limit"),
        (Plant::RenewsByTheClock, "a round passed its limit"),
        (Plant::LetsScriptsRenew, "a round passed its limit"),
        (Plant::QueuesWhatIsHeld, "a held hand-off was made"),
        (Plant::IgnoresTyping, "held too early"),
        (Plant::PaysAfterTheNextJob, "a job started over budget"),
        (Plant::IgnoresTheHomesBudget, "a job started over budget"),
        (Plant::DropsWhatIsHeld, "a hold is not in the inbox"),
        (Plant::HidesFailures, "a failure is not in the inbox"),
        (Plant::LosesWhatIsContinued, "a hand-off was lost"),
        (Plant::ChecksInOnWork, "a needless check-in"),
        (Plant::NeverChecksIn, "a missing check-in"),
    ] {
        let is_caught = |seed| simulate(seed, Some(plant)).is_err_and(|found| found == symptom);
        assert!((0..300).any(is_caught), "{plant:?}");
    }
}
