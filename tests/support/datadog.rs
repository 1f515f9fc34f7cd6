//! Stands in for Datadog's scalar and v1 APIs. It refuses any request that the published models would.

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
    if let Some(query) = request.path.strip_prefix("/api/v1/query?") {
        let fields: Value =
            url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name, Value::from(value))).collect();
        let seconds = |name: &str| {
            fields[name]
                .as_str()?
                .parse()
                .ok()
                .filter(|time| (1_000_000_000..=jiff::Timestamp::now().as_second()).contains(time))
        };
        let is_sound = request.method == "GET"
            && fields["query"].is_string()
            && seconds("from").is_some()
            && seconds("from") < seconds("to");
        return if is_sound {
            Ok(fields)
        } else {
            Err(Reply::new(400, json!({"errors": ["the request is malformed"]})))
        };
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
        && list("queries")
            .iter()
            .all(|query| attributes["formulas"].to_string().contains(query["name"].as_str().unwrap()));
    if is_sound {
        Ok(attributes.clone())
    } else {
        Err(Reply::new(400, json!({"errors": ["the request is malformed"]})))
    }
}

/// A v1 series with these points.
pub fn points(values: &[Value]) -> Reply {
    let points: Vec<Value> =
        values.iter().zip(0..).map(|(value, index)| json!([1_700_000_000_000_i64 + index * 10_000, value])).collect();
    Reply::new(
        200,
        json!({"status": "ok", "series": Vec::from_iter((!points.is_empty()).then(|| json!({"pointlist": points})))}),
    )
}

/// A column for each formula, with no value where `value` gives none. A formula that is a name stands for its query.
pub fn answer(attributes: &Value, value: impl Fn(&str) -> Option<f64>) -> Reply {
    if let Some(query) = attributes["query"].as_str() {
        return points(&Vec::from_iter(value(query).map(Value::from)));
    }
    let column = |formula: &Value| {
        let (name, queries) = (&formula["formula"], attributes["queries"].as_array().unwrap());
        let text = queries.iter().find(|query| query["name"] == *name).map_or(name, |query| &query["query"]);
        json!({"type": "number", "name": name, "values": Vec::from_iter(value(text.as_str().unwrap()))})
    };
    let columns: Vec<Value> = attributes["formulas"].as_array().unwrap().iter().map(column).collect();
    Reply::new(200, json!({"data": {"type": "scalar_response", "attributes": {"columns": columns}}}))
}

pub fn serve(value: fn(&str) -> Option<f64>) -> String {
    server::serve(move |request| check(request).map_or_else(|refusal| refusal, |attributes| answer(&attributes, value)))
}
