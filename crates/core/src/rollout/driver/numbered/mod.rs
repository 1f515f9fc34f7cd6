//! The driver that runs each version as a Deployment of its own, such as `web-v7`, while the user's rests at 0.

mod adoption;
mod autoscaling;
mod budget;
mod edits;
mod hand_back;
mod protection;
mod recovery;
mod upkeep;
mod write;

pub use write::Write;

use super::{Driver, Proof};
use crate::analysis::Workload;
use crate::rollout::batch::{Move, Set};
use crate::rollout::goal::Goal;
use crate::rollout::{
    self, Activity, DisruptionBudget, Draft, Observed, Owner, Pods, Revision, Status, Target, moves, traffic,
};
use haldane_api::Side;

/// What only this driver observes.
#[derive(Clone, Debug)]
pub struct Numbered {
    /// The numbers whose Deployment name belongs to someone else.
    pub taken: Vec<u32>,
    /// The Deployment that a parked autoscaler points at exists.
    pub has_decoy: bool,
    /// The user's PodDisruptionBudgets, in the whole namespace.
    pub disruption_budgets: Vec<DisruptionBudget>,
}

impl Driver for Numbered {
    fn workload(&self, seen: &Observed, revision: &Revision) -> Workload {
        Workload::named(&self.name(seen, revision.number), revision.labels.clone())
    }

    fn scaled_object(&self, seen: &Observed) -> String {
        format!("hc/{}", seen.name)
    }

    fn pods_of(&self, owner: Owner, seen: &Observed, status: &Status, target: &Target) -> Pods {
        let Owner::Revision(number) = owner else {
            let (replicas, existing) =
                (target.replicas.min(own_allowance(status, target)), target.pods.existing.max(target.pods.replicas));
            return Pods { replicas, existing, ..target.pods.clone() };
        };
        // Nothing makes way for a Deployment that does not exist yet.
        let Some(live) = seen.revision(number) else { return Pods::default() };
        Pods { current: live.pods.current && live.restarting_from.is_none(), ..live.pods.clone() }
    }

    fn recover(&self, draft: &mut Draft, target: &Target) -> Proof {
        recovery::recover(draft, target);
        if recovery::waits_for_proof(draft) { Proof::Lost } else { Proof::Kept }
    }

    fn follow_budget(&self, draft: &mut Draft, target: &Target) {
        budget::follow(draft, target);
    }

    fn adopt(&self, draft: &mut Draft, target: &Target, valid: bool) {
        match draft.status.activity {
            Activity::Adopting => adoption::renumber_stable(draft, target),
            _ => adoption::prepare(draft, target, valid),
        }
    }

    fn hand_back(&self, draft: &mut Draft, target: &Target, sets: &[Set]) {
        match draft.status.activity {
            Activity::HandingBack => hand_back::follow(self, draft, target, sets),
            _ => hand_back::begin(draft, target),
        }
    }

    fn converge(&self, draft: &mut Draft, target: &Target, goal: &Goal) {
        upkeep::tell_of_lost_config(draft);
        let target_write = upkeep::target(draft, target);
        let next = moves::next(draft, target, &goal.sets).filter(|next| match next.owner {
            Owner::Target => target_write.is_none(),
            Owner::Revision(number) => draft.seen.revision(number).is_some(),
        });
        let next = traffic::converge(draft, target, goal, next);
        let next = autoscaling::converge(draft, target, &goal.sets, next);
        moves::record(draft, &goal.sets, next);
        if let Some(Move { owner, to, .. }) = next {
            if owner == Owner::Target && draft.status.activity == Activity::HandingBack {
                draft.status.handed_back = draft.status.handed_back.max(to);
            }
            draft.step.writes.push(rollout::Write::Scale { owner, replicas: to });
        }
        draft.step.writes.extend(target_write);
        upkeep::revisions(draft, target, next.and_then(|next| next.owner.revision()));
        protection::converge(&self.disruption_budgets, draft, target);
    }

    fn has_adopted(&self, status: &Status, target: &Target) -> bool {
        target.replicas == 0 && !status.target.paused
    }

    fn is_taken(&self, revision: u32) -> bool {
        self.taken.contains(&revision)
    }

    fn is_restarting(&self, stable: &Side, live: &Revision, target: &Target) -> bool {
        live.restarting_from.is_some() || upkeep::wanted_restart(stable, live, target).is_some()
    }

    fn autoscaled_pods(&self, seen: &Observed, status: &Status, target: &Target) -> Option<Vec<(u32, u32)>> {
        autoscaling::free_goals(seen, status, target)
    }

    fn follow_edits(&self, draft: &mut Draft, target: &Target) {
        edits::follow_edits(draft, target);
        edits::put_off_restarts(draft, target);
    }

    fn clean_up(&self, draft: &mut Draft) {
        autoscaling::park(draft, self.has_decoy);
    }

    fn holds_target(&self, seen: &Observed, status: &Status) -> bool {
        status.target.paused || seen.has_parked_autoscaler() || self.has_decoy
    }
}

/// The most pods that the guard lets the user's Deployment run.
fn own_allowance(status: &Status, target: &Target) -> u32 {
    match status.activity {
        Activity::HandingBack => target.pods.replicas.max(status.handed_back),
        _ if status.target.paused => target.pods.replicas,
        _ => 0,
    }
}
