//! What the tasks of one term of leadership share: the caches, the client, and the means to wake each other.

mod gauges;
mod waker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::caches::summary::Summary;
use super::caches::{Cached, Caches, task_key};
use super::client::{Cluster, Key};
use crate::clock;
use crate::notify::Notifier;
use crate::runner::Runner;
use crate::telemetry::{Telemetry, Traces};
use haldane_api::ConfigKind;
use haldane_base::Time;
use haldane_core::workload::config::Reference;
use serde_json::Value;
pub use waker::Waker;

/// How many steps may call the API server at once. Each takes a connection, and holds what it works on.
pub const MAX_STEPS: usize = 16;
/// How many adoptions may be in line for a step at once.
pub const MAX_QUEUED_ADOPTIONS: usize = 4;
/// A probe sends all of a Canary's queries at once, and each leaves a connection open for a while.
const MAX_PROBES: usize = 2;
/// How many journals may call the API server at once.
pub const MAX_FLUSHES: usize = 8;

type Task = (Arc<Waker>, JoinHandle<()>);
/// A kind of route, in one namespace or in all.
pub type RouteWatch = (haldane_core::routing::Kind, Option<String>);
/// Starts the task of a Canary or a Fleet.
type Spawn = fn(Arc<Context>, Key, Arc<Waker>) -> JoinHandle<()>;

/// The controller's settings and outside connections, which outlast a term.
pub struct Controller {
    pub client: kube::Client,
    pub runner: Runner,
    pub telemetry: Arc<Telemetry>,
    pub traces: Option<Traces>,
    pub notifier: Option<Notifier>,
    /// The namespaces that it serves. With none, it serves them all.
    pub namespaces: Vec<String>,
    /// No Secret is watched or copied.
    pub live_secrets: bool,
    /// The end of a canary container's log is kept in the run when it exits.
    pub keeps_crash_logs: bool,
    /// It may make Jobs. If not, a Canary that has a check is invalid.
    pub runs_checks: bool,
}

impl Controller {
    /// The references whose objects may be copied.
    pub fn versioned(&self, references: &[Reference]) -> Vec<Reference> {
        references.iter().filter(|used| used.kind != ConfigKind::Secret || !self.live_secrets).cloned().collect()
    }
}

/// What is watched together, and must all be listed before any of it is used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The kinds that have no namespace, which every Canary needs.
    Cluster,
    /// One namespace, or all.
    Served(Option<String>),
}

impl Scope {
    /// The one namespace that it covers, if it is not all of them.
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Served(namespace) => namespace.as_deref(),
            Self::Cluster => None,
        }
    }
}

/// What every task of one term can reach.
pub struct Context {
    pub controller: Arc<Controller>,
    pub cluster: Cluster,
    pub caches: Mutex<Caches>,
    /// Each Canary's and Fleet's task. Lock `caches` first.
    pub tasks: Mutex<BTreeMap<Key, Task>>,
    pub route_watches: Mutex<BTreeMap<RouteWatch, JoinHandle<()>>>,
    pub running_since: Time,
    /// A permit to call the API server in a step, one to probe, and one to write a journal.
    pub steps: Semaphore,
    pub probes: Arc<Semaphore>,
    pub flushes: Semaphore,
    /// A turn for an adoption to get in line for a step.
    pub adoptions: Semaphore,
    pub leader: Gauge,
    spawn: Spawn,
    /// How many kinds each scope has yet to list.
    unlisted: Mutex<BTreeMap<Scope, usize>>,
    pub is_ending: AtomicBool,
}

impl Context {
    /// An empty one, for a term that begins now.
    pub fn new(controller: Arc<Controller>, cluster: Cluster, leader: Gauge, spawn: Spawn) -> Self {
        Self {
            spawn,
            cluster,
            controller,
            caches: Mutex::default(),
            tasks: Mutex::default(),
            route_watches: Mutex::default(),
            running_since: clock::now(),
            steps: Semaphore::new(MAX_STEPS),
            probes: Semaphore::new(MAX_PROBES).into(),
            flushes: Semaphore::new(MAX_FLUSHES),
            adoptions: Semaphore::new(MAX_QUEUED_ADOPTIONS),
            leader,
            unlisted: Mutex::default(),
            is_ending: AtomicBool::new(false),
        }
    }

    /// Wakes a task that is already running.
    pub fn wake(&self, key: &Key) {
        if let Some((waker, _)) = self.tasks.lock().get(key) {
            waker.wake();
        }
    }

    /// A task that starts later reads its config anyway.
    pub fn wake_for_config(&self, key: &Key) {
        if let Some((waker, _)) = self.tasks.lock().get(key) {
            waker.config_changed.store(true, Relaxed);
            waker.wake();
        }
    }

    /// Wakes a running task to read its route again. `kinds` has a bit for each kind that changed.
    pub fn wake_for_route(&self, key: &Key, kinds: u8) {
        if let Some((waker, _)) = self.tasks.lock().get(key) {
            waker.route_changed.fetch_or(kinds, Relaxed);
            waker.wake();
        }
    }

    /// The Canaries that a scope covers.
    pub fn canaries_in(&self, scope: &Scope) -> Vec<Key> {
        self.caches.lock().canaries.keys_where(scope.namespace(), |_| true)
    }

    /// Notes how many kinds must be listed before a scope's Canaries may start.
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
        let fleets = Vec::from_iter(self.caches.lock().fleets.keys().map(task_key));
        canaries.into_iter().chain(fleets).for_each(|key| self.wake_or_start(key));
    }

    /// Wakes a Canary's or a Fleet's task, and starts it if there is none, once its caches are full.
    pub fn wake_or_start(self: &Arc<Self>, key: Key) {
        if self.is_listed(&key.namespace) && !self.is_ending.load(Relaxed) {
            let mut tasks = self.tasks.lock();
            match tasks.get(&key) {
                Some((waker, _)) => waker.wake(),
                None => {
                    let waker = Arc::<Waker>::default();
                    let task = (self.spawn)(self.clone(), key.clone(), waker.clone());
                    tasks.insert(key, (waker, task));
                }
            }
        }
    }

    /// Takes the reply to a write into the cache, ahead of its watch event.
    pub fn remember<T: Cached>(&self, object: &Value) {
        self.caches.lock().put(Summary::<T>::of(object), 0);
    }
}
