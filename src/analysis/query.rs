//! What to ask a provider for one reading, and what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::condition::Outcome;
use super::coverage::{Census, PodCounts};
use super::promql::{self, Fault};
use super::render;
use crate::api::{Common, DataQuery, Gate, MetricStatus, Source};
use crate::base::{Span, Time, names};

const VARIABLES: &str = "namespace, target, service, workload, pods, revision, side, canaryPattern, window, start, end, labels.KEY or args.NAME";
pub const MISPLACED_SECRET: &str =
    "a secret can stand only in a header, in credentials, or in a web url or body: give the value itself";
/// How far back a probe looks, so that thin traffic and slow scrapes still show.
const PROBE_WINDOW: Span = Span::secs(300);

/// When no decision needs stable's value, the one that is shown is this many intervals old at most.
const STABLE_REFRESH: u32 = 5;

/// The counts of a side with more pods might not fit in a reply.
const MAX_COUNTED_PODS: usize = 5000;

/// One side's Deployment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub name: String,
    pub labels: Arc<BTreeMap<String, String>>,
    /// A regular expression for its pods, where their names do not follow from its own.
    pub pods: Option<String>,
}

/// Whose metrics are read.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub namespace: String,
    pub target: String,
    /// The Service that a router splits, where there is one.
    pub service: Option<String>,
    pub canary: Workload,
    /// Absent while stable has no ready pod.
    pub stable: Option<Workload>,
    /// Absent where the pods are not known, and until the phase has them.
    pub census: Option<Arc<Census>>,
    /// Stable has too few pods left to be compared with, and can only show that an outage is shared.
    pub stable_only_excuses: bool,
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
    /// Stable is to be asked whatever the canary answers. Otherwise, only if [`super::needs_stable`].
    pub wants_stable: bool,
    /// It could open the gate, so its counts are checked against the census.
    pub checks_coverage: bool,
    /// When the last warm-up ended. No request from before then may count.
    pub warmed_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queries {
    /// Gives the value, or the bad count of a share.
    pub value: String,
    pub total: Option<String>,
    /// Gives a result only when a quantile lies past the histogram's last bucket.
    pub overflow: Option<String>,
    /// Gives each bucket of a histogram that has a judge.
    pub buckets: Option<promql::Buckets>,
    /// Give a shorthand's series and requests by pod.
    pub by_pod: Option<promql::ByPod>,
    /// Give the values of the labels that a counter's `errors` reads, or of a histogram's `le`.
    pub label_values: Vec<promql::LabelValues>,
    /// The same for a native histogram, to be asked if these find no series.
    pub native: Option<Box<Queries>>,
    /// What to fetch, where the queries are paths into its reply.
    pub call: Option<Call>,
    /// Datadog's queries by name, where `value` and `total` are formulas.
    pub named: Vec<(String, String)>,
    /// CloudWatch's, where they are ids or expressions.
    pub data: Vec<DataQuery>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub url: String,
    pub body: Option<String>,
}

/// The results of [`Queries`]. `None` is an empty result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answers {
    pub value: Option<f64>,
    pub total: Option<f64>,
    /// The requests inside a histogram's last bucket, if the quantile is past it.
    pub overflow: Option<f64>,
    pub slow: Option<Slow>,
    /// By the pod's name.
    pub pods: Option<BTreeMap<String, PodCounts>>,
    /// Each label that was asked about, with its values. An empty one is that of a series without the label.
    pub label_values: Vec<(String, Vec<String>)>,
    /// They are from the queries for a native histogram.
    pub is_native: bool,
    /// What a gate's conditions made of the result.
    pub outcome: Option<Outcome>,
}

/// A histogram's requests past one bucket's edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slow {
    pub edge: f64,
    pub count: f64,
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
    let window = Window { start: state.window_start.ceil(gate.bucket), end: (now - gate.lag).floor(gate.bucket) };
    let is_stale = state.stable_read_at.is_none_or(|at| now - at >= gate.interval * STABLE_REFRESH);
    // The event of an advance gives both sides' numbers.
    let may_open = state.passes + 1 == gate.passes;
    // The last two passes are checked, so that one lucky window opens no gate.
    let is_nearly_open = state.passes.saturating_add(state.pending) >= gate.passes.saturating_sub(2);
    let checks_coverage = subject.census.is_some() && gate.counts_requests() && is_nearly_open;
    let wants_stable = gate.comparison().is_some() || is_stale || may_open || checks_coverage;
    Request {
        gate: gate.clone(),
        window,
        subject: subject.clone(),
        is_probe: false,
        wants_stable,
        checks_coverage,
        warmed_at: state.warmed_at,
    }
}

