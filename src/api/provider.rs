//! Where a metric is read from.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CloudWatch, Scalar, schema};

pub const MAX_QUERY_BYTES: usize = 8192;
pub const MAX_HEADERS: usize = 16;
pub const MAX_QUERY_PARTS: usize = 32;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.query), has(self.bad), has(self.counter), has(self.histogram)].exists_one(set, set)",
        "message": "set exactly one of query, bad (with total), counter (with errors) and histogram",
    },
    {"rule": "!has(self.bad) || has(self.total)", "message": "bad needs total, a query that counts all requests"},
    {"rule": "has(self.counter) == has(self.errors)", "message": "counter and errors go together, as in errors: code=~\"5..\""},
]))]
pub struct Prometheus {
    /// The server's URL, which the controller's `--allow-address` must list. The default is its `--prometheus-url`.
    #[schemars(length(max = 1024))]
    pub address: Option<String>,
    /// PromQL that gives one number. Use `[{{ window }}]` as its range.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub query: Option<String>,
    /// PromQL that counts the bad requests of the window. The metric's value is the good share of `total`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub bad: Option<String>,
    /// PromQL that counts all requests of the window. It must require the labels that `bad` filters on.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub total: Option<String>,
    /// A selector for a counter of requests. The metric's value is the share that `errors` does not match.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub counter: Option<String>,
    /// Label matchers that pick the failed requests of `counter`, such as `code=~"5.."`. `or` joins alternatives.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub errors: Option<String>,
    /// A selector for a classic or a native histogram, without `_bucket`. The metric's value is its `quantile`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub histogram: Option<String>,
    /// Which quantile of `histogram` to read. The default is 0.99.
    pub quantile: Option<Scalar>,
    /// The unit of the histogram's buckets: `s` (the default) or `ms`.
    #[schemars(length(max = 80))]
    pub unit: Option<String>,
    /// Windows end this long ago, since samples arrive late. The default is `--prometheus-lag`, or else `15s` or a shorter interval.
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
    /// Credentials: `token`, `username` and `password`, OAuth2's, `ca.crt`, `tls.crt` and `tls.key`, or `header.NAME`.
    pub secret_ref: Option<SecretRef>,
    /// Headers to send, such as `X-Scope-OrgID` for a tenant.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub headers: BTreeMap<String, Scalar>,
    /// Credentials written here, with the keys of a Secret. A secret one is `{{ secrets.NAME/KEY }}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub credentials: BTreeMap<String, Scalar>,
    /// Do not check the server's certificate.
    pub insecure: Option<bool>,
    /// How long to wait for an answer, up to `5m`. The default is `10s`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub timeout: Option<Scalar>,
    /// Sign each query for Amazon Managed Service for Prometheus. Its own addresses need no such setting.
    pub sigv4: Option<SigV4>,
    /// Give a condition every point of `query` over a range of time.
    pub range: Option<Box<Range>>,
    /// If `query` gives several series, use the last, as Flagger does. Without it, that is an error.
    pub last_series: Option<bool>,
}

