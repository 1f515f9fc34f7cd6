//! Prometheus, and the servers that speak its query API.

use std::collections::BTreeMap;

use futures::future::OptionFuture;
use prometheus_http_query::response::Data;
use reqwest::StatusCode;
use serde::Deserialize;

use super::http::refusal;
use super::{Session, decide};
use crate::analysis::condition::Found;
use crate::analysis::coverage::PodCounts;
use crate::analysis::promql::ByPod;
use crate::analysis::{Answers, Queries, Reply};
use crate::api::{Gate, Range, Scalar, Span, Time};

/// The crate's own envelope drops the two fields that say data is missing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    status: String,
    data: Option<serde_json::Value>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    is_partial: Option<bool>,
}

pub async fn read(session: &Session<'_>, gate: &Gate, queries: &Queries, time: Time) -> Reply {
    let source = gate.prometheus.as_ref();
    if let Some(conditions) = &gate.conditions {
        let range = source.and_then(|source| source.range.as_deref());
        return decide(conditions, result(fetch(session, &queries.value, time, range).await?)).await;
    }
    let takes_last = source.is_some_and(|source| source.last_series == Some(true));
    let one = async |query: Option<&String>| match query {
        Some(query) => match fetch(session, query, time, None).await? {
            Data::Vector(series) if takes_last => Ok(series.last().map(|series| series.sample().value())),
            data => number(data),
        },
        None => Ok(None),
    };
    let slow = async {
        let Some(buckets) = &queries.buckets else { return Ok(None) };
        Ok(buckets.slow(&by_label(session, &buckets.query, "le", time).await?))
    };
    let pods = async {
        OptionFuture::from(queries.by_pod.as_ref().map(|asked| by_pod(session, asked, time))).await.transpose()
    };
    let (value, total, overflow, slow, pods) = futures::try_join!(
        one(Some(&queries.value)),
        one(queries.total.as_ref()),
        one(queries.overflow.as_ref()),
        slow,
        pods
    )?;
    Ok(Answers { value, total, overflow, slow, pods, outcome: None })
}

async fn by_pod(session: &Session<'_>, asked: &ByPod, time: Time) -> Result<BTreeMap<String, PodCounts>, String> {
    let each = |query| by_label(session, query, &asked.label, time);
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

/// One label and the value of each series that `query` gives.
pub async fn by_label(
    session: &Session<'_>,
    query: &str,
    label: &str,
    time: Time,
) -> Result<Vec<(String, f64)>, String> {
    let data = fetch(session, query, time, None).await?;
    let all = data.as_vector().into_iter().flatten();
    Ok(all.filter_map(|series| Some((series.metric().get(label)?.clone(), series.sample().value()))).collect())
}

async fn fetch(session: &Session<'_>, query: &str, time: Time, range: Option<&Range>) -> Result<Data, String> {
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
    // Thanos and VictoriaMetrics would otherwise answer with what they have.
    form.extend([("partial_response", "false".into()), ("deny_partial_response", "1".into())]);
    let mut url = session.url.clone();
    url.set_path(&format!("{}/api/v1/{path}", session.url.path().trim_end_matches('/')));
    let request = session.client.post(url).headers(session.headers.clone()).form(&form);
    let answer = session.send(async { request.send().await }).await?;
    data(answer.status, &answer.body).map_err(|error| session.quote(&error))
}

fn data(status: StatusCode, body: &[u8]) -> Result<Data, String> {
    let Ok(envelope) = serde_json::from_slice::<Envelope>(body) else {
        let hint =
            if status.is_success() { ", but not as Prometheus does: check the address and its path" } else { "" };
        return Err(format!("{}{hint}", refusal(status)));
    };
    if envelope.status != "success" || !status.is_success() {
        return Err(format!("the server answered {status}: {}", envelope.error.unwrap_or_default()));
    }
    if let Some(warning) = envelope.warnings.iter().flatten().find(|warning| !warning.starts_with("PromQL info")) {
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
                    r#","warnings":["PromQL info: metric might not be a counter"],"isPartial":false"#,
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
            (429, "slow down".into(), "429 Too Many Requests"),
            (503, success("vector", ONE, ""), "503"),
        ];
        for (status, body, want) in cases {
            let error = parse(StatusCode::from_u16(status).unwrap(), body.as_bytes()).unwrap_err();
            assert!(error.contains(want), "{error}");
        }
    }
}
