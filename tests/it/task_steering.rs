//! What reaches the holder of a task while it is at work, and what its prompts say.

use serde_json::json;

use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::{Desk, assert_has, read, real, wait_until, wait_up_to};

#[test]
fn done_is_refused_until_the_holder_has_been_shown_a_note_or_a_new_brief() {
    let desk = Desk::with_members(&["a"]);
    desk.add_task(&["Work", "--brief", "In Rust"]);
    desk.reply_to_task("t1", "human", "before it was taken");
    desk.tasks("take", &["--as", "a"]).ok();
    let done = || desk.tasks("done", &["--as", "a", "ok"]);

    desk.reply_to_task("t1", "a", "my own remark");
    desk.reply_to_task("t1", "human", "stop, wrong approach");
    let refusal = done().fails(5, "stop, wrong approach");
    assert!(
        !refusal.contains("before it was") && !refusal.contains("my own"),
        "{refusal}"
    );

    desk.tasks("set", &["t1", "--brief", "In Go"]).ok();
    assert!(!done().fails(5, "In Go").contains("wrong approach"));
    let root = desk.file("ops/root.md");
    desk.write(root.clone(), read(&root).replace("In Go", "In C"));
    done().fails(5, "In C");

    desk.reply_to_task("t1", "human", "one that it reads");
    assert_has(
        &desk.ok(&["read", "ops", "--unread", "--as", "a"]),
        "one that it reads",
    );
    done().ok();
}

#[test]
fn notes_and_a_new_brief_are_added_to_a_headless_turn_and_cost_no_further_one() {
    let rules = json!([["Mine", [
        {"shell": "touch ~/begun"},
        {"steered": true},
        {"shell": "touch ~/heard"},
        {"steered": true},
        {"shell": "touch new; until desk tasks done --as a ok; do :; done"},
    ]]]);
    let shop = Shop::scripted(json!({"steering": true, "rules": rules}));
    let shop = shop.up("check = 'true'\n[agents.a]");
    shop.add_task(&["Mine"]);
    wait_until("its turn", || shop.path("begun").exists());
    shop.reply_to_task("t1", "human", "stop, wrong approach");
    wait_until("the note", || shop.path("heard").exists());
    shop.tasks("set", &["t1", "--brief", "Use a table"]).ok();

    shop.wait_for_task("t1", "done");
    shop.wait_for_state("a", "ready", 0);
    let transcript = shop.transcript("a");
    assert_has(&transcript, "stop, wrong approach");
    assert_has(&transcript, "Use a table");
    assert_eq!(shop.ta_json(&["agent", "show", "a"])[0]["turns"], 1);
}

#[test]
fn a_holder_that_cannot_be_steered_is_refused_and_then_prompted_with_the_note() {
    let script = "touch ~/begun; until [ -e ~/go ]; do sleep 0.02; done; touch new; desk tasks done ok 2>> ~/refusals; true";
    let shop = Shop::with_coders("check = 'true'", 1, script);
    shop.add_task(&["Work"]);
    wait_until("its turn", || shop.path("begun").exists());
    shop.reply_to_task("t1", "human", "stop, wrong approach");
    shop.wait_for_story("t1", "Its thread has a new message");
    shop.touch("go");

    assert_eq!(shop.wait_for_task("t1", "done")["attempts"], 0);
    assert_eq!(
        read(shop.path("refusals"))
            .matches("wrong approach")
            .count(),
        1
    );
    assert_eq!(shop.prompts_of("t1").matches("wrong approach").count(), 1);
}

#[test]
fn a_conflict_comes_first_with_what_has_landed_and_shows_as_unmerged() {
    let script = r#"case $prompt in
        *"has a conflict"*) git status --short > ~/status; echo both > b.txt ;;
        *) echo mine > b.txt; touch ~/begun; until [ -e ~/go ]; do sleep 0.02; done ;;
        esac; desk tasks done Mine"#;
    let shop = Shop::with_coders("check = 'true'", 1, script);
    shop.add_task(&["The first task"]);
    wait_until("its turn", || shop.path("begun").exists());
    shop.add_task(&["Theirs", "--for", "human"]);
    shop.sh("desk tasks take t2; echo theirs > ../shop.desk/human/b.txt; desk tasks done --wait -m 'Rename b' -m 'It is the tax'");
    shop.touch("go");

    shop.wait_for_task("t1", "done");
    assert_eq!(shop.sh("git show team:b.txt"), "both");
    assert_eq!(read(shop.path("status")), "UU b.txt\n");
    let prompts = shop.prompts_of("t1");
    let (_, prompt) = prompts.split_once("Task t1 has a conflict").unwrap();
    let (news, _) = prompt.split_once("The first task").unwrap();
    assert_has(news, "Rename b");
    assert_has(news, "It is the tax");
}

