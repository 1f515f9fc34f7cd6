//! Datadog's v2 scalar API. Its rate limit is the whole organisation's, so one request serves both
//! sides where it can, and none is sent while the limit is spent.

mod v1;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::{Datadog, DatadogApi, bucket, datadog_site, site_url, suited_to};
use crate::client::http::{Answer, refusal};
use crate::client::now;
use crate::client::{Caller, Client, Pending, Session, decide};
use crate::condition::Found;
use crate::{Aggregator, Answers, Gate, ProviderError, Queries, Request, SecretRef, Window, parse_address};
use haldane_base::{Span, Time, fault};

/// Datadog's own operator, and Flagger, name the keys otherwise. Their Secrets work as they are.
const API_KEY: [&str; 3] = ["api-key", "api_key", "datadog_api_key"];
const APP_KEY: [&str; 3] = ["app-key", "app_key", "datadog_application_key"];
const DEFAULT_SITE: &str = "datadoghq.com";
/// Where Argo Rollouts looks for Datadog's keys.
const DEFAULT_SECRET: &str = "datadog";
const DEFAULT_RESET: Span = Span::secs(60);
const LONGEST_RESET: Span = Span::secs(3600);

/// When each organisation's rate limit resets, by its site and the digest of its key.
#[derive(Default)]
struct RateLimits(Mutex<BTreeMap<(String, [u8; 32]), Time>>);

/// Why Datadog gives no number.
#[derive(Debug, PartialEq, thiserror::Error)]
enum Error {
    #[error(
        "secretRef: in a cluster, only a cluster template may use DD_API_KEY: name a Secret, or label one named datadog"
    )]
    KeysNotShared,
    #[error("site: DD_API_KEY goes only to Datadog's own hosts and to DD_SITE: give a secretRef")]
    KeysForOtherSite,
    #[error("there are no Datadog keys: give a secretRef, or set DD_API_KEY and DD_APP_KEY")]
    NoKeys,
    #[error("the Secret lacks {0}")]
    MissingKey(&'static str),
    #[error("Datadog's rate limit is spent, so nothing is asked until {}", .0.ceil(Span::secs(1)))]
    RateLimited(Time),
    #[error("{}{}", refusal(*.0), .1.as_ref().map(|words| format!(" ({words})")).unwrap_or_default())]
    Refused(StatusCode, Option<String>),
    #[error("Datadog says: {0}")]
    QueryFailed(String),
    #[error("the reply is not Datadog's: check the site")]
    NotDatadog,
    #[error("the reply holds something other than a number")]
    NotANumber,
    #[error("the query gave {0} groups: remove its `by`")]
    SeveralGroups(usize),
}

/// v2 does not say which bucket a value is from, so a fixed `window` must end where a bucket does.
fn whole_buckets(request: &Request) -> Window {
    let (period, bucket) = (request.period(), request.gate.datadog.as_ref().map(bucket));
    let end = period.end.floor(bucket.filter(|&bucket| bucket <= period.length()).unwrap_or_default());
    Window { start: end - period.length(), end }
}

/// v1 leaves out the bucket that starts before the window, so one of under two buckets may have no finished point.
fn with_a_whole_bucket(request: &Request) -> Window {
    let (period, bucket) = (request.period(), request.gate.datadog.as_ref().map(bucket).unwrap_or_default());
    if period.length() < bucket * 2 { whole_buckets(request) } else { period }
}

impl Client for Datadog {
    fn check<'a>(&'a self, caller: Caller<'a>) -> Pending<'a, ()> {
        Box::pin(async move { open(self, caller).await.map(drop) })
    }

