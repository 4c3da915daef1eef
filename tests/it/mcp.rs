//! `desk mcp` and `ta mcp`.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::scripted::{lines, says};
use crate::support::{DESK, Desk, Output, Process, TA, assert_has, real};

struct Mcp {
    process: Process,
    replies: BufReader<ChildStdout>,
    /// Protocol 2026-07-28 has no handshake, and says this with every request instead.
    meta: Value,
}

impl Mcp {
    fn start(desk: &Desk, program: &str, args: &[&str], version: &str) -> Self {
        let mut command = desk.program(program);
        command
            .arg("mcp")
            .args(args)
            .current_dir(desk.path("work"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command);
        let (replies, client) = (
            BufReader::new(process.0.stdout.take().unwrap()),
            json!({"name": "test", "version": "1"}),
        );
        let mut mcp = Self {
            process,
            replies,
            meta: json!({}),
        };
        if version < "2026-07-28" {
            mcp.request(
                "initialize",
                json!({"protocolVersion": version, "capabilities": {}, "clientInfo": client}),
            );
            mcp.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        } else {
            mcp.meta = json!({"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientInfo": client,
                "io.modelcontextprotocol/clientCapabilities": {}});
        }
        mcp
    }

    fn send(&mut self, message: Value) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn request(&mut self, method: &str, mut params: Value) -> Value {
        params["_meta"] = self.meta.clone();
        self.send(json!({"jsonrpc": "2.0", "id": getrandom::u32().unwrap(), "method": method, "params": params}));
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    fn call(&mut self, name: &str, arguments: Value) -> Result<Value, String> {
        let reply = self.request("tools/call", json!({"name": name, "arguments": arguments}));
        let text = reply["result"]["content"][0]["text"]
            .as_str()
            .ok_or(reply.to_string())?;
        if reply["result"]["isError"] == true {
            Err(text.into())
        } else {
            Ok(serde_json::from_str(text).unwrap())
        }
    }
}

#[test]
fn the_channel_tools_speak_as_one_member_in_both_protocol_eras() {
    for version in ["2025-11-25", "2026-07-28"] {
        let desk = Desk::with_team(&["a"], json!([]));
        desk.ok(&["channels", "create", "private"]);
        desk.post(&["@human hello"]);
        let mut mcp = Mcp::start(&desk, DESK, &["--as", "a"], version);
        assert_eq!(
            mcp.call("list", json!({}))
                .unwrap()
                .as_array()
                .unwrap()
                .len(),
            1
        );
        assert_has(
            &mcp.call("read", json!({"channel": "private"})).unwrap_err(),
            "not a member",
        );
        let unread = json!({"channel": "ops", "unread": true});
        assert_eq!(
            mcp.call("read", unread.clone()).unwrap()[0]["body"],
            "@human hello"
        );
        assert_eq!(mcp.call("read", unread).unwrap(), json!([]));
        mcp.call(
            "post",
            json!({"channel": "#ops", "body": "`id` $(date) 'it'"}),
        )
        .unwrap();
        assert_has(
            &mcp.call(
                "post",
                json!({"channel": "ops", "body": "x", "as": "human"}),
            )
            .unwrap_err(),
            "unknown field",
        );
        assert_eq!(desk.history()[1..], ["a: `id` $(date) 'it'"]);
        drop(mcp.process.0.stdin.take());
        assert!(mcp.process.wait().success());
    }
}

#[test]
fn unread_comes_a_page_at_a_time() {
    let desk = Desk::with_team(&["a"], json!([]));
    let backlog: String = (0..230)
        .map(|n| crate::support::block(&format!("msg-{n}"), "ci", "x"))
        .collect();
    crate::support::append(&desk.file("ops/root.md"), backlog);
    let mut mcp = Mcp::start(&desk, DESK, &["--session", "a"], "2025-11-25");
    let pages = [(); 4].map(|()| {
        mcp.call("read", json!({"channel": "ops", "unread": true}))
            .unwrap()
            .as_array()
            .unwrap()
            .len()
    });
    assert_eq!(pages, [99, 99, 32, 0]);

    (0..3).for_each(|_| drop(desk.post(&[&"word ".repeat(3000)])));
    for (tool, left) in [("wait", "2 more unread"), ("read", "1 more unread")] {
        let arguments = if tool == "read" {
            json!({"channel": "ops", "unread": true})
        } else {
            json!({})
        };
        let reply = mcp.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_has(
            reply["result"]["content"][1]["text"].as_str().unwrap(),
            left,
        );
    }
    assert_has(
        &mcp.request("tools/list", json!({})).to_string(),
        "280 at most",
    );
}

#[test]
fn the_ta_tools_build_a_team_and_return_its_answers_and_note() {
    let desk = Desk::with_script(json!({"rules": [says("a", "@b"), says("b", "@a")]}));
    let mut mcp = Mcp::start(&desk, TA, &[], "2025-11-25");
    for name in ["a", "b"] {
        mcp.call(
            "create_agent",
            json!({"name": name, "role": format!("role-{name}")}),
        )
        .unwrap();
    }
    mcp.call("create_channel", json!({"name": "ops", "agents": ["a"]}))
        .unwrap();
    mcp.call("add_to_channel", json!({"channel": "ops", "agents": ["b"]}))
        .unwrap();
    assert_eq!(
        mcp.call("list_channels", json!({})).unwrap()["channels"][0]["agents"],
        json!(["a", "b"])
    );
    let post = json!({"channel": "ops", "body": "go"});
    assert_has(
        &mcp.call("post_to_channel", post.clone()).unwrap_err(),
        "ta serve is required",
    );
    let _server = desk.serve();
    let round = mcp.call("post_to_channel", post).unwrap();
    assert_eq!(round["answers"].as_array().unwrap().len(), 4);
    assert_has(round["notes"][0].as_str().unwrap(), "relay limit");
    assert_eq!(desk.history()[0], "ta: go");
}

#[test]
fn tools_cannot_widen_permissions() {
    let desk = Desk::with_script(json!({}));
    desk.settings(json!({"agents": {"scripted": {"permissions": "allow"}}}));
    let mut mcp = Mcp::start(&desk, TA, &[], "2025-11-25");
    assert_has(
        &mcp.call("create_agent", json!({"permissions": "allow"}))
            .unwrap_err(),
        "unknown field",
    );
    assert_has(
        &mcp.call("create_agent", json!({"dir": ".."})).unwrap_err(),
        "must be inside",
    );
    assert_eq!(
        mcp.call("create_agent", json!({})).unwrap()["permissions"],
        "edits"
    );
    let mut strict = Mcp::start(&desk, TA, &["--permissions", "deny"], "2025-11-25");
    assert_eq!(
        strict.call("create_agent", json!({})).unwrap()["permissions"],
        "deny"
    );
}

#[test]
fn only_ta_gets_the_ta_tools() {
    let desk = Desk::with_agent(json!([]));
    desk.ask("hi").ok();
    for args in ["one", "--continue two", "three"] {
        desk.shell(&format!("cd work; ta ask {args}")).ok();
    }
    let servers: Vec<Value> = desk
        .received("session/new")
        .iter()
        .map(|new| new["params"]["mcpServers"].clone())
        .collect();
    let commands: Vec<_> = servers
        .iter()
        .map(|list| {
            (
                list.as_array().unwrap().len(),
                list[0]["command"].as_str().unwrap(),
            )
        })
        .collect();
    assert_eq!(commands, [(1, DESK), (1, TA), (1, TA)]);
    assert_eq!(
        servers[0][0]["args"].as_array().unwrap()[..3],
        ["mcp", "--as", "bot"]
    );
    assert_eq!(desk.ta_json(&["agent", "list"]).len(), 1);
    desk.ta(&["channel", "create", "ops", "ta.self"])
        .fails(1, "no agent");
}

#[test]
#[ignore = "needs Node.js and the official MCP client"]
fn both_servers_work_with_the_official_client() {
    let desk = Desk::with_script(json!({}));
    let _server = desk.serve();
    let run = |calls: Value, server: &[&str]| {
        let mut node = desk.program(real::prefix().join("bin/node"));
        node.current_dir(desk.path("work"))
            .arg("--experimental-strip-types");
        node.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/programs/mcp_client.mts"
        ));
        node.arg(real::prefix().join("lib/node_modules/@modelcontextprotocol/sdk"))
            .arg(calls.to_string())
            .args(server);
        let printed = lines(&Output::of(node, b"").ok());
        assert!(
            printed.iter().all(|result| result["isError"] != true),
            "{printed:#?}"
        );
        printed
    };
    let team = run(
        json!([
            ["create_agent", {"name": "a"}], ["create_agent", {"name": "b"}], ["create_channel", {"name": "ops", "agents": ["a"]}],
            ["add_to_channel", {"channel": "ops", "agents": ["b"]}], ["list_channels", {}], ["post_to_channel", {"channel": "ops", "body": "hi"}],
        ]),
        &[TA, "mcp"],
    );
    assert_eq!(
        team[0],
        json!([
            "add_task",
            "add_to_channel",
            "create_agent",
            "create_channel",
            "list_channels",
            "list_tasks",
            "post_to_channel",
            "wait_for_tasks"
        ])
    );
    assert_has(&team[6].to_string(), "echo: hi");
    let calls = json!([["list", {}], ["post", {"channel": "ops", "body": "from a tool"}], ["read", {"channel": "ops"}]]);
    assert_has(
        &run(calls, &[DESK, "mcp", "--as", "b"])[3].to_string(),
        "from a tool",
    );
}

