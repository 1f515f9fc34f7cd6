//! Stories of releases in place, with Kubernetes' Deployment controller pulling the other way.

use serde_json::{Value, json};

use super::stage::{DEADLINE, HOUR, Stage};
use crate::Behaviour;
use crate::world::is_complete;
use haldane_api::{CanaryStatus, Mode, Reason, State, Verb};
use haldane_base::Span;
use haldane_core::workload::rollout_status::Progress;

fn at_rest(mut spec: Value) -> Stage {
    spec["mode"] = "InPlace".into();
    Stage::new(10, 2, Behaviour::Good, spec)
}

fn awaiting_approval(percent: u32) -> Stage {
    let mut stage = at_rest(json!({"phases": [{"percent": percent, "approval": true}]})).deploying(Behaviour::Good);
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage
}

/// The pods of each version that has any.
fn pods(stage: &Stage) -> Vec<(&str, u32)> {
    let running = stage.world.cluster.deployments.values().filter(|live| live.replicas > 0);
    let mut pods = Vec::from_iter(running.map(|live| (live.hash.as_str(), live.replicas)));
    pods.sort();
    pods
}

/// How `kubectl rollout status` would end now, if it would.
fn exit_code(stage: &Stage) -> Option<u8> {
    let status = stage.world.rollout_status();
    match status.progress {
        Progress::Failed if status.is_current => Some(1),
        _ => is_complete(&status, stage.world.target.replicas).then_some(0),
    }
}

#[test]
fn adopting_and_handing_back_move_no_pod() {
    let mut stage = at_rest(json!({}));
    assert_eq!((stage.status().state, stage.world.replica_sets().len()), (Some(State::Healthy), 1));
    stage.world.deleting = true;
    stage.pass(HOUR);
    assert!(!stage.world.has_finalizer && stage.log.scales.is_empty() && stage.world.archive.is_empty());
}

#[test]
fn rollout_status_outlasts_the_deadline_at_any_gate_and_then_tells_the_outcome() {
    for (percent, sides) in [(50, [5, 5]), (100, [1, 9])] {
        for (verb, code) in [(Verb::Approve, 0), (Verb::Abort, 1)] {
            let mut stage = awaiting_approval(percent);
            for _ in 0..30 {
                stage.pass(Span(DEADLINE.0 / 10));
                assert_eq!(exit_code(&stage), None);
            }
            assert_eq!(pods(&stage), [("0", sides[0]), ("1", sides[1])]);
            stage.world.command(verb);
            stage.pass(HOUR);
            assert_eq!(exit_code(&stage), Some(code), "{verb:?} at {percent}");
        }
    }
}

#[test]
fn a_version_that_an_invalid_canary_keeps_waiting_fails_only_at_the_deadline() {
    let mut stage = at_rest(json!({}));
    stage.world.plan = Err(haldane_core::plan::Problem::new(Reason::InvalidSpec, "a bad edit"));
    stage.pass(HOUR);
    stage.world.deploy(Behaviour::Good);
    stage.pass(DEADLINE - Span::secs(5));
    assert_eq!(exit_code(&stage), None);
    stage.pass(Span::secs(10));
    assert_eq!((exit_code(&stage), pods(&stage)), (Some(1), vec![("0", 10)]));
}

#[test]
fn with_the_controller_down_a_rise_reaches_stable_and_the_canary_keeps_its_share() {
    for (percent, want) in [(20, [("0", 18), ("1", 2)]), (50, [("0", 11), ("1", 11)]), (80, [("0", 4), ("1", 18)])] {
        let mut stage = awaiting_approval(percent);
        stage.world.restart(HOUR);
        stage.scale(20);
        stage.pass(Span::secs(600));
        assert_eq!(pods(&stage), want, "at {percent}");
    }
}

