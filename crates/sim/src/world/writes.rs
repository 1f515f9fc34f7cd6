//! What the controller's writes do to the simulated cluster.

use super::{Watcher, World};
use crate::Behaviour;
use crate::cluster::{Deployment, NEVER};
use crate::jobs::{RUN_TIME, SimulatedJob};
use haldane_api::When;
use haldane_core::rollout::{Owner, Preflight, Write, checks, history, numbered};

impl World {
    /// False for a conflict.
    pub(super) fn apply(&mut self, write: &Write, watcher: &mut dyn Watcher) -> bool {
        let is_current = |number| self.cluster.deployments.get(number).is_some_and(|live| live.cached == live.status);
        match write {
            Write::AddFinalizer | Write::RemoveFinalizer => self.has_finalizer = *write == Write::AddFinalizer,
            Write::Preflight => {
                self.preflight = if self.status.guarded { Preflight::GuardWorks } else { Preflight::NoRival }
            }
            Write::Scale { owner: Owner::Target, replicas } => {
                self.edit_target(|target| (target.replicas, target.replicas_writer) = (*replicas, None))
            }
            Write::Scale { owner: Owner::Revision(revision), .. } if !is_current(revision) => return false,
            Write::Scale { owner: Owner::Revision(revision), replicas }
                if self.cluster.deployments[revision].replica_set.is_some() =>
            {
                return self.resize_if_current(Some(*revision), *replicas);
            }
            Write::Scale { owner: Owner::Revision(revision), replicas } => {
                let (sync_at, budget) = (self.now + self.lag(), self.status.budget);
                self.cluster.deployments.entry(*revision).and_modify(|deployment| {
                    deployment.scale(*replicas, sync_at);
                    (deployment.cached, deployment.budget) = (deployment.status.clone(), budget);
                });
            }
            Write::Split(_) if self.router.is_broken => return false,
            Write::Split(split) => self.reroute((self.router.written.0, *split)),
            Write::Sides(sides) => {
                self.router.made_for = sides.and(self.status.route.as_ref()).map(|route| route.routing.clone());
                self.reroute((*sides, self.router.written.1));
            }
            Write::Numbered(numbered::Write::Delete(revision)) if !is_current(revision) => return false,
            Write::Numbered(write) => self.apply_numbered(write),
            Write::History(history::Write::Forget(revision)) => {
                self.archive.remove(revision);
                self.runs.remove(revision);
            }
            Write::History(history::Write::DeleteTemplate(revision)) => drop(self.archive.remove(revision)),
            Write::History(history::Write::MarkStable { revision, is_stable: true }) => {
                _ = self.marked_stable.insert(*revision)
            }
            Write::History(history::Write::MarkStable { revision, .. }) => _ = self.marked_stable.remove(revision),
            Write::History(history::Write::Store { revision, hash, name }) => {
                self.archive.insert(*revision, hash.clone());
                self.revision_names.insert(*revision, name.clone());
                self.marked_stable.remove(revision);
            }
            Write::History(history::Write::ReownTemplate(_)) => {}
            Write::StatefulSet(write) => return self.apply_stateful_set(write, watcher),
            Write::Knative(write) => return self.apply_knative(write),
            Write::Check(write) => return self.apply_check(write),
            Write::InPlace(write) => return self.apply_in_place(write),
        }
        true
    }

    fn apply_check(&mut self, write: &checks::Write) -> bool {
        let behaviour = |revision: u32| self.behaviour(self.archive.get(&revision).map_or("", String::as_str));
        let starts_at = self.now + self.weather.start_up;
        match write {
            checks::Write::MakeJob(name) => {
                let Some(check) = self.status.checks.iter().find(|check| check.job.as_ref() == Some(name)) else {
                    return false;
                };
                let is_bad =
                    matches!(behaviour(check.revision), Behaviour::Down | Behaviour::Errors | Behaviour::Hangs);
                let passes = !is_bad || matches!(check.when, When::BeforeRelease | When::AfterRollback);
                let job = SimulatedJob { when: check.when, starts_at, ends_at: starts_at + RUN_TIME, passes };
                return self.jobs.make(name, job, checks::job_deadline(check).map_or(NEVER, |most| self.now + most));
            }
            checks::Write::TryPod(_) => {}
            checks::Write::DeleteJob(name) => drop(self.jobs.jobs.remove(name)),
            checks::Write::MakeService { name, revision, is_preview, .. } => {
                let ready_at = if behaviour(*revision) == Behaviour::Unready { NEVER } else { starts_at };
                self.jobs.services.entry(name.clone()).or_insert(is_preview.then_some(ready_at));
            }
            checks::Write::DeleteService(name) => drop(self.jobs.services.remove(name)),
        }
        true
    }

    fn apply_numbered(&mut self, write: &numbered::Write) {
        match write {
            numbered::Write::PauseTarget(paused) => self.edit_target(|target| target.paused = *paused),
            numbered::Write::RestoreTarget { hash, replicas, .. } => {
                self.edit_target(|target| {
                    target.replicas_writer.take_if(|_| target.replicas != *replicas);
                    (target.hash, target.replicas, target.paused) = (hash.clone(), *replicas, false)
                });
            }
            numbered::Write::RestoreRevision { revision, hash } => {
                self.cluster.deployments.entry(*revision).and_modify(|live| live.hash.clone_from(hash));
            }
            numbered::Write::SetProof { revision, tried_against } => {
                self.cluster.deployments.entry(*revision).and_modify(|live| live.tried_against = *tried_against);
            }
            &numbered::Write::Create { ref revision, ref hash, tried_against } => {
                let (min_ready, budget, sync_at) =
                    (self.weather.min_ready, self.status.budget, Some(self.now + self.lag()));
                self.archive.insert(*revision, hash.clone());
                let made = Deployment {
                    hash: hash.clone(),
                    min_ready,
                    budget,
                    tried_against,
                    sync_at,
                    ..Deployment::default()
                };
                self.cluster.deployments.insert(*revision, made);
            }
            numbered::Write::Delete(revision) => self.delete(*revision),
            numbered::Write::Autoscale { revision, range } => drop(self.autoscalers.clones.insert(*revision, *range)),
            numbered::Write::StopAutoscaling(revision) => drop(self.autoscalers.clones.remove(revision)),
            numbered::Write::Decoy(wanted) => self.autoscalers.has_decoy = *wanted,
            numbered::Write::Park(wanted) => {
                if let Some(users) = &mut self.autoscalers.users {
                    users.is_parked = *wanted;
                }
            }
            numbered::Write::Protect { revision, digest, .. } => {
                drop(self.protections.insert(*revision, digest.clone()))
            }
            numbered::Write::StopProtecting(revision) => drop(self.protections.remove(revision)),
            numbered::Write::Restart { .. } | numbered::Write::Reown(..) | numbered::Write::CopyMetadata(..) => {}
        }
    }
}
