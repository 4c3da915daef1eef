//! Each member's worktree: what it starts with, and how its work is kept.

use std::time::Duration;

use serde_json::json;

use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::{Desk, assert_has, read, wait_until, wait_up_to};

const GREEN: &str = "check = 'true'";
const DIRTY: &str = "echo edited > a.txt; mkdir -p deep; echo new > deep/new";

#[track_caller]
fn assert_kept(shop: &Shop, id: &str) {
    assert_eq!(
        shop.sh(&format!("git show {0}:a.txt {0}:deep/new", shop.kept(id))),
        "edited\nnew"
    );
}

#[test]
fn the_next_task_starts_at_the_tip_with_the_caches_and_none_of_the_last_ones_files() {
    let shop = Shop::with(GREEN);
    let first = shop.begin("x", &format!("{DIRTY}; mkdir cache; touch cache/built; git add deep; touch $(git rev-parse --git-dir)/index.lock"));
    shop.begin("y", "touch landed");
    shop.land("y").ok();
    shop.tasks("set", &[&first, "--cancel"]).ok();
    shop.begin("x", "");
    assert_eq!(
        shop.work(
            "x",
            "git status --porcelain; git rev-parse HEAD; ls . cache"
        ),
        format!(
            "{}\n.:\na.txt\nb.txt\ncache\nlanded\n\ncache:\nbuilt",
            shop.sh("git rev-parse team")
        )
    );
    assert_kept(&shop, &first);
}

#[test]
fn a_release_a_removal_and_down_keep_all_work_on_a_ref_that_the_thread_names() {
    let ways = [
        "desk tasks set t1 --release",
        "desk members remove ops x",
        "desk members mute ops x",
        "desk down",
        "desk down --remove",
    ];
    for way in ways {
        let shop = Shop::with(GREEN);
        let id = shop.begin("x", DIRTY);
        shop.sh(way);
        assert_kept(&shop, &id);
        shop.sh("desk up; desk tasks set t1 --for y; desk tasks take --as y");
        assert_eq!(shop.work("y", "cat a.txt deep/new"), "edited\nnew", "{way}");
        shop.land("y").ok();
    }
}

#[test]
fn a_holder_that_is_killed_is_followed_by_one_that_has_its_work() {
    let script = r#"if [ "$DESK_SESSION_ID" = coder-1 ]; then echo half > half; kill -9 $$; fi; echo rest > rest; desk tasks done ok"#;
    let shop = Shop::with_coders(GREEN, 2, script);
    shop.add_task(&["Both halves"]);
    shop.tasks("wait", &[]).ok();
    assert_eq!(shop.sh("git show team:half team:rest"), "half\nrest");
    assert_has(&shop.prompts_of("t1"), "the work on this task so far");
}

#[test]
fn if_a_snapshot_fails_nothing_is_removed() {
    let shop = Shop::watching_git().with_team(GREEN);
    shop.begin("x", DIRTY);
    shop.sh("echo x > ~/broken-in");
    shop.sh_in("shop", "desk down --remove")
        .fails(1, "nothing was removed");
    assert_eq!(
        shop.sh("cat ../shop.desk/x/deep/new; ls ../shop.desk"),
        "new\n_check\nlead\nx"
    );
}

#[test]
fn work_is_kept_whatever_has_become_of_the_worktrees_own_git() {
    for damage in [
        "echo junk > .git/index",
        "echo junk > .git/HEAD",
        "rm -r .git/objects",
        "echo junk > ~/.config/desk/teams/ops/worktrees/x.index",
    ] {
        let shop = Shop::with(GREEN);
        let id = shop.begin("x", &format!("{DIRTY}; git commit -qam Own; {damage}"));
        shop.sh("desk down --remove");
        assert_kept(&shop, &id);
    }
}

#[test]
fn a_stash_and_a_branch_of_a_holders_own_are_kept_when_its_git_is_replaced() {
    let shop = Shop::with(GREEN);
    let stash = "echo stashed > b.txt; git stash -q";
    let branch =
        "git switch -qc side; echo branched > b.txt; git commit -qam Side; git switch -q -";
    shop.begin("x", &format!("{stash}; {branch}; touch new"));
    shop.land("x").ok();
    shop.begin("x", "");
    let kept = "git for-each-ref --format='%(refname):b.txt' refs/desk/ops/loose";
    assert_eq!(
        shop.sh(&format!("git show $({kept}) | sort")),
        "branched\nstashed"
    );
    assert_eq!(
        shop.sh("git stash list; git branch --format='%(refname:short)'"),
        "main\nteam"
    );
}

