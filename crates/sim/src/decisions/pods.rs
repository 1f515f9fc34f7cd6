//! The pods of a benchmark's release: each one's age, load and scrapes, and the requests that it has counted.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Poisson};

use super::scenarios::{Rates, Scenario, Twist, USUAL};
use super::weather::{Weather, draw};
use crate::routes::binomial;
use haldane_api::Counts;
use haldane_base::{Span, Time};

pub const BUDGET: usize = 20;
/// Rates are constant within a step, and scrapes fall between steps.
const STEP: Span = Span::secs(5);
const SCRAPE_INTERVAL: Span = Span::secs(15);
const SLOW_SCRAPE_INTERVAL: Span = Span::secs(60);
const MEAN_SECONDS_PINNED: f64 = 600.0;

/// A pod's requests: how many there were, and how many failed or were slow.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub requests: f64,
    pub bad: [f64; 2],
    /// The part of the requests and of the errors that the broken route had, in a scenario that has one.
    pub on_route: Counts,
}

impl Tally {
    /// Adds `other` this many times.
    pub fn add(&mut self, other: &Self, times: f64) {
        self.requests += times * other.requests;
        self.bad = [self.bad[0] + times * other.bad[0], self.bad[1] + times * other.bad[1]];
        self.on_route += Counts { bad: times * other.on_route.bad, total: times * other.on_route.total };
    }

    /// The counts of errors, which are metric 0, or of slow requests.
    pub fn counts(&self, metric: usize) -> Counts {
        Counts { bad: self.bad[metric], total: self.requests }
    }

    /// Whole requests, drawn around these expected ones.
    fn drawn(&self, rng: &mut Rng) -> Self {
        let mut side = |mean: f64, errors: f64| match Poisson::new(mean) {
            Ok(poisson) => {
                let total = poisson.sample(rng);
                Counts { bad: binomial(total, errors / mean, rng), total }
            }
            Err(_) => Counts::default(),
        };
        let on_route = side(self.on_route.total, self.on_route.bad);
        let others = side(self.requests - self.on_route.total, self.bad[0] - self.on_route.bad);
        let requests = on_route.total + others.total;
        let slow = if requests > 0.0 { binomial(requests, self.bad[1] / self.requests, rng) } else { 0.0 };
        Self { requests, bad: [on_route.bad + others.bad, slow], on_route }
    }
}

#[derive(Default)]
pub struct Pod {
    pub name: String,
    pub is_canary: bool,
    pub is_running: bool,
    pub started: Time,
    /// Where in each scrape interval it is scraped.
    scraped_at: Span,
    /// What it has more of than its side, for all its life.
    extra: Rates,
    /// The size and the time constant of its cold start.
    cold_start: Option<(f64, f64)>,
    seconds_to_fill: f64,
    /// The requests that it can expect to have served since its last scrape.
    unscraped: Tally,
    /// Those that have been scraped, and have yet to be drawn.
    undrawn: Tally,
}

/// Both sides' pods, from the start of a release.
pub struct Pods {
    pub all: Vec<Pod>,
    /// The canary's errors and slow requests beyond the usual ones, whether or not they were counted.
    pub harm: f64,
    scenario: Scenario,
    rate: f64,
    rng: Rng,
    weather: Weather,
    now: Time,
    /// The pod that the pinned client talks to.
    pinned: usize,
    /// Which of the new pods a fault of some pods falls on.
    unlucky: u32,
    leaks_from: f64,
    /// Each pod's counters, as the last scrape before each of these times showed them.
    samples: BTreeMap<Time, Vec<Tally>>,
}

