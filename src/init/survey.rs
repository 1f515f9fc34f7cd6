//! Asks Prometheus what the pods export, and what their recent past was like.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::bounds::{History, quantile};
use super::counters::{self, Counter};
use super::histograms::{self, Histogram};
use super::{Choices, Error, Exports, Family, Tally, Target, is_plain_name};
use crate::clock;
use crate::runner::Runner;
use haldane_base::{Span, Time, names};
use haldane_core::analysis::range;
use haldane_providers::prometheus::Range;
use haldane_providers::prometheus::client::Series;

/// What scrape configurations call a pod's name and its namespace, the most usual first.
const POD_AND_NAMESPACE: [(&str, &str); 7] = [
    ("pod", "namespace"),
    ("kubernetes_pod_name", "kubernetes_namespace"),
    ("k8s_pod_name", "k8s_namespace_name"),
    ("pod", "kubernetes_namespace"),
    ("pod_name", "namespace"),
    ("exported_pod", "exported_namespace"),
    ("instance", "namespace"),
];
/// How many counters are looked at, and how many histograms.
const MAX_FAMILIES: usize = 40;
/// How many of one family's series are looked at, the busiest first.
const MAX_SERIES: usize = 500;
const QUERIES_AT_ONCE: usize = 4;
/// How many points a history has at most.
const POINTS: i64 = 240;
/// A window with fewer requests than this says little of a share or of a P99.
const REQUESTS_IN_A_WINDOW: f64 = 300.0;

/// Asks about one Deployment's pods, at one moment.
pub struct Survey<'a> {
    runner: &'a Runner,
    now: Time,
    /// The label matchers that select the pods.
    pods: String,
}

impl<'a> Survey<'a> {
    /// Finds the labels under which Prometheus has the pods' own metrics, and reads those.
    pub async fn of(runner: &'a Runner, target: &Target, choices: &Choices) -> Result<(Self, Exports), Error> {
        for (pod_label, namespace_label) in POD_AND_NAMESPACE {
            let pods = format!(
                "{namespace_label}={},{pod_label}=~{}",
                json!(target.namespace),
                json!(names::family_pattern(&target.name))
            );
            let survey = Self { runner, now: clock::now(), pods };
            let found = survey.ask(format!("count by (__name__) ({{{}}})", survey.pods)).await?;
            let names =
                BTreeSet::from_iter(found.into_iter().filter_map(|mut series| series.labels.remove("__name__")));
            let is_jvm = names.iter().any(|name| name.starts_with("jvm_"));
            let is_linkerd = names.contains("response_latency_ms_bucket") && names.contains("tcp_open_total");
            let exports = Exports { pod_label, namespace_label, is_jvm, is_linkerd, ..Exports::default() };
            if let Some(exports) = survey.read(exports, &names, choices).await? {
                return Ok((survey, exports));
            }
        }
        Err(Error::NoSeries(format!("{}/{}", target.namespace, target.name)))
    }

    async fn ask(&self, query: String) -> Result<Vec<Series>, Error> {
        Ok(self.runner.series(query, None, self.now).await?)
    }

    /// None if the names are all the runtime's or Kubernetes' own.
    async fn read(
        &self,
        mut exports: Exports,
        names: &BTreeSet<String>,
        choices: &Choices,
    ) -> Result<Option<Exports>, Error> {
        let usable = || names.iter().map(String::as_str).filter(|name| is_plain_name(name));
        let shortlist = |mut names: Vec<&'_ str>, chosen: &Option<String>| {
            names.sort_by_key(|name| (Some(*name) != chosen.as_deref(), counters::rank_of_name(name)));
            Vec::from_iter(names.into_iter().take(MAX_FAMILIES).map(String::from))
        };
        let is_counter = |name: &&str| choices.counter.as_deref() == Some(name) || counters::may_count_work(name);
        let is_histogram = |name: &&str| choices.histogram.as_deref() == Some(name) || histograms::may_time_work(name);
        let counters = shortlist(usable().filter(is_counter).collect(), &choices.counter);
        let histograms = usable().filter_map(|name| name.strip_suffix("_bucket")).filter(is_histogram);
        let histograms = shortlist(histograms.collect(), &choices.histogram);
        let Some(first) = counters.first() else { return Ok(None) };

