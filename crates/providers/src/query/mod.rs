//! What to ask a provider for one reading, and what comes back.

pub mod condition;
pub mod render;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cloudwatch::DataQuery;
use super::prometheus::promql;
use super::{Common, Counts, Gate};
use condition::Outcome;
use haldane_base::{Fault, Labels, Span, Time, fault, names};
use render::{Error, Renderer};

const VARIABLES: &str = "namespace, target, service, workload, pods, deployment, podFilter, revision, side, canaryPattern, window, start, end, labels.KEY or args.NAME";

/// How far back a probe looks, so that thin traffic and slow scrapes still show.
const PROBE_WINDOW: Span = Span::secs(300);

/// The counts of a side with more pods might not fit in a reply.
const MAX_COUNTED_PODS: usize = 5000;

/// How many of a side's busiest routes are read.
pub const MAX_ROUTES: usize = 50;

/// Requests by the value of one label, which names a pod or a route.
pub type CountsByValue = BTreeMap<String, Counts>;

/// One side's workload, and how its pods are selected.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub name: String,
    pub labels: Labels,
    /// A regular expression for the names of its pods.
    pub pods: String,
    /// Its number, if it is a revision.
    pub revision: Option<u32>,
    /// It is a part of the target, and no workload of its own, so only its pods' names tell it from the other side.
    pub is_in_place: bool,
    /// Its Deployment, where that has neither its name nor the target's.
    pub deployment: Option<String>,
    /// Where pods' names are reused, when the newest of its pods took its name. Earlier samples are another pod's.
    pub replaced_at: Option<Time>,
    /// `pods` leaves out some that are too new for this reading, which so earns no pass.
    pub is_partial: bool,
}

impl Workload {
    /// A Deployment that a person has named, outside any Canary. A name that ends in `-vN` stands for that revision.
    pub fn named(name: &str, labels: Labels) -> Self {
        let revision = names::split_revision(name).map(|(_, number)| number);
        Self { name: name.into(), labels, pods: names::pods_pattern(name), revision, ..Self::default() }
    }

    /// One of the target's ReplicaSets, which runs this revision in place.
    pub fn replica_set(name: &str, labels: Labels, revision: u32) -> Self {
        let pods = names::replica_set_pods_pattern(name);
        Self { name: name.into(), labels, pods, revision: Some(revision), is_in_place: true, ..Self::default() }
    }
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
    /// A check sends the canary load, which stable does not get.
    pub has_own_load: bool,
}

/// The pods that a reading's counts should cover.
#[derive(Clone, Debug, Default)]
pub struct Census {
    pub canary: Vec<ReadyPod>,
    pub stable: Vec<ReadyPod>,
    /// The canary's share of the ready pods, or its weight if that is less.
    pub due_share: f64,
    /// A router splits the requests, and no client sticks to a side.
    pub is_weighted: bool,
}

/// A pod that is ready, and since when.
#[derive(Clone, Debug)]
pub struct ReadyPod {
    pub name: String,
    pub since: Time,
}

/// What the provider has of one pod.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodCounts {
    /// It has a series at the window's end.
    pub has_series: bool,
    /// None if it was not scraped in the window.
    pub requests: Option<f64>,
}

/// The span of time that one reading covers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

/// One reading to take. Its queries are rendered only when they are sent.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub gate: Gate,
    pub window: Window,
    pub subject: Subject,
    /// A probe tries the queries on stable alone, and decides nothing.
    pub is_probe: bool,
    /// Stable is to be asked whatever the canary answers. Otherwise, only if the canary may have breached.
    pub wants_stable: bool,
    /// It could open the gate, so its counts are checked against the census.
    pub checks_coverage: bool,
    /// When the last warm-up ended. No request from before then may count.
    pub warmed_at: Option<Time>,
    /// It asks only for each pod's bad and total requests, for a retrial, and gives no verdict.
    pub is_by_pod: bool,
    /// The canary pod that a retrial has set aside. Its requests are left out, and counted apart.
    pub pod_aside: Option<String>,
}

/// The rendered queries of one side for one reading.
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
    /// Give the bad and total requests of each pod, or of the one that is aside.
    pub counts_by_pod: Option<promql::CountsBy>,
    /// Give those of each of the busiest routes.
    pub counts_by_route: Option<promql::CountsBy>,
    /// Give the values of the labels that a counter's `errors` reads, or of a histogram's `le`.
    pub label_values: Vec<promql::LabelValues>,
    /// The same for a native histogram, to be asked if these find no series.
    pub native: Option<Box<Queries>>,
    /// What to fetch, where the queries are paths into its reply.
    pub call: Option<Call>,
    /// Queries by name, where `value` and `total` are formulas.
    pub named: Vec<(String, String)>,
    /// CloudWatch's, where they are ids or expressions.
    pub data: Vec<DataQuery>,
}

