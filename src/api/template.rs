//! Metrics, and the two kinds of template that hold them.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Datadog, Enforce, JudgeSpec, Prometheus, Scalar, Web, schema};

pub const MAX_METRICS: usize = 32;
pub const MAX_ARGS: usize = 32;

/// Metrics, and the arguments that they take.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "AnalysisTemplate", shortname = "hat", namespaced)]
#[kube(category = "haldane", doc = "Metrics and their bounds, for the Canaries of one namespace.")]
pub struct TemplateSpec {
    /// What a Canary may set. A metric reads one as `{{ args.NAME }}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ARGS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub args: Vec<Argument>,
    /// Each must pass for a release to advance, and any can roll it back.
    #[schemars(length(min = 1, max = MAX_METRICS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub metrics: Vec<Metric>,
}

/// Metrics, and the arguments that they take.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "ClusterAnalysisTemplate", shortname = "hcat")]
#[kube(category = "haldane", doc = "Metrics and their bounds, for the Canaries of any namespace.")]
pub struct ClusterTemplateSpec {
    #[serde(flatten)]
    pub template: TemplateSpec,
    /// Makes this a policy: its metrics join every Canary that it selects, and no Canary can weaken them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforce: Option<Enforce>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Argument {
    /// The argument's name.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9_-]+$"))]
    pub name: String,
    /// Its value when the Canary gives none. Without a default, the Canary must give one.
    pub default: Option<Scalar>,
    /// What it is for.
    #[schemars(length(max = 1024))]
    pub description: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("anyOf" = [{"required": ["min"]}, {"required": ["max"]}]))]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.prometheus), has(self.datadog), has(self.web)].exists_one(set, set)",
    "message": "set exactly one of prometheus, datadog and web",
}]))]
pub struct Metric {
    /// The name in the status and in events. It is unique among a Canary's metrics.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    pub name: String,
    /// How to read the metric from Prometheus.
    pub prometheus: Option<Prometheus>,
    /// How to read the metric from Datadog.
    pub datadog: Option<Datadog>,
    /// How to read the metric from any endpoint that answers in JSON.
    pub web: Option<Web>,
    /// Read and show the metric, and say when it would have rolled back, but let it decide nothing.
    pub advisory: Option<bool>,
    /// The lowest value that passes, such as `99%`, `0.99` or `10ms`. A metric needs `min` or `max`.
    pub min: Option<Scalar>,
    /// The highest value that passes, such as `500ms`. A metric needs `min` or `max`.
    pub max: Option<Scalar>,
    /// One breach past this value rolls back at once.
    pub critical: Option<Scalar>,
    /// Also a breach when this far below stable (with `min`) or above it (with `max`), such as `20%`.
    pub versus_stable: Option<Scalar>,
    /// `{}` also compares the canary's bad or slow requests with stable's. The judge and the bound can each roll back, and both must pass.
    #[serde(default, deserialize_with = "super::judge::written")]
    pub judge: Option<JudgeSpec>,
    /// A whole number: how many requests a pass needs. The default allows two bad ones: 200 for 99%, or 250 with a judge.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub min_count: Option<Scalar>,
    /// The time between this metric's readings, in place of the Canary's.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub interval: Option<Scalar>,
    /// A whole number: how many breaches in a row roll back, in place of the Canary's number.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub breach_limit: Option<Scalar>,
    /// A whole number: how many passes in a row each phase needs, in place of the Canary's number.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub passes: Option<Scalar>,
    /// How long only `critical` counts after new pods turn ready, in place of the Canary's time.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub warm_up: Option<Scalar>,
}
