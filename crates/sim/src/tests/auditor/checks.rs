//! Checks that each Job runs once, and that nothing goes on without the Jobs that it must wait for.

use std::collections::BTreeMap;

use super::{Auditor, bounds};
use crate::jobs::SimulatedJob;
use crate::world::World;
use haldane_api::{Check, Reason, When};
use haldane_base::Time;
use haldane_core::rollout::{Step, Write, checks};

/// What the auditor knows of checks.
#[derive(Default)]
pub struct CheckRecord {
    /// Every Job that was made, by name, with its revision and its check.
    made: BTreeMap<String, (u32, String, SimulatedJob)>,
    /// Those that the running release began with, and that no edit has taken away.
    first: Vec<Check>,
    phase_began: Time,
}

impl CheckRecord {
    fn jobs_of<'a>(&'a self, revision: u32, check: &'a Check) -> impl Iterator<Item = &'a SimulatedJob> {
        let is_its = move |(of, name, _): &&(u32, String, SimulatedJob)| (*of, name) == (revision, &check.name);
        self.made.values().filter(is_its).map(|(.., job)| job)
    }
}

impl Auditor {
    pub(super) fn check_jobs_of_gate(&mut self, world: &World, step: &Step) {
        let (now, planned) = (world.now, world.plan.as_ref().ok().map(|plan| &plan.checks));
        self.checks.first.retain(|check| planned.is_none_or(|planned| planned.contains(check)));
        let (before, after) = (&world.status, &step.status);
        let opens = step.notes.iter().any(|note| matches!(note.reason, Reason::Advanced | Reason::Promoted));
        if let Some(canary) = before.canary.as_ref().filter(|_| opens && !self.grants.skips_a_gate()) {
            for check in planned.into_iter().flatten().filter(|check| !check.advisory) {
                let jobs = || self.checks.jobs_of(canary.revision, check);
                let is_met = match check.when {
                    When::EachPhase => {
                        jobs().any(|job| job.passes && job.starts_at > self.checks.phase_began && job.ends_at <= now)
                    }
                    When::Throughout => jobs().any(|job| job.starts_at <= now),
                    _ => true,
                };
                self.check(is_met, || format!("checks: v{} advanced without {}", canary.revision, check.name));
            }
        }
        if step.notes.iter().any(|note| note.reason == Reason::ReleaseStarted) {
            self.checks.first = planned.cloned().unwrap_or_default();
        }
        if opens && before.phase != after.phase {
            self.checks.phase_began = now;
        }
    }

    pub(super) fn check_jobs_of_write(&mut self, world: &World, write: &Write) {
        let status = &world.status;
        match write {
            Write::Check(checks::Write::MakeJob(name)) => {
                let (check, job) = (
                    status.checks.iter().find(|check| check.job.as_ref() == Some(name)).unwrap(),
                    &world.jobs.jobs[name],
                );
                let runs_once = matches!(check.when, When::BeforeRelease | When::AfterPromotion | When::AfterRollback);
                let is_again = self.checks.made.iter().any(|(known, (revision, of, earlier))| {
                    let is_its = (*revision, of) == (check.revision, &check.name) && earlier.starts_at != job.starts_at;
                    is_its && (known == name || runs_once)
                });
                self.check(!is_again, || format!("checks: {} of v{} ran twice", check.name, check.revision));
                self.checks.made.insert(name.clone(), (check.revision, check.name.clone(), job.clone()));
                let migrations =
                    world.jobs.jobs.values().filter(|job| job.when == When::BeforeRelease && job.ends_at > world.now);
                self.check(migrations.count() <= 1, || "checks: two migrations run at once".into());
            }
            Write::Check(checks::Write::MakeService { is_preview: true, .. }) => {
                let (pods, ceiling) =
                    (world.cluster.totals(world.now).0, bounds(status.budget, world.target.strategy).1);
                let is_extra = status.plan.iter().flat_map(|plan| &plan.phases).any(|phase| phase.extra);
                let fits = pods < ceiling.max(status.budget + 1) || is_extra || world.autoscalers.users.is_some();
                self.check(fits, || format!("ceiling: a preview pod beside {pods}, of at most {ceiling}"));
            }
            Write::Scale { owner, replicas }
                if let Some(canary) =
                    status.canary.as_ref().filter(|canary| owner.is(canary.revision) && status.release.is_some()) =>
            {
                if world.cluster.deployments[&canary.revision].existing() >= *replicas {
                    return;
                }
                let is_hurried = self.grants.skips_all;
                let is_trusted = status.release.as_ref().is_some_and(|release| release.trusted);
                let is_owed = |check: &&Check| match check.when {
                    When::BeforeRelease => !(is_hurried && is_trusted),
                    When::BeforeTraffic => !is_hurried,
                    _ => false,
                };
                let has_passed = |check: &&Check| {
                    self.checks.jobs_of(canary.revision, check).any(|job| job.passes && job.ends_at <= world.now)
                };
                let missing = self
                    .checks
                    .first
                    .iter()
                    .filter(|check| !check.advisory)
                    .filter(is_owed)
                    .find(|check| !has_passed(check));
                let fault = missing
                    .map(|check| format!("checks: v{} got a pod before {} had passed", canary.revision, check.name));
                self.faults.extend(fault);
            }
            _ => {}
        }
    }
}