/// Tries a gate's queries on the recent past of `subject.canary`.
pub fn probe(gate: &Gate, subject: &Subject, now: Time) -> Request {
    let end = (now - gate.lag).floor(gate.bucket);
    let window = Window { start: (end - gate.interval.max(PROBE_WINDOW)).floor(gate.bucket), end };
    let subject = Subject { stable: None, ..subject.clone() };
    Request {
        gate: gate.clone(),
        window,
        subject,
        is_probe: true,
        wants_stable: false,
        checks_coverage: false,
        warmed_at: None,
    }
}

/// Says so if a gate means to tell the sides apart by a label, and cannot: it would judge their mixture.
pub fn sides_look_alike(gate: &Gate, subject: &Subject) -> Option<String> {
    let variables =
        gate.source()?.templates().filter(|template| template.contains("labels.")).flat_map(render::variables);
    let label = |name: String| {
        subject.canary.labels.get_key_value(name.strip_prefix("labels.")?).map(|(key, value)| format!("{key}={value}"))
    };
    let labels: BTreeSet<String> = variables.filter_map(label).collect();
    if labels.is_empty() || subject.stable.is_none() {
        return None;
    }
    let request = request(gate, &MetricStatus::default(), subject, Time::default());
    let is_alike = request.canary_queries().is_ok() && request.stable_queries().is_none();
    is_alike.then(|| {
        format!("{} asks the same of both sides, since both have {}", gate.name, Vec::from_iter(labels).join(", "))
    })
}

/// Whether it is one of those that differ between sides or readings.
pub fn is_variable(name: &str) -> bool {
    name.starts_with("labels.") || VARIABLES.split(", ").any(|known| known == name)
}

/// The Secret and the key that the variable `secrets.NAME/KEY` stands for.
pub fn secret_name(variable: &str) -> Option<(&str, &str)> {
    variable.strip_prefix("secrets.")?.split_once('/').filter(|(name, _)| names::is_name(name))
}

/// Says so if a gate picks pods by something that only Argo Rollouts or Flagger gives them.
pub fn foreign_label(source: Source) -> Option<String> {
    const HASH: &str = "which only Argo Rollouts sets: pick them by their Deployment, {{ workload }}, or in PromQL with pod=~\"{{ pods }}\"";
    const PRIMARY: &str =
        "which only Flagger makes: compare the sides with versusStable or a judge, or drop the suffix";
    let marks = [
        ("rollouts-pod-template-hash", HASH),
        ("rollouts_pod_template_hash", HASH),
        ("{{ workload }}-primary", PRIMARY),
        (
            "{{ workload }}-canary",
            "such as web-v7-canary, which only Flagger makes: write web-canary, or {{ service }}-canary in a MetricTemplate",
        ),
    ];
    let (mark, cure) = marks.into_iter().find(|(mark, _)| source.templates().any(|text| text.contains(mark)))?;
    Some(format!("it picks pods by {mark}, {cure}"))
}

impl Reading {
    /// The queries that gave the canary's answers.
    pub fn sent(&self) -> Vec<String> {
        let Ok(mut queries) = self.request.canary_queries() else { return Vec::new() };
        let is_native = self.canary.as_ref().is_ok_and(|answers| answers.is_native);
        queries.native.take().filter(|_| is_native).map_or(queries, |native| *native).into_list()
    }

    /// Why a query of either side failed.
    pub fn error(&self) -> Option<&str> {
        [&self.canary].into_iter().chain(&self.stable).find_map(|reply| reply.as_ref().err()).map(String::as_str)
    }
}

impl Window {
    pub fn length(self) -> Span {
        self.end - self.start
    }
}

impl Queries {
    pub fn into_list(self) -> Vec<String> {
        let (url, body) = self.call.map(|call| (call.url, call.body)).unzip();
        let buckets = self.buckets.map(|buckets| buckets.query);
        let named = self.named.into_iter().map(|(name, query)| format!("{name} = {query}"));
        let data = self.data.into_iter().map(|query| serde_json::json!(query).to_string());
        let value = Some(self.value).filter(|value| !value.is_empty());
        let (series, requests) = self.by_pod.map(|by_pod| (by_pod.series, by_pod.requests)).unzip();
        let rest = [url, body.flatten(), value, self.total, self.overflow, buckets, series, requests];
        let listings = self.label_values.into_iter().map(|values| values.query);
        named.chain(data).chain(rest.into_iter().flatten()).chain(listings).collect()
    }
}

impl Request {
    pub fn canary_queries(&self) -> Result<Queries, Fault> {
        self.queries(&self.subject.canary, if self.is_probe { "stable" } else { "canary" })
    }

    /// None if stable would be asked for the very same value, which would excuse every breach.
    pub fn stable_queries(&self) -> Option<Result<Queries, Fault>> {
        let stable = self.queries(self.subject.stable.as_ref()?, "stable");
        let but_total = |queries: &Queries| Queries { total: None, ..queries.clone() };
        let is_same = matches!((&stable, self.canary_queries()), (Ok(stable), Ok(canary)) if but_total(stable) == but_total(&canary));
        (!is_same).then_some(stable)
    }

