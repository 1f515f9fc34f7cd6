//! Which revision each of a StatefulSet's ordinals has, or is about to have.

use std::collections::BTreeMap;

use super::{Rollout, StatefulSet};
use crate::analysis::Workload;
use crate::rollout::named::{self, NamedPod};
use crate::rollout::{Observed, Pods, Revision, Target};
use haldane_api::{Activity, CanaryStatus, RevisionName};
use haldane_base::names::{self, CONTROLLER_REVISION_LABEL};
use haldane_base::{Span, Time};

/// A pod's creation time is rounded down to the second.
const ROUNDING: Span = Span::secs(1);

/// The number that ends a pod's name.
pub fn ordinal(pod: &NamedPod) -> u32 {
    pod.name.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(u32::MAX)
}

/// Whether it is ready, and is not stopping.
pub fn is_ready(pod: &NamedPod) -> bool {
    pod.live.as_ref().is_some_and(|live| live.ready_since.is_some())
}

impl Rollout {
    /// Whether its status is up to date, and shows no pod but the current revision's.
    pub(super) fn is_all_current(&self) -> bool {
        self.pods.current && self.current_replicas == self.pods.existing
    }

    /// Whether a step needs the list of its pods. At rest, its status says enough.
    pub fn needs_pods(&self, status: &CanaryStatus) -> bool {
        let Some(stable) = &status.stable else { return false };
        let is_on_stable = RevisionName::of(&status.revision_names, stable.revision) == Some(&self.current_revision);
        let is_at_rest = status.activity == Activity::Resting && status.revision_names.len() == 1;
        !(is_at_rest && is_on_stable && self.is_all_current())
    }

    /// A pod's place among the replicas, unless Kubernetes is to remove it for having none.
    pub(super) fn index(&self, pod: &NamedPod) -> Option<u32> {
        ordinal(pod).checked_sub(self.start).filter(|index| *index < self.pods.replicas)
    }

    /// When the pod is available, if it stays ready.
    pub(super) fn available_at(&self, pod: &NamedPod) -> Option<Time> {
        Some(pod.live.as_ref()?.ready_since? + self.min_ready)
    }

    /// With no `minReadySeconds`, a node's clock that runs ahead of ours must not matter.
    pub(super) fn is_available(&self, pod: &NamedPod, now: Time) -> bool {
        self.available_at(pod).is_some_and(|at| self.min_ready == Span::ZERO || at <= now)
    }
}

impl StatefulSet {
    /// Shares the pods out as the status names them. Gives the revisions, and leaves the target the pods that are no revision's.
    pub fn revisions(&self, status: &CanaryStatus, target: &mut Target, now: Time) -> Vec<Revision> {
        let mut revisions = named::revisions(status, &self.stored, target, CONTROLLER_REVISION_LABEL);
        let mut counts = match &self.pods {
            Some(pods) => self.count(status, pods, now),
            None => self.estimate(status),
        };
        let none = Pods { current: self.pods.is_some() || !self.rollout.needs_pods(status), ..Pods::default() };
        for revision in &mut revisions {
            revision.pods = counts.remove(&Some(revision.number)).unwrap_or(none.clone());
        }
        target.pods = counts.remove(&None).unwrap_or(none);
        revisions.retain(|revision| named::is_wanted(status, revision.number) || !revision.pods.is_empty());
        revisions
    }

    /// An ordinal whose pod is missing, stopping or about to be replaced counts for the revision that its next pod will have.
    fn count(&self, status: &CanaryStatus, pods: &[NamedPod], now: Time) -> BTreeMap<Option<u32>, Pods> {
        let (rollout, mut counts) = (&self.rollout, BTreeMap::new());
        let mut add = |name: &str, change: &dyn Fn(&mut Pods)| {
            let revision = RevisionName::revision_of(&status.revision_names, name);
            change(counts.entry(revision).or_insert(Pods { current: true, ..Pods::default() }));
        };
        let partition = rollout.partition.unwrap_or(0).min(rollout.pods.replicas);
        let mut vacant = [partition, rollout.pods.replicas - partition];
        for pod in pods.iter().filter(|pod| pod.live.is_some()) {
            let is_above = rollout.index(pod).map(|index| index >= partition);
            if is_above == Some(true) && pod.revision_name != rollout.update_revision && rollout.partition.is_some() {
                continue;
            }
            if let Some(is_above) = is_above {
                vacant[usize::from(is_above)] = vacant[usize::from(is_above)].saturating_sub(1);
            }
            add(&pod.revision_name, &|pods| {
                pods.existing += 1;
                if is_above.is_some() {
                    pods.replicas += 1;
                    pods.ready += u32::from(is_ready(pod));
                    pods.available += u32::from(rollout.is_available(pod, now));
                }
            });
        }
        for (name, ordinals) in [&rollout.current_revision, &rollout.update_revision].into_iter().zip(vacant) {
            add(name, &|pods| pods.replicas += ordinals);
        }
        counts
    }

