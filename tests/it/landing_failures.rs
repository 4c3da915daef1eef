//! Landing through full disks, locks, pruned objects and broken worktrees, and what it costs in runs of git.

use std::time::Duration;

use crate::support::shop::Shop;
use crate::support::{assert_has, read, wait_until};

const GREEN: &str = "check = 'true'";
const ON_MAIN: &str = "check = 'true'\ntarget = 'main'";

fn git_runs(shop: &Shop) -> usize {
    read(shop.path("git-runs")).lines().count()
}

#[test]
fn a_landing_that_a_full_disk_cuts_off_leaves_the_users_checkout_as_it_was() {
    let shop = Shop::watching_git().with_team(ON_MAIN);
    let id = shop.begin("x", "seq 50000 > b.txt; mkdir a; touch a/new; rm a.txt");
    shop.sh("echo mine >> .gitignore; echo merge > ~/full-for");
    let state = || {
        shop.sh_in(
            "shop",
            "git --no-optional-locks status --porcelain; ls; cat a.txt b.txt",
        )
        .stdout
    };
    let before = state();
    shop.done("x");
    shop.wait_for_hold(&id, "git merge has failed");
    wait_until("the checkout, between two tries", || state() == before);
    shop.sh("rm ~/full-for");
    shop.wait_for_task(&id, "done");
    assert_eq!(
        shop.sh("tail -1 b.txt; git status -suno"),
        "50000\n M .gitignore"
    );
}

#[test]
fn a_file_that_a_full_disk_has_cut_short_in_a_worktree_does_not_land() {
    let shop = Shop::watching_git().with_team(ON_MAIN);
    let id = shop.begin("x", "echo ours > b.txt");
    shop.sh("seq 50000 > a.txt; echo theirs > b.txt; echo read-tree > ~/full-for");
    shop.commit("Theirs");
    shop.done("x");
    shop.wait_for_hold(&id, "git read-tree has failed");
    shop.sh("rm ~/full-for");
    wait_until("the worktree", || shop.task(&id)["worktree"].is_string());
    shop.work("x", "echo both > b.txt");
    shop.land("x").ok();
    assert_eq!(
        shop.sh("git show --format= --name-only; tail -1 a.txt"),
        "b.txt\n50000"
    );
}

#[test]
fn a_lock_on_the_target_changes_nothing_and_the_task_lands_once_it_is_gone() {
    let shop = Shop::with(ON_MAIN);
    shop.sh("touch .git/refs/heads/main.lock");
    let id = shop.begin("x", "echo 6 >> a.txt");
    shop.done("x");
    shop.wait_for_hold(&id, "main.lock");
    assert_eq!(
        shop.sh("git status -suno; rm .git/refs/heads/main.lock"),
        ""
    );
    shop.wait_for_task(&id, "done");
}

#[test]
fn pruned_candidates_are_built_again() {
    let gate = "touch ~/out/began; while [ -e ~/out/hold ]; do sleep 0.02; done";
    let shop = Shop::with(&format!("check = '{gate}'"));
    shop.sh("touch ~/out/hold; rm ~/out/began");
    let id = shop.begin("x", "touch new");
    shop.done("x");
    wait_until("the check", || shop.path("out/began").exists());
    shop.sh("git gc -q --prune=now; rm ~/out/hold");
    shop.wait_for_task(&id, "done");
    wait_until("the tidying", || {
        shop.sh("git for-each-ref refs/desk").is_empty()
    });
    wait_until("the end of its task", || {
        shop.work("x", "git branch --show-current").is_empty()
    });
    shop.sh("desk down; git branch -f team main; git reflog expire --expire=now --all; git gc -q --prune=now; desk up");
    shop.begin("x", "touch more");
    shop.land("x").ok();
    assert_eq!(
        shop.sh("git fsck --no-dangling; git diff --name-only main team"),
        "more"
    );
}

