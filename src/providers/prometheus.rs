//! Prometheus, and the servers that speak its query API.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{OptionFuture, try_join_all};
use parking_lot::Mutex;
use prometheus_http_query::response::Data;
use reqsign_aws_v4::Credential;
use reqsign_core::Signer;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::http::{Answer, refusal};
use super::{Session, aws, decide};
use crate::analysis::condition::Found;
use crate::analysis::coverage::PodCounts;
use crate::analysis::promql::{self, ByPod, LabelValues};
use crate::analysis::{Answers, Queries, Reply};
use crate::api::{Gate, Range, Scalar};
use crate::base::{Span, Time};
use crate::plan::aws_host;

/// Thanos and VictoriaMetrics would otherwise answer with what they have, and Thanos may not say so.
const NO_PARTIAL_REPLY: [(&str, &str); 2] = [("partial_response", "false"), ("deny_partial_response", "1")];
const MAX_STRICT_SERVERS: usize = 64;

/// The servers that refuse a parameter that they do not know, as Google's does.
#[derive(Default)]
pub struct StrictServers(Mutex<BTreeSet<Url>>);

/// How to query one server.
pub struct Prometheus<'a> {
    pub session: Session<'a>,
    /// For Amazon's.
    pub signer: Option<Signer<Credential>>,
    pub strict_servers: &'a StrictServers,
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
pub fn amazon_region(url: &Url) -> Option<&str> {
    let host = url.host_str().filter(|_| url.scheme() == "https")?;
    let (region, domain) =
        host.strip_prefix("aps-workspaces.").or(host.strip_prefix("aps-workspaces-fips."))?.split_once('.')?;
    let is_amazons =
        domain == "api.aws" || aws_host(region).is_ok_and(|host| host.ends_with(&format!(".{region}.{domain}")));
    is_amazons.then_some(region)
}

impl Prometheus<'_> {
    pub async fn read(&self, gate: &Gate, queries: &Queries, time: Time) -> Reply {
        let source = gate.prometheus.as_ref();
        if let Some(conditions) = &gate.conditions {
            let range = source.and_then(|source| source.range.as_deref());
            return decide(conditions, result(self.fetch(&queries.value, time, range).await?)).await;
        }
        let takes_last = source.is_some_and(|source| source.last_series == Some(true));
        let answers = self.answers(queries, takes_last, time).await?;
        match queries.native.as_deref().filter(|_| answers.total.is_none()) {
            Some(native) if self.has_native(native, time).await? => {
                Ok(Answers { is_native: true, ..Box::pin(self.answers(native, false, time)).await? })
            }
            _ => Ok(answers),
        }
    }

    /// A server that has no native histograms refuses their functions.
    async fn has_native(&self, native: &Queries, time: Time) -> Result<bool, String> {
        let answer = self.ask(native.total.as_deref().unwrap_or_default(), time, None).await?;
        Ok(!refuses_the_query(&answer) && number(self.data(&answer)?)?.is_some())
    }

    async fn answers(&self, queries: &Queries, takes_last: bool, time: Time) -> Reply {
        let one = async |query: Option<&String>| match query {
            Some(query) => match self.fetch(query, time, None).await? {
                Data::Vector(series) if takes_last => Ok(series.last().map(|series| series.sample().value())),
                data => number(data),
            },
            None => Ok(None),
        };
        let slow = async {
            let Some(buckets) = &queries.buckets else { return Ok(None) };
            Ok(buckets.slow(&self.by_label(&buckets.query, "le", time).await?))
        };
        let pods = OptionFuture::from(queries.by_pod.as_ref().map(|asked| Box::pin(self.by_pod(asked, time))));
        let (value, total, overflow, slow, pods, label_values) = futures::try_join!(
            one(Some(&queries.value)),
            one(queries.total.as_ref()),
            one(queries.overflow.as_ref()),
            slow,
            async { pods.await.transpose() },
            try_join_all(queries.label_values.iter().map(|asked| self.label_values(asked, time))),
        )?;
        Ok(Answers { value, total, overflow, slow, pods, label_values, ..Answers::default() })
    }

    async fn by_pod(&self, asked: &ByPod, time: Time) -> Result<BTreeMap<String, PodCounts>, String> {
        let each = |query| self.by_label(query, &asked.label, time);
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

    async fn label_values(&self, asked: &LabelValues, time: Time) -> Result<(String, Vec<String>), String> {
        let series = self.by_label(&asked.query, &asked.label, time).await?;
        let values = BTreeSet::from_iter(series.iter().map(|(value, _)| self.session.quote(value)));
        Ok((asked.label.clone(), values.into_iter().collect()))
    }

    /// One label and the value of each series that `query` gives. The label is empty where a series lacks it.
    pub async fn by_label(&self, query: &str, label: &str, time: Time) -> Result<Vec<(String, f64)>, String> {
        let data = self.fetch(query, time, None).await?;
        let all = data.as_vector().into_iter().flatten();
        Ok(all
            .map(|series| (series.metric().get(label).cloned().unwrap_or_default(), series.sample().value()))
            .collect())
    }

    async fn fetch(&self, query: &str, time: Time, range: Option<&Range>) -> Result<Data, String> {
        self.data(&self.ask(query, time, range).await?)
    }

    fn data(&self, answer: &Answer) -> Result<Data, String> {
        data(answer.status, &answer.body).map_err(|error| self.session.quote(&error))
    }

    /// Asks again in the server's own way, if it refuses the usual one.
    async fn ask(&self, query: &str, time: Time, range: Option<&Range>) -> Result<Answer, String> {
        let (url, strict_servers) = (&self.session.url, &self.strict_servers.0);
        let is_strict = strict_servers.lock().contains(url);
        let answer = self.send(query, time, range, is_strict).await?;
        if !refuses_the_query(&answer) {
            return Ok(answer);
        }
        if !is_strict && refuses_a_parameter(&answer) {
            let again = Box::pin(self.send(query, time, range, true)).await?;
            if again.status.is_success() && strict_servers.lock().len() < MAX_STRICT_SERVERS {
                strict_servers.lock().insert(url.clone());
            }
            return Ok(again);
        }
        let Some(bare) = promql::with_bare_labels(query) else { return Ok(answer) };
        let again = Box::pin(self.send(&bare, time, range, is_strict)).await?;
        Ok(if refuses_the_query(&again) { answer } else { again })
    }

    async fn send(&self, query: &str, time: Time, range: Option<&Range>, is_strict: bool) -> Result<Answer, String> {
        let session = &self.session;
        let seconds = |span: Span| format!("{:.3}", span.as_secs_f64());
        let span = |written: &Scalar| written.0.parse::<Span>().unwrap_or_default();
        let at = |ago: Span| seconds(time - ago - Time(0));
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
        let request = session.client.post(url).headers(session.headers.clone()).form(&form).build();
        let mut request = request.map_err(|error| session.quote(&super::http::cause(&error)))?;
        if let Some(signer) = &self.signer {
            Box::pin(aws::sign(signer, session, &mut request)).await?;
        }
        session.send(async { session.client.execute(request).await }).await
    }
}

