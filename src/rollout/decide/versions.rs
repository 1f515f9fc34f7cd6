//! Which version is on trial: starting, replacing, promoting and rolling back a release.

use crate::analysis;
use crate::api::{Activity, Milestone, Outcome, Reason, Release, Rollback, Side};
use crate::rollout::{Revision, Target, Turn, goal};

/// A new haldane, or new defaults in Kubernetes, may hash an unchanged template differently.
/// That must start no release, so a stored hash yields to proof that the template is the same.
pub fn repin_hashes(turn: &mut Turn, target: &Target) {
    let (seen, status) = (turn.seen, &mut turn.step.status);
    let untouched = target.uid == status.target.uid && target.generation == status.observed_target_generation;
    let was = |hash: &String| untouched && *hash == status.target.hash;
    let is_as_made = |live: &Revision| live.hash == target.hash && live.pods.current && !live.retemplated;
    for side in status.stable.iter_mut().chain(&mut status.canary) {
        if was(&side.hash) || seen.revision(side.revision).is_some_and(is_as_made) {
            side.hash.clone_from(&target.hash);
        }
    }
    if status.rejected_hash.as_ref().is_some_and(was) {
        status.rejected_hash = Some(target.hash.clone());
    }
}

pub fn next_side(turn: &mut Turn, hash: String) -> Side {
    let (seen, status) = (turn.seen, &mut turn.step.status);
    let used =
        seen.archive.keys().chain(&seen.runs).copied().chain(seen.revisions.iter().map(|revision| revision.number));
    let mut revision = used.fold(status.last_revision, u32::max).saturating_add(1);
    while seen.taken.contains(&revision) && revision < u32::MAX {
        revision += 1;
    }
    (status.last_revision, status.commands_seen) = (revision, 0);
    Side { revision, hash, ..Side::default() }
}

/// Compares the target's template with the versions that run.
pub fn follow(turn: &mut Turn, target: &Target, valid: bool) {
    renumber_stable(turn);
    let (seen, status) = (turn.seen, &mut turn.step.status);
    if seen.deleting {
        if status.activity == Activity::Releasing {
            roll_back(turn, Reason::CanaryDeleted, "the Canary is being deleted".into());
        }
        return;
    }
    if status.rejected_hash.as_ref() != Some(&target.hash) {
        status.rejected_hash = None;
    }
    let is = |side: &Option<Side>| side.as_ref().is_some_and(|side| side.hash == target.hash);
    let lost_its_name = status.canary.as_ref().is_some_and(|canary| seen.taken.contains(&canary.revision));
    let is_new = match status.activity {
        _ if is(&status.stable) || status.rejected_hash.is_some() => false,
        Activity::Releasing => !is(&status.canary) || lost_its_name,
        // An adoption that cannot finish must not keep the fix out.
        Activity::Adopting => {
            target.pods.is_empty() || status.batch.is_some_and(|batch| turn.now >= batch.since + target.deadline)
        }
        // The pods of an `abort --now` go first.
        Activity::RollingBack => !status.rollback.as_ref().is_some_and(|rollback| {
            rollback.now && seen.live(&status.canary).is_some_and(|live| live.pods.replicas > 0)
        }),
        Activity::Resting | Activity::Promoting => true,
        Activity::Unadopted | Activity::HandingBack => false,
    };
    if status.activity == Activity::Releasing && is(&status.stable) {
        roll_back(turn, Reason::Reverted, format!("{} is back on stable's template", seen.target_name));
    } else if is_new && valid && (status.target.paused || !target.paused) {
        start(turn, target);
    } else if status.activity == Activity::Releasing
        && status.canary.as_ref().is_some_and(|canary| seen.is_edited(canary))
    {
        roll_back(
            turn,
            Reason::RevisionEdited,
            format!("its Deployment was edited by hand; edit {} instead", seen.target_name),
        );
    }
}

/// Someone else took the name between the choice of a number and the Deployment's making.
fn renumber_stable(turn: &mut Turn) {
    let status = turn.status();
    let lost = status
        .stable
        .as_ref()
        .filter(|stable| turn.seen.taken.contains(&stable.revision) && status.activity == Activity::Adopting);
    if let Some(hash) = lost.map(|stable| stable.hash.clone()) {
        turn.step.status.stable = Some(next_side(turn, hash));
    }
}

fn start(turn: &mut Turn, target: &Target) {
    let (seen, now) = (turn.seen, turn.now);
    let Ok(plan) = &seen.plan else { return };
    let canary = next_side(turn, target.hash.clone());
    let name = seen.workload(canary.revision);
    match (turn.status().activity, turn.status().rollback.clone()) {
        (Activity::RollingBack, Some(rollback)) => {
            turn.note(Reason::RolledBack, super::settle::rolled_back(seen, &rollback)).outcome =
                Some(Outcome::RolledBack);
        }
        (Activity::Releasing | Activity::Adopting, _) => {
            turn.note(Reason::Superseded, format!("a newer template, {name}, takes over")).outcome =
                Some(Outcome::Superseded);
        }
        _ => {}
    }
    let status = &mut turn.step.status;
    let trusted = status.previous_hash.as_ref() == Some(&target.hash);
    status.canary = Some(canary);
    status.phase = Some(1);
    status.release = Some(Release { trusted, ..Release::default() });
    status.metrics = plan.gates.iter().map(|gate| analysis::start(gate, now)).collect();
    status.plan = Some(plan.clone());
    status.rollback = None;
    let percents: Vec<String> = plan.phases.iter().map(|phase| format!("{}%", phase.percent)).collect();
    let aside = if trusted { "; it was stable before, so it needs no passes" } else { "" };
    let message = format!("releasing {name} to {} of {} pods{aside}", percents.join(", "), status.budget);
    turn.begin(Activity::Releasing);
    turn.note(Reason::ReleaseStarted, message).milestone = Some(Milestone::Started);
}

pub fn roll_back(turn: &mut Turn, reason: Reason, message: String) {
    let status = &mut turn.step.status;
    let Some(canary) = &status.canary else { return };
    let at = goal::current_phase(status).map(|phase| format!(" at {}%", phase.percent)).unwrap_or_default();
    let news = format!("rolling back {}{at}: {message}", turn.seen.workload(canary.revision));
    status.rollback = Some(Rollback { revision: canary.revision, reason, message, now: false });
    if reason != Reason::Reverted {
        status.rejected_hash = Some(canary.hash.clone());
        status.previous_hash.take_if(|previous| *previous == canary.hash);
    }
    (status.release, status.plan) = (None, None);
    turn.begin(Activity::RollingBack);
    let note = turn.note(reason, news);
    (note.warning, note.milestone) = (reason != Reason::Reverted, Some(Milestone::RollingBack));
}

pub fn promote(turn: &mut Turn, evidence: &str) {
    let status = &mut turn.step.status;
    let Some(canary) = status.canary.take() else { return };
    let message = format!("{} is promoted: {evidence}", turn.seen.workload(canary.revision));
    status.previous_hash = status.stable.replace(canary).map(|old| old.hash);
    (status.release, status.plan, status.phase) = (None, None, None);
    status.metrics.clear();
    turn.begin(Activity::Promoting);
    let note = turn.note(Reason::Promoted, message);
    (note.outcome, note.milestone) = (Some(Outcome::Promoted), Some(Milestone::Promoted));
}
