//! The landing queue, with real git.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::kills::serve_again;
use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::{DESK, append, assert_has, read, wait_until};

const GREEN: &str = "check = 'true'";

/// Fails if there is a file called `red`. Counts its runs, and waits while `~/out/hold` is there.
const GATED: &str =
    "check = 'echo >> ~/out/runs; while [ -e ~/out/hold ]; do sleep 0.02; done; ! ls red'";

fn runs(shop: &Shop) -> Vec<String> {
    read(shop.path("out/runs"))
        .lines()
        .map(Into::into)
        .collect()
}

fn open_gate(shop: &Shop) {
    std::fs::remove_file(shop.path("out/hold")).unwrap();
}

#[test]
fn a_script_takes_a_task_and_its_edits_land_as_one_commit() {
    let shop = Shop::with(GREEN);
    assert_eq!(shop.sh("desk tasks add Count to six"), "t1");
    assert_eq!(
        shop.sh("desk tasks take --as x"),
        format!("t1\t{}", shop.worktree("x").display())
    );
    assert_eq!(shop.work("x", "git branch --show-current"), "desk/ops/t1");
    shop.work("x", "echo 6 >> a.txt; git -c user.name=x -c user.email=x@x commit -qam own; rm b.txt; echo new > 'c d.txt'; echo no > x.log");
    assert_eq!(
        shop.work("x", "desk tasks done --as x --wait Count further"),
        "t1: done"
    );
    assert_eq!(
        shop.sh("git log -1 --format='%an%n%B' team"),
        "x\nCount further\n\nTask: ops/t1"
    );
    assert_eq!(
        shop.sh("git diff --name-status main team"),
        "M\ta.txt\nD\tb.txt\nA\tc d.txt"
    );
    assert_eq!(shop.task("t1")["commit"], shop.sh("git rev-parse team"));
    assert_eq!(
        shop.sh("desk tasks show t1 --diff"),
        shop.sh("git diff main team")
    );
    assert_has(&shop.story("t1"), "t1 has landed on team");
    wait_until("the tidying", || {
        shop.sh("git for-each-ref --format='%(refname)'") == "refs/heads/main\nrefs/heads/team"
    });
    assert_eq!(shop.inbox().len(), 0);
}

#[test]
fn an_agent_that_never_runs_git_lands_after_a_conflict_and_no_side_is_picked() {
    let script = r#"
        if grep -q '^<<<<<<<' a.txt; then cp a.txt ~/marked; perl -ni -e 'print unless /^[<=>]{7}/' a.txt
        else perl -pi -e '$_ .= "$ENV{DESK_TASK}\n" if $. == 3' a.txt; touch ~/$DESK_TASK.began $DESK_TASK.new; fi
        until [ -e ~/t1.began ] && [ -e ~/t2.began ]; do sleep 0.02; done
        desk tasks done $DESK_TASK $DESK_TASK"#;
    let shop = Shop::with_coders(GREEN, 2, script);
    (0..2).for_each(|_| drop(shop.add_task(&["Insert a line"])));
    shop.tasks("wait", &[]).ok();
    let [first, second] = <[String; 2]>::try_from(shop.landed()).unwrap();
    assert_eq!(
        shop.sh("git show team:a.txt"),
        format!("1\n2\n3\n{first}\n{second}\n4\n5")
    );
    assert_eq!(shop.sh("git ls-tree --name-only team | grep -c new"), "2");
    assert_has(
        &read(shop.path("marked")),
        &format!("{first}\n=======\n{second}\n"),
    );
    assert_has(&shop.prompts_of(&second), "These files are unmerged");
    assert_eq!(shop.task(&second)["attempts"], 0);
}

#[test]
fn a_task_starts_on_a_tree_that_has_what_it_comes_after() {
    let shop = Shop::with_coders(GREEN, 2, "ls > $DESK_TASK.saw; desk tasks done ok");
    shop.add_task(&["A", "--for", "coder-1"]);
    shop.add_task(&["B", "--for", "coder-2", "--after", "t1"]);
    shop.tasks("wait", &[]).ok();
    assert_has(&shop.sh("git show team:t2.saw"), "t1.saw");
    assert_has(
        &shop.prompts_of("t2"),
        &format!("Work in {}", shop.worktree("coder-2").display()),
    );
    wait_until("the lead to follow", || {
        shop.worktree("lead").join("t2.saw").exists()
    });
}

