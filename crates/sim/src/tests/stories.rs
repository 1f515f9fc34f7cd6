//! One simulated release for each rule of the phase machine, named for what a user would see.

use serde_json::{Value, json};

use super::plan_with;
use super::stage::{HOUR, Log, Stage};
use crate::Behaviour;
use crate::cluster::{NEVER, TARGET};
use crate::world::World;
use haldane_api::{Activity, CanaryStatus, Reason, State, Verb};
use haldane_base::Span;
use haldane_core::plan::Problem;
use haldane_core::rollout::{self, Autoscaler, Range, Write};

#[test]
fn a_hundred_pods_move_in_whole_batches_both_ways() {
    let mut stage = Stage::new(100, 5, Behaviour::Good, json!({"phases": [{"percent": 25}, {"percent": 50}]}));
    stage.world.deploy(Behaviour::Good);
    stage.until_analysing(1);
    let forwards: Vec<_> = (1..=5).flat_map(|batch| [(2, 5 * batch), (1, 100 - 5 * batch)]).collect();
    assert_eq!(std::mem::take(&mut stage.log.scales), forwards);
    stage.world.command(Verb::Abort);
    stage.until_says(State::RolledBack, Reason::Aborted);
    let backwards: Vec<_> = (1..=5).flat_map(|batch| [(1, 75 + 5 * batch), (2, 25 - 5 * batch)]).collect();
    assert_eq!(stage.log.scales, backwards);
}

#[test]
fn each_kind_of_version_gets_its_outcome() {
    let cases = [
        (Behaviour::Good, State::Healthy, Reason::Ready, 2),
        (Behaviour::Errors, State::RolledBack, Reason::BreachLimit, 1),
        (Behaviour::Down, State::RolledBack, Reason::CriticalBreach, 1),
        (Behaviour::Slow, State::RolledBack, Reason::BreachLimit, 1),
        (Behaviour::Silent, State::RolledBack, Reason::HoldLimit, 1),
        (Behaviour::Unready, State::RolledBack, Reason::DeadlineExceeded, 1),
    ];
    for (behaviour, state, reason, survivor) in cases {
        let mut stage = Stage::releasing(behaviour, json!({}));
        stage.pass(HOUR);
        assert_eq!((stage.status().state, stage.status().reason), (Some(state), Some(reason)), "{behaviour:?}");
        assert_eq!((stage.pods(), stage.world.next_event()), (vec![(survivor, 10)], None), "{behaviour:?}");
    }
}

#[test]
fn one_request_a_second_costs_time_and_no_rollback() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({}));
    stage.world.setting.rate = 1.0;
    stage.until(|status| status.message.contains("of 200 requests, about"));
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stage.pods(), [(2, 10)]);
}

#[test]
fn a_rejected_template_comes_back_only_by_retry_and_with_a_new_number() {
    let mut stage = Stage::releasing(Behaviour::Down, json!({}));
    stage.pass(HOUR);
    stage.scale(12);
    stage.world.restart(Span::ZERO);
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.pods()), (Some(State::RolledBack), vec![(1, 12)]));
    stage.world.command(Verb::Retry);
    stage.until(|status| status.canary.as_ref().is_some_and(|canary| canary.revision == 3));
}

#[test]
fn a_third_version_starts_at_phase_one_with_no_readings() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({}));
    stage.until(|status| status.phase == Some(3) && status.metrics[0].passes == 2);
    stage.world.deploy(Behaviour::Good);
    stage.until_analysing(1);
    assert_eq!((stage.pods(), stage.status().metrics[0].passes), (vec![(1, 9), (3, 1)], 0));
}

#[test]
fn going_back_to_stable_is_no_release_and_to_the_one_before_needs_no_passes() {
    let mut stage = Stage::analysing(2);
    stage.world.edit_target(|target| target.hash = "0".into());
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!((stage.pods(), stage.status().last_revision), (vec![(1, 10)], 2));

    stage.world.deploy(Behaviour::Good);
    stage.pass(HOUR);
    stage.world.setting.rate = 0.0;
    stage.world.edit_target(|target| target.hash = "0".into());
    stage.pass(Span::secs(120));
    assert_eq!(stage.pods(), [(4, 10)]);
}

