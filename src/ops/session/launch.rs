//! Registers a terminal program as a session, and starts it in its pane.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

use super::memory::Recall;
use super::{find, guard};
use crate::environment::Environment;
use crate::platform::{child, process};
use crate::programs::route::SandboxRoute;
use crate::programs::{self, Program, TerminalSetup};
use crate::protocol::session::queue::Obstacle;
use crate::protocol::team::sandbox::Confinement;
use crate::protocol::{Handle, MemberType, Pane, Session, SessionName, Via};
use crate::sandbox::{Entrance, Membership};
use crate::store::{Briefings, Home, RunFiles, Socket};
use crate::terminal::{poll, tmux};
use crate::transport::{Registered, Transport};
use crate::{Error, Result, runtime};

/// These variables describe the pane, so a new pane keeps its own values.
const PANE_VARIABLES: [&str; 5] = [
    "TMUX",
    "TMUX_PANE",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
];

/// How long we watch a program start. We cannot tell when an unknown one is ready, so that is short.
const KNOWN_START: Duration = Duration::from_secs(25);
const UNKNOWN_START: Duration = Duration::from_secs(3);

/// A program may draw its prompt for a moment before it covers it with a dialog.
const SECOND_LOOK: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PaneChoice {
    /// The program replaces the calling process, in the pane with this id.
    Here(String),
    NewWindow,
    NewSession,
}

/// A program that has been found, and a name that it may have.
pub struct TerminalPlan {
    name: SessionName,
    program: PathBuf,
    recall: Recall,
    replace: bool,
}

/// A program to start, with all that it inherits.
#[derive(Serialize, Deserialize)]
struct TerminalLaunch {
    /// The words that go before the program.
    launcher: Vec<String>,
    program: OsString,
    arguments: Vec<OsString>,
    dir: OsString,
    env: Environment,
}

/// A session that is registered, and whose program has yet to start.
pub struct PendingTerminal {
    pub session: Session,
    launch: TerminalLaunch,
    listener: UnixListener,
}

/// Whether a session is a terminal whose program is at work in its pane.
pub fn is_running(home: &Home, name: &SessionName) -> Result<bool> {
    let session = home.session(name)?;
    let Some(pane) = session.as_ref().and_then(|it| it.via.pane()) else {
        return Ok(false);
    };
    runtime::new()?.block_on(tmux::is_occupied(name, pane))
}

fn check_name(home: &Home, name: &SessionName, replace: bool) -> Result<()> {
    let Some(old) = find::predecessor(home, name)? else {
        return Ok(());
    };
    match old.via.pane().map(|pane| pane.run) {
        Some(Some(run)) if process::is_alive(run) => Err(Error::refused(format!(
            "session {name} is running, in pane {}",
            old.via
        ))
        .hint("end it there, or choose another name")),
        None if !replace => Err(find::taken(&old)),
        _ => Ok(()),
    }
}

fn join_team(
    member: Membership,
    known: Option<&dyn Program>,
    setup: &mut TerminalSetup<'_>,
) -> Result<()> {
    member.adapt(&mut setup.env);
    let facts = known
        .map(Program::facts)
        .filter(|facts| facts.route.is_some());
    match (member.confinement(facts.is_some()), facts) {
        (Confinement::Commands, Some(facts)) => {
            let version = guard::version_of(setup.program, &setup.env);
            setup.files.save(guard::VERSION, &version)?;
            let entrance = Entrance::new(setup.home, member, &setup.env);
            // What the last program has reported says nothing of this one.
            entrance.open()?;
            setup.is_proven =
                SandboxRoute::of_terminal(setup.home, entrance.clone(), &facts, &version)
                    .is_proven();
            setup.entrance = Some(entrance);
        }
        (Confinement::Process, _) => setup.launcher = member.launcher(setup.home, Vec::new())?,
        _ => {}
    }
    Ok(())
}

