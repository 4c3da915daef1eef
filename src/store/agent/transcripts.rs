//! One conversation of an agent: `agents/<id>/<number>/`.
//!
//! `transcript.jsonl` has a line for each finished step, and `live.jsonl` shows the step that is
//! under way. `conversation.json` is the [`Summary`]: the totals, and the provider's session to
//! resume.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json::{self, Versioned};
use crate::protocol::Line;
use crate::protocol::agent::turn::{TurnStep, Usage};
use crate::protocol::agent::{AgentId, ProviderName, Role};
use crate::store::Home;

const TRANSCRIPT: &str = "transcript.jsonl";
const LIVE: &str = "live.jsonl";
const SUMMARY: &str = "conversation.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    pub title: Option<Line>,
    pub turns: u64,
    pub usage: Usage,
    pub currency: Option<Line>,
    pub last_turn_at: Option<Timestamp>,
    pub session: Option<RemoteSession>,
    /// The sessions of the other providers that it has used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_sessions: Vec<RemoteSession>,
}

impl Summary {
    /// Switches to a provider. Another provider's session is set aside, and this provider's is
    /// resumed if it has had one.
    pub fn switch_provider(
        &mut self,
        provider: &ProviderName,
        transcript: &Transcript,
    ) -> Result<()> {
        let end = transcript.end()?;
        if let Some(mut former) = self
            .session
            .take_if(|session| session.provider != *provider)
        {
            // The session hears nothing from here on. If it is resumed, it must be told the rest.
            if former.caught_up {
                former.heard_to = end;
                former.caught_up = false;
            }
            self.former_sessions.push(former);
        }

        let resumed = self
            .former_sessions
            .extract_if(.., |session| session.provider == *provider)
            .next();
        if self.session.is_none() {
            self.session = resumed;
        }
        Ok(())
    }
}

impl Versioned for Summary {}

/// The provider's own session behind a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RemoteSession {
    pub provider: ProviderName,
    pub id: String,
    /// The role that the session has been given.
    pub role: Role,
    /// Whether the session knows what the transcript held when it was opened.
    pub caught_up: bool,
    /// How many bytes of the transcript the session knows, if it is not caught up.
    #[serde(default)]
    pub heard_to: u64,
    /// The options that the session started with, kept so that they can be restored.
    pub defaults: BTreeMap<String, String>,
    /// The session's cost so far. Agents report a running total, not the cost of each turn.
    pub cost: f64,
    /// The version that the provider's program last named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// One line of a transcript.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recorded {
    /// The version of the line's format.
    pub v: u32,
    pub at: Timestamp,
    #[serde(flatten)]
    pub step: TurnStep,
}

impl Recorded {
    fn now(step: &TurnStep) -> Self {
        Self {
            v: 1,
            at: Timestamp::now(),
            step: step.clone(),
        }
    }
}

#[derive(Debug)]
pub struct Transcript {
    pub(crate) home: Home,
    pub(crate) dir: Dir,
}

fn folder(agent: &AgentId, conversation: u32) -> String {
    format!("agents/{agent}/{conversation}")
}

impl Transcript {
    /// `None` if nothing has been said in that conversation.
    pub fn find(home: &Home, agent: &AgentId, conversation: u32) -> Result<Option<Self>> {
        Ok(home.dir(&folder(agent, conversation))?.map(|dir| Self {
            home: home.clone(),
            dir,
        }))
    }

    pub fn open(home: &Home, agent: &AgentId, conversation: u32) -> Result<Self> {
        Ok(Self {
            home: home.clone(),
            dir: home.ensure_dir(&folder(agent, conversation))?,
        })
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path_of(TRANSCRIPT)
    }

    pub fn summary(&self) -> Result<Summary> {
        Ok(json::read(&self.home, &self.dir, SUMMARY)?.unwrap_or_default())
    }

