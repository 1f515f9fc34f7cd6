//! One stretch of leading, with caches and tasks of its own. All of it ends when it is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;

use super::cache::Caches;
use super::cluster::Cluster;
use super::store::Key;
use super::watch::{self, Scope};
use super::{Controller, fleet, route_watch, tasks};
use crate::api::Time;

/// How long a step in progress, and its Events, may delay the hand-over.
const WIND_DOWN: Duration = Duration::from_secs(2);

/// Each takes a connection, and holds what it works on. A burst beyond them waits with nothing in hand.
pub const MAX_STEPS: usize = 16;
const MAX_PROBES: usize = 4;

type Task = (Arc<Bell>, JoinHandle<()>);

pub struct Term {
    pub context: Arc<Context>,
}

pub struct Context {
    pub controller: Arc<Controller>,
    pub cluster: Cluster,
    pub caches: Mutex<Caches>,
    /// Each Canary's and Fleet's task. Lock `caches` first.
    pub actors: Mutex<BTreeMap<Key, Task>>,
    pub route_watches: Mutex<BTreeMap<route_watch::Watched, JoinHandle<()>>>,
    pub running_since: Time,
    /// A turn to call the API server in a step, and one to probe.
    pub steps: Semaphore,
    pub probes: Semaphore,
    leader: Gauge,
    /// How many kinds each scope has yet to list.
    unlisted: Mutex<BTreeMap<Scope, usize>>,
    pub is_ending: AtomicBool,
}

/// Wakes a task, and tells it how long it has kept the news waiting.
#[derive(Default)]
pub struct Bell {
    notify: Notify,
    first_rung: Mutex<Option<Time>>,
    pub config_changed: AtomicBool,
    /// A bit for each kind.
    pub route_changed: AtomicU8,
}

impl Bell {
    fn ring(&self) {
        self.first_rung.lock().get_or_insert_with(Time::now);
        self.notify.notify_one();
    }

    pub async fn rings(&self) {
        self.notify.notified().await;
    }

    pub fn answer(&self) -> Option<Time> {
        self.first_rung.lock().take()
    }
}

impl Term {
    pub fn new(controller: Arc<Controller>, cluster: Cluster, leader: Gauge) -> Self {
        let context = Context {
            cluster,
            controller,
            caches: Mutex::default(),
            actors: Mutex::default(),
            route_watches: Mutex::default(),
            running_since: Time::now(),
            steps: Semaphore::new(MAX_STEPS),
            probes: Semaphore::new(MAX_PROBES),
            leader,
            unlisted: Mutex::default(),
            is_ending: AtomicBool::new(false),
        };
        Self { context: Arc::new(context) }
    }

    /// Returns only to say why it cannot go on.
    pub async fn serve(&self) -> String {
        watch::start(&self.context).join_next().await;
        "a watch ended, so the caches can no longer be trusted".into()
    }

    /// The status is stored before every act, so only the story is left to finish.
    pub async fn wind_down(&self) {
        self.context.is_ending.store(true, Relaxed);
        let actors = std::mem::take(&mut *self.context.actors.lock());
        actors.values().for_each(|(bell, _)| bell.ring());
        let tasks = futures::future::join_all(actors.into_values().map(|(_, task)| task));
        let _ = tokio::time::timeout(WIND_DOWN, tasks).await;
    }

    pub fn is_winding_down(&self) -> bool {
        self.context.is_ending.load(Relaxed)
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        let context = &self.context;
        context.cluster.fence.shut();
        context.is_ending.store(true, Relaxed);
        std::mem::take(&mut *context.actors.lock()).values().for_each(|(_, task)| task.abort());
        std::mem::take(&mut *context.route_watches.lock()).values().for_each(JoinHandle::abort);
        context.caches.lock().borrowed.stop();
        context.controller.telemetry.show(None);
        context.leader.set(0);
    }
}

impl Context {
    /// Wakes a task that is already running.
    pub fn ring(&self, key: &Key) {
        self.actors.lock().get(key).inspect(|(bell, _)| bell.ring());
    }

    /// A task that starts later reads its config anyway.
    pub fn ring_for_config(&self, key: &Key) {
        if let Some((bell, _)) = self.actors.lock().get(key) {
            bell.config_changed.store(true, Relaxed);
            bell.ring();
        }
    }

    pub fn ring_for_route(&self, key: &Key, kinds: u8) {
        if let Some((bell, _)) = self.actors.lock().get(key) {
            bell.route_changed.fetch_or(kinds, Relaxed);
            bell.ring();
        }
    }

    pub fn canaries_in(&self, scope: &Scope) -> Vec<Key> {
        let is_inside = |key: &&Key| scope.namespace().is_none_or(|namespace| key.namespace == namespace);
        self.caches.lock().canaries.keys().filter(is_inside).cloned().collect()
    }

    pub fn expect(&self, scope: Scope, kinds: usize) {
        self.unlisted.lock().insert(scope, kinds);
    }

    /// Nothing is decided from caches that are half full.
    fn is_listed(&self, namespace: &str) -> bool {
        let is_needed = |scope: &Scope| scope.namespace().is_none_or(|listed| listed == namespace);
        self.unlisted.lock().iter().all(|(scope, left)| *left == 0 || !is_needed(scope))
    }

    /// Starts on a scope's Canaries once its last kind is in.
    pub fn count_listing(self: &Arc<Self>, scope: &Scope) {
        let mut unlisted = self.unlisted.lock();
        unlisted.entry(scope.clone()).and_modify(|left| *left -= 1);
        let listed = unlisted.values().filter(|left| **left == 0).count();
        if unlisted.get(scope) != Some(&0) || unlisted.get(&Scope::Cluster) != Some(&0) || listed < 2 {
            return;
        }
        drop(unlisted);
        let telemetry = &self.controller.telemetry;
        telemetry.ready.store(true, Relaxed);
        telemetry.show(Some(self.clone()));
        self.leader.set(1);
        let canaries = self.canaries_in(scope);
        tracing::info!(namespace = scope.namespace(), canaries = canaries.len(), "ready");
        let fleets = Vec::from_iter(self.caches.lock().fleets.keys().map(fleet::task_key));
        canaries.into_iter().chain(fleets).for_each(|key| self.wake(key));
    }

    pub fn wake(self: &Arc<Self>, key: Key) {
        if self.is_listed(&key.namespace) && !self.is_ending.load(Relaxed) {
            let mut actors = self.actors.lock();
            match actors.get(&key) {
                Some((bell, _)) => bell.ring(),
                None => {
                    let bell = Arc::<Bell>::default();
                    let task = tokio::spawn(tasks::keep_running(self.clone(), key.clone(), bell.clone()));
                    actors.insert(key, (bell, task));
                }
            }
        }
    }
}
