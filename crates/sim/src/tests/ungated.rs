//! What people and tools do that must get no version past its gates.

use serde_json::json;

use super::plan_with;
use super::stage::{HOUR, Stage};
use crate::Behaviour;
use haldane_api::{ConfigKind, Reason, State, Verb};
use haldane_base::Span;
use haldane_core::rollout;

#[test]
fn an_edit_of_the_phases_skips_no_approval_and_asks_for_none_twice() {
    let phases = |last: u32| json!({"phases": [{"count": 1}, {"percent": 25, "approval": true}, {"percent": last, "minDuration": "9h"}]});
    let mut stage = Stage::new(4, 1, Behaviour::Good, phases(50)).deploying(Behaviour::Good);
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage.world.plan = Ok(plan_with(phases(60)));
    stage.pass(HOUR);
    assert_eq!((stage.status().phase, stage.status().reason), (Some(2), Some(Reason::ApprovalNeeded)));

    stage.world.approve_if_asked();
    stage.pass(HOUR);
    stage.world.plan = Ok(plan_with(phases(70)));
    stage.pass(HOUR);
    assert_eq!((stage.status().phase, stage.status().reason), (Some(3), Some(Reason::MinDuration)));
}

fn stable_version(stage: &Stage) -> Option<&str> {
    stage.status().stable.as_ref().map(|stable| stable.hash.as_str())
}

#[test]
fn with_stable_and_its_template_gone_the_canary_keeps_serving_until_a_person_decides() {
    type Cure = fn(&mut Stage);
    let cures: [(Cure, &str); 2] = [
        (|stage| stage.world.edit_target(|target| target.hash = "0".into()), "0"),
        (|stage| stage.world.cluster.deployments.get_mut(&2).unwrap().tried_against = None, "1"),
    ];
    for (cure, want) in cures {
        let mut stage = Stage::awaiting_approval(10, 2, 50);
        stage.world.delete(1);
        stage.world.archive.remove(&1);
        stage.pass(HOUR);
        assert_eq!((stable_version(&stage), stage.pods()), (None, vec![(2, 5)]));
        assert!(stage.status().is_stalled() && stage.status().guarded);
        assert!(stage.status().message.contains("Restore web-v1, or apply its version to web again"));
        // The auditor knows no way for a canary to become stable but its gates.
        cure(&mut stage);
        stage.pass_unaudited(HOUR);
        assert_eq!(
            (stable_version(&stage), stage.status().state, stage.available()),
            (Some(want), Some(State::Healthy), 10)
        );
    }
}

#[test]
fn a_version_that_was_rejected_needs_a_retry_whatever_came_between() {
    for time_of_the_next in [Span::secs(60), HOUR] {
        let mut stage = Stage::releasing(Behaviour::Down, json!({}));
        stage.pass(HOUR);
        stage.world.deploy(Behaviour::Good);
        stage.pass(time_of_the_next);
        stage.world.edit_target(|target| target.hash = "1".into());
        stage.pass(HOUR);
        let status = stage.status();
        assert_eq!(
            (status.state, status.reason, status.last_revision),
            (Some(State::RolledBack), Some(Reason::RejectedBefore), 3)
        );
        assert_eq!(
            status.message,
            "web-v2 was rolled back: CriticalBreach. Its version was applied again, and needs `haldane retry web`"
        );
        stage.world.versions[1] = Behaviour::Good;
        stage.world.command(Verb::Retry);
        stage.pass(HOUR);
        assert_eq!((stage.pods(), &stage.status().rejections[..]), (vec![(4, 10)], &[][..]));
    }
}

#[test]
fn a_secret_that_rotates_starts_no_rejected_template_and_a_config_map_may_be_its_fix() {
    for (kind, last_revision) in [(ConfigKind::ConfigMap, 3), (ConfigKind::Secret, 2)] {
        let mut stage = Stage::new(4, 1, Behaviour::Good, json!({}));
        (stage.world.config_kind, stage.world.target.hash) = (kind, "0+0".into());
        stage.pass(HOUR);
        stage.world.deploy(Behaviour::Down);
        stage.pass(HOUR);
        stage.world.target.hash = "1+rotated".into();
        stage.pass(HOUR);
        assert_eq!(stage.status().last_revision, last_revision, "{kind}");
        let says_so = stage.status().message.contains("a Secret (settings) has changed, and web-v1 keeps its old copy");
        assert_eq!([says_so, stage.log.notes.contains(&Reason::SecretNotReleased)], [kind == ConfigKind::Secret; 2]);
        stage.world.edit_target(|target| target.hash = "0+rotated".into());
        stage.pass(HOUR);
        assert_eq!(stable_version(&stage), Some("0+rotated"));
        let before = stage.status().last_revision;
        stage.world.edit_target(|target| target.hash = "1+again".into());
        stage.pass(HOUR);
        assert_eq!(stage.status().last_revision == before, kind == ConfigKind::Secret);
    }
}

#[test]
fn going_back_one_version_names_the_rollback_that_skips_its_approval() {
    let mut stage = Stage::awaiting_approval(10, 2, 50);
    stage.world.command(Verb::Rollback);
    stage.pass(HOUR);
    assert_eq!(stage.status().reason, Some(Reason::ApprovalNeeded));
    assert!(!stage.status().message.contains("haldane rollback"));
    stage.world.approve_if_asked();
    stage.pass(HOUR);
    stage.world.edit_target(|target| target.hash = "0".into());
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    assert!(stage.status().message.ends_with("`haldane rollback web --to 1` goes back to it with no gate"));
    stage.world.command(Verb::Rollback);
    stage.pass(HOUR);
    assert_eq!(stage.status().reason, Some(Reason::ApprovalNeeded), "with no number, it may mean the opposite");
    stage.world.command(Verb::Rollback).to = Some(1);
    stage.until_says(State::Healthy, Reason::Ready);
    assert_eq!(stable_version(&stage), Some("0"));
}

