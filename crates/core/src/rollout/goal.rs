//! How many pods each revision should have, and the bounds on getting there.

use super::batch::Set;
use super::{Activity, Amount, Observed, Owner, Pod, Status, Strategy, Target, last_gate, traffic};
use haldane_api::{Phase, Plan};

/// Where only traffic moves, each percent of it stands for one pod of a budget.
const PERCENTS: u32 = 100;

/// The bounds that every move of pods stays within.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The most pods that are not terminating.
    pub ceiling: u32,
    /// The fewest available pods.
    pub floor: u32,
}

impl Limits {
    /// Kubernetes' own bounds, but with room to surge there is no reason ever to stop the last pod.
    pub fn new(budget: u32, strategy: Strategy) -> Self {
        let Self { ceiling, floor } = Self::of_kubernetes(budget, strategy);
        Self { ceiling, floor: floor.max(u32::from(ceiling > budget && budget > 0)) }
    }

    /// The bounds of a rollback. Its own surge changes only the ceiling.
    pub fn of_rollback(budget: u32, strategy: Strategy, surge: Option<Amount>) -> Self {
        let usual = Self::new(budget, strategy);
        let with =
            |surge| Self::of_kubernetes(budget, Strategy::Rolling { surge, unavailable: Amount::Pods(0) }).ceiling;
        Self { ceiling: surge.map_or(usual.ceiling, with), ..usual }
    }

    /// Rounds as Kubernetes does: surge up, unavailable down, and never both to zero.
    pub fn of_kubernetes(budget: u32, strategy: Strategy) -> Self {
        let resolve = |amount, round_up| match amount {
            Amount::Pods(pods) => pods,
            Amount::Percent(percent) => percent_of(budget, percent, round_up),
        };
        let (surge, unavailable) = match strategy {
            Strategy::Rolling { surge, unavailable } => (resolve(surge, true), resolve(unavailable, false)),
            // `Recreate` starts no release, but one that is running must still be able to end.
            Strategy::Recreate => (1, 0),
        };
        let floor = budget.saturating_sub(if surge == 0 { unavailable.max(1) } else { unavailable });
        Self { ceiling: budget.saturating_add(surge), floor }
    }
}

/// That percentage of the budget, in whole pods.
pub fn percent_of(budget: u32, percent: u32, round_up: bool) -> u32 {
    let hundredths = u64::from(budget) * u64::from(percent);
    u32::try_from(if round_up { hundredths.div_ceil(100) } else { hundredths / 100 }).unwrap_or(u32::MAX)
}

/// Stable's pods and the canary's. Below 100 % stable always keeps one.
fn split(budget: u32, percent: u32) -> (u32, u32) {
    match budget {
        _ if percent >= 100 => (0, budget),
        0 | 1 => (budget, budget),
        _ => {
            let canary = percent_of(budget, percent, true).min(budget - 1);
            (budget - canary, canary)
        }
    }
}

/// Stable's pods and the canary's in this phase.
pub fn phase_pods(budget: u32, phase: Phase) -> (u32, u32) {
    match phase.count {
        _ if budget == 0 => (0, 0),
        count if phase.extra => (budget, count.unwrap_or(percent_of(budget, phase.percent, true))),
        Some(_) if budget == 1 => (1, 1),
        Some(count) => (budget - count.min(budget - 1), count.min(budget - 1)),
        None => split(budget, phase.percent),
    }
}

/// The canary's share of the requests in this phase, where a router splits them.
pub fn phase_traffic(budget: u32, phase: Phase) -> u32 {
    let (stable, canary) = phase_pods(budget, phase);
    let of_pods = (100 * u64::from(canary)).div_ceil((u64::from(stable) + u64::from(canary)).max(1)) as u32;
    phase.traffic.unwrap_or(if phase.count.is_some() { of_pods } else { phase.percent })
}