#[test]
fn the_channel_tools_search_wait_and_react() {
    let desk = Desk::with_members(&["alpha"]);
    desk.ok(&["channels", "create", "private"]);
    desk.ok(&["channels", "post", "private", "a needle"]);
    desk.touch("work/.keep");
    let id = desk.post(&["@alpha another needle"]);
    let mut mcp = Mcp::start(&desk, DESK, &["--as", "alpha"], "2025-06-18");
    let hits = mcp.call("search", json!({"query": "NEEDLE"})).unwrap();
    assert_eq!(
        (hits.as_array().unwrap().len(), &hits[0]["id"]),
        (1, &json!(id))
    );
    assert_eq!(mcp.call("wait", json!({})).unwrap(), hits);
    assert_eq!(mcp.call("wait", json!({"timeout": 0})).unwrap(), json!([]));
    let reactions = mcp.call(
        "react",
        json!({"channel": "ops", "message": id, "kind": "done"}),
    );
    assert_eq!(reactions.unwrap()[0]["author"], "alpha");
}

#[test]
fn the_tools_are_those_that_the_table_of_operations_offers() {
    use desk::protocol::api::operations::{Offered, offered};
    let desk = Desk::with_agent(json!([]));
    for (program, way) in [(DESK, Offered::ChannelTool), (TA, Offered::TaTool)] {
        let listed = Mcp::start(&desk, program, &[], "2026-07-28").request("tools/list", json!({}));
        let tools = listed["result"]["tools"].as_array().unwrap();
        let mut served: Vec<&str> = tools
            .iter()
            .map(|it| it["name"].as_str().unwrap())
            .collect();
        let mut in_table = offered(way);
        served.sort();
        in_table.sort();
        assert_eq!(served, in_table);
    }
}