#[test]
fn an_edit_to_stable_is_put_back_if_it_comes_with_a_new_version_and_stays_if_it_came_before() {
    for (time_between, runs) in [(None, "0"), (Some(HOUR), "1")] {
        let mut stage = Stage::new(10, 2, Behaviour::Good, json!({}));
        stage.edit_revision(1, "1");
        if let Some(time) = time_between {
            stage.pass(time);
        }
        stage.world.deploy(Behaviour::Unready);
        stage.pass(HOUR);
        assert_eq!((stage.status().state, &*stage.world.cluster.deployments[&1].hash), (Some(State::RolledBack), runs));
        assert_eq!(stage.status().message.contains("web-v1 was edited by hand"), runs == "1");
    }
}

#[test]
fn the_same_edit_is_put_back_again_after_its_rollback() {
    let mut stage = Stage::releasing(Behaviour::Down, json!({}));
    stage.pass(HOUR);
    stage.edit_revision(1, "1");
    stage.pass(HOUR);
    assert_eq!(stage.world.cluster.deployments[&1].hash, "0");
}

#[test]
fn a_secret_that_rotates_during_an_upgrade_starts_no_rejected_template() {
    let mut stage = Stage::new(4, 1, Behaviour::Good, json!({}));
    (stage.world.config_kind, stage.world.target.hash) = (ConfigKind::Secret, "0+0".into());
    stage.pass(HOUR);
    stage.world.deploy(Behaviour::Down);
    stage.pass(HOUR);
    // As an older haldane left it.
    stage.world.status.rejections.clear();
    stage.world.status.stable.as_mut().unwrap().without_secrets = None;
    stage.world.target.hash = "1+rotated".into();
    stage.pass(HOUR);
    assert_eq!((stage.status().state, stage.status().last_revision), (Some(State::RolledBack), 2));
}

#[test]
fn a_restart_of_the_target_during_a_release_is_told_of_once() {
    let mut stage = Stage::awaiting_approval(10, 2, 50);
    stage.world.edit_target(|target| target.stamp = Some("2026-01-01T02:00:00Z".into()));
    stage.pass(HOUR);
    assert!(stage.status().message.ends_with("; a restart waits for this to end"), "{}", stage.status().message);
    assert_eq!(stage.log.notes.iter().filter(|reason| **reason == Reason::RestartPutOff).count(), 1);
}

#[test]
fn a_target_that_is_replaced_runs_a_rejected_version_only_by_itself_until_a_retry() {
    let cases = [
        (5, 10, "app=web", true),
        (5, 0, "app=web", true),
        (5, 10, "app=shop", false),
        (601, 10, "app=web", false),
        (601, 0, "app=web", false),
    ];
    for (seconds_away, replicas, selector, gets_stable_back) in cases {
        let case = format!("{seconds_away} {replicas} {selector}");
        let mut stage = Stage::releasing(Behaviour::Down, json!({}));
        stage.pass(HOUR);
        stage.world.delete_target();
        stage.pass(Span::secs(seconds_away));
        assert_eq!(stage.world.archive.is_empty(), seconds_away > 600);
        stage.world.target.selector = selector.into();
        stage.world.recreate_target(replicas);
        stage.pass_unaudited(HOUR);
        if gets_stable_back {
            assert_eq!((stable_version(&stage), stage.available()), (Some("0"), 10), "{case}");
            continue;
        }
        let status = stage.status();
        assert_eq!((stable_version(&stage), stage.available(), status.is_stalled()), (None, replicas, true), "{case}");
        assert_eq!(status.message.contains("No pod serves"), replicas == 0, "{case}");
        assert!(status.message.contains("web has that of web-v2, which was rolled back"), "{}", status.message);

        // No hub can retry a version that was never adopted.
        stage.world.is_in_lockstep = replicas == 0;
        stage.world.command(Verb::Retry);
        stage.pass(HOUR);
        assert_eq!((stable_version(&stage), stage.available()), (Some("1"), 10), "{case}");
    }
}

#[test]
fn a_target_with_no_budget_says_how_to_get_one() {
    let stage = Stage::new(0, 1, Behaviour::Good, json!({}));
    let want = "web-v1 runs no pods, since the budget is 0: `kubectl scale hc/web --replicas N` starts them";
    assert_eq!(stage.status().message, want);
}

#[test]
fn a_restart_of_the_canarys_own_deployment_waits_for_its_promotion_and_never_reaches_stable() {
    for (verb, stable, restarts) in [(Verb::Promote, "1", true), (Verb::Abort, "0", false)] {
        let mut stage = Stage::awaiting_approval(10, 2, 50);
        stage.world.core = &|seen, now| {
            let mut seen = seen.clone();
            let canary = seen.revisions.last_mut().unwrap();
            (canary.stamp, canary.restarting_from) = (Some("2026-01-01T02:00:00Z".into()), Some(None));
            rollout::step(&seen, now)
        };
        stage.until(|status| status.message.ends_with("; a restart waits for this to end"));
        stage.world.core = &rollout::step;
        stage.world.command(verb).full = Some(true);
        stage.until(|status| status.activity == haldane_api::Activity::Resting);
        assert!(stage.log.notes.contains(&Reason::RestartPutOff));
        assert_eq!(
            (stable_version(&stage), stage.status().reason == Some(Reason::Restarting)),
            (Some(stable), restarts)
        );
    }
}