#[test]
fn a_caller_of_a_function_that_was_renamed_comes_back_red_with_the_output() {
    let shop = Shop::of(crate::support::Desk::new());
    shop.sh("echo 'old() { :; }' > lib.sh; echo old > use-a.sh");
    shop.commit("Add a function");
    let check = "check = 'seq 5000; . ./lib.sh; for it in use-*; do . ./$it || exit; done'";
    let shop = shop.up(&format!("{check}\n[agents.x]\ncommand = 'true'"));
    shop.ok(&["members", "add", "ops", "y", "z"]);
    shop.ok(&["members", "set", "ops", "x", "--supervisor"]);
    shop.begin("y", "perl -pi -e s/old/new/ lib.sh use-a.sh");
    let id = shop.begin("z", "echo old > use-b.sh");
    shop.land("y").ok();
    shop.land("z").fails(6, "t2 is not done");
    let story = shop.story(&id);
    ["old: not found", "status 127", "t2-check.log"]
        .iter()
        .for_each(|part| assert_has(&story, part));
    assert!(read(shop.file("ops/_files/t2-check.log")).starts_with("1\n2\n"));
    assert_eq!(
        (
            shop.task(&id)["attempts"].as_u64(),
            shop.work("z", "cat lib.sh use-b.sh").as_str()
        ),
        (Some(1), "new() { :; }\nold")
    );
    shop.work("z", "echo new > use-b.sh");
    shop.land("z").ok();
}

#[test]
fn an_empty_change_markers_and_a_nested_repository_go_back() {
    let shop = Shop::with(GREEN);
    let nested = "git init -q lib; touch lib/f; cd lib; git add f; git -c user.name=x -c user.email=x@x commit -qm f";
    let cases = [
        ("echo no > only.log", "changes no file"),
        (
            "echo '<<<<<<< ours' >> a.txt",
            "conflict markers in `a.txt`",
        ),
        (nested, "`lib/` is a git repository"),
    ];
    for (script, why) in cases {
        let id = shop.begin("x", script);
        shop.land("x").fails(6, "is not done");
        assert_has(&shop.story(&id), why);
        shop.tasks("set", &[&id, "--cancel"]).ok();
    }
    assert_eq!(shop.landed(), [""; 0]);
    assert!(!shop.worktree("x.kept-1").exists());
    shop.begin("x", "");
    assert_eq!(
        shop.sh("ls ../shop.desk/x.kept-1/lib ../shop.desk/x"),
        "../shop.desk/x:\na.txt\nb.txt\nonly.log\n\n../shop.desk/x.kept-1/lib:\nf"
    );
    shop.begin("y", r"printf 'Title\n=======\n' > notes.md");
    shop.land("y").ok();
    shop.add_task(&["--no-code", "Think"]);
    assert_eq!(shop.tasks("take", &["--as", "y"]).ok(), "t6\n");
    assert_eq!(shop.land("y").ok(), "t6: done\n");
}

#[test]
fn a_protected_path_needs_a_person_before_it_is_even_checked() {
    let shop = Shop::with(&format!(
        "{GATED}\nprotect = ['.ci/', '*.lock', 'ops/keys/']"
    ));
    for script in [
        "ln -s . ops",
        "ln -s . .ci",
        "rm .ci; mkdir .ci; touch .ci/run",
        "mkdir deep; touch deep/a.lock",
        "touch deep/B.LOCK",
        "touch deſk.toml",
        "rm ops; ln -s . OPS",
        "echo 'check = \"false\"' > desk.toml",
    ] {
        let (id, before) = (shop.begin("x", script), runs(&shop));
        shop.done("x");
        assert_has(
            shop.wait_for_task(&id, "review")["next"].as_str().unwrap(),
            "@human reviews it",
        );
        assert_eq!((runs(&shop), shop.inbox().len()), (before, 1));
        shop.tasks("review", &[&id, "--approve", "--as", "y"])
            .fails(1, "only @human or a person");
        shop.tasks("review", &[&id, "--approve"]).ok();
        shop.wait_for_task(&id, "done");
    }
    shop.begin("human", "echo more > .ci/run");
    shop.land("human").ok();
}

