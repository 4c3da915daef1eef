//! Runs the operator's `notify` command: one at a time, with all that has come up since the last.

use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::Error;
use crate::environment::Environment;
use crate::protocol::inbox_item::InboxItem;
use crate::store::Home;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Notifier {
    home: Home,
    pub needs: Vec<InboxItem>,
    running: Option<(Child, Instant)>,
}

impl Notifier {
    pub fn new(home: Home) -> Self {
        Self { home, needs: Vec::new(), running: None }
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some() || !self.needs.is_empty()
    }

    fn complain(&self, cause: impl std::fmt::Display) {
        self.home.report(
            &Error::failed(format!("the notify command failed: {cause}"))
                .hint("mend it in settings.json"),
        );
    }

    pub fn turn(&mut self) {
        if let Some((child, started)) = &mut self.running {
            if started.elapsed() > PATIENCE {
                let _ = child.kill();
            }
            match child.try_wait() {
                Ok(None) => return,
                Ok(Some(status)) if !status.success() => self.complain(status),
                _ => {}
            }
            self.running = None;
        }
        self.start();
    }

    /// Starts the command now, even if an earlier run has not ended.
    pub fn start(&mut self) {
        let needs = std::mem::take(&mut self.needs);
        let script = needs.first().and_then(|_| self.home.or_report(self.home.settings())?.notify);
        match script.map(|script| self.spawn(&script, &needs)) {
            Some(Ok(child)) => self.running = Some((child, Instant::now())),
            Some(Err(cause)) => self.complain(cause),
            None => {}
        }
    }

    fn spawn(&self, script: &str, needs: &[InboxItem]) -> io::Result<Child> {
        let mut input = tempfile::tempfile()?;
        for need in needs {
            writeln!(input, "{}", serde_json::to_string(need)?)?;
        }
        input.rewind()?;
        let mut command = Command::new("/bin/sh");
        // The command gets the variables of no project, and of no session.
        Environment::for_work_in(&self.home, Path::new("/")).apply(&mut command);
        command.args(["-c", script]).env("DESK_HOME", self.home.path());
        command.envs(needs.last().map(|need| ("DESK_TEXT", &need.text)));
        command.stdin(input).stdout(Stdio::null()).spawn()
    }
}
