//! Releases that run Jobs.

use serde_json::{Value, json};

use super::stage::{HOUR, Stage};
use super::{judged_metrics, plan_with};
use crate::Behaviour::{Errors, Good, Unready};
use crate::jobs::JobFault;
use haldane_api::{CheckState, Reason, State, Verb, When};
use haldane_base::Span;
use haldane_core::rollout::{Service, Write, checks};

const MODES: [&str; 2] = ["Numbered", "InPlace"];
const ALL: [&str; 6] = ["BeforeRelease", "BeforeTraffic", "EachPhase", "Throughout", "AfterPromotion", "AfterRollback"];

/// A spec with a check at each of these moments, named for it.
fn with(mode: &str, moments: &[&str]) -> Value {
    let job = json!({"template": {"spec": {"containers": [{"name": "check"}]}}});
    let checks = Vec::from_iter(moments.iter().map(|when| json!({"name": when, "when": when, "job": job})));
    json!({"mode": mode, "checks": checks, "phases": [{"percent": 20}, {"percent": 50}]})
}

fn states(stage: &Stage) -> Vec<(When, CheckState)> {
    stage.status().checks.iter().map(|check| (check.when, check.state)).collect()
}

fn jobs_made(stage: &Stage, moment: &str) -> usize {
    let is_its = |write: &&Write| matches!(write, Write::Check(checks::Write::MakeJob(name)) if name.contains(&moment.to_lowercase()));
    stage.log.writes.iter().filter(is_its).count()
}

fn until_running(stage: &mut Stage, when: When) {
    stage.until(|status| status.checks.iter().any(|check| (check.when, check.state) == (when, CheckState::Running)));
}

fn had_a_canary_pod(stage: &Stage) -> bool {
    stage.log.scales.iter().any(|&(revision, pods)| revision == 2 && pods > 0)
}

#[test]
fn each_check_runs_once_at_its_moment_through_restarts_and_then_all_is_still() {
    use CheckState::{Passed, Stopped};
    for mode in MODES {
        let mut stage = Stage::releasing(Good, with(mode, &ALL));
        for when in [When::BeforeRelease, When::BeforeTraffic, When::EachPhase, When::AfterPromotion] {
            until_running(&mut stage, when);
            assert_eq!(had_a_canary_pod(&stage), when >= When::EachPhase);
            stage.world.restart(Span::secs(45));
        }
        stage.pass(HOUR);
        let counts = ["BeforeRelease", "BeforeTraffic", "EachPhase", "AfterPromotion", "AfterRollback"]
            .map(|when| jobs_made(&stage, when));
        assert_eq!(counts, [1, 1, 3, 1, 0]);
        assert_eq!(
            Vec::from_iter(states(&stage).iter().map(|(_, state)| *state)),
            [Passed, Passed, Passed, Stopped, Passed]
        );
        assert_eq!(
            (stage.pods(), stage.world.next_event(), stage.status().has_check_objects),
            (vec![(2, 10)], None, false)
        );
        assert!(stage.world.jobs.services.is_empty() && stage.world.jobs.load() == 0.0);
    }
}

#[test]
fn a_check_that_does_not_pass_rejects_a_version_that_had_no_pod() {
    let cases = [
        (Errors, JobFault::None, "the check BeforeTraffic failed: its Job failed"),
        (
            Unready,
            JobFault::None,
            "did not start within 10m: the new version's pod is not ready: a container does not start",
        ),
        (Good, JobFault::Hangs, "did not end within 10m"),
        (Good, JobFault::IsNotPulled, "did not start within 10m: a container does not start"),
        (Good, JobFault::IsRefused, "did not start within 10m: its Job cannot be made: a quota is full"),
    ];
    for (mode, (behaviour, fault, words)) in MODES.into_iter().flat_map(|mode| cases.map(|case| (mode, case))) {
        let mut stage = Stage::releasing(behaviour, with(mode, &["BeforeTraffic"]));
        stage.world.jobs.fault = fault;

        stage.pass(HOUR);
        assert_eq!(stage.status().reason, Some(Reason::CheckFailed));
        stage.assert_says(words);
        assert!(!had_a_canary_pod(&stage) && stage.world.jobs.services.is_empty());
        assert_eq!(states(&stage), [(When::BeforeTraffic, CheckState::Failed)]);
    }
}

