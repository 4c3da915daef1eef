//! Homes that releases wrote, from `tests/homes`. Each must open whole and carry on its work.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::scripted::{self, lines};
use crate::support::tmux::Tmux;
use crate::support::{Desk, assert_has, read, wait_until};

/// The user's folder and the broker's address when the home was recorded.
const RECORDED_ROOT: &str = "/tmp/recorded-home";
const RECORDED_BROKER: &str = "nats://127.0.0.1:14222";

const FIRST: &str = "0.1.0";
const SECOND: &str = "0.2.0";

fn recorded(release: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/homes")
        .join(release)
        .join(name)
}

fn copy(from: &Path, to: &Path, relocate: &dyn Fn(&str) -> String) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let (path, target) = (entry.path(), to.join(entry.file_name()));
        if path.is_dir() {
            copy(&path, &target, relocate);
            continue;
        }
        let bytes = fs::read(&path).unwrap();
        let bytes = str::from_utf8(&bytes).map_or(bytes.clone(), |text| relocate(text).into());
        fs::write(target, bytes).unwrap();
    }
}

fn restore(release: &str, broker: &str) -> Desk {
    let desk = Desk::new();
    let root = desk.path("work").parent().unwrap().display().to_string();
    let relocate = |text: &str| {
        text.replace(RECORDED_ROOT, &root)
            .replace(RECORDED_BROKER, broker)
    };
    copy(&recorded(release, "home"), &desk.home(), &relocate);
    for folder in read(recorded(release, "empty-folders")).lines() {
        fs::create_dir_all(desk.home().join(folder)).unwrap();
    }
    // The copy of a changed file is named by a hash of its path.
    let key = |root: &str| {
        let digest = desk::protocol::text::digest(format!("{root}/work/notes.txt").as_bytes());
        format!("{digest:016x}")
    };
    let (old, new) = (key(RECORDED_ROOT), key(&root));
    let rename = format!("for it in {old}*; do mv $it {new}${{it#{old}}}; done");
    desk.shell(&format!(
        "cd .config/desk/agents/coder-*/2/files && {rename}"
    ))
    .ok();
    desk.write(desk.path("work/notes.txt"), "after\n");
    desk.script(json!({"rules": [["", [{"say": "finished"}]]]}));
    fs::create_dir(desk.path("bin")).unwrap();
    std::os::unix::fs::symlink(scripted::program(), desk.path("bin/scripted-agent")).unwrap();
    desk
}

