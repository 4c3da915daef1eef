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
use crate::programs::{self, DeliveryMethod, Program, codex, records};
use crate::protocol::agent::spending::Expense;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome, QueueState};
use crate::protocol::text::shell_word;
use crate::protocol::{Binding, Codex, Session, SessionName, ThreadId, Via};
use crate::store::delivery::terminals::Resumable;
use crate::store::{Home, RunFiles};
use crate::terminal::typing::Typist;
use crate::terminal::{PICKUP_TIMEOUT, Terminal, tmux};

/// Only the lines of a record that hold this text are parsed for expenses. It is "token" without
/// its first letter, so that it matches both `tokens` and `totalTokenCount`.
const EXPENSE_LINE_FILTER: &str = "oken";

/// How many of a screen's last lines are searched for a sign that its program is busy.
const STATUS_LINES: usize = 4;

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

/// The program that `desk run` started in a session's pane, if desk knows it.
fn started_program(session: &Session) -> Option<&'static dyn Program> {
    if session.via.pane()?.run.is_some() {
        programs::of_type(&session.kind)
    } else {
        None
    }
}

async fn typist(terminal: Terminal<'_>) -> Result<Typist<'_>, Obstacle> {
    let started = started_program(terminal.session);
    let interface_of = |command: &str| {
        let program = started.or(programs::of_command(command))?;
        program.facts().interface
    };
    Typist::new(terminal, interface_of).await
}

/// The Codex thread that a session was registered for, if it has no pane.
fn bound_thread(session: &Session) -> Option<(&Codex, &ThreadId)> {
    let Via::Codex(install) = &session.via else {
        return None;
    };
    match &install.binding {
        Binding::Thread(thread) => Some((install, thread)),
        Binding::Pane(_) => None,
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

    async fn find_route<'a>(&'a self, session: &'a Session) -> Result<Reachable<'a>, Obstacle> {
        let pane = match &session.via {
            Via::Exec { command, .. } => return Ok(Reachable::Command(command)),
            Via::Acp(_) => return Ok(Reachable::Headless),
            Via::Tmux(pane) | Via::Claude(pane) => pane,
            Via::Codex(install) => match &install.binding {
                Binding::Pane(pane) => pane,
                Binding::Thread(thread) => {
                    codex::require_open(install, thread)?;
                    return Ok(Reachable::Thread(install, thread));
                }
            },
        };
        let terminal = Terminal {
            home: &self.home,
            session,
            pane,
        };

        // After an interruption, a program's hooks and queues hear nothing until its next prompt.
        // So that prompt is typed.
        let is_interrupted = self.is_interrupted(terminal).await;
        if !is_interrupted
            && let Some(program) = started_program(session)
            && program.probe(terminal).await? == DeliveryMethod::Direct
        {
            return Ok(Reachable::Direct(terminal, program));
        }

        let mut typist = typist(terminal).await?;
        typist.was_interrupted_by_desk = is_interrupted;
        Ok(Reachable::Typing(Box::new(typist)))
    }

    /// Whether desk has interrupted the terminal's turn, and nobody has given it a prompt since.
    async fn is_interrupted(&self, terminal: Terminal<'_>) -> bool {
        let Ok(files) = terminal.files() else {
            return false;
        };
        let Some(interrupted_at) = files.interrupted_at() else {
            return false;
        };
        let typed_at = self.typed_at(&terminal.session.name).await;
        typed_at.is_none_or(|typed_at| typed_at < interrupted_at)
    }

    fn terminal<'a>(&'a self, session: &'a Session) -> Option<Terminal<'a>> {
        Some(Terminal {
            home: &self.home,
            session,
            pane: session.via.pane()?,
        })
    }

    /// The files in which the session is recording its model calls now.
    pub async fn current_records(&self, session: &Session, program: &dyn Program) -> Vec<PathBuf> {
        if let Some((install, thread)) = bound_thread(session) {
            return codex::record::rollout(install, thread)
                .into_iter()
                .collect();
        }
        match self.terminal(session) {
            Some(terminal) if terminal.pane.run.is_some() => program.records(terminal).await,
            _ => Vec::new(),
        }
    }

    fn set_interrupted(&self, session: &Session, at: Option<Timestamp>) {
        let files = RunFiles::open(&self.home, &session.name);
        self.home
            .or_report(files.and_then(|files| files.set_interrupted(at)));
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let home = &self.home;
        let session = self.session(&delivery.session)?;
        let outcome = match self.find_route(&session).await? {
            Reachable::Command(command) => exec::send(home, command, &session.dir, delivery).await,
            Reachable::Thread(install, thread) => {
                codex::send(home, install, &session.dir, thread, &delivery.prompt).await
            }
            Reachable::Direct(terminal, program) => program.send(terminal, delivery).await?,
            Reachable::Typing(typist) => {
                let outcome = typist.send(&delivery.prompt).await;
                if typist.was_interrupted_by_desk && outcome == Outcome::Delivered {
                    self.set_interrupted(&session, None);
                }
                outcome
            }
            Reachable::Headless => Outcome::Obsolete("an agent takes no notices".into()),
        };
        Ok(outcome)
    }
}

#[async_trait]
impl Transport for Registered {
    async fn probe(&self, name: &SessionName) -> Result<(), Obstacle> {
        match self.find_route(&self.session(name)?).await? {
            Reachable::Typing(typist) => typist.probe().await,
            _ => Ok(()),
        }
    }

    async fn activity(&self, name: &SessionName) -> QueueState {
        let Ok(session) = self.session(name) else {
            return QueueState::Offline;
        };
        let Some(pane) = session.via.pane() else {
            return match session.via {
                Via::Codex(_) => QueueState::Unobservable,
                _ => QueueState::Ready,
            };
        };
        let Some(screen) = tmux::screen(pane).await else {
            return QueueState::Unobservable;
        };
        if screen.is_blank() {
            return QueueState::EmptyCapture;
        }
        // For a known program, the probe has said whether it is busy.
        if started_program(&session).is_none() && screen.shows_interrupt_hint(STATUS_LINES) {
            return QueueState::Busy;
        }
        QueueState::Ready
    }

    async fn question(&self, name: &SessionName) -> Option<String> {
        let session = self.session(name).ok()?;
        tmux::screen(session.via.pane()?).await?.question()
    }

    async fn conversation(&self, name: &SessionName) -> Option<String> {
        let session = &self.session(name).ok()?;
        if let Some((install, thread)) = bound_thread(session) {
            return Some(codex::record::conversation(install, thread));
        }
        if let Some(program) = started_program(session) {
            return program.conversation(self.terminal(session)?).await;
        }
        let pane = session.via.pane()?;
        let program = programs::of_command(pane.program.as_deref()?)?;
        program.conversation_of_process(tmux::foreground_process(name, pane).await?)
    }

    async fn resumable(&self, name: &SessionName) -> Option<Resumable> {
        let session = &self.session(name).ok()?;
        started_program(session)?
            .resumable(self.terminal(session)?)
            .await
    }

    async fn last_output(&self, sessions: &[Session]) -> HashMap<SessionName, i64> {
        // Each tmux server is asked once, for all its panes.
        let mut by_server = HashMap::new();
        let mut by_session = HashMap::new();
        for session in sessions {
            let Some(pane) = session.via.pane() else {
                continue;
            };
            if !by_server.contains_key(&pane.socket) {
                by_server.insert(&pane.socket, tmux::last_output(&pane.socket).await);
            }
            if let Some(&seconds) = by_server[&pane.socket].get(&pane.pane) {
                by_session.insert(session.name.clone(), seconds);
            }
        }
        by_session
    }

    async fn typed_at(&self, name: &SessionName) -> Option<Timestamp> {
        let session = &self.session(name).ok()?;
        if let Some((install, thread)) = bound_thread(session) {
            return codex::record::typed_at(install, thread);
        }
        started_program(session)?
            .typed_at(self.terminal(session)?)
            .await
    }

    async fn expenses(
        &self,
        name: &SessionName,
        offsets: &mut BTreeMap<PathBuf, u64>,
    ) -> Vec<Expense> {
        let Ok(session) = &self.session(name) else {
            return Vec::new();
        };
        let Some(program) = programs::of_type(&session.kind) else {
            return Vec::new();
        };
        let current = self.current_records(session, program).await;
        for path in &current {
            offsets.entry(path.clone()).or_default();
        }

        let expense_in = program.facts().expense;
        let mut expenses = Vec::new();
        for (path, offset) in &mut *offsets {
            *offset = records::scan(path, *offset, EXPENSE_LINE_FILTER, |line| {
                expenses.extend(expense_in(line));
            });
        }

        // A conversation that has been left is read to its end, and then forgotten.
        if !current.is_empty() {
            offsets.retain(|path, _| current.contains(path));
        }
        // A resumed conversation has calls from before this session had it.
        if let Some(run) = session.via.pane().and_then(|pane| pane.run) {
            expenses.retain(|expense| expense.at >= run.at);
        }
        expenses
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
        // A program can report a dialog before it has drawn it, and Esc would answer that too.
        if let Err(obstacle @ Obstacle::Asking(_)) = self.probe(name).await {
            return Err(obstacle);
        }
        let was_working = typist(terminal).await?.interrupt().await?;
        if was_working {
            self.set_interrupted(session, Some(Timestamp::now()));
        }
        Ok(was_working)
    }

    fn send_timeout(&self, name: &SessionName) -> Duration {
        match self.session(name).map(|session| session.via) {
            Ok(Via::Exec { timeout, .. }) => Duration::from_secs(timeout),
            // This outlasts a program's own wait for the prompt to be taken, with a margin for the
            // steps before and after that wait.
            _ => PICKUP_TIMEOUT + 2 * SEND_TIMEOUT,
        }
    }

    async fn send(&self, delivery: &Delivery) -> Outcome {
        self.deliver(delivery).await.unwrap_or_else(Outcome::from)
    }
}
