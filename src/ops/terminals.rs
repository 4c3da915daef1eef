//! Starting an agent's own terminal program as a session.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{members, sessions};
use crate::protocol::{Binding, Handle, MemberType, Pane, Session, SessionName, Via};
use crate::store::{Disk, Home, Launch, RunFiles};
use crate::transport::{claude, codex, tmux};
use crate::{Error, Result, process};

/// They describe the pane, so a new one has its own.
const PANE_VARIABLES: [&str; 5] =
    ["TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// The pane with this id, in place of the calling process.
    Here(String),
    NewWindow,
    NewSession,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Claude,
    Codex,
    Paste,
}

/// A program that has been found, and a name that it may have.
pub struct Plan {
    name: SessionName,
    program: PathBuf,
    arguments: Vec<OsString>,
    replace: bool,
}

fn check_name(home: &Home, name: &SessionName, replace: bool) -> Result<()> {
    let Some(old) = home.session(name)? else { return Ok(()) };
    sessions::refuse_agent(old.clone())?;
    match old.via.pane().map(|pane| pane.run) {
        Some(Some(run)) if process::is_alive(run) => {
            Err(Error::refused(format!("session {name} is running, in pane {}", old.via))
                .hint("end it there, or choose another name"))
        }
        None if !replace => Err(sessions::taken(&old)),
        _ => Ok(()),
    }
}

impl Plan {
    pub fn new(
        home: &Home,
        name: SessionName,
        command: Vec<OsString>,
        replace: bool,
    ) -> Result<Self> {
        let mut words = command.into_iter();
        let program = words.next().unwrap_or_default();
        let program = process::find_program(&program)?;
        process::find_program("tmux".as_ref())?;
        check_name(home, &name, replace)?;
        Ok(Self { name, program, arguments: words.collect(), replace })
    }

    fn program_name(&self) -> &str {
        self.program.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    fn way(&self) -> Way {
        match self.program_name() {
            "claude" => Way::Claude,
            "codex" => Way::Codex,
            _ => Way::Paste,
        }
    }

    fn launch(&self, home: &Home, desk: &Path, dir: &Path) -> Result<Launch> {
        // Prompts name the command `desk`, which the user may have called by its path.
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&inherited).chain(desk.parent().map(Path::to_owned));
        let path = std::env::join_paths(folders).unwrap_or(inherited.clone());
        let given = self.arguments.clone();
        let arguments = match self.way() {
            Way::Claude => claude::arguments(home, &self.name, desk, given)?,
            Way::Codex => codex::arguments(home, &self.name, &path, given)?,
            Way::Paste => given,
        };
        let is_passed = |name: &OsString| {
            !PANE_VARIABLES.iter().chain(&process::IDENTITY).any(|own| name == own)
        };
        let mut env: Vec<_> = std::env::vars_os().filter(|(name, _)| is_passed(name)).collect();
        env.push(("DESK_HOME".into(), home.path().into()));
        env.push(("DESK_SESSION_ID".into(), self.name.as_str().into()));
        env.push(("PATH".into(), path));
        Ok(Launch { program: self.program.clone().into(), arguments, dir: dir.into(), env })
    }

    fn via(&self, pane: Pane) -> Result<Via> {
        Ok(match self.way() {
            Way::Claude => Via::Claude(pane),
            Way::Codex => {
                let (profile, _) = codex::read_arguments(&self.arguments);
                Via::Codex(codex::locate(self.program.clone(), profile, Binding::Pane(pane))?)
            }
            Way::Paste => Via::Tmux(pane),
        })
    }

    /// Registers the session. In a new pane its program then starts; here, [`become_program`] is next.
    pub async fn register(self, home: &Home, place: &Place) -> Result<Session> {
        let desk = std::env::current_exe()
            .map_err(|cause| Error::failed(format!("cannot find desk itself: {cause}")))?;
        let dir = sessions::folder(".".as_ref())?;
        home.ensure_channels()?;
        // The new pane waits for this lock, so its program finds itself registered.
        let _lock = home.lock_sessions()?;
        check_name(home, &self.name, self.replace)?;
        let files = RunFiles::open(home, &self.name)?;
        files.save_launch(&self.launch(home, &desk, &dir)?)?;
        let pane =
            self.pane(home, &desk, place).await.inspect_err(|_| drop(files.take_launch()))?;
        let kind = MemberType::of_program(self.program_name()).unwrap_or_else(MemberType::bash);
        let session = Session { via: self.via(pane)?, name: self.name, kind, dir };
        home.save_session(&session)?;
        Ok(session)
    }

    async fn pane(&self, home: &Home, desk: &Path, place: &Place) -> Result<Pane> {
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
            Place::Here(id) => id.clone(),
            Place::NewWindow => tmux::open_window(&label, &starter).await?,
            Place::NewSession => tmux::open_session(&label, &starter).await?,
        };
        let found = tmux::find(None, &id, true).await?;
        let pid = if matches!(place, Place::Here(_)) { std::process::id() } else { found.pid };
        let run =
            process::run_of(pid).ok_or_else(|| Error::failed("the new pane closed at once"))?;
        Ok(Pane { program: None, run: Some(run), ..found.pane })
    }
}

/// A new run knows nothing of its channels, nor of notices that the last one took and never used.
pub fn brief_again(disk: &Disk, name: &SessionName) -> Result<()> {
    for channel in members::channels_of(disk, name)? {
        channel
            .member_of_session(name)
            .map_or(Ok(()), |member| disk.brief_again(&channel.name, &member.handle))?;
    }
    Ok(())
}

/// Replaces this process with the program of a session that was just registered.
pub fn become_program(home: &Home, name: &SessionName) -> Result<std::convert::Infallible> {
    drop(home.lock_sessions()?);
    let Launch { program, arguments, dir, env } = RunFiles::open(home, name)?.take_launch()?;
    let own = PANE_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(&program);
    command.args(arguments).current_dir(dir).env_clear().envs(env).envs(own);
    Err(Error::io("run", program.as_ref(), command.exec()))
}
