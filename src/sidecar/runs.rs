//! Starting a run, and keeping a bounded number of them.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::watch;

use super::Sidecar;
use super::order::Order;
use crate::clock;
use crate::runner::standalone::{self, Progress};
use crate::telemetry::gauges::{self, Shown, ShownRun, Source};
use haldane_api::{Ending, MetricStatus, Plan, ReadingRecord};
use haldane_base::{Fault, Span, Time};
use haldane_core::analysis::Subject;
use haldane_core::plan::{self, Problem};

const MAX_FINISHED: usize = 256;
const MAX_READINGS: usize = 200;
/// A finished run answers for its key until nobody has asked for this long.
const KEY_LIFETIME: Span = Span::secs(600);
/// Once its caller has had the verdict, it answers only this long, in case the reply was lost. A later request is for
/// another attempt at that version, with other pods.
const VERDICT_LIFETIME: Span = Span::secs(30);
const MAX_RUN_TIME: Duration = Duration::from_secs(24 * 3600);

/// Whether a run has ended, and how. An ending is written as its own name, such as `Passed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, strum::Display)]
pub enum RunState {
    #[default]
    Running,
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Ended(Ending),
}

/// One run of a gate, as `GET /runs/{id}` shows it.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    /// Its id is the key that its caller chose.
    #[serde(skip)]
    has_key: bool,
    pub state: RunState,
    pub message: String,
    template: String,
    #[serde(skip)]
    order: Order,
    /// When it was last asked for by its key.
    #[serde(skip)]
    asked_at: Time,
    /// When a request with its key was first given its verdict.
    #[serde(skip)]
    pub delivered_at: Option<Time>,
    #[serde(skip)]
    namespace: String,
    canary: String,
    stable: Option<String>,
    started_at: Time,
    #[serde(skip)]
    ended_at: Option<Time>,
    warnings: Vec<String>,
    metrics: Vec<MetricStatus>,
    readings: VecDeque<ReadingRecord>,
}

/// A run that can be changed, and watched for changes.
pub type Handle = watch::Sender<Run>;

/// The runs that are kept, oldest first.
#[derive(Default)]
pub struct Runs(Vec<Handle>);

/// Why a run is not started.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Order(#[from] Fault),
    #[error("the run with this key has another body, so its verdict is not for this one: use a key for each version")]
    KeyInUse,
    #[error("template: there is none of that name: use one of {0}")]
    UnknownTemplate(String),
    #[error("{}", worded(.0))]
    Invalid(#[from] Problem),
    /// With the runner's reason why every reading would fail, or none could.
    #[error("{0}")]
    Unusable(String),
    #[error("{0} runs are running: wait for one, cancel one, or raise --max-runs")]
    Full(usize),
}

/// A plan's problem in the sidecar's words. It treats every template like a cluster's, which its users need not hear
/// of.
pub fn worded(problem: &Problem) -> String {
    if problem.cause != haldane_base::Cause::SharedDestination {
        return problem.message.clone();
    }
    let cure = "in the sidecar, addresses and headers take no arguments: write the value".into();
    Problem { cure, ..problem.clone() }.worded(str::to_owned).message
}

fn is_running(handle: &Handle) -> bool {
    handle.borrow().state == RunState::Running
}

impl Runs {
    /// The run that this key has, unless that is long over.
    fn of_key(&mut self, key: &str, order: &Order, now: Time) -> Result<Option<Handle>, Refusal> {
        let is_lapsed = |run: &Run| {
            run.ended_at.is_some_and(|at| now - at.max(run.asked_at) > KEY_LIFETIME)
                || run.delivered_at.is_some_and(|at| now - at > VERDICT_LIFETIME)
        };
        self.0.retain(|handle| handle.borrow().id != key || !is_lapsed(&handle.borrow()));
        let Some(handle) = self.0.iter().find(|handle| handle.borrow().id == key) else { return Ok(None) };
        if handle.borrow().order != *order {
            return Err(Refusal::KeyInUse);
        }
        handle.send_modify(|run| run.asked_at = now);
        Ok(Some(handle.clone()))
    }
}

impl Source for Sidecar {
    fn each(&self, now: Time, visit: &mut dyn FnMut(&Shown)) {
        let mut workloads = BTreeSet::new();
        for handle in self.runs.lock().0.iter().rev() {
            let run = handle.borrow();
            if gauges::is_recent(run.ended_at, now) {
                let is_latest = workloads.insert((run.namespace.clone(), run.canary.clone()));
                let id = if run.has_key { haldane_base::names::digest(run.id.as_bytes()) } else { run.id.clone() };
                let name = format!("{}-{id:.8}", run.canary);
                visit(&Shown {
                    namespace: &run.namespace,
                    canary: &run.canary,
                    state: is_latest.then(|| (run.state.to_string(), "Sidecar".into())),
                    workloads: None,
                    run: Some(ShownRun { name, started_at: run.started_at, metrics: &run.metrics }),
                });
            }
        }
    }
}

impl Sidecar {
    /// The run with this id, if it is still kept.
    pub(super) fn find(&self, id: &str) -> Option<Handle> {
        self.runs.lock().0.iter().find(|handle| handle.borrow().id == id).cloned()
    }

    /// Has the next request with this run's key start another.
    pub(super) fn free_key(&self, handle: &Handle) {
        if handle.borrow().has_key {
            self.runs.lock().0.retain(|kept| !kept.same_channel(handle));
        }
    }

    /// Cancels and forgets the runs whose ids `is_meant`.
    pub(super) fn discard(&self, why: &str, is_meant: impl Fn(&str) -> bool) {
        let discarded = Vec::from_iter(self.runs.lock().0.extract_if(.., |handle| is_meant(&handle.borrow().id)));
        discarded.iter().for_each(|handle| self.update(handle, RunState::Ended(Ending::Undecided), why, |_| {}));
    }

