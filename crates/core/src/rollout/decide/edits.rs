//! Puts another plan in force mid-release, after an edit.

use std::sync::Arc;

use crate::analysis;
use crate::rollout::{Activity, Draft, Status, goal};
use haldane_api::{Phase, Plan};
use haldane_base::Span;

/// It applies at once, and costs a changed metric its passes, but never its breaches.
pub fn apply(draft: &mut Draft, plan: &Arc<Plan>) {
    let (now, status) = (draft.now, &mut draft.status);
    let Some((old, mut number)) = status.plan().cloned().zip(status.phase()) else { return };
    if old == plan.in_phase(number) || old.phases.is_empty() {
        return;
    }
    let size = |phase: &Phase| (phase.percent, phase.count, phase.extra, phase.traffic);
    let before = status.current_phase().as_ref().map(size);
    if !old.phases.iter().map(size).eq(plan.phases.iter().map(size)) {
        number = first_beyond_the_passed(status, &old, plan).unwrap_or(0);
    }
    let plan = plan.in_phase(number);
    status.metrics = plan.gates.iter().map(|gate| analysis::carried_over(gate, &old, &status.metrics, now)).collect();
    let resized = (1..).zip(&plan.phases).find(|(place, phase)| *place == number && Some(size(phase)) != before);
    let Activity::Releasing(release) = &mut status.activity else { return };
    if let Some((_, phase)) = resized {
        status.metrics.iter_mut().for_each(analysis::clear_passes);
        release.progress.enter(*phase);
    }
    (release.plan, release.phase) = (plan, number);
}

/// The first phase with more pods or more requests than the release has passed with, or that asks for something
/// more: an approval, a least time or gates of its own count only where that very phase was passed.
fn first_beyond_the_passed(status: &Status, old: &Plan, plan: &Plan) -> Option<u32> {
    let pods = |phase: &Phase| match phase.count {
        Some(count) => 100.0 * f64::from(count) / f64::from(status.budget.max(1)),
        None if phase.percent == 100 && !phase.extra => f64::INFINITY,
        None => phase.percent.into(),
    };
    let traffic = |phase: &Phase| plan.routing.as_ref().map(|_| goal::phase_traffic(status.budget, *phase));
    let done = || old.phases.iter().take(status.phase().unwrap_or(1).saturating_sub(1) as usize);
    let (most_pods, most_traffic) = (done().map(pods).fold(0.0, f64::max), done().filter_map(traffic).max());
    let is_beyond = |phase: &Phase| pods(phase) > most_pods || traffic(phase) > most_traffic;
    let is_owed = |number: u32, phase: &Phase| {
        let asks_more = phase.approval || phase.min_duration > Span::ZERO || plan.phase_gates.contains_key(&number);
        let is_unfinished = Some(*phase) == status.current_phase();
        (asks_more || is_unfinished) && done().all(|passed| passed != phase)
    };
    (1..)
        .zip(&plan.phases)
        .find(|(number, phase)| is_beyond(phase) || is_owed(*number, phase))
        .map(|(number, _)| number)
}
