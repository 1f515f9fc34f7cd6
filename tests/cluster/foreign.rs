//! A Canary that refers to Argo Rollouts' and Flagger's templates.

use serde_json::{Value, json};

use crate::support::namespace::*;

/// Their own where it can be had, since it fills in defaults. Otherwise one that keeps every field.
fn definition(group: &str, version: &str, kind: &str) -> Value {
    let name = format!("{}s.{group}", kind.to_lowercase());
    if let Some(upstream) = crate::support::data("crds") {
        return serde_saphyr::from_str(&std::fs::read_to_string(upstream.join(format!("{name}.yaml"))).unwrap())
            .unwrap();
    }
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": name.split('.').next()},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
    });
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec})
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn their_templates_gate_a_release_once_their_crds_are_there() {
    let mut lab = Namespace::new("borrowed", &[]);
    let references = |most: u32| {
        let args = json!({"pods": "{{ pods }}", "most": most, "host": "$(HALDANE_HOST)"});
        let argo = json!({"name": "served", "apiGroup": "argoproj.io", "runJobs": true, "args": args});
        json!({"analysis": {"metrics": null, "templates": [argo, {"name": "up", "kind": "MetricTemplate", "min": 1}]}})
    };
    lab.adopt(web(1, json!({})), canary(passing(), json!({})));
    lab.apply(&[canary(passing(), references(1))]).ok();
    lab.until_says("Invalid", "TemplateNotFound", "the cluster has no analysistemplates.argoproj.io");

    lab.apply(&[
        definition("argoproj.io", "v1alpha1", "AnalysisTemplate"),
        definition("flagger.app", "v1beta1", "MetricTemplate"),
    ])
    .ok();
    await_crds("crd/analysistemplates.argoproj.io crd/metrictemplates.flagger.app");
    let argo = |fails_from: u32| {
        let metric = json!({
            "name": "served", "interval": "1s", "count": 2, "provider": {"prometheus": {"query": r#"max(up{pod=~"{{args.pods}}",namespace="borrowed"})"#}},
            "successCondition": "result[0] <= {{args.most}}", "failureCondition": format!("result[0] >= {fails_from}"),
        });
        let container = json!({"name": "call", "image": "localhost/busybox:1", "command": ["wget", "-O", "-", "http://{{args.host}}/"]});
        let job = json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}});
        let metrics = json!([metric, {"name": "called", "provider": {"job": job}}]);
        let spec = json!({"args": [{"name": "pods"}, {"name": "most"}, {"name": "host"}], "metrics": metrics});
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AnalysisTemplate", "metadata": {"name": "served"}, "spec": spec})
    };
    let spec = json!({"provider": {"type": "prometheus", "address": PROMETHEUS}, "query": r#"max(up{namespace="{{ namespace }}",pod=~"{{ target }}-.*"})"#});
    lab.apply(&[argo(2), json!({"apiVersion": "flagger.app/v1beta1", "kind": "MetricTemplate", "metadata": {"name": "up"}, "spec": spec})]).ok();
    lab.until("Healthy", "Ready");
    lab.deploy("VERSION=2");
    lab.wait().says(0, "web-v2 runs");
    assert!(
        lab.event("Promoted").contains("served is 1, which meets `result[0] <= 1`, up is 1; the check called passed")
    );

    lab.apply(&[canary(passing(), references(0))]).ok();
    lab.deploy("VERSION=3");
    lab.wait().says(3, "served was inconclusive");
    lab.until("Holding", "Inconclusive");
    lab.start_controller();
    lab.apply(&[argo(1)]).ok();
    // A controller that has yet to list their templates must not take them for missing.
    lab.canaries.until(|canary| {
        let is_slow = canary["status"]["message"].as_str().unwrap().contains("slow to list");
        assert!(canary["status"]["state"] != "Invalid" || is_slow, "{canary}");
        canary["status"]["state"] == "RolledBack"
    });
}
