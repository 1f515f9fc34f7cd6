//! Pods that drop out and Services that move, with the service keeping its capacity.

use serde_json::json;

use crate::support::namespace::*;

fn until_ready(lab: &mut Namespace, stable: u32, canary: u32) {
    let ready = |side: &str, found: &serde_json::Value| found["status"][side]["ready"].as_u64();
    lab.canaries
        .until(|found| [ready("stable", found), ready("canary", found)] == [Some(stable.into()), Some(canary.into())]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn stable_covers_for_a_canary_pod_and_its_own_stuck_pod_is_replaced_in_a_rollback() {
    let mut lab = Namespace::awaiting_approval("cover", 2);
    lab.turn_unready(2);
    until_ready(&mut lab, 2, 0);
    lab.kubectl("delete pods -l haldane.dev/revision=2 --wait=false").ok();
    until_ready(&mut lab, 1, 1);

    // Or stable would cover for this pod too, before the rollback could meet it.
    lab.controller = None;
    lab.turn_unready(1);
    lab.kubectl("wait deployment/web-v1 --for jsonpath={.status.unavailableReplicas}=1 --timeout 2m").ok();
    lab.haldane("abort web").says(3, "it takes effect when one runs");
    lab.start_controller();
    lab.wait().says(1, "RolledBack");
    assert_eq!(lab.event("PodsReplaced"), "replacing 1 unready pod of web-v1, which the rollback is waiting for");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_service_that_moves_to_the_new_pods_keeps_them_until_it_is_put_back() {
    let mut lab = Namespace::adopted("moved", 2, canary(passing(), held_at_half()));
    let ([deployment, service], tier) = (web(2, json!({})), json!({"tier": "gold"}));
    let relabelled = merged(deployment, json!({"spec": {"template": {"metadata": {"labels": tier}}}}));
    lab.apply(&[relabelled, merged(service.clone(), json!({"spec": {"selector": tier}}))]).ok();
    lab.until_says("AwaitingApproval", "ApprovalNeeded", "so the canary's take all its requests");
    let load = lab.load(20);
    lab.haldane("abort web").ok();
    lab.wait().says(1, "so those of web-v2 stay to serve it");
    let status = lab.canaries.until(|canary| canary["status"]["stable"]["ready"] == 2 && canary["status"]["state"] == "RollingBack")["status"].take();
    assert_eq!([&status["stable"]["traffic"], &status["canary"]["traffic"]], [0, 100]);
    lab.apply(&[service]).ok();
    lab.until("RolledBack", "Aborted");
    load.assert_none_lost();
}
