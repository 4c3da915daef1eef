//! The chores on a member's worktree. Each keeps what is in the folder before it changes anything.

use super::shell::Hosts;
use super::team_repo::TeamRepo;
use super::worktree::Worktree;
use super::{clashes, git};
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Handle, text};
use crate::store::approvals::Approval;
use crate::store::teams::Holding;

impl Worktree<'_> {
    /// From here on, no edit in it is its task's.
    fn retire(&mut self) -> Result<()> {
        self.end_processes()?;
        self.put_away()?;
        self.detach_head()?;
        let saved = self.record.holding.saved.clone();
        self.record.holding = Holding {
            saved,
            ..Holding::default()
        };
        self.save()
    }

    /// Gives it `tree` on top of `tip`, after a snapshot. Nothing else that git would add is left in it.
    fn start_afresh(&mut self, tip: &Oid, tree: &Oid, branch: Option<String>) -> Result<()> {
        self.move_nested_out()?;
        let index = self.switch_files(tree)?;
        self.stand_on(index, tip, branch.clone())?;
        self.record.holding.saved = Some((self.repository.tree_of(tree)?, tip.clone()));
        // These were written just now, or only the last task's `.gitignore` has hidden them.
        if !self
            .git()?
            .run(&["ls-files", "--others", "--exclude-standard"])?
            .is_empty()
        {
            self.snapshot()?;
            self.move_nested_out()?;
            let index = self.switch_files(tree)?;
            self.stand_on(index, tip, branch)?;
        }
        Ok(())
    }
}

/// The worktrees whose edits are work on this task.
fn holders(site: &TeamRepo, task: &Task) -> Result<Vec<String>> {
    let channel = &site.team.channel;
    let mut names = site.home.worktree_names(channel)?;
    let work = Some(task.work_ref(channel));
    names.retain(|name| {
        site.home
            .worktree(channel, name)
            .is_ok_and(|it| it.is_some_and(|it| it.holding.work == work))
    });
    Ok(names)
}

/// Whether a member's worktree is ready for its work on a task, or for its review of it.
pub fn is_ready(site: &TeamRepo, member: &Handle, task: &Task) -> bool {
    holding(site, member).is_some_and(|it| it.purpose == task.purpose())
}

/// Whether the edits in a member's worktree count as work on this task.
pub fn holds(site: &TeamRepo, member: &Handle, task: &Task) -> bool {
    holding(site, member).is_some_and(|it| it.work == Some(task.work_ref(&site.team.channel)))
}

/// What a member's worktree holds, if it is there and whole.
fn holding(site: &TeamRepo, member: &Handle) -> Option<Holding> {
    let record = site
        .home
        .worktree(&site.team.channel, member.as_str())
        .ok()??;
    let is_whole = Worktree::is_whole(&record, &site.team.worktree(member.as_str()));
    (is_whole && site.team.repository.is_dir()).then_some(record.holding)
}

/// Gives a member's worktree the target's tip, with the work that has been done on the task so far.
pub fn prepare(
    site: &TeamRepo,
    member: &Handle,
    task: &Task,
    is_wanted: &dyn Fn() -> bool,
) -> Result<()> {
    let channel = &site.team.channel;
    let is_work = task.state == TaskState::Working;
    let own = task.work_ref(channel);
    for name in holders(site, task)?
        .iter()
        .filter(|name| is_work && *name != member.as_str())
    {
        let former =
            Worktree::find(site, name)?.filter(|it| it.record.holding.work.as_ref() == Some(&own));
        former.map_or(Ok(()), |mut it| it.retire())?;
    }
    let mut worktree = Worktree::open(site, member.as_str(), &site.tip()?)?;
    if worktree.record.holding.purpose == task.purpose()
        || !site.board()?.task(task.id)?.is_unchanged_from(task)
    {
        return Ok(());
    }
    // A member that has taken the task itself is waiting for this in a command of its own.
    if task.prompt.is_some() {
        worktree.end_processes()?;
    }
    let is_same_task = worktree.record.holding.work.as_ref() == Some(&own) && is_work;
    if is_same_task {
        drop(worktree.snapshot()?)
    } else {
        drop(worktree.put_away()?)
    }
    let git = worktree.repository.clone();
    let tip = site.tip()?;
    let earlier = if is_work {
        git.resolve(&own)?
    } else {
        task.snapshot.clone()
    };
    let merge = match &earlier {
        Some(earlier) => Some(git.merge(&tip, earlier)?),
        // A member that takes a task itself may have begun on it already.
        None if task.prompt.is_none() => worktree.loose_edits(&tip)?,
        None => None,
    };
    let bare = git.tree_of(&tip)?;
    let (tree, mut conflicts) = merge.map_or((bare.clone(), None), |it| (it.tree, it.conflicts));
    let branch = is_work.then(|| format!("refs/heads/desk/{channel}/{}", task.id));
    if is_same_task {
        let index = worktree.switch_files(&tree)?;
        worktree.stand_on(index, &tip, branch.clone())?;
    } else {
        worktree.start_afresh(&tip, &tree, branch.clone())?;
    }
    if let Some((files, earlier)) = conflicts.as_mut().zip(earlier.as_ref()).filter(|_| is_work) {
        let sides = worktree.write_sides(task.id, earlier, files)?;
        if !sides.is_empty() {
            let adding = ["update-index", "--add", "--"];
            let adding = Vec::from_iter(adding.into_iter().chain(sides.iter().map(String::as_str)));
            worktree.git()?.run(&adding)?;
            worktree.renew_own_git(&tip, branch.as_deref(), &worktree.files.index_path())?;
        }
        files.extend(sides);
    }
    let saved = (
        if conflicts.is_some() {
            worktree.capture()?.0
        } else {
            tree.clone()
        },
        tip,
    );
    if is_work && (earlier.is_some() || tree != bare) {
        // The task's ref must now stand on the new tip, or the same conflict would be found again.
        worktree.keep(&saved, &own)?;
    }
    worktree.record.holding = Holding {
        task: is_work.then_some(task.id),
        work: is_work.then_some(own),
        saved: Some(saved),
        is_resumed: tree != bare,
        conflicts: conflicts.unwrap_or_default(),
        ..Holding::default()
    };
    worktree.save()?;
    let failure = worktree
        .set_up(&tree, Hosts::Known, is_wanted)?
        .map(|run| run.report());
    if let Some(report) = &failure {
        site.record(
            task,
            LandingOutcome::Noted(format!(
                "The set-up has failed in the worktree of `{member}`. {report}"
            )),
        )?;
    }
    (
        worktree.record.holding.purpose,
        worktree.record.holding.setup_failure,
    ) = (task.purpose(), failure);
    worktree.save()?;
    if task.hold.is_some() {
        site.record(task, LandingOutcome::HoldEnded)
    } else {
        Ok(())
    }
}