impl Pods {
    /// Stable's pods, before the first phase. `rate` is the requests a second of both sides together.
    pub fn new(scenario: Scenario, rate: f64, seed: u64) -> Self {
        let mut rng = Rng::seed_from_u64(seed);
        let weather = Weather::new(scenario, Rng::seed_from_u64(rng.random()));
        let (pinned, unlucky) = (rng.random_range(0..BUDGET), rng.random_range(0..60));
        let leaks_from = match scenario.twist {
            Twist::Leak { from_minutes, .. } => 60.0 * draw(from_minutes, &mut rng),
            _ => f64::INFINITY,
        };
        let (all, samples, now) = (Vec::new(), BTreeMap::new(), Time(0));
        let mut pods = Self { all, harm: 0.0, scenario, rate, rng, weather, now, pinned, unlucky, leaks_from, samples };
        (0..BUDGET).for_each(|_| pods.start(false));
        pods
    }

    /// Replaces stable's pods with new ones, until the canary has this share of them. `phase` counts from 0.
    pub fn enter(&mut self, phase: usize, share: f64, now: Time) {
        self.sample(now);
        self.weather.enter(phase, seconds(now));
        while self.all.len() - BUDGET < (share * BUDGET as f64).round() as usize {
            let oldest = self.all.len() - BUDGET;
            self.all[oldest].is_running = false;
            self.start(true);
        }
    }

    /// What each pod counted between its last scrapes before these two times.
    pub fn between(&mut self, start: Time, end: Time) -> impl Iterator<Item = (&Pod, Tally)> {
        self.sample(start);
        self.sample(end);
        let at = |time| self.samples.range(..=time).next_back().map_or(&[][..], |(_, counters)| counters);
        let (before, after) = (at(start), at(end));
        self.all.iter().zip(after).enumerate().map(move |(index, (pod, &(mut tally)))| {
            before.get(index).into_iter().for_each(|before| tally.add(before, -1.0));
            (pod, tally)
        })
    }

    fn scrape_interval(&self) -> Span {
        if matches!(self.scenario.twist, Twist::SlowScrapes(_)) { SLOW_SCRAPE_INTERVAL } else { SCRAPE_INTERVAL }
    }

    fn start(&mut self, is_canary: bool) {
        let (number, steps) = ((self.all.len() % BUDGET) as u32, self.scrape_interval().0 / STEP.0);
        let name = format!("web-v{}-{number}", 1 + u32::from(is_canary));
        let (rng, started) = (&mut self.rng, self.now);
        let scraped_at = Span(STEP.0 * rng.random_range(0..steps));
        let mut pod = Pod { name, is_canary, is_running: true, started, scraped_at, ..Pod::default() };
        match self.scenario.twist {
            _ if !is_canary => {}
            Twist::ColdStart { size, seconds } => pod.cold_start = Some((draw(size, rng), draw(seconds, rng))),
            Twist::SlowNode(size) if number == self.unlucky % 2 => pod.extra[1] = draw(size, rng),
            Twist::SickPods { one_in, errors } if number % one_in == self.unlucky % one_in => {
                pod.extra[0] = errors - USUAL[0];
            }
            Twist::KeepAlive { minutes, .. } => pod.seconds_to_fill = 60.0 * draw(minutes, rng),
            _ => {}
        }
        self.all.push(pod);
    }

    /// Lets time pass until `at`, and draws the requests that have been scraped by then. The past is left as it is.
    fn sample(&mut self, at: Time) {
        if at <= self.now {
            return;
        }
        while self.now < at {
            self.serve_one_step();
        }
        let mut counters = self.samples.last_key_value().map(|(_, last)| last.clone()).unwrap_or_default();
        counters.resize(self.all.len(), Tally::default());
        for (pod, counter) in self.all.iter_mut().zip(&mut counters).filter(|(pod, _)| pod.undrawn.requests > 0.0) {
            counter.add(&std::mem::take(&mut pod.undrawn).drawn(&mut self.rng), 1.0);
        }
        self.samples.insert(at, counters);
    }

