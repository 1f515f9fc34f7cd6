//! Stories of StatefulSets and Knative Services.

use serde_json::{Value, json};

use super::random_other_kinds::serving;
use super::stage::{HOUR, Stage};
use crate::Behaviour;
use haldane_api::{Reason, State, TargetKind, TargetRef, Verb};
use haldane_base::Span;
use haldane_core::rollout::{Write, stateful_set};

const KINDS: [(TargetKind, u32); 2] = [(TargetKind::StatefulSet, 4), (TargetKind::KnativeService, 100)];

fn at_rest(kind: TargetKind, mut spec: Value) -> Stage {
    spec["targetRef"] = json!(TargetRef::to(kind, "web"));
    Stage::new(4, 0, Behaviour::Good, spec)
}

fn awaiting_approval(kind: TargetKind, percent: u32) -> Stage {
    let mut stage =
        at_rest(kind, json!({"phases": [{"percent": percent, "approval": true}]})).deploying(Behaviour::Good);
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage
}

#[test]
fn a_good_version_is_promoted_and_each_bad_one_is_rolled_back() {
    use Behaviour::*;
    for (kind, whole) in KINDS {
        for behaviour in [Good, Errors, Slow, Silent, Unready, Crashes, Hangs] {
            let mut stage = at_rest(kind, json!({})).deploying(behaviour);
            stage.pass(HOUR * 2);
            let (state, version) = if behaviour == Good { (State::Healthy, "1") } else { (State::RolledBack, "0") };
            assert_eq!(
                (stage.status().state, serving(&stage.world)),
                (Some(state), vec![(version, whole)]),
                "{kind} {behaviour:?}"
            );
        }
    }
}

#[test]
fn a_stateful_set_is_healthy_only_once_the_last_pod_of_a_promotion_or_a_restart_is_ready() {
    let query = json!({"name": "up", "prometheus": {"query": "min(up{pod=~'{{ pods }}'})"}, "min": 1});
    let mut stage =
        at_rest(TargetKind::StatefulSet, json!({"analysis": {"metrics": [query]}})).deploying(Behaviour::Good);
    for reason in [Reason::Promoting, Reason::Restarting] {
        stage.until_says(State::Progressing, reason);
        stage.until(|status| status.reason != Some(reason));
        assert_eq!((stage.status().reason, serving(&stage.world)), (Some(Reason::Ready), vec![("1", 4)]));
        stage.world.edit_target(|target| target.stamp = Some(reason.to_string()));
        let generation = stage.world.target.generation;
        stage.until(|status| status.observed_target_generation == generation);
        assert_ne!(stage.status().state, Some(State::Healthy));
    }
    assert!(!stage.log.notes.contains(&Reason::SameQuery));
}

#[test]
fn a_restart_of_a_stateful_set_is_not_over_while_its_pods_are_unlisted() {
    let mut stage = at_rest(TargetKind::StatefulSet, json!({}));
    stage.world.listing_fault = Some("pods is forbidden".into());
    stage.world.edit_target(|target| target.stamp = Some("now".into()));
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.status().reason), (Some(State::Progressing), Some(Reason::Restarting)));
    stage.world.listing_fault = None;
    stage.until_says(State::Healthy, Reason::Ready);
}

#[test]
fn with_the_controller_down_a_new_template_gets_no_pod_and_no_request() {
    for (kind, whole) in KINDS {
        let mut stage = at_rest(kind, json!({}));
        stage.world.restart(HOUR * 2);
        stage.world.deploy(Behaviour::Down);
        stage.world.stop_pod(3);
        stage.pass(HOUR);
        assert_eq!(serving(&stage.world), [("0", whole)]);
    }
}

#[test]
fn the_last_gate_leaves_stable_a_part_and_a_finished_release_can_be_undone() {
    for ((kind, whole), kept) in KINDS.into_iter().zip([1, 10]) {
        let mut stage = awaiting_approval(kind, 100);
        assert_eq!(serving(&stage.world), [("0", kept), ("1", whole - kept)]);
        stage.world.command(Verb::Approve);
        stage.pass(HOUR);
        stage.world.collect_revisions();
        stage.world.command(Verb::Rollback);
        stage.pass(HOUR);
        assert_eq!((stage.status().state, serving(&stage.world)), (Some(State::RolledBack), vec![("0", whole)]));
    }
}

#[test]
fn deleting_the_canary_mid_release_leaves_only_stable() {
    for (kind, whole) in KINDS {
        let mut stage = awaiting_approval(kind, 50);
        stage.world.deleting = true;
        stage.pass(HOUR);
        assert_eq!((stage.world.has_finalizer, serving(&stage.world)), (false, vec![("0", whole)]));
    }
}

#[test]
fn a_hand_back_waits_for_a_pod_that_is_away_while_others_are_outdated_but_not_past_the_deadline() {
    for (away_for, waits_for) in [(Span::secs(100), Span::secs(100)), (HOUR, super::stage::DEADLINE)] {
        let mut stage = awaiting_approval(TargetKind::StatefulSet, 50);
        stage.world.command(Verb::Approve);
        stage.pass(HOUR);
        stage.world.stateful_set.is_parallel = true;
        stage.world.stateful_set.pods.get_mut(&0).unwrap().ready_at = stage.world.now + away_for;
        stage.pass(Span::secs(1));
        stage.world.edit_target(|target| target.stamp = Some("restart".into()));
        // A batch that is overdue takes nothing from the wait.
        stage.world.status.batch = Some(haldane_api::Batch { since: stage.world.now - HOUR, ..Default::default() });
        stage.world.deleting = true;
        stage.pass(waits_for - Span::secs(5));
        stage.assert_says("Kubernetes would stop another pod and the pod web-0 is ");
        assert_eq!((stage.world.has_finalizer, serving(&stage.world)), (true, vec![("1", 3)]));
        stage.pass_unaudited(Span::secs(10));
        assert!(!stage.world.has_finalizer, "{}", stage.status().message);
    }
}

