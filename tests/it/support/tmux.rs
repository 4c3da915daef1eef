//! A tmux server on a socket of the test's own.

use std::path::PathBuf;

use super::{Desk, Output, read, wait_until};

/// Asks for bracketed paste, as agents' interfaces do, and shows and records every byte that it gets.
const AGENT: &str = r#"stty raw -echo opost onlcr; printf '\033[?2004hready\n'
tee -a "$1.keys" | stdbuf -o0 tr '\r' '\n'"#;

pub struct Tmux<'a> {
    desk: &'a Desk,
    pub socket: PathBuf,
}

impl<'a> Tmux<'a> {
    pub fn new(desk: &'a Desk) -> Self {
        desk.write(desk.path("agent.sh"), AGENT);
        Self {
            desk,
            socket: desk.path("tmux.socket"),
        }
    }

    /// On the socket that tmux picks by itself, which is inside the test's folder too.
    pub fn default_of(desk: &'a Desk) -> Self {
        let folder = format!("tmux-{}", rustix::process::getuid().as_raw());
        desk.shell(&format!("mkdir -m 700 {folder}")).ok();
        Self {
            desk,
            socket: desk.path(&format!("{folder}/default")),
        }
    }

    /// Registers the pane, and waits until it has been briefed.
    pub fn join(&self, name: &str) {
        self.register(name, &[]);
        self.desk.ok(&["members", "add", "ops", name]);
        self.wait_for_submit(name, "Rules of the room");
        self.desk.wait_for_state(name, "ready", 0);
    }

    /// Draws on the pane, as its program would. desk may see that first, and type on it.
    pub fn paint(&self, name: &str, screen: &str) {
        let tty = self.run(&["display-message", "-p", "-t", name, "#{pane_tty}"]);
        let keys = self.keys(name);
        std::fs::write(tty.trim(), format!("\x1b[2J\x1b[H{screen}")).unwrap();
        let visible = screen.replace("\x1b[?25l", "").replace("\x1b[?25h", "");
        let wanted: Vec<&str> = visible.split_whitespace().collect();
        wait_until("the paint", || {
            self.run(&["capture-pane", "-p", "-t", name])
                .split_whitespace()
                .eq(wanted.clone())
                || self.keys(name) != keys
        });
    }

    fn output(&self, args: &[&str]) -> Output {
        let mut command = self.desk.program("tmux");
        command
            .env("SHELL", "/bin/sh")
            .env("TERM", "xterm-256color")
            .env("LANG", "C.UTF-8");
        command
            .args(["-f", "/dev/null", "-S"])
            .arg(&self.socket)
            .args(args);
        Output::of(command, b"")
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> String {
        self.output(args).ok()
    }

    pub fn screen(&self, target: &str) -> String {
        self.run(&["capture-pane", "-p", "-J", "-S", "-", "-t", target])
    }

    #[track_caller]
    pub fn wait_for_screen(&self, target: &str, text: &str) {
        wait_until(&format!("{text:?} in pane {target}"), || {
            self.screen(target).contains(text)
        });
    }

    pub fn type_line(&self, target: &str, line: &str) {
        self.run(&["send-keys", "-t", target, line, "Enter"]);
    }

    /// A tmux session whose only program is the recording agent.
    pub fn start_agent(&self, name: &str) {
        self.run(&["new-session", "-d", "-s", name, "sh", "agent.sh", name]);
        self.wait_for_screen(name, "ready");
    }

    /// A tmux session that runs a script with its terminal in raw mode.
    pub fn start_program(&self, name: &str, script: &str) {
        let file = format!("{name}.sh");
        self.desk.write(
            self.desk.path(&file),
            format!("stty raw -echo; touch {name}.keys; {script}"),
        );
        self.run(&["new-session", "-d", "-s", name, "sh", &file]);
        wait_until("the program", || {
            self.desk.path(&format!("{name}.keys")).exists()
        });
    }

    /// A tmux session at a shell's prompt.
    pub fn start_shell(&self, name: &str) {
        wait_until("tmux to start", || {
            self.output(&[
                "new-session",
                "-d",
                "-x",
                "120",
                "-s",
                name,
                "env",
                "PS1=prompt>",
                "sh",
            ])
            .code
                == 0
        });
        self.wait_for_screen(name, "prompt>");
    }

    pub fn register(&self, name: &str, more: &[&str]) {
        let socket = self.socket.to_str().unwrap();
        self.desk.ok(&[
            &["sessions", "add", name, "--tmux", name, "--socket", socket],
            more,
        ]
        .concat());
    }

    pub fn keys(&self, name: &str) -> String {
        read(self.desk.path(&format!("{name}.keys")))
    }

    #[track_caller]
    pub fn wait_for_submit(&self, name: &str, text: &str) {
        wait_until(&format!("{name} to get {text} and Enter"), || {
            self.keys(name)
                .split_once(text)
                .is_some_and(|(_, rest)| rest.contains("\x1b[201~\r"))
        });
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        if self.socket.exists() {
            self.output(&["kill-server"]);
        }
    }
}
