//! Datadog's v2 scalar API. Its rate limit is the whole organisation's, so one request serves both
//! sides where it can, and none is sent while the limit is spent.

mod v1;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::http::{Answer, refusal};
use super::{Credentials, Session, decide};
use crate::analysis::condition::Found;
use crate::analysis::{Answers, Queries, Reply, Request, Window};
use crate::api::{self, Aggregator, DatadogApi, Gate};
use crate::base::{Span, Time};
use crate::plan::datadog_bucket;

/// Datadog's own operator, and Flagger, name the keys otherwise. Their Secrets work as they are.
const API_KEY: [&str; 3] = ["api-key", "api_key", "datadog_api_key"];
const APP_KEY: [&str; 3] = ["app-key", "app_key", "datadog_application_key"];
const NOT_DATADOG: &str = "the reply is not Datadog's: check the site";
const DEFAULT_RESET: Span = Span::secs(60);
const LONGEST_RESET: Span = Span::secs(3600);

#[derive(Default)]
pub struct Datadog {
    /// When each organisation's rate limit resets.
    spent_until: Mutex<BTreeMap<(String, [u8; 32]), Time>>,
}

/// Whether one request can serve both sides.
pub fn is_batched(gate: &Gate) -> bool {
    let is_plain = |source: &api::Datadog| source.api_version != Some(DatadogApi::V1) && source.queries.is_empty();
    gate.conditions.is_none() && gate.datadog.as_ref().is_some_and(is_plain)
}

/// v2 does not say which bucket a value is from, so a fixed `window` must end where a bucket does.
fn whole_buckets(request: &Request) -> Window {
    let (period, bucket) = (request.period(), request.gate.datadog.as_ref().map(datadog_bucket));
    let end = period.end.floor(bucket.filter(|&bucket| bucket <= period.length()).unwrap_or_default());
    Window { start: end - period.length(), end }
}

/// v1 leaves out the bucket that starts before the window, so one of under two buckets may have no finished point.
fn with_a_whole_bucket(request: &Request) -> Window {
    let (period, bucket) = (request.period(), request.gate.datadog.as_ref().map(datadog_bucket).unwrap_or_default());
    if period.length() < bucket * 2 { whole_buckets(request) } else { period }
}

impl Datadog {
    /// Gives the answers of each side.
    pub async fn read_sides(
        &self,
        mut session: Session<'_>,
        keys: &Credentials,
        request: &Request,
        sides: &[Queries],
    ) -> Result<Vec<Answers>, String> {
        let answer = self.scalar(&mut session, keys, whole_buckets(request), body(&request.gate, sides)).await?;
        parse(answer.status, &answer.body, sides.len()).map_err(|error| session.quote(&error))
    }

    /// For what [`is_batched`] is not.
    pub async fn read_one(
        &self,
        mut session: Session<'_>,
        keys: &Credentials,
        request: &Request,
        queries: &Queries,
    ) -> Reply {
        let (gate, period) = (&request.gate, with_a_whole_bucket(request));
        let (result, total) = if gate.datadog.as_ref().is_some_and(|source| source.api_version == Some(DatadogApi::V1))
        {
            let answer =
                self.send(&mut session, keys, |client, site| v1::request(client, site, &queries.value, period)).await?;
            let point =
                v1::parse(answer.status, &answer.body, gate, period.end).map_err(|error| session.quote(&error))?;
            (point.map(Found::from).unwrap_or_default(), None)
        } else {
            let answer = self.scalar(&mut session, keys, whole_buckets(request), formulas(gate, queries)).await?;
            results(answer.status, &answer.body, queries).map_err(|error| session.quote(&error))?
        };
        match (&gate.conditions, result) {
            (Some(conditions), result) => decide(conditions, result).await,
            (None, Found::Array(groups)) if groups.len() > 1 => Err(too_many(groups.len())),
            (None, Found::Array(one)) => {
                Ok(Answers { value: one.first().and_then(Found::as_float), total, ..Answers::default() })
            }
            (None, result) => Ok(Answers { value: result.as_float(), total, ..Answers::default() }),
        }
    }

    async fn scalar(
        &self,
        session: &mut Session<'_>,
        keys: &Credentials,
        window: Window,
        mut attributes: Value,
    ) -> Result<Answer, String> {
        (attributes["from"], attributes["to"]) = (window.start.0.into(), window.end.0.into());
        let body = json!({"data": {"type": "scalar_request", "attributes": attributes}}).to_string();
        let request = |client: &Client, site: &str| {
            client.post(format!("{site}/api/v2/query/scalar")).header("content-type", "application/json").body(body)
        };
        self.send(session, keys, request).await
    }

    async fn send(
        &self,
        session: &mut Session<'_>,
        keys: &Credentials,
        request: impl FnOnce(&Client, &str) -> RequestBuilder,
    ) -> Result<Answer, String> {
        for (header, names) in [("DD-API-KEY", API_KEY), ("DD-APPLICATION-KEY", APP_KEY)] {
            let key = names.iter().find_map(|name| keys.text(name)).ok_or(format!("the Secret lacks {}", names[0]))?;
            session.set_header(header, &key)?;
        }
        let organisation = (session.url.to_string(), keys.digest(&API_KEY));
        let waiting = |until: Time| {
            format!("Datadog's rate limit is spent, so nothing is asked until {}", until.ceil(Span::secs(1)))
        };
        self.spent_until.lock().retain(|_, until| *until > Time::now());
        if let Some(&until) = self.spent_until.lock().get(&organisation) {
            return Err(waiting(until));
        }

        let request =
            request(&session.client, session.url.as_str().trim_end_matches('/')).headers(session.headers.clone());
        let answer = session.send(async { request.send().await }).await?;
        if answer.status == StatusCode::TOO_MANY_REQUESTS {
            let reset =
                answer.headers.get("x-ratelimit-reset").and_then(|seconds| seconds.to_str().ok()?.trim().parse().ok());
            let until = Time::now() + reset.map_or(DEFAULT_RESET, Span::secs).clamp(Span::ZERO, LONGEST_RESET);
            self.spent_until.lock().insert(organisation, until);
            return Err(waiting(until));
        }
        Ok(answer)
    }
}

