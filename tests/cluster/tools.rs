//! The tools that people deploy with. None may start an ungated pod, double or lose the pods, or meet a conflict.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::{Ran, folder, run};

fn manifest(replicas: usize, version: &str) -> Value {
    let [mut deployment, _] = web(replicas, json!({}));
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "VERSION", "value": version}]);
    deployment["spec"]["template"]["metadata"]["labels"]["good"] = if version == "bad" { "0" } else { "1" }.into();
    deployment
}

fn gate() -> Value {
    canary(
        constant("vector({{ labels.good }} + 0 * {{ revision }})"),
        json!({"phases": [{"percent": 100}], "analysis": {"passes": 1, "breachLimit": 1}}),
    )
}

fn feed(lab: &Namespace, arguments: &str, object: &Value) -> Ran {
    run(Command::new("kubectl").args(["-n", &lab.name, "-f", "-"]).args(arguments.split(' ')), &object.to_string())
}

/// Every pod but those of the first ReplicaSet belongs to a revision.
#[track_caller]
fn assert_all_gated(lab: &Namespace) {
    let own = lab.pods.objects().into_iter().filter(|pod| pod["metadata"]["labels"]["haldane.dev/revision"].is_null());
    let mut names: Vec<String> = own.map(|pod| pod["metadata"]["name"].to_string()).collect();
    names.sort();
    names.dedup();
    assert_eq!(names.len(), 2, "{names:?}");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn kubectl_in_all_its_ways() {
    let mut lab = Namespace::new("kubectl", &[]);
    lab.adopt([manifest(2, "1"), web(2, json!({}))[1].clone()], gate());
    for (revision, verb) in (2..).zip(["apply", "apply --server-side", "replace"]) {
        feed(&lab, verb, &manifest(2, &revision.to_string())).ok();
        lab.wait().says(0, &format!("web-v{revision} runs all 2 pods"));
    }
    lab.kubectl("rollout undo deployment/web").ok();
    lab.wait().says(0, "web-v5 runs all 2 pods");
    assert_eq!(lab.get("deployment web-v5")["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"], "3");

    feed(&lab, "apply", &manifest(2, "bad")).ok();
    lab.wait().says(1, "web-v6 was rolled back");
    let before = lab.pod_uids("haldane.dev/revision=5");
    lab.kubectl("rollout restart deployment/web").ok();
    lab.kubectl(
        "wait deployment/web-v5 --for jsonpath={.metadata.annotations.deployment\\.kubernetes\\.io/revision}=2",
    )
    .ok();
    lab.kubectl("rollout status deployment/web-v5").ok();
    assert!(lab.pod_uids("app=web").iter().all(|uid| !before.contains(uid)));
    lab.assert_replicas(&[("web", 0), ("web-v5", 2)]);
    lab.assert_bounds(2, 2, 3);

    lab.kubectl("scale deployment/web --replicas 3").ok();
    lab.assert_bounds(3, 2, 3);
    assert_eq!(lab.get("hc web")["status"]["lastRevision"], 6);
    assert_all_gated(&lab);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_tool_that_heals_every_drift_still_gets_one_release_and_its_replicas() {
    let mut lab = Namespace::new("gitops", &[]);
    let heal = |lab: &Namespace, git: &Value| {
        feed(lab, "apply --server-side --field-manager gitops --force-conflicts", git).ok()
    };
    heal(&lab, &manifest(2, "1"));
    lab.pods.censuses_until(2);
    lab.apply(&[gate()]).ok();
    lab.wait().ok();
    for (git, outcome, pods) in [
        (manifest(2, "2"), "web-v2 runs all 2 pods", 2),
        (manifest(2, "bad"), "web-v3 was rolled back", 2),
        (manifest(3, "2"), "web-v2 runs all 3 pods", 3),
    ] {
        // Each drift is healed as soon as it is seen, until the release has ended all the same.
        while !lab.get("hc web")["status"]["message"].as_str().unwrap().starts_with(outcome) {
            heal(&lab, &git);
            lab.kubectl("wait deployment/web --for jsonpath={.spec.replicas}=0").ok();
        }
        lab.assert_bounds(pods, 2, 3);
    }
    assert!(lab.event("ReplicasOverwritten").starts_with("gitops keeps setting replicas"));
    assert_eq!(lab.get("hc web")["status"]["lastRevision"], 3);
    assert_all_gated(&lab);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn helm_waits_for_the_outcome_rolls_back_and_uninstalls() {
    let mut deployment = manifest(2, "{{ .Values.version }}");
    deployment["spec"]["template"]["metadata"]["labels"]["good"] = "{{ .Values.good }}".into();
    deployment["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}]);
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"A": "{{ .Values.version }}"}});
    let gate = merged(gate(), json!({"spec": {"releaseId": "ID"}}))
        .to_string()
        .replace("{{ ", "{{`{{`}} ")
        .replace("ID", "{{ .Release.Revision }}");
    let chart = folder(&[
        ("Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("values.yaml", "{version: 1, good: 1, canary: false}"),
        ("templates/web.yaml", &format!("{deployment}\n---\n{settings}")),
        ("templates/canary.yaml", &format!("{{{{ if .Values.canary }}}}\n{gate}\n{{{{ end }}}}")),
    ]);
    let mut lab = Namespace::new("helm", &[]);
    let helm = |arguments: &str| {
        run(Command::new("helm").args(arguments.split(' ')).args(["-n", "helm", "--wait"]).current_dir(&chart), "")
    };
    let standing = |lab: &Namespace| lab.get("hc web")["status"]["message"].clone();
    helm("install web .").ok();
    lab.pods.censuses_until(2);
    helm("upgrade web . --set canary=true").ok();
    assert_eq!(standing(&lab), "web-v1 runs all 2 pods");
    helm("upgrade web . --set canary=true,version=2").ok();
    assert_eq!(standing(&lab), "web-v2 runs all 2 pods");
    helm("upgrade web . --set canary=true,version=3,good=0 --timeout 25s").says(1, "Canary/helm/web");
    lab.wait().says(1, "web-v3 was rolled back");
    helm("rollback web 3").ok();
    assert_eq!(standing(&lab), "web-v2 runs all 2 pods");
    helm("rollback web 2").ok();
    assert_eq!(standing(&lab), "web-v4 runs all 2 pods");
    lab.assert_bounds(2, 2, 3);
    assert_all_gated(&lab);

    helm("uninstall web").ok();
    lab.kubectl("wait deployments,controllerrevisions,har,configmaps -l haldane.dev/canary --for delete --timeout 2m")
        .ok();
    lab.pods.censuses_until(0);
}