    fn ask<'a>(&'a self, caller: Caller<'a>, queries: &'a Queries) -> Pending<'a, Answers> {
        Box::pin(async move {
            let (mut session, gate) = (open(self, caller).await?, &caller.request.gate);
            let read = if self.api_version == Some(DatadogApi::V1) {
                let period = with_a_whole_bucket(caller.request);
                let request = v1::request(&session, &queries.value, period);
                let answer = send(&mut session, caller, request).await?;
                let point = v1::parse(answer.status(), answer.body(), gate, period.end);
                point.map(|point| (point.map(Found::from).unwrap_or_default(), None))
            } else {
                let answer = scalar(&mut session, caller, formulas(gate, queries)).await?;
                results(answer.status(), answer.body(), queries)
            };
            let (result, total) = read.map_err(|error| session.redact(error))?;
            let value = match (&gate.conditions, result) {
                (Some(conditions), result) => return decide(conditions, result).await,
                (None, Found::Array(groups)) if groups.len() > 1 => {
                    return Err(Error::SeveralGroups(groups.len()).into());
                }
                (None, Found::Array(one)) => one.first().and_then(Found::as_float),
                (None, result) => result.as_float(),
            };
            Ok(Answers { value, total, ..Answers::default() })
        })
    }

    fn ask_together<'a>(&'a self, caller: Caller<'a>, sides: &'a [&Queries]) -> Option<Pending<'a, Vec<Answers>>> {
        let gate = &caller.request.gate;
        let together = async move {
            let mut session = open(self, caller).await?;
            let answer = scalar(&mut session, caller, body(gate, sides)).await?;
            Ok(parse(answer.status(), answer.body(), sides.len()).map_err(|error| session.redact(error))?)
        };
        let is_plain = self.api_version != Some(DatadogApi::V1) && self.queries.is_empty() && gate.conditions.is_none();
        is_plain.then(|| Box::pin(together) as _)
    }
}

/// A session with the metric's site, whose credentials are the keys to send.
async fn open<'a>(source: &Datadog, caller: Caller<'a>) -> Result<Session<'a>, ProviderError> {
    let Caller { access, reach, request, .. } = caller;
    let own_site = || {
        let site = access.datadog_site.as_deref().unwrap_or(DEFAULT_SITE);
        let proxy = parse_address(site).ok().filter(|_| datadog_site(site).is_none());
        proxy.map_or_else(|| site_url(site, reach), Ok).map_err(|error| fault("DD_SITE", error))
    };
    let may_use_own = !access.is_shared || request.gate.cluster_scoped;
    // With no Secret named, the environment's keys come before the default Secret.
    let secret = match &source.secret_ref {
        Some(SecretRef { name }) => caller.secret(name).await?,
        None if may_use_own && access.datadog_keys.is_some() => None,
        None => caller.secret(DEFAULT_SECRET).await.ok().flatten(),
    };
    let site = source.site.clone().or(secret.as_ref().and_then(|secret| secret.text("address")));
    let url = if let Some(site) = site { site_url(&site, reach)? } else { own_site()? };
    let keys = match secret {
        Some(keys) => Ok(keys),
        None if !may_use_own => Err(Error::KeysNotShared),
        None if datadog_site(url.as_str()).is_none() && own_site().as_ref() != Ok(&url) => Err(Error::KeysForOtherSite),
        None => access.datadog_keys.clone().ok_or(Error::NoKeys),
    };
    caller.session(url, keys?).await
}

fn endpoint(session: &Session, path: &str) -> String {
    format!("{}{path}", session.url.as_str().trim_end_matches('/'))
}

async fn scalar(session: &mut Session<'_>, caller: Caller<'_>, mut attributes: Value) -> Result<Answer, ProviderError> {
    let window = whole_buckets(caller.request);
    (attributes["from"], attributes["to"]) = (window.start.0.into(), window.end.0.into());
    let body = json!({"data": {"type": "scalar_request", "attributes": attributes}}).to_string();
    let request = session.client.post(endpoint(session, "/api/v2/query/scalar"));
    send(session, caller, request.header("content-type", "application/json").body(body)).await
}

