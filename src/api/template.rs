//! Metrics, and the two kinds of template that hold them.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Scalar, schema};

pub const MAX_METRICS: usize = 32;
pub const MAX_ARGS: usize = 32;
pub const MAX_QUERY_BYTES: usize = 8192;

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
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "ClusterAnalysisTemplate", shortname = "hcat")]
#[kube(category = "haldane", doc = "Metrics and their bounds, for the Canaries of any namespace.")]
pub struct ClusterTemplateSpec {
    #[serde(flatten)]
    pub template: TemplateSpec,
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
pub struct Metric {
    /// The name in the status and in events. It is unique among a Canary's metrics.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9][A-Za-z0-9_.-]*$"))]
    pub name: String,
    /// How to read the metric from Prometheus.
    pub prometheus: Prometheus,
    /// The lowest value that passes, such as `99%`, `0.99` or `10ms`. A metric needs `min` or `max`.
    pub min: Option<Scalar>,
    /// The highest value that passes, such as `500ms`. A metric needs `min` or `max`.
    pub max: Option<Scalar>,
    /// One breach past this value rolls back at once.
    pub critical: Option<Scalar>,
    /// Also a breach when this far below stable (with `min`) or above it (with `max`), such as `20%`.
    pub versus_stable: Option<Scalar>,
    /// How many requests a pass needs. The default allows two bad ones: 200 for 99%.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub min_count: Option<Scalar>,
    /// The time between this metric's readings, in place of the Canary's.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub interval: Option<Scalar>,
    /// How many breaches in a row roll back, in place of the Canary's number.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub breach_limit: Option<Scalar>,
    /// How many passes in a row each phase needs, in place of the Canary's number.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub passes: Option<Scalar>,
    /// How long only `critical` counts after new pods turn ready, in place of the Canary's time.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub warm_up: Option<Scalar>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.query), has(self.bad), has(self.counter), has(self.histogram)].exists_one(set, set)",
        "message": "set exactly one of query, bad (with total), counter (with errors) and histogram",
    },
    {"rule": "!has(self.bad) || has(self.total)", "message": "bad needs total, a query that counts all requests"},
    {"rule": "has(self.counter) == has(self.errors)", "message": "counter and errors go together, as in errors: code=~\"5..\""},
]))]
pub struct Prometheus {
    /// The server's URL, which the controller's `--allow-address` must list. The default is its `--prometheus-url`.
    #[schemars(length(max = 1024))]
    pub address: Option<String>,
    /// PromQL that gives one number. Use `[{{ window }}]` as its range.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub query: Option<String>,
    /// PromQL that counts the bad requests of the window. The metric's value is the good share of `total`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub bad: Option<String>,
    /// PromQL that counts all requests of the window. It must require the labels that `bad` filters on.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub total: Option<String>,
    /// A selector for a counter of requests. The metric's value is the share that `errors` does not match.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub counter: Option<String>,
    /// Label matchers that pick the failed requests of `counter`, such as `code=~"5.."`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub errors: Option<String>,
    /// A selector for a classic histogram, without `_bucket`. The metric's value is its `quantile`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub histogram: Option<String>,
    /// Which quantile of `histogram` to read. The default is 0.99.
    pub quantile: Option<Scalar>,
    /// The unit of the histogram's buckets: `s` (the default) or `ms`.
    #[schemars(length(max = 80))]
    pub unit: Option<String>,
    /// Windows end this long ago, for a server whose newest data comes late. The default is `0s`.
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
}
