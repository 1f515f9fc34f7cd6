//! The status that the controller has put off storing, which a restart loses.

use super::World;
use haldane_api::CanaryStatus;
use haldane_core::rollout::Observed;
use haldane_core::rollout::storing::Unstored;

impl World {
    /// Notes whether a step's status may wait.
    pub(super) fn note_what_is_unstored(&mut self, seen: &Observed, status: &CanaryStatus) {
        self.unstored = Unstored::after_step(self.take_unstored(), seen, status, self.now);
    }

    /// Goes back to the batch that the API server has.
    pub(super) fn lose_what_is_unstored(&mut self) {
        if let Some(unstored) = self.take_unstored() {
            self.status.batch = unstored.stored_batch;
        }
    }

    /// None once its time has come, or if someone else has written the status.
    fn take_unstored(&mut self) -> Option<Unstored> {
        self.unstored.take().filter(|unstored| self.now < unstored.due && unstored.batch == self.status.batch)
    }
}
