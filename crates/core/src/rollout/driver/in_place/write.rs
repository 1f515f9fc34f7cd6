//! The writes that only the in-place driver makes.

use crate::rollout::{self, Draft};
use crate::workload::rollout_status::RolloutStatus;

/// A change to the target or to its ReplicaSets.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Finds the ReplicaSet that has this version and stamp, or makes it with no pods. The template is the target's,
    /// another ReplicaSet's, or the stored one of `revision`.
    Make { revision: Option<u32>, hash: String, stamp: Option<String> },
    /// Scales a ReplicaSet by its name, and notes the target's present replicas on it.
    Resize { replica_set: String, replicas: u32 },
    /// Stores a revision's template.
    Store { revision: u32, hash: String },
    /// Puts this revision's template into the target.
    RestoreTemplate { revision: u32, hash: String, stamp: Option<String> },
    /// Writes the target's status. The message is that of its condition `Progressing`.
    Report { status: RolloutStatus, message: String },
}

/// Adds these to the step's writes.
pub(super) fn add(draft: &mut Draft, writes: impl IntoIterator<Item = Write>) {
    draft.step.writes.extend(writes.into_iter().map(rollout::Write::InPlace));
}
