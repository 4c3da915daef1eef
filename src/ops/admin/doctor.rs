//! Looks for what keeps messages from arriving, and says how to mend it.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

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
use crate::protocol::session::queue::{QueueState, QueueStatus};
use crate::protocol::text::shell_word;
use crate::protocol::{Session, SessionName, Via};
use crate::runtime::locked;
use crate::store::Ledger;
use crate::store::host::{foreign_lease, server_lock};
use crate::store::{Disk, Fleet, Home};
use crate::terminal::tmux;
use crate::transport::{Obstacle, Registered, Transport};
use crate::{Error, Result};

/// A program that is still starting after this long is waiting for something.
const BOOT_SECONDS: i64 = 30;

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub subject: String,
    pub ok: bool,
    pub finding: String,
    pub fix: Option<String>,
}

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

/// For a machine that has only a token. `listed` is what its server answered.
pub fn reach(listed: Result<Vec<ChannelSummary>>) -> Result<String> {
    let hinted = |error: Error| Error {
        hint: error.hint.or(Some("correct it".into())),
        ..error
    };
    let names: Vec<_> = listed
        .map_err(hinted)?
        .iter()
        .map(|it| format!("#{}", it.channel))
        .collect();
    if names.is_empty() {
        return Err(Error::refused("the token reaches no channel")
            .hint("on the host, add its member again: desk members add"));
    }
    Ok(format!("the token reaches {}", names.join(", ")))
}

fn folder(home: &Home) -> Result<String> {
    let path = home.path();
    let quoted = shell_word(&home.path().to_string_lossy());
    let shown = path.display();
    match path.metadata() {
        Err(_) if !path.is_symlink() => Ok(format!("{shown} will be made on first use")),
        Ok(found) if found.is_dir() && !process::may_write(path) => {
            Err(Error::failed(format!("{shown} cannot be written"))
                .hint(format!("chmod 700 {quoted}")))
        }
        Ok(found) if found.is_dir() && found.permissions().mode() & 0o022 != 0 => {
            Err(Error::failed(format!(
                "others can write to {shown}, and so run commands as you"
            ))
            .hint(format!("chmod 700 {quoted}")))
        }
        Ok(found) if found.is_dir() => Ok(shown.to_string()),
        _ => Err(Error::failed(format!("{shown} is not a folder")).hint("set DESK_HOME to one")),
    }
}

fn server(home: &Home, statuses: &Result<Vec<QueueStatus>>) -> Result<String> {
    match (server_lock::live_server(home)?, statuses) {
        (Some(server), Ok(_)) => Ok(format!("{}, process {}", server.url(), server.pid)),
        (Some(server), Err(error)) => Err(Error::failed(error.message.clone())
            .hint(format!("kill {}; desk serve --detach", server.pid))),
        (None, _)
            if home
                .sessions()?
                .iter()
                .all(|s| matches!(s.via, Via::Acp(_))) =>
        {
            Ok("not running; no terminal or command waits for it".into())
        }
        (None, _) => Err(
            Error::new(Kind::NoServer, "not running, so nobody is woken")
                .hint("desk serve --detach"),
        ),
    }
}

fn provider_checks(home: &Home) -> Vec<Check> {
    let offers = match providers::list(home) {
        Ok((offers, _)) if offers.is_empty() => {
            return vec![check("providers", Ok("none; only ta needs one".into()))];
        }
        Ok((offers, _)) => offers,
        Err(error) => return vec![check("providers", Err(error))],
    };
    let of = |offer: providers::Offer| {
        let broken =
            |why| Error::failed(why).hint("install it, or change \"agents\" in settings.json");
        check(
            format!("provider {}", offer.id),
            offer.problem.map(broken).map_or(Ok(offer.command), Err),
        )
    };
    offers.into_iter().map(of).collect()
}

