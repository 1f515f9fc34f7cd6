//! The split that the pods call for.

use crate::rollout::batch::{Move, Set};
use crate::rollout::goal::Goal;
use crate::rollout::{Activity, Draft, Owner, Status, Target, goal};
use haldane_api::{Leg, Route, Split};

fn find(sets: &[Set], number: Option<u32>) -> Option<&Set> {
    sets.iter().find(|set| set.owner.is(number))
}

/// The canary whose share of the requests may rise.
fn on_trial<'a>(status: &Status, route: &Route, sets: &'a [Set]) -> Option<&'a Set> {
    let is_admitted = |canary: &u32| route.admitted == Some(*canary) && status.is_releasing();
    find(sets, status.canary_number().filter(is_admitted))
}

/// Whether a version that is on its way out still has pods.
pub fn has_leavers(status: &Status, route: &Route, sets: &[Set]) -> bool {
    let stays = [Some(route.opened_for), on_trial(status, route, sets).and_then(|canary| canary.owner.revision())];
    matches!(status.activity, Activity::Releasing(_) | Activity::RollingBack(_))
        && sets
            .iter()
            .any(|set| !stays.iter().any(|&stays| set.owner.is(stays)) && set.pods.replicas.max(set.pods.existing) > 0)
}

/// Whether one of the Services has no pods but this revision's.
pub fn is_singled_out(route: &Route, owner: Owner) -> bool {
    route.sides.is_some_and(|sides| Leg::BOTH.into_iter().any(|leg| owner.is(sides.of(leg))))
}

/// Stable's Service has no endpoint, as when the new version comes with a new selector or port. Only the canary can serve.
fn is_cut_off(draft: &Draft, route: &Route, sets: &[Set]) -> bool {
    let is_empty = draft.seen.router.endpoints.get(&(Leg::Stable, route.opened_for)) == Some(&0);
    is_empty && draft.status.is_releasing() && !has_leavers(&draft.status, route, sets)
}

/// A Service whose endpoints lack pods that are about to be given requests.
pub fn endpoints_lag(draft: &Draft, route: &Route, sets: &[Set]) -> Option<Leg> {
    let sides = [
        find(sets, Some(route.opened_for)).filter(|_| !is_cut_off(draft, route, sets)),
        on_trial(&draft.status, route, sets),
    ];
    let lags = |leg, set: &Set| draft.seen.router.endpoints(leg, set.owner) < set.pods.available.min(set.pods.replicas);
    Leg::BOTH.into_iter().zip(sides).find(|(leg, set)| set.is_some_and(|set| lags(*leg, set))).map(|(leg, _)| leg)
}

/// Whether the canary's Service selects the version that is leaving, and has all its pods.
pub fn has_canary_endpoints(draft: &Draft, route: &Route, sets: &[Set]) -> bool {
    let leaving =
        find(sets, draft.status.canary_number()).filter(|set| set.owner.is(route.sides.and_then(|it| it.canary)));
    leaving.is_some_and(|set| {
        draft.seen.router.endpoints(Leg::Canary, set.owner) >= set.pods.available.min(set.pods.replicas)
    })
}

/// With no surge, a batch may take a side's last pod before the other has its first. The weight would have nowhere to go.
pub fn spare_last_pod(draft: &Draft, target: &Target, route: &Route, sets: &[Set], next: Option<Move>) -> Option<Move> {
    let (status, next) = (&draft.status, next?);
    let others_serve = sets.iter().any(|set| set.owner != next.owner && set.pods.available.min(set.pods.replicas) > 0);
    let is_last = next.to == 0 && !others_serve && sets.iter().any(|set| set.owner == next.owner && set.pods.ready > 0);
    let has_room = goal::limits(status, target).ceiling > 1 && status.budget > 0;
    if is_last && has_room && route.split.is_some() && !status.is_forced() {
        return (next.from > 1).then_some(Move { to: 1, ..next });
    }
    Some(next)
}

/// For the pods as they will be after `next`, since weight leaves before pods do.
pub fn wanted(draft: &Draft, target: &Target, route: &Route, goal: &Goal, next: Option<Move>) -> Split {
    let (status, router, sets) = (&draft.status, &draft.seen.router, &goal.sets);
    let left =
        |set: &Set| next.filter(|next| next.owner == set.owner).map_or(u32::MAX, |next| next.to).min(set.pods.replicas);
    let serving = |leg, set: &Set| set.pods.available.min(left(set)).min(router.endpoints(leg, set.owner));
    let (now, stable) = (route.split.unwrap_or_default().weight, find(sets, Some(route.opened_for)));
    let trial = on_trial(status, route, sets).filter(|canary| canary.goal > 0 && !has_leavers(status, route, sets));
    let (Some(canary), Some(share), Some((_, planned))) =
        (trial, goal.weight, goal::phase_split(draft.seen, status, target))
    else {
        let others = sets.iter().filter(|set| !set.owner.is(route.opened_for));
        let leaving = others.map(|set| serving(Leg::Canary, set)).fold(0, u32::saturating_add);
        let staying = stable.map_or(0, |stable| serving(Leg::Stable, stable));
        let ratio = if status.is_forced() { 0 } else { falling(status.budget, staying, leaving) };
        // In an undo, the version that is leaving starts with all the requests.
        let now = if route.split.is_none() && status.is_rolling_back() { 100 } else { now };
        // A rise that was stored and never written must not be written now.
        return Split { weight: ratio.min(now).min(router.weight.unwrap_or(now)), matching: false };
    };
    let pods = serving(Leg::Canary, canary);
    let has_stable =
        stable.is_some_and(|stable| stable.pods.ready.min(left(stable)) > 0) && !is_cut_off(draft, route, sets);
    let (earned, kept) = (part(share, pods.min(planned), planned), now.min(share));
    let weight = match status.progress().is_some_and(|release| release.phase.unsteady_since.is_some()) {
        _ if pods == 0 && has_stable => 0,
        _ if pods == 0 => now,
        _ if !has_stable => 100,
        true if goal::is_frozen(status) => earned.min(kept),
        true => earned,
        // A batch's pods get their weight together.
        false if goal::is_frozen(status) || !canary.pods.is_whole() => kept,
        false => earned.max(kept),
    };
    let has_a_batch = pods > 0 && (canary.pods.is_whole() || route.split.is_some_and(|split| split.matching));
    Split { weight, matching: has_a_batch && route.sides.is_some_and(|sides| canary.owner.is(sides.canary)) }
}

/// The share of the pods that are leaving. Any beyond the budget are not needed.
fn falling(budget: u32, staying: u32, leaving: u32) -> u32 {
    let needed = leaving.min(budget.saturating_sub(staying));
    if staying == 0 { 100 } else { part(100, needed, staying.saturating_add(needed)) }
}

fn part(whole: u32, some: u32, all: u32) -> u32 {
    u32::try_from(u64::from(whole) * u64::from(some) / u64::from(all.max(1))).unwrap_or(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_falling_weight_is_the_share_of_the_budget_that_stable_lacks() {
        let cases =
            [(100, 75, 25, 25), (100, 80, 25, 20), (100, 100, 25, 0), (4, 2, 1, 33), (4, 0, 4, 100), (4, 1, 0, 0)];
        for (budget, staying, leaving, want) in cases {
            assert_eq!(falling(budget, staying, leaving), want, "{staying} and {leaving} of {budget}");
        }
    }
}
