//! One phase's gate on workloads that already run, with no cluster.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::{Runner, looks, worded};
use crate::analysis::{self, Subject, Trial};
use crate::api::{Ending, MetricStatus, Plan, ReadingRecord};
use crate::base::Time;

/// How a gate stands after a look.
pub struct Progress<'a> {
    pub ending: Option<Ending>,
    pub message: &'a str,
    pub metrics: &'a [MetricStatus],
    pub readings: Vec<ReadingRecord>,
}

/// Refuses now what would fail at every reading, or could never fail.
pub async fn check(runner: &Runner, plan: &Plan, subject: &Subject) -> Result<(), String> {
    if plan.gates.iter().all(|gate| gate.advisory) {
        return Err("there is no metric that could fail: add one that is not advisory".into());
    }
    for gate in &plan.gates {
        let request = analysis::request(gate, &MetricStatus::default(), subject, Time::default());
        let named = |cure: String| format!("{}: {cure}", gate.name);
        request.canary_queries().and(request.stable_queries().transpose()).map_err(worded).map_err(named)?;
        runner.check_credentials(&request).await.map_err(named)?;
        if let Some(alike) = analysis::sides_look_alike(gate, subject).filter(|_| !gate.advisory) {
            return Err(format!("{alike}: give each side a value of its own"));
        }
        let is_one_side = subject.stable.is_some() && request.stable_queries().is_none();
        if let Some(comparison) = gate.comparison().filter(|_| is_one_side) {
            return Err(named(format!("{comparison} would compare the canary with itself: name another stable")));
        }
    }
    Ok(())
}

/// Of each comparison that is skipped because `stable`, as the caller spells it, was not given, and each label of another tool's.
pub fn warnings(plan: &Plan, subject: &Subject, stable: &str) -> impl Iterator<Item = String> {
    plan.gates.iter().flat_map(move |gate| {
        let skipped = gate
            .comparison()
            .filter(|_| subject.stable.is_none())
            .map(|what| format!("{what} is skipped without {stable}"));
        skipped
            .into_iter()
            .chain(gate.source().and_then(analysis::foreign_label))
            .map(|words| format!("{}: {words}", gate.name))
    })
}

/// Its first windows begin at `start`.
pub async fn run(
    runner: &Runner,
    plan: &Plan,
    subject: &Subject,
    start: Time,
    mut on_look: impl FnMut(Progress),
) -> Ending {
    let (mut trial, mut in_flight) = (Trial::new(plan, start), FuturesUnordered::new());
    loop {
        in_flight.extend(looks(trial.take_due(subject, Time::now())).into_iter().map(|look| runner.read_all(look)));
        let readings = tokio::select! {
            Some(readings) = in_flight.next() => readings,
            () = tokio::time::sleep((trial.wake_at() - Time::now()).into()) => continue,
        };
        let now = Time::now();
        let readings = trial.record(&readings, now);
        let (ending, message) = trial.ending(now);
        on_look(Progress { ending, message: &message, metrics: &trial.metrics, readings });
        if let Some(ending) = ending {
            return ending;
        }
    }
}
