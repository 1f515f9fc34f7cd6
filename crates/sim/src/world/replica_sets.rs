//! The target's ReplicaSets in place: what the controller sees of them, and what its writes do.

use super::{Watcher, World, labels};
use crate::cluster::{Deployment, ReplicaSet, TARGET, UNBOUND};
use haldane_api::Mode;
use haldane_base::{Span, version};
use haldane_core::rollout::in_place::{self, InPlace, Write};
use haldane_core::rollout::mode::{self, Traces};
use haldane_core::workload::rollout_status::RolloutStatus;

impl World {
    /// The mode that the controller runs the Canary in.
    pub fn mode_in_force(&self) -> Mode {
        if !self.kind().is_deployment() {
            return Mode::InPlace;
        }
        let has_numbered = self.cluster.deployments.range(1..).any(|(_, live)| live.replica_set.is_none());
        let has_marked_stable = self.marked_stable.iter().any(|number| self.archive.contains_key(number));
        mode::in_force(self.mode, &self.status, Traces { has_numbered, has_marked_stable })
    }

    /// Each with its key, oldest first.
    pub fn replica_sets(&self) -> Vec<(u32, &Deployment, &ReplicaSet)> {
        let all = self.cluster.deployments.iter();
        let mut sets = Vec::from_iter(all.filter_map(|(&key, live)| Some((key, live, live.replica_set.as_ref()?))));
        sets.sort_by_key(|(.., set)| set.id);
        sets
    }

    /// The key of the oldest with this template.
    pub fn with_template(&self, hash: &str, stamp: &Option<String>) -> Option<u32> {
        let is_it = |(_, live, set): &(u32, &Deployment, &ReplicaSet)| {
            live.hash == version::template(hash) && set.stamp == *stamp
        };
        self.replica_sets().into_iter().find(is_it).map(|(key, ..)| key)
    }

    /// The key of the one that the controller knows by this name.
    pub fn named(&self, name: &str) -> Option<u32> {
        self.replica_sets().into_iter().find(|(.., set)| name == self.name_of(set)).map(|(key, ..)| key)
    }

    fn name_of(&self, set: &ReplicaSet) -> String {
        format!("{}-{}", self.setting.name, set.id)
    }

    /// Makes one with no pods, and gives its key.
    pub(super) fn make_replica_set(&mut self, hash: &str, stamp: Option<String>) -> u32 {
        self.kubernetes.made += 1;
        let (id, hash, min_ready) = (self.kubernetes.made, version::template(hash).into(), self.weather.min_ready);
        let replica_set = Some(ReplicaSet { id, stamp, ..ReplicaSet::default() });
        let mut made = Deployment { hash, min_ready, replica_set, ..Deployment::default() };
        made.report(self.now, || Span::ZERO);
        self.cluster.deployments.insert(UNBOUND + id, made);
        self.wake_kubernetes();
        UNBOUND + id
    }

    /// Sets one's size, and notes the target's replicas on it.
    pub(super) fn resize(&mut self, key: u32, replicas: u32, out_of: u32) {
        let (sync_at, desired) = (self.now + self.lag(), self.target.replicas);
        let Some(live) = self.cluster.deployments.get_mut(&key) else { return };
        if let Some(set) = &mut live.replica_set {
            (set.desired_before, set.desired, set.out_of, set.is_uncached) =
                (set.desired, Some(desired), out_of, false);
        }
        if live.replicas != replicas {
            live.scale(replicas, sync_at);
        }
        self.wake(self.now);
        self.wake_kubernetes();
    }

