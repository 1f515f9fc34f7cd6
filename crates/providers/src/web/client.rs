//! Any endpoint that answers in JSON. Its reply is never quoted, since it may hold anything.

use jsonpath_rust::JsonPath;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value;

use super::{Method, Web};
use crate::client::{Caller, Client, Pending, http};
use crate::{Answers, Call, Conditions, ProviderError, Queries, condition, render};

/// Why an endpoint gives no number. A String is the JSONPath at fault.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Error {
    #[error("url: its Secret does not hold an HTTP URL that --allow-address lists: correct one of the two")]
    SecretUrl,

    #[error("the reply is not JSON: check the url")]
    NotJson,
    #[error("the JSONPath could not be run on the reply")]
    PathPanicked,
    #[error("{0} is not a JSONPath")]
    NotAPath(String),
    #[error("{0} matches nothing in the reply: check it, and the url")]
    NoMatch(String),
    #[error("{0} matches nothing, though the total does: correct it, or have the endpoint give 0")]
    OnlyTotal(String),
    #[error("{0} matches {1} values: make it match one")]
    SeveralMatches(String, usize),
    #[error("{0} is not a number, a boolean or a string of digits")]
    NotANumber(String),
}

impl Client for Web {
    fn check<'a>(&'a self, caller: Caller<'a>) -> Pending<'a, ()> {
        Box::pin(async move { caller.with_secrets(self.connection()).await?.check(false).await })
    }

    fn ask<'a>(&'a self, caller: Caller<'a>, queries: &'a Queries) -> Pending<'a, Answers> {
        Box::pin(async move {
            let (gate, queries) = (&caller.request.gate, queries.clone());
            let reply = fetch(self, caller, queries.call.clone().unwrap_or_default()).await?;
            // A filter over a large reply is work, which other Canaries must not wait for.
            let (conditions, is_share) = (gate.conditions.clone(), gate.is_share());
            let found = tokio::task::spawn_blocking(move || match conditions {
                Some(conditions) => decide(&reply, &queries.value, &conditions),
                None => Ok(answers(&reply, &queries, is_share)?),
            });
            found.await.map_err(|_| Error::PathPanicked)?
        })
    }
}

async fn fetch(source: &Web, caller: Caller<'_>, call: Call) -> Result<Vec<u8>, ProviderError> {
    let connector = caller.with_secrets(source.connection()).await?;
    let (Call { url, body }, is_secret) =
        (connector.fill_call(&call)?, render::split_origin(&call.url).0.contains("{{"));
    let url = caller.reach.permit(&url);
    let url = if is_secret { url.map_err(|_| Error::SecretUrl)? } else { url? };
    let session = connector.session(url, false).await?;
    session.hide(is_secret.then(|| session.url.origin().ascii_serialization()));
    let method = match source.method {
        Some(Method::Put) => reqwest::Method::PUT,
        Some(Method::Post) => reqwest::Method::POST,
        None if body.is_some() => reqwest::Method::POST,
        Some(Method::Get) | None => reqwest::Method::GET,
    };
    let mut request = session.client.request(method, session.url.clone());
    if let Some(body) = body {
        request = request.header(CONTENT_TYPE, "application/json").body(body);
    }
    let answer = session.send(request.header(ACCEPT, "application/json"), None).await?;
    let status = answer.status();
    if status.is_success() { Ok(answer.into_body()) } else { Err(http::Error::Refused(status, None).into()) }
}

/// A reply that is not JSON is one text, which only the path `$` matches.
fn decide(body: &[u8], path: &str, conditions: &Conditions) -> Result<Answers, ProviderError> {
    let reply = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body).trim()));
    let matches = reply.query(path).map_err(|_| Error::NotAPath(path.into()))?;
    let first = matches.first().ok_or_else(|| Error::NoMatch(path.into()))?;
    Ok(condition::evaluate(conditions, condition::from_json(first))?)
}

fn answers(body: &[u8], queries: &Queries, is_share: bool) -> Result<Answers, Error> {
    let reply: Value = serde_json::from_slice(body).map_err(|_| Error::NotJson)?;
    let value = number(&reply, &queries.value)?;
    let total = queries.total.as_deref().map(|path| number(&reply, path)).transpose()?.flatten();
    // Unlike a series, a field does not appear with its first error: a missing one is a misspelt path.
    if is_share && value.is_none() && total.is_some() {
        return Err(Error::OnlyTotal(queries.value.clone()));
    }
    Ok(Answers { value, total, ..Answers::default() })
}

fn number(reply: &Value, path: &str) -> Result<Option<f64>, Error> {
    let not_a_number = || Error::NotANumber(path.into());
    match reply.query(path).map_err(|_| Error::NotAPath(path.into()))?[..] {
        [] | [Value::Null] => Ok(None),
        [Value::Number(number)] => Ok(number.as_f64()),
        [Value::Bool(holds)] => Ok(Some(f64::from(*holds))),
        [Value::String(text)] => text.trim().parse().map(Some).map_err(|_| not_a_number()),
        [_] => Err(not_a_number()),
        ref many => Err(Error::SeveralMatches(path.into(), many.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &[u8] = br#"{"ok": true, "rate": " 0.5", "none": null, "word": "hunter2", "by": [{"v": "web-v1", "n": 1}, {"v": "web-v2", "n": 2}]}"#;

    fn read(value: &str, total: Option<&str>) -> Result<Option<f64>, Error> {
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
            let error = read(path, total).unwrap_err().to_string();
            assert!(error.contains(want) && !error.contains("hunter2"), "{error}");
        }
    }
}
