//! How long a rollback takes at worst, for people.

use super::{Amount, Limits, Strategy, last_gate, phase_pods};
use haldane_api::Plan;
use haldane_base::{Span, counted};

/// How many times pods must start, one after another, to roll back from the phase in which stable has the fewest.
fn rounds(plan: &Plan, budget: u32, strategy: Strategy, surge: Option<Amount>) -> u32 {
    let stables_pods = |phase: &haldane_api::Phase| match phase.keeps_stable && plan.in_place {
        // Only in place is a version promoted as its last gate opens, with stable's last pods still there.
        true => last_gate::pods(plan, budget, Limits::new(budget, strategy).ceiling).0,
        false => phase_pods(budget, *phase).0,
    };
    let missing = budget.saturating_sub(plan.phases.iter().map(stables_pods).min().unwrap_or(budget));
    let Limits { ceiling, floor } = Limits::of_rollback(budget, strategy, surge);
    missing.div_ceil(ceiling.saturating_sub(floor).max(1))
}

/// A sentence on it. `start` is the time that one pod takes to be available, where that is known.
pub fn describe(plan: &Plan, budget: u32, strategy: Strategy, surge: Option<Amount>, start: Option<Span>) -> String {
    let rounds = rounds(plan, budget, strategy, surge);
    let time = start.map(|start| format!(", or about {} at {} each", (start * rounds).rounded(), start.rounded()));
    let cure = match surge {
        _ if rounds > 1 && plan.kind.is_deployment() => {
            ". With `rollbackSurge: 100%` and room for its pods, it would take one"
        }
        Some(_) => ", if the nodes and any quota have room for those pods",
        None => "",
    };
    format!(
        "a rollback from the last phase takes {} of pod starts{}{cure}",
        counted(rounds, "round"),
        time.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use haldane_api::Phase;

    #[test]
    fn each_round_starts_as_many_pods_as_there_are_between_the_floor_and_the_ceiling() {
        use Amount::{Percent, Pods};
        let plan = Plan {
            phases: [50, 100].map(|percent| Phase { percent, keeps_stable: percent == 100, ..Phase::default() }).into(),
            ..Plan::default()
        };
        for (surge, unavailable, own, want) in [
            (2, 0, None, 10),
            (2, 2, None, 5),
            (0, 1, None, 20),
            (2, 0, Some(Pods(7)), 3),
            (0, 1, Some(Percent(100)), 1),
        ] {
            let strategy = Strategy::Rolling { surge: Pods(surge), unavailable: Pods(unavailable) };
            assert_eq!(rounds(&plan, 20, strategy, own), want, "{strategy:?} {own:?}");
        }
    }
}
