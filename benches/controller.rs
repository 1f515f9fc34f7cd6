//! Measures the release build with real pods on the lab cluster, and fails if it misses a target.

mod measure;
#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use measure::*;
use serde_json::json;
use support::namespace::*;
use support::server::{Reply, serve};

const REACTIONS: usize = 15;
const UNDOS: usize = 3;
const IDLE: Duration = Duration::from_secs(60);

fn namespace(part: &str, mode: &str) -> String {
    format!("{part}-{}", mode.to_lowercase())
}

/// On a connection that is already open.
fn round_trips(namespace: &str, count: usize) -> Vec<f64> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let deployments = kube::Api::namespaced(kube::Client::try_default().await.unwrap(), namespace);
        let mut times = Vec::new();
        for _ in 0..=count {
            tokio::time::sleep(Duration::from_millis(100)).await;
            times.push(round_trip(&deployments, "yardstick").await);
        }
        times.split_off(1)
    })
}

/// A provider whose readings pass until it is armed.
struct Tripwire {
    address: String,
    /// Whether it is armed, and when it first breached since.
    state: Arc<Mutex<(bool, Option<Timestamp>)>>,
}

impl Tripwire {
    fn start() -> Self {
        let state = Arc::new(Mutex::new((false, None)));
        let shared = state.clone();
        let address = serve(move |_| {
            let (is_armed, breached_at) = &mut *shared.lock().unwrap();
            if *is_armed {
                breached_at.get_or_insert_with(Timestamp::now);
            }
            Reply::vector(&[if *is_armed { "0" } else { "1" }])
        });
        Self { address, state }
    }

    fn metric(&self) -> serde_json::Value {
        merged(passing(), json!({"breachLimit": 1, "prometheus": {"address": self.address}}))
    }

    /// Has the running release rolled back, and gives the time of the reply that did it.
    fn trip(&self, lab: &mut Namespace) -> Timestamp {
        self.state.lock().unwrap().0 = true;
        lab.until("RolledBack", "BreachLimit");
        std::mem::take(&mut *self.state.lock().unwrap()).1.unwrap()
    }
}

/// From the reply that breaches to the end of the first write that scales.
fn reaction(mode: &str) -> bool {
    let provider = Tripwire::start();
    let mut lab = Namespace::new(&namespace("reaction", mode), &["--allow-address", &provider.address]);
    lab.adopt(web(2, json!({})), canary(provider.metric(), merged(held_at_half(), json!({"mode": mode}))));
    lab.apply(&[web(0, json!({"metadata": {"name": "yardstick"}}))[0].clone()]).ok();

    let (mut reactions, mut trips) = (Vec::new(), Vec::new());
    for version in 0..REACTIONS {
        lab.deploy(&format!("VERSION={version}"));
        lab.until("AwaitingApproval", "ApprovalNeeded");
        // The two cores are the cluster's too, so both figures are taken once the old pod has gone.
        std::thread::sleep(Duration::from_secs(3));
        trips.extend(round_trips(&lab.name, 5));
        let audit = Audit::from_now();
        let at = provider.trip(&mut lab);
        let scaled = audit.calls().into_iter().find(Call::is_scale).unwrap();
        reactions.push(scaled.at.duration_since(at).as_secs_f64() * 1000.0);
    }
    let (reaction, trip) = (quantile(reactions, 0.5), quantile(trips, 0.5));
    show("One API write's round trip, ms (median)", trip);
    show("Deciding reading to first scale write done, ms (median)", reaction);
    report("The same, in round trips", reaction / trip, "at most 3", reaction <= 3.0 * trip)
}

/// From the reply that breaches to the write that takes the canary's last pod, at half of 20 pods that take 5 s to turn ready.
fn undo(mode: &str) -> bool {
    let provider = Tripwire::start();
    let mut lab = Namespace::new(&namespace("undo", mode), &["--allow-address", &provider.address]);
    let mut objects = web(5, json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2}}}}));
    objects[0]["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["initialDelaySeconds"] = 5.into();
    lab.run_plain(objects);
    let mut seconds_to_grow_to = |pods: usize| {
        let scaled_at = Timestamp::now();
        lab.kubectl(&format!("scale deployment/web --replicas {pods}")).ok();
        lab.pods.censuses_until(pods);
        Timestamp::now().duration_since(scaled_at).as_secs_f64()
    };
    let one_start = quantile((6..=10).map(&mut seconds_to_grow_to).collect(), 0.5);
    let ten_starts = seconds_to_grow_to(20);
    lab.apply(&[canary(provider.metric(), merged(held_at_half(), json!({"mode": mode, "rollbackSurge": "100%"})))])
        .ok();
    lab.wait().ok();

    let seconds_to_undo = |version| {
        lab.deploy(&format!("VERSION={version}"));
        lab.until("AwaitingApproval", "ApprovalNeeded");
        // The old pods take the cluster's two cores until they have gone.
        std::thread::sleep(Duration::from_secs(5));
        let audit = Audit::from_now();
        let breached_at = provider.trip(&mut lab);
        let last = audit.calls().into_iter().rfind(Call::is_scale).unwrap();
        last.at.duration_since(breached_at).as_secs_f64()
    };
    let undo = quantile((0..UNDOS).map(seconds_to_undo).collect(), 0.5);
    show("One pod's start, s (median)", one_start);
    show("Ten pods' start at once, with no Canary, s", ten_starts);
    show("Deciding reading to the canary's last pod being stopped, s (median)", undo);
    report("The same, in pod starts", undo / one_start, "at most 1.5", undo <= 1.5 * one_start)
}

