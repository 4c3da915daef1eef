//! Looks for what keeps messages from arriving, and says how to mend it.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde::Serialize;

use super::needs;
use super::queues::{self, Detail};
use crate::error::Kind;
use crate::ops::agent::providers;
use crate::ops::channel::list::ChannelSummary;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::team::sandbox;
use crate::platform::process;
use crate::protocol::inbox::InboxKind;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::{PauseCause, QueueState, QueueStatus};
use crate::protocol::text::shell_word;
use crate::protocol::{Pane, Session, SessionName, Via};
use crate::runtime::locked;
use crate::store::Ledger;
use crate::store::host::{foreign_lease, server_lock};
use crate::store::{Disk, Fleet, Home, Store};
use crate::terminal::tmux;
use crate::transport::{Obstacle, Registered, Transport};
use crate::work::{TeamRepo, footprint};
use crate::{Error, Result};

/// A program that is still starting after this long is probably waiting for the user.
const BOOT_SECONDS: i64 = 30;

/// The bits of a file's mode that let its group, or anyone, write to it.
const WRITABLE_BY_OTHERS: u32 = 0o022;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub subject: String,
    pub ok: bool,
    pub finding: String,
    pub fix: Option<String>,
}

/// Turns a finding into a check that has passed, and an error into one that has failed. The error's
/// hint becomes the fix.
pub fn check(subject: impl Into<String>, result: Result<String>) -> Check {
    let subject = subject.into();
    match result {
        Ok(finding) => Check {
            subject,
            ok: true,
            finding,
            fix: None,
        },
        Err(Error { message, hint, .. }) => {
            let fix = hint.or(Some("repair or remove the file that it names".into()));
            Check {
                subject,
                ok: false,
                finding: message,
                fix,
            }
        }
    }
}

pub struct Doctor;

impl Operation for Doctor {
    type Reply = Vec<Check>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let statuses = cx.server.statuses();
        let mut checks = crate::runtime::new()?.block_on(examine(cx, statuses));
        if let Ok(Some(fleet)) = Fleet::load(cx.home)
            && let Some(disk) = cx.store.disk()
        {
            let finding = fleet.examine(disk, cx.server.fleet_troubles());
            checks.push(check("fleet", finding));
        }
        Ok(checks)
    }
}

/// `statuses` is what the server answered.
async fn examine(cx: &Context<'_>, statuses: Result<Vec<QueueStatus>>) -> Vec<Check> {
    // Whatever damage the checks come upon as they read files is collected, and listed at the end.
    let damage = Arc::new(Mutex::new(Vec::new()));
    let reported = damage.clone();
    let home = &cx.home.with_reporter(Arc::new(move |error: &Error| {
        locked(&reported).push(check("files", Err(error.clone())));
    }));
    // The store is opened again on that home, so that its reports are collected too.
    let on_disk = Disk::new(home.clone());
    let store: &dyn Store = match cx.store.disk() {
        Some(_) => &on_disk,
        None => cx.store,
    };

    let mut checks = vec![
        check("home", examine_home_folder(home)),
        check("lease", examine_lease(home)),
        check("server", examine_server(home, &statuses)),
        check("tmux", tmux_version(home).await),
    ];
    checks.extend(provider_checks(home));
    for team in home.or_report(home.teams()).unwrap_or_default() {
        let subject = format!("sandbox #{}", team.channel);
        checks.push(check(subject, sandbox::examine(home, &team)));
        let subject = format!("disk #{}", team.channel);
        let repo = TeamRepo::new(home, &cx.parts.store, team);
        checks.push(check(subject, footprint::describe(&repo)));
    }

    let presence = Presence {
        queues: statuses.unwrap_or_else(|_| stored_queues(home, store)),
        ..Presence::default()
    };
    for name in session_names(home, store) {
        let finding = examine_session(home, &name, presence.queue(&name)).await;
        checks.push(check(format!("session {name}"), finding));
        if let Ok(Some(session)) = home.session(&name)
            && let Some(finding) = super::program_checks::examine(home, &session).await
        {
            checks.push(check(format!("program {name}"), finding));
        }
    }
    checks.extend(inbox_checks(home, store, &presence));

    let mut damage = std::mem::take(&mut *locked(&damage));
    damage.sort_by(|a, b| a.finding.cmp(&b.finding));
    damage.dedup_by(|a, b| a.finding == b.finding);
    checks.extend(damage);
    checks
}

