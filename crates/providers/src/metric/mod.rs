//! A metric as it is written, and as it is planned. Both are stored in clusters: add fields, and never rename one.

mod common;
mod counts;
mod gate;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{cloudwatch, datadog, prometheus, web};
pub use common::*;
pub use counts::*;
pub use gate::*;
use haldane_base::{Scalar, schema};

/// The cure for a metric that has no provider, or several.
pub const ONE_PROVIDER: &str = "set exactly one of prometheus, datadog, cloudwatch and web";

/// A metric as it is written: where to read it, and what passes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "", extend("anyOf" = [{"required": ["min"]}, {"required": ["max"]}, {"required": ["passIf"]}, {"required": ["failIf"]}]))]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.prometheus), has(self.datadog), has(self.cloudwatch), has(self.web)].exists_one(set, set)",
    "message": ONE_PROVIDER,
}]))]
pub struct Metric {
    /// The name in the status and in events. It is unique among a Canary's metrics.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    pub name: String,
    /// How to read the metric from Prometheus.
    pub prometheus: Option<prometheus::Prometheus>,
    /// How to read the metric from Datadog.
    pub datadog: Option<datadog::Datadog>,
    /// How to read the metric from CloudWatch.
    pub cloudwatch: Option<Box<cloudwatch::CloudWatch>>,
    /// How to read the metric from any endpoint that answers in JSON.
    pub web: Option<web::Web>,
    /// Read and show the metric, and say when it would have rolled back, but let it decide nothing.
    pub advisory: Option<bool>,
    /// The lowest value that passes, such as `99%`, `0.99` or `10ms`. A metric needs `min` or `max`.
    pub min: Option<Scalar>,
    /// The highest value that passes, such as `500ms`. A metric needs `min` or `max`.
    pub max: Option<Scalar>,
    /// In place of `min` and `max`, a condition on `result` that a pass must meet, such as `result[0] >= 0.99`.
    #[schemars(length(min = 1, max = 1024))]
    pub pass_if: Option<String>,
    /// A condition that makes a breach. With both, a reading that meets neither is inconclusive.
    #[schemars(length(min = 1, max = 1024))]
    pub fail_if: Option<String>,
    /// One breach past this value rolls back at once.
    pub critical: Option<Scalar>,
    /// Also a breach when this far below stable (with `min`) or above it (with `max`), such as `20%`.
    pub versus_stable: Option<Scalar>,
    /// `{}` also compares the canary's bad or slow requests with stable's. The judge and the bound can each roll back, and both must pass.
    #[serde(default, deserialize_with = "written")]
    pub judge: Option<JudgeSpec>,
    /// A whole number: how many requests a pass needs. The default allows two bad ones: 200 for 99%, or 250 with a judge.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub min_count: Option<Scalar>,
    /// The least part of its due requests that the canary must count, in place of the Canary's. Use 0 where `total` is not requests.
    pub min_share: Option<Scalar>,
    /// The time between this metric's readings, in place of the Canary's.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub interval: Option<Scalar>,
    /// A whole number: how many breaches in a row roll back, in place of the Canary's number.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub breach_limit: Option<Scalar>,
    /// A whole number: one breach more than this in a phase rolls back, in a row or not. The Canary's `breachLimit` then does not apply.
    #[serde(default)]
    #[schemars(schema_with = "schema::allowance")]
    pub allowed_breaches: Option<Scalar>,
    /// A whole number: one failed query more than this in a row is the hold limit.
    #[serde(default)]
    #[schemars(schema_with = "schema::allowance")]
    pub allowed_errors: Option<Scalar>,
    /// A whole number: after one inconclusive reading more than this in a phase, the release waits for a person. The default is 0.
    #[serde(default)]
    #[schemars(schema_with = "schema::allowance")]
    pub allowed_inconclusive: Option<Scalar>,
    /// A whole number: how many passes in a row each phase needs, in place of the Canary's number.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub passes: Option<Scalar>,
    /// How long only `critical` counts after new pods turn ready, in place of the Canary's time.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub warm_up: Option<Scalar>,
    /// Argo's `count`, which must leave room for a failure.
    #[serde(skip)]
    pub measurements: Option<Scalar>,
}

/// The settings of a metric's judge, as they are written.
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
    /// For a `counter`: a label, such as `route`. The errors of each of its 50 busiest values are judged too.
    #[schemars(length(max = 256))]
    pub by: Option<String>,
}

/// A bare `judge:` is an error, since it looks as if it turned the judge on.
fn written<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<JudgeSpec>, D::Error> {
    JudgeSpec::deserialize(deserializer).map(Some)
}