#[test]
fn a_broken_stable_does_not_block_its_fix() {
    for broken in [Behaviour::Unready, Behaviour::Down] {
        let mut stage = Stage::new(10, 1, broken, json!({})).deploying(Behaviour::Good);
        stage.until_analysing(3);
        stage.world.deploy(Behaviour::Good);
        stage.until_says(State::Healthy, Reason::Ready);
        assert_eq!(stage.pods(), [(3, 10)], "{broken:?}");
    }
}

#[test]
fn a_canary_that_beats_a_breaching_stable_waits_for_a_person() {
    let mut stage = Stage::new(10, 2, Behaviour::Down, json!({})).deploying(Behaviour::Errors);
    stage.until_says(State::Holding, Reason::SharedOutage);
    stage.pass(HOUR * 5);
    assert_eq!((stage.status().reason, stage.status().is_stalled()), (Some(Reason::HoldLimit), true));
    stage.world.command(Verb::Approve);
    stage.pass(HOUR);
    assert_eq!(stage.status().phase, Some(1));
    stage.world.command(Verb::Promote).full = Some(true);
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stage.pods(), [(2, 10)]);
}

#[test]
fn approval_and_min_duration_wait_without_running_the_hold_limit() {
    let mut stage =
        Stage::releasing(Behaviour::Good, json!({"phases": [{"percent": 50, "minDuration": "2h", "approval": true}]}));
    stage.pass(HOUR);
    assert_eq!(stage.status().reason, Some(Reason::MinDuration));
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage.world.setting.rate = 0.0;
    stage.pass(HOUR * 8);
    stage.assert_says("its gate has shut again: success has no data");
    stage.world.command(Verb::Approve);
    stage.pass(Span::secs(600));
    assert_eq!(
        (stage.status().phase, stage.status().reason),
        (Some(1), Some(Reason::NoData)),
        "an approval is no pass"
    );
    stage.world.setting.rate = 1000.0;
    stage.until_says(State::Healthy, Reason::Ready);
}

#[test]
fn breaches_count_while_a_release_is_paused_or_invalid() {
    let halts: [fn(&mut World); 2] =
        [|world| _ = world.command(Verb::Pause), |world| world.plan = Err(Problem::new(Reason::InvalidSpec, "bad"))];
    for halt in halts {
        let mut stage = Stage::analysing(2);
        halt(&mut stage.world);
        stage.pass(HOUR * 2);
        assert_eq!(stage.pods(), [(1, 7), (2, 3)]);
        stage.world.versions[1] = Behaviour::Errors;
        stage.pass(HOUR);
        assert_eq!(stage.pods(), [(1, 10)]);
        stage.assert_says("breach 3 of 3");
    }
}

#[test]
fn an_edit_resets_a_metrics_passes_and_keeps_its_breaches() {
    let mut stage = Stage::releasing(Behaviour::Errors, json!({}));
    stage.until(|status| status.metrics.first().is_some_and(|success| success.breaches == 2));
    assert_eq!(stage.status().metrics[1].passes, 2);
    stage.world.plan = Ok(plan_with(json!({"analysis": {"passes": 5}})));
    stage.until(|status| status.metrics[1].passes == 0);
    assert_eq!(stage.status().metrics[0].breaches, 2);
}

#[test]
fn edited_phases_go_on_from_the_share_that_has_passed() {
    let mut stage = Stage::analysing(3);
    stage.world.plan = Ok(plan_with(json!({"phases": [{"percent": 40}, {"percent": 80}, {"percent": 90}]})));
    stage.until_analysing(1);
    assert_eq!(stage.pods(), [(1, 6), (2, 4)]);
}

#[test]
fn the_split_follows_the_budget_and_a_budget_of_zero_stops_the_clocks() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({"phases": [{"percent": 25, "approval": true}]}));
    stage.until_analysing(1);
    stage.scale(40);
    stage.pass(HOUR);
    assert_eq!((stage.pods(), stage.world.target.replicas), (vec![(1, 30), (2, 10)], 0));
    stage.world.command(Verb::Approve);
    stage.world.replicas = Some(0);
    stage.pass(HOUR * 24);
    assert_eq!((stage.pods(), stage.status().reason), (vec![], Some(Reason::ZeroBudget)));
    stage.world.replicas = Some(1);
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stage.pods(), [(2, 1)]);
}

