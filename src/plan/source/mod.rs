//! Checks a metric's provider, and fills the arguments into its queries.

mod cloudwatch;
mod connection;
mod datadog;
mod prometheus;
mod web;

use std::sync::Arc;

pub use cloudwatch::{
    aws_host, bucket as cloudwatch_bucket, calls as cloudwatch_calls, with_own as cloudwatch_queries,
};
pub use connection::is_reserved_header;
pub use datadog::bucket as datadog_bucket;

use super::{Fields, MAX_DURATION, Problem, Reach};
use crate::analysis::{self, Subject, Workload, render};
use crate::api::{Gate, Metric, MetricStatus, Scalar, SecretRef, Source};
use crate::base::{Span, Time, names};

/// For the providers whose points arrive late.
const USUAL_LAG: Span = Span::secs(60);
/// A sample bears the time at which its scrape began, and shows when that has ended, which takes 10 s at most by default.
const SCRAPE_LAG: Span = Span::secs(15);

pub fn set(gate: &mut Gate, metric: &Metric, fields: &Fields, reach: &Reach) -> Result<(), Problem> {
    let lag = |fields: &Fields, written| fields.duration("lag", written, Span::ZERO);
    match (&metric.prometheus, &metric.datadog, &metric.cloudwatch, &metric.web) {
        (Some(written), None, None, None) => {
            let fields = fields.within("prometheus");
            gate.prometheus = Some(prometheus::build(written, &fields, reach)?);
            gate.lag = lag(&fields, &written.lag)?.or(reach.prometheus_lag()).unwrap_or(SCRAPE_LAG.min(gate.interval));
        }
        (None, Some(written), None, None) => {
            let fields = fields.within("datadog");
            let source = datadog::build(written, &fields, reach)?;
            gate.lag = lag(&fields, &written.lag)?.unwrap_or(USUAL_LAG);
            set_window(gate, datadog::bucket(&source), &written.window, &fields)?;
            gate.datadog = Some(source);
        }
        (None, None, Some(written), None) => {
            let fields = fields.within("cloudwatch");
            let source = cloudwatch::build(written, &fields)?;
            gate.lag = lag(&fields, &written.lag)?.unwrap_or(USUAL_LAG);
            set_window(gate, cloudwatch::bucket(&source), &written.window, &fields)?;
            gate.cloudwatch = Some(source.into());
        }
        (None, None, None, Some(written)) => {
            let fields = fields.within("web");
            gate.web = Some(web::build(written, &fields, reach)?);
            gate.lag = lag(&fields, &written.lag)?.unwrap_or_default();
        }
        _ => return Err(Problem::at(&fields.path, "set exactly one of prometheus, datadog, cloudwatch and web")),
    }
    Ok(())
}

/// Readings are whole buckets, unless each has a fixed `window`.
fn set_window(gate: &mut Gate, bucket: Span, window: &Option<Scalar>, fields: &Fields) -> Result<(), Problem> {
    let intervals = window.as_ref().and_then(|Scalar(text)| text.trim().strip_suffix("intervals"));
    gate.lookback = match fields.count("window", &intervals.map(Scalar::from))? {
        Some(count) => Some(Span(gate.interval.0.saturating_mul(count.into())).clamp(Span::secs(1), MAX_DURATION)),
        None => fields.duration("window", window, Span::secs(1))?,
    };
    if gate.lookback.is_none() {
        (gate.bucket, gate.interval) = (bucket, Span((Time(0) + gate.interval).ceil(bucket).0));
    }
    Ok(())
}

fn check_form(source: Source, shorthands: usize, fields: &Fields) -> Result<(), Problem> {
    let common = source.common();
    if fields.has_conditions && (common.bad.is_some() || common.total.is_some() || shorthands > 0) {
        return Err(Problem::at(
            &fields.path,
            "a condition reads the result of a `query`: use that alone, or set min or max",
        ));
    }
    let reads_all = fields.has_conditions && matches!(source, Source::CloudWatch(source) if !source.queries.is_empty());
    if !reads_all && usize::from(common.query.is_some()) + usize::from(common.bad.is_some()) + shorthands != 1 {
        let others = if matches!(source, Source::Prometheus(_)) { ", counter (with errors), histogram" } else { "" };
        return Err(Problem::at(&fields.path, format!("set exactly one of query{others} and bad (with total)")));
    }
    if common.bad.is_some() && common.total.is_none() {
        return Err(fields.problem("total", "`bad` needs it: add one that counts all requests"));
    }
    match common.secret_ref {
        Some(SecretRef { name }) if !names::is_name(name) => {
            Err(fields.problem("secretRef.name", "write a Secret's name; it takes no arguments"))
        }
        _ => Ok(()),
    }
}

/// A canary and a stable that have every label that the gate reads, each with a value of its own.
pub fn example_subject(gate: &Gate) -> Subject {
    let variables: Vec<String> =
        gate.source().into_iter().flat_map(Source::templates).flat_map(render::variables).collect();
    let side = |name: &str| {
        let labels = variables
            .iter()
            .filter_map(|variable| Some((variable.strip_prefix("labels.")?.to_owned(), name.to_owned())));
        Workload { name: name.into(), labels: Arc::new(labels.collect()), pods: None }
    };
    Subject {
        namespace: "default".into(),
        target: "web".into(),
        canary: side("web-v2"),
        stable: Some(side("web-v1")),
        ..Subject::default()
    }
}

/// Finds unknown variables and malformed shorthands and paths now, and not at the first reading.
pub fn try_rendering(gate: &Gate, fields: &Fields) -> Result<(), Problem> {
    let fields = fields.within(gate.source().map_or("", Source::field));
    let request = analysis::request(gate, &MetricStatus::default(), &example_subject(gate), Time::default());
    let queries = request.canary_queries().map_err(|(field, cure)| fields.problem(field, cure))?;
    if let Some(comparison) = gate.comparison().filter(|_| request.stable_queries().is_none()) {
        return Err(Problem::at(
            &fields.path,
            format!("{comparison} would compare it with itself: use {{{{ pods }}}} or {{{{ workload }}}} in it"),
        ));
    }
    if gate.cloudwatch.is_some() {
        cloudwatch::calls(&cloudwatch::with_own(gate, &queries).0).map_err(|cure| fields.problem("queries", cure))?;
    }
    if gate.web.is_some() { web::check_rendered(gate, queries, &fields) } else { Ok(()) }
}