/// A rendered URL and body. Secrets are still variables in them.
#[derive(Clone, Debug, Default, PartialEq)]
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
    /// Of each pod in a request by pod, and else of the pod that is aside.
    pub counts_by_pod: CountsByValue,
    /// Of the busiest routes. The requests that lack the label have an empty name.
    pub counts_by_route: CountsByValue,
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

/// Whether two bucket edges are equal but for rounding.
pub fn is_same_edge(one: f64, other: f64) -> bool {
    (one - other).abs() <= other.abs() * 1e-9
}

/// One side's answers, or the words for why there are none, as the status stores them.
pub type Reply = Result<Answers, String>;

/// A request, with the replies of both sides.
#[derive(Clone, Debug)]
pub struct Reading {
    pub request: Request,
    pub canary: Reply,
    /// Absent when stable was not asked.
    pub stable: Option<Reply>,
}

/// One thing that a probe found.
#[derive(Debug, PartialEq)]
pub struct Remark {
    pub message: String,
    /// A person should look at it.
    pub is_warning: bool,
}

/// Tries a gate's queries on the recent past of `subject.canary`.
pub fn probe(gate: &Gate, subject: &Subject, now: Time) -> Request {
    let end = (now - gate.lag).floor(gate.bucket);
    let window = Window { start: (end - gate.interval.max(PROBE_WINDOW)).floor(gate.bucket), end };
    let subject = Subject { stable: None, ..subject.clone() };
    Request { gate: gate.clone(), window, subject, is_probe: true, ..Request::default() }
}

/// Whether it is one of those that differ between sides or readings.
pub fn is_variable(name: &str) -> bool {
    name.starts_with("labels.") || VARIABLES.split(", ").any(|known| known == name)
}

/// The Secret and the key that the variable `secrets.NAME/KEY` stands for.
pub fn secret_name(variable: &str) -> Option<(&str, &str)> {
    variable.strip_prefix("secrets.")?.split_once('/').filter(|(name, _)| names::is_name(name))
}

impl Reading {
    /// The queries that gave the canary's answers.
    pub fn sent(&self) -> Vec<String> {
        let Ok(mut queries) = self.request.canary_queries() else { return Vec::new() };
        let is_native = self.canary.as_ref().is_ok_and(|answers| answers.is_native);
        queries.native.take().filter(|_| is_native).map_or(queries, |native| *native).into_list()
    }

    /// The series that the gate's `counter` or `histogram` selected for the canary.
    pub fn selector(&self) -> Option<String> {
        self.request.gate.source()?.selector(&self.request)
    }

    /// Why a query of either side failed.
    pub fn error(&self) -> Option<&str> {
        [&self.canary].into_iter().chain(&self.stable).find_map(|reply| reply.as_ref().err()).map(String::as_str)
    }
}

impl Window {
    /// The time from the window's start to its end.
    pub fn length(self) -> Span {
        self.end - self.start
    }
}

impl Queries {
    /// The text of every query, as the AnalysisRun records them.
    pub fn into_list(self) -> Vec<String> {
        let (url, body) = self.call.map(|call| (call.url, call.body)).unzip();
        let buckets = self.buckets.map(|buckets| buckets.query);
        let named = self.named.into_iter().map(|(name, query)| format!("{name} = {query}"));
        let data = self.data.into_iter().map(|query| serde_json::json!(query).to_string());
        let value = Some(self.value).filter(|value| !value.is_empty());
        let (series, requests) = self.by_pod.map(|by_pod| (by_pod.series, by_pod.requests)).unzip();
        let rest = [url, body.flatten(), value, self.total, self.overflow, buckets, series, requests];
        let listings = self.label_values.into_iter().map(|values| values.query);
        let counts = self.counts_by_pod.into_iter().chain(self.counts_by_route).flat_map(promql::CountsBy::into_list);
        named.chain(data).chain(rest.into_iter().flatten()).chain(counts).chain(listings).collect()
    }
}

impl Request {
    /// The canary's queries. In a probe, stable stands in its place.
    pub fn canary_queries(&self) -> Result<Queries, Fault> {
        self.queries(&self.subject.canary, if self.is_probe { "stable" } else { "canary" })
    }

    /// Stable's queries. None with no stable, or if it would be asked for the very same value, which would excuse every breach.
    pub fn stable_queries(&self) -> Option<Result<Queries, Fault>> {
        let stable = self.queries(self.subject.stable.as_ref()?, "stable");
        let but_total = |queries: &Queries| Queries { total: None, ..queries.clone() };
        let whole = self.pod_aside.as_ref().map(|_| Self { pod_aside: None, ..self.clone() });
        let is_same = matches!((&stable, whole.as_ref().unwrap_or(self).canary_queries()), (Ok(stable), Ok(canary)) if but_total(stable) == but_total(&canary));
        (!is_same).then_some(stable)
    }

    /// Whether the canary's share of the requests is compared with stable's.
    pub fn compares_share(&self) -> bool {
        !self.subject.stable_only_excuses && self.checks_coverage && self.gate.min_share != Some(0.0)
    }

