//! Keeps the Deployment's own status true. While Kubernetes is refused it leaves that stale, and while it waits it
//! would take a long gate for a rollout that has timed out.
//!
//! Whatever Kubernetes would write is written the same here, so that neither undoes the other.

use super::{InPlace, Write, write};
use crate::rollout::decide::pods::is_overdue;
use crate::rollout::{Draft, Limits, Pods, Target, report};
use crate::workload::rollout_status::{Progress, RolloutStatus};
use haldane_base::Span;

/// New counts alone are written no more often than this.
const COUNTS_DELAY: Span = Span::secs(2);
/// The same while a release moves its pods, when the counts change all the time and the Canary shows them too.
const MOVING_COUNTS_DELAY: Span = Span::secs(10);
/// Kubernetes' way to have no `progressDeadlineSeconds`. It then removes the condition `Progressing`.
const NO_DEADLINE: Span = Span::secs(i32::MAX as i64);

/// Writes the status where Kubernetes does not.
pub fn report(state: &InPlace, draft: &mut Draft, target: &Target) {
    let (newest, reported) = (state.newest(target), &state.reported);
    let Some(in_place) = draft.status.in_place.as_ref().filter(|_| draft.status.stable.is_some()) else { return };
    // Kubernetes takes no failure back while the Deployment is paused.
    let is_stuck = target.paused && reported.progress == Progress::Failed;
    if newest.is_some_and(|newest| in_place.resting.as_ref() == Some(&newest.pod_template_hash)) && !is_stuck {
        return;
    }
    // While it cannot make the new ReplicaSet, Kubernetes writes its own error over ours. So only a rollback is told, once.
    let is_rolled_back = draft.status.rejected_hash.is_some() && stall(draft).is_some();
    if newest.is_none() && !target.paused && (reported.is_current || !is_rolled_back || draft.seen.failure.is_none()) {
        return;
    }
    let all = Pods::sum(state.replica_sets.iter().map(|set| &set.pods));
    let updated = newest.map_or(0, |newest| newest.pods.existing);
    let is_complete = [updated, all.existing, all.available] == [target.replicas; 3];
    if is_complete && target.replicas > 0 && draft.status.is_releasing() {
        // Stable's last pod is being replaced.
        return;
    }
    let (failure, is_stalled) = (failure(draft, target, reported), stall(draft).is_some());
    let progress = match failure {
        _ if target.deadline >= NO_DEADLINE => Progress::Unstated,
        _ if is_complete && !target.paused => Progress::Complete,
        Some(_) => Progress::Failed,
        None if target.paused => Progress::Paused,
        None => Progress::Moving,
    };
    let status = RolloutStatus {
        is_current: true,
        pods: all.existing,
        updated,
        ready: all.ready,
        available: all.available,
        unavailable: all.replicas.saturating_sub(all.available),
        is_available: all.available >= Limits::of_kubernetes(target.replicas, target.strategy).floor,
        progress,
        progress_at: reported.progress_at,
    };
    let is_moving = draft.status.is_releasing() && draft.status.batch.is_some();
    let mut has_aged = |age: Span| reported.progress_at > draft.now || draft.reached(reported.progress_at + age);
    let is_due = !reported.is_current
        || reported.progress != progress
        || (status != *reported && has_aged(if is_moving { MOVING_COUNTS_DELAY } else { COUNTS_DELAY }))
        || (progress == Progress::Moving && !is_stalled && has_aged(Span(target.deadline.0 / 2).max(COUNTS_DELAY)));
    if is_due {
        let name = &draft.seen.name;
        let mut message = match failure.filter(|_| progress == Progress::Failed) {
            Some(why) => format!("Canary {name}: {why}"),
            None => format!("The Canary {name} releases this Deployment: see `haldane status {name}`"),
        };
        report::clip(&mut message);
        write::add(
            draft,
            [Write::Report { status: RolloutStatus { progress_at: Default::default(), ..status }, message }],
        );
    }
}

/// The message of a Canary that waits for a person, and has no release that could still be promoted.
fn stall<'a>(draft: &'a Draft) -> Option<&'a String> {
    draft.headline.as_ref().filter(|said| said.stalled && !draft.status.is_releasing()).map(|said| &said.message)
}

/// Why the Deployment's template will not get its pods, once that is sure.
fn failure(draft: &mut Draft, target: &Target, reported: &RolloutStatus) -> Option<String> {
    let message = stall(draft)?.clone();
    // What is missing or invalid may be on its way, in the same deploy.
    let has_waited = reported.is_current
        && match reported.progress {
            Progress::Moving => draft.reached(reported.progress_at + target.deadline),
            progress => progress == Progress::Failed,
        };
    (draft.status.rejected_hash.is_some() || has_waited || is_overdue(draft, target)).then_some(message)
}
