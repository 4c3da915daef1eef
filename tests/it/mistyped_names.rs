//! Names that are mistyped, malformed or changed, and mentions as people write them.

use serde_json::json;

use crate::support::scripted::says;
use crate::support::{Desk, assert_has};

#[test]
fn every_mistyped_name_gets_the_nearest_one() {
    let desk = Desk::with_team(&["alpha", "beta"], json!([]));
    desk.shell("desk channels views save failures; desk token create nightly --channel ops; desk tasks add ops Work")
        .ok();
    for (line, meant) in [
        ("desk read osp", "#ops"),
        ("desk post opss hello", "#ops"),
        ("desk wait osp", "#ops"),
        ("desk search x --channel osp", "#ops"),
        ("desk status osp", "#ops"),
        ("desk tasks list osp", "#ops"),
        ("desk tasks show osp t1", "#ops"),
        ("desk token create ci --channel osp", "#ops"),
        ("ta channel post osp hello", "#ops"),
        ("desk post ops --as alpah hello", "@alpha"),
        ("desk ask ops @alpah hello", "@alpha"),
        ("desk members mute ops alpah", "@alpha"),
        ("desk tasks add ops More --for alpah", "@alpha"),
        ("desk tell alpah hello", "alpha"),
        ("desk stop alpah", "alpha"),
        ("desk sessions rm alpah", "alpha"),
        ("desk engine queue alpah", "alpha"),
        ("desk engine pause alpah", "alpha"),
        ("ta agent ask alpah hello", "alpha"),
        ("ta agent export alpah", "alpha"),
        ("ta channel add ops alpah", "alpha"),
        ("ta agent create x --provider scirpted", "scripted"),
        ("ta models scirpted", "scripted"),
        ("desk read ops --view falures", "failures"),
        ("desk token rm nigthly", "nightly"),
    ] {
        let output = desk.shell(line);
        assert_eq!(output.code, 1, "{line}: {output:?}");
        assert!(
            output.stderr.contains(&format!("did you mean {meant}?")),
            "{line}: {output:?}"
        );
    }

    for line in [
        "desk members add ops alpah",
        "desk engine events alpah",
        "desk search --author btea",
    ] {
        let output = desk.shell(line);
        assert_eq!(output.code, 0);
        assert_has(&output.stderr, "did you mean");
    }
}

#[test]
fn a_token_is_told_only_of_its_own_channels() {
    let host = Desk::with_members(&[]);
    host.ok(&["channels", "create", "secret"]);
    let token = host.ok(&["token", "create", "ci", "--channel", "ops"]);
    let _server = host.serve();
    let read = |channel| host.run_with(&[("DESK_TOKEN", &token)], &["read", channel]);
    read("osp").fails(1, "did you mean #ops?");
    assert!(!read("secrte").fails(1, "not for").contains("#secret"));
}

#[test]
fn a_mistyped_home_is_named_and_is_not_made() {
    let desk = Desk::with_members(&[]);
    let hint = format!("did you mean {}?", desk.home().display());
    for verb in [
        "channels list",
        "read ops",
        "post ops hi",
        "search x",
        "inbox",
        "status",
        "tasks list",
        "usage",
    ] {
        for home in ["~/.config/dsek", "~/.confg/desk"] {
            desk.shell(&format!("desk --home {home} {verb}"))
                .fails(1, &hint);
        }
    }
    desk.shell("DESK_HOME=~/.config/dsek ta agent list")
        .fails(1, &hint);

    desk.shell("desk --home run1 channels create ops && desk --home run2 channels list")
        .ok();
    let fresh = desk.shell("desk --home elsewhere channels list");
    assert_has(&fresh.stderr, "warning: there is no home at elsewhere");
    assert_eq!(fresh.ok(), "");
    assert_eq!(
        desk.shell("desk --home elsewhere channels create ops")
            .stderr,
        ""
    );
}

#[test]
fn a_malformed_name_exits_2_in_every_verb() {
    let desk = Desk::with_team(&["alpha"], json!([]));
    for line in [
        "desk members add ops john.doe",
        "desk members add ops john.doe --session alpha",
        "desk post ops --as john.doe hi",
        "desk channels create Ops",
        "desk channels edit ops 17 hi",
        "desk tasks show ops one",
        "desk tasks set ops t1 --after one",
        "desk tasks add Ops Title",
        "desk token create john.doe --channel ops",
        "desk token create ci --channel Ops",
        "desk tell a/b hi",
        "DESK_SESSION_ID=a/b desk read ops",
        "ta agent create a/b",
        "ta agent create 9lives",
        "ta agent rename alpha 9lives",
    ] {
        let output = desk.shell(line);
        assert_eq!(output.code, 2, "{line}: {output:?}");
    }
}

