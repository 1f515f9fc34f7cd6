//! Kubernetes' Deployment controller, as the opponent of a release in place, and the admission policy that holds it back.
//!
//! It does what the real one does at each event: scales in proportion, rolls, prunes, and writes the status.

use super::{Watcher, World};
use crate::cluster::TARGET;
use haldane_api::Mode;
use haldane_base::{Span, Time};
use haldane_core::rollout::Limits;
use haldane_core::workload::rollout_status::{Progress, RolloutStatus};

/// It stops trying for good about this long after a refusal, until the next event.
const RETRIES_LAST: Span = Span::secs(60);

/// What Kubernetes keeps of the target.
#[derive(Default)]
pub struct Kubernetes {
    /// The target has `revisionHistoryLimit: 0`.
    pub keeps_no_history: bool,
    /// How many ReplicaSets there have been.
    pub(super) made: u32,
    pub(super) status: RolloutStatus,
    pub(super) observed_generation: i64,
    pub(super) sync_at: Option<Time>,
    pub(super) refused_at: Option<Time>,
}

/// The admission policy has refused a write.
struct Refused;

impl World {
    /// Has Kubernetes look at the target soon.
    pub fn wake_kubernetes(&mut self) {
        if self.mode_in_force() == Mode::InPlace {
            let at = self.now + self.lag();
            self.kubernetes.sync_at = Some(self.kubernetes.sync_at.map_or(at, |due| due.min(at)));
        }
    }

    /// The policy has changed, which is no event for Kubernetes. It notices only if it is still trying.
    pub(super) fn follow_policy(&mut self) {
        if self.kubernetes.refused_at.is_some_and(|at| self.now - at < RETRIES_LAST) {
            self.wake_kubernetes();
        }
    }

    /// Whether the policy applies. A status that is lost leaves it to the finalizer.
    pub fn is_guarded(&self) -> bool {
        self.status.guarded || (self.status.state.is_none() && self.mode == Mode::InPlace && self.has_finalizer)
    }

    /// One pass, if it is due.
    pub(super) fn run_deployment_controller(&mut self, watcher: &mut dyn Watcher) {
        let is_due = self.kubernetes.sync_at.take_if(|at| *at <= self.now).is_some();
        if !is_due || self.target_is_deleted || self.cluster.deployments.contains_key(&TARGET) {
            return;
        }
        let before = self.rollout_status();
        match (self.target.paused, before.progress) {
            (true, Progress::Failed | Progress::Paused) => {}
            (true, _) => self.set_progress(Progress::Paused),
            (false, Progress::Paused) => self.set_progress(Progress::Moving),
            (false, _) => {}
        }
        let is_scaled =
            self.active().iter().any(|&key| self.desired(key).is_some_and(|desired| desired != self.target.replicas));
        let result = if self.target.paused || is_scaled { self.follow_replicas(watcher) } else { self.roll(watcher) };
        if result.is_err() {
            self.kubernetes.refused_at = Some(self.now);
        }
        if self.rollout_status() != before {
            watcher.reported(self);
            self.wake(self.now);
        }
    }

    fn size(&self, key: u32) -> u32 {
        self.cluster.deployments[&key].replicas
    }

    fn desired(&self, key: u32) -> Option<u32> {
        self.cluster.deployments[&key].replica_set.as_ref()?.desired
    }

    /// The keys of those that are asked for pods, oldest first.
    fn active(&self) -> Vec<u32> {
        self.replica_sets().into_iter().filter(|(_, live, _)| live.replicas > 0).map(|(key, ..)| key).collect()
    }

    fn newest(&self) -> Option<u32> {
        self.with_template(&self.target.hash, &self.target.stamp)
    }

    fn limits(&self) -> Limits {
        Limits::of_kubernetes(self.target.replicas, self.target.strategy)
    }

    fn set_progress(&mut self, progress: Progress) {
        (self.kubernetes.status.progress, self.kubernetes.status.progress_at) =
            (progress, self.now.floor(Span::secs(1)));
    }

    /// The rule of `deploy/policies/guard.yaml`.
    fn allows(&self, key: u32, to: u32) -> bool {
        let (live, desired) = (&self.cluster.deployments[&key], self.target.replicas);
        let (hash, from) = (live.replica_set.as_ref().map(|set| set.id.to_string()), live.replicas);
        let permits = self.status.in_place.as_deref().cloned().unwrap_or_default();
        let is_raised = from > 0 && to > from && Some(desired) > self.desired(key);
        !self.is_guarded()
            || to == from
            || (to == desired && (to == 0 || hash == permits.resting))
            || (is_raised && hash.is_some_and(|hash| permits.may_grow.contains(&hash)))
    }

    fn try_resize(&mut self, watcher: &mut dyn Watcher, key: u32, to: u32) -> Result<(), Refused> {
        if !self.allows(key, to) {
            return Err(Refused);
        }
        if to != self.size(key) {
            watcher.resized(self, key, to);
        } else if self.desired(key) == Some(self.target.replicas) {
            return Ok(());
        }
        self.resize(key, to, self.limits().ceiling);
        Ok(())
    }

