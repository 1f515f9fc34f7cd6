//! What the drivers share whose revisions are made and named by another controller: a StatefulSet's and Knative's.
//!
//! `status.revisionNames` says which name is which revision. Each stored template has its name too, which outlasts the status.

use std::collections::BTreeMap;

use super::rebuild::{self, Remains};
use super::wait_for_guard;
use crate::rollout::decide::versions::next_side;
use crate::rollout::{Activity, Draft, Labels, Pod, Preflight, Revision, Status, Target, Write, history};
use haldane_api::{CanaryStatus, Reason, RevisionName, Side, State};

/// A pod, with the name of its revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedPod {
    pub name: String,
    pub uid: String,
    pub revision_name: String,
    /// Absent once it is being removed. Its `revision` is not filled in.
    pub live: Option<Pod>,
}

/// What a stored template says of its revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredName {
    pub name: String,
    /// Its pods' labels.
    pub labels: Labels,
}

/// By revision.
pub type StoredNames = BTreeMap<u32, StoredName>;

/// The pods that are a revision's and are not being removed.
pub fn pods(status: &CanaryStatus, pods: &[NamedPod]) -> Vec<Pod> {
    let of_revision = |pod: &NamedPod| {
        Some(Pod {
            revision: RevisionName::revision_of(&status.revision_names, &pod.revision_name)?,
            ..pod.live.clone()?
        })
    };
    pods.iter().filter_map(of_revision).collect()
}

/// Each revision that the status has a name for, by rising number and with no pods counted. `label` is the one in which
/// its pods have that name.
pub(super) fn revisions(status: &CanaryStatus, stored: &StoredNames, target: &Target, label: &str) -> Vec<Revision> {
    let mut revisions = BTreeMap::new();
    for RevisionName { revision: number, name } in status.revision_names.iter().rev() {
        let side = status.stable.iter().chain(&status.canary).find(|side| side.revision == *number);
        let labels = stored.get(number).map_or(&target.labels, |stored| &stored.labels).with(label, name);
        let hash = side.map(|side| side.hash.clone()).unwrap_or_default();
        revisions.insert(*number, Revision { number: *number, hash, labels, ..Revision::default() });
    }
    revisions.into_values().collect()
}

/// Whether the revision is stable, or is on trial.
pub(super) fn is_wanted(status: &CanaryStatus, revision: u32) -> bool {
    let on_trial = status.canary.iter().filter(|_| status.activity == haldane_api::Activity::Releasing);
    status.stable.iter().chain(on_trial).any(|side| side.revision == revision)
}

/// A side's newest name.
pub(super) fn name_of(status: &Status, side: Option<&Side>) -> Option<String> {
    RevisionName::of(&status.revision_names, side?.revision).map(String::from)
}

/// Makes this the revision's newest name.
pub(super) fn give_name(status: &mut Status, revision: u32, name: &str) {
    let named = RevisionName { revision, name: name.into() };
    if RevisionName::of(&status.revision_names, revision) != Some(name) {
        status.revision_names.retain(|known| *known != named);
        status.revision_names.insert(0, named);
    }
}

/// Names a stable that has been brought back, lets go of the names that are not `is_in_use`, and stores each side's template.
pub(super) fn keep(draft: &mut Draft, target: &Target, stored: &StoredNames, is_in_use: impl Fn(&str) -> bool) {
    let status = &mut draft.status;
    let unnamed = status.stable_number().filter(|&number| RevisionName::of(&status.revision_names, number).is_none());
    if let Some((number, stored)) = unnamed.and_then(|number| stored.get_key_value(&number)) {
        give_name(status, *number, &stored.name);
    }
    let sides = [status.stable_number(), status.canary_number()];
    let mut names = std::mem::take(&mut status.revision_names);
    names.sort_by_key(|named| sides.iter().position(|side| *side == Some(named.revision)).unwrap_or(sides.len()));
    for named in names {
        let is_a_sides_newest =
            sides.contains(&Some(named.revision)) && RevisionName::of(&status.revision_names, named.revision).is_none();
        let is_taken = RevisionName::revision_of(&status.revision_names, &named.name).is_some();
        if is_a_sides_newest || (!is_taken && is_in_use(&named.name)) {
            status.revision_names.push(named);
        }
    }
    let store = |side: &Side| {
        let name = name_of(status, Some(side)).filter(|_| side.hash == target.hash && !draft.seen.deleting)?;
        let is_stored = stored.get(&side.revision).is_some_and(|stored| stored.name == name);
        (!is_stored).then(|| history::Write::Store { revision: side.revision, hash: side.hash.clone(), name })
    };
    let writes = Vec::from_iter(status.stable.iter().chain(status.on_trial()).filter_map(store));
    history::add(draft, writes);
    history::prune(draft);
}

