//! Metrics, and the two kinds of template that hold them.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Enforce, Metric, Scalar, TemplateRef};
use haldane_base::Fault;

/// The most metrics that a template, or one phase of a Canary, may have.
pub const MAX_METRICS: usize = 32;
/// The most arguments that a template may take.
pub const MAX_ARGS: usize = 32;

/// Metrics, and the arguments that they take.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "AnalysisTemplate", shortname = "hat", namespaced)]
#[kube(category = "haldane", doc = "Metrics and their bounds, for the Canaries of one namespace.")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.metrics) || has(self.checks)", "message": "give it metrics or checks", "fieldPath": ".metrics"}]))]
pub struct TemplateSpec {
    /// What a Canary may set. A metric reads one as `{{ args.NAME }}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ARGS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub args: Vec<Argument>,
    /// Each must pass for a release to advance, and any can roll it back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = MAX_METRICS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub metrics: Vec<Metric>,
    /// Jobs that a release runs. Those of an AnalysisTemplate need `runJobs: true` in the Canary's reference.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = super::MAX_CHECKS))]
    pub checks: Vec<super::CheckSpec>,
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
    pub fault: Option<Fault>,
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

/// One argument of a template.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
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
