//! Fetches the base's upstream, with the user's own credentials.

use std::time::Duration;

use crate::Result;
use crate::fs::signature::WatchedPaths;
use crate::protocol::team::Branch;
use crate::store::base::BaseSource;
use crate::work::TeamRepo;

const TIMEOUT: Duration = Duration::from_mins(5);

/// A branch of a remote.
struct Upstream {
    remote: String,
    /// Its full name in the remote.
    ref_name: String,
    /// The user's remote-tracking branch for it, which is empty if they have none.
    tracking_ref: String,
}

impl Upstream {
    fn of(repo: &TeamRepo, base: &Branch) -> Result<Option<Self>> {
        let settings = repo.git.settings()?;
        let Some(remote) = settings.get(&format!("branch.{base}.remote")) else {
            return Ok(None);
        };
        let Some(ref_name) = settings.get(&format!("branch.{base}.merge")) else {
            return Ok(None);
        };
        let arguments = ["for-each-ref", "--format=%(upstream)", &base.full_name()];
        Ok(Some(Self {
            remote: remote.to_owned(),
            ref_name: ref_name.to_owned(),
            tracking_ref: repo.git.text(&arguments)?,
        }))
    }

    fn name(&self) -> String {
        let branch = self.ref_name.trim_start_matches("refs/heads/");
        format!("{}/{branch}", self.remote)
    }

    fn fetch(&self, repo: &TeamRepo) -> Result<()> {
        let mut git = repo.git.clone().with_timeout(TIMEOUT);
        for (name, value) in &repo.sandbox()?.proxy_variables {
            git = git.with_env(&name.to_ascii_lowercase(), value);
        }
        let refspec = format!("+{}:{}", self.ref_name, repo.upstream_ref());
        git.run(&[
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-prune",
            "--no-recurse-submodules",
            "--no-write-fetch-head",
            "--no-write-commit-graph",
            "--refmap=",
            "--",
            &self.remote,
            &refspec,
        ])?;
        Ok(())
    }

    /// Takes over what the user has fetched themselves, if that is newer than what desk has.
    fn use_tracking_branch(&self, repo: &TeamRepo) -> Result<()> {
        if self.tracking_ref.is_empty() {
            return Ok(());
        }
        let Some(theirs) = repo.git.resolve(&self.tracking_ref)? else {
            return Ok(());
        };
        if let Some(own) = repo.git.resolve(&repo.upstream_ref())?
            && (own == theirs || !repo.git.is_ancestor(&own, &theirs)?)
        {
            return Ok(());
        }
        repo.set_own_ref(&repo.upstream_ref(), &theirs)
    }
}

/// Fetches, and records how that has gone. Returns the paths of which one changes when the user
/// fetches, pushes or chooses another upstream.
pub fn run(repo: &TeamRepo) -> Result<WatchedPaths> {
    let mut watched = WatchedPaths::default();
    let mut upstream = None;
    if let Some(base) = repo.team.base() {
        watched.add([repo.sandbox()?.git_dir.join("config")]);
        upstream = Upstream::of(repo, base)?;
    }
    note_upstream(repo, upstream.as_ref().map(Upstream::name))?;
    let Some(upstream) = upstream else {
        return Ok(watched);
    };

    if !upstream.tracking_ref.is_empty() {
        watched.add([repo.sandbox()?.git_dir.join(&upstream.tracking_ref)]);
    }
    let failure = upstream.fetch(repo).err().map(|error| error.message);
    // A fetch can take minutes, in which the team may have been purged.
    if repo.home.team(&repo.team.channel)?.is_none() {
        delete_own_ref(repo)?;
        return Ok(watched);
    }
    if failure.is_some() {
        upstream.use_tracking_branch(repo)?;
    }
    repo.home
        .change_base_record(&repo.team.channel, |record| record.fetch_failure = failure)?;
    Ok(watched)
}

/// Forgets what has come from another upstream, whose commits would seem to have been dropped.
fn note_upstream(repo: &TeamRepo, name: Option<String>) -> Result<()> {
    let channel = &repo.team.channel;
    if name.is_some() && repo.home.base_record(channel)?.upstream == name {
        return Ok(());
    }
    delete_own_ref(repo)?;
    repo.home.change_base_record(channel, |record| {
        record.upstream = name;
        record.fetch_failure = None;
        record.followed.remove(&BaseSource::Upstream);
    })
}

fn delete_own_ref(repo: &TeamRepo) -> Result<()> {
    let Some(commit) = repo.git.resolve(&repo.upstream_ref())? else {
        return Ok(());
    };
    repo.git.delete_refs(&[(repo.upstream_ref(), commit)])
}