/// The check for a machine that has only a token. `listed` is what its server answered.
pub fn reach(listed: Result<Vec<ChannelSummary>>) -> Result<String> {
    let channels = match listed {
        Ok(channels) => channels,
        Err(error) if error.hint.is_none() => return Err(error.hint("correct it")),
        Err(error) => return Err(error),
    };
    if channels.is_empty() {
        return Err(Error::refused("the token reaches no channel")
            .hint("on the host, add its member again: desk members add"));
    }
    let names: Vec<String> = channels
        .iter()
        .map(|summary| format!("#{}", summary.channel))
        .collect();
    Ok(format!("the token reaches {}", names.join(", ")))
}

fn examine_home_folder(home: &Home) -> Result<String> {
    let path = home.path();
    let shown = path.display();
    let found = match path.metadata() {
        Ok(found) if found.is_dir() => found,
        Err(_) if !path.is_symlink() => return Ok(format!("{shown} will be made on first use")),
        _ => {
            let problem = format!("{shown} is not a folder");
            return Err(Error::failed(problem).hint("set DESK_HOME to one"));
        }
    };

    let fix = format!("chmod 700 {}", shell_word(&path.to_string_lossy()));
    if !process::may_write(path) {
        return Err(Error::failed(format!("{shown} cannot be written")).hint(fix));
    }
    if found.permissions().mode() & WRITABLE_BY_OTHERS != 0 {
        let problem = format!("others can write to {shown}, and so run commands as you");
        return Err(Error::failed(problem).hint(fix));
    }
    Ok(shown.to_string())
}

fn examine_lease(home: &Home) -> Result<String> {
    foreign_lease::refuse_if_foreign(home)?;
    Ok("no other program holds it".into())
}

fn examine_server(home: &Home, statuses: &Result<Vec<QueueStatus>>) -> Result<String> {
    if let Some(server) = server_lock::live_server(home)? {
        server.require_awake()?;
        if let Err(error) = statuses {
            let fix = format!("kill {}; desk serve --detach", server.pid);
            return Err(Error::failed(error.message.clone()).hint(fix));
        }
        return Ok(format!("{}, process {}", server.url(), server.pid));
    }

    let sessions = home.sessions()?;
    if sessions
        .iter()
        .all(|session| matches!(session.via, Via::Acp(_)))
    {
        return Ok("not running; no terminal or command waits for it".into());
    }
    Err(Error::new(Kind::NoServer, "not running, so nobody is woken").hint("desk serve --detach"))
}

async fn tmux_version(home: &Home) -> Result<String> {
    let sessions = home.sessions().unwrap_or_default();
    let is_needed = sessions.iter().any(|session| session.via.pane().is_some());
    match tmux::version().await {
        Err(_) if !is_needed => Ok("not usable; only terminal sessions need it".into()),
        version => version,
    }
}

fn provider_checks(home: &Home) -> Vec<Check> {
    let offers = match providers::list(home) {
        Ok((offers, _)) => offers,
        Err(error) => return vec![check("providers", Err(error))],
    };
    if offers.is_empty() {
        return vec![check("providers", Ok("none; only ta needs one".into()))];
    }

    let mut checks = Vec::new();
    for offer in offers {
        let finding = match offer.problem {
            Some(why) => {
                Err(Error::failed(why).hint("install it, or change \"agents\" in settings.json"))
            }
            None => Ok(offer.command),
        };
        checks.push(check(format!("provider {}", offer.id), finding));
    }
    checks
}

/// The queues as the files have them. That no server runs has a check of its own, so a queue that
/// waits only for a server is left out.
fn stored_queues(home: &Home, store: &dyn Store) -> Vec<QueueStatus> {
    let queues = queues::stored_statuses(home, store, Detail::Summary);
    let mut queues = home.or_report(queues).unwrap_or_default();
    queues.retain(|queue| !queue.is_unserved);
    queues
}

/// The sessions that are registered, and those that a member names.
fn session_names(home: &Home, store: &dyn Store) -> BTreeSet<SessionName> {
    let mut names = BTreeSet::new();
    names.extend(home.or_report(home.session_names()).unwrap_or_default());
    for name in home.or_report(store.channels()).unwrap_or_default() {
        if let Some(channel) = home.or_report(store.channel(&name)) {
            names.extend(
                channel
                    .members
                    .into_iter()
                    .filter_map(|member| member.session),
            );
        }
    }
    names
}

