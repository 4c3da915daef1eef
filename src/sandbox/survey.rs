//! Looks at this machine and the user's shell, for what a team's sandbox needs from them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::mirrors::{Mirrors, PROXY_VARIABLES};
use super::policy::SandboxPolicy;
use super::toolchains::Finder;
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
    /// The folders of its objects, and of those that it borrows.
    pub objects: Vec<PathBuf>,
    /// The user's name and address, as a file of git's settings.
    pub identity: String,
}

/// `shell` is the environment of whoever brings the team up.
pub fn survey(
    home: &Home,
    team: &TeamRecord,
    shell: &Environment,
    git: GitFacts,
) -> Result<SandboxRecord> {
    let isolation = team
        .file
        .sandbox
        .then(|| strongest_isolation(home))
        .transpose()?;
    let mut env = shell.clone();
    team.env
        .iter()
        .for_each(|(name, value)| env.set(name, value));
    team.file
        .env
        .iter()
        .for_each(|(name, value)| env.set(name.as_str(), value.as_str()));
    let user_home = env.user_home().unwrap_or_default();
    let desk = desk_program()?;
    let mut mirrors = Mirrors::of(&env, &user_home);

    let mut finder = Finder::new(&user_home, &[&team.repository, &team.root, home.path()]);
    finder.add_toolchains(&env);
    let mut readable = finder.finish();
    readable.extend(git.objects);
    readable.extend(mirrors.certificates.iter().cloned());
    readable.insert(desk.clone());
    if isolation != Some(Isolation::Namespaces) {
        readable.extend(mirrors.harmless_files.iter().cloned());
    }

    let project_settings = std::fs::read_to_string(team.repository.join(".npmrc")).ok();
    let setup = team.file.setup.as_ref().map(ToString::to_string);
    let local_mirrors =
        mirrors.local_hosts(&Vec::from_iter(project_settings.into_iter().chain(setup)));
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

fn proxy_variables(env: &Environment) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for name in PROXY_VARIABLES {
        if let Some(value) = env.text(name).or(env.text(&name.to_ascii_lowercase())) {
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    variables
}

/// `desk` itself, even if this program is `ta`.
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

/// Tries what a confined command may and may not do.
fn probe(home: &Home, isolation: Isolation) -> std::io::Result<()> {
    let folder = tempfile::Builder::new().prefix("desk-").tempdir()?;
    let root = folder.path().canonicalize()?;
    let own = root.join("own");
    std::fs::create_dir(&own)?;
    std::fs::write(root.join("hidden"), "")?;
    let policy = SandboxPolicy::for_probe(home, isolation, &own);
    let script = "true > file && ! true < ../hidden && { true > ../outside; true; }";
    let tried = super::command_under(&policy, &["/bin/sh", "-c", script])?.output()?;
    if tried.status.success() && own.join("file").exists() && !root.join("outside").exists() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&tried.stderr);
    Err(std::io::Error::other(describe_exit(
        "a trial",
        tried.status,
        &stderr,
    )))
}

/// What a command in the sandbox can reach, one line each. `desk up` shows these.
pub fn grant(team: &TeamRecord, record: &SandboxRecord) -> Vec<String> {
    let Some(isolation) = record.isolation else {
        return Vec::new();
    };
    let user_home = Environment::from(&team.env).user_home().unwrap_or_default();
    let short = |path: &Path| match path.strip_prefix(&user_home) {
        Ok(rest) => Path::new("~").join(rest).display().to_string(),
        Err(_) => path.display().to_string(),
    };
    let is_toolchain = |path: &&PathBuf| path.is_dir() && !path.starts_with(&record.git_dir);
    let toolchains = record.readable.iter().filter(is_toolchain);
    let toolchains = String::from_iter(toolchains.map(|path| format!(", {}", short(path))));
    let mirrors = String::from_iter(
        record
            .local_mirrors
            .iter()
            .map(|host| format!(", and {host}")),
    );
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
