//! One simulated release for each rule about traffic.

use serde_json::{Value, json};

use super::stage::{DEADLINE, HOUR, Stage};
use crate::Behaviour;
use crate::cluster::NEVER;
use haldane_api::{Reason, Sides, State, Verb};
use haldane_base::Span;
use haldane_core::rollout::Write;

fn routed(mut spec: Value) -> Value {
    spec["routing"] = json!({"service": "web", "gateway": {"httpRoute": "web"}});
    spec
}

fn at_half(traffic: u32) -> Stage {
    let spec = routed(json!({"phases": [{"percent": 50, "traffic": traffic, "approval": true}]}));
    let mut stage = Stage::releasing(Behaviour::Good, spec);
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage
}

/// The weights and the scales since the last call, in order.
fn moves(stage: &mut Stage) -> String {
    let word = |write: Write| match write {
        Write::Split(Some(split)) => Some(format!("{}%{}", split.weight, if split.matching { "+" } else { "" })),
        Write::Split(None) => Some("back".into()),
        Write::Scale { owner, replicas } => Some(format!("v{}={replicas}", owner.stored())),
        _ => None,
    };
    std::mem::take(&mut stage.log.writes).into_iter().filter_map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn weight_follows_ready_pods_up_and_leaves_before_they_do() {
    let mut stage = at_half(50);
    assert_eq!(moves(&mut stage), "0% v2=2 20%+ v1=8 v2=4 40%+ v1=6 v2=5 50%+ v1=5");
    stage.world.command(Verb::Abort);
    stage.until_says(State::RolledBack, Reason::Aborted);
    assert_eq!(moves(&mut stage), "50% v1=7 40% 30% v2=3 v1=9 20% 10% v2=1 v1=10 0% v2=0 back");
    assert_eq!(stage.world.router.in_force.1, None);
}

#[test]
fn a_weight_under_the_pod_ratio_never_rises_in_a_rollback() {
    let mut stage = at_half(10);
    assert_eq!((stage.pods(), stage.status().canary.as_ref().unwrap().traffic), (vec![(1, 5), (2, 5)], 10));
    moves(&mut stage);
    stage.world.command(Verb::Abort);
    stage.until_says(State::RolledBack, Reason::Aborted);
    assert!(moves(&mut stage).starts_with("10% v1=7 v2=3"));
}

#[test]
fn blue_green_switches_in_one_write_each_way() {
    let phases = json!([{"percent": 100, "traffic": 0}, {"percent": 100, "approval": true}, {"percent": 100}]);
    let mut stage = Stage::releasing(Behaviour::Good, routed(json!({"strategy": "Standard", "phases": phases})));
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    assert_eq!(moves(&mut stage), "0% v2=10 0%+ 100%+");
    stage.world.command(Verb::Abort);
    stage.until_says(State::RolledBack, Reason::Aborted);
    assert_eq!(moves(&mut stage), "0% v2=0 back");
}

#[test]
fn a_phase_is_gated_by_its_own_templates() {
    let spec = json!({
        "phases": [{"percent": 10, "traffic": 0, "templates": [{"name": "smoke"}]}, {"percent": 50}],
        "analysis": {"templates": [{"name": "usual"}], "metrics": null},
    });
    let names = |stage: &Stage| stage.status().metrics.iter().map(|metric| metric.name.clone()).collect::<Vec<_>>();
    let mut stage = Stage::releasing(Behaviour::Good, routed(spec));
    for (phase, name) in [(1, "smoke"), (2, "usual")] {
        stage.until(|status| status.phase == Some(phase));
        assert_eq!((names(&stage), stage.status().metrics[0].passes), (vec![name.into()], 0));
    }
    stage.until_says(State::Healthy, Reason::Ready);
    stage.world.deploy(Behaviour::Errors);
    stage.until_says(State::RollingBack, Reason::BreachLimit);
    assert!(stage.status().message.starts_with("smoke is") && stage.status().phase == Some(1));
}

#[test]
fn a_third_version_gets_pods_once_the_second_has_no_requests() {
    let mut stage = at_half(10);
    moves(&mut stage);
    stage.world.deploy(Behaviour::Good);
    stage.until(|status| status.last_revision == 3 && status.reason == Some(Reason::ApprovalNeeded));
    assert!(moves(&mut stage).contains("0% v2=0 v3=2"));
    assert_eq!(stage.world.router.in_force.0, Some(Sides { stable: Some(1), canary: Some(3) }));
}

#[test]
fn a_reset_is_told_of_and_undone() {
    let mut stage = at_half(10);
    let before = stage.world.router.written;
    stage.world.reroute((before.0, None));
    stage.until_says(State::Progressing, Reason::MovingTraffic);
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    assert!(stage.world.router.in_force == before && stage.log.notes.contains(&Reason::RouteReset));
}

#[test]
fn a_route_that_neither_the_spec_nor_the_status_names_is_put_back() {
    let mut stage = at_half(50);
    (stage.world.status, stage.world.plan) = (Default::default(), Ok(super::plan_with(json!({}))));
    stage.world.restart(Span::ZERO);
    stage.until_says(State::RolledBack, Reason::StatusLost);
    assert_eq!((stage.pods(), stage.world.router.written), (vec![(1, 10)], (None, None)));
}

#[test]
fn a_route_that_cannot_be_read_is_named_though_the_spec_no_longer_has_it() {
    let mut stage = at_half(50);
    stage.world.core = &|seen, now| {
        let mut seen = seen.clone();
        seen.router.has_split = None;
        seen.router.problem =
            Some(haldane_core::plan::Problem::new(Reason::RouteUnusable, "cannot read the HTTPRoute web"));
        haldane_core::rollout::step(&seen, now)
    };
    (stage.world.status, stage.world.plan) = (Default::default(), Ok(super::plan_with(json!({}))));
    stage.world.restart(Span::ZERO);
    stage.until(|status| status.message.contains("cannot read the HTTPRoute web"));
}

#[test]
fn after_a_reset_of_both_the_sides_come_back_before_the_route_leads_there() {
    let mut stage = at_half(10);
    stage.log.writes.clear();
    stage.world.reroute((None, None));
    stage.until(|status| status.route.as_ref().is_some_and(|route| route.sides_at.is_none()));
    assert!(matches!(stage.log.writes[..], [Write::Sides(Some(_))]));
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
}

#[test]
fn stable_regrows_at_once_when_the_canary_that_has_all_the_traffic_dies() {
    let mut stage = Stage::releasing(Behaviour::Good, routed(json!({"phases": [{"percent": 100, "approval": true}]})));
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage.world.router.is_broken = true;
    stage.world.cluster.deployments.get_mut(&2).unwrap().pods = [(NEVER, 10)].into();
    stage.pass(Span::secs(1));
    stage.world.command(Verb::Abort);
    stage.pass(Span::secs(1));
    assert_eq!(stage.pods(), [(1, 10)]);
}

#[test]
fn a_router_that_fails_neither_stops_a_rollback_nor_hides_its_reason() {
    let mut stage = at_half(50);
    stage.world.router.is_broken = true;
    stage.world.command(Verb::Abort);
    let began = stage.world.now;
    stage.until_says(State::RolledBack, Reason::Aborted);
    assert!(stage.world.now - began < DEADLINE && stage.log.notes.contains(&Reason::RouteBypassed));
    assert_eq!(stage.pods(), [(1, 10)]);
    assert!(stage.status().message.contains("ran abort; writing the route as you wrote it"));
    stage.world.router.is_broken = false;
    stage.pass(HOUR);
    assert_eq!((stage.world.router.in_force, &stage.status().route), ((None, None), &None));
}

#[test]
fn a_router_that_never_accepts_is_a_missed_deadline() {
    let mut stage = Stage::releasing(Behaviour::Good, routed(json!({})));
    stage.world.router.accepts_in = Some(Span::secs(86_400));
    stage.until_says(State::RollingBack, Reason::DeadlineExceeded);
    assert!(stage.status().message.contains("waiting for the router to accept a weight of 0%"));
    assert_eq!(moves(&mut stage), "0% back");
}

#[test]
fn a_settle_time_that_cannot_meet_the_deadline_is_invalid() {
    let spec = json!({"routing": {"service": "web", "istio": {}, "settleTime": "4m"}});
    let stage = Stage::new(10, 2, Behaviour::Good, spec);
    assert!(stage.status().message.ends_with("deadline of 10m: shorten it, or raise progressDeadlineSeconds to 720"));
}

#[test]
fn an_uneven_phase_is_warned_of() {
    let stage = Stage::new(10, 2, Behaviour::Good, routed(json!({"phases": [{"percent": 10, "traffic": 50}]})));
    let condition = stage.status().condition("TrafficBalanced").unwrap();
    assert!(
        condition.message.starts_with("spec.phases[0].traffic: the canary gets 50% of the requests on 1 of 10 pods")
    );
}
