//! The chores on a member's worktree. Each keeps what is in the folder before it changes anything.

use super::clashes;
use super::site::Site;
use super::worktree::{CHECK, Worktree};
use crate::Result;
use crate::board::{Finding, Task};
use crate::protocol::task::{TaskId, TaskState};
use crate::protocol::team::Oid;
use crate::protocol::{Handle, text};
use crate::store::teams::Holding;

impl Worktree<'_> {
    /// Takes a snapshot if anything has changed, and returns it.
    fn snapshot(&mut self) -> Result<Option<Oid>> {
        let (now, git) = (self.capture()?, self.repository.clone());
        let Holding { work, saved, .. } = self.record.holding.clone();
        let is_bare = || -> Result<bool> {
            Ok(git.tree_of(&now.1)? == now.0 && git.is_ancestor(&now.1, &self.site.tip()?)?)
        };
        if saved.as_ref() == Some(&now) || (work.is_none() && is_bare() == Ok(true)) {
            return Ok(None);
        }
        let channel = &self.site.team.channel;
        let name = work.clone().unwrap_or_else(|| {
            format!(
                "refs/desk/{channel}/loose/{}-{}",
                self.name,
                jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%3f")
            )
        });
        let commit = self.keep(&now, &name)?;
        if work.is_none() {
            let note = format!(
                "The worktree of `{}` has edits that belong to no task, and so will not land. They are kept at `{name}`.",
                self.name
            );
            self.site.home.or_report(self.site.announce(&note));
        }
        (self.record.holding.work, self.record.holding.saved) = (Some(name), Some(now));
        self.save().map(|()| Some(commit))
    }

    /// Whether a commit changes nothing since it has left the target.
    fn is_empty(&self, commit: &Oid) -> Result<bool> {
        let base =
            self.repository.text(&["merge-base", commit.as_str(), self.site.tip()?.as_str()])?;
        Ok(self.repository.tree_of(&base.parse()?)? == self.repository.tree_of(commit)?)
    }

    /// Takes a snapshot. Returns the ref of any work that has not landed, which its task's thread names.
    pub fn put_away(&mut self) -> Result<Option<String>> {
        self.snapshot()?;
        let (site, Holding { task, work, .. }) = (self.site, &self.record.holding);
        let Some(name) = work else { return Ok(None) };
        let Some(kept) = self.repository.resolve(name)? else { return Ok(None) };
        let task = task.and_then(|id| site.board().ok()?.task(id).ok());
        match task {
            _ if self.is_empty(&kept) == Ok(true) => return Ok(None),
            Some(task)
                if task.state == TaskState::Done && task.snapshot.as_ref() == Some(&kept) =>
            {
                return Ok(None);
            }
            // Work that is on its way to the target needs no note.
            Some(task)
                if task
                    .snapshot
                    .as_ref()
                    .map_or(task.state != TaskState::Landing, |it| *it != kept) =>
            {
                let late = if task.state == TaskState::Done {
                    ", as far as it has not landed,"
                } else {
                    ""
                };
                let text = format!(
                    "The work of `{}` on {}{late} is kept at `{name}`.",
                    self.name, task.id
                );
                site.record(&task, Finding::Noted(text))?;
            }
            _ => {}
        }
        Ok(Some(name.clone()))
    }

    /// From here on, no edit in it is its task's.
    fn retire(&mut self) -> Result<()> {
        self.put_away()?;
        let saved = self.record.holding.saved.clone();
        if let Some((_, head)) = &saved {
            self.leave_branch(head)?;
        }
        self.record.holding = Holding { saved, ..Holding::default() };
        self.save()
    }
}

