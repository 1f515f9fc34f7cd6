//! The gate on the canary and on the promoted release, and the wait for an approval.

use super::lock::{Lock, Stage};
use super::prepare::{Prepared, workload_of};
use super::{Event, Release, Stop};
use crate::analysis::Subject;
use crate::api::{Ending, Plan};
use crate::base::{Span, Time};
use crate::runner::{Runner, standalone};

#[derive(Default)]
pub struct Checks {
    pub metrics: Option<(Plan, Runner)>,
    /// How long to wait for an approval, if one is wanted.
    pub approval: Option<Span>,
}

impl Release<'_> {
    /// The canary against stable, if there is one, and stable alone once it is promoted.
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

    pub(super) async fn check_gate(&self, gate: &Checks, prepared: &Prepared) -> Result<(), Stop> {
        let (Some((plan, runner)), (beside, promoted)) = (&gate.metrics, self.subjects(prepared)) else {
            return Ok(());
        };
        for subject in beside.iter().chain([&promoted]) {
            standalone::check(runner, plan, subject)
                .await
                .map_err(|cure| Stop::Refused(format!("--analysis: {cure}")))?;
        }
        beside
            .iter()
            .flat_map(|subject| standalone::warnings(plan, subject, "stable"))
            .for_each(|warning| (self.tell)(Event::Warning(warning)));
        Ok(())
    }

    pub(super) async fn analyse(&self, gate: &Checks, subject: &Subject) -> Result<(), Stop> {
        self.analyse_from(Time::now(), gate, subject).await
    }

    /// Goes on from where the last analysis stopped reading, so that no sample falls between the two.
    async fn analyse_again(&self, gate: &Checks, subject: &Subject) -> Result<(), Stop> {
        let unread_from = self.report.borrow().metrics.iter().map(|metric| metric.window_start).min();
        self.analyse_from(unread_from.unwrap_or_else(Time::now), gate, subject).await
    }

    async fn analyse_from(&self, start: Time, gate: &Checks, subject: &Subject) -> Result<(), Stop> {
        let Some((plan, runner)) = &gate.metrics else { return Ok(()) };
        let mut message = String::new();
        let ending = standalone::run(runner, plan, subject, start, |progress| {
            message = format!("{}: {}", subject.canary.name, progress.message);
            self.report.borrow_mut().metrics = progress.metrics.to_vec();
            (self.tell)(Event::Look(&progress));
        });
        match ending.await {
            Ending::Passed => Ok(()),
            Ending::Failed => Err(Stop::Failed(message)),
            Ending::Undecided => Err(Stop::Undecided(message)),
        }
    }

    pub(super) async fn analyse_canary(&self, gate: &Checks, beside: Option<&Subject>) -> Result<(), Stop> {
        let Some(subject) = beside.filter(|_| gate.metrics.is_some()) else { return Ok(()) };
        self.step(format!("Analysing {} against {}", subject.canary.name, subject.target));
        self.analyse(gate, subject).await
    }

    /// The metrics go on guarding meanwhile, and an approval never stands in for a pass.
    pub(super) async fn await_approval(
        &self,
        lock: &Lock,
        gate: &Checks,
        subject: Option<&Subject>,
    ) -> Result<(), Stop> {
        let Some(limit) = gate.approval else { return Ok(()) };
        lock.enter(Stage::AwaitingApproval).await?;
        self.step(format!("Waiting up to {limit} for `haldane helm approve {} -n {}`", self.name, self.helm.namespace));
        let (guarded, mut is_doubtful) = (subject.filter(|_| gate.metrics.is_some()), false);
        let guard = async {
            while let Some(subject) = guarded {
                is_doubtful = match self.analyse_again(gate, subject).await {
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
        self.step(format!("Approved by {approver}"));
        lock.enter(Stage::Canary).await?;
        let is_unwell = self
            .report
            .borrow()
            .metrics
            .iter()
            .any(|metric| !metric.advisory && (metric.passes == 0 || metric.phase_breaches > 0));
        match guarded.filter(|_| is_doubtful || is_unwell) {
            Some(subject) => self.analyse_again(gate, subject).await,
            None => Ok(()),
        }
    }
}
