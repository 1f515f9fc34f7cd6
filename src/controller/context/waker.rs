//! Wakes one task when there is news for it.

use std::sync::atomic::{AtomicBool, AtomicU8};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock;
use haldane_base::Time;

/// Wakes a task, and tells it how long it has kept the news waiting.
#[derive(Default)]
pub struct Waker {
    notify: Notify,
    first_woken: Mutex<Option<Time>>,
    pub config_changed: AtomicBool,
    /// A bit for each kind.
    pub route_changed: AtomicU8,
}

impl Waker {
    /// Has the task run again, at once if it sleeps.
    pub fn wake(&self) {
        self.first_woken.lock().get_or_insert_with(clock::now);
        self.notify.notify_one();
    }

    /// Ends when there is news, at once if some came since the last wait.
    pub async fn woken(&self) {
        self.notify.notified().await;
    }

    /// Gives when the oldest news came that the task has not taken yet.
    pub fn take_pending(&self) -> Option<Time> {
        self.first_woken.lock().take()
    }
}
