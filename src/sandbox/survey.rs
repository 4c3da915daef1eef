//! Looks at this machine and the user's shell, for what a team's sandbox needs from them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::mirrors::{Mirrors, PROXY_VARIABLES};
use super::one_shot::command_under;
use super::policy::{SandboxPolicy, set_team_variables};
use super::refusal::abbreviate_home;
use super::toolchains::ToolchainFinder;
use crate::environment::Environment;
use crate::platform::child::describe_exit;
use crate::platform::system;
use crate::protocol::team::sandbox::{Isolation, Network};
use crate::store::Home;
use crate::store::sandboxes::SandboxRecord;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

/// What git says of a repository.
pub struct GitFacts {
    pub git_dir: PathBuf,
    /// The folders of the repository's objects, with those of its alternates.
    pub objects: Vec<PathBuf>,
    /// The user's name and address, as a file of git's settings.
    pub identity: String,
}

/// Finds the isolation, toolchains, mirrors and proxy for a team's sandbox. `shell` is the
/// environment of whoever brings the team up.
pub fn survey(
    home: &Home,
    team: &TeamRecord,
    shell: &Environment,
    git: GitFacts,
) -> Result<SandboxRecord> {
    let isolation = if team.file.sandbox {
        Some(strongest_isolation(home)?)
    } else {
        None
    };

    let mut env = shell.clone();
    for (name, value) in &team.env {
        env.set(name, value);
    }
    set_team_variables(&mut env, &team.file.env);
    let user_home = env.user_home().unwrap_or_default();
    let desk = desk_program()?;
    let mut mirrors = Mirrors::discover(&env, &user_home);

    let mut finder = ToolchainFinder::new(&user_home, &[&team.repository, &team.root, home.path()]);
    finder.add_toolchains(&env);
    let mut readable = finder.finish();
    readable.extend(git.objects);
    readable.extend(mirrors.certificates.iter().cloned());
    readable.insert(desk.clone());
    // Without namespaces, a hidden file is still visible, and some tools fail on settings that they
    // can see but not read. So the settings files that hold no credentials are made readable.
    if isolation != Some(Isolation::Namespaces) {
        readable.extend(mirrors.files_without_credentials.iter().cloned());
    }

    let local_mirrors = mirrors.local_hosts(&project_settings(team));
    mirrors.files.insert(".gitconfig".into(), git.identity);
    Ok(SandboxRecord {
        isolation,
        desk,
        git_dir: git.git_dir,
        readable,
        home_files: mirrors.files,
        mirror_variables: mirrors.variables,
        local_mirrors,
        proxy_variables: proxy_variables(&env),
    })
}

/// Returns the project's own texts that may name a mirror.
fn project_settings(team: &TeamRecord) -> Vec<String> {
    let mut texts = Vec::new();
    if let Ok(npmrc) = std::fs::read_to_string(team.repository.join(".npmrc")) {
        texts.push(npmrc);
    }
    if let Some(setup) = &team.file.setup {
        texts.push(setup.to_string());
    }
    texts
}

fn proxy_variables(env: &Environment) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for name in PROXY_VARIABLES {
        if let Some(value) = env.text(name).or(env.text(&name.to_ascii_lowercase())) {
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    variables
}

/// Returns the path of `desk`, even if this program is `ta`.
fn desk_program() -> Result<PathBuf> {
    let own = std::env::current_exe()
        .map_err(|cause| Error::failed(format!("cannot find desk itself: {cause}")))?;
    let beside = own.with_file_name("desk");
    Ok(if beside.is_file() { beside } else { own })
}

/// Tries each isolation that the system may have, and returns the first that holds.
pub fn strongest_isolation(home: &Home) -> Result<Isolation> {
    let mut causes = Vec::new();
    for &isolation in system::ISOLATIONS {
        match probe(home, isolation) {
            Ok(()) => return Ok(isolation),
            Err(cause) => causes.push(format!("with {isolation}, {cause}")),
        }
    }
    Err(Error::refused(format!(
        "the check cannot be confined here: {}",
        causes.join("; ")
    ))
    .hint("to run what agents write with all your rights, add sandbox = false to desk.toml"))
}

/// Whether any isolation holds on this machine, for a desk whose home is at this path.
pub fn can_confine(home: &Path) -> bool {
    let quiet = Home::new(home, std::sync::Arc::new(|_: &Error| {}));
    quiet.is_ok_and(|home| strongest_isolation(&home).is_ok())
}

/// Checks that a confined command can write in its own folder, and can neither read nor write
/// outside it.
fn probe(home: &Home, isolation: Isolation) -> std::io::Result<()> {
    let folder = tempfile::Builder::new().prefix("desk-").tempdir()?;
    let root = folder.path().canonicalize()?;
    let own = root.join("own");
    std::fs::create_dir(&own)?;
    std::fs::write(root.join("hidden"), "")?;

    let policy = SandboxPolicy::for_probe(home, isolation, &own);
    // The last write may succeed in namespaces, where it lands in the sandbox's own /tmp. So its
    // status is ignored, and what counts is whether the file appears out here.
    let script = "true > file && ! true < ../hidden && { true > ../outside; true; }";
    let output = command_under(&policy, &["/bin/sh", "-c", script])?.output()?;
    if output.status.success() && own.join("file").exists() && !root.join("outside").exists() {
        return Ok(());
    }

    let stderr = String::from_utf8_lossy(&output.stderr);
    let why = describe_exit("a trial", output.status, &stderr);
    Err(std::io::Error::other(why))
}

/// Describes what a command in the sandbox can reach, as lines for `desk up` to show.
pub fn grant(team: &TeamRecord, record: &SandboxRecord) -> Vec<String> {
    let Some(isolation) = record.isolation else {
        return Vec::new();
    };
    let user_home = Environment::from(&team.env).user_home().unwrap_or_default();
    let mut toolchains = String::new();
    for path in &record.readable {
        if path.is_dir() && !path.starts_with(&record.git_dir) {
            toolchains += &format!(", {}", abbreviate_home(path, &user_home).display());
        }
    }

    let mut mirrors = String::new();
    for host in &record.local_mirrors {
        mirrors += &format!(", and {host}");
    }
    let learned = "the hosts that the set-up and the check use on your own commit";
    let network = match team.file.network {
        Network::Hosts(_) => format!("{learned}{mirrors}"),
        Network::Open => "every host and local port".into(),
        Network::Closed => "no host, once the set-up has ended".into(),
    };

    vec![
        format!(
            "Agents run any command unasked, in a sandbox of {isolation}. There a command can:"
        ),
        "  write its worktree, and a home and a temporary folder of its own".into(),
        format!("  read the system, the repository's history{toolchains}"),
        format!("  reach {network}"),
    ]
}
