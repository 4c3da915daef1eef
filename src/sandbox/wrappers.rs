//! How a program that stays outside sends its commands into its member's sandbox.
//!
//! desk writes wrapper scripts named `bash` and `git`, and has the program use them in place of the
//! real ones. Each wrapper starts a helper, which passes the command to the sandbox.

use std::path::{Path, PathBuf};

use super::member::Membership;
use super::policy::private_folder;
use super::role::{BridgedServer, HelperRole};
use crate::environment::Environment;
use crate::fs::paths::resolve;
use crate::platform::process::may_run;
use crate::protocol::team::sandbox::Network;
use crate::protocol::text::shell_word;
use crate::store::sandboxes::{BYPASSED, PROVEN, SandboxFiles};
use crate::store::{Dir, Home};
use crate::{Error, Result};

/// A script that stands in for a program. Each is alone in its folder, since an agent's program may
/// want only one of them on its `PATH`.
#[derive(Clone, Copy)]
struct WrapperScript {
    folder: &'static str,
    name: &'static str,
}

const SHELL: WrapperScript = WrapperScript {
    folder: "shell",
    name: "bash",
};
const GIT: WrapperScript = WrapperScript {
    folder: "git",
    name: "git",
};

/// One member's wrapper scripts, and the marks that record whether its program uses them.
#[derive(Clone, Debug)]
pub struct SandboxWrappers {
    home: Home,
    pub member: Membership,
    /// A shell condition. It holds when the program runs `bash` for itself, and not for the model.
    exemption: Option<&'static str>,
    /// The user's own `PATH`, on which the real programs are.
    users_path: String,
}

