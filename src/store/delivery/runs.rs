//! `state/runs/<session>/`: what one run of an agent's terminal program needs.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::platform::socket::SocketPath;
use crate::protocol::SessionName;
use crate::protocol::text::digest;
use crate::store::Home;

const DIR: &str = "state/runs";
const STATE: &str = "state.json";
const INTERRUPTED: &str = "interrupted";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    /// The new pane fetches its program and environment here, so that no secret is written to disk.
    Launch,
    /// A hook that can start a turn waits here.
    Wake,
    /// A hook that can add to the turn under way waits here, for a moment.
    MidTurn,
}

impl Socket {
    fn file_name(self) -> &'static str {
        match self {
            Self::Launch => "launch.sock",
            Self::Wake => "hook.sock",
            Self::MidTurn => "turn.sock",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunPhase {
    #[default]
    Idle,
    Working,
    Interrupted,
    Dialog,
    Draft,
    Unknown,
}

/// What a program's hooks have reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunState {
    pub phase: RunPhase,
    /// The program's own id for its conversation.
    pub conversation: String,
    pub compactions: u64,
    pub transcript: Option<PathBuf>,
    /// How many turns have started, plus how many have ended.
    pub turn_events: u64,
    /// A hash of the prompt that started the last turn.
    pub last_prompt: u64,
    /// How many shell commands the program has completed, if those are to enter a sandbox.
    pub commands: u64,
    /// How many prompts the program has handed back.
    pub declined: u64,
    pub reported_at: Timestamp,
    pub woken_at: Option<Timestamp>,
    /// When a person last typed a prompt.
    pub typed_at: Option<Timestamp>,
    /// What to show the user about the wake-up that is on its way.
    pub headline: Option<String>,
    /// The error of the model's API that has ended the last turn, such as `rate_limit`.
    pub failure: Option<String>,
}

impl Versioned for RunState {}

pub struct RunFiles {
    dir: Dir,
}

impl Home {
    pub fn runs_path(&self) -> PathBuf {
        self.path().join(DIR)
    }

    /// Writes a file for headless agents to read. It is named by a hash of its content, so the same
    /// content always gives the same path.
    pub fn save_for_agents(&self, content: &str, extension: &str) -> Result<PathBuf> {
        let dir = self.ensure_dir(&format!("{DIR}/.agents"))?;
        let name = format!("{:016x}.{extension}", digest(content.as_bytes()));
        if !dir.has(&name)? {
            dir.write(&name, content.as_bytes())?;
        }
        Ok(dir.path_of(&name))
    }
}

impl RunFiles {
    pub fn open(home: &Home, session: &SessionName) -> Result<Self> {
        Ok(Self {
            dir: home.ensure_dir(&format!("{DIR}/{session}"))?,
        })
    }

    /// Removes what an earlier run left.
    pub fn clear(&self) -> Result<()> {
        self.dir
            .names()?
            .iter()
            .try_for_each(|name| self.dir.remove(name))
    }

    /// Writes a file for the program to read, and returns its path.
    pub fn save(&self, name: &str, content: &str) -> Result<PathBuf> {
        self.dir.write(name, content.as_bytes())?;
        Ok(self.dir.path_of(name))
    }

    pub fn read(&self, name: &str) -> Option<String> {
        String::from_utf8(self.dir.read(name, 4096).ok()??).ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.has(name) == Ok(true)
    }

    pub fn append(&self, name: &str, content: &str) -> Result<()> {
        let written = self
            .dir
            .open_or_create(name, OpenMode::Append)?
            .write_all(content.as_bytes());
        written.map_err(|cause| self.dir.error("write", name, cause))
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.dir.path_of(name)
    }

    /// Notes that desk has interrupted a turn, or with `None`, that it has sent a prompt since.
    pub fn set_interrupted(&self, at: Option<Timestamp>) -> Result<()> {
        match at {
            Some(at) => self.dir.write(INTERRUPTED, at.to_string().as_bytes()),
            None => self.dir.remove(INTERRUPTED),
        }
    }

    pub fn interrupted_at(&self) -> Option<Timestamp> {
        self.read(INTERRUPTED)?.parse().ok()
    }

    /// Returns what the hooks have reported, or `None` until a hook has run.
    pub fn state(&self) -> Option<RunState> {
        json::read_cache(&self.dir, STATE)
    }

    pub fn update_state<T>(&self, change: impl FnOnce(&mut RunState) -> T) -> Result<T> {
        let _lock = Lock::take(&self.dir, ".flock")?;
        let stored = self.state();
        let mut state = stored.clone().unwrap_or_default();
        let result = change(&mut state);
        if stored.as_ref() != Some(&state) {
            json::write(&self.dir, STATE, &state)?;
        }
        Ok(result)
    }

    pub fn socket_path(&self, socket: Socket) -> io::Result<SocketPath> {
        SocketPath::new(self.dir.path(), socket.file_name())
    }

    fn inode(&self, name: &str) -> Option<u64> {
        self.dir.stat(name).ok()?.map(|stat| stat.st_ino)
    }

    /// Returns the socket's inode, which tells one listener's socket from the next.
    pub fn socket_id(&self, socket: Socket) -> Option<u64> {
        self.inode(socket.file_name())
    }

    /// Puts a new socket in place of the old in one step, and returns it with its id.
    pub fn bind<T>(
        &self,
        socket: Socket,
        bind: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<(T, u64)> {
        let name = format!("{}.{}", socket.file_name(), std::process::id());
        self.dir.remove(&name)?;
        let bound = SocketPath::new(self.dir.path(), &name)
            .and_then(|path| bind(path.as_ref()))
            .map_err(|cause| self.dir.error("create", &name, cause))?;
        let id = self.inode(&name).unwrap_or_default();
        self.dir.rename(&name, socket.file_name())?;
        Ok((bound, id))
    }
}