#[test]
fn a_job_that_is_deleted_fails_and_is_not_made_again() {
    let mut stage = Stage::releasing(Good, with("Numbered", &["EachPhase"]));
    until_running(&mut stage, When::EachPhase);
    stage.world.jobs.jobs.clear();
    stage.until_says(State::RolledBack, Reason::CheckFailed);
    stage.assert_says("was deleted");
    assert_eq!(jobs_made(&stage, "EachPhase"), 1);
}

#[test]
fn a_migration_outlasts_an_abort_and_the_next_one_waits_for_it() {
    let mut spec = with("InPlace", &["BeforeRelease"]);
    spec["checks"][0]["timeout"] = "1m".into();
    let mut stage = Stage::releasing(Good, spec);
    until_running(&mut stage, When::BeforeRelease);
    let end = stage.world.now + Span::secs(300);
    stage.world.jobs.jobs.values_mut().for_each(|job| job.ends_at = end);
    stage.world.command(Verb::Abort);
    stage.until_says(State::RolledBack, Reason::Aborted);
    stage.assert_says("the check BeforeRelease is running");
    stage.world.deploy(Good);
    stage.world.history_limit = 0;
    stage.pass(Span::secs(120));
    stage.assert_says("of an earlier release is still running");
    assert!(stage.world.runs.contains_key(&2));
    stage.pass(HOUR);
    assert_eq!((stage.pods(), jobs_made(&stage, "BeforeRelease")), (vec![(3, 10)], 2));
}

#[test]
fn a_hotfix_skips_every_check_but_its_migration_and_a_plain_promote_none_before_traffic() {
    let mut stage = Stage::releasing(Errors, with("Numbered", &ALL[..4]));
    until_running(&mut stage, When::BeforeRelease);
    stage.world.command(Verb::Promote);
    stage.pass(Span::secs(1));
    assert_eq!(stage.log.notes.last(), Some(&Reason::CommandIgnored));
    stage.world.command(Verb::Promote).full = Some(true);
    stage.pass(HOUR);
    let found = Vec::from_iter(states(&stage).iter().map(|(_, state)| *state));
    assert_eq!(
        (found, stage.pods()),
        ([vec![CheckState::Passed], vec![CheckState::Skipped; 3]].concat(), vec![(2, 10)])
    );
}

#[test]
fn load_takes_a_service_with_no_traffic_through_its_comparisons() {
    let mut metrics = judged_metrics();
    metrics[1]["versusStable"] = "20%".into();
    for (moments, want) in [(&["Throughout"][..], Reason::Ready), (&[], Reason::HoldLimit)] {
        let mut spec = with("InPlace", moments);
        spec["analysis"] = json!({"metrics": metrics});
        let mut stage = Stage::releasing(Good, spec);
        stage.world.setting.rate = 0.0;
        stage.pass(HOUR);
        assert_eq!(stage.status().reason, Some(want), "{}", stage.status().message);
    }
}

#[test]
fn load_that_is_the_only_gate_must_complete_in_each_phase() {
    for (fault, want) in [(JobFault::None, Reason::Ready), (JobFault::Hangs, Reason::HoldLimit)] {
        let mut spec = with("Numbered", &["Throughout"]);
        spec["analysis"] = json!({"metrics": null});
        let mut stage = Stage::releasing(Good, spec);
        stage.until(|status| status.phase == Some(2));
        stage.world.jobs.fault = fault;
        stage.pass(HOUR);
        assert_eq!(stage.status().reason, Some(want), "{}", stage.status().message);
        assert!(want != Reason::Ready || jobs_made(&stage, "Throughout") >= 3);
    }
}

#[test]
fn a_failure_that_is_advisory_or_comes_after_the_promotion_is_only_told() {
    let mut spec = with("Numbered", &["BeforeTraffic", "AfterPromotion"]);
    spec["checks"][0]["advisory"] = true.into();
    let mut stage = Stage::releasing(Good, spec);
    stage.world.jobs.fault = JobFault::Fails;
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.pods()), (Some(State::Healthy), vec![(2, 10)]));
    stage.assert_says("the check AfterPromotion failed");
    assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::CheckFailed).count(), 2);
}

#[test]
fn a_service_that_publishes_unready_pods_gets_no_preview() {
    let mut stage = Stage::releasing(Good, with("InPlace", &["BeforeTraffic"]));
    stage.until(|status| status.checks.iter().any(|check| check.state == CheckState::Starting));
    stage.world.services = vec![Service { name: "peers".into(), publishes_unready: true, ..Service::default() }];
    stage.pass(Span::secs(1));
    assert!(stage.world.jobs.services.is_empty() && stage.status().state == Some(State::Invalid));
    stage.assert_says("the Service peers would send requests to its pod");
}

