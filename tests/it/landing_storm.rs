//! Eight scripted agents land tasks with planted conflicts and red changes, while they and the server are killed.
//! Meanwhile the user rewinds the target and prunes the repository, the disk fills, and locks go stale.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use desk::platform::system::command_line;
use rustix::process::{Pid, Signal, kill_process};

use crate::kills::serve_again;
use crate::support::read;
use crate::support::shop::Shop;

const SHORT_FORM: usize = 30;

/// A task is killed twice at most, which a reminder and an attempt can make up for.
const MAX_KILLS_EACH: usize = 2;

/// Each turn logs an edit, which must land. Every third task adds to one shared line, and every fifth is red at first.
const CODER: &str = r#"
echo $$ > ~/turns/$DESK_TASK
number=${DESK_TASK#t}
for earlier in $(cat ~/after/$DESK_TASK); do [ -e parts/$earlier ] || echo "$DESK_TASK lacks $earlier" >> ~/faults; done
mkdir -p parts
seq 5000 > parts/$DESK_TASK.big
edit=$(date +%s%N); echo $edit >> parts/$DESK_TASK; echo $edit >> ~/edits
if grep -q '^[<=>]\{7\}' b.txt; then sed '/^[<=>]\{7\}/d' b.txt > b.log; mv b.log b.txt; fi
if [ $((number % 3)) = 0 ] && ! grep -qx $DESK_TASK b.txt; then echo $DESK_TASK >> b.txt; fi
case $prompt in
    *"The check fails"*) rm -f red-$DESK_TASK; touch parts/mended-$DESK_TASK;;
    *) [ $((number % 5)) != 0 ] || [ -e parts/mended-$DESK_TASK ] || touch red-$DESK_TASK;;
esac
sleep 0.$((number % 3))
desk tasks done $DESK_TASK "Part $DESK_TASK"
rm -f ~/turns/$DESK_TASK"#;

/// It passes only once in a folder, unless its build output is swept out.
const CHECK: &str = r#"! ls red-* && ! grep "^<<<<<<<" b.txt && mkdir cache && cp b.txt cache"#;

/// Each begins and ends around one round. The user's commit is taken off the target again, unless
/// something has landed on it.
const TROUBLES: [(&str, &str); 6] = [
    ("echo read-tree > ~/full-for", "rm ~/full-for"),
    (
        "touch .git/refs/heads/team.lock",
        "rm -f .git/refs/heads/team.lock",
    ),
    (
        r"old=$(git rev-parse team); blob=$(echo $old | git hash-object -w --stdin)
        tree=$({ git ls-tree $old; printf '100644 blob %s\toops-%s\n' $blob $old; } | git mktree)
        new=$(git -c user.name=u -c user.email=u@u commit-tree -p $old -m Oops $tree)
        echo $old $new > ~/oops; git update-ref refs/heads/team $new $old || true",
        "git update-ref refs/heads/team $(cat ~/oops) || true",
    ),
    (
        "for it in $(git for-each-ref --format='%(refname)' refs/desk); do
            (set -C; : > .git/$it.lock) && touch -t 202001010000 .git/$it.lock || true
        done",
        "true",
    ),
    ("true", "true"),
    ("true", "true"),
];

