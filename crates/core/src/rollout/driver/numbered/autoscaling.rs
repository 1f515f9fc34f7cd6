//! The user's HorizontalPodAutoscaler, shared out among the revisions as clones.
//!
//! Once the pods have reached a split, each side's clone is free within its share of the range, and
//! the budget is what they set. While pods move, a clone can only add pods, and its range moves
//! ahead of each batch, so that it never undoes one.

use super::{Write, write};
use crate::rollout::batch::{Move, Set};
use crate::rollout::goal::{self, Limits};
use crate::rollout::{Activity, Autoscaler, Draft, Observed, Owner, Range, Status, Target};
use haldane_api::{Autoscaling, Batch, Scaled};

/// The user's autoscaler, if it decides the budget. As in Kubernetes, it leaves a service at 0 alone.
fn in_charge<'a>(seen: &'a Observed, status: &Status) -> Option<&'a Autoscaler> {
    let is_frozen = matches!(status.activity, Activity::Unadopted | Activity::Adopting | Activity::HandingBack);
    seen.autoscaler.as_ref().filter(|_| seen.replicas.is_none() && status.budget > 0 && !is_frozen)
}

/// Names the split that the pods may rest at, if there is one.
fn resting_split(seen: &Observed, status: &Status, target: &Target) -> Option<String> {
    let stable = status.stable.as_ref()?.revision;
    if status.activity == Activity::Resting {
        return Some(format!("v{stable}"));
    }
    let phase = &status.progress()?.phase;
    let is_moving = phase.split_at.is_none() || phase.keeps_stable || goal::is_under_floor(seen, status, target);
    if is_moving || phase.blocked_since.or(phase.unsteady_since).is_some() {
        return None;
    }
    Some(format!("v{stable}, and v{} at {}", status.canary()?.revision, status.current_phase()?))
}

fn share(range: Range, percent: u32) -> Range {
    Range { min: goal::percent_of(range.min, percent, true), max: goal::percent_of(range.max, percent, true) }
}

fn at_most(range: Range, most: u32) -> Range {
    Range { min: range.min.min(most).max(1), max: range.max.min(most).max(1) }
}

/// The range of each side that has one, by revision. A canary of a fixed size has none.
fn shares(status: &Status, target: &Target, whole: Range) -> Vec<(u32, Range)> {
    let Some(stable) = status.stable_number() else { return Vec::new() };
    let trial = status.canary().zip(status.current_phase());
    let Some((canary, phase)) = trial.filter(|(_, phase)| !phase.extra) else { return vec![(stable, whole)] };
    if let Some(count) = phase.count {
        let rest = Range { min: whole.min.saturating_sub(count), max: whole.max.saturating_sub(count) };
        return vec![(stable, at_most(rest, u32::MAX))];
    }
    if phase.percent >= 100 {
        return vec![(canary.revision, whole)];
    }
    let canarys = at_most(share(whole, phase.percent), whole.max.saturating_sub(1));
    // Both shares are rounded up, which must not take more than the surge.
    let room = Limits::new(whole.max, target.strategy).ceiling.saturating_sub(canarys.max);
    vec![(canary.revision, canarys), (stable, at_most(share(whole, 100 - phase.percent), room))]
}

/// The shares, while the clones are free within them.
fn free_shares(seen: &Observed, status: &Status, target: &Target) -> Option<Vec<(u32, Range)>> {
    let reached = status.autoscaling.as_ref()?.split.as_ref()?;
    let shares = shares(status, target, in_charge(seen, status)?.range);
    let runs = |(number, _): &(u32, Range)| seen.revision(*number).is_some_and(|live| live.pods.replicas > 0);
    (Some(reached) == resting_split(seen, status, target).as_ref() && shares.iter().all(runs)).then_some(shares)
}

/// The pods that the free clones have set, by revision.
pub fn free_goals(seen: &Observed, status: &Status, target: &Target) -> Option<Vec<(u32, u32)>> {
    let goal = |(number, range): (u32, Range)| Some((number, range.clamp(seen.revision(number)?.pods.replicas)));
    free_shares(seen, status, target)?.into_iter().map(goal).collect()
}

/// The budget that the autoscalers have set, if they are in charge of it.
pub(super) fn budget(draft: &mut Draft, target: &Target) -> Option<u32> {
    let (seen, status) = (draft.seen, &draft.status);
    let range = in_charge(seen, status)?.range;
    let added = |before: &Scaled| {
        let live = seen.revision(before.revision)?;
        let (clone, now) = (live.autoscaler.as_ref()?.range, live.pods.replicas);
        // Up to the clone's minimum, it was our own batch.
        let from = before.replicas.max(clone.min);
        (now > from && now <= clone.max).then_some(Move { owner: Owner::Revision(live.number), from, to: now })
    };
    let growth: Vec<Move> = status.autoscaling.iter().flat_map(|before| &before.revisions).filter_map(added).collect();
    let wanted = match free_goals(seen, status, target) {
        Some(goals) => {
            let fixed = status.current_phase().filter(|phase| phase.count.is_some() && !phase.extra);
            let fixed = fixed.map_or(0, |phase| goal::phase_pods(status.budget, phase).1);
            goals.iter().map(|(_, pods)| *pods).fold(fixed, u32::saturating_add)
        }
        None => growth.iter().map(|grown| grown.to - grown.from).fold(status.budget, u32::saturating_add),
    };
    restart_clock(draft, &growth);
    Some(range.clamp(wanted))
}

