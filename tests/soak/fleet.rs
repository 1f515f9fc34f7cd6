//! A Fleet of three real clusters, of which the hub is one. `tests/lab/with-members` joins them.

use std::process::Command;

use crate::support::fleet::{Fleet, Member};
use crate::support::namespace::*;
use crate::support::{HALDANE, run};

fn set_link(member: usize, state: &str) {
    run(Command::new("ip").args(["link", "set", &format!("member{member}"), state]), "").ok();
}

#[test]
#[ignore = "takes minutes on three lab clusters: run `make soak`"]
fn three_clusters_keep_in_lockstep_through_failures_a_dead_hub_and_a_partition() {
    let servers = ["https://127.0.0.1:6443", "https://10.200.1.2:6443", "https://10.200.2.2:6443"];
    let hub = Namespace::new("shop", &servers.map(|server| ["--allow-address", server]).concat());
    let member = |(index, name): (usize, &str)| {
        let kubeconfig = lab(&if index == 0 { "kubeconfig".into() } else { format!("member{index}.kubeconfig") });
        Member { name: name.into(), namespace: "shop".into(), server: servers[index].into(), kubeconfig }
    };
    let mut fleet = Fleet::new(hub, ["hub", "eu", "us"].into_iter().enumerate().map(member).collect());
    let waits_at = |member: &Member, phase: u32| {
        member.kubectl(&format!("wait hc/web --timeout 3m --for jsonpath={{.status.phase}}={phase}"));
        member.kubectl("wait hc/web --timeout 3m --for jsonpath={.status.reason}=WaitingForFleet");
    };

    // With the hub killed after an approval was asked for, nobody advances, and a breach still rolls back.
    fleet.release("2", None);
    fleet.until("AwaitingApproval", "2 is in phase 1");
    fleet.hub.controller = None;
    fleet.haldane("approve web").says(3, "no hub has answered");
    fleet.members[2].set_gate("2", true);
    fleet.members[2].kubectl("wait hc/web --timeout 3m --for jsonpath={.status.state}=RolledBack");
    assert_eq!(fleet.places(), "1 1 v1");
    fleet.hub.start_controller();
    fleet.until("Halted", "it failed in us");
    fleet.members[2].set_gate("2", false);
    fleet.haldane("retry web us").ok();
    fleet.haldane("wait web --release 2").ok();
    assert_eq!(fleet.places(), "v2 v2 v3");

    // A member that is cut off is no pass, though it had passed.
    fleet.release("3", None);
    fleet.until("AwaitingApproval", "3 is in phase 1");
    set_link(1, "down");
    fleet.haldane("approve web").ok();
    fleet.until("Progressing", "nobody advances without eu");
    fleet.members.iter().for_each(|member| waits_at(member, 1));
    set_link(1, "up");
    fleet.haldane("wait web --release 3").ok();
    assert_eq!(fleet.places(), "v3 v3 v4");

    fleet.release("4", Some(1));
    fleet.until("Halted", "4 is in phase 1 of 2 (50%), and it failed in eu");
    fleet.haldane("ignore web eu").ok();
    fleet.approve_and_finish("4");
    assert_eq!(fleet.places(), "v4 v3 v5");

    // One that cannot be reached delays no other's rollback, and has its own when it can.
    fleet.release("5", Some(0));
    fleet.until("Halted", "5 is in phase 1 of 2 (50%), and it failed in hub");
    set_link(1, "down");
    fleet.haldane("cancel web").ok();
    fleet.members[2].run(HALDANE, "wait web", "").says(1, "ran cancel (for the Fleet web)");
    assert_eq!(fleet.places(), "v4 1 v5");
    set_link(1, "up");
    fleet.haldane("wait web --release 5").says(1, "admin ran fleet cancel");
    assert_eq!(fleet.places(), "v4 v3 v5");
}