/// The canary's share of the requests at this phase's gate, from 0 to 1, with a router or without.
pub fn canary_share(plan: &Plan, budget: u32, phase: Phase) -> f64 {
    let (budget, ceiling) =
        if plan.kind.moves_pods() { (budget, budget.saturating_add(1)) } else { (PERCENTS, PERCENTS) };
    let ((stable, canary), traffic) = match phase.keeps_stable {
        true => (last_gate::pods(plan, budget, ceiling), last_gate::traffic(plan, budget, ceiling)),
        false => (phase_pods(budget, phase), phase_traffic(budget, phase)),
    };
    match plan.is_weighted() {
        true => f64::from(traffic) / 100.0,
        false => f64::from(canary) / (f64::from(stable) + f64::from(canary)).max(1.0),
    }
}

/// Whether the release is in an implied last phase whose gate has yet to open.
pub fn keeps_stable(status: &Status) -> bool {
    status.progress().is_some_and(|release| release.phase.keeps_stable)
}

/// Stable's pods and the canary's in the running phase.
pub fn planned_pods(status: &Status, target: &Target) -> Option<(u32, u32)> {
    Some(match keeps_stable(status) {
        true => last_gate::pods(status.plan()?, status.budget, limits(status, target).ceiling),
        false => phase_pods(status.budget, status.current_phase()?),
    })
}

/// The canary's percentage of the requests in the running phase, where a router splits them.
pub fn planned_traffic(status: &Status, target: &Target) -> Option<u32> {
    Some(match keeps_stable(status) {
        true if !status.plan()?.kind.moves_pods() => last_gate::traffic(status.plan()?, PERCENTS, PERCENTS),
        true => last_gate::traffic(status.plan()?, status.budget, limits(status, target).ceiling),
        false => phase_traffic(status.budget, status.current_phase()?),
    })
}

/// The canary gets no more pods, and no more requests.
pub fn is_frozen(status: &Status) -> bool {
    status
        .progress()
        .is_some_and(|release| release.paused || release.phase.blocked_since.is_some() || status.blackout.is_some())
}

/// A standard release's extra pods take the place of the surge.
pub fn limits(status: &Status, target: &Target) -> Limits {
    let limits = Limits::of_rollback(status.budget, target.strategy, status.rollback_surge(target));
    let extra =
        status.current_phase().filter(|phase| phase.extra).map_or(0, |phase| phase_pods(status.budget, phase).1);
    Limits { ceiling: limits.ceiling.max(status.budget.saturating_add(extra)), ..limits }
}

/// The running phase's split, unless the budget has no room for it.
pub fn phase_split(seen: &Observed, status: &Status, target: &Target) -> Option<(u32, u32)> {
    let (stable, canary) = planned_pods(status, target)?;
    let free = seen.driver().autoscaled_pods(seen, status, target).unwrap_or_default();
    let set = |side, planned| free.iter().find(|(number, _)| Some(*number) == side).map_or(planned, |(_, pods)| *pods);
    let fits = canary > 0 && stable.saturating_add(canary) <= limits(status, target).ceiling;
    fits.then(|| (set(status.stable_number(), stable), set(status.canary_number(), canary)))
}

/// What the cluster should come to.
pub struct Goal {
    /// The pods that each workload has and should have. The one that grows first leads.
    pub sets: Vec<Set>,
    /// The canary's percentage of the requests, while a release runs.
    pub weight: Option<u32>,
}

impl Goal {
    /// The goal that a status implies.
    pub fn of(seen: &Observed, status: &Status, target: &Target) -> Self {
        Self { sets: sets(seen, status, target), weight: planned_traffic(status, target) }
    }
}

fn sets(seen: &Observed, status: &Status, target: &Target) -> Vec<Set> {
    let budget = status.budget;
    let mut goals: Vec<(Owner, u32)> = match (&status.activity, status.stable_number()) {
        (Activity::HandingBack, ..) => vec![(Owner::Target, budget)],
        (Activity::Releasing(release), Some(stable)) => {
            let (stable_pods, canary_pods) = release_goal(seen, status, target);
            let stand_ins = stand_ins(seen, status, target, (stable_pods, canary_pods));
            vec![
                (Owner::Revision(release.canary.revision), canary_pods),
                (Owner::Revision(stable), stable_pods + stand_ins),
            ]
        }
        (_, Some(stable)) => vec![(Owner::Revision(stable), budget)],
        (_, None) => return Vec::new(),
    };
    for other in [Owner::Target].into_iter().chain(seen.revisions.iter().map(|live| Owner::Revision(live.number))) {
        if goals.iter().all(|&(owner, _)| owner != other) {
            goals.push((other, 0));
        }
    }
    let set = |(owner, goal)| Set { owner, goal, pods: seen.driver().pods_of(owner, seen, status, target) };
    goals.into_iter().map(set).collect()
}

