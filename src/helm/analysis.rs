//! The gate on the canary and on the promoted release, and the wait for an approval.

use super::lock::{Lock, RunStage};
use super::prepare::{Prepared, workload_of};
use super::{Event, HelmRelease, Stop};
use crate::clock;
use crate::runner::{Runner, standalone};
use haldane_api::{Ending, MetricStatus, Plan};
use haldane_base::{Span, Time};
use haldane_core::analysis::Subject;

/// What a canary must pass before it is promoted: a gate with the runner of its queries, an approval, or both.
pub struct Checks {
    pub metrics: Option<(Plan, Runner)>,
    /// How long to wait for an approval, if one is wanted.
    pub approval: Option<Span>,
}

impl HelmRelease<'_> {
    /// Whose metrics to read: the canary against stable, if there is one, and stable alone once it is promoted.
    pub(super) fn subjects(&self, prepared: &Prepared) -> (Option<Subject>, Subject) {
        let (namespace, target) = (self.helm.namespace.clone(), prepared.promoted.name.clone());
        let promoted = Subject { namespace, target, canary: prepared.promoted.clone(), ..Subject::default() };
        let beside = |pair: &super::prepare::Pair| Subject {
            canary: workload_of(&pair.canary.workload),
            stable: Some(pair.stable.clone()),
            ..promoted.clone()
        };
        (prepared.pair.as_ref().map(beside), promoted)
    }

    /// Refuses a gate that could not be read or could never fail, before anything is installed.
    pub(super) async fn check_gate(&self, prepared: &Prepared) -> Result<(), Stop> {
        let Some((plan, runner)) = &self.checks.metrics else { return Ok(()) };
        let (beside, promoted) = self.subjects(prepared);
        for subject in beside.iter().chain([&promoted]) {
            let checked = standalone::check(runner, plan, subject).await;
            checked.map_err(|cure| Stop::Refused(format!("--analysis: {cure}")))?;
        }
        for warning in beside.iter().flat_map(|subject| standalone::warnings(plan, subject, "stable")) {
            (self.on_event)(Event::Warning(warning));
        }
        Ok(())
    }

    /// Goes on from where the last analysis stopped reading, so that no sample falls between the two.
    async fn analyse_again(&self, subject: &Subject) -> Result<(), Stop> {
        let unread_from = self.report.borrow().metrics.iter().map(|metric| metric.window_start).min();
        self.analyse_from(unread_from.unwrap_or_else(clock::now), subject).await
    }

    /// Runs the gate on `subject`, with its first windows beginning at `start`.
    pub(super) async fn analyse_from(&self, start: Time, subject: &Subject) -> Result<(), Stop> {
        let Some((plan, runner)) = &self.checks.metrics else { return Ok(()) };
        let mut message = String::new();
        let ending = standalone::run(runner, plan, subject, start, |progress| {
            message = format!("{}: {}", subject.canary.name, progress.message);
            self.report.borrow_mut().metrics = progress.metrics.to_vec();
            (self.on_event)(Event::Progress(&progress));
        });
        match ending.await {
            Ending::Passed => Ok(()),
            Ending::Failed => Err(Stop::Failed(message)),
            Ending::Undecided => Err(Stop::Undecided(message)),
        }
    }

    /// Runs the gate on the canary beside stable, if there is a canary and a gate.
    pub(super) async fn analyse_canary(&self, beside: Option<&Subject>) -> Result<(), Stop> {
        let Some(subject) = beside.filter(|_| self.checks.metrics.is_some()) else { return Ok(()) };
        self.announce(format!("Analysing {} against {}", subject.canary.name, subject.target));
        self.analyse_from(clock::now(), subject).await
    }

    /// Waits for `haldane helm approve`, if it was asked to. The metrics go on guarding meanwhile, and an
    /// approval never stands in for a pass.
    pub(super) async fn await_approval(&self, lock: &Lock, subject: Option<&Subject>) -> Result<(), Stop> {
        let Some(limit) = self.checks.approval else { return Ok(()) };
        lock.enter(RunStage::AwaitingApproval).await?;
        let (name, namespace) = (&self.name, &self.helm.namespace);
        self.announce(format!("Waiting up to {limit} for `haldane helm approve {name} -n {namespace}`"));
        let (guarded, mut was_undecided) = (subject.filter(|_| self.checks.metrics.is_some()), false);
        let guard = async {
            while let Some(subject) = guarded {
                was_undecided = match self.analyse_again(subject).await {
                    Err(Stop::Undecided(_)) => true,
                    passed => passed.map(|()| false)?,
                };
            }
            std::future::pending().await
        };
        let approver = tokio::select! {
            approver = lock.approval() => approver,
            failed = guard => return failed,
            () = tokio::time::sleep(limit.into()) => return Err(Stop::Undecided(format!("no one approved within {limit}"))),
        };
        self.announce(format!("Approved by {approver}"));
        lock.enter(RunStage::Canary).await?;
        let lacks_a_pass =
            |metric: &MetricStatus| !metric.advisory && (metric.passes == 0 || metric.phase_breaches > 0);
        let is_unproven = self.report.borrow().metrics.iter().any(lacks_a_pass);
        match guarded.filter(|_| was_undecided || is_unproven) {
            Some(subject) => self.analyse_again(subject).await,
            None => Ok(()),
        }
    }
}
