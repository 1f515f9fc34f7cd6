//! Argo Rollouts' and Flagger's templates, as they are and as `convert` prints them.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::namespace::merged;
use crate::support::server::{Reply, serve};
use crate::support::{Ran, data, datadog, folder, run};
use crate::{command, haldane};

const ANALYZE: &str = "analyze -f - --canary web-v2 --interval 100ms --warm-up 0s --hold-limit 1s";

fn argo(args: Value, metric: Value) -> String {
    let metric = merged(json!({"name": "m", "successCondition": "result < 5"}), metric);
    let spec = json!({"args": args, "metrics": [metric]});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AnalysisTemplate", "metadata": {"name": "t"}, "spec": spec})
        .to_string()
}

fn flagger(provider: Value, query: &str) -> String {
    let spec = json!({"provider": provider, "query": query});
    json!({"apiVersion": "flagger.app/v1beta1", "kind": "MetricTemplate", "metadata": {"name": "t"}, "spec": spec})
        .to_string()
}

/// With Datadog at this address too, and its made-up keys.
fn analyze(url: &str, flags: &str, template: &str) -> Ran {
    let keys = [("DD_SITE", url), ("DD_API_KEY", datadog::API_KEY), ("DD_APP_KEY", datadog::APP_KEY)];
    run(command(format!("{ANALYZE} --prometheus-url {url} {flags}").trim()).envs(keys), template)
}

/// Every provider at once. An endpoint gets the value as it is, and the others as their only number.
fn answering(value: Value) -> String {
    serve(move |request| match request.path.split('?').next().unwrap() {
        // The other template of argo-prometheus-nested.
        "/api/v1/query" if request.form("query").contains("response_code=~") && value == 0.99 => {
            Reply::vector(&["0.01"])
        }
        "/api/v1/query" if request.method == "POST" => {
            Reply::vector(&Vec::from_iter((!value.is_null()).then_some(value.to_string().as_str())))
        }
        "/api/v1/query_range" => {
            let series = Vec::from_iter(
                (!value.is_null()).then(|| json!({"metric": {}, "values": [[1, "1"], [2, value.to_string()]]})),
            );
            Reply::new(200, json!({"status": "success", "data": {"resultType": "matrix", "result": series}}))
        }
        path if path.starts_with("/api/") => {
            datadog::check(request).map_or_else(|refusal| refusal, |asked| datadog::answer(&asked, |_| value.as_f64()))
        }
        _ => Reply::new(200, &value),
    })
}

