//! The sequential judge: is the canary worse than stable?
//!
//! Each verdict's window gives a likelihood ratio, of "three times stable's bad share" against "the
//! same". Suspicion sums its logarithm, and trust that of its inverse. Every limit on a step keeps the
//! ratio's mean at most 1 where it bets wrongly, which is what gives the error rates.

pub mod routes;
#[cfg(test)]
mod tests;
mod words;

use haldane_api::{Counts, Finding, Gate, Judge, JudgeStatus};
use haldane_base::Span;

/// How many times stable's bad share, with the floor, a regression has.
const WORSE: f64 = 3.0;
/// A canary that is no worse reaches this at most once in e^8, or 2,981, verdicts.
const SUSPICION: Score = Score { limit: 8.0, longest_step: 2.0, held_back: 0.1 };
/// A regression reaches this in at most one phase in e^2.3, or 10.
const TRUST: Score = Score { limit: std::f64::consts::LN_10, longest_step: 1.0, held_back: 1.0 / 3.0 };
/// Trust past its limit rides out one bad window, and no more.
const SPARE_TRUST: f64 = 1.5;
/// Traffic is too thin if a canary as good as stable would need more readings than this.
pub const PATIENCE: u32 = 30;
/// With this many times the requests that a pass takes, the judge is not merely short of them.
const AMPLE: f64 = 2.0;

struct Score {
    limit: f64,
    /// So that no blip decides.
    longest_step: f64,
    /// The part of the score that is not staked on a window, so that no blip wipes it out.
    held_back: f64,
}

impl Score {
    fn step(&self, evidence: f64) -> f64 {
        (self.held_back + (1.0 - self.held_back) * evidence.exp()).ln().min(self.longest_step)
    }
}

/// Both sides' requests in one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub canary: Counts,
    pub stable: Counts,
    /// For a histogram, the bucket edge that bad requests are past.
    pub edge: Option<f64>,
}

/// Why the sides of a window cannot be compared.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Skip {
    #[error("there is no stable to compare with")]
    NoStable,
    #[error("stable has too few pods left to compare with")]
    FewStablePods,
    #[error("stable has no requests")]
    IdleStable,
    #[error("the histograms of the two sides share no bucket edge")]
    NoSharedEdge,
}

/// What a verdict's window is worth to the judge.
pub struct Hearing<'a> {
    /// Or why the sides cannot be compared.
    pub sample: Result<Sample, Skip>,
    /// Present with `judge.by`.
    pub routes: Option<routes::Routes<'a>>,
    pub window: Span,
    pub is_breach: bool,
    pub at_split: bool,
}

/// Given how many bad requests both sides had together, the canary's part of them depends only on the
/// ratio of the shares. So stable's true share need not be known, and an outage of both cancels out.
fn evidence(judge: Judge, canary: Counts, stable: Counts) -> f64 {
    let spread = ((WORSE * canary.total + stable.total) / (canary.total + stable.total)).ln();
    canary.bad * WORSE.ln() - (canary.bad + stable.bad + judge.floor * stable.total) * spread
}

/// What a canary just like stable would earn from this many requests.
fn expected_trust(judge: Judge, canary_total: f64, stable: Counts) -> f64 {
    if stable.total <= 0.0 {
        return 0.0;
    }
    let alike = Counts { bad: stable.share() * canary_total, total: canary_total };
    -evidence(judge, alike, stable) * (1.0 - TRUST.held_back)
}

/// How many times as much traffic it would take to decide in time, if this is too little.
pub fn shortfall(gate: &Gate, canary_total: f64, stable: Counts, watched: Span) -> Option<f64> {
    let readings = watched.as_secs_f64() / gate.interval.as_secs_f64();
    let in_time = expected_trust(gate.judge?, canary_total, stable) * f64::from(PATIENCE) / readings;
    (in_time < TRUST.limit).then(|| TRUST.limit / in_time.max(0.0))
}

