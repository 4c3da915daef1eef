//! A real nats-server on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::servers::SERVERS_PATH;

pub struct Broker {
    pub dir: TempDir,
    pub port: u16,
    arguments: Vec<String>,
    child: Option<Child>,
}

impl Broker {
    pub fn start(arguments: &[&str]) -> Self {
        // Below the ports that the system hands out, so that nothing takes it while the broker is down.
        let first = 10_000
            + (std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) % 20_000)
                as u16;
        let port = (first..)
            .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
            .unwrap();
        let (dir, arguments) = (
            tempfile::tempdir().unwrap(),
            arguments.iter().map(|it| it.to_string()).collect(),
        );
        let mut broker = Self {
            dir,
            port,
            arguments,
            child: None,
        };
        broker.revive();
        broker
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub fn revive(&mut self) {
        let mut command = Command::new("nats-server");
        command
            .env_clear()
            .env("PATH", SERVERS_PATH)
            .stderr(Stdio::null());
        command
            .args([
                "-a",
                "127.0.0.1",
                "-p",
                &self.port.to_string(),
                "-js",
                "-sd",
            ])
            .arg(self.dir.path().join("store"));
        self.child = Some(command.args(&self.arguments).spawn().expect("nats-server"));
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            assert!(
                started.elapsed() < Duration::from_secs(20),
                "nats-server does not listen"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}
