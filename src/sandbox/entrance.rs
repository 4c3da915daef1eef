//! The way by which a program that stays outside sends its commands into its member's sandbox.

use std::path::{Path, PathBuf};

use super::bridge::Service;
use super::helper::HelperRole;
use super::member::Membership;
use super::policy::private_folder;
use crate::environment::Environment;
use crate::fs::paths::resolve;
use crate::protocol::team::sandbox::Network;
use crate::protocol::text::shell_word;
use crate::store::sandboxes::{BYPASSED, PROVEN, SandboxFiles};
use crate::store::{Dir, Home};
use crate::{Error, Result};

/// Each wrapper is alone in its folder, since a program may want only one of them on its `PATH`.
const SHELL: [&str; 2] = ["shell", "bash"];
const GIT: [&str; 2] = ["git", "git"];

#[derive(Clone, Debug)]
pub struct Entrance {
    home: Home,
    pub member: Membership,
    /// A shell's test that holds for a use of the wrapper which is no command of the model's.
    exemption: Option<&'static str>,
    /// The user's own `PATH`, on which the real programs are.
    path: String,
}

impl Entrance {
    pub fn new(home: &Home, member: Membership, env: &Environment) -> Self {
        let path = env.text("PATH").unwrap_or_default().into();
        Self {
            home: home.clone(),
            member,
            exemption: None,
            path,
        }
    }

    /// The path of one of the member's own files in desk's home.
    pub fn path_of(&self, name: &str) -> PathBuf {
        let Membership { team, handle, .. } = &self.member;
        SandboxFiles::path(&self.home, &team.channel, handle.as_str()).join(name)
    }

    fn files(&self) -> Result<SandboxFiles> {
        self.member.sandbox().files(&self.home)
    }

    fn wrapper(&self, [folder, name]: [&str; 2]) -> PathBuf {
        self.path_of(folder).join(name)
    }

    /// A `bash` that runs in the sandbox.
    pub fn shell(&self) -> PathBuf {
        self.wrapper(SHELL)
    }

    /// The folder that the program and its commands both know by this path.
    pub fn shared_folder(&self) -> PathBuf {
        self.private_folder().join("tmp")
    }

    /// A folder that no command can write.
    pub fn private_folder(&self) -> PathBuf {
        private_folder(&self.member.team, self.member.handle.as_str())
    }

    /// Whether the program's own file tools may touch this path. Commands can reach all such paths.
    pub fn reaches(&self, path: &Path) -> bool {
        // A program may expand this to the user's home.
        if path.starts_with("~") {
            return false;
        }
        let worktree = self.member.dir();
        let Some(real) = resolve(&worktree.join(path)) else {
            return false;
        };
        [worktree, self.shared_folder()]
            .iter()
            .filter_map(|it| resolve(it))
            .any(|it| real.starts_with(it))
    }

    pub fn is_network_open(&self) -> bool {
        self.member.team.file.network == Network::Open
    }

    /// Has the program's own git run in the sandbox. It would obey the worktree's git settings,
    /// which commands can write, and which can name programs to run.
    pub fn catch_git(&self, env: &mut Environment) {
        env.prepend_to_path(self.wrapper(GIT).parent().unwrap_or(Path::new("/")));
    }

    /// For a program that looks `bash` up on its `PATH`. Where `exemption` holds, that runs outside.
    pub fn catch_bash(&mut self, env: &mut Environment, exemption: &'static str) {
        self.exemption = Some(exemption);
        env.prepend_to_path(self.shell().parent().unwrap_or(Path::new("/")));
    }

    /// The words that go before a program, so that it finds the address of `server` in `variable`.
    /// That server runs in the sandbox.
    pub fn bridged(&self, variable: &str, server: Vec<String>) -> Result<Vec<String>> {
        let service = Service {
            variable: variable.into(),
            words: server,
            dir: self.member.dir(),
        };
        let role = HelperRole::Bridged(self.home.path().into(), self.member.sandbox(), service);
        self.member.helper(&self.home, &role)
    }

    /// The line for a shell with which a headless program reports an event of its own.
    pub fn hook_command(&self) -> Result<String> {
        let Membership { team, handle, .. } = &self.member;
        let desk = self.member.desk_program(&self.home)?;
        let home = self.home.path().to_string_lossy();
        let session = team
            .sessions
            .get(handle)
            .map_or(handle.as_str(), |name| name.as_str());
        let words = [&desk, "hook", "--home", &home, "--report", "--", session];
        Ok(words.map(shell_word).join(" "))
    }

    /// A wrapper is a script, so that it fails if desk is gone. A program would replace a link
    /// that leads nowhere with the system's shell.
    fn script(&self, role: &HelperRole, name: &str, exemption: Option<&str>) -> Result<String> {
        let mut script = "#!/bin/sh\n".to_owned();
        if let Some(test) = exemption {
            let path = shell_word(&self.path);
            script +=
                &format!("if {test}; then exec \"$(PATH={path} command -v {name})\" \"$@\"; fi\n");
        }
        let helper = self.member.helper(&self.home, role)?;
        let helper = Vec::from_iter(helper.iter().map(|word| shell_word(word)));
        Ok(format!("{script}exec {} {name} \"$@\"\n", helper.join(" ")))
    }

    /// Writes the wrappers. Call this just before the program is started.
    pub fn open(&self) -> Result<()> {
        let sandbox = self.member.sandbox();
        let files = sandbox.files(&self.home)?;
        let home = self.home.path();
        let shell = self.script(
            &HelperRole::Shell(home.into(), sandbox.clone()),
            "bash",
            self.exemption,
        )?;
        files.save_script(SHELL[0], SHELL[1], &shell)?;

        // A program also uses git for repositories of its own, such as those of its plugins.
        let root = shell_word(&self.member.team.root.to_string_lossy());
        let is_elsewhere = format!("case \"$(pwd -P) $*\" in *{root}/*) false;; esac");
        let git = self.script(
            &HelperRole::Git(home.into(), sandbox),
            "git",
            Some(&is_elsewhere),
        )?;
        files.save_script(GIT[0], GIT[1], &git)?;
        Dir::ensure_at(&self.shared_folder())?;
        files.forget_reports()
    }

    /// Fails if a wrapper is missing. A program would then run its commands unconfined, in silence.
    pub fn require_intact(&self) -> Result<()> {
        let wrappers = [self.wrapper(SHELL), self.wrapper(GIT)];
        match wrappers
            .iter()
            .find(|path| !crate::platform::process::may_run(path))
        {
            Some(path) => Err(Error::failed(format!(
                "its way into the sandbox, {}, is missing",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// How many commands the program has sent into the sandbox since it was started.
    pub fn reports(&self) -> u64 {
        self.files().map_or(0, |files| files.reports())
    }

    pub fn has_proof(&self) -> bool {
        self.files().is_ok_and(|files| files.has_mark(PROVEN))
    }

    /// Notes that the program has its blanket approval. A plugin of ours in it reads this too.
    pub fn note_proof(&self) -> Result<()> {
        self.files()?.set_mark(PROVEN)
    }

    pub fn note_bypass(&self) -> Result<()> {
        self.files()?.set_mark(BYPASSED)
    }

    pub fn has_been_bypassed(&self) -> bool {
        self.files().map_or(true, |files| files.has_mark(BYPASSED))
    }
}