/// How queries are signed for AWS.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SigV4 {
    /// The workspace's region, such as `eu-west-1`.
    #[schemars(length(min = 1, max = 256))]
    pub region: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Range {
    /// It starts this long ago, such as `5m`.
    pub since: Scalar,
    /// It ends this long ago. The default is `0s`.
    pub until: Option<Scalar>,
    /// The time between its points.
    pub step: Scalar,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DatadogApi {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Post,
    Put,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Aggregator {
    Avg,
    Min,
    Max,
    Sum,
    Last,
    Percentile,
    Mean,
    L2norm,
    Area,
}

impl Aggregator {
    /// How a window's points become the one number that the query asks for.
    pub fn suited_to(query: &str) -> Self {
        let space = query.split(':').next().unwrap_or_default().rsplit(['(', ' ']).next().unwrap_or_default();
        match space {
            _ if space.strip_prefix('p').is_some_and(|percentile| percentile.parse::<f64>().is_ok()) => {
                Self::Percentile
            }
            _ if query.contains(".as_rate()") => Self::Avg,
            _ if query.contains(".as_count()") => Self::Sum,
            "count" => Self::Sum,
            "max" => Self::Max,
            "min" => Self::Min,
            _ => Self::Avg,
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = schema::query_or_counts()))]
pub struct Web {
    /// What to fetch. The controller's `--allow-address` must list its scheme, host and port.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// `GET`, `POST` or `PUT`. The default is `POST` with a body, and `GET` without.
    pub method: Option<Method>,
    /// JSON to send.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub body: Option<String>,
    /// Headers to send.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub headers: BTreeMap<String, Scalar>,
    /// Credentials, with the same keys as for Prometheus.
    pub secret_ref: Option<SecretRef>,
    /// Credentials written here, with the keys of a Secret. A secret one is `{{ secrets.NAME/KEY }}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub credentials: BTreeMap<String, Scalar>,
    /// Do not check the server's certificate.
    pub insecure: Option<bool>,
    /// How long to wait for an answer, up to `5m`. The default is `10s`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub timeout: Option<Scalar>,
    /// A JSONPath to one number in the reply. True is 1 and false is 0. A condition gets the first match, whatever it is.
    #[schemars(length(min = 1, max = 1024))]
    pub query: Option<String>,
    /// A JSONPath to a count of bad requests. The metric's value is the good share of `total`.
    #[schemars(length(min = 1, max = 1024))]
    pub bad: Option<String>,
    /// A JSONPath to a count of all requests.
    #[schemars(length(min = 1, max = 1024))]
    pub total: Option<String>,
    /// Windows end this long ago. The default is `0s`.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// A Secret labelled `haldane.dev/credentials: "true"`, in the template's namespace or, for a cluster template, the controller's.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// Whichever provider a metric has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Source<'a> {
    Prometheus(&'a Prometheus),
    Datadog(&'a Datadog),
    Web(&'a Web),
    CloudWatch(&'a CloudWatch),
}

/// How to call a server that a template names.
#[derive(Clone, Copy)]
pub struct Connection<'a> {
    pub headers: &'a BTreeMap<String, Scalar>,
    pub credentials: &'a BTreeMap<String, Scalar>,
    pub insecure: &'a Option<bool>,
    pub timeout: &'a Option<Scalar>,
}

/// The fields that every provider has.
#[derive(Clone, Copy)]
pub struct Common<'a> {
    pub query: &'a Option<String>,
    pub bad: &'a Option<String>,
    pub total: &'a Option<String>,
    pub secret_ref: &'a Option<SecretRef>,
}

impl<'a> Source<'a> {
    /// Its field in a metric.
    pub fn field(self) -> &'static str {
        match self {
            Self::Prometheus(_) => "prometheus",
            Self::Datadog(_) => "datadog",
            Self::Web(_) => "web",
            Self::CloudWatch(_) => "cloudwatch",
        }
    }

    pub fn common(self) -> Common<'a> {
        let (Self::Prometheus(Prometheus { query, bad, total, secret_ref, .. })
        | Self::Datadog(Datadog { query, bad, total, secret_ref, .. })
        | Self::CloudWatch(CloudWatch { query, bad, total, secret_ref, .. })
        | Self::Web(Web { query, bad, total, secret_ref, .. })) = self;
        Common { query, bad, total, secret_ref }
    }

    pub fn connection(self) -> Option<Connection<'a>> {
        match self {
            Self::Prometheus(Prometheus { headers, credentials, insecure, timeout, .. })
            | Self::Web(Web { headers, credentials, insecure, timeout, .. }) => {
                Some(Connection { headers, credentials, insecure, timeout })
            }
            Self::Datadog(_) | Self::CloudWatch(_) => None,
        }
    }

    /// Every text that variables are filled into.
    pub fn templates(self) -> impl Iterator<Item = &'a str> {
        let own: Vec<&String> = match self {
            Self::Prometheus(source) => source.counter.iter().chain(&source.errors).chain(&source.histogram).collect(),
            Self::Datadog(source) => source.queries.values().map(|query| &query.0).collect(),
            Self::Web(source) => [&source.url].into_iter().chain(&source.body).collect(),
            Self::CloudWatch(source) => source.queries.iter().flat_map(|query| query.templates()).collect(),
        };
        let Common { query, bad, total, .. } = self.common();
        own.into_iter().chain([query, bad, total].into_iter().flatten()).map(String::as_str)
    }

    /// Metrics with the same server are read together.
    pub fn server(self) -> (&'static str, Option<&'a str>) {
        let address = match self {
            Self::Prometheus(source) => source.address.as_deref(),
            Self::Datadog(source) => source.site.as_deref(),
            Self::Web(source) => source.url.split('/').nth(2),
            Self::CloudWatch(source) => source.region.as_deref(),
        };
        (self.field(), address)
    }
}