async fn send(session: &mut Session<'_>, caller: Caller<'_>, request: RequestBuilder) -> Result<Answer, ProviderError> {
    for (header, names) in [("DD-API-KEY", API_KEY), ("DD-APPLICATION-KEY", APP_KEY)] {
        let key = names.iter().find_map(|name| session.credentials.text(name)).ok_or(Error::MissingKey(names[0]))?;
        session.set_header(header, &key)?;
    }
    let organisation = (session.url.to_string(), session.credentials.digest(&API_KEY));
    let limits = caller.shared.get::<RateLimits>();
    limits.0.lock().retain(|_, until| *until > now());
    if let Some(&until) = limits.0.lock().get(&organisation) {
        return Err(Error::RateLimited(until).into());
    }

    let answer = session.send(request, None).await?;
    if answer.status() == StatusCode::TOO_MANY_REQUESTS {
        let reset =
            answer.headers().get("x-ratelimit-reset").and_then(|seconds| seconds.to_str().ok()?.trim().parse().ok());
        let until = now() + reset.map_or(DEFAULT_RESET, Span::secs).clamp(Span::ZERO, LONGEST_RESET);
        limits.0.lock().insert(organisation, until);
        return Err(Error::RateLimited(until).into());
    }
    Ok(answer)
}

/// The names of each side's value and total, the canary's first.
const NAMES: [[&str; 2]; 2] = [["a", "b"], ["c", "d"]];

fn query(gate: &Gate, name: &str, query: &str, is_count: bool) -> Value {
    let chosen = gate.datadog.as_ref().and_then(|source| source.aggregator).unwrap_or_else(|| suited_to(query));
    json!({"data_source": "metrics", "name": name, "query": query, "aggregator": if is_count { Aggregator::Sum } else { chosen }})
}

fn body(gate: &Gate, sides: &[&Queries]) -> Value {
    let mut queries = Vec::new();
    for (Queries { value, total, .. }, [value_name, total_name]) in sides.iter().zip(NAMES) {
        queries.push(query(gate, value_name, value, gate.is_share()));
        queries.extend(total.as_ref().map(|total| query(gate, total_name, total, true)));
    }
    let formulas: Vec<Value> = queries.iter().map(|query| json!({"formula": query["name"]})).collect();
    json!({"queries": queries, "formulas": formulas})
}

fn formulas(gate: &Gate, side: &Queries) -> Value {
    if side.named.is_empty() {
        return body(gate, &[side]);
    }
    let queries = side.named.iter().map(|(name, text)| query(gate, name, text, gate.is_share()));
    let formulas = [&side.value].into_iter().chain(&side.total).map(|formula| json!({"formula": formula}));
    json!({"queries": Vec::from_iter(queries), "formulas": Vec::from_iter(formulas)})
}

/// The reply, unless it is an error. A 200 may hold one too, as one string where the others have a list.
fn accepted(status: StatusCode, body: &[u8]) -> Result<Value, Error> {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    let said = [&reply["errors"], &reply["errors"][0], &reply["error"]].into_iter().find_map(Value::as_str);
    match said.filter(|said| !said.is_empty()) {
        said if !status.is_success() => Err(Error::Refused(status, said.map(String::from))),
        Some(said) => Err(Error::QueryFailed(said.into())),
        None => Ok(reply),
    }
}

fn columns(status: StatusCode, body: &[u8]) -> Result<Vec<Value>, Error> {
    accepted(status, body)?["data"]["attributes"]["columns"].as_array().cloned().ok_or(Error::NotDatadog)
}

/// The first formula's value, which is a list if it is grouped, and the second's.
fn results(status: StatusCode, body: &[u8], side: &Queries) -> Result<(Found, Option<f64>), Error> {
    let columns = columns(status, body)?;
    let values =
        |column: &Value| Vec::from_iter(column["values"].as_array().into_iter().flatten().filter_map(Value::as_f64));
    let numbers: Vec<Vec<f64>> = columns.iter().filter(|column| column["type"] == "number").map(values).collect();
    let is_grouped = columns.iter().any(|column| column["type"] == "group");
    // With a column missing, there is no telling which the other is.
    let (first, total) = match (&numbers[..], &side.total) {
        ([first, ..], None) => (first, None),
        ([first, total], Some(_)) if total.len() <= 1 => (first, total.first().copied()),
        ([_, total], Some(_)) => return Err(Error::SeveralGroups(total.len())),
        _ => return Ok((Found::Nil, None)),
    };
    Ok(match first[..] {
        [one] if !is_grouped => (one.into(), total),
        _ => (first.clone().into(), total),
    })
}

