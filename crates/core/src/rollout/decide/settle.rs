//! The activities that only move pods: each ends when they are in place, and never gives up.

use super::pods::is_overdue;
use super::rejections;
use crate::rollout::batch::{self, Set};
use crate::rollout::goal::Goal;
use crate::rollout::{Activity, Draft, Observed, RollingBack, Target, services, traffic};
use haldane_api::{Outcome, Reason, Rollback, State};
use haldane_base::counted;

/// Ends an adoption, a promotion or a rollback once its pods are in place, or says how far it has come.
pub fn settle(draft: &mut Draft, target: &Target) {
    let (seen, driver) = (draft.seen, draft.seen.driver());
    let sets = Goal::of(seen, &draft.status, target).sets;
    let Some(stable) = draft.status.stable_number() else { return };
    let alone = seen.revisions.iter().all(|revision| revision.number == stable);
    let (in_place, is_unrouted) = (alone && driver.is_met(&draft.status, &sets), traffic::is_done(draft));
    let name = seen.workload(stable);
    match &draft.status.activity {
        Activity::Unadopted | Activity::Releasing(_) => {}
        Activity::HandingBack => driver.hand_back(draft, target, &sets),
        Activity::RollingBack(running) if is_unrouted && (in_place || (alone && seen.deleting)) => {
            let rollback = running.rollback.clone();
            draft.note(Reason::RolledBack, rolled_back(seen, &rollback)).outcome = Some(Outcome::RolledBack);
            draft.status.last_rollback = Some(rollback);
            rest(draft, target);
        }
        Activity::RollingBack(RollingBack { rollback, .. }) => {
            let (reason, lead) = (rollback.reason, format!("{}; going back to {name}", rollback.message));
            say_moving(draft, target, &sets, State::RollingBack, reason, &lead);
            let has_leavers =
                services::with_last_resorts(draft, &sets).iter().skip(1).any(|set| set.pods.replicas > set.goal);
            if let Some(headline) =
                draft.headline.as_mut().filter(|headline| headline.stalled && has_leavers && seen.kind().moves_pods())
            {
                let cure = "removes the rejected version's pods, though fewer than the floor then serve";
                headline.message += &format!(". `haldane abort {} --now` {cure}", seen.name);
            }
        }
        Activity::Adopting if in_place && driver.has_adopted(&draft.status, target) => {
            let message = match seen.kind().moves_pods() {
                true => format!("{name} runs the {} of {}", counted(draft.status.budget, "pod"), seen.target_name),
                false => format!("{name} has all the traffic of {}", seen.target_name),
            };
            draft.note(Reason::Adopted, message).outcome = Some(Outcome::Adopted);
            rest(draft, target);
        }
        _ if seen.deleting => driver.hand_back(draft, target, &sets),
        Activity::Adopting => say_moving(draft, target, &sets, State::Adopting, Reason::MovingPods, "adopting"),
        Activity::Promoting if alone && is_unrouted && !driver.awaits_successor() => rest(draft, target),
        Activity::Promoting => {
            say_moving(draft, target, &sets, State::Progressing, Reason::Promoting, "removing the old version")
        }
        Activity::Resting => say_resting(draft, target, &sets, &name),
    }
}

/// Goes round again, since a frozen budget or a deletion may have waited for this.
fn rest(draft: &mut Draft, target: &Target) {
    draft.begin(Activity::Resting);
    super::budget::unfreeze(draft);
    settle(draft, target);
}

/// The sentence that tells of a finished rollback.
pub fn rolled_back(seen: &Observed, rollback: &Rollback) -> String {
    format!("{} was rolled back: {}", seen.workload(rollback.revision), rollback.message)
}

