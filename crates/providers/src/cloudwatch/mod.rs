//! CloudWatch: the checks of its fields, and its queries.

#[cfg(feature = "client")]
mod client;
mod fields;

use super::*;
use haldane_base::{Scalar, Span, at_most, fault};

pub use fields::*;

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

/// Why CloudWatch cannot be asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a region: write one such as eu-west-1")]
    NotARegion(String),
    #[error(
        "an expression reads two Metrics Insights queries, and CloudWatch takes one a call: give them as bad and total"
    )]
    TwoInsightsQueries,
}

/// The host of CloudWatch in a region. Only a region's own shape is taken, since other names under amazonaws.com are anyone's to have.
pub fn aws_host(region: &str) -> Result<String, Error> {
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
        _ => Err(Error::NotARegion(region.into())),
    }
}

/// It is boxed in a metric, so that the other providers' metrics stay small.
impl Provider for Box<CloudWatch> {
    fn common(&self) -> Common<'_> {
        let CloudWatch { query, bad, total, secret_ref, .. } = &**self;
        Common { field: "cloudwatch", server: self.region.as_deref(), query, bad, total, secret_ref, connection: None }
    }

    fn own_templates(&self) -> Vec<&String> {
        self.queries.iter().flat_map(DataQuery::templates).collect()
    }

    fn plan(&self, gate: &mut Gate, fields: &Fields, _: &Reach) -> Result<(), Fault> {
        fields.check_form(self.common(), &[], fields.has_conditions && !self.queries.is_empty())?;
        at_most(MAX_QUERY_PARTS, self.queries.len(), &format!("{}.queries", fields.path))?;
        let is_unknown =
            matches!(self.aggregator, Some(Aggregator::Percentile | Aggregator::L2norm | Aggregator::Area));
        fields.refuse_first([
            ("aggregator", self.aggregator.is_some() && self.query.is_none(), "it belongs with `query`: remove it"),
            ("aggregator", is_unknown, "use avg, min, max, sum or last"),
        ])?;
        let region = self.region.as_deref().map(|region| fields.text("region", region)).transpose()?;
        fields.at("region", region.as_deref().map(aws_host).transpose())?;
        let mut queries: Vec<DataQuery> = Vec::new();
        for (index, query) in self.queries.iter().enumerate() {
            let fields = fields.within(&format!("queries[{index}]"));
            if queries.iter().any(|earlier| earlier.id == query.id) {
                return Err(fields.fault("id", "an earlier query has it: rename one"));
            }
            queries.push(data_query(query.clone(), &fields)?);
        }
        let query = |field, template| match fields.query(render::query, field, template)? {
            Some(id) if is_id(&id) && queries.iter().all(|query| query.id != id) => {
                Err(fields.fault(field, format!("none of the queries has the id {id}: correct it")))
            }
            query => Ok(query),
        };
        let (bad, total, query) =
            (query("bad", &self.bad)?, query("total", &self.total)?, query("query", &self.query)?);
        let planned = CloudWatch { region, query, bad, total, queries, window: None, lag: None, ..*self.clone() };
        let bucket = bucket(gate.cloudwatch.insert(planned.into()));
        fields.set_window(gate, bucket, [&self.window, &self.lag])
    }

    fn queries(&self, variables: &Variables) -> Result<Queries, Fault> {
        let mut data = self.queries.clone();
        for query in &mut data {
            if let Some(expression) = &mut query.expression {
                *expression = variables.fill(render::query, "queries", expression)?;
            }
            for value in query.values_mut() {
                *value = variables.fill(render::text, "queries", value)?;
            }
        }
        Ok(Queries { data, ..variables.queries(render::query, self.common())? })
    }

    fn check_rendered(&self, gate: &Gate, queries: Queries, fields: &Fields) -> Result<(), Fault> {
        fields.at("queries", calls(&with_own(gate, &queries).0)).map(drop)
    }
}

fn is_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn data_query(mut query: DataQuery, fields: &Fields) -> Result<DataQuery, Fault> {
    if !is_id(&query.id) {
        return Err(fields.fault("id", "start it with a lower-case letter, and use letters, digits and underscores"));
    }
    if query.expression.is_some() == query.metric_stat.is_some() {
        return Err(fault(&fields.path, "set exactly one of expression and metricStat"));
    }
    let field = if query.metric_stat.is_some() { "metricStat.period" } else { "period" };
    if fields.count(field, query.period())?.is_some_and(|seconds| seconds > LONGEST_PERIOD) {
        return Err(fields.fault(field, format!("it is in seconds: keep to {LONGEST_PERIOD}")));
    }
    query.expression = fields.query(render::query, "expression", &query.expression)?;
    for value in query.values_mut() {
        *value = fields.value("metricStat", value)?;
    }
    Ok(query)
}

/// The longest period. An expression that has none takes those of the queries that it reads.
fn bucket(source: &CloudWatch) -> Span {
    let period = |query: &DataQuery| match query.period() {
        Some(period) => period.0.parse().ok().map(|seconds: f64| Span::secs(seconds as i64)),
        None => query.metric_stat.as_ref().map(|_| USUAL_PERIOD),
    };
    source.queries.iter().filter_map(period).max().unwrap_or(USUAL_PERIOD)
}

/// The queries to send, and the ids of the value and the total.
fn with_own(gate: &Gate, queries: &Queries) -> (Vec<DataQuery>, [Option<String>; 2]) {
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
fn calls(data: &[DataQuery]) -> Result<Vec<Vec<DataQuery>>, Error> {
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
        if has_several(&call) { Err(Error::TwoInsightsQueries) } else { Ok(call) }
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
