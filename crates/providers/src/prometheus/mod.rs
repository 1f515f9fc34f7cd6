//! Prometheus, and the servers that speak its query API.

mod check;
#[cfg(feature = "client")]
pub mod client;
mod facts;
pub mod probe;
pub mod promql;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::*;
use haldane_base::{Scalar, Span, schema};

/// A sample bears the time at which its scrape began, and shows when that has ended, which takes 10 s at most by default.
const SCRAPE_LAG: Span = Span::secs(15);

/// How to read a metric from Prometheus.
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
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_HEADERS))]
    pub credentials: BTreeMap<String, Scalar>,
    /// Do not check the server's certificate.
    pub insecure: Option<bool>,
    /// How long to wait for an answer, up to `5m`. The default is `10s`.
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

/// The span of time, and the step, of a range query.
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

impl Prometheus {
    fn connection(&self) -> Connection<'_> {
        let Self { headers, credentials, secret_ref, insecure, timeout, .. } = self;
        Connection { headers, credentials, secret_ref, insecure, timeout }
    }

    fn is_in_millis(&self) -> bool {
        self.unit.as_deref() == Some("ms")
    }
}

impl Provider for Prometheus {
    fn common(&self) -> Common<'_> {
        let (Self { query, bad, total, secret_ref, .. }, connection) = (self, Some(self.connection()));
        Common { field: "prometheus", server: self.address.as_deref(), query, bad, total, secret_ref, connection }
    }

    fn own_templates(&self) -> Vec<&String> {
        self.counter.iter().chain(&self.errors).chain(&self.histogram).collect()
    }

    fn plan(&self, gate: &mut Gate, fields: &Fields, reach: &Reach) -> Result<(), Fault> {
        gate.prometheus = Some(check::build(self, fields, reach)?);
        let (Reach::Listed { lag, .. } | Reach::Trusted { lag, .. }) = *reach;
        gate.lag = fields.duration("lag", &self.lag, Span::ZERO)?.or(lag).unwrap_or(SCRAPE_LAG.min(gate.interval));
        Ok(())
    }

    fn queries(&self, variables: &Variables) -> Result<Queries, Fault> {
        let (request, fill) = (variables.request, |field, text| variables.fill(render::query, field, text));
        let scope = promql::Scope {
            window: request.window.length(),
            since_warm_up: request.warmed_at.max(variables.replaced_at()).map(|at| request.window.end - at),
            since_replaced: variables.replaced_at().map(|at| request.window.end - at),
            pods: variables.get("pods").unwrap_or_default(),
            by_pod: request.checks_each_pod(),
            lists_values: request.is_probe,
            only_counts_by_pod: request.is_by_pod,
            pod_aside: variables.pod_aside().map(String::from),
            route_label: request.gate.route_label.clone(),
        };
        if let Some(counter) = &self.counter {
            let errors = self.errors.as_deref().unwrap_or_default();
            return promql::counter(&fill("counter", counter)?, &fill("errors", errors)?, &scope);
        }
        let Some(histogram) = &self.histogram else { return variables.queries(render::query, self.common()) };
        let quantile = self.quantile.as_ref().map_or("0.99", |quantile| &quantile.0);
        let slower_than = request.gate.slower_than();
        promql::histogram(&fill("histogram", histogram)?, quantile, self.is_in_millis(), slower_than, &scope)
    }

    fn shorthand(&self) -> Option<Shorthand> {
        let Some(name) = &self.histogram else { return self.counter.as_ref().map(|_| Shorthand::Counter) };
        let quantile = self.quantile.as_ref().and_then(|quantile| quantile.0.parse().ok());
        Some(Shorthand::Histogram { quantile, is_latency: self.unit.is_some() || name.contains("seconds") })
    }

    fn selector(&self, request: &Request) -> Option<String> {
        request.render(self.counter.as_ref().or(self.histogram.as_ref())?).ok()
    }

    fn facts(&self, query: &str) -> Result<Facts, ProviderError> {
        let facts = facts::read(query)?;
        Ok(Facts { is_instant: facts.is_instant && self.range.is_none(), ..facts })
    }

    fn doubtful_codes(&self, request: &Request) -> Option<String> {
        promql::doubtful_codes(&request.render(self.errors.as_ref()?).ok()?)
    }

    fn remark(&self, request: &Request, answers: &Answers) -> Option<Remark> {
        probe::remark(self, request, answers)
    }
}