#[test]
fn a_worker_is_told_who_else_is_at_work_and_whom_a_question_goes_to() {
    let shop = Shop::with_coders("check = 'true'", 1, "desk tasks block Why");
    shop.add_task(&["The API", "--for", "human", "--paths", "src/api"]);
    shop.tasks("take", &["t1"]).ok();
    shop.add_task(&["The page", "--as", "lead"]);
    wait_until("its prompt", || {
        shop.prompts_of("t2").contains("What to do")
    });
    let prompt = shop.prompts_of("t2");
    assert_has(&prompt, "t1 (@human): The API, in src/api");
    assert_has(&prompt, "To ask @lead a question");
    assert_has(
        &prompt,
        "An idle member starts on any task that you add at once",
    );
}

#[test]
fn a_lead_has_what_it_needs_to_plan_and_each_role_is_said_once() {
    let long_role = "Write small and careful changes, ".repeat(8);
    let shop = Shop::scripted(json!({})).up(&format!(
        "check = 'test -f a.txt'\n[agents.a]\nrole = 'Plan the shop'\n[agents.b]\nrole = '{long_role}'"
    ));
    shop.post(&["Build it"]);
    let received = shop.worktree("a").join("received.jsonl");
    wait_until("its prompt", || read(&received).contains("Build it"));
    let received = read(&received);
    assert_eq!(received.matches("Plan the shop").count(), 1, "{received}");
    assert_has(&received, "changes, Write small…)");
    assert_has(
        &received,
        "desk tasks add ops --as a [--after ID] [--paths PATH]",
    );
    assert_has(&received, "with it alone: test -f a.txt");
    assert_eq!(
        shop.ta_json(&["agent", "show", "a"])[0]["role"],
        "Plan the shop"
    );
}

#[test]
fn no_more_turns_run_at_once_than_max_working_allows() {
    let script = "mkdir ~/turn-1 2>/dev/null && slot=1 || { mkdir ~/turn-2 && slot=2; } || touch ~/too-many
                  sleep 0.2; touch file$$; [ -z \"$DESK_TASK\" ] || desk tasks done ok; rmdir ~/turn-$slot";
    let shop = Shop::of(Desk::new());
    shop.write(shop.path("coder.sh"), script);
    let shop = shop.up(&format!(
        "check = 'true'\nmax_working = 2\n{IDLE_TEAM}[agents.coder]\ncommand = 'sh ~/coder.sh'\ncount = 5"
    ));
    shop.post(&["@channel hello"]);
    shop.sh("seq 8 | sed 's/^/- Job /' > ~/plan.md; desk tasks add --plan ~/plan.md");
    wait_until("the tasks", || {
        let states = shop.task_states();
        assert!(states.iter().filter(|state| *state == "working").count() <= 2);
        states == ["done"; 8]
    });
    assert!(!shop.path("too-many").exists());
}

#[test]
#[ignore = "needs the real agents"]
fn a_real_agent_cannot_finish_in_the_command_during_which_a_note_was_added() {
    for provider in ["claude-code", "codex"] {
        let (desk, model) = real::desk();
        let shop = Shop::of(desk);
        shop.team_file(&format!(
            "check = 'true'\n[agents.a]\nprovider = '{provider}'"
        ));
        shop.sh("desk up --yes");
        let command = "touch begun; until [ -e go ]; do sleep 0.05; done; desk tasks done ok";
        shop.add_task(&["Work", "--brief", &format!("[[sandboxed {command}]]")]);
        let has_begun = || shop.worktree("a").join("begun").exists().then_some(());
        wait_up_to(real::PATIENCE, "its command", has_begun);
        shop.reply_to_task("t1", "human", "[[sandboxed desk tasks block Stopped]]");
        wait_until("the note", || shop.transcript("a").contains("t1 has news"));
        shop.write(shop.worktree("a").join("go"), "");

        shop.wait_for_task("t1", "blocked");
        assert!(!shop.story("t1").contains("has finished"), "{provider}");
        assert!(model.told("t1 has news").is_some(), "{provider}");
    }
}
