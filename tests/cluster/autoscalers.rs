//! The real HorizontalPodAutoscaler controller, and real evictions.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::metrics_api::{TARGET_KIB, set_load};
use crate::support::namespace::*;
use crate::support::run;

fn autoscaler(target: Value, min: u32, max: u32) -> Value {
    let aim = json!({"name": "memory", "target": {"type": "AverageValue", "averageValue": format!("{TARGET_KIB}Ki")}});
    let spec = json!({
        "scaleTargetRef": target, "minReplicas": min, "maxReplicas": max,
        "metrics": [{"type": "Resource", "resource": aim}],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
    });
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec})
}

pub fn of_deployment(min: u32, max: u32) -> Value {
    autoscaler(json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}), min, max)
}

/// It fails on a conflict with another field manager.
#[track_caller]
fn apply_as_helm(lab: &Namespace, object: &Value) {
    let arguments = ["apply", "--server-side", "--field-manager", "helm", "-f", "-", "-n", &lab.name];
    run(Command::new("kubectl").args(arguments), &object.to_string()).ok();
}

#[track_caller]
fn until_range(lab: &Namespace, name: &str, min: u32, max: u32) {
    lab.kubectl(&format!("wait hpa/{name} --for create --timeout 2m")).ok();
    for (field, value) in [("min", min), ("max", max)] {
        lab.kubectl(&format!("wait hpa/{name} --for jsonpath={{.spec.{field}Replicas}}={value} --timeout 2m")).ok();
    }
}

