//! Releases in which pods fail, and the service must keep its capacity.

use serde_json::json;

use super::judged_metrics;
use super::stage::{HOUR, Stage};
use crate::Behaviour;
use crate::cluster::TARGET;
use crate::world::labels;
use haldane_api::{Activity, Finding, Reason, State, Verb};
use haldane_base::Span;
use haldane_core::rollout::{self, Autoscaler, Range, Service, Step};

#[test]
fn stable_keeps_a_few_pods_until_the_last_gate_opens_unless_that_phase_is_listed() {
    let listed = json!({"phases": [{"percent": 50}, {"percent": 100}]});
    let implied = || json!({"phases": [{"percent": 50}]});
    let cases =
        [(20, implied(), vec![(1, 2), (2, 18)]), (2, implied(), vec![(1, 1), (2, 2)]), (20, listed, vec![(2, 20)])];
    for (budget, spec, at_the_gate) in cases {
        let mut stage = Stage::new(budget, 2, Behaviour::Good, spec).deploying(Behaviour::Good);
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
    let mut stage = Stage::analysing(4);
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

#[test]
fn stable_covers_for_canary_pods_that_drop_out_in_any_phase() {
    let cases = [(2, 50, 1), (10, 50, 5), (10, 100, 10), (10, 100, 3), (100, 100, 5)];
    for (budget, percent, broken) in cases {
        let mut stage = Stage::awaiting_approval(budget, 1, percent);
        stage.break_pods(2, broken);
        stage.pass(stage.world.weather.start_up + Span::secs(1));
        assert_eq!(stage.available(), budget, "{broken} of {percent}% of {budget}: {}", stage.status().message);
        stage.pass(HOUR);
        assert_eq!((stage.status().reason, stage.pods()), (Some(Reason::DeadlineExceeded), vec![(1, budget)]));
    }
}

#[test]
fn a_canary_that_recovers_gets_its_pods_back_and_is_promoted() {
    for range in [None, Some(Range { min: 10, max: 40 })] {
        let mut stage = Stage::new(10, 1, Behaviour::Good, json!({"phases": [{"percent": 50}]}));
        stage.world.autoscalers.users = range.map(|range| Autoscaler { range, ..Autoscaler::default() });
        stage.world.autoscalers.demand = 10;
        stage.world.deploy(Behaviour::Good);
        stage.until_analysing(1);
        let now = stage.world.now;
        stage.world.cluster.deployments.get_mut(&2).unwrap().drop_out(5, now, now + Span::secs(60));
        stage.pass(Span::secs(30));
        assert_eq!((stage.pods(), stage.status().budget), (vec![(1, 10), (2, 1)], 10), "{range:?}");
        stage.until_says(State::Healthy, Reason::Ready);
        assert_eq!(stage.status().stable.as_ref().unwrap().revision, 2);
    }
}

#[test]
fn a_budget_that_is_raised_while_the_canary_is_unready_is_served_by_stable() {
    for percent in [50, 100] {
        let mut stage = Stage::new(4, 1, Behaviour::Good, json!({"phases": [{"percent": percent}]}));
        stage.world.deploy(Behaviour::Unready);
        stage.pass(Span::secs(30));
        stage.scale(8);
        stage.pass(Span::secs(10));
        assert_eq!(stage.available(), 8, "{percent}");
    }
}

#[test]
fn a_stable_pod_that_has_dropped_out_is_replaced_so_that_a_rollback_ends() {
    for (budget, surge, write_fails) in [(2, 1, 0.0), (10, 1, 0.5), (10, 3, 0.0)] {
        let mut stage = Stage::awaiting_approval(budget, surge, 50);
        stage.break_pods(1, 1);
        stage.world.weather.write_fails = write_fails;
        stage.world.command(Verb::Abort);
        stage.pass(Span::secs(200));
        assert_eq!((stage.status().state, stage.available()), (Some(State::RolledBack), budget), "{budget} {surge}");
        assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::PodsReplaced).count(), 1);
    }
}

#[test]
fn a_stable_pod_that_is_slow_to_start_is_left_to() {
    let mut stage = Stage::analysing(3);
    stage.world.weather.start_up = Span::secs(590);
    stage.world.command(Verb::Abort);
    stage.until_says(State::RolledBack, Reason::Aborted);
    assert!(!stage.log.notes.contains(&Reason::PodsReplaced));
}

