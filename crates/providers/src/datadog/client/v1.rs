//! Datadog's v1 API, which gives points. It is for the templates of Argo Rollouts and Flagger.

use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;

use super::{Error, accepted, endpoint};
use crate::client::Session;
use crate::{Gate, Window};
use haldane_base::{Span, Time};

/// Points arrive late. With this many empty, the canary has stopped reporting.
const LATE_POINTS: usize = 3;

/// The request for one query's points in a window.
pub(super) fn request(session: &Session, query: &str, window: Window) -> RequestBuilder {
    let [from, to] = [window.start, window.end].map(|time| (time.0 / 1000).to_string());
    let pairs = [("query", query), ("from", &from), ("to", &to)];
    let pairs = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    session.client.get(endpoint(session, &format!("/api/v1/query?{pairs}")))
}

/// Those whose bucket is over by `end`. A point bears its bucket's start.
fn finished_points(series: &Value, end: Time) -> &[Value] {
    let points = series["pointlist"].as_array().map_or(&[][..], Vec::as_slice);
    let start = |point: &Value| Time(point[0].as_f64().unwrap_or_default() as i64);
    let spacing = || points.last_chunk().map(|[earlier, later]| start(later) - start(earlier));
    let bucket = series["interval"].as_i64().map(Span::secs).or_else(spacing).unwrap_or_default();
    &points[..points.partition_point(|point| start(point) + bucket <= end)]
}

/// One point of the first series, in a window that ends at `end`. A null is no data, where both other tools read 0.
pub(super) fn parse(status: StatusCode, body: &[u8], gate: &Gate, end: Time) -> Result<Option<f64>, Error> {
    let reply = accepted(status, body)?;
    if reply["status"] != "ok" && !reply["series"].is_array() {
        return Err(Error::NotDatadog);
    }
    let points = finished_points(&reply["series"][0], end);
    let [oldest, newest] = [points.first(), points.last()].map(|point| point?[1].as_f64());
    if gate.datadog.as_ref().is_none_or(|source| source.oldest_point != Some(true)) {
        return Ok(newest);
    }
    // The oldest may be from before the canary went wrong.
    let is_outside = |value: &f64| gate.min.is_some_and(|min| *value < min) || gate.max.is_some_and(|max| *value > max);
    let latest = points.iter().rev().take(LATE_POINTS).find_map(|point| point[1].as_f64());
    Ok(latest.filter(is_outside).or(latest.and(oldest)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::datadog::Datadog;

    #[test]
    fn a_bucket_that_is_still_filling_is_not_judged() {
        let read = |interval: Option<u32>, oldest_point, end| {
            let series = json!({"interval": interval, "pointlist": [[0, 100], [20_000.0, 100], [40_000, 5]]});
            let datadog = Some(Datadog { oldest_point, ..Datadog::default() });
            let (body, gate) =
                (json!({"series": [series]}).to_string(), Gate { min: Some(50.0), datadog, ..Gate::default() });
            parse(StatusCode::OK, body.as_bytes(), &gate, Time(end)).unwrap()
        };
        for (interval, oldest_point) in [(Some(20), None), (None, None), (Some(20), Some(true))] {
            let values = [19_000, 41_000, 60_000].map(|end| read(interval, oldest_point, end));
            assert_eq!(values, [None, Some(100.0), Some(5.0)], "{interval:?} {oldest_point:?}");
        }
    }
}
