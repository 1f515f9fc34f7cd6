//! `haldane init` on services that use the official Go, Python and Java clients, scraped by the lab's Prometheus.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::{repository, run, scraped};

/// Two pods that run this command. With no registry to pull from, they borrow the node's Python and Java.
fn service(namespace: &str, command: &str, env: Value) -> Namespace {
    let clients = std::env::var("HALDANE_CLIENTS").unwrap();
    let folders = ["/usr", "/lib", "/lib64", "/etc", &clients];
    let folders = Vec::from_iter(folders.into_iter().filter(|path| std::path::Path::new(path).exists()).zip(0..));
    let volumes =
        folders.iter().map(|(path, number)| json!({"name": format!("node{number}"), "hostPath": {"path": path}}));
    let mount =
        |(path, number): &(&str, u32)| json!({"name": format!("node{number}"), "mountPath": path, "readOnly": true});
    let [mut deployment, service] =
        web(2, json!({"spec": {"template": {"spec": {"volumes": Vec::from_iter(volumes)}}}}));
    let container = json!({
        "image": "localhost/busybox:1", "command": Vec::from_iter(command.split(' ')), "args": null, "env": env,
        "workingDir": clients, "volumeMounts": Vec::from_iter(folders.iter().map(mount)),
    });
    json_patch::merge(&mut deployment["spec"]["template"]["spec"]["containers"][0], &container);
    let mut lab = Namespace::new(namespace, &[]);
    lab.run_plain([deployment, service]);
    lab
}

/// Applies what `init` prints once this counter has some history, and gives its `analysis` and its warnings.
fn init(lab: &Namespace, counter: &str, rate: u32) -> (Value, String) {
    scraped(PROMETHEUS, &format!("sum({counter}{{namespace=\"{}\"}}) > {}", lab.name, 30 * rate));
    let printed = lab.haldane(&format!("init deploy/web --prometheus-url {PROMETHEUS}")).says(0, "mode: InPlace");
    println!("{}", printed.out);
    run(Command::new("kubectl").args(["apply", "-f", "-"]), &printed.out).ok();
    lab.wait().says(0, "Healthy");
    (lab.get("hc web")["spec"]["analysis"].take(), printed.err)
}

fn passes_a_good_version_and_fails_a_bad_one(lab: &Namespace, words: &str) {
    lab.deploy("VERSION=2");
    lab.wait().says(0, "web-v2 runs all 2 pods");
    lab.deploy("FAULT=errors");
    lab.wait().says(1, "web-v3 was rolled back").says(1, words);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn go_has_the_traffic_for_the_judge_and_names_its_handlers() {
    let lab = service("init-go", "./go-service", json!([]));
    let _load = lab.load(240);
    let (analysis, warnings) = init(&lab, "http_requests_total", 240);
    let template = &analysis["templates"][0];
    assert_eq!(
        (&template["name"], &template["args"]["maxP99"], warnings.as_str()),
        (&json!("http-judge"), &json!("100ms"), "")
    );
    assert!(template["args"]["probePaths"].as_str().unwrap().ends_with("|healthz"), "{template}");
    passes_a_good_version_and_fails_a_bad_one(&lab, "success-rate is");
    lab.deploy("FAULT=slow");
    lab.wait().says(1, "web-v4 was rolled back").says(1, "above 100ms");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn python_has_names_that_no_template_has() {
    let lab = service("init-python", "/usr/bin/python3 service.py", json!([]));
    let _load = lab.load(40);
    let doctor =
        |flags: &str| lab.haldane(&format!("doctor deploy/web --in-place --prometheus-url {PROMETHEUS}{flags}"));
    scraped(PROMETHEUS, r#"sum(shop_request_count_total{namespace="init-python"}) > 1200"#);
    doctor("").says(0, "success-rate has no data");
    doctor(" --arg counter=shop_request_count_total --arg codeLabel=http_status").says(0, "success-rate finds data");
    doctor(" --arg countr=x").says(2, "--arg countr: no template has such an argument: use one of minSuccess");

    let (analysis, warnings) = init(&lab, "shop_request_count_total", 40);
    let args = json!({
        "minSuccess": "99%", "maxP99": "100ms", "counter": "shop_request_count_total", "codeLabel": "http_status",
        "histogram": "shop_request_latency_seconds", "pathLabel": "endpoint",
    });
    assert_eq!(
        (&analysis["templates"], warnings.as_str()),
        (&json!([{"name": "http", "kind": "ClusterAnalysisTemplate", "args": args}]), "")
    );
    passes_a_good_version_and_fails_a_bad_one(&lab, "success-rate is");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn java_has_only_a_histogram_and_warms_up() {
    let java = std::fs::canonicalize(run(Command::new("which").arg("java"), "").ok().trim()).unwrap();
    let command = format!("{} -Xmx64m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp .:jars/* Service", java.display());
    let lab = service("init-java", &command, json!([]));
    let _load = lab.load(40);
    let (analysis, warnings) = init(&lab, "http_request_duration_seconds_count", 40);
    let args = json!({"minSuccess": "99%", "maxP99": "100ms", "counter": "http_request_duration_seconds_count", "codeLabel": "status_code"});
    assert_eq!((&analysis["templates"][0]["args"], &analysis["warmUp"], warnings.as_str()), (&args, &json!("5s"), ""));
    passes_a_good_version_and_fails_a_bad_one(&lab, "success-rate is");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_worker_that_has_never_failed_is_stopped_by_a_result_that_is_new() {
    let lab = service("init-worker", "/usr/bin/python3 service.py", json!([{"name": "ROLE", "value": "worker"}]));
    lab.kubectl(&format!("apply -f {}", repository("analysis-templates/worker.yaml"))).ok();
    let (analysis, warnings) = init(&lab, "mails_total", 40);
    assert_eq!(
        [&analysis["templates"][0]["name"], &analysis["templates"][0]["args"]["counter"]],
        ["worker", "mails_total"]
    );
    assert!(warnings.contains("every new value counts as one"), "{warnings}");
    passes_a_good_version_and_fails_a_bad_one(&lab, "usual-results is");

    lab.kubectl("create deployment unscraped --image localhost/pause:1 --replicas 0").ok();
    lab.haldane(&format!("init unscraped --prometheus-url {PROMETHEUS}"))
        .says(3, "no metric of the pods of init-worker/unscraped");
}
