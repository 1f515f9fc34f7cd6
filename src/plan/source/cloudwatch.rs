//! A CloudWatch metric.

use super::check_form;
use crate::analysis::{Queries, render};
use crate::api::{Aggregator, CloudWatch, DataQuery, Gate, MAX_QUERY_PARTS, Scalar, Source};
use crate::base::Span;
use crate::plan::{Fields, Problem, at_most};

const USUAL_PERIOD: Span = Span::secs(60);
const LONGEST_PERIOD: u32 = 86_400;
/// The ids of a `query` or a `bad`, and of a `total`, that are expressions.
const OWN_IDS: [&str; 2] = ["haldaneValue", "haldaneTotal"];
/// What the regions of each of AWS's other partitions start with, and its domain.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
];

/// Only a region's own shape is taken, since other names under amazonaws.com are anyone's to have.
pub fn aws_host(region: &str) -> Result<String, String> {
    let is_word = |word: &&str| !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase());
    let domain = PARTITIONS.iter().find(|(start, _)| region.starts_with(start)).map(|(_, domain)| *domain);
    match region.split('-').collect::<Vec<_>>()[..] {
        [ref words @ .., number]
            if words.len() >= 2
                && (words[0].len() == 2 || domain.is_some())
                && words.iter().all(is_word)
                && number.parse::<u8>().is_ok() =>
        {
            Ok(format!("monitoring.{region}.{}", domain.unwrap_or("amazonaws.com")))
        }
        _ => Err(format!("`{region}` is not a region: write one such as eu-west-1")),
    }
}

pub fn build(written: &CloudWatch, fields: &Fields) -> Result<CloudWatch, Problem> {
    check_form(Source::CloudWatch(written), 0, fields)?;
    at_most(MAX_QUERY_PARTS, written.queries.len(), &format!("{}.queries", fields.path))?;
    match written.aggregator {
        Some(_) if written.query.is_none() => {
            return Err(fields.problem("aggregator", "it belongs with `query`: remove it"));
        }
        Some(Aggregator::Percentile | Aggregator::L2norm | Aggregator::Area) => {
            return Err(fields.problem("aggregator", "use avg, min, max, sum or last"));
        }
        _ => {}
    }
    let region = written.region.as_deref().map(|region| fields.text("region", region)).transpose()?;
    region.as_deref().map(aws_host).transpose().map_err(|cure| fields.problem("region", cure))?;
    let mut queries: Vec<DataQuery> = Vec::new();
    for (index, query) in written.queries.iter().enumerate() {
        let fields = fields.within(&format!("queries[{index}]"));
        if queries.iter().any(|earlier| earlier.id == query.id) {
            return Err(fields.problem("id", "an earlier query has it: rename one"));
        }
        queries.push(data_query(query.clone(), &fields)?);
    }
    let query = |field, template| match fields.query(render::query, field, template)? {
        Some(id) if is_id(&id) && queries.iter().all(|query| query.id != id) => {
            Err(fields.problem(field, format!("none of the queries has the id {id}: correct it")))
        }
        query => Ok(query),
    };
    let (bad, total) = (query("bad", &written.bad)?, query("total", &written.total)?);
    Ok(CloudWatch {
        region,
        query: query("query", &written.query)?,
        bad,
        total,
        queries,
        window: None,
        lag: None,
        ..written.clone()
    })
}

fn is_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn data_query(mut query: DataQuery, fields: &Fields) -> Result<DataQuery, Problem> {
    if !is_id(&query.id) {
        return Err(fields.problem("id", "start it with a lower-case letter, and use letters, digits and underscores"));
    }
    if query.expression.is_some() == query.metric_stat.is_some() {
        return Err(Problem::at(&fields.path, "set exactly one of expression and metricStat"));
    }
    let field = if query.metric_stat.is_some() { "metricStat.period" } else { "period" };
    if fields.count(field, query.period())?.is_some_and(|seconds| seconds > LONGEST_PERIOD) {
        return Err(fields.problem(field, format!("it is in seconds: keep to {LONGEST_PERIOD}")));
    }
    query.expression = fields.query(render::query, "expression", &query.expression)?;
    for value in query.values_mut() {
        *value = fields.value("metricStat", value)?;
    }
    Ok(query)
}

/// The longest period. An expression that has none takes those of the queries that it reads.
pub fn bucket(source: &CloudWatch) -> Span {
    let period = |query: &DataQuery| match query.period() {
        Some(period) => period.0.parse().ok().map(|seconds: f64| Span::secs(seconds as i64)),
        None => query.metric_stat.as_ref().map(|_| USUAL_PERIOD),
    };
    source.queries.iter().filter_map(period).max().unwrap_or(USUAL_PERIOD)
}

/// The queries to send, and the ids of the value and the total.
pub fn with_own(gate: &Gate, queries: &Queries) -> (Vec<DataQuery>, [Option<String>; 2]) {
    let mut data = queries.data.clone();
    let period = Some(gate.bucket).filter(|&bucket| bucket > Span::ZERO).unwrap_or(USUAL_PERIOD).0 / 1000;
    let mut id = |text: Option<&String>, own: &str| {
        let text = text.filter(|text| !text.is_empty())?;
        if data.iter().any(|query| query.id == *text) {
            return Some(text.clone());
        }
        let (expression, period) = (Some(text.clone()), Some(Scalar(period.to_string())));
        data.push(DataQuery { id: own.into(), expression, period, ..DataQuery::default() });
        Some(own.into())
    };
    let ids = [id(Some(&queries.value), OWN_IDS[0]), id(queries.total.as_ref(), OWN_IDS[1])];
    for query in data.iter_mut().filter(|_| ids[0].is_some()) {
        query.return_data = Some(ids.contains(&Some(query.id.clone())));
    }
    (data, ids)
}

/// CloudWatch takes one Metrics Insights query a call. With more, each result gets a call with only what it reads.
pub fn calls(data: &[DataQuery]) -> Result<Vec<Vec<DataQuery>>, String> {
    let has_several = |queries: &[DataQuery]| queries.iter().filter(|query| is_insights(query)).count() > 1;
    if !has_several(data) {
        return Ok(vec![data.to_vec()]);
    }
    let call = |result: &DataQuery| {
        let (mut call, mut next) = (vec![result.clone()], 0);
        while let Some(reader) = call.get(next).cloned() {
            let is_new = |query: &&DataQuery| call.iter().all(|known| known.id != query.id);
            let read: Vec<&DataQuery> = data.iter().filter(is_new).filter(|query| reads(&reader, query)).collect();
            call.extend(read.into_iter().map(|query| DataQuery { return_data: Some(false), ..query.clone() }));
            next += 1;
        }
        match has_several(&call) {
            true => Err("an expression reads two Metrics Insights queries, and CloudWatch takes one a call: give them as bad and total".into()),
            false => Ok(call),
        }
    };
    data.iter().filter(|query| query.return_data != Some(false)).map(call).collect()
}

fn is_insights(query: &DataQuery) -> bool {
    let first_word = query.expression.as_deref().and_then(|text| text.split_whitespace().next());
    first_word.is_some_and(|word| word.eq_ignore_ascii_case("SELECT"))
}

/// Whether one query's metric math names the other.
fn reads(reader: &DataQuery, other: &DataQuery) -> bool {
    let Some(math) = reader.expression.as_deref().filter(|_| !is_insights(reader)) else { return false };
    let mut words = math.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.any(|word| word == other.id || (word == "METRICS" && other.metric_stat.is_some()))
}
