//! Simulated versions, and what their metrics read.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand_distr::{Distribution, Poisson};

use super::routes::{self, RARE_PART, binomial};
use haldane_api::{Counts, Gate};
use haldane_base::Time;
use haldane_core::analysis::condition::Outcome;
use haldane_core::analysis::{Answers, CountsByValue, Reply, Request, Slow};

/// The share of the usual requests that tests send to a canary at a weight of 0.
pub const SMOKE_TESTS: f64 = 0.01;

/// How a simulated version treats its requests.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Behaviour {
    /// As healthy as stable
    Good,
    /// Fails far more requests than stable, and stays inside the bound
    Mild,
    /// Fails five times as many requests as the bound allows
    Errors,
    /// Fails every request
    Down,
    /// Has one request in five past the latency bound
    Slow,
    /// Gives no metrics
    Silent,
    /// Its pods never turn ready
    Unready,
    /// One of its pods exits every two minutes, and counts no errors
    Crashes,
    /// Hangs on nine requests in ten, and never counts them
    Hangs,
    /// One of its pods is not scraped
    Unscraped,
    /// One of its pods has twelve times as many slow requests as the bound allows
    SlowPod,
    /// Fails one request in ten on /checkout, which has 3% of them
    BadRoute,
}

/// How one version does on one metric.
#[derive(Clone, Copy)]
pub struct Health {
    pub bad_share: f64,
    pub spot: Option<Spot>,
    /// For a plain query, which counts no bad requests.
    pub is_inside: bool,
}

/// A part of a version's requests that has a bad share of its own.
#[derive(Clone, Copy)]
pub enum Spot {
    FirstPod(f64),
    RareRoute(f64),
}

/// One side of a reading.
pub struct Side<'a> {
    pub is_canary: bool,
    /// None if it gives no metrics.
    pub health: Option<Health>,
    /// Requests a second.
    pub rate: f64,
    /// Names each of its pods, which are numbered from 0.
    pub name_of: &'a dyn Fn(u32) -> String,
    pub pods: u32,
}

/// The share of the requests that a gate allows to be bad.
pub fn allowed_share(gate: &Gate) -> f64 {
    1.0 - gate.good_share().unwrap_or(0.99)
}

impl Behaviour {
    /// None if it gives no metrics.
    pub fn health(self, gate: &Gate) -> Option<Health> {
        let allowed = allowed_share(gate);
        let bad_share = match self {
            Self::Silent => return None,
            Self::Mild if gate.is_share() => 0.6 * allowed,
            Self::Errors if gate.is_share() => (5.0 * allowed).clamp(0.01, 1.0),
            Self::Down if gate.is_share() => 1.0,
            Self::Slow if gate.quantile().is_some() => (2.0 * allowed).clamp(0.2, 1.0),
            _ => allowed / 20.0,
        };
        let spot = match self {
            Self::SlowPod if gate.quantile().is_some() => Some(Spot::FirstPod((12.0 * allowed).min(1.0))),
            Self::BadRoute if gate.is_share() => Some(Spot::RareRoute(0.1)),
            _ => None,
        };
        // What a plain query measures is unknown, so any version that is outside a bound breaches it.
        let is_inside = !matches!(self, Self::Errors | Self::Down | Self::Slow | Self::Unready);
        Some(Health { bad_share, spot, is_inside })
    }

    /// The part of its requests that a version with this many ready pods counts.
    pub fn counted_part(self, ready: u32) -> f64 {
        match self {
            Self::Hangs => 0.1,
            Self::Unscraped => f64::from(ready.saturating_sub(1)) / f64::from(ready.max(1)),
            _ => 1.0,
        }
    }
}

/// The requests of each open window, so that a window that stretches keeps those that it had.
#[derive(Default)]
pub struct Traffic {
    windows: BTreeMap<(String, bool), Tally>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    start: Time,
    end: Time,
    /// Without those of a pod that is aside.
    all: Counts,
    on_rare_route: Counts,
    aside: Counts,
}

impl Side<'_> {
    fn pod(&self, number: u32) -> String {
        (self.name_of)(number)
    }

    /// The bad share of one pod.
    fn of_pod(&self, health: Health, pod: &str) -> f64 {
        match health.spot {
            Some(Spot::FirstPod(share)) if pod == self.pod(0) => share,
            Some(Spot::RareRoute(share)) => health.bad_share + RARE_PART * (share - health.bad_share),
            _ => health.bad_share,
        }
    }
}