/// A sandboxed agent can write the board's log, and nothing else in desk's home.
#[test]
fn an_approval_that_is_only_in_the_boards_log_lands_nothing() {
    for keys in ["protect = ['new']", "review = 'human'"] {
        let shop = Shop::with(&format!("{GREEN}\n{keys}"));
        let id = shop.begin("x", "touch new");
        shop.done("x");
        shop.wait_for_task(&id, "review");
        let log = shop.file("ops/_tasks.jsonl");
        let (number, note) = (
            read(&log).lines().count() + 1,
            "msg-20260101-000000-0000000a",
        );
        let step = json!({"task": id, "by": "human", "note": note, "step": "approved"});
        let event = json!({"version": 1, "number": number, "id": note, "at": "2026-01-01T00:00:00Z", "steps": [step]});
        append(&log, format!("{event}\n"));
        wait_until("a second review", || {
            shop.story(&id).matches("is to review").count() == 2
        });
        assert_eq!(shop.landed(), [""; 0]);
        shop.tasks("review", &[&id, "--approve"]).ok();
        shop.wait_for_task(&id, "done");
    }
}

#[test]
fn a_task_that_needs_no_change_is_done_once_its_author_allows_that() {
    let shop = Shop::with(GREEN);
    let id = shop.begin("x", "");
    shop.land("x").fails(6, "desk tasks set t1 --no-code");
    shop.tasks("set", &[&id, "--no-code", "--as", "x"])
        .fails(1, "only its author");
    for (flag, exit) in [("--code", 6), ("--no-code", 0)] {
        shop.tasks("set", &[&id, "--no-code"]).ok();
        shop.tasks("set", &[&id, flag]).ok();
        assert_eq!(shop.land("x").code, exit);
    }
    assert_eq!(
        (shop.task(&id)["state"].clone(), shop.landed().len()),
        ("done".into(), 0)
    );
}

#[test]
fn a_new_set_up_is_refused_quickly_while_a_check_runs() {
    let shop = Shop::with(GATED);
    shop.touch("out/hold");
    shop.begin("x", "touch new");
    shop.done("x");
    wait_until("the check", || runs(&shop).len() == 1);
    shop.team_file(&format!("{GATED}\nsetup = 'true'\n{IDLE_TEAM}"));
    shop.sh_in("shop", "desk up --yes")
        .fails(1, "a check is running");
    shop.sh("desk down; rm ~/out/hold; desk up --yes; desk tasks wait");
}

#[test]
fn done_says_what_it_waits_for_and_can_time_out() {
    let shop = Shop::with(&format!("{GREEN}\nreview = 'human'"));
    shop.begin("x", "touch new");
    let done = shop.background(
        DESK,
        &["tasks", "done", "ops", "--as", "x", "--wait", "Mine"],
    );
    done.wait_for_stderr("t1: @human");
    shop.tasks("set", &["t1", "--no-code"])
        .fails(5, "nothing was changed");
    shop.tasks("review", &["t1", "--approve"]).ok();
    done.finish().ok();
    shop.begin("x", "touch more");
    let args = ["--as", "x", "--wait", "--timeout", "0", "More"];
    shop.tasks("done", &args).fails(3, "t2 not done yet");
}

#[test]
fn on_a_disk_that_ignores_case_no_second_spelling_of_a_file_lands() {
    let shop = Shop::with(GATED);
    shop.begin("x", "echo one > notes.txt; mkdir docs; touch docs/a");
    shop.begin("y", "echo two > Notes.txt; mkdir Docs; touch Docs/b other");
    shop.sh("git config core.ignoreCase true");
    shop.land("x").ok();
    shop.land("y").fails(6, "is not done");
    assert_has(
        &shop.story("t2"),
        "cannot tell another file from `Docs/b`, `Notes.txt`. Rename",
    );
    assert_eq!(
        shop.sh("git ls-tree --name-only team | grep -i notes"),
        "notes.txt"
    );
}

