//! Owning a home, and finding its server.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Stdio;
use std::time::SystemTime;

use rustix::process::Signal;

use crate::concurrent_writes::told;
use crate::support::{Desk, Process, StopAtEnd, assert_has, read, wait_until};

const LEASE: &str = "_engine/server-owner.lease";

#[test]
fn a_second_server_is_refused_and_a_stop_frees_the_home() {
    let desk = Desk::new();
    let server = desk.serve();
    assert_eq!(desk.file(LEASE).read_dir().unwrap().count(), 0);
    desk.run(&["serve", "--port", "0"])
        .fails(1, desk.home().to_str().unwrap());
    assert_eq!(
        desk.ok(&["serve", "--port", "0", "--detach"]).trim(),
        format!("listening on {}", server.url())
    );
    let touched = || desk.file(LEASE).metadata().unwrap().modified().unwrap();
    let first = touched();
    wait_until("a heartbeat", || touched() > first);
    server.stop();
    assert!(!desk.file(LEASE).exists() && !desk.home().join("state/server.json").exists());
}

#[test]
fn of_many_contenders_for_a_stale_lease_one_wins() {
    let desk = Desk::with_members(&[]);
    drop(desk.serve());
    desk.post(&["a killed server's lease does not stop a post"]);
    let start = |n| {
        let log = fs::File::create(desk.path(&format!("{n}.out"))).unwrap();
        Process::spawn(
            desk.command(&["serve", "--port", "0"])
                .stdout(log)
                .stderr(Stdio::null()),
        )
    };
    let mut contenders: Vec<Process> = (0..4).map(start).collect();
    let listening = || {
        (0..4)
            .filter(|n| read(desk.path(&format!("{n}.out"))).contains("listening"))
            .count()
    };
    wait_until("one to serve and three to exit", || {
        listening() > 0
            && contenders
                .iter_mut()
                .filter_map(|c| c.0.try_wait().unwrap())
                .count()
                == 3
    });
    assert_eq!(listening(), 1);
}

#[test]
fn a_lost_lease_is_a_loud_exit() {
    let desk = Desk::new();
    let mut server = desk.serve();
    fs::remove_dir(desk.file(LEASE)).unwrap();
    fs::create_dir(desk.file(LEASE)).unwrap();
    assert_eq!(server.process.wait().code(), Some(1));
    assert_has(
        &read(desk.path("server.stderr")),
        &format!("lost the lease {}", desk.file(LEASE).display()),
    );
    assert!(desk.file(LEASE).exists(), "the new owner's lease stays");
}

#[test]
fn an_old_pid_file_is_refused_by_name() {
    let desk = Desk::new();
    desk.write(desk.file("_engine/engine.pid"), "1");
    desk.run(&["serve", "--port", "0"])
        .fails(1, "_engine/engine.pid");
    assert!(desk.file("_engine/engine.pid").exists());
}

#[test]
fn while_desks_own_server_runs_we_only_read() {
    let desk = Desk::with_members(&[]);
    fs::create_dir_all(desk.file(LEASE)).unwrap();
    let beat = || {
        fs::File::open(desk.file(LEASE))
            .unwrap()
            .set_modified(SystemTime::now())
            .unwrap()
    };
    std::thread::scope(|scope| {
        let commands = scope.spawn(|| {
            desk.run(&["channels", "post", "ops", "hi"])
                .fails(1, "Desk's own server");
            desk.run(&["channels", "create", "new"])
                .fails(1, "Desk's own server");
            desk.run(&["serve", "--port", "0"])
                .fails(1, "Desk's own server");
            assert_eq!(desk.bodies(&[]).len(), 0);
        });
        wait_until("the commands", || {
            beat();
            commands.is_finished()
        });
    });
}

#[test]
fn a_server_of_another_release_is_named_and_a_restart_replaces_it() {
    let desk = Desk::with_recorders(&["alpha"]);
    let (_cleanup, file) = (StopAtEnd(&desk), desk.home().join("state/server.json"));
    // No other test listens on this address, so none takes the port in between.
    let ready = desk.ok(&["serve", "--host", "127.0.7.7", "--port", "0", "--detach"]);
    desk.write(file.clone(), read(&file).replace("release", "unknown"));
    desk.ok(&["stop", "alpha"]);
    assert_has(
        &desk.run(&["channels", "post", "ops", "meanwhile"]).stderr,
        "desk serve --restart",
    );
    assert_eq!(desk.ok(&["serve", "--restart"]), ready);
    assert_eq!(desk.run(&["resume", "alpha"]).stderr, "");
    desk.wait_for_prompt("alpha", "New message");
}

#[test]
fn detach_and_stop() {
    let desk = Desk::with_recorders(&["alpha"]);
    let _cleanup = StopAtEnd(&desk);
    assert!(
        desk.ok(&["serve", "--port", "0", "--detach"])
            .starts_with("listening on http://127.0.0.1:")
    );
    desk.wait_for_prompt("alpha", &desk.post(&["hello"]));
    assert_eq!(desk.ok(&["serve", "--stop"]), "stopped the server\n");
    assert!(!desk.file(LEASE).exists());
    assert_eq!(desk.ok(&["serve", "--stop"]), "no server was running\n");
}

/// Makes alpha's deliveries last until the file `go` exists.
fn slow_alpha(desk: &Desk) {
    let script = format!(
        "touch started; until [ -e go ]; do sleep 0.02; done; {}",
        desk.recorder("alpha")
    );
    desk.ok(&["sessions", "add", "alpha", "--replace", "--exec", &script]);
    desk.post(&["hello"]);
}

