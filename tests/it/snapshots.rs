//! What agents and people read, kept word for word. Review a change with `cargo insta review`.

use serde_json::json;

use crate::support::Desk;
use crate::support::scripted::says;

/// Compares `text` with its snapshot, apart from ids, times and the home's path.
#[track_caller]
pub fn assert_snapshot(desk: &Desk, name: &str, text: &str) {
    let text = text.replace(desk.home().to_str().unwrap(), "HOME");
    let filters = vec![
        (r"msg-\d{8}-\d{6}-\w{8}", "ID"),
        (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "TIME"),
    ];
    insta::with_settings!({filters => filters, omit_expression => true, prepend_module_to_snapshot => false}, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn the_prompts_of_a_session() {
    let desk = Desk::with_members(&["beta"]);
    desk.add_recorder("alpha");
    desk.ok(&[
        "channels",
        "set",
        "ops",
        "--goal",
        "Keep the release on track",
    ]);
    desk.ok(&["members", "add", "ops", "alpha", "--role", "Reviewer"]);
    let next = |name| {
        desk.drain();
        assert_snapshot(&desk, name, &desk.take_prompts("alpha").concat());
    };
    next("briefing");
    let id = desk.post(&["@alpha one"]);
    next("notice");
    desk.post(&["--as", "beta", "@alpha two"]);
    desk.post(&["--thread", &id, "@alpha three"]);
    next("digest");
}

#[test]
fn the_prompt_of_a_job() {
    let desk = Desk::with_team(&["a", "b"], json!([says("a", "done")]));
    desk.post(&["@human an earlier remark"]);
    desk.round(&["Find the bug"]);
    assert_snapshot(&desk, "job", &desk.agent_prompts().concat());
}

#[test]
fn the_prompts_of_a_task() {
    let desk = Desk::with_members(&[]);
    desk.add_worker(
        "lead",
        "[ $DESK_DUTY != review ] || desk tasks review ops $DESK_TASK --approve",
    );
    desk.add_worker(
        "coder",
        "[ -e seen ] && desk tasks done ops \"Did $DESK_TASK\"; touch seen",
    );
    desk.add_task(&[
        "--as",
        "lead",
        "--for",
        "coder",
        "Write the schema",
        "--brief",
        "Two tables.",
    ]);
    desk.add_task(&[
        "--as",
        "lead",
        "--after",
        "t1",
        "--review",
        "lead",
        "Write the API",
    ]);
    desk.drain();
    let prompts = ["coder", "lead"].map(|name| desk.task_prompts(name).join("\n"));
    assert_snapshot(&desk, "tasks", &prompts.join("\n"));
}

#[test]
fn the_help_of_each_group_of_commands() {
    let desk = Desk::new();
    let groups = "desk,desk channels,desk tasks,desk members,desk sessions,desk engine,desk token,ta,ta agent,ta channel";
    let help = |group| desk.shell(&format!("{group} --help")).ok();
    let all: Vec<String> = groups.split(',').map(help).collect();
    assert_snapshot(&desk, "help", &all.join("\n"));
}
