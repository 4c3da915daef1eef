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
    /// The value of `seen_until` when the broker last lost data. What the broker still has from
    /// before then is older than our files.
    pub outdated_until: i64,
    /// The last edits and deletes, newest first, each with its batch's position and id.
    pub revised: VecDeque<(Place, u64, String)>,
    /// The position at which the stream ended when we joined. Messages up to there wake nobody.
    pub history_until: Option<u64>,
    /// Whether our own history has been published to the stream.
    pub is_seeded: bool,
    /// The sum of the stream's roster patches.
    pub roster: RosterPatch,
}
