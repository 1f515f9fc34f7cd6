//! The seam between the phase machine and a kind of workload. `decide` gives a goal, and a driver turns it into writes.

mod adoption;
pub mod in_place;
pub mod knative;
pub mod mode;
pub mod named;
pub mod numbered;
mod rebuild;
pub mod stateful_set;

use adoption::{say_target_paused, say_target_rolling, wait_for_guard};

use super::batch::{self, Set};
use super::decide::pods::{self, Standing};
use super::decide::{settle, unsupported};
use super::goal::Goal;
use super::{Draft, Observed, Owner, Pods, Revision, Status, Target, traffic};
use crate::analysis::Workload;
use crate::plan::Problem;
use haldane_api::{Mode, Plan, Release, Side, TargetKind};
use haldane_base::{Time, names};

/// What a Canary's driver has observed for itself, which also says which driver it is.
#[derive(Clone, Debug)]
pub enum DriverState {
    /// Each version runs as a Deployment of its own.
    Numbered(numbered::Numbered),
    /// Each version runs as a ReplicaSet of the user's Deployment.
    InPlace(in_place::InPlace),
    /// Each version runs as some of a StatefulSet's pods.
    StatefulSet(stateful_set::StatefulSet),
    /// Each version runs as a Knative Revision.
    Knative(knative::Knative),
}

impl Observed {
    /// The mode that the Canary runs in, which is not `mode` until it has changed over.
    pub fn mode_in_force(&self) -> Mode {
        match self.driver_state {
            DriverState::Numbered(_) => Mode::Numbered,
            DriverState::InPlace(_) | DriverState::StatefulSet(_) | DriverState::Knative(_) => Mode::InPlace,
        }
    }

    /// The kind of the Canary's target.
    pub fn kind(&self) -> TargetKind {
        match self.driver_state {
            DriverState::Numbered(_) | DriverState::InPlace(_) => TargetKind::Deployment,
            DriverState::StatefulSet(_) => TargetKind::StatefulSet,
            DriverState::Knative(_) => TargetKind::KnativeService,
        }
    }

    /// The host that reaches only this revision, or why it does not yet. It is None where haldane must make a Service for that.
    pub fn own_host(&self, revision: u32) -> Option<Result<String, String>> {
        self.driver().own_host(self, revision)
    }

    /// The driver of the Canary's workload.
    pub(super) fn driver(&self) -> &dyn Driver {
        match &self.driver_state {
            DriverState::Numbered(numbered) => numbered,
            DriverState::InPlace(in_place) => in_place,
            DriverState::StatefulSet(stateful_set) => stateful_set,
            DriverState::Knative(knative) => knative,
        }
    }
}

/// Whether a version is left that may become stable.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Proof {
    Kept,
    /// Only unproven ones run, so nothing is adopted.
    Lost,
}

/// All that depends on how a kind of workload runs its versions. It is pure, as the rest of a step is.
///
/// A revision may be a Deployment, a ReplicaSet, a range of a StatefulSet's ordinals, or a Knative Revision.
/// The defaults suit a driver that works in place, and moves pods.
pub(super) trait Driver {
    /// A revision's name, in messages.
    fn name(&self, seen: &Observed, revision: u32) -> String {
        names::workload(&seen.target_name, revision)
    }

    /// A revision as its queries select it.
    fn workload(&self, seen: &Observed, revision: &Revision) -> Workload;

    /// The same, with only the pods that have had their names since `since`. None if no pod has.
    fn workload_since(&self, seen: &Observed, revision: &Revision, _since: Time) -> Option<Workload> {
        Some(self.workload(seen, revision))
    }

    /// What `kubectl scale` must name to change the budget.
    fn scaled_object(&self, seen: &Observed) -> String {
        format!("{}/{}", seen.kind().resource().1.to_lowercase(), seen.target_name)
    }

    /// The pods that a workload has, as the batch loop should count them.
    fn pods_of(&self, owner: Owner, seen: &Observed, _: &Status, target: &Target) -> Pods {
        match owner {
            Owner::Target => target.pods.clone(),
            // Nothing makes way for a revision that does not exist yet.
            Owner::Revision(number) => seen.revision(number).map(|live| live.pods.clone()).unwrap_or_default(),
        }
    }

