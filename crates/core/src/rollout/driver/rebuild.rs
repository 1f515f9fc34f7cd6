//! Makes a status anew from what a driver has found in the cluster.

use crate::rollout::{Activity, Draft, Observed, RollingBack, Target};
use haldane_api::{Milestone, Reason, Rollback, Side};

/// What outlasts a status.
pub struct Remains {
    /// The version that was proven.
    pub stable: Side,
    /// One that has pods, and was not.
    pub unfinished: Option<Side>,
    pub budget: u32,
}

/// No evidence is left for any revision but stable, so a release that was running is rolled back.
pub fn resume(draft: &mut Draft, target: &Target, Remains { stable, unfinished, budget }: Remains) {
    let (seen, status) = (draft.seen, &mut draft.status);
    let numbers = seen.archive.keys().chain(&seen.runs).chain(seen.revisions.iter().map(|revision| &revision.number));
    status.last_revision = numbers.copied().fold(status.last_revision, u32::max);
    status.commands_seen = u32::MAX;
    status.guarded = true;
    (status.budget, status.target.replicas) = (budget, budget);

    let tried =
        seen.archive.last_key_value().filter(|&(&number, hash)| number > stable.revision && *hash == target.hash);
    if let Some((&revision, hash)) = unfinished.as_ref().map(|side| (&side.revision, &side.hash)).or(tried) {
        let message = match seen.status.reason {
            Some(Reason::StableLost) => "stable was lost before it was promoted".to_owned(),
            _ => "the Canary's status was lost before it was promoted".to_owned(),
        };
        status.last_rollback = Some(Rollback::new(revision, Reason::StatusLost, message));
        status.rejected_hash = (*hash != stable.hash).then(|| hash.clone());
    }
    let message = format!("rebuilt the status from the revisions, with {} as stable", seen.workload(stable.revision));
    (status.stable, status.previous_hash) = (Some(stable), None);
    let milestone = unfinished.as_ref().map(|_| Milestone::RollingBack);
    let activity = match unfinished.and_then(|canary| Some((canary, status.last_rollback.take()?))) {
        Some((canary, rollback)) => Activity::RollingBack(RollingBack { canary, phase: None, rollback }),
        None if status.target.paused => Activity::Adopting,
        None => Activity::Resting,
    };
    draft.begin(activity);
    let note = draft.note(Reason::StatusLost, message);
    (note.warning, note.milestone) = (true, milestone);
}

/// Each stored template that is labelled as stable's. There are two for a moment after a promotion.
pub fn marked(seen: &Observed) -> impl Iterator<Item = Side> {
    let side = |&revision: &u32| Some(Side { revision, hash: seen.archive.get(&revision)?.clone(), ..Side::default() });
    seen.marked_stable.iter().filter_map(side)
}

/// Whether the status was lost. It then drops the stable that only `await_target` has named.
pub fn is_due(draft: &mut Draft) -> bool {
    let (seen, status) = (draft.seen, &mut draft.status);
    let is_provisional = status.stable.is_some() && status.activity == Activity::Unadopted;
    // A status that has forgotten its stable did so on purpose.
    let is_lost = is_provisional || (status.stable.is_none() && status.last_revision == 0);
    let is_due = is_lost && (seen.has_finalizer || !seen.deleting);
    status.stable.take_if(|_| is_due);
    is_due
}

/// A restore may bring the Canary back before its target. The guard must be on when that comes.
pub fn await_target(draft: &mut Draft) {
    let (seen, status) = (draft.seen, &mut draft.status);
    if status.stable.is_some() || status.last_revision > 0 || seen.deleting {
        return;
    }
    if let Some(stable) = marked(seen).last().filter(|_| seen.target.is_none()) {
        (status.last_revision, status.commands_seen) = (stable.revision, u32::MAX);
        (status.stable, status.guarded, status.in_place) =
            (Some(stable), true, seen.kind().is_deployment().then(Box::default));
    } else if seen.has_finalizer && seen.status.state.is_none() {
        let message = format!(
            "the Canary's status was lost, and no stored template says which version was stable, \
            so whatever {} has is adopted with no gate. Restore the ControllerRevisions first, without their ownerReferences",
            seen.target_name
        );
        draft.warn(Reason::StableLost, message);
    }
}
