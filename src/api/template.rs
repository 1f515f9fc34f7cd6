//! Metrics, and the two kinds of template that hold them.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CloudWatch, Datadog, Enforce, JudgeSpec, Prometheus, Scalar, TemplateRef, Web, schema};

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
    /// Set in the translation of another tool's template.
    #[serde(skip)]
    pub foreign: Option<Box<Foreign>>,
    /// The sidecar runs it for any caller, so it is held to a cluster template's rules.
    #[serde(skip)]
    pub is_served: bool,
}

/// What another tool's template says that ours cannot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Foreign {
    /// A field that cannot be run, and the cure. It matters only once the template is used.
    pub fault: Option<(String, String)>,
    pub includes: Vec<TemplateRef>,
    /// Patterns for the names of the advisory metrics, which may be those of an included template.
    pub dry_run: Vec<String>,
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
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9_.-]+$"))]
    pub name: String,
    /// Its value when the Canary gives none. Without a default, the Canary must give one. It may be one variable, such as `{{ workload }}`.
    pub default: Option<Scalar>,
    /// What it is for.
    #[schemars(length(max = 1024))]
    pub description: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("anyOf" = [{"required": ["min"]}, {"required": ["max"]}, {"required": ["passIf"]}, {"required": ["failIf"]}]))]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.prometheus), has(self.datadog), has(self.cloudwatch), has(self.web)].exists_one(set, set)",
    "message": "set exactly one of prometheus, datadog, cloudwatch and web",
}]))]
pub struct Metric {
    /// The name in the status and in events. It is unique among a Canary's metrics.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    pub name: String,
    /// How to read the metric from Prometheus.
    pub prometheus: Option<Prometheus>,
    /// How to read the metric from Datadog.
    pub datadog: Option<Datadog>,
    /// How to read the metric from CloudWatch.
    pub cloudwatch: Option<Box<CloudWatch>>,
    /// How to read the metric from any endpoint that answers in JSON.
    pub web: Option<Web>,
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
    #[serde(default, deserialize_with = "super::judge::written")]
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
