//! A CloudWatch metric.

use super::check_form;
use crate::analysis::render;
use crate::api::{Aggregator, CloudWatch, DataQuery, MAX_QUERY_PARTS, Source, Span};
use crate::plan::{Fields, Problem, at_most};

const USUAL_PERIOD: Span = Span::secs(60);
const LONGEST_PERIOD: u32 = 86_400;

/// Only a region's own shape is taken, since other names under amazonaws.com are anyone's to have.
pub fn aws_host(region: &str) -> Result<String, String> {
    let is_word = |word: &&str| !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase());
    match region.split('-').collect::<Vec<_>>()[..] {
        [ref words @ .., number]
            if words.len() >= 2 && words[0].len() == 2 && words.iter().all(is_word) && number.parse::<u8>().is_ok() =>
        {
            Ok(format!("monitoring.{region}.amazonaws.com{}", if words[0] == "cn" { ".cn" } else { "" }))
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
