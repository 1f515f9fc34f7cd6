//! Turns a move into its write, and makes and removes the objects around the pods.

use super::{InPlace, ReplicaSet, Write, bindings, write};
use crate::rollout::batch::Move;
use crate::rollout::{self, Draft, Owner, Target, history, numbered};
use crate::workload::rollout_status::Progress;

fn lacks_replicas(draft: &Draft) -> bool {
    draft.status.in_place.as_ref().is_some_and(|in_place| in_place.lacks_replicas)
}

/// Whether all that a move depends on is there. A canary gets pods only once both sides could be made again.
pub fn may_make(draft: &Draft, next: Move) -> bool {
    let (seen, status) = (draft.seen, &draft.status);
    let exists = next.owner == Owner::Target || seen.live(next.owner).is_some();
    let grows_canary = next.to > next.from && next.owner.is(status.canary_number());
    let are_stored =
        status.stable.iter().chain(status.on_trial()).all(|side| seen.archive.contains_key(&side.revision));
    // A numbered Deployment's autoscaler would undo it.
    let is_autoscaled = seen.live(next.owner).is_some_and(|live| live.autoscaler.is_some());
    exists && (are_stored || !grows_canary) && !is_autoscaled && !lacks_replicas(draft)
}

/// Makes the move. Every other ReplicaSet that is behind gets the target's replicas noted on it, which ends Kubernetes' own try at scaling it.
pub fn resize(state: &InPlace, draft: &mut Draft, target: &Target, next: Option<Move>) {
    if lacks_replicas(draft) {
        return draft.step.writes.push(rollout::Write::Scale { owner: Owner::Target, replicas: draft.status.budget });
    }
    let bindings = draft.seen.status.in_place.as_deref();
    let moved = match next {
        Some(Move { owner: owner @ Owner::Revision(number), to, .. }) => {
            draft.step.writes.push(rollout::Write::Scale { owner, replicas: to });
            state.of_revision(bindings, number)
        }
        Some(Move { from, to, .. }) => shrink(draft, state.unbound(bindings).collect(), from.saturating_sub(to)),
        None => None,
    };
    let is_due = |set: &&ReplicaSet| set.is_behind(target) && moved.is_none_or(|moved| moved.name != set.name);
    let behind = Vec::from_iter(state.replica_sets.iter().filter(is_due).filter(|_| draft.status.stable.is_some()));
    write::add(
        draft,
        behind.into_iter().map(|set| Write::Resize { replica_set: set.name.clone(), replicas: set.pods.replicas }),
    );
}

/// Takes up to `surplus` pods from one of these. The move counts on unready ones going first.
fn shrink<'a>(draft: &mut Draft, mut sets: Vec<&'a ReplicaSet>, surplus: u32) -> Option<&'a ReplicaSet> {
    sets.retain(|set| set.pods.replicas > 0);
    let unready = |set: &ReplicaSet| set.pods.replicas.saturating_sub(set.pods.ready);
    let set = *sets.iter().max_by_key(|set| unready(set))?;
    let taken = if unready(set) > 0 && sets.len() > 1 { surplus.min(unready(set)) } else { surplus };
    write::add(
        draft,
        [Write::Resize { replica_set: set.name.clone(), replicas: set.pods.replicas.saturating_sub(taken) }],
    );
    Some(set)
}

/// Makes the sides' stored templates, and every ReplicaSet that is needed and missing.
pub fn make_missing(state: &InPlace, draft: &mut Draft, target: &Target) {
    let (seen, status) = (draft.seen, &draft.status);
    let make = |revision, hash: &str| Write::Make { revision, hash: hash.into(), stamp: target.stamp.clone() };
    let (mut writes, mut has_the_targets) = (Vec::new(), target.paused || state.newest(target).is_some());
    for side in status.stable.iter().chain(status.on_trial()) {
        if !seen.archive.contains_key(&side.revision) && !seen.deleting {
            writes.push(Write::Store { revision: side.revision, hash: side.hash.clone() });
        }
        let awaits_restart =
            Some(side.revision) == status.stable_number() && bindings::wanted_restart(state, status, target).is_some();
        if awaits_restart || state.of_revision(status.in_place.as_deref(), side.revision).is_none() {
            writes.push(make(Some(side.revision), &side.hash));
            has_the_targets |= side.hash == target.hash;
        }
    }
    // Until it exists, Kubernetes reports an error that it would write over every status of ours. And once the
    // guard is off, it may have stopped trying.
    if !has_the_targets && (status.stable.is_some() || state.reported.progress == Progress::Refused) {
        writes.push(make(None, &target.hash));
    }
    write::add(draft, writes);
    if draft.status.stable.is_some() {
        history::prune(draft);
    }
}

/// Removes what is left of the numbered mode, as its pods go.
pub fn remove_numbered(state: &InPlace, draft: &mut Draft) {
    for live in state.numbered.iter().filter_map(|number| draft.seen.revision(*number)) {
        if live.autoscaler.is_some() {
            draft.step.writes.push(rollout::Write::Numbered(numbered::Write::StopAutoscaling(live.number)));
        } else if live.pods.is_empty() {
            draft.step.writes.push(rollout::Write::Numbered(numbered::Write::Delete(live.number)));
        }
    }
}
