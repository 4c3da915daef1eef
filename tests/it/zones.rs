//! Times are right for writers and readers in any zone.

use serde_json::Value;

use crate::support::scripted::lines;
use crate::support::{Desk, append, assert_has, block};

const NEW_YORK: [(&str, &str); 1] = [("TZ", "America/New_York")];
const TOKYO: [(&str, &str); 1] = [("TZ", "Asia/Tokyo")];

fn field(messages: &[Value], name: &str) -> Vec<String> {
    messages
        .iter()
        .map(|message| message[name].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn writers_in_two_zones_are_read_in_their_true_order() {
    let desk = Desk::with_members(&[]);
    let before = jiff::Timestamp::now().as_second();
    desk.run_with(&TOKYO, &["members", "add", "ops", "bot"])
        .ok();
    let first = desk
        .run_with(&TOKYO, &["channels", "post", "ops", "@bot from Tokyo"])
        .ok();
    let reply = [
        "channels",
        "post",
        "ops",
        "--thread",
        first.trim(),
        "@bot from New York",
    ];
    let second = desk.run_with(&NEW_YORK, &reply).ok();
    assert_has(
        &desk.ok(&["channels", "status", "ops", second.trim()]),
        "bot",
    );

    let unread = desk.messages(&["--unread", "--as", "bot"]);
    assert_eq!(
        field(&unread, "body"),
        ["@bot from Tokyo", "@bot from New York"]
    );
    for at in field(&unread, "at") {
        let at = at.parse::<jiff::Timestamp>().unwrap();
        assert!(
            (before..=jiff::Timestamp::now().as_second()).contains(&at.as_second()),
            "{at}"
        );
    }
    for zone in [&NEW_YORK, &TOKYO] {
        let found = |flag| {
            desk.run_with(zone, &["channels", "search", "from", flag, "1h"])
                .ok()
                .matches("@bot")
                .count()
        };
        assert_eq!([found("--since"), found("--until")], [2, 0]);
    }
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs faketime"]
fn the_night_that_summer_time_ends() {
    let desk = Desk::with_members(&[]);
    let at = |time: &str, command: &str| {
        let faked =
            format!("TZ=America/New_York faketime '2026-11-01 {time} UTC' desk channels {command}");
        desk.shell(&faked).ok()
    };
    at("05:10", "post ops 55 minutes old");
    at("06:02", "post ops 3 minutes old");
    let recent = lines(&at("06:05", "read ops --json --since 10m"));
    assert_eq!(
        (field(&recent, "body"), &field(&recent, "at")[0][..16]),
        (vec!["3 minutes old".into()], "2026-11-01T06:02")
    );
}

#[test]
fn an_outside_writers_time_is_read_as_well_as_can_be() {
    let desk = Desk::with_members(&[]);
    let times = [
        "00:50:00",
        "01:40:00",
        "01:10:00",
        "01:45:00",
        "02:10:00",
        "20:00:00 +0900",
    ];
    for (number, time) in times.iter().enumerate() {
        let block = block(&format!("msg-{number}"), "ci", "hello");
        append(
            &desk.file("ops/root.md"),
            block.replace("2026-06-11 15:30:12", &format!("2026-11-01 {time}")),
        );
    }
    let messages = lines(
        &desk
            .run_with(&NEW_YORK, &["channels", "read", "ops", "--json"])
            .ok(),
    );
    let expected = ["04:50", "05:40", "06:10", "06:45", "07:10", "11:00"];
    assert_eq!(
        field(&messages, "at"),
        expected.map(|time| format!("2026-11-01T{time}:00Z"))
    );
}
