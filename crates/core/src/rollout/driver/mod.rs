//! The seam between the phase machine and a kind of workload. `decide` gives a goal, and a driver turns it into writes.

mod adoption;
pub mod in_place;
pub mod mode;
pub mod numbered;
mod rebuild;

use adoption::{say_target_paused, say_target_rolling, wait_for_guard};

use super::batch::Set;
use super::goal::Goal;
use super::{Draft, Observed, Owner, Pods, Revision, Status, Target};
use crate::analysis::Workload;
use haldane_api::{Mode, Side};
use haldane_base::names;

/// What a Canary's driver has observed for itself, which also says which driver it is.
#[derive(Clone, Debug)]
pub enum DriverState {
    /// Each version runs as a Deployment of its own.
    Numbered(numbered::Numbered),
    /// Each version runs as a ReplicaSet of the user's Deployment.
    InPlace(in_place::InPlace),
}

impl Observed {
    /// The mode that the Canary runs in, which is not `mode` until it has changed over.
    pub fn mode_in_force(&self) -> Mode {
        match self.driver_state {
            DriverState::Numbered(_) => Mode::Numbered,
            DriverState::InPlace(_) => Mode::InPlace,
        }
    }

    /// The driver of the Canary's workload.
    pub(super) fn driver(&self) -> &dyn Driver {
        match &self.driver_state {
            DriverState::Numbered(numbered) => numbered,
            DriverState::InPlace(in_place) => in_place,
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
/// The defaults suit a driver that works in place.
pub(super) trait Driver {
    /// A revision's name, in messages.
    fn name(&self, seen: &Observed, revision: u32) -> String {
        names::workload(&seen.target_name, revision)
    }

    /// A revision as its queries select it.
    fn workload(&self, seen: &Observed, revision: &Revision) -> Workload;

    /// What `kubectl scale` must name to change the budget.
    fn scaled_object(&self, seen: &Observed) -> String;

    /// The pods that a workload has, as the batch loop should count them.
    fn pods_of(&self, owner: Owner, seen: &Observed, status: &Status, target: &Target) -> Pods;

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
    fn clean_up(&self, _: &mut Draft) {}

    /// Whether it has changed something of the user's that must be put back before the Canary may go.
    fn holds_target(&self, _: &Observed, _: &Status) -> bool {
        false
    }
}
