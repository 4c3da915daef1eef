//! Registers a terminal program as a session, and starts it in its pane.
//!
//! A [`TerminalPlan`] is checked, and then registered, which makes it a [`PendingTerminal`]. In the
//! caller's own pane, this process then becomes the program. A new pane first runs desk, which
//! fetches the command and its environment over a socket, and becomes the program.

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
use crate::sandbox::{Membership, SandboxWrappers};
use crate::store::{Briefings, Home, RunFiles, Socket};
use crate::terminal::poll;
use crate::terminal::tmux::{self, AfterExit};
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

/// How long a program that desk knows is watched as it starts.
const START_TIMEOUT: Duration = Duration::from_secs(25);

/// desk cannot tell when any other program is ready, so it watches that only briefly.
const UNKNOWN_START_TIMEOUT: Duration = Duration::from_secs(3);

/// How long to wait before a terminal that looks ready is probed again. A program may draw its
/// prompt for a moment before it covers that with a dialog.
const RECHECK_DELAY: Duration = Duration::from_millis(300);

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
    /// The command that runs the whole program in a sandbox. It is empty for any other program.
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
    let Some(pane) = session.as_ref().and_then(|session| session.via.pane()) else {
        return Ok(false);
    };
    runtime::new()?.block_on(tmux::is_occupied(name, pane))
}

/// Fails if the name belongs to a terminal that is running, or to another kind of session that is
/// not to be replaced.
fn check_name(home: &Home, name: &SessionName, replace: bool) -> Result<()> {
    let Some(old) = find::predecessor(home, name)? else {
        return Ok(());
    };
    let Some(pane) = old.via.pane() else {
        return if replace {
            Ok(())
        } else {
            Err(find::taken(&old))
        };
    };
    if pane.run.is_some_and(process::is_alive) {
        let problem = format!("session {name} is running, in pane {}", old.via);
        return Err(Error::refused(problem).hint("end it there, or choose another name"));
    }
    Ok(())
}

/// Puts a team's terminal in its sandbox: only its shell commands if desk can route those, or else
/// the whole program.
fn confine(
    member: Membership,
    known: Option<&dyn Program>,
    setup: &mut TerminalSetup<'_>,
) -> Result<()> {
    member.adapt(&mut setup.env);
    let routable = known
        .map(Program::facts)
        .filter(|facts| facts.route.is_some());
    let confinement = member.confinement(routable.is_some());
    if confinement == Confinement::Process {
        setup.launcher = member.launcher(setup.home, Vec::new())?;
    } else if confinement == Confinement::Commands
        && let Some(facts) = routable
    {
        let version = guard::version_of(setup.program, &setup.env);
        setup.files.save(guard::VERSION_FILE, &version)?;
        let wrappers = SandboxWrappers::new(setup.home, member, &setup.env);
        // This clears what the last program has reported, which says nothing of this one.
        wrappers.open()?;
        let route = SandboxRoute::of_terminal(setup.home, wrappers.clone(), &facts, &version);
        setup.is_proven = route.is_proven();
        setup.wrappers = Some(wrappers);
    }
    Ok(())
}

impl TerminalPlan {
    pub fn new(home: &Home, name: SessionName, mut recall: Recall, replace: bool) -> Result<Self> {
        recall.dir = find::folder(&recall.dir)?;
        let mut named = recall
            .command
            .first()
            .map(PathBuf::from)
            .unwrap_or_default();
        // A relative path starts at the terminal's folder, while a bare name is looked up in PATH.
        if named.components().count() > 1 {
            named = recall.dir.join(named);
        }
        let program = child::find_program(named.as_os_str())?;
        child::find_program("tmux".as_ref())?;
        check_name(home, &name, replace)?;

        // A program cannot resume a conversation whose record has been deleted.
        if let Some(conversation) = &recall.conversation
            && let Some(record) = &conversation.record
            && !record.exists()
        {
            recall.conversation = None;
        }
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
        for (name, value) in &self.recall.env {
            env.set(name, value);
        }
        env.set("DESK_HOME", home.path());
        env.set("DESK_SESSION_ID", self.name.as_str());
        env
    }

