//! Where a metric is read from.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Scalar, schema};

pub const MAX_QUERY_BYTES: usize = 8192;
pub const MAX_HEADERS: usize = 16;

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
    /// Label matchers that pick the failed requests of `counter`, such as `code=~"5.."`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub errors: Option<String>,
    /// A selector for a classic histogram, without `_bucket`. The metric's value is its `quantile`.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub histogram: Option<String>,
    /// Which quantile of `histogram` to read. The default is 0.99.
    pub quantile: Option<Scalar>,
    /// The unit of the histogram's buckets: `s` (the default) or `ms`.
    #[schemars(length(max = 80))]
    pub unit: Option<String>,
    /// Windows end this long ago, for a server whose newest data comes late. The default is `0s`.
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
    /// Credentials: `token`, `username` and `password`, OAuth2's, `ca.crt`, `tls.crt` and `tls.key`, or `header.NAME`.
    pub secret_ref: Option<SecretRef>,
    /// Headers to send, such as `X-Scope-OrgID` for a tenant.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub headers: BTreeMap<String, Scalar>,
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
    /// Windows end this long ago, because points arrive late. The default is `60s`.
    #[schemars(schema_with = "schema::duration")]
    pub lag: Option<Scalar>,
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
    /// JSON to POST. Without it, the request is a GET.
    #[schemars(length(min = 1, max = MAX_QUERY_BYTES))]
    pub body: Option<String>,
    /// Headers to send.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub headers: BTreeMap<String, Scalar>,
    /// Credentials, with the same keys as for Prometheus.
    pub secret_ref: Option<SecretRef>,
    /// A JSONPath to one number in the reply. True is 1 and false is 0.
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
        }
    }

    pub fn common(self) -> Common<'a> {
        let (Self::Prometheus(Prometheus { query, bad, total, secret_ref, .. })
        | Self::Datadog(Datadog { query, bad, total, secret_ref, .. })
        | Self::Web(Web { query, bad, total, secret_ref, .. })) = self;
        Common { query, bad, total, secret_ref }
    }

    /// Every text that variables are filled into.
    pub fn templates(self) -> impl Iterator<Item = &'a str> {
        let own = match self {
            Self::Prometheus(source) => [source.counter.as_ref(), source.errors.as_ref(), source.histogram.as_ref()],
            Self::Datadog(_) => [None; 3],
            Self::Web(source) => [Some(&source.url), source.body.as_ref(), None],
        };
        let Common { query, bad, total, .. } = self.common();
        own.into_iter().chain([query, bad, total].map(Option::as_ref)).flatten().map(String::as_str)
    }

    /// Metrics with the same server are read together.
    pub fn server(self) -> (&'static str, Option<&'a str>) {
        let address = match self {
            Self::Prometheus(source) => source.address.as_deref(),
            Self::Datadog(source) => source.site.as_deref(),
            Self::Web(source) => source.url.split('/').nth(2),
        };
        (self.field(), address)
    }
}
