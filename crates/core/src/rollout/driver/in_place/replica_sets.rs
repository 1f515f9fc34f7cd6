//! The target's ReplicaSets, and which revision each is.

use super::InPlace;
use crate::rollout::{Labels, Pods, Revision, Target};
use haldane_api::{Activity, CanaryStatus, InPlaceStatus};

/// One of the target's ReplicaSets.
#[derive(Clone, Debug, Default)]
pub struct ReplicaSet {
    pub name: String,
    pub pod_template_hash: String,
    /// The hash of its template, which is its version.
    pub hash: String,
    pub stamp: Option<String>,
    /// Its pods' labels.
    pub labels: Labels,
    /// The Deployment's replicas when it was last scaled. While they are not the present ones, Kubernetes may resize it.
    pub desired: Option<u32>,
    pub pods: Pods,
}

impl ReplicaSet {
    /// Whether Kubernetes takes it that the Deployment has been scaled, and this one has yet to follow.
    pub(super) fn is_behind(&self, target: &Target) -> bool {
        self.pods.replicas > 0 && self.desired != Some(target.replicas)
    }

    fn settled_pods(&self, target: &Target) -> Pods {
        Pods { current: self.pods.current && !self.is_behind(target), ..self.pods.clone() }
    }
}

impl InPlace {
    /// Shares the ReplicaSets out as the status says. Gives the revisions, by rising number with the `numbered` ones,
    /// and leaves the target the pods of those that are no revision's.
    pub fn revisions(&self, status: &CanaryStatus, target: &mut Target, numbered: Vec<Revision>) -> Vec<Revision> {
        let in_place = status.in_place.as_deref();
        let on_trial = status.canary.iter().filter(|_| status.activity == Activity::Releasing);
        let sides = Vec::from_iter(status.stable.iter().chain(on_trial).map(|side| side.revision));
        let left = in_place.and_then(|in_place| self.with_hash(in_place.restarting_from.as_deref()?));
        let revision = |set: &ReplicaSet| {
            let number = in_place?.revision_of(&set.pod_template_hash)?;
            (sides.contains(&number) || !set.pods.is_empty()).then(|| Revision {
                number,
                hash: set.hash.clone(),
                labels: set.labels.clone(),
                stamp: set.stamp.clone(),
                restarting_from: left.filter(|left| left.hash == set.hash).map(|left| left.stamp.clone()),
                pods: set.settled_pods(target),
                ..Revision::default()
            })
        };
        let mut revisions = Vec::from_iter(self.replica_sets.iter().filter_map(revision).chain(numbered));
        revisions.sort_by_key(|revision| revision.number);
        let unbound = Vec::from_iter(self.unbound(in_place).map(|set| set.settled_pods(target)));
        target.pods = Pods::sum(unbound.iter());
        revisions
    }

    /// The ReplicaSet that runs this revision.
    pub fn of_revision(&self, status: Option<&InPlaceStatus>, revision: u32) -> Option<&ReplicaSet> {
        self.with_hash(status?.hash_of(revision)?)
    }

    pub(super) fn with_hash(&self, pod_template_hash: &str) -> Option<&ReplicaSet> {
        self.replica_sets.iter().find(|set| set.pod_template_hash == pod_template_hash)
    }

    /// Those that have pods and are no revision's.
    pub(super) fn unbound<'a>(&'a self, status: Option<&'a InPlaceStatus>) -> impl Iterator<Item = &'a ReplicaSet> {
        let is_bound =
            move |set: &ReplicaSet| status.is_some_and(|status| status.revision_of(&set.pod_template_hash).is_some());
        self.replica_sets.iter().filter(move |set| !set.pods.is_empty() && !is_bound(set))
    }

    /// The one with exactly this template. Of several, Kubernetes takes the oldest.
    pub(super) fn with_template(&self, hash: &str, stamp: &Option<String>) -> Option<&ReplicaSet> {
        self.replica_sets.iter().find(|set| set.hash == hash && set.stamp == *stamp)
    }

    /// The one that Kubernetes calls new, and would move every pod to.
    pub(super) fn newest(&self, target: &Target) -> Option<&ReplicaSet> {
        self.with_template(&target.hash, &target.stamp)
    }

    /// The one that has the most pods of this version, if any has one.
    pub(super) fn running(&self, hash: &str) -> Option<&ReplicaSet> {
        let alike = self.replica_sets.iter().filter(|set| set.hash == hash && set.pods.replicas > 0);
        alike.max_by_key(|set| set.pods.replicas)
    }
}