#[test]
fn a_tool_that_keeps_writing_replicas_is_named_once() {
    let mut stage = Stage::new(10, 2, Behaviour::Good, json!({}));
    for _ in 0..6 {
        stage.scale(10);
        stage.pass(Span::secs(180));
    }
    assert_eq!((&stage.log.notes[..], stage.pods()), (&[Reason::ReplicasOverwritten][..], vec![(1, 10)]));
}

#[test]
fn pods_that_flicker_roll_back_at_the_deadline_but_one_eviction_does_not() {
    for (drops, outcome) in [(1, Reason::Ready), (30, Reason::DeadlineExceeded)] {
        let mut stage = Stage::analysing(1);
        for _ in 0..drops {
            let back_at = stage.world.now + Span::secs(10);
            let canary = stage.world.cluster.deployments.entry(2);
            canary.and_modify(|canary| canary.pods = [(back_at, canary.existing())].into());
            stage.pass(Span::secs(45));
        }
        stage.pass(HOUR);
        assert_eq!(stage.status().reason, Some(outcome));
    }
}

#[test]
fn the_deadline_fires_while_every_scale_fails() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({}));
    stage.world.core = &|seen, now| {
        let mut step = rollout::step(seen, now);
        step.writes.retain(|write| !matches!(write, Write::Scale { .. }));
        step
    };
    stage.until_says(State::RolledBack, Reason::DeadlineExceeded);
}

#[test]
fn a_rollback_that_cannot_finish_keeps_its_pods_until_abort_now() {
    let mut stage = Stage::analysing(3);
    stage.world.versions[0] = Behaviour::Unready;
    stage.world.command(Verb::Abort);
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.status().is_stalled()), (Some(State::RollingBack), true));
    assert_eq!(stage.pods(), [(1, 7), (2, 5)]);
    stage.assert_says("`haldane abort web --now` removes");
    assert_eq!(stage.log.scales.iter().rev().take(4).collect::<Vec<_>>(), [&(1, 7), &(1, 5), &(1, 7), &(1, 5)]);
    stage.world.command(Verb::Abort).now = Some(true);
    stage.pass(HOUR);
    assert_eq!(stage.pods(), [(1, 10)]);
    assert_eq!(stage.world.cluster.deployments[&1].pods[&NEVER], 5);
}

#[test]
fn a_days_downtime_at_any_moment_changes_no_outcome() {
    for events in (0..260).step_by(3) {
        let mut stage = Stage::releasing(Behaviour::Good, json!({}));
        (0..events).for_each(|_| _ = stage.world.tick(&mut stage.log));
        stage.world.restart(HOUR * 24);
        stage.pass(HOUR * 25);
        assert_eq!(stage.pods(), [(2, 10)], "killed after {events} events: {}", stage.status().message);
    }
}

#[test]
fn a_lost_status_is_rebuilt_and_an_unfinished_release_rolled_back() {
    let mut stage = Stage::analysing(4);
    stage.world.command(Verb::Retry);
    for _ in 0..2 {
        stage.world.status = CanaryStatus::default();
        stage.pass(HOUR);
        assert_eq!((stage.status().state, stage.status().reason), (Some(State::RolledBack), Some(Reason::StatusLost)));
        assert_eq!((stage.pods(), stage.status().last_revision), (vec![(1, 10)], 2));
    }
}

#[test]
fn a_new_way_of_hashing_starts_no_release() {
    for behaviour in [Behaviour::Good, Behaviour::Down] {
        let mut stage = Stage::releasing(behaviour, json!({}));
        stage.pass(HOUR);
        let state = stage.status().state;
        stage.world.target.hash.insert(0, '0');
        stage.world.cluster.deployments.values_mut().for_each(|deployment| deployment.hash.insert(0, '0'));
        stage.pass(HOUR);
        assert_eq!((stage.status().state, stage.status().last_revision), (state, 2));
    }
}

