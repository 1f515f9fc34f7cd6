//! Checks the promises against the simulated world's own truth, with arithmetic of its own.

mod checks;
mod evidence;
mod hours;
mod in_place;
mod other_kinds;

use std::collections::{BTreeMap, BTreeSet};

use super::record::Record;
use super::traffic_auditor::TrafficAuditor;
use crate::cluster::{Deployment, TARGET};
use crate::world::{Before, Watcher, World};
use evidence::Grants;
use haldane_api::{Activity, Milestone, Phase, ReadingRecord, Reason, Verb, Verdict};
use haldane_base::Time;
use haldane_core::rollout::{Amount, Step, Strategy, Write, numbered};

#[derive(Default)]
pub struct Auditor {
    pub faults: Vec<String>,
    pub traffic: TrafficAuditor,
    pub record: Option<Record>,
    /// The floor and the ceiling when each Deployment was last scaled.
    bounds: BTreeMap<u32, (u32, u32)>,
    /// The present phase's readings, by metric.
    readings: BTreeMap<String, Vec<ReadingRecord>>,
    /// What people have granted the running release.
    grants: Grants,
    exemptions: Vec<hours::Exemption>,
    checks: checks::CheckRecord,
    other_kind: other_kinds::OtherKindRecord,
    /// A StatefulSet lost pods, or was scaled, after the write that stops one.
    pub pods_dropped_out: bool,
    /// Someone has deleted stable's ReplicaSet beside a full canary, and the next has yet to report a pod.
    pub stable_is_lost: bool,
    /// The phases that it has passed.
    passed: Vec<Phase>,
    judged_until: BTreeMap<(u32, String), Time>,
    rolled_back: BTreeSet<u32>,
    /// The versions that were rolled back.
    rejected: BTreeSet<String>,
    /// The target's ReplicaSet was scaled while the guard was off or in the other mode, and has yet to act on that.
    target_was_free: bool,
    /// In place, Kubernetes has added canary pods for a rise of the replicas, and some are still starting.
    kubernetes_grew_canary: bool,
    made: BTreeSet<u32>,
    replicas: BTreeMap<u32, u32>,
    /// Versions that have been stable, which `haldane rollback` may bring back.
    pub proven: BTreeSet<String>,
    /// The one that the last promotion replaced, which needs no passes.
    stable_before: Option<String>,
    pub advances: u32,
    milestones: BTreeMap<u32, Vec<Milestone>>,
    spans: BTreeSet<String>,
    /// The parents that spans have named, and that have not ended yet.
    awaited: BTreeSet<String>,
}

fn bounds(budget: u32, strategy: Strategy) -> (u32, u32) {
    let Strategy::Rolling { surge, unavailable } = strategy else { return (budget, budget + 1) };
    let pods = |amount, round: fn(f64) -> f64| match amount {
        Amount::Pods(pods) => pods,
        Amount::Percent(percent) => round(f64::from(budget * percent) / 100.0) as u32,
    };
    match (pods(surge, f64::ceil), pods(unavailable, f64::floor)) {
        (0, 0) => (budget.saturating_sub(1), budget),
        (surge, unavailable) => (budget.saturating_sub(unavailable), budget + surge),
    }
}

/// The most pods in a rollback that has a surge of its own.
fn rollback_ceiling(world: &World, budget: u32) -> Option<u32> {
    let surge = world.target.rollback_surge.filter(|_| world.status.activity == Activity::RollingBack)?;
    Some(bounds(budget, Strategy::Rolling { surge, unavailable: Amount::Pods(0) }).1)
}

/// A standard release's canary pods.
fn extra(world: &World) -> u32 {
    let phases = world.status.plan.iter().flat_map(|plan| &plan.phases);
    let phase = (1..).zip(phases).find(|(number, phase)| Some(*number) == world.status.phase && phase.extra);
    phase.map_or(0, |(_, phase)| phase.count.unwrap_or((world.status.budget * phase.percent).div_ceil(100)))
}

/// What an autoscaler has just done to the other side is part of the budget, though the cache has yet to show it.
fn allowing_for_autoscalers(world: &World, moved: u32, floor: u32, ceiling: u32) -> (u32, u32) {
    let others = world.cluster.deployments.iter().filter(|(number, _)| ![TARGET, moved].contains(number));
    others.fold((floor, ceiling), |(floor, ceiling), (_, live)| {
        let (now, seen) = (live.replicas, live.cached.replicas);
        (floor.saturating_sub(seen.saturating_sub(now)), ceiling + now.saturating_sub(seen))
    })
}

