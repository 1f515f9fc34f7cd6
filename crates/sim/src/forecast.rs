//! What a Canary's gates would make of many releases, at one rate of requests.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use serde::Serialize;

use super::Setting;
use super::course::{Course, Run, Service};
use super::traffic::{Health, Side, Traffic, allowed_share};
use haldane_api::{Ending, Gate};
use haldane_base::{Span, Time};
use haldane_core::analysis::{Census, Reply, Request};

/// For the good releases together. Those with a regression take a few times as many.
const MAX_READINGS: u64 = 5_000_000;
/// A regression counts as caught if no more of its releases than this are promoted.
pub const MISSED: f64 = 0.01;
/// More than a retrial sets a pod aside among, and few enough to draw each one's requests.
const MOST_PODS: f64 = 250.0;
const STEPS_OF_A_DECADE: [f64; 9] = [1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0, 8.0];

/// The shares of stable's requests that fail and that are slow, where the user knows them.
#[derive(Clone, Copy, Default)]
pub struct Usual {
    pub errors: Option<f64>,
    pub slow: Option<f64>,
}

/// How a plan's good releases end, and what each of its metrics can catch.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub runs: u32,
    pub rolled_back: u32,
    pub at_hold_limit: u32,
    /// Of the good releases that were promoted.
    pub median: Option<Span>,
    pub p95: Option<Span>,
    pub metrics: Vec<Reach>,
}

/// How small a regression one metric catches.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reach {
    pub name: String,
    pub is_latency: bool,
    /// Stable's bad share. None for a plain `query`, whose noise is unknown.
    pub usual: Option<f64>,
    pub smallest_caught: Option<f64>,
    /// The median time to stop that one.
    pub caught_after: Option<Span>,
}

impl Usual {
    fn of(self, gate: &Gate) -> Option<f64> {
        let given = if gate.is_share() { self.errors } else { gate.quantile().map(|_| self.slow)? };
        Some(given.unwrap_or((allowed_share(gate) / 5.0 * 1e9).round() / 1e9))
    }
}

struct Releases<'a> {
    setting: &'a Setting,
    course: Course,
    usual: Usual,
    runs: u32,
}

/// The releases that were asked for would take too long to play.
#[derive(Debug, thiserror::Error)]
#[error(
    "--runs: {0} releases would take over {MAX_READINGS} readings in all: ask for fewer, or raise --rate or the interval"
)]
pub struct TooManyReadings(u32);

/// Plays this many releases for each figure of the forecast.
pub fn forecast(setting: &Setting, usual: Usual, runs: u32) -> Result<Forecast, TooManyReadings> {
    let releases = Releases { setting, course: Course::new(&setting.plan, setting.replicas), usual, runs };
    let (mut good, mut readings) = (Vec::new(), 0);
    for run in releases.play(None) {
        readings += run.readings;
        let each = readings / (good.len() as u64 + 1);
        if run.ending.is_none() || each * u64::from(runs) > MAX_READINGS {
            return Err(TooManyReadings(runs));
        }
        good.push(run);
    }
    let count = |ending| good.iter().filter(|run| run.ending == Some(ending)).count() as u32;
    let promoted = || good.iter().filter(|run| run.ending == Some(Ending::Passed)).map(|run| run.took).collect();
    let gates = setting.plan.every_gate().into_iter().filter(|gate| !gate.advisory);
    let mut metrics: Vec<Reach> = Vec::new();
    for gate in gates {
        if metrics.iter().all(|known| known.name != gate.name) {
            // Where good releases are stopped too, stopping a bad one tells nothing.
            metrics.push(releases.reach(gate, 2 * count(Ending::Passed) > runs));
        }
    }
    Ok(Forecast {
        runs,
        rolled_back: count(Ending::Failed),
        at_hold_limit: count(Ending::Undecided),
        median: percentile(promoted(), 0.5),
        p95: percentile(promoted(), 0.95),
        metrics,
    })
}

/// One release's requests, which fail independently of each other and of their pod.
struct AlikePods<'a> {
    releases: &'a Releases<'a>,
    fault: Option<(&'a str, f64)>,
    /// The canary's share of the requests in the present phase.
    share: f64,
    traffic: Traffic,
    rng: &'a mut Rng,
}

impl Service for AlikePods<'_> {
    fn split(&mut self, share: f64, _: Time) -> Option<Census> {
        self.share = share;
        None
    }

    fn read(&mut self, request: &Request, is_canary: bool) -> Reply {
        let (Releases { setting, usual, .. }, gate) = (self.releases, &request.gate);
        let faulty = self.fault.filter(|(name, _)| is_canary && *name == gate.name).map(|(_, bad)| bad);
        let health = Health { bad_share: faulty.or(usual.of(gate)).unwrap_or_default(), spot: None, is_inside: true };
        let (share, workload) = if is_canary { (self.share, "canary") } else { (1.0 - self.share, "stable") };
        let pods = (share * f64::from(setting.replicas)).round().clamp(1.0, MOST_PODS) as u32;
        let name_of = &|number| format!("{workload}-{number}");
        let side = Side { is_canary, health: Some(health), rate: setting.rate * share, name_of, pods };
        self.traffic.read(request, &side, self.rng)
    }
}

impl Releases<'_> {
    /// `fault` is a metric's name, and the canary's bad share of it.
    fn play(&self, fault: Option<(&str, f64)>) -> impl Iterator<Item = Run> {
        let mut rng = Rng::seed_from_u64(self.setting.seed);
        (0..self.runs).map(move |_| {
            let most_readings = (10 * MAX_READINGS / u64::from(self.runs)).min(MAX_READINGS);
            let mut pods = AlikePods { releases: self, fault, share: 0.0, traffic: Traffic::default(), rng: &mut rng };
            self.course.play(most_readings, &mut pods)
        })
    }

    fn reach(&self, gate: &Gate, is_telling: bool) -> Reach {
        let usual = self.usual.of(gate);
        let decades = [1e5, 1e4, 1e3, 1e2, 1e1];
        let shares = decades.into_iter().flat_map(|decade| STEPS_OF_A_DECADE.map(|step| step / decade)).chain([1.0]);
        let mut worse = shares.filter(|&share| is_telling && usual.is_some_and(|usual| share > usual));
        let (smallest_caught, caught_after) =
            worse.find_map(|share| Some((share, self.time_to_catch(&gate.name, share)?))).unzip();
        Reach { name: gate.name.clone(), is_latency: !gate.is_share(), usual, smallest_caught, caught_after }
    }

    fn time_to_catch(&self, metric: &str, share: f64) -> Option<Span> {
        let (mut may_miss, mut times) = ((f64::from(self.runs) * MISSED) as u32, Vec::new());
        for run in self.play(Some((metric, share))) {
            match run.ending {
                Some(Ending::Failed | Ending::Undecided) => times.push(run.took),
                Some(Ending::Passed) | None => may_miss = may_miss.checked_sub(1)?,
            }
        }
        percentile(times, 0.5)
    }
}

fn percentile(mut times: Vec<Span>, rank: f64) -> Option<Span> {
    times.sort();
    times.get((times.len() as f64 * rank) as usize).copied()
}