#[test]
fn deleting_the_canary_rolls_back_and_then_hands_stables_template_back() {
    let mut stage = Stage::analysing(3);
    stage.world.deleting = true;
    stage.until(|status| status.activity == Activity::HandingBack);
    assert_eq!(stage.pods(), [(1, 10)]);
    stage.pass(HOUR);
    assert_eq!(
        (stage.pods(), stage.world.target.hash.as_str(), stage.world.has_finalizer),
        (vec![(TARGET, 10)], "0", false)
    );
    assert!(stage.log.notes.contains(&Reason::TemplateRestored));
}

#[test]
fn a_promote_that_cannot_advance_yet_does_not_stop_the_guarding() {
    let mut stage = Stage::analysing(1);
    stage.world.plan = Err(Problem::new(Reason::InvalidSpec, "bad"));
    stage.world.command(Verb::Promote).full = Some(true);
    stage.world.versions[1] = Behaviour::Down;
    stage.pass(HOUR);
    assert_eq!(stage.pods(), [(1, 10)]);
}

#[test]
fn a_rollback_that_a_fix_cuts_short_says_how_many_pods_it_leaves() {
    let mut stage = Stage::awaiting_approval(10, 2, 50);
    stage.world.command(Verb::Abort);
    stage.until_says(State::RollingBack, Reason::Aborted);
    stage.world.deploy(Behaviour::Good);
    stage.until(|status| status.last_revision == 3);
    let told = stage.log.messages.iter().find(|message| message.starts_with("web-v2 was rolled back")).unwrap();
    assert!(told.ends_with(". It still has 5 pods, which the release of web-v3 will remove"), "{told}");
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    assert_eq!(stage.pods(), [(1, 5), (3, 5)]);
}

#[test]
fn abort_now_is_obeyed_though_the_fix_comes_with_it() {
    let mut stage = Stage::analysing(3);
    stage.world.command(Verb::Abort).now = Some(true);
    stage.world.deploy(Behaviour::Unready);
    stage.pass(Span::secs(1));
    assert!(
        stage.pods().iter().all(|(revision, _)| *revision != 2) && stage.status().last_revision == 3,
        "{:?}",
        stage.pods()
    );
}

#[test]
fn time_at_a_budget_of_zero_is_not_time_in_the_phase() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({"phases": [{"percent": 50, "minDuration": "2h"}]}));
    stage.until_analysing(1);
    for budget in [0, 0, 10] {
        stage.world.replicas = Some(budget);
        stage.pass(HOUR);
    }
    assert_eq!(stage.status().reason, Some(Reason::MinDuration));
}

#[test]
fn a_restore_that_brings_stable_back_last_keeps_its_pods() {
    let mut stage = Stage::new(10, 2, Behaviour::Good, json!({}));
    let stable = stage.world.cluster.deployments.remove(&1).unwrap();
    stage.world.status = CanaryStatus::default();
    stage.pass(HOUR);
    assert_eq!(stage.status().budget, 0);
    stage.world.cluster.deployments.insert(1, stable);
    // The stand-in was stable for a while, which the auditor would rightly find odd.
    stage.log = Log::default();
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.pods()), (Some(State::Healthy), vec![(1, 10)]));
}

#[test]
fn an_advisory_metric_is_told_of_once_and_the_release_goes_on() {
    let metrics = json!([
        {"name": "success", "prometheus": {"counter": "hits", "errors": "code='500'"}, "min": "99%"},
        {"name": "p99", "prometheus": {"histogram": "took_seconds"}, "max": "500ms", "advisory": true},
    ]);
    let mut stage = Stage::releasing(Behaviour::Slow, json!({"analysis": {"metrics": metrics}}));
    stage.pass(HOUR);
    assert_eq!(stage.pods(), [(2, 10)]);
    assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::WouldRollBack).count(), 1);
}

