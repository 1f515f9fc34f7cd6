//! What the benchmarks measure with. Requests are counted and timed in the API server's audit log.
#![allow(dead_code, reason = "each benchmark uses its own part")]

use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::time::Instant;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use crate::support::namespace::lab;

pub struct Call {
    pub at: Timestamp,
    pub verb: String,
    pub resource: String,
    pub name: String,
    pub is_refused: bool,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !["get", "list"].contains(&self.verb.as_str())
    }

    pub fn is_scale(&self) -> bool {
        self.verb == "patch" && ["deployments", "replicasets"].contains(&self.resource.as_str())
    }
}

/// A place in the audit log.
pub struct Audit(u64);

impl Audit {
    pub fn from_now() -> Self {
        Self(std::fs::metadata(lab("log/audit.json")).map_or(0, |log| log.len()))
    }

    /// The controller's requests since then, but for its watches and its Lease.
    pub fn calls(&self) -> Vec<Call> {
        self.calls_of("system:serviceaccount:default:haldane")
    }

    /// Kubernetes' own writes to ReplicaSets, and to the status of Deployments.
    pub fn calls_of_kubernetes(&self) -> Vec<Call> {
        self.calls_of("system:kube-controller-manager")
    }

    fn calls_of(&self, user: &str) -> Vec<Call> {
        let mut log = std::fs::File::open(lab("log/audit.json")).unwrap();
        log.seek(SeekFrom::Start(self.0)).unwrap();
        let call = |entry: Value| {
            let text = |pointer: &str| entry.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
            let (verb, mut resource, name) = (text("/verb"), text("/objectRef/resource"), text("/objectRef/name"));
            if resource == "deployments" && text("/objectRef/subresource") == "status" {
                resource += "/status";
            }
            let is_refused = entry["responseStatus"]["code"] == 422;
            Call { at: text("/stageTimestamp").parse().unwrap(), verb, resource, name, is_refused }
        };
        let entries = BufReader::new(log).lines().filter_map(|line| serde_json::from_str(&line.unwrap()).ok());
        entries
            .filter(|entry: &Value| entry["user"]["username"] == user)
            .map(call)
            .filter(|call| call.verb != "watch" && call.resource != "leases")
            .collect()
    }
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

pub fn show(what: &str, value: f64) {
    report(what, value, "", true);
}

pub fn report(what: &str, value: f64, target: &str, met: bool) -> bool {
    println!("{what:<66}{value:>9.2}   {target}{}", if met { "" } else { "   MISSED" });
    met
}

pub fn under(what: &str, value: f64, limit: f64) -> bool {
    report(what, value, &format!("under {limit:.1}"), value < limit)
}

pub fn none(what: &str, count: usize) -> bool {
    report(what, count as f64, "none", count == 0)
}

/// Times a write to a Deployment that starts no pod, in milliseconds.
pub async fn round_trip(deployments: &Api<Deployment>, name: &str) -> f64 {
    let patch = Patch::Merge(json!({"metadata": {"annotations": {"at": Timestamp::now().to_string()}}}));
    let began = Instant::now();
    deployments.patch(name, &PatchParams::default(), &patch).await.unwrap();
    began.elapsed().as_secs_f64() * 1000.0
}

pub fn anonymous_mib(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = |line: &str| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok();
    status.lines().find_map(kib).unwrap() / 1024.0
}

/// Of all its threads.
pub fn cpu_seconds(pid: u32) -> f64 {
    let nanos = |thread: std::io::Result<std::fs::DirEntry>| {
        std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    let total: f64 = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().filter_map(nanos).sum();
    assert!(total > 0.0, "this kernel keeps no schedstat");
    total / 1e9
}
