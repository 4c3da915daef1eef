//! The target follows the user's branch and its upstream, and `desk tasks revert` undoes a task.

use crate::support::shop::Shop;
use crate::support::{Desk, assert_has, read, wait_until};

const TEAM: &str = "check = 'echo >> ../../out/runs; test ! -e red'";
const IDENTITY: &str = "git config --global user.name u; git config --global user.email u@u";

fn shop() -> Shop {
    let shop = Shop::of(Desk::new());
    shop.sh(IDENTITY);
    shop.with_team(TEAM)
}

/// The branch `main` has an upstream, of which `colleague` is another clone.
pub fn with_upstream() -> Shop {
    let shop = Shop::of(Desk::new());
    shop.sh(IDENTITY);
    shop.sh("git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q; git branch -qu origin/main");
    shop.sh("git clone -q ../origin.git ../colleague");
    shop
}

fn colleague_pushes(shop: &Shop, script: &str) {
    let push = "git add -A; git commit -qm Theirs; git push -q";
    shop.sh_in("colleague", &format!("git pull -q; {script}; {push}"))
        .ok();
}

#[track_caller]
fn wait_until_merged(shop: &Shop, revision: &str) {
    let test = format!("git merge-base --is-ancestor {revision} team");
    wait_until("the merge", || shop.sh_in("shop", &test).code == 0);
}

fn land(shop: &Shop, script: &str) -> String {
    let id = shop.begin("x", script);
    shop.land("x").ok();
    id
}

fn wait_for_merge_task(shop: &Shop, id: &str) {
    wait_until("the task", || shop.tasks("show", &[id]).code == 0);
    assert_eq!(shop.task(id)["title"], "Merge main into team");
}

fn inbox_text(shop: &Shop) -> String {
    let items = shop.inbox();
    Vec::from_iter(items.iter().map(|it| it["text"].as_str().unwrap())).join("\n")
}

#[test]
fn the_users_commits_reach_the_target_by_a_real_merge_and_their_branch_stays() {
    let shop = shop();
    shop.sh("touch first");
    shop.commit("First");
    wait_until_merged(&shop, "main");
    assert_eq!(shop.sh("git rev-parse team"), shop.sh("git rev-parse main"));
    assert!(!shop.sh("desk status").contains("main"));

    land(&shop, "touch work");
    shop.sh("mkdir .husky; touch .husky/hook .env");
    shop.commit("Second");
    let own = shop.sh("git rev-parse main");
    wait_until_merged(&shop, "main");
    assert_eq!(
        shop.sh("git rev-parse team^2 main"),
        format!("{own}\n{own}")
    );
    assert_eq!(shop.sh("git diff --name-only main team"), "work");
    assert_has(&shop.sh("desk status"), "1 commit ahead of main");
    assert_eq!(shop.json(&["tasks", "list", "ops", "--all"]).len(), 1);
    wait_until("the lead's worktree", || {
        shop.worktree("lead").join(".husky").exists()
    });
    assert_eq!(inbox_text(&shop), "");
}

#[test]
fn base_names_the_branch_and_false_follows_none() {
    let shop = shop();
    shop.sh("git switch -qc other; touch other");
    shop.commit("Other");
    assert_has(
        &shop.sh("desk up 2>&1"),
        "lacks 1 of your commits, since it follows main",
    );
    shop.sh(
        "sed -i.log '1i\\\nbase = false\n' desk.toml; desk up -y; git switch -q main; touch mine",
    );
    shop.commit("Mine");
    land(&shop, "touch work");
    assert_eq!(shop.landed(), ["Work of x"]);

    shop.sh("perl -pi -e 's/false/\"nowhere\"/' desk.toml");
    shop.sh_in("shop", "desk up -y")
        .fails(1, "nowhere, is no branch");
    shop.sh("perl -pi -e s/nowhere/other/ desk.toml; desk up -y");
    wait_until_merged(&shop, "other");
}

#[test]
fn a_conflict_becomes_one_task_which_lands_as_a_merge() {
    let shop = shop();
    land(&shop, "echo team > b.txt");
    shop.sh("echo mine > b.txt; mkdir .husky; touch .husky/hook");
    shop.commit("Mine");
    wait_for_merge_task(&shop, "t2");
    shop.sh("touch later");
    shop.commit("Later");
    assert_has(&shop.sh("desk status"), "2 commits behind main");

    shop.tasks("take", &["t2", "--as", "y"]).ok();
    shop.land("y").fails(6, "conflict markers in `b.txt`");
    shop.retake(
        "y",
        "grep -q mine b.txt; grep -q team b.txt; echo both > b.txt",
    );
    shop.land("y").ok();
    wait_until_merged(&shop, "main");
    assert_eq!(
        shop.sh("git merge -q team; cat b.txt; ls later"),
        "both\nlater"
    );
    assert_eq!(shop.json(&["tasks", "list", "ops", "--all"]).len(), 2);
    assert_eq!(inbox_text(&shop), "");
    shop.tasks("revert", &["t2"])
        .fails(1, "merges your own commits");
}

