//! Measures the release build on the lab cluster, and fails if it misses a target.
//! Requests are counted and timed in the API server's audit log.

#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use support::namespace::*;
use support::server::{Reply, serve};

const REACTIONS: usize = 15;
const IDLE: Duration = Duration::from_secs(60);

struct Call {
    at: Timestamp,
    verb: String,
    resource: String,
}

/// The controller's requests since `since`, but for its watches.
fn calls(since: Timestamp) -> Vec<Call> {
    let log = std::fs::read_to_string(lab("log/audit.json")).unwrap();
    let call = |entry: Value| {
        let text = |pointer: &str| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        Call {
            at: text("/stageTimestamp").parse().unwrap(),
            verb: text("/verb"),
            resource: text("/objectRef/resource"),
        }
    };
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .map(call)
        .filter(|call| call.at > since && call.verb != "watch")
        .collect()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn report(what: &str, value: f64, target: &str, met: bool) -> bool {
    println!("{what:<58}{value:>8.2}   {target}{}", if met { "" } else { "   MISSED" });
    met
}

/// Times writes to a Deployment that starts no pod, on a connection that is already open.
fn round_trips(namespace: &str, count: usize) -> Vec<f64> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let deployments = Api::<Deployment>::namespaced(kube::Client::try_default().await.unwrap(), namespace);
        let mut times = Vec::new();
        for _ in 0..=count {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let patch = Patch::Merge(json!({"metadata": {"annotations": {"at": Timestamp::now().to_string()}}}));
            let began = Instant::now();
            deployments.patch("yardstick", &PatchParams::default(), &patch).await.unwrap();
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        times.split_off(1)
    })
}

/// From the reply that breaches to the end of the first write that scales.
fn reaction() -> bool {
    let (armed, breached_at) = (Arc::new(Mutex::new(false)), Arc::new(Mutex::new(None)));
    let (is_armed, stamp) = (armed.clone(), breached_at.clone());
    let provider = serve(move |_| {
        let breach = *is_armed.lock().unwrap();
        if breach {
            stamp.lock().unwrap().get_or_insert_with(Timestamp::now);
        }
        Reply::vector(&[if breach { "0" } else { "1" }])
    });
    let mut lab = Namespace::new("reaction", &["--allow-address", &provider]);
    let metric = merged(passing(), json!({"breachLimit": 1, "prometheus": {"address": provider}}));
    lab.adopt(web(2, json!({})), canary(metric, held_at_half()));
    lab.apply(&[web(0, json!({"metadata": {"name": "yardstick"}}))[0].clone()]).ok();

    let (mut reactions, mut trips) = (Vec::new(), Vec::new());
    for version in 0..REACTIONS {
        lab.deploy(&format!("VERSION={version}"));
        lab.until("AwaitingApproval", "ApprovalNeeded");
        // The two cores are the cluster's too, so both figures are taken once the old pod has gone.
        std::thread::sleep(Duration::from_secs(3));
        trips.extend(round_trips("reaction", 5));
        *armed.lock().unwrap() = true;
        lab.until("RolledBack", "BreachLimit");
        *armed.lock().unwrap() = false;
        let at = breached_at.lock().unwrap().take().unwrap();
        let scaled = calls(at).into_iter().find(|call| call.verb == "patch" && call.resource == "deployments").unwrap();
        reactions.push(scaled.at.duration_since(at).as_secs_f64() * 1000.0);
    }
    let (reaction, trip) = (median(reactions), median(trips));
    report("One API write's round trip, ms (median)", trip, "", true);
    report("Deciding reading to first scale write done, ms (median)", reaction, "", true);
    report("The same, in round trips", reaction / trip, "at most 3", reaction <= 3.0 * trip)
}

fn writes() -> bool {
    let mut lab = Namespace::new("writes", &[]);
    // Five phases of two passes are ten readings.
    let phases = json!({"phases": [{"percent": 10}, {"percent": 30}, {"percent": 50}, {"percent": 80}], "analysis": {"interval": "2s"}});
    lab.adopt(web(20, json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2}}}})), canary(passing(), phases));
    lab.canaries.until(|canary| canary["status"]["conditions"][3]["status"] == "True");
    let began = Timestamp::now();
    lab.deploy("VERSION=2");
    lab.wait().ok();
    lab.kubectl("wait analysisrun/web-v2 --for jsonpath={.status.outcome}=Promoted").ok();
    let mut written: Vec<String> = calls(began)
        .into_iter()
        .filter(|call| !["get", "list"].contains(&call.verb.as_str()))
        .map(|call| call.resource)
        .collect();
    written.sort();
    let readings = lab.get("analysisrun web-v2")["status"]["readings"].as_array().unwrap().len();
    let met = report(
        &format!("Writes for a good release of 20 pods, with {readings} readings"),
        written.len() as f64,
        "at most 100",
        written.len() <= 100,
    );
    println!(
        "  {}",
        written
            .chunk_by(|a, b| a == b)
            .map(|same| format!("{} {}", same.len(), same[0]))
            .collect::<Vec<_>>()
            .join(", ")
    );
    met
}

fn idle() -> bool {
    let lab = Namespace::new("idle", &[]);
    let http = json!({"metrics": null, "templates": [{"name": "http", "kind": "ClusterAnalysisTemplate"}]});
    for name in (0..10).map(|index| format!("web{index}")) {
        let labels = json!({"app": name});
        let [deployment, _] = web(
            1,
            json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}),
        );
        let canary = canary(json!({}), json!({"targetRef": {"name": name}, "analysis": http}));
        lab.apply(&[deployment, merged(canary, json!({"metadata": {"name": name}}))]).ok();
    }
    lab.kubectl("wait hc --all --for condition=Ready --timeout 5m").ok();
    std::thread::sleep(Duration::from_secs(10));
    let began = Timestamp::now();
    std::thread::sleep(IDLE);
    let requests = calls(began).len();
    let status = std::fs::read_to_string(format!("/proc/{}/status", lab.controller.as_ref().unwrap().0.id())).unwrap();
    let anonymous = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok())
        .unwrap()
        / 1024.0;
    report("API requests in an idle minute, with ten canaries", requests as f64, "none", requests == 0)
        & report("Anonymous memory with ten canaries, MiB", anonymous, "under 6", anonymous < 6.0)
}

fn main() -> std::process::ExitCode {
    u8::from(!(reaction() & writes() & idle())).into()
}