    /// Rebuilds from the cluster what the status has lost. It comes first in a step.
    fn recover(&self, draft: &mut Draft, target: &Target) -> Proof;

    /// Notes in `status.target.replicas` how many pods people or an autoscaler ask of the target. It comes before any gate.
    fn follow_budget(&self, draft: &mut Draft, target: &Target);

    /// Takes the target over, and names its version as stable. `valid` is false while the Canary has a problem.
    fn adopt(&self, draft: &mut Draft, target: &Target, valid: bool);

    /// Leaves the target on stable's version, and then forgets it. It is called once a deleted Canary has no release.
    fn hand_back(&self, draft: &mut Draft, target: &Target, sets: &[Set]);

    /// Adds the next safe writes towards the goal. One that moves pods builds on `moves` and `traffic`, and one that
    /// moves none writes only the goal's weight.
    fn converge(&self, draft: &mut Draft, target: &Target, goal: &Goal);

    /// Why the target cannot carry this plan with this budget.
    fn problem(&self, seen: &Observed, target: &Target, budget: u32, plan: &Plan) -> Option<Problem> {
        unsupported(&seen.target_name, target.strategy, budget, plan)
    }

    /// How the running release stands against its phase.
    fn standing(&self, draft: &mut Draft, target: &Target, plan: &Plan, release: &mut Release) -> Standing {
        pods::standing(draft, target, plan, release)
    }

    /// Whether a revision takes requests. It is None while it is asked to take none.
    fn serves(&self, _: &Observed, revision: &Revision) -> Option<bool> {
        (revision.pods.replicas > 0).then_some(revision.pods.ready > 0)
    }

    /// Whether the cluster has come to the goal, outside a release.
    fn is_met(&self, _: &Status, sets: &[Set]) -> bool {
        batch::is_met(sets)
    }

    /// How far the cluster has come towards the goal, in words.
    fn describe(&self, draft: &Draft, sets: &[Set]) -> String {
        pods::describe(draft, sets)
    }

    /// Says how stable stands, while the target has its version.
    fn say_at_rest(&self, draft: &mut Draft, target: &Target, sets: &[Set]) {
        settle::say_pods_at_rest(draft, target, sets);
    }

    /// Shares of the requests, each with the revision that gets it, or None for all the ready pods.
    fn shares(&self, draft: &Draft) -> Vec<(u32, Option<u32>)> {
        traffic::shares(draft)
    }

    /// See [`Observed::own_host`].
    fn own_host(&self, _: &Observed, _revision: u32) -> Option<Result<String, String>> {
        None
    }

    /// Whether a pod has been stopped, and the one that takes its place has yet to be ready.
    fn awaits_successor(&self) -> bool {
        false
    }

    /// Whether an adoption is over, once stable has its pods.
    fn has_adopted(&self, _: &Status, _: &Target) -> bool {
        true
    }

    /// Whether something of someone else's keeps a revision from having this number.
    fn is_taken(&self, _revision: u32) -> bool {
        false
    }

    /// Whether stable's pods are being restarted, or are about to be.
    fn is_restarting(&self, _: &Side, _: &Revision, _: &Target) -> bool {
        false
    }

    /// The pods by revision, while autoscalers set them and the phase does not.
    fn autoscaled_pods(&self, _: &Observed, _: &Status, _: &Target) -> Option<Vec<(u32, u32)>> {
        None
    }

    /// Answers what people have done to the revisions themselves.
    fn follow_edits(&self, _: &mut Draft, _: &Target) {}

    /// Adds the writes that are due whether or not the target exists. It comes last in a step.
    fn clean_up(&self, draft: &mut Draft) {
        rebuild::await_target(draft);
    }

    /// Whether it has changed something of the user's that must be put back before the Canary may go.
    fn holds_target(&self, _: &Observed, _: &Status) -> bool {
        false
    }
}
