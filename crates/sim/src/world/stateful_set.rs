//! Kubernetes' StatefulSet controller, the admission policy that holds it back, and what the controller's writes do to both.

use std::collections::BTreeMap;

use rand::RngExt;

use super::{Watcher, World};
use crate::Behaviour;
use crate::cluster::NEVER;
use haldane_base::{Span, Time};
use haldane_core::rollout::named::NamedPod;
use haldane_core::rollout::stateful_set::{Rollout, StatefulSet as Observed, Write};
use haldane_core::rollout::{Pod, Pods};

const STOP_TIME: Span = Span::secs(3);

/// One pod, whose name the next will have too.
#[derive(Clone, Debug, PartialEq)]
pub struct OrdinalPod {
    pub revision_name: String,
    pub created_at: Time,
    pub ready_at: Time,
    pub was_ready: bool,
    pub dropped_out_at: Option<Time>,
    /// Set once it is stopping.
    pub gone_at: Option<Time>,
}

/// What a StatefulSet has beside the fields of every target.
#[derive(Default)]
pub struct StatefulSet {
    /// `podManagementPolicy: Parallel`
    pub is_parallel: bool,
    pub start: u32,
    pub partition: u32,
    /// A disruption budget lets no pod be evicted.
    pub refuses_evictions: bool,
    /// By ordinal.
    pub pods: BTreeMap<u32, OrdinalPod>,
    /// The version of each ControllerRevision.
    pub versions: BTreeMap<String, String>,
    /// Its status, with the generation that this is of.
    status: (i64, Rollout),
    /// The pods at Kubernetes' last event, and how many were available.
    announced: (Vec<NamedPod>, usize),
    /// The pods as the controller's watch has them, and when that next catches up.
    watched: Vec<NamedPod>,
    watched_at: Option<Time>,
}

impl OrdinalPod {
    /// Whether it takes requests at that time.
    pub fn is_ready(&self, at: Time) -> bool {
        self.ready_at <= at && self.gone_at.is_none()
    }
}

impl World {
    /// Gives the StatefulSet all its pods, on the target's version.
    pub fn fill_stateful_set(&mut self) {
        let ready_at = if self.behaviour(&self.target.hash) == Behaviour::Unready { NEVER } else { Time(0) };
        let (revision_name, set) = (self.update_revision(), &mut self.stateful_set);
        set.status.1.current_revision = revision_name.clone();
        let pod = OrdinalPod {
            revision_name,
            created_at: Time(0),
            ready_at,
            was_ready: false,
            dropped_out_at: None,
            gone_at: None,
        };
        set.pods = (set.start..).zip(vec![pod; self.target.replicas as usize]).collect();
        self.wake_kubernetes();
    }

    /// The name of the template's ControllerRevision, which is made if it is new.
    fn update_revision(&mut self) -> String {
        let name = format!("{}-{}{}", self.setting.name, self.target.hash, self.target.stamp.as_deref().unwrap_or(""));
        self.stateful_set.versions.insert(name.clone(), self.target.hash.clone());
        name
    }

    /// Whether a pod has changed, and the controller's watch has yet to show that.
    pub fn has_unwatched_pods(&self) -> bool {
        self.stateful_set.watched != self.named_pods()
    }

    /// Deletes a pod, as anyone may.
    pub fn stop_pod(&mut self, ordinal: u32) {
        if let Some(pod) = self.stateful_set.pods.get_mut(&ordinal) {
            pod.gone_at.get_or_insert(self.now + STOP_TIME);
        }
    }

    fn is_available(&self, pod: &OrdinalPod) -> bool {
        pod.is_ready(self.now - self.weather.min_ready)
    }

    /// When a pod or the watch next changes by itself.
    pub(super) fn next_stateful_set_event(&self) -> Option<Time> {
        let (set, min_ready) = (&self.stateful_set, self.weather.min_ready);
        let turns = set
            .pods
            .values()
            .filter(|pod| pod.ready_at < NEVER)
            .flat_map(|pod| [pod.ready_at, pod.ready_at + min_ready]);
        let goes = set.pods.values().filter_map(|pod| pod.gone_at);
        turns.filter(|at| *at > self.now).chain(goes).chain(set.watched_at).min()
    }

