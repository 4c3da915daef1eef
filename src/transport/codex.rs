//! Into Codex through its own queue, with no keystrokes: `codex queue` calls `thread/queue/add`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use super::screen::Scene;
use super::{Delivery, Obstacle, paste, tmux};
use crate::process::{Group, describe_exit, forget_identity, tail};
use crate::protocol::queue::Outcome;
use crate::protocol::{Binding, Codex, Pane, SessionName, ThreadId, text};
use crate::store::Home;
use crate::{Error, Result};

/// Has a file for each thread that is open.
const OPEN_THREADS: &str = "thread-writer-locks";

/// Codex shortens the id in its title, to a few more characters than this.
const SHOWN_ID_CHARS: usize = 24;

/// A thread takes nothing from the queue before its first prompt.
const FIRST_PROMPT: &str = "[desk] Messages from desk channels will arrive here. Say only: ready";

const VALUE_FLAGS: [&str; 21] = [
    "-c",
    "--config",
    "--enable",
    "--disable",
    "--remote",
    "--remote-auth-token-env",
    "--env",
    "-i",
    "--image",
    "-m",
    "--model",
    "--local-provider",
    "-p",
    "--profile",
    "-s",
    "--sandbox",
    "-C",
    "--cd",
    "--add-dir",
    "-a",
    "--ask-for-approval",
];

/// Codex as this process's environment has it.
pub fn locate(program: PathBuf, profile: Option<String>, binding: Binding) -> Result<Codex> {
    Ok(Codex {
        program,
        path: std::env::var("PATH").unwrap_or_default(),
        codex_home: own_home()?,
        profile,
        binding,
    })
}

fn own_home() -> Result<PathBuf> {
    let set = std::env::var_os("CODEX_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let home = set.or_else(|| Some(std::env::home_dir()?.join(".codex")));
    let home = home.and_then(|home| std::path::absolute(home).ok());
    home.ok_or_else(|| Error::refused("cannot find Codex's folder").hint("set CODEX_HOME"))
}

/// What a command line says: its profile, and whether it has a prompt or a subcommand.
pub fn read_arguments(arguments: &[OsString]) -> (Option<String>, bool) {
    let (mut profile, mut has_operand) = (None, false);
    let mut words = arguments.iter().map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = words.next() {
        let (flag, value) = match word.split_at_checked(2) {
            _ if VALUE_FLAGS.contains(&word.as_str()) => (word.as_str(), words.next()),
            Some(("--", _)) => {
                word.split_once('=').map_or((word.as_str(), None), |(f, v)| (f, Some(v.into())))
            }
            Some((short, value)) if short.starts_with('-') => (short, Some(value.into())),
            _ => ("", None),
        };
        has_operand |= flag.is_empty();
        profile = value.filter(|_| matches!(flag, "-p" | "--profile")).or(profile);
    }
    (profile, has_operand)
}

/// The folders that the user's settings open to the sandbox, which our override must keep.
fn writable_roots(profile: Option<&str>) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Sandbox {
        writable_roots: Option<Vec<PathBuf>>,
    }
    #[derive(Deserialize)]
    struct Config {
        sandbox_workspace_write: Option<Sandbox>,
    }
    let home = own_home()?;
    let read = |file: String| {
        let config: Config =
            toml::from_str(&text::decode(&fs::read(home.join(file)).ok()?).ok()?).ok()?;
        config.sandbox_workspace_write?.writable_roots
    };
    let mut files =
        profile.map(|name| format!("{name}.config.toml")).into_iter().chain(["config.toml".into()]);
    Ok(files.find_map(read).unwrap_or_default())
}

/// The arguments for one run. With overrides Codex keeps away from its shared daemon, whose
/// commands would all get the first terminal's environment.
pub fn arguments(
    home: &Home,
    session: &SessionName,
    path: &OsStr,
    given: Vec<OsString>,
) -> Result<Vec<OsString>> {
    let (profile, has_operand) = read_arguments(&given);
    // Not --add-dir, with which Codex refuses to start in a folder that is not trusted yet.
    let mut roots = writable_roots(profile.as_deref())?;
    roots.push(home.channels_path());
    let roots: Vec<_> = roots.iter().map(|root| root.to_string_lossy()).collect();
    let overrides = [
        ("tui.terminal_title", json!(["activity", "thread-id"])),
        ("sandbox_workspace_write.writable_roots", json!(roots)),
        // Its login shell would reset the path, on which desk must be.
        ("shell_environment_policy.set.PATH", json!(path.to_string_lossy())),
        ("shell_environment_policy.set.DESK_HOME", json!(home.path().to_string_lossy())),
        ("shell_environment_policy.set.DESK_SESSION_ID", json!(session)),
    ];
    let ours = overrides
        .into_iter()
        .flat_map(|(key, value)| ["-c".into(), format!("{key}={value}").into()]);
    let first = ["--".into(), FIRST_PROMPT.into()].into_iter().filter(|_| !has_operand);
    Ok(ours.chain(given).chain(first).collect())
}

