//! Commands from a machine that has only `DESK_API` and `DESK_TOKEN`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::kills::serve_again;
use crate::support::scripted::Background;
use crate::support::servers::SERVERS_PATH;
use crate::support::{DESK, Desk, Process, Server, assert_has, read, wait_for, wait_until};

struct Site {
    server: Server,
    host: Desk,
    runner: Desk,
}

/// The runner has a token for `ci` in `ops`. `secret` is another channel that `ci` is in.
fn site() -> Site {
    let (host, mut runner) = (Desk::with_recorders(&["alpha"]), Desk::new());
    host.ok(&["channels", "create", "secret"]);
    host.ok(&["members", "add", "secret", "ci"]);
    host.ok(&["channels", "post", "secret", "@ci hidden word"]);
    let (token, server) = (
        host.ok(&["token", "create", "ci", "--channel", "ops"]),
        host.serve(),
    );
    runner.env = vec![
        ("DESK_API".into(), server.url()),
        ("DESK_TOKEN".into(), token),
    ];
    Site {
        server,
        host,
        runner,
    }
}

fn start(desk: &Desk, args: &[&str]) -> Background {
    desk.background(DESK, &[&["channels"], args].concat())
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn asked(host: &Desk, question: &str) -> String {
    let found = || {
        host.messages(&[])
            .into_iter()
            .find(|message| message["body"] == question)
    };
    wait_for(question, found)["id"].as_str().unwrap().into()
}

#[test]
fn a_server_that_lacks_an_operation_is_said_to_be_older() {
    let Site {
        server,
        host: _host,
        mut runner,
    } = site();
    runner
        .env
        .push(("DESK_API".into(), format!("{}/older", server.url())));
    assert_has(
        &runner
            .run(&["tasks", "list", "ops"])
            .fails(1, "older release"),
        "serve --restart",
    );
}

#[test]
fn the_output_is_the_same_as_on_the_host() {
    let Site {
        server: _server,
        host,
        runner,
    } = site();
    let id = runner.post(&["--join", "@alpha a word 日本語"]);
    let reply = host.post(&["--as", "alpha", "--thread", &id, "another word"]);
    host.wait_for_state("alpha", "ready", 0);
    for args in [
        &["read", "ops"][..],
        &["read", "ops", &id],
        &["read", "ops", "--last", "1"],
        &["read", "ops", "--message", &reply],
        &["read", "ops", "--message", "msg-none"],
        &["search", "WORD", "--channel", "ops"],
        &["search", "(", "--regex"],
        &["status", "ops", &id],
        &["post", "ops", "--as", "ci", "--if-latest", &reply, "late"],
    ] {
        for format in [&["channels"][..], &["--json", "channels"]] {
            let [there, here] =
                [&runner, &host].map(|desk| format!("{:?}", desk.run(&[format, args].concat())));
            assert_eq!(there, here, "{args:?}");
        }
    }
    assert_eq!(
        runner.json(&["channels", "list"]),
        host.json(&["channels", "list"])[..1]
    );
    let far_east = runner.run_with(
        &[("TZ", "Asia/Tokyo")],
        &["channels", "read", "ops", "--since", "5m"],
    );
    assert_has(&far_east.ok(), "a word");

    assert_eq!(runner.bodies(&["--unread"]), ["another word"]);
    assert_eq!(runner.bodies(&["--unread"]).len(), 0);
    let log = vec![7_u8; 3_000_000];
    let attach = || {
        runner
            .pipe(
                &log,
                &["channels", "post", "ops", "--key", "k", "--attach", "-"],
            )
            .ok()
    };
    assert_eq!(attach(), attach());
    assert_eq!(
        host.bodies(&["--last", "1"]),
        ["[stdin.txt](_files/stdin.txt)"]
    );
    assert!(std::fs::read(host.file("ops/_files/stdin.txt")).unwrap() == log);
    assert!(!runner.home().exists());
}

#[test]
fn follow_wait_and_ask_work_until_the_token_is_revoked() {
    let Site {
        server: _server,
        host,
        runner,
    } = site();
    let follower = start(&runner, &["read", "ops", "--follow"]);
    wait_until("the history", || follower.stdout().contains("joined"));
    let waiter = start(&runner, &["wait"]);
    host.post(&["@ci your turn"]);
    let waited = waiter.finish().ok();
    assert!(waited.contains("your turn") && !waited.contains("hidden"));
    runner
        .run(&["channels", "wait", "--timeout", "0.1"])
        .fails(3, "timed out");

    let asker = start(&runner, &["ask", "ops", "@alpha ready?"]);
    let id = asked(&host, "@alpha ready?");
    host.wait_for_prompt("alpha", &format!("--thread {id}"));
    host.post(&["--as", "alpha", "--thread", &id, "ready"]);
    assert_has(&asker.finish().ok(), "\nready\n");
    runner
        .run(&["channels", "ask", "ops", "--timeout", "0.2", "@alpha?"])
        .fails(3, "waiting for @alpha");
    wait_until("the follower", || follower.stdout().contains("@alpha?"));

    host.ok(&["token", "revoke", "ci"]);
    host.post(&["after the end"]);
    assert!(!follower.stdout().contains("after the end"));
    follower.finish().fails(1, "revoked");
    runner
        .run(&["channels", "list"])
        .fails(1, "token is missing or wrong");
}

#[test]
fn what_could_not_be_printed_stays_unread() {
    let Site {
        server: _server,
        host,
        runner,
    } = site();
    host.post(&["@ci once"]);
    runner
        .shell("desk channels wait ops >/dev/full")
        .fails(1, "cannot write");
    assert_has(&runner.ok(&["channels", "wait", "ops"]), "once");
}

#[test]
fn a_token_reaches_only_its_member_and_channels() {
    let Site {
        server,
        host,
        runner,
    } = site();
    let (token, theirs) = (
        runner.env[1].1.trim().to_owned(),
        host.post(&["--as", "alpha", "mine"]),
    );
    assert!(host.snapshot().iter().all(|(path, bytes)| {
        !format!("{path:?}{}", String::from_utf8_lossy(bytes)).contains(&token[5..])
    }));
    assert_eq!(host.json(&["token", "list"])[0]["channels"], json!(["ops"]));
    for (args, cause) in [
        ("channels post ops --as alpha x", "for @ci, not @alpha"),
        ("channels post ops --as human x", "for @ci, not @human"),
        ("channels post ops --join --as new x", "for @ci, not @new"),
        ("channels read ops --unread --as alpha", "for @ci"),
        ("channels wait --as alpha", "for @ci"),
        ("channels ask ops --as human x", "for @ci"),
        (
            &format!("channels edit ops --message {theirs} x"),
            "only its author",
        ),
        (
            &format!("channels delete ops --message {theirs}"),
            "only its author",
        ),
        ("channels read secret", "not for #secret"),
        ("channels read none", "not for #none"),
        ("channels post secret x", "not for #secret"),
        ("channels wait secret", "not for #secret"),
        ("channels status secret msg-1", "not for #secret"),
        ("channels search x --channel secret", "not for #secret"),
        ("engine status", "for channels only"),
        ("engine pause alpha", "for channels only"),
        ("channels inbox", "only on the machine"),
        ("channels create here", "only on the machine"),
        ("token create x --channel ops", "only on the machine"),
    ] {
        runner
            .run(&args.split(' ').collect::<Vec<_>>())
            .fails(1, cause);
    }
    assert_eq!(runner.ok(&["channels", "search", "hidden"]), "");
    let bearer = format!("Authorization: Bearer {token}");
    for line in [
        "POST /api/agents/ask",
        "POST /api/server/stop",
        "GET /api/channels/secret/files/x",
        "POST /api/channels/secret/files/x",
    ] {
        assert_eq!(
            server
                .raw(line, &["Host: localhost", &bearer, "Content-Length: 0"], "")
                .0,
            403,
            "{line}"
        );
    }
    host.run(&["token", "create", "human", "--channel", "ops"])
        .fails(1, "reserved");
    host.run_with(
        &[("DESK_SESSION_ID", "alpha")],
        &["token", "create", "x", "--channel", "ops"],
    )
    .fails(1, "inside a session");
    host.ok(&["members", "remove", "ops", "ci"]);
    runner
        .run(&["channels", "read", "ops"])
        .fails(1, "not a member");
    // Refused before any connection is made.
    runner
        .run_with(
            &[("DESK_API", "http://desk.invalid")],
            &["channels", "list"],
        )
        .fails(1, "DESK_ALLOW_PLAINTEXT");
}

#[test]
fn a_post_whose_reply_is_lost_lands_once() {
    let Site {
        server,
        host,
        runner,
    } = site();
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
    let api = format!("http://{}", listener.local_addr().unwrap());
    // Passes everything on, but hangs up in place of the first two replies to a post.
    std::thread::spawn(move || {
        let mut losses = 2;
        for mut near in listener.incoming().flatten() {
            let mut far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut from, mut to, mut reply) = (
                near.try_clone().unwrap(),
                far.try_clone().unwrap(),
                [0; 4096],
            );
            std::thread::spawn(move || {
                std::io::copy(&mut from, &mut to).and(to.shutdown(std::net::Shutdown::Both))
            });
            while let Ok(count @ 1..) = far.read(&mut reply) {
                if losses > 0 && String::from_utf8_lossy(&reply[..count]).contains("wakes") {
                    losses -= 1;
                    break;
                }
                near.write_all(&reply[..count]).unwrap();
            }
            let _ = near.shutdown(std::net::Shutdown::Both);
        }
    });
    let id = runner
        .run_with(&[("DESK_API", &api)], &["channels", "post", "ops", "once"])
        .ok();
    assert_eq!(
        host.messages(&[])
            .iter()
            .map(|m| &m["id"])
            .collect::<Vec<_>>(),
        [id.trim()]
    );
}

