//! The watch on one Canary's pods. It runs only while they move or are judged, so an idle Canary holds none of them.

use std::sync::Arc;

use super::labelled::{LabelledWatch, Listed};
use crate::controller::caches::Caches;
use crate::controller::client::{Key, POD};
use crate::controller::context::Context;
use haldane_api::{Activity, BoundReplicaSet, InPlaceStatus, TargetKind};
use haldane_base::names::{CANARY_LABEL, KNATIVE_REVISION_LABEL, KNATIVE_SERVICE_LABEL, POD_TEMPLATE_HASH_LABEL};
use haldane_core::rollout::named::NamedPod;
use haldane_core::rollout::{Pod, PodList};
use haldane_core::workload::{pod, stateful_set};

/// Dropping it ends the watch.
pub struct PodWatch {
    wanted: Wanted,
    watch: Watch,
}

/// Which pods are followed.
#[derive(Clone, PartialEq)]
enum Wanted {
    Numbered,
    /// Those of these sides' ReplicaSets.
    InPlace(InPlaceStatus),
    StatefulSet {
        name: String,
        selector: String,
    },
    Knative {
        service: String,
    },
}

enum Watch {
    OfDeployment(LabelledWatch<Pod>),
    Named(LabelledWatch<NamedPod>),
}

fn wanted(caches: &Caches, key: &Key) -> Option<Wanted> {
    let canary = caches.canaries.get(key)?;
    let (status, target) = (&canary.status, &canary.spec.target_ref);
    let has_canary = matches!(status.activity, Activity::Releasing | Activity::RollingBack);
    let is_a_side = |bound: &&BoundReplicaSet| {
        status.stable.iter().chain(&status.canary).any(|side| side.revision == bound.revision)
    };
    Some(match (target.target_kind(), &status.in_place) {
        (TargetKind::StatefulSet, _) => {
            let live =
                caches.stateful_sets.get(&key.sibling(&target.name)).filter(|live| live.rollout.needs_pods(status))?;
            Wanted::StatefulSet { name: target.name.clone(), selector: live.pod_selector.clone() }
        }
        _ if !has_canary => return None,
        (TargetKind::KnativeService, _) => Wanted::Knative { service: target.name.clone() },
        (TargetKind::Deployment, None) => Wanted::Numbered,
        (TargetKind::Deployment, Some(in_place)) => {
            let replica_sets = in_place.replica_sets.iter().filter(is_a_side).cloned().collect();
            Wanted::InPlace(InPlaceStatus { replica_sets, ..InPlaceStatus::default() })
        }
    })
}

impl PodWatch {
    /// Starts, replaces or ends a Canary's watch, as its status calls for.
    pub fn follow(watch: &mut Option<Box<Self>>, context: &Arc<Context>, caches: &Caches, canary: &Key) {
        let wanted = wanted(caches, canary);
        if watch.as_ref().map(|watch| &watch.wanted) != wanted.as_ref() {
            *watch = wanted.map(|wanted| Self { watch: start(context, canary, wanted.clone()), wanted }.into());
        }
    }

    /// A Deployment's pods as they were last seen.
    pub fn pods(&self) -> PodList {
        match &self.watch {
            Watch::OfDeployment(watch) => as_list(watch.listed(), |pods| pods),
            Watch::Named(_) => PodList::Unlisted,
        }
    }

    /// The pods of a StatefulSet or a Knative Service as they were last seen.
    pub fn named_pods(&self) -> Listed<NamedPod> {
        if let Watch::Named(watch) = &self.watch { watch.listed() } else { None }
    }
}

/// A listing as a step takes it. `of_revisions` gives the pods that belong to a revision.
pub fn as_list<T>(listed: Listed<T>, of_revisions: impl FnOnce(Vec<T>) -> Vec<Pod>) -> PodList {
    match listed {
        None => PodList::Unlisted,
        Some(Ok(pods)) => PodList::Listed(of_revisions(pods.into_values().collect())),
        Some(Err(failure)) => PodList::Failed(failure.to_string()),
    }
}

fn start(context: &Arc<Context>, canary: &Key, wanted: Wanted) -> Watch {
    let of_deployment = |labels, bindings: Option<InPlaceStatus>| {
        let read = Box::new(move |object: &_| pod::read(object, bindings.as_ref()));
        Watch::OfDeployment(LabelledWatch::start(context, canary, POD, labels, read))
    };
    match wanted {
        Wanted::Numbered => of_deployment(format!("{CANARY_LABEL}={}", canary.name), None),
        Wanted::InPlace(sides) => {
            let hashes = Vec::from_iter(sides.replica_sets.iter().map(|bound| &*bound.pod_template_hash)).join(",");
            of_deployment(format!("{POD_TEMPLATE_HASH_LABEL} in ({hashes})"), Some(sides))
        }
        Wanted::StatefulSet { name, selector } => {
            let read = Box::new(move |object: &_| stateful_set::read_pod(object, &name));
            Watch::Named(LabelledWatch::start(context, canary, POD, selector, read))
        }
        Wanted::Knative { service } => {
            let read = Box::new(|object: &_| pod::read_named(object, KNATIVE_REVISION_LABEL));
            Watch::Named(LabelledWatch::start(context, canary, POD, format!("{KNATIVE_SERVICE_LABEL}={service}"), read))
        }
    }
}