#[test]
fn a_red_merge_becomes_a_task_which_is_withdrawn_once_the_user_has_mended_it() {
    let shop = shop();
    shop.sh("touch red");
    shop.commit("Red");
    wait_for_merge_task(&shop, "t1");
    land(&shop, "test ! -e red; touch work");
    shop.sh("git mv red green");
    shop.commit("Green");
    wait_until_merged(&shop, "main");
    shop.wait_for_task("t1", "cancelled");
    assert_eq!(inbox_text(&shop), "");
}

#[test]
fn a_merge_that_drops_the_users_changes_needs_a_person_and_is_told_of() {
    let shop = shop();
    shop.sh("touch red precious");
    shop.commit("Red");
    wait_for_merge_task(&shop, "t1");
    shop.tasks("take", &["t1", "--as", "y"]).ok();
    shop.work("y", "git reset -q --hard");
    shop.done("y");
    shop.wait_for_task("t1", "review");
    shop.tasks("review", &["t1", "--reject", "No"]).ok();
    shop.retake("y", "git checkout main -- precious");
    shop.land("y").ok();
    assert_has(&inbox_text(&shop), "undoes your branch's changes to `red`");
}

#[test]
fn a_merge_cannot_undo_a_protected_file_of_the_teams_unasked() {
    let shop = shop();
    let id = shop.begin("x", "mkdir .husky; touch .husky/hook");
    shop.done("x");
    shop.wait_for_task(&id, "review");
    shop.tasks("review", &[&id, "--approve"]).ok();
    shop.wait_for_task(&id, "done");
    shop.sh("touch red");
    shop.commit("Red");
    wait_for_merge_task(&shop, "t2");
    shop.tasks("take", &["t2", "--as", "y"]).ok();
    shop.work("y", "rm -r red .husky");
    shop.done("y");
    shop.wait_for_story("t2", "`.husky/hook`, which only a person");
}

#[test]
fn a_commit_that_the_user_brings_back_returns_to_the_target() {
    let shop = shop();
    land(&shop, "touch work");
    let is_followed = || shop.sh("git diff --name-only main team") == "work";
    for step in [
        "echo one > note; git add note; git commit -qm One; git branch one",
        "git reset -q --hard HEAD~",
        "git merge -q one",
        "echo two > note; git commit -qa --amend -m Two; git branch two",
        "git reset -q --hard one",
        "git reset -q --hard two; touch more; git add more; git commit -qm More",
    ] {
        shop.sh(step);
        wait_until(step, is_followed);
    }
    assert_eq!(shop.sh("git merge -q team; cat note"), "two");
    assert_eq!(inbox_text(&shop), "");
}

#[test]
fn dropping_an_edited_squash_takes_no_task_off_the_target_and_is_told_of() {
    let shop = shop();
    land(&shop, "echo 6 >> a.txt; touch new");
    shop.sh("git merge -q --squash team; git rm -qf new; git commit -qm Most");
    wait_until_merged(&shop, "main");
    shop.sh("git reset -q --hard HEAD~");
    wait_until("the item", || {
        inbox_text(&shop).contains("team keeps its changes")
    });
    assert_eq!(shop.sh("git diff --name-only main team"), "a.txt\nnew");
}

#[test]
fn status_names_a_merges_task_until_it_is_cancelled() {
    let shop = shop();
    shop.sh("touch red");
    shop.commit("Red");
    wait_for_merge_task(&shop, "t1");
    wait_until("the status", || {
        shop.sh("desk status").contains("t1 is to merge")
    });
    shop.tasks("set", &["t1", "--cancel"]).ok();
    assert_eq!(shop.row("team")["on"], "1 commit behind main");
}

#[test]
fn a_holders_own_merge_keeps_its_ancestry() {
    let shop = shop();
    land(&shop, "echo team > b.txt");
    shop.sh("echo mine > b.txt");
    shop.commit("Mine");
    wait_for_merge_task(&shop, "t2");
    land(
        &shop,
        "git merge main || true; echo both > b.txt; git commit -qam Merged",
    );
    shop.wait_for_task("t2", "cancelled");
    assert_eq!(shop.sh("git merge -q team; cat b.txt"), "both");
}

#[test]
fn the_target_catches_up_after_a_merge_or_a_squash_with_no_further_check() {
    for take in [
        "git merge -q --no-ff --no-edit team",
        "git merge -q --squash team; git commit -qm All",
    ] {
        let shop = shop();
        land(&shop, "echo one > b.txt");
        shop.sh(take);
        wait_until_merged(&shop, "main");
        assert_eq!(read(shop.path("out/runs")).len(), 1);
        assert!(!shop.sh("desk status").contains("main"));
        assert_eq!(inbox_text(&shop), "");
    }
}

