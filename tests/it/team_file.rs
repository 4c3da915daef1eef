//! `desk init`, `desk up` and `desk down`.

use serde_json::json;

use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::tmux::Tmux;
use crate::support::{Desk, assert_has, is_running, read, wait_until};

const TEAM: &str = "check = 'true'\n[agents.lead]\ncommand = 'true'\n";

#[test]
#[ignore = "needs make"]
fn three_commands_lead_from_a_repository_to_a_landed_task() {
    let finish = json!([{"shell": "touch made; desk tasks done shop --as coder-1 Made"}]);
    let shop = Shop::scripted(json!({"rules": [["Make", finish]]}));
    shop.sh(r"printf 'test:\n\tls made\n' > Makefile");
    shop.commit("Add a test");
    shop.sh("desk init; desk up --yes; desk tasks add Make it");
    shop.sh("desk tasks wait");
    assert_eq!(shop.landed(), ["Add a script", "Add a test", "Made"]);
    let agent = &shop.ta_json(&["agent", "show", "coder-2"])[0];
    assert_eq!(agent["allow"].get(0), None);
    shop.sh_in("shop", "desk init").fails(1, "already exists");
}

#[test]
fn init_finds_the_test_command() {
    let cases = [
        ("touch Cargo.toml", "check = \"cargo test\""),
        (
            r#"echo '{"scripts":{"test":"jest"}}' > package.json; touch package-lock.json"#,
            "setup = \"npm ci\"\ncheck = \"npm test\"",
        ),
        (
            r"printf '[project]\noptional-dependencies.test = []' > pyproject.toml",
            "pytest -e '.[test]'\"\ncheck = \".venv/bin/python -m pytest\"",
        ),
        ("", "# check = "),
    ];
    for (prepare, expected) in cases {
        let shop = Shop::of(Desk::with_script(json!({})));
        shop.sh(&format!("mkdir deep\n{prepare}\ncd deep; ta init"));
        assert_has(&read(shop.path("shop/desk.toml")), expected);
        shop.sh_in("shop", "desk up").fails(
            1,
            if prepare.is_empty() {
                "there is no check"
            } else {
                "--yes"
            },
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_changes_nothing() {
    let shop = Shop::of(Desk::with_script(json!({})));
    let before = shop.snapshot();
    for (text, line, cause) in [
        ("check = 'true'\nchek = 'x'", 2, "unknown key `chek`"),
        (
            "check = 'true'\n[agents.a]\n\nrol = 'x'",
            4,
            "unknown key `rol`",
        ),
        (
            "check = 'true'\n[agents.a]\ncount = 'two'",
            3,
            "invalid type",
        ),
        ("check = 'true'\n[agents.a]\ncount = 0", 2, "1 or more"),
        (
            "check = 'true'\n[agents.a]\ncount = 2\n[agents.a-2]",
            4,
            "two agents are called a-2",
        ),
        ("check = 'true'\n\n[agents.human]", 3, "reserved"),
        (
            "check = 'true'\n[agents.a]\nprovider = 'nobody'",
            2,
            "nobody",
        ),
        (
            "check = 'true'\n[agents.a]\nterminal = ['no-such-program']",
            2,
            "cannot find the program",
        ),
        (
            "check = 'true'\n[agents.a]\nterminal = ['sh']\nmodel = 'big'",
            2,
            "only one of",
        ),
        (
            "check = 'true'\nreview = 'b'\n[agents.a]",
            2,
            "the reviewer b",
        ),
        (
            "check = 'true'\ntarget = '--force'\n[agents.a]",
            2,
            "not a name for a branch",
        ),
        (
            "check = 'true'\ncopy = ['../key']\n[agents.a]",
            2,
            "not a path",
        ),
        (
            "check = 'true'\nallow = ['a; b']\n[agents.a]",
            2,
            "not one plain command",
        ),
        ("\ncheck = \u{201c}true\u{201d}", 2, ""),
        ("check = 'true'\n", 1, "there is no agent"),
    ] {
        shop.write(shop.path("shop/desk.toml"), text);
        assert_has(
            &shop
                .sh_in("shop", "desk up --yes")
                .fails(1, &format!("desk.toml:{line}: ")),
            cause,
        );
    }
    let mut after = shop.snapshot();
    after.retain(|path, _| before.contains_key(path));
    assert_eq!(
        (after, shop.sh("git branch --format='%(refname)'; ls ..")),
        (before, "refs/heads/main\nshop\nwork".into())
    );
}

#[test]
fn the_file_is_the_same_however_an_editor_saves_it() {
    let shop = Shop::of(Desk::new());
    let utf16 = Vec::from_iter(
        format!("\u{feff}{TEAM}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    shop.write(shop.path("shop/desk.toml"), TEAM);
    let clean = shop.sh("desk up --yes");
    for bytes in [
        format!("\u{feff}{TEAM}").into(),
        TEAM.replace('\n', "\r\n").into(),
        TEAM.trim().into(),
        utf16,
    ] {
        shop.write(shop.path("shop/desk.toml"), bytes);
        assert_eq!(shop.sh("desk up"), clean);
    }
}

#[test]
fn commands_are_approved_first_and_when_they_change_and_no_other_copy_is_run() {
    let shop = Shop::of(Desk::new());
    shop.team_file(&format!("setup = 'touch ~/out/ran'\n{TEAM}"));
    assert_has(
        &shop.sh_in("shop", "desk up").fails(1, "add --yes"),
        "setup: touch ~/out/ran",
    );
    assert!(!shop.path("out/ran").exists());
    shop.sh(
        "desk up --yes; desk members mute ops lead; echo \"role = 'Plans'\" >> desk.toml; desk up",
    );
    shop.sh_in("shop", "DESK_SESSION_ID=lead desk up")
        .fails(1, "from inside a session");
    shop.begin("human", "touch new");
    shop.sh("perl -pi -e \"s/^check.*/check = 'false'/\" desk.toml");
    assert_has(
        &shop
            .sh_in("shop.desk/human", "desk up")
            .fails(1, "add --yes"),
        "- check: true\n",
    );
    assert_has(
        &shop.tasks("add", &["Later"]).stderr,
        "desk.toml has changed",
    );
    shop.land("human").ok();
}

#[test]
fn twenty_ups_at_once_with_twelve_agents_leave_one_team_and_no_stray_branch() {
    let shop = Shop::of(Desk::with_script(json!({})));
    shop.team_file("check = 'true'\nsetup = 'echo >> ~/out/runs'\n[agents.a]\ncount = 12");
    shop.sh("for it in $(seq 20); do desk up --yes > /dev/null || touch ../failed & done; wait; [ ! -e ../failed ]");
    assert_eq!(shop.sh("git branch --format='%(refname:short)'; git worktree list | wc -l; wc -l < ../out/runs; desk status | wc -l"), "main\nteam\n1\n13\n12");
    assert_eq!(shop.ta_json(&["channel", "list"])[0]["lead"], "a-1");
}

#[test]
fn stopping_and_resuming_everyone_leaves_a_team_that_is_down_as_it_is() {
    let shop = Shop::with("check = 'true'");
    shop.sh("desk down; desk stop --all; desk resume --all");
    assert_eq!(shop.row("lead")["state"], "paused");
    shop.sh("desk up");
    assert_ne!(shop.row("lead")["state"], "paused");
}

#[test]
fn if_the_set_up_fails_no_agent_starts() {
    let shop = Shop::of(Desk::with_script(json!({})));
    shop.team_file("check = 'true'\nsetup = 'ls ~/out/network'\n[agents.a]\ncount = 12");
    assert_has(
        &shop
            .sh_in("shop", "desk up --yes")
            .fails(1, "no agent was started"),
        "out/network",
    );
    assert_eq!(
        shop.sh("git branch --format='%(refname:short)'; desk sessions list; desk channels list"),
        "main"
    );
    shop.sh("touch ../out/network; desk up");
    assert!(
        shop.json(&["sessions", "list"])
            .iter()
            .all(|it| it["dir"].as_str().unwrap().contains("shop.desk/a-"))
    );
}

#[test]
fn an_unusual_repository_works_or_the_cause_is_named() {
    let shop = Shop::after("echo '*.bin filter=lfs' > .gitattributes");
    shop.team_file(TEAM);
    shop.sh_in("shop", "desk up --yes").fails(1, "Git LFS");
    let shop = Shop::of(Desk::new());
    shop.team_file(TEAM);
    shop.sh_in("out", "desk up --yes")
        .fails(1, "in no git repository");
    shop.sh_in("out", "git init -q; cp ../shop/desk.toml .; desk up --yes")
        .fails(1, "no commit yet");

    let hooks = "pre-commit post-checkout post-merge reference-transaction";
    shop.sh(&format!("for it in {hooks}; do printf '#!/bin/sh\\ntouch ~/hooked; exit 1' > .git/hooks/$it; chmod +x .git/hooks/$it; done; git config commit.gpgSign true"));
    let shop = shop.up("check = 'true'\ntarget = 'main'\nhooks = false\nsign = false\n[agents.x]\ncommand = 'touch new; desk tasks done ok; true'");
    shop.sh("desk tasks add Go; desk tasks wait; ls new; [ ! -e ../hooked ]");
}

#[test]
fn two_repositories_of_one_name_each_have_their_own_lead() {
    let shop = Shop::of(Desk::with_script(json!({})));
    shop.write(shop.path("shop/desk.toml"), "check = 'true'\n[agents.lead]");
    shop.sh("desk up --yes; git clone -q . ../client/shop; cp desk.toml ../client/shop");
    shop.sh_in(
        "client/shop",
        "desk up --yes; desk tasks add --for human Theirs",
    )
    .ok();
    let names = |dir| {
        shop.sh_in(dir, "desk status | cut -f1; desk tasks list | cut -f4")
            .ok()
    };
    assert_eq!(
        [names("shop.desk/lead"), names("client/shop")],
        ["lead\n", "client-shop-lead\nTheirs\n"]
    );
    assert_has(&shop.ok(&["members", "list", "client-shop"]), "@lead\t");
    shop.sh_in("shop", "desk tasks add shpo 'A title'")
        .fails(1, "no channel #shpo");
    shop.run(&["tasks", "take"])
        .fails(2, "the channel is missing");
}

#[test]
fn a_removed_team_keeps_its_channel_and_its_agents_but_nothing_that_its_file_granted() {
    let shop = Shop::of(Desk::with_script(json!({})));
    let grants = "check = 'true'\nallow = ['ls']\nenv.KEY = 'secret'\n[agents.lead]\npermissions = 'allow'\ntrust = true\n[agents.script]\ncommand = 'true'";
    shop.write(shop.path("shop/desk.toml"), grants);
    shop.sh("desk up --yes; desk down --remove; git clone -q . ../client/shop");
    let agent = &shop.ta_json(&["agent", "show", "lead"])[0];
    assert_eq!(
        (&agent["trusted"], agent["allow"].get(0)),
        (&json!(false), None)
    );
    assert_ne!(agent["permissions"], "allow");
    shop.shell("! grep -r secret .config/desk/agents .config/desk/sessions .config/desk/teams")
        .ok();

    shop.write(
        shop.path("client/shop/desk.toml"),
        "check = 'true'\n[agents.lead]",
    );
    let up = |dir| {
        shop.sh_in(dir, "desk up --yes > /dev/null; desk status | cut -f1")
            .ok()
    };
    assert_eq!(
        [up("client/shop"), up("shop")],
        ["client-shop-lead\n", "lead\nscript\n"]
    );
    assert_eq!(
        shop.ta_json(&["agent", "show", "lead"])[0]["conversation"],
        agent["conversation"]
    );
}

#[test]
fn up_says_first_that_it_would_take_over_a_channel() {
    let shop = Shop::of(Desk::new());
    shop.write(shop.path("shop/desk.toml"), TEAM);
    shop.ok(&["channels", "create", "shop"]);
    let refused = shop.sh_in("shop", "desk up");
    assert_ne!(refused.code, 0);
    assert_has(&refused.stderr, "#shop exists already");
}

#[test]
fn up_keeps_a_model_that_was_chosen_by_hand_and_tries_a_new_set_up() {
    let shop =
        Shop::of(Desk::with_script(json!({}))).up("check = 'true'\nsetup = 'true'\n[agents.a]");
    shop.ta(&["agent", "set", "a", "--model", "large"]).ok();
    shop.sh("desk up");
    assert_eq!(shop.ta_json(&["agent", "show", "a"])[0]["model"], "large");
    shop.team_file("check = 'true'\nsetup = 'no-such-program'\n[agents.a]");
    shop.sh_in("shop", "desk up --yes")
        .fails(1, "the set-up has failed");
    shop.sh("desk tasks add --for human Go; desk tasks take; touch ../shop.desk/human/new; desk tasks done --wait ok");
}

#[test]
fn a_team_keeps_its_environment_when_the_server_is_restarted_from_another_shell() {
    let work = json!([{"shell": "echo $KEY > key; desk tasks done --as a ok"}]);
    let shop = Shop::scripted(json!({"rules": [["Show", work]]}));
    shop.team_file("check = 'true'\n[agents.a]");
    // No other test listens on this address, so none takes the port in between.
    shop.ok(&["serve", "--host", "127.0.7.8", "--port", "0", "--detach"]);
    shop.sh("KEY=ours desk up --yes; KEY=theirs desk serve --restart");
    shop.sh("desk tasks add Show; desk tasks wait");
    assert_eq!(shop.sh("git show team:key"), "ours");
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_that_may_be_in_use_outlasts_a_change_and_is_closed_when_it_leaves() {
    let shop = Shop::of(Desk::new());
    let _tmux = Tmux::default_of(&shop);
    shop.write(shop.path("agent.sh"), "echo $1 $$ >> ~/started; exec cat");
    let role = format!("{}and last of all this", "Review with care. ".repeat(30));
    let up = |word: &str| {
        let pane = format!(
            "terminal = ['sh', '../../agent.sh', '{word}']\nrole = '{role}'\nenv.KEY = 'secret'"
        );
        shop.team_file(&format!("check = 'true'\n{IDLE_TEAM}[agents.pane]\n{pane}"));
        shop.sh_in("shop", "desk up --yes").stderr
    };
    let last = || {
        read(shop.path("started"))
            .lines()
            .last()
            .unwrap()
            .to_owned()
    };
    up("one");
    assert_has(&read(shop.file("ops/_members/pane.md")), &role);
    assert_has(&up("two"), "keeps the settings that it was started with");
    let pid = last().strip_prefix("one ").unwrap().to_owned();

    shop.team_file(TEAM);
    shop.sh("desk up --yes");
    wait_until("its end", || !is_running(&pid));
    shop.shell("! grep -r secret .config/desk/sessions").ok();
}

#[test]
fn up_follows_changes_to_the_file_and_down_stops_all_work() {
    let shop = Shop::of(Desk::with_script(json!({})))
        .up("check = 'true'\nallow = ['ls']\n[agents.a]\nmodel = 'big'\n[agents.b]");
    shop.ta(&["agent", "set", "a", "--allow", "date"]).ok();
    shop.team_file("check = 'true'\ngoal = 'Sell'\n[agents.c]\ncommand = 'touch new; desk tasks done ok; true'\n[agents.a]");
    shop.sh("ta up --yes; ta down; desk tasks add --for c Later");
    let (team, agent) = (
        &shop.ta_json(&["channel", "list"])[0],
        &shop.ta_json(&["agent", "show", "a"])[0],
    );
    assert_eq!(
        json!([team["agents"], team["goal"], agent["model"], agent["allow"]]),
        json!([["c", "a"], "Sell", null, ["date"]])
    );
    assert_has(&shop.tasks("wait", &[]).stdout, "once the team is up");
    shop.sh("desk up; desk tasks wait");
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_comes_back_with_its_arguments_in_its_folder_and_a_second_project_gets_its_own() {
    let shop = Shop::of(Desk::with_members(&[]));
    let tmux = Tmux::default_of(&shop);
    // Like a real program, it outlasts its pane for a moment.
    shop.write(
        shop.path("agent.sh"),
        "trap '' HUP; echo \"$PWD $*\" >> ~/started; cat; sleep 0.5",
    );
    let started = || {
        Vec::from_iter(
            read(shop.path("started"))
                .lines()
                .map(|it| it.rsplit('/').next().unwrap().to_owned()),
        )
    };
    shop.run(&["run", "alpha"])
        .fails(2, "its program is not known");
    shop.sh("desk run alpha --join ops -- sh ~/agent.sh one");
    shop.shell("mkdir blog; desk channels create news").ok();
    shop.sh_in(
        "blog",
        "desk run alpha --join ops --join news -- sh ~/agent.sh two",
    )
    .ok();
    let handles = |channel| {
        shop.sh(&format!(
            "desk members list {channel} | cut -f1 | grep alpha"
        ))
    };
    assert_eq!(
        [handles("ops"), handles("news")],
        ["@alpha\n@blog-alpha", "@alpha"]
    );
    tmux.run(&["kill-server"]);
    shop.shell("desk run alpha; cd blog; desk run alpha").ok();
    assert_eq!(started(), ["shop one", "blog two", "shop one", "blog two"]);
    tmux.run(&["kill-server"]);
    shop.shell("rmdir blog; desk run blog-alpha")
        .fails(1, "which is gone");
    shop.team_file(
        &format!(
            "check = 'true'\n{IDLE_TEAM}[agents.pane]\nterminal = ['sh', '../../agent.sh', 'three']"
        )
        .replace("'ops'", "'shop'"),
    );
    shop.sh("desk up --yes; desk up; desk down; desk up");
    tmux.run(&["kill-server"]);
    shop.sh("desk up");
    assert_eq!(started()[4..], ["pane three"; 3]);
}
