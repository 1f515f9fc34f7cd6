//! The states that a random world may settle in.

use super::random::IN_PLACE;
use crate::Behaviour;
use crate::cluster::TARGET;
use crate::world::{World, labels};
use haldane_api::{Activity, Mode, Reason, State};
use haldane_base::version;
use haldane_core::workload::rollout_status::Progress;

/// Whether the world is as it should be once nothing more happens. `wanted` is the budget that the user last asked for.
pub fn is_at_an_end(world: &World, wanted: u32) -> bool {
    let (status, deployments) = (&world.status, &world.cluster.deployments);
    let running: Vec<(u32, u32)> =
        deployments.iter().map(|(&number, of)| (number, of.existing())).filter(|(_, pods)| *pods > 0).collect();
    let stable_is_broken =
        status.stable.as_ref().is_some_and(|stable| world.behaviour(&stable.hash) == Behaviour::Unready);
    if stable_is_broken && status.is_stalled() {
        return true;
    }
    let has_leftovers = status.has_check_objects || !world.jobs.services.is_empty();
    if has_leftovers && status.activity != Activity::Releasing && !world.deleting {
        return false;
    }
    let hpa = &world.autoscalers;
    if hpa.has_decoy || hpa.users.as_ref().is_some_and(|users| users.is_parked) {
        return false;
    }
    if world.router.in_force != (None, None) && status.activity != Activity::Releasing {
        return false;
    }
    if world.target_is_deleted {
        return deployments.is_empty()
            && (world.archive.is_empty() || world.deleting)
            && if world.deleting { !world.has_finalizer } else { status.reason == Some(Reason::TargetNotFound) };
    }
    if !deployments.contains_key(&TARGET) {
        return is_at_an_end_in_place(world);
    }
    if world.deleting {
        return !world.has_finalizer
            && hpa.clones.is_empty()
            && deployments.len() == 1
            && !world.target.paused
            && deployments[&TARGET].existing() == world.target.replicas;
    }
    let Some(stable) = &status.stable else { return status.reason == Some(Reason::UnsupportedStrategy) };
    // In place, an autoscaler may have set the budget.
    let wanted = if world.setting.seed >= IN_PLACE { status.budget } else { wanted };
    let range = hpa.users.as_ref().map(|users| users.range).filter(|_| world.replicas.is_none() && status.budget > 0);
    let wanted = range.map_or(wanted, |range| range.clamp(status.budget));
    let is_waiting = status.activity == Activity::Releasing && wanted <= 1;
    let has_whole_range = hpa.clones == range.map(|range| (stable.revision, range)).into_iter().collect();
    let is_pruned = world.archive.len() <= world.history_limit as usize + 2;
    let covers =
        |hash: &str| world.disruption_budget.as_ref().is_some_and(|budget| budget.selector.matches(&labels(hash)));
    let is_protected_once =
        world.protections.contains_key(&stable.revision) == (covers(&world.target.hash) && !covers(&stable.hash));
    if !((has_whole_range && is_protected_once) || is_waiting) || !is_pruned {
        return false;
    }
    let runs_stable = running == Vec::from_iter((wanted > 0).then_some((stable.revision, wanted)))
        && world.target.replicas == 0
        && !world.target.paused;
    // An edit stays if the target's was taken back before any controller saw it.
    let runs = deployments.get(&stable.revision).map(|live| version::template(&live.hash));
    let is_unedited = runs == Some(version::template(&stable.hash))
        || status.rejections.iter().all(|rejection| runs != Some(version::template(&rejection.hash)));
    runs_stable
        && is_unedited
        && match status.state {
            Some(State::Healthy) => stable.hash == world.target.hash && deployments.len() == 2,
            Some(State::RolledBack) => stable.hash != world.target.hash && deployments.len() == 2,
            _ => matches!(status.reason, Some(Reason::ZeroBudget | Reason::UnsupportedStrategy)) && wanted <= 1,
        }
}

/// Stable has every pod, and the Deployment's own status tells the outcome.
fn is_at_an_end_in_place(world: &World) -> bool {
    let (status, replicas, reported) = (&world.status, world.target.replicas, world.rollout_status());
    let running = Vec::from_iter(world.cluster.deployments.values().filter(|live| live.existing() > 0));
    let runs_only = |hash: &str| {
        running.len() == usize::from(replicas > 0)
            && running.iter().all(|live| live.hash == hash && live.existing() == replicas)
    };
    let is_bare = world.autoscalers.clones.is_empty() && world.replica_sets().len() == world.cluster.deployments.len();
    if world.deleting {
        let is_stuck = world.behaviour(&world.target.hash) == Behaviour::Unready;
        return !world.has_finalizer && is_bare && (runs_only(&world.target.hash) || is_stuck);
    }
    let Some(stable) = &status.stable else {
        return matches!(status.reason, Some(Reason::UnsupportedStrategy | Reason::TargetRolling));
    };
    let is_true = reported.is_current && reported.pods == replicas;
    let is_kept = Vec::from_iter(world.marked_stable.iter().filter(|number| world.archive.contains_key(number)))
        == [&stable.revision]
        && world.archive.len() <= world.history_limit as usize + 2;
    is_bare
        && is_true
        && is_kept
        && runs_only(&stable.hash)
        && match status.state {
            Some(State::Healthy) if world.mode == Mode::Numbered => false,
            Some(State::Healthy) => stable.hash == world.target.hash && reported.updated == replicas,
            Some(State::RolledBack) => {
                stable.hash != world.target.hash && (reported.progress == Progress::Failed || replicas == 0)
            }
            _ => matches!(status.reason, Some(Reason::ZeroBudget | Reason::UnsupportedStrategy)) && replicas <= 1,
        }
}