    /// Clears what the last program of this name has left.
    fn fresh_run_files(&self, home: &Home) -> Result<RunFiles> {
        let files = RunFiles::open(home, &self.name)?;
        let interrupted_at = files.interrupted_at();
        files.clear()?;
        // A resumed conversation still shows the turn that desk has interrupted.
        if self.recall.conversation.is_some() {
            files.set_interrupted(interrupted_at)?;
        }
        home.save_briefings(&self.name, &Briefings::default())?;
        Ok(files)
    }

    /// Adds what the team's sandbox needs, and what desk knows of the program.
    async fn finish_setup(
        &self,
        setup: &mut TerminalSetup<'_>,
        known: Option<&dyn Program>,
    ) -> Result<()> {
        if let Some(member) = Membership::of(setup.home, &self.name, &self.recall.dir)? {
            confine(member, known, setup)?;
        }
        if let Some(known) = known {
            if let Some(conversation) = &self.recall.conversation
                && known.can_resume(conversation)
            {
                known.resume(setup, &conversation.id);
            }
            known.set_up_terminal(setup).await?;
        }
        if let Some(wrappers) = &setup.wrappers {
            wrappers.open()?;
            if setup.is_proven {
                wrappers.mark_proven()?;
            }
        }
        Ok(())
    }

    /// Prepares the program's arguments and files, opens its pane, and saves the session. The
    /// program itself is not started yet.
    pub async fn register(self, home: &Home, place: &PaneChoice) -> Result<PendingTerminal> {
        let desk = &std::env::current_exe()
            .map_err(|cause| Error::failed(format!("cannot find desk itself: {cause}")))?;
        let dir = self.recall.dir.clone();
        home.ensure_channels()?;
        let _lock = home.lock_sessions()?;
        check_name(home, &self.name, self.replace)?;
        let files = &self.fresh_run_files(home)?;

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
            wrappers: None,
            is_proven: false,
            launcher: Vec::new(),
        };
        let command = self
            .program
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default();
        let known = programs::of_command(command);
        self.finish_setup(&mut setup, known).await?;

        let (listener, _) = files.bind(Socket::Launch, |path| UnixListener::bind(path))?;
        let pane = self.open_pane(home, desk, place).await?;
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

    /// Opens the pane, unless it is the caller's own. A new pane runs desk, which waits for the
    /// launch.
    async fn open_pane(&self, home: &Home, desk: &Path, place: &PaneChoice) -> Result<Pane> {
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

    /// Sends the launch to the desk process that waits in the new pane.
    async fn hand_over(&self) -> std::io::Result<()> {
        let (mut pane, _) = tokio::time::timeout(START_TIMEOUT, self.listener.accept()).await??;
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
        // If the program fails at once, its pane must stay open for its last lines to be read.
        tmux::set_after_exit(pane, AfterExit::StayOpen).await;
        self.hand_over().await.map_err(|cause| {
            Error::failed(format!("the new pane did not start the program: {cause}"))
        })?;
        let transport = Registered::new(home.clone());
        let is_known = programs::of_type(kind).is_some();
        let timeout = if is_known {
            START_TIMEOUT
        } else {
            UNKNOWN_START_TIMEOUT
        };
        let seen = poll(timeout, || self.probe_once_started(&transport)).await;

        // In this order, a program that ends in between either closes its pane or is noticed.
        tmux::set_after_exit(pane, AfterExit::AsConfigured).await;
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

    /// Whether the terminal could take a prompt. `None` while its program is still starting.
    async fn probe_once_started(&self, transport: &Registered) -> Option<Result<(), Obstacle>> {
        let session = &self.session;
        let mut seen = transport.probe(&session.name).await;
        let is_read_from_screen =
            matches!(session.via, Via::Tmux(_)) && programs::of_type(&session.kind).is_some();
        if seen.is_ok() && is_read_from_screen {
            tokio::time::sleep(RECHECK_DELAY).await;
            seen = transport.probe(&session.name).await;
        }
        match seen {
            Err(Obstacle::Booting(_)) => None,
            seen => Some(seen),
        }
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