#[test]
fn a_provider_that_lags_and_counts_in_buckets_gives_the_same_outcomes() {
    let metrics = json!([{"name": "success", "datadog": {"bad": "errors", "total": "hits"}, "min": "99%"}]);
    for (behaviour, survivor) in [(Behaviour::Good, 2), (Behaviour::Errors, 1), (Behaviour::Silent, 1)] {
        let mut stage = Stage::releasing(behaviour, json!({"analysis": {"metrics": metrics}}));
        stage.pass(HOUR);
        assert_eq!(stage.pods(), [(survivor, 10)], "{behaviour:?}");
    }
}

#[test]
fn no_patience_of_a_canary_keeps_a_version_that_a_policy_cannot_see() {
    let patient = json!({"phases": [{"percent": 100, "minDuration": "20d"}], "analysis": {"holdLimit": "20d", "onHoldLimit": "Wait"}});
    let mut stage = Stage::releasing(Behaviour::Silent, patient.clone());
    let mut plan = (*plan_with(patient)).clone();
    plan.gates[1].policy = Some("floor".into());
    stage.world.plan = Ok(plan.into());
    stage.pass(HOUR);
    assert_eq!((stage.status().reason, stage.pods()), (Some(Reason::HoldLimit), vec![(1, 10)]));
    stage.assert_says("(enforced by the ClusterAnalysisTemplate floor)");
}

fn autoscaled(min: u32, max: u32, spec: Value) -> Stage {
    let mut stage = Stage::new(min, 5, Behaviour::Good, spec);
    stage.world.autoscalers.users = Some(Autoscaler { range: Range { min, max }, ..Autoscaler::default() });
    stage.world.autoscalers.demand = min;
    stage.pass(HOUR);
    stage
}

fn ranges(stage: &Stage) -> Vec<(u32, u32, u32)> {
    stage.world.autoscalers.clones.iter().map(|(&number, range)| (number, range.min, range.max)).collect()
}

#[test]
fn each_side_gets_its_share_of_an_autoscaler_and_the_survivor_all_of_it() {
    let mut stage = autoscaled(50, 100, json!({"phases": [{"percent": 25, "approval": true}]}));
    for (verb, canary) in [(Verb::Abort, 2), (Verb::Approve, 3)] {
        stage.world.deploy(Behaviour::Good);
        stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
        assert_eq!(ranges(&stage), [(1, 38, 75), (canary, 13, 25)]);
        stage.world.autoscalers.demand = 500;
        stage.pass(HOUR);
        assert_eq!((stage.status().budget, stage.pods()), (100, vec![(1, 75), (canary, 25)]));
        stage.world.command(verb);
        stage.pass(HOUR);
        let survivor = if verb == Verb::Abort { 1 } else { canary };
        assert_eq!((ranges(&stage), stage.pods()), (vec![(survivor, 50, 100)], vec![(survivor, 100)]));
        stage.world.autoscalers.demand = 10;
        stage.pass(HOUR);
    }
    stage.world.autoscalers.users = None;
    stage.pass(HOUR);
    assert_eq!((ranges(&stage), stage.pods()), (vec![], vec![(3, 50)]));
}

#[test]
fn load_that_grows_between_batches_grows_the_budget_and_undoes_no_batch() {
    let mut stage = autoscaled(50, 100, json!({"phases": [{"percent": 50}]}));
    stage.world.weather.start_up = Span::secs(300);
    stage.world.deploy(Behaviour::Good);
    stage.until(|status| status.batch.is_some_and(|batch| batch.to == 10));
    stage.world.autoscalers.demand = 80;
    stage.until(|status| status.budget > 70);
    assert_eq!(stage.status().autoscaling.as_ref().unwrap().split, None);
    stage.until_says(State::Healthy, Reason::Ready);
    let stables: Vec<u32> = stage.log.scales.iter().filter(|(number, _)| *number == 1).map(|(_, to)| *to).collect();
    assert_eq!((stables.last(), stage.status().stable.as_ref().unwrap().revision), (Some(&0), 2));
    assert!(stables.len() < 25, "{stables:?}");
}

#[test]
fn a_batch_that_the_autoscaler_starts_has_a_deadline_of_its_own() {
    let mut stage = autoscaled(50, 100, json!({"phases": [{"percent": 50}]}));
    stage.world.weather.start_up = Span::secs(590);
    stage.world.deploy(Behaviour::Good);
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stage.pods(), [(2, 50)]);
}