    /// Finds the run with the caller's key. Or else checks the request, and starts its run in a task of its own. Gives
    /// whether it is new too.
    pub(super) async fn start(self: &Arc<Self>, key: Option<&str>, order: Order) -> Result<(Handle, bool), Refusal> {
        let find = |runs: &mut Runs| key.map_or(Ok(None), |key| runs.of_key(key, &order, clock::now()));
        if let Some(found) = find(&mut self.runs.lock())? {
            return Ok((found, false));
        }
        let (plan, subject, warnings) = self.prepare(&order).await?;
        let runs = &mut *self.runs.lock();
        // Another request may have started it meanwhile.
        if let Some(found) = find(runs)? {
            return Ok((found, false));
        }
        let Runs(runs) = runs;
        let running = runs.iter().filter(|handle| is_running(handle)).count();
        if running >= self.settings.max_runs {
            return Err(Refusal::Full(running));
        }
        let surplus = (runs.len() - running).saturating_sub(MAX_FINISHED);
        runs.extract_if(.., |handle| !is_running(handle)).take(surplus).for_each(drop);

        // Random, so that after a restart an old id cannot name a new run.
        let random = || [0, 1].map(|half| format!("{:016x}", RandomState::new().hash_one(half))).concat();
        let (id, has_key) = (key.map_or_else(random, String::from), key.is_some());
        let (template, canary) = (order.template.clone(), subject.canary.name.clone());
        let stable = subject.stable.as_ref().map(|stable| stable.name.clone());
        let message = "waiting for the first reading".into();
        let (namespace, started_at) = (subject.namespace.clone(), clock::now());
        let run = Run {
            id,
            has_key,
            order,
            message,
            template,
            canary,
            stable,
            namespace,
            started_at,
            warnings,
            ..Run::default()
        };
        let handle = runs.push_mut(watch::Sender::new(run.clone()));
        self.count(&run);
        tokio::spawn(self.clone().drive(handle.clone(), plan, subject));
        Ok((handle.clone(), true))
    }

    async fn prepare(&self, order: &Order) -> Result<(Plan, Subject, Vec<String>), Refusal> {
        let subject = order.subject(&self.settings.namespace)?;
        let (templates, stale) = self.templates();
        let known = || templates.iter().map(|template| template.name.as_str()).collect::<Vec<_>>().join(", ");
        let template = templates.iter().find(|template| template.name == order.template);
        let template = template.ok_or_else(|| Refusal::UnknownTemplate(known()))?;
        let (pace, reach) = (&self.settings.analysis, &self.runner.reach);
        let plan = plan::of_template(template, &templates, order.args.clone(), pace, reach)?;
        standalone::check(&self.runner, &plan, &subject).await.map_err(|why| Refusal::Unusable(why.to_string()))?;
        let warnings = stale.into_iter().chain(standalone::warnings(&plan, &subject, "stable")).collect();
        Ok((plan, subject, warnings))
    }

    async fn drive(self: Arc<Self>, handle: Handle, plan: Plan, subject: Subject) {
        let on_look = |progress: Progress| {
            for reading in &progress.readings {
                self.telemetry.readings.get_or_create(&[("verdict", reading.verdict.to_string())]).inc();
            }
            self.update(&handle, progress.ending.map_or(RunState::Running, RunState::Ended), progress.message, |run| {
                run.metrics = progress.metrics.to_vec();
                run.readings.extend(progress.readings);
                run.readings.drain(..run.readings.len().saturating_sub(MAX_READINGS));
            });
        };
        let mut changes = handle.subscribe();
        tokio::select! {
            _ = standalone::run(&self.runner, &plan, &subject, clock::now(), on_look) => {}
            () = async { _ = changes.wait_for(|run| run.state != RunState::Running).await } => {}
            () = tokio::time::sleep(MAX_RUN_TIME) => self.update(&handle, RunState::Ended(Ending::Undecided), "there was no outcome within a day", |_| {}),
        }
    }

    /// Changes a run's state, unless it has ended: an outcome never changes.
    pub(super) fn update(&self, handle: &Handle, state: RunState, message: &str, more: impl FnOnce(&mut Run)) {
        if is_running(handle) {
            handle.send_modify(|run| {
                (run.state, run.message) = (state, message.into());
                run.ended_at = (state != RunState::Running).then(clock::now);
                more(run);
            });
            if state != RunState::Running {
                self.count(&handle.borrow());
            }
        }
    }

    fn count(&self, run: &Run) {
        self.telemetry.runs.get_or_create(&[("state", run.state.to_string())]).inc();
        tracing::info!(id = run.id, template = run.template, canary = run.canary, state = %run.state, "{}", run.message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_lapses_once_its_run_is_over_and_nobody_asks_or_its_verdict_has_been_delivered() {
        let minutes = |count: u32| Time(0) + Span::secs(60) * count;
        let with = |ended_at| Runs(vec![watch::Sender::new(Run { id: "key".into(), ended_at, ..Run::default() })]);
        let is_found = |runs: &mut Runs, at| runs.of_key("key", &Order::default(), minutes(at)).unwrap().is_some();
        assert!(is_found(&mut with(None), 600));
        let mut ended = with(Some(minutes(10)));
        assert_eq!([19, 28, 39].map(|at| is_found(&mut ended, at)), [true, true, false]);
        let mut delivered = with(Some(minutes(10)));
        delivered.0[0].send_modify(|run| run.delivered_at = Some(minutes(11)));
        assert_eq!([11, 12].map(|at| is_found(&mut delivered, at)), [true, false]);
    }
}
