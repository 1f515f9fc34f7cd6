//! The writes that only the numbered driver makes. A bare number is a revision's.

use crate::rollout::{self, Draft, Range};

/// A change to the target, to a revision's Deployment, or to an object that goes with one.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Pauses or resumes the user's Deployment.
    PauseTarget(bool),
    /// Puts this revision's template into the user's Deployment.
    RestoreTarget { revision: u32, hash: String, replicas: u32 },
    /// Makes whatever a revision lacks: its stored template, its config, and a Deployment with no pods.
    Create { revision: u32, hash: String, tried_against: Option<u32> },
    /// Sets or removes the stamp of `kubectl rollout restart`.
    Restart { revision: u32, stamp: Option<String> },
    /// Makes the user's Deployment a revision's owner again.
    Reown(u32),
    /// Puts a revision's stored template back into its Deployment.
    RestoreRevision { revision: u32, hash: String },
    /// Writes on a revision which one it is tried against, or with none that it is proven.
    SetProof { revision: u32, tried_against: Option<u32> },
    /// Gives a revision the target's labels and annotations.
    CopyMetadata(u32),
    /// Deletes a revision's Deployment.
    Delete(u32),
    /// Makes or updates a revision's clone of the user's autoscaler.
    Autoscale { revision: u32, range: Range },
    /// Deletes that clone.
    StopAutoscaling(u32),
    /// Makes or deletes the Deployment that a parked autoscaler points at.
    Decoy(bool),
    /// Points the user's autoscaler at the decoy, or back at the target.
    Park(bool),
    /// Makes or updates a revision's clone of the disruption budget `like`.
    Protect { revision: u32, like: String, is_whole: bool, digest: String },
    /// Deletes that clone.
    StopProtecting(u32),
}

/// Adds these to the step's writes.
pub(super) fn add(draft: &mut Draft, writes: impl IntoIterator<Item = Write>) {
    draft.step.writes.extend(writes.into_iter().map(rollout::Write::Numbered));
}
