//! A status that steps go on from, while it waits to be stored together with the next one.

use haldane_api::CanaryStatus;
use haldane_base::Time;
use haldane_core::rollout::{Observed, storing};

/// The status that waits, if any does.
#[derive(Default)]
pub struct Unstored(Option<Box<Waiting>>);

struct Waiting {
    status: CanaryStatus,
    /// The one that the API server has.
    stored: CanaryStatus,
    due: Time,
}

impl Unstored {
    /// Puts the waiting status in place of the stored one. It is dropped if another has been stored since.
    pub fn lay_over(&mut self, status: &mut CanaryStatus) {
        self.0.take_if(|waiting| waiting.stored != *status);
        if let Some(waiting) = &self.0 {
            status.clone_from(&waiting.status);
        }
    }

    /// The status that the API server has.
    pub fn stored<'a>(&'a self, seen: &'a Observed) -> &'a CanaryStatus {
        self.0.as_ref().map_or(&seen.status, |waiting| &waiting.stored)
    }

    /// Keeps `status` if it may wait beyond `now`, and gives until when.
    pub fn keep(&mut self, seen: &Observed, status: &CanaryStatus, now: Time) -> Option<Time> {
        let stored = self.stored(seen);
        let latest = now + storing::delay(seen, stored, status)?;
        let due = self.0.as_ref().map_or(latest, |waiting| waiting.due.min(latest));
        if due <= now {
            return None;
        }
        self.0 = Some(Box::new(Waiting { status: status.clone(), stored: stored.clone(), due }));
        Some(due)
    }
}