fn refuses_the_query(answer: &Answer) -> bool {
    [StatusCode::BAD_REQUEST, StatusCode::UNPROCESSABLE_ENTITY].contains(&answer.status)
}

fn refuses_a_parameter(answer: &Answer) -> bool {
    let reply: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    reply["error"].is_object() || String::from_utf8_lossy(&answer.body).contains(NO_PARTIAL_REPLY[0].0)
}

fn data(status: StatusCode, body: &[u8]) -> Result<Data, String> {
    let Ok(envelope) = serde_json::from_slice::<Envelope>(body) else {
        // Google's errors and Amazon's have their own shapes.
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let hint = match reply["error"]["message"].as_str().or(reply["message"].as_str()) {
            _ if status.is_success() => ", but not as Prometheus does: check the address and its path".into(),
            words => words.map(|words| format!(" ({words})")).unwrap_or_default(),
        };
        return Err(format!("{}{hint}", refusal(status)));
    };
    if envelope.status != "success" || !status.is_success() {
        return Err(format!("the server answered {status}: {}", envelope.error.unwrap_or_default()));
    }
    // The second is about a native histogram's hint that a pod has restarted, and leaves its counts as they are.
    let is_harmless = |warning: &str| {
        ["PromQL info", "PromQL warning: conflicting counter resets"].iter().any(|start| warning.starts_with(start))
    };
    if let Some(warning) = envelope.warnings.iter().flatten().find(|warning| !is_harmless(warning)) {
        return Err(format!("the reply may be partial: {warning}"));
    }
    if envelope.is_partial == Some(true) {
        return Err("the reply is partial".into());
    }
    serde_json::from_value(envelope.data.unwrap_or_default())
        .map_err(|_| "the query gave something other than a number, such as a string or a native histogram".into())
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
fn number(data: Data) -> Result<Option<f64>, String> {
    match data {
        Data::Scalar(sample) => Ok(Some(sample.value())),
        Data::Vector(series) if series.len() <= 1 => Ok(series.first().map(|series| series.sample().value())),
        Data::Vector(series) => Err(format!("the query gave {} series: make it give one, as with sum()", series.len())),
        Data::Matrix(_) => Err("the query gave a range: make it give one number, as with avg_over_time()".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(status: StatusCode, body: &[u8]) -> Result<Option<f64>, String> {
        data(status, body).map_err(|error| crate::providers::http::quote(&error)).and_then(number)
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
