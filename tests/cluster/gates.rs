//! Releases that are gated by Datadog, by a policy, by an advisory metric and by the judge.

use serde_json::{Value, json};

use crate::support::datadog;
use crate::support::namespace::*;
use crate::support::server::{Reply, serve};

const VERSION: &str = "tags.datadoghq.com/version";

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn datadog_drives_a_release_to_each_outcome() {
    let site = datadog::serve(|query| match query {
        _ if query.contains("version:silent") => None,
        _ if query.contains(".hits") => Some(1000.0),
        _ => query.contains("version:broken").then_some(80.0),
    });
    let count = |name: &str| {
        format!("sum:trace.http.request.{name}{{version:{{{{ labels.{VERSION} }}}}}}.as_count().rollup(sum, 1)")
    };
    let metric = json!({"name": "success-rate", "min": "99%", "datadog": {"site": site, "secretRef": {"name": "datadog"}, "bad": count("errors"), "total": count("hits"), "lag": "1s"}});
    let version = |name: &str| json!({"spec": {"template": {"metadata": {"labels": {VERSION: name}}}}});
    let mut lab = Namespace::new("datadog", &["--allow-address", &site]);
    lab.kubectl(&format!(
        "create secret generic datadog --from-literal api-key={} --from-literal app-key={}",
        datadog::API_KEY,
        datadog::APP_KEY
    ))
    .ok();
    lab.adopt(web(2, version("1.0")), canary(metric.clone(), json!({})));
    assert!(lab.event("MetricsMissing").contains("has no Secret datadog labelled haldane.dev/credentials=true"));
    lab.kubectl("label secret datadog haldane.dev/credentials=true").ok();

    lab.deploy("CONFIG=2");
    lab.wait().says(3, &format!("success-rate asks the same of both sides, since both have {VERSION}=1.0"));
    lab.assert_replicas(&[("web", 0), ("web-v1", 2), ("web-v2", 0)]);
    lab.apply(&[canary(metric, json!({"revisionLabel": VERSION, "analysis": {"holdLimit": "4s"}}))]).ok();
    lab.haldane("abort web").ok();
    lab.haldane("retry web").ok();
    lab.wait().says(0, "web-v3 runs all 2 pods");
    assert_eq!(lab.pod_uids(&format!("{VERSION}=1.0-v3")).len(), 2);

    for (name, words) in
        [("broken", "success-rate is 92%, below 99% (stable 100%); breach 3 of 3"), ("silent", "no evidence for 4s")]
    {
        lab.kubectl(&format!("patch deployment web -p {}", version(name))).ok();
        lab.wait().says(1, words);
    }
    let log = std::fs::read_to_string(crate::support::namespace::lab("log/haldane-datadog.log")).unwrap();
    assert!(!format!("{log}{}", lab.get("hc,har,events")).contains(datadog::API_KEY));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_policy_joins_the_canaries_that_it_selects_and_an_advisory_metric_only_tells() {
    let smoke = serve(|request| match request.headers.get("authorization").map(String::as_str) {
        Some("Bearer sesame") => Reply::new(200, json!({"ok": request.path != "/web-v3"})),
        _ => Reply::new(401, ""),
    });
    let mut lab = Namespace::new("policed", &["--allow-address", &smoke, "--credentials-namespace", "kube-public"]);
    lab.kubectl("-n kube-public create secret generic smoke --from-literal token=sesame").ok();
    lab.kubectl("-n kube-public label secret smoke haldane.dev/credentials=true").ok();
    let metric = json!({"name": "smoke", "web": {"url": format!("{smoke}/{{{{ workload }}}}"), "query": "$.ok", "secretRef": {"name": "smoke"}}, "min": 1, "interval": "1s", "passes": 3});
    let pods = json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": ["edge"]}]});
    let spec = json!({"enforce": {"namespaceSelector": {"matchLabels": {"policed": "yes"}}, "podSelector": pods}, "metrics": [metric]});
    lab.apply(&[json!({"apiVersion": "haldane.dev/v1", "kind": "ClusterAnalysisTemplate", "metadata": {"name": "floor"}, "spec": spec})]).ok();

    let tier = |tier: Value| json!({"spec": {"template": {"metadata": {"labels": {"tier": tier}}}}});
    let advisory = merged(constant("vector(0)"), json!({"name": "trial", "advisory": true, "breachLimit": 1}));
    let lax = json!({"revisionLabel": "tier", "analysis": {"breachLimit": 99, "warmUp": "1s", "metrics": [passing(), advisory]}});
    lab.adopt(web(1, tier("edge".into())), canary(passing(), lax));
    lab.deploy("VERSION=2");
    lab.wait().says(0, "web-v2 runs");
    assert_eq!(
        lab.event("WouldRollBack"),
        "an advisory metric would have rolled back: trial is 0, below 1; breach 1 of 1"
    );
    assert!(!lab.event("Promoted").contains("floor/smoke"));

    lab.kubectl("label namespace policed policed=yes").ok();
    lab.kubectl(&format!("patch deployment web -p {}", tier(Value::Null))).ok();
    lab.canaries.until(|canary| canary["status"]["metrics"][2]["policy"] == "floor");
    lab.wait().says(1, "breach 3 of 3 (enforced by the ClusterAnalysisTemplate floor)");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_judge_rolls_back_four_times_the_errors_inside_the_bound() {
    let mut lab = Namespace::new("judged", &[]);
    let [mut deployment, service] = web(2, json!({}));
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "ERROR_PERCENT", "value": "0.2"}, {"name": "SELF_LOAD", "value": "200"}]);
    let analysis = json!({"interval": "4s", "metrics": null, "templates": [{"name": "http-judge", "kind": "ClusterAnalysisTemplate"}]});
    lab.adopt([deployment, service], canary(passing(), json!({"analysis": analysis})));
    lab.deploy("ERROR_PERCENT=0.8");
    let held = lab.until("Holding", "Suspicious");
    assert!(held["metrics"][1]["judge"]["message"].as_str().unwrap().contains("requests over 500ms"), "{held:#}");
    lab.start_controller();
    lab.wait().says(1, "the judge finds it worse");
    assert!(lab.event("WorseThanStable").contains("times as many (95% interval"));
    let report = lab.haldane("history web --report 2").ok();
    let is_ever = |verdict| report.lines().any(|row| row.contains("success-rate") && row.contains(verdict));
    assert!(is_ever("| Pass |") && !is_ever("| Breach |"), "{report}");
}
