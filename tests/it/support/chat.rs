//! `desk chat` in a pane of real tmux.

use std::time::{Duration, Instant};

use regex::Regex;
use rustix::process::{Pid, Signal, kill_process};

use super::tmux::Tmux;
use super::{Desk, PATIENCE, read, wait_for};

/// Columns and rows.
pub type Size = (u16, u16);

/// What differs from run to run, and what stands for it in a snapshot.
const VARYING: [(&str, &str); 5] = [
    (
        r"─+ (NEW · )?\w{3} \d+ \w{3} \d{4} · \d\d:\d\d ─+",
        "── ${1}DATE ──",
    ),
    (r"since (\d+ \w{3}|\d\d:\d\d)", "since THEN"),
    (r"\d\d:\d\d", "HH:MM"),
    (r"msg-\d{8}-\d{6}-\w{8}", "ID"),
    (r"\b[0-9a-f]{10}\b", "0123456789"),
];

/// Makes a test at 80×24 and one at 160×45 of each of these functions.
macro_rules! at_both_sizes {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs tmux"]
            fn small() {
                super::$name((80, 24));
            }

            #[test]
            #[ignore = "needs tmux"]
            fn large() {
                super::$name((160, 45));
            }
        }
    )*};
}
pub(crate) use at_both_sizes;

pub struct Chat<'a> {
    pub desk: &'a Desk,
    pub tmux: Tmux<'a>,
    size: Size,
}

impl<'a> Chat<'a> {
    /// From a shell, which then says how it ended.
    pub fn start(desk: &'a Desk, variables: &str) -> Self {
        let chat = Self::in_shell(Tmux::new(desk), desk, (80, 24));
        chat.launch(variables, "");
        chat
    }

    pub fn open(desk: &'a Desk, size: Size, arguments: &str) -> Self {
        let chat = Self::in_shell(Tmux::new(desk), desk, size);
        chat.launch("", arguments);
        chat
    }

    /// It has yet to be launched.
    pub fn in_shell(tmux: Tmux<'a>, desk: &'a Desk, size: Size) -> Self {
        let chat = Self { desk, tmux, size };
        chat.tmux.start_shell("chat");
        chat.resize(size.0, size.1);
        chat
    }

    pub fn launch(&self, variables: &str, arguments: &str) {
        let command = format!("sh -c 'echo $$ >pid; exec desk chat {arguments}'");
        self.tmux.type_line(
            "chat",
            &format!("clear; {variables} {command}; echo ended $?"),
        );
        self.see("? keys");
    }

    /// Waits until the screen is as in its snapshot for this size.
    #[track_caller]
    pub fn keep(&self, name: &str) {
        let name = format!("chat_{name}_{}", self.size.0);
        let stored = read(format!(
            "{}/tests/it/snapshots/{name}.snap",
            env!("CARGO_MANIFEST_DIR")
        ));
        let stored = stored.splitn(3, "---\n").nth(2).unwrap_or_default();
        let varying = VARYING.map(|(pattern, by)| (Regex::new(pattern).unwrap(), by));
        let look = || {
            varying.iter().fold(self.screen(), |screen, (it, by)| {
                it.replace_all(&screen, *by).into()
            })
        };
        let is_updating = std::env::var("INSTA_UPDATE").is_ok_and(|it| it == "always");
        let end = Instant::now()
            + if is_updating {
                Duration::from_secs(4)
            } else {
                PATIENCE / 2
            };
        let screen = wait_for(&name, || {
            Some(look()).filter(|it| it.trim_end() == stored.trim_end() || Instant::now() > end)
        });
        crate::snapshots::assert_snapshot(self.desk, &name, &screen);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().parse().unwrap()).unwrap(), signal).unwrap();
    }

    /// From now on, all that the chat writes is also in the file that this returns.
    pub fn tap(&self) -> std::path::PathBuf {
        let file = self.desk.path("tapped");
        self.tmux.run(&[
            "pipe-pane",
            "-t",
            "chat",
            &format!("cat > {}", file.display()),
        ]);
        file
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux.run(&[
            "resize-window",
            "-t",
            "chat",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
        ]);
    }

    pub fn screen(&self) -> String {
        self.tmux.run(&["capture-pane", "-p", "-t", "chat"])
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        wait_for(what, || {
            let screen = self.screen();
            assert!(
                started.elapsed() < PATIENCE / 2,
                "expected {what}:\n{screen}"
            );
            holds(&screen).then_some(screen)
        })
    }

    #[track_caller]
    pub fn see(&self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn miss(&self, text: &str) {
        self.until(&format!("no {text}"), |screen| !screen.contains(text));
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux
            .run(&[&["send-keys", "-t", "chat"], keys].concat());
    }

    /// With the next key, Escape would be read as Alt, so each step waits for what it leads to.
    #[track_caller]
    pub fn step(&self, keys: &[&str], text: &str) -> String {
        self.press(keys);
        self.see(text)
    }

    pub fn mouse(&self, button: u8, text: &str) {
        let screen = self.see(text);
        let (row, line) = screen
            .lines()
            .enumerate()
            .find(|(_, line)| line.contains(text))
            .unwrap();
        let column = line[..line.find(text).unwrap()].chars().count();
        self.press(&["-l", &format!("\x1b[<{button};{};{}M", column + 1, row + 1)]);
    }

    pub fn pid(&self) -> String {
        read(self.desk.path("pid")).trim().to_owned()
    }

    #[track_caller]
    pub fn has_given_back_the_terminal(&self) {
        self.see("ended 0");
        self.is_in_a_plain_shell();
    }

    #[track_caller]
    pub fn is_in_a_plain_shell(&self) {
        let flags = self.tmux.run(&[
            "display",
            "-p",
            "-t",
            "chat",
            "#{alternate_on}#{mouse_any_flag}#{cursor_flag}",
        ]);
        assert_eq!(flags.trim(), "001");
        self.step(
            &[
                "stty -a | grep -c ' icanon.* echo ' | sed s/^/cooked=/",
                "Enter",
            ],
            "cooked=1",
        );
    }
}
