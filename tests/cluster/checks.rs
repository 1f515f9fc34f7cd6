//! Releases that run real Jobs: smoke tests, migrations, and load from k6.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::{repository, run};

/// An example's objects. Its Job gets this image of the lab's, and its Canary `change`.
fn example(name: &str, image: &str, change: Value) -> Vec<Value> {
    let text = std::fs::read_to_string(repository(&format!("examples/checks/{name}.yaml"))).unwrap();
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let canary = objects.last_mut().unwrap();
    canary["spec"]["checks"][0]["job"]["template"]["spec"]["containers"][0]["image"] = image.into();
    json_patch::merge(&mut canary["spec"], &change);
    objects
}

pub fn script(name: &str, when: &str, script: &str) -> Value {
    let container = json!({"name": "check", "image": "localhost/busybox:1", "command": ["sh", "-ec", script]});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    json!({"name": name, "when": when, "job": {"template": {"spec": pod}}})
}

pub fn until_check(lab: &mut Namespace, name: &str, state: &str) -> Value {
    let find = |canary: &Value| {
        canary["status"]["checks"]
            .as_array()?
            .iter()
            .find(|check| check["name"] == name && check["state"] == state)
            .cloned()
    };
    find(&lab.canaries.until(|canary| find(canary).is_some())).unwrap()
}

/// The report, once it has a failed check's log.
fn report(lab: &Namespace, revision: u32) -> String {
    lab.kubectl(&format!("wait har/web-v{revision} --for jsonpath={{.status.failedChecks[0].job}} --timeout 5m")).ok();
    lab.haldane(&format!("history web --report {revision}")).ok()
}