/// Says how the pods stand after `lead`, and stalls once they are overdue.
pub fn say_moving(draft: &mut Draft, target: &Target, sets: &[Set], state: State, reason: Reason, lead: &str) {
    let pods = draft.seen.driver().describe(draft, sets);
    if is_overdue(draft, target) {
        let message = format!("{lead}, with no progress for {}, and still trying: {pods}", target.deadline);
        draft.say_stalled(state, reason, message);
    } else {
        draft.say(state, reason, format!("{lead}: {pods}"));
    }
}

fn say_resting(draft: &mut Draft, target: &Target, sets: &[Set], name: &str) {
    rejections::recall_rollback(draft, target);
    let (seen, status) = (draft.seen, &mut draft.status);
    let Some(stable) = &status.stable else { return };
    if status.rejected_hash.is_none() {
        status.last_rollback = None;
        status.metrics.clear();
    }
    let is_edited = seen.is_edited(stable);
    if let Some(rollback) = &status.last_rollback {
        let (reason, message) = (rollback.reason, rolled_back(seen, rollback));
        draft.say_stalled(State::RolledBack, reason, message);
        rejections::tell_of_rotation(draft, target);
        if is_edited {
            draft.add_to_message(&format!("{name} was edited by hand, so it does not run what was promoted"));
        }
    } else if stable.hash != target.hash {
        let target = &seen.target_name;
        let message =
            format!("{target} is paused, so its new template waits: run `kubectl rollout resume deployment/{target}`");
        draft.say(State::Paused, Reason::TargetPaused, message);
    } else {
        seen.driver().say_at_rest(draft, target, sets);
    }
}

/// Says that a hand-back puts this revision's template into the target, and warns of it once.
pub fn say_template_restored(draft: &mut Draft, revision: u32) {
    let seen = draft.seen;
    let message = format!(
        "{} is put back on the template of {}, since the one last applied to it was not promoted. \
         With no Canary, a tool that applies that one again releases it with no gate: revert it there first",
        seen.target_name,
        seen.workload(revision)
    );
    if seen.status.reason != Some(Reason::TemplateRestored) {
        draft.warn(Reason::TemplateRestored, message.clone());
    }
    draft.say(State::HandingBack, Reason::TemplateRestored, message);
}

/// Says whether stable's pods are restarting, scaling, unready or all there.
pub fn say_pods_at_rest(draft: &mut Draft, target: &Target, sets: &[Set]) {
    let (seen, status) = (draft.seen, &draft.status);
    let (Some(stable), Some(live)) = (&status.stable, sets.first()) else { return };
    let (budget, name, is_edited) = (status.budget, &seen.workload(stable.revision), seen.is_edited(stable));
    let ends_a_restart = seen.status.reason == Some(Reason::Restarting) && seen.driver().awaits_successor();
    if ends_a_restart
        || seen.revision(stable.revision).is_some_and(|live| seen.driver().is_restarting(stable, live, target))
    {
        say_moving(draft, target, sets, State::Progressing, Reason::Restarting, "restarting");
    } else if !batch::is_met(sets) && (status.batch.is_some() || live.pods.replicas != budget) {
        say_moving(draft, target, sets, State::Progressing, Reason::Scaling, "scaling");
    } else if live.pods.available >= budget && is_edited {
        let runs = runs_all(seen, name, budget);
        let message = format!("{runs}, but was edited by hand: the next release replaces that edit");
        draft.say(State::Healthy, Reason::Ready, message);
    } else if live.pods.available < budget {
        draft.say(State::Healthy, Reason::PodsNotReady, seen.driver().describe(draft, sets));
    } else {
        draft.say(State::Healthy, Reason::Ready, runs_all(seen, name, budget));
    }
}

fn runs_all(seen: &Observed, name: &str, budget: u32) -> String {
    match budget {
        0 => {
            let scaled = seen.driver().scaled_object(seen);
            format!("{name} runs no pods, since the budget is 0: `kubectl scale {scaled} --replicas N` starts them")
        }
        1 => format!("{name} runs its 1 pod"),
        _ => format!("{name} runs all {budget} pods"),
    }
}
