//! The versions that were rolled back. None is released again until a person asks for it.

use super::versions::roll_back;
use crate::api::{Activity, CanaryStatus, ConfigKind, ConfigRecord, Reason, Rejection, Rollback, version};
use crate::rollout::{Observed, Target, Turn};

/// Keeps the status small.
const MAX_REJECTIONS: usize = 20;

pub fn add(status: &mut CanaryStatus, rejection: Rejection) {
    if find(status, &rejection.hash).is_none() {
        status.rejections.push(rejection);
        status.rejections.drain(..status.rejections.len().saturating_sub(MAX_REJECTIONS));
    }
}

fn find<'a>(status: &'a CanaryStatus, hash: &str) -> Option<&'a Rejection> {
    status.rejections.iter().find(|rejection| rejection.hash == hash)
}

/// Lets the version that was last rolled back be tried again.
pub fn lift(status: &mut CanaryStatus) {
    let lifted = status.rejected_hash.take();
    status.rejections.retain(|rejection| Some(&rejection.hash) != lifted.as_ref());
}

/// Makes the target's version the rejected one again, if it has been before.
pub fn follow(turn: &mut Turn, target: &Target) {
    let status = &mut turn.step.status;
    if let Some((hash, rollback)) = status.rejected_hash.clone().zip(status.rollback.as_ref()) {
        add(status, Rejection { hash, revision: rollback.revision, reason: rollback.reason, rotated: None });
    }
    let stable = status.stable.as_ref().map(|stable| &stable.hash);
    status.rejections.retain(|rejection| Some(&rejection.hash) != stable);
    reject_with_rotated_secret(turn, target);

    let status = turn.status();
    let Some(known) = find(status, &target.hash).filter(|_| status.rejected_hash.as_ref() != Some(&target.hash)) else {
        return;
    };
    if known.rotated.is_none() {
        let (target, rejected) = (&turn.seen.target_name, turn.seen.workload(known.revision));
        let message = format!("{target} is back on the version of {rejected}, which was rolled back");
        match status.activity {
            Activity::Releasing => roll_back(turn, Reason::Reverted, message),
            _ => turn.warn(
                Reason::RejectedBefore,
                format!("{message}: run `haldane retry {}` to try it again", turn.seen.name),
            ),
        }
        if turn.status().activity == Activity::Resting {
            turn.step.status.rollback = None;
        }
    }
    turn.step.status.rejected_hash = Some(target.hash.clone());
}

/// A Secret that rotates under a rejected template is no fix for it, as a change to a ConfigMap may be.
fn reject_with_rotated_secret(turn: &mut Turn, target: &Target) {
    let (seen, status, before) = (turn.seen, turn.status(), &turn.seen.status.target);
    let has_its_template = |hash: &str| version::template(hash) == version::template(&target.hash);
    let Some(rejection) = find(status, &before.hash).filter(|_| before.hash != target.hash) else { return };
    let Some(stable) = status.stable.as_ref().filter(|stable| !has_its_template(&stable.hash)) else { return };
    let (old, new) = (&before.config, &seen.config.sources);
    let differs = |record: &&ConfigRecord| !(old.contains(record) && new.contains(record));
    let changed: Vec<&ConfigRecord> = new.iter().chain(old).filter(differs).collect();
    let are_secrets = changed.iter().all(|record| record.kind == ConfigKind::Secret);
    let Some(secret) = changed.first().filter(|_| are_secrets && has_its_template(&before.hash)) else { return };
    let rejection = Rejection { hash: target.hash.clone(), rotated: Some(secret.name.clone()), ..rejection.clone() };
    let message = rotation(seen, &secret.name, stable.revision);
    add(&mut turn.step.status, rejection);
    turn.warn(Reason::SecretNotReleased, message);
}

fn rotation(seen: &Observed, secret: &str, stable: u32) -> String {
    let (Observed { name, target_name, .. }, stable) = (seen, seen.workload(stable));
    format!(
        "the Secret {secret} has changed, and {stable} keeps its old copy, since {target_name} still has the template that was rolled back: \
         put it back on stable's to release the Secret alone, or run `haldane retry {name}`"
    )
}

/// At rest, the rollback that people are told of is that of the target's version.
pub fn recall_rollback(turn: &mut Turn, target: &Target) {
    let (name, status) = (&turn.seen.name, &mut turn.step.status);
    let Some(known) = find(status, &target.hash) else { return };
    if status.rollback.as_ref().is_none_or(|last| last.revision != known.revision && last.reason != Reason::Undone) {
        let message = format!("its version was applied again, and needs `haldane retry {name}`");
        status.rollback = Some(Rollback::new(known.revision, known.reason, message));
    }
}

/// Adds to the message which Secret stable is not getting, if there is one.
pub fn tell_of_rotation(turn: &mut Turn, target: &Target) {
    let status = turn.status();
    let secret = find(status, &target.hash).and_then(|known| known.rotated.as_ref());
    if let Some((secret, stable)) = secret.zip(status.stable.as_ref()) {
        turn.add_to_message(&rotation(turn.seen, secret, stable.revision));
    }
}
