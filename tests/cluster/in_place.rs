//! Releases in place, against Kubernetes' own Deployment controller.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::autoscalers::of_deployment;
use crate::support::metrics_api::set_load;
use crate::support::namespace::*;
use crate::support::watch::Watch;
use crate::support::{folder, run};

fn in_place(metric: Value, change: Value) -> Value {
    canary(metric, merged(json!({"mode": "InPlace"}), change))
}

/// The Deployment on this version, which `by_label` passes if it is good.
fn version(replicas: usize, name: &str, is_good: bool, spec: Value) -> [Value; 2] {
    let metadata = json!({"labels": {"good": u8::from(is_good).to_string(), "version": name}});
    web(replicas, json!({"spec": merged(json!({"template": {"metadata": metadata}}), spec)}))
}

#[track_caller]
fn rollout_status(lab: &Namespace) -> crate::support::Ran {
    lab.kubectl("rollout status deployment/web --timeout 5m")
}

/// The sizes of the ReplicaSets that have pods, by their label `version`.
#[track_caller]
fn assert_sizes(lab: &Namespace, want: &[(&str, u64)]) {
    let list = lab.get("replicasets");
    let sets = list["items"].as_array().unwrap().iter();
    let size = |set: &'_ Value| {
        (set["metadata"]["labels"]["version"].as_str().unwrap().to_owned(), set["spec"]["replicas"].as_u64().unwrap())
    };
    let mut found = Vec::from_iter(sets.map(size).filter(|(_, replicas)| *replicas > 0));
    found.sort();
    assert_eq!(found, Vec::from_iter(want.iter().map(|(name, replicas)| (name.to_string(), *replicas))));
}