#[test]
fn an_ask_outlasts_a_killed_server() {
    let Site {
        server,
        host,
        runner,
    } = site();
    let (asker, port) = (
        start(&runner, &["ask", "ops", "@alpha there?"]),
        server.port,
    );
    let id = asked(&host, "@alpha there?");
    drop(server);
    host.post(&["--as", "alpha", "--thread", &id, "yes"]);
    let _server = serve_again(&host, &["--port", &port.to_string()]);
    assert_has(&asker.finish().ok(), "\nyes\n");
    assert_eq!(host.bodies(&[]), ["@alpha there?"]);
}

/// Also for `localhost`, in `cert.pem` and `key.pem`.
pub fn make_certificate(desk: &Desk) {
    desk.shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test \
         -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key.pem -out cert.pem",
    )
    .ok();
}

#[test]
#[ignore = "needs nginx and openssl"]
fn https_works_through_a_reverse_proxy() {
    let (
        Site {
            server,
            host,
            mut runner,
        },
        port,
    ) = (site(), free_port());
    make_certificate(&host);
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path .;"))
        .concat();
    let site = format!(
        "listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
         location / {{ proxy_pass {url}; proxy_set_header Forwarded for=_nginx; }}
         location /bare/ {{ proxy_pass {url}/; }}",
        url = server.url()
    );
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} server {{ {site} }} }}"
    );
    host.write(host.path("nginx.conf"), config);
    let _proxy = Process::spawn(
        host.program("nginx")
            .env("PATH", SERVERS_PATH)
            .args(["-e", "nginx.log", "-c", "nginx.conf", "-p"])
            .arg(host.path("")),
    );
    wait_until("the proxy", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    runner.env[0].1 = format!("https://localhost:{port}");
    runner.run(&["channels", "list"]).fails(4, "SSL_CERT_FILE");

    runner.env.push((
        "SSL_CERT_FILE".into(),
        host.path("cert.pem").display().to_string(),
    ));
    let follower = start(&runner, &["read", "ops", "--follow"]);
    runner
        .pipe(
            "log",
            &["channels", "post", "ops", "--attach", "-", "over TLS"],
        )
        .ok();
    wait_until("the follower", || follower.stdout().contains("over TLS"));
    assert_eq!(read(host.file("ops/_files/stdin.txt")), "log");
    let (own, bare) = (
        host.ok(&["token", "show"]),
        format!("https://localhost:{port}/bare"),
    );
    runner
        .run_with(&[("DESK_API", &bare)], &["channels", "list"])
        .ok();
    runner
        .run_with(
            &[("DESK_API", &bare), ("DESK_TOKEN", &own)],
            &["channels", "list"],
        )
        .fails(1, "through a proxy");
    runner
        .pipe(
            vec![0; 1_100_000],
            &["channels", "post", "ops", "--attach", "-"],
        )
        .fails(1, "raise its limit");
    runner
        .run_with(&[("DESK_TOKEN", &server.token)], &["channels", "list"])
        .fails(1, "through a proxy");
}

#[test]
fn a_runner_is_told_what_is_wrong_with_its_set_up() {
    let Site {
        server: _server,
        host,
        runner,
    } = site();
    assert_has(&runner.ok(&["doctor"]), "the token reaches #ops");
    let list = ["channels", "list"];
    runner
        .run_with(&[("DESK_TOKEN", "")], &list)
        .fails(2, "DESK_TOKEN is empty");
    runner
        .run_with(&[("DESK_API", "")], &list)
        .fails(4, "name its server in DESK_API");
    host.ok(&["token", "revoke", "ci"]);
    let output = runner.run(&["doctor"]);
    assert!(
        output.code == 1 && output.stdout.contains("DESK_TOKEN"),
        "{output:?}"
    );
}
