//! Replays a gate over the past of a service that was healthy: each phase starts when the last ended.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::runner::Runner;
use haldane_api::{Decision, Ending, Gate, Plan, Verdict};
use haldane_base::{Span, Time};
use haldane_core::analysis::{self, Reading, Request, Subject, Trial, Window};

const MAX_READINGS: i64 = 20_000;
const MAX_ERRORS_IN_A_ROW: u32 = 3;
/// How much worse than the service's worst stretch a suggested bound lets a canary be.
const HEADROOM: f64 = 1.5;

/// What a replay found: how each phase ended, and each metric's readings.
#[derive(Serialize)]
pub struct Report {
    pub phases: Vec<ReplayedPhase>,
    pub metrics: Vec<Series>,
    /// Each time that a retrial kept a phase from rolling back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retrials: Vec<Decision>,
}

/// How and when one replayed phase ended.
#[derive(Serialize)]
pub struct ReplayedPhase {
    pub at: Time,
    pub ending: Ending,
    pub message: String,
}

/// One metric's readings over the whole replay, and the bounds that they suggest.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    pub name: String,
    /// The value at each verdict.
    pub points: Vec<(Time, f64)>,
    pub verdicts: usize,
    pub breaches: usize,
    pub last_message: String,
    /// What its judge had found at the end of each phase, and how often.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub findings: BTreeMap<String, usize>,
    pub suggested_min: Option<f64>,
    pub suggested_max: Option<f64>,
    pub warnings: Vec<String>,
}

impl Report {
    /// How many phases ended this way.
    pub fn count(&self, ending: Ending) -> usize {
        self.phases.iter().filter(|phase| phase.ending == ending).count()
    }
}

/// Why a replay cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--since: that is {0} readings of a metric: keep to {MAX_READINGS}, or lengthen --interval")]
    TooManyReadings(i64),
    /// With the message of the query that failed.
    #[error("{0}")]
    Query(String),
}

/// How many times the most frequent metric would be read in the period.
pub fn count_readings(plan: &Plan, period: Window) -> Result<i64, Error> {
    let readings = plan.gates.iter().map(|gate| period.length().0 / gate.interval.0).max().unwrap_or(0);
    if readings > MAX_READINGS { Err(Error::TooManyReadings(readings)) } else { Ok(readings) }
}

/// Takes the readings. With no stable, a judged metric is compared with the same workload `baseline` earlier, where
/// that has data.
async fn read(runner: &Runner, requests: Vec<Request>, baseline: Span) -> Vec<Reading> {
    let mut readings = runner.read_all(requests).await;
    let alone = |Reading { request, .. }: &&mut Reading| {
        request.gate.judge.is_some() && request.subject.stable.is_none() && !request.is_by_pod
    };
    let judged: Vec<&mut Reading> = readings.iter_mut().filter(alone).collect();
    let earlier = |request: &Request| {
        let window = Window { start: request.window.start - baseline, end: request.window.end - baseline };
        Request { window, ..request.clone() }
    };
    let baselines = runner.read_all(judged.iter().map(|reading| earlier(&reading.request)).collect()).await;
    for (reading, baseline) in judged.into_iter().zip(baselines) {
        reading.stable =
            Some(baseline.canary).filter(|reply| !reply.as_ref().is_ok_and(|answers| answers.total.is_none()));
    }
    readings
}

/// Plays phases back to back over `period`. With no stable, a judge compares with the same workload `baseline` earlier.
pub async fn replay(
    runner: &Runner,
    plan: &Plan,
    subject: &Subject,
    period: Window,
    baseline: Span,
) -> Result<Report, Error> {
    let series = |gate: &Gate| Series { name: gate.name.clone(), ..Series::default() };
    let mut report =
        Report { phases: Vec::new(), metrics: plan.gates.iter().map(series).collect(), retrials: Vec::new() };
    let mut trial = Trial::new(plan, period.start);
    while let Some(now) = Some(trial.wake_at()).filter(|&now| now <= period.end) {
        let readings = read(runner, trial.take_due(subject, now), baseline).await;
        for record in trial.record(&readings, now) {
            let Some(series) = report.metrics.iter_mut().find(|series| series.name == record.metric) else { continue };
            if let (Some(value), Verdict::Pass | Verdict::Breach) = (record.value, record.verdict) {
                series.points.push((record.to, value));
            }
            series.verdicts +=
                usize::from(matches!(record.verdict, Verdict::Pass | Verdict::Breach | Verdict::Inconclusive));
            series.breaches += usize::from(record.verdict == Verdict::Breach);
            series.last_message = record.message;
        }
        report.retrials.extend(trial.news.take().map(|(reason, message)| Decision { at: now, reason, message }));
        if let Some(state) = trial.metrics.iter().find(|state| state.errors >= MAX_ERRORS_IN_A_ROW) {
            return Err(Error::Query(state.message.clone()));
        }
        if let (Some(ending), message) = trial.ending(now) {
            report.phases.push(ReplayedPhase { at: now, ending, message });
            for (series, state) in report.metrics.iter_mut().zip(&trial.metrics) {
                if let Some(judge) = &state.judge {
                    *series.findings.entry(judge.finding.to_string()).or_default() += 1;
                }
            }
            trial = Trial::new(plan, now);
        }
    }
    for (gate, series) in plan.gates.iter().zip(&mut report.metrics) {
        let request = Request { window: period, ..analysis::probe(gate, subject, period.end) };
        let edges = runner.bucket_edges(&request).await.map_err(|error| Error::Query(error.to_string()))?;
        suggest_bounds(gate, series, &edges);
    }
    Ok(report)
}

