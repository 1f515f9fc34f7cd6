//! Bad input names the field and the cure, moves no pod, and stops no other Canary.

use std::process::Command;

use serde_json::json;

use crate::support::namespace::*;
use crate::support::run;
use crate::support::server::{Reply, serve};

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_schema_refuses_what_it_can() {
    let lab = Namespace::new("schema", &[]);
    let metric = |change| canary(merged(passing(), change), json!({}));
    let cases = [
        (
            canary(passing(), json!({"phases": [{"percent": 50}, {"percent": 25}]})),
            "spec.phases: Invalid value: \"object\": each phase needs a higher percent",
        ),
        (canary(passing(), json!({"phases": [{"percent": 101}]})), "spec.phases[0].percent"),
        (canary(passing(), json!({"analysis": {"interval": "soon"}})), "write a duration with a unit"),
        (canary(passing(), json!({"analysis": {"breachLimit": 0}})), "spec.analysis.breachLimit"),
        (canary(passing(), json!({"analysis": {"onHoldLimit": "Promote"}})), "supported values"),
        (canary(passing(), json!({"analysis": {"brechLimit": 1}})), "unknown field"),
        (canary(passing(), json!({"targetRef": null})), "targetRef"),
        (metric(json!({"min": null})), "min: Required value"),
        (metric(json!({"prometheus": {"histogram": "h"}})), "set exactly one of"),
        (metric(json!({"prometheus": {"query": null, "bad": "b"}})), "bad needs total"),
        (merged(metric(json!({})), json!({"metadata": {"name": "w".repeat(64)}})), "at most 63 characters"),
    ];
    for (object, words) in cases {
        lab.apply(&[object]).says(1, words);
    }
    lab.apply(&[metric(json!({"min": 0.99, "passes": "3", "interval": "1m 30s"}))]).ok();
    lab.apply(&[canary(passing(), json!({"targetRef": {"name": "other"}}))]).says(1, "targetRef cannot be changed");
    lab.kubectl("explain hc.spec.analysis.breachLimit").says(0, "how many breaches in a row");
    assert_eq!(lab.canaries.ever(|_| true)["metadata"]["name"], "web");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn an_invalid_canary_says_why_and_leaves_the_pods_alone() {
    let mut lab = Namespace::new("invalid", &[]);
    lab.run_plain(web(1, json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}})));
    let before = lab.pod_uids("app=web");
    let cases = [
        (
            canary(passing(), json!({"analysis": {"templates": [{"name": "grpc"}]}})),
            "TemplateNotFound",
            "spec.analysis.templates[0]: there is no AnalysisTemplate named grpc",
        ),
        (
            canary(constant("up{pod=\"{{ pod }}\"}"), json!({})),
            "InvalidSpec",
            "spec.analysis.metrics[0].prometheus.query: `pod` is not a variable",
        ),
        (canary(merged(passing(), json!({"min": {"a": [1]}})), json!({})), "InvalidSpec", "is not a value"),
        (
            canary(merged(passing(), json!({"prometheus": {"address": "http://127.0.0.1:9"}})), json!({})),
            "InvalidSpec",
            "--allow-address",
        ),
        (canary(passing(), json!({})), "UnsupportedStrategy", "spec.strategy.type: Recreate"),
    ];
    for (object, reason, words) in cases {
        lab.apply(&[object]).ok();
        lab.until_says("Invalid", reason, words);
    }
    lab.wait().says(2, "use RollingUpdate");
    lab.kubectl("autoscale deployment web --min 1 --max 3").ok();
    lab.kubectl("autoscale deployment web --name other --min 1 --max 3").ok();
    lab.until_says("Invalid", "TargetAutoscaled", "two HorizontalPodAutoscalers, other and web: keep one");
    lab.apply(&[merged(canary(passing(), json!({})), json!({"metadata": {"name": "web2"}}))]).ok();
    lab.until_says("Invalid", "TargetTaken", "already has the Canary web");
    lab.kubectl("delete hc --all --timeout 5m").ok();
    lab.assert_replicas(&[("web", 1)]);
    assert_eq!(lab.pod_uids("app=web"), before);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_target_that_flagger_drives_is_invalid() {
    let mut lab = Namespace::new("rival", &[]);
    let version = json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": "flagger.app", "scope": "Namespaced", "names": {"kind": "Canary", "plural": "canaries"}, "versions": [version]});
    lab.apply(&[json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "canaries.flagger.app"}, "spec": spec})]).ok();
    await_crds("crd/canaries.flagger.app");
    let theirs = json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "metadata": {"name": "old"}, "spec": {"targetRef": {"kind": "Deployment", "name": "web"}}});
    let [deployment, _] = web(0, json!({}));
    lab.apply(&[theirs, deployment, canary(passing(), json!({}))]).ok();
    lab.until_says("Invalid", "TargetTaken", "the Flagger Canary old: set revertOnDeletion");
    assert!(lab.canaries.objects().iter().all(|canary| canary["status"]["guarded"] != true));
    lab.kubectl("delete canaries.flagger.app old").ok();
    lab.until("Healthy", "Ready");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_100_mb_reply_holds_its_canary_while_another_is_promoted() {
    let flood = serve(|_| Reply::of_100_mb());
    let mut lab = Namespace::new("flood", &["--allow-address", &flood]);
    let renamed = json!({"metadata": {"name": "api"}, "spec": {"selector": {"matchLabels": {"app": "api"}}, "template": {"metadata": {"labels": {"app": "api"}}}}});
    let flooded =
        canary(merged(passing(), json!({"prometheus": {"address": flood}})), json!({"targetRef": {"name": "api"}}));
    lab.adopt(web(1, json!({})), canary(passing(), json!({})));
    lab.apply(&[web(1, renamed)[0].clone(), merged(flooded, json!({"metadata": {"name": "api"}}))]).ok();
    lab.haldane("wait api").ok();
    lab.kubectl("set env deployment/api deployment/web VERSION=2").ok();
    lab.until_says("Holding", "QueryFailed", "the reply is over 1 MiB: make the query give one number");
    lab.wait().says(0, "web-v2 runs");
    lab.assert_replicas(&[("api", 0), ("api-v1", 1), ("api-v2", 1), ("web", 0), ("web-v2", 1)]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_value_that_is_nested_too_deeply_stops_only_the_canary_that_uses_it() {
    let mut lab = Namespace::adopted("deep", 1, canary(passing(), json!({})));
    let deep = (0..130).fold(json!(1), |inner, _| json!([inner]));
    let template = crate::support::template(merged(passing(), json!({"min": deep})));
    run(Command::new("kubectl").args(["-n", "deep", "create", "-f", "-"]), &template).ok();
    lab.start_controller();
    lab.deploy("VERSION=2");
    lab.wait().says(0, "web-v2 runs its 1 pod");
    lab.apply(&[canary(passing(), json!({"analysis": {"templates": [{"name": "t"}]}}))]).ok();
    lab.until_says("Invalid", "InvalidSpec", "spec.metrics[0].min");
}
