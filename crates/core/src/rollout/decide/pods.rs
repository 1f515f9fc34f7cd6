//! What the pods say of a release: whether its phase has its split, and whether they are late.

use crate::rollout::batch::{self, Set};
use crate::rollout::goal::Goal;
use crate::rollout::{Draft, Target, checks, goal, traffic};
use haldane_api::{Batch, Plan, Release};
use haldane_base::{Span, Time};

/// How a release's pods and weight stand against its phase.
pub enum Standing {
    /// The budget has no room for a canary, so the clocks are stopped.
    NoRoom,
    /// The canary gets no pod until some checks have passed.
    Checking(String),
    Moving(String),
    /// The pods are in place, and their share of the requests is not.
    Routing(String),
    /// Pods that were ready dropped out, so passes start again.
    Unsteady {
        message: String,
        out_now: bool,
    },
    InPlace,
    Late(String),
}

/// Finds the canary's batch that an earlier controller started and did not live to store. All pods of the stored one
/// had been available by then.
pub fn find_unstored_batch(draft: &mut Draft) {
    let (seen, status) = (draft.seen, &mut draft.status);
    let canary = status.live_canary(seen).filter(|_| status.is_releasing() && seen.kind().is_deployment());
    let (Some(canary), Some(last)) = (canary, status.batch) else { return };
    if last.since < seen.remembers_since && last.revision == Some(canary.number) && canary.pods.replicas > last.to {
        status.batch = Some(Batch { since: draft.now, from: last.to, to: canary.pods.replicas, ..last });
    }
}

/// A batch that was waiting on us, and not on its pods, did not spend its deadline while we were down.
pub fn discount_downtime(draft: &mut Draft, target: &Target) {
    let (seen, now) = (draft.seen, draft.now);
    if draft.status.batch.is_some_and(|batch| batch.since < seen.running_since) {
        let sets = Goal::of(seen, &draft.status, target).sets;
        let starting = sets.first().is_some_and(|lead| lead.pods.available < lead.pods.replicas);
        if let Some(batch) = draft.status.batch.as_mut().filter(|_| !starting) {
            batch.since = now.max(seen.running_since);
        }
    }
}

/// Whether the batch has passed the target's progress deadline.
pub fn is_overdue(draft: &mut Draft, target: &Target) -> bool {
    draft.status.batch.is_some_and(|batch| draft.reached(batch.since + target.deadline))
}

/// When pods that stay as they are will roll the release back, in words.
pub fn time_left(draft: &mut Draft, target: &Target, release: &Release) -> Option<String> {
    let since = release.phase.unsteady_since.or(draft.status.batch.map(|batch| batch.since))?;
    let (deadline, left) = (since + target.deadline, since + target.deadline - draft.now);
    // Each change of the words is a write of the status, so they change seldom.
    let step = Span::secs(if left > Span::secs(60) { 60 } else { 10 });
    let shown = (Time(0) + left).ceil(step) - Time(0);
    draft.reached(deadline - (shown - step));
    Some(format!("it rolls back within {shown}, at {}, unless its pods stay ready", deadline.ceil(Span::secs(1))))
}

/// Finds how the pods stand, and notes their warm-up and their drop-outs in `release`.
pub fn standing(draft: &mut Draft, target: &Target, plan: &Plan, release: &mut Release) -> Standing {
    let whole = Goal::of(draft.seen, &draft.status, target);
    let sets = &whole.sets;
    let (Some((_, wanted)), [canary, stable, ..]) = (goal::phase_split(draft.seen, &draft.status, target), &sets[..])
    else {
        return Standing::NoRoom;
    };
    if let Some(message) = checks::schedule::awaited(draft, release) {
        return Standing::Checking(message);
    }
    let (name, deadline) = (draft.seen.workload(canary.owner), target.deadline);
    if plan.gates.iter().any(|gate| gate.warm_up > Span::ZERO) {
        track_warm_up(release, canary, draft.now);
    }
    if let Some(since) = track_steadiness(draft, target, plan, release, canary) {
        let pods = describe(draft, sets);
        let out_now = has_dropped_out(draft, canary);
        let is_regrowing = !out_now && release.phase.steady_since.is_none();
        if (out_now && draft.reached(since + deadline)) || (is_regrowing && is_overdue(draft, target)) {
            return Standing::Late(format!("the pods of {name} did not stay ready for {deadline}: {pods}"));
        }
        let message = format!("pods of {name} have dropped out of readiness since {since}: {pods}");
        return Standing::Unsteady { message, out_now };
    }
    let canary_has_pods = canary.pods.is_whole() && canary.pods.replicas >= wanted;
    let delay = traffic::delay(draft, sets);
    let in_place = match traffic::has_phase_weight(draft, target, &whole) {
        true => Standing::InPlace,
        false => Standing::Routing("the canary's pods are ready for their share of the requests".into()),
    };
    if batch::is_met(sets) {
        return match delay {
            Some(delay) if is_overdue(draft, target) => {
                Standing::Late(format!("the traffic did not follow within {deadline}: {delay}"))
            }
            Some(delay) => Standing::Routing(delay),
            None if canary_has_pods => in_place,
            None => Standing::Moving(describe(draft, sets)),
        };
    }
    let stable_is_broken = stable.pods.available < stable.pods.replicas;
    match is_overdue(draft, target) {
        true if canary_has_pods && stable_is_broken && !traffic::is_failing(draft) => {
            delay.map_or(in_place, Standing::Routing)
        }
        true => {
            // A Deployment's own status says why its pods do not come.
            let refusal = draft.seen.failure.clone().filter(|_| !draft.seen.kind().is_deployment());
            let pods =
                Vec::from_iter([draft.seen.driver().describe(draft, sets)].into_iter().chain(delay).chain(refusal));
            Standing::Late(format!("a batch was not ready within {deadline}: {}", pods.join("; ")))
        }
        false => Standing::Moving(draft.seen.driver().describe(draft, sets)),
    }
}