fn parse(status: StatusCode, body: &[u8], sides: usize) -> Result<Vec<Answers>, Error> {
    let columns = columns(status, body)?;
    let number = |name: &str| {
        let column = columns.iter().find(|column| column["type"] == "number" && column["name"] == name);
        match column.and_then(|column| column["values"].as_array()).map_or(&[][..], Vec::as_slice) {
            [] | [Value::Null] => Ok(None),
            [value] => value.as_f64().map(Some).ok_or(Error::NotANumber),
            many => Err(Error::SeveralGroups(many.len())),
        }
    };
    let side =
        |[value, total]: [&str; 2]| Ok(Answers { value: number(value)?, total: number(total)?, ..Answers::default() });
    NAMES.into_iter().take(sides).map(side).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_aggregator_suits_the_query() {
        let cases = [
            ("p99:trace.http.request{env:prod}", Aggregator::Percentile),
            ("default_zero(p99.9:latency{*})", Aggregator::Percentile),
            ("sum:hits{*}.as_count()", Aggregator::Sum),
            ("count:latency{*}", Aggregator::Sum),
            ("count:latency{*}.as_rate()", Aggregator::Avg),
            ("max:memory{*}", Aggregator::Max),
            ("min:free{*}", Aggregator::Min),
            ("sum:queue.depth{*}", Aggregator::Avg),
            ("payments{p99:true}", Aggregator::Avg),
        ];
        for (query, want) in cases {
            assert_eq!(suited_to(query), want, "{query}");
        }
    }

    #[test]
    fn a_fixed_window_ends_where_a_bucket_does_unless_it_is_shorter_than_one() {
        let cases = [("a{*}", 300, (300, 600)), ("a{*}.rollup(sum, 10)", 300, (330, 630)), ("a{*}", 20, (617, 637))];
        for (query, seconds, want) in cases {
            let datadog = Some(Datadog { query: Some(query.into()), ..Default::default() });
            let gate = Gate { datadog, lookback: Some(Span::secs(seconds)), ..Gate::default() };
            let window = whole_buckets(&crate::probe(&gate, &Default::default(), Time(637_500)));
            assert_eq!((window.start.0 / 1000, window.end.0 / 1000), want, "{query}");
        }
    }

    #[test]
    fn a_v1_window_is_moved_only_if_it_could_hold_no_whole_bucket() {
        for (query, want) in [("a{*}.rollup(sum, 300)", (300, 600)), ("a{*}", (337, 637))] {
            let datadog = Some(Datadog { query: Some(query.into()), ..Default::default() });
            let gate = Gate { datadog, lookback: Some(Span::secs(300)), ..Gate::default() };
            let window = with_a_whole_bucket(&crate::probe(&gate, &Default::default(), Time(637_500)));
            assert_eq!((window.start.0 / 1000, window.end.0 / 1000), want, "{query}");
        }
    }

    /// These replies are made up, in the shapes of Datadog's published models.
    #[test]
    fn null_is_no_data_and_an_error_in_a_200_is_an_error() {
        let columns = |columns: Value| json!({"data": {"attributes": {"columns": columns}}});
        let number = |name: &str, values: Value| json!({"type": "number", "name": name, "values": values});
        let group = json!({"type": "group", "name": "a", "values": [["h1"]]});
        let read = |reply: Value| parse(StatusCode::OK, reply.to_string().as_bytes(), 2);

        let answers = read(columns(json!([
            group,
            number("b", json!([200])),
            number("a", json!([4.5])),
            number("c", json!([null]))
        ])));
        assert_eq!(
            answers,
            Ok(vec![Answers { value: Some(4.5), total: Some(200.0), ..Answers::default() }, Answers::default()])
        );
        assert_eq!(
            read(columns(json!([number("a", json!([4.5, null]))]))).unwrap_err().to_string(),
            "the query gave 2 groups: remove its `by`"
        );
        let mut partial = columns(json!([number("a", json!([1]))]));
        partial["errors"] = "bad query".into();
        assert_eq!(read(partial).unwrap_err().to_string(), "Datadog says: bad query");
        assert!(read(json!({})).unwrap_err().to_string().contains("check the site"));
    }
}
