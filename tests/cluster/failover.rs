//! Two replicas share a Lease. Each fault strikes two good releases and then a bad one, between a write
//! and its reply, and must change neither the bounds nor the outcome.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::proxy::{Fault, Held, Proxy};
use crate::support::{HALDANE, Process, run};

struct Pair {
    lab: Namespace,
    proxy: Arc<Proxy>,
    url: String,
    lease_duration: &'static str,
    replicas: BTreeMap<String, Process>,
    started: usize,
}

impl Pair {
    fn new(name: &str, lease_duration: &'static str) -> Self {
        let ((proxy, url), lab) = (Proxy::start(), Namespace::without_controller(name));
        let mut pair = Self { lab, proxy, url, lease_duration, replicas: BTreeMap::new(), started: 0 };
        (0..2).for_each(|_| pair.start_replica());
        let fourth_is_bad = constant("vector({{ revision }} != bool 4)");
        pair.lab.adopt(web(3, json!({})), canary(fourth_is_bad, json!({})));
        pair
    }

    fn start_replica(&mut self) {
        self.started += 1;
        let (name, url) = (format!("replica{}", self.started), &self.url);
        let cluster = json!({"name": "c", "cluster": {"server": format!("{url}/{name}")}});
        let config = json!({"current-context": "c", "clusters": [cluster], "contexts": [{"name": "c", "context": {"cluster": "c"}}]});
        let path = lab(&format!("{}-{name}.kubeconfig", self.lab.name));
        std::fs::write(&path, config.to_string()).unwrap();
        let mut command = self.lab.controller_command(&format!("{url}/prometheus"));
        command.args(["--lease", &self.lab.name, "--lease-duration", self.lease_duration]);
        self.replicas
            .insert(name.clone(), Process(command.env("KUBECONFIG", path).env("POD_NAME", name).spawn().unwrap()));
    }

    fn leader(&self) -> String {
        self.lab.get(&format!("lease {} -n default", self.lab.name))["spec"]["holderIdentity"].as_str().unwrap().into()
    }

    /// `fault` has the reply to the write, and whatever it gives runs once the release has ended.
    fn survives<After: FnOnce(&mut Self)>(
        mut self,
        strikes_bad: fn(&Value) -> bool,
        fault: impl Fn(&mut Self, Held) -> After,
    ) {
        let releases = [
            (second_batch as fn(&Value) -> bool, 0, "web-v2 runs all 3 pods", "web-v2"),
            (advance, 0, "web-v3 runs all 3 pods", "web-v3"),
            (strikes_bad, 1, "web-v4 was rolled back: constant is 0, below 1", "web-v3"),
        ];
        for (version, (moment, exit, outcome, stable)) in releases.into_iter().enumerate() {
            let held = self.proxy.hold(moment, || self.lab.deploy(&format!("VERSION={version}")));
            let after = fault(&mut self, held);
            self.lab.wait().says(exit, outcome);
            after(&mut self);
            self.lab.assert_replicas(&[("web", 0), (stable, 3)]);
            self.lab.assert_bounds(3, 3, 4);
        }
        let bad = self.lab.canaries.objects().into_iter().filter(|canary| canary["status"]["canary"]["revision"] == 4);
        let mut breaches: Vec<Value> =
            bad.map(|canary| canary["status"]["metrics"][0]["phaseBreaches"].clone()).collect();
        breaches.dedup();
        assert_eq!(breaches, [0, 1, 2, 3]);
    }
}

/// The scale of a batch that the Canary's status need not have yet.
fn second_batch(stored: &Value) -> bool {
    stored["kind"] == "Deployment" && stored["metadata"]["name"] == "web-v2" && stored["spec"]["replicas"] == 2
}

/// A decision whose scale has not been made yet.
fn advance(stored: &Value) -> bool {
    status_has(stored, "phase", 2)
}

fn rollback(stored: &Value) -> bool {
    status_has(stored, "state", "RollingBack")
}

