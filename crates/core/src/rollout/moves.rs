//! What the drivers that move pods share: the next safe move, and the clock of the batch that is on its way.

use super::batch::{self, Move, MoveRules, Set};
use super::{Activity, Draft, Owner, Target, checks, goal, refused_pods, services, stuck_pods, traffic};
use haldane_api::{Batch, Reason, State};
use haldane_base::Span;

/// How long a batch's pods are waited for as one.
const PATIENCE: Span = Span::secs(10);

/// The next scale that keeps within the bounds, before the router and any autoscaler have had their say.
pub fn next(draft: &mut Draft, target: &Target, sets: &[Set]) -> Option<Move> {
    stuck_pods::acknowledge(draft, sets);
    refused_pods::acknowledge(draft, sets);
    let sets = &services::with_last_resorts(draft, sets);
    let patient = draft.status.batch.is_none_or(|batch| !draft.reached(batch.since + PATIENCE));
    let status = &draft.status;
    let (strict, batch, mut limits) = (status.is_releasing(), status.batch, goal::limits(status, target));
    limits.ceiling =
        limits.ceiling.saturating_sub(checks::objects::preview_pods(draft.seen, status)).max(status.budget);
    if status.is_forced() {
        let doomed = sets.iter().find(|set| set.owner != Owner::Target && set.goal == 0 && set.pods.replicas > 0);
        if let Some(set) = doomed {
            return Some(Move { owner: set.owner, from: set.pods.replicas, to: 0 });
        }
    }
    if refused_pods::awaits_counts(draft, sets) {
        return None;
    }

    // While the clones are free, a pod that stable gained would be taken for load, and raise the budget.
    let covers = strict && draft.seen.driver().autoscaled_pods(draft.seen, &draft.status, target).is_none();
    let lead_is_failing = goal::failing_canary(draft.seen, &draft.status, target).is_some();
    // With a surge of its own, a rollback counts each pod as it turns ready, and not the batch together.
    let batch = batch.filter(|_| draft.status.rollback_surge(target).is_none());
    batch::next_move(sets, limits, MoveRules { strict, covers, lead_is_failing, batch, patient })
        .or_else(|| refused_pods::withdraw(draft, sets))
        .or_else(|| stuck_pods::replace(draft, target, sets, patient))
}

/// Keeps the batch's clock for the move that is made, and says what the router is holding up.
pub fn record(draft: &mut Draft, sets: &[Set], next: Option<Move>) {
    let delay = traffic::delay(draft, sets);
    keep_batch(draft, sets, next, delay.is_some());
    let said = draft.headline.as_ref();
    let is_news = said.is_some_and(|said| said.reason != Reason::MovingTraffic && said.state != State::Invalid);
    if let Some(delay) = delay.filter(|_| is_news) {
        draft.add_to_message(&delay);
    }
}

/// In a release or a hand-back, a batch is not done until its traffic has followed.
fn keep_batch(draft: &mut Draft, sets: &[Set], next: Option<Move>, awaits_route: bool) {
    let (now, status) = (draft.now, &mut draft.status);
    // At rest, a pod that drops out is Kubernetes' to replace, and starts no clock.
    let at_rest = status.activity == Activity::Resting && status.batch.is_none() && next.is_none();
    let is_held_by_route = awaits_route && matches!(status.activity, Activity::Releasing(_) | Activity::HandingBack);
    if at_rest || (batch::is_met(sets) && !is_held_by_route) {
        status.batch = None;
        return;
    }
    let mut batch = status.batch.unwrap_or(Batch { since: now, ..Batch::default() });
    let canary_is_late = status.is_releasing() && sets.first().is_some_and(|lead| !lead.pods.is_whole());
    // A write that is tried again is the same batch, so its deadline still comes.
    let is_new =
        |next: &Move| next.to > next.from && (batch.revision, batch.to) != (Some(next.owner.stored()), next.to);
    if let Some(next) = next.filter(|next| is_new(next) && !canary_is_late) {
        batch = Batch { since: now, revision: Some(next.owner.stored()), from: next.from, to: next.to };
    }
    // Where a quota lets a rollback's one batch start only in parts, each part has the whole deadline.
    let has_own_surge = draft.seen.target.as_ref().and_then(|target| status.rollback_surge(target)).is_some();
    let has_grown = |lead: &&Set| batch.revision == Some(lead.owner.stored()) && lead.pods.available > batch.from;
    if let Some(lead) = sets.first().filter(has_grown).filter(|_| has_own_surge) {
        batch = Batch { since: now, from: lead.pods.available, ..batch };
    }
    // A clone's range moves first, so its autoscaler may start the next batch before we do.
    let is_ahead = |set: &&Set| {
        batch.revision == Some(set.owner.stored()) && batch.to < set.pods.replicas && set.pods.replicas <= set.goal
    };
    if let Some(set) = sets.iter().find(is_ahead).filter(|_| status.autoscaling.is_some()) {
        batch = Batch { since: now, from: batch.to.min(set.pods.available), to: set.pods.replicas, ..batch };
    }
    status.batch = Some(batch);
    if draft.reached(batch.since + PATIENCE) {
        let is_slow = |set: &&Set| set.owner != Owner::Target && set.goal > 0 && set.pods.ready < set.pods.existing;
        draft.step.inspect = sets.iter().find(is_slow).and_then(|set| set.owner.revision());
    }
}
