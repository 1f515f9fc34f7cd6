//! The metrics of the process itself.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use strum::IntoEnumIterator;

use super::gauges::{Gauges, Source};
use haldane_api::{Reason, Verdict};
use haldane_base::Span;

const SECONDS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

type By<M> = Family<[(&'static str, String); 1], M>;

/// The process's counters and histograms, and whether it is ready.
pub struct Telemetry {
    registry: Registry,
    gauges: Gauges,
    /// Whether the process has filled its caches, or stands by for a leader.
    pub ready: AtomicBool,
    pub leader: By<Gauge>,
    pub decisions: By<Counter>,
    pub readings: By<Counter>,
    pub writes: By<Counter>,
    pub notifications: By<Counter>,
    pub runs: By<Counter>,
    pub reloads: By<Counter>,
    pub panics: Counter,
    pub reconcile_lag: Histogram,
    pub reconcile_duration: Histogram,
    query_duration: By<Histogram>,
    query_errors: By<Counter>,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// Creates each series at 0, since one that starts with its first count shows no increase.
fn start_at_zero(counter: &By<Counter>, label: &'static str, values: impl IntoIterator<Item = impl ToString>) {
    values.into_iter().for_each(|value| _ = counter.get_or_create(&[(label, value.to_string())]).get());
}

impl Default for Telemetry {
    fn default() -> Self {
        let (mut registry, gauges) = (Registry::with_prefix("haldane"), Gauges::default());
        registry.register("build", "The version that runs", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register_collector(Box::new(gauges.clone()));
        let (all, seconds) = (&mut registry, || Histogram::new(SECONDS));
        let timed = By::<Histogram>::new_with_constructor(seconds);
        let telemetry = Self {
            leader: add(all, "leader", "1 while this replica leads and has filled its caches", By::default()),
            decisions: add(all, "decisions", "Decisions, by the reason of their event", By::default()),
            readings: add(all, "readings", "Readings of a canary's metrics, by verdict", By::default()),
            writes: add(all, "api_writes", "Writes to the Kubernetes API, by result", By::default()),
            notifications: add(all, "notifications", "Notifications, by result", By::default()),
            runs: add(all, "sidecar_runs", "The sidecar's runs, by the state that they entered", By::default()),
            reloads: add(all, "sidecar_reloads", "Times that the sidecar read its files, by result", By::default()),
            panics: add(all, "task_panics", "Times that a Canary's or a Fleet's task panicked", Counter::default()),
            reconcile_lag: add(all, "reconcile_lag_seconds", "From a change or a timer to its step", seconds()),
            reconcile_duration: add(all, "reconcile_duration_seconds", "A step and its writes", seconds()),
            query_duration: add(all, "query_duration_seconds", "The queries of one reading", timed),
            query_errors: add(all, "query_errors", "Readings in which a query failed", By::default()),
            ready: AtomicBool::new(false),
            registry,
            gauges,
        };
        start_at_zero(&telemetry.readings, "verdict", Verdict::iter());
        telemetry
    }
}

impl Telemetry {
    /// The metrics with each of the controller's counters already at 0.
    pub fn for_controller() -> Self {
        let telemetry = Self::default();
        start_at_zero(&telemetry.decisions, "reason", Reason::iter());
        start_at_zero(&telemetry.writes, "result", ["ok", "conflict", "error"]);
        start_at_zero(&telemetry.notifications, "result", ["sent", "failed", "dropped"]);
        telemetry
    }

    /// Sets whose Canaries or runs each scrape shows.
    pub fn show(&self, source: Option<Arc<dyn Source>>) {
        *self.gauges.0.lock() = source;
    }

    /// Records how long one reading's queries took, and whether any failed.
    pub fn count_query(&self, provider: &str, took: Span, has_failed: bool) {
        let labels = [("provider", provider.into())];
        self.query_duration.get_or_create(&labels).observe(took.as_secs_f64());
        // Adding 0 makes the series, so that its first error shows as a rise.
        self.query_errors.get_or_create(&labels).inc_by(has_failed.into());
    }

    /// The body of `/metrics`.
    pub(super) fn page(&self) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &self.registry).map(|()| page)
    }
}
