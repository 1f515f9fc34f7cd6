//! Shows a StatefulSet's pods or Knative's Revisions as the cluster's Deployments, from which traffic and metrics are drawn.

use std::collections::BTreeMap;

use super::{Watcher, World, labels};
use crate::cluster::{Deployment, UNBOUND};
use haldane_api::{RevisionName, TargetKind};
use haldane_base::Span;
use haldane_core::rollout::named::{StoredName, StoredNames};

impl World {
    /// The kind of the target.
    pub fn kind(&self) -> TargetKind {
        self.setting.plan.kind
    }

    /// Lets the controller of a StatefulSet or a Knative Service do what is due.
    pub(super) fn run_other_kind(&mut self, watcher: &mut dyn Watcher) {
        if self.kind() == TargetKind::StatefulSet {
            self.run_stateful_set(watcher)
        } else {
            self.run_knative(watcher)
        }
        self.mirror();
    }

    /// Whether the admission policy lets a person change the template now.
    #[cfg(test)]
    pub fn takes_a_template(&self) -> bool {
        let is_held = match self.kind() {
            TargetKind::StatefulSet => {
                self.stateful_set.partition >= haldane_core::rollout::stateful_set::RESTING_PARTITION
            }
            _ => self.knative.asked.iter().all(|share| share.revision.is_some()),
        };
        is_held || !self.is_guarded()
    }

    /// What the stored templates say of their revisions.
    pub(super) fn stored_names(&self) -> StoredNames {
        let stored = |(number, hash): (&u32, &String)| {
            Some((*number, StoredName { name: self.revision_names.get(number)?.clone(), labels: labels(hash) }))
        };
        self.archive.iter().filter_map(stored).collect()
    }

    /// The number that the status has for a ControllerRevision or a Knative Revision.
    pub fn number_of(&self, name: &str) -> Option<u32> {
        RevisionName::revision_of(&self.status.revision_names, name)
    }

    /// Makes a Deployment of each revision's pods.
    pub(super) fn mirror(&mut self) {
        let set = &self.stateful_set;
        let live = set.pods.values().filter(|pod| pod.gone_at.is_none());
        let of_set = live.map(|pod| (&pod.revision_name, &set.versions[&pod.revision_name], pod.ready_at, 1));
        let of_knative =
            self.knative.revisions.iter().map(|it| (&it.name, &it.hash, it.ready_at, self.knative_pods(it)));
        let mut deployments = BTreeMap::<u32, Deployment>::new();
        for (name, hash, ready_at, pods) in of_set.chain(of_knative).filter(|(.., pods)| *pods > 0) {
            let live = deployments.entry(self.number_of(name).unwrap_or(UNBOUND)).or_default();
            (live.hash, live.replicas, live.min_ready) = (hash.clone(), live.replicas + pods, self.weather.min_ready);
            *live.pods.entry(ready_at).or_default() += pods;
        }
        for (number, live) in &mut deployments {
            live.first_ready_at = self.cluster.deployments.get(number).and_then(|before| before.first_ready_at);
            live.report(self.now, || Span::ZERO);
        }
        self.cluster.deployments = deployments;
    }

    /// A revision's part of the requests.
    pub fn share(&self, revision: u32) -> f64 {
        if self.kind().moves_pods() {
            return self.router.share(&self.cluster, revision, self.now);
        }
        let its = self.knative.revisions.iter().filter(|live| self.number_of(&live.name) == Some(revision));
        its.map(|live| f64::from(self.knative.percent(&live.name)) / 100.0).sum()
    }

    /// The names of a revision's ready pods in a StatefulSet, by ordinal.
    pub(super) fn ready_ordinals(&self, revision: u32) -> Vec<String> {
        let its = self.stateful_set.pods.iter().filter(|(_, pod)| self.number_of(&pod.revision_name) == Some(revision));
        its.filter(|(_, pod)| pod.is_ready(self.now))
            .map(|(ordinal, _)| format!("{}-{ordinal}", self.setting.name))
            .collect()
    }
}