#[test]
fn removal_keeps_ignored_files_but_no_cache_and_touches_nothing_of_the_users() {
    let shop = Shop::of(Desk::new());
    shop.sh("git branch desk/ops/t1; git worktree add -q ../mine; git worktree add -q ../unplugged; rm -r ../unplugged; echo node_modules >> .git/info/exclude");
    let theirs =
        || shop.sh("git worktree list --porcelain; git for-each-ref refs/heads | grep -v team");
    let before = theirs();
    shop.team_file(&format!("{GREEN}\n{IDLE_TEAM}"));
    shop.sh("desk up --yes; desk members mute ops lead");
    for _ in 0..2 {
        shop.begin("human", "date +%N >> a.txt; mkdir -p node_modules; touch node_modules/m; echo precious > run.log");
        shop.land("human").ok();
    }
    assert_has(
        &shop.sh("desk down --remove"),
        "files that git ignores are kept in",
    );
    assert_eq!(
        shop.sh("cd ../shop.desk; find . -type f"),
        "./human.kept-1/run.log"
    );
    assert_eq!(theirs(), before);
    shop.sh("mkdir ../shop.desk/lead; touch ../shop.desk/lead/mine");
    shop.sh_in("shop", "desk up --yes")
        .fails(1, "desk has not made it");
}

#[test]
fn edits_that_belong_to_no_task_are_kept_and_told_of() {
    let shop = Shop::with_coders(GREEN, 1, "ls > saw; desk tasks done ok");
    shop.work("coder-1", "echo stray > stray");
    shop.add_task(&["A change"]);
    shop.tasks("wait", &[]).ok();
    let note = shop
        .history()
        .into_iter()
        .find(|it| it.contains("belong to no task"))
        .unwrap();
    assert_eq!(
        shop.sh(&format!(
            "git show {}:stray",
            note.rsplit('`').nth(1).unwrap()
        )),
        "stray"
    );
    assert!(!shop.sh("git show team:saw").contains("stray"));
}

#[test]
fn a_real_conflict_in_unfinished_work_is_told_once_to_both_holders() {
    // Each coder's first turn ends with its edit made, and its second waits.
    let script = r#"case $DESK_TASK in t3) line=5;; *) line=1;; esac
        if [ -e began.log ]; then until [ -e ~/go ]; do sleep 0.02; done; fi
        perl -pi -e "s/.+/$DESK_TASK/ if \$. == $line" a.txt; touch began.log
        case $prompt in *"A warning"*) desk tasks block Which?;; esac"#;
    let shop = Shop::with_coders(GREEN, 3, script);
    (0..3).for_each(|_| drop(shop.add_task(&["Edit a line"])));
    let stories =
        [("t1", "on t2"), ("t2", "on t1")].map(|(id, other)| shop.wait_for_story(id, other));
    stories
        .iter()
        .for_each(|story| assert_has(story, "in `a.txt`"));
    shop.touch("go");
    for id in ["t1", "t2"] {
        shop.wait_for_task(id, "blocked");
        assert_eq!(shop.story(id).matches("conflicts with").count(), 1);
    }
    assert!(!shop.story("t3").contains("conflicts with"));
}

#[test]
fn tasks_whose_paths_overlap_wait_for_each_others_landing() {
    let shop = Shop::with("check = 'while [ -e ~/out/hold ]; do sleep 0.02; done'");
    shop.touch("out/hold");
    (0..2).for_each(|_| drop(shop.add_task(&["--paths", "a.txt", "Edit it"])));
    shop.sh("desk tasks take --as x; echo 6 >> ../shop.desk/x/a.txt; desk tasks done --as x Six");
    shop.tasks("take", &["t2", "--as", "y"])
        .fails(5, "waits for t1");
}

