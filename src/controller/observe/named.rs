//! What the caches hold of a Canary whose target is a StatefulSet or a Knative Service.

use super::numbered::Workloads;
use crate::clock;
use crate::controller::caches::on_demand::{Demanded, ListingError};
use crate::controller::watches::labelled::Listed;
use crate::controller::watches::pod_watch::as_list;
use haldane_core::rollout::knative::Knative;
use haldane_core::rollout::named::{self, NamedPod, StoredNames};
use haldane_core::rollout::stateful_set::StatefulSet;
use haldane_core::rollout::{DriverState, PodList, Revision, Target};

fn stored_names(workloads: &Workloads) -> StoredNames {
    workloads.archive().filter_map(|stored| Some((stored.number, stored.named.as_deref()?.clone()))).collect()
}

/// The StatefulSet driver's state, and its revisions.
pub fn stateful_set(
    workloads: &Workloads,
    target: Option<&mut Target>,
    pods: &Listed<NamedPod>,
) -> (DriverState, Vec<Revision>) {
    let live = workloads.caches.stateful_sets.get(workloads.target_key);
    let mut state = StatefulSet {
        rollout: live.map(|live| live.rollout.clone()).unwrap_or_default(),
        pods: pods.as_ref().and_then(|listed| listed.as_ref().ok()).map(|pods| pods.values().cloned().collect()),
        stored: stored_names(workloads),
    };
    state.rollout.pods.current &= workloads.unconfirmed.is_empty();
    let revisions = target.map(|target| state.revisions(&workloads.canary.status, target, clock::now()));
    (DriverState::StatefulSet(state), revisions.unwrap_or_default())
}

/// Knative's driver's state, and its revisions.
pub fn knative(workloads: &Workloads, target: Option<&mut Target>) -> (DriverState, Vec<Revision>) {
    let (caches, key) = (workloads.caches, workloads.target_key);
    let mut state = Knative {
        rollout: caches.knative_services.get(key).map(|live| live.rollout.clone()).unwrap_or_default(),
        revisions: caches.knative_revisions.children(key).into_iter().map(|(_, live)| live.observed.clone()).collect(),
        stored: stored_names(workloads),
    };
    if !workloads.unconfirmed.is_empty() {
        state.rollout.route_trouble = Some("the last write to it had no answer".into());
    }
    let revisions = target.map(|target| state.revisions(&workloads.canary.status, target));
    (DriverState::Knative(state), revisions.unwrap_or_default())
}

/// The pods that are a revision's.
pub fn pod_list(workloads: &Workloads, pods: Listed<NamedPod>) -> PodList {
    as_list(pods, |pods| named::pods(&workloads.canary.status, &pods))
}

/// Why the target's kind has not been listed. With its CRD gone, a target that was adopted is known to be gone too.
pub fn why_unread(workloads: &Workloads) -> Option<String> {
    let listing = |kind: &Demanded| workloads.caches.on_demand.listing(*kind, &workloads.key.namespace);
    match Demanded::of_target(workloads.kind).iter().map(listing).find(|listed| *listed != Some(Ok(())))? {
        Some(Err(ListingError::NoCrd(_))) if workloads.canary.status.stable.is_some() => None,
        Some(Err(why @ ListingError::Forbidden(_))) => Some(format!("{why}, as the chart's value `workloads` does")),
        Some(Err(why)) => Some(why.to_string()),
        _ => Some("it has not been read yet".into()),
    }
}
