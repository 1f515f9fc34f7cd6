//! Releases with `analysis.retrial` and `judge.by`.

use serde_json::{Value, json};

use super::judged_metrics;
use super::stage::Stage;
use crate::Behaviour;
use haldane_api::{Reason, State};
use haldane_base::Span;

fn with_retrial() -> Value {
    json!({"phases": [{"percent": 30}, {"percent": 50}], "analysis": {"retrial": true, "metrics": judged_metrics()}})
}

fn count(stage: &Stage, reason: Reason) -> usize {
    stage.log.notes.iter().filter(|noted| **noted == reason).count()
}

#[test]
fn one_slow_pod_is_named_with_its_node_and_its_version_is_promoted_even_across_restarts() {
    let mut without = with_retrial();
    without["analysis"]["retrial"] = false.into();
    Stage::releasing(Behaviour::SlowPod, without).until_says(State::RolledBack, Reason::BreachLimit);

    let mut stage = Stage::releasing(Behaviour::SlowPod, with_retrial());
    stage.until_says(State::Holding, Reason::Retrial);
    stage.assert_says("asking whether one pod is the cause");
    stage.world.restart(Span::secs(1));
    stage.until(|status| status.phase == Some(2));
    let findings = Vec::from_iter(stage.status().findings()).join("\n");
    assert!(
        findings.contains("The retrial has set aside the pod web-v2-0 on the node node-0, which had 1"),
        "{findings}"
    );
    stage.world.restart(Span::secs(1));
    stage.until(|status| status.findings().any(|it| it.starts_with("For p99, the retrial has ")));
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(
        (stage.pods(), count(&stage, Reason::PodSetAside), count(&stage, Reason::FreshStart)),
        (vec![(2, 10)], 1, 0)
    );
}

#[test]
fn a_slow_pod_that_is_left_to_serve_spends_the_allowance() {
    let mut spec = with_retrial();
    spec["phases"] = json!([{"percent": 30, "approval": true}]);
    let mut stage = Stage::releasing(Behaviour::SlowPod, spec);
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage.until_says(State::RolledBack, Reason::AllowanceSpent);
    stage.assert_says("with the pod web-v2-0 on the node node-0, which is set aside");
}

#[test]
fn a_version_that_is_bad_in_every_pod_gets_one_fresh_start_and_one_that_is_down_gets_none() {
    for (behaviour, reason, fresh_starts) in
        [(Behaviour::Errors, Reason::BreachLimit, 1), (Behaviour::Down, Reason::CriticalBreach, 0)]
    {
        let mut stage = Stage::releasing(behaviour, with_retrial());
        stage.until_says(State::RolledBack, reason);
        assert_eq!((count(&stage, Reason::FreshStart), count(&stage, Reason::Advanced)), (fresh_starts, 0));
    }
}

#[test]
fn a_broken_route_is_named_in_the_rollback() {
    let mut stage = Stage::releasing(Behaviour::BadRoute, with_retrial());
    stage.until(|status| status.message.contains("the judge suspects the route /checkout"));
    assert_eq!(stage.status().reason, Some(Reason::Suspicious));
    stage.until_says(State::RolledBack, Reason::WorseThanStable);
    stage.assert_says("the route /checkout: ");
    assert_eq!(count(&stage, Reason::Advanced), 0);
}

#[test]
fn a_version_that_was_stable_before_must_earn_its_passes_once_it_has_had_a_fresh_start() {
    let mut spec = with_retrial();
    spec["phases"] = json!([{"percent": 30, "minDuration": "4m"}]);
    let mut stage = Stage::releasing(Behaviour::Errors, spec);
    stage.until_says(State::Holding, Reason::Breach);
    stage.world.status.release.as_mut().unwrap().trusted = true;
    stage.until_says(State::RolledBack, Reason::BreachLimit);
    assert_eq!((count(&stage, Reason::FreshStart), count(&stage, Reason::Advanced)), (1, 0));
}
