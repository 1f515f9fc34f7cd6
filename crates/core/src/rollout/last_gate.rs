//! The split at which an implied last phase is gated. Stable keeps a few pods there, so that a shared outage
//! is still seen as one, and a canary that dies leaves some that serve.

use super::goal::{phase_pods, phase_traffic};
use haldane_api::{Phase, Plan};

/// Stable keeps one pod in this many. A smaller budget has no pod to spare, so the surge pays for it.
const ONE_IN: u32 = 10;

fn phase_before(plan: &Plan) -> Phase {
    plan.phases.iter().rev().nth(1).copied().unwrap_or_default()
}

/// Stable's pods and the canary's. The canary keeps those of the phase before, as far as `ceiling` allows.
pub fn pods(plan: &Plan, budget: u32, ceiling: u32) -> (u32, u32) {
    if budget == 0 || ceiling < 2 {
        return (0, budget);
    }
    let canary_before = phase_pods(budget, phase_before(plan)).1.min(budget);
    // Kubernetes would call a full set of new pods complete as soon as stable's last pod is evicted.
    let ceiling = if plan.in_place { ceiling.min(budget.max(canary_before.saturating_add(1)).max(2)) } else { ceiling };
    let stable = (budget / ONE_IN).min(ceiling.saturating_sub(canary_before)).max(1);
    let stable = if phase_before(plan).extra { stable } else { stable.min((budget - canary_before).max(1)) };
    let wanted = if budget < ONE_IN { budget } else { canary_before.max(budget - stable) };
    (stable, wanted.min(ceiling - stable))
}

/// The canary's share of the requests, where a router splits them. Stable's pods get no more than their usual load.
pub fn traffic(plan: &Plan, budget: u32, ceiling: u32) -> u32 {
    let stables = 100 * u64::from(pods(plan, budget, ceiling).0) / u64::from(budget.max(2));
    (100 - stables as u32).max(phase_traffic(budget, phase_before(plan)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stable_keeps_a_tenth_and_neither_the_canarys_pods_nor_its_traffic_fall() {
        let percent = |percent| Phase { percent, ..Phase::default() };
        let blue_green = Phase { extra: true, traffic: Some(0), ..percent(100) };
        let cases = [
            (percent(50), 100, 105, (10, 90), 90),
            (percent(50), 25, 25, (2, 23), 92),
            (percent(50), 10, 12, (1, 9), 90),
            (percent(50), 4, 5, (1, 4), 75),
            (percent(50), 4, 4, (1, 3), 75),
            (percent(50), 2, 2, (1, 1), 50),
            (percent(50), 1, 2, (1, 1), 50),
            (percent(50), 0, 1, (0, 0), 100),
            (percent(97), 100, 105, (3, 97), 97),
            (Phase { traffic: Some(100), ..percent(50) }, 20, 22, (2, 18), 100),
            (blue_green, 100, 105, (5, 100), 95),
            (blue_green, 100, 100, (1, 99), 99),
            (blue_green, 1, 1, (0, 1), 100),
        ];
        for (before, budget, ceiling, want_pods, want_traffic) in cases {
            let plan = Plan { phases: vec![before, percent(100)], ..Plan::default() };
            let found = (pods(&plan, budget, ceiling), traffic(&plan, budget, ceiling));
            assert_eq!(found, (want_pods, want_traffic), "{before} of {budget}, at most {ceiling}");
        }
    }

    #[test]
    fn in_place_the_canary_gets_no_full_set_and_keeps_one_that_it_has() {
        let half = Phase { percent: 50, ..Phase::default() };
        let blue_green = Phase { percent: 100, extra: true, traffic: Some(100), ..Phase::default() };
        for (before, budget, ceiling, want) in
            [(half, 4, 5, (1, 3)), (half, 20, 22, (2, 18)), (half, 1, 2, (1, 1)), (blue_green, 2, 3, (1, 2))]
        {
            let plan = Plan { phases: vec![before, Phase::default()], in_place: true, ..Plan::default() };
            assert_eq!(pods(&plan, budget, ceiling), want, "{before} of {budget}");
        }
    }
}
