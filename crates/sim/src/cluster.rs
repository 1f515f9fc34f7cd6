//! Simulated Deployments, with the lags of the real ones: pods follow a write, the status follows
//! the pods, and the controller's cache follows the status.

use std::collections::BTreeMap;

use haldane_base::{Span, Time};
use haldane_core::rollout::Pods;

/// The key of the user's Deployment among the revisions'.
pub const TARGET: u32 = 0;
/// The key of a ReplicaSet that is no revision's is this, plus its place in the order of making.
pub const UNBOUND: u32 = 1 << 30;
/// When a pod that stays unready turns ready.
pub const NEVER: Time = Time(i64::MAX);

/// One Deployment's spec, its pods, its status and the controller's cached copy of that.
#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub hash: String,
    pub replicas: u32,
    /// How many pods turn ready at each time.
    pub pods: BTreeMap<Time, u32>,
    pub min_ready: Span,
    /// When its first pod was seen to be ready.
    pub first_ready_at: Option<Time>,
    /// How many of its pods have been ready and are not.
    pub dropped_out: u32,
    /// The budget at its last write.
    pub budget: u32,
    pub tried_against: Option<u32>,
    /// Its template has changed since it was made.
    pub retemplated: bool,
    /// When Kubernetes acts on the last write.
    pub sync_at: Option<Time>,
    pub report_at: Option<Time>,
    pub status: Pods,
    pub cached: Pods,
    pub cache_at: Option<Time>,
    /// What it has besides, if it is one of the target's ReplicaSets in place.
    pub replica_set: Option<ReplicaSet>,
}

/// What tells one of the target's ReplicaSets from the others, and Kubernetes' notes on it.
#[derive(Clone, Debug, Default)]
pub struct ReplicaSet {
    /// Its place in the order of making, which is also its `pod-template-hash`.
    pub id: u32,
    pub stamp: Option<String>,
    /// The target's replicas when it was last scaled, and the time before.
    pub desired: Option<u32>,
    pub desired_before: Option<u32>,
    /// All the pods that its size was then a part of.
    pub out_of: u32,
    /// It had no pods when the controller started, so no cache has it.
    pub is_uncached: bool,
}

/// By revision. The user's Deployment is there as its one ReplicaSet, or in place as all of them.
#[derive(Default)]
pub struct Cluster {
    pub deployments: BTreeMap<u32, Deployment>,
    /// The most pods there may be. Refused ones are tried again only at the next write, as after a long back-off.
    pub quota: Option<u32>,
}

impl Cluster {
    /// All pods, and the available ones.
    pub fn totals(&self, now: Time) -> (u32, u32) {
        let sum = |(pods, available), deployment: &Deployment| {
            (pods + deployment.existing(), available + deployment.available(now))
        };
        self.deployments.values().fold((0, 0), sum)
    }

    /// How many of a revision's pods are ready.
    pub fn ready(&self, revision: u32, now: Time) -> u32 {
        self.deployments.get(&revision).map_or(0, |deployment| deployment.ready_by(now))
    }

    /// How many more pods the quota has room for.
    pub fn room(&self, now: Time) -> u32 {
        self.quota.map_or(u32::MAX, |quota| quota.saturating_sub(self.totals(now).0))
    }

    /// When any Deployment next changes by itself.
    pub fn next_event(&self, now: Time) -> Option<Time> {
        self.deployments.values().filter_map(|deployment| deployment.next_event(now)).min()
    }
}

impl Deployment {
    /// How many pods it has.
    pub fn existing(&self) -> u32 {
        self.pods.values().sum()
    }

    /// How many of its pods are ready by then.
    pub fn ready_by(&self, time: Time) -> u32 {
        self.pods.range(..=time).map(|(_, count)| count).sum()
    }

    /// How many have been ready for `minReadySeconds`.
    pub fn available(&self, now: Time) -> u32 {
        self.ready_by(now - self.min_ready)
    }

    fn next_event(&self, now: Time) -> Option<Time> {
        let first_after = |time: Time| self.pods.range(time + Span(1)..NEVER).next().map(|(&at, _)| at);
        let turns_available = first_after(now - self.min_ready).map(|at| at + self.min_ready);
        [self.sync_at, self.report_at, self.cache_at, first_after(now), turns_available].into_iter().flatten().min()
    }

    /// Sets its replicas, which Kubernetes acts on at `sync_at`.
    pub fn scale(&mut self, replicas: u32, sync_at: Time) {
        self.replicas = replicas;
        self.sync_at.get_or_insert(sync_at);
        self.status = Pods { replicas, current: false, ..self.status.clone() };
    }

    /// Makes some of its available pods unready until `back_at`, and lets every cache know at once.
    #[cfg(test)]
    pub fn drop_out(&mut self, pods: u32, now: Time, back_at: Time) {
        let Some(available) = self.pods.get_mut(&Time(0)).filter(|_| self.sync_at.or(self.report_at).is_none()) else {
            return;
        };
        let dropped = pods.min(*available);
        (*available, self.dropped_out) = (*available - dropped, self.dropped_out + dropped);
        *self.pods.entry(back_at).or_default() += dropped;
        self.pods.retain(|_, count| *count > 0);
        self.report(now, || Span::ZERO);
        self.cached = self.status.clone();
    }

    /// Removes pods, or makes up to `room`. As in Kubernetes, the status names the new generation before it has the new counts.
    pub fn sync(&mut self, report_at: Time, room: u32, mut ready_at: impl FnMut() -> Time) {
        let missing = self.replicas.saturating_sub(self.existing()).min(room);
        for count in [missing / 2, missing - missing / 2].into_iter().filter(|&count| count > 0) {
            *self.pods.entry(ready_at()).or_default() += count;
        }
        // Unready pods go first, and then those that have been ready for the shortest time.
        let mut surplus = self.existing().saturating_sub(self.replicas);
        for count in self.pods.values_mut().rev() {
            let removed = surplus.min(*count);
            (*count, surplus) = (*count - removed, surplus - removed);
        }
        self.pods.retain(|_, count| *count > 0);
        (self.sync_at, self.report_at, self.status.current) = (None, Some(report_at), true);
    }

    /// Brings the status and then the cache up to date, as far as their lags allow.
    pub fn report(&mut self, now: Time, cache_lag: impl FnOnce() -> Span) {
        self.report_at.take_if(|at| *at <= now);
        if self.report_at.is_none() && self.sync_at.is_none() {
            let (ready, available) = (self.ready_by(now), self.available(now));
            let (replicas, existing) = (self.replicas, self.existing());
            let trouble = (existing < replicas).then(|| "exceeded quota".into());
            self.status = Pods { replicas, existing, ready, available, current: true, trouble };
            self.dropped_out = self.dropped_out.min(existing - ready);
            self.first_ready_at = self.first_ready_at.or((ready > 0).then_some(now));
            // Long-ready pods are alike, and one entry for them keeps a large Deployment quick.
            self.pods.retain(|at, _| *at > now - self.min_ready);
            self.pods.extend((available > 0).then_some((Time(0), available)));
        }
        if self.cached != self.status && self.cache_at.is_none() {
            self.cache_at = Some(now + cache_lag());
        }
        if self.cache_at.take_if(|at| *at <= now).is_some() {
            self.cached = self.status.clone();
        }
    }
}
