//! Releases of a version that fails in a way that its own metrics do not count.

use serde_json::json;

use super::stage::{HOUR, Stage};
use crate::Behaviour;
use haldane_api::{Reason, State, Verb};
use haldane_base::Span;

#[test]
fn a_second_restart_rolls_back_though_a_gate_has_passed_between_and_the_controller_has_restarted() {
    let mut stage = Stage::releasing(Behaviour::Crashes, json!({"analysis": {"interval": "20s"}}));
    stage.until(|status| status.message.contains("web-v2 has had 1 restart (stable 0), and is allowed 1"));
    stage.world.restart(Span::secs(5));
    stage.until_says(State::Holding, Reason::PodsCrashing);
    stage.assert_says("; it rolls back within 10s, at 2026-");
    stage.until_says(State::RolledBack, Reason::RestartLimit);
    let want = "web-v2 was rolled back: web-v2 has had 2 restarts (stable 0), and is allowed 1: \
        the container web of web-v2-0 exited with code 137 (OOMKilled)";
    assert_eq!(stage.status().message, want);
    assert!(stage.log.notes.contains(&Reason::Advanced));
}

#[test]
fn every_exit_of_a_pod_that_was_seen_ready_counts_though_no_controller_ran() {
    let mut stage = Stage::releasing(Behaviour::Crashes, json!({}));
    stage.until_analysing(1);
    stage.world.restart(HOUR);
    stage.until_says(State::RollingBack, Reason::RestartLimit);
    stage.assert_says("web-v2 has had 30 restarts");
}

#[test]
fn stables_exits_all_count_too_though_no_controller_ran() {
    let spec = json!({"phases": [{"percent": 50, "approval": true}]});
    let mut stage = Stage::new(10, 2, Behaviour::Crashes, spec);
    stage.pass(Span::secs(10));
    stage.world.deploy(Behaviour::Good);
    stage.until_analysing(1);
    // Stable's exits from before the release are noted, and not counted.
    let stables = |stage: &Stage| stage.status().release.as_ref().unwrap().restarts.as_ref().unwrap().stable.count;
    assert_eq!(stables(&stage), 0);
    stage.world.restart(HOUR);
    stage.pass(HOUR + Span::secs(1));
    assert_eq!(stables(&stage), 30);
}

#[test]
fn restarts_are_left_to_the_limit_that_was_chosen_and_to_promote_full() {
    let waits = |mut stage: Stage| {
        // The auditor knows only the default limit, and no phase passes here.
        stage.pass(Span::secs(590));
        assert_eq!(stage.status().state, Some(State::AwaitingApproval), "{}", stage.status().message);
        stage
    };
    let held = |analysis| json!({"phases": [{"percent": 50, "approval": true}], "analysis": analysis});
    let mut five = waits(Stage::releasing(Behaviour::Crashes, held(json!({"maxRestarts": "5"}))));
    five.until_says(State::RolledBack, Reason::RestartLimit);
    five.assert_says("6 restarts (stable 0), and is allowed 5");
    waits(Stage::releasing(Behaviour::Crashes, held(json!({"templates": [{"name": "restarts"}]}))));

    let mut forced = Stage::releasing(Behaviour::Crashes, json!({}));
    forced.until_says(State::Holding, Reason::PodsCrashing);
    forced.world.command(Verb::Promote).full = Some(true);
    forced.until_says(State::Healthy, Reason::Ready);
}

#[test]
fn a_stable_that_restarts_as_often_excuses_the_canary() {
    let spec = json!({"phases": [{"percent": 50, "approval": true}]});
    let mut stage = Stage::new(10, 2, Behaviour::Crashes, spec).deploying(Behaviour::Crashes);
    stage.pass(HOUR);
    assert_eq!(stage.status().state, Some(State::AwaitingApproval));
    stage.assert_says("has had 29 restarts (stable 30)");
}

#[test]
fn pods_that_cannot_be_listed_hold_the_release_until_they_can() {
    let blind = || {
        let mut stage = Stage::analysing(1);
        stage.world.listing_fault = Some("pods is forbidden".into());
        stage.pass(Span::secs(1200));
        assert_eq!((stage.status().phase, stage.status().reason), (Some(1), Some(Reason::PodsUnknown)));
        stage
    };
    blind().until_says(State::RolledBack, Reason::HoldLimit);
    let mut mended = blind();
    mended.world.listing_fault = None;
    mended.until_says(State::Healthy, Reason::Ready);
}

#[test]
fn a_version_that_hangs_or_is_not_scraped_holds_its_first_phase_until_the_limit() {
    let routed = json!({"routing": {"service": "web", "istio": {}}});
    let judged = json!({"analysis": {"metrics": super::judged_metrics()}});
    let cases = [
        (Behaviour::Hangs, json!({}), Reason::LowShare, "It may hang on requests"),
        (Behaviour::Hangs, judged, Reason::LowShare, "asks for 33.3%"),
        (Behaviour::Hangs, routed, Reason::LowShare, "asks for 80%"),
        (Behaviour::Unscraped, json!({"phases": [{"percent": 20}]}), Reason::SilentPods, "2 ready pods: web-v2-0."),
    ];
    for (behaviour, spec, reason, words) in cases {
        let mut stage = Stage::releasing(behaviour, spec);
        stage.until_says(State::Holding, reason);
        stage.until_says(State::RolledBack, Reason::HoldLimit);
        stage.assert_says(words);
        assert!(!stage.log.notes.contains(&Reason::Advanced));
    }
}

#[test]
fn beside_two_stable_pods_a_low_share_waits_for_a_person() {
    let mut stage = Stage::new(3, 1, Behaviour::Good, json!({})).deploying(Behaviour::Hangs);
    stage.pass(HOUR * 2);
    assert_eq!((stage.status().reason, stage.status().is_stalled()), (Some(Reason::HoldLimit), true));
    stage.assert_says("the counts of 3 stable pods");
}
