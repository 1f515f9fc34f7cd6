//! What a user writes to have a workload released in phases.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CanaryStatus, Metric, Routing, Scalar, TargetRef, schema};
use haldane_base::{Span, Time};

/// The most phases that a Canary may list.
pub const MAX_PHASES: usize = 32;
/// The most templates that one list may refer to, and that one template may include.
pub const MAX_TEMPLATES: usize = 16;
/// The highest `historyLimit`.
pub const MAX_HISTORY: u32 = 100;
/// The `historyLimit` of a Canary that sets none.
pub const DEFAULT_HISTORY: u32 = 10;
/// The `progressDeadline` of a Canary that sets none, which is a Deployment's default too.
const DEFAULT_PROGRESS_DEADLINE: Span = Span::secs(600);

/// Which workload to release, in which phases, and on what evidence.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "Canary", plural = "canaries", shortname = "hc", namespaced)]
#[kube(category = "haldane", status = "CanaryStatus")]
#[kube(doc = "A Canary releases each change to one workload in phases, and promotes or rolls it back on metrics.")]
#[kube(validation = Rule::new("size(self.metadata.name) <= 63").message("metadata.name becomes a pod label, so use at most 63 characters"))]
#[kube(validation = Rule::new("!self.metadata.name.startsWith('fleet.')").message("a name that starts with `fleet.` is kept for a Fleet's AnalysisRuns: use another"))]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.summary.phase"))]
#[kube(printcolumn(name = "Stable", type_ = "string", json_path = ".status.summary.stable"))]
#[kube(printcolumn(name = "Canary", type_ = "string", json_path = ".status.summary.canary"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = "1"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.strategy) && self.strategy == 'Standard' || has(self.routing) || !has(self.phases) || self.phases.filter(p, has(p.percent)).map(p, p.percent).isSorted() && self.phases.all(p, !has(p.percent) || self.phases.exists_one(q, has(q.percent) && q.percent == p.percent))",
    "message": "each phase needs a higher percent than the one before it",
    "fieldPath": ".phases",
}]))]
pub struct CanarySpec {
    /// The workload to release, in this namespace. It cannot be changed, and has one Canary.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.name == oldSelf.name && (has(self.kind) ? self.kind : 'Deployment') == (has(oldSelf.kind) ? oldSelf.kind : 'Deployment')",
        "message": "targetRef cannot be changed: delete this Canary, which hands the pods back, and make another",
    }]))]
    pub target_ref: TargetRef,
    /// With `InPlace`, the Deployment's own ReplicaSets are stable and the canary. With `Numbered`, the default, each version is a Deployment of its own, such as `web-v7`. The other kinds are always in place.
    pub mode: Option<Mode>,
    /// How long a StatefulSet's pod or a Knative Revision may take to turn ready. The default is `10m`. A Deployment has its own `progressDeadlineSeconds`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub progress_deadline: Option<Scalar>,
    /// In a rollback, it stands in for the Deployment's `maxSurge`: a number of pods, or a percentage of the budget. At `100%`, stable starts all its missing pods at once.
    #[serde(default)]
    #[schemars(schema_with = "schema::count")]
    pub rollback_surge: Option<Scalar>,
    /// The pod budget, in the mode `Numbered`. Without it, what the Deployment's autoscaler sets, or else the last non-zero `replicas` written to the Deployment.
    #[schemars(range(max = 1_000_000))]
    pub replicas: Option<u32>,
    /// The steps of a release, by rising percent. The default is 10, 25, 50 and 100, and a last phase of 100 is implied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PHASES))]
    pub phases: Vec<PhaseSpec>,
    /// With `Progressive`, the default, canary pods take the place of stable's. With `Standard`, stable stays whole and they are extra, until the last phase.
    pub strategy: Option<ReleaseStrategy>,
    /// How many old revisions keep their template, their config and their AnalysisRun. The default is 10.
    #[schemars(range(max = MAX_HISTORY))]
    pub history_limit: Option<u32>,
    /// Any text that changes with each deploy, such as a chart's revision. Helm and Flux then wait for the release's outcome.
    pub release_id: Option<Scalar>,
    /// Leave each phase only when the hub of a Fleet permits it. A breach still rolls back at once.
    pub lockstep: Option<bool>,
    /// Start a release without first trying its objects in a server-side dry run.
    pub skip_dry_run: Option<bool>,
    /// A pod label that gets `-vN` appended in each revision, so that metrics tagged with it tell the sides apart.
    #[schemars(length(min = 1, max = 317))]
    pub revision_label: Option<String>,
    /// The router that splits the requests. Without one, each side gets its share of the pods.
    pub routing: Option<Box<Routing>>,
    /// The metrics that gate every phase, and how they are judged.
    pub analysis: Option<Analysis>,
    /// Jobs that the release runs, such as a migration, a smoke test or load.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = super::MAX_CHECKS))]
    pub checks: Vec<super::CheckSpec>,
    /// The hours in which a release may start and advance. Any one is enough, and none means always.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = super::MAX_WINDOWS))]
    pub windows: Vec<super::Window>,
}

