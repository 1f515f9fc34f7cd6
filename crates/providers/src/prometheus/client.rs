//! Sends queries to Prometheus's HTTP API, and reads its replies.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::future::{OptionFuture, try_join_all};
use parking_lot::Mutex;
use prometheus_http_query::response::{Data, InstantVector, Sample};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::promql::{self, ByPod, CountQueries, CountsBy, LabelValues, counts_by};
use super::{Prometheus, Range, probe};
use crate::client::http::{self, Answer, refusal};
use crate::client::{Caller, Client, Pending, Session, aws, decide};
use crate::cloudwatch::aws_host;
use crate::condition::Found;
use crate::{Answers, CountsByValue, PodCounts, ProviderError, Queries};
use haldane_base::{Scalar, Span, Time};

/// Thanos and VictoriaMetrics would otherwise answer with what they have, and Thanos may not say so.
const NO_PARTIAL_REPLY: [(&str, &str); 2] = [("partial_response", "false"), ("deny_partial_response", "1")];
const MAX_STRICT_SERVERS: usize = 64;
/// A route's name is stored in the status.
const MAX_ROUTE_CHARS: usize = 120;

/// The servers that refuse a parameter that they do not know, as Google's does.
#[derive(Default)]
struct StrictServers(Mutex<BTreeSet<Url>>);

/// How to query one server.
struct Server<'a> {
    session: Session<'a>,
    /// For Amazon's.
    signer: Option<aws::Signer>,
    strict_servers: Arc<StrictServers>,
    /// The moment that is asked about.
    time: Time,
}

/// Why a reply gives no number.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}, but not as Prometheus does: check the address and its path", refusal(*.0))]
    NotPrometheus(StatusCode),
    #[error("the server answered {0}: {1}")]
    QueryFailed(StatusCode, String),
    #[error("the reply may be partial: {0}")]
    Warning(String),
    #[error("the reply is partial")]
    Partial,
    #[error("the query gave something other than a number, such as a string or a native histogram")]
    NotANumber,
    #[error("the query gave {0} series: make it give one, as with sum()")]
    SeveralSeries(usize),
    #[error("the query gave a range: make it give one number, as with avg_over_time()")]
    Range,
}

/// The crate's own envelope drops the two fields that say data is missing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    status: String,
    data: Option<Value>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    is_partial: Option<bool>,
}

/// The region of a workspace of Amazon Managed Service for Prometheus, if this is one's address.
fn amazon_region(url: &Url) -> Option<&str> {
    let host = url.host_str().filter(|_| url.scheme() == "https")?;
    let (region, domain) =
        host.strip_prefix("aps-workspaces.").or(host.strip_prefix("aps-workspaces-fips."))?.split_once('.')?;
    let is_amazons =
        domain == "api.aws" || aws_host(region).is_ok_and(|host| host.ends_with(&format!(".{region}.{domain}")));
    is_amazons.then_some(region)
}

impl Client for Prometheus {
    fn check<'a>(&'a self, caller: Caller<'a>) -> Pending<'a, ()> {
        Box::pin(async move {
            let (_, is_default) = caller.reach.prometheus(self.address.as_deref())?;
            caller.with_secrets(self.connection()).await?.check(is_default).await
        })
    }

    fn ask<'a>(&'a self, caller: Caller<'a>, queries: &'a Queries) -> Pending<'a, Answers> {
        Box::pin(async move {
            let server = Server::open(self, caller).await?;
            if let Some(conditions) = &caller.request.gate.conditions {
                return decide(conditions, result(server.fetch(&queries.value, self.range.as_deref()).await?)).await;
            }
            let answers = server.answers(queries, self.last_series == Some(true)).await?;
            match queries.native.as_deref().filter(|_| answers.total.is_none()) {
                Some(native) if server.has_native(native).await? => {
                    Ok(Answers { is_native: true, ..Box::pin(server.answers(native, false)).await? })
                }
                _ => Ok(answers),
            }
        })
    }

    fn bucket_edges<'a>(&'a self, caller: Caller<'a>) -> Pending<'a, Vec<f64>> {
        Box::pin(async move {
            let (Some(selector), request) = (&self.histogram, caller.request) else { return Ok(Vec::new()) };
            let query = promql::edges(&request.render(selector)?, request.window.length()).unwrap_or_default();
            let series = Server::open(self, caller).await?.by_label(&query, "le").await?;
            Ok(probe::edges(self, series.iter().map(|(edge, _)| edge)))
        })
    }
}

/// One series of a reply.
#[derive(Clone, Debug, Default)]
pub struct Series {
    pub labels: BTreeMap<String, String>,
    /// Each with its time, in seconds.
    pub samples: Vec<(f64, f64)>,
}