#[track_caller]
fn until_pods(lab: &mut Namespace, reason: &str, stable: u32, new: Option<u32>) {
    lab.canaries.until(|canary| {
        let status = &canary["status"];
        status["reason"] == reason && status["stable"]["ready"] == stable && status["canary"]["ready"] == json!(new)
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn an_autoscaler_is_shared_out_followed_and_given_back() {
    set_load("shared", 2);
    let mut lab = Namespace::new("shared", &[]);
    lab.run_plain(web(2, json!({})));
    apply_as_helm(&lab, &of_deployment(2, 4));
    lab.kubectl("wait hpa/web --for condition=ScalingActive --timeout 2m").ok();
    lab.apply(&[canary(passing(), held_at_half())]).ok();
    lab.wait().ok();
    lab.assert_bounds(2, 2, 3);

    lab.deploy_until_approval();
    ["web-v1", "web-v2"].into_iter().for_each(|name| until_range(&lab, name, 1, 2));
    set_load("shared", 9);
    until_pods(&mut lab, "ApprovalNeeded", 2, Some(2));
    lab.assert_bounds(4, 2, 4);
    lab.haldane("status web").says(0, "4 pods, set by the autoscaler web within 2 to 4");
    lab.haldane("abort web").ok();
    lab.wait().says(1, "admin ran abort");
    until_range(&lab, "web-v1", 2, 4);
    lab.assert_bounds(4, 4, 5);

    apply_as_helm(&lab, &of_deployment(1, 3));
    until_range(&lab, "web-v1", 1, 3);
    lab.haldane("retry web").ok();
    lab.canaries
        .until(|canary| canary["status"]["reason"] == "ApprovalNeeded" && canary["status"]["lastRevision"] == 3);
    // A scale that an autoscaler has already decided on cannot be stopped, so let both finish first.
    until_pods(&mut lab, "ApprovalNeeded", 2, Some(2));
    lab.haldane("approve web").ok();
    lab.wait().says(0, "web-v3 runs all 3 pods");
    until_range(&lab, "web-v3", 1, 3);
    lab.assert_bounds(3, 3, 4);
    set_load("shared", 1);
    until_pods(&mut lab, "Ready", 1, None);

    lab.kubectl("delete hc web --timeout 5m").ok();
    lab.assert_replicas(&[("web", 1)]);
    let [users] = &lab.get("hpa")["items"].as_array().unwrap().clone()[..] else { panic!("a clone is left") };
    assert_eq!(users["spec"]["scaleTargetRef"]["name"], "web");
    let mut edited = of_deployment(1, 5);
    edited["spec"]["metrics"][0]["resource"]["target"]["averageValue"] = "1Gi".into();
    apply_as_helm(&lab, &edited);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn an_autoscaler_on_the_canary_needs_no_clone_and_the_budget_goes_to_zero_and_back() {
    set_load("scaled", 2);
    let mut lab = Namespace::adopted("scaled", 2, canary(passing(), merged(held_at_half(), json!({"replicas": 2}))));
    lab.apply(&[autoscaler(json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "name": "web"}), 2, 4)]).ok();
    lab.deploy_until_approval();
    set_load("scaled", 4);
    until_pods(&mut lab, "ApprovalNeeded", 2, Some(2));
    assert_eq!(lab.kubectl("get hpa -o name").ok().lines().count(), 1);
    // As KEDA does, through the same subresource.
    lab.kubectl("scale hc/web --replicas 0").ok();
    until_pods(&mut lab, "ZeroBudget", 0, Some(0));
    set_load("scaled", 2);
    lab.kubectl("scale hc/web --replicas 1").ok();
    until_pods(&mut lab, "ApprovalNeeded", 1, Some(1));
    lab.haldane("approve web").ok();
    // Its autoscaler may have added the second pod by then.
    let ended = lab.wait().ok();
    assert!(
        ["web-v2 runs its 1 pod\n", "web-v2 runs all 2 pods\n"].iter().any(|form| ended.ends_with(form)),
        "{ended}"
    );
}

fn evict(lab: &Namespace, pod: &str) -> bool {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", lab.name);
    let ran = run(Command::new("kubectl").args(["create", "--raw", &path, "-f", "-"]), &eviction.to_string());
    assert!(ran.code == 0 || ran.err.contains("disruption budget"), "{ran:?}");
    ran.code == 0
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn both_versions_are_protected_and_can_be_evicted_under_one_budget_or_a_clone() {
    let labelled = |version: &str| json!({"spec": {"template": {"metadata": {"labels": {"version": version}}}}});
    let budget = |selector: Value| {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": selector}});
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec})
    };
    let mut lab = Namespace::new("evicted", &[]);
    // With no room for a replacement, an eviction keeps the budget spent, however slow the test is.
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": {"hard": {"pods": "0"}}});
    lab.adopt(web(4, labelled("one")), canary(passing(), held_at_half()));
    lab.apply(&[budget(json!({"app": "web"}))]).ok();
    lab.kubectl(&format!("patch deployment web -p {}", labelled("two"))).ok();
    until_pods(&mut lab, "ApprovalNeeded", 2, Some(2));
    lab.pods.censuses_until(4);
    lab.apply(&[quota]).ok();
    lab.kubectl("wait quota/full --for jsonpath={.status.hard.pods}=0").ok();
    let pods = |revision: u32| {
        let listed = lab.get(&format!("pods -l haldane.dev/revision={revision}"))["items"].take();
        let live = listed.as_array().unwrap().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        live.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let (stable, new) = (pods(1), pods(2));
    let allows = |name: &str, pods: u32| {
        lab.kubectl(&format!("wait pdb/{name} --for jsonpath={{.status.expectedPods}}={pods} --timeout 2m")).ok();
        lab.kubectl(&format!("wait pdb/{name} --for condition=DisruptionAllowed --timeout 2m")).ok();
    };
    allows("web", 4);
    assert_eq!(lab.kubectl("get pdb -o name").ok().lines().count(), 1);
    assert_eq!([&stable[0], &stable[1], &new[0]].map(|pod| evict(&lab, pod)), [true, false, false]);

    lab.apply(&[budget(json!({"app": "web", "version": "one"}))]).ok();
    lab.kubectl("wait pdb/web-v2 --for create").ok();
    allows("web-v2", 2);
    assert_eq!([&new[0], &new[1]].map(|pod| evict(&lab, pod)), [true, false]);
    lab.apply(&[budget(json!({"app": "web"}))]).ok();
    lab.kubectl("wait pdb/web-v2 --for delete").ok();
}
