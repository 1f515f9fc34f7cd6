//! What people do to stable's own Deployment: edits of its template, and restarts.

use super::upkeep;
use crate::rollout::{Activity, Draft, Target};
use haldane_api::Reason;
use haldane_base::version;

/// An edit at rest is an emergency measure, and stays. One that comes with a new version or repeats a rejected one,
/// as from `kubectl set env -l`, would leave nothing to roll back to, and is undone.
pub fn follow_edits(draft: &mut Draft, target: &Target) {
    let (seen, status) = (draft.seen, &mut draft.status);
    let is_releasing = status.is_releasing();
    let Some(stable) = status.stable.as_mut() else { return };
    let Some(runs) = seen.revision(stable.revision).map(|live| version::template(&live.hash)) else { return };
    let is_new_version = target.hash != stable.hash && status.rejected_hash.as_ref() != Some(&target.hash);
    let was_rejected = status.rejections.iter().any(|rejection| version::template(&rejection.hash) == runs);
    let is_known = stable.accepted.as_ref().is_none_or(|accepted| accepted == runs);
    if runs == version::template(&stable.hash) || (is_known && !stable.restoring) {
        (stable.accepted, stable.restoring) = (Some(runs.into()), false);
    } else if seen.is_edited(stable) && !stable.restoring {
        stable.restoring = is_new_version || was_rejected || is_releasing;
        if stable.restoring {
            let (name, target) = (seen.workload(stable.revision), &seen.target_name);
            let message = format!(
                "{name} was edited to a version that has passed no gate, and is put back as it was promoted: edit only {target}"
            );
            draft.warn(Reason::RevisionEdited, message);
        } else {
            stable.accepted = Some(runs.into());
        }
    }
}

/// Pods cannot move while a Deployment restarts, so a restart waits until they are at rest.
pub fn put_off_restarts(draft: &mut Draft, target: &Target) {
    let (seen, status) = (draft.seen, &mut draft.status);
    let (canary, on_trial) = (status.canary_number(), status.live_canary(seen).filter(|_| status.is_releasing()));
    let Some((live, stable)) = status.live_stable(seen).zip(status.stable.as_mut()) else { return };
    if status.activity == Activity::Resting {
        stable.restart.take_if(|stamp| !upkeep::is_later(Some(stamp), &live.stamp));
        return;
    }
    // One of the canary's own Deployment waits too, and is then for whichever version has become stable.
    let sides = [Some(live), on_trial].into_iter().flatten();
    let restarted = sides.filter(|live| live.restarting_from.as_ref().is_some_and(|before| *before != live.stamp));
    let own = restarted.filter_map(|live| live.stamp.as_ref()).max();
    let targets = target.stamp.as_ref().filter(|_| {
        // A new version that has the stamp starts new pods anyway.
        let has_it =
            |number| seen.revision(number).is_none_or(|live| !upkeep::is_later(target.stamp.as_ref(), &live.stamp));
        !has_it(stable.revision) && canary.is_some_and(|canary| !has_it(canary))
    });
    let asked = own.max(targets).filter(|stamp| upkeep::is_later(Some(stamp), &stable.restart));
    if let Some(stamp) = asked {
        stable.restart = Some(stamp.clone());
        let message = "the restart waits until the pods are at rest, since none can move during one";
        draft.warn(Reason::RestartPutOff, message);
    }
    if draft.status.stable.as_ref().is_some_and(|stable| stable.restart.is_some()) {
        draft.add_to_message("a restart waits for this to end");
    }
}
