//! The versions that were rolled back. None is released again until a person asks for it.

use super::versions::roll_back;
use crate::rollout::{Activity, Draft, Status, Target};
use haldane_api::{ConfigKind, ConfigRecord, Reason, Rejection, Rollback, State};
use haldane_base::version;

/// Keeps the status small.
const MAX_REJECTIONS: usize = 20;

/// Remembers a rejected version, and forgets the oldest past the limit.
pub fn add(status: &mut Status, rejection: Rejection) {
    if status.rejections.iter().all(|known| known.hash != rejection.hash) {
        status.rejections.push(rejection);
        status.rejections.drain(..status.rejections.len().saturating_sub(MAX_REJECTIONS));
    }
}

/// The target's version with no regard to its Secrets, where it uses any.
fn without_secrets(draft: &Draft, target: &Target) -> Option<String> {
    let config = &draft.seen.config;
    let digest = config.without_secrets.as_deref().filter(|_| config.problem.is_none())?;
    Some(version::of(version::template(&target.hash), Some(digest)))
}

/// The rejection of the target's version. A Secret that rotates is no fix for a template or a ConfigMap, so it makes no other version.
fn find(draft: &Draft, target: &Target) -> Option<Rejection> {
    let (status, ours) = (&draft.status, without_secrets(draft, target));
    let differs_from_stable = status.stable.as_ref().is_none_or(|stable| match &stable.without_secrets {
        None => version::template(&stable.hash) != version::template(&target.hash),
        stables => *stables != ours,
    });
    let is_alike = |known: &&Rejection| ours.is_some() && known.without_secrets == ours && differs_from_stable;
    let rejections = || status.rejections.iter();
    rejections().find(|known| known.hash == target.hash).or(rejections().rfind(is_alike)).cloned()
}

/// Lets the target's version be tried again.
pub fn lift(draft: &mut Draft, target: &Target) {
    while let Some(lifted) = find(draft, target) {
        draft.status.rejections.retain(|known| *known != lifted);
    }
    draft.status.rejected_hash = None;
}

/// With no stable left, a rejected version is not adopted until a person asks for it. Gives whether that is so.
pub fn bars_adoption(draft: &mut Draft, target: &Target) -> bool {
    if draft.status.activity != Activity::Unadopted || draft.seen.deleting {
        return false;
    }
    draft.status.rejected_hash = find(draft, target).map(|_| target.hash.clone());
    if draft.status.rejected_hash.is_some() {
        super::commands::obey(draft, target);
    }
    let Some(known) = find(draft, target) else { return false };
    let (seen, name) = (draft.seen, &draft.seen.target_name);
    let so = match target.replicas {
        _ if !seen.kind().moves_pods() => "Knative serves that version by itself".into(),
        0 => "No pod serves".into(),
        pods => format!("It runs {} of that version by itself", haldane_base::counted(pods, "pod")),
    };
    let message = format!(
        "no proven version is left, and {name} has that of {}, which was rolled back. {so}: \
         apply a sound version, or run `haldane retry {}` to keep this one. Either is adopted with no gate",
        seen.workload(known.revision),
        seen.name
    );
    (draft.status.guarded, draft.status.in_place) = (false, None);
    draft.say_stalled(State::Holding, Reason::StableLost, message);
    true
}

/// An older haldane kept no list, and a Secret may have changed between its last step and our first.
fn note_rotation_at_upgrade(draft: &mut Draft, target: &Target) {
    let (before, config) = (&draft.seen.status, &draft.seen.config.sources);
    let Some((hash, rollback)) = draft.status.rejected_hash.clone().zip(before.rollback.as_ref()) else { return };
    let is_config_map = |source: &&ConfigRecord| source.kind == ConfigKind::ConfigMap;
    let has_same_maps = before.target.config.iter().filter(is_config_map).eq(config.iter().filter(is_config_map));
    if hash == before.target.hash && version::template(&hash) == version::template(&target.hash) && has_same_maps {
        let (revision, reason, without_secrets) = (rollback.revision, rollback.reason, without_secrets(draft, target));
        if draft.status.rejections.is_empty() {
            add(&mut draft.status, Rejection { hash, revision, reason, without_secrets });
        }
    }
}

