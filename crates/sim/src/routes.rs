//! The routes of a simulated service, for `judge.by`.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand_distr::{Binomial, Distribution};

use haldane_api::Counts;
use haldane_core::analysis::CountsByValue;

/// The route that a version can break.
pub const RARE: &str = "/checkout";
/// Its usual part of the requests.
pub const RARE_PART: f64 = 0.03;
/// The other routes, each with its weight.
const OTHERS: [(&str, u32); 11] = [
    ("/", 30),
    ("/search", 20),
    ("/items", 12),
    ("/cart", 9),
    ("/login", 7),
    ("/orders", 5),
    ("/account", 4),
    ("/reviews", 3),
    ("/offers", 3),
    ("/help", 2),
    ("/returns", 2),
];

/// How many of `tries` succeed, each with this chance.
pub fn binomial(tries: f64, chance: f64, rng: &mut Rng) -> f64 {
    Binomial::new(tries as u64, chance.clamp(0.0, 1.0)).map_or(0, |binomial| binomial.sample(rng)) as f64
}

/// Takes each request with this chance, bad and good alike.
pub fn part_of(all: Counts, chance: f64, rng: &mut Rng) -> Counts {
    let bad = binomial(all.bad, chance, rng);
    Counts { bad, total: bad + binomial(all.total - all.bad, chance, rng) }
}

/// Deals a side's requests out to the routes. `rare` is the part of them that the rare route had, if that is known.
pub fn deal(all: Counts, rare: Option<Counts>, rng: &mut Rng) -> CountsByValue {
    let rare = rare.unwrap_or_else(|| part_of(all, RARE_PART, rng));
    let mut routes = CountsByValue::from([(RARE.into(), rare)]);
    let mut left = Counts { bad: all.bad - rare.bad, total: all.total - rare.total };
    let mut weight_left: u32 = OTHERS.iter().map(|(_, weight)| weight).sum();
    for (name, weight) in OTHERS {
        let own = part_of(left, f64::from(weight) / f64::from(weight_left), rng);
        (left, weight_left) = (Counts { bad: left.bad - own.bad, total: left.total - own.total }, weight_left - weight);
        routes.insert(name.into(), own);
    }
    routes
}
