//! Which version is on trial: starting, replacing, promoting and rolling back a release.

use super::readiness::{self, Hold};
use super::rejections;
use crate::analysis;
use crate::rollout::{Activity, Draft, Releasing, Revision, RollingBack, Target, checks};
use haldane_api::{Milestone, Outcome, Reason, Rejection, Release, Rollback, Side};
use haldane_base::{Span, counted, version};

/// How long the making of an old revision may keep failing.
const UNDO_PATIENCE: Span = Span::secs(10);

/// A new haldane, or new defaults in Kubernetes, may hash an unchanged template differently.
/// That must start no release, so a stored hash yields to proof that the template is the same.
pub fn repin_hashes(draft: &mut Draft, target: &Target) {
    let (seen, status) = (draft.seen, &mut draft.status);
    let untouched = target.uid == status.target.uid && target.generation == status.observed_target_generation;
    let (template, before) = (version::template(&target.hash), version::template(&status.target.hash).to_owned());
    let repin = |hash: &mut String, is_proven_same: bool| {
        if is_proven_same || (untouched && version::template(hash) == before) {
            *hash = version::of(template, version::config(hash));
        }
        // It was made with no copies, so it runs on the config as that is now.
        if *hash == template && seen.config.problem.is_none() {
            hash.clone_from(&target.hash);
        }
    };
    let is_as_made =
        |live: &Revision| version::template(&live.hash) == template && live.pods.current && !live.retemplated;
    for side in status.sides_mut() {
        repin(&mut side.hash, seen.revision(side.revision).is_some_and(is_as_made));
    }
    if let Some(hash) = &mut status.rejected_hash {
        repin(hash, false);
    }
    status.rejections.iter_mut().for_each(|rejection| repin(&mut rejection.hash, false));
    repin(&mut status.target.hash, false);
}

/// Gives this version the next revision number that nothing has.
pub fn next_side(draft: &mut Draft, hash: String) -> Side {
    let (seen, status) = (draft.seen, &mut draft.status);
    let used =
        seen.archive.keys().chain(&seen.runs).copied().chain(seen.revisions.iter().map(|revision| revision.number));
    let mut revision = used.fold(status.last_revision, u32::max).saturating_add(1);
    while seen.driver().is_taken(revision) && revision < u32::MAX {
        revision += 1;
    }
    (status.last_revision, status.commands_seen) = (revision, 0);
    Side { revision, hash, ..Side::default() }
}

/// Compares the target's version with those that run, and says what keeps a new one waiting.
pub fn follow(draft: &mut Draft, target: &Target, valid: bool) -> Option<Hold> {
    rejections::follow(draft, target);
    let (seen, status) = (draft.seen, &mut draft.status);
    if seen.deleting {
        roll_back(draft, Reason::CanaryDeleted, "the Canary is being deleted".into());
        return None;
    }
    let has_it = |side: Option<&Side>| side.is_some_and(|side| side.hash == target.hash);
    let is_stables = has_it(status.stable.as_ref());
    let is_rejected = status.rejected_hash.as_ref() == Some(&target.hash) && !is_stables;
    // Half of a change may still turn into the version that was rejected.
    let is_in_flux = (status.target.changed_at.is_some() || seen.config.problem.is_some()) && !is_stables;
    status.rejected_hash.take_if(|_| !is_rejected && !is_in_flux);
    let lost_its_name = status.canary().is_some_and(|canary| seen.driver().is_taken(canary.revision));
    // The pods on trial get their requests by the old route, so they make way as for a third version.
    let is_rerouted = seen.plan.as_ref().is_ok_and(|plan| status.plan().is_some_and(|old| !old.routes_like(plan)));
    let lacks_a_check = seen.plan.as_ref().is_ok_and(|plan| checks::schedule::missed(plan, status).is_some());
    let is_new = match status.activity {
        _ if is_stables || is_rejected => false,
        Activity::Releasing(_) => !has_it(status.canary()) || lost_its_name || is_rerouted || lacks_a_check,
        // An adoption that cannot finish must not keep the fix out.
        Activity::Adopting => {
            target.pods.is_empty() || status.batch.is_some_and(|batch| draft.now >= batch.since + target.deadline)
        }
        // The pods of an `abort --now` go first.
        Activity::RollingBack(_) => {
            !(status.is_forced() && status.live_canary(seen).is_some_and(|live| live.pods.replicas > 0))
        }
        Activity::Resting | Activity::Promoting => true,
        Activity::Unadopted | Activity::HandingBack => false,
    };
    let mut hold = None;
    if status.is_releasing() && is_stables {
        roll_back(draft, Reason::Reverted, format!("{} is back on stable's template", seen.target_name));
    } else if is_new && valid && (status.target.paused || !target.paused) {
        hold = readiness::of_new_version(draft, target);
        if hold.is_none() {
            start(draft, target);
        }
    }
    let status = &draft.status;
    if status.on_trial().is_some_and(|canary| seen.is_edited(canary)) {
        let why = format!("its Deployment was edited by hand; edit {} instead", seen.target_name);
        roll_back(draft, Reason::RevisionEdited, why);
    }
    hold
}