/// Deliveries are left out, since each session has a check of its own.
fn inbox_checks(home: &Home, store: &dyn Store, presence: &Presence) -> Vec<Check> {
    let ledger = Ledger::open_or_empty(home);
    let lasting = needs::lasting(home, store, &ledger, presence);
    let mut items = home.or_report(lasting).unwrap_or_default();
    items.extend(home.or_report(ledger.alert_items()).unwrap_or_default());

    let mut checks = Vec::new();
    for item in items {
        if item.kind != InboxKind::Delivery {
            let problem = Error::failed(item.what()).hint(&item.command);
            checks.push(check(item.kind.to_string(), Err(problem)));
        }
    }
    checks
}

async fn examine_session(
    home: &Home,
    name: &SessionName,
    queue: Option<&QueueStatus>,
) -> Result<String> {
    let session = home.session(name)?;
    if let Some(session) = &session {
        require_runnable(home, session)?;
    }

    let (state, reason) = if let Some(queue) = queue
        && !needs_probe(queue)
    {
        (queue.state, queue.reason.clone())
    } else {
        match Registered::new(home.clone()).probe(name).await {
            Ok(()) => (QueueState::Ready, None),
            Err(Obstacle::InUse(reason)) => return Ok(format!("in use: {reason}")),
            Err(obstacle) => (obstacle.state(), Some(obstacle.reason().to_owned())),
        }
    };
    let finding = match reason {
        Some(reason) => format!("{state}: {reason}"),
        None => state.to_string(),
    };

    let pauses = queue.map_or(&[][..], |queue| &queue.pauses);
    if pauses
        .iter()
        .any(|pause| pause.cause == PauseCause::TeamDown)
    {
        return Err(Error::failed(finding).hint("in its repository: desk up"));
    }
    match fix_for(state, name, session.as_ref()) {
        Some(fix) => Err(Error::failed(finding).hint(fix)),
        None => Ok(finding),
    }
}

/// Fails if a headless agent has lost its provider, or if it or a command has lost its folder.
fn require_runnable(home: &Home, session: &Session) -> Result<()> {
    if let Via::Acp(agent) = &session.via {
        providers::require(home, &agent.provider)?;
    }
    if matches!(session.via, Via::Exec { .. } | Via::Acp(_)) && !session.dir.is_dir() {
        let problem = format!("its folder is gone: {}", session.dir.display());
        return Err(Error::failed(problem)
            .hint("restore it, or move the session: ta agent move, desk sessions add --dir"));
    }
    Ok(())
}

/// Whether the session itself must be probed, because its queue does not tell enough.
///
/// A ready queue only has nothing in its way, and the session may still be gone. A held queue may
/// be held by a dialog or by a draft, and only a probe tells them apart. A draft is no problem
/// unless a prompt has been turned away.
fn needs_probe(queue: &QueueStatus) -> bool {
    match queue.state {
        QueueState::Ready => true,
        QueueState::Held => queue.queued == 0 || queue.since.is_none(),
        _ => false,
    }
}

/// `None` if nothing is wrong.
fn fix_for(state: QueueState, name: &SessionName, session: Option<&Session>) -> Option<String> {
    let name = shell_word(name.as_str());
    let via = session.map(|session| &session.via);
    let pane = via.and_then(Via::pane);
    Some(match state {
        QueueState::Booting if pane.is_some_and(is_slow_to_start) => {
            "look at its pane, and answer what it asks".into()
        }
        QueueState::Held => match pane {
            Some(pane) => format!("see its pane: {}", pane.attach_command()),
            None => "see what waits: desk engine queue".into(),
        },
        QueueState::Paused => format!("desk engine resume {name}"),
        QueueState::Offline if matches!(via, Some(Via::Acp(_))) => {
            "start the server from a shell that has it: desk serve --stop; desk serve --detach"
                .into()
        }
        QueueState::Offline => format!(
            "start it again with desk run {name} -- PROGRAM, or take it out with desk members remove"
        ),
        QueueState::Retrying => format!("mend what fails, then: desk engine deliver {name}"),
        QueueState::SendFailed => format!(
            "if it did not arrive: desk engine revert {name}; else: desk engine drop {name} --seq N"
        ),
        QueueState::Stuck => format!(
            "if it did not arrive: desk engine revert {name}; else: desk engine idle {name}"
        ),
        _ => return None,
    })
}

fn is_slow_to_start(pane: &Pane) -> bool {
    pane.run
        .is_some_and(|run| run.at.duration_until(Timestamp::now()).as_secs() > BOOT_SECONDS)
}
