//! What people do to stable's own Deployment: edits of its template, and restarts.

use crate::rollout::{Activity, Draft, Revision, Target};
use crate::workload::template::is_later;
use haldane_api::{Reason, Side};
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
    let canary = status.canary_number();
    let Some((live, stable)) = status.live_stable(seen).zip(status.stable.as_mut()) else { return };
    if status.activity == Activity::Resting {
        stable.restart.take_if(|stamp| !is_later(Some(stamp), &live.stamp));
        return;
    }
    let targets = target.stamp.as_ref().filter(|_| {
        // A new version that has the stamp starts new pods anyway.
        let has_it = |number| seen.revision(number).is_none_or(|live| !is_later(target.stamp.as_ref(), &live.stamp));
        !has_it(stable.revision) && canary.is_some_and(|canary| !has_it(canary))
    });
    let mut is_news = put_off(stable, under_way(live).max(targets));
    // The canary's own is done if it is promoted, and goes with it if it is not.
    if let Some((live, release)) = status.live_canary(seen).zip(status.release_mut()) {
        is_news |= put_off(&mut release.canary, under_way(live));
    }
    if is_news {
        draft.warn(
            Reason::RestartPutOff,
            "the restart waits until the pods are at rest, since none can move during one",
        );
    }
    if draft.status.stable.iter().chain(draft.status.on_trial()).any(|side| side.restart.is_some()) {
        draft.add_to_message("a restart waits for this to end");
    }
}

/// The stamp of a restart that this revision has begun.
fn under_way(live: &Revision) -> Option<&String> {
    live.stamp.as_ref().filter(|_| live.restarting_from.as_ref().is_some_and(|before| *before != live.stamp))
}

/// Keeps a restart for later, and gives whether it is a new one.
fn put_off(side: &mut Side, stamp: Option<&String>) -> bool {
    let is_new = is_later(stamp, &side.restart);
    if is_new {
        side.restart = stamp.cloned();
    }
    is_new
}
