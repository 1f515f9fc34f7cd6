//! Checks the promises about traffic against what the simulated proxies really do.

use crate::world::World;
use haldane_api::{Activity, Leg, Reason, Sides};
use haldane_core::rollout::{Step, Write};

#[derive(Default)]
pub struct TrafficAuditor {
    /// Someone else changed the route, the Services or the pods, and no write of ours answers for what follows.
    pub is_excused: bool,
    weight: Option<u32>,
    /// The revisions that were just scaled to nothing.
    emptied: Vec<u32>,
}

impl TrafficAuditor {
    pub fn stored(&mut self, world: &World, step: &Step) -> Option<String> {
        let split_at = |status: &haldane_api::CanaryStatus| status.release.as_ref()?.phase.split_at;
        let is_routed = step.status.plan.as_ref()?.routing.is_some();
        let begins = split_at(&step.status).is_some() && split_at(&world.status).is_none();
        let canary = step.status.canary.as_ref()?.revision;
        let (sides, split) = world.router.in_force;
        // A last gate that opens at once asks for the next weight in the same step.
        let moves_on = step.notes.iter().any(|note| note.reason == Reason::Advanced);
        let is_in_force = split == if moves_on { &world.status } else { &step.status }.route.as_ref()?.split
            && sides.is_some_and(|sides| sides.canary == Some(canary) || sides == Sides::WIDE);
        let is_rebuilt = step.notes.iter().any(|note| note.reason == Reason::StatusLost);
        (is_routed
            && begins
            && !is_in_force
            && !is_rebuilt
            && !self.is_excused
            && step.status.phase == world.status.phase)
            .then(|| format!("traffic: passes of v{canary} count before its weight is in force"))
    }

    pub fn wrote(&mut self, world: &World, write: &Write) -> Option<String> {
        let (status, now) = (&world.status, world.now);
        match *write {
            Write::Split(split) => {
                let before = std::mem::replace(&mut self.weight, split.map(|split| split.weight));
                let (before, split) = before.zip(split)?;
                if status.activity == Activity::RollingBack && (split.weight > before || split.matching) {
                    return Some(format!("traffic: a rollback went from {before}% to {split:?}"));
                }
                let leg = if split.weight > before { Leg::Canary } else { Leg::Stable };
                let gainer = world.router.written.0?.of(leg)?;
                let is_serving = world.cluster.deployments.keys().any(|&number| world.cluster.ready(number, now) > 0);
                let is_void = split.weight != before && world.cluster.ready(gainer, now) == 0 && is_serving;
                (is_void && !self.is_excused && !is_forced(world))
                    .then(|| format!("traffic: weight went to v{gainer}, which has no ready pod"))
            }
            Write::Scale { owner, replicas } => {
                let revision = owner.stored();
                let is_on_trial = status.canary.as_ref().is_some_and(|canary| canary.revision == revision);
                let is_routed = status.plan.as_ref().is_some_and(|plan| plan.routing.is_some());
                let is_first = world.cluster.deployments.get(&revision)?.existing() == 0 && replicas > 0;
                // A pod that turned ready since the controller last looked was dropped as unready.
                let was_serving = world.cluster.deployments[&revision].cached.ready > 0;
                let is_exposed = world.router.in_force.1.is_none();
                self.emptied.extend(
                    (replicas == 0 && was_serving && !is_forced(world) && status.budget > 1).then_some(revision),
                );
                (is_on_trial && is_routed && is_first && is_exposed && !self.is_excused)
                    .then(|| format!("traffic: v{revision} got pods before the route kept requests from them"))
            }
            Write::Sides(None) => (world.router.in_force.1.is_some() && !self.is_excused)
                .then(|| "traffic: the Services went while the proxies still used them".into()),
            _ => None,
        }
    }

    /// `had_ready` is whether the revision had a ready pod until now.
    pub fn synced(&mut self, world: &World, revision: u32, had_ready: bool) -> Option<String> {
        let was_emptied = self.emptied.extract_if(.., |number| *number == revision).count() > 0;
        let parts = world.router.parts(&world.cluster);
        let is_routed_to = world.router.in_force.1.is_some()
            && parts.iter().any(|(part, selected)| *part > 0.0 && *selected == [revision]);
        (was_emptied && had_ready && is_routed_to && world.cluster.ready(revision, world.now) == 0 && !self.is_excused)
            .then(|| {
                format!("traffic: v{revision} lost its last ready pod while {:?} was in force", world.router.in_force)
            })
    }
}

fn is_forced(world: &World) -> bool {
    world.commands.values().flatten().any(|command| command.now == Some(true))
}