fn until_sides(lab: &mut Namespace, revision: u32, stable: u32, new: u32) {
    lab.canaries.until(|canary| {
        let status = &canary["status"];
        let sides = (&status["canary"]["revision"], &status["stable"]["ready"], &status["canary"]["ready"]);
        status["reason"] == "ApprovalNeeded" && sides == (&json!(revision), &json!(stable), &json!(new))
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn kubectl_alone_drives_a_release_and_tells_the_truth() {
    let mut lab = Namespace::new("kubectl-alone", &[]);
    // A gate outlasts this deadline, at which Kubernetes would fail a rollout that stands still.
    let spec = json!({"progressDeadlineSeconds": 40, "revisionHistoryLimit": 5});
    lab.run_plain(version(3, "a", true, spec.clone()));
    let (mut deployments, first) = (Watch::start(&lab.name, "deployments"), lab.pod_uids("app=web"));
    let phases = json!({"phases": [{"percent": 33}, {"percent": 100, "minDuration": "45s"}]});
    lab.apply(&[in_place(by_label(), phases)]).ok();
    lab.kubectl("wait hc/web --for condition=Ready --timeout 2m").ok();
    assert_eq!(lab.pod_uids("app=web"), first);

    lab.apply(&version(3, "b", true, spec.clone())).ok();
    rollout_status(&lab).says(0, "successfully rolled out");
    assert_eq!(lab.get("hc web")["status"]["stable"]["revision"], 2);
    for updated in [1, 2] {
        deployments.until(|deployment| {
            let status = &deployment["status"];
            [&status["updatedReplicas"], &status["replicas"], &status["readyReplicas"]] == [updated, 3, 3]
        });
    }

    lab.apply(&version(3, "c", false, spec)).ok();
    rollout_status(&lab).says(1, "exceeded its progress deadline");
    assert_sizes(&lab, &[("b", 3)]);
    lab.kubectl("describe deployment web").says(0, "3 desired | 0 updated | 3 total | 3 available");
    lab.kubectl("get deployment web -o yaml").says(0, "web-v3 was rolled back");

    let proven = lab.pod_uids("app=web");
    lab.kubectl("rollout undo deployment/web").ok();
    rollout_status(&lab).says(0, "successfully rolled out");
    assert_eq!(lab.pod_uids("app=web"), proven);
    lab.kubectl("rollout history deployment/web --revision 3").says(0, "version=c");

    lab.kubectl("rollout restart deployment/web").ok();
    rollout_status(&lab).says(0, "successfully rolled out");
    let restarted = lab.pod_uids("app=web");
    assert!(restarted.iter().all(|uid| !proven.contains(uid)));
    assert_eq!(lab.get("hc web")["status"]["lastRevision"], 3);
    lab.assert_bounds(3, 3, 4);

    lab.kubectl("delete hc web --timeout 2m").ok();
    assert_eq!(lab.pod_uids("app=web"), restarted);
    lab.apply(&version(3, "d", true, json!({}))).ok();
    rollout_status(&lab).says(0, "successfully rolled out");
    assert_eq!(lab.kubectl("get controllerrevisions -o name").ok(), "");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn no_request_is_lost_to_a_bad_version_a_third_one_an_autoscaler_or_two_kills() {
    set_load("in-place-load", 2);
    let mut lab = Namespace::new("in-place-load", &[]);
    lab.run_plain(version(2, "a", true, json!({})));
    lab.apply(&[of_deployment(2, 4), in_place(success_rate(), held_at_half())]).ok();
    lab.kubectl("wait hpa/web --for condition=ScalingActive --timeout 2m").ok();
    lab.wait().says(0, "web-v1 runs all 2 pods");
    let load = lab.load(40);

    lab.deploy_until_approval();
    lab.deploy("VERSION=3");
    until_sides(&mut lab, 3, 1, 1);
    lab.assert_bounds(2, 2, 3);
    set_load("in-place-load", 9);
    until_sides(&mut lab, 3, 2, 2);
    lab.assert_bounds(4, 2, 5);
    lab.haldane("approve web").ok();
    lab.canaries.until(|canary| canary["status"]["phase"] == 2);
    lab.start_controller();
    lab.wait().says(0, "web-v3 runs all 4 pods");

    // Slow answers breach, and lose no request.
    let histogram = r#"http_request_duration_seconds{namespace="{{ namespace }}",pod=~"{{ pods }}",path="/"}"#;
    let p99 = json!({"name": "p99", "prometheus": {"histogram": histogram}, "max": "500ms", "minCount": 5});
    lab.apply(&[in_place(p99, held_at_half())]).ok();
    lab.deploy("DELAY_MS=700");
    lab.until("RollingBack", "BreachLimit");
    lab.start_controller();
    rollout_status(&lab).says(1, "exceeded its progress deadline");
    lab.wait().says(1, "web-v4 was rolled back");
    lab.assert_bounds(4, 4, 5);
    load.assert_none_lost();
    assert!(lab.events.objects().iter().all(|event| event["reason"] != "PodsUnsteady"));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn with_the_controller_down_stable_scales_and_no_new_version_starts() {
    let mut lab = Namespace::new("in-place-down", &[]);
    let no_surge = json!({"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    lab.adopt(version(2, "a", true, no_surge.clone()), in_place(by_label(), held_at_half()));
    let until_size = |lab: &Namespace, name: &str, size: u32| {
        lab.kubectl(&format!(
            "wait replicasets -l version={name} --for jsonpath={{.spec.replicas}}={size} --timeout 2m"
        ))
        .ok();
    };

    lab.controller = None;
    lab.apply(&version(3, "b", true, no_surge.clone())).ok();
    lab.kubectl("wait deployment/web --for jsonpath={.status.readyReplicas}=3 --timeout 2m").ok();
    assert_sizes(&lab, &[("a", 3)]);
    lab.kubectl("scale deployment/web --replicas 2").ok();
    until_size(&lab, "a", 2);

    lab.start_controller();
    until_sides(&mut lab, 2, 1, 1);
    lab.controller = None;
    lab.kubectl("scale deployment/web --replicas 4").ok();
    until_size(&lab, "a", 2);
    assert_sizes(&lab, &[("a", 2), ("b", 2)]);
    lab.kubectl("set env replicasets -l version=a VERSION=9").says(1, "edit the Deployment and not its ReplicaSet");

    // From 0, Kubernetes would wake the rejected version.
    lab.start_controller();
    lab.haldane("abort web").ok();
    lab.wait().says(1, "ran abort");
    lab.kubectl("scale deployment/web --replicas 0").ok();
    lab.pods.censuses_until(0);
    lab.kubectl("scale deployment/web --replicas 2").ok();
    lab.pods.censuses_until(2);
    assert_sizes(&lab, &[("a", 2)]);

    let pods = lab.pod_uids("app=web");
    lab.kubectl("delete hc web --timeout 2m").ok();
    assert!(lab.event("TemplateRestored").contains("releases it with no gate"));
    rollout_status(&lab).says(0, "successfully rolled out");
    assert_eq!(lab.pod_uids("app=web"), pods);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_replace_a_deleted_replica_set_no_history_and_a_lost_status_skip_no_gate() {
    let mut lab = Namespace::new("in-place-rough", &[]);
    let spec = json!({"revisionHistoryLimit": 0});
    lab.adopt(version(2, "a", true, spec.clone()), in_place(by_label(), held_at_half()));
    let replace = |lab: &Namespace, name: &str, flags: &[&str]| {
        let mut command = Command::new("kubectl");
        command.args(["-n", &lab.name, "replace", "-f", "-"]).args(flags);
        run(&mut command, &version(2, name, true, spec.clone())[0].to_string()).ok();
    };

    replace(&lab, "b", &[]);
    until_sides(&mut lab, 2, 1, 1);
    lab.kubectl("rollout pause deployment/web").ok();
    lab.until_says("Paused", "Paused", "kubectl rollout resume deployment/web");
    lab.kubectl("rollout resume deployment/web").ok();
    until_sides(&mut lab, 2, 1, 1);
    lab.haldane("approve web").ok();
    rollout_status(&lab).says(0, "successfully rolled out");
    lab.kubectl("wait replicasets -l version=a --for delete --timeout 2m").ok();
    lab.wait().ok();
    let sets = Watch::start(&lab.name, "replicasets");
    lab.haldane("rollback web").ok();
    lab.wait().says(1, "web-v2 was rolled back");
    let remade = sets.objects().into_iter().filter(|set| set["metadata"]["labels"]["version"] == "a");
    assert_eq!(BTreeSet::from_iter(remade.map(|set| set["metadata"]["uid"].to_string())).len(), 1, "it was pruned");
    assert_sizes(&lab, &[("a", 2)]);
    lab.assert_bounds(2, 2, 3);

    lab.kubectl("delete replicasets -l version=a --cascade=foreground").ok();
    lab.pods.censuses_until(2);
    assert_sizes(&lab, &[("a", 2)]);

    replace(&lab, "c", &["--force"]);
    until_sides(&mut lab, 3, 1, 1);
    lab.pods.censuses_until(2);
    assert_sizes(&lab, &[("a", 1), ("c", 1)]);

    // A restore brings the Canary back with no status. An edit has Kubernetes look at the Deployment again.
    lab.controller = None;
    lab.kubectl(r#"patch hc web --subresource status --type merge -p {"status":null}"#).ok();
    lab.kubectl("annotate deployment/web restored=yes").ok();
    lab.kubectl("wait replicasets -l version=c --for jsonpath={.metadata.annotations.restored}=yes --timeout 2m").ok();
    lab.start_controller();
    lab.wait().says(1, "status was lost");
    assert_sizes(&lab, &[("a", 2)]);
    // Stable's ReplicaSet never had the Deployment's template, and must still be in its history.
    assert!(!lab.kubectl("rollout history deployment/web").ok().lines().any(|line| line.starts_with("0 ")));
    lab.kubectl("rollout undo deployment/web").ok();
    rollout_status(&lab).says(0, "successfully rolled out");
    assert_sizes(&lab, &[("a", 2)]);
    lab.assert_bounds(2, 2, 3);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_mode_changes_either_way_inside_the_bounds_and_between_releases() {
    let mut lab = Namespace::new("modes", &[]);
    lab.adopt(version(2, "a", true, json!({})), canary(by_label(), held_at_half()));
    let load = lab.load(20);
    lab.assert_bounds(2, 2, 3);

    lab.deploy_until_approval();
    lab.kubectl(r#"patch hc web --type merge -p {"spec":{"mode":"InPlace"}}"#).ok();
    lab.until_says("AwaitingApproval", "ApprovalNeeded", "the mode changes to InPlace once");
    lab.haldane("approve web").ok();
    lab.wait().says(0, "web-v3 runs all 2 pods");
    lab.assert_replicas(&[("web", 2)]);
    rollout_status(&lab).says(0, "successfully rolled out");

    lab.kubectl(r#"patch hc web --type merge -p {"spec":{"mode":"Numbered"}}"#).ok();
    lab.wait().says(0, "web-v4 runs all 2 pods");
    lab.assert_replicas(&[("web", 0), ("web-v4", 2)]);
    lab.assert_bounds(2, 2, 3);
    load.assert_none_lost();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn helm_follows_a_release_in_place() {
    let mut deployment = version(2, "v{{ .Values.version }}", true, json!({}))[0].clone();
    deployment["spec"]["template"]["metadata"]["labels"]["good"] = "{{ .Values.good }}".into();
    let chart = folder(&[
        ("Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("values.yaml", "{version: 1, good: 1}"),
        ("templates/web.yaml", &deployment.to_string()),
    ]);
    let mut lab = Namespace::new("in-place-helm", &[]);
    let helm = |arguments: &str| {
        run(
            Command::new("helm").args(arguments.split(' ')).args(["-n", "in-place-helm", "--wait"]).current_dir(&chart),
            "",
        )
    };
    helm("install web .").ok();
    lab.pods.censuses_until(2);
    lab.apply(&[in_place(by_label(), json!({}))]).ok();
    lab.wait().ok();
    helm("upgrade web . --set version=2").ok();
    assert_eq!(lab.get("hc web")["status"]["stable"]["revision"], 2);
    helm("upgrade web . --set version=3,good=0 --timeout 40s").says(1, "Deployment/in-place-helm/web");
    lab.wait().says(1, "web-v3 was rolled back");
    helm("rollback web 2").ok();
    assert_sizes(&lab, &[("v2", 2)]);
    lab.assert_bounds(2, 2, 3);
}