fn release_goal(seen: &Observed, status: &Status, target: &Target) -> (u32, u32) {
    let awaits_checks = status.progress().is_some_and(|release| release.awaits.is_some());
    let split = phase_split(seen, status, target).filter(|_| traffic::admits(status) && !awaits_checks);
    let Some((stable, canary)) = split else { return (status.budget, 0) };
    if !is_frozen(status) {
        return (stable, canary);
    }
    let canary = canary.min(status.live_canary(seen).map_or(0, |live| live.pods.replicas));
    (stable.max(status.budget.saturating_sub(canary)), canary)
}

/// More pods for stable while some of its own have dropped out and the floor is not met. They take only room that the canary does not need.
fn stand_ins(seen: &Observed, status: &Status, target: &Target, (stable, canary): (u32, u32)) -> u32 {
    let (limits, number) = (limits(status, target), status.stable_number());

    let is_at_its_size =
        status.live_canary(seen).is_some_and(|live| live.pods.is_whole() && live.pods.replicas == canary);
    if !is_under_floor(seen, status, target) || !is_at_its_size || seen.revisions.len() > 2 {
        return 0;
    }
    let own = dropped_out(seen).filter(|pod| Some(pod.revision) == number).count() as u32;
    own.min(limits.ceiling.saturating_sub(stable.saturating_add(canary)))
}

/// The pods that have been ready and are not.
fn dropped_out(seen: &Observed) -> impl Iterator<Item = &Pod> {
    seen.pods.listed().into_iter().flatten().filter(|pod| pod.was_ready && pod.ready_since.is_none())
}

/// Whether pods have dropped out, and fewer than the floor are available.
pub fn is_under_floor(seen: &Observed, status: &Status, target: &Target) -> bool {
    let available = seen.revisions.iter().map(|live| live.pods.available).fold(0, u32::saturating_add);
    available < limits(status, target).floor && dropped_out(seen).next().is_some()
}

/// The canary's number, if an autoscaler has a part in the release and the canary's pods leave it under its floor.
pub fn failing_canary(seen: &Observed, status: &Status, target: &Target) -> Option<u32> {
    let is_short = status.autoscaling.is_some() && status.is_releasing() && is_under_floor(seen, status, target);
    status.canary_number().filter(|&canary| is_short && dropped_out(seen).any(|pod| pod.revision == canary))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_split_is_in_whole_pods() {
        let cases = [
            (100, 25, (75, 25)),
            (100, 50, (50, 50)),
            (100, 100, (0, 100)),
            (10, 25, (7, 3)),
            (3, 1, (2, 1)),
            (4, 99, (1, 3)),
            (1, 10, (1, 1)),
            (1, 100, (0, 1)),
            (0, 50, (0, 0)),
            (u32::MAX, 99, (42_949_672, 4_252_017_623)),
        ];
        for (budget, percent, want) in cases {
            assert_eq!(split(budget, percent), want, "{percent}% of {budget}");
        }
    }

    #[test]
    fn limits_round_as_kubernetes_does() {
        use Amount::{Percent, Pods};
        let cases = [
            (10, Percent(25), Percent(25), 13, 8),
            (100, Pods(5), Pods(0), 105, 100),
            (3, Pods(0), Percent(25), 3, 2),
            (1, Pods(1), Pods(1), 2, 1),
            (0, Percent(25), Percent(25), 0, 0),
        ];
        for (budget, surge, unavailable, ceiling, floor) in cases {
            assert_eq!(Limits::new(budget, Strategy::Rolling { surge, unavailable }), Limits { ceiling, floor });
        }
    }
}
