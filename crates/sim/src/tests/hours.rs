//! Releases that meet shut windows and Freezes. A stage begins at 01:00 UTC on a Thursday.

use serde_json::{Value, json};

use super::stage::{HOUR, Stage};
use crate::Behaviour::{Errors, Good, Silent};
use haldane_api::{Reason, State, Verb};
use haldane_base::Span;
use haldane_core::hours::Freeze;
use haldane_core::rollout::Service;

const MODES: [&str; 2] = ["Numbered", "InPlace"];

fn from_nine(mode: &str) -> Value {
    json!({"mode": mode, "windows": [{"from": "09:00", "to": "16:00"}]})
}

fn freeze(stage: &mut Stage) {
    stage.world.freezes = vec![Freeze { name: "incident".into(), ..Freeze::default() }];
}

fn promote_fully(stage: &mut Stage, verb: Verb) {
    let version = stage.status().target.hash.clone();
    let command = stage.world.command(verb);
    (command.full, command.version) = (Some(true), Some(version));
}

fn stable(stage: &Stage) -> &str {
    &stage.status().stable.as_ref().unwrap().hash
}

#[test]
fn a_version_waits_for_its_window_and_then_nothing_more_is_woken() {
    for mode in MODES {
        let mut stage = Stage::releasing(Good, from_nine(mode));
        stage.pass(HOUR * 7);
        assert_eq!((stage.status().reason, stage.pods()), (Some(Reason::OutsideWindow), vec![(1, 10)]));
        stage.assert_says("waits to start, since no release window is open until Thu 2026-01-01 09:00 UTC");
        assert!(!stage.status().is_stalled() && stage.log.notes == [Reason::OutsideWindow]);
        stage.pass(HOUR * 2);
        assert_eq!((stable(&stage), &stage.status().blackout, stage.world.next_event()), ("1", &None, None));
    }
}

#[test]
fn an_idle_canary_stores_nothing_for_a_freeze_and_still_scales() {
    let mut stage = Stage::new(10, 2, Good, from_nine("Numbered"));
    let before = stage.status().clone();
    freeze(&mut stage);
    stage.pass(HOUR * 48);
    assert!(*stage.status() == before && stage.log.writes.is_empty());
    stage.scale(14);
    stage.pass(HOUR);
    assert_eq!(stage.available(), 14);
}

#[test]
fn in_a_freeze_no_hold_limit_runs_and_a_breach_still_rolls_back() {
    for mode in MODES {
        for (behaviour, in_it, after_it) in
            [(Silent, Reason::Frozen, Reason::HoldLimit), (Errors, Reason::BreachLimit, Reason::BreachLimit)]
        {
            let mut stage = Stage::releasing(Good, json!({"mode": mode}));
            stage.until_analysing(2);
            stage.world.versions[1] = behaviour;
            freeze(&mut stage);
            stage.pass(HOUR * 3);
            assert_eq!(stage.status().reason, Some(in_it));
            stage.world.freezes.clear();
            stage.pass(Span::secs(20 * 60));
            assert_eq!(stage.status().phase, (behaviour == Silent).then_some(2));
            stage.pass(HOUR);
            assert_eq!((stage.status().reason, stage.pods()), (Some(after_it), vec![(1, 10)]));
        }
    }
}

#[test]
fn a_service_that_excludes_the_canary_has_its_whole_hold_limit_after_a_freeze() {
    let mut stage = Stage::analysing(1);
    stage.world.services =
        vec![Service { name: "web".into(), selector: crate::world::labels("0"), publishes_unready: false }];
    stage.until_says(State::Holding, Reason::ServiceExcludesCanary);
    freeze(&mut stage);
    stage.pass(HOUR);
    stage.world.freezes.clear();
    stage.pass(Span::secs(29 * 60));
    assert_eq!(stage.status().reason, Some(Reason::ServiceExcludesCanary));
    stage.until_says(State::RolledBack, Reason::HoldLimit);
}

#[test]
fn a_hotfix_goes_through_a_window_and_only_an_override_through_a_freeze() {
    for mode in MODES {
        let mut stage = Stage::releasing(Good, from_nine(mode));
        stage.until_says(State::Paused, Reason::OutsideWindow);
        stage.world.command(Verb::Promote);
        stage.pass(HOUR);
        assert_eq!((stable(&stage), stage.log.notes.last()), ("0", Some(&Reason::CommandIgnored)));
        promote_fully(&mut stage, Verb::Promote);
        stage.pass(HOUR);
        assert_eq!(stable(&stage), "1");

        freeze(&mut stage);
        stage.world.deploy(Good);
        stage.until_says(State::Paused, Reason::Frozen);
        promote_fully(&mut stage, Verb::Promote);
        stage.pass(HOUR);
        assert_eq!((stable(&stage), stage.log.notes.last()), ("1", Some(&Reason::CommandIgnored)));
        promote_fully(&mut stage, Verb::Override);
        stage.pass(HOUR);
        assert_eq!(stable(&stage), "2");

        stage.world.deploy(Good);
        stage.pass(HOUR);
        assert_eq!((stable(&stage), stage.status().reason), ("2", Some(Reason::Frozen)));
    }
}

#[test]
fn a_hotfix_is_for_the_version_that_its_caller_saw() {
    let mut stage = Stage::releasing(Good, from_nine("InPlace"));
    stage.until_says(State::Paused, Reason::OutsideWindow);
    promote_fully(&mut stage, Verb::Promote);
    stage.world.deploy(Errors);
    stage.pass(HOUR);
    assert_eq!((stage.status().reason, stage.pods()), (Some(Reason::OutsideWindow), vec![(1, 10)]));
    assert_eq!(stage.status().target.hotfix, None);
}

#[test]
fn a_hotfix_replaces_a_canary_that_a_freeze_holds() {
    let mut stage = Stage::analysing(2);
    freeze(&mut stage);
    stage.world.deploy(Good);
    stage.pass(HOUR);
    assert_eq!(stage.pods(), [(1, 7), (2, 3)]);
    stage.assert_says(
        "the release stays where it is, and a failure still rolls it back. Also, the new version of web waits",
    );
    promote_fully(&mut stage, Verb::Override);
    stage.pass(HOUR);
    assert_eq!((stable(&stage), stage.pods()), ("2", vec![(3, 10)]));
}

#[test]
fn going_back_by_a_revert_waits_and_names_the_rollback_that_does_not() {
    for mode in MODES {
        let mut stage = Stage::releasing(Good, json!({"mode": mode}));
        stage.pass(HOUR);
        freeze(&mut stage);
        stage.world.edit_target(|target| target.hash = "0".into());
        stage.pass(HOUR);
        stage.assert_says("It was stable before, so `haldane rollback web --to 1` goes back to it now");
        stage.world.command(Verb::Rollback).to = Some(1);
        stage.pass(HOUR);
        assert_eq!((stable(&stage), stage.status().state, stage.available()), ("0", Some(State::Healthy), 10));
    }
}

#[test]
fn a_rollback_says_that_it_holds_the_version_that_was_waiting() {
    let mut stage = Stage::releasing(Good, json!({}));
    stage.pass(HOUR);
    freeze(&mut stage);
    stage.world.deploy(Good);
    stage.until_says(State::Paused, Reason::Frozen);
    stage.world.command(Verb::Rollback);
    stage.until_says(State::RolledBack, Reason::Undone);
    stage.assert_says("the newer version that was waiting now needs `haldane retry web`");
}