/// Keeps the list up to date with what only the target can show, and with what an older haldane rejected.
fn note_versions(draft: &mut Draft, target: &Target) {
    note_rotation_at_upgrade(draft, target);
    let (is_known, ours, status) = (find(draft, target).is_some(), without_secrets(draft, target), &mut draft.status);
    let is_rejected = status.rejected_hash.as_ref() == Some(&target.hash);
    if let Some(&Rollback { revision, reason, .. }) = status.rollback().filter(|_| is_rejected && !is_known) {
        add(status, Rejection { hash: target.hash.clone(), revision, reason, without_secrets: None });
    }
    let stable = status.stable.as_ref().map(|stable| &stable.hash);
    status.rejections.retain(|known| Some(&known.hash) != stable);
    let sides = status.stable.iter_mut().chain(status.activity.canary_mut());
    let sides = sides.map(|side| (&side.hash, &mut side.without_secrets));
    let rejected = status.rejections.iter_mut().map(|known| (&known.hash, &mut known.without_secrets));
    for (_, without_secrets) in sides.chain(rejected).filter(|(hash, _)| **hash == target.hash && ours.is_some()) {
        without_secrets.clone_from(&ours);
    }
}

/// Makes the target's version the rejected one again, if it has been before.
pub fn follow(draft: &mut Draft, target: &Target) {
    note_versions(draft, target);
    let Some(known) = find(draft, target).filter(|_| draft.status.rejected_hash.as_ref() != Some(&target.hash)) else {
        return;
    };
    let (seen, status) = (draft.seen, &draft.status);
    let rejected = seen.workload(known.revision);
    let message = format!("{} is back on the version of {rejected}, which was rolled back", seen.target_name);
    let is_told = status.rollback().is_some_and(|last| last.revision == known.revision);
    match (status.is_releasing(), rotation(draft, target, &known)) {
        (true, _) => roll_back(draft, Reason::Reverted, message),
        (_, Some(rotation)) => draft.warn(Reason::SecretNotReleased, rotation),
        _ => {
            draft.warn(Reason::RejectedBefore, format!("{message}: run `haldane retry {}` to try it again", seen.name))
        }
    }
    let status = &mut draft.status;
    status.last_rollback.take_if(|_| status.activity == Activity::Resting && !is_told);
    status.rejected_hash = Some(target.hash.clone());
}

/// What to say if the target differs from the rejected version by a Secret.
fn rotation(draft: &Draft, target: &Target, known: &Rejection) -> Option<String> {
    let (seen, stable) = (draft.seen, draft.status.stable.as_ref().filter(|_| known.hash != target.hash)?);
    let secrets = seen.config.sources.iter().filter(|source| source.kind == ConfigKind::Secret);
    Some(format!(
        "a Secret ({}) has changed, and {} keeps its old copy, since {} still has the change that was rolled back: \
         revert that to release the Secret alone, or run `haldane retry {}`",
        Vec::from_iter(secrets.map(|secret| secret.name.as_str())).join(" or "),
        seen.workload(stable.revision),
        seen.target_name,
        seen.name
    ))
}

/// At rest, the rollback that people are told of is that of the target's version.
pub fn recall_rollback(draft: &mut Draft, target: &Target) {
    let Some(known) = find(draft, target) else { return };
    let (name, status) = (&draft.seen.name, &mut draft.status);
    if status.rollback().is_none_or(|last| last.revision != known.revision && last.reason != Reason::Undone) {
        let message = format!("{}. Its version was applied again, and needs `haldane retry {name}`", known.reason);
        status.last_rollback = Some(Rollback::new(known.revision, Reason::RejectedBefore, message));
    }
}

/// Adds to the message that stable lacks a Secret's change, if it does.
pub fn tell_of_rotation(draft: &mut Draft, target: &Target) {
    if let Some(message) = find(draft, target).and_then(|known| rotation(draft, target, &known)) {
        draft.add_to_message(&message);
    }
}