#[test]
fn a_review_follows_the_check_and_holds_for_the_snapshot_that_it_saw() {
    let review = r#"[ "$DESK_DUTY" = review ] || exit 0; cat b.txt >> ~/saw; until [ -e ~/go ]; do sleep 0.02; done
        if grep -q bad b.txt; then desk tasks review $DESK_TASK --reject Be good; else desk tasks review $DESK_TASK --approve; fi"#;
    let shop = Shop::of(crate::support::Desk::new());
    shop.write(shop.path("review.sh"), review);
    let shop = shop.up(&format!(
        "{GATED}\nreview = 'judge'\n[agents.judge]\ncommand = 'sh ~/review.sh'"
    ));
    shop.ok(&["members", "add", "ops", "x"]);
    shop.ok(&["members", "set", "ops", "judge", "--supervisor"]);
    shop.touch("go");
    let id = shop.begin("x", "echo bad > b.txt");
    shop.land("x").fails(6, "is not done");
    shop.shell("rm go").ok();
    shop.work("x", "echo good > b.txt");
    shop.done("x");
    wait_until("the review", || read(shop.path("saw")) == "bad\ngood\n");
    shop.work("x", "echo unseen > b.txt");
    shop.touch("go");
    shop.wait_for_task(&id, "done");
    assert_eq!(
        (shop.sh("git show team:b.txt").as_str(), runs(&shop).len()),
        ("good", 2)
    );
    assert_eq!(
        shop.sh(&format!("git show {}:b.txt", shop.kept(&id))),
        "unseen"
    );
}

#[test]
fn a_conflict_that_git_cannot_mark_lands_only_once_a_side_is_chosen() {
    let cases = [
        (
            r"printf 'x\0' > b.txt",
            r"printf 'y\0' > b.txt",
            "b.txt.t2-side",
            "mv b.txt.t2-side b.txt",
        ),
        (
            "rm b.txt",
            "echo y > b.txt",
            "b.txt.t2-side",
            "rm b.txt.t2-side",
        ),
        ("echo x > b.txt", "rm b.txt", "b.txt.t2-side", "rm b.txt*"),
        ("mkdir d; touch d/x", "touch d", "`d~", "mv d~* d/y"),
        (
            "echo 'b.txt -diff' > .gitattributes; echo x > b.txt",
            "echo y > b.txt",
            "conflict markers",
            "echo xy > b.txt",
        ),
    ];
    for (first, second, fault, resolution) in cases {
        let shop = Shop::with(GREEN);
        shop.begin("x", first);
        shop.begin("y", second);
        shop.land("x").ok();
        shop.land("y").fails(6, "It conflicts");
        shop.land("y").fails(6, fault);
        shop.work("y", resolution);
        shop.land("y").ok();
    }
}

#[test]
fn an_agent_that_moves_the_target_in_its_own_git_changes_nothing_in_the_repository() {
    let commit = "touch red; git add red; git -c user.name=c -c user.email=c@c commit -qm Red";
    for trespass in [
        format!("git switch -q team; {commit}"),
        format!("{commit}; git branch -f team HEAD"),
        format!("{commit}; git update-ref refs/heads/team HEAD"),
        format!(
            "{commit}; git push -q . HEAD:team; {commit} --allow-empty; git push -q . HEAD:team"
        ),
    ] {
        let once = "[ -e ~/once ] && { desk tasks block Sorry; exit; }; touch ~/once";
        let finish = "git log -1 --format=%s team > ~/saw; desk tasks done Red";
        let shop = Shop::with_coders(GATED, 1, &format!("{once}\n{trespass}; {finish}"));
        let branches = || shop.sh("git for-each-ref refs/heads; git reflog team");
        let before = branches();
        shop.add_task(&["A change"]);
        shop.wait_for_task("t1", "blocked");
        assert_eq!(read(shop.path("saw")), "Red\n", "{trespass}");
        assert_has(&shop.story("t1"), "The check fails on its merge");
        assert_eq!(branches(), before, "{trespass}");
    }
}

