//! Taking a Deployment over where it stands. No pod moves.

use super::InPlace;
use crate::rollout::decide::versions::next_side;
use crate::rollout::driver::{say_target_paused, say_target_rolling, wait_for_guard};
use crate::rollout::{Activity, Draft, Preflight, Target, Write};
use haldane_api::{InPlaceStatus, Reason, Side, State};

/// Guards the target, and names its version as stable once the guard is seen to hold.
pub fn adopt(state: &InPlace, draft: &mut Draft, target: &Target, valid: bool) {
    let (seen, name) = (draft.seen, &draft.seen.target_name);
    let newest = state.newest(target).filter(|newest| !newest.pod_template_hash.is_empty());
    let has_them_all = newest.map_or(0, |newest| newest.pods.replicas) == target.replicas;
    let at_rest = has_them_all && target.pods.replicas == target.replicas;
    let is_prepared = seen.has_finalizer && seen.preflight != Preflight::NotRun;
    let status = &mut draft.status;
    status.guarded = valid && !seen.deleting && at_rest && is_prepared;
    let resting = newest.map(|newest| newest.pod_template_hash.clone());
    status.in_place = status.guarded.then(|| InPlaceStatus { resting, ..InPlaceStatus::default() }.into());

    if seen.deleting {
        draft.say(State::HandingBack, Reason::HandedBack, format!("{name} was never adopted"));
    } else if !valid {
        // A rival that only the preflight can see may have gone.
        if seen.rival.is_some() {
            draft.step.writes.push(Write::Preflight);
        }
    } else if !at_rest && target.paused {
        say_target_paused(draft);
        draft.add_to_message("Kubernetes then rolls its present template out, with no gate");
    } else if !at_rest {
        say_target_rolling(draft);
    } else if !draft.status.guarded || seen.preflight != Preflight::GuardWorks {
        wait_for_guard(draft);
    } else {
        draft.status.stable = Some(Side { adopted: true, ..next_side(draft, target.hash.clone()) });
        (draft.status.budget, draft.status.target.replicas) = (target.replicas, target.replicas);
        draft.begin(Activity::Adopting);
    }
}
