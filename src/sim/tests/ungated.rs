//! What people and tools do that must get no version past its gates.

use serde_json::json;

use super::plan_with;
use super::stage::{HOUR, Stage};
use crate::api::{Reason, State};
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
