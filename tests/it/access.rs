//! Who may do what: every operation from a session and with a member's token, and the guards on writes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;

use desk::client::{Client, Endpoint};
use desk::ops::{Context, Scope};
use desk::protocol::api::operations::{Access, OPERATIONS, Reach};
use desk::protocol::api::wire::Identity;
use desk::server::Parts;
use desk::store::Home;
use serde_json::json;

use crate::support::scripted::says;
use crate::support::{Desk, Process, Server, append, assert_has, block, read};

/// A command that runs the operations named before it. `$ID` is a message of the caller's.
const COMMANDS: &[(&str, &str)] = &[
    ("Post Prepare", "desk channels post ops hello"),
    (
        "PostFiles Stage",
        "echo log | desk channels post ops --attach -",
    ),
    (
        "AddTaskWithFiles",
        "echo log | desk tasks add ops Look --attach -",
    ),
    ("Edit", "desk channels edit ops --message $ID new"),
    (
        "Delete FindMessage",
        "desk channels delete ops --message $(desk channels post ops x)",
    ),
    ("Reading", "desk channels read ops --unread"),
    ("Search", "desk channels search hello"),
    ("Wait", "desk channels wait ops --timeout 0 || [ $? = 3 ]"),
    ("Question", "desk channels ask ops '@a ping'"),
    ("Export", "desk channels export ops"),
    ("CatchUp", "desk channels read --all --unread"),
    ("ReleaseHolds", "desk channels continue ops"),
    ("RetryJobs", "desk channels retry ops"),
    ("Tell", "desk tell me hello"),
    ("MessageStatus", "desk channels status ops $ID"),
    ("MarkUnread", "desk channels unread ops $ID"),
    ("React", "desk channels react ops $ID done"),
    ("Share", "desk channels share ops $ID ops"),
    ("SetStar", "desk channels star ops $ID"),
    ("ListStars", "desk channels star"),
    ("ListViews", "desk channels views"),
    ("SaveView", "desk channels views save mine"),
    ("RemoveView", "desk channels views remove mine"),
    (
        "RoundProgress ExpectsAnswers",
        "ta channel post ops '@a ping' | grep -q pong",
    ),
    (
        "ChangeTask",
        "desk tasks add ops a chore --review human --for human",
    ),
    ("ListTasks", "desk tasks list ops"),
    ("ShowTask", "desk tasks show ops t1"),
    ("AwaitTasks", "desk tasks wait ops || [ $? = 6 ]"),
    ("ListChannels", "desk channels list"),
    ("ShowChannel", "desk members list ops"),
    ("CreateChannel", "desk channels create new"),
    ("SetChannel", "desk channels set new --goal other"),
    ("DestroyChannel", "desk channels destroy new --yes"),
    ("CheckChannels", "desk channels check"),
    ("AddMembers", "desk members add new a cron"),
    ("SetMembers", "desk members mute new cron"),
    ("SetLead", "desk members lead new a"),
    ("RemoveMembers", "desk members remove new cron"),
    ("CreateChannelWithLead", "ta channel create team a"),
    ("AddAgents", "ta channel add team me"),
    ("ListChannelsWithLeads", "ta channel list"),
    (
        "InitTeam FindTeam",
        "desk init 2>&1 | grep -q 'no git repository'",
    ),
    ("PlanTeam StartTeam", "desk up"),
    (
        "RunInSandbox",
        "desk sandbox -- true 2> said; cat said >&2; grep -q 'has no team' said",
    ),
    ("StopTeam", "desk down"),
    ("PlanPurge PurgeTeam", "desk down --purge --yes"),
    ("ListSessions", "desk sessions list"),
    ("AddSession", "desk sessions add extra --exec true"),
    ("RemoveSession", "desk sessions remove extra"),
    (
        "RunTerminal",
        "desk run t -- no-such-program 2>&1 | grep -q 'cannot find'",
    ),
    (
        "BecomeTerminal",
        "desk run t --registered 2>&1 | grep -q 'nothing to start'",
    ),
    ("StopSessions", "desk stop me"),
    ("ResumeSessions", "desk resume me"),
    ("ReportHook", "echo {} | desk hook me --report"),
    ("AwaitPrompt", "echo {} | desk hook me"),
    ("CreateAgent ShowAgent", "ta agent create b"),
    ("OpenAssistant", "ta ask hello"),
    ("ListAgents", "ta agent list"),
    ("SetAgent", "ta agent set b --role helper"),
    ("RenameAgent", "ta agent rename b c"),
    ("RestartAgent", "ta agent restart c"),
    ("StopAgent", "ta agent stop c"),
    ("ForkAgent", "ta agent fork c d"),
    ("BeginTurn FindAgent RenewRound", "ta agent ask a hello"),
    ("OpenHistory", "ta agent export a"),
    ("DeleteAgent SoleChannels", "ta agent remove d --yes"),
    ("ListProviders", "ta providers"),
    ("ListModels", "ta models"),
    ("ListPermits", "ta permit"),
    ("AnswerPermit", "ta permit abc"),
    ("EngineStatus RecentProblems", "desk engine status"),
    ("EngineAction", "desk engine drain"),
    ("ListQueues", "desk engine queue"),
    ("ListEvents", "desk engine events"),
    ("ListInbox", "desk channels inbox"),
    ("DismissItems", "desk channels inbox --dismiss"),
    ("ListStatus ShowPresence", "desk status"),
    ("ListUsage", "desk usage"),
    ("Doctor", "desk doctor | grep -q ^home"),
    ("ShowToken", "desk token show"),
    ("CreateToken", "desk token create other --channel ops"),
    ("ListTokens", "desk token list"),
    ("RevokeTokens", "desk token remove ci"),
    ("ChangeFleet", "desk serve --nats off"),
    ("StopServer", "desk serve --stop"),
];

