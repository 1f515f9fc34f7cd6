//! The retrial and `judge.by` in `analyze`, `backtest`, `simulate`, `lint` and an AnalysisTest.

use serde_json::{Value, json};

use crate::haldane;
use crate::support::server::{Reply, serve};
use crate::support::template;

fn counter(judge: Value) -> String {
    let source = json!({"counter": "hits{pod=~'{{ pods }}'}", "errors": "code='500'", "lag": "0s"});
    let mut metric = json!({"min": "99%", "prometheus": source});
    json_patch::merge(&mut metric, &json!({"judge": judge}));
    template(metric)
}

/// Stands in for a Prometheus. Each side has five pods with 1,000 requests, and 100 fail in the first of web-v2's.
fn with_one_bad_pod() -> String {
    serve(|request| {
        let query = request.form("query");
        let is_canary = query.contains("web-v2");
        let count = |pod: u32| match query.contains("code='500'") {
            true => 100 * u32::from(pod == 0 && is_canary),
            false => 1000,
        };
        let is_selected = |pod: &u32| match *pod {
            0 => !query.contains("pod!=\"web-0\""),
            _ => !query.contains("pod=\"web-0\""),
        };
        let series = |labels, count: u32| json!({"metric": labels, "value": [1, count.to_string()]});
        let pods = (0..5).filter(is_selected);
        let result = match query.starts_with("sum by (pod)") {
            true => pods.map(|pod| series(json!({"pod": format!("web-{pod}")}), count(pod))).collect(),
            false => vec![series(json!({}), pods.map(count).sum())],
        };
        Reply::new(200, json!({"status": "success", "data": {"resultType": "vector", "result": result}}).to_string())
    })
}

#[test]
fn analyze_and_backtest_count_the_pods_from_their_series_and_set_the_odd_one_aside() {
    let (url, gate) = (with_one_bad_pod(), counter(Value::Null));
    let run = |flags: &str| haldane(&format!("{flags} -f - --prometheus-url {url}"), &gate);
    let analyze = |flags: &str| run(&format!("analyze --interval 100ms --canary web-v2{flags}"));
    analyze(" --stable web-v1").says(1, "breach 3 of 3");
    analyze(" --stable web-v1 --retrial").says(0, "the pod web-0 is set aside, since it had 10% of 1000 requests bad");
    analyze(" --retrial").says(1, "no pod is set aside among fewer than 10");
    run("backtest --workload web-v2 --stable web-v1 --since 15m --retrial")
        .says(0, "0 would have rolled back")
        .says(0, "The retrial put off 2 rollbacks");
}

#[test]
fn judge_by_takes_one_label_of_a_counter() {
    haldane("lint -", &counter(json!({"by": "http.route"}))).ok();
    for label in ["a,b", "x) or vector(1", "{{ pods }}", "1"] {
        haldane("lint -", &counter(json!({"by": label}))).says(1, "judge.by: ");
    }
    let histogram = json!({"max": "1s", "prometheus": {"histogram": "h{pod=~'{{ pods }}'}"}, "judge": {"by": "route"}});
    haldane("lint -", &template(histogram)).says(1, "it belongs with a Prometheus `counter`");
}

#[test]
fn simulate_plays_a_slow_pod_and_a_broken_route() {
    let canary = |retrial: bool| {
        let template = json!({"name": "http-judge", "kind": "ClusterAnalysisTemplate", "args": {"routeLabel": "path"}});
        let spec = json!({"targetRef": {"name": "web"}, "analysis": {"retrial": retrial, "templates": [template]}});
        json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "metadata": {"name": "web"}, "spec": spec}).to_string()
    };
    let simulate = |scenario, retrial| {
        haldane(&format!("simulate - --replicas 20 --rate 200 --scenario {scenario}"), &canary(retrial))
    };
    simulate("slow-pod", false).says(1, "BreachLimit");
    simulate("slow-pod", true).says(0, "the pod web-v2-0 on the node node-0 had");
    simulate("bad-route", true).says(1, "the route /checkout");
}

#[test]
fn a_case_that_expects_the_wrong_pod_route_or_finding_fails_and_one_that_cannot_be_met_is_refused() {
    let test = |case: Value| {
        let answer = json!({"m": {"pods": {"a": {"bad": 0, "total": 1000}}}});
        let mut whole = json!({"name": "c", "readings": [{"canary": answer, "stable": answer}], "expect": "Undecided"});
        json_patch::merge(&mut whole, &case);
        let gate: Value = serde_json::from_str(&counter(json!({"by": "route"}))).unwrap();
        let spec = json!({"template": gate["metadata"]["name"], "cases": [whole]});
        let test =
            json!({"apiVersion": "haldane.dev/v1", "kind": "AnalysisTest", "metadata": {"name": "t"}, "spec": spec});
        haldane("test -", &format!("{gate}\n---\n{test}"))
    };
    test(json!({"findings": {"m": "Weighing"}, "route": "", "retrial": true, "podAside": ""})).ok();
    test(json!({"findings": {"m": "Worse"}})).says(1, "expected Worse of m, but it is Weighing");
    test(json!({"route": "/pay"})).says(1, r#"expected route to be "/pay", but it is """#);
    test(json!({"retrial": true, "podAside": "a"})).says(1, "expected podAside to be");
    test(json!({"findings": {"m": "Bad"}})).says(2, "findings.m: use one of Trusted, Worse");
    test(json!({"podAside": "a"})).says(2, "add `retrial: true`");
    test(json!({"replicas": 0})).says(2, "replicas: write a whole number");
    let answer = |answer: Value| test(json!({"readings": [{"canary": {"m": answer}}]}));
    answer(json!({"pods": {"a": {"bad": 2, "total": 1}}})).says(2, "m.pods.a.bad: write a count from 0 to total");
    answer(json!({"total": 1, "pods": {"a": {"bad": 0, "total": 1}}})).says(2, "m.pods: they are added up");
}