    /// Whether the canary's share of the requests is compared with stable's.
    pub fn compares_share(&self) -> bool {
        !self.subject.stable_only_excuses && self.checks_coverage && self.gate.min_share != Some(0.0)
    }

    fn counts_by_pod(&self) -> bool {
        let fits = |census: &Arc<Census>| census.canary.len().max(census.stable.len()) <= MAX_COUNTED_PODS;
        self.checks_coverage && self.subject.census.as_ref().is_some_and(fits)
    }

    /// The time that the provider is asked about.
    pub fn period(&self) -> Window {
        let end = self.window.end.floor(Span::secs(1));
        self.gate.lookback.map_or(self.window, |lookback| Window { start: end - lookback, end })
    }

    /// One of the gate's texts, for the canary.
    pub fn render(&self, template: &str) -> Result<String, String> {
        render::query(template, &|name| self.variable(name, &self.subject.canary, "canary").map(Some))
    }

    fn queries(&self, workload: &Workload, side: &str) -> Result<Queries, Fault> {
        let source =
            self.gate.source().ok_or(("provider", "this release of haldane does not know it: upgrade".into()))?;
        let lookup = |name: &str| self.variable(name, workload, side).map(Some);
        let renderer: render::Renderer =
            if matches!(source, Source::Datadog(_)) { render::datadog } else { render::query };
        let render = |field: &'static str, template: &Option<String>| {
            template.as_deref().map(|text| renderer(text, &lookup)).transpose().map_err(|cure| (field, cure))
        };
        let (mut call, mut named, mut data) = (None, Vec::new(), Vec::new());
        match source {
            Source::Prometheus(source) => {
                let scope = promql::Scope {
                    window: self.window.length(),
                    since_warm_up: self.warmed_at.map(|at| self.window.end - at),
                    pods: self.variable("pods", workload, side).unwrap_or_default(),
                    by_pod: self.counts_by_pod(),
                    lists_values: self.is_probe,
                };
                if let Some(selector) = render("counter", &source.counter)? {
                    return promql::counter(&selector, &render("errors", &source.errors)?.unwrap_or_default(), &scope);
                }
                if let Some(selector) = render("histogram", &source.histogram)? {
                    let quantile = source.quantile.as_ref().map_or("0.99", |quantile| &quantile.0);
                    let slower_than = self.gate.judge.and_then(|judge| judge.slower_than);
                    let in_millis = source.unit.as_deref() == Some("ms");
                    return promql::histogram(&selector, quantile, in_millis, slower_than, &scope);
                }
            }
            Source::Web(source) => {
                // Secrets are filled in as the request is sent, and so never reach a record.
                let lookup = |name: &str| if secret_name(name).is_some() { Ok(None) } else { lookup(name) };
                let url = render::url(&source.url, &lookup).map_err(|cure| ("url", cure))?;
                let body = source.body.as_deref().map(|body| render::query(body, &lookup));
                call = Some(Call { url, body: body.transpose().map_err(|cure| ("body", cure))? });
            }
            Source::Datadog(source) => {
                for (name, query) in &source.queries {
                    named.push((name.clone(), renderer(&query.0, &lookup).map_err(|cure| ("queries", cure))?));
                }
            }
            Source::CloudWatch(source) => {
                data.clone_from(&source.queries);
                for query in &mut data {
                    query.expression = render("queries", &query.expression)?;
                    for value in query.values_mut() {
                        *value = render::text(value, &lookup).map_err(|cure| ("queries", cure))?;
                    }
                }
            }
        }
        let Common { query, bad, total, .. } = source.common();
        let value = render("query", query)?.or(render("bad", bad)?).unwrap_or_default();
        Ok(Queries { value, total: render("total", total)?, call, named, data, ..Queries::default() })
    }

    fn variable(&self, name: &str, workload: &Workload, side: &str) -> Result<String, String> {
        Ok(match name {
            "namespace" => self.subject.namespace.clone(),
            "target" => self.subject.target.clone(),
            "service" => self.subject.service.as_ref().unwrap_or(&self.subject.target).clone(),
            "workload" => workload.name.clone(),
            "pods" => workload.pods.clone().unwrap_or_else(|| names::pods_pattern(&workload.name)),
            "canaryPattern" => if side == "canary" { ".+" } else { "" }.into(),
            "start" => self.window.start.to_string(),
            "end" => self.window.end.to_string(),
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
                None if secret_name(name).is_some() => return Err(MISPLACED_SECRET.into()),
                None => return Err(format!("`{name}` is not a variable: use {VARIABLES}")),
            },
        })
    }
}
