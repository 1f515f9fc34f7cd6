//! Taking a Deployment over.

use crate::rollout::decide::versions::next_side;
use crate::rollout::driver::{say_target_paused, say_target_rolling, wait_for_guard};
use crate::rollout::{Activity, Draft, Preflight, Target, Write};
use haldane_api::{Reason, Side, State};
use haldane_base::version;

/// Guards and pauses the target, and starts to adopt once both are seen to hold.
pub fn prepare(draft: &mut Draft, target: &Target, valid: bool) {
    let (seen, name) = (draft.seen, &draft.seen.target_name);
    let paused_by_user = target.paused && !draft.status.target.paused;
    let at_rest = target.pods.replicas == target.replicas
        && (target.active.is_empty() || (target.active.len() == 1 && target.runs(&target.hash)));
    let guard_works = seen.preflight == Preflight::GuardWorks;
    let is_prepared = seen.has_finalizer && seen.preflight != Preflight::NotRun;
    let go = valid && !seen.deleting && !paused_by_user && at_rest && is_prepared;
    (draft.status.guarded, draft.status.in_place) = (go, None);
    draft.status.target.paused |= go && guard_works;

    if seen.deleting {
        draft.say(State::HandingBack, Reason::HandedBack, format!("{name} was never adopted"));
    } else if !valid {
        // A rival that only the preflight can see may have gone.
        if seen.rival.is_some() {
            draft.step.writes.push(Write::Preflight);
        }
    } else if paused_by_user {
        say_target_paused(draft);
    } else if !at_rest {
        say_target_rolling(draft);
    } else if !(go && guard_works && target.paused) {
        wait_for_guard(draft);
    } else if let Some(autoscaler) = seen.autoscaler.as_ref().filter(|autoscaler| !autoscaler.is_parked) {
        let message = format!("parking the HorizontalPodAutoscaler {}, which would fight the move", autoscaler.name);
        draft.say(State::Adopting, Reason::Preparing, message);
    } else {
        let stable = Side { adopted: true, ..next_side(draft, target.hash.clone()) };
        let message = format!("moving the pods of {name} into {}, with no analysis", seen.workload(stable.revision));
        let status = &mut draft.status;
        status.stable = Some(stable);
        if target.replicas > 0 {
            status.target.replicas = target.replicas;
        }
        status.budget = seen.replicas.unwrap_or(status.target.replicas);
        draft.begin(Activity::Adopting);
        draft.note(Reason::MovingPods, message);
    }
}

/// Between the choice of a number and the Deployment's making, someone took the name, or changed
/// the config that was to be copied.
pub fn renumber_stable(draft: &mut Draft, target: &Target) {
    let (seen, status) = (draft.seen, &draft.status);
    let Some(stable) = status.stable.as_ref().filter(|_| status.activity == Activity::Adopting) else { return };
    let is_unmade = seen.revision(stable.revision).is_none() && !seen.archive.contains_key(&stable.revision);
    let config = version::config(&target.hash).filter(|_| seen.config.problem.is_none());
    let has_other_config = version::template(&stable.hash) == version::template(&target.hash)
        && config.is_some_and(|config| Some(config) != version::config(&stable.hash));
    if is_unmade && has_other_config {
        draft.status.stable = Some(Side { hash: target.hash.clone(), ..stable.clone() });
    } else if seen.driver().is_taken(stable.revision) {
        draft.status.stable = Some(Side { adopted: true, ..next_side(draft, stable.hash.clone()) });
    }
}
