//! One rule's weighted backends, as the Gateway API and Istio both have them.
//!
//! A split multiplies every weight by 100. That keeps the other backends' shares, and can be undone
//! exactly, in any order, by each Canary that shares the rule.

use serde_json::Value;

use super::{Unsplittable, set};
use haldane_api::Leg;

/// The Gateway API's limit on a weight.
const MAX_WEIGHT: u64 = 1_000_000;

/// What undoing a split left of a rule's weights.
#[derive(Clone, Copy, PartialEq)]
pub enum Joined {
    WasNotSplit,
    AsWritten,
    /// After an edit by hand the weights do not divide by 100, so they keep their proportions as they are.
    StillLarge,
}

/// How a router's backends name the Service.
pub trait Naming {
    /// Which side a backend leads to. `Some(None)` is the user's Service itself, and `None` any other.
    fn read(&self, backend: &Value) -> Option<Option<Leg>>;
    fn write(&self, backend: &mut Value, leg: Option<Leg>);

    /// The first backend that leads to the user's Service and gets any request.
    fn leading<'a>(&self, backends: &'a [Value]) -> Option<&'a Value> {
        backends.iter().find(|backend| self.read(backend) == Some(None) && weight(backend) > 0)
    }

    /// Whether the canary is the only backend, as in a rule for the header and the cookie.
    fn is_canary_alone(&self, backends: &[Value]) -> bool {
        matches!(backends, [only] if self.read(only) == Some(Some(Leg::Canary)))
    }

    fn canary_alone(&self, users: &Value, weight: Option<u32>) -> Vec<Value> {
        let mut backend = users.clone();
        set(&mut backend, "weight", weight);
        self.write(&mut backend, Some(Leg::Canary));
        vec![backend]
    }

    fn split(&self, backends: &mut Vec<Value>, percent: u32, joined: Joined) -> Result<(), Unsplittable> {
        if self.leading(backends).is_none() {
            return Ok(());
        }
        let has_room = backends.iter().all(|backend| weight(backend) <= MAX_WEIGHT / 100);
        let divides = |backend: &Value| self.read(backend).is_none() || weight(backend).is_multiple_of(100);
        // Or each edit by hand would multiply them again.
        let is_large_enough = joined == Joined::StillLarge && (!has_room || backends.iter().all(divides));
        if !has_room && !is_large_enough {
            return Err(Unsplittable::WeightOver(MAX_WEIGHT / 100));
        }
        for backend in std::mem::take(backends) {
            let whole = weight(&backend).saturating_mul(if is_large_enough { 1 } else { 100 });
            let canarys = whole.saturating_mul(percent.min(100).into()) / 100;
            let parts = match self.read(&backend) {
                Some(None) => vec![(Some(Leg::Stable), whole - canarys), (Some(Leg::Canary), canarys)],
                _ => vec![(None, whole)],
            };
            for (leg, share) in parts {
                let part = backends.push_mut(backend.clone());
                set(part, "weight", share);
                if leg.is_some() {
                    self.write(part, leg);
                }
            }
        }
        Ok(())
    }

    /// Undoes a split.
    fn join(&self, backends: &mut Vec<Value>) -> Joined {
        let (mut before, mut was_split) = (None, false);
        for mut backend in std::mem::take(backends) {
            let leg = self.read(&backend).flatten();
            match backends.last_mut() {
                Some(stable) if (before, leg) == (Some(Leg::Stable), Some(Leg::Canary)) => {
                    set(stable, "weight", weight(stable).saturating_add(weight(&backend)));
                }
                _ => {
                    if leg.is_some() {
                        self.write(&mut backend, None);
                    }
                    backends.push(backend);
                }
            }
            (before, was_split) = (leg, was_split || leg.is_some());
        }
        if !was_split {
            return Joined::WasNotSplit;
        }
        if backends.iter().any(|backend| !weight(backend).is_multiple_of(100)) {
            return Joined::StillLarge;
        }
        backends.iter_mut().for_each(|backend| set(backend, "weight", weight(backend) / 100));
        Joined::AsWritten
    }

    /// The canary's part of what the two sides get, where the rule is split.
    fn percent(&self, backends: &[Value]) -> Option<u32> {
        let sum = |leg| -> u128 {
            backends.iter().filter(|backend| self.read(backend) == Some(Some(leg))).map(weight).map(u128::from).sum()
        };
        let (stable, canary) = (sum(Leg::Stable), sum(Leg::Canary));
        (100 * canary).checked_div(stable + canary).filter(|_| !self.is_canary_alone(backends))?.try_into().ok()
    }
}

fn weight(backend: &Value) -> u64 {
    backend["weight"].as_u64().unwrap_or(1)
}

/// Keeps the old order of rules that are otherwise unchanged. Two Canaries that each put a rule in the same place would
/// otherwise take turns at it for ever.
pub fn keep_order(before: Vec<Value>, rules: &mut Vec<Value>) {
    if before.len() == rules.len() && rules.iter().all(|rule| before.contains(rule)) {
        *rules = before;
    }
}

/// Which of `name`, `name-stable` and `name-canary` this is.
pub fn leg_of(text: &str, name: &str) -> Option<Option<Leg>> {
    [None, Some(Leg::Stable), Some(Leg::Canary)].into_iter().find(|leg| text == with_leg(name, *leg))
}

/// `name-stable` or `name-canary`, or `name` itself for no side.
pub fn with_leg(name: &str, leg: Option<Leg>) -> String {
    leg.map_or(name.into(), |leg| format!("{name}-{leg}"))
}
