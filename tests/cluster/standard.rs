//! The standard strategy, and what keeps new pods from starting.

use serde_json::json;

use crate::support::namespace::*;

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_standard_canary_is_extra_goes_at_once_and_then_replaces_stable() {
    let standard = merged(held_at_half(), json!({"strategy": "Standard"}));
    let mut lab = Namespace::adopted("standard", 4, canary(passing(), standard));
    lab.assert_bounds(4, 4, 5);
    for (revision, verb, exit) in [(2, "abort", 1), (3, "approve", 0)] {
        lab.deploy(&format!("VERSION={revision}"));
        lab.canaries.until(|canary| {
            canary["status"]["reason"] == "ApprovalNeeded" && canary["status"]["lastRevision"] == revision
        });
        lab.assert_replicas(&[("web", 0), ("web-v1", 4), (&format!("web-v{revision}"), 2)]);
        lab.haldane(&format!("{verb} web")).ok();
        lab.wait().says(exit, "");
        lab.assert_bounds(4, 4, 6);
    }
    lab.assert_replicas(&[("web", 0), ("web-v3", 4)]);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_refusal_a_quota_and_a_scheduling_rule_are_each_named() {
    let mut lab = Namespace::adopted("refused", 2, canary(passing(), json!({})));
    lab.kubectl("label namespace refused pod-security.kubernetes.io/enforce=restricted").ok();
    lab.kubectl(r#"patch deployment web -p {"spec":{"template":{"spec":{"hostPID":true}}}}"#).ok();
    lab.wait().says(2, "a dry run was refused").says(2, "hostPID=true");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);

    lab.kubectl("create quota small --hard pods=2").ok();
    lab.kubectl("wait quota/small --for jsonpath={.status.used.pods}=2").ok();
    lab.haldane("doctor web").says(0, "the ResourceQuota small has no room for more pods");
    lab.kubectl(
        r#"patch deployment web -p {"spec":{"template":{"spec":{"hostPID":null,"nodeSelector":{"disk":"gold"}}}}}"#,
    )
    .ok();
    lab.until_says("Progressing", "MovingPods", "exceeded quota: small");
    lab.kubectl("delete quota small").ok();
    lab.until_says(
        "Progressing",
        "MovingPods",
        "a pod cannot be scheduled: 0/1 nodes are available: 1 node(s) didn't match",
    );
}