fn draw(mean: f64, bad_share: f64, rng: &mut Rng) -> Counts {
    let total = Poisson::new(mean).map_or(0.0, |poisson| poisson.sample(rng));
    Counts { bad: binomial(total, bad_share, rng), total }
}

impl Traffic {
    /// Draws one side's counts for a request's window.
    pub fn read(&mut self, request: &Request, side: &Side, rng: &mut Rng) -> Reply {
        let (Request { gate, window, .. }, Some(health)) = (request, side.health) else {
            return Ok(Answers::default());
        };
        let (is_inside, rate_of_pod) = (health.is_inside, side.rate / f64::from(side.pods.max(1)));
        if request.is_by_pod {
            let mean = rate_of_pod * window.length().as_secs_f64();
            let counts = |pod: String| (pod.clone(), draw(mean, side.of_pod(health, &pod), rng));
            let counts_by_pod = (0..side.pods).map(|number| side.pod(number)).map(counts).collect();
            return Ok(Answers { counts_by_pod, ..Answers::default() });
        }
        if gate.conditions.is_some() {
            let outcome = Some(if is_inside { Outcome::Passes } else { Outcome::Fails });
            return Ok(Answers { outcome, ..Answers::default() });
        }
        let tally = self.windows.entry((gate.name.clone(), side.is_canary)).or_default();
        if tally.start != window.start || tally.end > window.end {
            *tally = Tally { start: window.start, end: window.start, ..Tally::default() };
        }
        let (seconds, aside) =
            ((window.end - tally.end).as_secs_f64(), request.pod_aside.as_ref().filter(|_| side.is_canary));
        let mut rest = side.rate * seconds;
        tally.end = window.end;
        if let Some(pod) = aside {
            tally.aside += draw(rate_of_pod * seconds, side.of_pod(health, pod), rng);
            rest -= rate_of_pod * seconds;
        }
        let (mean, share) = match health.spot {
            Some(Spot::FirstPod(share)) if aside != Some(&side.pod(0)) => (rest.min(rate_of_pod * seconds), share),
            Some(Spot::RareRoute(share)) => (rest * RARE_PART, share),
            _ => (0.0, 0.0),
        };
        let in_spot = draw(mean, share, rng);
        tally.all += in_spot;
        tally.all += draw(rest - mean, health.bad_share, rng);
        tally.on_rare_route += in_spot;

        let (all, edge) = (tally.all, gate.slower_than());
        let value = match gate.quantile() {
            _ if gate.is_share() => all.bad,
            // The slow requests are those past the judge's edge, which say nothing of a higher bound.
            Some(_) if is_inside && edge.is_some() && edge < gate.max => typical(gate, true),
            Some(_) => typical(gate, all.bad <= allowed_share(gate) * all.total),
            None => typical(gate, is_inside),
        };
        let rare = matches!(health.spot, Some(Spot::RareRoute(_))).then_some(tally.on_rare_route);
        Ok(Answers {
            value: Some(value),
            total: gate.counts_requests().then_some(all.total),
            slow: edge.map(|edge| Slow { edge, count: all.bad }),
            counts_by_pod: CountsByValue::from_iter(aside.map(|pod| (pod.clone(), tally.aside))),
            counts_by_route: gate.route_label.as_ref().map(|_| routes::deal(all, rare, rng)).unwrap_or_default(),
            ..Answers::default()
        })
    }
}

/// A value well inside the bound, or well outside it.
fn typical(gate: &Gate, inside: bool) -> f64 {
    let margin = |bound: f64| if bound == 0.0 { 1.0 } else { bound.abs() * 0.6 };
    match (gate.min, gate.max, inside) {
        (Some(min), Some(max), true) => min.midpoint(max),
        (_, Some(max), true) => max - margin(max),
        (_, Some(max), false) => max + margin(max),
        (min, None, true) => {
            min.map_or(0.0, |min| if (0.5..=1.0).contains(&min) { min.midpoint(1.0) } else { min + margin(min) })
        }
        (min, None, false) => min.map_or(0.0, |min| min - margin(min)),
    }
}