/// Suggests bounds from the worst value that lasted `breachLimit` verdicts, since a shorter blip rolls nothing back.
fn suggest_bounds(gate: &Gate, series: &mut Series, edges: &[f64]) {
    let values: Vec<f64> = series.points.iter().map(|(_, value)| *value).collect();
    let stretches = || values.windows(gate.breach_limit as usize).map(|stretch| stretch.iter().copied());
    let lowest = stretches().filter_map(|stretch| stretch.reduce(f64::max)).reduce(f64::min);
    let highest = stretches().filter_map(|stretch| stretch.reduce(f64::min)).reduce(f64::max);
    series.suggested_min = gate.min.and(lowest).map(|lowest| match gate.is_share() {
        // A tighter bound than 99.9% needs more requests than most canaries get.
        true => ((1e6 - round_up((1.0 - lowest) * HEADROOM).clamp(0.001, 0.99) * 1e6).round()) / 1e6,
        false => -round_up(-(lowest - lowest.abs() * (1.0 - 1.0 / HEADROOM))),
    });
    series.suggested_max = gate.max.and(highest).map(|highest| {
        let roomy = highest + highest.abs() * (HEADROOM - 1.0);
        edges.iter().copied().find(|&edge| edge >= roomy).or(edges.last().copied()).unwrap_or(round_up(roomy))
    });
    series.warnings.extend(analysis::probe::off_edge(gate, edges));
}

/// Rounds up to two significant digits.
fn round_up(value: f64) -> f64 {
    if !value.is_normal() {
        return 0.0;
    }
    let exponent = value.abs().log10().floor() as i32 - 1;
    format!("{}e{exponent}", (value / 10f64.powi(exponent) - 1e-9).ceil()).parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use haldane_api::{Prometheus, Unit};

    fn advice(gate: &Gate, values: &[f64], edges: &[f64]) -> Series {
        let mut series = Series { points: values.iter().map(|&value| (Time(0), value)).collect(), ..Series::default() };
        suggest_bounds(gate, &mut series, edges);
        series
    }

    #[test]
    fn a_suggestion_ignores_a_blip_and_leaves_room() {
        let plain = Gate { breach_limit: 3, min: Some(1.0), max: Some(2.0), ..Gate::default() };
        let share = Gate {
            max: None,
            prometheus: Some(Prometheus { counter: Some("c".into()), ..Prometheus::default() }),
            ..plain.clone()
        };
        assert_eq!(advice(&share, &[1.0, 0.5, 1.0, 0.99, 0.98, 0.97, 1.0], &[]).suggested_min, Some(0.985));
        assert_eq!(advice(&share, &[1.0; 9], &[]).suggested_min, Some(0.999));
        let both = advice(&plain, &[30.0, 31.0, 900.0, 33.0, 30.0, 30.0, 30.0], &[]);
        assert_eq!((both.suggested_min, both.suggested_max), (Some(20.0), Some(47.0)));
        assert_eq!(advice(&plain, &[30.0, 31.0], &[]).suggested_max, None);
    }

    #[test]
    fn a_latency_bound_is_kept_to_a_buckets_edge() {
        let latency = |max| Gate { breach_limit: 1, max: Some(max), unit: Unit::Seconds, ..Gate::default() };
        let between = advice(&latency(0.5), &[0.09], &[0.1, 0.3, 1.2]);
        assert_eq!(between.suggested_max, Some(0.3));
        assert_eq!(
            between.warnings,
            ["500ms is not a bucket's edge, so a value near it is a guess: use 300ms or 1.2s"]
        );
        assert_eq!(advice(&latency(0.3), &[0.09], &[0.1, 0.3, 1.2]).warnings, [""; 0]);
    }
}
