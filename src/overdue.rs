//! Tells a release that no controller is guarding from one that is, since its status then only looks current.

use haldane_api::{CanaryStatus, Gate, MetricStatus};
use haldane_base::{Span, Time};
use haldane_core::analysis::due;

/// How long a reading may take to be answered and stored, beyond one more interval.
const GRACE: Span = Span::secs(45);

/// When a running release's readings are overdue, unless one comes first.
#[derive(Clone, Copy)]
pub struct Overdue {
    last_reading: Time,
    after: Time,
}

impl Overdue {
    /// None unless the release is taking readings.
    pub fn of(status: &CanaryStatus) -> Option<Self> {
        let has_pods = status.budget > 0 || status.plan.iter().any(|plan| !plan.kind.moves_pods());
        status.release.as_ref().filter(|release| release.has_served && has_pods)?;
        let gates = status.plan.iter().flat_map(|plan| &plan.gates).zip(&status.metrics);
        let latest = |(gate, metric): (&Gate, &MetricStatus)| {
            due(gate, metric) + gate.interval + metric.took.unwrap_or_default() + GRACE
        };
        let last_reading = status.metrics.iter().map(|metric| metric.read_at.unwrap_or(metric.window_start)).max()?;
        Some(Self { last_reading, after: gates.map(latest).max()? })
    }

    /// Says so if that time has come.
    pub fn warning(self, now: Time) -> Option<String> {
        (now > self.after).then(|| {
            let since = self.last_reading.to_the_second();
            format!("No reading has come since {since}. If the controller is down, this status is old, and nothing rolls the release back.")
        })
    }
}

/// Says so if a running release's readings are overdue.
pub fn warning(status: &CanaryStatus, now: Time) -> Option<String> {
    Overdue::of(status)?.warning(now)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_release_whose_readings_are_overdue_says_that_its_controller_may_be_down() {
        let cases = [
            (true, 4, "12:02:00", false),
            (true, 4, "12:03:00", true),
            (false, 4, "13:00:00", false),
            (true, 0, "13:00:00", false),
        ];
        for (has_served, budget, now, want) in cases {
            let metric = json!({"readAt": "2026-01-01T12:00:00Z", "windowStart": "2026-01-01T12:00:00Z"});
            let status = json!({"budget": budget, "release": {"hasServed": has_served}, "plan": {"gates": [{"interval": "1m"}]}, "metrics": [metric]});
            let now = format!("2026-01-01T{now}Z").parse().unwrap();
            assert_eq!(super::warning(&serde_json::from_value(status).unwrap(), now).is_some(), want, "{now}");
        }
    }
}
