//! The spellings that people bring from git and gh, and the verbs' agreement with each other.

use crate::support::{Desk, assert_has};

fn sh(desk: &Desk, script: &str) -> String {
    desk.shell(&format!("set -e; {script}")).ok()
}

#[test]
fn a_message_is_named_after_its_channel_or_with_a_flag_in_every_verb() {
    let desk = Desk::with_members(&["alpha"]);
    desk.ok(&["channels", "create", "other"]);
    for form in ["", "--message"] {
        let id = desk.post(&["@alpha first"]);
        let reply = desk.post(&["--thread", &id, "a reply"]);
        let run = |verb: &str, rest: &str| {
            sh(
                &desk,
                &format!("desk channels {verb} ops {form} {id} {rest}"),
            )
        };

        run("edit", "@alpha second try");
        assert_eq!(desk.bodies(&["--message", &id]), ["@alpha second try"]);
        assert_has(&run("react", "done"), "done\t@human");
        assert_has(&run("star", "--tag x"), "starred");
        assert_has(&run("status", ""), "@alpha");
        assert_has(&run("unread", "--as alpha"), &id);
        assert_has(&run("export", ""), &reply);
        run("share", "other look at this");
        assert_has(
            &sh(&desk, "desk read other -n1"),
            "look at this\n\nShared from",
        );
        assert_eq!(desk.bodies(&["--thread", &id]), ["a reply"]);
        assert_eq!(desk.bodies(&[&id]), ["a reply"]);
        assert_eq!(run("delete", "-y"), format!("deleted {id}\n"));
    }
}

#[test]
fn a_text_is_given_in_the_same_ways_to_every_verb() {
    let desk = Desk::with_members(&["alpha"]);
    desk.write(desk.path("-1.txt"), "from a file\n");
    for (flags, body) in [
        ("-m one -m two", "one\n\ntwo"),
        ("-m '- an item'", "- an item"),
        ("-m --force", "--force"),
        ("--message hello", "hello"),
        ("--body=hello", "hello"),
        ("-b hello", "hello"),
        ("-F -1.txt", "from a file"),
        ("--body-file -1.txt", "from a file"),
        ("-F - <-1.txt", "from a file"),
    ] {
        let id = sh(&desk, &format!("desk post ops {flags}"));
        let id = id.trim();
        assert_eq!(desk.bodies(&["-n", "1"]), [body], "{flags}");

        let flags = flags.replace("--message", "-m");
        sh(
            &desk,
            &format!(
                "desk channels edit ops {id} old; desk channels edit ops --message {id} {flags}"
            ),
        );
        assert_eq!(desk.bodies(&["-n", "1"]), [body], "{flags}");

        let task = sh(&desk, &format!("desk tasks add ops A title {flags}"));
        sh(
            &desk,
            &format!("desk tasks take ops; desk tasks done ops {flags}"),
        );
        let task = desk.task(task.trim());
        assert_eq!([&task["brief"], &task["summary"]], [body, body], "{flags}");
    }

    desk.shell("desk post ops words -m more")
        .fails(2, "cannot be used with");
    let id = desk.add_task(&["-m", "Only a message", "-m", "And its brief"]);
    assert_eq!(desk.task(&id)["title"], "Only a message");
    assert_eq!(desk.task(&id)["brief"], "And its brief");
}

#[test]
fn every_list_is_listed_and_limited_in_the_same_words() {
    let desk = Desk::with_team(&["a", "b"], serde_json::json!([]));
    sh(
        &desk,
        "desk channels create other; desk members add ops ci
         for n in one two; do
             desk tasks add ops $n; desk token create --channel ops $n
             desk channels star ops $(desk post ops --as ci @human $n)
         done",
    );
    for list in [
        "desk channel ls",
        "desk member ls ops",
        "desk session ls",
        "desk task ls ops",
        "desk tokens ls",
        "desk channels star",
        "desk inbox",
        "desk read ops",
        "desk search ''",
        "ta agents ls",
        "ta channels ls",
    ] {
        let count = |flag: &str| sh(&desk, &format!("{list} --json {flag}")).lines().count();
        assert!(count("") > 1, "{list}");
        for flag in ["-n 1", "-n1", "--limit 1", "--last=1", "-L 1"] {
            assert_eq!(count(flag), 1, "{list} {flag}");
        }
    }
}