#[test]
fn every_upstream_template_gives_the_right_verdict_and_so_does_its_conversion() {
    let Some(upstream) = data("templates") else { return };
    const SERVICE: &str = "--arg service-name=web";
    let cases = [
        ("argo-cluster-prometheus", SERVICE, json!(0.95), json!(0.94)),
        ("argo-datadog-failure-condition", "--arg service-name=web --arg canary-hash=abc", json!(4), json!(5)),
        ("argo-datadog-v1-default", SERVICE, json!(9), json!(10)),
        ("argo-datadog-v2-formula", SERVICE, json!(9), json!(10)),
        ("argo-datadog-v2-secretref", SERVICE, json!(0.01), json!(0.02)),
        ("argo-prometheus-appmesh", "--arg envoy_cluster_name=web", json!(0.99), json!(0.98)),
        ("argo-prometheus-error-rate", SERVICE, json!(0.95), json!(0.96)),
        ("argo-prometheus-headers", SERVICE, json!(0.95), json!(0.94)),
        ("argo-prometheus-nested", SERVICE, json!(0.99), json!(1)),
        ("argo-prometheus-oauth2", SERVICE, json!(0.95), json!(0.94)),
        ("argo-prometheus-range-query", SERVICE, json!(999), json!(1000)),
        (
            "argo-web-args",
            "--arg service-name=web --arg api-url=URL --arg api-token=t",
            json!({"results": {"ok": "true"}}),
            json!({"results": {"ok": "false"}}),
        ),
        ("argo-web-inconclusive", "--arg url-val=URL", json!({"Status": 999}), json!({"Status": -1})),
        ("argo-web-insecure", "--arg url-val=URL", json!({"major": "1"}), json!({"major": "2"})),
        (
            "argo-web-templated-limits",
            "--arg secret-url=URL --arg failure-limit=1 --arg success-condition=fine",
            json!({"message": "fine"}),
            json!({"message": "no"}),
        ),
        ("flagger-datadog", "--max 5", json!(5), json!(6)),
        ("flagger-prometheus-istio-error-rate", "--max 1", json!(1), json!(2)),
        ("flagger-prometheus-linkerd-variables", "--min 99 --arg direction=inbound", json!(99), json!(98)),
        ("flagger-prometheus-nginx-latency", "--max 0.5 --arg path=/", json!(0.5), json!(0.6)),
        ("flagger-prometheus-printf", "--max 0.5", json!(0.5), json!(0.6)),
        ("flagger-prometheus-route", "--min 99", json!(99), json!(98)),
    ];
    let read = |name: &str| std::fs::read_to_string(upstream.join(format!("{name}.yaml"))).unwrap();
    assert_eq!(upstream.read_dir().unwrap().count(), cases.len() + 1, "a file has no case");
    let check = |(name, flags, good, bad): (&str, &str, Value, Value)| {
        let included = if name.ends_with("nested") {
            format!("\n---\n{}", read("argo-prometheus-error-rate"))
        } else {
            String::new()
        };
        let lint = haldane("lint -", &(read(name) + &included));
        if name.ends_with("failure-condition") || name.ends_with("route") {
            lint.says(1, "foreign-label")
        } else {
            lint.says(0, "0 found")
        };
        for (value, code) in [(good, 0), (bad, 1), (Value::Null, 3)] {
            let url = answering(value);
            let theirs = read(name).replace("https://api.datadoghq.com", &url) + &included;
            let flags = format!("--passes 1 {}", flags.replace("URL", &url));
            analyze(&url, &flags, &theirs).says(code, "");
            let has_their_label =
                ["rollouts_pod_template_hash", "{{ target }}-canary"].iter().any(|it| theirs.contains(it));
            let converted = haldane("convert -", &theirs).says(has_their_label.into(), "");
            let printed: Vec<Value> = serde_saphyr::from_multiple(&converted.out).unwrap();
            let quick = json!({"interval": null, "warmUp": null, "passes": null});
            let mut ours = printed[0].clone();
            ours["spec"]["metrics"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|metric| json_patch::merge(metric, &quick));
            analyze(&url, &flags, &ours.to_string()).says(code, "");
        }
    };
    std::thread::scope(|scope| {
        for case in cases {
            std::thread::Builder::new().name(case.0.into()).spawn_scoped(scope, || check(case)).unwrap();
        }
    });
}

#[test]
fn datadogs_v1_gives_argo_its_newest_point_and_flagger_its_oldest() {
    let (argos, flaggers) =
        (argo(json!([]), json!({"provider": {"datadog": {"query": "q"}}})), flagger(json!({"type": "datadog"}), "q"));
    let cases = [
        (json!([9, 1]), (0, "m is 1"), (1, "t is 9")),
        (json!([1, 2]), (0, "m is 2"), (0, "t is 1")),
        (json!([1, 9]), (1, "m is 9"), (1, "t is 9")),
        (json!([1, 2, null]), (3, "no data"), (0, "t is 1")),
        (json!([1, null, null, null]), (3, "no data"), (3, "no data")),
        (json!([null]), (3, "no data"), (3, "no data")),
    ];
    for (points, argos_ending, flaggers_ending) in cases {
        let url = serve(move |request| {
            datadog::check(request).map_or_else(|refusal| refusal, |_| datadog::points(points.as_array().unwrap()))
        });
        analyze(&url, "", &argos).says(argos_ending.0, argos_ending.1);
        analyze(&url, "--max 5", &flaggers).says(flaggers_ending.0, flaggers_ending.1);
    }
    let failing = serve(|_| Reply::new(200, json!({"status": "error", "error": "bad query"})));
    analyze(&failing, "", &argos)
        .says(3, "5 queries in a row have failed: m could not be read: Datadog says: bad query");
    let Some(recorded) = data("datadog") else { return };
    let day = std::fs::read_to_string(recorded.join("v1-query-day.200.json")).unwrap();
    analyze(&serve(move |_| Reply::new(200, &day)), "--min 90", &flaggers).says(0, "t is 91.5");
}

