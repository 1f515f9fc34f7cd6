//! Canaries whose own metrics miss their failure, on real pods and a real Prometheus.

use std::process::Command;

use serde_json::json;

use crate::prometheus::Prometheus;
use crate::support::namespace::*;
use crate::support::run;

fn assert_never_advanced(lab: &Namespace) {
    assert!(lab.canaries.objects().iter().all(|canary| canary["status"]["phase"] != 2));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_canary_that_hangs_on_nine_requests_in_ten_holds_and_rolls_back() {
    let mut lab = Namespace::new("hanging", &[]);
    let spec = json!({"phases": [{"percent": 25}], "analysis": {"interval": "3s", "holdLimit": "15s"}});
    lab.adopt(self_loaded(4, 20), canary(success_rate(), spec));
    lab.deploy("ANSWER_EVERY=10");
    lab.until_says("Holding", "LowShare", "It may hang on requests and never count them, or keep-alive clients");
    lab.wait().says(1, "held for 15s: success-rate is 100%");
    assert_never_advanced(&lab);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_canary_that_keeps_exiting_rolls_back_and_its_report_has_the_log() {
    let mut lab = Namespace::new("crashing", &[]);
    lab.adopt(self_loaded(2, 10), canary(success_rate(), held_at_half()));
    lab.deploy("EXIT_AT=100");
    lab.canaries.until(|canary| canary["status"]["release"]["restarts"]["canary"]["count"] == 1);
    lab.start_controller();
    lab.until_says("Holding", "PodsCrashing", "exited with code 3; it rolls back within");
    lab.wait().says(1, "(stable 0), and is allowed 1: the container web of web-v2-");
    assert!(lab.event("RestartLimit").starts_with("rolling back web-v2 at 50%: web-v2 has had "));
    let report = lab.haldane("history web --report 2").ok();
    assert!(report.contains("exited with code 3:\n\n    fatal: request 100 was one too many"), "{report}");

    lab.flags.push("--no-crash-logs".into());
    lab.start_controller();
    lab.deploy("EXIT_AT=1 READY=never");
    lab.until_says("Holding", "PodsCrashing", "before turning ready: the container web of web-v3-");
    lab.kubectl("wait analysisrun/web-v3 --for jsonpath={.status.crashes[0].exitCode}=3 --timeout 2m").ok();
    let report = lab.haldane("history web --report 3").says(0, "Its log was not kept").out;
    assert!(!report.contains("fatal"), "{report}");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_canary_pod_that_is_no_longer_scraped_is_named_and_an_approval_does_not_pass_it() {
    let mut lab = Namespace::new("unscraped", &[]);
    lab.adopt(self_loaded(4, 5), canary(success_rate(), held_at_half()));
    lab.deploy_until_approval();
    let pod = lab.get("pods -l haldane.dev/revision=2")["items"][0].take();
    let hide = format!("http://{}:8080/hide-metrics", pod["status"]["podIP"].as_str().unwrap());
    run(Command::new("curl").args(["-fsS", &hide]), "").ok();
    let named = format!("no series for 1 of the canary's 2 ready pods: {}", pod["metadata"]["name"].as_str().unwrap());
    lab.until_says("AwaitingApproval", "ApprovalNeeded", &named);
    lab.haldane("approve web").ok();
    lab.until_says("Holding", "SilentPods", &named);
    lab.kubectl(r#"patch hc web --type merge -p {"spec":{"analysis":{"holdLimit":"3s"}}}"#).ok();
    lab.wait().says(1, &named);
    assert_never_advanced(&lab);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_phases_errors_that_has_never_matched_is_told_of_with_the_real_values() {
    let mut lab = Namespace::new("doubtful", &[]);
    let metric = merged(success_rate(), json!({"prometheus": {"errors": "code=\"error\""}}));
    let template = json!({"apiVersion": "haldane.dev/v1", "kind": "AnalysisTemplate", "metadata": {"name": "blind"}, "spec": {"metrics": [metric]}});
    lab.apply(&[template]).ok();
    let spec = json!({"phases": [{"percent": 100, "templates": [{"name": "blind"}]}], "analysis": {"metrics": null}});
    lab.adopt(self_loaded(1, 5), canary(json!({}), spec));
    let words = "code has had the values 200, and none has ever matched code=\"error\"";
    assert!(lab.event("MetricsDoubtful").contains(words));
    let doctor = format!("doctor web --prometheus-url {PROMETHEUS}");
    lab.haldane(&doctor).says(0, words).says(0, "the only phase has no stable to compare with");
    lab.haldane(&format!("{doctor} --strict")).says(1, words);
}

/// It is scraped as often as it is read, and each scrape takes half of that time.
#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn no_sample_of_a_pod_that_is_slow_to_scrape_is_lost() {
    let mut lab = Namespace::without_controller("late");
    let [mut deployment, service] = self_loaded(1, 5);
    let settings = deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().unwrap();
    settings.extend([
        json!({"name": "ERROR_PERCENT", "value": "100"}),
        json!({"name": "SCRAPE_DELAY_MS", "value": "3000"}),
    ]);
    lab.run_plain([deployment, service]);
    let slow = format!("{}:8080", lab.get("pods")["items"][0]["status"]["podIP"].as_str().unwrap());
    let mut beside = Namespace::without_controller("prompt");
    beside.run_plain(self_loaded(1, 5));
    let healthy = format!("{}:8080", beside.get("pods")["items"][0]["status"]["podIP"].as_str().unwrap());
    let job = json!({"job_name": "pod", "scrape_interval": "6s", "scrape_timeout": "6s", "static_configs": [{"targets": [slow, healthy]}]});
    let prometheus = Prometheus::start(job, &[]);

    // Runs that start at every second of the scrape's cycle. With no lag, half of them see only the healthy pod, and pass.
    let metric = json!({"prometheus": {"counter": "http_requests_total{path='/'}", "errors": "code=~'5..'"}, "min": "99%", "minCount": 5});
    std::thread::scope(|scope| {
        for second in 0..6 {
            let flags = format!(
                "analyze -f - --prometheus-url http://{} --canary web --interval 6s --warm-up {}s --hold-limit 60s",
                prometheus.address,
                second + 1
            );
            let file = crate::support::template(metric.clone());
            scope.spawn(move || {
                let mut command = Command::new(crate::support::HALDANE);
                run(command.args(flags.split(' ')), &file).says(1, "below 99%; breach 3 of 3")
            });
        }
    });
}