/// Every series that the `query` of `source` gives, at the end of the request's window or over its `range`.
pub async fn series(source: &Prometheus, caller: Caller<'_>) -> Result<Vec<Series>, ProviderError> {
    let query = source.query.as_deref().unwrap_or_default();
    let series = |labels: &HashMap<String, String>, samples: &[Sample]| Series {
        labels: labels.clone().into_iter().collect(),
        samples: samples.iter().map(|sample| (sample.timestamp(), sample.value())).collect(),
    };
    Ok(match Server::open(source, caller).await?.fetch(query, source.range.as_deref()).await? {
        Data::Scalar(sample) => vec![series(&HashMap::new(), &[sample])],
        Data::Vector(all) => all.iter().map(|one| series(one.metric(), &[*one.sample()])).collect(),
        Data::Matrix(all) => all.iter().map(|one| series(one.metric(), one.samples())).collect(),
    })
}

impl<'a> Server<'a> {
    async fn open(source: &'a Prometheus, caller: Caller<'a>) -> Result<Self, ProviderError> {
        let (url, is_default) = caller.reach.prometheus(source.address.as_deref())?;
        let session = caller.with_secrets(source.connection()).await?.session(url, is_default).await?;
        let operators = caller.access.default_sigv4_region.as_deref().filter(|_| is_default);
        let written = source.sigv4.as_ref().map(|sigv4| sigv4.region.as_str());
        let keys = Some(&session.credentials).filter(|keys| keys.bytes("AWS_ACCESS_KEY_ID").is_some());
        let region = operators.or(written).or(amazon_region(&session.url));
        let signer = region.map(|region| caller.shared.get::<aws::Aws>().signer("aps", region, keys)).transpose()?;
        Ok(Self { session, signer, strict_servers: caller.shared.get(), time: caller.request.window.end })
    }

    /// A server that has no native histograms refuses their functions.
    async fn has_native(&self, native: &Queries) -> Result<bool, ProviderError> {
        let answer = self.ask(native.total.as_deref().unwrap_or_default(), None).await?;
        Ok(!refuses_the_query(&answer) && number(self.data(&answer)?)?.is_some())
    }

    async fn answers(&self, queries: &Queries, takes_last: bool) -> Result<Answers, ProviderError> {
        let one = async |query: Option<&String>| match query {
            Some(query) => match self.fetch(query, None).await? {
                Data::Vector(series) if takes_last => Ok(series.last().map(|series| series.sample().value())),
                data => Ok::<_, ProviderError>(number(data)?),
            },
            None => Ok(None),
        };
        let slow = async {
            let Some(buckets) = &queries.buckets else { return Ok(None) };
            Ok(buckets.slow(&self.by_label(&buckets.query, "le").await?))
        };
        let pods = OptionFuture::from(queries.by_pod.as_ref().map(|asked| Box::pin(self.by_pod(asked))));
        let (value, total, overflow, slow, pods, counts_by_pod, routes, label_values) = futures::try_join!(
            one(Some(&queries.value).filter(|query| !query.is_empty())),
            one(queries.total.as_ref()),
            one(queries.overflow.as_ref()),
            slow,
            async { pods.await.transpose() },
            Box::pin(self.counts_by(queries.counts_by_pod.as_ref())),
            Box::pin(self.counts_by(queries.counts_by_route.as_ref())),
            try_join_all(queries.label_values.iter().map(|asked| self.label_values(asked))),
        )?;
        let mut counts_by_route = CountsByValue::new();
        for (route, counts) in routes {
            let name = self.session.quote(&route).chars().take(MAX_ROUTE_CHARS).collect();
            *counts_by_route.entry(name).or_default() += counts;
        }
        Ok(Answers {
            value,
            total,
            overflow,
            slow,
            pods,
            counts_by_pod,
            counts_by_route,
            label_values,
            ..Answers::default()
        })
    }

    async fn counts_by(&self, asked: Option<&CountsBy>) -> Result<CountsByValue, ProviderError> {
        let Some(CountsBy { label, queries }) = asked else { return Ok(CountsByValue::new()) };
        match queries {
            CountQueries::Counter { bad, total } => {
                let (bad, total) = futures::try_join!(self.by_label(bad, label), self.by_label(total, label))?;
                Ok(counts_by::of_counter(bad, total))
            }
            CountQueries::Histogram(buckets) => {
                let data = self.fetch(&buckets.query, None).await?;
                let read = |it: &InstantVector| (label_of(it, label), label_of(it, "le"), it.sample().value());
                Ok(counts_by::of_histogram(buckets, data.as_vector().into_iter().flatten().map(read).collect()))
            }
        }
    }