impl TerminalPlan {
    pub fn new(home: &Home, name: SessionName, mut recall: Recall, replace: bool) -> Result<Self> {
        recall.dir = find::folder(&recall.dir)?;
        let named = recall.command.first().map_or(Path::new(""), Path::new);
        let is_path = named.components().count() > 1;
        let program = child::find_program(
            if is_path {
                recall.dir.join(named)
            } else {
                named.into()
            }
            .as_os_str(),
        )?;
        child::find_program("tmux".as_ref())?;
        check_name(home, &name, replace)?;
        recall
            .conversation
            .take_if(|it| it.record.as_ref().is_some_and(|record| !record.exists()));
        Ok(Self {
            name,
            program,
            recall,
            replace,
        })
    }

    fn environment(&self, home: &Home, desk: &Path) -> Environment {
        let mut env = Environment::current(home);
        // Prompts name the command `desk`, which the user may have called by its path.
        let inherited = std::env::split_paths(env.get("PATH").unwrap_or_default());
        if let Ok(path) = std::env::join_paths(inherited.chain(desk.parent().map(Path::to_owned))) {
            env.set("PATH", path);
        }
        self.recall
            .env
            .iter()
            .for_each(|(name, value)| env.set(name, value));
        env.set("DESK_HOME", home.path());
        env.set("DESK_SESSION_ID", self.name.as_str());
        env
    }

    pub async fn register(self, home: &Home, place: &PaneChoice) -> Result<PendingTerminal> {
        let desk = &std::env::current_exe()
            .map_err(|cause| Error::failed(format!("cannot find desk itself: {cause}")))?;
        let dir = self.recall.dir.clone();
        home.ensure_channels()?;
        let _lock = home.lock_sessions()?;
        check_name(home, &self.name, self.replace)?;
        let files = &RunFiles::open(home, &self.name)?;
        let interrupted_at = files.interrupted_at();
        files.clear()?;
        // The conversation comes back with the turn that desk has interrupted on its screen.
        if self.recall.conversation.is_some() {
            files.set_interrupted(interrupted_at)?;
        }
        home.save_briefings(&self.name, &Briefings::default())?;
        let mut setup = TerminalSetup {
            home,
            session: &self.name,
            files,
            desk,
            program: &self.program,
            dir: &dir,
            arguments: self.recall.command.iter().skip(1).cloned().collect(),
            allow: self.recall.allow.as_deref(),
            env: self.environment(home, desk),
            entrance: None,
            is_proven: false,
            launcher: Vec::new(),
        };
        let command = self
            .program
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default();
        let known = programs::of_command(command);
        if let Some(member) = Membership::of(home, &self.name, &dir)? {
            join_team(member, known, &mut setup)?;
        }
        if let Some(known) = known {
            self.recall
                .conversation
                .iter()
                .for_each(|it| known.resume(&mut setup, &it.id));
            known.set_up_terminal(&mut setup).await?;
        }
        if let Some(entrance) = &setup.entrance {
            entrance.open()?;
            if setup.is_proven {
                entrance.note_proof()?;
            }
        }
        let (listener, _) = files.bind(Socket::Launch, |path| UnixListener::bind(path))?;
        let pane = self.pane(home, desk, place).await?;
        let via = match known {
            Some(known) => known.via(&mut setup, pane),
            None => Via::Tmux(pane),
        };
        let TerminalSetup {
            arguments,
            env,
            launcher,
            ..
        } = setup;
        let kind = MemberType::of_program(command).unwrap_or_else(MemberType::bash);
        let session = Session {
            via,
            name: self.name,
            kind,
            dir: dir.clone(),
        };
        home.save_recall(&session.name, &self.recall)?;
        home.save_session(&session)?;
        let launch = TerminalLaunch {
            launcher,
            program: self.program.into(),
            arguments,
            dir: dir.into(),
            env,
        };
        Ok(PendingTerminal {
            session,
            launch,
            listener,
        })
    }

