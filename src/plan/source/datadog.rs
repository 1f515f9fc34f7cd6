//! A Datadog metric.

use super::check_form;
use crate::analysis::render;
use crate::api::{Datadog, DatadogApi, MAX_QUERY_PARTS, Scalar, Source};
use crate::base::Span;
use crate::plan::{Fields, Problem, Reach, at_most};

/// A multiple of every bucket that Datadog chooses for a window of a few hours or less.
const USUAL_BUCKET: Span = Span::secs(60);

pub fn build(written: &Datadog, fields: &Fields, reach: &Reach) -> Result<Datadog, Problem> {
    check_form(Source::Datadog(written), 0, fields)?;
    at_most(MAX_QUERY_PARTS, written.queries.len(), &format!("{}.queries", fields.path))?;
    let is_v1 = written.api_version == Some(DatadogApi::V1);
    let mismatches = [
        ("aggregator", written.aggregator.is_some() && written.query.is_none(), "counts are always summed: remove it"),
        ("aggregator", is_v1 && written.aggregator.is_some(), "v1 reads one point: remove it, or use v2"),
        ("queries", is_v1 && !written.queries.is_empty(), "v1 has no formulas: use v2"),
        ("total", is_v1 && written.total.is_some(), "v1 reads one point, and cannot count: use v2"),
        ("oldestPoint", !is_v1 && written.oldest_point.is_some(), "it belongs with v1: remove it"),
    ];
    if let Some((field, _, cure)) = mismatches.into_iter().find(|(_, wrong, _)| *wrong) {
        return Err(fields.problem(field, cure));
    }
    let site = written.site.as_deref().map(|site| fields.destination("site", site)).transpose()?;
    site.as_deref().map(|site| reach.datadog(site)).transpose().map_err(|cure| fields.problem("site", cure))?;
    let query = |field: &str, template: &Option<String>| fields.query(render::datadog, field, template);
    let named = |(name, Scalar(template)): (&String, &Scalar)| {
        Ok((name.clone(), Scalar(query(&format!("queries.{name}"), &Some(template.clone()))?.unwrap_or_default())))
    };
    Ok(Datadog {
        site,
        queries: written.queries.iter().map(named).collect::<Result<_, Problem>>()?,
        query: query("query", &written.query)?,
        bad: query("bad", &written.bad)?,
        total: query("total", &written.total)?,
        window: None,
        lag: None,
        ..written.clone()
    })
}

pub fn bucket(source: &Datadog) -> Span {
    let queries: Vec<&str> = match source.queries.is_empty() {
        true => Source::Datadog(source).templates().collect(),
        false => source.queries.values().map(|query| query.0.as_str()).collect(),
    };
    queries.into_iter().map(|query| rollup(query).unwrap_or(USUAL_BUCKET)).max().unwrap_or_default()
}

/// The seconds in `.rollup(sum, 10)` or `.rollup(10)`.
fn rollup(query: &str) -> Option<Span> {
    let (arguments, _) = query.rsplit_once(".rollup(")?.1.split_once(')')?;
    let seconds = arguments.rsplit(',').next()?.trim().parse().ok()?;
    (1..=86_400).contains(&seconds).then(|| Span::secs(seconds))
}