impl Auditor {
    /// Someone else deleted it, so it may be made again, and no write of ours answers for its pods.
    pub fn excuse(&mut self, revision: u32) {
        self.made.remove(&revision);
        self.replicas.remove(&revision);
        self.bounds.clear();
    }

    /// Pods dropped out by themselves, so the last writes no longer answer for the floor.
    pub fn excuse_the_floor(&mut self) {
        self.bounds.values_mut().for_each(|(floor, _)| *floor = 0);
    }

    /// A release that has seen all there is to see, and writes nothing, has asked stable for what the floor lacks.
    fn check_cover(&mut self, world: &World, step: &Step) {
        let (status, all) = (&world.status, &world.cluster.deployments);
        let is_seen = all.values().all(|live| {
            let pods = &live.cached;
            pods.current && pods.existing == live.replicas && pods.available == live.available(world.now)
        });
        let is_idle = step.writes.is_empty() && step.status.decides_like(status) && is_seen;
        let has_both = status.stable.iter().chain(&status.canary).all(|side| all.contains_key(&side.revision));
        // Pods that an autoscaler has just added to the canary raise the floor while they start.
        self.kubernetes_grew_canary &= all.values().any(|live| live.cached.available < live.replicas);
        let is_growing = (status.autoscaling.is_some() || self.kubernetes_grew_canary)
            && all.values().all(|live| live.dropped_out == 0);
        if !is_idle || !has_both || status.activity != Activity::Releasing || is_growing {
            return;
        }
        let is_stable = |number: &u32| status.stable.as_ref().is_some_and(|stable| stable.revision == *number);
        let part =
            |(number, live): (&u32, &Deployment)| if is_stable(number) { live.replicas } else { live.cached.ready };
        let (coming, (floor, _)) = (all.iter().map(part).sum::<u32>(), bounds(status.budget, world.target.strategy));
        self.check(coming >= floor, || format!("cover: {coming} pods serve or are stable's, under {floor}"));
    }

    fn check(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        if !holds {
            self.faults.push(fault());
        }
    }

    /// People hear once of each start and end, and a finished release's trace is one whole tree.
    fn check_story(&mut self, world: &World, step: &Step) {
        let (before, after) = (&world.status, &step.status);
        // What was told before went with the status.
        if before.state.is_none() {
            self.awaited.clear();
        }
        if let Some(rebuilt) = step.notes.iter().find(|note| note.reason == Reason::StatusLost) {
            self.milestones.retain(|revision, _| *revision <= after.last_revision);
            self.milestones.extend(rebuilt.revision.map(|revision| (revision, vec![Milestone::Started])));
        }
        for (revision, milestone) in step.notes.iter().filter_map(|note| note.revision.zip(note.milestone)) {
            self.milestones.entry(revision).or_default().push(milestone);
        }
        for (side, is_stable) in [(&after.canary, false), (&after.stable, true)] {
            let Some(revision) = side.as_ref().map(|side| side.revision) else { continue };
            let mut told = self.milestones.get(&revision).cloned().unwrap_or_default();
            told.retain(|milestone| *milestone != Milestone::AwaitingApproval);
            let was_on_trial = before.canary.as_ref().is_some_and(|canary| canary.revision == revision);
            let want: &[Milestone] = match after.activity {
                _ if is_stable && !was_on_trial => continue,
                _ if is_stable => &[Milestone::Started, Milestone::Promoted],
                Activity::RollingBack => &[Milestone::Started, Milestone::RollingBack],
                _ => &[Milestone::Started],
            };
            self.check(told == want, || format!("story: of v{revision}, people heard {told:?}"));
        }
        for ended in &step.ended_parts {
            self.spans.insert(ended.id());
            self.awaited.extend(ended.parent_id());
        }
        self.awaited.retain(|parent| !self.spans.contains(parent));
        let is_running = after.canary.is_some();
        self.check(after.trace_id().is_some() == is_running, || "story: the trace and the release differ".into());
        self.check(is_running || self.awaited.is_empty(), || "story: a span has no parent".into());
    }
}