#[test]
fn the_target_is_never_red_each_task_lands_once_and_no_edit_is_lost() {
    let count = std::env::var("DESK_TEST_TASKS").map_or(SHORT_FORM, |it| it.parse().unwrap());
    let mut shop = Shop::watching_git().and_coders(&format!("check = '{CHECK}'"), 8, CODER);
    let random = RandomState::new();
    shop.touch("turns/.keep");
    shop.sh("desk down");
    for number in 1..=count {
        let earlier = (number > 8 && number % 2 == 0)
            .then(|| format!("t{}", 1 + random.hash_one(number) as usize % (number - 1)));
        shop.write(
            shop.path(&format!("after/t{number}")),
            earlier.clone().unwrap_or_default(),
        );
        shop.add_task(&Vec::from_iter(
            ["A part"]
                .into_iter()
                .chain(earlier.iter().flat_map(|it| ["--after", it])),
        ));
    }
    shop.sh("desk up");
    let (started, mut killed, mut servers) = (Instant::now(), Vec::new(), 0);
    let mut log_at_kill = String::new();
    for round in 0usize.. {
        let (begin, end) = TROUBLES[round % TROUBLES.len()];
        shop.sh(begin);
        let waited = shop.tasks(
            "wait",
            &[
                "--timeout",
                &format!("0.{}", 2 + random.hash_one(round) % 8),
            ],
        );
        shop.sh(end);
        assert!(
            started.elapsed() < Duration::from_secs(8) * count as u32,
            "{waited:#?}"
        );
        if waited.code == 0 {
            break;
        }
        // A server must be given the time to get over its failures.
        let log = read(shop.file("ops/_tasks.jsonl"));
        if round % 3 == 0 && log != log_at_kill {
            log_at_kill = log;
            shop.server = None;
            if round % 9 == 0 {
                // The server is down, so this falls between any two of its steps.
                shop.sh("find .git/refs/desk -name '*.lock' -mtime +1 -delete || true; git gc -q --prune=now || true");
            }
            shop.server = Some(serve_again(&shop, &["--port", "0"]));
            servers += 1;
        }
        let turns = shop
            .path("turns")
            .read_dir()
            .unwrap()
            .flatten()
            .map(|it| it.path());
        let mut turns =
            turns.filter(|path| killed.iter().filter(|it| *it == path).count() < MAX_KILLS_EACH);
        let is_coder = |pid: &i32| {
            command_line(pid.unsigned_abs())
                .concat()
                .contains(shop.path("coder.sh").to_str().unwrap())
        };
        if let Some((path, pid)) = turns.find_map(|path| {
            Some((
                path.clone(),
                read(path).trim().parse().ok().filter(is_coder)?,
            ))
        }) {
            killed.extend(
                kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL)
                    .ok()
                    .map(|()| path),
            );
        }
    }

    let tasks = shop.json(&["tasks", "list", "ops", "--all"]);
    let landed = BTreeSet::from_iter(tasks.iter().map(|it| {
        format!(
            "{} Part {}",
            it["commit"].as_str().unwrap(),
            it["id"].as_str().unwrap()
        )
    }));
    assert_eq!(
        BTreeSet::from_iter(
            shop.sh("git log --format='%H %s' --grep=^Task: main..team")
                .lines()
                .map(String::from)
        ),
        landed
    );
    // Each commit that the target has been at passes in a fresh clone, and a task's has only its own files.
    let reds = format!(
        r#"for it in $(git reflog --format=%H team); do
            rm -rf ~/fresh; mkdir ~/fresh; git archive $it | tar -xC ~/fresh
            (cd ~/fresh; {CHECK}) > /dev/null 2>&1 || echo $it is red
        done
        git log --format='%H %s' --grep=^Task: team | while read -r it _ task; do
            git show --format= --name-status $it | grep -Ev "^[AM].(b.txt|parts/(mended-)?$task(.big)?)$" || true
            git show $it:parts/$task.big | tail -1 | grep -vx 5000 || true
        done"#
    );
    assert_eq!(
        (shop.sh(&reds), read(shop.path("faults"))),
        (String::new(), String::new())
    );
    let kept = shop.sh("git grep -h . team -- parts");
    assert_eq!(
        Vec::from_iter(
            read(shop.path("edits"))
                .lines()
                .filter(|edit| !kept.contains(edit))
        ),
        [""; 0]
    );
    let shared = BTreeSet::from_iter(
        shop.sh("git show team:b.txt")
            .lines()
            .skip(1)
            .map(String::from),
    );
    assert_eq!(
        shared,
        (3..=count).step_by(3).map(|it| format!("t{it}")).collect()
    );
    let log = read(shop.file("ops/_tasks.jsonl"));
    let (conflicts, red) = (
        log.matches("It conflicts with").count(),
        log.matches("The check fails").count(),
    );
    println!(
        "{count} tasks in {:?}: {conflicts} conflicts, {red} red, {servers} servers and {} agents killed",
        started.elapsed(),
        killed.len()
    );
    assert!(
        (1..2 * count).contains(&conflicts) && red > 0 && servers > 0 && shop.inbox().is_empty(),
        "{:?}",
        shop.inbox()
    );
}