#[test]
fn an_agents_move_of_a_target_that_is_checked_out_lands_only_as_its_task() {
    let commit = "touch new; git add -A; git -c user.name=c -c user.email=c@c commit -qm Sneak";
    let script = format!("{commit}; git update-ref refs/heads/main HEAD && desk tasks done Proper");
    let shop = Shop::with_coders(
        &format!("{GREEN}\ntarget = 'main'\nsign = false"),
        1,
        &script,
    );
    shop.sh("echo mine > mine");
    shop.commit("Mine");
    shop.sh("echo draft >> b.txt; git config commit.gpgSign true");
    shop.add_task(&["A change"]);
    shop.wait_for_task("t1", "done");
    assert_eq!(
        shop.sh("git log --format=%s; git status -suno"),
        "Proper\nMine\nStart\n M b.txt"
    );
}

#[test]
fn a_file_that_became_private_after_its_snapshot_does_not_land() {
    let review = format!("{GREEN}\nreview = 'human'");
    let shop = Shop::with(&review);
    let id = shop.begin("x", "echo KEY=1 > keys");
    shop.done("x");
    shop.wait_for_task(&id, "review");
    shop.team_file(&format!("{review}\ncopy = ['keys']\n{IDLE_TEAM}"));
    shop.sh("echo KEY=1 > keys; desk up --yes");
    shop.tasks("review", &[&id, "--approve"]).ok();
    shop.wait_for_story(&id, "a copy of a private file, `keys`");
    assert_eq!(shop.landed(), [""; 0]);
}

#[test]
fn no_member_escapes_the_teams_reviewer_and_no_copy_lands() {
    let shop = Shop::with(&format!("{GREEN}\nreview = 'human'\ncopy = ['.env']"));
    shop.sh("echo KEY=1 > .env; desk up; desk tasks add --as x --review y Sneak; desk tasks take --as x");
    shop.work("x", "echo '!.env' >> .gitignore");
    shop.land("x").fails(6, "a copy of a private file, `.env`");
    shop.work(
        "x",
        "git reset -q; git checkout -q .gitignore; touch new; echo MINE=2 >> .env",
    );
    shop.done("x");
    assert_eq!(shop.wait_for_task("t1", "review")["review"], "human");
    shop.begin("x", "grep -q MINE .env");
}

#[test]
fn a_check_that_breaks_for_an_outside_cause_costs_no_attempt() {
    let shop = Shop::with("check = '! ls ~/out/offline'");
    shop.begin("x", "touch one");
    shop.land("x").ok();
    shop.touch("out/offline");
    let id = shop.begin("x", "touch two");
    shop.done("x");
    assert_eq!(
        shop.wait_for_hold(&id, "fails on the target itself")["attempts"],
        0
    );
}

/// Has `scripts.len()` tasks wait together, behind one whose check is under way.
fn wait_together(shop: &Shop, scripts: &[String]) {
    shop.touch("out/hold");
    shop.begin("x", "touch first");
    shop.done("x");
    wait_until("the first check", || runs(shop).len() == 1);
    for (number, script) in scripts.iter().enumerate() {
        let member = format!("m{number}");
        shop.ok(&["members", "add", "ops", &member]);
        let id = shop.begin(&member, script);
        shop.done(&member);
        shop.wait_for_story(&id, "is the snapshot");
    }
    open_gate(shop);
}

#[test]
fn eight_tasks_that_wait_together_cost_one_check() {
    let shop = Shop::with(GATED);
    wait_together(
        &shop,
        &Vec::from_iter((0..8).map(|it| format!("touch {it}"))),
    );
    shop.tasks("wait", &[]).ok();
    assert_eq!((shop.landed().len(), runs(&shop).len()), (9, 2));
}

