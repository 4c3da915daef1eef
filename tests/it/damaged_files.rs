//! Damaged and planted files are reported, kept, and stop nothing else.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Desk, assert_has, read};

fn is_kept(desk: &Desk, content: &str) -> bool {
    desk.snapshot()
        .values()
        .any(|bytes| bytes == content.as_bytes())
}

#[test]
fn a_damaged_manifest_costs_only_its_member() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.write(desk.file("ops/_members/beta.md"), "---\nname: beta\nsess");
    desk.write(
        desk.file("ops/_members/evil.md"),
        "---\ntype: bash\nsession: ../../x\n---\n",
    );
    let post = desk.run(&["channels", "post", "ops", "hello"]);
    assert_has(&post.stderr, "beta.md is damaged");
    assert_has(&post.stderr, "evil.md is damaged");
    assert_has(&desk.drain(), "beta.md is damaged");
    desk.wait_for_prompt("alpha", post.ok().trim());
    desk.ok(&["members", "add", "ops", "beta"]);
    desk.post(&["--as", "beta", "back"]);
    assert!(is_kept(&desk, "---\nname: beta\nsess"));
}

#[test]
fn damaged_state_is_set_aside_and_delivery_goes_on() {
    for file in [
        "channels/ops/_cursors/alpha.json",
        "channels/ops/_intake/root.md.seen",
        "channels/_engine/queue/alpha/0000000001.json",
        "state/token.json",
    ] {
        let desk = Desk::with_recorders(&["alpha"]);
        let id = desk.post(&["hello"]);
        desk.write(desk.home().join(file), "{ torn");
        assert_has(&desk.drain(), &format!("{file} is damaged"));
        desk.wait_for_prompt("alpha", &id);
        assert!(is_kept(&desk, "{ torn"), "{file}");
        assert_has(&desk.ok(&["engine", "events"]), "problem");
    }
}

#[test]
fn what_a_damaged_file_of_the_operator_governs_is_held_until_it_is_mended() {
    for (file, sound, damaged) in [
        ("ops/_channel.json", "\"lead\"", "\"Lead\""),
        ("_engine/paused.json", "]", ""),
    ] {
        let desk = Desk::with_team(&["a", "b"], serde_json::json!([["", [{"say": "ok"}]]]));
        desk.ok(&["stop", "a"]);
        desk.post(&["@a queued before"]);
        desk.drain();
        desk.ok(&["stop", "b"]);
        desk.ok(&["resume", "a"]);
        let (path, whole) = (desk.file(file), read(desk.file(file)));
        desk.write(path.clone(), whole.replace(sound, damaged));
        desk.post(&["@a @b posted meanwhile"]);
        assert_has(&desk.drain(), &format!("{file} is damaged"));
        assert!(
            desk.inbox()
                .iter()
                .any(|item| item["text"].as_str().unwrap().contains(file))
        );
        let change = if sound == "]" {
            &["resume", "b"][..]
        } else {
            &["members", "mute", "ops", "b"]
        };
        desk.run(change).fails(1, "damaged");
        assert_eq!(
            (desk.agent_prompts().len(), read(&path)),
            (0, whole.replace(sound, damaged))
        );

        desk.write(path, whole);
        desk.drain();
        assert_eq!(desk.agent_prompts().len(), 2, "{file}");
    }
}

#[test]
fn a_damaged_session_keeps_its_queue() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    let id = desk.post(&["hello"]);
    desk.write(desk.home().join("sessions/alpha.json"), "{ torn");
    assert_has(&desk.drain(), "alpha.json is damaged");
    desk.wait_for_prompt("beta", &id);
    desk.add_recorder("alpha");
    desk.drain();
    desk.wait_for_prompt("alpha", &id);
    assert!(is_kept(&desk, "{ torn"));
}

#[test]
fn a_file_from_a_newer_release_is_left_alone_and_stops_one_channel() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.ok(&["channels", "create", "future"]);
    desk.write(desk.file("future/_channel.json"), r#"{"version": 99}"#);
    desk.run(&["channels", "set", "future", "--routing", "lead"])
        .fails(1, "newer desk");
    let id = desk.post(&["hello"]);
    assert_has(&desk.drain(), "newer desk");
    desk.wait_for_prompt("alpha", &id);
    assert_has(&desk.ok(&["channels", "list"]), "#ops");
    assert_eq!(
        read(desk.file("future/_channel.json")),
        r#"{"version": 99}"#
    );
}

#[test]
fn no_symlink_in_a_channel_is_followed() {
    let desk = Desk::with_members(&["alpha"]);
    let id = desk.post(&["parent"]);
    desk.write(desk.path("outside/victim"), "untouched");
    let (folder, file) = (desk.path("outside"), desk.path("outside/victim"));
    symlink(&file, desk.file(&format!("ops/thread-{id}.md"))).unwrap();
    desk.run(&["channels", "post", "ops", "--thread", &id, "x"])
        .fails(1, "symbolic link");
    symlink(&folder, desk.file("ops/_files")).unwrap();
    desk.pipe("x", &["channels", "post", "ops", "--attach", "-"])
        .fails(1, "symbolic link");
    symlink(&folder, desk.file("linked")).unwrap();
    desk.run(&["channels", "post", "linked", "x"])
        .fails(1, "symbolic link");
    desk.drain();
    fs::remove_file(desk.file("ops/root.md")).unwrap();
    symlink(&file, desk.file("ops/root.md")).unwrap();
    desk.run(&["channels", "post", "ops", "x"])
        .fails(1, "symbolic link");
    desk.run(&["channels", "read", "ops"])
        .fails(1, "symbolic link");
    desk.ok(&["channels", "destroy", "ops", "--yes"]);
    assert_eq!(
        (read(file), folder.read_dir().unwrap().count()),
        ("untouched".into(), 1)
    );
}

#[test]
fn a_member_misses_nothing_while_its_manifest_is_damaged() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    desk.write(desk.file("ops/_members/beta.md"), "");
    let id = desk.post(&["@beta private"]);
    desk.drain();
    desk.wait_for_prompt("beta", &id);
    assert_eq!(desk.prompts("alpha").len(), 0);
    desk.ok(&["members", "add", "ops", "beta"]);
    assert_eq!(desk.run(&["members", "list", "ops"]).stderr, "");
}

#[test]
fn a_running_server_survives_damage_to_its_own_files() {
    let desk = Desk::with_recorders(&["alpha"]);
    let _server = desk.serve();
    desk.ok(&["engine", "pause", "alpha"]);
    for file in [
        "channels/_engine/paused.json",
        "state/server.json",
        "state/token.json",
    ] {
        desk.write(desk.home().join(file), "{");
        desk.post(&["hello"]);
    }
    desk.wait_for_state("alpha", "paused", 3);
    assert_has(
        &desk.run(&["engine", "status"]).stderr,
        "paused.json is damaged",
    );
    assert_eq!(desk.ok(&["serve", "--stop"]), "stopped the server\n");
    desk.drain();
    assert_eq!(desk.prompts("alpha").len(), 0);
}
