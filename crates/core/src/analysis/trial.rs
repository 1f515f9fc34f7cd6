//! One phase's gate on its own, for callers that have no pods to move.

use super::{
    Assessment, Reading, Request, Stage, Subject, assess, carried_over, clear_counters, due, end_warm_up, new_window,
    record, request, retrial, start,
};
use haldane_api::{Ending, MetricStatus, Plan, ReadingRecord};
use haldane_base::Time;

/// The metrics of one phase, and which of their readings are out.
pub struct Trial<'a> {
    plan: &'a Plan,
    stage: Stage,
    /// The end of the phase's `minDuration`.
    stays_until: Time,
    /// Whether each metric's reading has been asked for and not yet recorded.
    asked: Vec<bool>,
    pub metrics: Vec<MetricStatus>,
    /// The pods of both sides, where the caller knows them.
    pub budget: Option<u32>,
    /// What a retrial did at the last [`Self::record`], if anything.
    pub news: Option<retrial::News>,
}

impl<'a> Trial<'a> {
    /// A first phase whose pods are in place at `now`.
    pub fn new(plan: &'a Plan, now: Time) -> Self {
        let stage = Stage {
            phase: 1,
            at_split: true,
            warm_from: Some(now),
            blocking: true,
            policed: true,
            needs_coverage: false,
        };
        Self {
            plan,
            stage,
            stays_until: now,
            asked: vec![false; plan.gates.len()],
            metrics: plan.gates.iter().map(|gate| start(gate, now)).collect(),
            budget: None,
            news: None,
        }
    }

    /// Turns the metrics of a phase that has passed into those of the next, which may have other gates.
    pub fn change_phase(passed: &Plan, next: &Plan, metrics: &mut Vec<MetricStatus>, now: Time) {
        passed.gates.iter().zip(metrics.iter_mut()).for_each(|(gate, state)| clear_counters(gate, state));
        *metrics = next.gates.iter().map(|gate| carried_over(gate, passed, metrics, now)).collect();
    }

    /// Goes on to a phase whose pods are in place at once, with what a release carries from one to the next.
    pub fn enter(&mut self, phase: u32, plan: &'a Plan, now: Time, stays_until: Time) {
        let mut metrics = std::mem::take(&mut self.metrics);
        Self::change_phase(self.plan, plan, &mut metrics, now);
        metrics.iter_mut().for_each(|state| new_window(state, now));
        let stage = Stage { phase, warm_from: Some(now), ..self.stage };
        *self = Self {
            plan,
            stage,
            stays_until,
            asked: vec![false; metrics.len()],
            metrics,
            budget: self.budget,
            news: None,
        };
    }

    /// The readings that have come due. Each is given once, and must then be recorded.
    pub fn take_due(&mut self, subject: &Subject, now: Time) -> Vec<Request> {
        let mut requests = Vec::new();
        self.stage.needs_coverage = subject.census.is_some();
        for ((gate, state), asked) in self.plan.gates.iter().zip(&mut self.metrics).zip(&mut self.asked) {
            end_warm_up(gate, state, &self.stage, now);
            if !*asked && due(gate, state) <= now {
                *asked = true;
                requests.push(request(gate, state, subject, now));
            }
        }
        requests
    }

    /// When [`Self::take_due`] next has something to do, unless a reading comes first.
    pub fn wake_at(&self) -> Time {
        let waiting = self.plan.gates.iter().zip(&self.metrics).zip(&self.asked).filter(|(_, asked)| !**asked);
        let times = waiting.flat_map(|((gate, state), _)| {
            [Some(due(gate, state)), self.stage.warm_at(gate).filter(|_| self.stage.is_warming(gate, state))]
        });
        times.flatten().min().unwrap_or(Time(i64::MAX))
    }

    /// Counts readings that have come back, and gives the records of those that counted.
    pub fn record(&mut self, readings: &[Reading], now: Time) -> Vec<ReadingRecord> {
        let mut records = Vec::new();
        self.stage.blocking = now >= self.stays_until;
        for ((gate, state), asked) in self.plan.gates.iter().zip(&mut self.metrics).zip(&mut self.asked) {
            if let Some(reading) = readings.iter().find(|reading| reading.request.gate.name == gate.name) {
                *asked = false;
                records.extend(record(gate, state, reading, &self.stage, now));
            }
        }
        let pods = retrial::KnownPods { budget: self.budget, ..Default::default() };
        self.news = retrial::retry(self.plan, &mut self.metrics, readings, &pods, now);
        records
    }

    /// How it ended, if it has, and in any case how it stands.
    pub fn ending(&self, now: Time) -> (Option<Ending>, String) {
        match assess(self.plan, &self.metrics, &self.stage, now) {
            Assessment::Open(message) => ((now >= self.stays_until).then_some(Ending::Passed), message),
            Assessment::Failed(_, message) => (Some(Ending::Failed), message),
            Assessment::AtLimit { message, .. } | Assessment::Inconclusive(message) => {
                (Some(Ending::Undecided), message)
            }
            Assessment::Held(_, message) | Assessment::Gathering(_, message) => (None, message),
        }
    }
}
