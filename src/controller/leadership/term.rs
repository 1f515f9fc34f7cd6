//! One stretch of leading, with caches and tasks of its own. All of it ends when it is dropped.

use super::tasks;
use crate::controller::client::Cluster;
use crate::controller::context::{Context, Controller};
use crate::controller::watches;
use prometheus_client::metrics::gauge::Gauge;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::task::JoinHandle;

/// How long a step in progress, and its Events, may delay the hand-over.
const WIND_DOWN: Duration = Duration::from_secs(2);

/// The owner of one term's tasks and watches.
pub struct Term {
    pub context: Arc<Context>,
}

impl Term {
    /// A term that begins now. `leader` shows 1 once its caches are full.
    pub fn new(controller: Arc<Controller>, cluster: Cluster, leader: Gauge) -> Self {
        Self { context: Arc::new(Context::new(controller, cluster, leader, tasks::spawn)) }
    }

    /// Runs the watches, and returns only if one of them ends.
    pub async fn serve(&self) {
        watches::start(&self.context).join_next().await;
    }

    /// The status is stored before every act, so only the story is left to finish.
    pub async fn wind_down(&self) {
        self.context.is_ending.store(true, Relaxed);
        let tasks = std::mem::take(&mut *self.context.tasks.lock());
        tasks.values().for_each(|(waker, _)| waker.wake());
        let tasks = futures::future::join_all(tasks.into_values().map(|(_, task)| task));
        let _ = tokio::time::timeout(WIND_DOWN, tasks).await;
    }

    /// Whether the term has begun to end.
    pub fn is_winding_down(&self) -> bool {
        self.context.is_ending.load(Relaxed)
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        let context = &self.context;
        context.cluster.fence.shut();
        context.is_ending.store(true, Relaxed);
        std::mem::take(&mut *context.tasks.lock()).values().for_each(|(_, task)| task.abort());
        std::mem::take(&mut *context.route_watches.lock()).values().for_each(JoinHandle::abort);
        context.caches.lock().on_demand.stop();
        context.controller.telemetry.show(None);
        context.leader.set(0);
    }
}
