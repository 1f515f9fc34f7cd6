//! Releases, from the change of template to the outcome.

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::server::free_address;

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_good_release_keeps_the_bounds_loses_no_request_and_restarts_no_pod() {
    let phases = json!({"phases": [{"percent": 25, "approval": true}, {"percent": 50, "approval": true}, {"percent": 100, "approval": true}]});
    let mut lab = Namespace::new("good", &[]);
    lab.run_plain(web(8, json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 2}}}})));
    let load = lab.load(40);
    lab.apply(&[canary(success_rate(), phases)]).ok();
    lab.wait().says(0, "web-v1 runs all 8 pods");
    lab.assert_bounds(8, 8, 10);

    lab.deploy("VERSION=2");
    let mut analysed = Vec::new();
    for (percent, stable, new) in [(25, 6, 2), (50, 4, 4), (100, 0, 8)] {
        lab.until_says("AwaitingApproval", "ApprovalNeeded", &format!("at {percent}%"));
        lab.assert_replicas(&[("web", 0), ("web-v1", stable), ("web-v2", new)]);
        lab.kubectl("get hc").says(0, &format!("{percent}%   v1 {stable}/{stable}   v2 {new}/{new}"));
        analysed = lab.pod_uids("haldane.dev/revision=2");
        lab.haldane("approve web").ok();
    }
    lab.wait().says(0, "web-v2 runs all 8 pods");
    lab.assert_replicas(&[("web", 0), ("web-v2", 8)]);
    assert_eq!(lab.pod_uids("app=web"), analysed);
    lab.assert_bounds(8, 8, 10);
    load.assert_none_lost();

    assert!(lab.event("Advanced").starts_with("phase 1 of 3 passed: success-rate is 100%"));
    lab.kubectl("wait analysisrun/web-v2 --for jsonpath={.status.outcome}=Promoted").ok();
    let run = lab.get("analysisrun web-v2");
    assert!(
        run["status"]["queries"][0]["sent"][1]
            .as_str()
            .unwrap()
            .contains(r#"pod=~"web-v2-[b-df-hj-np-tv-xz24-9]{5,10}-[b-df-hj-np-tv-xz24-9]{5}",path="/",code!=""}"#)
    );
    assert_eq!(run["spec"]["commands"][2], json!({"verb": "approve", "phase": 3, "by": "admin"}));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_shipped_template_rolls_back_a_canary_that_answers_only_5xx_and_a_slow_one() {
    let http = json!({"metrics": null, "templates": [{"name": "http", "kind": "ClusterAnalysisTemplate"}]});
    let mut lab = Namespace::adopted("shipped", 2, canary(json!({}), json!({"analysis": http})));
    let _load = lab.load(100);
    lab.canaries.until(|canary| canary["status"]["conditions"][3]["status"] == "True");

    lab.deploy("ERROR_PERCENT=100");
    lab.wait().says(1, "success-rate is 0%, below 99% (stable 100%); past the critical 80%");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);
    lab.deploy("ERROR_PERCENT=0 DELAY_MS=700");
    lab.wait().says(1, "breach 3 of 3");
    assert!(lab.event("BreachLimit").contains("rolling back web-v3 at 50%: p99 is 99"));
    lab.assert_bounds(2, 2, 3);

    lab.haldane("retry web --note flaky").says(0, "web Progressing");
    lab.haldane("abort web --note enough").ok();
    lab.wait().says(1, "web-v4 was rolled back: admin ran abort (enough)");
    lab.haldane("abort web").says(2, "no release is running");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn no_data_nan_and_a_dead_prometheus_hold_and_never_promote() {
    let dead = format!("http://{}", free_address());
    let mut lab = Namespace::new("blind", &["--allow-address", &dead]);
    lab.adopt(web(2, json!({})), canary(passing(), json!({})));
    let cases = [
        (constant("no_such_metric"), "NoData", "no series matches"),
        (constant("vector(0) / 0"), "NoData", "gave NaN"),
        (merged(passing(), json!({"prometheus": {"address": dead}})), "QueryFailed", "Connection refused"),
    ];
    for (version, (metric, reason, cause)) in cases.into_iter().enumerate() {
        lab.apply(&[canary(metric, json!({"analysis": {"holdLimit": "4s"}}))]).ok();
        lab.canaries.until(|canary| {
            canary["status"]["conditions"][3]["message"].as_str().is_some_and(|found| found.contains(cause))
        });
        lab.deploy(&format!("VERSION={version}"));
        lab.until_says("Holding", reason, cause);
        lab.wait().says(1, "no evidence for 4s");
    }
    assert!(lab.canaries.objects().iter().all(|canary| canary["status"]["phase"] != 2));
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn pods_that_never_turn_ready_or_flicker_roll_back_at_the_deadline() {
    let mut lab = Namespace::new("unready", &[]);
    // Longer than two of the pod's ready spells, since a busy kubelet can miss the gap between them.
    lab.adopt(web(2, json!({})), canary(passing(), json!({"analysis": {"passes": 16}})));
    lab.kubectl(r#"patch deployment web -p {"spec":{"progressDeadlineSeconds":20}}"#).ok();
    lab.deploy("READY=never");
    lab.wait().says(1, "a batch was not ready within 20s: web-v2 has 0 of 1 pods ready");
    lab.assert_bounds(2, 2, 3);
    lab.deploy("READY=flicker");
    lab.wait().says(1, "the pods of web-v3 did not stay ready for 20s");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_service_that_selects_only_stable_holds_and_is_named() {
    let version = |name: &str| json!({"spec": {"template": {"metadata": {"labels": {"version": name}}}}});
    let [deployment, service] = web(2, version("one"));
    let mut lab = Namespace::new("pinned", &[]);
    lab.adopt(
        [deployment, merged(service.clone(), json!({"spec": {"selector": {"version": "one"}}}))],
        canary(passing(), json!({})),
    );
    lab.kubectl(&format!("patch deployment web -p {}", version("two"))).ok();
    lab.until_says("Holding", "ServiceExcludesCanary", "the Service web selects version=one");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2), ("web-v2", 0)]);
    lab.apply(&[service]).ok();
    lab.wait().says(0, "web-v2 runs all 2 pods");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_third_version_and_a_new_budget_mid_release() {
    let mut lab = Namespace::awaiting_approval("third", 4);
    lab.deploy("VERSION=3");
    let awaiting = |stable: u64, new: u64| {
        move |canary: &Value| {
            let status = &canary["status"];
            status["reason"] == "ApprovalNeeded"
                && status["canary"]["revision"] == 3
                && status["stable"]["ready"] == stable
                && status["canary"]["ready"] == new
        }
    };
    lab.canaries.until(awaiting(2, 2));
    lab.assert_replicas(&[("web", 0), ("web-v1", 2), ("web-v3", 2)]);
    lab.assert_bounds(4, 4, 5);
    lab.kubectl("wait analysisrun/web-v2 --for jsonpath={.status.outcome}=Superseded").ok();

    lab.kubectl("scale deployment/web --replicas 6").ok();
    lab.canaries.until(awaiting(3, 3));
    lab.kubectl("scale hc/web --replicas 2").ok();
    lab.canaries.until(awaiting(1, 1));
    lab.haldane("abort web --now").ok();
    lab.wait().says(1, "admin ran abort --now");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn kill_9_in_each_state_changes_no_outcome() {
    let mut lab = Namespace::new("killed", &[]);
    lab.run_plain(web(2, json!({})));
    let load = lab.load(30);
    let kill_in = |lab: &mut Namespace, state: &str, reason: &str| {
        let status = lab.until(state, reason);
        lab.start_controller();
        status
    };
    lab.apply(&[canary(success_rate(), held_at_half())]).ok();
    kill_in(&mut lab, "Adopting", "MovingPods");
    kill_in(&mut lab, "Healthy", "Ready");

    lab.deploy("VERSION=2");
    kill_in(&mut lab, "Progressing", "MovingPods");
    kill_in(&mut lab, "AwaitingApproval", "ApprovalNeeded");
    lab.haldane("pause web").ok();
    kill_in(&mut lab, "Paused", "Paused");
    lab.apply(&[canary(merged(success_rate(), json!({"min": 99})), held_at_half())]).ok();
    kill_in(&mut lab, "Invalid", "InvalidSpec");
    lab.apply(&[canary(success_rate(), held_at_half())]).ok();
    lab.haldane("resume web").ok();
    lab.haldane("approve web").ok();
    kill_in(&mut lab, "Progressing", "Promoting");
    lab.wait().says(0, "web-v2 runs all 2 pods");
    load.assert_none_lost();

    let _load = lab.load(30);
    lab.deploy("ERROR_PERCENT=50");
    kill_in(&mut lab, "Holding", "Breach");
    kill_in(&mut lab, "RollingBack", "BreachLimit");
    kill_in(&mut lab, "RolledBack", "BreachLimit");
    let counted = lab.canaries.objects().into_iter().filter(|canary| canary["status"]["canary"]["revision"] == 3);
    let mut breaches: Vec<Value> =
        counted.map(|canary| canary["status"]["metrics"][0]["phaseBreaches"].clone()).collect();
    breaches.dedup();
    assert_eq!(breaches, [0, 1, 2, 3]);

    lab.kubectl("delete hc web --wait=false").ok();
    kill_in(&mut lab, "HandingBack", "MovingPods");
    lab.kubectl("wait hc/web --for delete --timeout 5m").ok();
    lab.assert_replicas(&[("web", 2)]);
    lab.assert_bounds(2, 2, 3);
}