/// Where the versions run: as Deployments of their own, or as the ReplicaSets of the user's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Mode {
    #[default]
    Numbered,
    InPlace,
}

/// Whether the canary's pods replace stable's as it grows, or come on top of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ReleaseStrategy {
    Progressive,
    Standard,
}

/// One phase of a release, as it is written.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "", extend("x-kubernetes-validations" = [{
    "rule": "has(self.percent) != has(self.count)",
    "message": "give a phase either a percent or a count",
}]))]
pub struct PhaseSpec {
    /// The canary's share of the pods, from 1 to 100.
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<u32>,
    /// A number of canary pods, in place of a percent.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub count: Option<u32>,
    /// The canary's share of the requests, from 0 to 100. It needs `routing`, and the default is the phase's `percent`.
    #[schemars(range(max = 100))]
    pub traffic: Option<u32>,
    /// The templates for this phase, in place of `analysis.templates`.
    #[schemars(length(max = MAX_TEMPLATES))]
    pub templates: Option<Vec<TemplateRef>>,
    /// Stay at least this long once the phase has its pods, such as `10m`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub min_duration: Option<Scalar>,
    /// Once the metrics pass, wait for `haldane approve`.
    pub approval: Option<bool>,
}

/// A Canary's metrics and templates, and the settings that they share.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Analysis {
    /// The time between readings. The default is `1m`.
    #[schemars(schema_with = "schema::duration")]
    pub interval: Option<Scalar>,
    /// A whole number: how many breaches in a row of one metric roll back. The default is 3.
    #[schemars(schema_with = "schema::count")]
    pub breach_limit: Option<Scalar>,
    /// A whole number: how many passes in a row every metric needs in each phase. The default is 4.
    #[schemars(schema_with = "schema::count")]
    pub passes: Option<Scalar>,
    /// Only `critical` counts for this long after new pods turn ready. The default is `0s`.
    #[schemars(schema_with = "schema::duration")]
    pub warm_up: Option<Scalar>,
    /// How long a phase may go without evidence, or spend in a shared outage. The default is `30m`.
    #[schemars(schema_with = "schema::duration")]
    pub hold_limit: Option<Scalar>,
    /// At the hold limit, `RollBack` (the default), or `Wait` for `haldane promote` or `haldane abort`.
    pub on_hold_limit: Option<OnHoldLimit>,
    /// A whole number: how many times the canary's containers may exit in a release, for each 20 pods. The default is 1.
    #[schemars(schema_with = "schema::allowance")]
    pub max_restarts: Option<Scalar>,
    /// The least part of its due requests that the canary must count, such as `50%`. The default is a third, or 80% of a router's weight, and 0 turns it off.
    pub min_share: Option<Scalar>,
    /// Before `breachLimit` or the judge rolls back, set one odd pod aside, or give the phase a fresh start. An allowance of bad requests bounds the cost.
    pub retrial: Option<bool>,
    /// Templates whose metrics gate the release.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_TEMPLATES))]
    pub templates: Vec<TemplateRef>,
    /// Metrics written here, as in a template.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = super::MAX_METRICS))]
    pub metrics: Vec<Metric>,
}

/// What a release does when a phase has been held for `holdLimit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnHoldLimit {
    #[default]
    RollBack,
    Wait,
}

