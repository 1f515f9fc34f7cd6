//! Taking a Deployment over, and picking it up again when the status or stable is lost.

use super::versions::next_side;
use crate::api::{Activity, Milestone, Reason, Rollback, Side, State};
use crate::rollout::{Preflight, Revision, Target, Turn, Write};

pub fn recover(turn: &mut Turn, target: &Target) {
    let (seen, status) = (turn.seen, turn.status());
    if let Some(stable) = status.stable.as_ref().filter(|_| status.activity != Activity::HandingBack) {
        let has_template = seen.revision(stable.revision).is_some()
            || seen.archive.contains_key(&stable.revision)
            || target.hash == stable.hash
            || target.runs(&stable.hash);
        if !has_template {
            let message = format!(
                "{} and its stored template are gone; starting over from what runs",
                seen.workload(stable.revision)
            );
            turn.warn(Reason::StableLost, message);
            let record = turn.status().target.clone();
            super::forget_target(&mut turn.step.status);
            turn.step.status.target = record;
        }
    }
    // A restore brings objects back in any order, and the true stable may come last.
    let status = turn.status();
    let is_older = |revision: &Revision| status.stable.as_ref().is_some_and(|stable| revision.number < stable.revision);
    // `haldane rollback` may go to a higher number than the one that runs.
    let is_accounted_for = status.stable.as_ref().is_some_and(|stable| stable.restored);
    if status.activity != Activity::Promoting
        && !is_accounted_for
        && seen.revisions.iter().any(|revision| is_older(revision) && revision.pods.replicas > 0)
    {
        super::forget_target(&mut turn.step.status);
    }
    if turn.status().stable.is_none() && (seen.has_finalizer || !seen.deleting) {
        rebuild(turn, target);
    }
}

/// The oldest revision is stable, since promotion deletes it. No evidence is left for any other.
fn rebuild(turn: &mut Turn, target: &Target) {
    let seen = turn.seen;
    let (Some(oldest), Some(newest)) = (seen.revisions.first(), seen.revisions.last()) else { return };
    let side = |revision: &Revision| Side { revision: revision.number, hash: revision.hash.clone(), ..Side::default() };
    let status = &mut turn.step.status;
    let numbers = seen.archive.keys().chain(&seen.runs).copied();
    status.last_revision = numbers.chain([newest.number, status.last_revision]).max().unwrap_or_default();
    status.commands_seen = u32::MAX;
    status.stable = Some(side(oldest));
    status.guarded = true;
    status.budget = seen.revisions.iter().map(|revision| revision.budget).max().unwrap_or_default();
    status.target.replicas = status.budget;
    status.target.paused = !target.pods.is_empty();

    let tried = seen.archive.last_key_value().filter(|&(&number, hash)| number > oldest.number && *hash == target.hash);
    let unfinished = (newest.number != oldest.number).then_some((&newest.number, &newest.hash));
    if let Some((&revision, hash)) = unfinished.or(tried) {
        let message = "the Canary's status was lost before it was promoted".to_owned();
        status.rollback = Some(Rollback::new(revision, Reason::StatusLost, message));
        status.rejected_hash = (*hash != oldest.hash).then(|| hash.clone());
    }
    status.canary = unfinished.map(|_| side(newest));
    let activity = match unfinished {
        Some(_) => Activity::RollingBack,
        None if status.target.paused => Activity::Adopting,
        None => Activity::Resting,
    };
    turn.begin(activity);
    let message = format!("rebuilt the status from the revisions, with {} as stable", seen.workload(oldest.number));
    let note = turn.note(Reason::StatusLost, message);
    (note.warning, note.milestone) = (true, unfinished.map(|_| Milestone::RollingBack));
}

/// Guards and pauses the target, and starts to adopt once both are seen to hold.
pub fn prepare(turn: &mut Turn, target: &Target, valid: bool) {
    let (seen, name) = (turn.seen, &turn.seen.target_name);
    let paused_by_user = target.paused && !turn.status().target.paused;
    let at_rest = target.pods.replicas == target.replicas
        && (target.active.is_empty() || (target.active.len() == 1 && target.runs(&target.hash)));
    let guard_works = seen.preflight == Preflight::GuardWorks;
    let go = valid
        && !seen.deleting
        && !paused_by_user
        && at_rest
        && seen.has_finalizer
        && seen.preflight != Preflight::NotRun;
    turn.step.status.guarded = go;
    turn.step.status.target.paused |= go && guard_works;

    if seen.deleting {
        turn.say(State::HandingBack, Reason::HandedBack, format!("{name} was never adopted"));
    } else if !valid {
        // A rival that only the preflight can see may have gone.
        turn.step.writes.extend(seen.rival.as_ref().map(|_| Write::Preflight));
    } else if paused_by_user {
        turn.say(
            State::Adopting,
            Reason::TargetPaused,
            format!("{name} is paused: run `kubectl rollout resume deployment/{name}`"),
        );
    } else if !at_rest {
        let message = format!(
            "waiting for {name} to finish its own rolling update; if it is stuck, run `kubectl rollout undo deployment/{name}`"
        );
        turn.say(State::Adopting, Reason::TargetRolling, message);
    } else if !(go && guard_works && target.paused) {
        turn.step.writes.extend((!guard_works).then_some(Write::Preflight));
        let message = "waiting for the admission policy haldane-guard to take effect; `haldane crds` installs it";
        turn.say(State::Adopting, Reason::WaitingForGuard, message);
    } else if let Some(autoscaler) = seen.autoscaler.as_ref().filter(|autoscaler| !autoscaler.is_parked) {
        let message = format!("parking the HorizontalPodAutoscaler {}, which would fight the move", autoscaler.name);
        turn.say(State::Adopting, Reason::Preparing, message);
    } else {
        let stable = next_side(turn, target.hash.clone());
        let message = format!("moving the pods of {name} into {}, with no analysis", seen.workload(stable.revision));
        let status = &mut turn.step.status;
        status.stable = Some(stable);
        if target.replicas > 0 {
            status.target.replicas = target.replicas;
        }
        status.budget = seen.replicas.unwrap_or(status.target.replicas);
        turn.begin(Activity::Adopting);
        turn.note(Reason::MovingPods, message);
    }
}
