use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::analysis::{self, Queries};
use crate::plan::example_subject;
use crate::plan::tests::plan_of;
use haldane_api::{Gate, MetricStatus};
use haldane_base::{Span, Time};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = match kind {
        "Canary" => "haldane.dev/v1",
        "MetricTemplate" => "flagger.app/v1beta1",
        _ => "argoproj.io/v1alpha1",
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// As a controller plans a Canary with this one reference.
fn gates(reference: Value, templates: &[Value]) -> Result<Vec<Gate>, String> {
    let canary = object("Canary", "web", json!({"targetRef": {"name": "web"}, "analysis": {"templates": [reference]}}));
    let files = Vec::from_iter(templates.iter().chain([&canary]).map(Value::to_string));
    plan_of(&Vec::from_iter(files.iter().map(String::as_bytes))).map(|plan| plan.gates)
}

fn metric(change: Value) -> Value {
    let mut metric =
        json!({"name": "m", "successCondition": "result[0] < 1", "provider": {"prometheus": {"query": "up"}}});
    json_patch::merge(&mut metric, &change);
    metric
}

fn argo(change: Value) -> Result<Gate, String> {
    let template = object("AnalysisTemplate", "t", json!({"metrics": [metric(change)]}));
    gates(json!({"name": "t", "apiGroup": "argoproj.io"}), &[template]).map(|mut gates| gates.remove(0))
}

fn provider(name: &str, fields: Value) -> Value {
    let mut provider = json!({"prometheus": null});
    provider[name] = fields;
    json!({"provider": provider})
}

fn flagger(query: &str, provider: Value, mut reference: Value) -> Result<Gate, String> {
    json_patch::merge(&mut reference, &json!({"name": "t", "kind": "MetricTemplate"}));
    gates(reference, &[object("MetricTemplate", "t", json!({"provider": provider, "query": query}))])
        .map(|mut gates| gates.remove(0))
}

fn sent(gate: &Gate) -> Queries {
    analysis::request(gate, &MetricStatus::default(), &example_subject(gate), Time(60_000) + gate.lag)
        .canary_queries()
        .unwrap()
}

#[test]
fn argos_pace_and_limits_keep_their_meaning() {
    let cases = [
        (json!({}), (60, 1, 0, 4, 0)),
        (json!({"interval": "5m", "failureLimit": 3}), (300, 4, 3, 4, 0)),
        (json!({"interval": "10s", "count": "5", "failureLimit": 1, "initialDelay": "1m30s"}), (10, 5, 1, 4, 90)),
        (
            json!({"interval": "10s", "count": 9, "consecutiveSuccessLimit": 2, "consecutiveErrorLimit": 0}),
            (10, 2, 0, 0, 0),
        ),
        (json!({"interval": "10s", "count": 9, "consecutiveSuccessLimit": 2, "failureLimit": -1}), (10, 2, 7, 4, 0)),
    ];
    for (change, (interval, passes, breaches, errors, warm_up)) in cases {
        let gate = argo(change.clone()).unwrap();
        assert_eq!(
            (gate.interval, gate.passes, gate.warm_up),
            (Span::secs(interval), passes, Span::secs(warm_up)),
            "{change}"
        );
        assert_eq!(
            (gate.allowed_breaches, gate.breach_limit, gate.allowed_errors),
            (Some(breaches), breaches + 1, Some(errors)),
            "{change}"
        );
    }
}

#[test]
fn what_cannot_run_or_cannot_fail_is_refused_by_its_own_name() {
    let web = |fields: Value| provider("web", fields);
    let cases = [
        (json!({"successCondition": null}), "metrics[0].successCondition: with no condition the gate cannot fail"),
        (json!({"successCondition": "true"}), "metrics[0].successCondition: it never reads `result`"),
        (json!({"failureCondition": "now() > result"}), "metrics[0].failureCondition: the function now cannot be run"),
        (
            json!({"count": 3, "interval": "1m", "failureLimit": 3}),
            "metrics[0].failureLimit: it allows 3 failures in a count of 3",
        ),
        (json!({"failureLimit": -1}), "metrics[0].failureLimit: with -1 the gate cannot fail"),
        (json!({"count": "{{args.n}}"}), "metrics[0].count: `n` is not an argument"),
        (json!({"failureLimt": 1}), "metrics[0].failureLimt: haldane cannot run this field"),
        (provider("newRelic", json!({})), "metrics[0].provider.newRelic: haldane cannot run this provider"),
        (
            provider("prometheus", json!({"authentication": {"sigv4": {"region": "eu-west-1", "roleArn": "a"}}})),
            "authentication.sigv4.roleArn: haldane signs as itself",
        ),
        (
            provider("prometheus", json!({"rangeQuery": {"start": "date('x')", "end": "now()", "step": "1m"}})),
            "rangeQuery.start: haldane cannot run",
        ),
        (
            provider("prometheus", json!({"address": "http://elsewhere"})),
            "provider.prometheus.address: the controller may not call",
        ),
        (web(json!({"url": "http://elsewhere/"})), "provider.web.url: the controller may not call"),
        (web(json!({"url": "https://checks.example", "body": "{}"})), "provider.web.method: a GET has no body"),
        (
            web(json!({"url": "https://checks.example", "headers": [{"key": "Authorization", "value": "x"}]})),
            "put it in a Secret",
        ),
        (
            web(json!({"url": "https://checks.example", "jsonPath": "{range .a[*]}{.b}{end}"})),
            "provider.web.jsonPath: it is not a JSONPath",
        ),
        (provider("datadog", json!({"apiVersion": "v2", "queries": {"a": "x", "b": "y"}})), "queries with a formula"),
    ];
    for (change, want) in cases {
        let error = argo(change).unwrap_err();
        assert!(error.starts_with("AnalysisTemplate t: spec.metrics[0]") && error.contains(want), "{error}");
    }
    // The cure for this one is in the Canary.
    let error = argo(provider("job", json!({"spec": {}}))).unwrap_err();
    assert!(error.starts_with("spec.analysis.templates[0].runJobs: t has checks"), "{error}");
}

#[test]
fn kubernetes_paths_become_jsonpaths() {
    let cases = [
        ("", "$"),
        ("{$}", "$"),
        ("{.data.ok}", "$.data.ok"),
        (r"{$.my-key.a\.b[0].v2}", r#"$["my-key"]["a.b"][0]["v2"]"#),
        (r#"{.[?(@.name=="a.b")].n}"#, r#"$[?(@.name=="a.b")].n"#),
        ("{..n}", "$..n"),
    ];
    for (theirs, ours) in cases {
        let gate = argo(provider("web", json!({"url": "https://checks.example", "jsonPath": theirs})));
        assert_eq!(sent(&gate.unwrap()).value, ours);
    }
}

#[test]
fn includes_run_once_with_the_arguments_and_dry_runs_of_what_includes_them() {
    let named = |name: &str| metric(json!({"name": name, "successCondition": "all(result, # < {{ args.most }})"}));
    let include = |name: &str, is_shared: bool| json!({"templateName": name, "clusterScope": is_shared});
    let outer = json!({
        "args": [{"name": "most", "value": 5}, {"name": "unused"}], "metrics": [named("own one")],
        "templates": [include("inner", true)], "dryRun": [{"metricName": "^inn"}],
    });
    let inner =
        json!({"args": [{"name": "most"}], "metrics": [named("inner")], "templates": [include("outer", false)]});
    let templates = [object("AnalysisTemplate", "outer", outer), object("ClusterAnalysisTemplate", "inner", inner)];
    let facts = |args: Value, templates: &[Value]| {
        let fact = |gate: Gate| {
            format!(
                "{} {} {} {}",
                gate.name,
                gate.advisory,
                gate.cluster_scoped,
                gate.conditions.unwrap().pass_if.unwrap()
            )
        };
        gates(json!({"name": "outer", "apiGroup": "argoproj.io", "args": args}), templates)
            .map(|gates| Vec::from_iter(gates.into_iter().map(fact)))
    };
    assert_eq!(
        facts(json!({}), &templates).unwrap(),
        ["own-one false false all(result, # < 5)", "inner true true all(result, # < 5)"]
    );
    assert!(facts(json!({"most": 7, "other": 1}), &templates).unwrap()[1].ends_with("# < 7)"));
    assert!(facts(json!({"most": "1) || (true"}), &templates).unwrap_err().contains("not a name, number or duration"));
    assert!(
        facts(json!({}), &templates[..1])
            .unwrap_err()
            .contains("spec.templates: there is no ClusterAnalysisTemplate of argoproj.io named inner")
    );
    assert!(gates(json!({"name": "outer"}), &templates).unwrap_err().contains("set `apiGroup: argoproj.io`"));
}

#[test]
fn a_cluster_templates_user_cannot_steer_it_or_name_a_secret() {
    let secret = json!({"name": "token", "valueFrom": {"secretKeyRef": {"name": "checks", "key": "token"}}});
    let args = json!([{"name": "base", "value": "https://checks.example/run"}, {"name": "who", "value": "a"}, secret]);
    let headers = json!([{"key": "Authorization", "value": "Bearer {{args.token}}"}]);
    let web = provider("web", json!({"url": "{{args.base}}?who={{args.who}}", "headers": headers}));
    let template = [object("ClusterAnalysisTemplate", "t", json!({"args": args, "metrics": [metric(web)]}))];
    let with = |args: Value| {
        let reference =
            json!({"name": "t", "apiGroup": "argoproj.io", "kind": "ClusterAnalysisTemplate", "args": args});
        gates(reference, &template).map(|mut gates| gates.remove(0).web.unwrap())
    };
    assert_eq!(with(json!({})).unwrap().headers["Authorization"].0, "Bearer {{ secrets.checks/token }}");
    assert_eq!(with(json!({"who": "{{ workload }}"})).unwrap().url, "https://checks.example/run?who={{ workload }}");
    assert!(!with(json!({"who": "{{ secrets.other/key }}"})).unwrap().url.contains("{{"));
    for steering in [json!({"base": "https://checks.example/admin"}), json!({"token": "{{ secrets.other/key }}"})] {
        assert!(with(steering).unwrap_err().contains("take no arguments"));
    }
}

#[test]
fn flaggers_variables_become_ours() {
    let cases = [
        ("m{a='{{ namespace }}',b='{{target}}'}[{{ interval }}]", "m{a='default',b='web-v2'}[60000ms]"),
        (r#"m{a="{{ name }}/{{ service }}/{{ ingress }}/{{ route }}"}"#, r#"m{a="web/shop/web/web"}"#),
        (r#"m{a="{{ variables.path }}",b="{{ index variables "min" }}"}"#, r#"m{a="/a\"b",b="7"}"#),
        (r#"m{a=~"{{ printf "k(e)?_%s__%v %%" namespace service }}"}"#, r#"m{a=~"k(e)?_default__shop %"}"#),
        ("m {{- /* why */ -}} \n{a=\"{{ `b` }}\"}", r#"m{a="b"}"#),
    ];
    let reference = json!({"max": 5, "args": {"service": "shop", "path": "/a\"b", "variables.min": 7}});
    for (theirs, ours) in cases {
        let gate = flagger(theirs, json!({"type": "prometheus"}), reference.clone()).unwrap();
        assert_eq!((sent(&gate).value.as_str(), gate.min, gate.max), (ours, None, Some(5.0)));
    }
}

#[test]
fn a_metric_template_needs_a_bound_and_keeps_its_secret_at_home() {
    let (plain, bounded) = (json!({"type": "prometheus"}), json!({"min": 1}));
    let private = json!({"type": "prometheus", "secretRef": {"name": "token"}});
    let cases = [
        ("up", &plain, &json!({}), "templates[0].min: t has no bounds of its own"),
        ("up", &plain, &json!({"min": ""}), "its reference's min: `` is not a value"),
        ("up", &plain, &json!({"min": "99%"}), "its reference's min: write a bare number"),
        ("{{ variables.x }}", &plain, &bounded, "templates[0].args.x: the template has no default"),
        ("{{ if target }}a{{ end }}", &plain, &bounded, "spec.query: haldane cannot run {{ if target }}"),
        ("{{ target | upper }}", &plain, &bounded, "cannot run {{ target | upper }}"),
        ("{{ pods }}", &plain, &bounded, "cannot run {{ pods }}"),
        (r#"{{ printf "%d" target }}"#, &plain, &bounded, "printf's %d"),
        (r#"{{ printf "%s" }}"#, &plain, &bounded, "one value for each"),
        (
            "up",
            &json!({"type": "newrelic"}),
            &bounded,
            "spec.provider.type: newrelic: haldane cannot run this provider",
        ),
        (
            "up",
            &json!({"type": "prometheus", "address": "http://elsewhere"}),
            &bounded,
            "spec.provider.address: the controller may not",
        ),
        ("up", &private, &json!({"min": 1, "namespace": "other"}), "templates[0].namespace: the template has a Secret"),
        ("[]", &json!({"type": "cloudwatch", "region": "s3"}), &bounded, "MetricTemplate t: spec.provider"),
    ];
    for (query, provider, reference, want) in cases {
        let error = flagger(query, provider.clone(), reference.clone()).unwrap_err();
        assert!(error.contains(want), "{error}");
    }
    assert_eq!(
        flagger("up", plain, json!({"min": 1, "namespace": "other", "metricName": "mine"})).unwrap().name,
        "mine"
    );
}

#[test]
fn only_a_regions_shape_makes_a_host() {
    use haldane_providers::cloudwatch::aws_host;
    assert_eq!(aws_host("us-gov-west-1").unwrap(), "monitoring.us-gov-west-1.amazonaws.com");
    assert_eq!(aws_host("cn-north-1").unwrap(), "monitoring.cn-north-1.amazonaws.com.cn");
    for region in ["", "s3", "s3-us-west-2", "eu-west-1.example.com/", "eu--1"] {
        assert!(aws_host(region).is_err(), "{region}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_go_template_is_run_or_refused(query in r#"(\{\{|\}\}|- | -|/\*|\*/|printf |index |variables\.?|target|name|["`\\%sé| \[\]{]){0,14}"#) {
        for kind in ["prometheus", "datadog", "cloudwatch"] {
            match flagger(&query, json!({"type": kind}), json!({"max": 1})) {
                Ok(gate) => prop_assert!(!sent(&gate).value.is_empty()),
                Err(error) => prop_assert!(error.contains("spec."), "{}", error),
            }
        }
    }

    #[test]
    fn any_path_url_or_range_is_run_or_refused(text in r#"(\{\{|\}\}|args\.a|https://checks\.example|now\(\)|-duration\(|5m|[$.\[\]{}?@#/*:'"\\é) ]){0,12}"#) {
        let changes = [
            provider("web", json!({"url": "https://checks.example", "jsonPath": text})),
            provider("web", json!({"url": text})),
            provider("prometheus", json!({"rangeQuery": {"start": text, "end": "now()", "step": "1m"}})),
        ];
        for change in changes {
            match argo(change) {
                Ok(gate) => prop_assert!(sent(&gate).call.is_none_or(|call| call.url.starts_with("https://checks.example"))),
                Err(error) => prop_assert!(error.contains("spec.metrics[0].provider."), "{}", error),
            }
        }
    }
}
