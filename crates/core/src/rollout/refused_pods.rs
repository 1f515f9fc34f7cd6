//! A rollback whose own surge does not fit, as under a quota. Kubernetes tries refused pods ever more seldom, so room
//! that the canary gives up would stay empty for minutes. The rollback therefore goes on in batches that fit.

use super::batch::{Move, Set, are_settled, total};
use super::{Activity, Draft, Target};
use haldane_api::Reason;

/// Notes how many pods beyond the budget there is room for, once stable's are refused and its batch is no longer young.
pub fn note_room(draft: &mut Draft, target: &Target, sets: &[Set], is_patient: bool) {
    let has_whole_surge = draft.status.rollback_surge(target).is_some() && draft.status.rollback_room().is_none();
    let (Activity::RollingBack(running), Some(stable)) = (&mut draft.status.activity, sets.first()) else { return };
    let is_refused = stable.pods.trouble.is_some() && stable.pods.existing < stable.pods.replicas;
    if !has_whole_surge || !is_refused || is_patient || !are_settled(sets) {
        return;
    }
    let pods = total(sets.iter().map(|set| set.pods.existing));
    running.rollback.room = Some(pods.saturating_sub(draft.status.budget));
    let name = draft.seen.workload(stable.owner);
    draft.warn(
        Reason::MovingPods,
        format!("pods of {name} are refused past {pods} in all, so the rollback goes on in batches"),
    );
}

/// Takes back the pods that stable was asked for beyond `ceiling`, and that do not exist.
pub fn withdraw(sets: &[Set], ceiling: u32) -> Option<Move> {
    let Set { owner, pods, .. } = sets.first().filter(|_| are_settled(sets))?;
    let excess = total(sets.iter().map(|set| set.pods.replicas)).saturating_sub(ceiling);
    let to = pods.replicas.saturating_sub(excess).max(pods.existing);
    (to < pods.replicas).then_some(Move { owner: *owner, from: pods.replicas, to })
}

#[test]
fn only_pods_that_do_not_exist_are_withdrawn() {
    let set = |number: u32, replicas, existing| Set {
        owner: number.into(),
        goal: 0,
        pods: super::Pods { replicas, existing, current: true, ..Default::default() },
    };
    let cases = [
        ("room for three", 13, 10, 23, Some(13)),
        ("no room, so the usual surge is asked for", 10, 10, 22, Some(12)),
        ("more were made meanwhile", 16, 10, 23, Some(16)),
        ("all were made", 20, 10, 23, None),
        ("within the ceiling", 13, 3, 23, None),
    ];
    for (case, existing, canary, ceiling, want) in cases {
        let sets = [set(1, 20, existing), set(2, canary, canary)];
        assert_eq!(withdraw(&sets, ceiling).map(|next| next.to), want, "{case}");
    }
}