#[test]
fn a_rollback_keeps_the_pods_of_a_service_that_has_left_stable_and_not_of_a_new_one() {
    let service =
        |name: &str, version| Service { name: name.into(), selector: labels(version), publishes_unready: false };
    let after_the_rollback = |services| {
        let mut stage = Stage::new(10, 2, Behaviour::Good, json!({}));
        stage.world.services = vec![service("web", "0")];
        stage.pass(HOUR);
        stage.world.services = services;
        stage.world.deploy(Behaviour::Good);
        stage.pass(Span::secs(60));
        stage.world.command(Verb::Abort);
        stage.pass(Span::secs(60));
        stage
    };
    let everything = Service { name: "web".into(), selector: Default::default(), publishes_unready: false };
    assert_eq!(after_the_rollback(vec![everything, service("admin", "1")]).pods(), [(1, 10)]);

    let mut stage = after_the_rollback(vec![service("web", "1")]);
    let traffic = |stage: &Stage| stage.status().stable.as_ref().unwrap().traffic;
    assert_eq!((stage.pods(), stage.status().is_stalled(), traffic(&stage)), (vec![(1, 10), (2, 1)], true, 0));
    let words = "the Service web no longer selects the pods of web-v1, so those of web-v2 stay to serve it";
    stage.assert_says(words);
    assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::ServiceExcludesStable).count(), 1);

    let mut deleted = after_the_rollback(vec![service("web", "1")]);
    deleted.world.deleting = true;
    deleted.pass(HOUR);
    assert_eq!(deleted.pods(), [(1, 10), (2, 1)]);

    stage.world.command(Verb::Abort).now = Some(true);
    stage.until_says(State::RolledBack, Reason::Aborted);
    assert!(traffic(&stage) == 0 && stage.status().message.contains("they get none of its requests"));
    stage.world.services = vec![service("web", "0")];
    stage.pass(HOUR);
    assert_eq!((traffic(&stage), stage.status().condition("StableSelected")), (100, None));
}

#[test]
fn a_scale_during_hand_back_is_kept() {
    for (replicas, is_of_the_canary) in [(4, false), (15, false), (4, true), (15, true)] {
        let mut stage = Stage::new(10, 1, Behaviour::Good, json!({}));
        stage.world.deleting = true;
        stage.until(|status| status.activity == Activity::HandingBack && status.handed_back == 2);
        stage.pass(Span(100));
        if is_of_the_canary {
            (stage.world.replicas, stage.world.generation) = (Some(replicas), 2);
        } else {
            stage.scale(replicas);
        }
        stage.pass(HOUR);
        assert_eq!((stage.pods(), stage.world.has_finalizer), (vec![(TARGET, replicas)], false));
    }
}

#[test]
fn stable_covers_for_a_pod_of_its_own_which_is_then_removed() {
    let mut stage = Stage::awaiting_approval(2, 1, 50);
    stage.break_pods(1, 1);
    stage.pass(Span::secs(10));
    assert_eq!((stage.available(), stage.pods()), (2, vec![(1, 1), (2, 1)]));
    assert_eq!(stage.status().state, Some(State::AwaitingApproval));
}

#[test]
fn a_fix_gets_its_room_from_stable_while_a_service_depends_on_the_rejected_version() {
    let mut stage = Stage::new(4, 1, Behaviour::Good, json!({}));
    stage.world.services = vec![Service { name: "web".into(), selector: labels("0"), publishes_unready: false }];
    stage.world.target.hash = "0+0".into();
    stage.pass(HOUR);
    stage.world.services[0].selector = labels("1");
    stage.world.deploy(Behaviour::Down);
    stage.pass(HOUR);
    assert_eq!(stage.pods(), [(1, 4), (2, 1)]);
    // The same template, and so the same labels, with config that works.
    stage.world.edit_target(|target| target.hash = "1+fixed".into());
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stage.pods(), [(3, 4)]);
}

#[test]
fn no_pods_are_handed_back_to_a_copy_of_config_that_is_gone() {
    let mut stage = Stage::new(4, 1, Behaviour::Good, json!({}));
    stage.world.core = &|seen, now| {
        let mut seen = seen.clone();
        seen.revisions.iter_mut().for_each(|live| live.lacks_config = true);
        Step { writes: Vec::new(), ..rollout::step(&seen, now) }
    };
    stage.world.deleting = true;
    stage.until_says(State::HandingBack, Reason::ConfigLost);
    assert_eq!((stage.status().activity, stage.status().is_stalled()), (Activity::Resting, true));
    stage.world.core = &rollout::step;
    stage.pass(HOUR);
    assert_eq!(stage.pods(), [(TARGET, 4)]);
}

#[test]
fn under_an_autoscaler_stable_covers_for_one_pod_of_either_side_and_the_budget_stays() {
    for revision in [1, 2] {
        let mut stage = Stage::new(40, 2, Behaviour::Good, json!({"phases": [{"percent": 50, "approval": true}]}));
        stage.world.autoscalers.users = Some(Autoscaler { range: Range { min: 40, max: 80 }, ..Autoscaler::default() });
        stage.world.autoscalers.demand = 40;
        stage.world.deploy(Behaviour::Good);
        stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
        stage.break_pods(revision, 1);
        stage.pass(Span::secs(10));
        assert_eq!((stage.available(), stage.status().budget), (40, 40), "v{revision}");
    }
}