#[test]
fn a_restart_after_a_rollback_restarts_stable_and_retries_nothing() {
    let mut stage = at_rest(json!({})).deploying(Behaviour::Down);
    stage.pass(HOUR);
    let stamp = Some(stage.world.now.to_string());
    stage.world.edit_target(|target| target.stamp.clone_from(&stamp));
    stage.pass(HOUR);
    let running = stage.world.replica_sets().into_iter().filter(|(_, live, _)| live.replicas > 0);
    assert_eq!(Vec::from_iter(running.map(|(_, live, set)| (&*live.hash, &set.stamp))), [("0", &stamp)]);
    assert_eq!((stage.status().last_revision, exit_code(&stage)), (2, Some(1)));
}

#[test]
fn a_paused_deployment_holds_its_release_until_it_is_resumed() {
    let mut stage = at_rest(json!({})).deploying(Behaviour::Good);
    stage.until_analysing(2);
    stage.world.edit_target(|target| target.paused = true);
    stage.pass(HOUR);
    stage.assert_says("kubectl rollout resume deployment/web");
    stage.world.command(Verb::Promote);
    stage.pass(HOUR);
    assert_eq!((pods(&stage), stage.log.notes.last()), (vec![("0", 7), ("1", 3)], Some(&Reason::CommandIgnored)));
    stage.world.edit_target(|target| target.paused = false);
    stage.pass(HOUR);
    assert_eq!((pods(&stage), exit_code(&stage)), (vec![("1", 10)], Some(0)));
}

#[test]
fn deleting_the_canary_frees_no_unfinished_version() {
    let mut stage = awaiting_approval(50);
    stage.world.deleting = true;
    stage.pass(HOUR);
    assert_eq!((pods(&stage), &*stage.world.target.hash), (vec![("0", 10)], "0"));
    assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::TemplateRestored).count(), 1);
    assert!(!stage.world.has_finalizer);
}

#[test]
fn a_restore_that_brings_the_deployment_last_ends_on_stable() {
    let mut stage = awaiting_approval(50);
    stage.world.delete_target();
    stage.log.scales.clear();
    (stage.world.status, stage.world.runs) = (CanaryStatus::default(), Default::default());
    stage.pass_unaudited(Span::secs(60));
    stage.world.recreate_target(10);
    stage.pass_unaudited(HOUR);
    assert_eq!((pods(&stage), stage.status().reason), (vec![("0", 10)], Some(Reason::StatusLost)));
    assert!(stage.log.scales.iter().all(|(revision, _)| *revision == 1));
}

#[test]
fn a_restore_with_no_stored_template_warns_that_nothing_is_proven() {
    let mut stage = awaiting_approval(50);
    stage.world.delete_target();
    (stage.world.status, stage.world.archive) = Default::default();
    stage.pass_unaudited(Span::secs(60));
    assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::StableLost).count(), 1);
}

#[test]
fn a_label_that_an_earlier_canary_left_behind_brings_no_old_version_back() {
    let mut stage = at_rest(json!({}));
    (stage.world.status, stage.world.has_finalizer) = (CanaryStatus::default(), false);
    stage.world.restart(HOUR);
    stage.world.deploy(Behaviour::Good);
    stage.pass_unaudited(HOUR * 2);
    assert_eq!((pods(&stage), stage.status().state), (vec![("1", 10)], Some(State::Healthy)));
}

#[test]
fn a_change_of_mode_keeps_the_budget_and_what_was_rejected_with_its_config() {
    let mut stage = Stage::new(10, 2, Behaviour::Good, json!({}));
    stage.world.edit_target(|target| target.hash = "0+0".into());
    stage.world.replicas = Some(14);
    stage.pass(HOUR);
    stage.world.deploy(Behaviour::Down);
    stage.pass(HOUR);
    (stage.world.mode, stage.world.replicas, stage.world.generation) = (Mode::InPlace, None, 2);
    stage.pass(HOUR);
    stage.assert_says("the mode changes to InPlace once");

    stage.world.edit_target(|target| target.hash = "0+0".into());
    stage.pass(HOUR);
    assert_eq!((pods(&stage), stage.world.target.replicas, exit_code(&stage)), (vec![("0", 14)], 14, Some(0)));
    stage.world.edit_target(|target| target.hash = "1+1".into());
    stage.pass(HOUR);
    assert_eq!((pods(&stage), stage.status().reason), (vec![("0", 14)], Some(Reason::RejectedBefore)));
}