/// The names of each side's value and total, the canary's first.
const NAMES: [[&str; 2]; 2] = [["a", "b"], ["c", "d"]];

fn query(gate: &Gate, name: &str, query: &str, is_count: bool) -> Value {
    let chosen =
        gate.datadog.as_ref().and_then(|source| source.aggregator).unwrap_or_else(|| Aggregator::suited_to(query));
    json!({"data_source": "metrics", "name": name, "query": query, "aggregator": if is_count { Aggregator::Sum } else { chosen }})
}

fn body(gate: &Gate, sides: &[Queries]) -> Value {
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
        return body(gate, std::slice::from_ref(side));
    }
    let queries = side.named.iter().map(|(name, text)| query(gate, name, text, gate.is_share()));
    let formulas = [&side.value].into_iter().chain(&side.total).map(|formula| json!({"formula": formula}));
    json!({"queries": Vec::from_iter(queries), "formulas": Vec::from_iter(formulas)})
}

/// The reply, unless it is an error. A 200 may hold one too, as one string where the others have a list.
fn accepted(status: StatusCode, body: &[u8]) -> Result<Value, String> {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    let said = [&reply["errors"], &reply["errors"][0], &reply["error"]].into_iter().find_map(Value::as_str);
    match said.filter(|said| !said.is_empty()) {
        Some(said) if status.is_success() => Err(format!("Datadog says: {said}")),
        Some(said) => Err(format!("{} ({said})", refusal(status))),
        None if status.is_success() => Ok(reply),
        None => Err(refusal(status)),
    }
}

fn columns(status: StatusCode, body: &[u8]) -> Result<Vec<Value>, String> {
    accepted(status, body)?["data"]["attributes"]["columns"].as_array().cloned().ok_or(NOT_DATADOG.into())
}

fn too_many(groups: usize) -> String {
    format!("the query gave {groups} groups: remove its `by`")
}

/// The first formula's value, which is a list if it is grouped, and the second's.
fn results(status: StatusCode, body: &[u8], side: &Queries) -> Result<(Found, Option<f64>), String> {
    let columns = columns(status, body)?;
    let values =
        |column: &Value| Vec::from_iter(column["values"].as_array().into_iter().flatten().filter_map(Value::as_f64));
    let numbers: Vec<Vec<f64>> = columns.iter().filter(|column| column["type"] == "number").map(values).collect();
    let is_grouped = columns.iter().any(|column| column["type"] == "group");
    // With a column missing, there is no telling which the other is.
    let (first, total) = match (&numbers[..], &side.total) {
        ([first, ..], None) => (first, None),
        ([first, total], Some(_)) if total.len() <= 1 => (first, total.first().copied()),
        ([_, total], Some(_)) => return Err(too_many(total.len())),
        _ => return Ok((Found::Nil, None)),
    };
    Ok(match first[..] {
        [one] if !is_grouped => (one.into(), total),
        _ => (first.clone().into(), total),
    })
}

fn parse(status: StatusCode, body: &[u8], sides: usize) -> Result<Vec<Answers>, String> {
    let columns = columns(status, body)?;
    let number = |name: &str| {
        let column = columns.iter().find(|column| column["type"] == "number" && column["name"] == name);
        match column.and_then(|column| column["values"].as_array()).map_or(&[][..], Vec::as_slice) {
            [] | [Value::Null] => Ok(None),
            [value] => value.as_f64().map(Some).ok_or("the reply holds something other than a number".to_owned()),
            many => Err(too_many(many.len())),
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
            assert_eq!(Aggregator::suited_to(query), want, "{query}");
        }
    }

    #[test]
    fn a_fixed_window_ends_where_a_bucket_does_unless_it_is_shorter_than_one() {
        let cases = [("a{*}", 300, (300, 600)), ("a{*}.rollup(sum, 10)", 300, (330, 630)), ("a{*}", 20, (617, 637))];
        for (query, seconds, want) in cases {
            let datadog = Some(api::Datadog { query: Some(query.into()), ..Default::default() });
            let gate = Gate { datadog, lookback: Some(Span::secs(seconds)), ..Gate::default() };
            let window = whole_buckets(&crate::analysis::probe(&gate, &Default::default(), Time(637_500)));
            assert_eq!((window.start.0 / 1000, window.end.0 / 1000), want, "{query}");
        }
    }

    #[test]
    fn a_v1_window_is_moved_only_if_it_could_hold_no_whole_bucket() {
        for (query, want) in [("a{*}.rollup(sum, 300)", (300, 600)), ("a{*}", (337, 637))] {
            let datadog = Some(api::Datadog { query: Some(query.into()), ..Default::default() });
            let gate = Gate { datadog, lookback: Some(Span::secs(300)), ..Gate::default() };
            let window = with_a_whole_bucket(&crate::analysis::probe(&gate, &Default::default(), Time(637_500)));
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
            read(columns(json!([number("a", json!([4.5, null]))]))).unwrap_err(),
            "the query gave 2 groups: remove its `by`"
        );
        let mut partial = columns(json!([number("a", json!([1]))]));
        partial["errors"] = "bad query".into();
        assert_eq!(read(partial).unwrap_err(), "Datadog says: bad query");
        assert!(read(json!({})).unwrap_err().contains("check the site"));
    }
}