#[test]
fn a_squash_is_recognised_after_both_sides_have_changed_its_lines() {
    let shop = shop();
    land(&shop, "echo one > b.txt; echo 6 >> a.txt; touch gone");
    land(&shop, "echo two > b.txt; rm gone");
    shop.sh("desk down; touch own");
    shop.commit("Own");
    shop.sh("git merge -q --squash team~; git commit -qm First; perl -pi -e s/6/six/ a.txt");
    shop.commit("Edit");
    shop.sh("desk up");
    wait_until_merged(&shop, "main");
    assert_eq!(
        shop.sh("git merge -q team; cat b.txt; tail -1 a.txt; test ! -e gone"),
        "two\nsix"
    );
}

#[test]
fn a_commit_that_the_user_amends_or_drops_does_not_come_back_and_no_task_goes_with_it() {
    let shop = shop();
    land(&shop, "touch work");
    shop.sh("echo typo > note; touch oops");
    shop.commit("Note");
    wait_until_merged(&shop, "main");
    shop.sh("echo fixed > note; git commit -qa --amend --no-edit");
    wait_until_merged(&shop, "main");
    assert_eq!(shop.sh("git show team:note"), "fixed");

    shop.sh("git reset -q --hard HEAD~");
    wait_until("the drop", || {
        shop.sh("git diff --name-only main team") == "work"
    });
    for take in [
        "git merge -q --no-ff --no-edit team",
        "git merge -q --squash team; git commit -qm All",
    ] {
        shop.sh(take);
        wait_until_merged(&shop, "main");
        shop.sh("git reset -q --hard HEAD~; touch \"$(git rev-parse team)\"");
        shop.commit("Instead");
        wait_until_merged(&shop, "main");
        assert_eq!(shop.sh("git diff --name-only main team"), "work");
    }
    assert_eq!(shop.json(&["tasks", "list", "ops", "--all"]).len(), 1);
}

#[test]
fn a_colleagues_commits_are_fetched_and_no_ref_of_the_users_moves() {
    let shop = with_upstream().with_team(TEAM);
    let refs = "git rev-parse main origin/main";
    let before = shop.sh(refs);
    colleague_pushes(&shop, "touch theirs");
    shop.sh("desk up");
    wait_until("the merge", || {
        shop.sh_in("shop", "git show team:theirs").code == 0
    });
    assert_eq!(shop.sh(refs), before);

    colleague_pushes(&shop, "touch more");
    shop.sh("git fetch -q");
    wait_until_merged(&shop, "origin/main");
}

#[test]
fn with_no_network_work_goes_on_and_one_item_says_why() {
    let shop = with_upstream();
    colleague_pushes(&shop, "touch theirs");
    shop.sh("git fetch -q; mv ../origin.git ../away.git");
    let shop = shop.with_team(TEAM);
    wait_until("the item", || {
        inbox_text(&shop).contains("cannot fetch origin/main")
    });
    wait_until_merged(&shop, "origin/main");
    land(&shop, "touch work");
    assert_eq!(shop.inbox().len(), 1);
    shop.sh("mv ../away.git ../origin.git; desk up");
    wait_until("its end", || shop.inbox().is_empty());
}

#[test]
fn a_target_that_is_the_base_is_not_merged_and_status_says_how_far_behind_it_is() {
    let shop = with_upstream();
    colleague_pushes(&shop, "touch theirs");
    let shop = shop.with_team(&format!("{TEAM}\ntarget = 'main'"));
    wait_until("the fetch", || {
        shop.sh("desk status")
            .contains("1 commit behind origin/main")
    });
    land(&shop, "touch work");
    assert!(!shop.path("shop/theirs").exists());
    assert_eq!(shop.row("main")["behindUpstream"], 1);
}

#[test]
fn a_reversal_lands_through_the_queue_once() {
    let shop = shop();
    let id = land(&shop, "echo 6 >> a.txt; touch new");
    land(&shop, "echo later > b.txt");
    assert_eq!(
        shop.tasks("revert", &[&id, "It", "is", "wrong"])
            .ok()
            .trim(),
        "t3"
    );
    shop.wait_for_task("t3", "done");
    assert_eq!(shop.sh("git diff --name-only main team"), "b.txt");
    let message = shop.sh("git log -1 --format=%B team");
    assert_has(
        &message,
        "Revert t1: A change\n\nIt is wrong\n\nThis reverts t1",
    );
    assert_eq!(shop.tasks("revert", &[&id]).ok().trim(), "t3");
    shop.tasks("revert", &[&shop.add_task(&["Open"])])
        .fails(5, "has landed no commit");
}

#[test]
fn a_reversal_that_conflicts_is_open_to_any_member() {
    let shop = shop();
    let id = land(&shop, "echo one > b.txt; touch new");
    land(&shop, "echo two > b.txt");
    shop.tasks("revert", &[&id]).ok();
    shop.wait_for_task("t3", "open");
    shop.tasks("set", &["t3", "--cancel"]).ok();
    shop.tasks("revert", &[&id]).ok();
    shop.wait_for_task("t4", "open");
    shop.retake(
        "y",
        "test ! -e new; grep -q '^<<<<<<<' b.txt; echo settled > b.txt",
    );
    shop.land("y").ok();
    assert_eq!(shop.sh("git diff --name-only main team"), "b.txt");
}
