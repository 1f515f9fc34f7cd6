//! The proofs on the real cluster that take minutes each.

mod fleet;
#[path = "../support/mod.rs"]
mod support;

use serde_json::json;
use support::namespace::*;
use support::watch::Watch;

/// Each value that a Deployment's `replicas` has had.
fn steps(deployments: &Watch, name: &str) -> Vec<u64> {
    let states = deployments.objects().into_iter().filter(|deployment| deployment["metadata"]["name"] == name);
    let mut steps: Vec<u64> = states.map(|deployment| deployment["spec"]["replicas"].as_u64().unwrap()).collect();
    steps.dedup();
    steps
}

#[test]
#[ignore = "takes minutes on the lab cluster: run `make soak`"]
fn a_hundred_replicas_follow_the_table_forwards_and_backwards() {
    let mut lab = Namespace::new("hundred", &[]);
    let phases = json!({"phases": [{"percent": 25, "approval": true}, {"percent": 50, "approval": true}, {"percent": 100, "approval": true}]});
    lab.adopt(
        web(100, json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 5}}}})),
        canary(success_rate(), phases),
    );
    lab.assert_bounds(100, 100, 105);
    let (load, deployments) = (lab.load(50), Watch::start("hundred", "deployments"));
    deployments.ever(|deployment| deployment["metadata"]["name"] == "web-v1");

    lab.deploy("VERSION=2");
    lab.until("AwaitingApproval", "ApprovalNeeded");
    assert_eq!(steps(&deployments, "web-v2"), [0, 5, 10, 15, 20, 25]);
    assert_eq!(steps(&deployments, "web-v1"), [100, 95, 90, 85, 80, 75]);
    lab.haldane("abort web").ok();
    lab.wait().says(1, "RolledBack");
    assert_eq!(steps(&deployments, "web-v2")[5..], [25, 20, 15, 10, 5, 0]);
    lab.assert_bounds(100, 100, 105);

    lab.until("RolledBack", "Aborted");
    lab.haldane("retry web").ok();
    let mut analysed = Vec::new();
    for percent in [25, 50, 100] {
        lab.until_says("AwaitingApproval", "ApprovalNeeded", &format!("at {percent}%"));
        lab.assert_replicas(&[("web", 0), ("web-v1", 100 - percent), ("web-v3", percent)]);
        analysed = lab.pod_uids("haldane.dev/revision=3");
        lab.haldane("approve web").ok();
    }
    lab.wait().says(0, "web-v3 runs all 100 pods");
    assert_eq!(lab.pod_uids("app=web"), analysed);
    lab.assert_bounds(100, 100, 105);
    load.assert_none_lost();
}

#[test]
#[ignore = "takes minutes on the lab cluster: run `make soak`"]
fn a_healthy_service_at_one_request_a_second_is_promoted() {
    let http = json!({"interval": "5s", "passes": 4, "holdLimit": "1m", "metrics": null, "templates": [{"name": "http", "kind": "ClusterAnalysisTemplate"}]});
    let mut lab =
        Namespace::adopted("thin", 2, canary(json!({}), json!({"phases": [{"percent": 100}], "analysis": http})));
    let load = lab.load(1);
    lab.deploy("VERSION=2");
    lab.until_says("Progressing", "Analysing", "of 200 requests, about");
    lab.wait().says(0, "web-v2 runs all 2 pods");
    let (sent, failed) = load.stop();
    assert!(sent >= 200 && failed == 0, "{failed} of {sent} failed, and probes must not count as requests");
}
