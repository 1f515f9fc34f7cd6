//! Starting a run, and keeping a bounded number of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Sidecar;
use crate::clock;
use crate::runner::standalone::{self, Progress};
use crate::telemetry::gauges::{self, Shown, ShownRun, Source};
use haldane_api::{Ending, MetricStatus, Plan, ReadingRecord, Scalar};
use haldane_base::{Time, names};
use haldane_core::analysis::{Subject, Workload};
use haldane_core::plan::{self, Problem};

const MAX_FINISHED: usize = 256;
const MAX_READINGS: usize = 200;
const MAX_RUN_TIME: Duration = Duration::from_secs(24 * 3600);

/// The body of `POST /runs`. Callers see this name, in `openapi.json` and in errors.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Order {
    template: String,
    canary: String,
    stable: Option<String>,
    namespace: Option<String>,
    #[serde(default)]
    args: BTreeMap<String, Scalar>,
    #[serde(default)]
    canary_labels: BTreeMap<String, Scalar>,
    #[serde(default)]
    stable_labels: BTreeMap<String, Scalar>,
}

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
    pub state: RunState,
    message: String,
    template: String,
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
    #[error("{0}: a name has only lower-case letters, digits, dashes and dots")]
    BadName(&'static str),
    #[error("stable: it is the canary itself: name another workload, or leave it out")]
    StableIsCanary,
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

impl Source for Sidecar {
    fn each(&self, now: Time, visit: &mut dyn FnMut(&Shown)) {
        let mut workloads = BTreeSet::new();
        for handle in self.runs.lock().0.iter().rev() {
            let run = handle.borrow();
            if gauges::is_recent(run.ended_at, now) {
                let is_latest = workloads.insert((run.namespace.clone(), run.canary.clone()));
                let name = format!("{}-{:.8}", run.canary, run.id);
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

    /// Checks the request, and starts its run in a task of its own.
    pub(super) async fn start(self: &Arc<Self>, order: Order) -> Result<Run, Refusal> {
        let (plan, subject, warnings) = self.prepare(&order).await?;
        let Runs(runs) = &mut *self.runs.lock();
        let running = runs.iter().filter(|handle| is_running(handle)).count();
        if running >= self.settings.max_runs {
            return Err(Refusal::Full(running));
        }
        let surplus = (runs.len() - running).saturating_sub(MAX_FINISHED);
        runs.extract_if(.., |handle| !is_running(handle)).take(surplus).for_each(drop);

        // Random, so that after a restart an old id cannot name a new run.
        let id = [0, 1].map(|half| format!("{:016x}", RandomState::new().hash_one(half))).concat();
        let Order { template, canary, stable, .. } = order;
        let message = "waiting for the first reading".into();
        let (namespace, started_at) = (subject.namespace.clone(), clock::now());
        let run = Run { id, message, template, canary, stable, namespace, started_at, warnings, ..Run::default() };
        let handle = runs.push_mut(watch::Sender::new(run.clone()));
        self.count(&run);
        tokio::spawn(self.clone().drive(handle.clone(), plan, subject));
        Ok(run)
    }

    async fn prepare(&self, order: &Order) -> Result<(Plan, Subject, Vec<String>), Refusal> {
        let namespace = order.namespace.as_ref().unwrap_or(&self.settings.namespace);
        let named =
            [("canary", Some(&order.canary)), ("stable", order.stable.as_ref()), ("namespace", Some(namespace))];
        if let Some((field, _)) = named.iter().find(|(_, name)| name.is_some_and(|name| !names::is_name(name))) {
            return Err(Refusal::BadName(field));
        }
        if order.stable.as_ref() == Some(&order.canary) {
            return Err(Refusal::StableIsCanary);
        }
        let (templates, stale) = self.templates();
        let known = || templates.iter().map(|template| template.name.as_str()).collect::<Vec<_>>().join(", ");
        let template = templates.iter().find(|template| template.name == order.template);
        let template = template.ok_or_else(|| Refusal::UnknownTemplate(known()))?;
        let (pace, reach) = (&self.settings.analysis, &self.runner.reach);
        let plan = plan::of_template(template, &templates, order.args.clone(), pace, reach)?;
        let workload = |name: &String, labels: &BTreeMap<String, Scalar>| {
            Workload::named(name, Arc::new(labels.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect()))
        };
        let subject = Subject {
            namespace: namespace.clone(),
            target: names::target_of(&order.canary).into(),
            canary: workload(&order.canary, &order.canary_labels),
            stable: order.stable.as_ref().map(|name| workload(name, &order.stable_labels)),
            ..Subject::default()
        };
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