    /// A lone ReplicaSet gets all the replicas. Several share the change, the largest first, and that one gets what is left over.
    fn follow_replicas(&mut self, watcher: &mut dyn Watcher) -> Result<(), Refused> {
        let (mut active, replicas) = (self.active(), self.target.replicas);
        if active.len() <= 1 {
            let latest = self.newest().or(self.replica_sets().last().map(|(key, ..)| *key));
            if let Some(key) = active.first().copied().or(latest).filter(|&key| self.size(key) != replicas) {
                self.try_resize(watcher, key, replicas)?;
            }
        } else {
            let allowed = if replicas > 0 { self.limits().ceiling } else { 0 };
            let mut left = i64::from(allowed) - active.iter().map(|&key| i64::from(self.size(key))).sum::<i64>();
            let is_adding = left > 0;
            if is_adding {
                active.reverse();
            }
            active.sort_by_key(|&key| std::cmp::Reverse(self.size(key)));
            let mut sizes = Vec::new();
            for &key in &active {
                let (size, out_of) =
                    (self.size(key), self.cluster.deployments[&key].replica_set.as_ref().map_or(1, |set| set.out_of));
                let part =
                    (f64::from(size) * f64::from(allowed) / f64::from(out_of.max(1))).round() as i64 - i64::from(size);
                let part = if left == 0 {
                    0
                } else if is_adding {
                    part.min(left)
                } else {
                    part.max(left)
                };
                left -= part;
                sizes.push(i64::from(size) + part);
            }
            sizes[0] += left;
            for (key, size) in active.into_iter().zip(sizes) {
                self.try_resize(watcher, key, size.max(0) as u32)?;
            }
        }
        if self.target.paused {
            self.prune()?;
        }
        self.write_counts();
        Ok(())
    }

    /// A rolling update. A refusal to grow ends the pass, and one to shrink is passed over.
    fn roll(&mut self, watcher: &mut dyn Watcher) -> Result<(), Refused> {
        let (Limits { ceiling, floor }, replicas) = (self.limits(), self.target.replicas);
        let all: u32 = self.active().iter().map(|&key| self.size(key)).sum();
        let grown = |size: u32| replicas.min(size + ceiling.saturating_sub(all));
        let new = match self.newest() {
            Some(key) => key,
            None if self.is_guarded() && grown(0) > 0 => {
                if self.kubernetes.status.progress != Progress::Refused {
                    self.set_progress(Progress::Refused);
                }
                return Err(Refused);
            }
            None => {
                self.set_progress(Progress::Moving);
                self.make_replica_set(&self.target.hash.clone(), self.target.stamp.clone())
            }
        };
        let mut shrunk = Ok(());
        if grown(self.size(new)) != self.size(new) {
            self.try_resize(watcher, new, grown(self.size(new)))?;
        } else {
            let available =
                |world: &Self, key: u32| world.cluster.deployments[&key].status.available.min(world.size(key));
            let mut spare = all.saturating_sub(floor + self.size(new) - available(self, new));
            for key in self.active().into_iter().filter(|&key| key != new) {
                let taken = spare.min(self.size(key));
                spare -= taken;
                shrunk = shrunk.and_then(|()| self.try_resize(watcher, key, self.size(key) - taken));
            }
        }
        if is_complete(&self.rollout_status(), replicas) {
            self.prune()?;
        }
        self.write_rollout_status();
        shrunk
    }

    fn prune(&mut self) -> Result<(), Refused> {
        let is_spent = |key: u32| self.kubernetes.keeps_no_history && Some(key) != self.newest();
        let spent = self.replica_sets().into_iter().filter(|(key, live, _)| is_spent(*key) && live.status.is_empty());
        for (key, hash) in Vec::from_iter(spent.map(|(key, _, set)| (key, set.id.to_string()))) {
            let resting = self.status.in_place.as_ref().and_then(|in_place| in_place.resting.as_ref());
            if self.is_guarded() && resting.is_none_or(|resting| *resting == hash) {
                return Err(Refused);
            }
            self.delete(key);
            self.wake(self.now);
        }
        Ok(())
    }

    fn write_counts(&mut self) {
        let sets = self.replica_sets();
        let all = haldane_core::rollout::Pods::sum(sets.iter().map(|(_, live, _)| &live.status));
        self.kubernetes.status = RolloutStatus {
            pods: all.existing,
            updated: self.newest().map_or(0, |key| self.cluster.deployments[&key].status.existing),
            ready: all.ready,
            available: all.available,
            unavailable: all.replicas.saturating_sub(all.available),
            is_available: all.available >= self.limits().floor,
            ..self.kubernetes.status
        };
        self.kubernetes.observed_generation = self.target.generation;
    }

    /// A rollout that makes no progress for the deadline has failed, whatever it is waiting for.
    fn write_rollout_status(&mut self) {
        let before = self.kubernetes.status;
        self.write_counts();
        let now = self.rollout_status();
        let has_moved = now.updated > before.updated
            || now.pods.saturating_sub(now.updated) < before.pods.saturating_sub(before.updated)
            || now.ready > before.ready
            || now.available > before.available;
        let deadline = now.progress_at + self.target.deadline + Span::secs(1);
        match now.progress {
            Progress::Complete if now.pods == now.updated => {}
            _ if is_complete(&now, self.target.replicas) => self.set_progress(Progress::Complete),
            _ if has_moved => self.set_progress(Progress::Moving),
            Progress::Moving if self.now >= deadline => self.set_progress(Progress::Failed),
            _ => {}
        }
        if self.kubernetes.status.progress == Progress::Moving {
            let deadline = self.kubernetes.status.progress_at + self.target.deadline + Span::secs(1);
            self.kubernetes.sync_at.get_or_insert(deadline);
        }
    }
}

/// Whether `kubectl rollout status` would succeed, but for a failure that the conditions still tell of.
pub fn is_complete(status: &RolloutStatus, replicas: u32) -> bool {
    status.is_current && [status.updated, status.pods, status.available] == [replicas; 3]
}
