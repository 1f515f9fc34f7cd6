//! What any adoption may have to wait for, in words.

use crate::rollout::{Draft, Preflight, Write};
use haldane_api::{Reason, State};

/// Someone else has paused the target.
pub fn say_target_paused(draft: &mut Draft) {
    let name = &draft.seen.target_name;
    let message = format!("{name} is paused: run `kubectl rollout resume deployment/{name}`");
    draft.say(State::Adopting, Reason::TargetPaused, message);
}

/// Kubernetes is moving the target's pods.
pub fn say_target_rolling(draft: &mut Draft) {
    let name = &draft.seen.target_name;
    let message = format!(
        "waiting for {name} to finish its own rolling update; if it is stuck, run `kubectl rollout undo deployment/{name}`"
    );
    draft.say(State::Adopting, Reason::TargetRolling, message);
}

/// The guard has yet to be seen to hold, so it is tried.
pub fn wait_for_guard(draft: &mut Draft) {
    if draft.seen.preflight != Preflight::GuardWorks {
        draft.step.writes.push(Write::Preflight);
    }
    let policy = crate::workload::guard_policy(draft.seen.kind());
    let message = format!("waiting for the admission policy {policy} to take effect; `haldane crds` installs it");
    draft.say(State::Adopting, Reason::WaitingForGuard, message);
}
