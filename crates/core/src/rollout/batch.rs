//! The batch loop: the next safe move of any number of pod sets towards their goals.

use super::{Limits, Owner, Pods};
use haldane_api::Batch;

/// One workload's pods, and how many it should have.
#[derive(Clone, Debug)]
pub struct Set {
    pub owner: Owner,
    pub goal: u32,
    pub pods: Pods,
}

/// One scale of one workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Move {
    pub owner: Owner,
    pub from: u32,
    pub to: u32,
}

/// What the loop must allow for in this activity.
#[derive(Clone, Copy, Debug, Default)]
pub struct MoveRules {
    /// The first set is a canary, which gets no more pods until all that it has are available.
    pub strict: bool,
    /// The second set is stable, which grows past its goal by what the others leave the floor short of.
    pub covers: bool,
    /// Pods of the first set have been ready and are not, which its batch does not show once an autoscaler has grown it.
    pub lead_is_failing: bool,
    pub batch: Option<Batch>,
    /// The batch is young. Once it is not, the loop goes on with the pods that did start.
    pub patient: bool,
}

/// Whether every set has its goal, and all the pods of the first are available.
pub fn is_met(sets: &[Set]) -> bool {
    let in_place = |set: &Set| set.pods.current && set.pods.replicas == set.goal && set.pods.existing <= set.goal;
    sets.iter().all(in_place) && sets.first().is_none_or(|lead| lead.pods.is_whole())
}

/// Whether every count has caught up with the last write. One that lags could hide pods that are starting or about to stop.
pub fn are_settled(sets: &[Set]) -> bool {
    sets.iter().all(|set| set.pods.current && set.pods.existing <= set.pods.replicas)
}

/// How many of a set's pods have been available, if none is still starting but those of `batch`.
pub fn started(set: &Set, batch: Option<Batch>) -> u32 {
    batch.filter(|batch| batch.revision == Some(set.owner.stored())).map_or(set.pods.replicas, |batch| batch.from)
}

/// The pods that stable needs for the floor to be met once they are all available.
fn cover(sets: &[Set], limits: Limits) -> u32 {
    let others = sets.iter().take(1).chain(sets.iter().skip(2));
    limits.floor.saturating_sub(total(others.map(|set| set.pods.available.min(set.pods.replicas))))
}

/// The next scale that keeps within `limits`, or None if the loop must wait or is done.
pub fn next_move(sets: &[Set], limits: Limits, rules: MoveRules) -> Option<Move> {
    let (cover, mut sets) = (if rules.covers { cover(sets, limits) } else { 0 }, sets.to_vec());
    if let Some(stable) = sets.get_mut(1) {
        stable.goal = stable.goal.max(cover);
    }
    let to = |set: &Set, to| Move { owner: set.owner, from: set.pods.replicas, to };
    let (lead, others) = sets.split_first()?;
    if others.iter().all(|set| set.goal == 0 && set.pods.is_empty()) && !rules.strict {
        return (lead.pods.replicas != lead.goal).then(|| to(lead, lead.goal));
    }
    if !are_settled(&sets) {
        return None;
    }
    let being_made = |set: &Set| set.pods.existing < set.pods.replicas && set.pods.trouble.is_none() && rules.patient;
    let too_large = || sets.iter().rev().filter(|set| set.pods.replicas > set.goal && !being_made(set));

    let room = limits.ceiling.saturating_sub(total(sets.iter().map(|set| set.pods.replicas)));
    let uncovered = others.first().filter(|stable| stable.pods.replicas < cover);
    if let Some(stable) = uncovered.filter(|_| room > 0) {
        return Some(to(stable, stable.goal.min(stable.pods.replicas.saturating_add(room))));
    }

    // Kubernetes removes unready pods first, so these cost no capacity.
    let serving = |set: &Set| if set.pods.available == 0 { 0 } else { set.pods.ready };
    if let Some(set) = too_large().find(|set| serving(set) < set.pods.replicas) {
        return Some(to(set, serving(set).max(set.goal)));
    }

    let has_dropped_out = rules.lead_is_failing || lead.pods.available < started(lead, rules.batch);
    if let Some(stable) = uncovered.filter(|_| has_dropped_out && serving(lead) < lead.pods.replicas) {
        return Some(to(lead, lead.pods.replicas.saturating_sub(cover - stable.pods.replicas).max(serving(lead))));
    }
    let starting = |set: &Set| rules.strict && set.owner == lead.owner && !set.pods.is_whole();
    if let Some(set) = sets.iter().find(|set| room > 0 && set.pods.replicas < set.goal && !starting(set)) {
        return Some(to(set, set.goal.min(set.pods.replicas.saturating_add(room))));
    }

    // A batch's pods count together, which keeps the steps whole and the writes few.
    let counted = |set: &Set| match rules.batch {
        Some(batch)
            if batch.revision == Some(set.owner.stored())
                && !set.pods.is_whole()
                && (rules.patient || starting(set)) =>
        {
            set.pods.available.min(batch.from)
        }
        _ => set.pods.available.min(set.pods.replicas),
    };
    let spare = total(sets.iter().map(counted)).saturating_sub(limits.floor);
    if let Some(set) = too_large().next().filter(|_| spare > 0) {
        return Some(to(set, set.pods.replicas.saturating_sub(spare).max(set.goal)));
    }

    // A broken stable must not keep its fix out: its dead pods give up their room.
    if rules.strict && !rules.patient && lead.pods.is_whole() && lead.pods.replicas < lead.goal {
        let stable = others.first()?;
        let left = stable.pods.replicas.saturating_sub(lead.goal - lead.pods.replicas).max(serving(stable)).max(cover);
        return (left < stable.pods.replicas).then(|| to(stable, left));
    }
    None
}

