//! What a landed commit has in it: the task's own change, and no secret, junk or forgery.

use serde_json::json;

use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::{Desk, append, assert_has, read, wait_until};

const GREEN: &str = "check = 'true'";
const KEY: &str = r"printf -- '-----BEGIN EC PRIVATE %s-----\nMADEUPKEY0MADEUPKEY0\n' KEY";

fn landing_items(shop: &Shop) -> String {
    let items = shop
        .inbox()
        .into_iter()
        .filter(|it| it["kind"] == "landing");
    items
        .map(|it| it["text"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_commit_that_the_user_has_removed_does_not_come_back_with_a_task() {
    let shop = Shop::with(&format!("{GREEN}\ntarget = 'main'"));
    shop.sh("echo oops > oops");
    shop.commit("Oops");
    shop.begin("x", "echo 6 >> a.txt; git commit -qam Own");
    shop.sh("git reset -q --hard HEAD~");
    shop.land("x").ok();
    assert_eq!(shop.sh("git show --format= --name-status"), "M\ta.txt");
    assert!(!shop.path("shop/oops").exists());
}

#[test]
fn a_holder_that_squashes_its_commits_undoes_nothing_that_has_landed() {
    let shop = Shop::with(GREEN);
    shop.begin("x", "touch slow; git add slow; git commit -qm wip");
    shop.begin("y", "touch fast");
    shop.land("y").ok();
    shop.work("x", "git reset -q --soft team; git commit -qm Squashed");
    shop.land("x").ok();
    assert_eq!(shop.sh("git diff --name-only main team"), "fast\nslow");
}

#[test]
fn what_the_set_up_changes_in_a_tracked_file_is_nobodys_work() {
    let keys = "check = '! grep libc deps.lock'\nsetup = 'perl -ni -e \"print unless /libc/\" deps.lock'\ntarget = 'main'";
    let shop = Shop::after(r"printf 'left 1\nlibc\n' > deps.lock").with_team(keys);
    for version in [2, 3] {
        shop.begin("x", &format!("touch {version}"));
        shop.land("x").ok();
        assert_eq!(
            shop.sh("git show --format= --name-only"),
            version.to_string()
        );
        shop.sh(&format!(r"printf 'left {version}\nlibc\n' > deps.lock"));
        shop.commit("Bump");
    }
    shop.begin("x", "grep -qx 'left 3' deps.lock");
    shop.land("x").fails(6, "changes no file");
}

#[test]
fn merges_follow_the_targets_attributes_and_keep_both_additions_to_prose() {
    let shop =
        Shop::after(r"printf '# Log\n\n- old\n' | tee CHANGELOG.md > NOTES.md").with_team(GREEN);
    shop.begin("x", "echo 'b.txt merge=union' > .gitattributes");
    shop.land("x").ok();
    for member in ["x", "y"] {
        shop.begin(
            member,
            &format!("echo '- {member}' | tee -a b.txt >> CHANGELOG.md"),
        );
    }
    shop.land("x").ok();
    shop.land("y").ok();
    assert_eq!(
        shop.sh("git show team:b.txt team:CHANGELOG.md"),
        "b\n- x\n- y\n# Log\n\n- old\n- x\n- y"
    );

    shop.begin("x", "perl -pi -e s/old/new/ NOTES.md");
    shop.begin("y", "echo '- y' >> NOTES.md");
    shop.land("x").ok();
    shop.land("y").fails(6, "It conflicts");
}

#[test]
fn the_users_merge_driver_runs_in_their_checkout() {
    let driver = "echo 'sort -u \"$1\" \"$2\" -o \"$1\"' > merge.sh; echo 'b.txt merge=sorted' > .gitattributes; \
                  git config merge.sorted.driver 'sh merge.sh %A %B'";
    let shop = Shop::after(driver).with_team(GREEN);
    shop.begin("x", "echo z >> b.txt");
    shop.begin("y", "echo a >> b.txt");
    shop.land("x").ok();
    shop.land("y").ok();
    assert_eq!(shop.sh("git show team:b.txt"), "a\nb\nz");
}

#[test]
fn a_conflict_that_no_search_would_find_is_not_settled_until_it_is_touched() {
    let shop = Shop::after("echo 'b.txt conflict-marker-size=9' > .gitattributes").with_team(GREEN);
    shop.begin("x", "echo x > b.txt");
    shop.begin("y", "echo y > b.txt");
    shop.land("x").ok();
    shop.land("y").fails(6, "It conflicts");
    shop.retake("y", "");
    shop.land("y").fails(6, "conflict markers in `b.txt`");
    shop.retake("y", "echo xy > b.txt");
    shop.land("y").ok();
}

#[test]
fn junk_goes_back_once_at_no_cost_and_a_person_decides_if_its_holder_insists() {
    let shop = Shop::with(GREEN);
    let junk = "mkdir __pycache__; touch __pycache__/a.pyc core.4711 real; ln -s /etc out; head -c 11000000 /dev/zero > big";
    let id = shop.begin("x", junk);
    let refusal = shop.land("x");
    for name in ["`__pycache__/`", "`core.4711`", "`out`", "`big`"] {
        assert_has(&refusal.stderr, name);
    }
    assert_eq!(shop.task(&id)["attempts"], 0);

    shop.retake("x", "rm core.4711 out; echo __pycache__ >> .gitignore");
    shop.tasks("done", &["--as", "x"]).ok();
    shop.wait_for_task(&id, "review");
    assert_has(&shop.story(&id), "over 10 MiB: `big`. Its holder insists");
    shop.tasks("review", &[&id, "--approve"]).ok();
    shop.wait_for_task(&id, "done");
    assert_eq!(
        shop.sh("git diff --name-only main team"),
        ".gitignore\nbig\nreal"
    );
    assert_eq!(shop.landed(), ["Work of x"]);
}

#[test]
fn a_secret_goes_back_and_reaches_no_ref_but_is_not_lost() {
    let private =
        r"printf 'TOKEN=MADEUP-value-1\nMODE=development\n' > .env; echo .env >> .gitignore";
    let shop = Shop::after(private).with_team(&format!("{GREEN}\ncopy = ['.env']"));
    for (script, why) in [
        (format!("{KEY} > id"), "a private key, in `id`"),
        (
            "echo A=MADEUP > .env.local".into(),
            "private settings, `.env.local`",
        ),
        (
            "echo MADEUP-value-1 >> a.txt; git commit -qam Own".into(),
            "a private file into `a.txt`",
        ),
    ] {
        let id = shop.begin("x", &format!("touch new; {script}"));
        shop.land("x").fails(6, why);
        shop.tasks("set", &[&id, "--cancel"]).ok();
    }
    shop.begin("x", "echo development >> a.txt");
    shop.land("x").ok();
    assert!(!shop.sh("git log --all --reflog -p").contains("MADEUP"));
    assert_eq!(
        shop.sh("grep -rl MADEUP ../shop.desk/x.kept-* | wc -l")
            .trim(),
        "3"
    );
}

#[test]
fn a_key_that_the_repository_has_already_may_be_moved() {
    let shop = Shop::after(&format!("{KEY} > fixture.pem")).with_team(GREEN);
    shop.begin("x", "mkdir data; mv fixture.pem data");
    assert_eq!(shop.land("x").ok(), "t1: done\n");
}

#[test]
fn hooks_workflows_and_agents_settings_need_a_person_unless_protect_says_otherwise() {
    let keys = format!("{GREEN}\nprotect = ['**/conftest.py', '!.github/']");
    let shop = Shop::after("git config core.hooksPath tools/hooks").with_team(&keys);
    for path in [
        "tools/hooks/post-merge",
        ".claude/settings.json",
        "conftest.py",
        ".gitlab-ci.yml",
    ] {
        let id = shop.begin("x", &format!("mkdir -p $(dirname {path}); touch {path}"));
        shop.done("x");
        shop.wait_for_task(&id, "review");
    }
    shop.begin(
        "x",
        "mkdir -p .github/workflows; touch .github/workflows/a.yml",
    );
    shop.land("x").ok();
}

#[test]
fn a_deleted_test_or_a_new_recipe_is_told_of_and_needs_a_person_after_a_red_check() {
    let tests = "mkdir tests; echo true > tests/a.sh; echo : > tests/b.sh; echo 'grep -q b b.txt' > tests/c.sh; \
                 echo 'for it in tests/*; do sh $it || exit; done' > run.sh";
    let shop = Shop::after(tests).with_team("check = 'sh run.sh'");
    shop.begin("x", "mv tests/a.sh tests/moved.sh");
    shop.land("x").ok();
    assert_eq!(landing_items(&shop), "");
    shop.begin("x", "rm tests/b.sh; echo true >> run.sh");
    shop.land("x").ok();
    assert_has(
        &landing_items(&shop),
        "deletes tests, in `tests/b.sh`, and changes the check's own recipe, in `run.sh`",
    );

    let id = shop.begin("x", "echo x > b.txt");
    shop.land("x").fails(6, "The check fails");
    shop.retake("x", "rm tests/c.sh");
    shop.done("x");
    assert_eq!(shop.wait_for_task(&id, "review")["review"], "human");
}

#[test]
fn the_message_has_a_wrapped_body_the_summarys_trailers_and_no_forged_task() {
    let shop = Shop::with(GREEN);
    shop.begin("x", "touch new");
    let summary = format!(
        "Fix\n{}\n\nTask: ops/t9\nSigned-off-by: a <a@example.com>",
        "word ".repeat(20)
    );
    shop.tasks("done", &["--as", "x", "--wait", &summary]).ok();
    assert_eq!(
        shop.sh("git log -1 --format='%s%n%(trailers:only)' team"),
        "Fix\nSigned-off-by: a <a@example.com>\nTask: ops/t1"
    );
    let message = shop.sh("git log -1 --format=%B team");
    assert!(
        message
            .lines()
            .all(|line| line.len() <= 72 && line != "Task: ops/t9")
    );

    shop.begin("x", "touch more");
    shop.tasks("done", &["--as", "x"])
        .fails(2, "t2 has no summary");
}

#[test]
fn the_repositorys_hooks_run_in_the_sandbox_and_a_refusal_goes_back() {
    let shop = Shop::of(Desk::new());
    shop.sh(r#"cd .git/hooks
        printf '#!/bin/sh\ntouch ../../shop/escaped 2>&-\necho junk >> a.txt\n! git diff --cached | grep TODO\n' > pre-commit
        printf '#!/bin/sh\ngrep -q ^fix: "$1" || { echo Say fix; exit 1; }\necho "Change-Id: 1" >> "$1"\n' > commit-msg
        chmod +x pre-commit commit-msg"#);
    let shop = shop.with_team("check = '! grep junk a.txt'");
    shop.begin("x", "echo TODO > new");
    shop.land("x").fails(6, "+TODO");
    shop.retake("x", "echo done > new");
    shop.land("x").fails(6, "Say fix");
    shop.retake("x", "");
    shop.tasks("done", &["--as", "x", "--wait", "fix: it"]).ok();
    assert_eq!(
        shop.sh("git log -1 --format=%B team"),
        "fix: it\n\nChange-Id: 1\nTask: ops/t1"
    );
    assert_eq!(shop.sh("git diff --name-only main team"), "new");
    assert!(!shop.path("shop/escaped").exists());
}

#[test]
fn a_commit_is_signed_if_the_user_signs_and_never_lands_unsigned() {
    let shop = Shop::with(GREEN);
    shop.sh(r#"printf '#!/bin/sh\ncat > /dev/null; test -e ~/unlocked || exit 1
        echo >&2; echo "[GNUPG:] SIG_CREATED " >&2; echo MADEUP-SIGNATURE\n' > ~/signer; chmod +x ~/signer
        git config gpg.program ~/signer; git config commit.gpgSign true"#);
    assert_has(
        &shop.sh_in("shop", "desk up").stderr,
        "desk cannot sign a commit",
    );
    let id = shop.begin("x", "touch new");
    shop.done("x");
    shop.wait_for_hold(&id, "sign = false");
    shop.sh("touch ~/unlocked; desk up");
    shop.wait_for_task(&id, "done");
    assert_has(
        &shop.sh("git cat-file commit team"),
        "gpgsig MADEUP-SIGNATURE",
    );
}

/// Appends a step to the board's log, as an agent that can write `channels/` could.
fn forge(shop: &Shop, mut step: serde_json::Value) {
    let log = shop.file("ops/_tasks.jsonl");
    let number = read(&log).lines().count() + 1;
    let id = format!("msg-20260101-000000-{number:08x}");
    step["note"] = id.clone().into();
    let line = json!({"version": 1, "number": number, "id": id, "at": "2026-01-01T00:00:00Z", "steps": [step]});
    append(&log, format!("{line}\n"));
    shop.post(&["Look"]);
}

#[test]
fn no_line_in_the_boards_log_finishes_or_lands_a_task() {
    for mut step in [
        json!({"step": "finished", "summary": "Forged", "reviewer": null}),
        json!({"step": "finished", "summary": "Forged", "reviewer": null, "lands": true}),
        json!({"step": "landed", "commit": "1".repeat(40), "target": "team"}),
        json!({"step": "cancelled"}),
    ] {
        let shop = Shop::with(GREEN);
        let id = shop.begin("x", "touch half");
        (step["task"], step["by"]) = (id.clone().into(), "human".into());
        forge(&shop, step);
        shop.wait_for_story(&id, "The board's log says");
        assert!(["open", "working"].contains(&shop.task(&id)["state"].as_str().unwrap()));
        assert_eq!(shop.landed(), [""; 0]);
    }
    let shop = Shop::with(GREEN);
    let id = shop.begin("x", "touch half");
    forge(
        &shop,
        json!({"task": id, "by": "human", "step": "changed", "noCode": true}),
    );
    shop.land("x").fails(5, "desk has not written");
}

#[test]
fn no_line_in_the_boards_log_passes_an_agents_review() {
    let shop = Shop::with(GREEN);
    let id = shop.add_task(&["A change", "--review", "y"]);
    shop.sh("desk tasks take --as x; touch ../shop.desk/x/new; desk tasks done --as x Mine");
    shop.wait_for_task(&id, "review");
    forge(&shop, json!({"task": id, "by": "y", "step": "approved"}));
    wait_until("a second review", || {
        shop.story(&id).matches("is to review").count() == 2
    });
    assert_eq!(shop.landed(), [""; 0]);
    shop.tasks("review", &[&id, "--approve", "--as", "y"]).ok();
    shop.wait_for_task(&id, "done");
}

#[test]
fn a_task_is_not_called_done_while_its_teams_record_is_gone() {
    let shop = Shop::with(GREEN);
    shop.begin("x", "touch new");
    std::fs::remove_file(shop.home().join("teams/ops/team.json")).unwrap();
    shop.land("x").fails(1, "run desk up");
}

#[test]
fn landed_work_that_leaves_the_target_is_kept_and_told_of() {
    for way in [
        "git branch -f team HEAD",
        "desk down; git branch -D team; desk up",
    ] {
        let shop = Shop::with(GREEN);
        let id = shop.begin("x", "touch schema");
        let later = shop.add_task(&["Use it", "--after", &id]);
        shop.land("x").ok();
        shop.sh(way);
        shop.wait_for_task(&later, "blocked");
        wait_until("the inbox", || landing_items(&shop).contains("work of t1"));
        let commit = shop.task(&id)["commit"].as_str().unwrap().to_owned();
        assert_has(
            &shop.sh(&format!("git for-each-ref --contains {commit}")),
            "/dropped/",
        );
    }
}

#[test]
fn a_set_up_that_is_mended_on_the_target_starts_the_team() {
    for keys in ["", "sandbox = false"] {
        let shop = Shop::after("echo 'exit 1' > setup.sh");
        shop.team_file(&format!(
            "{GREEN}\nsetup = 'sh setup.sh'\n{keys}\n{IDLE_TEAM}"
        ));
        shop.sh_in("shop", "desk up --yes")
            .fails(1, "the set-up has failed");
        shop.sh("echo true > setup.sh");
        shop.commit("Mend");
        assert_has(&shop.sh("desk up --yes"), "is up");
    }
}

#[test]
fn no_part_of_a_change_lands_alone_if_its_holder_takes_another_task_with_no_server() {
    let mut shop = Shop::with(GREEN);
    shop.server.take().unwrap().stop();
    let id = shop.begin("x", &format!("touch new; {KEY} >> a.txt"));
    shop.done("x");
    shop.begin("x", "");
    assert_has(&shop.story(&id), "a private key, in `a.txt`");
}

#[test]
fn a_stash_or_a_commit_with_a_secret_is_kept_outside_the_repository() {
    let shop = Shop::with(GREEN);
    let stash = format!("echo good >> b.txt; {KEY} >> a.txt; git stash -q");
    let commit =
        format!("mkdir dist; {KEY} > dist/x; git add dist; git commit -qm Own; rm -r dist");
    let id = shop.begin("x", &format!("{stash}; {commit}; touch new"));
    shop.tasks("set", &[&id, "--cancel"]).ok();
    shop.begin("x", "");
    assert!(!shop.sh("git log --all --reflog -p").contains("MADEUP"));
    assert_has(
        &shop.sh("git -C ../shop.desk/x.kept-1 show stash:b.txt"),
        "good",
    );
}

#[test]
fn a_hook_sees_no_file_of_a_later_task_in_the_batch() {
    let mut shop = Shop::with(GREEN);
    shop.sh(
        r"printf '#!/bin/sh\n! ls bad\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
    );
    shop.server.take().unwrap().stop();
    for name in ["good", "bad"] {
        shop.begin("x", &format!("touch {name}"));
        shop.done("x");
    }
    shop.begin("x", "");
    shop.sh("desk up");
    assert_eq!(shop.wait_for_task("t1", "done")["attempts"], 0);
    shop.wait_for_story("t2", "A git hook of the repository refuses");
}

#[test]
fn a_task_that_came_by_token_names_who_asked_for_it() {
    let shop = Shop::with(GREEN);
    let mut runner = Desk::new();
    let token = shop.ok(&["token", "create", "ci", "--channel", "ops"]);
    let url = shop.server.as_ref().unwrap().url();
    runner.env = vec![("DESK_API".into(), url), ("DESK_TOKEN".into(), token)];
    runner.ok(&["tasks", "add", "ops", "A change"]);
    shop.retake("x", "touch new");
    shop.land("x").ok();
    assert_eq!(
        shop.sh("git log -1 --format='%(trailers)' team"),
        "Requested-by: ci\nTask: ops/t1"
    );
}

#[test]
fn the_set_ups_lines_do_not_land_with_an_agents_edit_of_the_same_file() {
    let keys = "check = 'true'\nsetup = 'grep -q local a.txt || echo local >> a.txt'";
    let shop = Shop::with(keys);
    shop.begin("x", "echo mine >> a.txt");
    shop.land("x").ok();
    assert_eq!(shop.sh("git show team:a.txt"), "1\n2\n3\n4\n5\nmine");

    shop.begin("x", "perl -pi -e s/1/one/ a.txt; chmod +x a.txt");
    shop.land("x").ok();
    assert_eq!(shop.sh("git show team:a.txt"), "one\n2\n3\n4\n5\nmine");
    assert_has(&shop.sh("git ls-tree team a.txt"), "100755");

    shop.begin("y", "echo more >> a.txt");
    shop.land("y").ok();
    shop.begin("x", "touch new; grep -q local a.txt; grep -q more a.txt");
    shop.land("x").ok();
    assert_eq!(shop.sh("git show --format= --name-only team"), "new");
    assert!(!shop.sh("git log -p --format= team").contains("local"));
}

#[test]
fn files_that_no_snapshot_may_have_follow_their_task_to_its_next_holder() {
    let shop = Shop::with(GREEN);
    let fixture = "tests/node_modules/a/index.js";
    let script = format!(
        "mkdir -p tests/node_modules/a; echo fixture > {fixture}; \
         for file in a.txt b.txt; do echo work >> $file; {KEY} >> $file; done"
    );
    let id = shop.begin("x", &script);
    shop.tasks("set", &["t1", "--release"]).ok();
    shop.begin("x", "test ! -e tests/node_modules; echo landed > b.txt");
    shop.land("x").ok();

    shop.tasks("take", &[&id, "--as", "y"]).ok();
    let files = format!("cat {fixture} b.txt; grep -h work a.txt b.txt.{id}-side");
    assert_eq!(shop.work("y", &files), "fixture\nlanded\nwork\nwork");
    shop.land("y").fails(6, "a private key");
    assert!(!shop.sh("git log --all --reflog -p").contains("MADEUP"));
}

#[test]
fn a_forced_file_that_is_left_out_is_not_forgotten() {
    let shop = Shop::with(GREEN);
    let script = "touch new; head -c 11000000 /dev/zero > big.log; git add -f big.log";
    shop.begin("x", script);
    shop.tasks("set", &["t1", "--release"]).ok();
    shop.tasks("take", &["t1", "--as", "x"]).ok();
    shop.work("x", "test -s big.log");
    shop.land("x").fails(6, "`big.log`");
    shop.retake("x", "");
    shop.done("x");
    shop.wait_for_story("t1", "`big.log`. Its holder insists");
}

#[test]
fn a_hook_that_fails_on_the_target_itself_costs_no_attempt() {
    let shop = Shop::of(Desk::new());
    shop.sh(
        r"cd .git/hooks; printf '#!/bin/sh\n! grep -x b b.txt\n' > pre-commit; chmod +x pre-commit",
    );
    let shop = shop.with_team(GREEN);
    let id = shop.begin("x", "touch new");
    shop.done("x");
    shop.wait_for_hold(&id, "hook fails on team itself");
    assert_eq!(shop.task(&id)["attempts"], 0);
    shop.begin("y", "echo mended > b.txt");
    shop.land("y").ok();
    shop.wait_for_task(&id, "done");
}

#[test]
fn a_large_file_is_let_through_by_the_targets_lfs_rule_and_not_by_the_users_branch() {
    let lfs = "git config filter.lfs.clean cksum; echo '*.bin filter=lfs' > .gitattributes";
    let shop = Shop::after(lfs).with_team(GREEN);
    shop.sh("echo '*.dat filter=lfs' > .gitattributes");
    shop.begin("x", "head -c 11000000 /dev/zero | tee a.bin > b.dat");
    let refusal = shop.land("x").stderr;
    assert_has(&refusal, "over 10 MiB: `b.dat`.");
}
