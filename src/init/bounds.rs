//! Picks the bounds from a service's recent past.

use haldane_base::Span;

/// The shares of failures that a bound may allow.
const ALLOWANCES: [f64; 8] = [0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.4];
const USUAL_ALLOWANCE: f64 = 0.01;
/// A bound is at least this many times what the service usually has.
const HEADROOM: f64 = 2.0;
/// A tighter bound on latency would take a cold cache or a busy node for a regression.
const LEAST_P99: f64 = 0.1;
const DEFAULT_P99: f64 = 0.5;
/// A service that is outside a bound for more than this part of the time may be so on a usual day.
const OFTEN: f64 = 0.05;
/// The history that a bound tighter than the usual one needs.
const LONG_ENOUGH: Span = Span::secs(3600);

/// A service's recent past, with a value for each window.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub span: Span,
    /// Requests a second.
    pub rates: Vec<f64>,
    pub failed_shares: Vec<f64>,
    /// In seconds, as are the edges.
    pub p99s: Vec<f64>,
    /// The histogram's finite bucket edges, in order.
    pub edges: Vec<f64>,
}

/// The value that this share of the values are at or below.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len().saturating_sub(1) as f64 * share).round() as usize).copied()
}

/// What nine windows in ten stay under. An outage or a bad canary must not loosen a bound, so it is near the median too.
fn usual_worst(values: &[f64], slack: f64) -> Option<f64> {
    Some(quantile(values, 0.9)?.min(3.0 * quantile(values, 0.5)? + slack))
}

impl History {
    /// The median rate of the windows that had requests, or 0 if none had.
    pub fn usual_rate(&self) -> f64 {
        quantile(&Vec::from_iter(self.rates.iter().copied().filter(|&rate| rate > 0.0)), 0.5).unwrap_or(0.0)
    }

    /// The rate that a tenth of the time is under.
    pub fn quiet_rate(&self) -> f64 {
        quantile(&self.rates, 0.1).unwrap_or(0.0)
    }

    /// The median share of failures.
    pub fn usual_failures(&self) -> f64 {
        quantile(&self.failed_shares, 0.5).unwrap_or(0.0)
    }

    /// The share of failures to allow, or None if the service fails too often for any. A tight one needs the requests to show it.
    pub fn allowed_failures(&self, canarys_requests_in_a_reading: f64) -> Option<f64> {
        let least = HEADROOM * usual_worst(&self.failed_shares, 0.001).unwrap_or(0.0);
        let can_show = |allowed: f64| self.span >= LONG_ENOUGH && canarys_requests_in_a_reading * allowed >= 2.5;
        ALLOWANCES.into_iter().find(|&allowed| allowed >= least && (allowed >= USUAL_ALLOWANCE || can_show(allowed)))
    }

    /// What a person should check of these bounds.
    pub fn doubts(&self, allowed_failures: f64, max_p99: Option<f64>) -> Vec<String> {
        let outside = |what: &str, values: &[f64], bound: f64| {
            let share = values.iter().filter(|&&value| value > bound).count() as f64 / values.len().max(1) as f64;
            (share > OFTEN).then(|| format!(
                "its {what} was outside the bound in {:.0}% of the history. If that was a usual peak and no outage, loosen the bound",
                100.0 * share
            ))
        };
        let is_tight = max_p99.zip(self.usual_p99()).is_some_and(|(max, usual)| max < HEADROOM * usual * (1.0 - 1e-9));
        let doubts = [
            outside("success rate", &self.failed_shares, allowed_failures),
            max_p99.and_then(|max| outside("P99", &self.p99s, max)),
            is_tight.then(|| "the histogram's last bucket leaves little room above its P99, so a good version may fail: add larger buckets".into()),
        ];
        doubts.into_iter().flatten().collect()
    }

    /// The P99 that the service usually stays under.
    pub fn usual_p99(&self) -> Option<f64> {
        usual_worst(&self.p99s, 0.0)
    }

    /// The bucket edge to bound the P99 at, or None if the histogram ends before the service's own P99 does.
    pub fn max_p99(&self) -> Option<f64> {
        let wanted = self.usual_p99().map_or(DEFAULT_P99, |usual| (HEADROOM * usual).max(LEAST_P99));
        let last =
            self.edges.last().copied().filter(|&last| self.usual_p99().is_none_or(|usual| usual < last * (1.0 - 1e-9)));
        self.edges.iter().copied().find(|&edge| edge >= wanted * (1.0 - 1e-9)).or(last)
    }
}
