//! One phase's gate on workloads that already run, with no cluster.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::{Runner, looks};
use crate::clock;
use haldane_api::{Ending, MetricStatus, Plan, ReadingRecord};
use haldane_base::Time;
use haldane_core::analysis::retrial::News;
use haldane_core::analysis::{self, Subject, Trial};
use haldane_providers::ProviderError;

/// How a gate stands after a look.
pub struct Progress<'a> {
    pub ending: Option<Ending>,
    pub message: &'a str,
    pub metrics: &'a [MetricStatus],
    pub readings: Vec<ReadingRecord>,
    /// What a retrial did about them, if anything.
    pub news: Option<&'a News>,
}

/// Why a plan cannot be run on these workloads. A metric's name comes first.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no metric that could fail: add one that is not advisory")]
    AllAdvisory,
    #[error("the check {0} is a Job, which only a Canary's release runs: give files that have no checks")]
    HasCheck(String),
    #[error("{0}: {1}")]
    Unreadable(String, ProviderError),
    #[error("{0}: give each side a value of its own")]
    SidesAlike(String),
    #[error("{0}: {1} would compare the canary with itself: name another stable")]
    OneSide(String, &'static str),
}

/// Refuses now what would fail at every reading, or could never fail.
pub async fn check(runner: &Runner, plan: &Plan, subject: &Subject) -> Result<(), Error> {
    if let Some(check) = plan.checks.iter().find(|check| check.can_reject()) {
        return Err(Error::HasCheck(check.name.clone()));
    }
    if plan.gates.iter().all(|gate| gate.advisory) {
        return Err(Error::AllAdvisory);
    }
    for gate in &plan.gates {
        let request = analysis::request(gate, &MetricStatus::default(), subject, Time::default());
        let (caller, unreadable) = (runner.caller(&request), |error| Error::Unreadable(gate.name.clone(), error));
        let stable = request.canary_queries().and(request.stable_queries().transpose());
        let stable = stable.map_err(|fault| unreadable(fault.into()))?;
        caller.client().map_err(unreadable)?.check(caller).await.map_err(unreadable)?;
        if let Some(alike) = analysis::sides_look_alike(gate, subject).filter(|_| !gate.advisory) {
            return Err(Error::SidesAlike(alike));
        }
        if let Some(comparison) = gate.comparison().filter(|_| subject.stable.is_some() && stable.is_none()) {
            return Err(Error::OneSide(gate.name.clone(), comparison));
        }
    }
    Ok(())
}

/// A warning for each comparison that is skipped for lack of a stable, and each label that only another tool sets.
/// `stable` is what the caller calls the option that gives one.
pub fn warnings(plan: &Plan, subject: &Subject, stable: &str) -> impl Iterator<Item = String> {
    let is_argos = subject.canary.labels.get("rollouts-pod-template-hash").is_some();
    plan.gates.iter().flat_map(move |gate| {
        let skipped = gate.comparison().filter(|_| subject.stable.is_none());
        let skipped = skipped.map(|what| format!("{what} is skipped without {stable}"));
        let all = skipped.into_iter().chain(gate.source().and_then(analysis::foreign_label).filter(|_| !is_argos));
        all.map(|words| format!("{}: {words}", gate.name))
    })
}

/// Takes readings until the gate ends, and gives `on_look` its progress. The first windows begin at `start`.
pub async fn run(
    runner: &Runner,
    plan: &Plan,
    subject: &Subject,
    start: Time,
    mut on_look: impl FnMut(Progress),
) -> Ending {
    let (mut trial, mut in_flight) = (Trial::new(plan, start), FuturesUnordered::new());
    loop {
        in_flight.extend(looks(trial.take_due(subject, clock::now())).into_iter().map(|look| runner.read_all(look)));
        let readings = tokio::select! {
            Some(readings) = in_flight.next() => readings,
            () = tokio::time::sleep((trial.wake_at() - clock::now()).into()) => continue,
        };
        let now = clock::now();
        let readings = trial.record(&readings, now);
        let (ending, message) = trial.ending(now);
        on_look(Progress { ending, message: &message, metrics: &trial.metrics, readings, news: trial.news.as_ref() });
        if let Some(ending) = ending {
            return ending;
        }
    }
}
