//! Releases that wait for a window or a Freeze, and the people who go through them.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::namespace::*;

/// A window of one hour that opens in twelve.
fn shut_windows() -> Value {
    let clock = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
    json!([{"from": clock(12), "to": clock(13), "timeZone": "UTC"}])
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_version_waits_for_its_window_and_a_hotfix_does_not() {
    let mut lab =
        Namespace::adopted("hours", 2, canary(passing(), json!({"mode": "InPlace", "windows": shut_windows()})));
    let first_pods = lab.pod_uids("app=web");
    lab.deploy("VERSION=2");
    let waiting = lab.until_says("Paused", "OutsideWindow", "waits to start, since no release window is open until");
    assert!(waiting["blackout"]["until"].is_string(), "{waiting:#}");
    lab.haldane("promote web").says(2, "only `haldane promote --full` goes on outside them");
    lab.haldane("abort web").says(2, "apply stable's template again");
    assert_eq!(lab.pod_uids("app=web"), first_pods);

    lab.haldane("promote web --full --note INC-42").ok();
    lab.kubectl("rollout status deployment/web").ok();
    lab.events.ever(|event| event["reason"] == "Promoted");
    lab.haldane("history web --report 2").says(0, "ran promote --full (INC-42), outside the release windows");

    let wrong = json!([{"from": "09:00", "to": "16:00", "timeZone": "Europe/Berln"}]);
    lab.apply(&[canary(passing(), json!({"mode": "InPlace", "windows": wrong}))]).ok();
    lab.wait().says(2, "spec.windows[0].timeZone: `Europe/Berln` is no time zone");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_freeze_holds_a_release_against_all_but_its_own_verb() {
    let mut lab = Namespace::adopted("frozen", 2, canary(passing(), held_at_half()));
    for (account, role) in [("operator", "haldane-operator"), ("commander", "haldane-freezer")] {
        lab.kubectl(&format!("create serviceaccount {account}")).ok();
        lab.kubectl(&format!(
            "create clusterrolebinding frozen-{account} --clusterrole {role} --serviceaccount frozen:{account}"
        ))
        .ok();
    }
    lab.haldane("freeze typo -l team=nobody").says(2, "nothing is frozen");
    lab.deploy("VERSION=2");
    lab.haldane("wait web --phase 3").says(2, "are 1 to 2");
    lab.haldane("wait web --phase 1").ok();
    lab.assert_replicas(&[("web", 0), ("web-v1", 1), ("web-v2", 1)]);

    lab.haldane_as("commander", "freeze incident --for 2h --note INC-7").says(0, "in the namespace frozen until");
    lab.haldane_as("commander", "freeze incident --for 1h").says(2, "lasts longer");
    lab.until_says("Paused", "Frozen", "the Freeze incident (INC-7) is in force until");
    lab.haldane("approve web").ok();
    lab.start_controller();
    lab.haldane_as("operator", "promote web --full").says(4, "you need the RBAC verb override");
    lab.haldane_as("operator", "unfreeze incident").says(4, "forbidden");
    lab.haldane_as("operator", "abort web").ok();
    lab.wait().says(1, "was rolled back");

    lab.deploy("VERSION=3");
    lab.haldane_as("commander", "promote web --full").says(0, "goes through the Freeze incident");
    lab.wait().says(0, "web-v3 runs all 2 pods");
    lab.haldane("history web --report 3").says(0, "commander ran promote --full, through the Freeze incident");

    // A Freeze that ends needs no one to wake the release.
    lab.deploy("VERSION=4");
    lab.until_says("Paused", "Frozen", "waits to start");
    let soon = Timestamp::now() + SignedDuration::from_secs(3);
    lab.kubectl(&format!("patch freeze incident --type merge -p {}", json!({"spec": {"until": soon.to_string()}})))
        .ok();
    lab.until("AwaitingApproval", "ApprovalNeeded");
    lab.haldane("unfreeze incident").ok();
    lab.haldane("unfreeze incident").says(2, "there is no Freeze incident");
}