fn woken(desk: &Desk, body: &str) -> (String, String) {
    let output = desk.run(&["post", "ops", "--json", body]);
    let posted: serde_json::Value = serde_json::from_str(&output.stdout).unwrap();
    let wakes = posted["wakes"].as_array().unwrap();
    let names: Vec<&str> = wakes.iter().map(|name| name.as_str().unwrap()).collect();
    (names.join(" "), output.stderr)
}

#[test]
fn mentions_count_as_people_write_them() {
    let desk = Desk::with_recorders(&["alpha", "beta", "types"]);
    desk.add_recorder("odd");
    desk.ok(&["members", "add", "ops", "beta--2", "--session", "odd"]);
    for (body, wakes) in [
        ("＠beta 見て", "beta"),
        ("@beta--look at it", "beta"),
        ("@beta- look", "beta"),
        ("@beta--2 look", "beta--2"),
        ("@alpha/@beta look", "alpha beta"),
        ("@alpha bump @types/node", "alpha"),
    ] {
        let (woken, stderr) = woken(&desk, body);
        assert_eq!(woken, wakes, "{body}");
        assert!(!stderr.contains("warning"), "{body}: {stderr}");
    }
}

#[test]
fn a_warning_says_whom_a_mistyped_mention_has_woken() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    let (_, warning) = woken(&desk, "@alpah drop the table");
    assert_has(
        &warning,
        "so this goes to @alpha @beta; did you mean @alpha?",
    );
    let (_, warning) = woken(&desk, "@alpha/beta look");
    assert_has(&warning, "is no mention, so this goes to @alpha @beta");
    let (_, warning) = woken(&desk, "@beta @alpah look");
    assert_has(&warning, "not a member of #ops; did you mean @alpha?");
}

#[test]
fn no_new_member_takes_a_word_that_means_everyone() {
    let desk = Desk::with_recorders(&["alpha"]);
    for line in [
        "desk post ops --join --as all hello",
        "desk wait ops --join --as Everyone",
        "desk members add ops here",
        "desk token create all --channel ops",
    ] {
        desk.shell(line).fails(1, "is reserved");
    }
    assert_eq!(woken(&desk, "@all stand by").0, "alpha");

    // An agent may have such a name, and gets its folder's name in front of it.
    desk.settings(json!({}));
    desk.script(json!({}));
    desk.create_agent("here", &[]);
    assert_has(&desk.ok(&["members", "add", "ops", "here"]), "@work-here");
}

#[test]
fn a_message_reaches_its_agent_through_renames_and_a_swap_of_names() {
    let rules = json!([says("dba", "by the dba"), says("qa", "by qa")]);
    let desk = Desk::with_team(&["lead", "dba", "qa"], rules);
    desk.post(&["@dba drop the old tables"]);
    desk.shell("ta agent rename dba spare && ta agent rename qa dba")
        .ok();
    desk.post(&["@dba test it"]);
    desk.shell("ta agent rename spare db-admin").ok();
    desk.drain();

    let mut answers = desk.history();
    answers.retain(|line| line.contains(": by "));
    answers.sort();
    assert_eq!(answers, ["db-admin: by the dba", "dba: by qa"]);
}

#[test]
fn a_tasks_title_goes_with_its_text() {
    let desk = Desk::with_members(&[]);
    let is_stored = |word: &str| desk.shell(&format!("grep -rq {word} .config/desk")).code == 0;
    let id = desk.add_task(&["Rotate KEY-ONE", "--brief", "details", "--key", "k"]);
    let brief = desk.task(&id)["thread"].as_str().unwrap().to_owned();

    for (text, title) in [
        (
            "Task t1, from @human: Rotate KEY-TWO\n\ndetails",
            "Rotate KEY-TWO",
        ),
        ("Please do this: Rotate KEY-TWO, today", "Rotate KEY-TWO"),
        ("Rotate KEY-THREE", "Rotate KEY-THREE"),
    ] {
        desk.ok(&["channels", "edit", "ops", &brief, text]);
        assert_eq!(desk.task(&id)["title"], title);
    }
    desk.ok(&["channels", "delete", "ops", &brief, "-y"]);
    assert_eq!(desk.task(&id)["title"], "(deleted)");
    assert!(!is_stored("KEY-"));
    assert_eq!(desk.add_task(&["Rotate KEY-ONE", "--key", "k"]), id);
}
