//! A Fleet whose two members are namespaces of the one cluster. `make soak` has three clusters.

use crate::support::HALDANE;
use crate::support::fleet::{Fleet, Member};
use crate::support::namespace::*;

const SERVER: &str = "https://127.0.0.1:6443";

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_fleet_halts_at_one_failure_and_is_promoted_after_a_retry() {
    let _other = Namespace::without_controller("fleet-us");
    let hub = Namespace::new("fleet-eu", &["--allow-address", SERVER, "--watch-namespace", "fleet-us"]);
    let member = |name: &str| Member {
        name: name.into(),
        namespace: format!("fleet-{name}"),
        server: SERVER.into(),
        kubeconfig: lab("kubeconfig"),
    };
    let mut fleet = Fleet::new(hub, vec![member("eu"), member("us")]);
    fleet.members[0].release("2", false);
    fleet.until("Progressing", "has yet to reach us (it has 1)");
    fleet.members[0].run(HALDANE, "promote web", "").says(2, "run `haldane fleet approve`");
    fleet.members[1].release("2", true);
    fleet
        .haldane("wait web --release 2 --timeout 10m")
        .says(3, "it failed in us (constant is 0, below 1; breach 3 of 3)");
    fleet.haldane("retry web eu").says(2, "that member has not failed");

    fleet.members[1].set_gate("2", false);
    fleet.haldane("retry web us --note mended").ok();
    fleet.approve_and_finish("2");
    assert_eq!(fleet.places(), "v2 v3");
    let (page, listed) = (fleet.haldane("status web").says(0, "2 is promoted").out, fleet.hub.get("fleet web"));
    let history = listed["status"]["history"].as_array().unwrap();
    let shown = Vec::from_iter(page.lines().rev().take(5).map(|line| line.split_once(' ').unwrap().1));
    assert_eq!(shown, Vec::from_iter(history.iter().rev().take(5).map(|note| note["message"].as_str().unwrap())));
    fleet.haldane("status web -o json").says(0, "admin ran fleet approve");
    assert!(
        fleet.hub.get("har fleet.web-v1").to_string().contains("mended")
            && fleet.hub.get("events").to_string().contains("MemberFailed")
    );
    assert_eq!(
        fleet.members[1].run("kubectl", "auth can-i patch hc --as system:serviceaccount:fleet-us:haldane-hub", "").out,
        "no\n"
    );
}
