//! The judge: how it is asked for, planned, and what it keeps between readings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Scalar, schema};
use crate::base::Span;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    expecting = "{} to turn the judge on, or {floor: 0.1%}; to turn it off, remove the line"
)]
pub struct JudgeSpec {
    /// A share that is added to stable's bad share, so that a few bad requests more do not matter. The default is `0.1%`.
    pub floor: Option<Scalar>,
    /// For a `histogram`: a request is bad past the highest bucket edge up to this. The default is `max`.
    pub slower_than: Option<Scalar>,
}

/// A bare `judge:` is an error, since it looks as if it turned the judge on.
pub(super) fn written<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<JudgeSpec>, D::Error> {
    JudgeSpec::deserialize(deserializer).map(Some)
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Judge {
    /// What is added to stable's bad share.
    pub floor: f64,
    /// For a histogram, where bad requests begin.
    pub slower_than: Option<f64>,
}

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    /// The failed or slow requests.
    pub bad: f64,
    /// All requests.
    pub total: f64,
}

impl Counts {
    pub fn share(self) -> f64 {
        if self.total > 0.0 { self.bad / self.total } else { 0.0 }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        (self.bad, self.total) = (self.bad + more.bad, self.total + more.total);
    }
}
