//! The controller: watches fill the caches, and one task for each Canary observes, steps and writes.

mod actor;
mod apply;
mod cache;
mod cluster;
mod journal;
mod observe;
mod preflight;
mod retry;
mod secrets;
mod store;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::Time;
use crate::runner::Runner;
use crate::telemetry::Telemetry;
pub use secrets::ClusterSecrets;

use cache::Caches;
use cluster::Cluster;
use store::Key;

struct Context {
    cluster: Cluster,
    runner: Runner,
    telemetry: Arc<Telemetry>,
    caches: Mutex<Caches>,
    /// How to wake each Canary's task. Lock `caches` first.
    actors: Mutex<BTreeMap<Key, Arc<Notify>>>,
    running_since: Time,
}

/// Runs until it is dropped. With no `namespaces`, it serves them all.
pub async fn run(
    client: kube::Client,
    runner: Runner,
    telemetry: Arc<Telemetry>,
    namespaces: &[String],
) -> Result<(), String> {
    let context = Arc::new(Context {
        cluster: Cluster { client, telemetry: telemetry.clone() },
        runner,
        telemetry,
        caches: Mutex::default(),
        actors: Mutex::default(),
        running_since: Time::now(),
    });
    let mut watches = watch::start(&context, namespaces).await?;
    context.telemetry.ready.store(true, Ordering::Relaxed);
    let canaries: Vec<Key> = context.caches.lock().canaries.keys().cloned().collect();
    tracing::info!(canaries = canaries.len(), "ready");
    canaries.into_iter().for_each(|key| context.wake(key));
    watches.join_next().await;
    Err("a watch ended, so the caches can no longer be trusted".into())
}

impl Context {
    /// Wakes a task that is already running.
    fn ring(&self, key: &Key) {
        self.actors.lock().get(key).inspect(|bell| bell.notify_one());
    }

    /// Nothing is decided from caches that are half full.
    fn wake(self: &Arc<Self>, key: Key) {
        if self.telemetry.ready.load(Ordering::Relaxed) {
            let start = |key: &Key| {
                let bell = Arc::new(Notify::new());
                tokio::spawn(actor::run(self.clone(), key.clone(), bell.clone()));
                bell
            };
            self.actors.lock().entry(key).or_insert_with_key(start).notify_one();
        }
    }
}