/// Only the chat, completion, the tools of `ta mcp` or the client itself call these.
const WITHOUT_COMMAND: &str = "Upload Download ReactionsVersion ReadExcerpt FindReader MarkRead \
    LoadDraft SaveDraft ChannelNames SummariseChannel SurveyChannel Join Recruit FleetTroubles ForwardedEnv \
    SurveyBoard SurveyMembers PeekTerminal ShowRecap RecordVisit HandOverEnvs MayReturn AwaitBaseline";

/// Written out here, so that a slip in the table cannot pass as a rule.
const FOR_THE_OPERATOR: [&str; 19] = [
    "HandOverEnvs",
    "PeekTerminal",
    "RecordVisit",
    "DestroyChannel",
    "AnswerPermit",
    "ShowToken",
    "CreateToken",
    "RevokeTokens",
    "ChangeFleet",
    "ReleaseHolds",
    "RetryJobs",
    "Tell",
    "ResumeSessions",
    "DismissItems",
    "PlanTeam",
    "StartTeam",
    "StopTeam",
    "PlanPurge",
    "PurgeTeam",
];

const SESSION: (&str, &str) = ("DESK_SESSION_ID", "me");

struct Site {
    server: Server,
    host: Desk,
    /// It has only a token for `ci` in `ops`.
    runner: Desk,
    token: String,
}

fn site() -> Site {
    let host = Desk::with_team(
        &["a"],
        json!([says("a", "pong"), {"do": [{"say": "hello"}]}]),
    );
    host.ok(&["sessions", "add", "me", "--exec", "true"]);
    host.ok(&["members", "add", "ops", "me", "cron"]);
    host.ok(&["channels", "create", "secret"]);
    host.ok(&["members", "add", "secret", "ci"]);
    let token = host
        .ok(&["token", "create", "ci", "--channel", "ops"])
        .trim()
        .to_owned();
    let (server, mut runner) = (host.serve(), Desk::new());
    runner.env = vec![
        ("DESK_API".into(), server.url()),
        ("DESK_TOKEN".into(), token.clone()),
    ];
    Site {
        server,
        host,
        runner,
        token,
    }
}

