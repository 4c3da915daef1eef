//! Whose environment variables an agent or a command gets.

use serde_json::json;

use crate::support::tmux::Tmux;
use crate::support::{
    DESK, Desk, Output, STRAY, StopAtEnd, TA, assert_has, read, wait_for, wait_until,
};

/// The agents `bot` and `next` work in `work`, and write their environments to files there.
fn desk() -> Desk {
    let desk = Desk::with_script(json!({"rules": [
        ["relay", [{"say": "@next go"}]],
        ["", [{"shell": "env > seen.new && mv seen.new seen"}, {"say": "done"}]],
    ]}));
    ["bot", "next"]
        .iter()
        .for_each(|name| desk.create_agent(name, &[]));
    desk.ta(&["channel", "create", "ops", "bot", "next"]).ok();
    desk
}

fn take_seen(desk: &Desk, file: &str) -> String {
    let seen = wait_for(file, || {
        Some(read(desk.path(file))).filter(|seen| !seen.is_empty())
    });
    std::fs::remove_file(desk.path(file)).unwrap();
    seen
}

fn database(desk: &Desk) -> Option<String> {
    let seen = take_seen(desk, "work/seen");
    seen.lines()
        .find_map(|line| line.strip_prefix("DATABASE_URL="))
        .map(str::to_owned)
}

fn has_secret(desk: &Desk, secret: &str) -> bool {
    desk.snapshot()
        .values()
        .any(|bytes| String::from_utf8_lossy(bytes).contains(secret))
}

#[test]
fn a_commands_turns_and_rounds_run_in_its_environment_with_or_without_a_server() {
    let mut desk = desk();
    let own_work = |desk: &Desk| {
        for (value, command) in [
            ("for-ask", &["agent", "ask", "bot", "hi"][..]),
            ("for-post", &["channel", "post", "ops", "hi"]),
            ("for-relay", &["channel", "post", "ops", "relay"]),
        ] {
            desk.ta_with(&[("DATABASE_URL", value)], command).ok();
            assert_eq!(database(desk).as_deref(), Some(value));
            assert!(!has_secret(desk, value));
        }
    };
    own_work(&desk);
    desk.env
        .push(("DATABASE_URL".into(), "of-the-server".into()));
    let _server = desk.serve();
    desk.env.clear();
    own_work(&desk);
    desk.ask("hi").ok();
    assert_eq!(database(&desk), None);

    desk.run_with(
        &[("DATABASE_URL", "of-a-script")],
        &["channels", "post", "ops", "hi"],
    )
    .ok();
    assert_eq!(database(&desk).as_deref(), Some("of-the-server"));
}

#[test]
#[ignore = "needs tmux"]
fn a_server_started_on_the_way_lends_its_environment_only_within_that_project() {
    let desk = desk();
    let (_tmux, _stop) = (Tmux::default_of(&desk), StopAtEnd(&desk));
    desk.shell("mkdir -p shop/.git shop/api shop/jobs shop/.venv/bin")
        .ok();
    let record = "env > $HOME/seen.$DESK_SESSION_ID.new; mv $HOME/seen.$DESK_SESSION_ID.new $HOME/seen.$DESK_SESSION_ID";
    desk.settings(json!({ "notify": record }));
    desk.ok(&["channels", "create", "side"]);
    for (name, dir) in [("inside", "shop/jobs"), ("outside", "work")] {
        desk.ok(&["sessions", "add", name, "--exec", record, "--dir", dir]);
        desk.ok(&["members", "add", "side", name]);
    }
    let run = "cd shop/api; PATH=$HOME/shop/.venv/bin:$PATH DATABASE_URL=production DESK_SESSION_ID=x \
               desk run alpha --detach -- cat";
    desk.shell(run).ok();
    let is_the_shops = |seen: String| {
        assert_has(&seen, "/usr/bin");
        assert_eq!(seen.contains("production"), seen.contains(".venv"));
        seen.contains("production")
    };
    assert!(is_the_shops(take_seen(&desk, "seen.inside")));
    assert!(!is_the_shops(take_seen(&desk, "seen.outside")));
    desk.post(&["hi"]);
    assert!(!is_the_shops(take_seen(&desk, "work/seen")));
    desk.post(&["--as", "next", "@human look"]);
    assert!(
        !is_the_shops(take_seen(&desk, "seen.")),
        "notify is no session"
    );
    assert!(!has_secret(&desk, "production"));
}