#[test]
fn secret_arguments_are_sent_and_never_shown() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let url = serve(move |request| {
        log.lock()
            .unwrap()
            .push(format!("{} {} {} {}", request.method, request.path, request.headers["authorization"], request.body));
        Reply::new(
            if request.path.starts_with("/api") { 400 } else { 200 },
            json!({"status": "error", "error": "s3cret is wrong", "n": 1}),
        )
    });
    let from = |key: &str| json!({"name": key, "valueFrom": {"secretKeyRef": {"name": "checks", "key": key}}});
    let headers = json!([{"key": "Authorization", "value": "Bearer {{args.token}}"}]);
    let web = json!({"url": "{{args.url}}?t={{args.token}}", "method": "PUT", "jsonBody": {"t": "{{args.token}}"}, "headers": headers, "jsonPath": "{.n}"});
    let [web, prometheus] = [json!({"web": web}), json!({"prometheus": {"query": "up", "headers": headers}})]
        .map(|provider| argo(json!([from("url"), from("token")]), json!({"provider": provider})));
    let secrets = folder(&[("checks/token", "s3cret\n"), ("checks/url", &format!("{url}/run"))]);
    let flags = format!("-o json --secrets {}", secrets.path().display());

    analyze(&url, &flags, &web).ok();
    assert_eq!(seen.lock().unwrap()[0], r#"PUT /run?t=s3cret Bearer s3cret {"t":"s3cret"}"#);
    assert!(!analyze(&url, &flags, &prometheus).says(3, "*** is wrong").out.contains("s3cret"));
    analyze(&url, "", &web).says(2, "give --secrets DIR with the file DIR/checks/token");
}

#[test]
fn a_range_and_oauth_are_asked_for_as_argo_would() {
    let url = serve(|request| match (request.path.as_str(), request.headers["authorization"].as_str()) {
        ("/token", "Basic aWQ6czNjcmV0") => Reply {
            headers: vec![("content-type", "application/json".into())],
            ..Reply::new(200, json!({"access_token": "t", "token_type": "bearer"}))
        },
        ("/api/v1/query_range", "Bearer t") => {
            let [start, end, step] = ["start", "end", "step"].map(|name| request.form(name).parse::<f64>().unwrap());
            let values = json!([[1, (end - start).round().to_string()], [2, step.to_string()]]);
            Reply::new(
                200,
                json!({"status": "success", "data": {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}}),
            )
        }
        _ => Reply::new(401, ""),
    });
    let range = json!({"start": "now() - duration('5m')", "end": "now() - duration(\"1m\")", "step": "30s"});
    let oauth2 = json!({"tokenUrl": format!("{url}/token"), "clientId": "id", "clientSecret": "s3cret"});
    let provider = json!({"prometheus": {"query": "up", "rangeQuery": range, "authentication": {"oauth2": oauth2}}});
    analyze(&url, "", &argo(json!([]), json!({"successCondition": "result == [240, 30]", "provider": provider}))).ok();
}

#[test]
fn flagger_reads_the_last_series_and_another_tools_label_is_named() {
    let (url, plain) =
        (serve(|_| Reply::vector(&["9", "1"])), json!({"type": "prometheus", "address": "http://prometheus.invalid"}));
    analyze(&url, "--max 5", &flagger(plain.clone(), "up")).says(0, "t is 1");
    analyze(&url, "", &flagger(plain.clone(), "up"))
        .says(2, "--min: t has no bounds of its own, so the gate cannot fail: set --min or --max");
    analyze(&url, "--max 5", crate::GAUGE).says(2, "--max: only a MetricTemplate takes it");
    let primary = flagger(plain, "up{deployment='{{ target }}-primary'}");
    analyze(&answering(Value::Null), "--max 5", &primary)
        .says(3, "nothing matches, and it picks pods by {{ workload }}-primary");
    haldane("lint -", &primary).says(1, "foreign-label: spec.query: it picks pods by");
}

#[test]
fn test_backtest_and_simulate_run_conditions() {
    let both = json!({"successCondition": "result[0] < 5", "failureCondition": "result[0] > 9", "provider": {"prometheus": {"query": "up"}}});
    let template = argo(json!([]), both);
    let case = |answer: Value, expect: &str, verdict: &str| json!({"name": verdict, "readings": [{"canary": {"m": answer}}], "expect": expect, "verdicts": {"m": verdict}});
    let cases = [
        case(json!({"value": 1}), "Passed", "Pass"),
        case(json!({"result": [10, 1]}), "Failed", "Breach"),
        case(json!({"value": 7}), "Undecided", "Inconclusive"),
        case(json!({"result": []}), "Undecided", "NoData"),
    ];
    let test = json!({"apiVersion": "haldane.dev/v1", "kind": "AnalysisTest", "metadata": {"name": "t"}, "spec": {"template": "t", "cases": cases}});
    haldane("test -", &format!("{template}\n---\n{test}")).says(0, "4 passed");
    let backtest = |value| {
        haldane(&format!("backtest -f - --workload web --since 3m --prometheus-url {}", answering(value)), &template)
    };
    backtest(json!(1)).says(0, "0 of 3 verdicts were breaches");
    backtest(json!(10)).says(1, "3 would have rolled back");
    haldane("simulate - --scenario errors", &template).says(1, "m meets the failure `result[0] > 9`");
}