async fn session(home: &Home, name: &SessionName, status: Option<&QueueStatus>) -> Result<String> {
    let registered = home.session(name)?;
    let word = shell_word(name.as_str());
    let agent = registered.clone().and_then(Session::into_agent);
    if let Some(named) = &agent {
        providers::require(home, &named.agent.provider)?;
    }
    if let Some(Session {
        dir,
        via: Via::Exec { .. } | Via::Acp(_),
        ..
    }) = &registered
        && !dir.is_dir()
    {
        return Err(
            Error::failed(format!("its folder is gone: {}", dir.display()))
                .hint("restore it, or move the session: ta agent move, desk sessions add --dir"),
        );
    }
    // Only a probe tells a dialog from a draft, which is no problem while nothing waits.
    let is_telling = |status: &&QueueStatus| {
        status.state != QueueState::Ready
            && (status.state != QueueState::Held || (status.queued > 0 && status.since.is_some()))
    };
    let (state, reason) = match status.filter(is_telling) {
        Some(status) => (status.state, status.reason.clone()),
        None => match Registered::new(home.clone()).probe(name).await {
            Ok(()) => (QueueState::Ready, None),
            Err(Obstacle::InUse(reason)) => return Ok(format!("in use: {reason}")),
            Err(obstacle) => (obstacle.state(), Some(obstacle.reason().to_owned())),
        },
    };
    let finding = reason
        .as_ref()
        .map_or(state.to_string(), |reason| format!("{state}: {reason}"));
    let run = registered
        .as_ref()
        .and_then(|session| session.via.pane()?.run);
    let is_overdue = run
        .is_some_and(|run| run.at.duration_until(jiff::Timestamp::now()).as_secs() > BOOT_SECONDS);
    let fix = match state {
        QueueState::Booting if is_overdue => "look at its pane, and answer what it asks".into(),
        QueueState::Held => match registered.as_ref().and_then(|session| session.via.pane()) {
            Some(pane) => format!("see its pane: {}", pane.attach_command()),
            None => "see what waits: desk engine queue".into(),
        },
        QueueState::Offline if agent.is_some() => {
            "start the server from a shell that has it: desk serve --stop; desk serve --detach"
                .into()
        }
        QueueState::Paused
            if reason.as_deref() == Some(crate::ops::session::stop::TEAM_IS_DOWN) =>
        {
            "in its repository: desk up".into()
        }
        QueueState::Paused => format!("desk engine resume {word}"),
        QueueState::Offline => format!(
            "start it again with desk run {word} -- PROGRAM, or take it out with desk members remove"
        ),
        QueueState::Retrying => format!("mend what fails, then: desk engine deliver {word}"),
        QueueState::SendFailed => format!(
            "if it did not arrive: desk engine revert {word}; else: desk engine drop {word} --seq N"
        ),
        QueueState::Stuck => format!(
            "if it did not arrive: desk engine revert {word}; else: desk engine idle {word}"
        ),
        _ => return Ok(finding),
    };
    Err(Error::failed(finding).hint(fix))
}

pub struct Doctor;

impl Operation for Doctor {
    type Reply = Vec<Check>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let statuses = cx.server.statuses();
        let mut checks = crate::runtime::new()?.block_on(examine(cx, statuses));
        if let (Ok(Some(fleet)), Some(disk)) = (Fleet::load(cx.home), cx.store.disk()) {
            checks.push(check(
                "fleet",
                fleet.examine(disk, cx.server.fleet_troubles()),
            ));
        }
        Ok(checks)
    }
}

/// `statuses` is what the server answered.
async fn examine(cx: &Context<'_>, statuses: Result<Vec<QueueStatus>>) -> Vec<Check> {
    let home = cx.home;
    let mut checks = vec![check("home", folder(home))];
    // Reading the files brings their damage to light.
    let damage = Arc::new(Mutex::new(Vec::new()));
    let reported = damage.clone();
    let home = &home.with_reporter(Arc::new(move |error: &Error| {
        locked(&reported).push(check("files", Err(error.clone())));
    }));
    checks.push(check(
        "lease",
        foreign_lease::refuse_if_foreign(home).map(|()| "no other program holds it".into()),
    ));
    checks.push(check("server", server(home, &statuses)));
    let needs_tmux = home
        .sessions()
        .unwrap_or_default()
        .iter()
        .any(|s| s.via.pane().is_some());
    let absent = |error| {
        if needs_tmux {
            Err(error)
        } else {
            Ok("not usable; only terminal sessions need it".into())
        }
    };
    checks.push(check("tmux", tmux::version().await.or_else(absent)));
    checks.extend(provider_checks(home));
    for team in home.or_report(home.teams()).unwrap_or_default() {
        checks.push(check(
            format!("sandbox #{}", team.channel),
            sandbox::examine(home, &team),
        ));
    }

    let on_disk = cx.store.disk().map(|_| Disk::new(home.clone()));
    let store = on_disk.as_ref().map_or(cx.store, |disk| disk);
    let mut names = home.or_report(home.session_names()).unwrap_or_default();
    for name in home.or_report(store.channels()).unwrap_or_default() {
        let members = home
            .or_report(store.channel(&name))
            .into_iter()
            .flat_map(|channel| channel.members);
        names.extend(members.filter_map(|member| member.session));
    }
    names.sort();
    names.dedup();
    let statuses = statuses.unwrap_or_else(|_| {
        let stored = home
            .or_report(queues::stored_statuses(home, store, Detail::Summary))
            .into_iter()
            .flatten();
        stored
            .filter(|status| status.state != QueueState::Offline)
            .collect()
    });
    for name in names {
        let status = statuses.iter().find(|status| status.session_id == name);
        checks.push(check(
            format!("session {name}"),
            session(home, &name, status).await,
        ));
    }
    let presence = Presence {
        queues: statuses,
        terminals: Vec::new(),
    };
    let ledger = Ledger::open_or_empty(home);
    let lasting = home
        .or_report(needs::lasting(home, store, &ledger, &presence))
        .unwrap_or_default();
    let alerts = home.or_report(ledger.alert_items()).unwrap_or_default();
    for item in lasting
        .iter()
        .chain(&alerts)
        .filter(|item| item.kind != InboxKind::Delivery)
    {
        checks.push(check(
            item.kind.to_string(),
            Err(Error::failed(item.what()).hint(&item.command)),
        ));
    }
    let mut damage = std::mem::take(&mut *locked(&damage));
    damage.sort_by(|a, b| a.finding.cmp(&b.finding));
    damage.dedup_by(|a, b| a.finding == b.finding);
    checks.extend(damage);
    checks
}
