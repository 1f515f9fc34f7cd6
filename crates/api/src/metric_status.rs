//! What is stored of one metric between its readings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Coverage, JudgeStatus, RetrialStatus, Unit, Verdict, schema};
use haldane_base::{Span, Time};

/// One metric's last reading and counters.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct MetricStatus {
    /// The metric's name.
    pub name: String,
    /// The canary's last value, as a ratio or in seconds.
    pub value: Option<f64>,
    /// Stable's value when it was last read.
    pub stable: Option<f64>,
    /// When that was.
    pub stable_read_at: Option<Time>,
    /// The ClusterAnalysisTemplate that enforces the metric.
    pub policy: Option<String>,
    /// The metric decides nothing.
    pub advisory: bool,
    /// Why this advisory metric would have rolled the release back, if it would have.
    pub would_roll_back: Option<String>,
    /// The bound, in words.
    pub bound: String,
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// The highest value that passes.
    pub max: Option<f64>,
    /// How many breaches in a row roll back.
    pub breach_limit: Option<u32>,
    /// How the values are shown.
    pub unit: Unit,
    /// Pass, Breach, Pending, Inconclusive, NoData or Error.
    #[schemars(schema_with = "schema::open_set")]
    pub verdict: Option<Verdict>,
    /// The last reading, in words.
    pub message: String,
    /// What the judge has found, where the metric has one.
    pub judge: Option<Box<JudgeStatus>>,
    /// Whether its counts cover the canary's pods and requests.
    pub coverage: Option<Box<Coverage>>,
    /// What the retrial has done and has left, with `analysis.retrial`.
    pub retrial: Option<Box<RetrialStatus>>,
    /// Breaches in a row.
    pub breaches: u32,
    /// Breaches in this phase since the metric last had its passes.
    pub phase_breaches: u32,
    /// All breaches in this phase, where `allowedBreaches` bounds them.
    pub all_breaches: Option<u32>,
    /// Readings in this phase that met neither condition.
    pub inconclusive: Option<u32>,
    /// Passes in a row.
    pub passes: u32,
    /// Failed queries in a row.
    pub errors: u32,
    /// Verdicts in this phase that left the gate shut.
    pub verdicts: u32,
    /// The canary's requests in the open window.
    pub requests: f64,
    /// Readings of the open window that had too few requests. A pass counts for them too.
    pub pending: u32,
    /// The last value is inside the bound.
    pub inside: bool,
    /// The last breach was shared with stable.
    pub excused: bool,
    /// The last breach was past `critical`.
    pub critical: bool,
    /// The last reading was better than a breaching stable.
    pub beats_stable: bool,
    /// Stable's last value that had enough requests, for when it has no pods.
    pub last_stable: Option<f64>,
    /// Where the next window starts.
    pub window_start: Time,
    /// When the last warm-up ended.
    pub warmed_at: Option<Time>,
    /// When the last reading was taken.
    pub read_at: Option<Time>,
    /// How long its answer took, if that was longer than the interval.
    pub took: Option<Span>,
    /// Time with neither a verdict nor a new request, which `holdLimit` bounds.
    pub quiet: Span,
    /// Time in this phase in a shared outage, which `holdLimit` bounds.
    pub outage: Span,
}