#[test]
fn a_stop_lets_a_send_finish_so_that_it_is_not_repeated() {
    let desk = Desk::with_recorders(&["alpha"]);
    slow_alpha(&desk);
    let mut server = desk.serve();
    wait_until("the send", || desk.path("started").exists());
    server.process.signal(Signal::TERM);
    desk.wait_for_state("alpha", "busy", 1);
    desk.write(desk.path("go"), "");
    assert!(server.process.wait().success());
    desk.drain();
    assert_eq!(told(&desk.prompts("alpha")), 1);
}

#[test]
fn a_plain_server_takes_over_from_one_that_runs_until_idle() {
    let desk = Desk::with_recorders(&["alpha"]);
    slow_alpha(&desk);
    let mut temporary = desk.serve_with(&["--port", "0", "--until-idle"]);
    let _lasting = desk.serve();
    assert!(temporary.process.wait().success());
    desk.write(desk.path("go"), "");
    desk.wait_for_state("alpha", "ready", 0);
    assert_eq!(told(&desk.prompts("alpha")), 1);
}

#[test]
fn until_idle_sees_an_exchange_through() {
    let desk = Desk::with_recorders(&["alpha", "beta"]);
    desk.ok(&[
        "sessions",
        "add",
        "alpha",
        "--replace",
        "--exec",
        "desk channels post ops @beta your turn",
    ]);
    desk.post(&["@alpha start"]);
    desk.drain();
    assert_has(&desk.prompts("beta")[0], "from @alpha");
}

#[test]
fn only_this_homes_server_is_ever_called() {
    let desk = Desk::with_recorders(&["alpha"]);
    let listen = |port: u16| {
        TcpListener::bind(("127.0.0.1", port)).inspect(|l| l.set_nonblocking(true).unwrap())
    };
    // If something else has the default port already, the situation is the same.
    let mut strangers: Vec<_> = [listen(0)]
        .into_iter()
        .chain([listen(5173)])
        .flatten()
        .collect();
    let url = format!("http://{}", strangers[0].local_addr().unwrap());
    let env =
        ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "DESK_API"].map(|name| (name, url.as_str()));
    let post = || {
        desk.run_with(&env, &["channels", "post", "ops", "hello"])
            .ok()
    };
    post();
    let server = desk.serve_with(&[]);
    assert_ne!(server.port, 5173);
    desk.wait_for_prompt("alpha", post().trim());
    let port = server.port;
    drop(server);
    strangers.extend(listen(port));
    post();
    assert_eq!(desk.bodies(&[]).len(), 3);
    for stranger in strangers {
        assert_eq!(stranger.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_taken_port_that_was_asked_for_is_an_error() {
    let desk = Desk::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    desk.run(&[
        "serve",
        "--port",
        &taken.local_addr().unwrap().port().to_string(),
    ])
    .fails(1, "cannot listen");
    assert!(!desk.file(LEASE).exists());
}

#[test]
fn a_post_to_a_frozen_server_lands_once() {
    let desk = Desk::with_recorders(&["alpha"]);
    let server = desk.serve();
    server.process.signal(Signal::STOP);
    let id = desk.post(&["hello"]);
    server.process.signal(Signal::CONT);
    desk.wait_for_prompt("alpha", &id);
    server.stop();
    assert_eq!(desk.bodies(&[]), ["hello"]);
}

#[test]
fn with_a_token_the_server_is_remote_and_nothing_falls_back() {
    let (host, here) = (Desk::with_members(&["ci"]), Desk::with_members(&["ci"]));
    let server = host.serve();
    let (url, token) = (server.url(), server.token.clone());
    let post = |url: &str, token: &str, author| {
        here.run_with(
            &[("DESK_API", url), ("DESK_TOKEN", token)],
            &["channels", "post", "ops", "--as", author, "hi"],
        )
    };
    post(&url, &token, "ci").ok();
    post(&url, &token, "zed").fails(1, "not a member");
    post(&url, "wrong", "ci").fails(1, "token");
    server.stop();
    post(&url, &token, "ci").fails(4, "no desk server answers");
    assert_eq!((host.bodies(&[]).len(), here.bodies(&[]).len()), (1, 0));
}

#[test]
fn no_post_is_refused_while_servers_start_and_stop() {
    let desk = Desk::with_members(&[]);
    let posted = std::thread::scope(|scope| {
        let restarts = scope.spawn(|| (0..25).for_each(|_| drop(desk.drain())));
        std::iter::from_fn(|| (!restarts.is_finished()).then(|| desk.post(&["@human hi"]))).count()
    });
    assert_eq!(desk.bodies(&[]).len(), posted);
}

#[test]
fn the_log_tells_what_the_server_did_and_stays_bounded() {
    let desk = Desk::with_members(&[]);
    desk.ok(&["sessions", "add", "bot", "--exec", "echo broken >&2; false"]);
    desk.ok(&["members", "add", "ops", "bot"]);
    let log = desk.home().join("state/server.log");
    desk.write(log.clone(), "old line\n".repeat(400_000));
    desk.ok(&["serve", "--detach", "--port", "0"]);
    desk.wait_for_state("bot", "retrying", 1);
    desk.ok(&["serve", "--stop"]);
    let text = crate::support::read(&log);
    assert!(text.len() < 2 * 1024 * 1024);
    for part in [
        "INFO the server is ready",
        "broken",
        "session=\"bot\"",
        "the server has stopped",
    ] {
        crate::support::assert_has(&text, part);
    }
}
