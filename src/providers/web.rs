//! Any endpoint that answers in JSON. Its reply is never quoted, since it may hold anything.

use jsonpath_rust::JsonPath;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value;

use super::Session;
use super::http::refusal;
use crate::analysis::{Answers, Queries, Reply, condition};
use crate::api::{Conditions, Gate, Method};

pub async fn read(session: &Session<'_>, gate: &Gate, queries: &Queries, body: Option<String>) -> Reply {
    let method = match gate.web.as_ref().and_then(|source| source.method) {
        Some(Method::Put) => reqwest::Method::PUT,
        Some(Method::Post) => reqwest::Method::POST,
        None if body.is_some() => reqwest::Method::POST,
        Some(Method::Get) | None => reqwest::Method::GET,
    };
    let request = session.client.request(method, session.url.clone());
    let request =
        body.into_iter().fold(request, |request, body| request.header(CONTENT_TYPE, "application/json").body(body));
    let answer = session
        .send(async { request.header(ACCEPT, "application/json").headers(session.headers.clone()).send().await })
        .await?;
    if !answer.status.is_success() {
        return Err(refusal(answer.status));
    }
    // A filter over a large reply is work, which other Canaries must not wait for.
    let (queries, conditions, is_share) = (queries.clone(), gate.conditions.clone(), gate.is_share());
    let found = tokio::task::spawn_blocking(move || match conditions {
        Some(conditions) => decide(&answer.body, &queries.value, &conditions),
        None => answers(&answer.body, &queries, is_share),
    });
    found.await.unwrap_or_else(|_| Err("the JSONPath could not be run on the reply".into()))
}

/// A reply that is not JSON is one text, which only the path `$` matches.
fn decide(body: &[u8], path: &str, conditions: &Conditions) -> Reply {
    let reply = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body).trim()));
    let matches = reply.query(path).map_err(|_| format!("{path} is not a JSONPath"))?;
    let first = matches.first().ok_or(format!("{path} matches nothing in the reply: check it, and the url"))?;
    condition::evaluate(conditions, condition::from_json(first))
}

fn answers(body: &[u8], queries: &Queries, is_share: bool) -> Reply {
    let reply: Value = serde_json::from_slice(body).map_err(|_| "the reply is not JSON: check the url")?;
    let value = number(&reply, &queries.value)?;
    let total = queries.total.as_deref().map(|path| number(&reply, path)).transpose()?.flatten();
    // Unlike a series, a field does not appear with its first error: a missing one is a misspelt path.
    if is_share && value.is_none() && total.is_some() {
        return Err(format!(
            "{} matches nothing, though the total does: correct it, or have the endpoint give 0",
            queries.value
        ));
    }
    Ok(Answers { value, total, ..Answers::default() })
}

fn number(reply: &Value, path: &str) -> Result<Option<f64>, String> {
    let not_a_number = || format!("{path} is not a number, a boolean or a string of digits");
    match reply.query(path).map_err(|_| format!("{path} is not a JSONPath"))?[..] {
        [] | [Value::Null] => Ok(None),
        [Value::Number(number)] => Ok(number.as_f64()),
        [Value::Bool(holds)] => Ok(Some(f64::from(*holds))),
        [Value::String(text)] => text.trim().parse().map(Some).map_err(|_| not_a_number()),
        [_] => Err(not_a_number()),
        ref many => Err(format!("{path} matches {} values: make it match one", many.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &[u8] = br#"{"ok": true, "rate": " 0.5", "none": null, "word": "hunter2", "by": [{"v": "web-v1", "n": 1}, {"v": "web-v2", "n": 2}]}"#;

    fn read(value: &str, total: Option<&str>) -> Result<Option<f64>, String> {
        let queries = Queries { value: value.into(), total: total.map(String::from), ..Queries::default() };
        answers(REPLY, &queries, total.is_some()).map(|answers| answers.value)
    }

    #[test]
    fn a_path_gives_one_number_or_none() {
        for (path, want) in [
            ("$.ok", Some(1.0)),
            ("$.rate", Some(0.5)),
            ("$.by[?@.v == \"web-v2\"].n", Some(2.0)),
            ("$.none", None),
            ("$.gone", None),
        ] {
            assert_eq!(read(path, None), Ok(want), "{path}");
        }
    }

    #[test]
    fn anything_else_is_an_error_that_does_not_quote_the_reply() {
        for (path, total, want) in [
            ("$.word", None, "not a number"),
            ("$.by", None, "not a number"),
            ("$.by[*].n", None, "matches 2"),
            ("$.erors", Some("$.rate"), "matches nothing"),
        ] {
            let error = read(path, total).unwrap_err();
            assert!(error.contains(want) && !error.contains("hunter2"), "{error}");
        }
    }
}