#[test]
fn a_standard_canary_is_extra_and_goes_at_once() {
    let mut stage = Stage::new(4, 1, Behaviour::Good, json!({"strategy": "Standard", "phases": [{"percent": 50}]}));
    stage.world.deploy(Behaviour::Down);
    stage.until_says(State::RolledBack, Reason::CriticalBreach);
    assert_eq!(std::mem::take(&mut stage.log.scales), [(2, 2), (2, 0)]);
    stage.world.deploy(Behaviour::Good);
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stage.log.scales, [(3, 2), (1, 2), (3, 3), (1, 1), (3, 4), (1, 0)]);
}

#[test]
fn an_image_and_its_config_moments_apart_are_one_release_and_config_alone_is_another() {
    let mut stage = Stage::new(4, 1, Behaviour::Good, json!({}));
    // As after an upgrade from a release that made no copies.
    stage.world.target.hash = "0+0".into();
    stage.pass(HOUR);
    assert_eq!(stage.log.notes, []);
    stage.world.edit_target(|target| target.hash = "image+0".into());
    stage.pass(Span::secs(3));
    stage.world.target.hash = "image+changed".into();
    stage.pass(HOUR);
    stage.world.config_is_missing = true;
    stage.until_says(State::Holding, Reason::ConfigMissing);
    (stage.world.config_is_missing, stage.world.target.hash) = (false, "image+again".into());
    stage.pass(HOUR);
    assert_eq!(Vec::from_iter(stage.world.archive.values()), ["0", "image+changed", "image+again"]);
    assert_eq!(stage.pods(), [(3, 4)]);
}

#[test]
fn a_rollback_by_hand_stays_and_goes_only_to_what_was_stable() {
    let mut stage = Stage::new(4, 1, Behaviour::Good, json!({}));
    for behaviour in [Behaviour::Good, Behaviour::Down, Behaviour::Good] {
        stage.world.deploy(behaviour);
        stage.pass(HOUR);
    }
    for (to, runs) in [(Some(3), 4), (Some(1), 1), (None, 1), (Some(2), 2), (Some(4), 2)] {
        stage.world.command(Verb::Rollback).to = to;
        stage.pass(HOUR);
        assert_eq!(stage.pods(), [(runs, 4)], "{to:?}");
    }
    assert_eq!((stage.status().state, stage.status().reason), (Some(State::RolledBack), Some(Reason::Undone)));
    stage.world.history_limit = 0;
    stage.pass(HOUR);
    assert_eq!(Vec::from_iter(stage.world.archive.keys()), [&2, &4]);
}

#[test]
fn a_refused_dry_run_starts_nothing_unless_it_is_skipped() {
    let mut stage = Stage::releasing(Behaviour::Good, json!({}));
    stage.world.refusal = Some("no root".into());
    stage.until_says(State::Invalid, Reason::DryRunRefused);
    assert_eq!(stage.status().last_revision, 1);
    stage.world.plan = Ok(plan_with(json!({"skipDryRun": true})));
    stage.until_says(State::Healthy, Reason::Ready);
}

#[test]
fn nothing_is_read_until_a_canary_pod_has_been_ready() {
    let absent_is_zero = json!({"name": "up", "prometheus": {"query": "sum(up) or vector(0)"}, "min": 1});
    let mut stage = Stage::releasing(Behaviour::Unready, json!({"analysis": {"metrics": [absent_is_zero]}}));
    stage.pass(Span::secs(400));
    assert_eq!((stage.status().reason, stage.status().metrics[0].read_at), (Some(Reason::MovingPods), None));

    stage.world.versions[1] = Behaviour::Good;
    let ready_at = stage.world.now + Span(1);
    stage.world.cluster.deployments.get_mut(&2).unwrap().pods = [(ready_at, 1)].into();
    stage.until(|status| status.metrics[0].read_at.is_some());
    assert!(stage.status().metrics[0].read_at > Some(ready_at + Span::secs(60)), "its first scrape needs time");
    stage.until_says(State::Healthy, Reason::Ready);
}