impl Watcher for Auditor {
    fn stored(&mut self, world: &World, step: &Step) {
        if let Some(record) = &mut self.record {
            record.step(world.now, step);
        }
        let (before, after) = (&world.status, &step.status);
        for undone in step.notes.iter().filter(|note| note.reason == Reason::Undone).filter_map(|note| note.revision) {
            let restored = after.stable.as_ref().unwrap();
            self.check(self.proven.contains(&restored.hash), || {
                format!("evidence: v{} was never stable", restored.revision)
            });
            self.excuse(restored.revision);
            self.milestones.insert(undone, vec![Milestone::Started]);
        }
        let was_undoing = before.rollback.as_ref().is_some_and(|rollback| rollback.reason == Reason::Undone);
        let is_called_off = was_undoing && step.notes.iter().any(|note| note.message.contains("is called off"));
        if let Some(stable) = after.stable.as_ref().filter(|_| is_called_off) {
            self.rolled_back.remove(&stable.revision);
            self.milestones.insert(stable.revision, vec![Milestone::Started, Milestone::Promoted]);
        }
        self.target_was_free |=
            !before.guarded && world.cluster.deployments.get(&TARGET).is_some_and(|own| own.sync_at.is_some());
        self.check_story(world, step);
        if world.kind().is_deployment() {
            self.check_cover(world, step)
        } else {
            self.follow_other_kind(world, step)
        }
        self.faults.extend(self.traffic.stored(world, step));
        let number = |side: &Option<haldane_api::Side>| side.as_ref().map(|side| side.revision);
        for (revision, reading) in &step.readings {
            if matches!(reading.verdict, Verdict::Pass | Verdict::Breach) {
                let last = self.judged_until.insert((*revision, reading.metric.clone()), reading.to);
                self.check(last <= Some(reading.from), || format!("evidence: a window of v{revision} counted twice"));
            }
            self.readings.entry(reading.metric.clone()).or_default().push(reading.clone());
        }
        self.note_grants(world, step);
        self.check_jobs_of_gate(world, step);
        self.follow_phases(world, step);
        self.check_hours(world, step);
        let is_promoted = step.notes.iter().any(|note| note.reason == Reason::Promoted);
        if is_promoted {
            self.stable_before = before.stable.as_ref().map(|stable| stable.hash.clone());
        }
        let new_stable =
            after.stable.as_ref().filter(|_| number(&after.stable) != number(&before.stable) && !is_promoted);
        if let Some(stable) = new_stable.filter(|_| after.activity == Activity::Adopting) {
            let is_retried = world.commands.values().flatten().any(|command| command.verb == Verb::Retry);
            self.check(is_retried || !self.rejected.contains(&stable.hash), || {
                format!("evidence: v{} was adopted on a version that was rolled back", stable.revision)
            });
        } else if let Some(stable) = new_stable.filter(|_| !world.deleting) {
            self.check(self.proven.is_empty() || self.proven.contains(&stable.hash), || {
                format!("evidence: v{} became stable with no gate", stable.revision)
            });
        }
        if number(&before.canary) != number(&after.canary) || after.activity != Activity::Releasing {
            (self.readings, self.grants, self.passed) = Default::default();
            self.grants.skips_all = after.canary.as_ref().is_some_and(|canary| self.is_exempt(&canary.hash));
        }
        // What was rejected is known only to the status.
        if step.notes.iter().any(|note| note.reason == Reason::StatusLost) {
            self.rejected.clear();
        }
        let rollback = after.rollback.as_ref().filter(|rollback| rollback.reason != Reason::Reverted);
        let leaving = after.canary.as_ref().filter(|_| before.activity == Activity::Releasing && rollback.is_some());
        self.rejected.extend(leaving.map(|canary| canary.hash.clone()));
        self.rejected.retain(|hash| after.stable.as_ref().is_none_or(|stable| stable.hash != *hash));
        self.proven.extend(after.stable.as_ref().map(|stable| stable.hash.clone()));
        self.rolled_back.extend(number(&after.canary).filter(|_| after.activity == Activity::RollingBack));
        let on_trial = number(&after.canary).filter(|_| after.activity == Activity::Releasing);
        for revision in [number(&after.stable), on_trial].into_iter().flatten() {
            self.check(!self.rolled_back.contains(&revision), || {
                format!("undone: v{revision} came back from its rollback")
            });
        }
    }

