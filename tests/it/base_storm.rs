//! Fifty tasks land while the user and a colleague commit, push, merge and squash, and the server is killed.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use crate::base::with_upstream;
use crate::kills::serve_again;
use crate::support::{read, wait_up_to};

const TASKS: usize = 50;

/// Each task adds a file, and every fifth a line to the shared one. Any conflict is settled by keeping both sides.
const CODER: &str = r#"
for file in $(grep -l '^<<<<<<<' *.txt); do sed '/^[<=>]\{7\}/d' $file | awk '!seen[$0]++' > ../$DESK_TASK.new; mv ../$DESK_TASK.new $file; done
case $prompt in
    *"cannot merge"*) ;;
    *) touch task-$DESK_TASK; [ $((${DESK_TASK#t} % 5)) != 0 ] || grep -qx $DESK_TASK b.txt || echo $DESK_TASK >> b.txt;;
esac
desk tasks done $DESK_TASK "Part $DESK_TASK""#;

/// `add NAME` commits a file, and `remove` deletes an earlier one of the same person's. A merge that
/// conflicts is given up, as a person would who waits for the team.
const HELPERS: &str = r#"
add() { touch $1; git add $1; git commit -qm $1; echo $1 >> ~/added; }
remove() { it=$(git ls-files "$1-*" | head -1); [ -z "$it" ] || { git rm -q $it; git commit -qm Remove; echo $it >> ~/removed; }; }
pull() { git pull -q --no-rebase --no-edit || { git merge --abort; false; }; }
"#;

const MOVES: [(&str, &str); 8] = [
    ("shop", "add user-$N"),
    (
        "shop",
        "echo user-$N >> b.txt; git commit -qam Line; echo user-$N >> ~/lines",
    ),
    ("shop", "remove user"),
    ("shop", "git merge -q --no-edit team || git merge --abort"),
    (
        "shop",
        "if git merge -q --squash team; then git diff --cached --quiet || git commit -qm Squash; else git reset -q --hard; fi",
    ),
    ("shop", "if pull; then git push -q; fi"),
    ("colleague", "pull; add colleague-$N; git push -q"),
    ("colleague", "pull; remove colleague; git push -q"),
];

#[test]
fn no_commit_is_lost_or_comes_back_and_the_last_merge_has_no_conflict() {
    let mut shop = with_upstream().and_coders("check = '! grep \"^<<<<<<<\" b.txt'", 4, CODER);
    let random = RandomState::new();
    let started = Instant::now();
    let mut own_tasks = Vec::new();
    for round in 0..TASKS {
        own_tasks.push(shop.add_task(&["A part"]));
        for turn in [2 * round, 2 * round + 1] {
            let (person, script) = MOVES[random.hash_one(turn) as usize % MOVES.len()];
            shop.sh_in(person, &format!("{HELPERS}N={turn}; {script}"))
                .ok();
        }
        shop.tasks("wait", &["--timeout", "0.4"]);
        if round % 10 == 9 {
            shop.server = None;
            shop.server = Some(serve_again(&shop, &["--port", "0"]));
        }
    }

    shop.sh("git fetch -q");
    let has_all =
        "git merge-base --is-ancestor main team && git merge-base --is-ancestor origin/main team";
    wait_up_to(Duration::from_secs(300), "the last merge", || {
        let waited = shop.tasks("wait", &["--timeout", "5"]);
        assert!(matches!(waited.code, 0 | 3), "{waited:#?}");
        (waited.code == 0 && shop.sh_in("shop", has_all).code == 0).then_some(())
    });
    shop.sh("git merge -q --no-edit team");

    let lines = |text: String| BTreeSet::from_iter(text.lines().map(String::from));
    let mut expected = &lines(read(shop.path("added"))) - &lines(read(shop.path("removed")));
    expected.extend(own_tasks.iter().map(|id| format!("task-{id}")));
    assert_eq!(lines(shop.sh("git ls-files '*-*'")), expected);

    let mut shared = lines(read(shop.path("lines")));
    shared.extend(own_tasks.into_iter().filter(|id| id.ends_with(['0', '5'])));
    shared.insert("b".into());
    assert_eq!(lines(shop.sh("cat b.txt")), shared);
    assert_eq!(shop.inbox(), [] as [serde_json::Value; 0]);
    let all = shop.json(&["tasks", "list", "ops", "--all"]).len();
    println!(
        "{TASKS} tasks and {} merge tasks in {:?}",
        all - TASKS,
        started.elapsed()
    );
}
