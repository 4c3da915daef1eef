//! Git lets an agent switch to the target and commit there. This takes such commits off it again.

use super::git::Git;
use super::site::Site;
use crate::Result;
use crate::protocol::Handle;

/// How far back the logs of moves are compared.
const DEPTH: &str = "--max-count=200";

/// Each move of a ref, as `COMMIT REASON`. The newest is first.
fn moves(git: &Git, name: &str) -> Vec<String> {
    let log = git.text(&[
        "log",
        "--walk-reflogs",
        "--no-show-signature",
        DEPTH,
        "--format=%H %gs",
        name,
        "--",
    ]);
    log.unwrap_or_default().lines().map(Into::into).collect()
}

/// The commits stay in the agent's worktree, and so land with its task, through the check.
pub(super) fn undo(site: &Site) -> Result<()> {
    let (target, channel) = (&site.team.file.target, &site.team.channel);
    let (full, mut agents): (_, Vec<(&Handle, Git)>) = (target.full_name(), Vec::new());
    for handle in site.team.sessions.keys() {
        let Some(dir) = site.home.worktree(channel, handle.as_str())?.and_then(|it| it.git_dir)
        else {
            continue;
        };
        let git = site.git.clone().with("GIT_DIR", &dir);
        if std::fs::read_to_string(dir.join("HEAD"))
            .is_ok_and(|head| head.trim().strip_prefix("ref: ") == Some(&full))
        {
            git.run(&["update-ref", "--no-deref", "-m", "desk", "HEAD", "HEAD"])?;
        }
        agents.push((handle, git));
    }
    let history = moves(&site.git, &full);
    let is_ours =
        |entry: &String| entry.split(' ').nth(1).is_none_or(|reason| reason.starts_with("desk"));
    let Some(newest) = history.first().filter(|it| !is_ours(it)) else { return Ok(()) };
    // A move that is made from a worktree is in that worktree's log too, with the same reason.
    let mut logs = agents.iter().map(|(handle, git)| (handle, moves(git, "HEAD")));
    let Some((agent, own)) = logs.find(|(_, own)| own.contains(newest)) else { return Ok(()) };
    let Some(before) = history.iter().find(|entry| is_ours(entry) || !own.contains(entry)) else {
        return Ok(());
    };
    let [before, newest] =
        [before, newest].map(|entry| entry.split(' ').next().unwrap_or_default());
    if before == newest || super::target::Target::look(&site.git, target)?.is_checked_out() {
        return Ok(());
    }
    let kept = format!("refs/desk/{channel}/loose/{agent}-{}", newest.get(..10).unwrap_or(newest));
    site.git.run(&["update-ref", &kept, newest])?;
    site.git.run(&["update-ref", "-m", "desk", &full, before, newest])?;
    site.announce(&format!("`{agent}` has moved {target} itself, with no check, so desk has moved it back. Its commits are kept at `{kept}`."))
}
