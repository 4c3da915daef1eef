//! How far a link has got in its channel's stream. This is saved as `progress.json`.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::roster::RosterPatch;
use crate::protocol::Place;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LinkProgress {
    /// The stream position of the last batch that has been applied.
    pub position: u64,
    /// The position and id of the last batch that we sent or saw. If that batch is gone, the broker
    /// has lost data.
    #[serde(rename = "witness")]
    pub newest_batch: Option<(u64, String)>,
    /// When the last batch that we applied was stored, in nanoseconds by the broker's clock.
    pub seen_until: i64,
    /// The value of `seen_until` when the broker last lost data. The link then reads the stream
    /// from its start again. Batches up to this time are already in our files, and applying them
    /// again could undo later edits, so only their roster patches are counted.
    pub outdated_until: i64,
    /// The last edits and deletes, newest first, each with its batch's position and id. If the
    /// broker loses one of those batches, the change is sent again.
    pub revised: VecDeque<(Place, u64, String)>,
    /// The position at which the stream ended when we joined. Messages up to there wake nobody.
    /// It is `None` until the link has joined.
    pub history_until: Option<u64>,
    /// Whether our own history has been published to the stream.
    pub is_seeded: bool,
    /// The sum of the stream's roster patches.
    pub roster: RosterPatch,
}
