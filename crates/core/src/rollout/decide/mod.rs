//! Brings the status up to date with what was observed, in one fixed order.

mod blackouts;
pub mod budget;
mod commands;
mod edits;
mod gates;
pub mod pods;
mod probe;
mod readiness;
mod readings;

mod rejections;
mod restarts;
pub mod settle;
pub mod versions;

pub use commands::{destination, refusal};

use super::driver::Proof;
use super::goal::Goal;
use super::{Activity, Draft, Limits, Status, Strategy, Target, checks, services, traffic};
use crate::plan::Problem;
use haldane_api::{Lockstep, Phase, Plan, Reason, State};
use haldane_base::Span;

/// A target that is back by then was replaced, as by `kubectl replace --force`, and its version is gated like any other.
const TIME_TO_COME_BACK: Span = Span::secs(600);

/// Updates the status, and gives the goal that follows from it.
pub fn decide(draft: &mut Draft, target: &Target) -> Goal {
    let driver = draft.seen.driver();
    let lacks_proof = driver.recover(draft, target) == Proof::Lost;
    tell_the_hub(draft);
    if draft.status.stable.is_some() {
        driver.follow_budget(draft, target);
        budget::unfreeze(draft);
    }
    versions::repin_hashes(draft, target);
    readiness::note_change(draft, target);
    let (problem, mut hold) = (problem(draft, target), readiness::of_config(draft));
    let valid = problem.is_none() && hold.is_none();
    let waits_for_proof = lacks_proof || rejections::bars_adoption(draft, target);
    if matches!(draft.status.activity, Activity::Unadopted | Activity::Adopting) && !waits_for_proof {
        driver.adopt(draft, target, valid);
    }
    if draft.status.activity != Activity::Unadopted {
        commands::obey(draft, target);
        blackouts::begin(draft, target);
        versions::check_undo(draft);
        hold = versions::follow(draft, target, valid).or(hold);
        let blackout = draft.status.is_releasing().then(|| blackouts::hold_release(draft)).flatten();
        pods::find_unstored_batch(draft);
        pods::discount_downtime(draft, target);
        if draft.status.is_releasing() {
            gates::run(draft, target, valid && hold.is_none(), blackout);
        }
        settle::settle(draft, target);
        driver.follow_edits(draft, target);
        probe::metrics_found(draft);
    }
    match (problem, hold) {
        _ if waits_for_proof => {}
        (Some(problem), _) => say_invalid(draft, problem),
        (None, Some(hold)) => hold.say(draft),
        (None, None) => {}
    }
    blackouts::end(draft);
    tell_the_hub(draft);
    let status = &mut draft.status;
    status.observed_target_generation = target.generation;
    status.target.uid.clone_from(&target.uid);
    status.target.hash.clone_from(&target.hash);
    if status.target.selector.is_empty() || status.stable.as_ref().is_none_or(|stable| stable.hash == target.hash) {
        status.target.selector.clone_from(&target.selector);
    }
    services::remember(draft);
    services::tell(draft);
    Goal::of(draft.seen, &draft.status, target)
}

fn tell_the_hub(draft: &mut Draft) {
    draft.status.lockstep = draft.seen.lockstep.clone().map(|version| {
        let plan = draft.seen.plan.as_ref().ok().or(draft.status.plan());
        // The hub needs all members' phases to be equal, and one on an older haldane knows of no `keepsStable`.
        let shared = |phase: &Phase| Phase { keeps_stable: false, ..*phase };
        let phases = plan.iter().flat_map(|plan| &plan.phases).map(shared).collect();
        let gates = draft.status.plan().into_iter().flat_map(|plan| &plan.gates);
        let pulse = gates.map(|gate| gate.interval).min().unwrap_or_default();
        Lockstep { version, phases, pulse }.into()
    });
}

/// Revisions go with their owner. Any that were orphaned are left as they are, in case it comes back.
pub fn without_target(draft: &mut Draft) {
    if let Some(why) = &draft.seen.unread_target {
        // Forgetting it would lift the guard.
        return draft.say_stalled(State::Invalid, Reason::TargetNotFound, format!("spec.targetRef: {why}"));
    }
    let (seen, now, status) = (draft.seen, draft.now, &mut draft.status);
    (status.lockstep, status.blackout) = (None, None);
    let gone_at = status.stable.is_some().then(|| *status.target.gone_at.get_or_insert(now));
    let is_given_up = seen.revisions.is_empty() && gone_at.is_none_or(|at| draft.reached(at + TIME_TO_COME_BACK));
    if seen.deleting || is_given_up {
        forget_target(&mut draft.status);
    }
    let message = format!(
        "spec.targetRef.name: there is no {} {} in the namespace {}: apply it, or make the Canary anew with the right name",
        seen.kind(),
        seen.target_name,
        seen.namespace
    );
    draft.say_stalled(State::Invalid, Reason::TargetNotFound, message);
}

/// Keeps what a Deployment that comes back under the same name must still be held to.
pub fn forget_target(status: &mut Status) {
    let Status { last_revision, commands_seen, conditions, route, rejections, target, has_check_objects, .. } =
        std::mem::take(status);
    *status =
        Status { last_revision, commands_seen, conditions, route, rejections, has_check_objects, ..Status::default() };
    status.target.replicas = target.replicas;
}

/// What keeps a release from starting or advancing.
fn problem(draft: &Draft, target: &Target) -> Option<Problem> {
    let (seen, status) = (draft.seen, &draft.status);
    let plan = match (&seen.rival, &seen.plan) {
        (Some(problem), _) | (None, Err(problem)) => return Some(problem.clone()),
        (None, Ok(plan)) => plan,
    };
    let budget = if status.stable.is_some() { status.budget } else { seen.replicas.unwrap_or(target.replicas) };
    seen.driver()
        .problem(seen, target, budget, plan)
        .or_else(|| traffic::problem(seen, target, plan))
        .or_else(|| checks::problem(seen, target, plan))
}

/// Why a Deployment's strategy cannot carry this plan.
pub fn unsupported(target: &str, strategy: Strategy, budget: u32, plan: &Plan) -> Option<Problem> {
    let shares_pods = plan.in_place || plan.phases.iter().any(|phase| !phase.extra && phase.percent < 100);
    let cure = if strategy == Strategy::Recreate {
        "spec.strategy.type: Recreate never runs two versions at once: use RollingUpdate"
    } else if budget == 1 && Limits::new(1, strategy).ceiling == 1 && shares_pods {
        "spec.strategy.rollingUpdate.maxSurge: one pod leaves no room for a canary: allow a surge of 1, or run more pods"
    } else {
        return None;
    };
    Some(Problem::new(Reason::UnsupportedStrategy, format!("Deployment {target}: {cure}")))
}

/// A rollback and a hand-back go on whatever is wrong, and are the greater news.
fn say_invalid(draft: &mut Draft, problem: Problem) {
    let status = &draft.status;
    let aside = match (&status.activity, &status.last_rollback) {
        _ if draft.seen.deleting => return,
        (Activity::RollingBack(_), _) => return,
        (Activity::Releasing(_), _) => ". The last valid plan still guards the release, and nothing advances".into(),
        (_, Some(rollback)) if status.rejected_hash.is_some() => {
            format!(". {}", settle::rolled_back(draft.seen, rollback))
        }
        _ => String::new(),
    };
    draft.say_stalled(State::Invalid, problem.reason, problem.message + &aside);
}