fn start(draft: &mut Draft, target: &Target) {
    let (seen, now) = (draft.seen, draft.now);
    let Ok(whole_plan) = &seen.plan else { return };
    let plan = whole_plan.in_phase(1);
    let canary = next_side(draft, target.hash.clone());
    let name = seen.workload(canary.revision);
    let ending = match &draft.status.activity {
        Activity::RollingBack(running) => {
            let mut message = super::settle::rolled_back(seen, &running.rollback);
            let left = draft.status.live_canary(seen).map_or(0, |live| live.pods.replicas);
            if left > 0 && plan.kind.moves_pods() {
                message += &format!(". It still has {}, which the release of {name} will remove", counted(left, "pod"));
            }
            Some((Reason::RolledBack, Outcome::RolledBack, message))
        }
        Activity::Releasing(old) if !old.plan.routes_like(&plan) => {
            let message = format!("spec.routing has changed, so the release starts again as {name}");
            Some((Reason::Superseded, Outcome::Superseded, message))
        }
        Activity::Releasing(old)
            if old.canary.hash == target.hash
                && let Some(check) = checks::schedule::missed(whole_plan, &draft.status) =>
        {
            let message = format!("the check {} was added, so the release starts again as {name}", check.name);
            Some((Reason::Superseded, Outcome::Superseded, message))
        }
        Activity::Releasing(_) | Activity::Adopting => {
            Some((Reason::Superseded, Outcome::Superseded, format!("a newer template, {name}, takes over")))
        }
        _ => None,
    };
    if let Some((reason, outcome, message)) = ending {
        draft.note(reason, message).outcome = Some(outcome);
    }
    let status = &mut draft.status;
    let trusted = status.previous_hash.as_ref() == Some(&target.hash);

    status.metrics = plan.gates.iter().map(|gate| analysis::start(gate, now)).collect();
    (status.last_rollback, status.rejected_hash) = (None, None);
    let phases = Vec::from_iter(plan.phases.iter().map(ToString::to_string)).join(", ");
    let aside = if trusted { "; it was stable before, so it needs no passes" } else { "" };
    let has_stables_template = |stable: &Side| version::template(&stable.hash) == version::template(&target.hash);
    let cause =
        if status.stable.as_ref().is_some_and(has_stables_template) { " for a change of config alone" } else { "" };
    let budget = if plan.kind.moves_pods() { format!("a budget of {} and ", status.budget) } else { String::new() };
    let message = format!("releasing {name}{cause}, with {budget}the phases {phases}{aside}");
    let hotfix = status.target.hotfix.take();
    let overrides_freezes = hotfix.as_ref().is_some_and(|hotfix| hotfix.overrides_freezes);
    let mut progress = Release { trusted, skip_all: hotfix.is_some(), overrides_freezes, ..Release::default() };
    (status.checks, progress.awaits) = checks::schedule::start(whole_plan, canary.revision);
    progress.enter(plan.phases.first().copied().unwrap_or_default());
    draft.begin(Activity::Releasing(Releasing { canary, plan, phase: 1, progress }));
    draft.note(Reason::ReleaseStarted, message).milestone = Some(Milestone::Started);
    if let Some(hotfix) = hotfix {
        draft.note(Reason::CommandAccepted, hotfix.message);
    }
}

/// Rolls the running release back, if there is one.
pub fn roll_back(draft: &mut Draft, reason: Reason, message: String) {
    if let Some(canary) = draft.status.on_trial().cloned() {
        begin_rollback(draft, canary, reason, message);
    }
}