    pub fn save_summary(&self, summary: &Summary) -> Result<()> {
        json::write(&self.dir, SUMMARY, summary)
    }

    /// Where the next line will start.
    pub fn end(&self) -> Result<u64> {
        let stat = self.dir.stat(TRANSCRIPT)?;
        Ok(stat.map_or(0, |stat| stat.st_size.unsigned_abs()))
    }

    /// Appends a finished step, and clears the steps that [`Self::show`] has published.
    pub fn record(&self, step: &TurnStep) -> Result<()> {
        self.dir.remove(LIVE)?;
        self.append(&Recorded::now(step))
    }

    /// Publishes a step that is still under way, for others to watch. The next [`Self::record`]
    /// clears all such steps.
    pub fn show(&self, step: &TurnStep) -> Result<()> {
        self.add_line(LIVE, &Recorded::now(step))
    }

    pub fn read_shown(&self, visit: impl FnMut(Recorded) -> Result<()>) -> Result<()> {
        self.read_lines(LIVE, 0, visit).map(drop)
    }

    /// Where the first whole line of the last `bytes` bytes starts.
    pub fn start_of_last(&self, bytes: u64) -> Result<u64> {
        let start = self.end()?.saturating_sub(bytes);
        let Some(mut file) = self.dir.open(TRANSCRIPT, OpenMode::Read)? else {
            return Ok(0);
        };
        if start == 0 {
            return Ok(0);
        }

        let failed = |cause| self.dir.error("read", TRANSCRIPT, cause);
        file.seek(SeekFrom::Start(start)).map_err(failed)?;
        let skipped = BufReader::new(file).skip_until(b'\n').map_err(failed)?;
        Ok(start + skipped as u64)
    }

    /// Appends a line. The last line of a turn is synced, which makes the whole turn durable.
    pub fn append(&self, recorded: &Recorded) -> Result<()> {
        self.add_line(TRANSCRIPT, recorded)
    }

    fn add_line(&self, name: &str, recorded: &Recorded) -> Result<()> {
        let failed = |cause| self.dir.error("write", name, cause);
        let mut file = self.dir.open_or_create(name, OpenMode::Append)?;

        let mut line = Vec::new();
        // End any half line first, so that it does not spoil this one.
        if ends_torn(&file) {
            line.push(b'\n');
        }
        serde_json::to_writer(&mut line, recorded).map_err(|cause| failed(cause.into()))?;
        line.push(b'\n');
        file.write_all(&line).map_err(failed)?;

        if matches!(recorded.step, TurnStep::Result(_)) {
            file.sync_data().map_err(failed)?;
        }
        Ok(())
    }

    /// Visits whole lines from `offset` on, and returns where they end.
    pub fn read(&self, offset: u64, visit: impl FnMut(Recorded) -> Result<()>) -> Result<u64> {
        self.read_lines(TRANSCRIPT, offset, visit)
    }

    fn read_lines(
        &self,
        name: &str,
        mut offset: u64,
        mut visit: impl FnMut(Recorded) -> Result<()>,
    ) -> Result<u64> {
        let failed = |cause| self.dir.error("read", name, cause);
        let Some(mut file) = self.dir.open(name, OpenMode::Read)? else {
            return Ok(offset);
        };
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        let mut reader = BufReader::new(file);
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line).map_err(failed)? > 0 && line.ends_with(b"\n") {
            match serde_json::from_slice(&line) {
                Ok(recorded) => visit(recorded)?,
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(cause) => self
                    .home
                    .report(&failed(cause.into()).hint("that line is passed over")),
            }
            offset += line.len() as u64;
            line.clear();
        }
        Ok(offset)
    }
}

/// Whether a killed writer left half a line.
fn ends_torn(file: &File) -> bool {
    let mut last = [b'\n'];
    let at = file
        .metadata()
        .map_or(0, |metadata| metadata.len().saturating_sub(1));
    file.read_at(&mut last, at).is_ok() && last != [b'\n']
}
