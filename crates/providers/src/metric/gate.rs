//! A metric once it is planned.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Shorthand;
use crate::{Source, cloudwatch, datadog, prometheus, web};
use haldane_base::{Span, Unit};

/// A metric once it is checked, with every default and argument filled in.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Gate {
    /// The metric's name.
    pub name: String,
    /// Its Prometheus queries, with the arguments filled in.
    pub prometheus: Option<prometheus::Prometheus>,
    /// Its Datadog queries, with the arguments filled in.
    pub datadog: Option<datadog::Datadog>,
    /// Its endpoint and paths, with the arguments filled in.
    pub web: Option<web::Web>,
    /// Its CloudWatch queries, with the arguments filled in.
    pub cloudwatch: Option<Box<cloudwatch::CloudWatch>>,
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
    /// The label whose values the judge also compares one by one.
    pub route_label: Option<String>,
    /// A breach limit or the judge leads to a retrial before it rolls back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retrial: bool,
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

/// The conditions that a gate has in place of a bound.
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

/// The settings of a gate's judge.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Judge {
    /// What is added to stable's bad share.
    pub floor: f64,
    /// For a histogram, where bad requests begin.
    pub slower_than: Option<f64>,
}

impl Gate {
    /// The gate's provider. None only for one that a later release stored.
    pub fn source(&self) -> Option<&Source> {
        self.sources().next()
    }

    /// The name of the gate's provider, such as `prometheus`.
    pub fn provider(&self) -> &'static str {
        self.source().map_or("unknown", Source::field)
    }

    /// The shorthand that the gate is written in, if any.
    pub fn shorthand(&self) -> Option<Shorthand> {
        self.source()?.shorthand()
    }

    /// Whether the value is the good share of a `bad` and a `total` count.
    pub fn is_share(&self) -> bool {
        self.source().is_some_and(|source| source.common().bad.is_some())
            || matches!(self.shorthand(), Some(Shorthand::Counter))
    }

    /// Whether it is a `counter` or a `histogram`, whose queries haldane writes.
    pub fn is_shorthand(&self) -> bool {
        self.shorthand().is_some()
    }

    /// Whether each reading gives a count of requests beside its value.
    pub fn counts_requests(&self) -> bool {
        let common = self.source().map(Source::common).filter(|_| self.conditions.is_none());
        common.is_some_and(|common| common.query.is_none() || common.total.is_some())
    }

    /// The name of what compares it with stable at every reading, if anything does.
    pub fn comparison(&self) -> Option<&'static str> {
        self.judge.map(|_| "the judge").or(self.versus_stable.map(|_| "versusStable"))
    }

    /// The share of the requests that must succeed, or be quick enough.
    pub fn good_share(&self) -> Option<f64> {
        self.quantile().or(self.min.filter(|_| self.is_share()))
    }

    /// Where slow requests begin, for a histogram whose slow requests the judge or a retrial counts.
    pub fn slower_than(&self) -> Option<f64> {
        let for_retrial = || self.max.filter(|_| self.retrial && self.quantile().is_some());
        self.judge.and_then(|judge| judge.slower_than).or_else(for_retrial)
    }

    /// The quantile that a `histogram` reads.
    pub fn quantile(&self) -> Option<f64> {
        if let Shorthand::Histogram { quantile, .. } = self.shorthand()? { quantile } else { None }
    }
}
