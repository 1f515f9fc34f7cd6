//! Whether one pod has more of the canary's bad requests than chance would give it.

use crate::analysis::CountsByValue;
use crate::analysis::quantity::show;
use crate::analysis::verdict::chance_of_at_least;
use haldane_api::{Counts, Gate, Unit};
use haldane_base::names;

/// An odd pod's bad share is at least this many times that of its siblings together.
const TIMES_AS_BAD: f64 = 3.0;
/// Among pods that are alike, one is found odd at most this often.
const CHANCE: f64 = 0.05;

/// A pod that does far worse than its siblings.
pub struct Odd<'a> {
    pub name: &'a str,
    own: Counts,
    siblings: Counts,
    chance: f64,
}

impl Odd<'_> {
    /// The words that follow the pod's name.
    pub fn in_words(&self, gate: &Gate) -> String {
        let [own, siblings] = [self.own, self.siblings].map(|counts| show(Unit::Percent, counts.share()));
        let bad = if gate.is_share() { "bad" } else { "slow" };
        format!("had {own} of {:.0} requests {bad} against {siblings} on the canary's other pods", self.own.total)
    }
}

/// The oddest pod, if any is odd. The pod that is `aside` is neither a candidate nor a sibling.
pub fn oddest<'a>(pods: &'a CountsByValue, aside: Option<&str>) -> Option<Odd<'a>> {
    odd_ones(pods, aside).min_by(|one, other| one.chance.total_cmp(&other.chance))
}

/// Whether this pod is odd beside all the others.
pub fn is_odd(pods: &CountsByValue, name: &str) -> bool {
    odd_ones(pods, None).any(|odd| odd.name == name)
}

fn odd_ones<'a>(pods: &'a CountsByValue, left_out: Option<&str>) -> impl Iterator<Item = Odd<'a>> {
    let serving = Vec::from_iter(pods.iter().filter(|(name, own)| Some(name.as_str()) != left_out && own.total > 0.0));
    let (mut all, count) = (Counts::default(), serving.len() as f64);
    serving.iter().for_each(|(_, own)| all += **own);
    // The name goes into later queries, so it must be a pod's.
    serving.into_iter().filter(|(name, _)| names::is_name(name)).filter_map(move |(name, &own)| {
        let siblings = Counts { bad: all.bad - own.bad, total: all.total - own.total };
        let chance = chance_of_at_least(own.bad, all.bad, own.total / all.total);
        let is_odd = count > 1.0 && own.share() >= TIMES_AS_BAD * siblings.share() && count * chance < CHANCE;
        is_odd.then_some(Odd { name, own, siblings, chance })
    })
}