    fn serve_one_step(&mut self) {
        let (now, step, twist) = (self.now, STEP.as_secs_f64(), self.scenario.twist);
        let sides = self.weather.rates(seconds(now), step);
        let age = |pod: &Pod| (now - pod.started).as_secs_f64() + step / 2.0;
        let weight = |pod: &Pod| match twist {
            Twist::KeepAlive { start, .. } => (start + (1.0 - start) * age(pod) / pod.seconds_to_fill).min(1.0),
            _ => 1.0,
        };
        let (pinned_part, pinned_rates) = self.move_pinned_client();
        let weights: f64 = self.all.iter().filter(|pod| pod.is_running).map(weight).sum();
        self.now = now + STEP;
        let scraped_now = Span(self.now.0 % self.scrape_interval().0);
        for (index, pod) in self.all.iter_mut().enumerate().filter(|(_, pod)| pod.is_running) {
            let side = sides[usize::from(!pod.is_canary)];
            let mut rates = [side[0] + pod.extra[0], side[1] + pod.extra[1]];
            let mut requests = self.rate * step * (1.0 - pinned_part) * weight(pod) / weights;
            let mut on_route = Counts::default();
            match twist {
                _ if let Some(part) = twist.route_part() => {
                    let errors = match twist {
                        Twist::OneRoute { errors, .. } if pod.is_canary => errors,
                        Twist::FlakyRoute { errors, .. } => errors,
                        _ => side[0],
                    };
                    on_route = Counts { bad: requests * part * errors.min(1.0), total: requests * part };
                    rates[0] = USUAL[0] + part * (errors.min(1.0) - USUAL[0]);
                }
                _ if !pod.is_canary => {}
                _ if let Some((size, constant)) = pod.cold_start => rates[1] += size * (-age(pod) / constant).exp(),
                Twist::Leak { growth, .. } => rates[1] += growth * (age(pod) - self.leaks_from).max(0.0) / 60.0,
                Twist::Drops { part, .. } => {
                    self.harm += requests * part;
                    requests *= 1.0 - part;
                }
                _ => {}
            }
            let bad = [requests * rates[0].min(1.0), requests * rates[1].min(1.0)];
            pod.unscraped.add(&Tally { requests, bad, on_route }, 1.0);
            if pod.is_canary {
                self.harm += bad[0] + bad[1] - requests * (USUAL[0] + USUAL[1]);
            }
            if index == self.pinned {
                let of_one = Tally { requests: 1.0, bad: pinned_rates, ..Tally::default() };
                pod.unscraped.add(&of_one, self.rate * step * pinned_part);
            }
            if pod.scraped_at == scraped_now {
                pod.undrawn.add(&std::mem::take(&mut pod.unscraped), 1.0);
            }
        }
    }

    /// Gives its part of the requests and its rates, which are 0 where there is no such client.
    fn move_pinned_client(&mut self) -> (f64, Rates) {
        let Twist::PinnedClient { part, rates } = self.scenario.twist else { return Default::default() };
        let mut must_move = self.rng.random_bool(STEP.as_secs_f64() / MEAN_SECONDS_PINNED);
        while must_move || !self.all[self.pinned].is_running {
            (self.pinned, must_move) = (self.rng.random_range(0..self.all.len()), false);
        }
        (part, rates)
    }
}

fn seconds(time: Time) -> f64 {
    (time - Time(0)).as_secs_f64()
}

#[test]
fn a_scrape_shows_each_request_once_and_a_slow_node_shows_on_one_pod() {
    let mut pods = Pods::new(super::scenarios::named("slow node"), 1000.0, 7);
    pods.enter(0, 0.1, Time(0));
    let at = |minutes: i64| Time(0) + Span::secs(60 * minutes);
    let mut all = |start, end| pods.between(at(start), at(end)).map(|(_, tally)| tally.requests).sum::<f64>();
    let (first, second, both) = (all(1, 2), all(2, 11), all(1, 11));
    assert!(first + second == both && (both / 600_000.0 - 1.0).abs() < 0.01, "{first} {second} {both}");
    let slow = pods.between(at(1), at(11)).filter(|(_, tally)| tally.counts(1).share() > 0.02);
    assert_eq!(Vec::from_iter(slow.map(|(pod, _)| pod.is_canary)), [true]);
}
