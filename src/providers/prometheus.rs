//! Prometheus, and the servers that speak its query API.

use prometheus_http_query::response::Data;
use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;

use super::http::{self, quote};
use crate::api::Time;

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

/// The one number that `query` gives at `time`, or `None` for an empty result.
pub async fn query(client: &reqwest::Client, address: &Url, query: &str, time: Time) -> Result<Option<f64>, String> {
    let server = address.origin().ascii_serialization();
    let unreachable = |error: prometheus_http_query::Error| format!("{server}: {}", http::cause(&error));
    let client = prometheus_http_query::Client::from(client.clone(), address.as_str().trim_end_matches('/'))
        .map_err(unreachable)?;
    let request = client
        .query(query)
        .query("time", format!("{:.3}", time.0 as f64 / 1000.0))
        .query("timeout", format!("{}s", http::TIMEOUT.as_secs()))
        // Thanos and VictoriaMetrics would otherwise answer with what they have.
        .query("partial_response", false)
        .query("deny_partial_response", 1);
    let response = request.post_raw().await.map_err(unreachable)?;
    let status = response.status();
    parse(status, &http::read_body(response).await?)
}

fn parse(status: StatusCode, body: &[u8]) -> Result<Option<f64>, String> {
    let Ok(envelope) = serde_json::from_slice::<Envelope>(body) else {
        let hint = match status.as_u16() {
            300..400 => ", and redirects are not followed: use the final address",
            200..300 | 404 => ", but not as Prometheus does: check the address and its path",
            _ => "",
        };
        return Err(format!("the server answered {status}{hint}"));
    };
    if envelope.status != "success" || !status.is_success() {
        return Err(format!("the server answered {status}: {}", quote(&envelope.error.unwrap_or_default())));
    }
    let warning = envelope.warnings.iter().flatten().find(|warning| !warning.starts_with("PromQL info"));
    if let Some(warning) = warning {
        return Err(format!("the reply may be partial: {}", quote(warning)));
    }
    if envelope.is_partial == Some(true) {
        return Err("the reply is partial".into());
    }
    match serde_json::from_value(envelope.data.unwrap_or_default()) {
        Ok(Data::Scalar(sample)) => Ok(Some(sample.value())),
        Ok(Data::Vector(series)) if series.len() <= 1 => Ok(series.first().map(|series| series.sample().value())),
        Ok(Data::Vector(series)) => {
            Err(format!("the query gave {} series: make it give one, as with sum()", series.len()))
        }
        Ok(Data::Matrix(_)) => Err("the query gave a range: make it give one number, as with avg_over_time()".into()),
        Err(_) => Err("the query gave something other than a number, such as a string or a native histogram".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
