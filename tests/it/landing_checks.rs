//! How a check is run: as in a fresh clone, through flakes and pauses, and several at once.

use rustix::process::Signal;

use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::{Desk, assert_has, read, wait_until};

const COUNTED: &str = "echo >> ~/out/runs";
const GATE: &str = "while [ -e ~/out/hold ]; do sleep 0.02; done";

fn count(shop: &Shop, file: &str) -> usize {
    read(shop.path(&format!("out/{file}"))).lines().count()
}

#[test]
fn a_check_finds_nothing_that_an_earlier_one_wrote_except_for_caches() {
    let litter = "ls -d old.log cache pipe locked ~/.rc 2>&- | grep . && exit 1; grep -q 5 a.txt || exit 1; \
                  mkdir -p cache locked/in target kept ~/.cache/pip; touch old.log cache/it ~/.rc target/CACHEDIR.TAG; \
                  mkfifo pipe; chmod 500 locked; : > a.txt; \
                  for it in target kept ~/.cache/pip; do echo >> $it/runs; done; cat target/runs kept/runs ~/.cache/pip/runs > ~/out/runs";
    let shop = Shop::with(&format!("check = '{litter}'\ncache = ['kept']"));
    let age = || {
        shop.worktree("_check")
            .join("b.txt")
            .metadata()
            .unwrap()
            .modified()
            .unwrap()
    };
    let before = age();
    for name in ["one", "two"] {
        shop.begin("x", &format!("touch {name}"));
        shop.land("x").ok();
    }
    assert_eq!((count(&shop, "runs"), age()), (9, before));
}

#[test]
fn a_task_does_not_pass_on_an_earlier_build() {
    let sources = "mkdir src; echo true > src/util; echo '. cache/util' > src/main";
    let shop = Shop::after(sources)
        .with_team("check = 'mkdir -p cache && cp src/* cache/ && sh -e cache/main'");
    shop.begin("x", "rm src/util");
    shop.land("x").fails(6, "The check fails on its merge");
}

#[test]
fn the_set_up_runs_again_unless_nothing_that_it_depends_on_has_changed() {
    let keys = "setup = 'case $PWD in *_check) echo >> ~/out/setups;; esac; mkdir -p cache; cp b.txt cache/client'\n\
                check = 'grep -q b cache/client && sh test.sh'";
    let shop = Shop::after("echo true > test.sh").with_team(keys);
    let setups_for = |script: &str| {
        let before = count(&shop, "setups");
        shop.begin("x", script);
        shop.land("x").ok();
        count(&shop, "setups") - before
    };
    let unwatched = usize::from(!cfg!(target_os = "linux"));
    assert_eq!(setups_for("echo 6 >> a.txt"), unwatched);
    assert_eq!(setups_for("touch new"), 1);
    assert_eq!(setups_for("rm -r ../_check/cache; echo 7 >> a.txt"), 1);
    assert_eq!(
        setups_for("echo 'echo b >> cache/client' > test.sh"),
        unwatched
    );
    assert_eq!(setups_for("echo 8 >> a.txt"), 1);
    shop.begin("x", "echo other > b.txt");
    shop.land("x").fails(6, "The check fails on its merge");
}

#[test]
fn every_check_has_the_set_ups_edit_of_a_copied_file() {
    let keys = "copy = ['.env']\nsetup = 'echo DB=own > .env'\ncheck = 'grep -qx DB=own .env'";
    let shop = Shop::after("echo DB=users > .env; echo .env >> .gitignore").with_team(keys);
    for script in ["echo 6 >> a.txt", "touch new"] {
        shop.begin("x", script);
        shop.land("x").ok();
    }
    assert_eq!(shop.sh("cat .env"), "DB=users");
}

#[test]
fn a_set_up_that_desk_has_cut_short_runs_again_before_the_agent_is_woken() {
    let setup = format!(
        "rm -f deps.log; case $PWD in */x) echo >> ~/out/setups; {GATE};; esac; touch deps.log"
    );
    let agent = "[agents.x]\ncommand = '[ -z $DESK_TASK ] || ls >> ~/saw'";
    let team = format!("check = 'true'\ntarget = 'main'\nsetup = '{setup}'\n{IDLE_TEAM}{agent}");
    let shop = Shop::of(Desk::new()).up(&team);
    shop.sh("touch a.lock ~/out/hold; rm ~/out/setups");
    shop.commit("Lock");
    shop.add_task(&["A change"]);
    wait_until("the set-up", || count(&shop, "setups") == 1);
    shop.team_file(&format!("goal = 'Another'\n{team}"));
    shop.sh("desk up --yes");
    wait_until("its second run", || count(&shop, "setups") == 2);
    shop.sh("rm ~/out/hold");
    wait_until("the agent", || !read(shop.path("saw")).is_empty());
    assert_has(&read(shop.path("saw")), "deps.log");
}