/// Adds one window's evidence to the judge's status, and updates its finding.
pub fn hear(gate: &Gate, status: &mut JudgeStatus, hearing: &Hearing) {
    let Some(judge) = gate.judge else { return };
    let sample @ Sample { canary, stable, edge } = match hearing.sample {
        Ok(sample) => sample,
        Err(why) => return skip(gate, status, why),
    };
    status.skipped = 0;
    if hearing.at_split {
        if status.watched == Span::ZERO {
            (status.canary, status.stable) = Default::default();
        }
        status.watched = status.watched + hearing.window;
    }
    status.canary += canary;
    status.stable += stable;
    let evidence = evidence(judge, canary, stable);
    status.suspicion = (status.suspicion + SUSPICION.step(evidence)).clamp(0.0, SUSPICION.limit);
    let most = if hearing.is_breach { 0.0 } else { TRUST.longest_step };
    let earned = if hearing.at_split { TRUST.step(-evidence).min(most) } else { 0.0 };
    status.trust = (status.trust + earned).min(TRUST.limit + SPARE_TRUST);
    let shortfall = shortfall(gate, status.canary.total, status.stable, status.watched).filter(|_| hearing.at_split);
    if let Some(routes) = &hearing.routes {
        routes::hear(judge, status, &sample, routes);
    }
    status.finding = match shortfall {
        _ if status.suspicion >= SUSPICION.limit || routes::worse(status).is_some() => Finding::Worse,
        _ if routes::holds(status) => Finding::Weighing,
        _ if status.trust >= TRUST.limit => Finding::Trusted,
        Some(_) => Finding::TooThin,
        None => Finding::Weighing,
    };
    words::describe(gate, status, edge, shortfall);
}

/// A stable that is away for a moment must not open a gate that the judge holds shut.
fn skip(gate: &Gate, status: &mut JudgeStatus, why: Skip) {
    status.skipped = status.skipped.saturating_add(1);
    if allows(status) || status.watched == Span::ZERO || status.skipped >= gate.passes {
        (status.finding, status.message) = (Finding::Skipped, format!("the judge is skipped, since {why}"));
    } else {
        status.message = format!("the judge waits, since {why}");
    }
}

/// The status that a new phase starts with. Only the suspicion stays, since it is the whole release's.
pub fn for_new_phase(status: &JudgeStatus) -> JudgeStatus {
    JudgeStatus { suspicion: status.suspicion, routes: status.routes.clone(), ..without_evidence(status) }
}

/// The status that a retrial starts with.
pub fn without_evidence(status: &JudgeStatus) -> JudgeStatus {
    JudgeStatus { route_count: status.route_count, ..JudgeStatus::default() }
}

/// Whether the judge has any evidence against the canary, or against one of its routes.
pub fn has_suspicion(status: &JudgeStatus) -> bool {
    status.suspicion > 0.0 || routes::suspected(status).is_some()
}

/// Clears the trust when the passes start again. Negative trust stays, as breaches do.
pub fn withdraw_trust(status: &mut JudgeStatus) {
    if status.finding != Finding::Worse {
        *status = JudgeStatus { trust: status.trust.min(0.0), ..for_new_phase(status) };
    }
}

/// Whether the judge lets the canary pass.
pub fn allows(status: &JudgeStatus) -> bool {
    matches!(status.finding, Finding::Trusted | Finding::TooThin | Finding::Skipped)
}

/// Whether the judge holds the canary, and has evidence that it is worse than stable.
pub fn is_suspicious(status: &JudgeStatus) -> bool {
    !allows(status) && (status.suspicion >= SUSPICION.longest_step || routes::holds(status))
}

/// Whether the judge has had the requests to decide, and still does not let the canary pass. A route's hold has
/// a limit of its own.
pub fn is_stuck(gate: &Gate, status: &JudgeStatus) -> bool {
    let had_enough = |judge| expected_trust(judge, status.canary.total, status.stable) >= AMPLE * TRUST.limit;
    !allows(status) && !routes::holds(status) && gate.judge.is_some_and(had_enough)
}

/// How far the judge is on the way to a rollback, and to a pass, each from 0 to 1.
pub fn progress(status: &JudgeStatus) -> [f64; 2] {
    let of_route = status.routes.first().map_or(0.0, |route| route.suspicion / routes::limit(status));
    [(status.suspicion / SUSPICION.limit).max(of_route), status.trust / TRUST.limit].map(|part| part.clamp(0.0, 1.0))
}