    /// With no list of pods: the StatefulSet's own counts at rest, and else the last ones, which decide nothing.
    fn estimate(&self, status: &CanaryStatus) -> BTreeMap<Option<u32>, Pods> {
        let is_at_rest = !self.rollout.needs_pods(status);
        let pods = |side: &haldane_api::Side| match is_at_rest {
            true => self.rollout.pods.clone(),
            false => Pods {
                replicas: side.replicas,
                existing: side.replicas,
                ready: side.ready,
                available: side.ready,
                ..Pods::default()
            },
        };
        status.stable.iter().chain(&status.canary).map(|side| (Some(side.revision), pods(side))).collect()
    }

    /// A revision as its queries select it: by the ordinals that it has had since `since`, or by all that it has.
    pub(super) fn workload_of(&self, seen: &Observed, revision: &Revision, since: Option<Time>) -> Workload {
        let is_its = |pod: &&NamedPod| {
            RevisionName::revision_of(&seen.status.revision_names, &pod.revision_name) == Some(revision.number)
        };
        let born = |pod: &NamedPod| Some((ordinal(pod), pod.live.as_ref()?.created_at + ROUNDING));
        let all = Vec::from_iter(self.pods.iter().flatten().filter(is_its).filter_map(born));
        let old_enough =
            BTreeMap::from_iter(all.iter().copied().filter(|(_, at)| since.is_none_or(|since| *at <= since)));
        let is_stable = seen.status.stable.as_ref().is_some_and(|stable| stable.revision == revision.number);
        let pods = match &Vec::from_iter(old_enough.keys().copied())[..] {
            [] if self.pods.is_none() && is_stable => names::ordinals_pattern(&seen.target_name, None),
            // No pod has this name, and it still differs from the other side's.
            [] => names::workload(&seen.target_name, revision.number).replace('.', "[.]"),
            ordinals => names::ordinals_pattern(&seen.target_name, Some(ordinals)),
        };
        Workload {
            name: seen.status.workload(&seen.target_name, revision.number),
            labels: revision.labels.clone(),
            pods,
            revision: Some(revision.number),
            is_in_place: true,
            deployment: None,
            replaced_at: old_enough.values().max().copied(),
            is_partial: old_enough.len() < all.len(),
        }
    }

    /// The first pod that keeps the next one from being replaced, in words.
    pub(super) fn awaited(&self, name: &str, now: Time) -> Option<String> {
        let (rollout, pods) = (&self.rollout, self.pods.as_ref()?);
        let by_ordinal = BTreeMap::from_iter(pods.iter().map(|pod| (ordinal(pod), pod)));
        let ordinals = (rollout.start..).take(rollout.pods.replicas as usize);
        ordinals.chain(by_ordinal.keys().copied()).find_map(|ordinal| {
            let state = match by_ordinal.get(&ordinal) {
                None => "has yet to be made",
                Some(pod) if pod.live.is_none() || rollout.index(pod).is_none() => "is stopping",
                Some(pod) if !is_ready(pod) && pod.live.iter().any(|live| live.was_ready) => {
                    "is no longer ready, and no other is stopped until it is mended or deleted"
                }
                Some(pod) if !is_ready(pod) => "is not ready",
                Some(pod) if !rollout.is_available(pod, now) => "has not been ready for minReadySeconds",
                Some(_) => return None,
            };
            Some(format!("the pod {name}-{ordinal} {state}"))
        })
    }
}
