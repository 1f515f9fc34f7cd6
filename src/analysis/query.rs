//! What to ask a provider for one reading, and what comes back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::promql::{self, Fault};
use super::render;
use crate::api::{Gate, MetricStatus, Span, Time, names};

const VARIABLES: &str = "namespace, target, workload, pods, revision, side, window, labels.KEY or args.NAME";
/// How far back a probe looks, so that thin traffic and slow scrapes still show.
const PROBE_WINDOW: Span = Span::secs(300);

/// One side's Deployment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub name: String,
    pub labels: Arc<BTreeMap<String, String>>,
}

/// Whose metrics are read.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub namespace: String,
    pub target: String,
    pub canary: Workload,
    /// Absent while stable has no ready pod.
    pub stable: Option<Workload>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

/// One reading to take. Its queries are rendered only when they are sent.
#[derive(Clone, Debug)]
pub struct Request {
    pub gate: Gate,
    pub window: Window,
    pub subject: Subject,
    /// A probe tries the queries on stable alone, and decides nothing.
    pub is_probe: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queries {
    /// Gives the value, or the bad count of a share.
    pub value: String,
    pub total: Option<String>,
    /// Gives a result only when a quantile lies past the histogram's last bucket.
    pub overflow: Option<String>,
}

/// The results of [`Queries`]. `None` is an empty result.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Answers {
    pub value: Option<f64>,
    pub total: Option<f64>,
    pub overflow: bool,
}

/// The answers, or why there are none.
pub type Reply = Result<Answers, String>;

#[derive(Clone, Debug)]
pub struct Reading {
    pub request: Request,
    pub canary: Reply,
    /// Absent when stable was not asked.
    pub stable: Option<Reply>,
}

pub fn request(gate: &Gate, state: &MetricStatus, subject: &Subject, now: Time) -> Request {
    let window = Window { start: state.window_start, end: now - gate.lag };
    Request { gate: gate.clone(), window, subject: subject.clone(), is_probe: false }
}

/// Tries a gate's queries on the recent past of `subject.canary`.
pub fn probe(gate: &Gate, subject: &Subject, now: Time) -> Request {
    let end = now - gate.lag;
    let window = Window { start: end - gate.interval.max(PROBE_WINDOW), end };
    Request { gate: gate.clone(), window, subject: Subject { stable: None, ..subject.clone() }, is_probe: true }
}

impl Window {
    pub fn length(self) -> Span {
        self.end - self.start
    }
}

impl Queries {
    pub fn into_list(self) -> Vec<String> {
        [Some(self.value), self.total, self.overflow].into_iter().flatten().collect()
    }
}

impl Request {
    pub fn canary_queries(&self) -> Result<Queries, Fault> {
        self.queries(&self.subject.canary, if self.is_probe { "stable" } else { "canary" })
    }

    /// None if stable would be asked the very same thing, which would excuse every breach.
    pub fn stable_queries(&self) -> Option<Result<Queries, Fault>> {
        let stable = self.queries(self.subject.stable.as_ref()?, "stable");
        (stable != self.canary_queries()).then_some(stable)
    }

    fn queries(&self, workload: &Workload, side: &str) -> Result<Queries, Fault> {
        let source = &self.gate.prometheus;
        let lookup = |name: &str| self.variable(name, workload, side).map(Some);
        let render = |field: &'static str, template: &Option<String>| {
            template.as_deref().map(|text| render::query(text, &lookup)).transpose().map_err(|cure| (field, cure))
        };
        let window = self.window.length();
        if let Some(selector) = render("counter", &source.counter)? {
            return promql::counter(&selector, &render("errors", &source.errors)?.unwrap_or_default(), window);
        }
        if let Some(selector) = render("histogram", &source.histogram)? {
            let quantile = source.quantile.as_ref().map_or("0.99", |quantile| &quantile.0);
            return promql::histogram(&selector, quantile, source.unit.as_deref() == Some("ms"), window);
        }
        let value = render("query", &source.query)?.or(render("bad", &source.bad)?).unwrap_or_default();
        Ok(Queries { value, total: render("total", &source.total)?, overflow: None })
    }

    fn variable(&self, name: &str, workload: &Workload, side: &str) -> Result<String, String> {
        Ok(match name {
            "namespace" => self.subject.namespace.clone(),
            "target" => self.subject.target.clone(),
            "workload" => workload.name.clone(),
            "pods" => names::pods_pattern(&workload.name),
            "side" => side.into(),
            "window" => promql::range(self.window.length()),
            "revision" => match names::split_revision(&workload.name) {
                Some((_, revision)) => revision.to_string(),
                None => return Err(format!("{{{{ revision }}}} needs a name that ends in -vN, not {}", workload.name)),
            },
            _ => match name.strip_prefix("labels.") {
                Some(key) => workload.labels.get(key).cloned().ok_or_else(|| {
                    format!("the pods of {} have no known label `{key}`: add it, or use {{{{ pods }}}}", workload.name)
                })?,
                None => return Err(format!("`{name}` is not a variable: use {VARIABLES}")),
            },
        })
    }
}