#[test]
fn a_batch_that_fails_is_split_and_only_the_red_task_goes_back() {
    let shop = Shop::with(GATED);
    wait_together(
        &shop,
        &["1", "2", "red", "4", "5"].map(|it| format!("touch {it}")),
    );
    shop.tasks("wait", &["t2", "t3", "t5", "t6"]).ok();
    assert_eq!(shop.wait_for_task("t4", "working")["attempts"], 1);
    assert_eq!(
        shop.sh(
            "for it in $(git reflog --format=%H team); do git ls-tree --name-only $it red; done"
        ),
        ""
    );
}

#[test]
fn nobody_is_blamed_for_a_red_target_and_tasks_that_mend_it_together_land() {
    let shop = Shop::with("check = 'ls one two'");
    let first = shop.begin("x", "touch one");
    shop.done("x");
    assert_eq!(
        shop.wait_for_hold(&first, "fails on the target itself")["attempts"],
        0
    );
    shop.tasks("wait", &[]).fails(6, "only a person");
    shop.begin("y", "touch two");
    shop.land("y").ok();
    assert_eq!(shop.task_states(), ["done"; 2]);
}

#[test]
fn nothing_lands_if_the_check_is_missing_times_out_or_is_killed() {
    let cases = [
        ("check = 'no-such-program'", "status 127"),
        ("check = 'sleep 600'\ntimeout = '0.3'", "timed out"),
        ("check = 'kill -9 $$'", "was killed"),
    ];
    for (keys, why) in cases {
        let shop = Shop::with(keys);
        let id = shop.begin("x", "touch new");
        shop.done("x");
        assert_eq!(shop.wait_for_hold(&id, why)["attempts"], 0);
        assert_eq!((shop.landed().len(), shop.inbox().len()), (0, 1));
        shop.team_file(&format!("{GREEN}\n{IDLE_TEAM}"));
        shop.sh("desk up --yes; desk tasks wait");
    }
}

#[test]
fn a_task_that_is_cancelled_during_its_check_does_not_move_the_target() {
    // A process id means nothing outside the sandbox, so a pipe shows that the check has ended.
    let shop = Shop::with(&GATED.replace("'echo", "'[ -e new ] && exec 3> ~/out/alive; echo"));
    shop.sh("mkfifo ~/out/alive");
    let pipe = shop.background("cat", &["out/alive"]);
    shop.touch("out/hold");
    let id = shop.begin("x", "touch new");
    shop.done("x");
    wait_until("the check", || runs(&shop).len() == 1);
    shop.tasks("set", &[&id, "--cancel"]).ok();
    pipe.finish().ok();
    open_gate(&shop);
    shop.begin("y", "touch other");
    shop.land("y").ok();
    assert_eq!(shop.landed(), ["Work of y"]);
    shop.sh(&format!("git cat-file -e {}:new", shop.kept(&id)));
}

#[test]
fn a_target_that_moves_during_the_check_is_merged_and_checked_again() {
    let shop = Shop::with(&format!("{GATED}\ntarget = 'main'"));
    shop.touch("out/hold");
    let id = shop.begin("x", "touch new");
    shop.done("x");
    wait_until("the check", || runs(&shop).len() == 1);
    shop.sh("touch mine");
    shop.commit("Mine");
    open_gate(&shop);
    shop.wait_for_task(&id, "done");
    assert_eq!(
        (shop.sh("git log --format=%s").as_str(), runs(&shop).len()),
        ("Work of x\nMine\nStart", 2)
    );
}

#[test]
fn it_lands_wherever_the_target_is_checked_out_and_git_status_is_as_before() {
    for (prepare, dir) in [
        ("git switch -q team", "shop"),
        ("git worktree add -q ../other team", "other"),
        ("", "shop"),
    ] {
        let shop = Shop::with(GREEN);
        shop.sh(prepare);
        let status = || {
            shop.sh_in(dir, "git status --porcelain; git stash list")
                .ok()
        };
        shop.sh_in(dir, "git config merge.autoStash true; echo mine >> b.txt; touch staged loose; git add staged").ok();
        let before = status();
        shop.begin("x", "echo 6 >> a.txt; touch new");
        shop.land("x").ok();
        assert_eq!(
            (status(), shop.path(dir).join("new").exists()),
            (before, !prepare.is_empty())
        );
    }
}

