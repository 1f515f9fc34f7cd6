//! The writes that move no pods: making, mending and removing objects.

use super::{Write, own_allowance, write};
use crate::rollout::{self, Activity, Draft, Metadata, Owner, Revision, Status, Target, history, report};
use crate::workload::template::is_later;
use haldane_api::{Reason, Side};

/// What the user's Deployment needs before it may be scaled.
pub fn target(draft: &mut Draft, target: &Target) -> Option<rollout::Write> {
    let status = &mut draft.status;
    if status.target.paused {
        let keep_paused = match status.activity {
            Activity::Unadopted => status.guarded,
            Activity::HandingBack => false,
            _ => target.replicas > 0 || !target.pods.is_empty(),
        };
        if target.paused != keep_paused && status.activity != Activity::HandingBack {
            return Some(rollout::Write::Numbered(Write::PauseTarget(keep_paused)));
        }
        status.target.paused = keep_paused || target.paused;
    }
    let stable = status.stable.as_ref()?;
    let replicas = target.replicas.min(own_allowance(status, target));
    if status.activity == Activity::HandingBack {
        let stored =
            draft.seen.archive.contains_key(&stable.revision) || draft.seen.revision(stable.revision).is_some();
        if target.hash != stable.hash && (stored || target.runs(&stable.hash)) {
            let restore = Write::RestoreTarget { revision: stable.revision, hash: stable.hash.clone(), replicas };
            return Some(rollout::Write::Numbered(restore));
        }
        if target.paused {
            return Some(rollout::Write::Numbered(Write::PauseTarget(false)));
        }
    }
    (target.replicas > replicas).then_some(rollout::Write::Scale { owner: Owner::Target, replicas })
}

/// `moving` is being scaled in this step, and a second write to it would conflict.
pub fn revisions(draft: &mut Draft, target: &Target, moving: Option<u32>) {
    let (seen, status) = (draft.seen, &draft.status);
    let Some(stable) = &status.stable else { return };
    let canary = status.on_trial();
    let handing_back = status.activity == Activity::HandingBack;
    let mut writes = Vec::new();

    for side in [Some(stable), canary].into_iter().flatten() {
        let is_whole = seen.revision(side.revision).is_some_and(|live| !live.lacks_config)
            && seen.archive.contains_key(&side.revision);
        if !is_whole && !handing_back {
            let tried_against = (side.revision != stable.revision).then_some(stable.revision);
            writes.push(Write::Create { revision: side.revision, hash: side.hash.clone(), tried_against });
        }
    }
    let handed_back = handing_back && target.pods.replicas >= status.budget && target.replicas >= status.budget;
    let wanted =
        |number| (number == stable.revision && !handed_back) || canary.is_some_and(|side| side.revision == number);
    // A lost status is rebuilt from a proven revision, so the oldest goes last, and only once the new stable says that it is one.
    let is_proven = seen.revision(stable.revision).is_none_or(|live| live.tried_against.is_none()) || handed_back;
    let spent =
        seen.revisions.iter().rfind(|revision| is_proven && !wanted(revision.number) && revision.pods.is_empty());
    writes.extend(spent.map(|revision| Write::Delete(revision.number)));

    // A second write to a Deployment would conflict, unless the first keeps failing. It may then be waiting for the second.
    let has_failed = seen.failure.is_some();
    let written = [moving.filter(|_| !has_failed), spent.map(|spent| spent.number)];
    for revision in seen.revisions.iter().filter(|revision| !written.contains(&Some(revision.number))) {
        let needed = needed_writes(status, revision, target, has_failed);
        writes.extend(needed.take(if has_failed { usize::MAX } else { 1 }));
    }

    write::add(draft, writes);
    if !handing_back {
        history::prune(draft);
    } else if handed_back && seen.revisions.is_empty() {
        history::add(draft, seen.archive.keys().next().map(|&revision| history::Write::Forget(revision)));
    }
}

/// What a revision's Deployment needs, the most pressing first.
fn needed_writes(status: &Status, live: &Revision, target: &Target, has_failed: bool) -> impl Iterator<Item = Write> {
    let revision = live.number;
    let stable = status.stable.as_ref().filter(|stable| stable.revision == revision);
    let is_a_side = stable.is_some() || status.canary_number() == Some(revision);
    let tried_against = status.stable_number().filter(|_| stable.is_none());
    // A policy that asks for an annotation refuses every other write until the revision has it.
    let lacks_metadata = live.metadata == Metadata::Outdated || (live.metadata == Metadata::NeverGiven && has_failed);
    let writes = [
        stable
            .filter(|stable| stable.restoring)
            .map(|stable| Write::RestoreRevision { revision, hash: stable.hash.clone() }),
        (!live.owned).then_some(Write::Reown(revision)),
        (is_a_side && live.tried_against != tried_against).then_some(Write::SetProof { revision, tried_against }),
        restart(stable.filter(|_| status.activity == Activity::Resting), live, target),
        lacks_metadata.then_some(Write::CopyMetadata(revision)),
    ];
    writes.into_iter().flatten()
}

/// A copy that was just made takes a moment to be seen, so one is missed only once making it again has failed.
pub fn tell_of_lost_config(draft: &mut Draft) {
    const CONDITION: &str = "ConfigIntact";
    let (seen, status) = (draft.seen, &draft.status);
    let has_failed = seen.failure.is_some() || status.condition(CONDITION).is_some();
    let canary = status.live_canary(seen).filter(|_| status.is_releasing());
    let lacking = status.live_stable(seen).into_iter().chain(canary).find(|live| live.lacks_config && has_failed);
    let message = lacking.map(|live| {
        format!("a copy of the config of {} was deleted, so none of its pods can start", seen.workload(live.number))
    });
    report::concern(draft, CONDITION, Reason::ConfigLost, message);
}

/// The stamp of a restart that stable is still to have.
pub fn wanted_restart(stable: &Side, live: &Revision, target: &Target) -> Option<String> {
    let latest = if is_later(stable.restart.as_ref(), &target.stamp) { &stable.restart } else { &target.stamp };
    latest.clone().filter(|stamp| is_later(Some(stamp), &live.stamp))
}

/// `resting` is the revision's side if it is stable, and no pods are moving.
fn restart(resting: Option<&Side>, revision: &Revision, target: &Target) -> Option<Write> {
    let stamp = match &revision.restarting_from {
        _ if let Some(stable) = resting => Some(wanted_restart(stable, revision, target)?),
        // A restart whose pods never start would block a fix or a rollback, so any move of pods calls it off.
        Some(before) if *before != revision.stamp => before.clone(),
        _ => return None,
    };
    Some(Write::Restart { revision: revision.number, stamp })
}