#[test]
fn each_worktree_is_set_up_once_for_each_lock_file_with_its_copies_and_its_own_ports() {
    let shop = Shop::of(Desk::new());
    shop.sh("echo KEY=1 > .env; echo .env >> .git/info/exclude; mkdir cache; touch cache/seed other.log; echo cache/ > .worktreeinclude");
    let keys = "copy = ['.env']\nsetup = 'echo $DESK_PORT >> ~/out/ports; mkdir -p built; touch built/it'\ncheck = 'ls .env cache/seed built/it'";
    let shop = shop.up(&format!("{keys}\n[agents.x]\ncommand = '[ $DESK_DUTY = work ] && touch $DESK_TASK.$(cat ~/kind) && desk tasks done $DESK_PORT; true'"));
    let ports = || read(shop.path("out/ports"));
    assert_eq!(ports(), "20000\n20020\n");
    assert_eq!(
        shop.work("x", "ls .env cache/seed; ls other.log 2>/dev/null || true"),
        ".env\ncache/seed"
    );
    shop.sh(": > .git/info/exclude");
    for kind in ["txt", "lock", "txt"] {
        shop.sh(&format!(
            "echo {kind} > ../kind; desk tasks add Go; desk tasks wait"
        ));
    }
    // The check's worktree, which has the first ports, is set up again for any new file.
    assert_eq!(ports(), "20000\n20020\n20000\n20000\n20020\n20000\n");
    assert_eq!(
        (shop.landed(), shop.sh("git diff --name-only main team")),
        (
            vec!["20020".to_owned(); 3],
            "t1.txt\nt2.lock\nt3.txt".into()
        )
    );
}

#[test]
fn a_worktree_that_is_deleted_is_made_again_with_its_last_snapshot() {
    let script =
        "if [ -e half ]; then desk tasks done ok; else touch half; desk tasks block Well?; fi";
    let shop = Shop::with_coders(GREEN, 1, script);
    shop.add_task(&["Two turns"]);
    wait_until("the snapshot", || {
        shop.sh("desk tasks show t1 --diff").contains("half")
    });
    shop.sh("rm -r ../shop.desk/coder-1");
    shop.reply_to_task("t1", "human", "Go on");
    shop.wait_for_task("t1", "done");
}

#[test]
fn a_task_can_be_taken_and_finished_with_no_server_and_lands_when_there_is_one() {
    let mut shop = Shop::with(GREEN);
    shop.server.take().unwrap().stop();
    let id = shop.begin("x", DIRTY);
    shop.done("x");
    assert_eq!(shop.inbox()[0]["command"], "desk up");
    shop.begin("x", "touch second");
    shop.sh("desk up");
    shop.wait_for_task(&id, "done");
    assert_eq!(shop.sh("git diff --name-only main team"), "a.txt\ndeep/new");
}

#[test]
fn whatever_a_holder_does_with_git_its_files_land() {
    let scripts = [
        "echo new > fixture.log; git add -f fixture.log",
        "git config --global core.splitIndex true; echo new > split.log; git add -f split.log",
        "git update-index --assume-unchanged b.txt; git update-index --skip-worktree a.txt; echo new | tee a.txt > b.txt",
        "git checkout -q --orphan other; echo new > b.txt; git -c user.name=x -c user.email=x@x commit -qam Root",
        "git init -q lib; echo new > lib/f; cd lib; git add f; git -c user.name=x -c user.email=x@x commit -qm f; cd ..; git add lib; rm -rf lib/.git",
        "echo new > gen/mine; echo new > gen/made",
    ];
    for (script, files) in scripts.into_iter().zip([
        "fixture.log",
        "split.log",
        "a.txt\nb.txt",
        "b.txt",
        "lib/f",
        "gen/made\ngen/mine",
    ]) {
        let shop =
            Shop::with("check = '! ls red'\nsetup = 'mkdir -p gen; touch gen/made gen/other'");
        shop.begin("x", &format!("{script}; touch red"));
        shop.land("x").fails(6, "The check fails");
        shop.work("x", "rm red");
        shop.land("x").ok();
        assert_eq!(shop.sh("git diff --name-only main team"), files);
    }
}

