//! The benchmark's releases, and the requests that each one gets.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Binomial, Distribution, LogNormal, Poisson};

use haldane_api::Counts;
use haldane_base::Span;

pub const LOOK: Span = Span::secs(30);
/// The canary's share of the requests in each phase. Only haldane gates the last.
pub const SHARES: [f64; 4] = [0.1, 0.25, 0.5, 0.9];
pub const COMPARED_PHASES: usize = 3;

/// The shares of errors and of slow requests.
type Rates = [f64; 2];
const USUAL: Rates = [0.002, 0.004];

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub is_good: bool,
    canary: Rates,
    stable: Rates,
    twist: Twist,
}

#[derive(Clone, Copy)]
enum Twist {
    None,
    /// Each side has this chance of one in each look, of a size between the two.
    Blips(f64, f64, f64),
    /// It adds this much to both sides, for between so many looks.
    Outage(f64, usize, usize),
    /// The canary has these errors on every so many looks.
    Every(usize, f64),
    /// The same, but by chance.
    OneIn(u32, f64),
    /// The canary has these errors from the 50% phase on.
    UnderLoad(f64),
    /// Each side's rates are multiplied, in each look, by a log-normal factor with this sigma.
    Restless(f64),
}

const fn good(name: &'static str, canary: Rates, stable: Rates, twist: Twist) -> Scenario {
    Scenario { name, is_good: true, canary, stable, twist }
}

const fn bad(name: &'static str, canary: Rates, stable: Rates, twist: Twist) -> Scenario {
    Scenario { name, is_good: false, canary, stable, twist }
}

const fn errors(share: f64) -> Rates {
    [share, USUAL[1]]
}

const BLIPS: Twist = Twist::Blips(0.05, 0.02, 0.2);

/// Those that the targets are set for.
pub const MAIN: [Scenario; 13] = [
    good("clean", USUAL, USUAL, Twist::None),
    good("spotless", [0.0; 2], [0.0; 2], Twist::None),
    good("blips", USUAL, USUAL, BLIPS),
    good("outage", USUAL, USUAL, Twist::Outage(0.2, 3, 4)),
    good("near-slo", errors(0.008), errors(0.008), Twist::None),
    good("hotfix", USUAL, errors(0.1), Twist::None),
    bad("mild", errors(0.008), USUAL, Twist::None),
    bad("moderate", errors(0.03), USUAL, Twist::None),
    bad("catastrophic", errors(0.5), USUAL, Twist::None),
    bad("flapping", USUAL, USUAL, Twist::Every(2, 0.05)),
    bad("p99", [USUAL[0], 0.025], USUAL, Twist::None),
    bad("load-only", USUAL, USUAL, Twist::UnderLoad(0.03)),
    bad("masked", errors(0.2), errors(0.02), Twist::None),
];

pub const HARDER: [Scenario; 13] = [
    good("many blips", USUAL, USUAL, Twist::Blips(0.1, 0.02, 0.2)),
    good("large blips", USUAL, USUAL, Twist::Blips(0.05, 0.3, 0.6)),
    good("long outage", USUAL, USUAL, Twist::Outage(0.04, 8, 12)),
    good("restless", USUAL, USUAL, Twist::Restless(0.5)),
    good("unlucky pods", [0.003, 0.006], USUAL, Twist::None),
    bad("small", errors(0.004), errors(0.0005), Twist::None),
    bad("1 in 3", USUAL, USUAL, Twist::Every(3, 0.1)),
    bad("1 in 5", USUAL, USUAL, Twist::Every(5, 0.1)),
    bad("1 in 5, by chance", USUAL, USUAL, Twist::OneIn(5, 0.1)),
    bad("mild, with blips", errors(0.008), USUAL, BLIPS),
    bad("mildly slow", [USUAL[0], 0.008], [USUAL[0], 0.002], Twist::None),
    bad("masked p99", [USUAL[0], 0.2], [USUAL[0], 0.02], Twist::None),
    bad("double", errors(0.004), USUAL, Twist::None),
];