/// The bad version fails every request, so a user's that reached it would be counted as lost.
fn smoke_test_keeps_a_bad_version_from_every_user(name: &str, mode: &str) {
    let only_gate = json!({"mode": mode, "analysis": null, "phases": [{"percent": 50}]});
    let mut lab = Namespace::adopted(name, 2, example("smoke", "localhost/busybox:1", only_gate).remove(0));
    let load = lab.load(10);
    lab.deploy("VERSION=2 ERROR_PERCENT=100");
    lab.wait().says(1, "the check smoke failed: the container smoke of web-v2-smoke-");
    load.assert_none_lost();
    let report = report(&lab, 2);
    assert!(report.contains("    GET /\n") && report.contains("500 Internal Server Error"), "{report}");
    lab.haldane("status web").says(0, "BeforeTraffic  Failed");

    lab.deploy("VERSION=3 ERROR_PERCENT-");
    lab.wait().says(0, "runs all 2 pods");
    lab.canaries
        .until(|canary| canary["status"]["state"] == "Healthy" && canary["status"]["hasCheckObjects"].is_null());
    assert_eq!(lab.kubectl("get services -o name").ok(), "service/web\n");
    assert!(lab.event("Promoted").contains("the check smoke passed"));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_failing_smoke_test_rejects_a_version_that_no_request_reached() {
    smoke_test_keeps_a_bad_version_from_every_user("smoke", "Numbered");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_failing_smoke_test_does_the_same_in_place() {
    smoke_test_keeps_a_bad_version_from_every_user("smoke-in-place", "InPlace");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn k6_takes_a_service_with_no_traffic_through_every_phase() {
    let k6 = run(Command::new("sh").args(["-c", "command -v k6"]), "").ok();
    run(Command::new(repository("tests/lab/cluster")).args(["load-program", &lab(""), "k6:1", k6.trim()]), "").ok();
    let templates = json!([{"name": "http-judge", "kind": "ClusterAnalysisTemplate", "args": {"minSuccess": "95%", "maxP99": "2500ms"}}]);
    let change =
        json!({"phases": [{"percent": 50}], "analysis": {"interval": "3s", "passes": 2, "templates": templates}});
    let (mut lab, objects) = (Namespace::new("loaded", &[]), example("load", "localhost/k6:1", change));
    lab.apply(&objects[..1]).ok();
    lab.adopt(web(2, json!({})), objects[1].clone());
    lab.deploy("VERSION=2");
    lab.wait().says(0, "runs all 2 pods");
    assert!(lab.event("Advanced").contains("success-rate is 100%"));
    lab.haldane("history web --report 2").says(0, "stable is idle, so nothing is compared");
    lab.canaries.until(|canary| {
        canary["status"]["checks"][0]["state"] == "Stopped" && canary["status"]["hasCheckObjects"].is_null()
    });
    assert_eq!(lab.kubectl("get jobs -o name").ok(), "");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn each_job_runs_once_through_kills_and_goes_with_its_run() {
    let calls = r#"test "$(wget -q -O - "http://$HALDANE_HOST/")" = "{{args.version}}""#;
    let e2e = json!({"name": "e2e", "when": "EachPhase", "job": script("", "", calls)["job"]});
    let spec = json!({"args": [{"name": "version"}], "checks": [e2e]});
    let template =
        json!({"apiVersion": "haldane.dev/v1", "kind": "AnalysisTemplate", "metadata": {"name": "e2e"}, "spec": spec});
    let checks = [
        script("migrate", "BeforeRelease", "sleep 3"),
        script("announce", "AfterPromotion", "echo no one listens; exit 7"),
    ];
    let listing = |run_jobs: Option<bool>| {
        let templates = json!([{"name": "e2e", "runJobs": run_jobs, "args": {"version": "{{ revision }}"}}]);
        canary(passing(), json!({"historyLimit": 0, "checks": checks, "analysis": {"templates": templates}}))
    };
    let mut lab = Namespace::new("jobs", &[]);
    lab.run_plain(web(2, json!({})));
    lab.apply(&[template, listing(None)]).ok();
    lab.until_says("Invalid", "InvalidSpec", "templates[0].runJobs: e2e has checks");
    lab.apply(&[listing(Some(true))]).ok();
    lab.wait().says(0, "Healthy");

    lab.deploy("VERSION=2");
    for (name, state) in [("migrate", "Pending"), ("migrate", "Running"), ("e2e", "Starting")] {
        until_check(&mut lab, name, state);
        lab.start_controller();
    }
    until_check(&mut lab, "announce", "Failed");
    lab.wait().says(0, "the check announce failed: the container check of");
    assert!(report(&lab, 2).contains("    no one listens\n"));
    let jobs = lab.kubectl("get jobs -o name").ok();
    assert_eq!(["migrate", "e2e", "announce"].map(|name| jobs.matches(name).count()), [1, 2, 1], "{jobs}");

    lab.apply(&[canary(passing(), json!({"historyLimit": 0}))]).ok();
    lab.deploy("VERSION=3");
    lab.wait().says(0, "web-v3 runs");
    lab.kubectl("wait jobs --all --for delete --timeout 5m");
    assert_eq!(lab.kubectl("get jobs -o name").ok(), "");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_job_that_cannot_run_says_why_and_fails_at_its_timeout() {
    let with = |change: Value, timeout: &str| {
        let check = merged(
            script("migrate", "BeforeRelease", "true"),
            json!({"timeout": timeout, "job": {"template": {"spec": change}}}),
        );
        canary(passing(), json!({"mode": "InPlace", "checks": [check]}))
    };
    let mut lab = Namespace::adopted("no-jobs", 1, with(json!({}), "1m"));
    let absent = json!([{"name": "check", "image": "localhost/absent:1", "imagePullPolicy": "Never"}]);
    let cases = [
        (json!({"restartPolcy": "Never"}), "its Job cannot be made: "),
        (json!({"serviceAccountName": "nobody"}), "serviceaccount \"nobody\" not found"),
        (json!({"containers": absent}), "is not present with pull policy of Never"),
    ];
    for (version, (change, cause)) in (2..).zip(cases) {
        lab.apply(&[with(change, "9m")]).ok();
        lab.canaries.until(|canary| canary["status"]["observedGeneration"] == version);
        lab.deploy(&format!("VERSION={version}"));
        lab.until_says("Progressing", "Checking", cause);
        lab.haldane("abort web").ok();
        lab.kubectl("delete jobs --all").ok();
    }
    lab.apply(&[with(json!({"restartPolcy": "Never"}), "3s")]).ok();
    lab.canaries.until(|canary| canary["status"]["observedGeneration"] == 5);
    lab.deploy("VERSION=5");
    lab.wait().says(1, "the check migrate failed: it did not start within 3s");

    lab.flags = vec!["--no-checks".into()];
    lab.start_controller();
    lab.until_says("Invalid", "InvalidSpec", "migrate cannot run, since this controller makes no Jobs");
}