fn shell_in_session(host: &Desk, script: &str) -> crate::support::Output {
    host.shell(&format!("export DESK_SESSION_ID=me; {script}"))
}

fn row_of(operations: &str) -> desk::protocol::api::operations::OperationRow {
    let first = operations.split(' ').next().unwrap();
    *OPERATIONS
        .iter()
        .find(|row| row.operation == first)
        .unwrap()
}

#[test]
fn each_operation_lets_in_whom_the_table_says() {
    let Site {
        server: _server,
        host,
        token,
        ..
    } = site();
    let home = Home::new(&host.home(), Arc::new(|_| ())).unwrap();
    let parts = Parts::standard(&home);
    let link = Client::new(home.clone(), parts.clone(), Endpoint::default());
    let session = Identity {
        session_id: "me".parse().ok(),
        ..Identity::default()
    };
    let session = Context::new(&home, &parts, &link, session, Scope::Home);
    let grant = home.grant(&token).unwrap().unwrap();
    let holder = Context::new(
        &home,
        &parts,
        &link,
        grant.member.clone().into(),
        Scope::Token(grant),
    );
    let covered: Vec<&str> = COMMANDS
        .iter()
        .map(|(names, _)| *names)
        .chain([WITHOUT_COMMAND])
        .collect();
    for row in OPERATIONS {
        let name = row.operation;
        assert!(
            covered.join(" ").split(' ').any(|it| it == name),
            "add {name} to COMMANDS"
        );
        assert_eq!(
            session.authorize(*row, &[]).is_err(),
            FOR_THE_OPERATOR.contains(&name),
            "{name}"
        );
        assert_eq!(
            holder.authorize(*row, &[]).is_ok(),
            row.access == Access::Member,
            "{name}"
        );
        let has_route = !matches!(row.reach, Reach::Host | Reach::Local);
        assert!(
            has_route || row.access != Access::Member,
            "a token cannot reach {name}"
        );
    }
}

#[test]
fn a_session_may_run_every_command_but_the_operators() {
    let Site {
        server: _server,
        host,
        ..
    } = site();
    let id = host.post(&["--as", "me", "@human mine"]);
    for (operations, command) in COMMANDS {
        let output = shell_in_session(&host, &format!("ID={id}; {command}"));
        if FOR_THE_OPERATOR.contains(&row_of(operations).operation) {
            output.fails(1, "from inside a session");
        } else {
            assert_eq!(output.code, 0, "{command}: {output:#?}");
        }
    }
}

#[test]
fn a_token_may_run_every_command_of_a_member_and_no_other() {
    let Site {
        server,
        host,
        runner,
        token,
    } = site();
    let id = runner.post(&["@human mine"]);
    for (operations, command) in COMMANDS {
        let row = row_of(operations);
        let run = || runner.shell(&format!("ID={id}; {command}"));
        if row.access == Access::Member {
            let output = run();
            assert_eq!(output.code, 0, "{command}: {output:#?}");
        } else if row.reach == Reach::Host && row.operation != "DeleteAgent" {
            run().fails(1, "only on the machine that has the home");
        }
    }
    // One request that would do for any operation, about a channel that the token is not for.
    let about_secret = json!({
        "channel": "secret", "channels": ["secret"], "file": "root.md", "id": "msg-1", "body": "x",
        "from": {"channel": "secret", "id": "msg-1"}, "to": "ops", "files": [], "join": false,
        "wakes": [], "opener": {"file": "root.md", "id": "msg-1"}, "shown": 0,
        "timeout": {"secs": 0, "nanos": 0},
    });
    let names_no_channel = ["ListChannels", "ListChannelsWithLeads", "Stage"];
    for row in OPERATIONS {
        let (method, route) = match (row.operation, row.reach) {
            ("CatchUp", _) => {
                host.ok(&["channels", "post", "secret", "a secret"]);
                let caught_up = runner.ok(&["channels", "read", "--all", "--since", "1h"]);
                assert!(
                    caught_up.contains("hello") && !caught_up.contains("secret"),
                    "{caught_up}"
                );
                continue;
            }
            ("Upload", _) => ("POST", "/api/channels/secret/files/x".into()),
            ("Download", _) => ("GET", "/api/channels/secret/files/x".into()),
            (_, Reach::Get) => ("GET", row.route()),
            _ => ("POST", row.route()),
        };
        let authorization = format!("Authorization: Bearer {token}");
        let body = match (method, row.name.starts_with("tasks/")) {
            ("GET", _) => String::new(),
            (_, true) => {
                json!({"channel": "secret", "action": "take", "id": "t1", "files": []}).to_string()
            }
            _ => about_secret.to_string(),
        };
        let length = format!("Content-Length: {}", body.len());
        let (status, reply) = server.raw(
            &format!("{method} {route}"),
            &[&authorization, &length],
            &body,
        );
        let expected = match row.reach {
            Reach::Host | Reach::Local => 404,
            _ if names_no_channel.contains(&row.operation) => 200,
            _ => 403,
        };
        assert_eq!(status, expected, "{}: {reply}", row.operation);
        assert!(
            status != 200 || !reply.to_string().contains("secret"),
            "{reply}"
        );
    }
}