#[test]
fn an_edit_that_gives_the_phase_other_pods_runs_its_check_again() {
    let at = |percent: u32| {
        let mut spec = with("Numbered", &["EachPhase"]);
        spec["phases"] = json!([{"percent": percent, "approval": true}]);
        spec
    };
    let mut stage = Stage::releasing(Good, at(20));
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage.world.plan = Ok(plan_with(at(70)));
    stage.pass(HOUR);
    assert_eq!((stage.status().reason, jobs_made(&stage, "EachPhase")), (Some(Reason::ApprovalNeeded), 2));
}

#[test]
fn a_check_that_comes_after_its_deployment_starts_the_release_again() {
    for mode in MODES {
        let mut stage = Stage::releasing(Good, with(mode, &[]));
        stage.until_analysing(2);
        (stage.world.plan, stage.world.jobs.fault) = (Ok(plan_with(with(mode, &["BeforeTraffic"]))), JobFault::Fails);
        stage.until_says(State::RolledBack, Reason::CheckFailed);
        assert!(stage.log.notes.contains(&Reason::Superseded) && stage.pods() == [(1, 10)]);
    }
}

#[test]
fn a_rejected_version_leaves_before_the_next_ones_preview_takes_the_surge() {
    let mut stage = Stage::new(10, 1, Good, with("Numbered", &["BeforeTraffic"])).deploying(Good);
    stage.until_analysing(2);
    stage.world.command(Verb::Abort);
    stage.until_says(State::RollingBack, Reason::Aborted);
    stage.world.deploy(Good);
    stage.until(|status| status.checks[0].revision == 3 && status.checks[0].state.is_active());
    assert_eq!(stage.pods(), [(1, 10)]);
}

#[test]
fn load_that_cannot_be_followed_holds_the_gate_and_is_still_stopped() {
    let mut stage = Stage::releasing(Good, with("Numbered", &["Throughout"]));
    stage.world.jobs.fault = JobFault::Hangs;
    until_running(&mut stage, When::Throughout);
    stage.world.jobs.listing_fault = Some("forbidden".into());
    stage.pass(Span::secs(20 * 60));
    assert_eq!((stage.status().phase, stage.status().reason), (Some(1), Some(Reason::Checking)));
    stage.pass(HOUR);
    stage.world.jobs.listing_fault = None;
    stage.pass(HOUR);
    assert_eq!((stage.status().reason, stage.world.jobs.load()), (Some(Reason::HoldLimit), 0.0));
}

#[test]
fn a_breach_and_a_revert_are_each_followed_by_the_check_after_a_rollback() {
    for behaviour in [Errors, Good] {
        let mut stage = Stage::releasing(behaviour, with("InPlace", &ALL[4..]));
        if behaviour == Good {
            stage.until_analysing(1);
            stage.world.edit_target(|target| target.hash = "0".into());
        }
        stage.pass(HOUR);
        assert_eq!(states(&stage), [(When::AfterRollback, CheckState::Passed)]);
    }
}

#[test]
fn a_canary_that_is_deleted_waits_for_its_migration() {
    for mode in MODES {
        let mut stage = Stage::releasing(Good, with(mode, &["BeforeRelease"]));
        until_running(&mut stage, When::BeforeRelease);
        let end = stage.world.now + Span::secs(500);
        stage.world.jobs.jobs.values_mut().for_each(|job| job.ends_at = end);
        stage.world.deleting = true;
        stage.pass(Span::secs(490));
        assert!(stage.world.has_finalizer && stage.available() == 10);
        stage.assert_says("waiting for any Job of a BeforeRelease check");
        stage.pass(HOUR);
        assert!(!stage.world.has_finalizer);
    }
}

#[test]
fn a_failure_names_a_preview_pod_that_went_away() {
    let mut stage = Stage::releasing(Errors, with("InPlace", &["BeforeTraffic"]));
    until_running(&mut stage, When::BeforeTraffic);
    stage.world.jobs.services.clear();
    stage.until_says(State::RolledBack, Reason::CheckFailed);
    stage.assert_says("meanwhile the new version's pod was deleted");
}