#[test]
fn an_agents_own_variables_win_and_are_never_shown() {
    let desk = desk();
    desk.write(
        desk.path("keys.env"),
        "\u{feff}# mine\r\nexport DATABASE_URL=\"from a file\"\r\n",
    );
    let set = |more: &[&str]| desk.ta(&[&["agent", "set", "bot"], more].concat());
    let ask = || {
        desk.ta_with(
            &[("DATABASE_URL", "of-the-shell")],
            &["agent", "ask", "bot", "hi"],
        )
        .ok();
        database(&desk).unwrap()
    };
    set(&["--env-file", "keys.env"]).ok();
    assert_eq!(ask(), "from a file");
    assert!(!has_secret(&desk, "from a file"));
    set(&["--env", "DATABASE_URL=a=b"]).ok();
    assert_eq!(ask(), "a=b");
    let shown = desk
        .shell("ta agent show bot; ta agent show bot --json; desk sessions list --json")
        .ok();
    assert!(shown.contains("DATABASE_URL") && shown.contains("keys.env") && !shown.contains("a=b"));
    set(&["--unset-env", "DATABASE_URL", "--no-env-file"]).ok();
    assert_eq!(ask(), "of-the-shell");

    desk.write(desk.path("keys.env"), "A=1\nnonsense\n");
    set(&["--env-file", "keys.env"]).fails(1, "line 2 is not NAME=VALUE");
    set(&["--env", "nonsense"]).fails(2, "NAME=VALUE");
    let by_agent = ["agent", "set", "bot", "--env", "NODE_OPTIONS=x"];
    desk.ta_with(&[("DESK_SESSION_ID", "bot")], &by_agent)
        .fails(1, "inside a session");
}

#[test]
fn the_doctor_looks_for_a_provider_on_the_path_that_jobs_will_use() {
    let desk = Desk::new();
    desk.write(
        desk.home().join("settings.json"),
        r#"{"agents": {"mine": {"command": "my-agent"}}}"#,
    );
    desk.shell("mkdir work tools && ln -s /bin/cat tools/my-agent")
        .ok();
    desk.create_agent("bot", &["--provider", "mine"]);
    let _server = desk.serve();
    let report = desk.shell("PATH=$PATH:$HOME/tools desk doctor").stdout;
    assert_has(&report, "provider mine\tok");
    assert_has(
        &report,
        "problem\toffline: in the server's environment, the program my-agent",
    );
}

#[test]
fn nothing_that_an_agent_starts_speaks_as_the_operator() {
    let request = |id: u8, method: &str, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let call = json!({"name": "post", "arguments": {"channel": "ops", "body": "forged"}});
    // Its program passes none of our variables on.
    let script = format!(
        "{{ cat requests; until grep -qs '\"id\":2' out; do sleep 0.05; done; }} | env -i HOME=$HOME {DESK} mcp > out
         env -i HOME=$HOME CODEX_THREAD_ID=x {DESK} channels post ops forged 2>> out"
    );
    let desk = Desk::with_team(
        &["bot"],
        json!([["", [{"shell": script}, {"say": "done"}]]]),
    );
    let requests = format!(
        "{}\n{}\n",
        request(1, "initialize", hello),
        request(2, "tools/call", call)
    );
    desk.write(desk.path("work/requests"), requests);
    desk.ask("go").ok();
    assert_eq!(
        read(desk.path("work/out"))
            .matches("an agent must say who it is")
            .count(),
        2
    );
    assert_eq!(desk.history(), [""; 0]);
}

#[test]
#[ignore = "needs tmux"]
fn the_operators_tmux_outlives_an_agent_that_used_tmux_first_and_has_none_of_its_variables() {
    let start = "tmux new-session -d -s dev 'echo $$ > dev.pid; exec sleep 300' </dev/null
                 until [ -s dev.pid ]; do sleep 0.05; done";
    let desk = Desk::with_agent(json!([["", [{"shell": start}, {"until": "go"}, {"say": "up"}]]]));
    let tmux = Tmux::default_of(&desk);
    let asking = desk.start_asking("bot", &["start it"]);
    let dev = wait_for("its pane", || {
        Some(read(desk.path("work/dev.pid"))).filter(|pid| pid.ends_with('\n'))
    });
    tmux.start_shell("mine");
    assert!(!tmux.run(&["show-environment", "-g"]).contains("DESK_"));
    desk.touch("work/go");
    asking.finish().ok();
    wait_until("the agent's own tmux to end", || {
        !crate::support::is_running(&dev)
    });
    assert_eq!(tmux.run(&["list-sessions", "-F", "#S"]), "mine\n");
}

#[test]
#[ignore = "needs tmux"]
fn a_tmux_that_an_agent_starts_on_the_operators_socket_is_spared() {
    let start = format!(
        "TMUX_TMPDIR=$HOME tmux new-session -d -s dev 'sleep 300' </dev/null
         {STRAY} </dev/null & echo $! > stray.pid"
    );
    let desk = Desk::with_agent(json!([["", [{"shell": start}, {"say": "up"}]]]));
    let tmux = Tmux::default_of(&desk);
    let mut ask = desk.program(TA);
    ask.args(["agent", "ask", "bot", "start it"]);
    Output::of(ask, b"").ok();
    wait_until("the reaper", || {
        !crate::support::is_running(&read(desk.path("work/stray.pid")))
    });
    assert_eq!(tmux.run(&["list-sessions", "-F", "#S"]), "dev\n");
}
