//! Members that were woken and have said nothing, and the notes that tell supervisors of them.
//!
//! A *silence* begins when a supervised member is handed a message, and ends when the member posts.
//! Each supervisor has its own limit on a silence, and gets one *check-in* note when that limit is
//! reached. A silence is *done* once no supervisor is left to tell.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::columns::{Json, Micros};
use super::database::Ledger;
use super::hand_offs::{EnteredMessage, Recipient};
use super::notes::DueNote;
use crate::Result;
use crate::protocol::{Channel, ChannelName, Handle, Member, Place, SessionName, time};

const DEFAULT_MAX_IDLE: Duration = Duration::from_secs(180);

/// A member that has been woken, and has said nothing since.
struct SilentMember {
    handle: Handle,
    wake: i64,
    since: Timestamp,
    /// The supervisors that have been told of it.
    told: Vec<Handle>,
}

/// Reads the columns `member, wake, since, told`.
impl TryFrom<&Row<'_>> for SilentMember {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            handle: row.get(0)?,
            wake: row.get(1)?,
            since: row.get::<_, Micros>(2)?.0,
            told: row.get::<_, Json<_>>(3)?.0,
        })
    }
}

impl SilentMember {
    fn silent_for(&self, now: Timestamp) -> Duration {
        Duration::try_from(now.duration_since(self.since)).unwrap_or_default()
    }
}

/// The supervisors that want to hear of a silence, and have not been told yet.
#[derive(Default)]
struct UntoldSupervisors<'a> {
    /// Those for whom it has lasted too long.
    due: Vec<&'a Member>,
    /// Some other supervisor allows a longer silence.
    has_later: bool,
}

impl<'a> UntoldSupervisors<'a> {
    fn find(channel: &'a Channel, member: &Member, silent: &SilentMember, now: Timestamp) -> Self {
        let mut untold = Self::default();
        for other in &channel.members {
            if silent.told.contains(&other.handle) {
                continue;
            }
            match max_idle(other, member) {
                Some(limit) if silent.silent_for(now) >= limit => untold.due.push(other),
                Some(_) => untold.has_later = true,
                None => {}
            }
        }
        untold
    }
}

/// How long `supervisor` lets `member` be silent. `None` if it does not want to hear of it.
fn max_idle(supervisor: &Member, member: &Member) -> Option<Duration> {
    if !supervisor.supervisor || !supervisor.is_wakeable() {
        return None;
    }
    let limit = member
        .max_idle
        .or(supervisor.max_idle)
        .unwrap_or(DEFAULT_MAX_IDLE);
    (!limit.is_zero()).then_some(limit)
}

impl Ledger {
    /// Starts timing a member's silence, if a supervisor watches the wake that this message has
    /// made.
    ///
    /// An existing silence is replaced only if it is done and belongs to another round. So a
    /// supervisor's nudge, which is in the same round, brings no further check-in.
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
        )?;
        Ok(())
    }

    pub(super) fn end_silence(&self, channel: &ChannelName, member: &Handle) -> Result<()> {
        let sql = "DELETE FROM silences WHERE channel = ? AND member = ?";
        self.run(sql, params![channel, member])?;
        Ok(())
    }

    /// The channels in which a check-in may become due.
    pub fn channels_with_silences(&self) -> Result<Vec<ChannelName>> {
        let sql = "SELECT DISTINCT channel FROM silences WHERE NOT is_done";
        self.column(sql, [])
    }

    /// Adds a note for each member that has been silent for too long, which wakes the supervisors.
    /// A session for which `is_excused` is true, such as one that is at work, is skipped for now.
    pub fn check_in(
        &self,
        channel: &Channel,
        now: Timestamp,
        is_excused: impl Fn(&SessionName) -> bool,
        is_headless: impl Fn(&Member) -> bool,
    ) -> Result<()> {
        let sql =
            "SELECT member, wake, since, told FROM silences WHERE channel = ? AND NOT is_done";
        for silent in self.rows::<SilentMember>(sql, [&channel.name])? {
            let Some((member, session)) = supervised_member(channel, &silent.handle) else {
                self.end_silence(&channel.name, &silent.handle)?;
                continue;
            };
            let untold = UntoldSupervisors::find(channel, member, &silent, now);
            let is_too_early = untold.due.is_empty() && untold.has_later;
            if is_too_early || is_excused(session) {
                continue;
            }

            self.transaction(|| {
                self.mark_told(&channel.name, &silent, &untold)?;
                self.wake_supervisors(channel, &silent, &untold.due, now, &is_headless)
            })?;
        }
        Ok(())
    }

    fn mark_told(
        &self,
        channel: &ChannelName,
        silent: &SilentMember,
        untold: &UntoldSupervisors<'_>,
    ) -> Result<()> {
        let mut told = silent.told.clone();
        for supervisor in &untold.due {
            told.push(supervisor.handle.clone());
        }
        let is_done = !untold.has_later;
        let sql = "UPDATE silences SET told = ?, is_done = ? WHERE channel = ? AND member = ?";
        self.run(sql, params![Json(&told), is_done, channel, silent.handle])?;
        Ok(())
    }

    fn wake_supervisors(
        &self,
        channel: &Channel,
        silent: &SilentMember,
        supervisors: &[&Member],
        now: Timestamp,
        is_headless: impl Fn(&Member) -> bool,
    ) -> Result<()> {
        if supervisors.is_empty() {
            return Ok(());
        }
        let Some(cause) = self.cause_of_wake(silent.wake)? else {
            return Ok(());
        };

        let text = format!(
            "Check-in: @{} was woken {} ago, is not working, and has said nothing since.",
            silent.handle,
            time::rough(silent.silent_for(now))
        );
        let question = self.wake_by_id(silent.wake)?.map(|wake| wake.question);
        let note = DueNote::new(&channel.name, question.as_ref(), text)?;
        let message = EnteredMessage {
            channel,
            post: self.add_note_to_round(cause.round, &note)?,
            asker: &(&Handle::desk()).into(),
            body: "",
            cause: self.under_current_allowance(cause)?,
            is_opening: false,
            is_limited: true,
            now,
        };
        for supervisor in supervisors {
            let recipient = if is_headless(supervisor) {
                Recipient::of_job(supervisor)?
            } else {
                Recipient::of_notice(supervisor)
            };
            self.hand_off(&message, &recipient)?;
        }
        Ok(())
    }
}

/// The member with its session. `None` if it has left, cannot be woken, or is a supervisor itself.
fn supervised_member<'a>(
    channel: &'a Channel,
    handle: &Handle,
) -> Option<(&'a Member, &'a SessionName)> {
    let member = channel.member(handle)?;
    if member.supervisor {
        return None;
    }
    Some((member, member.wakes()?))
}
