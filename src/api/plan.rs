//! A Canary and its templates, validated and with every default and argument filled in.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CloudWatch, Datadog, Judge, Metric, OnHoldLimit, Prometheus, Routing, Source, Web};
use crate::base::Span;

pub const DEFAULT_HOLD_LIMIT: Span = Span::secs(30 * 60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    /// The phases, the last of which is 100%.
    pub phases: Vec<Phase>,
    /// The metrics of the Canary and of all its templates.
    pub gates: Vec<Gate>,
    /// A digest of the metrics' queries, which tells when they must be tried again.
    pub digest: String,
    /// How long a phase may go without evidence.
    pub hold_limit: Span,
    /// How many restarts a canary of up to 20 pods may have. It is absent where they are left to the template `restarts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_restarts: Option<u32>,
    /// The pod label that each revision's number is appended to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision_label: Option<String>,
    /// What happens at the hold limit.
    pub on_hold_limit: OnHoldLimit,
    /// A release starts with no dry run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_dry_run: bool,
    /// The router that splits the requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routing: Option<Box<Routing>>,
    /// The gates of the phases that have their own templates, by number. A stored plan has its phase's as `gates`.
    #[serde(skip)]
    pub phase_gates: BTreeMap<u32, Vec<Gate>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Phase {
    /// The canary's share of the pods, or 0 where it has a count.
    pub percent: u32,
    /// The canary's pods, in place of a share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// They come on top of the budget, which stable keeps.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub extra: bool,
    /// The canary's share of the requests, where it was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<u32>,
    /// The least time at that share.
    pub min_duration: Span,
    /// Whether a person must approve.
    pub approval: bool,
    /// It is the implied last phase, in which stable keeps a few pods until the gate opens.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_stable: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gate {
    /// The metric's name.
    pub name: String,
    /// Its Prometheus queries, with the arguments filled in.
    pub prometheus: Option<Prometheus>,
    /// Its Datadog queries, with the arguments filled in.
    pub datadog: Option<Datadog>,
    /// Its endpoint and paths, with the arguments filled in.
    pub web: Option<Web>,
    /// Its CloudWatch queries, with the arguments filled in.
    pub cloudwatch: Option<Box<CloudWatch>>,
    /// The conditions that stand in place of a bound.
    pub conditions: Option<Box<Conditions>>,
    /// Each reading goes this far back, whatever the readings before it.
    pub lookback: Option<Span>,
    /// It decides nothing.
    pub advisory: bool,
    /// The ClusterAnalysisTemplate that enforces it.
    pub policy: Option<String>,
    /// It comes from a ClusterAnalysisTemplate, so its Secret is in the controller's namespace.
    pub cluster_scoped: bool,
    /// Windows start and end on multiples of this, where the provider counts in buckets.
    pub bucket: Span,
    /// How its values are shown.
    pub unit: Unit,
    /// The lowest value that passes, as a ratio or in seconds.
    pub min: Option<f64>,
    /// The highest value that passes, as a ratio or in seconds.
    pub max: Option<f64>,
    /// One breach past this rolls back.
    pub critical: Option<f64>,
    /// How much worse than stable the canary may be, as a ratio.
    pub versus_stable: Option<f64>,
    /// The judge, which compares its counts with stable's.
    pub judge: Option<Judge>,
    /// How many requests a pass needs, where they are counted.
    pub min_count: u32,
    /// The least part of its due requests that the canary must count, where that was written.
    pub min_share: Option<f64>,
    /// The time between readings.
    pub interval: Span,
    /// How long ago windows end.
    pub lag: Span,
    /// How long only `critical` counts after new pods turn ready.
    pub warm_up: Span,
    /// How many breaches in a row roll back.
    pub breach_limit: u32,
    /// How many breaches a phase may have in all.
    pub allowed_breaches: Option<u32>,
    /// How many queries in a row may fail.
    pub allowed_errors: Option<u32>,
    /// How many passes in a row each phase needs.
    pub passes: u32,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Conditions {
    /// What a pass must meet.
    pub pass_if: Option<String>,
    /// What makes a breach.
    pub fail_if: Option<String>,
    /// How many readings of a phase may meet neither.
    pub allowed_inconclusive: u32,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plus = if self.extra { "+" } else { "" };
        match self.count {
            Some(count) => write!(f, "{plus}{}", crate::base::counted(count, "pod")),
            None => write!(f, "{plus}{}%", self.percent),
        }?;
        self.traffic.map_or(Ok(()), |traffic| write!(f, " ({traffic}% traffic)"))
    }
}

impl Plan {
    /// With the gates of this phase alone.
    pub fn in_phase(self: &Arc<Self>, number: u32) -> Arc<Self> {
        if self.phase_gates.is_empty() {
            return self.clone();
        }
        let mut plan = Self::clone(self);
        if let Some(gates) = std::mem::take(&mut plan.phase_gates).remove(&number) {
            plan.gates = gates;
        }
        Arc::new(plan)
    }

    /// Those of every phase, each once.
    pub fn every_gate(&self) -> Vec<&Gate> {
        let usual = self.gates.iter().filter(|_| self.phase_gates.len() < self.phases.len().max(1));
        let mut gates = Vec::new();
        for gate in usual.chain(self.phase_gates.values().flatten()) {
            if !gates.contains(&gate) {
                gates.push(gate);
            }
        }
        gates
    }

    /// The Service that a router splits, where there is one.
    pub fn routed_service(&self) -> Option<String> {
        self.routing.as_ref().map(|routing| routing.service.clone())
    }

    /// Whether a release could go on from one to the other with its route as it is.
    pub fn routes_like(&self, other: &Self) -> bool {
        match (&self.routing, &other.routing) {
            (Some(ours), Some(theirs)) => ours.has_objects_of(theirs),
            (ours, theirs) => ours == theirs,
        }
    }
}

impl Gate {
    /// One that has only this metric's provider, as it is written.
    pub fn of_source(metric: &Metric) -> Self {
        let Metric { prometheus, datadog, cloudwatch, web, .. } = metric.clone();
        Self { prometheus, datadog, cloudwatch, web, ..Self::default() }
    }

    /// None only for a provider that a later release stored.
    pub fn source(&self) -> Option<Source<'_>> {
        let datadog = self.datadog.as_ref().map(Source::Datadog).or(self.cloudwatch.as_deref().map(Source::CloudWatch));
        self.prometheus.as_ref().map(Source::Prometheus).or(datadog).or(self.web.as_ref().map(Source::Web))
    }

    pub fn provider(&self) -> &'static str {
        self.source().map_or("unknown", Source::field)
    }

    /// Whether the value is the good share of a `bad` and a `total` count.
    pub fn is_share(&self) -> bool {
        self.source().is_some_and(|source| source.common().bad.is_some())
            || self.prometheus.as_ref().is_some_and(|source| source.counter.is_some())
    }

    /// Whether it is a `counter` or a `histogram`, whose queries haldane writes.
    pub fn is_shorthand(&self) -> bool {
        self.prometheus.as_ref().is_some_and(|source| source.counter.is_some() || source.histogram.is_some())
    }

    pub fn counts_requests(&self) -> bool {
        let common = self.source().map(Source::common).filter(|_| self.conditions.is_none());
        common.is_some_and(|common| common.query.is_none() || common.total.is_some())
    }

    /// What compares it with stable at every reading, if anything does.
    pub fn comparison(&self) -> Option<&'static str> {
        self.judge.map(|_| "the judge").or(self.versus_stable.map(|_| "versusStable"))
    }

    /// The share of the requests that must succeed, or be quick enough.
    pub fn good_share(&self) -> Option<f64> {
        self.quantile().or(self.min.filter(|_| self.is_share()))
    }

    /// That of the `histogram` shorthand.
    pub fn quantile(&self) -> Option<f64> {
        self.prometheus.as_ref()?.quantile.as_ref()?.0.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Unit {
    #[default]
    Number,
    Percent,
    Seconds,
    Bytes,
}
