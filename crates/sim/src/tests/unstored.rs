//! A controller that stops while its status waits to be stored.

use serde_json::json;

use super::stage::{DEADLINE, Stage};
use crate::Behaviour;
use haldane_api::{Batch, CanaryStatus, Mode, Reason, State, Verdict};
use haldane_base::Span;

/// A release of ten pods in which the second batch has just been asked for, and the controller has stopped.
fn stopped_in_the_second_batch(mode: Mode, its_start_up: Span) -> Stage {
    let mut stage = Stage::new(10, 2, Behaviour::Good, json!({"phases": [{"percent": 60}]}));
    stage.world.mode = mode;
    stage.pass(DEADLINE);
    stage.world.weather.start_up = DEADLINE - Span::secs(10);
    stage.world.deploy(Behaviour::Good);
    stage.until(|status| batch_of(status) == Some((0, 2)));
    stage.pass(Span::secs(60));
    stage.world.weather.start_up = its_start_up;
    stage.until(|status| batch_of(status) == Some((2, 4)) && status.release.is_some());
    stage.world.restart(Span::secs(2));
    assert_eq!(batch_of(stage.status()), Some((0, 2)), "{mode}");
    stage
}

fn batch_of(status: &CanaryStatus) -> Option<(u32, u32)> {
    status.batch.map(|Batch { from, to, .. }| (from, to))
}

#[test]
fn a_batch_that_was_not_stored_is_found_again_and_has_its_whole_deadline() {
    for mode in [Mode::Numbered, Mode::InPlace] {
        let mut stage = stopped_in_the_second_batch(mode, DEADLINE - Span::secs(10));
        stage.pass(Span::secs(3));
        assert_eq!(batch_of(stage.status()), Some((2, 4)), "{mode}");
        stage.until_says(State::Healthy, Reason::Ready);
        assert!(stage.log.notes.contains(&Reason::Promoted), "{mode}: {:?}", stage.log.notes);
    }
}

#[test]
fn a_controller_that_keeps_stopping_still_reaches_that_batchs_deadline() {
    for mode in [Mode::Numbered, Mode::InPlace] {
        let mut stage = stopped_in_the_second_batch(mode, DEADLINE * 10);
        let end = stage.world.now + DEADLINE + Span::secs(10);
        while stage.world.now < end {
            stage.pass(Span::secs(3));
            stage.world.restart(Span::secs(1));
        }
        assert_eq!(stage.status().rollback.as_ref().map(|it| it.reason), Some(Reason::DeadlineExceeded), "{mode}");
    }
}

#[test]
fn a_reading_during_a_batch_is_stored_at_once() {
    for (behaviour, verdict) in [(Behaviour::Good, Verdict::Pass), (Behaviour::Slow, Verdict::Breach)] {
        let mut stage = Stage::new(10, 2, Behaviour::Good, json!({"phases": [{"percent": 80}]}));
        stage.world.weather.start_up = Span::secs(200);
        stage.world.deploy(behaviour);
        stage.until(|status| status.metrics.iter().any(|state| state.verdict == Some(verdict)));
        let before = stage.status().clone();
        stage.world.restart(Span::secs(2));
        assert!(before.batch.is_some());
        assert_eq!(*stage.status(), before);
    }
}