    async fn pane(&self, home: &Home, desk: &Path, place: &PaneChoice) -> Result<Pane> {
        let label =
            Handle::slug(self.name.as_str()).map_or("agent".into(), |slug| slug.to_string());
        let starter = [
            desk.as_os_str(),
            "--home".as_ref(),
            home.path().as_os_str(),
            "run".as_ref(),
            "--registered".as_ref(),
            self.name.as_str().as_ref(),
        ];
        let id = match place {
            PaneChoice::Here(id) => id.clone(),
            PaneChoice::NewWindow => tmux::open_window(&label, &starter).await?,
            PaneChoice::NewSession => tmux::open_session(&label, &starter).await?,
        };
        let found = tmux::find(None, &id, self.recall.hold).await?;
        let pid = if matches!(place, PaneChoice::Here(_)) {
            std::process::id()
        } else {
            found.pid
        };
        let run =
            process::run_of(pid).ok_or_else(|| Error::failed("the new pane closed at once"))?;
        Ok(Pane {
            program: None,
            run: Some(run),
            ..found.pane
        })
    }
}

impl TerminalLaunch {
    fn exec(self) -> Result<Infallible> {
        let Self {
            launcher,
            program,
            arguments,
            dir,
            mut env,
        } = self;
        for name in PANE_VARIABLES {
            match std::env::var_os(name) {
                Some(value) => env.set(name, value),
                None => env.remove(name),
            }
        }
        env.set("PWD", &dir);
        let mut words = launcher
            .into_iter()
            .map(OsString::from)
            .chain([program.clone()])
            .chain(arguments);
        let mut command = Command::new(words.next().unwrap_or_default());
        let cause = env.apply(&mut command).args(words).current_dir(dir).exec();
        Err(Error::io("run", program.as_ref(), cause))
    }
}

impl PendingTerminal {
    /// Replaces this process with the program.
    pub fn become_program(self) -> Result<Infallible> {
        self.launch.exec()
    }

    async fn hand_over(&self) -> std::io::Result<()> {
        let (mut pane, _) = tokio::time::timeout(KNOWN_START, self.listener.accept()).await??;
        pane.write_all(&serde_json::to_vec(&self.launch)?).await
    }

    /// Starts the program in its new pane, and watches until it is ready. Returns what it is
    /// waiting for, if that is the user. Fails with its last lines if it ends instead.
    pub async fn start(&self, home: &Home) -> Result<Option<String>> {
        let Session {
            name, kind, via, ..
        } = &self.session;
        let Some(pane) = via.pane() else {
            return Ok(None);
        };
        tmux::keep_after_exit(pane, true).await;
        self.hand_over().await.map_err(|cause| {
            Error::failed(format!("the new pane did not start the program: {cause}"))
        })?;
        let transport = Registered::new(home.clone());
        let is_known = programs::of_type(kind).is_some();
        let has_settled = || async {
            let mut seen = transport.probe(name).await;
            if seen.is_ok() && is_known && matches!(via, Via::Tmux(_)) {
                tokio::time::sleep(SECOND_LOOK).await;
                seen = transport.probe(name).await;
            }
            Some(seen).filter(|seen| !matches!(seen, Err(Obstacle::Booting(_))))
        };
        let seen = poll(
            if is_known { KNOWN_START } else { UNKNOWN_START },
            has_settled,
        )
        .await;
        // In this order, a program that ends in between either closes its pane or is noticed.
        tmux::keep_after_exit(pane, false).await;
        if tmux::require_alive(name, pane).is_err() {
            let program = self.launch.program.display();
            let said = tmux::close_dead(pane).await;
            return Err(Error::failed(format!(
                "{program} ended as it started{said}"
            )));
        }
        Ok(match seen {
            Some(Err(Obstacle::Held(reason) | Obstacle::Asking(reason))) => Some(reason),
            None if is_known => Some("its program is still starting; look at its pane".into()),
            _ => None,
        })
    }
}

/// In a new pane: fetches the program from the `desk run` that opened the pane, and becomes it.
pub fn become_registered(home: &Home, name: &SessionName) -> Result<Infallible> {
    let files = RunFiles::open(home, name)?;
    let fetch = || -> std::io::Result<TerminalLaunch> {
        let starter = std::os::unix::net::UnixStream::connect(files.socket_path(Socket::Launch)?)?;
        Ok(serde_json::from_reader(std::io::BufReader::new(starter))?)
    };
    fetch()
        .map_err(|cause| Error::failed(format!("there is nothing to start: {cause}")))?
        .exec()
}
