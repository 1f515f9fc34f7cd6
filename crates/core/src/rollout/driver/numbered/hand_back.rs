//! Moves the pods back into the user's Deployment, once the Canary is deleted.

use super::Numbered;
use crate::rollout::batch::Set;
use crate::rollout::decide::forget_target;
use crate::rollout::decide::settle::{say_moving, settle};
use crate::rollout::{Activity, Draft, Target};
use haldane_api::{Reason, State};
use haldane_base::{counted, version};

/// Starts the hand-back, unless the pods would be given config that is gone.
pub fn begin(draft: &mut Draft, target: &Target) {
    let (seen, name) = (draft.seen, &draft.seen.target_name);
    if let Some(stable) = draft.status.live_stable(seen).filter(|live| live.lacks_config) {
        let message = format!(
            "the pods are handed back once {} has its config again, or that is put back as it was",
            seen.workload(stable.number)
        );
        return draft.say_stalled(State::HandingBack, Reason::ConfigLost, message);
    }
    draft.begin(Activity::HandingBack);
    let message = format!("the Canary is deleted, so {name} gets its {} back", counted(draft.status.budget, "pod"));
    draft.note(Reason::MovingPods, message);
    if let Some(stable) = draft.status.stable.as_ref().filter(|stable| stable.hash != target.hash) {
        let config = match version::config(&stable.hash) == version::config(&target.hash) {
            true => "",
            false => ". Where its config has changed, it keeps that revision's copies until you next apply it",
        };
        let message = format!(
            "{name} is put back on the version of {}, which is not the one last applied to it{config}",
            seen.workload(stable.revision)
        );
        draft.warn(Reason::TemplateRestored, message);
    }
    settle(draft, target);
}

/// Says how far it has come, and lets the target go once nothing of ours is left.
pub fn follow(numbered: &Numbered, draft: &mut Draft, target: &Target, sets: &[Set]) {
    let (seen, status) = (draft.seen, &draft.status);
    let has_its_pods = target.replicas == status.budget && target.pods.replicas == status.budget && !target.paused;
    let is_parked = numbered.has_decoy || seen.has_parked_autoscaler();
    if has_its_pods && seen.revisions.is_empty() && seen.archive.is_empty() && !is_parked && status.route.is_none() {
        let message = format!("{} runs its own {} again", seen.target_name, counted(status.budget, "pod"));
        forget_target(&mut draft.status);
        draft.say(State::HandingBack, Reason::HandedBack, message.clone());
        draft.note(Reason::HandedBack, message);
    } else {
        say_moving(draft, target, sets, State::HandingBack, Reason::MovingPods, "handing back");
    }
}
