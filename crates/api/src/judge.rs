//! What the judge keeps between readings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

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
}

/// What the judge makes of its evidence so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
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

/// One side's bad requests, and all its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    /// The failed or slow requests.
    pub bad: f64,
    /// All requests.
    pub total: f64,
}

impl Counts {
    /// The bad share of the requests, or 0 if there are none.
    pub fn share(self) -> f64 {
        if self.total > 0.0 { self.bad / self.total } else { 0.0 }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        (self.bad, self.total) = (self.bad + more.bad, self.total + more.total);
    }
}