fn total(counts: impl Iterator<Item = u32>) -> u32 {
    counts.fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(number: u32, replicas: u32, ready: u32, goal: u32) -> Set {
        Set {
            owner: number.into(),
            goal,
            pods: Pods { replicas, existing: replicas, ready, available: ready, current: true, trouble: None },
        }
    }

    /// Plays the loop with pods that start at once, and gives each set's replicas after each move.
    fn play(mut sets: Vec<Set>, ceiling: u32, floor: u32, strict: bool) -> Vec<Vec<u32>> {
        let rules = MoveRules { strict, covers: strict, batch: None, patient: true, ..MoveRules::default() };
        std::iter::from_fn(|| {
            let step = next_move(&sets, Limits { ceiling, floor }, rules)?;
            let moved = sets.iter_mut().find(|set| set.owner == step.owner)?;
            *moved = set(step.owner.stored(), step.to, step.to, moved.goal);
            Some(sets.iter().map(|set| set.pods.replicas).collect())
        })
        .take(100)
        .collect()
    }

    #[test]
    fn a_quarter_of_a_hundred_takes_five_batches_each_way() {
        let after_batches = |moves: Vec<Vec<u32>>| moves.into_iter().skip(1).step_by(2).collect::<Vec<_>>();
        let forwards = play(vec![set(2, 0, 0, 25), set(1, 100, 100, 75)], 105, 100, true);
        assert_eq!(after_batches(forwards), [[5, 95], [10, 90], [15, 85], [20, 80], [25, 75]]);
        let backwards = play(vec![set(1, 75, 75, 100), set(2, 25, 25, 0)], 105, 100, false);
        assert_eq!(after_batches(backwards), [[80, 20], [85, 15], [90, 10], [95, 5], [100, 0]]);
    }

    #[test]
    fn without_surge_a_pod_leaves_before_one_comes() {
        assert_eq!(play(vec![set(2, 0, 0, 2), set(1, 4, 4, 2)], 4, 3, true), [[0, 3], [1, 3], [1, 2], [2, 2]]);
    }

    #[test]
    fn the_next_move_in_a_tight_spot() {
        let limits = Limits { ceiling: 12, floor: 10 };
        let batch = |revision, from| Some(Batch { revision: Some(revision), from, ..Batch::default() });
        let release =
            |patient| MoveRules { strict: true, covers: true, batch: batch(2, 0), patient, ..MoveRules::default() };
        let rollback =
            |patient| MoveRules { strict: false, covers: false, batch: batch(1, 5), patient, ..MoveRules::default() };
        let settled = MoveRules { batch: None, ..release(true) };
        let stale = Set { pods: Pods { current: false, ..set(2, 2, 2, 5).pods }, ..set(2, 2, 2, 5) };
        let cases = [
            ("a canary's batch is waited for", vec![set(2, 2, 1, 5), set(1, 10, 10, 5)], release(false), None),
            ("stale counts move nothing", vec![stale, set(1, 10, 10, 5)], release(true), None),
            (
                "dead pods go first",
                vec![set(2, 0, 0, 5), set(1, 10, 10, 5), set(3, 2, 1, 0)],
                release(true),
                Some((3, 1)),
            ),
            ("stable's may yet be needed", vec![set(2, 0, 0, 5), set(1, 10, 7, 5)], release(true), Some((2, 2))),
            ("stable covers", vec![set(2, 5, 4, 5), set(1, 5, 5, 5)], settled, Some((1, 6))),
            ("as far as there is room", vec![set(2, 5, 0, 5), set(1, 5, 5, 5)], settled, Some((1, 7))),
            ("and the unready make more", vec![set(2, 5, 0, 5), set(1, 7, 5, 5)], settled, Some((2, 2))),
            ("pods that cover are left to start", vec![set(2, 2, 0, 5), set(1, 10, 5, 5)], settled, None),
            ("a batch that is starting keeps its room", vec![set(2, 5, 0, 5), set(1, 7, 7, 5)], release(true), None),
            ("a young rollback batch is waited for", vec![set(1, 7, 6, 10), set(2, 5, 5, 0)], rollback(true), None),
            (
                "a stuck pod does not stop a rollback",
                vec![set(1, 7, 6, 10), set(2, 5, 5, 0)],
                rollback(false),
                Some((2, 4)),
            ),
            (
                "a broken stable makes room",
                vec![set(3, 0, 0, 1), set(1, 7, 0, 9), set(2, 5, 5, 0)],
                release(false),
                Some((1, 6)),
            ),
        ];
        for (case, sets, rules, want) in cases {
            assert_eq!(next_move(&sets, limits, rules).map(|step| (step.owner.stored(), step.to)), want, "{case}");
        }
    }
}
