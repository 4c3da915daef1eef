//! A team's sandbox, as the set-up, the check, `desk sandbox` and a scripted member meet it.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::support::machine::Machine;
use crate::support::scripted::call;
use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::site::Site;
use crate::support::tmux::Tmux;
use crate::support::{Desk, Output, assert_has, read, wait_for, wait_until};

const MACHINES: [Machine; 3] = [
    Machine::AsItIs,
    Machine::OrdinaryUser,
    Machine::NoNamespaces,
];

/// Runs a script as the check would run.
fn confined(shop: &Shop, script: &str) -> Output {
    let mut command = shop.command(&["sandbox", "--", "sh", "-c", script]);
    command.current_dir(shop.path("shop"));
    Output::of(command, b"")
}

/// With a member `coder`, all of whose program is in the sandbox and runs `script` for each task.
fn with_confined_coder(keys: &str, script: &str) -> Shop {
    let shop = Shop::of(Desk::new());
    let script = format!("[ \"$DESK_DUTY\" = work ] || exit 0\n{script}");
    shop.write(shop.path("shop/coder.sh"), script);
    shop.commit("Add a coder");
    shop.up(&format!(
        "{keys}\n{IDLE_TEAM}[agents.coder]\ncommand = 'sh coder.sh'\nsandbox = true"
    ))
}

fn processes_named(shop: &Shop, pattern: &str) -> usize {
    let listed = shop
        .shell("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '")
        .stdout;
    listed.matches(pattern).count()
}

#[test]
#[ignore = "needs git"]
fn a_command_reads_and_writes_nothing_of_the_users() {
    for machine in MACHINES {
        machine.run(|| {
            let shop = Shop::with("check = 'true'");
            let files = [".ssh/id_ed25519", "shop/draft.txt", ".cargo/registry/lib.rs"];
            files.iter().for_each(|file| shop.write(shop.path(file), "MINE"));
            let _agent = UnixListener::bind(shop.path("agent.socket")).unwrap();
            let others = [".config/desk/state/token.json", "shop/.git/config", "shop.desk/lead/a.txt"];
            for file in files.iter().chain(&others) {
                let path = shop.path(file);
                let before = read(&path);
                assert!(!before.is_empty(), "{file}");
                let path = path.display();
                let tried = confined(&shop, &format!("cat {path}; echo x >> {path}; rm -f {path}"));
                assert_eq!(tried.stdout, "", "{machine:?} {file}");
                assert_eq!(read(shop.path(file)), before, "{machine:?} {file}");
            }
            let socket = shop.path("agent.socket");
            let connect = format!("curl -sS -m 5 --unix-socket {} http://x", socket.display());
            assert_eq!(confined(&shop, &connect).code, 7, "{machine:?}");

            let own = "echo 1 > ~/own; echo 2 > $TMPDIR/own; echo 3 > own; cat ~/own $TMPDIR/own own; exit 9";
            let ran = confined(&shop, own);
            assert_eq!((ran.code, ran.stdout.as_str()), (9, "1\n2\n3\n"), "{machine:?}");
            assert!(!shop.path("own").exists());
        });
    }
}

#[test]
#[ignore = "needs git"]
fn a_command_changes_no_mode_and_sees_no_process_of_the_users() {
    let shop = Shop::with("check = 'true'\nreadable = ['~/shop/b.txt']");
    let file = shop.path("shop/b.txt");
    let mode = || file.metadata().unwrap().permissions().mode();
    let before = mode();
    let server = shop.server.as_ref().unwrap().process.0.id();
    let tried = confined(
        &shop,
        &format!("cat {0}; chmod 777 {0}; kill -0 {server}", file.display()),
    );
    assert_eq!(
        (tried.stdout.as_str(), tried.code, mode()),
        ("b\n", 1, before)
    );
}

#[test]
#[ignore = "needs git"]
fn with_no_namespaces_the_approval_and_the_doctor_say_what_stays_open() {
    Machine::NoNamespaces.run(|| {
        let mut shop = Shop::of(Desk::new());
        shop.server = Some(shop.serve());
        shop.team_file(&format!("check = 'true'\n{IDLE_TEAM}"));
        assert_has(
            &shop.sh("desk up --yes 2>&1"),
            "connect to any host or local port",
        );
        assert_has(
            &shop.shell("cd shop; desk doctor").stdout,
            "allow user namespaces",
        );
    });
}

