//! The judge in `analyze` and `backtest`, and the odds of `simulate`.

use serde_json::{Value, json};

use crate::haldane;
use crate::support::server::{Reply, serve};
use crate::support::template;

fn judged(provider: Value) -> String {
    let mut metric = json!({"min": "99%", "judge": {}});
    json_patch::merge(&mut metric, &provider);
    template(metric)
}

#[test]
fn analyze_judges_counts_from_any_provider() {
    let url = serve(|request| {
        Reply::new(200, json!({"bad": if request.path.ends_with("v3") { 80 } else { 20 }, "total": 10_000}).to_string())
    });
    let gate = judged(json!({"web": {"url": format!("{url}/{{{{ workload }}}}"), "bad": "$.bad", "total": "$.total"}}));
    let analyze = |flags: &str| haldane(&format!("analyze -f - --interval 100ms --canary {flags}"), &gate);
    analyze("web-v2 --stable web-v1").says(0, "for m, the judge passes it: 0.2% of 40000 requests bad");
    analyze("web-v3 --stable web-v1").says(
        1,
        "Failed: m is 99.2% (stable 99.8%), and the judge finds it worse: 0.8% of 40000 requests bad against stable's 0.2%, 4 times as many (95% interval 3.1 to 5.1)",
    );
    analyze("web-v3").says(0, "m: the judge is skipped without --stable");
    analyze("web-v3 --stable web-v3").says(2, "m: the judge would compare the canary with itself");
}

#[test]
fn backtest_judges_against_an_hour_before_or_another_workload() {
    // From 00:50 on, web has four times the errors.
    let url = serve(|request| {
        let (query, time) = (request.form("query"), request.form("time").parse::<f64>().unwrap());
        let is_worse = query.contains("web") && time > 1_704_070_200.0;
        Reply::vector(&[if query.starts_with("total") {
            "10000"
        } else if is_worse {
            "80"
        } else {
            "20"
        }])
    });
    let gate = judged(json!({"prometheus": {"bad": "bad{w='{{ workload }}'}", "total": "total{w='{{ workload }}'}"}}));
    let flags = format!("backtest -f - --prometheus-url {url} --workload web --since 20m --until 2024-01-01T01:02:00Z");
    let backtest = |more: &str| haldane(format!("{flags} {more}").trim(), &gate);
    backtest("").says(1, "Trusted 2, Worse 3").says(1, "the same workload 1h before");
    backtest("--stable api").says(1, "3 would have rolled back");
    backtest("--baseline 1m").says(0, "0 would have rolled back");
    backtest("--stable web").says(2, "it is the workload itself");
}

#[test]
fn simulate_gives_the_odds_of_a_canary_at_a_rate() {
    let odds = |template: &str, flags: &str| {
        let ran = haldane(&format!("simulate analysis-templates/{template}.yaml --runs 20 -o json {flags}"), "");
        serde_json::from_str::<Value>(&ran.ok()).unwrap()
    };
    let caught = |odds: &Value| odds["metrics"][0]["smallestCaught"].as_f64().unwrap();
    let (plain, judge) = (odds("http", "--rate 1000"), odds("http-judge", "--rate 1000"));
    // Four phases of four readings, each phase a lag of 15 s late.
    assert_eq!((&judge["rolledBack"], &judge["median"]), (&json!(0), &json!("17m")));
    assert!(caught(&judge) <= 0.006 && caught(&plain) >= 0.01, "{plain:#}{judge:#}");
    assert_eq!(odds("http", "--errors 5%")["atHoldLimit"], 20);
    haldane("simulate --runs 5", "").says(0, "0 (0%) are rolled back").says(0, "slow requests against stable's 0.2%");
    haldane("simulate --runs 100000 --rate 1", "").says(2, "--runs: 100000 releases would take over");
    haldane("simulate --runs 5 --errors 2", "").says(2, "write a share under 100%");
}
