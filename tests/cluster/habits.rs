//! What people and other controllers do to a Deployment, none of which may get a version past its gates.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::run;

fn env_of(lab: &Namespace, deployment: &str) -> Value {
    lab.get(&format!("deployment {deployment}"))["spec"]["template"]["spec"]["containers"][0]["env"].take()
}

/// A policy of this kind on the namespace's Deployments, once it is seen to act on this one.
fn admit(lab: &Namespace, (version, kind): (&str, &str), rules: Value, acts: impl Fn(&str) -> bool) {
    let deployments = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]});
    let namespaces = json!({"matchLabels": {"kubernetes.io/metadata.name": lab.name}});
    let object = |kind: String, spec| json!({"apiVersion": format!("admissionregistration.k8s.io/{version}"), "kind": kind, "metadata": {"name": lab.name}, "spec": spec});
    let policy =
        merged(rules, json!({"matchConstraints": {"resourceRules": [deployments], "namespaceSelector": namespaces}}));
    let binding = merged(
        json!({"policyName": lab.name}),
        json!({"validationActions": kind.starts_with("Validating").then_some(["Deny"])}),
    );
    lab.apply(&[object(kind.into(), policy), object(format!("{kind}Binding"), binding)]).ok();
    let tried = || lab.kubectl("create deployment probe --image none --dry-run=server -o json");
    assert!((0..1000).map(|_| tried()).any(|ran| acts(&(ran.out + &ran.err))), "the policy never took effect");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_target_that_is_replaced_or_orphans_its_revisions_keeps_its_stable() {
    let mut lab = Namespace::new("replaced", &[]);
    let command = json!({"spec": {"template": {"metadata": {"annotations": {"runs": "a && b > c"}}}}});
    lab.adopt(web(2, command), canary(passing(), held_at_half()));
    lab.deploy_until_approval();
    lab.haldane("abort web").ok();
    lab.wait().says(1, "web-v2 was rolled back");

    let rejected = merged(
        lab.get("deployment web"),
        json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}}),
    );
    for (deletion, replicas) in [("foreground", 0), ("background", 2), ("orphan", 0)] {
        lab.kubectl(&format!("delete deployment web --cascade={deletion} --timeout 2m")).ok();
        if deletion != "orphan" {
            lab.kubectl("wait deployment/web-v1 --for delete --timeout 2m").ok();
        }
        let target = merged(rejected.clone(), json!({"spec": {"replicas": replicas}}));
        run(Command::new("kubectl").args(["-n", &lab.name, "create", "-f", "-"]), &target.to_string()).ok();
        lab.wait().says(1, "web-v2 was rolled back");
        let uid = lab.get("deployment web")["metadata"]["uid"].take();
        lab.canaries
            .until(|canary| canary["status"]["target"]["uid"] == uid && canary["status"]["stable"]["ready"] == 2);
        assert_eq!((env_of(&lab, "web-v1"), lab.pod_uids("app=web").len()), (Value::Null, 2), "{deletion}");
    }
    let uid = lab.get("deployment web")["metadata"]["uid"].take();
    let owned = format!("jsonpath={{.metadata.ownerReferences[0].uid}}={}", uid.as_str().unwrap());
    lab.kubectl(&format!("wait deployment/web-v1 controllerrevision/web-v2 --for {owned} --timeout 2m")).ok();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn an_edit_by_label_and_restarts_reach_stable_only_when_they_may() {
    let mut lab = Namespace::new("bulk", &[]);
    lab.adopt(web(2, json!({"metadata": {"labels": {"app": "web"}}})), canary(passing(), held_at_half()));
    lab.kubectl("set env deployment -l app=web VERSION=2").ok();
    lab.until("AwaitingApproval", "ApprovalNeeded");
    assert!(lab.event("RevisionEdited").contains("web-v1 was edited to a version that has passed no gate"));
    assert_eq!(env_of(&lab, "web-v1"), Value::Null);

    let before = lab.pod_uids("haldane.dev/revision=1");
    lab.kubectl("rollout restart deployment/web-v1").ok();
    lab.until_says("AwaitingApproval", "ApprovalNeeded", "a restart waits for this to end");
    lab.haldane("abort web").ok();
    lab.pods.until(|pod| before.contains(&pod["metadata"]["uid"]) && pod["metadata"]["deletionTimestamp"].is_string());
    lab.wait().says(1, "web-v2 was rolled back");
    lab.kubectl("rollout status deployment/web-v1").ok();
    assert!(lab.pod_uids("app=web").iter().all(|uid| !before.contains(uid)));

    lab.kubectl("scale deployment/web --replicas 0").says(0, "use `kubectl scale hc/web --replicas 0`");
    let on_the_target =
        lab.events.ever(|event| event["involvedObject"]["kind"] == "Deployment" && event["reason"] == "Aborted");
    assert_eq!(on_the_target["message"], "Canary web: rolling back web-v2 at 50%: admin ran abort");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn admission_that_asks_for_an_annotation_or_changes_the_template_stops_nothing() {
    let mut lab = Namespace::new("admitted", &[]);
    let owned = json!({"validations": [{"expression": "object.metadata.?annotations.?owner.hasValue()", "message": "name an owner"}]});
    admit(&lab, ("v1", "ValidatingAdmissionPolicy"), owned, |said| said.contains("name an owner"));
    lab.adopt(web(2, json!({"metadata": {"annotations": {"owner": "shop"}}})), canary(passing(), held_at_half()));
    lab.kubectl("annotate deployment web owner=checkout --overwrite").ok();
    lab.kubectl("wait deployment/web-v1 --for jsonpath={.metadata.annotations.owner}=checkout --timeout 2m").ok();
    lab.kubectl("delete validatingadmissionpolicybinding admitted").ok();

    lab.deploy_until_approval();
    let injected = "Object{spec: Object.spec{template: Object.spec.template{metadata: Object.spec.template.metadata{annotations: {'injected': 'yes'}}}}}";
    let mutation = json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": injected}});
    let rules = json!({"mutations": [mutation], "reinvocationPolicy": "Never", "failurePolicy": "Fail"});
    admit(&lab, ("v1beta1", "MutatingAdmissionPolicy"), rules, |said| said.contains("injected"));
    lab.haldane("approve web").ok();
    lab.wait().says(0, "web-v2 runs all 2 pods\n");
    lab.kubectl("scale deployment/web --replicas 3").ok();
    lab.until_says("Healthy", "Ready", "runs all 3 pods");
    lab.wait().says(0, "web-v2 runs all 3 pods\n");
    lab.kubectl("delete hc web --timeout 5m").ok();
    lab.assert_replicas(&[("web", 3)]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_canary_does_not_take_the_place_of_a_stable_that_is_lost() {
    let mut lab = Namespace::awaiting_approval("unproven", 2);
    lab.controller = None;
    lab.kubectl("delete deployment/web-v1 controllerrevision/web-v1").ok();
    lab.start_controller();
    lab.wait().says(3, "no proven version is left");
    lab.assert_replicas(&[("web", 0), ("web-v2", 1)]);
    lab.deploy("VERSION-");
    lab.wait().says(0, "web-v3 runs all 2 pods");
}