fn field(rows: &[Value], name: &str) -> Vec<String> {
    rows.iter()
        .map(|row| row[name].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn everything_in_a_released_home_can_be_read() {
    [FIRST, SECOND].into_iter().for_each(read_everything);
}

fn read_everything(release: &str) {
    let desk = restore(release, RECORDED_BROKER);
    for channel in ["ops", "site", "wide"] {
        let now = lines(&desk.ok(&["channels", "export", channel, "--format", "jsonl"]));
        let then = lines(&read(recorded(release, &format!("{channel}.jsonl"))));
        for name in ["id", "file", "author", "timestamp", "body"] {
            assert_eq!(field(&now, name), field(&then, name));
        }
    }
    let parent = field(&desk.json(&["channels", "search", "build is red"]), "id").remove(0);
    let retry = ["--as", "ci", "--key", "build-1", "@human the build is red"];
    assert_eq!(desk.post(&retry), parent);
    assert_has(&desk.ok(&["channels", "react", "ops", &parent]), "ack");
    assert_has(&desk.ok(&["channels", "star"]), "Look again");
    assert_eq!(desk.messages(&["--view", "from-ci"]).len(), 4);
    assert_eq!(desk.bodies(&["--unread"]), ["@alpha may I retry?"]);
    assert_eq!(read(desk.file("ops/_files/build.log")), "line 40 fails\n");
    let channels = desk.json(&["channels", "list"]);
    assert_eq!(channels[0]["loopLimit"], 40);
    assert_eq!(
        channels.iter().find(|it| it["channel"] == "site").unwrap()["budgetTokens"],
        100_000
    );

    let mut sessions = desk.json(&["sessions", "list"]);
    sessions.retain(|session| !session["dir"].to_string().contains("shop.desk"));
    let transports = [
        "exec", "acp", "claude", "acp", "codex", "exec", "codex", "tmux",
    ];
    assert_eq!(field(&sessions, "transport"), transports);
    assert_eq!(desk.json(&["engine", "queue", "resting"]).len(), 51);
    assert_eq!(field(&desk.json(&["token", "list"]), "member"), ["ci"]);
    let draft = desk::store::DraftTarget::Conversation(desk::protocol::Conversation::root(
        &"ops".parse().unwrap(),
    ));
    let home = desk::store::Home::new(&desk.home(), std::sync::Arc::new(|_| ())).unwrap();
    assert_eq!(home.draft(&draft).unwrap(), "an unsent draft");

    let first = desk
        .ta(&["agent", "export", "coder", "--conversation", "1"])
        .ok();
    assert_has(&first, "echo: first conversation");
    assert_has(&desk.transcript("coder"), "a finished round");
    assert_eq!(
        desk.ta_json(&["agent", "show", "coder"])[0]["trusted"],
        release == FIRST
    );
    assert_has(&desk.transcript("gone"), "echo: last words");
    assert_has(
        &desk.ta(&["agent", "changes", "coder"]).ok(),
        "-before\n+after\n",
    );
    assert_has(&desk.ta(&["models", "scripted"]).ok(), "large");
    assert!(
        desk.snapshot()
            .keys()
            .all(|path| !path.to_string_lossy().contains("damaged"))
    );
}

#[test]
fn a_released_team_has_its_board_and_lands_what_was_approved() {
    let desk = restore(SECOND, RECORDED_BROKER);
    fs::remove_dir_all(desk.home().join("state/fleet")).unwrap();
    let then = lines(&read(recorded(SECOND, "tasks.jsonl")));
    let now = desk.json(&["tasks", "list", "shop", "--all"]);
    assert_eq!(field(&now, "state"), ["done", "landing", "open"]);
    for name in ["id", "title", "thread", "since"] {
        assert_eq!(field(&now, name), field(&then, name));
    }

    let bundle = recorded(SECOND, "shop.bundle");
    let clone = format!("git clone -q --mirror '{}' shop/.git", bundle.display());
    desk.shell(&format!(
        "{clone} && cd shop && git config core.bare false && git reset -q --hard"
    ))
    .ok();
    let _server = desk.serve();
    desk.shell("cd shop && desk up && desk tasks wait t2").ok();
    let landed = desk.shell("git -C shop log --format=%s team").ok();
    assert_eq!(landed, "Made Approved\nMade Landed\nStart\n");
}

/// A user's folder with a team that was up, its repository `shop` and its linked worktrees.
fn restore_team(release: &str) -> Desk {
    let desk = Desk::new();
    let archive = recorded(release, "team.tar.gz");
    desk.shell(&format!("tar -xzof '{}'", archive.display()))
        .ok();
    let root = desk.path("shop").parent().unwrap().display().to_string();
    for file in desk
        .shell(&format!("grep -rlI {RECORDED_ROOT} ."))
        .ok()
        .lines()
    {
        let path = desk.path(file);
        fs::write(&path, read(&path).replace(RECORDED_ROOT, &root)).unwrap();
    }
    desk
}

/// Runs a script in a folder of the test's, and returns what it prints.
#[track_caller]
fn sh_in(desk: &Desk, dir: &str, script: &str) -> String {
    desk.shell(&format!("set -e; cd {dir}; {script}")).ok()
}

/// What git and the disk say of the half-done work of t3.
fn half_done_work(desk: &Desk) -> String {
    let git = "git status --porcelain --branch --ignored; git log --format='%H %s'";
    sh_in(
        desk,
        "shop.desk/hand",
        &format!("{git}; cat edited notes.log .env"),
    )
}

#[track_caller]
fn assert_team_carries_on(desk: &Desk, half_done: &str) {
    let states = field(&desk.json(&["tasks", "list", "shop", "--all"]), "state");
    assert_eq!(states, ["done", "review", "working"]);
    assert_eq!(half_done_work(desk), half_done);

    sh_in(
        desk,
        "shop",
        "desk tasks review t2 --approve; desk tasks wait t2",
    );
    sh_in(
        desk,
        "shop.desk/hand",
        "desk tasks done --as hand 'Made the rest'",
    );
    wait_until("the review", || {
        desk.json(&["tasks", "show", "shop", "t3"])[0]["state"] == "review"
    });
    sh_in(
        desk,
        "shop",
        "desk tasks review t3 --approve; desk tasks wait t3",
    );
    assert_eq!(
        sh_in(desk, "shop", "git log --format=%s team"),
        "Made the rest\nMade reviewed\nMade landed\nStart\n"
    );
    assert_eq!(
        sh_in(desk, "shop", "git diff --name-status team~ team"),
        "A\tcommitted\nM\tedited\nA\tforced.log\nD\tremoved\nA\tstaged\nA\tuntracked\n"
    );
    assert_eq!(read(desk.path("shop.desk/hand/notes.log")), "precious\n");
    assert_eq!(
        sh_in(
            desk,
            "shop",
            "git fsck --no-dangling; git status --porcelain"
        ),
        ""
    );
    assert!(
        desk.snapshot()
            .keys()
            .all(|path| !path.to_string_lossy().contains("damaged"))
    );
}

#[test]
#[ignore = "needs tmux"]
fn a_released_team_keeps_all_the_work_in_its_linked_worktrees() {
    let desk = restore_team(SECOND);
    let _tmux = Tmux::default_of(&desk);
    let half_done = half_done_work(&desk);
    assert_has(&half_done, "My own commit");
    let _server = desk.serve();
    sh_in(&desk, "shop", "desk up");
    assert_eq!(sh_in(&desk, "shop", "git worktree list").lines().count(), 1);
    assert_eq!(
        sh_in(&desk, "shop", "git branch --format='%(refname:short)'"),
        "main\nteam\n"
    );
    desk.wait_for_state("pane", "ready", 0);
    assert_team_carries_on(&desk, &half_done);
}

#[test]
#[ignore = "needs tmux"]
fn a_released_team_carries_on_under_a_new_server_before_any_up() {
    let desk = restore_team(SECOND);
    let _tmux = Tmux::default_of(&desk);
    let half_done = half_done_work(&desk);
    let _server = desk.serve();
    assert_team_carries_on(&desk, &half_done);
}

#[test]
#[ignore = "needs tmux"]
fn a_linked_worktree_with_a_split_index_keeps_what_was_staged() {
    let desk = restore_team(SECOND);
    let _tmux = Tmux::default_of(&desk);
    sh_in(
        &desk,
        "shop.desk/hand",
        "git config core.splitIndex true; git update-index --split-index",
    );
    let half_done = half_done_work(&desk);
    let _server = desk.serve();
    sh_in(&desk, "shop", "desk up");
    assert_team_carries_on(&desk, &half_done);
}

#[test]
#[ignore = "needs tmux"]
fn a_released_team_whose_repository_has_moved_keeps_its_work() {
    let desk = restore_team(SECOND);
    let _tmux = Tmux::default_of(&desk);
    let half_done = half_done_work(&desk);
    desk.shell("mv shop store").ok();
    let _server = desk.serve();
    sh_in(&desk, "store", "desk up --yes");
    assert_eq!(half_done_work(&desk), half_done);
}

#[test]
#[ignore = "needs tmux"]
fn a_released_team_that_is_first_brought_down_keeps_its_work() {
    let desk = restore_team(SECOND);
    let _tmux = Tmux::default_of(&desk);
    let _server = desk.serve();
    sh_in(&desk, "shop", "desk down --remove");
    let kept = "$(git for-each-ref --format='%(refname)' 'refs/desk/shop/t3-*')";
    assert_eq!(
        sh_in(&desk, "shop", &format!("git diff --name-only team {kept}")),
        "committed\nedited\nforced.log\nremoved\nstaged\nuntracked\n"
    );
    assert_eq!(
        read(desk.path("shop.desk/hand.kept-1/notes.log")),
        "precious\n"
    );
    assert_eq!(sh_in(&desk, "shop", "git worktree list").lines().count(), 1);
}

/// Changes a file as the release would have, had it been used otherwise.
fn amend(path: PathBuf, change: impl FnOnce(&mut Value)) {
    let mut value: Value = serde_json::from_str(&read(&path)).unwrap();
    change(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

#[test]
fn a_released_homes_hold_and_spending_carry_over() {
    let desk = restore(FIRST, RECORDED_BROKER);
    fs::remove_dir_all(desk.home().join("state/fleet")).unwrap();
    let today = desk.shell("date +%F").ok().trim().to_owned();
    amend(desk.home().join("state/rounds/site.json"), |rounds| {
        (rounds["loopedAt"], rounds["spent"]) = (json!(30), json!([today, 110]));
    });
    let answers = || {
        desk.ok(&["channels", "read", "site"])
            .matches("\nfinished")
            .count()
    };
    desk.drain();
    desk.drain();
    let holds = Vec::from_iter(
        desk.inbox()
            .into_iter()
            .filter(|item| item["kind"] == "hold"),
    );
    assert_eq!((answers(), holds.len()), (0, 3));
    assert!(!desk.home().join("state/rounds/site.json").exists());
    let usage = desk.json(&["usage"]);
    assert_eq!(
        usage.iter().find(|row| row["name"] == "site").unwrap()["tokens"],
        110
    );

    desk.ok(&["channels", "continue", "site"]);
    wait_until("the held jobs", || answers() == 3);
}

#[test]
fn a_released_limit_of_no_hops_does_not_become_no_limit() {
    let desk = restore(FIRST, RECORDED_BROKER);
    fs::remove_dir_all(desk.home().join("state/fleet")).unwrap();
    amend(desk.file("site/_channel.json"), |channel| {
        channel["limits"]["maxHops"] = json!(0)
    });
    assert_eq!(desk.json(&["channels", "list"])[1]["maxHops"], 1);
    desk.ok(&["channels", "set", "site", "--max-hops", "0"]);
    assert_eq!(desk.json(&["channels", "list"])[1]["maxHops"], 0);
}

#[test]
fn the_answer_to_a_key_whose_round_the_release_forgot_is_found() {
    let desk = Desk::with_team(&["a"], json!([]));
    let ask = || {
        desk.json(&["channels", "ask", "ops", "--key", "k", "@a once"])
            .remove(0)
    };
    let server = desk.serve();
    let answer = ask();
    server.stop();
    desk.sql("DELETE FROM wakes; DELETE FROM posts");
    let question = field(&desk.json(&["channels", "search", "once"]), "id")
        .pop()
        .unwrap();
    let kept = json!({"version": 1, "answers": {"a": answer["id"]}});
    desk.write(
        desk.file(&format!("ops/_keys/{question}.json")),
        kept.to_string(),
    );
    let _server = desk.serve();
    assert_eq!((ask(), desk.agent_prompts().len()), (answer, 1));
}

#[test]
#[cfg(feature = "nats")]
#[ignore = "needs nats-server"]
fn a_server_carries_on_the_work_in_a_released_home() {
    [FIRST, SECOND].into_iter().for_each(carry_on);
}

#[cfg(feature = "nats")]
fn carry_on(release: &str) {
    use crate::fleets::restart;

    let broker = crate::support::nats::Broker::start(&[]);
    let desk = restore(release, &broker.url());
    let server = restart(&desk);

    let told = |name: &str| read(desk.path(&format!("{name}.log")));
    let pending = ["notice", "unseen"].map(|name| read(recorded(release, name)).trim().to_owned());
    wait_until("the pending notices", || {
        pending.iter().all(|id| told("alpha").contains(id))
    });
    assert_has(&told("alpha"), "3 messages");
    assert!(!told("alpha").contains("You have joined"));
    assert_eq!(
        desk.wait_for_state("resting", "paused", 55)["reason"],
        "at lunch"
    );
    desk.ok(&["engine", "resume", "resting"]);
    wait_until("the backlog", || told("resting").contains("55 messages"));

    for agent in ["coder", "careful"] {
        desk.wait_for_state(agent, "ready", 0);
    }
    let mut answers = desk.json(&["channels", "read", "site"]);
    answers.retain(|message| message["body"] == "finished");
    let mut authors = field(&answers, "author");
    authors.sort();
    assert_eq!(authors, ["careful", "coder", "coder"]);
    assert_eq!(
        desk.received("session/resume").len(),
        1,
        "coder keeps its conversation"
    );

    let token = read(recorded(release, "token"));
    let remote = [("DESK_API", &*server.url()), ("DESK_TOKEN", token.trim())];
    desk.run_with(&remote, &["channels", "post", "ops", "@human by token"])
        .ok();
    assert_eq!(desk.messages(&["--last", "1"])[0]["author"], "ci");

    let other = Desk::new();
    let _other = other.serve_with(&["--port", "0", "--nats", &broker.url(), "--share", "wide"]);
    wait_until("the shared channel", || {
        let wide = other.run(&["channels", "read", "wide"]).stdout;
        wide.contains("edited while cut off") && wide.contains("not sent yet")
    });
}
