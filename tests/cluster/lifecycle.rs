//! Adoption, the guard, hand-back, and what happens when objects are lost.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::server::free_address;
use crate::support::{HALDANE, run};

fn with_env(replicas: usize, name: &str, value: &str) -> [Value; 2] {
    let mut objects = web(replicas, json!({}));
    objects[0]["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": name, "value": value}]);
    objects
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_guard_stops_ungated_pods_and_hand_back_restores_stable() {
    let mut lab = Namespace::adopted("guard", 3, canary(passing(), held_at_half()));
    let load = lab.load(20);
    lab.controller = None;
    lab.apply(&with_env(3, "VERSION", "2")).ok();
    lab.events.ever(|event| event["message"].as_str().unwrap().contains("a Canary releases this Deployment's pods"));
    assert_eq!(lab.pod_uids("app=web"), lab.pod_uids("haldane.dev/revision=1"));

    lab.haldane("status web").says(0, "is `haldane controller` running?");
    lab.start_controller();
    lab.until("AwaitingApproval", "ApprovalNeeded");
    lab.assert_replicas(&[("web", 0), ("web-v1", 1), ("web-v2", 2)]);
    let target = lab.get("deployment web");
    assert!(
        target["metadata"]["managedFields"].as_array().unwrap().iter().all(|entry| entry["manager"] != "haldane"),
        "{target:#}"
    );
    assert_eq!(target["spec"]["paused"], Value::Null);

    lab.kubectl("delete hc web --timeout 5m").ok();
    lab.assert_replicas(&[("web", 3)]);
    assert_eq!(lab.get("deployment web")["spec"]["template"]["spec"]["containers"][0]["env"], Value::Null);
    assert_eq!(lab.get("controllerrevisions")["items"], json!([]));
    assert!(lab.event("TemplateRestored").contains("not the one last applied"));
    lab.assert_bounds(3, 3, 4);
    load.assert_none_lost();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_template_change_during_adoption_cuts_no_pod_and_is_then_released() {
    let mut lab = Namespace::new("early", &[]);
    lab.run_plain(web(3, json!({})));
    lab.apply(&[canary(passing(), json!({}))]).ok();
    lab.until("Adopting", "MovingPods");
    lab.apply(&with_env(3, "VERSION", "2")).ok();
    lab.wait().says(0, "web-v2 runs all 3 pods");
    lab.assert_bounds(3, 3, 4);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_deployment_that_never_ran_is_adopted_and_its_fix_released() {
    let mut lab = Namespace::new("newborn", &[]);
    let long = "payments-reconciliation-worker-europe-west-primary-fallback";
    lab.apply(&[canary(passing(), json!({"targetRef": {"name": long}}))]).ok();
    lab.until_says("Invalid", "TargetNotFound", "spec.targetRef.name: there is no Deployment");
    let [broken, _] = with_env(2, "READY", "never");
    lab.apply(&[merged(broken, json!({"metadata": {"name": long}}))]).ok();
    lab.canaries.until(|canary| canary["status"]["stable"]["replicas"] == 2);
    lab.kubectl(&format!("set env deployment/{long} READY=always")).ok();
    lab.wait().says(0, "-v2 runs all 2 pods");

    lab.kubectl(&format!("delete deployment {long}")).ok();
    lab.kubectl("delete hc web --timeout 5m").ok();
    lab.pods.censuses_until(0);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_restart_releases_nothing_and_lost_objects_are_rebuilt() {
    let mut lab = Namespace::adopted("lost", 2, canary(passing(), held_at_half()));
    let before = lab.pod_uids("app=web");
    lab.kubectl("rollout restart deployment/web").ok();
    lab.wait().says(0, "web-v1 runs all 2 pods");
    assert!(lab.pod_uids("app=web").iter().all(|uid| !before.contains(uid)));

    lab.deploy_until_approval();
    lab.kubectl(r#"patch hc web --subresource status --type merge -p {"status":null}"#).ok();
    lab.wait().says(1, "web-v2 was rolled back: the Canary's status was lost");
    lab.assert_bounds(2, 2, 3);

    lab.kubectl("delete deployment web-v1").ok();
    lab.kubectl("wait deployment/web-v1 --for create --timeout 5m").ok();
    lab.kubectl("rollout status deployment/web-v1").ok();
    assert_eq!(lab.get("deployment web-v1")["spec"]["template"]["spec"]["containers"][0]["env"], Value::Null);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_name_that_is_taken_is_skipped_and_its_owner_left_alone() {
    let mut lab = Namespace::new("taken", &[]);
    let [stranger, _] = web(0, json!({"metadata": {"name": "web-v1"}}));
    lab.apply(&[stranger]).ok();
    lab.adopt(web(1, json!({})), canary(passing(), json!({})));
    lab.deploy("VERSION=2");
    lab.wait().says(0, "web-v3 runs its 1 pod");
    lab.assert_replicas(&[("web", 0), ("web-v1", 0), ("web-v3", 1)]);
    assert_eq!(lab.get("deployment web-v1")["metadata"]["generation"], 1);
    lab.assert_bounds(1, 1, 2);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_role_that_may_approve_cannot_promote_or_forge_a_name() {
    let address = free_address();
    let mut lab = Namespace::new("roles", &["--listen", &address]);
    lab.adopt(web(1, json!({})), canary(passing(), held_at_half()));
    lab.kubectl("create serviceaccount approver").ok();
    let rules = [("canaries", json!(["get", "list", "watch", "approve"])), ("analysisruns", json!(["get", "patch"]))];
    let rules =
        rules.map(|(resource, verbs)| json!({"apiGroups": ["haldane.dev"], "resources": [resource], "verbs": verbs}));
    lab.apply(&[json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "approver"}, "rules": rules})]).ok();
    lab.kubectl("create rolebinding approver --role approver --serviceaccount roles:approver").ok();
    let kubeconfig = crate::support::namespace::lab("approver.kubeconfig");
    std::fs::copy(crate::support::namespace::lab("kubeconfig"), &kubeconfig).unwrap();
    let token = lab.kubectl("create token approver").ok();
    lab.kubectl(&format!("--kubeconfig {kubeconfig} config set-credentials admin --token {}", token.trim())).ok();

    lab.deploy_until_approval();
    lab.haldane(&format!("promote web --kubeconfig {kubeconfig}"))
        .says(4, "you need the RBAC verb promote on the Canary web");
    let forged = json!([{"op": "add", "path": "/spec/commands/-", "value": {"verb": "approve", "by": "admin"}}]);
    lab.kubectl(&format!("--kubeconfig {kubeconfig} patch analysisrun web-v2 --type json -p {forged}"))
        .says(1, "must be system:serviceaccount");
    lab.haldane(&format!("approve web --kubeconfig {kubeconfig}")).ok();
    lab.wait().says(0, "web-v2");
    assert_eq!(lab.event("CommandAccepted"), "system:serviceaccount:roles:approver ran approve");

    let get = |path: &str| run(Command::new("curl").args(["-fs", &format!("http://{address}{path}")]), "");
    get("/healthz").ok();
    get("/readyz").ok();
    get("/metrics").says(0, "haldane_decisions_total{reason=\"Promoted\"} 1");
    let status: Value = serde_json::from_str(&lab.haldane("status web -o json").ok()).unwrap();
    assert_eq!(status["status"]["stable"]["revision"], 2);
    run(Command::new(HALDANE).args(["status", "nope", "-n", "roles"]), "").says(2, "check the name and -n");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_revision_that_is_edited_by_hand_is_never_taken_as_analysed() {
    let mut lab = Namespace::awaiting_approval("edited", 2);
    lab.kubectl("set env deployment/web-v2 VERSION=by-hand").ok();
    lab.wait().says(1, "web-v2 was rolled back: its Deployment was edited by hand");
    lab.kubectl("set env deployment/web-v1 deployment/web VERSION=both").ok();
    lab.canaries
        .until(|canary| canary["status"]["reason"] == "ApprovalNeeded" && canary["status"]["canary"]["revision"] == 3);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_refused_replica_set_is_named_and_rolled_back() {
    let lab = Namespace::adopted("quota", 1, canary(passing(), json!({})));
    lab.kubectl("create quota sets --hard count/replicasets.apps=1").ok();
    lab.kubectl("wait quota/sets --for jsonpath={.status.used}").ok();
    lab.kubectl(r#"patch deployment web -p {"spec":{"progressDeadlineSeconds":5}}"#).ok();
    lab.deploy("VERSION=2");
    lab.wait().says(1, "exceeded quota: sets");
    lab.assert_replicas(&[("web", 0), ("web-v1", 1)]);
}
