//! The driver whose sides are the user's Deployment's own ReplicaSets. The admission policy keeps Kubernetes from
//! resizing them, and the status says which runs which revision.

mod adoption;
mod bindings;
mod hand_back;
mod recovery;
mod replica_sets;
mod rollout_status;
mod target;
mod upkeep;
mod write;

pub use replica_sets::ReplicaSet;
pub use write::Write;

use super::{Driver, Proof};
use crate::analysis::Workload;
use crate::rollout::batch::Set;
use crate::rollout::goal::Goal;
use crate::rollout::{Activity, Draft, Observed, Revision, Target, moves, traffic};
use crate::workload::rollout_status::RolloutStatus;
use haldane_api::{Reason, Side, State};

/// What only this driver observes.
#[derive(Clone, Debug, Default)]
pub struct InPlace {
    /// The target's ReplicaSets, oldest first. One that has no pods may be left out until a write looks for it.
    pub replica_sets: Vec<ReplicaSet>,
    /// The revisions that still run as Deployments of their own, after a change of mode.
    pub numbered: Vec<u32>,
    /// The target's status, as `kubectl rollout status` reads it.
    pub reported: RolloutStatus,
}

impl Driver for InPlace {
    fn workload(&self, seen: &Observed, revision: &Revision) -> Workload {
        match self.of_revision(seen.status.in_place.as_deref(), revision.number) {
            Some(set) => Workload::replica_set(&set.name, revision.labels.clone(), revision.number),
            None => Workload::named(&self.name(seen, revision.number), revision.labels.clone()),
        }
    }

    fn recover(&self, draft: &mut Draft, target: &Target) -> Proof {
        recovery::recover(self, draft, target);
        Proof::Kept
    }

    fn follow_budget(&self, draft: &mut Draft, target: &Target) {
        target::follow_replicas(draft, target);
        target::follow_pause(draft, target);
    }

    fn adopt(&self, draft: &mut Draft, target: &Target, valid: bool) {
        if draft.status.activity == Activity::Unadopted {
            adoption::adopt(self, draft, target, valid);
        }
    }

    fn hand_back(&self, draft: &mut Draft, target: &Target, sets: &[Set]) {
        hand_back::follow(self, draft, target, sets);
    }

    fn converge(&self, draft: &mut Draft, target: &Target, goal: &Goal) {
        // The pods were counted by the old bindings.
        let is_rebound = bindings::update(self, draft, target);
        if is_rebound && draft.seen.status.stable.is_none() && draft.status.activity == Activity::Adopting {
            draft.say(State::Adopting, Reason::Preparing, "taking the pods over where they are");
        }
        let next = moves::next(draft, target, &goal.sets).filter(|next| !is_rebound && upkeep::may_make(draft, *next));
        // A route's Services can select the canary only once it has its ReplicaSet.
        let is_unbound = draft.status.on_trial().is_some_and(|canary| draft.seen.revision(canary.revision).is_none());
        let next = if is_unbound && draft.status.route.is_none() {
            next
        } else {
            traffic::converge(draft, target, goal, next)
        };
        moves::record(draft, &goal.sets, next);

        upkeep::resize(self, draft, target, next);
        upkeep::make_missing(self, draft, target);
        upkeep::remove_numbered(self, draft);
        bindings::permit(self, draft, target);
        rollout_status::report(self, draft, target);
    }

    fn is_restarting(&self, stable: &Side, live: &Revision, target: &Target) -> bool {
        live.restarting_from.is_some() || (stable.hash == target.hash && !target.paused && live.stamp != target.stamp)
    }
}