#[test]
fn neither_a_post_nor_a_cancel_waits_for_git_to_check_a_landing_out() {
    let shop = Shop::watching_git().with_team(ON_MAIN);
    let id = shop.begin("x", "touch new");
    shop.sh("echo merge > ~/slow-for");
    shop.done("x");
    wait_until("the checkout", || shop.path("is-slow").exists());
    shop.post(&["Hello"]);
    shop.tasks("set", &[&id, "--cancel"])
        .fails(5, "is landing just now");
    shop.sh("rm ~/slow-for");
    shop.wait_for_task(&id, "done");
}

#[test]
fn a_held_task_costs_no_run_of_git_until_something_changes() {
    let shop = Shop::watching_git().with_team(ON_MAIN);
    shop.sh("echo mine >> a.txt");
    let id = shop.begin("x", "perl -pi -e s/1/one/ a.txt");
    shop.done("x");
    shop.wait_for_hold(&id, "your changes to `a.txt`");
    wait_until("three ticks with no run", || {
        let before = git_runs(&shop);
        std::thread::sleep(Duration::from_secs(3));
        git_runs(&shop) == before
    });
    shop.sh("git checkout -q a.txt");
    shop.wait_for_task(&id, "done");
}

#[test]
fn a_task_costs_at_most_25_runs_of_git_however_many_workers_there_are() {
    const TASKS: usize = 40;
    for workers in [4, 40] {
        let script = "echo $DESK_TASK > $DESK_TASK; desk tasks done $DESK_TASK ok";
        let shop = Shop::watching_git().and_coders(GREEN, workers, script);
        let before = git_runs(&shop);
        let ids = Vec::from_iter((0..TASKS).map(|_| shop.add_task(&["A part"])));
        ids.iter()
            .for_each(|id| drop(shop.wait_for_task(id, "done")));
        let each = (git_runs(&shop) - before) as f64 / TASKS as f64;
        println!("{workers} workers: {each} runs of git for each task");
        assert!(each <= 25.0, "{each}");
    }
}

#[test]
fn each_of_many_workers_on_one_file_is_warned_once() {
    let script = "echo $DESK_TASK > b.txt; [ -e began.log ] && sleep 600; touch began.log";
    let shop = Shop::with_coders(GREEN, 6, script);
    let ids = Vec::from_iter((0..6).map(|_| shop.add_task(&["Edit it"])));
    for id in ids {
        shop.wait_for_story(&id, "conflicts with that of");
    }
    assert_eq!(
        read(shop.file("ops/_tasks.jsonl"))
            .matches("\"clashed\"")
            .count(),
        6
    );
}

#[test]
fn a_large_new_file_is_left_out_of_running_snapshots_and_is_not_lost() {
    let shop = Shop::with(GREEN);
    let id = shop.begin(
        "x",
        "touch small; head -c 11000000 /dev/urandom > server.out",
    );
    shop.tasks("set", &[&id, "--cancel"]).ok();
    assert_eq!(
        shop.sh(&format!("git diff --name-only team {}", shop.kept(&id))),
        "small"
    );
    shop.begin("x", "test ! -e server.out; test -s ../x.kept-1/server.out");
    assert_eq!(shop.sh("find .git -size +1000k"), "");
}

#[test]
fn a_worktree_that_cannot_be_saved_is_set_aside_with_its_work_and_made_anew() {
    let filter = "git config filter.picky.clean 'grep -v bad'; git config filter.picky.smudge cat; \
                  git config filter.picky.required true; echo '*.dat filter=picky' > .gitattributes";
    let shop = Shop::after(filter).with_team(GREEN);
    shop.begin("x", "echo bad > a.dat; echo work > work");
    shop.land("x").fails(6, "desk cannot save its worktree");
    shop.retake("x", "");
    assert_eq!(
        shop.work("x", "ls; cat ../x.kept-1/work"),
        "a.txt\nb.txt\nwork"
    );
}

