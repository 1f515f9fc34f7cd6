//! Picking a Canary up again when its status or its stable is lost. Only what was proven becomes stable.

use crate::rollout::decide::versions::next_side;
use crate::rollout::driver::rebuild::{Remains, resume};
use crate::rollout::{Activity, Draft, Revision, Target};
use haldane_api::{Reason, Side, State};
use haldane_base::names::UNPROVEN_ANNOTATION;
use haldane_base::version;

/// Forgets a stable that cannot be made again, and rebuilds a status that has none.
pub fn recover(draft: &mut Draft, target: &Target) {
    let (seen, status) = (draft.seen, &mut draft.status);
    if status.target.gone_at.take().is_some() {
        status.batch = None;
    }
    let has_other_selector = !status.target.selector.is_empty() && status.target.selector != target.selector;
    let unmade = status.stable.clone().filter(|stable| seen.revision(stable.revision).is_none());
    if let Some(stable) = unmade.filter(|_| status.activity != Activity::HandingBack) {
        let is_stored = seen.archive.contains_key(&stable.revision);
        let is_the_targets = target.hash == stable.hash || target.runs(&stable.hash);
        if !is_the_targets && (!is_stored || has_other_selector) {
            let why = match is_stored {
                true => format!("is gone, and {} was made anew with a selector that it may not fit", seen.target_name),
                false => "and its stored template are gone".into(),
            };
            let is_alone = seen.revisions.is_empty();
            let so = if is_alone {
                ", so the version that was last applied is adopted with no gate, unless it was rolled back"
            } else {
                ""
            };
            draft.warn(Reason::StableLost, format!("{} {why}{so}", seen.workload(stable.revision)));
            start_over(draft);
            draft.status.previous_hash = (!seen.revisions.is_empty()).then_some(stable.hash);
        }
    }
    let mut adopted = None;
    if has_strangers(draft) {
        adopted = draft.status.stable.as_ref().filter(|stable| stable.adopted).map(|stable| stable.revision);
        crate::rollout::decide::forget_target(&mut draft.status);
    }
    if draft.status.stable.is_none() && (seen.has_finalizer || !seen.deleting) {
        rebuild(draft, target, adopted);
    }
}

fn start_over(draft: &mut Draft) {
    let record = draft.status.target.clone();
    crate::rollout::decide::forget_target(&mut draft.status);
    draft.status.target = record;
}

/// A restore brings objects back in any order, so revisions with pods may come after a status that knows nothing of them.
fn has_strangers(draft: &Draft) -> bool {
    let status = &draft.status;
    let Some(stable) = &status.stable else { return false };
    // `haldane rollback` may go to a higher number than the one that runs.
    let expects_older = status.activity == Activity::Promoting || stable.restored;
    let is_stranger = |number| number > status.last_revision || (number < stable.revision && !expects_older);
    draft.seen.revisions.iter().any(|revision| is_stranger(revision.number) && revision.pods.replicas > 0)
}

fn side(revision: &Revision) -> Side {
    Side { revision: revision.number, hash: revision.hash.clone(), ..Side::default() }
}

/// The revision that the newest unproven one was tried against. Without that it is the oldest, since promotion deletes it.
/// `adopted` was made from the target before the other revisions came back, so it ranks below them.
fn proven_stable(draft: &mut Draft, target: &Target, adopted: Option<u32>) -> Option<Side> {
    let seen = draft.seen;
    let on_trial = seen.revisions.iter().rfind(|revision| revision.tried_against.is_some());
    let named = on_trial.and_then(|revision| revision.tried_against);
    // A target that a restore brought back first was adopted on whatever version was last applied.
    let is_stand_in = |revision: &Revision| {
        (Some(revision.number) != named || !revision.retemplated)
            && on_trial.is_some_and(|on_trial| on_trial.hash == revision.hash)
    };
    let proven = seen.revisions.iter().filter(|revision| revision.tried_against.is_none() && !is_stand_in(revision));
    let rank =
        |revision: &&Revision| (Some(revision.number) == adopted, Some(revision.number) != named, revision.budget == 0);
    if let Some(live) = proven.min_by_key(rank) {
        // Its Deployment may have been edited, so the stored template says what was proven.
        let hash = seen.archive.get(&live.number).filter(|_| live.retemplated).unwrap_or(&live.hash).clone();
        let has_the_targets = version::template(&live.hash) == version::template(&target.hash);
        return Some(Side { restoring: hash != live.hash && has_the_targets, hash, ..side(live) });
    }
    let remakable = named.filter(|number| !seen.revision(*number).is_some_and(is_stand_in));
    if let Some((&revision, hash)) = remakable.and_then(|number| seen.archive.get_key_value(&number)) {
        return Some(Side { revision, hash: hash.clone(), ..Side::default() });
    }
    if let Some(unproven) = on_trial.filter(|_| seen.deleting) {
        let name = seen.workload(unproven.number);
        let message = format!("no proven version is left, so the pods are handed back on that of {name}, with no gate");
        draft.warn(Reason::StableLost, message);
        return Some(side(unproven));
    }
    let hash = draft.status.previous_hash.take_if(|lost| *lost == target.hash && on_trial.is_some())?;
    Some(next_side(draft, hash))
}

fn rebuild(draft: &mut Draft, target: &Target, adopted: Option<u32>) {
    let seen = draft.seen;
    let Some(mut stable) = proven_stable(draft, target, adopted) else { return };
    let is_on_its_way_out = |revision: &&Revision| {
        revision.number > stable.revision || (revision.number < stable.revision && revision.tried_against.is_some())
    };
    let unfinished = seen.revisions.iter().rfind(is_on_its_way_out);
    stable.restored = seen.revisions.iter().any(|revision| revision.number < stable.revision);
    let budget = seen.revisions.iter().map(|revision| revision.budget).max().unwrap_or_default();
    draft.status.target.paused = !target.pods.is_empty();
    resume(draft, target, Remains { stable, unfinished: unfinished.map(side), budget });
}

/// Leaves the pods as they are while only unproven revisions run. Gives whether that is so.
pub fn waits_for_proof(draft: &mut Draft) -> bool {
    let seen = draft.seen;
    let unproven = seen.revisions.iter().rfind(|revision| revision.tried_against.is_some());
    let Some(unproven) = unproven.filter(|_| draft.status.stable.is_none() && !seen.deleting) else { return false };
    let (name, stable) = (seen.workload(unproven.number), seen.workload(unproven.tried_against.unwrap_or_default()));
    let or_apply = match draft.status.previous_hash {
        Some(_) => format!(", or apply its version to {} again", seen.target_name),
        None => String::new(),
    };
    let message = format!(
        "no proven version is left, and {name}, which was never promoted, keeps only the pods that it has, and no release starts. Restore {stable}{or_apply}. \
         To make {name} stable with no gate, run `kubectl annotate deployment/{name} {UNPROVEN_ANNOTATION}-`"
    );
    (draft.status.guarded, draft.status.budget) = (true, unproven.budget);
    draft.say_stalled(State::Holding, Reason::StableLost, message);
    true
}
