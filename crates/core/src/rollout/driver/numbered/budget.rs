//! Reads the budget from an autoscaler, or else from what people write to their Deployment, which rests at 0.

use super::{autoscaling, own_allowance};
use crate::rollout::decide::budget::change;
use crate::rollout::{Activity, Draft, Target};
use haldane_api::{Mode, Reason};
use haldane_base::Span;

/// This many writes of the same `replicas`, each soon after the last, are a tool fighting us.
const FIGHT: u32 = 3;

const SOON: Span = Span::secs(600);

/// Records the replicas that were written to the target since the last step, or that its autoscalers have set.
pub fn follow(draft: &mut Draft, target: &Target) {
    let is_edited = draft.seen.generation != draft.status.observed_generation;
    // A change of mode takes `spec.replicas` away, and the pods are to stay as many as they are.
    if is_edited && draft.seen.mode == Mode::InPlace {
        draft.status.target.replicas = draft.status.budget;
    }
    let status = &draft.status;
    let is_news = target.generation != status.observed_target_generation || target.uid != status.target.uid;
    let by_someone_else = target.replicas > own_allowance(status, target) || target.replicas_writer.is_some();
    if is_news && by_someone_else && target.replicas > 0 {
        record(draft, target);
        // The Deployment is about to be the user's again, so what they ask of it is the last word.
        if draft.status.activity == Activity::HandingBack {
            change(draft, target.replicas);
        }
    }
    if let Some(replicas) = draft.seen.replicas.filter(|_| is_edited && draft.status.activity == Activity::HandingBack)
    {
        change(draft, replicas);
    }
    if let Some(budget) = autoscaling::budget(draft, target) {
        // Also where the pods stay if the autoscaler is deleted.
        draft.status.target.replicas = budget;
    }
}

fn record(draft: &mut Draft, target: &Target) {
    let (now, is_autoscaled, status) = (draft.now, draft.status.autoscaling.is_some(), &mut draft.status);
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
            draft.seen.target_name,
            if is_autoscaled { "" } else { ", once the Canary has a spec.replicas" }
        );
        draft.warn(Reason::ReplicasOverwritten, message);
    }
}
