//! Stories of rollbacks that have a surge of their own.

use serde_json::json;

use super::stage::{HOUR, Stage};
use crate::Behaviour;
use haldane_api::{Reason, State, Verb};
use haldane_base::Span;
use haldane_core::rollout::{Amount, Write};

/// Twenty pods with a surge of 2, whose release is aborted at half of them.
fn aborting(mode: &str, routing: serde_json::Value, surge: Option<Amount>) -> Stage {
    let spec = json!({"mode": mode, "routing": routing, "phases": [{"percent": 50, "approval": true}]});
    let mut stage = Stage::new(20, 2, Behaviour::Good, spec);
    stage.world.target.rollback_surge = surge;
    stage.world.deploy(Behaviour::Good);
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    (stage.log.scales, stage.log.writes) = Default::default();
    stage.world.command(Verb::Abort);
    stage
}

fn aborted(mode: &str, routing: serde_json::Value, surge: Option<Amount>) -> Stage {
    let mut stage = aborting(mode, routing, surge);
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.pods()), (Some(State::RolledBack), vec![(1, 20)]));
    stage
}

#[test]
fn stable_grows_by_the_rollbacks_surge_and_the_canary_leaves_as_its_pods_turn_ready() {
    for mode in ["Numbered", "InPlace"] {
        let sizes = |surge, revision| {
            let scales = aborted(mode, json!(null), surge).log.scales.into_iter();
            Vec::from_iter(scales.filter(|(of, _)| *of == revision).map(|(_, pods)| pods))
        };
        assert_eq!(sizes(None, 1), [12, 14, 16, 18, 20]);
        assert_eq!(sizes(Some(Amount::Pods(5)), 1)[0], 15);
        // A simulated batch turns ready in two halves.
        assert_eq!([1, 2].map(|revision| sizes(Some(Amount::Percent(100)), revision)), [vec![20], vec![5, 0]]);
    }
}

#[test]
fn the_weight_is_the_share_of_the_budget_that_stable_lacks_and_waits_for_no_settle_time() {
    let stage =
        aborted("InPlace", json!({"service": "web", "istio": {}, "settleTime": "1m"}), Some(Amount::Percent(100)));
    let weights =
        stage.log.writes.iter().filter_map(|write| if let Write::Split(split) = write { *split } else { None });
    assert_eq!(Vec::from_iter(weights.map(|split| split.weight)), [50, 25, 0]);
}

#[test]
fn pods_that_a_quota_refuses_are_asked_for_anew_until_there_is_room() {
    let routings = [json!(null), json!({"service": "web", "istio": {}})];
    let surges = [None, Some(Amount::Percent(100))];
    for mode in ["Numbered", "InPlace"] {
        for (routing, surge) in routings.iter().flat_map(|routing| surges.map(|surge| (routing, surge))) {
            let mut stage = aborting(mode, routing.clone(), surge);
            stage.world.cluster.quota = Some(20);
            stage.until(|status| status.is_stalled() && status.message.contains("exceeded quota"));
            assert_eq!(stage.world.cluster.totals(stage.world.now), (20, 20), "{mode} {routing} {surge:?}");
            assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::MovingPods).count(), 1);

            stage.log.scales.clear();
            stage.pass(Span::secs(100));
            assert!((16..=22).contains(&stage.log.scales.len()), "{:?}", stage.log.scales);
            // Only pods that do not exist are withdrawn, and the whole surge is asked for again.
            let sizes = std::collections::BTreeSet::from_iter(stage.log.scales.iter().copied());
            assert_eq!(sizes, [(1, 10), (1, if surge.is_some() { 20 } else { 12 })].into());

            stage.world.cluster.quota = Some(21);
            stage.pass(HOUR);
            assert_eq!((stage.status().state, stage.pods()), (Some(State::RolledBack), vec![(1, 20)]));
            assert!(!stage.log.notes.contains(&Reason::PodsReplaced), "{mode} {routing} {surge:?}");
        }
    }
}

#[test]
fn the_pods_that_a_quota_lets_through_are_never_withdrawn() {
    for mode in ["Numbered", "InPlace"] {
        let mut stage = aborting(mode, json!(null), Some(Amount::Percent(100)));
        stage.world.cluster.quota = Some(23);
        stage.pass(HOUR);
        let stables = stage.log.scales.iter().filter(|(revision, _)| *revision == 1).map(|(_, pods)| *pods);
        // Each round has room for three pods, which the canary gives back once they are ready.
        assert_eq!(Vec::from_iter(stables), [20, 13, 20, 16, 20, 19, 20], "{mode}");
        assert_eq!((stage.status().state, stage.pods()), (Some(State::RolledBack), vec![(1, 20)]));
    }
}

#[test]
fn the_wait_between_retries_is_kept_once_the_canary_has_no_pods() {
    for mode in ["Numbered", "InPlace"] {
        let mut stage = aborting(mode, json!(null), None);
        stage.world.command(Verb::Abort).now = Some(true);
        stage.world.cluster.quota = Some(15);
        stage.pass(Span::secs(30));
        stage.log.scales.clear();
        stage.pass(Span::secs(100));
        assert!((16..=22).contains(&stage.log.scales.len()), "{mode}: {} scales", stage.log.scales.len());
        assert_eq!(stage.world.cluster.totals(stage.world.now), (15, 15), "{mode}");

        stage.world.cluster.quota = None;
        stage.pass(HOUR);
        assert_eq!((stage.status().state, stage.pods()), (Some(State::RolledBack), vec![(1, 20)]));
    }
}

#[test]
fn a_stable_pod_that_has_dropped_out_is_replaced_though_a_quota_refuses_others() {
    for mode in ["Numbered", "InPlace"] {
        for surge in [None, Some(Amount::Percent(100))] {
            let mut stage = aborting(mode, json!(null), surge);
            stage.break_pods(1, 1);
            stage.world.cluster.quota = Some(21);
            stage.pass(Span::secs(60));
            assert!(stage.log.messages.iter().any(|told| told.starts_with("replacing 1 unready pod of web-v1")));
            stage.pass(HOUR);
            assert_eq!((stage.status().state, stage.pods()), (Some(State::RolledBack), vec![(1, 20)]), "{mode}");
        }
    }
}
