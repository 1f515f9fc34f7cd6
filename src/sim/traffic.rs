//! Simulated versions, and what their metrics read.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand_distr::{Binomial, Distribution, Poisson};

use crate::analysis::{Answers, Reply, Window};
use crate::api::{Gate, Time};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Behaviour {
    /// As healthy as stable
    Good,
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
    pub fn read(
        &mut self,
        gate: &Gate,
        window: Window,
        is_canary: bool,
        behaviour: Behaviour,
        rate: f64,
        rng: &mut Rng,
    ) -> Reply {
        if behaviour == Behaviour::Silent {
            return Ok(Answers::default());
        }
        let quantile = gate.quantile();
        let allowed = 1.0 - quantile.or(gate.min.filter(|_| gate.is_share())).unwrap_or(0.99);
        let bad_share = match behaviour {
            Behaviour::Errors if gate.is_share() => (5.0 * allowed).clamp(0.01, 1.0),
            Behaviour::Down if gate.is_share() => 1.0,
            Behaviour::Slow if quantile.is_some() => (2.0 * allowed).clamp(0.2, 1.0),
            _ => allowed / 20.0,
        };
        let tally = self.windows.entry((gate.name.clone(), is_canary)).or_default();
        if tally.start != window.start || tally.end > window.end {
            *tally = Tally { start: window.start, end: window.start, ..Tally::default() };
        }
        let requests =
            Poisson::new(rate * (window.end - tally.end).as_secs_f64()).map_or(0.0, |poisson| poisson.sample(rng));
        tally.bad += Binomial::new(requests as u64, bad_share).map_or(0, |binomial| binomial.sample(rng)) as f64;
        (tally.total, tally.end) = (tally.total + requests, window.end);

        let value = match quantile {
            _ if gate.is_share() => tally.bad,
            Some(_) => typical(gate, tally.bad <= allowed * tally.total),
            // What a plain query measures is unknown, so any bad version breaches it.
            None => typical(gate, behaviour == Behaviour::Good),
        };
        Ok(Answers { value: Some(value), total: gate.counts_requests().then_some(tally.total), overflow: false })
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