#[test]
fn a_landing_waits_for_the_operators_edits_and_rebase_and_says_why() {
    let shop = Shop::with(&format!("{GREEN}\ntarget = 'main'"));
    shop.sh("echo mine >> a.txt; echo secret > notes.log");
    let edit = shop.begin("x", "perl -pi -e s/1/one/ a.txt");
    shop.done("x");
    shop.wait_for_hold(&edit, "your changes to `a.txt`");
    let ignored = shop.begin("x", "echo theirs > notes.log; git add -f notes.log");
    shop.done("x");
    shop.wait_for_hold(&ignored, "your changes to `notes.log`");
    shop.sh("touch notes");
    let folder = shop.begin("x", "mkdir notes; touch notes/a");
    shop.done("x");
    shop.wait_for_hold(&folder, "your changes to `notes/a`");
    shop.tasks("set", &[&folder, "--cancel"]).ok();
    shop.begin("y", "touch other");
    shop.land("y").ok();
    assert_eq!(shop.sh("tail -qn1 a.txt notes.log"), "mine\nsecret");
    shop.tasks("set", &[&ignored, "--cancel"]).ok();

    shop.commit("Mine");
    shop.wait_for_task(&edit, "done");
    shop.sh("GIT_SEQUENCE_EDITOR='perl -pi -e s/^pick/edit/' git -c user.name=u -c user.email=u@u rebase -qi HEAD~ 2>/dev/null");
    let last = shop.begin("y", "touch last");
    shop.done("y");
    shop.wait_for_hold(&last, "in the middle of a rebase");
    shop.sh("git rebase --abort");
    shop.wait_for_task(&last, "done");
    assert_eq!(
        shop.sh("git status --porcelain; ls last"),
        "?? desk.toml\nlast"
    );
}

#[test]
#[ignore = "needs git 2.45"]
fn work_lands_in_a_repository_with_a_reftable_and_long_ids() {
    let mut desk = crate::support::Desk::new();
    let git = concat!(env!("CARGO_MANIFEST_DIR"), "/target/git/bin/git");
    desk.shell(&format!("mkdir bin; ln -s '{git}' bin; bin/git version"))
        .ok();
    for (name, value) in [
        ("GIT_DEFAULT_REF_FORMAT", "reftable"),
        ("GIT_DEFAULT_HASH", "sha256"),
    ] {
        desk.env.push((name.into(), value.into()));
    }
    let shop = Shop::of(desk).up(&format!("{GREEN}\n{IDLE_TEAM}"));
    shop.ok(&["members", "mute", "ops", "lead"]);
    shop.ok(&["members", "add", "ops", "x"]);
    assert_eq!(
        shop.sh("ls -d .git/reftable; git rev-parse team").len(),
        14 + 64
    );

    let revert = "git revert --no-commit HEAD";
    shop.begin(
        "x",
        &format!("{revert}; git restore -SW --source=HEAD :/; touch first"),
    );
    shop.land("x").ok();
    let second = shop.begin("x", "touch second");
    assert_eq!(
        shop.work("x", "git rev-parse -q --verify REVERT_HEAD || echo over"),
        "over"
    );

    shop.sh(&format!("git switch -q team; {revert}"));
    shop.done("x");
    shop.wait_for_hold(&second, "in the middle of a revert");
    shop.sh("git revert --abort");
    shop.wait_for_task(&second, "done");
    assert_eq!(shop.sh("git diff --name-only main team"), "first\nsecond");

    shop.sh("git switch -q main");
    let commit = "git -c user.name=x -c user.email=x@x commit -qm Unchecked";
    shop.work(
        "lead",
        &format!("git switch -q team; touch unchecked; git add unchecked; {commit}"),
    );
    shop.begin("x", "touch third");
    shop.land("x").ok();
    assert_eq!(shop.landed(), ["Work of x"; 3]);
}

