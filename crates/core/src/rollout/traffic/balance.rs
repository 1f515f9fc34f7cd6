//! Phases that give a side far more of the requests than of the pods.

use crate::rollout::{Activity, Draft, goal, report};
use haldane_api::{Plan, Reason};

const CONDITION: &str = "TrafficBalanced";
/// Up to this many times a pod's usual load goes unremarked.
const MOST_LOAD: f64 = 2.0;

/// Each with its place in `spec.phases`. Only a `traffic` that was written can cause one.
pub fn overloads(plan: &Plan, budget: u32) -> Vec<(usize, String)> {
    let overload = |(index, phase): (usize, &haldane_api::Phase)| {
        let (share, (stable, canary)) = (phase.traffic?, goal::phase_pods(budget, *phase));
        let sides =
            [("the canary", share, canary, "lower"), ("stable", 100_u32.saturating_sub(share), stable, "raise")];
        sides.into_iter().find_map(|(side, share, pods, cure)| {
            let load = f64::from(share) / 100.0 * f64::from(budget) / f64::from(pods);
            let words = format!(
                "{side} gets {share}% of the requests on {pods} of {budget} pods, which is {load:.1} times a pod's usual load: {cure} the traffic, or give it more pods"
            );
            (pods > 0 && load > MOST_LOAD).then_some((index, words))
        })
    };
    plan.phases.iter().enumerate().filter_map(overload).collect()
}

/// The condition is there only while it is false.
pub fn warn(draft: &mut Draft) {
    let Ok(plan) = &draft.seen.plan else { return };
    let is_adopted = draft.status.activity != Activity::Unadopted;
    let first = overloads(plan, draft.status.budget).into_iter().next().filter(|_| is_adopted);
    let message = first.map(|(index, why)| format!("spec.phases[{index}].traffic: {why}"));
    report::flag(draft, CONDITION, Reason::UnevenTraffic, message);
}

#[cfg(test)]
mod tests {
    use super::*;
    use haldane_api::Phase;

    #[test]
    fn only_a_side_at_over_twice_its_usual_load_is_named() {
        let cases = [
            (50, 10, false, ""),
            (10, 20, false, ""),
            (10, 50, false, "the canary gets 50% of the requests on 1 of 10 pods, which is 5.0 times"),
            (80, 0, false, "stable gets 100% of the requests on 2 of 10 pods, which is 5.0 times"),
            (100, 0, true, ""),
            (100, 100, false, ""),
        ];
        for (percent, traffic, extra, want) in cases {
            let phases = vec![Phase { percent, traffic: Some(traffic), extra, ..Phase::default() }];
            let found: String =
                overloads(&Plan { phases, ..Plan::default() }, 10).into_iter().map(|(_, why)| why).collect();
            assert!(found.starts_with(want) && found.is_empty() == want.is_empty(), "{percent} {traffic}: {found}");
        }
    }
}
