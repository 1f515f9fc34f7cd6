//! One stretch of leading, with caches and tasks of its own. All of it ends when it is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::cache::Caches;
use super::cluster::Cluster;
use super::fence::Fence;
use super::store::Key;
use super::{Controller, actor, watch};
use crate::api::Time;

/// How long a step in progress, and its Events, may delay the hand-over.
const WIND_DOWN: Duration = Duration::from_secs(2);

type Task = (Arc<Bell>, JoinHandle<()>);

pub struct Term {
    context: Arc<Context>,
    leader: Gauge,
}

pub struct Context {
    pub controller: Arc<Controller>,
    pub cluster: Cluster,
    pub caches: Mutex<Caches>,
    /// Each Canary's task. Lock `caches` first.
    pub actors: Mutex<BTreeMap<Key, Task>>,
    pub running_since: Time,
    is_listed: AtomicBool,
    pub is_ending: AtomicBool,
}

/// Wakes a task, and tells it how long it has kept the news waiting.
#[derive(Default)]
pub struct Bell {
    notify: Notify,
    first_rung: Mutex<Option<Time>>,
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
    pub fn new(controller: Arc<Controller>, fence: Fence, leader: Gauge) -> Self {
        let context = Context {
            cluster: Cluster::new(controller.client.clone(), controller.telemetry.clone(), fence),
            controller,
            caches: Mutex::default(),
            actors: Mutex::default(),
            running_since: Time::now(),
            is_listed: AtomicBool::new(false),
            is_ending: AtomicBool::new(false),
        };
        Self { context: Arc::new(context), leader }
    }

    /// Returns only to say why it cannot go on.
    pub async fn serve(&self) -> String {
        let (context, telemetry) = (&self.context, &self.context.controller.telemetry);
        let mut watches = match watch::start(context, &context.controller.namespaces).await {
            Ok(watches) => watches,
            Err(why) => return why,
        };
        context.is_listed.store(true, Relaxed);
        telemetry.ready.store(true, Relaxed);
        telemetry.show(Some(context.clone()));
        self.leader.set(1);
        let canaries: Vec<Key> = context.caches.lock().canaries.keys().cloned().collect();
        tracing::info!(canaries = canaries.len(), "ready");
        canaries.into_iter().for_each(|key| context.wake(key));
        watches.join_next().await;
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
        context.controller.telemetry.show(None);
        self.leader.set(0);
    }
}

impl Context {
    /// Wakes a task that is already running.
    pub fn ring(&self, key: &Key) {
        self.actors.lock().get(key).inspect(|(bell, _)| bell.ring());
    }

    /// Nothing is decided from caches that are half full.
    pub fn wake(self: &Arc<Self>, key: Key) {
        if self.is_listed.load(Relaxed) && !self.is_ending.load(Relaxed) {
            let mut actors = self.actors.lock();
            match actors.get(&key) {
                Some((bell, _)) => bell.ring(),
                None => {
                    let bell = Arc::<Bell>::default();
                    let task = tokio::spawn(actor::run(self.clone(), key.clone(), bell.clone()));
                    actors.insert(key, (bell, task));
                }
            }
        }
    }
}
