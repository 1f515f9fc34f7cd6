//! What the judge keeps between readings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Counts;
use haldane_base::{Span, schema};

/// The evidence that a metric's judge has gathered.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JudgeStatus {
    /// Weighing, Trusted, Worse, TooThin or Skipped. The set may grow.
    #[schemars(schema_with = "schema::open_set")]
    pub finding: Finding,
    /// What it has found, in words.
    pub message: String,
    /// The evidence in this release that the canary is worse than stable. 8 rolls back.
    pub suspicion: f64,
    /// The evidence in this phase that it is not. 2.3 passes.
    pub trust: f64,
    /// The canary's requests in this phase.
    pub canary: Counts,
    /// Stable's requests in the same windows.
    pub stable: Counts,
    /// The length of those windows, once the phase has its pods.
    pub watched: Span,
    /// Verdicts in a row in which the sides could not be compared.
    pub skipped: u32,
    /// The canary's bad share over stable's.
    pub ratio: Option<f64>,
    /// The low end of its 95% interval.
    pub ratio_low: Option<f64>,
    /// The high end.
    pub ratio_high: Option<f64>,
    /// With `judge.by`, the routes that are under suspicion: at most 12, and the most suspected first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<RouteSuspicion>,
    /// With `judge.by`, the most routes that the canary has had in one reading.
    pub route_count: Option<u32>,
    /// Verdicts in this phase at which a route was suspected enough to keep the gate shut.
    #[serde(skip_serializing_if = "is_zero")]
    pub held_by_routes: u32,
}

/// What the judge makes of its evidence so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display, strum::VariantNames)]
pub enum Finding {
    Trusted,
    Worse,
    TooThin,
    Skipped,
    /// Also what a later release's words are read as, since it opens no gate.
    #[default]
    #[serde(other)]
    Weighing,
}

/// The evidence that the canary is worse than stable on one route.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(description = "")]
pub struct RouteSuspicion {
    /// The value of the label that `judge.by` names.
    pub name: String,
    /// From 4 it keeps the gate shut. At 8 plus the logarithm of `routeCount`, it rolls back.
    pub suspicion: f64,
    /// The canary's requests on the route since its suspicion was last 0.
    pub canary: Counts,
    /// Stable's requests on the route in the same windows.
    pub stable: Counts,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}