#[test]
fn a_session_gains_nothing_through_its_arguments() {
    let Site {
        server: _server,
        host,
        ..
    } = site();
    host.create_agent("free", &["--permissions", "allow"]);
    host.create_agent("keyed", &["--env", "KEY=secret"]);
    host.ta(&["channel", "create", "solo", "free"]).ok();
    host.ok(&["engine", "pause", "me"]);
    host.ta(&["ask", "hello"]).ok();
    host.ta(&["agent", "set", "ta.self", "--permissions", "allow"])
        .ok();
    for command in [
        "ta agent fork free copy",
        "ta agent fork keyed copy",
        "ta agent move free /",
        "ta agent set a --permissions allow",
        "ta agent create new --trust",
        "ta agent remove free --yes",
        "desk channels set ops --loop-limit 0",
        "desk engine resume me",
        "cd / && ta ask hello",
    ] {
        shell_in_session(&host, command).fails(1, "from inside a session");
    }
    for speaker in ["cron", "newcomer"] {
        let post = [
            "channels", "post", "ops", "--join", "--as", speaker, "hello",
        ];
        host.run_with(&[SESSION], &post)
            .fails(1, "which has no session");
    }
    assert!(!host.file("ops/_members/newcomer.md").exists());
    assert!(host.file("solo/root.md").exists());
}

#[test]
fn a_token_does_not_reach_a_later_channel_of_the_same_name() {
    let Site {
        server: _server,
        host,
        mut runner,
        ..
    } = site();
    host.ok(&["channels", "create", "kept"]);
    let both = host.ok(&["token", "create", "ci", "--channel", "kept", "secret"]);
    host.ok(&["channels", "destroy", "ops", "--yes"]);
    std::fs::rename(host.file("secret"), host.path("moved")).unwrap();
    for name in ["ops", "secret"] {
        host.ok(&["channels", "create", name]);
        host.ok(&["members", "add", name, "ci"]);
    }
    runner
        .run(&["channels", "read", "ops"])
        .fails(1, "the token is missing or wrong");
    runner.env[1].1 = both;
    runner
        .run(&["channels", "read", "secret"])
        .fails(1, "not for #secret");
    runner.ok(&["channels", "read", "kept"]);
}

#[test]
fn a_refused_post_leaves_no_upload_and_no_member() {
    let Site {
        server: _server,
        host,
        mut runner,
        ..
    } = site();
    let first = host.post(&["@human one"]);
    host.post(&["@human two"]);
    let late = [
        "channels",
        "post",
        "ops",
        "--attach",
        "-",
        "--if-latest",
        &first,
    ];
    runner.pipe("log", &late).fails(5, "not the latest");
    let full = "x".repeat(16 * 1024 - 2);
    runner
        .pipe("log", &["channels", "post", "ops", "--attach", "-", &full])
        .fails(1, "16 KiB");
    runner.env[1].1 = host.ok(&["token", "show"]);
    for desk in [&runner, &host] {
        desk.pipe("log", &[&late[..], &["--join", "--as", "new"]].concat())
            .fails(5, "latest");
    }
    for folder in [host.file("ops/_files"), host.home().join("state/uploads")] {
        assert_eq!(folder.read_dir().unwrap().count(), 0, "{folder:?}");
    }
    assert!(!host.file("ops/_members/new.md").exists());
}