impl SandboxWrappers {
    pub fn new(home: &Home, member: Membership, env: &Environment) -> Self {
        Self {
            home: home.clone(),
            member,
            exemption: None,
            users_path: env.text("PATH").unwrap_or_default().into(),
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

    fn wrapper_path(&self, wrapper: WrapperScript) -> PathBuf {
        self.path_of(wrapper.folder).join(wrapper.name)
    }

    /// A `bash` that runs in the sandbox.
    pub fn shell(&self) -> PathBuf {
        self.wrapper_path(SHELL)
    }

    /// A temporary folder that has the same path for the program and for its commands.
    pub fn shared_folder(&self) -> PathBuf {
        self.private_folder().join("tmp")
    }

    /// The folder above the commands' home and temporary folder. Commands can write only inside
    /// those two, so a file that is directly in this folder is safe from them.
    pub fn private_folder(&self) -> PathBuf {
        private_folder(&self.member.team, self.member.handle.as_str())
    }

    /// Whether the program's own file tools may touch this path. Commands can reach all such paths.
    pub fn reaches(&self, path: &Path) -> bool {
        // `~` would count as a folder in the worktree here, but a program may expand it to the
        // user's home.
        if path.starts_with("~") {
            return false;
        }
        let worktree = self.member.dir();
        let Some(real) = resolve(&worktree.join(path)) else {
            return false;
        };
        [worktree, self.shared_folder()]
            .iter()
            .filter_map(|folder| resolve(folder))
            .any(|folder| real.starts_with(folder))
    }

    pub fn is_network_open(&self) -> bool {
        self.member.team.file.network == Network::Open
    }

    /// Sends the program's own git into the sandbox. git obeys the worktree's settings, which
    /// commands can write, and which can name programs to run.
    pub fn wrap_git(&self, env: &mut Environment) {
        env.prepend_to_path(&self.path_of(GIT.folder));
    }

    /// Sends `bash` into the sandbox, for a program that looks it up on its `PATH`. It stays
    /// outside when the shell condition `exemption` holds.
    pub fn wrap_bash(&mut self, env: &mut Environment, exemption: &'static str) {
        self.exemption = Some(exemption);
        env.prepend_to_path(&self.path_of(SHELL.folder));
    }

    /// Returns the words to put before a program, so that it finds the address of a server in
    /// `variable`. That server runs in the sandbox, with the command line `server_words`.
    pub fn bridged(&self, variable: &str, server_words: Vec<String>) -> Result<Vec<String>> {
        let server = BridgedServer {
            variable: variable.into(),
            words: server_words,
            dir: self.member.dir(),
        };
        let role = HelperRole::Bridged(self.home.path().into(), self.member.sandbox(), server);
        self.member.helper_command(&self.home, &role)
    }

    /// The shell command with which a headless program reports its events to desk.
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

    /// Writes one wrapper, which runs the real program when the shell condition `exemption` holds.
    ///
    /// A wrapper is a script, so that it fails if desk is gone. With a broken link in its place,
    /// the program would fall back on the system's shell.
    fn write_wrapper(
        &self,
        files: &SandboxFiles,
        wrapper: WrapperScript,
        role: &HelperRole,
        exemption: Option<&str>,
    ) -> Result<()> {
        let name = wrapper.name;
        let mut script = "#!/bin/sh\n".to_owned();
        if let Some(condition) = exemption {
            let path = shell_word(&self.users_path);
            let real_program = format!("$(PATH={path} command -v {name})");
            script += &format!("if {condition}; then exec \"{real_program}\" \"$@\"; fi\n");
        }

        let helper = self.member.helper_command(&self.home, role)?;
        let helper: Vec<_> = helper.iter().map(|word| shell_word(word)).collect();
        script += &format!("exec {} {name} \"$@\"\n", helper.join(" "));
        files.save_script(wrapper.folder, name, &script)
    }

    /// Writes the wrappers, creates the shared folder, and clears the count of commands and the
    /// proof that the last program left. Call this just before the program is started.
    pub fn open(&self) -> Result<()> {
        let sandbox = self.member.sandbox();
        let files = sandbox.files(&self.home)?;
        let home = self.home.path();

        let shell = HelperRole::Shell(home.into(), sandbox.clone());
        self.write_wrapper(&files, SHELL, &shell, self.exemption)?;

        // A program also uses git for repositories of its own, such as those of its plugins. So git
        // stays outside, unless its folder or one of its arguments is under the team's worktrees.
        let root = shell_word(&self.member.team.root.to_string_lossy());
        let is_elsewhere = format!("case \"$(pwd -P) $*\" in *{root}/*) false;; esac");
        let git = HelperRole::Git(home.into(), sandbox);
        self.write_wrapper(&files, GIT, &git, Some(&is_elsewhere))?;

        Dir::ensure_at(&self.shared_folder())?;
        files.forget_reports()
    }

    /// Fails if a wrapper is missing, since the program would then silently run commands
    /// unconfined.
    pub fn require_intact(&self) -> Result<()> {
        for wrapper in [SHELL, GIT] {
            let path = self.wrapper_path(wrapper);
            if !may_run(&path) {
                return Err(Error::failed(format!(
                    "its way into the sandbox, {}, is missing",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    /// How many commands the program has sent into the sandbox since it was started.
    pub fn reports(&self) -> u64 {
        self.files().map_or(0, |files| files.reports())
    }

    /// Whether the program is known to send its commands into the sandbox.
    pub fn has_proof(&self) -> bool {
        self.files().is_ok_and(|files| files.has_mark(PROVEN))
    }

    /// Records that the program sends its commands into the sandbox, and so may run them unasked.
    /// desk's plugin in the program reads this mark too.
    pub fn mark_proven(&self) -> Result<()> {
        self.files()?.set_mark(PROVEN)
    }

    /// Records that the program has run a command outside the sandbox.
    pub fn mark_bypassed(&self) -> Result<()> {
        self.files()?.set_mark(BYPASSED)
    }

    /// Whether the program has run a command outside the sandbox since the last `desk up`. If the
    /// folder of marks cannot be opened, this assumes that it has.
    pub fn has_been_bypassed(&self) -> bool {
        match self.files() {
            Ok(files) => files.has_mark(BYPASSED),
            Err(_) => true,
        }
    }
}
