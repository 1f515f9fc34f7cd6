//! Datadog's v2 scalar API. Its rate limit is the whole organisation's, so one request serves a
//! reading, both sides and all, and none is sent while the limit is spent.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::http::refusal;
use super::{Credentials, Session};
use crate::analysis::{Answers, Queries, Window};
use crate::api::{Aggregator, Gate, Span, Time};

/// Datadog's own operator, and Flagger, name the keys otherwise. Their Secrets work as they are.
const API_KEY: [&str; 3] = ["api-key", "api_key", "datadog_api_key"];
const APP_KEY: [&str; 3] = ["app-key", "app_key", "datadog_application_key"];
const DEFAULT_RESET: Span = Span::secs(60);
const LONGEST_RESET: Span = Span::secs(3600);

#[derive(Default)]
pub struct Datadog {
    /// When each organisation's rate limit resets.
    spent_until: Mutex<BTreeMap<(String, [u8; 32]), Time>>,
}

impl Datadog {
    /// Gives the answers of each side.
    pub async fn read(
        &self,
        mut session: Session<'_>,
        keys: &Credentials,
        gate: &Gate,
        window: Window,
        sides: &[Queries],
    ) -> Result<Vec<Answers>, String> {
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

        let url = format!("{}/api/v2/query/scalar", session.url.as_str().trim_end_matches('/'));
        let request =
            session.client.post(url).headers(session.headers.clone()).header("content-type", "application/json");
        let answer = session.send(async { request.body(body(gate, window, sides).to_string()).send().await }).await?;
        if answer.status == StatusCode::TOO_MANY_REQUESTS {
            let reset =
                answer.headers.get("x-ratelimit-reset").and_then(|seconds| seconds.to_str().ok()?.trim().parse().ok());
            let until = Time::now() + reset.map_or(DEFAULT_RESET, Span::secs).clamp(Span::ZERO, LONGEST_RESET);
            self.spent_until.lock().insert(organisation, until);
            return Err(waiting(until));
        }
        parse(answer.status, &answer.body, sides.len()).map_err(|error| session.quote(&error))
    }
}

/// The names of each side's value and total, the canary's first.
const NAMES: [[&str; 2]; 2] = [["a", "b"], ["c", "d"]];

fn body(gate: &Gate, window: Window, sides: &[Queries]) -> Value {
    let chosen =
        gate.datadog.as_ref().and_then(|source| source.aggregator).or(gate.is_share().then_some(Aggregator::Sum));
    let query = |name, query: &str, aggregator| json!({"data_source": "metrics", "name": name, "query": query, "aggregator": aggregator});
    let mut queries = Vec::new();
    for (Queries { value, total, .. }, [value_name, total_name]) in sides.iter().zip(NAMES) {
        queries.push(query(value_name, value, chosen.unwrap_or_else(|| Aggregator::suited_to(value))));
        queries.extend(total.as_ref().map(|total| query(total_name, total, Aggregator::Sum)));
    }
    let formulas: Vec<Value> = queries.iter().map(|query| json!({"formula": query["name"]})).collect();
    json!({"data": {"type": "scalar_request", "attributes": {"from": window.start.0, "to": window.end.0, "queries": queries, "formulas": formulas}}})
}

fn parse(status: StatusCode, body: &[u8], sides: usize) -> Result<Vec<Answers>, String> {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    // A 200 may hold an error too, as one string where the others have a list.
    let said = reply["errors"].as_str().or(reply["errors"][0].as_str()).filter(|said| !said.is_empty());
    let columns = match (said, reply["data"]["attributes"]["columns"].as_array()) {
        (Some(said), _) if status.is_success() => return Err(format!("Datadog says: {said}")),
        (Some(said), _) => return Err(format!("{} ({said})", refusal(status))),
        _ if !status.is_success() => return Err(refusal(status)),
        (None, None) => return Err("the reply is not Datadog's: check the site".into()),
        (None, Some(columns)) => columns,
    };
    let number = |name: &str| {
        let column = columns.iter().find(|column| column["type"] == "number" && column["name"] == name);
        match column.and_then(|column| column["values"].as_array()).map_or(&[][..], Vec::as_slice) {
            [] | [Value::Null] => Ok(None),
            [value] => value.as_f64().map(Some).ok_or("the reply holds something other than a number".to_owned()),
            many => Err(format!("the query gave {} groups: remove its `by`", many.len())),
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