    /// Lets the kubelets, Kubernetes' controller and the watch do what is due.
    pub(super) fn run_stateful_set(&mut self, watcher: &mut dyn Watcher) {
        let now = self.now;
        self.stateful_set.pods.retain(|_, pod| pod.gone_at.is_none_or(|at| at > now));
        self.stateful_set.pods.values_mut().for_each(|pod| pod.was_ready |= pod.ready_at <= now);
        if self.kubernetes.sync_at.take_if(|at| *at <= now).is_some() {
            self.sync_pods(watcher);
            self.write_status();
        }
        let available = self.stateful_set.pods.values().filter(|pod| self.is_available(pod)).count();
        let present = (self.named_pods(), available);
        if self.stateful_set.announced != present {
            self.stateful_set.announced = present;
            self.wake_kubernetes();
        }
        if self.stateful_set.watched != self.stateful_set.announced.0 && self.stateful_set.watched_at.is_none() {
            self.stateful_set.watched_at = Some(now + self.lag());
        }
        if self.stateful_set.watched_at.take_if(|at| *at <= now).is_some() {
            self.stateful_set.watched = self.named_pods();
            self.wake(now);
        }
    }

    /// One pass: makes the missing pods, removes the surplus, and then updates one from the top. Unless it is parallel,
    /// it stops at the first pod that is not available.
    fn sync_pods(&mut self, watcher: &mut dyn Watcher) {
        let update = self.update_revision();
        let StatefulSet { is_parallel, start, partition, .. } = self.stateful_set;
        let end = start + self.target.replicas;
        for ordinal in start..end {
            let is_available = self.stateful_set.pods.get(&ordinal).map(|pod| self.is_available(pod));
            if is_available.is_none() {
                let current = &self.stateful_set.status.1.current_revision;
                self.start_pod(ordinal, if ordinal - start < partition { current } else { &update }.clone(), watcher);
            }
            if is_available != Some(true) && !is_parallel {
                return;
            }
        }
        for ordinal in Vec::from_iter(self.stateful_set.pods.range(end..).rev().map(|(ordinal, _)| *ordinal)) {
            let first_unready = self.stateful_set.pods.iter().find(|(_, pod)| !pod.is_ready(self.now));
            let is_ready = self.stateful_set.pods[&ordinal].is_ready(self.now);
            if is_parallel || is_ready || first_unready.is_some_and(|(first, _)| *first == ordinal) {
                self.stop_pod(ordinal);
            }
            if !is_parallel {
                return;
            }
        }
        for ordinal in (start + partition..end).rev() {
            let pod = &self.stateful_set.pods[&ordinal];
            if pod.revision_name != update && pod.gone_at.is_none() {
                watcher.stops(self, ordinal);
                return self.stop_pod(ordinal);
            } else if !self.is_available(pod) {
                return;
            }
        }
    }

    fn start_pod(&mut self, ordinal: u32, revision_name: String, watcher: &mut dyn Watcher) {
        let ready_at = match self.behaviour(&self.stateful_set.versions[&revision_name]) {
            Behaviour::Unready => NEVER,
            _ => self.now + Span(self.rng.random_range(1..=self.weather.start_up.0)),
        };
        let pod = OrdinalPod {
            revision_name,
            created_at: self.now,
            ready_at,
            was_ready: false,
            dropped_out_at: None,
            gone_at: None,
        };
        self.stateful_set.pods.insert(ordinal, pod);
        watcher.started(self, ordinal);
    }

    /// Once every pod has the template's revision it becomes the current one, unless the policy refuses that whole status.
    fn write_status(&mut self) {
        let (update_revision, replicas) = (self.update_revision(), self.target.replicas);
        let (set, now) = (&self.stateful_set, self.now);
        let count =
            |is_meant: &dyn Fn(&OrdinalPod) -> bool| set.pods.values().filter(|pod| is_meant(pod)).count() as u32;
        let of = |name: &str| count(&|pod| pod.revision_name == name && pod.gone_at.is_none());
        let (ready, available) = (count(&|pod| pod.is_ready(now)), count(&|pod| self.is_available(pod)));
        let is_complete = of(&update_revision) >= replicas && ready >= replicas;
        let before = &set.status.1.current_revision;
        let current_revision = if is_complete { &update_revision } else { before }.clone();
        let is_allowed = self.status.current_revision.as_ref().is_none_or(|allowed| *allowed == current_revision);
        if current_revision != *before && self.is_guarded() && !is_allowed {
            self.kubernetes.refused_at = Some(now);
            return;
        }
        let pods = Pods { existing: set.pods.len() as u32, ready, available, ..Pods::default() };
        let status = Rollout {
            current_replicas: of(&current_revision),
            current_revision,
            update_revision,
            pods,
            ..Rollout::default()
        };
        if set.status != (self.target.generation, status.clone()) {
            self.stateful_set.status = (self.target.generation, status);
            self.wake(now);
        }
    }

