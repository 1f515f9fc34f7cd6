//! A release's gates, phase after phase, with pods that move at once. It is for what takes thousands of releases to know.

use std::sync::Arc;

use super::traffic::SMOKE_TESTS;
use haldane_api::{Ending, Phase, Plan};
use haldane_base::{Span, Time};
use haldane_core::analysis::{Census, Reading, Reply, Request, Subject, Trial, Workload};
use haldane_core::rollout;

/// A plan's phases, each with the canary's share of the requests, to play with no cluster.
pub struct Course {
    phases: Vec<PlannedPhase>,
    budget: u32,
}

struct PlannedPhase {
    plan: Arc<Plan>,
    share: f64,
    min_duration: Span,
    keeps_stable: bool,
}

/// The requests of one played release.
pub trait Service {
    /// Gives the canary this share of the requests from `now` on. Returns the pods, if it has any to show.
    fn split(&mut self, share: f64, now: Time) -> Option<Census>;

    /// Answers a request for one side.
    fn read(&mut self, request: &Request, is_canary: bool) -> Reply;
}

/// How one played release ended.
#[derive(Debug)]
pub struct Run {
    /// None if it was still running at the limit of readings.
    pub ending: Option<Ending>,
    pub took: Span,
    pub readings: u64,
}

impl Course {
    /// The course of this plan at this budget.
    pub fn new(plan: &Arc<Plan>, budget: u32) -> Self {
        let planned = |(number, phase): (u32, &Phase)| PlannedPhase {
            plan: plan.in_phase(number),
            share: rollout::canary_share(plan, budget, *phase).max(if phase.traffic == Some(0) {
                SMOKE_TESTS
            } else {
                0.0
            }),
            min_duration: phase.min_duration,
            keeps_stable: phase.keeps_stable,
        };
        Self { phases: (1..).zip(&plan.phases).map(planned).collect(), budget }
    }

    /// Plays one release, until it ends or has taken `most_readings`.
    pub fn play(&self, most_readings: u64, service: &mut impl Service) -> Run {
        let (none, mut now) = (Plan::default(), Time(0));
        let mut trial = Trial::new(&none, now);
        trial.budget = Some(self.budget);
        let mut run = Run { ending: Some(Ending::Passed), took: Span::ZERO, readings: 0 };
        for (number, planned) in (1..).zip(&self.phases) {
            let subject = Subject {
                stable: (planned.share < 1.0).then(Workload::default),
                stable_only_excuses: planned.keeps_stable,
                census: service.split(planned.share, now).map(Arc::new),
                ..Subject::default()
            };
            let stays_until = now + planned.min_duration;
            trial.enter(number, &planned.plan, now, stays_until);
            run.ending = trial.ending(now).0;
            while run.ending.is_none() && run.readings < most_readings {
                now = if now < stays_until { trial.wake_at().min(stays_until) } else { trial.wake_at() };
                let take = |request: Request| {
                    let canary = service.read(&request, true);
                    let stable = subject.stable.as_ref().map(|_| service.read(&request, false));
                    Reading { canary, stable, request }
                };
                let readings: Vec<Reading> = trial.take_due(&subject, now).into_iter().map(take).collect();
                trial.record(&readings, now);
                (run.ending, run.readings) = (trial.ending(now).0, run.readings + readings.len() as u64);
            }
            run.took = now - Time(0);
            if run.ending != Some(Ending::Passed) {
                break;
            }
        }
        run
    }
}
