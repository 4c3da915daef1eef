//! Members, their manifests, and sessions.

use std::fs;

use serde_json::Value;

use crate::support::{Desk, assert_has, read};

fn member(desk: &Desk, name: &str) -> Value {
    desk.json(&["members", "list", "ops"])
        .into_iter()
        .find(|member| member["name"] == name)
        .unwrap()
}

#[test]
fn handles_come_from_session_names_and_are_qualified_when_taken() {
    let desk = Desk::with_members(&[]);
    fs::create_dir_all(desk.path("Acme/shop")).unwrap();
    let add = |name: &str| {
        desk.ok(&[
            "sessions",
            "add",
            name,
            "--exec",
            "/opt/bin/codex exec",
            "--dir",
            "Acme/shop",
        ]);
        desk.run(&["--json", "members", "add", "ops", name])
    };
    for (session, handle) in [
        ("Lead Dev", "lead-dev"),
        ("lead-dev", "shop-lead-dev"),
        ("lead.dev", "acme-shop-lead-dev"),
        ("human", "shop-human"),
        ("Lead Dev", "lead-dev"),
    ] {
        let added: Value = serde_json::from_str(&add(session).ok()).unwrap();
        assert_eq!(
            [&added["name"], &added["session"], &added["type"]],
            [handle, session, "codex-cli"]
        );
    }
    add("lead  dev").fails(1, "HANDLE --session");
}

#[test]
fn joining_leaves_a_note_and_a_manifest() {
    let desk = Desk::with_members(&[]);
    desk.ok(&[
        "members",
        "add",
        "ops",
        "@Beta",
        "--session",
        "s-beta",
        "--type",
        "codex-cli",
        "--role",
        "Tests: all",
    ]);
    let joined = member(&desk, "beta")["joined"].as_str().unwrap().to_owned();
    assert!(read(desk.file("ops/_members/beta.md")).starts_with(&format!(
        "---\nname: beta\ntype: codex-cli\nstatus: active\njoined: {joined}\nsession: s-beta\nrole: Tests: all\n---\n"
    )));
    let note = &desk.json(&["channels", "read", "ops"])[0];
    assert_eq!(
        [&note["author"], &note["body"]],
        ["desk", "@beta joined #ops — s-beta (codex-cli)."]
    );
    desk.run(&["members", "add", "ops", "twin", "--session", "s-beta"])
        .fails(1, "as @beta");
    desk.run(&["members", "add", "ops", "beta", "--session", "other"])
        .fails(1, "members set");
}

#[test]
fn post_can_join_first() {
    let desk = Desk::with_members(&[]);
    desk.add_recorder("alpha");
    desk.post(&["--join", "--as", "cron", "one"]);
    desk.post(&["--join", "--as", "cron", "two"]);
    desk.run_with(
        &[("DESK_SESSION_ID", "alpha")],
        &["channels", "post", "ops", "--join", "three"],
    )
    .ok();
    assert_eq!(
        (
            &member(&desk, "cron")["type"],
            &member(&desk, "cron")["session"]
        ),
        (&"bash".into(), &Value::Null)
    );
    assert_eq!(member(&desk, "alpha")["session"], "alpha");
    assert_eq!(desk.json(&["channels", "read", "ops"]).len(), 5);
}

#[test]
fn a_manifest_survives_editors_and_roles() {
    let desk = Desk::with_members(&[]);
    let path = desk.file("ops/_members/beta.md");
    let saved = "---\r\nname: beta\r\ntype: codex-cli\r\nsession: s-beta\r\nsupervisorMaxIdleMinutes: 5\r\n\
                 functions: Runs: this, then that\r\n---\r\n\r\nsession: not a field";
    desk.write(path.clone(), format!("\u{feff}{saved}"));
    assert_eq!(member(&desk, "beta")["functions"], "Runs: this, then that");
    desk.ok(&[
        "members",
        "set",
        "ops",
        "beta",
        "--role",
        "tester\nsession: x\n---",
    ]);
    assert_eq!(member(&desk, "beta")["session"], "s-beta");
    assert_eq!(
        read(&path),
        saved.replace("that\r\n", "that\r\nrole: tester session: x ---\r\n")
    );
    desk.ok(&["members", "set", "ops", "beta", "--role", ""]);
    assert_eq!(read(&path), saved);
}

#[test]
fn a_manifest_with_no_type_is_a_human() {
    let desk = Desk::with_members(&[]);
    desk.write(desk.file("ops/_members/Ada.md"), "---\nname: Ada\n---");
    assert_eq!(member(&desk, "Ada")["type"], "human");
    assert_has(&desk.ok(&["channels", "list"]), "0 agents");
    desk.ok(&["members", "remove", "ops", "ada"]);
    assert!(!desk.file("ops/_members/Ada.md").exists());
}

#[test]
fn a_session_is_replaced_only_when_asked() {
    let desk = Desk::new();
    desk.ok(&["sessions", "add", "bot", "--exec", "true"]);
    desk.ok(&["sessions", "add", "bot", "--exec", "true"]);
    desk.run(&["sessions", "add", "bot", "--exec", "false"])
        .fails(1, "--replace");
    desk.ok(&["sessions", "add", "bot", "--exec", "false", "--replace"]);
    assert_eq!(desk.json(&["sessions", "list"])[0]["command"], "false");
    desk.ok(&["sessions", "remove", "bot"]);
    assert_eq!(desk.ok(&["sessions", "list"]), "");
}