/// The version that a target runs by itself.
pub(super) struct Running {
    pub hash: String,
    pub name: String,
}

/// Guards the target, and makes what it runs stable once the guard is seen to hold. No pod moves. `running` has the words
/// for what must happen first, if it does not run one version.
pub(super) fn adopt(draft: &mut Draft, target: &Target, valid: bool, running: Result<Running, String>) {
    let seen = draft.seen;
    if draft.status.activity != Activity::Unadopted {
        return;
    }
    let is_prepared = seen.has_finalizer && seen.preflight != Preflight::NotRun;
    draft.status.guarded = valid && !seen.deleting && running.is_ok() && is_prepared;
    match running {
        _ if seen.deleting => {
            draft.say(State::HandingBack, Reason::HandedBack, format!("{} was never adopted", seen.target_name))
        }
        // A rival that only the preflight can see may have gone.
        _ if !valid => draft.step.writes.extend(seen.rival.as_ref().map(|_| Write::Preflight)),
        Err(awaited) => draft.say(State::Adopting, Reason::TargetRolling, awaited),
        Ok(_) if !draft.status.guarded || seen.preflight != Preflight::GuardWorks => wait_for_guard(draft),
        Ok(Running { hash, name }) => {
            let stable = Side { adopted: true, ..next_side(draft, hash) };
            give_name(&mut draft.status, stable.revision, &name);
            let status = &mut draft.status;
            (status.stable, status.budget, status.target.replicas) = (Some(stable), target.replicas, target.replicas);
            draft.begin(Activity::Adopting);
        }
    }
}

/// Rebuilds a status that was lost from the stored templates. `is_running` tells whether the target still runs a name.
pub(super) fn recover(draft: &mut Draft, target: &Target, stored: &StoredNames, is_running: impl Fn(&str) -> bool) {
    let seen = draft.seen;
    if !rebuild::is_due(draft) {
        return;
    }
    // A Canary that was removed by force leaves its label behind, and the target goes on without it.
    let knows_the_target = seen.archive.values().any(|hash| *hash == target.hash);
    let runs = |side: &Side| stored.get(&side.revision).map(|stored| is_running(&stored.name));
    let marked = rebuild::marked(seen).filter(|side| runs(side).is_some_and(|runs| runs || knows_the_target));
    let Some(stable) = marked.max_by_key(runs) else { return };
    let newest = seen.archive.last_key_value().filter(|(number, _)| **number > stable.revision);
    let unfinished = newest.map(|(&revision, hash)| Side { revision, hash: hash.clone(), ..Side::default() });
    for (number, stored) in unfinished.iter().chain([&stable]).filter_map(|side| stored.get_key_value(&side.revision)) {
        give_name(&mut draft.status, *number, &stored.name);
    }
    rebuild::resume(draft, target, Remains { stable, unfinished, budget: target.replicas });
}

/// Ends a hand-back: deletes the stored templates, and then lifts the guard.
pub(super) fn let_go(draft: &mut Draft, message: String, is_warning: bool) {
    let seen = draft.seen;
    draft.say(State::HandingBack, Reason::HandedBack, message.clone());
    if seen.archive.is_empty() {
        crate::rollout::decide::forget_target(&mut draft.status);
        draft.note(Reason::HandedBack, message).warning = is_warning;
    }
    history::add(draft, seen.archive.keys().map(|&revision| history::Write::DeleteTemplate(revision)));
}
