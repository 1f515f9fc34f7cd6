//! What happens to a whole side of a benchmark's release as time passes: blips, outages and faults that come and go.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand_distr::{Distribution, LogNormal};

use super::scenarios::{Between, Rates, Scenario, Twist};
use super::{COMPARED_PHASES, SHARES};

/// One value from a range.
pub fn draw((least, most): Between, rng: &mut Rng) -> f64 {
    least + (most - least) * rng.random::<f64>()
}

/// Something that adds to the rates for a while. Times are in seconds.
struct Burst {
    during: std::ops::Range<f64>,
    /// For the canary, and for stable.
    adds: [Rates; 2],
}

pub struct Weather {
    scenario: Scenario,
    rng: Rng,
    bursts: Vec<Burst>,
    outage_phase: usize,
    phase: usize,
    phase_start: f64,
    /// How many of the phase's minutes have begun.
    minutes: u32,
    /// Where in its period a fault that repeats stands at the phase's start.
    offset: u32,
    /// Both sides' rates in the present minute, before any burst.
    base: [Rates; 2],
}

impl Weather {
    pub fn new(scenario: Scenario, mut rng: Rng) -> Self {
        let (outage_phase, base) = (rng.random_range(0..SHARES.len()), [scenario.canary, scenario.stable]);
        Self {
            scenario,
            rng,
            bursts: Vec::new(),
            outage_phase,
            phase: 0,
            phase_start: 0.0,
            minutes: 0,
            offset: 0,
            base,
        }
    }

    /// `phase` counts from 0.
    pub fn enter(&mut self, phase: usize, now: f64) {
        (self.phase, self.phase_start, self.minutes, self.offset) = (phase, now, 0, self.rng.random_range(0..30));
        if let (Twist::Outage { size, minutes }, true) = (self.scenario.twist, phase == self.outage_phase) {
            let (start, size) = (now + draw((0.0, 180.0), &mut self.rng), draw(size, &mut self.rng));
            self.bursts
                .push(Burst { during: start..start + 60.0 * draw(minutes, &mut self.rng), adds: [[size; 2]; 2] });
        }
    }

    /// The canary's and stable's rates in the `seconds` from `now`. Time only goes forwards.
    pub fn rates(&mut self, now: f64, seconds: f64) -> [Rates; 2] {
        if now >= self.phase_start + 60.0 * f64::from(self.minutes) {
            self.begin_minute();
        }
        self.begin_bursts(now, seconds / 60.0);
        self.bursts.retain(|burst| burst.during.end > now);
        let add = |rates: [Rates; 2], burst: &Burst| {
            [0, 1].map(|side| [0, 1].map(|metric| rates[side][metric] + burst.adds[side][metric]))
        };
        self.bursts.iter().filter(|burst| burst.during.contains(&now)).fold(self.base, add)
    }

    fn begin_minute(&mut self) {
        let (Scenario { mut canary, mut stable, twist, .. }, rng) = (self.scenario, &mut self.rng);
        match twist {
            Twist::Restless(sigma) => {
                let factor = LogNormal::new(-sigma * sigma / 2.0, sigma).unwrap();
                [canary, stable] = [canary, stable].map(|rates| rates.map(|rate| rate * factor.sample(rng)));
            }
            Twist::Every(period, share) if (self.minutes + self.offset).is_multiple_of(period) => canary[0] = share,
            Twist::OneIn(minutes, share) if rng.random_ratio(1, minutes) => canary[0] = share,
            Twist::UnderLoad(share) if self.phase + 1 >= COMPARED_PHASES => canary[0] = share,
            _ => {}
        }
        (self.base, self.minutes) = ([canary, stable], self.minutes + 1);
    }

    fn begin_bursts(&mut self, now: f64, minutes: f64) {
        let rng = &mut self.rng;
        match self.scenario.twist {
            Twist::Blips { chance_a_minute, size: (least, most), seconds } => {
                for side in 0..2 {
                    if rng.random_bool(chance_a_minute * minutes) {
                        let mut adds = [[0.0; 2]; 2];
                        adds[side] = [least * (most / least).powf(rng.random()); 2];
                        self.bursts.push(Burst { during: now..now + seconds, adds });
                    }
                }
            }
            Twist::RouteBlips { .. } if rng.random_bool(2.0 * 0.05 * minutes) => {
                let mut adds = [[0.0; 2]; 2];
                adds[rng.random_range(0..2)][0] = draw((0.2, 0.6), rng);
                self.bursts.push(Burst { during: now..now + 60.0, adds });
            }
            Twist::SlowScrapes(size) if rng.random_bool(0.05 * minutes) => {
                let (adds, seconds) = ([[draw(size, rng), 0.0]; 2], draw((0.0, 60.0), rng));
                self.bursts.push(Burst { during: now..now + seconds, adds });
            }
            _ => {}
        }
    }
}
