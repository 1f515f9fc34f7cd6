//! Releases in which pods fail, and the service must keep its capacity.

use serde_json::json;

use super::judged_metrics;
use super::stage::{HOUR, Stage};
use crate::api::{Finding, Reason, Span, State};
use crate::sim::Behaviour;

#[test]
fn stable_keeps_a_few_pods_until_the_last_gate_opens_unless_that_phase_is_listed() {
    let listed = json!({"phases": [{"percent": 50}, {"percent": 100}]});
    let implied = || json!({"phases": [{"percent": 50}]});
    let cases = [(20, implied(), vec![(1, 2), (2, 18)]), (2, implied(), vec![(1, 1), (2, 2)]), (20, listed, vec![(2, 20)])];
    for (budget, spec, at_the_gate) in cases {
        let mut stage = Stage::new(budget, 2, Behaviour::Good, spec);
        stage.world.deploy(Behaviour::Good);
        stage.until_analysing(2);
        assert_eq!(stage.pods(), at_the_gate);
        stage.until_says(State::Healthy, Reason::Ready);
        assert_eq!(stage.pods(), [(2, budget)]);
    }
}

#[test]
fn a_shared_outage_at_the_last_gate_holds_and_the_judge_is_skipped_there() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({"analysis": {"metrics": judged_metrics()}}));
    stage.until(|status| status.phase == Some(4) && status.metrics[0].passes == 1);
    assert_eq!(stage.status().metrics[0].judge.as_ref().unwrap().finding, Finding::Skipped);
    stage.world.versions.fill(Behaviour::Errors);
    stage.pass(Span::secs(600));
    assert_eq!(stage.status().reason, Some(Reason::SharedOutage));
    stage.world.versions.fill(Behaviour::Good);
    stage.until_says(State::Healthy, Reason::Ready);
}

#[test]
fn breaches_count_until_the_last_pods_have_moved() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({}));
    stage.until_analysing(4);
    stage.world.weather.start_up = Span::secs(590);
    stage.until(|status| status.message.starts_with("the last gate passed"));
    stage.world.versions[1] = Behaviour::Down;
    stage.pass(HOUR);
    assert_eq!((stage.status().reason, stage.pods()), (Some(Reason::CriticalBreach), vec![(1, 10)]));
}

#[test]
fn a_release_that_an_older_haldane_left_in_its_last_phase_gives_stable_no_pod_back() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({"phases": [{"percent": 50}, {"percent": 100}]}));
    stage.until_analysing(2);
    stage.log.scales.clear();
    // What it stored is the plan of a listed last phase.
    stage.world.plan = Ok(super::plan_with(json!({"phases": [{"percent": 50}]})));
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stage.log.scales, []);
}
