//! Stable pods that are refused in a rollback, as by a quota. Kubernetes tries them ever more seldom, so room that the
//! canary gives up would stay empty for minutes. It tries at once when the replicas change, so the refused pods are
//! withdrawn now and then, and the batch loop asks for them anew.

use super::batch::{Move, Set, are_settled};
use super::{Activity, Draft};
use haldane_api::{Batch, Reason};
use haldane_base::Span;

const RETRY_EVERY: Span = Span::secs(10);

/// Scales stable down to the pods that it has, if the rest are refused and a retry is due.
pub fn withdraw(draft: &mut Draft, sets: &[Set]) -> Option<Move> {
    let (Set { owner, pods, .. }, batch) = sets.first().zip(draft.status.batch)?;
    // Kubernetes may prune a ReplicaSet that has no replicas, and an autoscaler stops at none.
    let (to, why) = (pods.existing.max(1), pods.trouble.as_ref()?);
    if to >= pods.replicas || !are_settled(sets) || !is_due(draft, batch) {
        return None;
    }
    if let Activity::RollingBack(running) = &mut draft.status.activity
        && running.rollback.asked_at.is_none()
    {
        running.rollback.asked_at = Some(batch.since);
        let name = draft.seen.workload(*owner);
        draft.warn(
            Reason::MovingPods,
            format!("asking every {RETRY_EVERY} for the pods of {name} that are refused: {why}"),
        );
    }
    Some(Move { owner: *owner, from: pods.replicas, to })
}

/// Starts the wait for the next retry once stable is seen without the refused pods. A write that fails is tried again.
pub fn acknowledge(draft: &mut Draft, sets: &[Set]) {
    let (Some(stable), Some(batch)) = (sets.first(), draft.status.batch) else { return };
    let is_withdrawn = batch.revision == Some(stable.owner.stored()) && stable.pods.replicas < batch.to;
    if was_refused(draft)
        && is_withdrawn
        && are_settled(sets)
        && is_due(draft, batch)
        && let Activity::RollingBack(running) = &mut draft.status.activity
    {
        running.rollback.asked_at = Some(draft.now);
    }
}

/// Whether a withdrawal may have yet to show in the counts. To ask again before it does would leave the retry due.
pub fn awaits_counts(draft: &Draft, sets: &[Set]) -> bool {
    was_refused(draft) && !are_settled(sets)
}

fn was_refused(draft: &Draft) -> bool {
    matches!(&draft.status.activity, Activity::RollingBack(running) if running.rollback.asked_at.is_some())
}

/// Whether a rollback is running, in which stable's pods were last asked for long enough ago.
fn is_due(draft: &mut Draft, batch: Batch) -> bool {
    let Activity::RollingBack(running) = &draft.status.activity else { return false };
    draft.reached(running.rollback.asked_at.unwrap_or(batch.since).max(batch.since) + RETRY_EVERY)
}