fn track_warm_up(release: &mut Release, canary: &Set, now: Time) {
    // Only a new high counts, or pods that flicker would never leave their warm-up.
    release.most_ready = release.most_ready.min(canary.pods.replicas);
    let ready = canary.pods.ready.min(canary.pods.replicas);
    if ready > release.most_ready {
        (release.most_ready, release.warm_from) = (ready, Some(now));
    }
}

/// One pod in ten may go unremarked, as nodes are drained.
fn lacks_over_a_tenth(canary: &Set, expected: u32) -> bool {
    canary.pods.current && canary.pods.available < expected - expected / 10
}

fn has_dropped_out(draft: &Draft, canary: &Set) -> bool {
    lacks_over_a_tenth(canary, batch::started(canary, draft.status.batch).min(canary.pods.replicas))
}

/// Since when the canary's pods have been dropping out. They are steady again once it has back those that made
/// room for stable, and they stay ready for a gate's worth of readings.
fn track_steadiness(
    draft: &mut Draft,
    target: &Target,
    plan: &Plan,
    release: &mut Release,
    canary: &Set,
) -> Option<Time> {
    let (pods, phase, now) = (&canary.pods, &mut release.phase, draft.now);
    let growing = draft.status.batch.is_some_and(|batch| batch.revision == Some(canary.owner.stored()));
    if has_dropped_out(draft, canary) && (growing || phase.split_at.is_some()) {
        phase.unsteady_since.get_or_insert(now);
        phase.steady_since = None;
    } else if lacks_over_a_tenth(canary, canary.goal) {
        phase.steady_since = None;
    } else if phase.unsteady_since.is_some() && pods.current {
        let gates = plan.gates.iter().filter(|gate| !gate.advisory);
        let gate_time = gates.map(|gate| gate.interval * gate.passes).max().unwrap_or_default();
        if draft.reached(*phase.steady_since.get_or_insert(now) + gate_time.min(target.deadline)) {
            (phase.unsteady_since, phase.steady_since) = (None, None);
        }
    }
    phase.unsteady_since
}

/// Each workload's ready and wanted pods, in words.
pub fn describe(draft: &Draft, sets: &[Set]) -> String {
    let set = |set: &Set| {
        let Set { owner, goal, pods } = set;
        let going = if pods.replicas == *goal { String::new() } else { format!(", going to {goal}") };
        let hindrance = draft.seen.hindrance.as_ref().filter(|(of, _)| owner.is(*of) && pods.ready < pods.replicas);
        let trouble = pods.trouble.as_ref().or(hindrance.map(|(_, why)| why));
        let trouble = trouble.map(|trouble| format!(" ({trouble})")).unwrap_or_default();
        let has = match pods.replicas {
            0 => "no pods".into(),
            replicas => format!("{} of {replicas} pods ready", pods.available.min(replicas)),
        };
        format!("{} has {has}{going}{trouble}", draft.seen.workload(*owner))
    };
    let shown = sets.iter().enumerate().filter(|(index, set)| *index == 0 || set.goal > 0 || set.pods.replicas > 0);
    shown.map(|(_, shown)| set(shown)).collect::<Vec<_>>().join("; ")
}
