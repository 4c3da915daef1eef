//! Git lets an agent move the target, with no check. This moves it back.

use super::git::Git;
use super::site::Site;
use super::target::Target;
use crate::protocol::Handle;
use crate::{Error, Result};

/// How far back the logs of moves are compared.
const DEPTH: &str = "--max-count=200";

/// The address that git is to record an agent's moves under.
fn signature(agent: &Handle) -> String {
    format!("{agent}@desk.invalid")
}

/// The variables that make git record it. No key is known for that address, so it signs no commit.
pub fn variables(agent: &Handle) -> [String; 2] {
    [
        format!("GIT_COMMITTER_EMAIL={}", signature(agent)),
        "GIT_CONFIG_PARAMETERS='commit.gpgSign=false'".into(),
    ]
}

/// One entry of a ref's log.
#[derive(PartialEq)]
struct Move {
    commit: String,
    mover: String,
    reason: String,
}

/// The newest is first.
fn moves(git: &Git, name: &str) -> Vec<Move> {
    let format = "--format=%H%x09%ge%x09%gs";
    let log =
        git.text(&["log", "--walk-reflogs", "--no-show-signature", DEPTH, format, name, "--"]);
    let parse = |line: &str| {
        let mut fields = line.splitn(3, '\t').map(String::from);
        Some(Move {
            commit: fields.next()?,
            mover: fields.next()?,
            reason: fields.next().unwrap_or_default(),
        })
    };
    log.unwrap_or_default().lines().filter_map(parse).collect()
}

/// Takes each agent's worktree off the target, and returns git as it is in each.
fn detach_agents(site: &Site) -> Result<Vec<(&Handle, Git)>> {
    let (full, mut agents) = (site.team.file.target.full_name(), Vec::new());
    for handle in site.team.sessions.keys() {
        let record = site.home.worktree(&site.team.channel, handle.as_str())?;
        let Some(dir) = record.and_then(|it| it.git_dir) else { continue };
        let git = site.git.clone().with("GIT_DIR", &dir);
        let head = std::fs::read_to_string(dir.join("HEAD")).unwrap_or_default();
        let is_on_it = match head.trim().strip_prefix("ref: ") {
            // Where refs are in a table, this file only says so.
            Some("refs/heads/.invalid") => {
                git.optional(&["symbolic-ref", "--quiet", "HEAD"])?.as_ref() == Some(&full)
            }
            branch => branch == Some(&full),
        };
        if is_on_it {
            git.run(&["update-ref", "--no-deref", "-m", "desk", "HEAD", "HEAD"])?;
        }
        agents.push((handle, git));
    }
    Ok(agents)
}

/// Which agent has made a move, if one has.
fn culprit<'a>(agents: &[(&'a Handle, Git)], entry: &Move) -> Option<&'a Handle> {
    let signed = agents.iter().find(|(handle, _)| signature(handle) == entry.mover);
    // A commit that is made in a worktree is in that worktree's log too, whoever has signed it.
    let logged = || agents.iter().find(|(_, git)| moves(git, "HEAD").contains(entry));
    let agent = || signed.or_else(logged).map(|(handle, _)| *handle);
    (!entry.reason.starts_with("desk")).then(agent).flatten()
}

/// The commits stay in the agent's worktree, and so land with its task, through the check.
pub(super) fn undo(site: &Site) -> Result<()> {
    let (target, channel) = (&site.team.file.target, &site.team.channel);
    let (full, agents) = (target.full_name(), detach_agents(site)?);
    let history = moves(&site.git, &full);
    let culprits = Vec::from_iter(history.iter().map_while(|entry| culprit(&agents, entry)));
    let Some((agent, Move { commit: newest, .. })) = culprits.first().zip(history.first()) else {
        return Ok(());
    };
    let Some(before) = site.git.resolve(&format!("{full}@{{{}}}", culprits.len())).ok().flatten()
    else {
        return Err(Error::failed(format!("`{agent}` has made {target} anew, with no check"))
            .hint(format!(
                "put it where it belongs: git branch -D {target}; git branch {target} COMMIT"
            )));
    };
    if before.as_str() == newest {
        return Ok(());
    }
    let kept = format!("refs/desk/{channel}/loose/{agent}-{}", newest.get(..10).unwrap_or(newest));
    site.git.run(&["update-ref", &kept, newest])?;

    site.git.run(&["update-ref", "-m", "desk", &full, before.as_str(), newest])?;
    // A commit that was made in the user's checkout may hold the user's own edits, which must stay.
    let has_committed =
        history.iter().take(culprits.len()).any(|it| it.reason.starts_with("commit"));
    let files = if has_committed { "-i" } else { "-u" };
    let left = Target::look(&site.git, target)?.checkout().and_then(|dir| {
        let undone = site.git.at(dir).run(&["read-tree", "-m", files, newest, before.as_str()]);
        (has_committed || undone.is_err())
            .then(|| format!(" Its changes are still in {}; see git status there.", dir.display()))
    });
    let left = left.unwrap_or_default();
    site.announce(&format!("`{agent}` has moved {target} itself, with no check, so desk has moved it back. Its commits are kept at `{kept}`.{left}"))
}