    async fn by_pod(&self, asked: &ByPod) -> Result<BTreeMap<String, PodCounts>, ProviderError> {
        let each = |query| self.by_label(query, &asked.label);
        let (series, requests) = futures::try_join!(each(&asked.series), each(&asked.requests))?;
        let mut pods = BTreeMap::<String, PodCounts>::new();
        for (pod, _) in series {
            pods.entry(pod).or_default().has_series = true;
        }
        for (pod, count) in requests {
            pods.entry(pod).or_default().requests = Some(count).filter(|count| count.is_finite());
        }
        Ok(pods)
    }

    async fn label_values(&self, asked: &LabelValues) -> Result<(String, Vec<String>), ProviderError> {
        let series = self.by_label(&asked.query, &asked.label).await?;
        let values = BTreeSet::from_iter(series.iter().map(|(value, _)| self.session.quote(value)));
        Ok((asked.label.clone(), values.into_iter().collect()))
    }

    /// One label and the value of each series that `query` gives. The label is empty where a series lacks it.
    async fn by_label(&self, query: &str, label: &str) -> Result<Vec<(String, f64)>, ProviderError> {
        let data = self.fetch(query, None).await?;
        let read = |series: &InstantVector| (label_of(series, label), series.sample().value());
        Ok(data.as_vector().into_iter().flatten().map(read).collect())
    }

    async fn fetch(&self, query: &str, range: Option<&Range>) -> Result<Data, ProviderError> {
        self.data(&self.ask(query, range).await?)
    }

    fn data(&self, answer: &Answer) -> Result<Data, ProviderError> {
        Ok(data(answer.status(), answer.body()).map_err(|error| self.session.redact(error))?)
    }

    /// Asks again in the server's own way, if it refuses the usual one.
    async fn ask(&self, query: &str, range: Option<&Range>) -> Result<Answer, ProviderError> {
        let (url, strict_servers) = (&self.session.url, &self.strict_servers.0);
        let is_strict = strict_servers.lock().contains(url);
        let answer = self.send(query, range, is_strict).await?;
        if !refuses_the_query(&answer) {
            return Ok(answer);
        }
        if !is_strict && refuses_a_parameter(&answer) {
            let again = Box::pin(self.send(query, range, true)).await?;
            if again.status().is_success() && strict_servers.lock().len() < MAX_STRICT_SERVERS {
                strict_servers.lock().insert(url.clone());
            }
            return Ok(again);
        }
        let Some(bare) = promql::with_bare_labels(query) else { return Ok(answer) };
        let again = Box::pin(self.send(&bare, range, is_strict)).await?;
        Ok(if refuses_the_query(&again) { answer } else { again })
    }

    async fn send(&self, query: &str, range: Option<&Range>, is_strict: bool) -> Result<Answer, ProviderError> {
        let session = &self.session;
        let seconds = |span: Span| format!("{:.3}", span.as_secs_f64());
        let span = |written: &Scalar| written.0.parse::<Span>().unwrap_or_default();
        let at = |ago: Span| seconds(self.time - ago - Time(0));
        let (path, mut form) = match range {
            None => ("query", vec![("time", at(Span::ZERO))]),
            Some(Range { since, until, step }) => {
                let end = at(until.as_ref().map(span).unwrap_or_default());
                ("query_range", vec![("start", at(span(since))), ("end", end), ("step", seconds(span(step)))])
            }
        };
        form.extend([("query", query.into()), ("timeout", format!("{}s", session.timeout.as_secs()))]);
        form.extend(NO_PARTIAL_REPLY.into_iter().filter(|_| !is_strict).map(|(name, value)| (name, value.into())));
        let mut url = session.url.clone();
        url.set_path(&format!("{}/api/v1/{path}", session.url.path().trim_end_matches('/')));
        session.send(session.client.post(url).form(&form), self.signer.as_ref()).await
    }
}

fn label_of(series: &InstantVector, label: &str) -> String {
    series.metric().get(label).cloned().unwrap_or_default()
}

fn refuses_the_query(answer: &Answer) -> bool {
    [StatusCode::BAD_REQUEST, StatusCode::UNPROCESSABLE_ENTITY].contains(&answer.status())
}

fn refuses_a_parameter(answer: &Answer) -> bool {
    let reply: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    reply["error"].is_object() || String::from_utf8_lossy(answer.body()).contains(NO_PARTIAL_REPLY[0].0)
}

fn data(status: StatusCode, body: &[u8]) -> Result<Data, ProviderError> {
    let Ok(envelope) = serde_json::from_slice::<Envelope>(body) else {
        // Google's errors and Amazon's have their own shapes.
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let words = reply["error"]["message"].as_str().or(reply["message"].as_str()).map(String::from);
        let refused = http::Error::Refused(status, words);
        return Err(if status.is_success() { Error::NotPrometheus(status).into() } else { refused.into() });
    };
    if envelope.status != "success" || !status.is_success() {
        return Err(Error::QueryFailed(status, envelope.error.unwrap_or_default()).into());
    }
    // The second is about a native histogram's hint that a pod has restarted, and leaves its counts as they are.
    let is_harmless = |warning: &str| {
        ["PromQL info", "PromQL warning: conflicting counter resets"].iter().any(|start| warning.starts_with(start))
    };
    if let Some(warning) = envelope.warnings.iter().flatten().find(|warning| !is_harmless(warning)) {
        return Err(Error::Warning(warning.clone()).into());
    }
    if envelope.is_partial == Some(true) {
        return Err(Error::Partial.into());
    }
    serde_json::from_value(envelope.data.unwrap_or_default()).map_err(|_| Error::NotANumber.into())
}

