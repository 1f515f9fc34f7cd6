//! What the caches hold of a Canary whose versions run as the target's own ReplicaSets.

use std::collections::BTreeMap;

use super::numbered::Workloads;
use haldane_api::CanaryStatus;
use haldane_core::rollout::in_place::{InPlace, ReplicaSet};
use haldane_core::rollout::{Revision, Target};

/// The target's ReplicaSets, and the `resourceVersion` of each by name.
pub fn replica_sets(workloads: &Workloads) -> (Vec<ReplicaSet>, BTreeMap<String, String>) {
    let (store, key) = (&workloads.caches.replica_sets, workloads.target_key);
    let Some(target) = workloads.target else { return Default::default() };
    let mut sets = store.children(key);
    sets.retain(|(_, set)| set.owner_uid == target.uid);
    sets.sort_by_key(|(name, set)| (&set.created, *name));
    let observed = sets.iter().map(|(name, set)| {
        let mut set = set.in_place(name, target.as_written(set));
        set.pods.current &= workloads.unconfirmed.is_empty();
        set
    });
    let version =
        |(name, _): &(&str, _)| Some((name.to_string(), store.entry(&key.sibling(name))?.version.to_string()));
    (observed.collect(), sets.iter().filter_map(version).collect())
}

/// The driver's state and its revisions. `numbered` are those that are left from the other mode.
pub fn observe(
    workloads: &Workloads,
    replica_sets: Vec<ReplicaSet>,
    target: Option<&mut Target>,
    numbered: Vec<Revision>,
) -> (InPlace, Vec<Revision>) {
    let state = InPlace {
        replica_sets,
        numbered: numbered.iter().map(|revision| revision.number).collect(),
        reported: workloads.target.map(|target| target.rollout).unwrap_or_default(),
    };
    let revisions = match target {
        Some(target) => state.revisions(&workloads.canary.status, target, numbered),
        None => numbered,
    };
    (state, revisions)
}

/// Which revision a pod of this name belongs to.
pub fn revision_of_pod(state: &InPlace, status: &CanaryStatus, pod: &str) -> Option<u32> {
    // Kubernetes cuts a long name short, before it adds five characters.
    let head = pod.get(..pod.len().checked_sub(5)?)?;
    let is_its = |set: &&ReplicaSet| format!("{}-", set.name).starts_with(head);
    status.in_place.as_ref()?.revision_of(&state.replica_sets.iter().find(is_its)?.pod_template_hash)
}