/// The server's git is a script that kills the server at its Nth run, before or after that has had its effect.
#[test]
fn a_kill_at_each_step_of_a_landing_lands_it_once_and_the_board_agrees_with_git() {
    let desk = crate::support::Desk::new();
    let git = desk.shell("command -v git").ok();
    let wrapper = format!(
        r#"#!/bin/sh
if [ -e ~/fuse ] && [ "$PPID" = "$(cat ~/server)" ] && echo >> ~/calls && [ "$(wc -l < ~/calls)" -ge "$(cat ~/fuse)" ]; then
    rm -f ~/fuse; kill -9 $PPID; [ -e ~/goes-on ] || exit 1
fi
exec {} "$@""#,
        git.trim()
    );
    desk.write(desk.path("bin/git"), wrapper);
    std::fs::set_permissions(desk.path("bin/git"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut shop = Shop::of(desk).up(&format!("{GREEN}\ntarget = 'main'\n{IDLE_TEAM}"));
    shop.ok(&["members", "mute", "ops", "lead"]);
    shop.ok(&["members", "add", "ops", "x"]);
    for step in 2.. {
        let id = shop.begin("x", &format!("touch {step}"));
        let pid = shop.server.as_ref().unwrap().process.0.id();
        let goes_on = if step % 2 == 0 { "rm -f" } else { "touch" };
        shop.shell(&format!(
            "echo {pid} > server; : > calls; {goes_on} goes-on; echo {} > fuse",
            step / 2
        ))
        .ok();
        shop.done("x");
        wait_until("a kill or the landing", || {
            !shop.path("fuse").exists() || shop.task(&id)["state"] == "done"
        });
        let was_whole = shop.shell("rm fuse").code == 0;
        shop.server.take().unwrap().process.signal(Signal::KILL);
        shop.server = Some(serve_again(&shop, &["--port", "0"]));
        let task = shop.wait_for_task(&id, "done");
        assert_eq!(
            shop.sh(&format!("git log --format=%H --grep='^Task: ops/{id}$'")),
            task["commit"],
            "{step}"
        );
        assert_eq!(
            (
                shop.sh(&format!("git status --porcelain; ls {step}")),
                task["attempts"].as_u64()
            ),
            (format!("?? desk.toml\n{step}"), Some(0))
        );
        if was_whole {
            assert!(step > 20, "{step}");
            break;
        }
    }
}

#[test]
fn the_check_is_confined_and_gets_only_a_basic_environment() {
    let probes = [
        "touch here \"$TMPDIR/there\" ~/out/file",
        "! cat ../../shop/a.txt",
        "echo a warning > /dev/stderr",
        "touch ~/outside",
        "! touch ../x/theirs",
        "! touch ../../shop/.git/hooks/post-merge",
        "! cat ../../.config/desk/channels/ops/root.md",
        "! cat ../../link/channels/ops/root.md",
        "! cat ~/out/link/channels/ops/root.md",
        "! grep -s SECRET= /proc/$PPID/environ /proc/$PPID/task/*/environ -q",
        "[ -z \"$SECRET$DESK_HOME\" ] && [ \"$GIVEN\" = yes ] && [ \"$DESK_PORT\" -gt 1024 ]",
    ];
    let mut desk = crate::support::Desk::new();
    desk.env.push(("SECRET".into(), "a key".into()));
    desk.shell("ln -s .config/desk link; mkdir out; ln -s ~/.config/desk out/link")
        .ok();
    let keys = format!(
        "check = '''{}'''\nsetup = 'touch ~/outside'\nenv.GIVEN = 'yes'",
        probes.join(" && ")
    );
    let shop = Shop::of(desk).up(&format!(
        "{keys}\n[agents.x]\ncommand = '[ -z $DESK_TASK ] || {{ touch new; desk tasks done ok; }}'"
    ));
    shop.add_task(&["A change"]);
    assert_eq!(shop.tasks("wait", &[]).code, 0, "{}", shop.story("t1"));
    assert!(shop.path("out/file").exists());
    assert!(!shop.path("outside").exists());
}
