//! The transport that reaches each session the way it was registered.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::exec;
use super::port::Transport;
use crate::engine::SEND_TIMEOUT;
use crate::error::Result;
use crate::programs::{self, Program, Way, codex, records};
use crate::protocol::agent::spending::Expense;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome, QueueState};
use crate::protocol::text::shell_word;
use crate::protocol::{Binding, Codex, Session, SessionName, ThreadId, Via};
use crate::store::delivery::terminals::Resumable;
use crate::store::{Home, RunFiles};
use crate::terminal::typing::Typist;
use crate::terminal::{Terminal, UPTAKE_PATIENCE, tmux};

/// Part of a key in each line of a record that counts tokens, whatever the case of its first letter.
const TOKENS: &str = "oken";

/// Reaches each session the way that it was registered.
#[derive(Clone, Debug)]
pub struct Registered {
    home: Home,
}

/// How a session can be reached right now.
enum Reachable<'a> {
    Command(&'a str),
    Thread(&'a Codex, &'a ThreadId),
    Direct(Terminal<'a>, &'static dyn Program),
    Typing(Box<Typist<'a>>),
    /// A headless agent gets jobs, which do not go through this transport.
    Headless,
}

/// The program that `desk run` started in a session's pane, if we know it.
fn started_program(session: &Session) -> Option<&'static dyn Program> {
    session
        .via
        .pane()?
        .run
        .and_then(|_| programs::of_type(&session.kind))
}