fn open_threads(codex: &Codex) -> impl Iterator<Item = ThreadId> {
    let entries = fs::read_dir(codex.codex_home.join(OPEN_THREADS)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.strip_suffix(".lock")?.parse().ok())
}

/// The title follows `/new` and `/resume`.
async fn shown_thread(
    session: &SessionName,
    codex: &Codex,
    pane: &Pane,
) -> Result<ThreadId, Obstacle> {
    tmux::require_running(session, pane).await?;
    let screen = tmux::screen(pane).await;
    let screen = screen.ok_or_else(|| Obstacle::Held("its pane cannot be read".into()))?;
    // Codex would take each waiting notice as a turn of its own, and parks them all at an Esc.
    if screen.scene() == Scene::Dialog {
        return Err(Obstacle::Held(paste::DIALOG.into()));
    } else if screen.has_spinner() {
        return Err(Obstacle::Held("Codex takes it when its turn ends".into()));
    } else if screen.was_interrupted() {
        return Err(Obstacle::Held(
            "Codex was interrupted, and takes nothing before your next prompt".into(),
        ));
    }
    let is_shown = |id: &ThreadId| {
        id.as_str().get(..SHOWN_ID_CHARS).is_some_and(|start| screen.title.contains(start))
    };
    match open_threads(codex).find(is_shown) {
        // An overlay would hide that the last turn was interrupted.
        Some(_) if !screen.has_input() => Err(Obstacle::Held(paste::DIALOG.into())),
        thread => thread.ok_or_else(|| Obstacle::Booting("Codex shows no open thread yet".into())),
    }
}

pub async fn probe(session: &SessionName, codex: &Codex) -> Result<ThreadId, Obstacle> {
    match &codex.binding {
        Binding::Pane(pane) => shown_thread(session, codex, pane).await,
        Binding::Thread(id) => open_threads(codex)
            .find(|open| open == id)
            .ok_or_else(|| Obstacle::Offline(format!("Codex does not have the thread {id} open"))),
    }
}

pub async fn send(codex: &Codex, dir: &Path, delivery: &Delivery) -> Outcome {
    let thread = match probe(&delivery.session, codex).await {
        Ok(thread) => thread,
        Err(obstacle) => return obstacle.into(),
    };
    let mut command = Command::new(&codex.program);
    forget_identity(&mut command).env("CODEX_HOME", &codex.codex_home).env("PATH", &codex.path);
    command.args(["queue", "--thread", thread.as_str(), &format!("--message={}", delivery.prompt)]);
    command.args(codex.profile.iter().map(|profile| format!("--profile={profile}")));
    command.current_dir(if dir.is_dir() { dir } else { Path::new("/") });
    queue(&mut command).await.unwrap_or_else(|cause| {
        Outcome::Failed(format!("cannot run {}: {cause}", codex.program.display()))
    })
}

async fn queue(command: &mut Command) -> std::io::Result<Outcome> {
    let stderr = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr.try_clone()?);
    let mut group = Group::spawn(command)?;
    let (status, said) = (group.child.wait().await?, tail(&stderr, 0));
    // It may have started Codex's daemon, which is not ours to end.
    group.release();
    Ok(match status.code() {
        Some(0) => Outcome::Delivered,
        Some(_) if said.contains("no rollout found") => Outcome::Booting(
            "this Codex thread takes messages after its first prompt; type one".into(),
        ),
        Some(_) => Outcome::Failed(describe_exit("codex queue", status, &said)),
        None => Outcome::Unknown(describe_exit("codex queue", status, &said)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_and_prompts_are_found() {
        for (line, profile, has_operand) in [
            ("-m big --search", None, false),
            ("-p work", Some("work"), false),
            ("-pwork hello", Some("work"), true),
            ("resume --last --profile=work", Some("work"), true),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(read_arguments(&words), (profile.map(Into::into), has_operand), "{line}");
        }
    }
}
