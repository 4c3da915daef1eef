//! Seeded properties of the format and of routing.

use std::collections::BTreeSet;
use std::sync::Arc;

use desk::fs::ids;
use desk::protocol::channel::manifest::Manifest;
use desk::protocol::{
    Author, Body, Channel, Conversation, Handle, Line, Member, MemberType, Message, Routing,
};
use desk::routing::{Mentions, Position, Router};
use desk::store::{Attempt, Cursor, Disk, Filter, Home, Storage, Store};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::{append, parsers};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0xde5c),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Text that is made of the format's own parts.
fn awkward_text() -> impl Strategy<Value = String> {
    let parts = vec![
        "\n",
        "\n",
        "\r\n",
        "\r",
        " ",
        "    ",
        "\t",
        "---",
        "### ",
        "msg-1",
        "<!-- END_TURN",
        " -->",
        "```",
        "**@human** · 2026-01-01 00:00:00",
        "**thread**: [x](root.md)",
        "\x1b[1m",
        "\x1b[201~",
        "\u{feff}",
        "> ",
    ];
    let part = prop_oneof![6 => select(parts).prop_map(str::to_owned), 2 => "\\PC{1,6}", 1 => (0..3000_usize).prop_map(|n| "é".repeat(n))];
    prop::collection::vec(part, 1..12).prop_map(|parts| parts.concat())
}

fn body() -> impl Strategy<Value = Body> {
    awkward_text().prop_filter_map("not a valid body", |text| text.parse().ok())
}

#[derive(Clone, Debug)]
enum Step {
    Post(Body),
    Edit(usize, Body),
    Delete(usize),
    Reply(usize, Body),
    Half(String),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => body().prop_map(Step::Post),
        1 => (0..99_usize, body()).prop_map(|(n, body)| Step::Edit(n, body)),
        1 => (0..99_usize).prop_map(Step::Delete),
        1 => (0..99_usize, body()).prop_map(|(n, body)| Step::Reply(n, body)),
        1 => body().prop_map(|body| Step::Half(format!("\n---\n\n### msg-half\n**@x** · 2026\n\n{body}"))),
    ]
}

fn read_all(disk: &Disk, conversation: &Conversation, last: Option<u64>) -> Vec<(Message, u64)> {
    let mut seen = Vec::new();
    let mut visit = |entry: desk::protocol::Entry| {
        seen.push((entry.message, entry.replies));
        Ok(())
    };
    disk.read(
        conversation,
        &Filter { since: None, last },
        &mut Cursor::default(),
        &mut visit,
    )
    .unwrap();
    seen
}

const NAMES: [&str; 4] = ["alpha", "beta", "gamma-2", "d_d"];

fn roster() -> impl Strategy<Value = Channel> {
    let traits = prop::collection::vec(
        (
            prop::bool::weighted(0.8),
            prop::bool::weighted(0.2),
            prop::bool::weighted(0.2),
        ),
        0..=4,
    );
    (traits, select(vec![Routing::Everyone, Routing::Lead])).prop_map(|(traits, routing)| {
        let agents = NAMES
            .iter()
            .zip(traits)
            .map(|(name, (has_session, muted, supervisor))| Member {
                muted,
                supervisor,
                ..Member::new(
                    name.parse().unwrap(),
                    MemberType::bash(),
                    has_session.then(|| name.parse().unwrap()),
                )
            });
        let members = [Member::new(Handle::human(), MemberType::human(), None)]
            .into_iter()
            .chain(agents)
            .collect();
        Channel {
            title: Default::default(),
            name: "ops".parse().unwrap(),
            goal: Line::default(),
            routing,
            limits: Default::default(),
            members,
        }
    })
}

