//! The pod budget, which follows `spec.replicas`, an autoscaler, or else what people write to their Deployment.

use crate::api::{Activity, Reason};
use crate::base::{Span, counted};
use crate::rollout::goal::own_allowance;
use crate::rollout::{Target, Turn, autoscaling};

/// This many writes of the same `replicas`, each soon after the last, are a tool fighting us.
const FIGHT: u32 = 3;
const SOON: Span = Span::secs(600);

pub fn follow(turn: &mut Turn, target: &Target) {
    let status = turn.status();
    if status.stable.is_none() {
        return;
    }
    let is_news = target.generation != status.observed_target_generation || target.uid != status.target.uid;
    let by_someone_else = target.replicas > own_allowance(status, target) || target.replicas_writer.is_some();
    if is_news && by_someone_else && target.replicas > 0 {
        record(turn, target);
        // The Deployment is about to be the user's again, so what they ask of it is the last word.
        if turn.status().activity == Activity::HandingBack {
            change(turn, target.replicas);
        }
    }
    let is_edited = turn.seen.generation != turn.status().observed_generation;
    if let Some(replicas) = turn.seen.replicas.filter(|_| is_edited && turn.status().activity == Activity::HandingBack)
    {
        change(turn, replicas);
    }
    if let Some(budget) = autoscaling::budget(turn, target) {
        // Also where the pods stay if the autoscaler is deleted.
        turn.step.status.target.replicas = budget;
    }
    unfreeze(turn);
}

/// Puts the wanted budget in force, except during adoption and hand-back.
pub fn unfreeze(turn: &mut Turn) {
    let status = turn.status();
    if !matches!(status.activity, Activity::Adopting | Activity::HandingBack) {
        change(turn, turn.seen.replicas.unwrap_or(status.target.replicas));
    }
}

fn change(turn: &mut Turn, wanted: u32) {
    let before = std::mem::replace(&mut turn.step.status.budget, wanted);
    if wanted != before {
        let is_resting = turn.status().activity == Activity::Resting;
        let note =
            turn.note(Reason::BudgetChanged, format!("the budget goes from {before} to {}", counted(wanted, "pod")));
        // An autoscaler would otherwise push the last release out of its own record.
        note.revision.take_if(|_| is_resting);
    }
}

fn record(turn: &mut Turn, target: &Target) {
    let (now, is_autoscaled, status) = (turn.now, turn.status().autoscaling.is_some(), &mut turn.step.status);
    let (record, replicas) = (&mut status.target, target.replicas);
    // A deploy writes `replicas` with each new template, and that is no fight.
    let again = (record.replicas == replicas || is_autoscaled)
        && record.hash == target.hash
        && record.overwritten_at.is_some_and(|at| now - at < SOON);
    record.overwrites = if again { record.overwrites.saturating_add(1) } else { 1 };
    record.overwritten_at = Some(now);
    record.replicas = replicas;
    if record.overwrites == FIGHT {
        let writer = target.replicas_writer.as_deref().unwrap_or("something");
        let message = format!(
            "{writer} keeps setting replicas to {replicas} on {}, which rests at 0: remove replicas from its manifest{}",
            turn.seen.target_name,
            if is_autoscaled { "" } else { ", once the Canary has a spec.replicas" }
        );
        turn.warn(Reason::ReplicasOverwritten, message);
    }
}