#[test]
fn removal_has_one_name_and_keeps_its_earlier_ones() {
    let desk = Desk::with_script(serde_json::json!({}));
    desk.ok(&["channels", "create", "ops"]);
    for (make, group, earlier, rest) in [
        ("desk channels create x", "desk channels", "destroy", "x -y"),
        ("desk members add ops x", "desk members", "delete", "ops x"),
        (
            "desk sessions add x --exec true",
            "desk sessions",
            "delete",
            "x",
        ),
        (
            "desk channels views save x",
            "desk channels views",
            "delete",
            "x",
        ),
        (
            "desk token create x --channel ops",
            "desk token",
            "revoke",
            "x",
        ),
        ("ta agent create x", "ta agent", "delete", "x -y"),
    ] {
        for verb in ["remove", "rm", earlier] {
            sh(&desk, &format!("{make}; {group} {verb} {rest}"));
            assert_eq!(desk.shell(&format!("{group} {verb} {rest}")).code, 1);
        }
        let help = sh(&desk, &format!("{group} --help"));
        assert_has(&help, "  remove ");
        assert!(!help.contains(&format!("  {earlier} ")), "{help}");
    }

    // An empty variable in the place of an id must never take the channel.
    let id = desk.post(&["stays"]);
    desk.run(&["channels", "rm", "ops", &id, "-y"])
        .fails(2, &format!("desk channels delete ops {id}"));
    desk.run(&["channels", "delete", "ops", "-y"])
        .fails(2, "<ID>");
    assert_eq!(desk.bodies(&["-n", "1"]), ["stays"]);
}

#[test]
fn quiet_leaves_out_confirmations_and_keeps_answers_and_warnings() {
    let desk = Desk::with_recorders(&["alpha"]);
    let posted = desk.run(&["post", "-q", "ops", "hello"]);
    assert_eq!((posted.stdout.as_str(), posted.stderr.as_str()), ("", ""));
    assert_has(
        &desk.run(&["-q", "post", "ops", "@alpah hi"]).stderr,
        "warning:",
    );
    assert_has(&desk.ok(&["read", "ops", "-q"]), "hello");
    assert!(!desk.ok(&["token", "show", "-q"]).is_empty());
    assert_eq!(desk.ok(&["search", "-q", "hello"]), "");
    assert_eq!(desk.run(&["search", "-q", "goodbye"]).fails(1, ""), "");
}

#[test]
fn a_command_runs_in_the_folder_that_is_named() {
    let desk = Desk::with_members(&[]);
    desk.write(desk.path("logs/a.txt"), "in logs");
    desk.ok(&["-C", "logs", "post", "ops", "-F", "a.txt"]);
    assert_eq!(desk.bodies(&[]), ["in logs"]);
    desk.run(&["-C", "nowhere", "inbox"])
        .fails(1, "cannot enter nowhere");
    assert_eq!(desk.ok(&["version"]), desk.ok(&["--version"]));
    assert_eq!(desk.ta(&["version"]).ok(), desk.ta(&["--version"]).ok());
}

#[test]
fn a_flag_that_takes_several_words_may_come_first() {
    let desk = Desk::with_members(&["alpha"]);
    desk.ok(&["channels", "create", "other"]);
    sh(
        &desk,
        "desk token create --channel ops CI_1; desk token create two --channel ops other",
    );
    let tokens = desk.ok(&["token", "list"]);
    assert_has(&tokens.to_lowercase(), "@ci_1\t#ops\t");
    assert_has(&tokens, "#other");
    desk.shell("desk token create --channel ops")
        .fails(2, "the member is missing");

    let id = desk.add_task(&["Work", "--review", "human"]);
    sh(
        &desk,
        "desk tasks take ops --as alpha; desk tasks done ops --as alpha ok",
    );
    sh(
        &desk,
        &format!("desk tasks review --reject too slow ops {id}"),
    );
    assert!(
        desk.task(&id)["setback"]
            .as_str()
            .unwrap()
            .ends_with("too slow")
    );
}

#[test]
fn the_help_names_the_other_program_and_has_every_verb_in_a_group() {
    let desk = Desk::new();
    for (program, other) in [("desk", "Use ta to"), ("ta", "Use desk to")] {
        let listing = sh(
            &desk,
            &format!("DESK_COMPLETE=fish {program} -- {program} ''"),
        );
        let mut verbs: Vec<&str> = listing
            .lines()
            .map(|line| line.split('\t').next().unwrap())
            .collect();
        verbs.retain(|verb| !verb.starts_with('-') && *verb != "help");
        assert!(verbs.len() > 10, "{verbs:?}");

        for flag in ["-h", "--help", "help"] {
            let help = sh(&desk, &format!("{program} {flag}"));
            assert_has(&help.replace('\n', " "), other);
            assert!(
                help.lines().all(|line| line.chars().count() <= 100),
                "{help}"
            );
            assert!(!help.contains("Commands:"), "{help}");
            let (help, _) = help.split_once("Options:").unwrap();
            for verb in &verbs {
                assert_eq!(
                    help.matches(&format!("\n  {verb} ")).count(),
                    1,
                    "{verb} in {help}"
                );
            }
        }
    }
}

