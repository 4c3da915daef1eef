//! The task board with no server: orders, refusals, and its log.

use std::collections::BTreeSet;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::support::{DESK, Desk, append, assert_has, read, wait_until};

const LOG: &str = "ops/_tasks.jsonl";

fn listed(desk: &Desk, args: &[&str]) -> Vec<String> {
    let tasks = desk.json(&[&["tasks", "list", "ops"], args].concat());
    tasks
        .iter()
        .map(|task| task["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_task_goes_from_open_to_done_and_its_thread_tells_the_story() {
    let desk = Desk::with_members(&["ci"]);
    assert_eq!(
        desk.add_task(&["Write", "the", "schema", "--brief", "Two tables."]),
        "t1"
    );
    assert_eq!(desk.add_task(&["--after", "t1", "Write the API"]), "t2");
    assert_eq!(listed(&desk, &["--ready"]), ["t1"]);
    assert_eq!(desk.task("t2")["next"], "it waits for t1");
    assert_eq!(desk.tasks("take", &["--as", "ci"]).ok(), "t1\n");
    assert_eq!(
        (
            listed(&desk, &["--mine", "--as", "ci"]),
            &desk.row("ci")["task"]
        ),
        (vec!["t1".into()], &json!("ops/t1"))
    );
    assert_eq!(
        desk.pipe(
            "It has\ntwo tables",
            &["tasks", "done", "ops", "--as", "ci"]
        )
        .ok(),
        "t1: done\n"
    );
    assert_eq!(
        (listed(&desk, &[]), listed(&desk, &["--ready"])),
        (vec!["t2".into()], vec!["t2".into()])
    );

    let task = desk.task("t1");
    let fields = [
        "channel", "title", "state", "holder", "after", "next", "attempts", "commit", "brief",
    ];
    assert_eq!(
        json!(fields.map(|field| task.get(field).unwrap())),
        json!([
            "ops",
            "Write the schema",
            "done",
            "ci",
            [],
            null,
            0,
            null,
            "Two tables."
        ])
    );
    let thread = desk.json(&["channels", "read", "ops", task["thread"].as_str().unwrap()]);
    let notes = Vec::from_iter(thread.iter().map(|note| note["body"].as_str().unwrap()));
    assert_eq!(
        notes,
        [
            "@ci has taken t1.",
            "@ci has done t1:\n\nIt has\ntwo tables"
        ]
    );
    assert_has(
        &desk.ok(&["channels", "search", "two tables"]),
        "Task t1, from @human",
    );
    assert_has(
        &desk.tasks("show", &["t1"]).ok(),
        "@ci has done t1:\n    It has\n    two tables",
    );
}

#[test]
fn of_eight_who_take_one_task_one_wins_and_the_rest_are_told_who() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let desk = Desk::with_members(&names);
    for _ in 0..100 {
        let id = desk.add_task(&["race"]);
        let outputs = thread::scope(|scope| {
            let (desk, id) = (&desk, &id);
            names
                .map(|name| scope.spawn(move || desk.tasks("take", &[id, "--as", name])))
                .map(|it| it.join().unwrap())
        });
        let winner = names[outputs.iter().position(|output| output.code == 0).unwrap()];
        let told = outputs
            .iter()
            .filter(|it| it.code == 5 && it.stderr.contains(&format!("held by @{winner}")));
        assert_eq!(told.count(), 7, "{outputs:#?}");
        desk.tasks("done", &["--as", winner, "won"]).ok();
    }
}

#[test]
fn a_hundred_adds_at_once_get_a_hundred_ids() {
    let desk = Desk::with_members(&[]);
    let ids = thread::scope(|scope| {
        let adds =
            Vec::from_iter((0..100).map(|_| scope.spawn(|| desk.add_task(&["one of many"]))));
        BTreeSet::from_iter(adds.into_iter().map(|add| add.join().unwrap()))
    });
    assert_eq!(
        ids,
        BTreeSet::from_iter((1..=100).map(|number| format!("t{number}")))
    );
    assert_eq!(desk.task_states().len(), 100);
}

#[test]
fn what_is_refused_names_its_cause_and_changes_nothing() {
    let desk = Desk::with_members(&["a", "b"]);
    for args in [
        &["one"][..],
        &["two", "--after", "t1"],
        &["three", "--after", "t2"],
        &["four", "--key", "k"],
        &["five", "--for", "b"],
    ] {
        desk.add_task(args);
    }
    desk.tasks("take", &["t4", "--as", "a"]).ok();
    desk.tasks("done", &["--as", "a", "ok"]).ok();
    desk.tasks("take", &["t1", "--as", "b"]).ok();
    desk.tasks("set", &["t1", "--release"]).ok();
    desk.tasks("take", &["t1", "--as", "a"]).ok();
    let (before, long) = (desk.snapshot(), "x".repeat(16 * 1024));
    for (verb, args, code, cause) in [
        ("show", &["t9"][..], 1, "no task t9 in #ops"),
        ("show", &["9"], 2, "ids look like t1"),
        ("add", &["six", "--after", "t9"], 1, "no task t9"),
        (
            "add",
            &["six", "--for", "nobody"],
            1,
            "@nobody is not a member",
        ),
        (
            "add",
            &["six", "--for", "a", "--review", "a"],
            1,
            "its own work",
        ),
        (
            "add",
            &["six", "--key", "k"],
            5,
            "belongs to another task, t4",
        ),
        (
            "add",
            &["six", "--paths", "../up"],
            2,
            "not a path inside the project",
        ),
        ("add", &["six", "--brief", &long], 1, "16 KiB"),
        ("add", &["six <!-- END_TURN -->"], 1, "end marker"),
        ("add", &[" "], 1, "a title has"),
        ("set", &["t1", "--after", "t3"], 1, "cycle"),
        ("set", &["t1", "--after", "t1"], 1, "cycle"),
        ("set", &["t4", "--cancel"], 5, "t4 is done"),
        (
            "set",
            &["t2", "--cancel", "--as", "b"],
            1,
            "only its author",
        ),
        ("take", &["t2", "--as", "b"], 5, "it comes after t1"),
        ("take", &["t4", "--as", "b"], 5, "t4 is done"),
        ("take", &["t5"], 5, "t5 is for @b"),
        ("take", &[], 5, "no task is ready for you"),
        ("done", &["t1", "--as", "b", "late"], 5, "t1 is held by @a"),
        ("done", &["--as", "b", "late"], 5, "works on no task"),
        (
            "done",
            &["t1", "--claim", "1", "--as", "a", "late"],
            5,
            "stale",
        ),
        ("done", &["t4", "--as", "a", "again"], 5, "t4 is done"),
        ("review", &["t1", "--approve"], 5, "nothing to review"),
    ] {
        desk.tasks(verb, args).fails(code, cause);
    }
    assert_eq!(desk.add_task(&["four", "--key", "k"]), "t4");
    assert!(desk.snapshot() == before);
}

#[test]
fn tasks_are_taken_by_priority_one_at_a_time_and_never_with_overlapping_paths() {
    let desk = Desk::with_members(&["a", "b"]);
    desk.add_task(&["low", "--priority", "-1"]);
    desk.add_task(&["api", "--paths", "./src/api/"]);
    desk.add_task(&["all", "--paths", "src", "--priority", "2"]);
    assert_eq!(listed(&desk, &["--ready"]), ["t3", "t2", "t1"]);
    assert_eq!(desk.tasks("take", &["--as", "a"]).ok(), "t3\n");
    desk.tasks("take", &["--as", "a"])
        .fails(5, "one task at a time");
    desk.tasks("take", &["t2", "--as", "b"]).fails(5, "overlap");
    assert_eq!(desk.tasks("take", &["--as", "b"]).ok(), "t1\n");
}

#[test]
fn a_cancelled_dependency_sends_the_dependent_to_its_author() {
    let desk = Desk::with_members(&[]);
    desk.add_task(&["first"]);
    desk.add_task(&["second", "--after", "t1"]);
    desk.tasks("set", &["t1", "--cancel"]).ok();
    let item = desk.inbox().remove(0);
    assert_eq!(item["tasks"], json!(["t2"]));
    assert_has(item["text"].as_str().unwrap(), "t1, which is cancelled");
    desk.tasks("wait", &[])
        .fails(6, "only a person can move t2");
    desk.tasks("set", &["t1", "--reopen"]).ok();
    assert_eq!(desk.task_states(), ["open", "open"]);
    desk.tasks("set", &["t1", "--cancel"]).ok();
    desk.shell(item["command"].as_str().unwrap()).ok();
    assert_eq!(listed(&desk, &["--ready"]), ["t2"]);
}

#[test]
fn only_a_reply_by_one_who_was_asked_or_by_a_person_resumes_a_blocked_task() {
    let desk = Desk::with_members(&["a", "b", "c"]);
    desk.add_task(&["pick a database"]);
    desk.tasks("take", &["--as", "a"]).ok();
    desk.reply_to_task("t1", "b", "too early");
    assert_has(
        &desk.tasks("block", &["--as", "a", "@b which one?"]).ok(),
        "t1: blocked; next, @b replies",
    );
    desk.reply_to_task("t1", "c", "not asked");
    assert_eq!(desk.task_states(), ["blocked"]);
    desk.reply_to_task("t1", "b", "SQLite");
    assert_eq!(desk.task("t1")["next"], "@a finishes it");

    desk.tasks("block", &["--as", "a", "and the version?"]).ok();
    let item = desk.inbox().remove(0);
    assert_has(
        item["text"].as_str().unwrap(),
        "@human replies: and the version?",
    );
    desk.shell(item["command"].as_str().unwrap()).ok();
    assert_eq!(desk.inbox(), [Value::Null; 0]);
    desk.tasks("done", &["--claim", "1", "--as", "a", "SQLite 3"])
        .ok();
}

#[test]
fn a_review_sends_a_task_back_or_makes_it_done() {
    let desk = Desk::with_members(&["a", "b", "c"]);
    desk.add_task(&["risky", "--review", "b"]);
    desk.tasks("take", &["t1", "--as", "b"])
        .fails(5, "you are to review t1");
    desk.tasks("take", &["--as", "a"]).ok();
    for (verdict, code, state) in [
        (&["--reject", "no", "tests"][..], 6, "working"),
        (&["--approve"], 0, "done"),
    ] {
        let done = desk.background(
            DESK,
            &["tasks", "done", "ops", "--wait", "--as", "a", "ready"],
        );
        desk.wait_for_task("t1", "review");
        desk.tasks("review", &["t1", "--approve", "--as", "c"])
            .fails(1, "only @b or a person");
        desk.tasks("review", &[&["t1", "--as", "b"], verdict].concat())
            .ok();
        assert_eq!(
            (done.finish().code, &desk.task("t1")["state"]),
            (code, &json!(state))
        );
    }
    assert_eq!(desk.task("t1")["attempts"], 1);
}

#[test]
fn a_script_takes_the_task_that_has_come_back_to_it_once() {
    let desk = Desk::with_members(&["ci"]);
    (0..2).for_each(|_| drop(desk.add_task(&["a part"])));
    let take = || desk.tasks("take", &["--as", "ci"]);
    assert_eq!(take().ok(), "t1\n");
    desk.tasks("block", &["--as", "ci", "which one?"]).ok();
    desk.tasks("block", &["--as", "ci", "t1", "well?"])
        .fails(5, "t1 is blocked: which one?");
    let thread = desk.task("t1")["thread"].as_str().unwrap().to_owned();
    assert_eq!(
        desk.run(&["channels", "post", "ops", "--thread", &thread, "that"])
            .stderr,
        ""
    );
    assert_eq!(take().ok(), "t1\n");
    take().fails(5, "t1 is held by @ci");
    desk.tasks("add", &["next", "--after", "t1", "t2"])
        .fails(2, "t2 would be a word of the title");
    desk.tasks("add", &["next", "--paths", "src/*"])
        .fails(2, "is a pattern");
}

#[test]
fn waiting_ends_when_all_is_finished_or_the_time_is_up() {
    let desk = Desk::with_members(&["a"]);
    desk.tasks("wait", &[]).ok();
    desk.add_task(&["slow"]);
    desk.add_task(&["unwanted"]);
    desk.tasks("take", &["--as", "a"]).ok();
    desk.tasks("wait", &["--timeout", "0.1"])
        .fails(3, "t1, t2 unfinished");
    let waiting = desk.background(DESK, &["tasks", "wait", "ops", "t1", "t2"]);
    wait_until("the wait", || waiting.stderr().contains("no server"));
    desk.tasks("set", &["t2", "--cancel"]).ok();
    desk.tasks("done", &["--as", "a", "at last"]).ok();
    assert_eq!(waiting.finish().ok(), "t1: done\nt2: cancelled\n");
}

#[test]
fn a_task_whose_holder_has_left_or_is_muted_can_be_taken() {
    for verb in ["remove", "mute"] {
        let desk = Desk::with_members(&["a", "b"]);
        desk.add_task(&["orphan"]);
        desk.tasks("take", &["--as", "a"]).ok();
        desk.ok(&["members", verb, "ops", "a"]);
        assert_eq!(desk.tasks("take", &["--as", "b"]).ok(), "t1\n");
        assert_eq!(desk.task("t1")["attempts"], 0);
    }
}

#[test]
fn agents_add_fifty_tasks_for_each_request_of_a_person() {
    let desk = Desk::with_recorders(&["lead"]);
    desk.post(&["@lead go"]);
    for _ in 0..2 {
        (0..50).for_each(|_| drop(desk.add_task(&["--as", "lead", "a part"])));
        desk.tasks("add", &["--as", "lead", "one more"])
            .fails(1, "50 tasks");
        desk.post(&["@lead go on"]);
    }
}

#[test]
fn a_torn_log_loses_no_earlier_event_and_a_killed_writer_no_note() {
    let desk = Desk::with_members(&["a"]);
    desk.add_task(&["first"]);
    let root = read(desk.file("ops/root.md"));
    desk.add_task(&["second"]);
    desk.write(desk.file("ops/root.md"), root);
    append(&desk.file(LOG), r#"{"version":1,"number":3,"id":"msg-2"#);
    assert_eq!(desk.task_states(), ["open", "open"]);
    assert_eq!(desk.add_task(&["third"]), "t3");
    assert_eq!(
        desk.ok(&["channels", "read", "ops"])
            .matches("Task t")
            .count(),
        3
    );
    assert_eq!(
        read(desk.file(LOG))
            .lines()
            .flat_map(serde_json::from_str::<Value>)
            .count(),
        3
    );
}

#[test]
fn a_log_as_an_editor_saves_it_is_the_same_board() {
    let desk = Desk::with_members(&[]);
    desk.add_task(&["first"]);
    desk.add_task(&["second"]);
    let saved = format!(
        "\u{feff}{}",
        read(desk.file(LOG)).trim_end().replace('\n', "\r\n\r\n")
    );
    desk.write(desk.file(LOG), saved);
    assert_eq!(
        (desk.add_task(&["third"]), desk.task_states().len()),
        ("t3".into(), 3)
    );
    assert_eq!(desk.task("t1")["title"], "first");
}

#[test]
fn a_damaged_log_holds_only_its_own_board_and_is_left_for_mending() {
    let desk = Desk::with_members(&[]);
    desk.ok(&["channels", "create", "other"]);
    (0..60).for_each(|_| drop(desk.add_task(&["one of many"])));
    let sound = read(desk.file(LOG));
    for (from, to, cause) in [
        (r#""number":3,"#, "oops", "line 3"),
        (
            r#"{"version":1,"number":3,"#,
            r#"{"version":20,"number":3,"#,
            "newer desk",
        ),
    ] {
        let damaged = sound.replace(from, to);
        desk.write(desk.file(LOG), &damaged);
        let list = desk.tasks("list", &[]);
        assert_eq!(
            (list.stdout.lines().count(), list.stderr.contains(cause)),
            (2, true),
            "{list:?}"
        );
        desk.tasks("add", &["more"]).fails(1, cause);
        assert_has(desk.inbox()[0]["text"].as_str().unwrap(), cause);
        desk.drain();
        assert_eq!(read(desk.file(LOG)), damaged);
    }
    desk.post(&["posting goes on"]);
    assert_eq!(desk.ok(&["tasks", "add", "other", "unharmed"]), "t1\n");
    desk.write(desk.file(LOG), sound);
    assert_eq!(desk.add_task(&["mended"]), "t61");
}

#[test]
fn the_snapshot_changes_no_answer() {
    let desk = Desk::with_members(&["a"]);
    for number in 1..=40 {
        let after = format!("t{}", number / 2);
        desk.add_task(
            &[
                &["part", "--key", &number.to_string()][..],
                &["--after", &after][..2 * usize::from(number > 1)],
            ]
            .concat(),
        );
        if number % 2 == 0 {
            desk.tasks("take", &["--as", "a"]).ok();
            desk.tasks("done", &["--as", "a", "ok"]).ok();
        }
    }
    let (snapshot, list) = (desk.file("ops/_cache/tasks.v1"), || {
        desk.json(&["tasks", "list", "ops", "--all"])
    });
    let cached = list();
    fs::remove_file(&snapshot).unwrap();
    assert_eq!(list(), cached);
    let whole = fs::read(&snapshot).unwrap();
    let mut flipped = whole.clone();
    *flipped.iter_mut().rfind(|byte| **byte == b'p').unwrap() = b'q';
    for damaged in [&whole[..whole.len() / 2], b"junk", &flipped] {
        fs::write(&snapshot, damaged).unwrap();
        assert_eq!(list(), cached);
    }
    assert_eq!(desk.add_task(&["part", "--key", "7"]), "t7");
}

#[test]
fn the_graph_draws_each_task_under_the_last_that_it_comes_after() {
    let desk = Desk::with_members(&[]);
    for args in [
        &["Schema"][..],
        &["API", "--after", "t1"],
        &["Page", "--after", "t1"],
        &["Docs", "--after", "t2,t3"],
        &["Logo \x1b]0;x"],
    ] {
        desk.add_task(args);
    }
    let drawn = "#ops\n├─ t1 Schema (open)\n│  ├─ t2 API (open)\n│  └─ t3 Page (open)\n│     └─ t4 Docs (open, after t2)\n└─ t5 Logo ␛]0;x (open)\n";
    assert_eq!(desk.tasks("list", &["--graph"]).ok(), drawn);
}

#[test]
fn ids_are_completed() {
    let desk = Desk::with_members(&[]);
    desk.add_task(&["Write the schema"]);
    let offered = desk.run_with(
        &[("DESK_COMPLETE", "fish")],
        &["--", "desk", "tasks", "take", "ops", "t"],
    );
    assert_eq!(offered.ok(), "t1\tWrite the schema\n");
}

#[test]
fn text_that_is_edited_out_or_deleted_leaves_the_board_too() {
    let desk = Desk::with_members(&["x"]);
    let has = |word: &str| desk.shell(&format!("grep -rq {word} .config/desk")).code == 0;
    let id_of = |word| {
        desk.json(&["channels", "search", word])[0]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let change = |verb, word, more: &[&str]| {
        desk.ok(&[&["channels", verb, "ops", "--message", &id_of(word)], more].concat());
        assert!(!has(word), "{word}");
    };
    let id = desk.add_task(&["Deploy", "--brief", "with first-key"]);
    for order in [&["take"][..], &["block", "second-key?"]] {
        desk.tasks(order[0], &[&order[1..], &["--as", "x"]].concat())
            .ok();
    }
    desk.reply_to_task(&id, "human", "use third-key");
    desk.tasks("done", &["--as", "x", "used fourth-key"]).ok();
    // So many events leave a snapshot, which has the summary too.
    (0..50).for_each(|_| drop(desk.add_task(&["Other"])));
    assert!(desk.file("ops/_cache/tasks.v1").exists());

    change("edit", "first-key", &["Deploy\n\nwith fifth-key"]);
    change("delete", "third-key", &[]);
    change("edit", "fourth-key", &["@x has done t1:\n\nused a key"]);
    let task = desk.task(&id);
    assert_eq!(
        [&task["brief"], &task["summary"]],
        ["with fifth-key", "used a key"]
    );
    change("delete", "fifth-key", &["--yes"]);
    assert!(!has("second-key"));
    let task = desk.task(&id);
    assert_eq!(
        [&task["brief"], &task["summary"], &task["state"]],
        ["", "(deleted)", "done"]
    );
}

#[test]
fn an_answer_stays_when_the_same_words_are_deleted_elsewhere() {
    let desk = Desk::with_members(&["x"]);
    let id = desk.add_task(&["Deploy"]);
    desk.tasks("take", &["--as", "x"]).ok();
    desk.tasks("block", &["--as", "x", "May I?"]).ok();
    desk.reply_to_task(&id, "human", "yes");
    desk.tasks("set", &[&id, "--priority", "1"]).ok();
    let other = desk.post(&["--thread", &desk.post(&["Lunch?"]), "yes"]);
    desk.ok(&["channels", "delete", "ops", "--message", &other]);
    assert_has(
        desk.task(&id)["setback"].as_str().unwrap(),
        "@human replied: yes",
    );
}