        exports.scrape_interval = self.scrape_interval(first).await?;
        let up = self.ask(format!("topk(1, up{{{}}})", self.pods)).await?;
        let mut scrapes_labels = BTreeSet::from_iter(up.into_iter().flat_map(|series| series.labels.into_keys()));
        scrapes_labels.extend([exports.pod_label, exports.namespace_label, "instance", "job", "le"].map(String::from));
        let without =
            Vec::from_iter(scrapes_labels.into_iter().filter(|label| is_plain_name(label) && label != "__name__"))
                .join(", ");
        let recent = exports.scrape_interval.unwrap_or(Span::secs(30)) * 10;
        let family = async |name: String, suffix: &str, more: &str| {
            let selector =
                format!("{name}{suffix}{{{}{}{more}}}", self.pods, counters::fixed_matchers(&name, &exports));
            Ok::<_, Error>(Family { series: self.tallies(&selector, &without, recent).await?, name })
        };
        let counters =
            stream::iter(counters).map(|name| family(name, "", "")).buffered(QUERIES_AT_ONCE).try_collect().await?;
        let histograms = stream::iter(histograms).map(|name| family(name, "_bucket", ",le=\"+Inf\""));
        let histograms = histograms.buffered(QUERIES_AT_ONCE).try_collect().await?;
        Ok(Some(Exports { counters, histograms, ..exports }))
    }

    /// The usual gap between the samples of one series.
    async fn scrape_interval(&self, name: &str) -> Result<Option<Span>, Error> {
        let longest = self.ask(format!("topk(1, count_over_time({name}{{{}}}[15m]))", self.pods)).await?;
        let labels = longest
            .iter()
            .flat_map(|series| &series.labels)
            .filter(|(label, _)| is_plain_name(label) && *label != "__name__");
        let matchers = String::from_iter(labels.map(|(label, value)| format!(",{label}={}", json!(value))));
        let raw = self.ask(format!("{name}{{{}{matchers}}}[15m]", self.pods)).await?;
        let gaps =
            Vec::from_iter(raw.iter().flat_map(|series| series.samples.windows(2).map(|pair| pair[1].0 - pair[0].0)));
        Ok(quantile(&gaps, 0.5).map(|seconds| Span::secs(seconds.round().max(1.0) as i64)))
    }

    async fn tallies(&self, selector: &str, without: &str, recent: Span) -> Result<Vec<Tally>, Error> {
        let busiest = |inner: String| self.ask(format!("topk({MAX_SERIES}, sum without ({without}) ({inner}))"));
        let (counts, rates) =
            futures::try_join!(busiest(selector.into()), busiest(format!("rate({selector}[{}])", range(recent))))?;
        let value = |series: &Series| {
            series.samples.first().map(|(_, value)| *value).filter(|it| it.is_finite()).unwrap_or(0.0)
        };
        let rates = BTreeMap::from_iter(rates.iter().map(|series| (&series.labels, value(series))));
        let tally = |series: &Series| {
            let labels = series.labels.clone().into_iter().filter(|(label, _)| is_plain_name(label)).collect();
            Tally { labels, count: value(series), rate: rates.get(&series.labels).copied().unwrap_or(0.0) }
        };
        Ok(counts.iter().map(tally).collect())
    }

    /// The finite points of a query over the last `span`, each with how many seconds ago it was.
    async fn points(&self, query: String, span: Span, step: Span) -> Result<Vec<(f64, f64)>, Error> {
        let since = step * u32::try_from(span.0 / step.0).unwrap_or(1).max(1);
        let range =
            Range { since: since.to_string().as_str().into(), until: None, step: step.to_string().as_str().into() };
        let (found, now) =
            (self.runner.series(query, Some(range), self.now).await?, (self.now - Time(0)).as_secs_f64());
        let samples = found.into_iter().flat_map(|series| series.samples);
        Ok(samples.filter(|(_, value)| value.is_finite()).map(|(at, value)| (now - at, value)).collect())
    }

    /// The rate, the share of failures and the P99 over the last `since`, or over as much of it as Prometheus has.
    pub async fn history(
        &self,
        counter: &Counter,
        histogram: Option<&Histogram>,
        interval: Span,
        since: Span,
    ) -> Result<History, Error> {
        let values = |points: Vec<(f64, f64)>| Vec::from_iter(points.into_iter().map(|(_, value)| value));
        let mut span = since;
        let (rates, step) = loop {
            let step = Span(span.0 / POINTS).rounded().max(interval);
            let rates = self.points(counter.total(&self.pods, "rate", &range(step)), span, step).await?;
            // A service that is younger than the span would have too few points.
            let oldest = rates.first().map_or(0.0, |(ago, _)| *ago);
            let known = (Span::secs(oldest.ceil() as i64) + step).min(span);
            let is_fine_enough = step == interval || known * 2 > span;
            span = known;
            if is_fine_enough {
                break (values(rates), step);
            }
        };
        let mut history = History { span, rates, ..History::default() };
        let window =
            range(Span::secs((REQUESTS_IN_A_WINDOW / history.usual_rate()).min(span.as_secs_f64()) as i64).max(step));
        let (failed, total) = (counter.failed(&self.pods, "rate", &window), counter.total(&self.pods, "rate", &window));
        history.failed_shares = values(self.points(format!("({failed} or vector(0)) / ({total})"), span, step).await?);
        if let Some(histogram) = histogram {
            let buckets = histogram.selector("_bucket", &self.pods);
            let p99 = format!("histogram_quantile(0.99, sum by (le) (rate({buckets}[{window}])))");
            let in_seconds = |value: f64| if histogram.is_in_millis { value / 1000.0 } else { value };
            history.p99s = values(self.points(p99, span, step).await?).into_iter().map(in_seconds).collect();
            let edges = self.ask(format!("count by (le) ({}_bucket{{{}}})", histogram.name, self.pods)).await?;
            let edges = edges.iter().filter_map(|series| series.labels.get("le")?.parse::<f64>().ok());
            history.edges = edges.filter(|edge| edge.is_finite()).map(in_seconds).collect();
            history.edges.sort_by(f64::total_cmp);
        }
        Ok(history)
    }
}
