//! Lets the Deployment go, once the Canary is deleted. With the guard off, Kubernetes rolls out whatever it holds.

use super::{InPlace, Write, write};
use crate::rollout::batch::Set;
use crate::rollout::decide::forget_target;
use crate::rollout::decide::pods::is_overdue;
use crate::rollout::decide::settle::{say_moving, say_template_restored};
use crate::rollout::{Draft, Target, history};
use haldane_api::{Reason, State};

/// Puts stable's template back if the Deployment has another, and lifts the guard once only stable has pods.
pub fn follow(state: &InPlace, draft: &mut Draft, target: &Target, sets: &[Set]) {
    let (seen, name) = (draft.seen, &draft.seen.target_name);
    let Some(stable) = draft.status.stable.clone() else { return };
    let set = state.of_revision(draft.status.in_place.as_deref(), stable.revision);
    if stable.hash != target.hash {
        say_template_restored(draft, stable.revision);
        let stamp = set.map_or(&target.stamp, |set| &set.stamp).clone();
        return write::add(draft, [Write::RestoreTemplate { revision: stable.revision, hash: stable.hash, stamp }]);
    }
    let has_others = state.replica_sets.iter().any(|set| set.hash != stable.hash && set.pods.replicas > 0);
    // Kubernetes never rolls out again while a ReplicaSet of the right size is behind.
    let is_behind = state.replica_sets.iter().any(|set| set.is_behind(target));
    let is_clear = !has_others && !is_behind && state.numbered.is_empty() && draft.status.route.is_none();
    // Kubernetes may have stopped trying, so it is left nothing to do. A restart that is stuck is its to finish.
    let is_whole =
        set.is_some_and(|set| set.pods.replicas == target.replicas && (target.paused || set.stamp == target.stamp));
    if !is_clear || !((is_whole && target.pods.is_empty()) || is_overdue(draft, target)) {
        return say_moving(draft, target, sets, State::HandingBack, Reason::MovingPods, "handing back");
    }
    let message = format!("Kubernetes rolls out {name} by itself again");
    draft.say(State::HandingBack, Reason::HandedBack, message.clone());
    if seen.archive.is_empty() {
        forget_target(&mut draft.status);
        draft.note(Reason::HandedBack, message);
    }
    history::add(draft, seen.archive.keys().map(|&revision| history::Write::DeleteTemplate(revision)));
}
