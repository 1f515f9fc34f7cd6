//! The commands that need no cluster.

mod support;

use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use support::server::{Reply, free_address, serve};
use support::{HALDANE, Ran, repository, run};

const GAUGE: &str = "apiVersion: haldane.dev/v1
kind: AnalysisTemplate
metadata: {name: gauge}
spec:
  metrics: [{name: queue, prometheus: {query: 'depth{pod=~\"{{ pods }}\"}[{{ window }}]'}, max: 10}]";

fn haldane(arguments: &str, input: &str) -> Ran {
    let mut command = Command::new(HALDANE);
    command.current_dir(repository("")).env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST");
    run(command.args(arguments.split(' ')), input)
}

fn analyze(url: &str, flags: &str) -> Ran {
    haldane(&format!("analyze -f - --prometheus-url {url} --canary web-v2 --interval 100ms {flags}"), GAUGE)
}

/// Answers the readings with `values` in turn, and then with nothing.
fn scripted(values: &'static str) -> String {
    let values = Mutex::new(values.split(' '));
    serve(move |request| match request.form("query").contains("[300000ms]") {
        true => Reply::vector(&["0"]),
        false => Reply::vector(&Vec::from_iter(values.lock().unwrap().next())),
    })
}

#[test]
fn analyze_exits_with_the_verdict() {
    let cases = [
        ("11 11 1 11 11 1 1 1 1", 0, "Passed: queue is 1"),
        ("1 11 12 13", 1, "Failed: queue is 13, above 10; breach 3 of 3"),
        ("1 11 1 11 1 11 1 11 1 11 1 11", 1, "6 in this phase without 4 passes in a row"),
    ];
    for (values, code, words) in cases {
        analyze(&scripted(values), "--hold-limit 1m").says(code, words);
    }
}

#[test]
fn analyze_never_passes_without_evidence() {
    let elsewhere = Arc::new(Mutex::new(0));
    let visits = elsewhere.clone();
    let target = serve(move |_| {
        *visits.lock().unwrap() += 1;
        Reply::vector(&["1"])
    });
    let cases = [
        (serve(|_| Reply::vector(&[])), "no series matches"),
        (serve(|_| Reply::vector(&["NaN"])), "gave NaN"),
        (serve(|_| Reply::vector(&["1", "1"])), "gave 2 series"),
        (serve(|_| Reply::of_100_mb()), "the reply is over 1 MiB"),
        (
            serve(move |_| Reply { headers: vec![("location", target.clone())], ..Reply::new(307, "") }),
            "redirects are not followed",
        ),
        (format!("http://me:hunter2@{}", free_address()), "Connection refused"),
    ];
    std::thread::scope(|scope| {
        for (url, cause) in &cases {
            scope.spawn(move || {
                assert!(!format!("{:?}", analyze(url, "--hold-limit 1s").says(3, cause)).contains("hunter2"))
            });
        }
    });
    assert_eq!(*elsewhere.lock().unwrap(), 0);
}

#[test]
fn analyze_asks_both_sides_about_windows_that_tile() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let url = serve(move |request| {
        log.lock().unwrap().push((request.path.clone(), request.form("query"), request.form("time")));
        Reply::vector(&["1"])
    });
    let ending: Value =
        serde_json::from_str(&analyze(&format!("{url}/prefix/"), "--stable web-v1 -o json").ok()).unwrap();
    let readings = ending["readings"].as_array().unwrap();
    assert_eq!((&ending["state"], readings.len()), (&"Passed".into(), 4));
    assert!(readings.windows(2).all(|pair| pair[0]["to"] == pair[1]["from"]));
    let asked = asked.lock().unwrap();
    assert!(asked.iter().all(|(path, ..)| path == "/prefix/api/v1/query"));
    let stable: Vec<_> = asked.iter().filter(|(_, query, _)| query.contains("web-v1-")).collect();
    assert_eq!(stable.len(), 4);
    assert!(stable.iter().all(|(path, query, time)| asked.contains(&(
        path.clone(),
        query.replace("-v1-", "-v2-"),
        time.clone()
    ))));
}

#[test]
fn simulate_tells_the_demos_story() {
    let story = haldane("simulate", "").ok();
    let outcomes: Vec<&str> = story.lines().filter_map(|line| Some(line.split_once(" after ")?.0.trim())).collect();
    assert_eq!(outcomes, ["Promoted", "Rolled back", "Rolled back"]);
    assert_eq!(story.matches("never under 20 available, never over 22 in all").count(), 3);
    assert_eq!(story, haldane("simulate", "").ok());
    haldane("simulate examples/demo/web.yaml examples/demo/canary.yaml --rate 200 --scenario good", "")
        .says(0, "never over 10");
    haldane("simulate - --scenario errors", GAUGE).says(1, "queue is 16, above 10");
}

#[test]
fn wrong_input_exits_2_and_no_cluster_exits_4() {
    let analyze = "analyze -f analysis-templates/http.yaml --prometheus-url http://127.0.0.1:9 --canary";
    let cases = [
        (format!("{analyze} web --arg minSuccess=99"), 2, "write 99%"),
        (
            format!("{analyze} web --arg nope=1"),
            2,
            "--arg nope: no template has such an argument: use one of minSuccess",
        ),
        (format!("{analyze} web --interval 5"), 2, "needs a unit"),
        (format!("{analyze} web\"}}"), 2, "a name has only"),
        ("simulate missing.yaml".into(), 2, "missing.yaml: No such file"),
        ("simulate /dev/zero".into(), 2, "over 1 MiB"),
        ("status".into(), 4, "cannot find a cluster"),
        ("controller".into(), 4, "cannot find a cluster"),
    ];
    for (arguments, code, words) in cases {
        haldane(&arguments, "").says(code, words);
    }
}

#[test]
fn crds_come_before_the_policies_that_read_them() {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&haldane("crds", "").ok()).unwrap();
    let kinds: Vec<&str> = documents.iter().map(|document| document["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds[..4], ["CustomResourceDefinition"; 4]);
    assert_eq!(kinds[4..], ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"].repeat(2));
}