#[test]
fn a_worktree_that_stays_broken_holds_no_task_while_another_member_is_idle() {
    let shop = Shop::watching_git().and_coders(GREEN, 2, "touch $DESK_TASK; desk tasks done ok");
    shop.sh("echo coder-1 > ~/broken-in");
    for _ in 0..2 {
        let id = shop.add_task(&["A change"]);
        let task = shop.wait_for_task(&id, "done");
        assert_eq!(
            (task["holder"].as_str(), task["attempts"].as_u64()),
            (Some("coder-2"), Some(0))
        );
    }
}

#[test]
fn a_holder_is_told_that_its_worktree_was_made_again_from_an_older_snapshot() {
    let script = "case $prompt in *'worktree was gone'*) desk tasks done ok;; *) touch half; desk tasks block Well?;; esac";
    let shop = Shop::with_coders(GREEN, 1, script);
    let id = shop.add_task(&["A change"]);
    wait_until("the snapshot", || {
        shop.sh("desk tasks show t1 --diff").contains("half")
    });
    shop.sh("rm -r ../shop.desk/coder-1");
    shop.reply_to_task(&id, "human", "Go on");
    shop.wait_for_task(&id, "done");
    assert_has(&shop.story(&id), "made again from the last snapshot");
}

#[test]
fn the_ref_of_a_cancelled_task_goes_after_thirty_days_and_the_doctor_counts_what_is_kept() {
    let mut shop = Shop::with(GREEN);
    for _ in 0..2 {
        let id = shop.begin("x", "touch new");
        shop.tasks("set", &[&id, "--cancel"]).ok();
        shop.kept(&id);
    }
    assert_has(&shop.run(&["doctor"]).stdout, "refs under refs/desk/ops: 2");
    shop.server.take().unwrap().stop();
    let log = shop.file("ops/_tasks.jsonl");
    let mut aged = String::new();
    for line in read(&log).lines() {
        let mut commit: serde_json::Value = serde_json::from_str(line).unwrap();
        if commit["steps"][0]["task"] == "t1" {
            commit["at"] = "2020-01-01T00:00:00Z".into();
        }
        aged += &format!("{commit}\n");
    }
    shop.write(log, aged);
    shop.sh("desk up");
    wait_until("the old ref to go", || {
        !shop.sh("git for-each-ref refs/desk").contains("/t1-")
    });
    assert_has(&shop.sh("git for-each-ref refs/desk"), "/t2-");
}

#[test]
fn a_landing_that_git_refuses_leaves_the_users_hidden_edit_hidden() {
    let shop = Shop::with(ON_MAIN);
    shop.sh("git update-index --skip-worktree b.txt; echo mine > b.txt");
    let id = shop.begin("x", "echo theirs > b.txt");
    shop.done("x");
    shop.wait_for_hold(&id, "git merge has failed");
    assert_eq!(shop.sh("git ls-files -t b.txt; cat b.txt"), "S b.txt\nmine");
}

#[test]
fn a_landing_that_git_never_began_brings_back_no_file_that_the_user_has_deleted() {
    let mut shop = Shop::watching_git().with_team(ON_MAIN);
    let id = shop.begin("x", "echo 6 >> a.txt; echo c >> b.txt");
    shop.sh("echo status > ~/slow-for");
    shop.done("x");
    wait_until("the look at the checkout", || shop.path("is-slow").exists());
    let channel_lock = std::fs::File::open(shop.file(".locks/ops.flock")).unwrap();
    channel_lock.lock().unwrap();
    shop.sh("rm ~/slow-for");
    wait_until("the intent", || {
        let search = r#"grep -qa '"publishing"' .config/desk/state/ledger.db*"#;
        shop.shell(search).code == 0
    });
    shop.server = None;
    drop(channel_lock);

    shop.sh("rm a.txt; : > b.txt");
    shop.server = Some(shop.serve());
    shop.wait_for_hold(&id, "overwrite your changes");
    assert_eq!(shop.sh("git status -suno; cat b.txt"), " D a.txt\n M b.txt");
}