fn anyone() -> impl Strategy<Value = &'static str> {
    select([&NAMES[..], &["human", "channel", "stranger", "desk"]].concat())
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_conversation_reads_back_as_written_from_either_end(steps in prop::collection::vec(step(), 1..25), last in 0..8_usize) {
        let dir = tempfile::tempdir().unwrap();
        let disk = Disk::new(Home::new(dir.path(), Arc::new(|problem| panic!("{problem}"))).unwrap());
        let root = Conversation::root(&"ops".parse().unwrap());
        disk.create_channel(&root.channel, &Line::default(), Routing::Everyone).unwrap();
        let post = |to: &Conversation, body: &Body| {
            let message = ids::message(None, &Handle::human(), body).unwrap();
            disk.append(to, &message, Attempt::First).unwrap();
            message
        };
        let mut expected: Vec<(Message, u64)> = Vec::new();
        for step in steps {
            let len = expected.len();
            match step {
                Step::Post(body) => expected.push((post(&root, &body), 0)),
                Step::Half(text) => append(disk.locate(&root).as_ref(), text),
                _ if len == 0 => {}
                Step::Edit(n, body) => {
                    disk.begin(&root.channel).unwrap().edit(&root, &expected[n % len].0.id, &body).unwrap();
                    expected[n % len].0.body = body.to_string();
                }
                Step::Delete(n) => disk.begin(&root.channel).unwrap().delete(&root, &expected.remove(n % len).0.id).unwrap(),
                Step::Reply(n, body) => {
                    let thread = Conversation::new(&root.channel, Some(expected[n % len].0.id.clone()));
                    let reply = post(&thread, &body);
                    prop_assert_eq!(read_all(&disk, &thread, Some(1)), [(reply, 0)]);
                    expected[n % len].1 += 1;
                }
            }
        }
        prop_assert_eq!(&read_all(&disk, &root, None), &expected);
        prop_assert_eq!(read_all(&disk, &root, Some(last as u64)), &expected[expected.len().saturating_sub(last)..]);
        prop_assert_eq!(disk.count(&root.channel).unwrap(), expected.len() as u64);
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    /// The client checks a body, and the server checks it again.
    #[test]
    fn checking_a_body_twice_changes_nothing(body in body()) {
        prop_assert_eq!(body.as_str().parse::<Body>(), Ok(body));
    }

    #[test]
    fn a_manifest_reads_back_as_written(role in awkward_text(), functions in awkward_text(), supervisor: bool) {
        let line = |text: &str| text.parse::<Line>().ok().filter(|line| !line.is_empty());
        let plain = Member::new("beta".parse().unwrap(), MemberType::bash(), "s beta".parse().ok());
        let member = Member { role: line(&role), functions: line(&functions), supervisor, ..plain };
        let parsed = Manifest::parse(Manifest::new(&member).encode().as_bytes()).unwrap();
        prop_assert_eq!(parsed.member(member.handle.clone()), Ok(member));
    }

    #[test]
    fn routing_follows_the_table(
        channel in roster(),
        author in anyone(),
        parent in prop::option::of(anyone()),
        mentioned in prop::collection::vec(anyone(), 0..3),
        prose in select(vec!["@NAME", "**@NAME**,", "請@NAME看", "(@NAME)"]),
        decoy in anyone(),
        disguise in select(vec!["`@NAME`", "x@NAME.com", "https://x.example/@NAME", "\n```\n@NAME\n```"]),
    ) {
        let mentions: Vec<String> = mentioned.iter().map(|name| prose.replace("NAME", &name.to_uppercase())).collect();
        let body = format!("text {} {}", mentions.join(" "), disguise.replace("NAME", decoy));
        let message = ids::message(None, &author.parse().unwrap(), &body.parse().unwrap()).unwrap();
        let parent_author = parent.map(|name| Author::from(name.to_owned()));
        let position = parent_author.as_ref().map_or(Position::Root, |a| Position::Reply { parent_author: Some(a) });
        let routed = Mentions.route(&channel, position, &message);
        let woken: BTreeSet<&str> = routed.iter().filter_map(|m| m.wakes()).map(|s| s.as_str()).collect();

        let those = |test: &dyn Fn(&Member) -> bool| -> Vec<&str> {
            channel.members.iter().filter(|m| test(m)).map(|m| m.handle.as_str()).collect()
        };
        let wakeable = those(&|m| m.session.is_some() && !m.muted);
        let named = those(&|m| m.handle.as_str() != author && mentioned.contains(&m.handle.as_str()));
        let mut expected = match (parent, channel.routing) {
            (Some(parent), _) => [named, vec![parent]].concat(),
            _ if author != "channel" && mentioned.contains(&"channel") => wakeable.clone(),
            _ if !named.is_empty() || mentioned.contains(&"human") => named,
            (_, Routing::Everyone | Routing::Direct) => wakeable.clone(),
            _ if those(&|m| m.session.is_some()).contains(&author) => vec![],
            (_, Routing::Lead) => wakeable.iter().copied().take(1).collect(),
        };
        expected.extend(those(&|m| m.supervisor));
        expected.retain(|name| wakeable.contains(name) && *name != author && author != "desk");
        prop_assert_eq!(woken, expected.into_iter().collect::<BTreeSet<_>>());
    }
}

fn check_parsers(bytes: &[u8]) {
    parsers::blocks(bytes);
    parsers::manifests(bytes);
    parsers::mentions(bytes);
}

#[test]
fn what_fuzzing_has_found_stays_mended() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz/found")).unwrap()
    {
        check_parsers(&std::fs::read(dbg!(file.unwrap().path())).unwrap());
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_parsers_hold_on_awkward_text(texts in prop::array::uniform4(awkward_text())) {
        let [a, b, c, d] = texts;
        check_parsers(format!("---\n{a}\n---\n### msg-2\n{b}\n<!-- END_TURN -->{c}@beta{d}").as_bytes());
    }
}
