//! Keeps `status.inPlace` up to date: the ReplicaSet of each revision, and what Kubernetes may do to them.
//!
//! A restart gives stable another ReplicaSet. The pods of the one before are then nobody's, and leave in batches.

use super::{InPlace, ReplicaSet};
use crate::rollout::{Activity, Draft, Status, Target, goal};
use crate::workload::template::is_later;
use haldane_api::{BoundReplicaSet, Leg, Reason, Side};

/// The stamp that stable's pods should have, if it is not the one that they have and this is the time to restart them.
pub fn wanted_restart<'a>(state: &InPlace, status: &Status, target: &'a Target) -> Option<&'a Option<String>> {
    let stable = status.stable.as_ref().filter(|_| status.activity == Activity::Resting && !target.paused)?;
    let set = state.of_revision(status.in_place.as_deref(), stable.revision)?;
    let is_wanted = match stable.hash == target.hash {
        true => state.newest(target).is_none_or(|newest| newest.name != set.name),
        false => status.rejected_hash.is_some() && is_later(target.stamp.as_ref(), &set.stamp),
    };
    (is_wanted && status.route.is_none()).then_some(&target.stamp)
}

/// The ReplicaSet that a side should have, of those that exist.
fn choose<'a>(state: &'a InPlace, status: &Status, side: &Side, target: &Target) -> Option<&'a ReplicaSet> {
    match state.of_revision(status.in_place.as_deref(), side.revision) {
        Some(bound) if bound.pods.replicas > 0 => Some(bound),
        // Kubernetes may have made the same one a moment earlier.
        Some(bound) => state.with_template(&bound.hash, &bound.stamp),
        None if Some(side.revision) == status.stable_number() => {
            state.running(&side.hash).or(state.with_template(&side.hash, &target.stamp))
        }
        None => state.with_template(&side.hash, &target.stamp),
    }
}

/// Stable's ReplicaSet, and the one that its pods are leaving in a restart.
fn for_stable<'a>(
    state: &'a InPlace,
    draft: &mut Draft,
    target: &Target,
) -> Option<(&'a ReplicaSet, Option<&'a ReplicaSet>)> {
    let status = &draft.status;
    let stable = status.stable.as_ref()?;
    let set = choose(state, status, stable, target)?;
    let left = status.in_place.as_ref().and_then(|in_place| state.with_hash(in_place.restarting_from.as_deref()?));
    let left = left.filter(|left| left.hash == set.hash && left.name != set.name && !left.pods.is_empty());
    if let Some(restarted) =
        wanted_restart(state, status, target).and_then(|stamp| state.with_template(&set.hash, stamp))
    {
        return Some((restarted, left.filter(|left| left.name != restarted.name).or(Some(set))));
    }
    // A restart whose pods never start would keep a fix out.
    if let Some(left) = left.filter(|left| status.is_releasing() && left.pods.replicas > 0) {
        draft.warn(Reason::RestartPutOff, "the restart waits until the pods are at rest");
        return Some((left, None));
    }
    Some((set, left))
}

/// Gives each side its ReplicaSet, and lets go of those that are done with. True if a side has got another.
pub fn update(state: &InPlace, draft: &mut Draft, target: &Target) -> bool {
    let (stable, left) = for_stable(state, draft, target).unzip();
    let status = &draft.status;
    let (Some(before), Some(stable_number)) = (status.in_place.as_deref(), status.stable_number()) else {
        return false;
    };
    let canary = status.on_trial().and_then(|canary| Some((canary.revision, choose(state, status, canary, target)?)));
    let bound = |(revision, set): (u32, &ReplicaSet)| BoundReplicaSet {
        revision,
        pod_template_hash: set.pod_template_hash.clone(),
    };
    let sides = Vec::from_iter(stable.map(|set| (stable_number, set)).into_iter().chain(canary).map(bound));
    let is_rebound = sides.iter().any(|side| !before.replica_sets.contains(side));

    let routed = status.route.as_ref().and_then(|route| route.sides).unwrap_or_default();
    let is_in_use = |old: &&BoundReplicaSet| {
        let is_taken = sides.iter().any(|side| side.pod_template_hash == old.pod_template_hash);
        let has_pods = state.with_hash(&old.pod_template_hash).is_some_and(|set| !set.pods.is_empty());
        let named = [Some(stable_number), status.canary_number(), routed.of(Leg::Stable), routed.of(Leg::Canary)];
        sides.iter().all(|side| side.revision != old.revision)
            && (named.contains(&Some(old.revision)) || (has_pods && !is_taken))
    };
    let older = Vec::from_iter(before.replica_sets.iter().filter(is_in_use).cloned());
    let in_place = draft.status.in_place.get_or_insert_default();
    in_place.replica_sets = [sides, older].concat();
    in_place.restarting_from = left.flatten().map(|left| left.pod_template_hash.clone());
    is_rebound
}

/// Says what the admission policy is to let Kubernetes do, with this controller running or not.
pub fn permit(state: &InPlace, draft: &mut Draft, target: &Target) {
    let status = &draft.status;
    let Some((in_place, number)) = status.in_place.as_deref().zip(status.stable_number()) else { return };
    // Kubernetes does not count the pods of numbered Deployments.
    let counts_all = state.numbered.is_empty() && !in_place.lacks_replicas;
    let stable = state.of_revision(Some(in_place), number).filter(|_| counts_all);

    let is_alone =
        |stable: &&ReplicaSet| state.replica_sets.iter().all(|set| set.name == stable.name || set.pods.replicas == 0);
    let is_at_rest = matches!(status.activity, Activity::Resting | Activity::Adopting)
        && wanted_restart(state, status, target).is_none();
    let resting = stable.filter(is_alone).filter(|_| is_at_rest);

    // Kubernetes scales the largest first, and gives up at a refusal. So for stable to grow, such a canary must too.
    let has_its_share = status
        .progress()
        .is_some_and(|release| release.phase.split_at.is_some() && release.phase.unsteady_since.is_none());
    let canary = status.on_trial().and_then(|canary| state.of_revision(Some(in_place), canary.revision));
    let is_largest =
        |canary: &&ReplicaSet| stable.is_some_and(|stable| (1..=canary.pods.replicas).contains(&stable.pods.replicas));
    let canary = canary.filter(is_largest).filter(|_| has_its_share && !goal::is_frozen(status));

    let hash = |set: &ReplicaSet| set.pod_template_hash.clone();
    let may_grow = stable.into_iter().chain(canary).map(hash).chain(in_place.restarting_from.clone()).collect();
    let in_place = draft.status.in_place.get_or_insert_default();
    (in_place.resting, in_place.may_grow) = (resting.map(hash), may_grow);
}
