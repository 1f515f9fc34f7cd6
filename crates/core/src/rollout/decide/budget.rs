//! The pod budget, which is `spec.replicas`, or else what the driver has read from the target.

use crate::rollout::{Activity, Draft};
use haldane_api::Reason;
use haldane_base::counted;

/// Puts the wanted budget in force, except during adoption and hand-back.
pub fn unfreeze(draft: &mut Draft) {
    let status = &draft.status;
    if !matches!(status.activity, Activity::Adopting | Activity::HandingBack) {
        change(draft, draft.seen.replicas.unwrap_or(status.target.replicas));
    }
}

/// Puts this budget in force, and tells of it if it is another.
pub fn change(draft: &mut Draft, wanted: u32) {
    let before = std::mem::replace(&mut draft.status.budget, wanted);
    if wanted != before {
        let is_resting = draft.status.activity == Activity::Resting;
        let note =
            draft.note(Reason::BudgetChanged, format!("the budget goes from {before} to {}", counted(wanted, "pod")));
        // An autoscaler would otherwise push the last release out of its own record.
        note.revision.take_if(|_| is_resting);
    }
}