    fn wrote(&mut self, world: &World, write: &Write) {
        if let Some(record) = &mut self.record {
            record.write(world.now, write);
        }
        self.faults.extend(self.traffic.wrote(world, write));
        self.check_jobs_of_write(world, write);
        self.check_report(world);
        self.pods_dropped_out &= !matches!(write, Write::StatefulSet(_));
        match (write, self.scaled(world, write)) {
            (_, Some((revision, replicas))) => {
                let (floor, ceiling) = bounds(world.status.budget, world.target.strategy);
                let ceiling = rollback_ceiling(world, world.status.budget).unwrap_or(ceiling);
                let (floor, ceiling) =
                    allowing_for_autoscalers(world, revision, floor, ceiling.max(world.status.budget + extra(world)));
                // A pod of this side that Kubernetes had yet to report as available was never capacity to keep.
                // The target's pods are counted from its ReplicaSet, which no precondition on the write covers.
                let reported =
                    |live: &Deployment| if revision == TARGET { live.cached.available } else { live.status.available };
                let scaled = world.cluster.deployments.get(&revision);
                let unreported = scaled.map_or(0, |live| live.available(world.now).saturating_sub(reported(live)));
                let floor = floor.min(world.cluster.totals(world.now).1 - unreported);
                let rollback =
                    world.status.rollback.as_ref().filter(|_| world.status.activity == Activity::RollingBack);
                let was_asked = world.latest_commands().iter().any(|command| command.now == Some(true));
                let is_forced = rollback.is_some_and(|rollback| rollback.now) && was_asked;
                self.bounds.values_mut().filter(|_| is_forced).for_each(|(floor, _)| *floor = 0);
                // Scaling a lone Deployment is Kubernetes' own business, as is which of its pods go.
                let mut others = world.cluster.deployments.iter().filter(|(number, _)| **number != revision);
                let is_alone = others.all(|(_, other)| other.existing() == 0);
                let floor = if is_forced || is_alone && replicas >= world.status.budget { 0 } else { floor };
                self.bounds.insert(revision, (floor, ceiling));
                let grew = replicas > self.replicas.insert(revision, replicas).unwrap_or(0);
                self.check(!grew || !self.rolled_back.contains(&revision), || {
                    format!("undone: v{revision} grew after its rollback")
                });
            }
            (&Write::Numbered(numbered::Write::Create { revision, .. }), _) => {
                let is_new = self.made.insert(revision);
                self.check(is_new, || format!("numbers: v{revision} was used twice"));
            }
            _ => {}
        }
    }

    fn autoscaled(&mut self, world: &World, revision: u32, to: u32) {
        self.bounds.clear();
        let (from, range) = (world.cluster.deployments[&revision].replicas, world.autoscalers.clones[&revision]);
        self.replicas.insert(revision, to);
        // Until the controller has caught up with an edit, a clone is only as it last left it.
        let is_calm = world.weather.write_fails == 0.0 && world.weather.crashes == 0.0;
        let Some(seen) = world.status.autoscaling.as_ref().filter(|_| is_calm) else { return };
        let all = world.cluster.deployments.range(1..).map(|(_, live)| live.replicas).sum::<u32>() + to - from;
        let ceiling = bounds(seen.max, world.target.strategy).1.max(seen.max + extra(world));
        let ceiling = ceiling.max(rollback_ceiling(world, seen.max).unwrap_or(0));
        self.check(to < from || all <= ceiling, || {
            format!("autoscaler: v{revision} went to {to} in {range:?}, which makes {all} pods")
        });
    }

    fn resized(&mut self, world: &World, key: u32, to: u32) {
        self.check_kubernetes(world, key, to);
    }

    fn started(&mut self, world: &World, ordinal: u32) {
        self.check_new_pod(world, ordinal);
    }

    fn stops(&mut self, world: &World, ordinal: u32) {
        self.check_stop(world, ordinal);
    }

    fn rerouted(&mut self, world: &World) {
        self.check_route(world);
    }

    fn reported(&mut self, world: &World) {
        self.check_report(world);
    }

    fn rebound(&mut self, moves: &[(u32, Option<u32>)]) {
        self.target_was_free |= moves.iter().any(|(_, to)| *to == Some(TARGET));
        in_place::rekey(&mut self.bounds, moves);
        in_place::rekey(&mut self.replicas, moves);
    }

    fn synced(&mut self, world: &World, revision: u32, ((pods_before, available_before), had_ready): Before) {
        self.faults.extend(self.traffic.synced(world, revision, had_ready));
        let (pods, available) = world.cluster.totals(world.now);
        let was_allowed = revision == TARGET && std::mem::take(&mut self.target_was_free);
        let ungated =
            revision == TARGET && pods > pods_before && !was_allowed && world.status.guarded && !world.deleting;
        self.check(!ungated, || "evidence: the user's Deployment started pods".into());
        if let Some((floor, ceiling)) = self.bounds.remove(&revision) {
            self.check(pods <= pods_before || pods <= ceiling, || format!("ceiling: {pods} pods, over {ceiling}"));
            self.check(available >= available_before || available >= floor, || {
                format!("floor: {available} available, under {floor}")
            });
        }
    }
}