/// A reference to a template, with the arguments to give it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct TemplateRef {
    /// The template's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// `AnalysisTemplate` (the default), in this namespace, `ClusterAnalysisTemplate`, or Flagger's `MetricTemplate`.
    pub kind: Option<TemplateKind>,
    /// `haldane.dev` (the default), `argoproj.io` for Argo Rollouts' templates, or `flagger.app` for Flagger's.
    pub api_group: Option<Group>,
    /// The namespace of a MetricTemplate, if it is not this one. It must then have no Secret and no headers.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// The lowest value of a MetricTemplate that passes.
    pub min: Option<Scalar>,
    /// The highest value of a MetricTemplate that passes.
    pub max: Option<Scalar>,
    /// Another name for the template's only metric, so that the template can be listed twice.
    #[schemars(length(min = 1, max = 63))]
    pub metric_name: Option<String>,
    /// Let a template of this namespace run its checks, whose Jobs can use any service account there.
    pub run_jobs: Option<bool>,
    /// Values for the template's arguments, by name.
    #[serde(default, deserialize_with = "schema::without_nulls", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = super::MAX_ARGS))]
    pub args: BTreeMap<String, Scalar>,
}

/// The kinds of template that a Canary can refer to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[allow(clippy::enum_variant_names, reason = "they are the kinds' own names")]
pub enum TemplateKind {
    #[default]
    AnalysisTemplate,
    ClusterAnalysisTemplate,
    MetricTemplate,
}

/// Whose kind of template it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Group {
    #[default]
    #[serde(rename = "haldane.dev")]
    #[strum(serialize = "haldane.dev")]
    Haldane,
    #[serde(rename = "argoproj.io")]
    #[strum(serialize = "argoproj.io")]
    Argo,
    #[serde(rename = "flagger.app")]
    #[strum(serialize = "flagger.app")]
    Flagger,
}

impl TemplateRef {
    /// Flagger has one kind, and no one else has it, so either tells the other.
    pub fn family(&self) -> (Group, TemplateKind) {
        match (self.api_group, self.kind) {
            (Some(Group::Flagger), None) | (None, Some(TemplateKind::MetricTemplate)) => {
                (Group::Flagger, TemplateKind::MetricTemplate)
            }
            (group, kind) => (group.unwrap_or_default(), kind.unwrap_or_default()),
        }
    }

    /// A reference, with no arguments, to the template of this group, kind and name.
    pub fn to((group, kind): (Group, TemplateKind), name: &str) -> Self {
        let api_group = Some(group).filter(|group| *group != Group::Haldane);
        Self { name: name.into(), kind: Some(kind), api_group, ..Self::default() }
    }
}

impl Canary {
    /// When its last release ended, or began if it still runs. With no release yet, when the Canary was created.
    pub fn changed_at(&self) -> Option<Time> {
        let timeline = self.status.as_ref().and_then(|status| status.timeline.as_ref());
        timeline.map(|timeline| timeline.ended_at.unwrap_or(timeline.started_at)).or(created_at(&self.metadata))
    }
}

/// When an object was created.
pub fn created_at(metadata: &kube::core::ObjectMeta) -> Option<Time> {
    metadata.creation_timestamp.as_ref().map(|made| Time(made.0.as_millisecond()))
}

impl CanarySpec {
    /// The mode that it asks for, with the default for its target's kind.
    pub fn wanted_mode(&self) -> Mode {
        if self.target_ref.target_kind().is_deployment() { self.mode.unwrap_or_default() } else { Mode::InPlace }
    }

    /// The deadline for a target that has none of its own. It holds while the rest of the spec is invalid.
    pub fn deadline(&self) -> Span {
        let written = self.progress_deadline.as_ref().and_then(|Scalar(text)| text.parse().ok());
        written.filter(|deadline| *deadline >= Span::secs(1)).unwrap_or(DEFAULT_PROGRESS_DEADLINE)
    }

    /// Those of the analysis and of every phase.
    pub fn references(&self) -> impl Iterator<Item = &TemplateRef> {
        let of_phases = self.phases.iter().flat_map(|phase| phase.templates.iter().flatten());
        self.analysis.iter().flat_map(|analysis| &analysis.templates).chain(of_phases)
    }
}