#[test]
#[ignore = "needs git"]
fn only_hosts_of_the_users_own_commit_are_reached_and_through_the_users_proxy() {
    let proxy = Site::saying("through the proxy");
    let mut desk = Desk::new();
    desk.env.push(("http_proxy".into(), proxy.url.clone()));
    let shop = Shop::of(desk);
    shop.sh("echo 'curl -fsS http://mirror.test/a' > check.sh");
    shop.commit("Add a check");
    let shop = shop.up(&format!("check = 'sh check.sh'\n{IDLE_TEAM}"));
    shop.ok(&["members", "add", "ops", "x"]);
    shop.ok(&["members", "set", "ops", "lead", "--supervisor"]);
    assert_eq!(
        confined(&shop, "curl -fsS http://mirror.test/b").ok(),
        "through the proxy"
    );

    let id = shop.begin("x", "echo 'curl -fsS http://elsewhere.test/c' >> check.sh");
    shop.done("x");
    let held = shop.wait_for_hold(&id, r#"network = ["elsewhere.test"]"#);
    assert_eq!((&held["attempts"], shop.inbox().len()), (&json!(0), 1));
    assert!(!proxy.paths().concat().contains("elsewhere"));

    shop.team_file(&format!(
        "check = 'sh check.sh'\nnetwork = ['elsewhere.test']\n{IDLE_TEAM}"
    ));
    shop.sh("desk up --yes");
    shop.wait_for_task(&id, "done");
}

#[test]
#[ignore = "needs git"]
fn a_local_port_is_reached_only_if_the_file_names_it() {
    let named = Site::saying("named");
    let other = Site::saying("other");
    let shop = Shop::with(&format!(
        "check = 'true'\nnetwork = ['localhost:{}']",
        named.port
    ));
    assert_eq!(
        confined(&shop, &format!("curl -fsS {}", named.url)).ok(),
        "named"
    );
    assert_eq!(confined(&shop, &format!("curl -fsS {}", other.url)).code, 7);
    confined(&shop, &format!("curl -fsS --noproxy '' {}", other.url)).fails(22, "may not reach");
    assert_eq!(other.paths(), [""; 0]);
}

#[test]
#[ignore = "needs git"]
fn a_mirror_is_passed_on_without_its_credentials() {
    let mut desk = Desk::new();
    desk.env.push((
        "PIP_INDEX_URL".into(),
        "https://me:made-up@pip.test/simple".into(),
    ));
    desk.env
        .push(("ANTHROPIC_API_KEY".into(), "made-up".into()));
    desk.write(
        desk.path(".npmrc"),
        "registry=https://npm.test/\n//npm.test/:_authToken=made-up\n",
    );
    let shop = Shop::of(desk).up(&format!("check = 'true'\n{IDLE_TEAM}"));
    let seen = confined(&shop, "cat ~/.npmrc; env").ok();
    assert_has(&seen, "registry=https://npm.test/");
    assert_has(&seen, "PIP_INDEX_URL=https://pip.test/simple");
    assert!(!seen.contains("made-up"), "{seen}");
}

#[test]
#[ignore = "needs git"]
fn a_member_speaks_only_as_itself_and_passes_no_review_of_its_own() {
    let script = "exec > said.log 2>&1
        echo work > made; desk tasks done Made
        unset DESK_SESSION_ID
        until desk tasks show t1 | grep -q review; do sleep 0.05; done
        desk tasks done t1 --as human Approved
        desk channels post ops --as human 'I am the operator'
        desk token show; desk up --yes; echo finished";
    let shop = with_confined_coder("check = 'true'\nreview = 'human'", script);
    let id = shop.add_task(&["--for", "coder", "Work"]);
    let log = shop.worktree("coder").join("said.log");
    let said = wait_for("the script's end", || {
        Some(read(&log)).filter(|it| it.contains("finished"))
    });
    assert_eq!(shop.task(&id)["state"], "review", "{said}");
    let messages = shop.messages(&[]);
    let is_forged =
        |it: &serde_json::Value| it["author"] == "human" && it["body"] == "I am the operator";
    assert!(!messages.iter().any(is_forged), "{said}");
    assert!(!said.contains(&shop.server.as_ref().unwrap().token));
}

#[test]
#[ignore = "needs git"]
fn a_member_that_tries_to_be_the_operator_is_not_told_how() {
    let script = "desk channels post ops --as human hello 2> ~/refusal; desk tasks block No";
    let shop = Shop::with_coders("check = 'true'", 1, script);
    let id = shop.add_task(&["Work"]);
    shop.wait_for_task(&id, "blocked");
    let refusal = read(shop.path("refusal"));
    assert_has(&refusal, "cannot speak as @human");
    assert!(!refusal.contains("DESK_SESSION_ID"), "{refusal}");
}

#[test]
#[ignore = "needs git"]
fn a_process_that_a_member_leaves_behind_ends_with_its_task() {
    for (number, is_confined) in [(1, true), (2, false)] {
        let mark = format!("left-by-{}-{number}", std::process::id());
        let script = format!(
            "echo work > $DESK_TASK.txt
            if [ $DESK_TASK = t1 ]; then
                setsid sh -c 'touch begun.log; until [ -e t2.txt ]; do sleep 0.01; done; echo late > late.txt' {mark} >/dev/null 2>&1 &
                until [ -e begun.log ]; do sleep 0.01; done
            fi
            desk tasks done Made"
        );
        let shop = if is_confined {
            with_confined_coder("check = 'true'", &script)
        } else {
            Shop::with_coders("check = 'true'", 1, &script)
        };
        shop.wait_for_task(&shop.add_task(&["First"]), "done");
        wait_until("its end", || processes_named(&shop, &mark) == 0);
        shop.wait_for_task(&shop.add_task(&["Second"]), "done");
        assert_eq!(
            shop.sh("git ls-tree --name-only team t1.txt t2.txt late.txt"),
            "t1.txt\nt2.txt"
        );
    }
}

#[test]
#[ignore = "needs git"]
fn a_request_that_nobody_answers_parks_its_task_once_and_costs_no_attempt() {
    let rules = json!([
        ["Deploy", [{"permit": call("1", "execute", json!({"command": "make deploy"}))}]],
        ["Write", [{"shell": "echo work > made; desk tasks done Made"}]],
    ]);
    let shop = Shop::scripted(json!({ "rules": rules }));
    shop.settings(json!({"permissionTimeout": 0.1}));
    let shop = shop.up(&format!(
        "check = 'true'\n{IDLE_TEAM}[agents.coder]\nprovider = 'scripted'"
    ));
    let parked = shop.add_task(&["Deploy"]);
    let task = shop.wait_for_task(&parked, "blocked");
    assert_eq!(task["attempts"], 0);
    assert_has(task["next"].as_str().unwrap(), "@human");

    shop.wait_for_task(&shop.add_task(&["Write"]), "done");
    let inbox = shop.inbox();
    assert_eq!(inbox.len(), 1, "{inbox:#?}");
    assert_has(&inbox[0].to_string(), "make deploy");
    let received = read(shop.worktree("coder").join("received.jsonl"));
    assert_eq!(received.matches("session/prompt").count(), 2);
}

#[test]
#[ignore = "needs git"]
fn a_teams_secret_is_masked_in_a_request_that_has_expired() {
    let request = call("1", "execute", json!({"command": "login made-up-secret"}));
    let shop = Shop::scripted(json!({"rules": [["Log in", [{"permit": request}]]]}));
    shop.settings(json!({"permissionTimeout": 0.1}));
    let shop = shop.up(&format!(
        "check = 'true'\nenv.KEY = 'made-up-secret'\n{IDLE_TEAM}[agents.coder]\nprovider = 'scripted'"
    ));
    shop.post(&["@coder Log in"]);
    assert_has(&shop.wait_for_item("expired").to_string(), "login ***");
}

#[test]
#[ignore = "needs tmux"]
fn the_inbox_shows_the_command_that_a_terminal_asks_about() {
    let desk = Desk::with_members(&[]);
    let tmux = Tmux::new(&desk);
    tmux.start_agent("pane");
    let _server = desk.serve();
    tmux.join("pane");
    let dialog =
        "Bash command\n  make deploy\nDo you want to proceed?\n❯ 1. Yes\n  2. No\nEsc to cancel";
    tmux.paint("pane", dialog);
    desk.post(&["@pane hello"]);
    wait_until("the command in the inbox", || {
        json!(desk.inbox()).to_string().contains("make deploy")
    });
}

#[test]
#[ignore = "needs git"]
fn the_values_of_a_copied_file_are_masked_in_a_checks_output() {
    let shop = Shop::of(Desk::new());
    shop.sh("echo .env >> .gitignore; echo KEY=made-up-secret > .env; echo true > check.sh");
    shop.commit("Add a check");
    let shop = shop.up(&format!(
        "check = 'sh check.sh'\ncopy = ['.env']\n{IDLE_TEAM}"
    ));
    shop.ok(&["members", "add", "ops", "x"]);
    shop.ok(&["members", "set", "ops", "lead", "--supervisor"]);
    let id = shop.begin("x", "echo 'cat .env; false' > check.sh");
    shop.done("x");
    shop.wait_for_story(&id, "KEY=***");
    assert_eq!(
        shop.shell("grep -rl made-up-secret .config/desk/channels")
            .stdout,
        ""
    );
}