fn begin_rollback(draft: &mut Draft, canary: Side, reason: Reason, message: String) {
    let status = &mut draft.status;
    let at = match status.progress().and_then(|release| release.awaits) {
        Some(_) => " before any traffic".into(),
        None => status.current_phase().map(|phase| format!(" at {phase}")).unwrap_or_default(),
    };
    let news = format!("rolling back {}{at}: {message}", draft.seen.workload(canary.revision));
    let (rollback, phase) =
        (Rollback::new(canary.revision, reason, message), status.phase().filter(|&phase| phase > 0));
    if reason != Reason::Reverted {
        status.rejected_hash = Some(canary.hash.clone());
        status.previous_hash.take_if(|previous| *previous == canary.hash);
        let Side { hash, revision, without_secrets, .. } = canary.clone();
        rejections::add(status, Rejection { hash, revision, reason, without_secrets });
    }
    status.last_rollback = None;
    draft.begin(Activity::RollingBack(RollingBack { canary, phase, rollback }));
    let note = draft.note(reason, news);
    (note.warning, note.milestone) = (reason != Reason::Reverted, Some(Milestone::RollingBack));
}

/// Rolls a finished release back: an old revision is stable again, and the one that runs is on its way out.
pub fn undo(draft: &mut Draft, target: &Target, revision: u32, message: String) {
    let status = &mut draft.status;
    let hash = draft.seen.archive.get(&revision).cloned().unwrap_or_default();
    let uses_secrets = draft.seen.config.without_secrets.is_some();
    let message = match uses_secrets && version::config(&hash) != version::config(&target.hash) {
        true => format!("{message}, which brings back that revision's config, with any Secret that has rotated since"),
        false => message,
    };
    let rejected = (hash != target.hash).then(|| target.hash.clone());
    let message = match status.holds_new_version() && rejected.is_some() {
        true => {
            format!("{message}, and the newer version that was waiting now needs `haldane retry {}`", draft.seen.name)
        }
        false => message,
    };
    let Some(leaving) = status.stable.replace(Side { revision, hash, restored: true, ..Side::default() }) else {
        return;
    };
    status.metrics.clear();
    begin_rollback(draft, leaving, Reason::Undone, message);
    (draft.status.rejected_hash, draft.status.previous_hash) = (rejected, None);
}

/// An old revision that cannot be made, or that would get no traffic, must not take the place of one that serves.
pub fn check_undo(draft: &mut Draft) {
    let (seen, status) = (draft.seen, &draft.status);
    let is_undoing = status.rollback().is_some_and(|rollback| rollback.reason == Reason::Undone);
    let serving = status.live_canary(seen).filter(|_| is_undoing && status.is_rolling_back());
    let (Some(serving), Some(number), batch) = (serving, status.stable_number(), status.batch) else {
        return;
    };
    let why = match seen.revision(number) {
        Some(restored) => {
            super::gates::excluding_service(seen, serving, restored).filter(|_| restored.pods.replicas == 0)
        }
        None => seen.failure.clone().filter(|_| batch.is_some_and(|batch| draft.reached(batch.since + UNDO_PATIENCE))),
    };
    let Some(why) = why else { return };
    let message = format!("the rollback to {} is called off: {why}", seen.workload(number));
    draft.warn(Reason::CommandIgnored, message.clone());
    let status = &mut draft.status;
    status.stable = status.canary().map(|side| Side { restored: true, ..side.clone() });
    status.rejected_hash.take_if(|rejected| status.stable.as_ref().is_some_and(|stable| stable.hash == *rejected));
    status.last_rollback = Some(Rollback::new(status.last_revision, Reason::Undone, message));
    draft.begin(Activity::Resting);
}

/// Makes the canary stable. `evidence` says why it may be.
pub fn promote(draft: &mut Draft, evidence: &str) {
    let status = &mut draft.status;
    let Some(canary) = status.on_trial().cloned() else { return };
    let message = format!("{} is promoted: {evidence}", draft.seen.workload(canary.revision));
    status.previous_hash = status.stable.replace(canary).map(|old| old.hash);

    status.metrics.clear();
    draft.begin(Activity::Promoting);
    let note = draft.note(Reason::Promoted, message);
    (note.outcome, note.milestone) = (Some(Outcome::Promoted), Some(Milestone::Promoted));
}
