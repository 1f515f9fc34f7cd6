//! What keeps a replica from writing once another may lead.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// Both clocks: the steady one stops while a machine is suspended, and the other can be set back.
#[derive(Clone, Copy)]
pub struct Moment(Instant, SystemTime);

impl Moment {
    /// The present, by both clocks.
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn age(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

#[derive(Clone, Copy, Default)]
enum Opening {
    #[default]
    Open,
    OpenFor(Duration, Moment),
    Shut,
}

/// Open by default. Once it has shut, it never opens again: a new term has a new one.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Opening>>);

impl Fence {
    /// How much longer this replica may call the API server.
    pub fn time_left(&self) -> Duration {
        let mut opening = self.0.lock();
        let left = match *opening {
            Opening::Open => Duration::MAX,
            Opening::OpenFor(length, since) => length.saturating_sub(since.age()),
            Opening::Shut => Duration::ZERO,
        };
        if left.is_zero() {
            *opening = Opening::Shut;
        }
        left
    }

    /// Extends the time to write after a renewal, unless it has run out.
    pub fn open_for(&self, length: Duration, since: Moment) {
        if !self.time_left().is_zero() {
            *self.0.lock() = Opening::OpenFor(length, since);
        }
    }

    /// Stops every call of this term, for good.
    pub fn shut(&self) {
        *self.0.lock() = Opening::Shut;
    }

    /// Looks before every poll, since a process can be frozen while a request waits for its connection.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|task| match self.time_left().is_zero() {
            true => Poll::Ready(None),
            false => work.as_mut().poll(task).map(Some),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_suspended_machine_wakes_to_a_shut_fence_that_no_renewal_opens() {
        let fence = Fence::default();
        fence.open_for(HOUR, Moment::now());
        assert_eq!(fence.guard(async { 1 }).now_or_never(), Some(Some(1)));
        fence.open_for(HOUR, Moment(Instant::now(), SystemTime::now() - 2 * HOUR));
        fence.open_for(HOUR, Moment::now());
        assert_eq!(fence.guard(async { 1 }).now_or_never(), Some(None));
    }

    #[test]
    fn work_that_began_in_time_goes_no_further() {
        let (fence, (connected, connection)) = (Fence::default(), tokio::sync::oneshot::channel());
        let mut request = Box::pin(fence.guard(connection));
        assert!(request.as_mut().now_or_never().is_none());
        fence.shut();
        connected.send("sent").unwrap();
        assert_eq!(request.now_or_never(), Some(None));
    }
}
