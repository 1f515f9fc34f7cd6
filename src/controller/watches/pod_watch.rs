//! The watch on one Canary's pods. It runs only during a release, so an idle Canary holds none of them.

use std::sync::Arc;

use super::labelled::LabelledWatch;
use crate::controller::client::{Key, POD};
use crate::controller::context::Context;
use haldane_api::{Activity, BoundReplicaSet, CanaryStatus, InPlaceStatus};
use haldane_base::names::{CANARY_LABEL, POD_TEMPLATE_HASH_LABEL};
use haldane_core::rollout::{Pod, PodList};
use haldane_core::workload::pod;

/// Dropping it ends the watch.
pub struct PodWatch {
    /// In place, the sides whose pods it follows.
    sides: Option<InPlaceStatus>,
    watch: LabelledWatch<Pod>,
}

impl PodWatch {
    /// Starts, replaces or ends a Canary's watch, as its status calls for. True if there is a new one.
    pub fn follow(watch: &mut Option<Self>, context: &Arc<Context>, canary: &Key, status: &CanaryStatus) -> bool {
        let is_wanted = matches!(status.activity, Activity::Releasing | Activity::RollingBack);
        let sides = status.in_place.as_ref().filter(|_| is_wanted).map(|in_place| {
            let is_a_side = |bound: &&BoundReplicaSet| {
                status.stable.iter().chain(&status.canary).any(|side| side.revision == bound.revision)
            };
            InPlaceStatus {
                replica_sets: in_place.replica_sets.iter().filter(is_a_side).cloned().collect(),
                ..InPlaceStatus::default()
            }
        });
        watch.take_if(|watch| !is_wanted || watch.sides != sides);
        let starts = is_wanted && watch.is_none();
        if starts {
            *watch = Some(Self::start(context, canary, sides));
        }
        starts
    }

    fn start(context: &Arc<Context>, canary: &Key, sides: Option<InPlaceStatus>) -> Self {
        let hashes = |sides: &InPlaceStatus| {
            Vec::from_iter(sides.replica_sets.iter().map(|bound| &*bound.pod_template_hash)).join(",")
        };
        let labels = match &sides {
            Some(sides) => format!("{POD_TEMPLATE_HASH_LABEL} in ({})", hashes(sides)),
            None => format!("{CANARY_LABEL}={}", canary.name),
        };
        let bindings = sides.clone();
        let read = Box::new(move |object: &_| pod::read(object, bindings.as_ref()));
        Self { sides, watch: LabelledWatch::start(context, canary, POD, labels, read) }
    }

    /// The pods as they were last seen.
    pub fn pods(&self) -> PodList {
        match self.watch.listed() {
            None => PodList::Unlisted,
            Some(Ok(pods)) => PodList::Listed(pods.into_values().collect()),
            Some(Err(failure)) => PodList::Failed(failure.to_string()),
        }
    }
}