#[test]
#[ignore = "takes half a minute"]
fn a_conflict_is_told_to_a_headless_agent_in_the_middle_of_its_turn() {
    let rules = json!([
        ["What happened last", [{"shell": "touch ~/reminded"}, {"steered": true}, {"shell": "desk tasks block --as a Which?"}]],
        ["Mine", [{"shell": "echo mine > b.txt"}]],
    ]);
    let shop = Shop::scripted(json!({"steering": true, "rules": rules}));
    let shop = shop.up(&format!("{GREEN}\n[agents.a]"));
    shop.add_task(&["Mine"]);
    wait_until("its second turn", || shop.path("reminded").exists());
    wait_until("its snapshot", || {
        !shop.sh("git for-each-ref refs/desk").is_empty()
    });
    shop.add_task(&["Theirs", "--for", "human"]);
    shop.sh(
        "desk tasks take t2; echo theirs > ../shop.desk/human/b.txt; desk tasks done --wait ok",
    );
    shop.work("a", "echo more >> b.txt");
    let steered = || Some(shop.transcript("a")).filter(|it| it.contains("steered: "));
    let steered = wait_up_to(Duration::from_secs(90), "the warning", steered);
    assert_has(
        &steered,
        "conflicts with what has landed on team since it began, in `b.txt`",
    );
}

#[test]
fn a_holder_that_goes_on_writing_after_done_loses_no_file() {
    let shop = Shop::with("check = '! ls red'");
    shop.begin("x", "touch red; desk tasks done --as x Early; for it in $(seq 400); do echo $it > file$it; sleep 0.002; done");
    shop.wait_for_task("t1", "working");
    shop.tasks("take", &["--as", "x"]).ok();
    assert_eq!(shop.work("x", "ls file* | wc -l"), "400");
}

#[test]
fn a_take_brings_along_edits_that_were_begun_but_none_of_the_last_tasks() {
    let shop = Shop::with(GREEN);
    let first = shop.begin(
        "x",
        "touch unwanted; echo data >> .gitignore; mkdir data; echo kept > data/n",
    );
    shop.tasks("set", &[&first, "--cancel"]).ok();
    shop.kept(&first);
    wait_until("the end of its task", || {
        shop.work("x", "git branch --show-current").is_empty()
    });
    shop.work("x", "touch begun");
    shop.begin("x", "");
    shop.land("x").ok();
    wait_until("the tidying", || {
        shop.sh("git for-each-ref 'refs/desk/ops/t2-*'").is_empty()
    });
    assert_eq!(shop.sh("git diff --name-only main team; git grep -h . $(git for-each-ref --format='%(refname)' refs/desk) -- data"), "begun\nkept");
}

#[test]
fn a_turn_that_down_cuts_off_goes_on_from_its_work() {
    let script = "if [ -e half ]; then touch rest; desk tasks done ok; else touch half ~/began; sleep 600; fi";
    let shop = Shop::with_coders(GREEN, 1, script);
    shop.add_task(&["Two turns"]);
    wait_until("the turn", || shop.path("began").exists());
    shop.sh("desk down --remove; desk up; desk tasks wait");
    assert_eq!(
        (
            shop.sh("git diff --name-only main team").as_str(),
            shop.task("t1")["attempts"].as_u64()
        ),
        ("half\nrest", Some(0))
    );
}

#[test]
fn a_repository_that_is_moved_keeps_its_board_and_all_work() {
    for (script, dir, worktree) in [
        ("mv shop store", "store", "shop.desk/x"),
        (
            "mkdir far; mv shop shop.desk far",
            "far/shop",
            "far/shop.desk/x",
        ),
    ] {
        let shop = Shop::with(GREEN);
        shop.begin("x", "touch half");
        shop.shell(script).ok();
        shop.sh_in(worktree, "touch rest; desk tasks done ops --as x Both")
            .fails(5, "run desk up there");
        shop.sh_in(dir, "desk up").ok();
        shop.sh_in(worktree, "git status; desk tasks done --as x --wait Both")
            .ok();
        assert_eq!(
            shop.sh_in(dir, "git diff --name-only main team").ok(),
            "half\nrest\n"
        );
    }
}

#[test]
fn the_lead_follows_the_target_with_its_own_notes() {
    let shop = Shop::with(GREEN);
    assert_eq!(
        shop.work("lead", "git rev-parse team"),
        shop.sh("git rev-parse team")
    );
    shop.work("lead", "echo plan > plan.md");
    shop.begin("x", "touch landed");
    shop.land("x").ok();
    wait_until("the lead to follow", || {
        shop.worktree("lead").join("landed").exists()
    });
    assert_eq!(shop.work("lead", "cat plan.md"), "plan");
}
