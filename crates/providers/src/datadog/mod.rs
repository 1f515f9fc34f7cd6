//! Datadog: its fields, their checks, and its queries.

#[cfg(feature = "client")]
mod client;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use url::Url;

use super::*;
use haldane_base::{Scalar, Span, at_most, schema};

/// A multiple of every bucket that Datadog chooses for a window of a few hours or less.
const USUAL_BUCKET: Span = Span::secs(60);

const DATADOG_SITES: [&str; 9] = [
    "datadoghq.com",
    "datadoghq.eu",
    "us3.datadoghq.com",
    "us5.datadoghq.com",
    "ap1.datadoghq.com",
    "ap2.datadoghq.com",
    "uk1.datadoghq.com",
    "ddog-gov.com",
    "us2.ddog-gov.com",
];

/// How to read a metric from Datadog.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = schema::query_or_counts()))]
pub struct Datadog {
    /// Such as `datadoghq.eu`, or the URL of a proxy that `--allow-address` lists. The default is `DD_SITE`, or `datadoghq.com`.
    #[schemars(length(max = 1024))]
    pub site: Option<String>,
    /// A Secret with `api-key` and `app-key`. The default is `DD_API_KEY` and `DD_APP_KEY`.
    pub secret_ref: Option<SecretRef>,
    /// `v2` (the default), or `v1`, which reads the newest point of the first series.
    pub api_version: Option<DatadogApi>,
    /// With `v1`, read the oldest point, as Flagger does, unless the newest is outside the bound.
    pub oldest_point: Option<bool>,
    /// Metrics queries by name. With them, `query`, `bad` and `total` are formulas, such as `a / b`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_QUERY_PARTS))]
    pub queries: BTreeMap<String, Scalar>,
    /// A metrics query that gives one number.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub query: Option<String>,
    /// A query that counts bad requests. The metric's value is the good share of `total`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub bad: Option<String>,
    /// A query that counts all requests.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub total: Option<String>,
    /// How the points of `query` become one number. The default suits the query.
    pub aggregator: Option<Aggregator>,
    /// Read this far back each time, such as `5m` or `10 intervals`, and not only since the last verdict.
    pub window: Option<Scalar>,
    /// Windows end this long ago, because points arrive late. The default is `60s`.
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
}

/// Which of Datadog's query APIs to use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatadogApi {
    V1,
    V2,
}

impl Provider for Datadog {
    fn common(&self) -> Common<'_> {
        let Self { query, bad, total, secret_ref, .. } = self;
        Common { field: "datadog", server: self.site.as_deref(), query, bad, total, secret_ref, connection: None }
    }

    fn own_templates(&self) -> Vec<&String> {
        self.queries.values().map(|query| &query.0).collect()
    }

    fn plan(&self, gate: &mut Gate, fields: &Fields, reach: &Reach) -> Result<(), Fault> {
        fields.check_form(self.common(), &[], false)?;
        at_most(MAX_QUERY_PARTS, self.queries.len(), &format!("{}.queries", fields.path))?;
        let is_v1 = self.api_version == Some(DatadogApi::V1);
        fields.refuse_first([
            ("aggregator", self.aggregator.is_some() && self.query.is_none(), "counts are always summed: remove it"),
            ("aggregator", is_v1 && self.aggregator.is_some(), "v1 reads one point: remove it, or use v2"),
            ("queries", is_v1 && !self.queries.is_empty(), "v1 has no formulas: use v2"),
            ("total", is_v1 && self.total.is_some(), "v1 reads one point, and cannot count: use v2"),
            ("oldestPoint", !is_v1 && self.oldest_point.is_some(), "it belongs with v1: remove it"),
        ])?;
        let site = self.site.as_deref().map(|site| fields.destination("site", site)).transpose()?;
        fields.at("site", site.as_deref().map(|site| site_url(site, reach)).transpose())?;
        let query = |field: &str, template: &Option<String>| fields.query(fill, field, template);
        let named = |(name, Scalar(template)): (&String, &Scalar)| {
            Ok((name.clone(), Scalar(query(&format!("queries.{name}"), &Some(template.clone()))?.unwrap_or_default())))
        };
        let planned = gate.datadog.insert(Self {
            site,
            queries: self.queries.iter().map(named).collect::<Result<_, Fault>>()?,
            query: query("query", &self.query)?,
            bad: query("bad", &self.bad)?,
            total: query("total", &self.total)?,
            window: None,
            lag: None,
            ..self.clone()
        });
        let bucket = bucket(planned);
        fields.set_window(gate, bucket, [&self.window, &self.lag])
    }

    fn queries(&self, variables: &Variables) -> Result<Queries, Fault> {
        let named = |(name, Scalar(query)): (&String, &_)| Ok((name.clone(), variables.fill(fill, "queries", query)?));
        let named = self.queries.iter().map(named).collect::<Result<_, Fault>>()?;
        Ok(Queries { named, ..variables.queries(fill, self.common())? })
    }

    /// Reads `p99:name{tag:value,!other:value}`.
    fn facts(&self, query: &str) -> Result<Facts, ProviderError> {
        let (head, scope) = query.split_once('{').unwrap_or((query, ""));
        let (name, scope) = (head.rsplit(':').next().unwrap_or_default(), scope.split('}').next().unwrap_or_default());
        let tags = scope.split([',', ' ', '(']).filter_map(|tag| Some(tag.split_once(':')?.0));
        let required = tags.filter(|tag| !tag.starts_with(['!', '-'])).chain([""]);
        let filters = required.map(|tag| (name.into(), tag.into())).collect();
        let has_quantile = suited_to(query) == Aggregator::Percentile;
        Ok(Facts { filters, has_quantile, any_value: ":*", ..Facts::default() })
    }
}

