//! What people and tools do that must get no version past its gates.

use serde_json::json;

use super::plan_with;
use super::stage::{HOUR, Log, Stage};
use crate::api::{CanaryStatus, Reason, Span, State};
use crate::sim::Behaviour;

#[test]
fn an_edit_of_the_phases_skips_no_approval_and_asks_for_none_twice() {
    let phases = |last: u32| json!({"phases": [{"count": 1}, {"percent": 25, "approval": true}, {"percent": last, "minDuration": "9h"}]});
    let mut stage = Stage::new(4, 1, Behaviour::Good, phases(50));
    stage.world.deploy(Behaviour::Good);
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

fn at_half() -> Stage {
    let mut stage = Stage::releasing(Behaviour::Good, json!({"phases": [{"percent": 50, "approval": true}]}));
    stage.until_says(State::AwaitingApproval, Reason::ApprovalNeeded);
    stage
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
        let mut stage = at_half();
        stage.world.delete(1);
        stage.world.archive.remove(&1);
        stage.pass(HOUR);
        assert_eq!((stable_version(&stage), stage.pods()), (None, vec![(2, 5)]));
        assert!(stage.status().is_stalled() && stage.status().guarded);
        assert!(stage.status().message.contains("Restore web-v1, or apply its version to web again"));
        // The auditor knows no way for a canary to become stable but its gates.
        stage.log = Log::default();
        cure(&mut stage);
        stage.pass(HOUR);
        assert_eq!(
            (stable_version(&stage), stage.status().state, stage.available()),
            (Some(want), Some(State::Healthy), 10)
        );
    }
}

#[test]
fn a_restore_in_any_order_ends_on_the_version_that_was_stable() {
    for order in [[1, 2], [2, 1]] {
        for has_templates in [true, false] {
            let mut stage = at_half();
            let world = &mut stage.world;
            // With these numbers, a target that is adopted before they are back takes neither's name.
            let mut backup = order.map(|number| (number + 4, world.cluster.deployments.remove(&number).unwrap()));
            backup.iter_mut().for_each(|(_, live)| live.tried_against = live.tried_against.map(|_| 5));
            let templates = [(5, "0".to_owned()), (6, "1".to_owned())].into_iter().filter(|_| has_templates);
            (world.status, world.archive, world.runs) =
                (CanaryStatus::default(), templates.collect(), Default::default());
            for (number, live) in backup {
                stage.world.wake(stage.world.now);
                stage.pass_unaudited(Span::secs(3));
                stage.world.cluster.deployments.entry(number).or_insert(live);
            }
            stage.pass_unaudited(HOUR);
            let case = format!("{order:?}, {has_templates}: {}", stage.status().message);
            assert_eq!((stable_version(&stage), stage.available()), (Some("0"), 10), "{case}");
        }
    }
}
