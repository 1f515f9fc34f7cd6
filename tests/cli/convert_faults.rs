//! What cannot work after a conversion is mended, or named with the exit status 1.

use serde_json::{Value, json};

use crate::haldane;
use crate::support::namespace::merged;

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> String {
    format!("{}\n---\n", json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

/// A template with this metric, and a Rollout with this strategy that gives it the Service of its new pods.
fn files(metric: Value, strategy: &str, change: Value) -> String {
    let metric = merged(json!({"name": "m", "successCondition": "result[0] < 1"}), metric);
    let analysis =
        json!({"templates": [{"templateName": "t"}], "args": [{"name": "host", "value": "next.shop.svc:80"}]});
    let usual = match strategy {
        "canary" => {
            json!({"stableService": "web", "canaryService": "next", "analysis": analysis, "steps": [{"setWeight": 20}]})
        }
        _ => {
            json!({"activeService": "web", "previewService": "next", "prePromotionAnalysis": analysis, "autoPromotionEnabled": false})
        }
    };
    let rollout = json!({"template": {}, "strategy": {strategy: merged(usual, change)}});
    object(ARGO, "AnalysisTemplate", "t", json!({"args": [{"name": "host"}], "metrics": [metric]}))
        + &object(ARGO, "Rollout", "web", rollout)
}

const ARGO: &str = "argoproj.io/v1alpha1";

fn query(text: &str) -> Value {
    json!({"provider": {"prometheus": {"query": text}}})
}

fn web(url: &str) -> Value {
    json!({"provider": {"web": {"url": url}}})
}

#[test]
fn the_service_of_the_new_pods_is_mapped_or_named() {
    let istio = || json!({"trafficRouting": {"istio": {"virtualServices": [{"name": "a"}, {"name": "b"}]}}});
    let container = json!({"name": "c", "image": "curl", "args": ["http://{{args.host}}/"]});
    let job = json!({"provider": {"job": {"spec": {"template": {"spec": {"containers": [container]}}}}}});
    let by_mesh = || query(r#"sum(istio_requests_total{destination_service="{{args.host}}"})"#);
    for (metric, change, code, words) in [
        (query(r#"sum(errors{instance="{{args.host}}"})"#), json!({}), 0, r#"errors{pod=~"{{ pods }}"}"#),
        (job, json!({}), 0, "host: $(HALDANE_HOST):80"),
        (by_mesh(), istio(), 0, "host: web-canary.shop.svc:80"),
        (by_mesh(), istio(), 0, "virtualServices:"),
        (by_mesh(), json!({}), 1, "t names the Service next"),
        (
            query(r#"sum(errors{role="canary"})"#),
            json!({"canaryMetadata": {"labels": {"role": "canary"}}}),
            1,
            "picks pods by role=canary",
        ),
        (query(r#"sum(errors{job="{{args.host}}"})"#), json!({}), 0, "the Deployment starts with 1 pod"),
        (web("http://next.shop.svc/ok"), istio(), 1, "write web-canary"),
    ] {
        haldane("convert -", &files(metric, "canary", change)).says(code, words);
    }
}

#[test]
fn blue_green_keeps_its_preview_through_a_route_and_says_so_where_there_is_none() {
    let rollout =
        files(query(r#"sum(istio_requests_total{destination_service="{{args.host}}"})"#), "blueGreen", json!({}));
    haldane("convert -", &rollout).says(1, "take half of the requests at once");
    let route = |name, service| {
        object(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            name,
            json!({"rules": [{"backendRefs": [{"name": service}]}]}),
        )
    };
    let printed = haldane("convert -", &(rollout + &route("public", "web") + &route("preview", "next"))).ok();
    let spec = serde_saphyr::from_multiple::<Value>(&printed).unwrap().pop().unwrap()["spec"].take();
    assert_eq!(spec["routing"], json!({"service": "web", "gateway": {"httpRoutes": ["public"]}}));
    assert_eq!(spec["phases"], json!([{"percent": 100, "traffic": 0, "approval": true}, {"percent": 100}]));
    assert_eq!(spec["analysis"]["templates"][0]["args"]["host"], "web-canary.shop.svc:80");

    let after = json!({"templates": [{"templateName": "t"}], "args": [{"name": "host", "value": "next"}]});
    let timed = json!({"prePromotionAnalysis": null, "postPromotionAnalysis": after, "autoPromotionEnabled": null, "autoPromotionSeconds": 600});
    let timed = files(query(r#"sum(errors{service="{{args.host}}"})"#), "blueGreen", timed) + &route("public", "web");
    haldane("convert -", &timed).says(0, "traffic: 0");
    let paths = json!([{"backend": {"service": {"name": "web"}}}]);
    let ingress = object("networking.k8s.io/v1", "Ingress", "old", json!({"rules": [{"http": {"paths": paths}}]}));
    haldane("convert -", &(timed + &ingress)).says(1, "the Ingress old also leads to web");
}

#[test]
fn a_metric_that_could_not_gate_as_it_was_meant_to_is_named() {
    let own = r#"sum(errors{service="{{args.host}}"})"#;
    let with = |text: &str, condition: &str| merged(query(text), json!({"successCondition": condition}));
    for (metric, code, words) in [
        (with(own, "len(result) == 0 || result[0] < 1"), 1, "with no errors its query may find no series"),
        (with(own, "len(result) == 0 || result[0] > 0.9"), 0, "passed on no data"),
        (
            with(&format!("{own} or vector(0)"), "len(result) == 0 || result[0] < 1"),
            0,
            "has a value even with no requests",
        ),
        (with(own, "len(result) == 0"), 1, "only an empty result passes it"),
        (with(own, "result <= 1"), 1, "write result[0]"),
        (query(r#"sum(errors{app="web"})"#), 1, "stable's traffic hides a bad canary"),
    ] {
        haldane("convert -", &files(metric, "canary", json!({}))).says(code, words);
    }
    let whole = files(query("sum(max_over_time(errors[1m]))"), "canary", json!({}));
    haldane("lint -", &whole).says(0, "run `haldane convert");
    haldane("lint -", &haldane("convert -", &whole).out).says(1, "same-query");
    let by_argument = files(query(r#"sum(max_over_time(errors{pod=~"{{args.host}}"}[1m]))"#), "canary", json!({}));
    haldane("lint - --ignore fixed-range", &haldane("convert -", &by_argument).out).ok();
}

#[test]
fn a_misspelt_kind_is_refused_and_other_kinds_of_argos_are_passed_over() {
    let sound = files(query(r#"sum(errors{service="{{args.host}}"})"#), "canary", json!({}));
    haldane("convert -", &sound.replace("\"Rollout\"", "\"Rollouts\"")).says(2, "it has the spec of the kind Rollout");
    haldane("convert -", &(sound + &object(ARGO, "Application", "app", json!({"source": {}})))).ok();
}

#[test]
fn flaggers_canary_is_in_place_only_if_no_config_needs_a_gate_and_must_be_reachable() {
    let canary = |analysis: Value| {
        let analysis = merged(json!({"metrics": [{"name": "request-success-rate", "threshold": 99}]}), analysis);
        object(
            "flagger.app/v1beta1",
            "Canary",
            "web",
            json!({"provider": "istio", "targetRef": {"name": "web"}, "analysis": analysis}),
        )
    };
    let deployment = |container: Value| {
        object("apps/v1", "Deployment", "web", json!({"template": {"spec": {"containers": [container]}}}))
    };
    let is_in_place = |more: String| haldane("convert -", &(canary(json!({})) + &more)).ok().contains("mode: InPlace");
    let configured = deployment(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}));
    assert_eq!([deployment(json!({})), configured, String::new()].map(is_in_place), [true, false, false]);
    haldane("convert -", &canary(json!({"iterations": 5}))).says(1, "no request can reach the canary");
}