    fn named_pods(&self) -> Vec<NamedPod> {
        let named = |(ordinal, pod): (&u32, &OrdinalPod)| {
            let name = format!("{}-{ordinal}", self.setting.name);
            let live = Pod {
                name: name.clone(),
                node: Some(format!("node-{ordinal}")),
                created_at: pod.created_at,
                ready_since: pod.is_ready(self.now).then_some(pod.ready_at),
                unready_since: pod.dropped_out_at.filter(|_| !pod.is_ready(self.now)),
                was_ready: pod.was_ready,
                ..Pod::default()
            };
            let (uid, revision_name) = (pod.created_at.0.to_string(), pod.revision_name.clone());
            NamedPod { name, uid, revision_name, live: pod.gone_at.is_none().then_some(live) }
        };
        self.stateful_set.pods.iter().map(named).collect()
    }

    /// What only the StatefulSet's driver sees.
    pub(super) fn observe_stateful_set(&self) -> Observed {
        let StatefulSet { start, partition, status: (generation, status), watched, .. } = &self.stateful_set;
        let pods = Pods {
            replicas: self.target.replicas,
            current: *generation == self.target.generation,
            ..status.pods.clone()
        };
        let rollout = Rollout {
            partition: Some(*partition),
            start: *start,
            min_ready: self.weather.min_ready,
            pods,
            ..status.clone()
        };
        let is_listed =
            rollout.needs_pods(&self.status) && self.now > self.running_since && self.listing_fault.is_none();
        Observed { pods: is_listed.then(|| watched.clone()), rollout, stored: self.stored_names() }
    }

    /// False for a write that fails. As the controller does, it reads the pods again before it stops one.
    pub(super) fn apply_stateful_set(&mut self, write: &Write, watcher: &mut dyn Watcher) -> bool {
        let is_confirmed = !self.has_unwatched_pods();
        let may_evict = is_confirmed && !self.stateful_set.refuses_evictions;
        let is_forced = self.status.rollback.as_ref().is_some_and(|rollback| rollback.now);
        match write {
            Write::Partition { replaces: Some(_), .. } | Write::Evict(_) if !may_evict => return false,
            Write::Delete(_) if !is_confirmed && !is_forced => return false,
            Write::Partition { partition, .. } => {
                self.stateful_set.partition = *partition;
                self.edit_target(|_| {});
            }
            Write::SetCurrent(revision) => {
                let status = &mut self.stateful_set.status.1;
                (status.current_revision, status.current_replicas) = (revision.name.clone(), 0);
            }
            Write::Evict(name) | Write::Delete(name) => {
                let uid = |pods: &[NamedPod]| pods.iter().find(|pod| pod.name == *name).map(|pod| pod.uid.clone());
                let ordinal = name.rsplit('-').next().and_then(|digits| digits.parse().ok());
                let Some(ordinal) = ordinal.filter(|_| uid(&self.named_pods()) == uid(&self.stateful_set.watched))
                else {
                    return false;
                };
                watcher.stops(self, ordinal);
                self.stop_pod(ordinal);
            }
            Write::RestoreTemplate(revision) => {
                let Some(hash) = self.stateful_set.versions.get(&revision.name).cloned() else { return false };
                let stamp =
                    revision.name.strip_prefix(&format!("{}-{hash}", self.setting.name)).filter(|it| !it.is_empty());
                self.edit_target(|target| (target.hash, target.stamp) = (hash, stamp.map(String::from)));
            }
        }
        self.wake_kubernetes();
        true
    }
}
