//! Which driver a Canary has, and the change from one to the other.
//!
//! The new driver adopts stable's version under a new number, and moves the pods over in batches. The guard stays on.

use crate::rollout::decide::versions::next_side;
use crate::rollout::{Activity, Draft, Target};
use haldane_api::{CanaryStatus, InPlaceStatus, Mode, Reason, Side, State};
use haldane_base::version;

/// What a Canary has left in the cluster, which says how it ran if its status is lost.
#[derive(Clone, Copy, Debug)]
pub struct Traces {
    /// A revision's own Deployment.
    pub has_numbered: bool,
    /// A stored template that is labelled as stable's.
    pub has_marked_stable: bool,
}

/// The mode that a Canary runs in, which is not `wanted` until it has changed over.
pub fn in_force(wanted: Mode, status: &CanaryStatus, traces: Traces) -> Mode {
    match status.stable {
        Some(_) if status.in_place.is_some() => Mode::InPlace,
        Some(_) => Mode::Numbered,
        None if traces.has_numbered || status.target.paused => Mode::Numbered,
        None if traces.has_marked_stable => Mode::InPlace,
        None => wanted,
    }
}

/// Hands the Canary to the other driver, if `spec.mode` asks for that and the pods are at rest. Gives whether it did.
pub(in crate::rollout) fn change(draft: &mut Draft, target: &Target) -> bool {
    let (seen, status) = (draft.seen, &draft.status);
    let is_in_place = seen.mode_in_force() == Mode::InPlace;
    let is_asked_for = seen.mode != seen.mode_in_force() && !seen.deleting;
    let is_valid = draft.headline.as_ref().is_some_and(|said| said.state != State::Invalid);
    let Some(stable) = status.stable.as_ref().filter(|_| is_asked_for && is_valid) else { return false };

    let is_healthy = draft.headline.as_ref().is_some_and(|said| said.state == State::Healthy);
    let is_alone = seen.revisions.len() == 1 && target.pods.is_empty() && status.route.is_none();
    let is_at_rest = is_healthy && is_alone && !seen.driver().holds_target(seen, status);
    if !is_at_rest || seen.is_edited(stable) || target.paused {
        let until =
            format!("{} has a promoted template, is not paused, and its pods are at rest on it", seen.target_name);
        draft.add_to_message(&format!("the mode changes to {} once {until}", seen.mode));
        return false;
    }
    let (old, hash) = (seen.workload(stable.revision), version::template(&stable.hash).to_owned());
    let stable = Side { adopted: true, ..next_side(draft, hash) };
    let message = format!(
        "the mode changes to {}, so the pods of {old} move to {}, with no analysis",
        seen.mode,
        seen.workload(stable.revision)
    );
    let status = &mut draft.status;
    status.stable = Some(stable);
    status.target.paused = is_in_place;
    status.in_place = (!is_in_place).then(|| InPlaceStatus { lacks_replicas: true, ..InPlaceStatus::default() }.into());
    (status.autoscaling, status.target.replicas) = (None, status.budget);
    if !is_in_place {
        forget_config(draft);
    }
    draft.begin(Activity::Adopting);
    draft.say(State::Adopting, Reason::ModeChanged, message.clone());
    draft.note(Reason::ModeChanged, message);
    true
}

/// In place, a version is its template alone. So a template that was rejected stays so, whatever its config.
fn forget_config(draft: &mut Draft) {
    let status = &mut draft.status;
    for rejection in &mut status.rejections {
        (rejection.hash, rejection.without_secrets) = (version::template(&rejection.hash).into(), None);
    }
    status.previous_hash.take_if(|previous| version::config(previous).is_some());
    (status.target.hash, status.target.config) = (version::template(&status.target.hash).into(), Vec::new());
}
