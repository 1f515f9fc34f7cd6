//! How long a new status may wait to be stored together with the next one.
//!
//! A controller that stops in that time leaves the stored status to its successor. So only those changes may wait that
//! the successor finds again by itself.

use super::Observed;
use haldane_api::{Activity, Batch, CanaryStatus, MetricStatus, Restarts, Verdict};
use haldane_base::{Span, Time};

/// For what no decision reads, such as one more ready pod.
const DISPLAY_DELAY: Span = Span::secs(1);
/// While a release moves its pods. It spans the start of quick pods, and is short enough for a person who watches.
const PROGRESS_DELAY: Span = Span::secs(5);

/// A status that steps go on from, though the API server has an earlier one.
pub struct Unstored {
    pub status: CanaryStatus,
    /// The one that the API server has.
    pub stored: CanaryStatus,
    /// When it must be stored.
    pub due: Time,
}

impl Unstored {
    /// A step's status, if it may wait beyond `now`. `before` is the one that was waiting, and that the step went on from.
    pub fn after_step(before: Option<&Self>, seen: &Observed, status: &CanaryStatus, now: Time) -> Option<Self> {
        let stored = before.map_or(&seen.status, |before| &before.stored);
        let latest = now + delay(seen, stored, status).filter(|_| status != stored)?;
        let due = before.map_or(latest, |before| before.due.min(latest));
        (due > now).then(|| Self { status: status.clone(), stored: stored.clone(), due })
    }
}

/// How long `status` may wait, or None if it must be stored before anything is done on it.
fn delay(seen: &Observed, stored: &CanaryStatus, status: &CanaryStatus) -> Option<Span> {
    let is_before_the_split = stored.release.as_ref().is_some_and(|release| release.phase.split_at.is_none());
    let moves_pods = stored.activity == Activity::Releasing && stored.batch.is_some() && seen.kind().is_deployment();
    if !moves_pods {
        return status.decides_like(stored).then_some(DISPLAY_DELAY);
    }
    let mut without_progress = status.clone();
    if status.batch.is_some_and(|batch| is_next_batch(seen, stored, batch)) {
        without_progress.batch = stored.batch;
    }
    for (state, before) in without_progress.metrics.iter_mut().zip(&stored.metrics) {
        if is_before_the_split && is_idle_pass(before, state) {
            state.clone_from(before);
        }
    }
    if let Some((release, before)) = without_progress.release.as_mut().zip(stored.release.as_ref())
        && has_only_aged(before.restarts.as_deref(), release.restarts.as_deref())
    {
        release.restarts.clone_from(&before.restarts);
    }
    without_progress.decides_like(stored).then_some(PROGRESS_DELAY)
}

/// A successor finds it from the pods that are asked for, and starts its clock anew. That clock is then stored at once,
/// or a controller that keeps stopping would never reach the deadline.
fn is_next_batch(seen: &Observed, stored: &CanaryStatus, batch: Batch) -> bool {
    let (Some(last), Some(canary)) = (stored.batch, &stored.canary) else { return false };
    let are_the_canarys = [last.revision, batch.revision] == [Some(canary.revision); 2];
    are_the_canarys && batch.from == last.to && batch.to > last.to && last.since >= seen.remembers_since
}

/// Each reading adds the time since the last one to the count of restarts. A successor adds that time again.
fn has_only_aged(before: Option<&Restarts>, restarts: Option<&Restarts>) -> bool {
    let timeless = |restarts: Option<&Restarts>| Restarts {
        stable_pod_seconds: 0.0,
        counted_until: None,
        ..restarts.cloned().unwrap_or_default()
    };
    timeless(before) == timeless(restarts)
}

/// A pass that has changed no counter. A successor reads its window again.
fn is_idle_pass(before: &MetricStatus, state: &MetricStatus) -> bool {
    let with_the_new_reading = MetricStatus {
        verdict: Some(Verdict::Pass),
        value: state.value,
        stable: state.stable,
        stable_read_at: state.stable_read_at,
        last_stable: state.last_stable,
        inside: state.inside,
        message: state.message.clone(),
        window_start: state.window_start,
        read_at: state.read_at,
        ..before.clone()
    };
    before.verdict.is_none_or(|verdict| verdict == Verdict::Pass) && *state == with_the_new_reading
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pass_that_changes_no_counter_may_wait() {
        let before = MetricStatus { verdict: Some(Verdict::Pass), value: Some(0.999), ..MetricStatus::default() };
        let pass = MetricStatus { value: Some(1.0), window_start: haldane_base::Time(60_000), ..before.clone() };
        let breach = MetricStatus { verdict: Some(Verdict::Breach), breaches: 1, ..pass.clone() };
        let cases = [
            ("one more pass", &before, pass.clone(), true),
            ("the first reading", &MetricStatus::default(), pass.clone(), true),
            ("a pass that counts", &before, MetricStatus { passes: 1, ..pass.clone() }, false),
            ("a breach", &before, breach.clone(), false),
            ("a breach in a warm-up", &before, MetricStatus { breaches: 0, ..breach.clone() }, false),
            ("the pass that ends a row of breaches", &breach, pass.clone(), false),
            (
                "a failed query",
                &before,
                MetricStatus { verdict: Some(Verdict::Error), errors: 1, ..pass.clone() },
                false,
            ),
        ];
        for (case, before, state, want) in cases {
            assert_eq!(is_idle_pass(before, &state), want, "{case}");
        }
    }
}
