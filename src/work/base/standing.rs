//! Says how the target stands to the base, for `desk status` and the inbox.

use serde::Serialize;

use super::merge::name_of;
use crate::Result;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::team::task::TaskState;
use crate::protocol::team::{Branch, Oid};
use crate::protocol::text;
use crate::store::Home;
use crate::store::base::{BaseRecord, BaseSource};
use crate::store::teams::TeamRecord;
use crate::work::TeamRepo;

/// The counts leave merges out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BaseStanding {
    pub base: Branch,
    /// How many of the team's commits the base lacks.
    pub ahead: usize,
    /// How many commits of the base the target lacks.
    pub behind: usize,
    /// How many commits of the base's upstream the target lacks.
    pub behind_upstream: usize,
    #[serde(skip)]
    is_base_gone: bool,
    #[serde(skip)]
    record: BaseRecord,
}

fn commits(count: usize) -> String {
    match count {
        1 => "1 commit".into(),
        _ => format!("{count} commits"),
    }
}

/// Counts the commits that `has` has, and none of `others`.
fn count(repo: &TeamRepo, has: &Oid, others: &[&Oid]) -> Result<usize> {
    if others.contains(&has) {
        return Ok(0);
    }
    let mut arguments = vec![
        "rev-list",
        "--count",
        "--no-merges",
        "--ignore-missing",
        has.as_str(),
        "--not",
    ];
    arguments.extend(others.iter().map(|other| other.as_str()));
    Ok(repo.git.text(&arguments)?.parse().unwrap_or_default())
}

impl BaseStanding {
    /// Returns `None` if the team follows no branch.
    pub fn of(repo: &TeamRepo) -> Result<Option<Self>> {
        let Some(base) = repo.team.base() else {
            return Ok(None);
        };
        let git = &repo.git;
        let tip = repo.tip()?;
        let base_tip = git.resolve(&base.full_name())?;
        let upstream = git.resolve(&repo.upstream_ref())?;
        let mut standing = Self {
            base: base.clone(),
            ahead: 0,
            behind: 0,
            behind_upstream: 0,
            is_base_gone: base_tip.is_none(),
            record: repo.home.base_record(&repo.team.channel)?,
        };

        // The record learns that its task has been cancelled only when a branch next moves.
        if let Some(id) = standing.record.task
            && repo.board()?.state(id).is_none_or(TaskState::is_finished)
        {
            standing.record.task = None;
        }
        if let Some(upstream) = &upstream {
            standing.behind_upstream = count(repo, upstream, &[&tip])?;
        }
        if let Some(base_tip) = &base_tip {
            standing.behind = count(repo, base_tip, &[&tip])?;
            if git.tree_of(base_tip)? != git.tree_of(&tip)? {
                let mut users = vec![base_tip];
                users.extend(&upstream);
                users.extend(standing.record.squashes.last().map(|squash| &squash.of));
                standing.ahead = count(repo, &tip, &users)?;
            }
        }
        Ok(Some(standing))
    }

    pub fn is_merging(&self) -> bool {
        self.record.queued.is_some()
    }

    pub fn is_held(&self) -> bool {
        self.record.hold.is_some()
    }

    /// Returns `None` if the target and the base are level, and nothing is wrong.
    pub fn describe(&self) -> Option<String> {
        let base = &self.base;
        let upstream = name_of(&self.record, BaseSource::Upstream);
        let mut parts = Vec::new();
        if self.is_base_gone {
            parts.push(format!(
                "its base, {base}, is gone, so set base in desk.toml"
            ));
        }
        if self.ahead > 0 {
            parts.push(format!("{} ahead of {base}", commits(self.ahead)));
        }
        if self.behind > 0 {
            parts.push(format!("{} behind {base}", commits(self.behind)));
        }
        if self.behind_upstream > 0 {
            parts.push(format!(
                "{} behind {upstream}",
                commits(self.behind_upstream)
            ));
        }
        if let Some(why) = &self.record.hold {
            parts.push(format!("the merge waits: {}", text::without_output(why)));
        } else if self.is_merging() {
            parts.push("a merge is being checked".into());
        } else if let Some(task) = self.record.task {
            parts.push(format!("{task} is to merge them"));
        }
        if self.record.fetch_failure.is_some() {
            parts.push(format!("{upstream} cannot be fetched"));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

/// What keeps a team that is up from following the user's commits. This runs no git.
pub fn inbox(home: &Home, team: &TeamRecord) -> Result<Vec<InboxItem>> {
    if team.up_since.is_none() {
        return Ok(Vec::new());
    }
    let record = home.base_record(&team.channel)?;
    let target = &team.file.target;
    let mut items = Vec::new();
    let mut add = |cause: &str, what: String| {
        let cause = format!("{cause} {}", team.channel);
        let mut item = InboxItem::new(InboxKind::Hold, cause, &what, "desk up".into());
        item.channel = Some(team.channel.clone());
        items.push(item);
    };

    if let Some(failure) = &record.fetch_failure {
        let upstream = name_of(&record, BaseSource::Upstream);
        add(
            "fetch",
            format!(
                "desk cannot fetch {upstream}, so the team goes on without its new commits: {failure}"
            ),
        );
    }
    if let Some(why) = &record.hold {
        let source = record.queued.as_ref().map(|queued| queued.source);
        let source = name_of(&record, source.unwrap_or(BaseSource::Branch));
        let why = text::without_output(why);
        add(
            "merge",
            format!("{source} cannot be merged into {target} for now: {why}"),
        );
    }
    Ok(items)
}