/// As Argo Rollouts gives it: a number for a scalar, and else one list of all the values.
fn result(data: Data) -> Found {
    match data {
        Data::Scalar(sample) => sample.value().into(),
        Data::Vector(all) => Vec::from_iter(all.iter().map(|series| series.sample().value())).into(),
        Data::Matrix(all) => {
            Vec::from_iter(all.iter().flat_map(|series| series.samples()).map(|sample| sample.value())).into()
        }
    }
}

/// None for an empty result.
fn number(data: Data) -> Result<Option<f64>, Error> {
    match data {
        Data::Scalar(sample) => Ok(Some(sample.value())),
        Data::Vector(series) if series.len() <= 1 => Ok(series.first().map(|series| series.sample().value())),
        Data::Vector(series) => Err(Error::SeveralSeries(series.len())),
        Data::Matrix(_) => Err(Error::Range),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(status: StatusCode, body: &[u8]) -> Result<Option<f64>, String> {
        data(status, body).and_then(|data| Ok(number(data)?)).map_err(|error| http::quote(&error.to_string()))
    }

    fn success(kind: &str, result: &str, extra: &str) -> String {
        format!(r#"{{"status":"success","data":{{"resultType":"{kind}","result":{result}}}{extra}}}"#)
    }

    const ONE: &str = r#"[{"metric":{},"value":[1.5,"0.25"]}]"#;

    #[test]
    fn one_number_or_none_is_an_answer() {
        let cases = [
            (success("vector", ONE, ""), Some(0.25)),
            (success("scalar", r#"[1,"+Inf"]"#, ""), Some(f64::INFINITY)),
            (success("vector", "[]", ""), None),
            (
                success(
                    "vector",
                    ONE,
                    r#","warnings":["PromQL info: metric might not be a counter","PromQL warning: conflicting counter resets during histogram subtraction (1:306)"],"isPartial":false"#,
                ),
                Some(0.25),
            ),
        ];
        for (body, want) in cases {
            assert_eq!(parse(StatusCode::OK, body.as_bytes()), Ok(want), "{body}");
        }
        assert!(parse(StatusCode::OK, success("scalar", r#"[1,"NaN"]"#, "").as_bytes()).unwrap().unwrap().is_nan());
    }

    #[test]
    fn only_amazons_own_addresses_are_signed_unasked() {
        let cases = [
            ("https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1", Some("eu-west-1")),
            ("https://aps-workspaces-fips.us-east-1.api.aws/workspaces/ws-1", Some("us-east-1")),
            ("http://aps-workspaces.eu-west-1.amazonaws.com", None),
            ("https://aps-workspaces.eu-west-1.example.com", None),
            ("https://aps-workspaces.s3.amazonaws.com", None),
        ];
        for (url, want) in cases {
            assert_eq!(amazon_region(&url.parse().unwrap()), want, "{url}");
        }
    }

    #[test]
    fn anything_else_names_its_cause() {
        let two = r#"[{"metric":{},"value":[1,"1"]},{"metric":{},"value":[1,"2"]}]"#;
        let native = r#"[{"metric":{},"histogram":[1,{"count":"1"}]}]"#;
        let cases = [
            (200, success("vector", two, ""), "gave 2 series"),
            (200, success("matrix", "[]", ""), "gave a range"),
            (200, success("string", r#"[1,"a"]"#, ""), "other than a number"),
            (200, success("vector", native, ""), "native histogram"),
            (200, success("vector", ONE, r#","warnings":["store\u001b is down"]"#), "partial: store  is down"),
            (200, success("vector", ONE, r#","isPartial":true"#), "partial"),
            (200, "<html>".into(), "check the address"),
            (302, String::new(), "redirects are not followed"),
            (400, r#"{"status":"error","error":"parse error"}"#.into(), "400 Bad Request: parse error"),
            (403, r#"{"error":{"code":403,"message":"Permission denied"}}"#.into(), "credentials (Permission denied)"),
            (429, "slow down".into(), "429 Too Many Requests"),
            (503, success("vector", ONE, ""), "503"),
        ];
        for (status, body, want) in cases {
            let error = parse(StatusCode::from_u16(status).unwrap(), body.as_bytes()).unwrap_err();
            assert!(error.contains(want), "{error}");
        }
    }
}