async fn typist(terminal: Terminal<'_>) -> Result<Typist<'_>, Obstacle> {
    let started = started_program(terminal.session);
    Typist::new(terminal, |name| {
        started.or(programs::of_command(name))?.facts().interface
    })
    .await
}

/// The Codex thread that a session was registered for, if it has no pane.
fn bound_thread(session: &Session) -> Option<(&Codex, &ThreadId)> {
    match &session.via {
        Via::Codex(
            own @ Codex {
                binding: Binding::Thread(thread),
                ..
            },
        ) => Some((own, thread)),
        _ => None,
    }
}

impl Registered {
    pub fn new(home: Home) -> Self {
        Self { home }
    }

    fn session(&self, name: &SessionName) -> Result<Session, Obstacle> {
        let session = self
            .home
            .session(name)
            .map_err(|error| Obstacle::Offline(error.one_line()))?;
        session.ok_or_else(|| {
            let name = shell_word(name.as_str());
            Obstacle::Offline(format!(
                "not registered; run: desk run {name} -- PROGRAM, or desk sessions add {name} --tmux TARGET"
            ))
        })
    }

    async fn route<'a>(&'a self, session: &'a Session) -> Result<Reachable<'a>, Obstacle> {
        let pane = match &session.via {
            Via::Exec { command, .. } => return Ok(Reachable::Command(command)),
            Via::Acp(_) => return Ok(Reachable::Headless),
            Via::Codex(
                own @ Codex {
                    binding: Binding::Thread(thread),
                    ..
                },
            ) => {
                return codex::require_open(own, thread).map(|()| Reachable::Thread(own, thread));
            }
            Via::Tmux(pane)
            | Via::Claude(pane)
            | Via::Codex(Codex {
                binding: Binding::Pane(pane),
                ..
            }) => pane,
        };
        let terminal = Terminal {
            home: &self.home,
            session,
            pane,
        };
        let started = started_program(session);
        // After an interruption, a program's hooks and queues hear nothing until its next prompt.
        let resumes = self.is_interrupted(terminal).await;
        if let Some(program) = started.filter(|_| !resumes)
            && program.probe(terminal).await? == Way::Direct
        {
            return Ok(Reachable::Direct(terminal, program));
        }
        let mut typist = typist(terminal).await?;
        typist.resumes = resumes;
        Ok(Reachable::Typing(Box::new(typist)))
    }

    /// Whether desk has interrupted the terminal's turn, and nobody has given it a prompt since.
    async fn is_interrupted(&self, terminal: Terminal<'_>) -> bool {
        let Some(at) = terminal
            .files()
            .ok()
            .and_then(|files| files.interrupted_at())
        else {
            return false;
        };
        self.typed_at(&terminal.session.name)
            .await
            .is_none_or(|typed_at| typed_at < at)
    }

    fn terminal<'a>(&'a self, session: &'a Session) -> Option<Terminal<'a>> {
        Some(Terminal {
            home: &self.home,
            session,
            pane: session.via.pane()?,
        })
    }

    fn set_interrupted(&self, session: &Session, at: Option<Timestamp>) {
        let files = RunFiles::open(&self.home, &session.name);
        self.home
            .or_report(files.and_then(|files| files.set_interrupted(at)));
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let home = &self.home;
        let session = self.session(&delivery.session)?;
        Ok(match self.route(&session).await? {
            Reachable::Command(command) => exec::send(home, command, &session.dir, delivery).await,
            Reachable::Thread(own, thread) => {
                codex::send(home, own, &session.dir, thread, &delivery.prompt).await
            }
            Reachable::Direct(terminal, program) => program.send(terminal, delivery).await?,
            Reachable::Typing(typist) => {
                let outcome = typist.send(&delivery.prompt).await;
                if typist.resumes && outcome == Outcome::Delivered {
                    self.set_interrupted(&session, None);
                }
                outcome
            }
            Reachable::Headless => Outcome::Obsolete("an agent takes no notices".into()),
        })
    }
}

#[async_trait]
impl Transport for Registered {
    async fn probe(&self, name: &SessionName) -> Result<(), Obstacle> {
        match self.route(&self.session(name)?).await? {
            Reachable::Typing(typist) => typist.probe().await,
            _ => Ok(()),
        }
    }

    async fn activity(&self, name: &SessionName) -> QueueState {
        let Ok(session) = self.session(name) else {
            return QueueState::Offline;
        };
        match (session.via.pane(), &session.via) {
            (Some(pane), _) => match tmux::screen(pane).await {
                None => QueueState::Unobservable,
                Some(screen) if screen.is_blank() => QueueState::EmptyCapture,
                // For a known program, the probe has said whether it is busy.
                Some(screen) if started_program(&session).is_none() && screen.shows_work(4) => {
                    QueueState::Busy
                }
                Some(_) => QueueState::Ready,
            },
            (None, Via::Codex(_)) => QueueState::Unobservable,
            (None, _) => QueueState::Ready,
        }
    }

    async fn question(&self, name: &SessionName) -> Option<String> {
        let session = self.session(name).ok()?;
        tmux::screen(session.via.pane()?).await?.question()
    }

    async fn conversation(&self, name: &SessionName) -> Option<String> {
        let session = &self.session(name).ok()?;
        if let Some((own, thread)) = bound_thread(session) {
            return Some(codex::record::conversation(own, thread));
        }
        started_program(session)?
            .conversation(self.terminal(session)?)
            .await
    }

    async fn resumable(&self, name: &SessionName) -> Option<Resumable> {
        let session = &self.session(name).ok()?;
        started_program(session)?
            .resumable(self.terminal(session)?)
            .await
    }

    async fn last_output(&self, sessions: &[Session]) -> HashMap<SessionName, i64> {
        let mut servers = HashMap::new();
        let mut found = HashMap::new();
        for Session { name, via, .. } in sessions {
            let Some(pane) = via.pane() else { continue };
            if !servers.contains_key(&pane.socket) {
                servers.insert(&pane.socket, tmux::last_output(&pane.socket).await);
            }
            let second = servers
                .get(&pane.socket)
                .and_then(|panes| panes.get(&pane.pane));
            found.extend(second.map(|second| (name.clone(), *second)));
        }
        found
    }

    async fn typed_at(&self, name: &SessionName) -> Option<Timestamp> {
        let session = &self.session(name).ok()?;
        if let Some((own, thread)) = bound_thread(session) {
            return codex::record::typed_at(own, thread);
        }
        started_program(session)?
            .typed_at(self.terminal(session)?)
            .await
    }

    async fn expenses(
        &self,
        name: &SessionName,
        read: &mut BTreeMap<PathBuf, u64>,
    ) -> Vec<Expense> {
        let Ok(session) = &self.session(name) else {
            return Vec::new();
        };
        let Some(program) = programs::of_type(&session.kind) else {
            return Vec::new();
        };
        let present = match (bound_thread(session), self.terminal(session)) {
            (Some((own, thread)), _) => Vec::from_iter(codex::record::rollout(own, thread)),
            (_, Some(terminal)) if terminal.pane.run.is_some() => program.records(terminal).await,
            _ => Vec::new(),
        };
        for path in &present {
            read.entry(path.clone()).or_default();
        }
        let mut calls = Vec::new();
        let find = program.facts().expense;
        for (path, offset) in read.iter_mut() {
            *offset = records::scan(path, *offset, TOKENS, |line| calls.extend(find(line)));
        }
        // A conversation that has been left is read to its end, and then forgotten.
        read.retain(|path, _| present.is_empty() || present.contains(path));
        // A resumed conversation has calls from before this session had it.
        let started = session
            .via
            .pane()
            .and_then(|pane| pane.run)
            .map(|run| run.at);
        calls.retain(|call| started.is_none_or(|at| call.at >= at));
        calls
    }

    async fn interrupt(&self, name: &SessionName) -> Result<bool, Obstacle> {
        let session = &self.session(name)?;
        if bound_thread(session).is_some() {
            return Err(Obstacle::Held(
                "it has no pane in which to press Esc".into(),
            ));
        }
        let Some(terminal) = self.terminal(session) else {
            return Ok(false);
        };
        let was_working = typist(terminal).await?.interrupt().await?;
        if was_working {
            self.set_interrupted(session, Some(Timestamp::now()));
        }
        Ok(was_working)
    }

    fn patience(&self, name: &SessionName) -> Duration {
        match self.session(name).map(|session| session.via) {
            Ok(Via::Exec { timeout, .. }) => Duration::from_secs(timeout),
            _ => UPTAKE_PATIENCE + 2 * SEND_TIMEOUT,
        }
    }

    async fn send(&self, delivery: &Delivery) -> Outcome {
        self.deliver(delivery).await.unwrap_or_else(Outcome::from)
    }
}
