//! Knative Services, under Knative's real CRDs and with a stand-in for its controllers.

use serde_json::{Value, json};

use crate::support::knative::StandIn;
use crate::support::namespace::*;

fn service(image: &str, is_good: bool, spec: Value) -> Value {
    let metadata = json!({"labels": {"good": u8::from(is_good).to_string()}});
    let template = json!({"metadata": metadata, "spec": {"containers": [{"image": image}]}});
    let spec = merged(json!({"template": template}), spec);
    json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
}

/// Each entry of `spec.traffic`, such as `web-00001=100` or `tag:latest=0`.
fn traffic(lab: &Namespace) -> String {
    let entry = |entry: &Value| {
        let tag = entry["tag"].as_str().map(|tag| format!("{tag}:")).unwrap_or_default();
        format!("{tag}{}={}", entry["revisionName"].as_str().unwrap_or("latest"), entry["percent"])
    };
    Vec::from_iter(lab.get("ksvc web")["spec"]["traffic"].as_array().unwrap().iter().map(entry)).join(" ")
}

fn kept(lab: &Namespace) -> String {
    lab.kubectl(
        r"get revisions -o jsonpath={.items[?(@.metadata.annotations.serving\.knative\.dev/no-gc)].metadata.name}",
    )
    .ok()
}

fn adopted(name: &str) -> Option<(Namespace, StandIn)> {
    let mut lab = Namespace::new(name, &[]);
    install_crds(&lab, "platforms", "serving.knative.dev")?;
    let stand_in = StandIn::start(name);
    let target = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Service"});
    let change = json!({"targetRef": target, "progressDeadline": "20s", "phases": [{"percent": 10, "approval": true}]});
    lab.apply(&[service("a", true, json!({})), canary(by_label(), change)]).ok();
    lab.until_says("Healthy", "Ready", "web-v1 has all the traffic, as the Revision web-00001");
    Some((lab, stand_in))
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn revisions_are_pinned_by_name_promoted_rolled_back_and_handed_back() {
    let Some((mut lab, _stand_in)) = adopted("knative") else { return };
    assert_eq!((traffic(&lab), kept(&lab)), ("web-00001=100".into(), "web-00001".into()));
    let tag = json!([{"op": "add", "path": "/spec/traffic/-", "value": {"tag": "try", "latestRevision": true, "percent": 0}}]);
    lab.kubectl(&format!("patch ksvc web --type json -p {tag}")).ok();
    let floating = json!({"traffic": [{"latestRevision": true, "percent": 100}]});
    lab.apply(&[service("b", true, floating)]).says(1, "a Canary sets this Service's traffic");

    lab.apply(&[service("b", true, json!({}))]).ok();
    lab.until("AwaitingApproval", "ApprovalNeeded");
    assert_eq!(traffic(&lab), "web-00001=90 web-00002=10 try:latest=0");
    lab.haldane("status web").says(0, "canary web-v2 (Revision web-00002): 1 of 1 ready, 10% of traffic");

    // A third version inherits nothing, even with no controller.
    lab.controller = None;
    lab.apply(&[service("c", true, json!({}))]).ok();
    lab.kubectl("wait ksvc/web --for jsonpath={.status.latestCreatedRevisionName}=web-00003 --timeout 2m").ok();
    assert_eq!(traffic(&lab), "web-00001=90 web-00002=10 try:latest=0");
    lab.start_controller();
    lab.canaries.until(|it| it["status"]["reason"] == "ApprovalNeeded" && it["status"]["canary"]["revision"] == 3);
    lab.haldane("approve web").ok();
    lab.wait().says(0, "web-v3 has all the traffic");
    assert_eq!((traffic(&lab), kept(&lab)), ("web-00003=100 try:latest=0".into(), "web-00001 web-00003".into()));

    lab.apply(&[service("d", false, json!({}))]).ok();
    lab.wait().says(1, "web-v4 was rolled back");
    lab.haldane("rollback web").ok();
    lab.wait().says(1, "rolled back");
    assert_eq!(traffic(&lab), "web-00001=100 try:latest=0");

    lab.kubectl("delete hc web --timeout 2m").ok();
    assert_eq!((traffic(&lab), kept(&lab)), ("web-00001=100 try:latest=0".into(), String::new()));
    assert!(lab.event("HandedBack").contains("stays pinned to web-00001"));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_revision_that_cannot_start_gets_no_traffic_and_a_proven_one_is_unpinned_at_the_end() {
    let Some((mut lab, _stand_in)) = adopted("knative-unready") else { return };
    lab.haldane("doctor ksvc/web").says(0, "may scale to zero");
    lab.apply(&[service("missing", true, json!({}))]).ok();
    lab.wait().says(1, "the Revision web-00002 is not ready: ContainerMissing");
    assert_eq!(traffic(&lab), "web-00001=100");

    lab.apply(&[service("a", true, json!({}))]).ok();
    lab.wait().says(0, "web-v1 has all the traffic");
    lab.kubectl("annotate ksvc web serving.knative.dev/rollout-duration=60s").ok();
    lab.until_says("Invalid", "UnsupportedStrategy", "rollout-duration");
    lab.kubectl("delete hc web --timeout 2m").ok();
    assert_eq!(traffic(&lab), "latest=100");
}
