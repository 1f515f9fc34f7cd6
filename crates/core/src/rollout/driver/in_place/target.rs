//! What people and autoscalers do to the Deployment itself: scaling it, and pausing it.

use crate::rollout::decide::budget;
use crate::rollout::{Draft, Target};
use haldane_api::Batch;

/// Makes the Deployment's replicas the budget.
pub fn follow_replicas(draft: &mut Draft, target: &Target) {
    let status = &mut draft.status;
    let in_place = status.in_place.get_or_insert_default();
    in_place.lacks_replicas &= target.replicas == 0 && status.budget > 0;
    if in_place.lacks_replicas {
        return;
    }
    // Pods that Kubernetes adds to the canary are a batch, and no sign that its own have dropped out.
    let canary = status.live_canary(draft.seen).filter(|_| status.is_releasing() && target.replicas > status.budget);
    if let Some(canary) = canary.filter(|canary| status.batch.is_none_or(|batch| batch.revision != Some(canary.number)))
    {
        let from = canary.pods.available.min(canary.pods.replicas);
        status.batch = Some(Batch { since: draft.now, revision: Some(canary.number), from, to: from });
    }
    status.target.replicas = target.replicas;
    budget::change(draft, target.replicas);
}

/// `kubectl rollout pause` and `resume` do to a release what `haldane pause` and `resume` do.
pub fn follow_pause(draft: &mut Draft, target: &Target) {
    let was_by_target = draft.status.in_place.as_ref().is_some_and(|in_place| in_place.paused);
    let mut is_by_target = false;
    if let Some(release) = draft.status.release_mut().map(|release| &mut release.progress) {
        is_by_target = target.paused && (was_by_target || !release.paused);
        release.paused = target.paused || (release.paused && !was_by_target);
    }
    draft.status.in_place.get_or_insert_default().paused = is_by_target;
}
