//! Each revision's stored template and AnalysisRun, which every driver keeps in the same way.

use std::collections::BTreeSet;

use super::Draft;

/// A change to what is kept of a revision. A bare number is a revision's.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Stores the target's template as this revision's, with the name that its StatefulSet or Knative has given it.
    Store { revision: u32, hash: String, name: String },
    /// Deletes an old revision's stored template, config and run.
    Forget(u32),
    /// Gives a stored template a Deployment as its owner again.
    ReownTemplate(u32),
    /// Deletes a revision's stored template and config, and keeps its run.
    DeleteTemplate(u32),
    /// Labels a stored template as stable's, or takes that label off.
    MarkStable { revision: u32, is_stable: bool },
}

/// Adds these to the step's writes.
pub(super) fn add(draft: &mut Draft, writes: impl IntoIterator<Item = Write>) {
    draft.step.writes.extend(writes.into_iter().map(super::Write::History));
}

/// Forgets the newest revision that is past `historyLimit`.
pub(super) fn prune(draft: &mut Draft) {
    if super::checks::objects::may_be_migrating(draft.seen) {
        return;
    }
    let (seen, status) = (draft.seen, &draft.status);
    let runs = seen.runs.iter().filter(|_| !seen.deleting);
    let stored: BTreeSet<u32> = seen.archive.keys().chain(runs).copied().collect();
    let is_old = |number: &u32| {
        seen.revision(*number).is_none() && ![status.stable_number(), status.canary_number()].contains(&Some(*number))
    };
    let mut beyond_the_limit = stored.into_iter().rev().filter(is_old).skip(seen.history_limit as usize);
    // The latest run takes the commands, so it stays whatever the limit.
    let forgotten = beyond_the_limit.find(|number| *number != status.last_revision);
    add(draft, forgotten.map(Write::Forget));
}

/// Stored templates get an owner again when the target comes back, and go when it is given up.
pub(super) fn follow_target(draft: &mut Draft) {
    let seen = draft.seen;
    let can_be_owned = |revision: &&u32| seen.target.is_some() || seen.revision(**revision).is_some();
    add(draft, seen.unowned_templates.iter().filter(can_be_owned).map(|&revision| Write::ReownTemplate(revision)));
    if seen.target.is_none() && seen.revisions.is_empty() && draft.status.stable.is_none() {
        add(draft, seen.archive.keys().map(|&revision| Write::DeleteTemplate(revision)));
    }
}

/// In place, nothing else would say which version was proven if the status were lost. The old label goes last.
pub(super) fn mark_stable(draft: &mut Draft) {
    let (seen, status) = (draft.seen, &draft.status);
    let Some(stable) = status.stable_number().filter(|_| !seen.deleting && seen.target.is_some()) else { return };
    let wanted = status.is_in_place().then_some(stable);
    match wanted.filter(|stable| !seen.marked_stable.contains(stable)) {
        Some(revision) if seen.archive.contains_key(&revision) => {
            add(draft, [Write::MarkStable { revision, is_stable: true }])
        }
        Some(_) => {}
        None => {
            let old = seen.marked_stable.iter().filter(|&&revision| Some(revision) != wanted);
            add(draft, old.map(|&revision| Write::MarkStable { revision, is_stable: false }));
        }
    }
}