#[test]
fn revoking_a_token_ends_its_slow_read() {
    let Site {
        server: _server,
        host,
        runner,
        ..
    } = site();
    let body = format!("@human {}", "x".repeat(15_000));
    let blocks: String = (0..3000)
        .map(|n| block(&format!("msg-{n}"), "human", &body))
        .collect();
    append(&host.file("ops/root.md"), blocks);
    let mut command = runner.command(&["channels", "read", "ops", "--json"]);
    let mut reader = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    let mut lines = BufReader::new(reader.0.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    host.ok(&["token", "revoke", "ci"]);
    // What the sockets' buffers hold still arrives.
    assert!(lines.count() < 1500);
    assert_eq!(reader.wait().code(), Some(1));
}

/// Passes one request on each connection to the server, and loses the first reply to a delete.
fn lossy_proxy(server: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut has_lost = false;
        for mut client in listener.incoming().flatten() {
            let (mut request, mut chunk) = (String::new(), [0; 4096]);
            while !request.ends_with('}') {
                let count = client.read(&mut chunk).unwrap();
                request += std::str::from_utf8(&chunk[..count]).unwrap();
            }
            let mut upstream = TcpStream::connect(server.trim_start_matches("http://")).unwrap();
            let closing = request.replacen("\r\n", "\r\nConnection: close\r\n", 1);
            upstream.write_all(closing.as_bytes()).unwrap();
            let mut reply = Vec::new();
            upstream.read_to_end(&mut reply).unwrap();
            if !request.contains("message-delete") || std::mem::replace(&mut has_lost, true) {
                client.write_all(&reply).unwrap();
            }
        }
    });
    url
}

#[test]
fn a_delete_whose_reply_is_lost_succeeds() {
    let Site {
        server,
        host,
        mut runner,
        ..
    } = site();
    let id = runner.post(&["@human doomed"]);
    runner.env[0].1 = lossy_proxy(server.url());
    assert_has(
        &runner.ok(&["channels", "delete", "ops", "--message", &id]),
        "deleted",
    );
    assert!(!read(host.file("ops/root.md")).contains("doomed"));
    runner
        .run(&["channels", "delete", "ops", "--message", &id])
        .fails(1, &id);
}

#[test]
fn an_address_without_a_token_is_pointed_out() {
    let desk = Desk::with_members(&["alpha"]);
    let posted = desk.run_with(
        &[("DESK_API", "http://127.0.0.1:9")],
        &["channels", "post", "ops", "x"],
    );
    assert_has(
        &posted.stderr,
        "DESK_API is ignored, because DESK_TOKEN is not set",
    );
    posted.ok();
}

#[test]
fn a_session_has_one_name_and_is_not_moved_unasked() {
    let desk = Desk::new();
    desk.shell("mkdir one two && cd one && desk sessions add Alpha --exec true")
        .ok();
    desk.run(&["sessions", "add", "alpha", "--exec", "true"])
        .fails(1, "Alpha already exists");
    desk.run(&["run", "alpha", "--", "true"])
        .fails(1, "Alpha already exists");
    desk.shell("cd one && desk sessions add Alpha --exec true")
        .ok();
    desk.shell("cd two && desk sessions add Alpha --exec true")
        .fails(1, "add --dir .");
    let folder = || desk.json(&["sessions", "list"])[0]["dir"].clone();
    assert_eq!(folder(), json!(desk.path("one")));
    desk.shell("cd two && desk sessions add Alpha --exec true --dir .")
        .ok();
    assert_eq!(folder(), json!(desk.path("two")));
}
