//! Makes a status anew from what a driver has found in the cluster.

use crate::rollout::{Activity, Draft, RollingBack, Target};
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