    /// Whether to read which pods have series and requests, to check the canary's coverage.
    pub fn checks_each_pod(&self) -> bool {
        let fits = |census: &Arc<Census>| census.canary.len().max(census.stable.len()) <= MAX_COUNTED_PODS;
        self.checks_coverage && self.subject.census.as_ref().is_some_and(fits)
    }

    /// The time that the provider is asked about.
    pub fn period(&self) -> Window {
        let end = self.window.end.floor(Span::secs(1));
        self.gate.lookback.map_or(self.window, |lookback| Window { start: end - lookback, end })
    }

    /// The earliest time that its queries read, with any range that they spell out, such as `[5m]`.
    pub fn reaches_back_to(&self) -> Time {
        let templates = self.gate.source().into_iter().flat_map(|source| source.templates());
        let ranges =
            templates.flat_map(|text| text.split('[').skip(1).filter_map(|rest| rest.split([']', ':']).next()));
        let longest = ranges
            .filter(|range| range.ends_with(char::is_alphabetic))
            .filter_map(|range| range.parse::<Span>().ok())
            .max();
        self.period().start.min(self.window.end - longest.unwrap_or_default())
    }

    /// One of the gate's texts, rendered for the canary.
    pub fn render(&self, template: &str) -> Result<String, Error> {
        let variables = Variables { request: self, workload: &self.subject.canary, side: "canary" };
        render::query(template, &|name| variables.get(name).map(Some))
    }

    fn queries(&self, workload: &Workload, side: &'static str) -> Result<Queries, Fault> {
        let unknown = || fault("provider", "this release of haldane does not know it: upgrade");
        self.gate.source().ok_or_else(unknown)?.queries(&Variables { request: self, workload, side })
    }
}

/// What the variables stand for on one side of one reading.
pub struct Variables<'a> {
    pub request: &'a Request,
    workload: &'a Workload,
    side: &'static str,
}

impl Variables<'_> {
    /// Renders one of the provider's fields.
    pub fn fill(&self, renderer: Renderer, field: &str, template: &str) -> Result<String, Fault> {
        renderer(template, &|name| self.get(name).map(Some)).map_err(|error| fault(field, error))
    }

    /// Renders `query`, `bad` and `total`.
    pub fn queries(&self, renderer: Renderer, Common { query, bad, total, .. }: Common) -> Result<Queries, Fault> {
        let fill =
            |field, text: &Option<String>| text.as_ref().map(|text| self.fill(renderer, field, text)).transpose();
        let value = fill("query", query)?.or(fill("bad", bad)?).unwrap_or_default();
        Ok(Queries { value, total: fill("total", total)?, ..Queries::default() })
    }

    /// When the newest of this side's pods took a name that another had before.
    pub fn replaced_at(&self) -> Option<Time> {
        self.workload.replaced_at
    }

    /// The pod that this side's queries leave out.
    pub fn pod_aside(&self) -> Option<&str> {
        self.request.pod_aside.as_deref().filter(|_| self.side == "canary")
    }

    /// The value of the variable with this name.
    pub fn get(&self, name: &str) -> Result<String, Error> {
        let Self { request: Request { subject, window, .. }, workload, side } = *self;
        Ok(match name {
            "namespace" => subject.namespace.clone(),
            "target" => subject.target.clone(),
            "service" => subject.service.as_ref().unwrap_or(&subject.target).clone(),
            "workload" => workload.name.clone(),
            // A shorthand leaves the pod out with a matcher of its own, since it also reads that pod alone.
            "pods" => match self.pod_aside().filter(|_| !self.request.gate.is_shorthand()) {
                Some(pod) => names::pods_pattern_without(&workload.pods, pod),
                None => workload.pods.clone(),
            },
            "deployment" if let Some(name) = &workload.deployment => name.clone(),
            "deployment" => if workload.is_in_place { &subject.target } else { &workload.name }.clone(),
            "podFilter" => if workload.is_in_place { &workload.pods } else { ".*" }.into(),
            "canaryPattern" => if side == "canary" { ".+" } else { "" }.into(),
            "start" => window.start.to_string(),
            "end" => window.end.to_string(),
            "side" => side.into(),
            "window" => range(window.length()),
            "revision" => workload.revision.ok_or_else(|| Error::NoRevision(workload.name.clone()))?.to_string(),
            _ if let Some(key) = name.strip_prefix("labels.") => workload
                .labels
                .get(key)
                .map(ToString::to_string)
                .ok_or_else(|| Error::UnknownLabel(key.into(), workload.name.clone()))?,
            _ if secret_name(name).is_some() => return Err(Error::MisplacedSecret),
            _ => return Err(Error::UnknownVariable(name.into())),
        })
    }
}

/// A length of time as `{{ window }}` spells it, such as `60000ms`.
pub fn range(window: Span) -> String {
    format!("{}ms", window.0.max(1))
}