#[test]
fn the_channel_tools_work_by_token() {
    let (host, mut runner) = (Desk::with_members(&["alpha"]), Desk::with_agent(json!([])));
    host.ok(&["channels", "create", "secret"]);
    let (token, server) = (
        host.ok(&["token", "create", "ci", "--channel", "ops"]),
        host.serve(),
    );
    runner.env.extend([
        ("DESK_API".into(), server.url()),
        ("DESK_TOKEN".into(), token),
    ]);
    let id = host.post(&["@ci hello"]);
    let mut mcp = Mcp::start(&runner, DESK, &[], "2026-07-28");
    assert_eq!(
        mcp.call("list", json!({}))
            .unwrap()
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(mcp.call("wait", json!({})).unwrap()[0]["id"], id);
    assert_eq!(
        mcp.call("search", json!({"query": "hello"})).unwrap()[0]["id"],
        id
    );
    assert_eq!(
        mcp.call("read", json!({"channel": "ops", "last": 1}))
            .unwrap()[0]["id"],
        id
    );
    mcp.call(
        "react",
        json!({"channel": "ops", "message": id, "kind": "ack"}),
    )
    .unwrap();
    mcp.call("post", json!({"channel": "ops", "body": "hi"}))
        .unwrap();
    assert_eq!(host.history().last().unwrap(), "ci: hi");
    assert_has(
        &mcp.call("read", json!({"channel": "secret"})).unwrap_err(),
        "not for #secret",
    );

    // The home's own token reaches every channel, but the tools still keep to the member's.
    runner.env.last_mut().unwrap().1 = host.ok(&["token", "show"]);
    let mut mcp = Mcp::start(&runner, DESK, &["--as", "alpha"], "2026-07-28");
    assert_eq!(
        mcp.call("list", json!({}))
            .unwrap()
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_has(
        &mcp.call("read", json!({"channel": "secret"})).unwrap_err(),
        "not a member",
    );
}

#[test]
fn the_task_tools_take_a_task_through_every_state() {
    let desk = Desk::with_members(&["a", "b"]);
    desk.touch("work/.keep");
    let [mut a, mut b] =
        ["a", "b"].map(|name| Mcp::start(&desk, DESK, &["--as", name], "2025-06-18"));
    let state = |mcp: &mut Mcp, tool, mut arguments: Value| {
        arguments["channel"] = "ops".into();
        mcp.call(tool, arguments).unwrap()["state"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        state(
            &mut b,
            "task_add",
            json!({"title": "A page", "review": "b", "for": "a"})
        ),
        "open"
    );
    assert_eq!(state(&mut a, "task_take", json!({})), "working");
    assert_eq!(
        state(&mut a, "task_block", json!({"question": "Which colour?"})),
        "blocked"
    );
    assert_eq!(
        state(
            &mut b,
            "task_set",
            json!({"id": "t1", "reopen": true, "priority": 1})
        ),
        "working"
    );
    assert_has(
        &b.call(
            "task_done",
            json!({"channel": "ops", "id": "t1", "summary": "x"}),
        )
        .unwrap_err(),
        "held by @a",
    );
    assert_eq!(
        state(&mut a, "task_done", json!({"summary": "Blue"})),
        "review"
    );
    assert_eq!(
        b.call("task_list", json!({"mine": true})).unwrap()[0]["id"],
        "t1"
    );
    assert_eq!(
        state(&mut b, "task_review", json!({"id": "t1", "approve": true})),
        "done"
    );
    assert_eq!(state(&mut a, "task_show", json!({"id": "t1"})), "done");
    assert_eq!(
        a.call("task_wait", json!({"channel": "ops"})).unwrap()["outcome"],
        "finished"
    );
}