#[test]
fn a_check_of_several_lines_fails_when_one_does() {
    let shop = Shop::with("check = '''\n! ls red\necho linted\n'''");
    shop.begin("x", "touch red");
    shop.land("x").fails(6, "The check fails on its merge");
}

#[test]
fn a_flake_costs_no_attempt_and_is_noted_and_counted() {
    let flaky =
        "test ! -e new || test -e ~/out/once || { touch ~/out/once; echo By chance; exit 1; }";
    let shop = Shop::with(&format!("check = '{COUNTED}; {flaky}'"));
    let id = shop.begin("x", "touch new");
    shop.land("x").ok();
    assert_eq!(
        (shop.task(&id)["attempts"].as_u64(), count(&shop, "runs")),
        (Some(0), 2)
    );
    assert_has(&shop.story(&id), "The check is flaky");
    assert_has(&shop.story(&id), "    By chance");
    assert_has(&shop.sh("desk status"), "1 flake in the last 7 days");
}

#[test]
fn a_red_target_is_tried_again_soon_with_nobody_there() {
    let shop = Shop::with("check = '! ls ~/out/offline'");
    shop.touch("out/offline");
    let id = shop.begin("x", "touch new");
    shop.done("x");
    shop.wait_for_hold(&id, "fails on the target itself");
    shop.sh("rm ~/out/offline");
    assert_eq!(shop.wait_for_task(&id, "done")["attempts"], 0);
    wait_until("an empty inbox", || shop.inbox().is_empty());
}

#[test]
fn a_red_target_costs_about_one_check_for_each_task_even_if_the_team_is_brought_up_meanwhile() {
    let shop = Shop::with(&format!("check = '{COUNTED}; {GATE}; false'"));
    shop.touch("out/hold");
    for number in 0..8 {
        let id = shop.begin("x", &format!("touch {number}"));
        shop.done("x");
        shop.wait_for_story(&id, "is the snapshot");
    }
    shop.sh("desk up; rm ~/out/hold");
    shop.tasks("wait", &[]).fails(6, "only a person");
    assert!(count(&shop, "runs") <= 8 + 6, "{}", count(&shop, "runs"));
}

#[test]
fn time_in_which_the_server_was_suspended_does_not_count() {
    let shop = Shop::with(&format!("check = '{COUNTED}; {GATE}'\ntimeout = '5s'"));
    shop.touch("out/hold");
    let id = shop.begin("x", "touch new");
    shop.done("x");
    wait_until("the check", || count(&shop, "runs") == 1);
    let server = &shop.server.as_ref().unwrap().process;
    server.signal(Signal::STOP);
    // This is the time that is not to count.
    std::thread::sleep(std::time::Duration::from_secs(6));
    server.signal(Signal::CONT);
    shop.post(&["Awake"]);
    shop.sh("rm ~/out/hold");
    shop.wait_for_task(&id, "done");
    assert_eq!(count(&shop, "runs"), 1);
}

#[test]
fn parallel_checks_run_at_once_on_prefixes_of_the_queue() {
    let check = format!(
        "check = 'echo $(ls -d n*) $DESK_PORT >> ~/out/runs; {GATE}; ! ls red'\nparallel = 3"
    );
    let shop = Shop::with(&check);
    shop.touch("out/hold");
    for (number, script) in (1..).zip(["touch n1", "touch n2 red", "touch n3"]) {
        shop.begin("x", script);
        shop.done("x");
        wait_until("its check", || count(&shop, "runs") == number);
    }
    let runs = read(shop.path("out/runs"));
    let (prefixes, mut ports): (Vec<_>, Vec<_>) =
        runs.lines().map(|it| it.rsplit_once(' ').unwrap()).unzip();
    ports.dedup();
    assert_eq!(
        (prefixes, ports.len()),
        (vec!["n1", "n1 n2", "n1 n2 n3"], 3)
    );
    shop.sh("rm ~/out/hold");
    shop.tasks("wait", &["t1", "t3"]).ok();
    assert_eq!(shop.wait_for_task("t2", "working")["attempts"], 1);
    assert_eq!(shop.sh("git diff --name-only main team"), "n1\nn3");
}

#[test]
fn a_set_up_that_builds_from_a_cache_is_never_taken_for_current() {
    let setup = "mkdir -p cache; [ cache/built -nt a.txt ] || cp a.txt cache/built";
    let shop = Shop::with(&format!(
        "setup = '{setup}'\ncheck = '! grep BUG cache/built'\ncache = ['cache']"
    ));
    shop.begin("x", "touch new");
    shop.land("x").ok();
    shop.begin("x", "echo BUG >> a.txt");
    shop.land("x").fails(6, "The check fails on its merge");
}
