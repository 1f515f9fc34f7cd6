//! Releases whose metrics have a judge.

use serde_json::{Value, json};

use super::judged_metrics;
use super::stage::{HOUR, Stage};
use crate::Behaviour;
use haldane_api::{Finding, Reason, State};
use haldane_base::Span;

fn judged() -> Value {
    json!({"analysis": {"metrics": judged_metrics()}})
}

#[test]
fn a_mild_regression_passes_the_bounds_and_not_the_judge_even_across_restarts() {
    let mut plain = Stage::releasing(Behaviour::Mild, json!({}));
    plain.until_says(State::Healthy, Reason::Ready);

    let mut stage = Stage::releasing(Behaviour::Mild, judged());
    stage.until_says(State::Holding, Reason::Suspicious);
    for _ in 0..3 {
        stage.world.restart(Span::secs(1));
        stage.pass(Span::secs(62));
    }
    assert!(stage.log.notes.contains(&Reason::WorseThanStable), "{:?}", stage.log.notes);
    stage.until_says(State::RolledBack, Reason::WorseThanStable);
    assert_eq!(stage.pods(), [(1, 10)]);
}

#[test]
fn a_good_release_is_trusted_in_each_phase_that_has_a_stable() {
    let mut stage = Stage::releasing(Behaviour::Good, judged());
    for (phase, finding) in (1..).zip([Finding::Trusted, Finding::Trusted, Finding::Trusted, Finding::Skipped]) {
        stage.until(|status| {
            status.phase == Some(phase)
                && status.metrics.iter().all(|state| state.judge.as_ref().unwrap().finding == finding)
        });
    }
    stage.until_says(State::Healthy, Reason::Ready);
    assert!(!stage.log.notes.contains(&Reason::TooThinToJudge));
}

#[test]
fn thin_traffic_is_told_once_a_phase_and_metric_and_costs_no_rollback() {
    let mut stage = Stage::releasing(Behaviour::Good, judged());
    stage.world.setting.rate = 1.0;
    stage.pass(HOUR * 3);
    let told = stage.log.notes.iter().filter(|reason| **reason == Reason::TooThinToJudge).count();
    assert_eq!((stage.status().state, told), (Some(State::Healthy), 6));
}

#[test]
fn a_stable_that_the_router_sends_nothing_to_is_not_compared() {
    let mut spec = judged();
    spec["routing"] = json!({"service": "web", "istio": {}});
    (spec["strategy"], spec["phases"]) = ("Standard".into(), json!([{"percent": 100}, {"percent": 100}]));
    let mut stage = Stage::releasing(Behaviour::Good, spec);
    stage.until(|status| status.metrics.first().is_some_and(|state| state.passes == 2));
    let status = stage.status();
    assert_eq!((status.phase, status.metrics[0].judge.as_ref().unwrap().finding), (Some(1), Finding::Skipped));
}
