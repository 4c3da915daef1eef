//! The rows of `desk status` for a team's check and its target.

use jiff::Timestamp;

use super::{Condition, SessionKind, StatusRow};
use crate::Result;
use crate::ops::context::Context;
use crate::protocol::session::presence::MemberState;
use crate::store::teams::TeamRecord;
use crate::work::base::standing::BaseStanding;
use crate::work::{CHECK, TeamRepo};

pub(super) fn of(cx: &Context<'_>, team: TeamRecord) -> Vec<StatusRow> {
    let mut rows = Vec::new();
    rows.extend(cx.home.or_report(flaky_check_row(cx, &team)).flatten());
    // A repository that is gone is told of by its tasks, and by the doctor.
    if team.repository.is_dir() {
        let repo = TeamRepo::new(cx.home, &cx.parts.store, team);
        rows.extend(cx.home.or_report(target_row(&repo)).flatten());
    }
    rows
}

/// Nothing is at work or held while the team is down.
fn condition(team: &TeamRecord, state_if_up: MemberState, on: String) -> Condition {
    let state = match team.up_since {
        Some(_) => state_if_up,
        None => MemberState::Idle,
    };
    Condition {
        state,
        on: Some(on),
        channel: Some(team.channel.clone()),
        since: None,
    }
}

fn target_row(repo: &TeamRepo) -> Result<Option<StatusRow>> {
    let Some(standing) = BaseStanding::of(repo)? else {
        return Ok(None);
    };
    let Some(on) = standing.describe() else {
        return Ok(None);
    };
    let state = if standing.is_held() {
        MemberState::Held
    } else if standing.is_merging() {
        MemberState::Working
    } else {
        MemberState::Idle
    };
    let name = repo.team.file.target.to_string();
    let mut row = StatusRow::new(name, SessionKind::Target, condition(&repo.team, state, on));
    row.standing = Some(standing);
    Ok(Some(row))
}

fn flaky_check_row(cx: &Context<'_>, team: &TeamRecord) -> Result<Option<StatusRow>> {
    let queue = cx
        .ledger_or_empty()
        .landing_queue(&team.channel, &team.file.target)?;
    let flakes = queue.recent_flakes(Timestamp::now());
    let on = match flakes {
        0 => return Ok(None),
        1 => "1 flake in the last 7 days".to_owned(),
        _ => format!("{flakes} flakes in the last 7 days"),
    };
    let state = if queue.is_checking() {
        MemberState::Working
    } else {
        MemberState::Idle
    };
    let mut row = StatusRow::new(CHECK.into(), SessionKind::Check, condition(team, state, on));
    row.flakes = Some(flakes);
    Ok(Some(row))
}
