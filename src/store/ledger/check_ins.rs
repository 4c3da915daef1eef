//! Members that were woken and have said nothing, and the prompts that tell supervisors of them.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::params;

use super::columns::{Json, Micros};
use super::database::Ledger;
use super::enter::{EnteredMessage, Recipient};
use super::notes::DueNote;
use crate::Result;
use crate::fs::ids;
use crate::protocol::{Channel, ChannelName, Handle, Member, Place, SessionName, time};

const USUAL_MAX_IDLE: Duration = Duration::from_secs(180);

/// How long `supervisor` lets `member` be silent. `None` if it does not want to hear of it.
fn max_idle(supervisor: &Member, member: &Member) -> Option<Duration> {
    let length = member
        .max_idle
        .or(supervisor.max_idle)
        .unwrap_or(USUAL_MAX_IDLE);
    (supervisor.supervisor && supervisor.is_wakeable() && !length.is_zero()).then_some(length)
}

impl Ledger {
    /// A second wake-up in one round is the same silence, so that a supervisor's nudge brings no
    /// further check-in.
    pub(super) fn begin_silence(
        &self,
        session: &SessionName,
        channel: &ChannelName,
        place: &Place,
        at: Timestamp,
    ) -> Result<()> {
        self.run(
            "INSERT INTO silences (channel, member, wake, round, since)
             SELECT w.channel, member, w.id, w.round, ? FROM posts p JOIN wakes w ON w.post = p.id
             WHERE p.channel = ? AND p.message = ? AND p.file = ? AND session = ? AND is_watched
             ON CONFLICT DO UPDATE SET wake = excluded.wake, round = excluded.round,
                since = excluded.since, told = '[]', is_done = 0
             WHERE is_done AND round != excluded.round",
            params![Micros(at), channel, place.id, place.file, session],
        )
        .map(drop)
    }

    pub(super) fn end_silence(&self, channel: &ChannelName, member: &Handle) -> Result<()> {
        let sql = "DELETE FROM silences WHERE channel = ? AND member = ?";
        self.run(sql, params![channel, member]).map(drop)
    }

    /// The channels in which a check-in may become due.
    pub fn channels_with_silences(&self) -> Result<Vec<ChannelName>> {
        let rows = self.rows(
            "SELECT DISTINCT channel FROM silences WHERE NOT is_done",
            [],
        )?;
        Ok(rows.into_iter().map(|(channel,)| channel).collect())
    }

    /// Adds a note for each member that has been silent for too long, which wakes the supervisors.
    pub fn check_in(
        &self,
        channel: &Channel,
        now: Timestamp,
        is_excused: impl Fn(&SessionName) -> bool,
        is_headless: impl Fn(&Member) -> bool,
    ) -> Result<()> {
        let sql =
            "SELECT member, wake, since, told FROM silences WHERE channel = ? AND NOT is_done";
        let silences: Vec<(Handle, i64, Micros, Json<Vec<Handle>>)> =
            self.rows(sql, [&channel.name])?;
        for (handle, wake, Micros(since), Json(mut told)) in silences {
            let member = channel.member(&handle).filter(|member| !member.supervisor);
            let Some((member, session)) = member.and_then(|it| Some((it, it.wakes()?))) else {
                self.end_silence(&channel.name, &handle)?;
                continue;
            };
            let silent_for = Duration::try_from(now.duration_since(since)).unwrap_or_default();
            let untold = channel
                .members
                .iter()
                .filter(|other| !told.contains(&other.handle));
            let untold = untold.filter_map(|other| Some((other, max_idle(other, member)?)));
            let (due, later): (Vec<_>, Vec<_>) =
                untold.partition(|(_, limit)| silent_for >= *limit);
            if (due.is_empty() && !later.is_empty()) || is_excused(session) {
                continue;
            }
            let supervisors: Vec<&Member> =
                due.into_iter().map(|(supervisor, _)| supervisor).collect();
            told.extend(
                supervisors
                    .iter()
                    .map(|supervisor| supervisor.handle.clone()),
            );
            self.transaction(|| {
                let sql = "UPDATE silences SET told = ?, is_done = ? WHERE channel = ? AND member = ?";
                self.run(sql, params![Json(&told), later.is_empty(), channel.name, handle])?;
                let Some(cause) = self.cause_of_wake(wake)?.filter(|_| !supervisors.is_empty()) else {
                    return Ok(());
                };
                let text = format!(
                    "Check-in: @{handle} was woken {} ago, is not working, and has said nothing since.",
                    time::rough(silent_for)
                );
                let asked = self.wakes_where("w.id = ?", [wake])?.pop().map(|wake| wake.question);
                let note = DueNote::new(&channel.name, asked.as_ref(), text)?;
                let origin = EnteredMessage {
                    channel,
                    post: self.add_note_in(cause.round, &note)?,
                    asker: &(&Handle::desk()).into(),
body: "",
                    cause: self.under_present_allowance(cause)?,
                    is_opening: false,
                    is_limited: true,
                    now,
                };
                for member in &supervisors {
                    let answer = is_headless(member).then(ids::message_id).transpose()?;
                    self.hand_off(&origin, &Recipient { member, answer, held_by: None })?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