    /// Gives each ReplicaSet the key of its revision, as the status now has it. In the numbered mode, only the one that has pods is kept.
    pub(super) fn follow_bindings(&mut self, watcher: &mut dyn Watcher) {
        let is_in_place = self.mode_in_force() == Mode::InPlace;
        if let Some(own) =
            self.cluster.deployments.get_mut(&TARGET).filter(|own| is_in_place && own.replica_set.is_none())
        {
            self.kubernetes.made += 1;
            let (id, stamp, desired) = (self.kubernetes.made, self.target.stamp.clone(), Some(own.replicas));
            own.replica_set = Some(ReplicaSet { id, stamp, desired, out_of: own.replicas, ..ReplicaSet::default() });
            own.hash = version::template(&own.hash).into();
            self.wake_kubernetes();
        }
        let bound = |set: &ReplicaSet| self.status.in_place.as_ref()?.revision_of(&set.id.to_string());
        let largest = self.replica_sets().into_iter().max_by_key(|(_, live, _)| live.replicas).map(|(key, ..)| key);
        let new_key = |key, set: &ReplicaSet| match is_in_place {
            true => Some(bound(set).unwrap_or(UNBOUND + set.id)),
            false => (Some(key) == largest).then_some(TARGET),
        };
        let moves = self.replica_sets().into_iter().map(|(key, _, set)| (key, new_key(key, set)));
        let moves = Vec::from_iter(moves.filter(|(from, to)| Some(*from) != *to));
        let taken = Vec::from_iter(
            moves.iter().filter_map(|(from, to)| Some((self.cluster.deployments.remove(from)?, (*to)?))),
        );
        for (mut live, key) in taken {
            if live.replica_set.take_if(|_| !is_in_place).is_some() && live.hash == version::template(&self.target.hash)
            {
                live.hash.clone_from(&self.target.hash);
            }
            self.cluster.deployments.insert(key, live);
        }
        if !is_in_place && !moves.is_empty() {
            // Simulated Deployments have no stamp.
            self.target.stamp = None;
        }
        watcher.rebound(&moves);
    }

    /// What only the in-place driver sees. `numbered` are the revisions that are still Deployments.
    pub(super) fn observe_in_place(&self, numbered: Vec<u32>) -> InPlace {
        let observed = |(_, live, set): (u32, &Deployment, &ReplicaSet)| in_place::ReplicaSet {
            name: self.name_of(set),
            pod_template_hash: set.id.to_string(),
            hash: live.hash.clone(),
            stamp: set.stamp.clone(),
            labels: labels(&live.hash),
            desired: if live.cached.replicas == live.replicas { set.desired } else { set.desired_before },
            pods: live.cached.clone(),
        };
        let cached = self.replica_sets().into_iter().filter(|(.., set)| !set.is_uncached);
        InPlace { replica_sets: cached.map(observed).collect(), numbered, reported: self.rollout_status() }
    }

    /// The target's status.
    pub fn rollout_status(&self) -> RolloutStatus {
        RolloutStatus {
            is_current: self.kubernetes.observed_generation == self.target.generation,
            ..self.kubernetes.status
        }
    }

    /// Scales one for the controller, whose cache takes the reply. False for a conflict.
    pub(super) fn resize_if_current(&mut self, key: Option<u32>, replicas: u32) -> bool {
        let is_current = |key: &u32| self.cluster.deployments.get(key).is_some_and(|live| live.cached == live.status);
        let Some(key) = key.filter(is_current) else { return false };
        self.resize(key, replicas, self.target.replicas);
        self.cluster.deployments.entry(key).and_modify(|live| live.cached = live.status.clone());
        true
    }

    /// False for a write that fails.
    pub(super) fn apply_in_place(&mut self, write: &Write) -> bool {
        let is_known = |revision: Option<u32>, hash: &str| {
            let is_running = self.replica_sets().iter().any(|(_, live, _)| live.hash == hash);
            hash == version::template(&self.target.hash)
                || revision.is_some_and(|number| self.archive.contains_key(&number) || is_running)
        };
        match write {
            Write::Make { revision, hash, stamp } => match self.with_template(hash, stamp) {
                Some(key) => {
                    self.cluster.deployments.entry(key).or_default().replica_set.get_or_insert_default().is_uncached =
                        false
                }
                None if is_known(*revision, hash) => _ = self.make_replica_set(hash, stamp.clone()),
                None => return false,
            },
            Write::Resize { replica_set, replicas } => {
                return self.resize_if_current(self.named(replica_set), *replicas);
            }
            Write::Store { revision, hash } | Write::RestoreTemplate { revision, hash, .. }
                if !is_known(Some(*revision), hash) =>
            {
                return false;
            }
            Write::Store { revision, hash } => _ = self.archive.insert(*revision, hash.clone()),
            Write::RestoreTemplate { hash, stamp, .. } => self.edit_target(|target| {
                (target.hash, target.stamp) =
                    (version::of(hash, version::config(&target.hash).map(|_| &**hash)), stamp.clone());
            }),
            Write::Report { status, .. } => {
                self.kubernetes.status = RolloutStatus { progress_at: self.now.floor(Span::secs(1)), ..*status };
                self.kubernetes.observed_generation = self.target.generation;
                self.wake_kubernetes();
            }
        }
        true
    }
}