fn writes(mode: &str) -> bool {
    let mut lab = Namespace::new(&namespace("writes", mode), &[]);
    // Five phases of two passes are ten readings.
    let phases = json!({"mode": mode, "phases": [{"percent": 10}, {"percent": 30}, {"percent": 50}, {"percent": 80}], "analysis": {"interval": "2s"}});
    lab.adopt(web(20, json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2}}}})), canary(passing(), phases));
    lab.canaries.until(|canary| canary["status"]["conditions"][3]["status"] == "True");
    let audit = Audit::from_now();
    lab.deploy("VERSION=2");
    lab.wait().ok();
    lab.kubectl("wait analysisrun/web-v2 --for jsonpath={.status.outcome}=Promoted").ok();
    let (written, read): (Vec<Call>, Vec<Call>) = audit.calls().into_iter().partition(Call::is_write);
    show("Reads for a good release of 20 pods", read.len() as f64);
    let mut written: Vec<String> = written.into_iter().map(|call| call.resource).collect();
    written.sort();
    let readings = lab.get("analysisrun web-v2")["status"]["readings"].as_array().unwrap().len();
    let met = report(
        &format!("Writes for a good release of 20 pods, with {readings} readings"),
        written.len() as f64,
        "at most 50",
        written.len() <= 50,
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

fn idle(mode: &str) -> bool {
    let lab = Namespace::new(&namespace("idle", mode), &[]);
    let http = json!({"metrics": null, "templates": [{"name": "http", "kind": "ClusterAnalysisTemplate"}]});
    for name in (0..10).map(|index| format!("web{index}")) {
        let labels = json!({"app": name});
        let [deployment, _] = web(
            1,
            json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}),
        );
        let canary = canary(json!({}), json!({"mode": mode, "targetRef": {"name": name}, "analysis": http}));
        lab.apply(&[deployment, merged(canary, json!({"metadata": {"name": name}}))]).ok();
    }
    lab.kubectl("wait hc --all --for condition=Ready --timeout 5m").ok();
    std::thread::sleep(Duration::from_secs(10));
    let audit = Audit::from_now();
    std::thread::sleep(IDLE);
    let memory = anonymous_mib(lab.controller.as_ref().unwrap().0.id());
    none("API requests in an idle minute, with ten canaries", audit.calls().len())
        & under("Anonymous memory with ten canaries, MiB", memory, 4.0)
}

/// Kubernetes wants to go on at every gate and after a rollback, with room to surge or without. It must back off.
fn refusals() -> bool {
    let lab = Namespace::new("refusals", &[]);
    let cases = [
        ("held", 1, "vector(1)"),
        ("held-tight", 0, "vector(1)"),
        ("rejected", 1, "vector(0)"),
        ("rejected-tight", 0, "vector(0)"),
    ];
    for (name, surge, query) in cases {
        let labels = json!({"app": name});
        let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": 1 - surge}});
        let spec = json!({"strategy": strategy, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        let [deployment, _] = web(2, json!({"metadata": {"name": name}, "spec": spec}));
        let canary =
            canary(constant(query), merged(held_at_half(), json!({"mode": "InPlace", "targetRef": {"name": name}})));
        lab.apply(&[deployment, merged(canary, json!({"metadata": {"name": name}}))]).ok();
    }
    lab.kubectl("wait hc --all --for condition=Ready --timeout 5m").ok();
    let release = Audit::from_now();
    lab.kubectl("set env deployments --all VERSION=2").ok();
    lab.kubectl("wait hc/held hc/held-tight --for jsonpath={.status.state}=AwaitingApproval --timeout 5m").ok();
    lab.kubectl("wait hc/rejected hc/rejected-tight --for jsonpath={.status.state}=RolledBack --timeout 5m").ok();
    std::thread::sleep(Duration::from_secs(10));
    let at_first = release.calls_of_kubernetes().iter().filter(|call| call.is_refused).count();
    assert!(at_first > 0, "the audit log shows no refusal at all");
    show("Kubernetes' refused writes in four releases' first steps", at_first as f64);
    let audit = Audit::from_now();
    std::thread::sleep(IDLE);
    let (theirs, ours) = (audit.calls_of_kubernetes(), audit.calls());
    let refused = theirs.iter().filter(|call| call.is_refused).count();
    let statuses = theirs.iter().chain(&ours).filter(|call| call.resource == "deployments/status").count();
    report("Kubernetes' refused writes in a minute, for four Deployments", refused as f64, "at most 16", refused <= 16)
        & none("Writes to their status in that minute, by anyone", statuses)
}

fn main() -> std::process::ExitCode {
    let in_mode = |mode: &str| {
        println!("With mode: {mode}");
        reaction(mode) & undo(mode) & writes(mode) & idle(mode)
    };
    u8::from(!(in_mode("Numbered") & in_mode("InPlace") & refusals())).into()
}