#[test]
fn a_verb_of_another_group_or_program_is_pointed_to() {
    let desk = Desk::new();
    desk.shell("desk agent list")
        .fails(2, "did you mean ta agent?");
    desk.shell("ta tasks list")
        .fails(2, "did you mean desk tasks?");
    desk.shell("desk edit ops")
        .fails(2, "did you mean desk channels edit?");
    desk.shell("desk serach x")
        .fails(2, "did you mean desk search?");
    desk.shell("desk tasks lsit")
        .fails(2, "did you mean desk tasks list?");
    desk.shell("desk reply ops")
        .fails(2, "desk post CHANNEL --thread ID");
    desk.shell("desk task close t1").fails(2, "desk tasks done");
    desk.shell("desk channels frobnicate")
        .fails(2, "see desk channels --help");
    assert!(
        !desk
            .shell("desk read ops --jq .id")
            .fails(2, "--jq")
            .contains("-- --jq")
    );
    assert!(
        !desk
            .shell("desk read ops -1")
            .fails(2, "\"-1\" is not")
            .contains('␀')
    );
}

#[test]
fn a_second_detached_server_is_no_error_and_the_status_tells_whether_one_runs() {
    let desk = Desk::with_members(&[]);
    let none = desk.run(&["serve", "--status", "--json"]);
    assert_eq!((none.code, none.stdout.trim()), (4, r#"{"running":false}"#));

    let first = desk.background("desk", &["serve", "--detach", "--port", "0"]);
    let second = desk.run(&["serve", "--detach", "--port", "0"]);
    let first = first.finish();
    let again = desk.run(&["serve", "--detach"]);
    let status = desk.run(&["serve", "--status"]);
    let elsewhere = desk.run(&["serve", "--detach", "--port", "1"]);
    desk.ok(&["serve", "--stop"]);

    let address = first.ok();
    assert_has(&address, "listening on");
    assert_eq!(
        [second.ok(), again.ok(), status.ok()],
        [address.as_str(); 3]
    );
    elsewhere.fails(1, "already running");
    desk.run(&["serve", "--status"]).fails(4, "no server");
}

#[test]
fn an_attachment_is_printed_here_and_by_token() {
    let host = Desk::with_members(&[]);
    let bytes: Vec<u8> = (0..700_000_u32).map(|n| n as u8).collect();
    host.write(host.path("日志 1.bin"), &bytes);
    let id = host.post(&["--attach", "日志 1.bin"]);
    host.ok(&["channels", "create", "secret"]);
    let token = host.ok(&["token", "create", "ci", "--channel", "ops"]);
    let server = host.serve();
    let mut runner = Desk::new();
    runner.env = vec![
        ("DESK_API".into(), server.url()),
        ("DESK_TOKEN".into(), token),
    ];

    for desk in [&host, &runner] {
        for name in ["日志_1.bin", "_files/日志_1.bin", &id] {
            sh(desk, &format!("desk channels file ops {name} >copy"));
            assert!(std::fs::read(desk.path("copy")).unwrap() == bytes);
        }
        desk.shell("desk channels file ops 日志_2.bin")
            .fails(1, "did you mean 日志_1.bin?");
        desk.shell("desk channels file ops ../root.md")
            .fails(1, "no attachment");
    }
    runner
        .shell("desk channels file secret x")
        .fails(1, "not for #secret");
    assert_has(&runner.ok(&["serve", "--status"]), &server.url());
}

#[test]
fn a_script_that_only_posts_is_no_agent() {
    let desk = Desk::with_recorders(&["alpha"]);
    desk.post(&["--join", "--as", "cron", "hello"]);
    assert_eq!(
        desk.ok(&["channels", "list"]),
        "#ops\t3 messages, 1 agents\tKeep it running\n"
    );
}

#[test]
fn a_table_keeps_its_words_whole_on_a_terminal_with_no_size() {
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

    let desk = Desk::with_members(&[]);
    let main = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&main).unwrap();
    unlockpt(&main).unwrap();
    let name = ptsname(&main, Vec::new()).unwrap();
    let terminal = std::fs::File::options()
        .write(true)
        .open(name.to_str().unwrap())
        .unwrap();

    let mut list = desk.command(&["channels", "list"]);
    assert!(
        list.stdout(terminal.try_clone().unwrap())
            .status()
            .unwrap()
            .success()
    );
    let mut shown = String::new();
    while shown.lines().count() < 2 || !shown.ends_with('\n') {
        let mut bytes = [0; 4096];
        let count = rustix::io::read(&main, &mut bytes).unwrap();
        shown += &String::from_utf8_lossy(&bytes[..count]);
    }
    assert_has(&shown, "Keep it running");
}

#[test]
fn ids_times_and_queries_are_taken_as_people_type_them() {
    let desk = Desk::with_members(&[]);
    desk.add_task(&["Fix the build"]);
    let listed = desk.ok(&["tasks", "list"]);
    let id = listed.split('\t').next().unwrap();
    assert_has(&desk.ok(&["tasks", "show", id]), "Fix the build");
    desk.shell("desk tasks show t1")
        .fails(2, "the channel is missing");

    for since in ["yesterday", "2 hours ago", "3 days", "1w"] {
        assert_has(
            &desk.ok(&["search", "the", "build", "--since", since]),
            "Task t1",
        );
        assert_eq!(desk.ok(&["search", "--until", since]), "");
    }
}
