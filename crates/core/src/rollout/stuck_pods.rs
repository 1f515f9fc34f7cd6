//! Stable pods that stay unready in a rollback. While they hold their room, the rejected version's pods are
//! needed for the floor, and cannot leave.

use super::batch::{Move, Set, are_settled};
use super::{Activity, Draft, Pod, RollingBack, Target};
use haldane_api::Reason;
use haldane_base::{Time, counted};

/// Scales stable down by its stuck pods, which Kubernetes removes first. The batch loop then makes them anew.
/// It does so once in a rollback, since a replacement that is stuck too shows that the fault is not the pod's.
pub fn replace(draft: &mut Draft, target: &Target, sets: &[Set], is_patient: bool) -> Option<Move> {
    let ([stable, leaving @ ..], Activity::RollingBack(RollingBack { rollback, .. })) = (sets, &draft.status.activity)
    else {
        return None;
    };
    let (pods, since, is_first) = (&stable.pods, draft.status.batch?.since, rollback.replacing.is_none());
    let has_all_it_can_get = |set: &Set| set.pods.existing == set.pods.replicas || set.pods.trouble.is_some();
    let is_settled = are_settled(sets) && sets.iter().all(has_all_it_can_get);
    let is_in_the_way = pods.ready < pods.existing && leaving.iter().any(|set| set.pods.replicas > set.goal);
    if rollback.replaced || is_patient || !is_settled || !is_in_the_way {
        return None;
    }
    let listed = draft.seen.pods.listed().into_iter().flatten();
    let unready = listed.filter(|pod| stable.owner.is(pod.revision) && pod.ready_since.is_none());
    let queued_until = draft.status.rollback_surge(target).map(|_| since);
    let stuck = unready.filter(|pod| is_stuck(pod, queued_until, draft.now - target.deadline)).count();
    // While pods are refused, the batch may be far older than one that has just been let in.
    let is_overdue = |draft: &mut Draft| pods.existing == pods.replicas && draft.reached(since + target.deadline);
    if stuck < (pods.existing - pods.ready) as usize && !is_overdue(draft) {
        return None;
    }
    if let Activity::RollingBack(running) = &mut draft.status.activity {
        running.rollback.replacing = Some(pods.ready);
    }
    if is_first {
        let (stuck, name) = (counted(pods.existing - pods.ready, "unready pod"), draft.seen.workload(stable.owner));
        draft.warn(Reason::PodsReplaced, format!("replacing {stuck} of {name}, which the rollback is waiting for"));
    }
    Some(Move { owner: stable.owner, from: pods.replicas, to: pods.ready })
}

/// Whether an unready pod has dropped out, or has been starting since `long_ago`. In a rollback with a surge of its own,
/// pods may queue for room, so none has waited for longer than since another last turned ready, at `queued_until`.
fn is_stuck(pod: &Pod, queued_until: Option<Time>, long_ago: Time) -> bool {
    pod.was_ready || pod.created_at.max(queued_until.unwrap_or(pod.created_at)) <= long_ago
}

/// Notes that the stuck pods have gone. A write that fails leaves them to be tried again.
pub fn acknowledge(draft: &mut Draft, sets: &[Set]) {
    let rollback = match &mut draft.status.activity {
        Activity::RollingBack(running) => Some(&mut running.rollback),
        _ => draft.status.last_rollback.as_mut(),
    };
    if let Some((rollback, stable)) = rollback.zip(sets.first()) {
        rollback.replaced |= rollback.replacing.is_some_and(|left| stable.pods.current && stable.pods.replicas <= left);
    }
}

#[test]
fn a_pod_that_queues_behind_others_which_turn_ready_is_not_stuck() {
    let cases = [
        ("young", false, 900, None, false),
        ("old", false, 100, None, true),
        ("dropped out", true, 900, Some(950), true),
        ("old, while others turn ready", false, 100, Some(950), false),
        ("old, and none has turned ready for as long", false, 100, Some(200), true),
    ];
    for (case, was_ready, created_at, queued_until, want) in cases {
        let pod = Pod { was_ready, created_at: Time(created_at), ..Pod::default() };
        assert_eq!(is_stuck(&pod, queued_until.map(Time), Time(400)), want, "{case}");
    }
}
