//! How many queries a server gets at once. Each namespace has a place of its own there, so that another's slow
//! queries can delay its readings but never stop them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For each scheme, host and port.
const SHARED_SLOTS: usize = 15;

/// A server, and a namespace for places that are not shared.
type QueueKey = (String, Option<String>);

/// The queues for each server. One lasts while anything holds or awaits a place in it.
#[derive(Default)]
pub struct Slots(Mutex<BTreeMap<QueueKey, Weak<Semaphore>>>);

impl Slots {
    /// Waits for the namespace's own place at the server, or a shared one. It is held until the permit is dropped.
    pub async fn take(&self, server: &str, namespace: &str) -> Option<OwnedSemaphorePermit> {
        let (own, shared) = (self.queue(server, Some(namespace), 1), self.queue(server, None, SHARED_SLOTS));
        tokio::select! {
            biased;
            slot = own.acquire_owned() => slot.ok(),
            slot = shared.acquire_owned() => slot.ok(),
        }
    }

    fn queue(&self, server: &str, namespace: Option<&str>, slots: usize) -> Arc<Semaphore> {
        let (mut queues, key) = (self.0.lock(), (server.to_owned(), namespace.map(String::from)));
        queues.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(slots));
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(key, Arc::downgrade(&queue));
            queue
        })
    }
}

#[tokio::test]
async fn a_namespace_that_fills_a_server_leaves_another_its_place() {
    use futures::FutureExt;

    let slots = Slots::default();
    let take = |server, namespace| slots.take(server, namespace).now_or_never().flatten();
    let mut slow: Vec<_> = (0..20).filter_map(|_| take("a", "slow")).collect();
    assert_eq!(slow.len(), 16);
    let (first, second) = (take("a", "shop"), take("a", "shop"));
    assert!(first.is_some() && second.is_none() && take("b", "slow").is_some());
    slow.pop();
    assert!(take("a", "shop").is_some());
}
