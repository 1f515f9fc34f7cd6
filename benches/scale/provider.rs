//! Answers the http template's queries in place of Prometheus, and notes when each reading came.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::extract::State;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

#[derive(Default)]
pub struct Provider {
    /// The workloads that answer only errors.
    pub broken: BTreeSet<String>,
    /// When each of them was first reported so.
    pub reported: BTreeMap<String, Timestamp>,
    /// Hears of each such report.
    pub listener: Option<futures::channel::mpsc::UnboundedSender<()>>,
    /// For each reading, the seconds from its window's start to its query's arrival.
    pub ages: Vec<f64>,
}

pub async fn start() -> (String, Arc<Mutex<Provider>>) {
    let (listener, provider) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = axum::Router::new().fallback(answer).with_state(Arc::clone(&provider));
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, provider)
}

async fn answer(State(provider): State<Arc<Mutex<Provider>>>, body: String) -> String {
    let form: BTreeMap<_, _> = url::form_urlencoded::parse(body.as_bytes()).collect();
    let (query, now, mut provider) = (&form["query"], Timestamp::now(), provider.lock());
    let between = |start, end| query.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let workload = between("pod=~\"", "-[");
    let value = if query.starts_with("max(") || query.starts_with("count by") || query.starts_with("sum by") {
        None
    } else if query.starts_with("histogram_quantile") {
        Some(0.05)
    } else if query.contains("code=~") {
        let window = between("}[", "ms]").parse::<f64>().unwrap() / 1000.0;
        if !workload.ends_with("-v1") {
            let end: f64 = form["time"].parse().unwrap();
            provider.ages.push(now.as_duration().as_secs_f64() - (end - window));
        }
        let is_broken = provider.broken.contains(workload);
        if is_broken && !provider.reported.contains_key(workload) {
            provider.reported.insert(workload.into(), now);
            provider.listener.iter().for_each(|listener| listener.unbounded_send(()).unwrap());
        }
        Some(if is_broken { 5000.0 } else { 0.0 })
    } else {
        Some(5000.0)
    };
    let result = Vec::from_iter(value.map(|value| json!({"metric": {}, "value": [1, value.to_string()]})));
    json!({"status": "success", "data": {"resultType": "vector", "result": result}}).to_string()
}
