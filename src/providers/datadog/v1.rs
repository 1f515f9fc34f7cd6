//! Datadog's v1 API, which gives points. It is for the templates of Argo Rollouts and Flagger.

use reqwest::{Client, RequestBuilder, StatusCode};

use super::{NOT_DATADOG, accepted};
use crate::analysis::Window;
use crate::api::Gate;

/// The last buckets may be unfinished. With this many empty, the canary has stopped reporting.
const LATE_POINTS: usize = 3;

pub fn request(client: &Client, site: &str, query: &str, window: Window) -> RequestBuilder {
    let [from, to] = [window.start, window.end].map(|time| (time.0 / 1000).to_string());
    let pairs = [("query", query), ("from", &from), ("to", &to)];
    client.get(format!(
        "{site}/api/v1/query?{}",
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    ))
}

/// One point of the first series. A null is no data, where both other tools read 0.
pub fn parse(status: StatusCode, body: &[u8], gate: &Gate) -> Result<Option<f64>, String> {
    let reply = accepted(status, body)?;
    if reply["status"] != "ok" && !reply["series"].is_array() {
        return Err(NOT_DATADOG.into());
    }
    let points = reply["series"][0]["pointlist"].as_array().map_or(&[][..], Vec::as_slice);
    let [oldest, newest] = [points.first(), points.last()].map(|point| point?[1].as_f64());
    if gate.datadog.as_ref().is_none_or(|source| source.oldest_point != Some(true)) {
        return Ok(newest);
    }
    // The oldest may be from before the canary went wrong.
    let is_outside = |value: &f64| gate.min.is_some_and(|min| *value < min) || gate.max.is_some_and(|max| *value > max);
    let latest = points.iter().rev().take(LATE_POINTS).find_map(|point| point[1].as_f64());
    Ok(latest.filter(is_outside).or(latest.and(oldest)))
}
