//! `analysis.retrial` and `judge.by`, on real pods and a real Prometheus.

use std::process::Command;

use serde_json::json;

use crate::support::namespace::*;
use crate::support::run;

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_version_with_one_slow_pod_among_ten_is_promoted_and_the_pod_and_its_node_are_named() {
    let mut lab = Namespace::new("odd-pod", &[]);
    let histogram = r#"http_request_duration_seconds{namespace="{{ namespace }}",pod=~"{{ pods }}",path="/"}"#;
    let p99 = json!({"name": "p99", "prometheus": {"histogram": histogram}, "max": "1s", "minCount": 5});
    let mut spec = merged(held_at_half(), json!({"analysis": {"retrial": true, "interval": "2s"}}));
    let total = r#"sum(increase(http_requests_total{namespace="{{ namespace }}",pod=~"{{ pods }}",path="/"}[5s]))"#;
    let own_query = json!({"name": "own", "prometheus": {"bad": format!("0 * {total}"), "total": total}, "min": "99%", "minCount": 1});
    spec["analysis"]["metrics"] = json!([p99, success_rate(), own_query]);
    lab.adopt(self_loaded(10, 4), canary(p99, spec));
    lab.deploy_until_approval();

    let pod = lab.get("pods -l haldane.dev/revision=2")["items"][0].take();
    let [name, node, address] =
        ["/metadata/name", "/spec/nodeName", "/status/podIP"].map(|at| pod.pointer(at).unwrap().as_str().unwrap());
    run(Command::new("curl").args(["-fsS", &format!("http://{address}:8080/turn-slow")]), "").ok();
    let named = format!("the pod {name} on the node {node}");
    assert!(lab.event("PodSetAside").contains(&format!("That would roll back, but {named} had ")));
    lab.start_controller();
    lab.until_says("AwaitingApproval", "ApprovalNeeded", "the gate has passed");
    let status = lab.haldane("status web").ok().replace('\n', " ");
    assert!(status.contains(&format!("has set aside {named}")) && status.contains("bad requests left"), "{status}");

    run(Command::new("curl").args(["-fsS", &format!("http://{address}:8080/hide-metrics")]), "").ok();
    lab.until_says(
        "AwaitingApproval",
        "ApprovalNeeded",
        &format!("no series for 1 of the canary's 5 ready pods: {name}"),
    );
    lab.kubectl(&format!("delete pod {name} --wait=false")).ok();
    lab.canaries.until(|canary| canary["status"]["metrics"][0]["retrial"]["podAside"]["gone"] == true);
    lab.haldane("approve web").ok();
    lab.wait().says(0, "web-v2 runs all 10 pods");
    lab.haldane("history web --report 2").says(0, &format!("{named} (now gone) is set aside, since it had"));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_version_that_fails_a_rare_route_is_rolled_back_with_the_route_named() {
    let mut lab = Namespace::new("rare-route", &[]);
    let counter = r#"http_requests_total{namespace="{{ namespace }}",pod=~"{{ pods }}",path=~"/|/checkout"}"#;
    // The route's failures are within the bound, and within the floor for the canary as a whole.
    let change = json!({"prometheus": {"counter": counter}, "min": "90%", "judge": {"by": "path", "floor": "5%"}});
    let spec = json!({"phases": [{"percent": 25}], "analysis": {"interval": "3s", "passes": 6, "retrial": true}});
    let [mut deployment, service] = self_loaded(4, 25);
    let env = deployment.pointer_mut("/spec/template/spec/containers/0/env").unwrap().as_array_mut().unwrap();
    env.push(json!({"name": "CHECKOUT", "value": "works"}));
    lab.adopt([deployment, service], canary(merged(success_rate(), change), spec));
    lab.deploy("CHECKOUT=broken");
    lab.until_says("Holding", "Suspicious", "the judge suspects the route /checkout");
    lab.wait().says(1, "the judge finds it worse on the route /checkout: 100% of ");
    assert!(lab.event("FreshStart").contains("The phase gets a fresh start"));
    assert!(lab.canaries.objects().iter().all(|canary| canary["status"]["phase"] != 2));
}