/// Renders a Datadog query, which has no quotes to put a value in.
fn fill(template: &str, lookup: &render::Lookup) -> Result<String, render::Error> {
    const WHY: &str = ", which is not a metric's name or a tag's value: use {{ workload }} or {{ labels.KEY }}";
    render::text(template, &|name| match lookup(name)? {
        Some(value) if !render::is_word(&value.replace('/', "_")) => {
            Err(render::Error::UnfitValue(name.into(), value, WHY))
        }
        value => Ok(value),
    })
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a Datadog site: use one of {sites}, or a proxy's URL", sites = DATADOG_SITES.join(", "))]
struct UnknownSite(String);

/// The API of the site or the proxy that a metric names.
fn site_url(site: &str, reach: &Reach) -> Result<Url, ProviderError> {
    match datadog_site(site) {
        Some(url) => Ok(url),
        None if site.contains("://") => Ok(reach.permit(site)?),
        None => Err(UnknownSite(site.into()).into()),
    }
}

/// The API of one of Datadog's own sites.
fn datadog_site(site: &str) -> Option<Url> {
    let site = site.trim().trim_start_matches("https://").trim_end_matches('/');
    let site = site.strip_prefix("api.").or(site.strip_prefix("app.")).unwrap_or(site);
    DATADOG_SITES.contains(&site).then(|| Url::parse(&format!("https://api.{site}")).ok())?
}

/// How a window's points become the one number that the query asks for.
fn suited_to(query: &str) -> Aggregator {
    let space = query.split(':').next().unwrap_or_default().rsplit(['(', ' ']).next().unwrap_or_default();
    match space {
        _ if space.strip_prefix('p').is_some_and(|percentile| percentile.parse::<f64>().is_ok()) => {
            Aggregator::Percentile
        }
        _ if query.contains(".as_rate()") => Aggregator::Avg,
        _ if query.contains(".as_count()") => Aggregator::Sum,
        "count" => Aggregator::Sum,
        "max" => Aggregator::Max,
        "min" => Aggregator::Min,
        _ => Aggregator::Avg,
    }
}

/// The longest bucket of the metric's queries.
fn bucket(source: &Datadog) -> Span {
    let count = if source.queries.is_empty() { usize::MAX } else { source.queries.len() };
    // The named queries come first. The formulas after them have no buckets.
    let queries = (source as &Source).templates().take(count);
    queries.map(|query| rollup(query).unwrap_or(USUAL_BUCKET)).max().unwrap_or_default()
}

/// The seconds in `.rollup(sum, 10)` or `.rollup(10)`.
fn rollup(query: &str) -> Option<Span> {
    let (arguments, _) = query.rsplit_once(".rollup(")?.1.split_once(')')?;
    let seconds = arguments.rsplit(',').next()?.trim().parse().ok()?;
    (1..=86_400).contains(&seconds).then(|| Span::secs(seconds))
}
