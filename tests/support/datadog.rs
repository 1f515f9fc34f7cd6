//! Stands in for Datadog's scalar API. It refuses any request that the published models would.

use serde_json::{Value, json};

use super::server::{self, Reply, Request};

pub const API_KEY: &str = "made-up-api-key";
pub const APP_KEY: &str = "made-up-app-key";
const AGGREGATORS: [&str; 9] = ["avg", "min", "max", "sum", "last", "percentile", "mean", "l2norm", "area"];

/// The request's attributes, or the refusal.
pub fn check(request: &Request) -> Result<Value, Reply> {
    let header = |name: &str| request.headers.get(name).map_or("", String::as_str);
    if (header("dd-api-key"), header("dd-application-key")) != (API_KEY, APP_KEY) {
        return Err(Reply::new(403, json!({"errors": ["Forbidden"]})));
    }
    let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
    let attributes = &body["data"]["attributes"];
    let list = |name: &str| attributes[name].as_array().cloned().unwrap_or_default();
    let is_query = |query: &Value| {
        query["data_source"] == "metrics"
            && query["query"].is_string()
            && AGGREGATORS.iter().any(|known| query["aggregator"] == *known)
    };
    let in_milliseconds = |name: &str| {
        attributes[name]
            .as_i64()
            .filter(|time| (1_000_000_000_000..=jiff::Timestamp::now().as_millisecond()).contains(time))
    };
    let is_sound = request.path == "/api/v2/query/scalar"
        && header("content-type") == "application/json"
        && body["data"]["type"] == "scalar_request"
        && in_milliseconds("from")
            .zip(in_milliseconds("to"))
            .is_some_and(|(from, to)| from < to && from % 1000 == 0 && to % 1000 == 0)
        && list("queries").iter().all(is_query)
        && list("formulas")
            .iter()
            .map(|formula| &formula["formula"])
            .eq(list("queries").iter().map(|query| &query["name"]));
    if is_sound {
        Ok(attributes.clone())
    } else {
        Err(Reply::new(400, json!({"errors": ["the request is malformed"]})))
    }
}

/// A column for each query, with no value where `value` gives none.
pub fn answer(attributes: &Value, value: impl Fn(&str) -> Option<f64>) -> Reply {
    let column = |query: &Value| json!({"type": "number", "name": query["name"], "values": Vec::from_iter(value(query["query"].as_str().unwrap()))});
    let columns: Vec<Value> = attributes["queries"].as_array().unwrap().iter().map(column).collect();
    Reply::new(200, json!({"data": {"type": "scalar_response", "attributes": {"columns": columns}}}))
}

pub fn serve(value: fn(&str) -> Option<f64>) -> String {
    server::serve(move |request| check(request).map_or_else(|refusal| refusal, |attributes| answer(&attributes, value)))
}
