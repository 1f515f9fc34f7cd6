//! Simulated versions, and what their metrics read.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand_distr::{Binomial, Distribution, Poisson};

use haldane_api::Gate;
use haldane_base::Time;
use haldane_core::analysis::condition::Outcome;
use haldane_core::analysis::{Answers, Reply, Slow, Window};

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
}

/// How one version does on one metric.
#[derive(Clone, Copy)]
pub struct Health {
    pub bad_share: f64,
    /// For a plain query, which counts no bad requests.
    pub is_inside: bool,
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
        // What a plain query measures is unknown, so any version that is outside a bound breaches it.
        Some(Health { bad_share, is_inside: !matches!(self, Self::Errors | Self::Down | Self::Slow | Self::Unready) })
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
    total: f64,
    bad: f64,
}

impl Traffic {
    /// Draws one side's counts for a window, at `rate` requests a second.
    pub fn read(
        &mut self,
        gate: &Gate,
        window: Window,
        is_canary: bool,
        health: Option<Health>,
        rate: f64,
        rng: &mut Rng,
    ) -> Reply {
        let Some(Health { bad_share, is_inside }) = health else { return Ok(Answers::default()) };
        if gate.conditions.is_some() {
            let outcome = Some(if is_inside { Outcome::Passes } else { Outcome::Fails });
            return Ok(Answers { outcome, ..Answers::default() });
        }
        let tally = self.windows.entry((gate.name.clone(), is_canary)).or_default();
        if tally.start != window.start || tally.end > window.end {
            *tally = Tally { start: window.start, end: window.start, ..Tally::default() };
        }
        let requests =
            Poisson::new(rate * (window.end - tally.end).as_secs_f64()).map_or(0.0, |poisson| poisson.sample(rng));
        tally.bad += Binomial::new(requests as u64, bad_share).map_or(0, |binomial| binomial.sample(rng)) as f64;
        (tally.total, tally.end) = (tally.total + requests, window.end);

        let edge = gate.judge.and_then(|judge| judge.slower_than);
        let value = match gate.quantile() {
            _ if gate.is_share() => tally.bad,
            // The slow requests are those past the judge's edge, which say nothing of a higher bound.
            Some(_) if is_inside && edge.is_some() && edge < gate.max => typical(gate, true),
            Some(_) => typical(gate, tally.bad <= allowed_share(gate) * tally.total),
            None => typical(gate, is_inside),
        };
        let slow = edge.map(|edge| Slow { edge, count: tally.bad });
        let total = gate.counts_requests().then_some(tally.total);
        Ok(Answers { value: Some(value), total, slow, ..Answers::default() })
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