fn status_has(stored: &Value, field: &str, value: impl Into<Value>) -> bool {
    stored["kind"] == "Canary" && stored["status"][field] == value.into()
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_leader_is_killed() {
    Pair::new("kill-leader", "6s").survives(rollback, |pair, _held| {
        let dead = pair.leader();
        pair.replicas.remove(&dead);
        pair.start_replica();
        move |pair: &mut Pair| assert_ne!(pair.leader(), dead)
    });
}

/// The Lease would outlast the test, so only a hand-over lets the releases go on.
#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn sigterm_hands_over() {
    Pair::new("term-leader", "1h").survives(rollback, |pair, held| {
        let mut leaving = pair.replicas.remove(&pair.leader()).unwrap();
        leaving.signal("TERM");
        drop(held);
        assert_eq!(leaving.0.wait().unwrap().code(), Some(0));
        Pair::start_replica
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_leader_that_is_frozen_and_thawed_writes_nothing() {
    Pair::new("freeze-leader", "6s").survives(rollback, |pair, _held| {
        let frozen = pair.leader();
        pair.replicas[&frozen].signal("STOP");
        move |pair: &mut Pair| {
            let from = pair.proxy.count();
            pair.replicas[&frozen].signal("CONT");
            let stands_by = pair.proxy.calls_until(from, |call| {
                call.by == frozen && call.is_about_lease() && call.path.contains("watch=true")
            });
            let stale: Vec<_> =
                stands_by.iter().filter(|call| call.by == frozen && call.method != Method::GET).collect();
            assert!(stale.is_empty(), "{stale:?}");
            assert_ne!(pair.leader(), frozen);
        }
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_watches_expire() {
    Pair::new("expire", "15s").survives(rollback, |pair, _held| {
        let from = pair.proxy.count();
        pair.proxy.expire_watches();
        move |pair: &mut Pair| drop(pair.proxy.calls_until(from, |call| call.path.contains("/deployments?&limit=")))
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn writes_are_throttled_fail_and_lose_their_replies() {
    Pair::new("throttle", "15s").survives(rollback, |pair, _held| {
        let faults = [
            Fault::Refuse(StatusCode::TOO_MANY_REQUESTS),
            Fault::LoseReply,
            Fault::Refuse(StatusCode::INTERNAL_SERVER_ERROR),
        ];
        pair.proxy.faults.lock().unwrap().extend(faults.repeat(5));
        |pair: &mut Pair| assert_eq!(pair.proxy.faults.lock().unwrap().len(), 0)
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn prometheus_hangs() {
    let first_breach = |stored: &Value| status_has(stored, "reason", "Breach");
    Pair::new("hang", "15s").survives(first_breach, |pair, held| {
        pair.proxy.prometheus_hangs.send_replace(true);
        let revision = pair.lab.get("hc web")["status"]["canary"]["revision"].clone();
        drop(held);
        let waited = pair.lab.canaries.until(|canary| {
            canary["status"]["canary"]["revision"] == revision && canary["status"]["metrics"][0]["verdict"] == "Error"
        });
        assert!(waited["status"]["metrics"][0]["message"].as_str().unwrap().contains("no answer within 10s"));
        // Only the third revision is struck after its advance.
        assert_eq!(waited["status"]["phase"], if revision == 3 { 2 } else { 1 });
        pair.proxy.prometheus_hangs.send_replace(false);
        |_: &mut Pair| {}
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_decision_whose_reply_is_lost_is_still_told() {
    let mut pair = Pair::new("lost-reply", "15s");
    pair.proxy.hold(|stored| status_has(stored, "reason", "Promoting"), || pair.lab.deploy("VERSION=2")).lose();
    assert!(pair.lab.event("Promoted").starts_with("web-v2 is promoted"));
    pair.lab.until("Healthy", "Ready");
}

/// A namespace takes its RoleBinding with it when it is deleted.
#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_namespace_that_is_refused_stops_no_other_and_a_replica_with_none_is_never_ready() {
    let mut lab = Namespace::without_controller("partly");
    lab.kubectl("create serviceaccount local").ok();
    lab.kubectl("create rolebinding local --clusterrole haldane-controller --serviceaccount partly:local").ok();
    lab.kubectl("create clusterrole partly --verb list,watch --resource namespaces,hcat,freezes").ok();
    lab.kubectl("create clusterrolebinding partly --clusterrole partly --serviceaccount partly:local").ok();
    lab.flags = vec!["--watch-namespace=gone".into(), format!("--kubeconfig={}", lab.kubeconfig_of("local"))];
    let refused = format!("controller -n gone --lease partly {}", lab.flags[1]);
    run(Command::new(HALDANE).args(refused.split(' ')), "").says(4, "cannot list canaries");
    lab.start_controller();
    lab.adopt(web(1, json!({})), canary(passing(), json!({})));
}