/// The worktrees whose edits are work on this task.
fn holders(site: &Site, task: &Task) -> Result<Vec<String>> {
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
pub fn is_ready(site: &Site, member: &Handle, task: &Task) -> bool {
    let record = site.home.worktree(&site.team.channel, member.as_str()).ok().flatten();
    record.is_some_and(|it| {
        it.holding.purpose == task.purpose()
            && Worktree::is_whole(&it, &site.team.worktree(member.as_str()))
    })
}

/// Gives a member's worktree the target's tip, with the work that has been done on the task so far.
pub fn prepare(
    site: &Site,
    member: &Handle,
    task: &Task,
    is_wanted: &dyn Fn() -> bool,
) -> Result<()> {
    let (channel, is_work) = (&site.team.channel, task.state == TaskState::Working);
    let own = task.work_ref(channel);
    for name in holders(site, task)?.iter().filter(|name| is_work && *name != member.as_str()) {
        let former =
            Worktree::find(site, name)?.filter(|it| it.record.holding.work.as_ref() == Some(&own));
        former.map_or(Ok(()), |mut it| it.retire())?;
    }
    let mut worktree = Worktree::open(site, member.as_str(), &site.tip()?)?;
    if worktree.record.holding.purpose == task.purpose()
        || !site.board()?.task(task.id)?.stands_as(task)
    {
        return Ok(());
    }
    match worktree.record.holding.work.as_ref() == Some(&own) {
        true => drop(worktree.snapshot()?),
        false => drop(worktree.put_away()?),
    }
    let (git, tip, before) = (worktree.repository.clone(), site.tip()?, &worktree.record.holding);
    // A member that takes a task itself may have begun on it already.
    let loose = before.work.as_ref().filter(|_| before.task.is_none() && task.cue.is_none());
    let earlier = match is_work {
        true => git
            .resolve(&own)?
            .map_or_else(|| loose.map_or(Ok(None), |it| git.resolve(it)), |it| Ok(Some(it)))?,
        false => task.snapshot.clone(),
    };
    let merge = earlier.map(|earlier| git.merge(&tip, &earlier)).transpose()?;
    let tree = merge.as_ref().map_or(tip.clone(), |merge| merge.tree.clone());
    worktree.reset(
        &tip,
        &tree,
        is_work.then(|| format!("refs/heads/desk/{channel}/{}", task.id)),
    )?;
    let is_resumed = merge.is_some() && tree != git.tree_of(&tip)?;
    let saved = (git.tree_of(&tree)?, tip);
    let failure = worktree.set_up(&tree, is_wanted)?.map(|run| run.report());
    if is_work && merge.is_some() {
        // The task's ref must now stand on the new tip, or the same conflict would be found again.
        worktree.keep(&saved, &own)?;
    }
    worktree.record.holding = Holding {
        purpose: task.purpose(),
        task: is_work.then_some(task.id),
        work: is_work.then_some(own),
        saved: Some(saved),
        is_resumed,
        conflicts: merge.and_then(|merge| merge.conflicts).unwrap_or_default(),
        setup_failure: failure.clone(),
    };
    if let Some(report) = failure {
        site.record(
            task,
            Finding::Noted(format!(
                "The set-up has failed in the worktree of `{member}`. {report}"
            )),
        )?;
    }
    worktree.save()?;
    if task.hold.is_some() { site.record(task, Finding::Held(None)) } else { Ok(()) }
}

/// Takes a snapshot, and tells of any conflict that the new edits have.
pub fn save(site: &Site, member: &Handle) -> Result<()> {
    let Some(mut worktree) = Worktree::find(site, member.as_str())? else { return Ok(()) };
    let saved = worktree.snapshot()?.zip(worktree.record.holding.task);
    drop(worktree);
    saved.map_or(Ok(()), |(snapshot, id)| clashes::look(site, id, &snapshot))
}

/// Keeps what a worktree has of a task that its member no longer holds.
pub fn retire(site: &Site, member: &Handle, id: TaskId) -> Result<()> {
    let worktree = Worktree::find(site, member.as_str())?;
    worktree.filter(|it| it.record.holding.task == Some(id)).map_or(Ok(()), |mut it| it.retire())
}

/// Takes the snapshot of a finished task that is to land.
pub fn pin(site: &Site, task: &Task) -> Result<()> {
    let own = task.work_ref(&site.team.channel);
    for name in holders(site, task)? {
        let holder =
            Worktree::find(site, &name)?.filter(|it| it.record.holding.work.as_ref() == Some(&own));
        holder.map(|mut it| it.snapshot()).transpose()?;
    }
    let finding = site
        .git
        .resolve(&own)?
        .map_or_else(|| Finding::Faulty(unchanged(site, task)), Finding::Pinned);
    site.record(task, finding)
}

/// Why a task with an empty diff goes back.
pub(super) fn unchanged(site: &Site, task: &Task) -> String {
    let dir = site.team.worktree(task.holder.as_ref().map_or("", Handle::as_str));
    format!(
        "It changes no file that git tracks or would add, so there is nothing to land. Its worktree is {}. If it needs no change, use block to say so.",
        text::shell_word(&dir.to_string_lossy())
    )
}

/// Moves a worktree that has no task and no edits to the target's tip.
pub fn follow(site: &Site, member: &Handle) -> Result<()> {
    let (Some(mut worktree), tip) = (Worktree::find(site, member.as_str())?, site.tip()?) else {
        return Ok(());
    };
    if worktree.record.holding.saved.as_ref().is_some_and(|(_, head)| *head == tip) {
        return Ok(());
    }
    worktree.snapshot()?;
    if worktree.record.holding.work.is_none() {
        worktree.reset(&tip, &tip, None)?;
        worktree.record.holding.saved = Some((site.git.tree_of(&tip)?, tip));
    }
    worktree.save()
}

/// The members that have a worktree.
pub fn members(site: &Site) -> Result<Vec<Handle>> {
    let names = site.home.worktree_names(&site.team.channel)?;
    Ok(names.iter().filter(|name| *name != CHECK).filter_map(|name| name.parse().ok()).collect())
}