/// One look's counts, of errors and of slow requests.
#[derive(Clone, Copy, Default)]
pub struct Look {
    pub canary: [Counts; 2],
    pub stable: [Counts; 2],
}

impl std::ops::AddAssign for Look {
    fn add_assign(&mut self, more: Self) {
        let ours = self.canary.iter_mut().chain(&mut self.stable);
        ours.zip(more.canary.into_iter().chain(more.stable)).for_each(|(sum, counts)| *sum += counts);
    }
}

/// One release. A look is drawn when it is first asked for, so that every rule sees the same.
pub struct Draws {
    scenario: Scenario,
    rate: f64,
    outage: (usize, std::ops::Range<usize>),
    /// Each has a generator of its own, so its looks do not depend on how long the one before it lasted.
    phases: [Drawn; 4],
}

struct Drawn {
    rng: Rng,
    offset: usize,
    looks: Vec<Look>,
}

impl Draws {
    pub fn new(scenario: Scenario, rate: f64, rng: &mut Rng) -> Self {
        let (shortest, longest) = if let Twist::Outage(_, from, to) = scenario.twist { (from, to) } else { (0, 0) };
        let start = rng.random_range(0..3);
        let outage = (rng.random_range(0..COMPARED_PHASES), start..start + rng.random_range(shortest..=longest));
        let drawn =
            |_| Drawn { rng: Rng::seed_from_u64(rng.random()), offset: rng.random_range(0..30), looks: Vec::new() };
        Self { scenario, rate, outage, phases: SHARES.map(drawn) }
    }

    pub fn look(&mut self, phase: usize, index: usize) -> Look {
        while self.phases[phase].looks.len() <= index {
            let (canary, stable) = self.rates(phase);
            let Drawn { rng, looks, .. } = &mut self.phases[phase];
            let requests = self.rate * LOOK.as_secs_f64();
            let canary = count(requests * SHARES[phase], canary, rng);
            looks.push(Look { canary, stable: count(requests * (1.0 - SHARES[phase]), stable, rng) });
        }
        self.phases[phase].looks[index]
    }

    /// Those of the phase's next look.
    fn rates(&mut self, phase: usize) -> (Rates, Rates) {
        let Scenario { mut canary, mut stable, twist, .. } = self.scenario;
        let Drawn { rng, offset, looks } = &mut self.phases[phase];
        let mut on_each_side =
            |change: &mut dyn FnMut(Rates) -> Rates| (canary, stable) = (change(canary), change(stable));
        match twist {
            Twist::Blips(chance, least, most) => on_each_side(&mut |rates| {
                let size = if rng.random_bool(chance) { least * (most / least).powf(rng.random()) } else { 0.0 };
                rates.map(|rate| rate + size)
            }),
            Twist::Outage(size, ..) if self.outage.0 == phase && self.outage.1.contains(&looks.len()) => {
                on_each_side(&mut |rates| rates.map(|rate| rate + size));
            }
            Twist::Restless(sigma) => {
                let factor = LogNormal::new(-sigma * sigma / 2.0, sigma).unwrap();
                on_each_side(&mut |rates| rates.map(|rate| rate * factor.sample(rng)));
            }
            Twist::Every(period, share) if (looks.len() + *offset).is_multiple_of(period) => canary[0] = share,
            Twist::OneIn(looks, share) if rng.random_ratio(1, looks) => canary[0] = share,
            Twist::UnderLoad(share) if phase + 1 >= COMPARED_PHASES => canary[0] = share,
            _ => {}
        }
        (canary, stable)
    }
}

/// Each count is off by up to 5%, as those of `increase()` are.
fn count(mean: f64, rates: Rates, rng: &mut Rng) -> [Counts; 2] {
    let requests = Poisson::new(mean).map_or(0.0, |poisson| poisson.sample(rng));
    rates.map(|rate| {
        let bad = Binomial::new(requests as u64, rate).unwrap().sample(rng) as f64;
        let [bad, total] = [bad, requests].map(|count| count * rng.random_range(0.95..1.05));
        Counts { bad: bad.min(total), total }
    })
}
