//! The status that the controller has put off storing, which a restart loses.

use super::World;
use haldane_api::CanaryStatus;
use haldane_base::Time;
use haldane_core::rollout::{Observed, storing};

/// A status that steps go on from, over the one that the API server has.
pub struct Unstored {
    status: CanaryStatus,
    stored: CanaryStatus,
    due: Time,
}

impl World {
    /// Notes whether a step's status has to be stored at once.
    pub(super) fn note_what_is_unstored(&mut self, seen: &Observed, status: &CanaryStatus) {
        let (stored, due) = match self.take_unstored() {
            Some(Unstored { stored, due, .. }) => (stored, Some(due)),
            None => (self.status.clone(), None),
        };
        if let Some(delay) = storing::delay(seen, &stored, status).filter(|_| *status != stored) {
            let due = due.map_or(self.now + delay, |due| due.min(self.now + delay));
            self.unstored = Some(Unstored { status: status.clone(), stored, due });
        }
    }

    /// Goes back to the status that the API server has.
    pub(super) fn lose_what_is_unstored(&mut self) {
        if let Some(unstored) = self.take_unstored() {
            self.status = unstored.stored;
        }
    }

    /// None once its time has come, or if someone else has written the status.
    fn take_unstored(&mut self) -> Option<Unstored> {
        self.unstored.take().filter(|unstored| self.now < unstored.due && unstored.status == self.status)
    }
}