#[test]
fn a_rollback_takes_the_pod_that_is_not_ready_first_and_waits_for_the_disruption_budget() {
    let mut stage = awaiting_approval(TargetKind::StatefulSet, 75);
    stage.world.stateful_set.pods.get_mut(&2).unwrap().ready_at = crate::cluster::NEVER;
    stage.world.stateful_set.refuses_evictions = true;
    stage.world.command(Verb::Abort);
    stage.pass(Span::secs(300));
    assert_eq!(serving(&stage.world), [("0", 2), ("1", 2)]);
    stage.world.stateful_set.refuses_evictions = false;
    stage.pass(HOUR);
    let removed = stage.log.writes.iter().filter_map(|write| match write {
        Write::StatefulSet(stateful_set::Write::Evict(pod) | stateful_set::Write::Delete(pod)) => Some(pod),
        _ => None,
    });
    assert_eq!(Vec::from_iter(removed), ["web-2", "web-3", "web-1"]);
}

#[test]
fn scaling_mid_release_keeps_the_phases_share() {
    let mut stage = awaiting_approval(TargetKind::StatefulSet, 50);
    for replicas in [8, 2] {
        stage.scale(replicas);
        stage.pass(Span::secs(600));
        assert_eq!(serving(&stage.world), [("0", replicas / 2), ("1", replicas / 2)]);
    }
}

#[test]
fn a_stable_whose_pods_are_all_broken_does_not_keep_its_fix_out() {
    let mut stage = at_rest(TargetKind::StatefulSet, json!({}));
    stage.world.stateful_set.pods.values_mut().for_each(|pod| pod.ready_at = crate::cluster::NEVER);
    stage.world.deploy(Behaviour::Good);
    stage.pass(HOUR * 2);
    assert_eq!((stage.status().state, serving(&stage.world)), (Some(State::Healthy), vec![("1", 4)]));
}

#[test]
fn a_fix_reaches_a_stateful_set_whose_only_pod_is_broken() {
    let mut stage = at_rest(TargetKind::StatefulSet, json!({}));
    stage.world.versions[0] = Behaviour::Unready;
    stage.world.stateful_set.pods.clear();
    stage.pass(HOUR);
    assert_eq!(stage.world.stateful_set.pods.len(), 1);
    stage.world.deploy(Behaviour::Good);
    stage.pass(HOUR * 2);
    assert_eq!((stage.status().state, serving(&stage.world)), (Some(State::Healthy), vec![("1", 4)]));
}

#[test]
fn a_stable_pod_that_fails_its_probe_for_a_moment_keeps_its_version() {
    let mut stage = at_rest(TargetKind::StatefulSet, json!({})).deploying(Behaviour::Good);
    stage.world.stateful_set.refuses_evictions = true;
    stage.pass(Span::secs(120));
    let (now, first) = (stage.world.now, stage.world.stateful_set.pods.get_mut(&0).unwrap());
    (first.ready_at, first.dropped_out_at) = (now + Span::secs(30), Some(now));
    stage.pass(Span::secs(120));
    assert_eq!(serving(&stage.world), [("0", 4)]);
}

#[test]
fn a_rollback_ends_though_a_scale_down_has_left_two_unready_pods_behind() {
    let mut stage = awaiting_approval(TargetKind::StatefulSet, 50);
    stage.world.stateful_set.pods.range_mut(2..).for_each(|(_, pod)| pod.ready_at = crate::cluster::NEVER);
    stage.scale(2);
    stage.world.command(Verb::Abort);
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.world.stateful_set.pods.len()), (Some(State::RolledBack), 2));
}

#[test]
fn a_tag_on_a_revision_that_fails_does_not_keep_its_traffic_there() {
    let mut stage = awaiting_approval(TargetKind::KnativeService, 25);
    stage.world.knative.tagged = Some("web-00002".into());
    stage.world.knative.revisions[1].failed_at = Some(stage.world.now);
    stage.pass(Span::secs(5));
    assert_eq!(serving(&stage.world), [("0", 100)]);
    assert!(stage.log.notes.contains(&Reason::RouteReset));
}

#[test]
fn a_new_revision_gets_all_the_traffic_only_if_stable_had_failed_before_it_came() {
    let mut stage = awaiting_approval(TargetKind::KnativeService, 25);
    stage.world.knative.revisions[0].failed_at = Some(stage.world.now);
    stage.pass(Span::secs(60));
    assert_eq!(serving(&stage.world), [("0", 75), ("1", 25)]);
    stage.world.deploy(Behaviour::Good);
    stage.pass(Span::secs(60));
    assert_eq!(serving(&stage.world), [("2", 100)]);
    assert!(stage.log.notes.contains(&Reason::StableLost));
}

#[test]
fn a_rollbacks_message_tells_when_stables_revision_is_gone() {
    let mut stage = at_rest(TargetKind::KnativeService, json!({})).deploying(Behaviour::Down);
    stage.pass(HOUR);
    stage.world.knative.revisions.remove(0);
    stage.pass(Span::secs(1));
    stage.assert_says("the Revision web-00001 is gone");
}
