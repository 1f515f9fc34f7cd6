//! Checks what Kubernetes is let do in place, and what `kubectl rollout status` would say.

use std::collections::BTreeMap;

use super::Auditor;
use crate::cluster::UNBOUND;
use crate::world::{World, is_complete};
use haldane_api::{Activity, Mode};
use haldane_base::version;
use haldane_core::rollout::{Owner, Write, in_place};

pub fn rekey<T>(by_key: &mut BTreeMap<u32, T>, moves: &[(u32, Option<u32>)]) {
    let moved = Vec::from_iter(moves.iter().filter_map(|(from, to)| Some((by_key.remove(from)?, (*to)?))));
    by_key.extend(moved.into_iter().map(|(value, key)| (key, value)));
}

impl Auditor {
    /// The key of the pods that a write moves, and how many it asks for. In place, the target's own replicas move none.
    pub(super) fn scaled(&self, world: &World, write: &Write) -> Option<(u32, u32)> {
        match write {
            Write::Scale { owner: Owner::Target, .. } if world.mode_in_force() == Mode::InPlace => None,
            Write::Scale { owner, replicas } => Some((owner.stored(), *replicas)),
            Write::InPlace(in_place::Write::Resize { replica_set, replicas }) => {
                let key = world.named(replica_set)?;
                (self.replicas.get(&key) != Some(replicas) && key >= UNBOUND).then_some((key, *replicas))
            }
            _ => None,
        }
    }

    /// Kubernetes starts pods only of stable, or of a canary that has some, and takes away only what the user has scaled away.
    pub(super) fn check_kubernetes(&mut self, world: &World, key: u32, to: u32) {
        self.bounds.clear();
        self.replicas.insert(key, to);
        self.traffic.is_excused |= to == 0;
        let (live, status) = (&world.cluster.deployments[&key], &world.status);
        if status.stable.is_none() {
            return;
        }
        let is_stables = status.stable.as_ref().is_some_and(|stable| stable.hash == live.hash);
        let is_on_trial = status.activity == Activity::Releasing
            && status.canary.as_ref().is_some_and(|canary| canary.revision == key);
        self.kubernetes_grew_canary |= is_on_trial;
        let is_for_a_rise = live.replica_set.as_ref().is_some_and(|set| set.desired < Some(world.target.replicas));
        let may_grow = is_stables || (is_on_trial && live.replicas > 0 && is_for_a_rise);
        self.check(to < live.replicas || may_grow, || {
            format!("evidence: Kubernetes started pods of the version {}", live.hash)
        });
        let left = world.replica_sets().iter().map(|(_, other, _)| other.replicas).sum::<u32>() + to - live.replicas;
        self.check(to > live.replicas || left >= world.target.replicas, || {
            format!("floor: Kubernetes left {left} pods")
        });
    }

    /// It must not succeed for a version that is still on trial, unless a person has waived the gates.
    pub(super) fn check_report(&mut self, world: &World) {
        let (status, replicas) = (&world.status, world.target.replicas);
        let on_trial = status.canary.as_ref().filter(|canary| canary.hash == version::template(&world.target.hash));
        let is_gated = on_trial.is_some() && status.release.as_ref().is_some_and(|release| !release.skip_all);
        let succeeds = status.in_place.is_some() && is_complete(&world.rollout_status(), replicas);
        let stable = status.stable.as_ref().and_then(|stable| world.cluster.deployments.get(&stable.revision));
        self.stable_is_lost &= stable.is_none_or(|live| live.status.existing == 0);
        // Beside a canary with a full set, which one replica always is, every pod is new as soon as stable's are lost.
        let is_preventable = replicas > 1 && !self.stable_is_lost;
        self.check(!(succeeds && is_gated && is_preventable && status.budget == replicas), || {
            "story: kubectl rollout status succeeds before the promotion".into()
        });
    }
}
