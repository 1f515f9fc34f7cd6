//! How long a new status may wait to be stored together with the next one.
//!
//! A controller that stops in that time leaves the stored status to its successor. So only those changes may wait that
//! the successor finds again by itself. A reading is never one of them, since its window would be read twice.

use super::Observed;
use haldane_api::{Activity, Batch, CanaryStatus};
use haldane_base::{Span, Time};

/// For what no decision reads, such as one more ready pod.
const DISPLAY_DELAY: Span = Span::secs(1);
/// While a release moves its pods. It spans the start of quick pods, and is short enough for a person who watches.
const PROGRESS_DELAY: Span = Span::secs(5);

/// What is remembered of a status that waits. Each step works the rest of it out again.
#[derive(Clone, Copy)]
pub struct Unstored {
    /// The batch that steps go on from.
    pub batch: Option<Batch>,
    /// The one that the API server has.
    pub stored_batch: Option<Batch>,
    /// When the status must be stored.
    pub due: Time,
}

impl Unstored {
    /// Some if a step's status may wait beyond `now`. `before` is what was waiting, whose batch the step has seen.
    pub fn after_step(before: Option<Self>, seen: &Observed, status: &CanaryStatus, now: Time) -> Option<Self> {
        let stored_batch = before.map_or(seen.status.batch, |before| before.stored_batch);
        let stored = CanaryStatus { batch: stored_batch, ..seen.status.clone() };
        let latest = now + delay(seen, &stored, status).filter(|_| *status != stored)?;
        let due = before.map_or(latest, |before| before.due.min(latest));
        (due > now).then_some(Self { batch: status.batch, stored_batch, due })
    }

    /// Whether a batch has started that the API server does not know of.
    pub fn has_batch(&self) -> bool {
        self.batch != self.stored_batch
    }
}

/// How long `status` may wait, or None if it must be stored before anything is done on it.
fn delay(seen: &Observed, stored: &CanaryStatus, status: &CanaryStatus) -> Option<Span> {
    let moves_pods = stored.activity == Activity::Releasing && stored.batch.is_some() && seen.kind().is_deployment();
    if moves_pods && status.batch.is_some_and(|batch| is_next_batch(seen, stored, batch)) {
        return CanaryStatus { batch: stored.batch, ..status.clone() }.decides_like(stored).then_some(PROGRESS_DELAY);
    }
    status.decides_like(stored).then_some(if moves_pods { PROGRESS_DELAY } else { DISPLAY_DELAY })
}

/// A successor finds it from the pods that are asked for, and starts its clock anew. That clock is then stored at once,
/// or a controller that keeps stopping would never reach the deadline.
fn is_next_batch(seen: &Observed, stored: &CanaryStatus, batch: Batch) -> bool {
    let (Some(last), Some(canary)) = (stored.batch, &stored.canary) else { return false };
    let are_the_canarys = [last.revision, batch.revision] == [Some(canary.revision); 2];
    are_the_canarys && batch.from == last.to && batch.to > last.to && last.since >= seen.remembers_since
}