/// Pods that load asked for are a batch of their own, and no sign that the canary's have dropped out.
fn restart_clock(draft: &mut Draft, growth: &[Move]) {
    let (now, status) = (draft.now, &mut draft.status);
    let canary = status.live_canary(draft.seen).filter(|_| status.is_releasing());
    let canary_is_late = canary.is_some_and(|canary| !canary.pods.is_whole());
    let canarys = growth.iter().find(|grown| grown.owner.is(canary.map(|canary| canary.number)));
    if let Some(grown) =
        canarys.or(growth.first().filter(|_| !canary_is_late)).filter(|_| status.activity != Activity::Resting)
    {
        // The pods of the batch before may still be starting.
        let from = draft.seen.live(grown.owner).map_or(0, |live| live.pods.available.min(grown.from));
        status.batch = Some(Batch { since: now, revision: Some(grown.owner.stored()), from, to: grown.to });
    }
}

/// Brings the clones in line with the goal, and gives `next` back once none of them would undo it.
pub(super) fn converge(draft: &mut Draft, target: &Target, sets: &[Set], next: Option<Move>) -> Option<Move> {
    let seen = draft.seen;
    remember(draft, target, sets);
    let (wanted, mut is_clear) = (ranges(seen, &draft.status, target, sets, next), true);
    for revision in &seen.revisions {
        let (number, user) = (revision.number, seen.autoscaler.as_ref());
        let range = wanted.iter().find(|(of, _)| *of == number).map(|(_, range)| *range);
        let write = match (&revision.autoscaler, range.zip(user)) {
            (None, None) => continue,
            (Some(clone), Some((range, user))) if (clone.range, &clone.digest) == (range, &user.digest) => continue,
            (_, Some((range, _))) => Write::Autoscale { revision: number, range },
            (Some(_), None) => Write::StopAutoscaling(number),
        };
        // An autoscaler leaves a Deployment at 0 alone.
        is_clear &= revision.autoscaler.is_none() || next.is_none_or(|next| !next.owner.is(number) || next.to == 0);
        write::add(draft, [write]);
    }
    let is_awake = seen.autoscaler.as_ref().is_some_and(|user| !user.is_parked);
    is_clear &= !(is_awake && next.is_some_and(|next| next.owner == Owner::Target && next.to > next.from));
    // An autoscaler that cannot be written must not stop a rollback.
    next.filter(|_| is_clear || seen.failure.is_some())
}

fn remember(draft: &mut Draft, target: &Target, sets: &[Set]) {
    let (seen, status) = (draft.seen, &draft.status);
    let is_free = free_shares(seen, status, target).is_some();
    let has_arrived = sets.iter().all(|set| set.pods.replicas == set.goal);
    let scaled = |set: &Set| Some(Scaled { revision: set.owner.revision()?, replicas: set.pods.replicas });
    let autoscaling = in_charge(seen, status).map(|user| Autoscaling {
        name: user.name.clone(),
        min: user.range.min,
        max: user.range.max,
        split: resting_split(seen, status, target).filter(|_| is_free || has_arrived),
        revisions: sets.iter().filter_map(scaled).collect(),
    });
    draft.status.autoscaling = autoscaling.map(Box::new);
}

fn ranges(seen: &Observed, status: &Status, target: &Target, sets: &[Set], next: Option<Move>) -> Vec<(u32, Range)> {
    let Some(user) = in_charge(seen, status) else { return Vec::new() };
    if let Some(shares) = free_shares(seen, status, target) {
        return shares;
    }
    let is_extra = status.current_phase().is_some_and(|phase| phase.extra);
    let scaled: Vec<&Set> = sets.iter().skip(is_extra.into()).filter(|set| set.goal > 0).collect();
    let all = scaled.iter().map(|set| u64::from(set.goal)).sum::<u64>();
    // Pods that are on their way out take room too.
    let counted = sets.iter().skip(is_extra.into()).map(|set| set.pods.replicas).fold(0, u32::saturating_add);
    let room = Limits::new(user.range.max, target.strategy).ceiling.saturating_sub(counted);
    let headroom = u64::from(user.range.max.saturating_sub(status.budget).min(room));
    let failing = goal::failing_canary(seen, status, target);
    let range = |set: &Set| {
        let min = next.filter(|next| next.owner == set.owner).map_or(set.pods.replicas, |next| next.to);
        // More pods of a canary that is failing would take the room that stable covers in.
        let headroom = if set.owner.is(failing) { 0 } else { headroom };
        let more = u32::try_from(headroom * u64::from(set.goal) / all).unwrap_or(0);
        (min > 0 && set.pods.replicas > 0)
            .then_some((set.owner.revision()?, Range { min, max: min.saturating_add(more) }))
    };
    scaled.into_iter().filter_map(range).collect()
}

/// The user's autoscaler would fight a move of the target's own pods. And once it has seen the
/// target with pods, Kubernetes finds every clone ambiguous, until it has seen another selector.
pub(super) fn park(draft: &mut Draft, has_decoy: bool) {
    let (seen, status) = (draft.seen, &draft.status);
    let has_its_pods = |target: &Target| target.pods.replicas == status.budget && seen.revisions.is_empty();
    let is_ambiguous = seen.revisions.iter().flat_map(|live| &live.autoscaler).any(|clone| clone.is_ambiguous);
    let is_wanted = seen.autoscaler.is_some()
        && seen.target.as_ref().is_some_and(|target| match status.activity {
            Activity::Unadopted => status.guarded && status.target.paused,
            Activity::Adopting => true,
            Activity::HandingBack => !has_its_pods(target),
            _ => status.target.paused || is_ambiguous,
        });
    let change = match (is_wanted, seen.has_parked_autoscaler(), has_decoy) {
        (true, _, false) => Some(Write::Decoy(true)),
        (true, false, true) => Some(Write::Park(true)),
        (false, true, _) => Some(Write::Park(false)),
        (false, false, true) => Some(Write::Decoy(false)),
        (true, true, true) | (false, false, false) => None,
    };
    write::add(draft, change);
}
