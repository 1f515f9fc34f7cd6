//! Rollbacks that have a surge of their own.

use serde_json::json;

use crate::support::namespace::*;

/// Stable's six pods and the canary's four. A quota is no tighter bound: Kubernetes recounts its use from a cache
/// after a deletion, and may then admit a pod too many.
const ROLLBACK_CEILING: usize = 10;

/// Six pods with a surge of 1, of which four are the canary's.
fn at_two_thirds(name: &str, mode: &str) -> Namespace {
    let spec = json!({"mode": mode, "rollbackSurge": "100%", "phases": [{"percent": 66, "approval": true}]});
    let mut lab = Namespace::adopted(name, 6, canary(passing(), spec));
    lab.haldane("doctor web").says(0, "takes 1 round of pod starts, or about");
    lab.deploy_until_approval();
    lab.assert_bounds(6, 6, 7);
    lab
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn stable_starts_all_its_missing_pods_at_once() {
    let mut lab = at_two_thirds("one-round", "Numbered");
    let mut deployments = crate::support::watch::Watch::start(&lab.name, "deployments");
    deployments.until(|it| it["metadata"]["name"] == "web-v1");
    lab.haldane("abort web").ok();
    let grown = deployments.until(|it| it["metadata"]["name"] == "web-v1" && it["spec"]["replicas"] != 2);
    assert_eq!(grown["spec"]["replicas"], 6);
    lab.wait().says(1, "web-v2 was rolled back");
    lab.assert_bounds(6, 6, ROLLBACK_CEILING);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn under_a_quota_it_goes_on_in_batches_and_loses_no_capacity() {
    let mut lab = at_two_thirds("one-round-quota", "InPlace");
    lab.kubectl("create quota pods --hard pods=8").ok();
    lab.kubectl("wait quota/pods --for jsonpath={.status.used.pods}=6 --timeout 2m").ok();
    lab.haldane("abort web").ok();
    lab.wait().says(1, "web-v2 was rolled back");
    lab.events.ever(|event| event["message"].to_string().contains("exceeded quota"));
    lab.assert_bounds(6, 6, ROLLBACK_CEILING);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn pods_that_a_quota_keeps_refusing_are_asked_for_anew() {
    for mode in ["Numbered", "InPlace"] {
        let mut lab = at_two_thirds(&format!("one-round-refused-{}", mode.to_lowercase()), mode);
        lab.kubectl("create quota pods --hard pods=6").ok();
        lab.kubectl("wait quota/pods --for jsonpath={.status.used.pods}=6 --timeout 2m").ok();
        lab.haldane("abort web").ok();
        lab.canaries.until(|it| it["status"]["rollback"]["askedAt"].is_string());
        lab.kubectl(r#"patch quota pods --patch {"spec":{"hard":{"pods":"7"}}}"#).ok();
        lab.until("RolledBack", "Aborted");
        lab.assert_bounds(6, 6, ROLLBACK_CEILING);
    }
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_stuck_stable_pod_is_replaced_though_a_quota_refuses_others() {
    let mut lab = at_two_thirds("one-round-stuck", "Numbered");
    // Or stable would cover for this pod, before the rollback could meet it.
    lab.controller = None;
    lab.turn_unready(1);
    lab.kubectl("wait deployment/web-v1 --for jsonpath={.status.unavailableReplicas}=1 --timeout 2m").ok();
    lab.kubectl("create quota pods --hard pods=7").ok();
    lab.kubectl("wait quota/pods --for jsonpath={.status.used.pods}=6 --timeout 2m").ok();
    lab.haldane("abort web").says(3, "it takes effect when one runs");
    lab.start_controller();
    assert_eq!(lab.event("PodsReplaced"), "replacing 1 unready pod of web-v1, which the rollback is waiting for");
    lab.until("RolledBack", "Aborted");
    lab.assert_bounds(6, 5, ROLLBACK_CEILING);
}