/// Takes a snapshot, and tells of any conflict that the new edits have.
pub fn save(site: &TeamRepo, member: &Handle) -> Result<()> {
    let Some(mut worktree) = Worktree::find(site, member.as_str())? else {
        return Ok(());
    };
    let saved = worktree.snapshot()?.zip(worktree.record.holding.task);
    drop(worktree);
    saved.map_or(Ok(()), |(snapshot, id)| clashes::look(site, id, &snapshot))
}

/// Keeps what a worktree has of a task that its member no longer holds.
pub fn retire(site: &TeamRepo, member: &Handle, id: TaskId) -> Result<()> {
    let worktree = Worktree::find(site, member.as_str())?;
    worktree
        .filter(|it| it.record.holding.task == Some(id))
        .map_or(Ok(()), |mut it| it.retire())
}

/// Takes the snapshot of a finished task that is to land.
pub fn pin(site: &TeamRepo, task: &Task) -> Result<()> {
    let own = task.work_ref(&site.team.channel);
    for name in holders(site, task)? {
        let Some(mut worktree) = Worktree::find(site, &name)? else {
            // If the repository is gone too, this fails. Either way, an older snapshot must not land.
            site.tip()?;
            let why = "Its worktree was gone before its work was kept. It is made again, from the last snapshot.";
            return site.record(task, LandingOutcome::Returned(why.into()));
        };
        if worktree.record.holding.work.as_ref() == Some(&own) {
            worktree.snapshot()?;
        }
        if !worktree.nested.is_empty() {
            let files = git::list(&worktree.nested);
            let why = format!(
                "{files} is a git repository of its own, whose files would not land. Remove it or its `.git`, and use done again."
            );
            return site.record(task, LandingOutcome::Faulty(why));
        }
        if !worktree.exposed_copies.is_empty() {
            let files = git::list(&worktree.exposed_copies);
            let why = format!(
                "It adds a copy of a private file, {files}. Have git ignore that again, and unstage it, and use done again."
            );
            return site.record(task, LandingOutcome::Faulty(why));
        }
    }
    let Some(snapshot) = site.git.resolve(&own)? else {
        return site.record(task, LandingOutcome::Faulty(unchanged(site, task)));
    };
    let claim = task.taken.clone().map(Approval::Claim);
    if claim.is_some() && site.home.approval(&site.team.channel, task)? == claim {
        site.home.save_approval(
            &site.team.channel,
            task,
            &Approval::Snapshot(snapshot.clone()),
        )?;
    }
    site.record(task, LandingOutcome::Pinned(snapshot))
}

/// Why a task with an empty diff goes back.
pub(super) fn unchanged(site: &TeamRepo, task: &Task) -> String {
    let dir = site
        .team
        .worktree(task.holder.as_ref().map_or("", Handle::as_str));
    format!(
        "It changes no file that git tracks or would add, so there is nothing to land. Its worktree is {}. If it needs no change, use block to say so. Its author can then allow that: desk tasks set {} --no-code --reopen",
        text::shell_word(&dir.to_string_lossy()),
        task.id
    )
}

/// Moves a worktree that has no task to the target's tip, with its edits. It stays if they conflict.
pub fn follow(site: &TeamRepo, member: &Handle) -> Result<()> {
    let (Some(mut worktree), tip) = (Worktree::find(site, member.as_str())?, site.tip()?) else {
        return Ok(());
    };
    if worktree
        .record
        .holding
        .saved
        .as_ref()
        .is_some_and(|(_, head)| *head == tip)
    {
        return Ok(());
    }
    worktree.snapshot()?;
    let (Holding { task, work, .. }, bare) =
        (worktree.record.holding.clone(), site.git.tree_of(&tip)?);
    let tree = match worktree.loose_edits(&tip)? {
        None if work.is_none() && task.is_none() => bare.clone(),
        Some(git::Merge {
            tree,
            conflicts: None,
        }) => tree,
        _ => return Ok(()),
    };
    let index = worktree.switch_files(&tree)?;
    worktree.stand_on(index, &tip, None)?;
    worktree.record.holding = Holding {
        work,
        origin: Some(bare),
        saved: Some((tree, tip)),
        ..Holding::default()
    };
    worktree.save()
}

/// The members that have a worktree.
pub fn members(site: &TeamRepo) -> Result<Vec<Handle>> {
    let names = site.home.worktree_names(&site.team.channel)?;
    Ok(names
        .iter()
        .filter(|name| !name.starts_with('_'))
        .filter_map(|name| name.parse().ok())
        .collect())
}
