//! The providers of Argo Rollouts' metrics.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::plan::documents::{Fault, fault};
use haldane_api::{self as api, Aggregator, DataQuery, DatadogApi, Method, Metric, Scalar, SecretRef};

/// The planner refuses a longer one.
const MAX_PATH_BYTES: usize = 1024;
const DEFAULT_WINDOW: &str = "5m";
const PROMETHEUS_TIMEOUT: &str = "30s";

/// The `provider` of an Argo Rollouts metric.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArgoProvider {
    prometheus: Option<Prometheus>,
    datadog: Option<Datadog>,
    web: Option<Web>,
    cloud_watch: Option<CloudWatch>,
    /// It becomes a check, and not a metric.
    pub job: Option<Job>,
}

/// Argo Rollouts' `job` provider.
#[derive(Deserialize)]
pub struct Job {
    /// The Job's own labels and annotations decide nothing. Its pods' are in its spec.
    #[serde(rename = "metadata")]
    _metadata: Option<Value>,
    pub spec: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Prometheus {
    address: Option<String>,
    query: Scalar,
    timeout: Option<Scalar>,
    insecure: Option<bool>,
    headers: Option<Vec<Header>>,
    authentication: Option<Authentication>,
    range_query: Option<Range>,
}

#[derive(Deserialize)]
struct Header {
    key: String,
    value: Scalar,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Authentication {
    oauth2: Option<OAuth2>,
    basic_auth: Option<BasicAuth>,
    sigv4: Option<BTreeMap<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OAuth2 {
    token_url: Option<Scalar>,
    client_id: Option<Scalar>,
    client_secret: Option<Scalar>,
    scopes: Vec<String>,
}

#[derive(Default, Deserialize)]
struct BasicAuth {
    username: Option<Scalar>,
    password: Option<Scalar>,
}

#[derive(Deserialize)]
struct Range {
    start: String,
    end: String,
    step: Scalar,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Datadog {
    api_version: Option<DatadogApi>,
    interval: Option<Scalar>,
    query: Option<String>,
    queries: Option<BTreeMap<String, Scalar>>,
    formula: Option<String>,
    aggregator: Option<Aggregator>,
    secret_ref: Option<DatadogSecret>,
}

#[derive(Deserialize)]
struct DatadogSecret {
    name: Option<String>,
    /// A template's Secrets are always in its own namespace.
    #[serde(rename = "namespaced")]
    _namespaced: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Web {
    url: String,
    method: Option<Method>,
    headers: Option<Vec<Header>>,
    body: Option<String>,
    json_body: Option<Value>,
    json_path: Option<String>,
    timeout_seconds: Option<Scalar>,
    insecure: Option<bool>,
    authentication: Option<Authentication>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CloudWatch {
    interval: Option<Scalar>,
    metric_data_queries: Vec<DataQuery>,
}

impl ArgoProvider {
    /// A metric that has only its provider. A fault's field follows on from `provider`.
    pub fn translate(self) -> Result<Metric, Fault> {
        let none = Metric::default();
        match (self.prometheus, self.datadog, self.web, self.cloud_watch) {
            (Some(theirs), None, None, None) => Ok(Metric { prometheus: Some(prometheus(theirs)?), ..none }),
            (None, Some(theirs), None, None) => Ok(Metric { datadog: Some(datadog(theirs)?), ..none }),
            (None, None, Some(theirs), None) => Ok(Metric { web: Some(web(theirs)?), ..none }),
            (None, None, None, Some(CloudWatch { interval, metric_data_queries: queries })) => {
                let window = interval.or(Some(DEFAULT_WINDOW.into()));
                let ours = api::CloudWatch { queries, window, lag: Some("0s".into()), ..Default::default() };
                Ok(Metric { cloudwatch: Some(ours.into()), ..none })
            }
            _ => Err(fault("", "set exactly one of prometheus, datadog, cloudWatch and web")),
        }
    }
}

/// None where no region is given, which Amazon's own addresses tell.
fn sigv4(mut theirs: BTreeMap<String, Value>) -> Result<Option<api::SigV4>, Fault> {
    theirs.retain(|_, value| !value.is_null() && value != "");
    let region = theirs.remove("region").map(|region| region.as_str().unwrap_or_default().to_owned());
    match theirs.keys().next() {
        Some(field) => {
            let cure = "haldane signs as itself: give its service account the right to query, and remove it";
            Err(fault(&format!(".prometheus.authentication.sigv4.{field}"), cure))
        }
        None => Ok(region.map(|region| api::SigV4 { region })),
    }
}

fn prometheus(mut theirs: Prometheus) -> Result<api::Prometheus, Fault> {
    let signing = theirs.authentication.as_mut().and_then(|authentication| authentication.sigv4.take());
    let range = |Range { start, end, step }| {
        let (since, until) = (ago(&start, "start")?.unwrap_or("0s".into()), ago(&end, "end")?);
        Ok::<_, Fault>(api::Range { since, until, step }.into())
    };
    Ok(api::Prometheus {
        address: theirs.address.filter(|address| !address.is_empty()),
        query: Some(theirs.query.0),
        timeout: seconds(theirs.timeout).or(Some(PROMETHEUS_TIMEOUT.into())),
        insecure: theirs.insecure,
        headers: headers(theirs.headers),
        credentials: credentials(theirs.authentication, "prometheus")?,
        sigv4: sigv4(signing.unwrap_or_default())?,
        range: theirs.range_query.map(range).transpose()?,
        ..Default::default()
    })
}

/// Reads `now()`, and `now() - duration("5m")`.
fn ago(expression: &str, field: &str) -> Result<Option<Scalar>, Fault> {
    let packed: String = expression.split_whitespace().collect();
    let span = packed.strip_prefix("now()-duration(").and_then(|rest| rest.strip_suffix(')'));
    match span.map(|span| span.trim_matches(['"', '\''])).filter(|span| !span.contains(['"', '\'', '('])) {
        None if packed != "now()" => {
            let cure = "haldane cannot run this expression: write now(), or now() - duration(\"5m\")";
            Err(fault(&format!(".prometheus.rangeQuery.{field}"), cure))
        }
        span => Ok(span.map(Scalar::from)),
    }
}

fn seconds(count: Option<Scalar>) -> Option<Scalar> {
    count.filter(|count| count.0 != "0").map(|Scalar(count)| Scalar(count + "s"))
}

fn headers(theirs: Option<Vec<Header>>) -> BTreeMap<String, Scalar> {
    theirs.into_iter().flatten().map(|Header { key, value }| (key, value)).collect()
}

fn credentials(theirs: Option<Authentication>, provider: &str) -> Result<BTreeMap<String, Scalar>, Fault> {
    let Some(Authentication { oauth2, basic_auth, sigv4 }) = theirs else { return Ok(BTreeMap::new()) };
    // The API server fills in an empty one.
    if sigv4.is_some_and(|fields| !fields.is_empty()) {
        let cure = "haldane cannot sign these requests: send them through a signing proxy, and remove it";
        return Err(fault(&format!(".{provider}.authentication.sigv4"), cure));
    }
    let (oauth2, basic) = (oauth2.unwrap_or_default(), basic_auth.unwrap_or_default());
    let keys = [
        ("token-url", oauth2.token_url),
        ("client-id", oauth2.client_id),
        ("client-secret", oauth2.client_secret),
        ("scopes", Some(Scalar(oauth2.scopes.join(" ")))),
        ("username", basic.username),
        ("password", basic.password),
    ];
    Ok(keys
        .into_iter()
        .filter_map(|(key, value)| Some((key.into(), value.filter(|value| !value.0.is_empty())?)))
        .collect())
}

fn datadog(theirs: Datadog) -> Result<api::Datadog, Fault> {
    let (version, mut queries) = (theirs.api_version.unwrap_or(DatadogApi::V1), theirs.queries.unwrap_or_default());
    let query = match (theirs.query, theirs.formula, queries.len()) {
        (Some(query), None, 0) => query,
        (None, Some(formula), 1..) => formula,
        (None, None, 1) => queries.pop_first().unwrap_or_default().1.0,
        _ => return Err(fault(".datadog", "set a query, or queries with a formula")),
    };
    Ok(api::Datadog {
        api_version: Some(version),
        query: Some(query),
        queries,
        // The API server fills in `last`, which is also what v1 reads.
        aggregator: match version {
            DatadogApi::V1 => theirs.aggregator.filter(|aggregator| *aggregator != Aggregator::Last),
            DatadogApi::V2 => theirs.aggregator.or(Some(Aggregator::Last)),
        },
        secret_ref: theirs.secret_ref.and_then(|secret| Some(SecretRef { name: secret.name? })),
        window: theirs.interval.or(Some(DEFAULT_WINDOW.into())),
        lag: Some("0s".into()),
        ..Default::default()
    })
}

fn web(theirs: Web) -> Result<api::Web, Fault> {
    if theirs.body.is_some() && theirs.json_body.is_some() {
        return Err(fault(".web.jsonBody", "there is a body too: keep one of the two"));
    }
    let body = theirs.body.or(theirs.json_body.as_ref().map(Value::to_string)).filter(|body| !body.is_empty());
    Ok(api::Web {
        url: theirs.url,
        method: theirs.method.or(body.as_ref().map(|_| Method::Get)),
        body,
        headers: headers(theirs.headers),
        credentials: credentials(theirs.authentication, "web")?,
        insecure: theirs.insecure,
        timeout: seconds(theirs.timeout_seconds),
        query: Some(json_path(theirs.json_path.as_deref().unwrap_or_default())),
        ..Default::default()
    })
}

/// From Kubernetes' syntax, which has braces, may leave out the `$`, and takes any name after a dot.
fn json_path(theirs: &str) -> String {
    let theirs = theirs.trim();
    if theirs.len() > MAX_PATH_BYTES {
        return theirs.into();
    }
    let inner = theirs.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(theirs).trim();
    let (mut ours, mut rest) = (String::from("$"), inner.strip_prefix('$').unwrap_or(inner));
    while let Some(next) = rest.chars().next() {
        let length = match next {
            '.' if !rest.starts_with("..") => {
                let is_quoted = |before: &str| before.ends_with('\\') || before.rfind("{{") > before.rfind("}}");
                let is_end = |&(index, c): &(usize, char)| index > 0 && ".[".contains(c) && !is_quoted(&rest[..index]);
                let end = rest.char_indices().find(is_end).map_or(rest.len(), |(index, _)| index);
                let name = rest[1..end].replace("\\.", ".");
                let is_plain = name == "*" || name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
                ours += &match name.as_str() {
                    "" => String::new(),
                    _ if is_plain => format!(".{name}"),
                    _ if name.contains("{{") => format!("[\"{name}\"]"),
                    _ => format!("[{}]", Value::from(name)),
                };
                rest = &rest[end..];
                continue;
            }
            '[' => rest.find(']').map_or(rest.len(), |end| end + 1),
            '.' => 2,
            other => other.len_utf8(),
        };
        ours += &rest[..length];
        rest = &rest[length..];
    }
    ours
}
