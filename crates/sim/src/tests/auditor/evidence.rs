//! Checks that each gate opens on evidence, or on a command that was given for it.

use super::Auditor;
use crate::world::World;
use crate::{Behaviour, pods};
use haldane_api::{CanaryStatus, Phase, Plan, Reason, Verb, Verdict};
use haldane_core::rollout::{Note, Step};

/// An approval and a plain `promote` are for the phase in which they were accepted, and no other.
#[derive(Default)]
pub struct Grants {
    pub(super) skips_all: bool,
    skips_phase: bool,
    approves_phase: bool,
}

impl Grants {
    /// Whether a person has skipped the present phase's gate.
    pub fn skips_a_gate(&self) -> bool {
        self.skips_all || self.skips_phase
    }
}

impl Auditor {
    pub(super) fn note_grants(&mut self, world: &World, step: &Step) {
        let accepted = step.notes.iter().filter(|note| note.reason == Reason::CommandAccepted);
        for (revision, (place, _)) in accepted.filter_map(|note| note.revision.zip(note.answers.as_ref())) {
            let command = &world.commands[&revision][*place as usize];
            if self.note_exemption(world, command) {
                continue;
            }
            let is_meant = command.phase.is_none_or(|phase| Some(phase) == world.status.phase);
            let goes_back = world.status.canary.as_ref().is_some_and(|canary| self.proven.contains(&canary.hash));
            self.grants.approves_phase |= command.verb == Verb::Approve && is_meant;
            self.grants.skips_phase |= command.verb == Verb::Promote && is_meant;
            self.grants.skips_all |= command.is_full_promotion() || (command.verb == Verb::Rollback && goes_back);
        }
    }

    /// After an edit, each phase before the present one is no larger than one that was passed, and asks for no approval that was not given.
    fn check_edit(&mut self, world: &World, plan: &Plan, number: u32, budget: u32) {
        let share = |phase: &Phase| {
            phase.count.map_or(u64::from(phase.percent) * u64::from(budget.max(1)), |count| 100 * u64::from(count))
        };
        for skipped in plan.phases.iter().take(number as usize - 1) {
            let is_covered = self.passed.iter().any(|passed| share(passed) >= share(skipped));
            let is_approved = !skipped.approval || self.passed.contains(skipped);
            self.check(is_covered && is_approved, || format!("evidence: an edit at {} skipped {skipped}", world.now));
        }
    }

    pub(super) fn follow_phases(&mut self, world: &World, step: &Step) {
        let (before, after) = (&world.status, &step.status);
        let (Some(canary), Some(old_plan), Some(old_number)) = (&before.canary, &before.plan, before.phase) else {
            return;
        };
        let is_its = |note: &&Note| note.revision == Some(canary.revision) || note.reason == Reason::Promoted;
        let gate_opens =
            step.notes.iter().filter(is_its).any(|note| matches!(note.reason, Reason::Advanced | Reason::Promoted));
        let goes_on = after.canary.as_ref().is_some_and(|now| now.revision == canary.revision) && after.plan.is_some();
        if !gate_opens && !goes_on {
            return;
        }
        let plan = after.plan.as_ref().or(world.plan.as_ref().ok()).unwrap_or(old_plan);
        let keeps_stable = |status: &CanaryStatus| status.release.as_ref().map(|release| release.phase.keeps_stable);
        let stays = (keeps_stable(before), keeps_stable(after)) == (Some(true), Some(false))
            && after.phase == Some(plan.phases.len() as u32);
        let number = after.phase.map_or(plan.phases.len() as u32, |number| number - u32::from(gate_opens && !stays));
        let size = |phase: &Phase| (phase.percent, phase.count, phase.extra, phase.traffic);
        let phase = plan.phases[number as usize - 1];
        if !plan.phases.iter().map(size).eq(old_plan.phases.iter().map(size)) {
            self.check_edit(world, plan, number, after.budget);
            if size(&phase) != size(&old_plan.phases[old_number as usize - 1]) {
                self.grants = Grants { skips_all: self.grants.skips_all, ..Grants::default() };
            }
        } else {
            self.check(number == old_number, || {
                format!("evidence: v{} went to phase {number} with no gate", canary.revision)
            });
        }
        if gate_opens {
            let gated = world.plan.as_ref().unwrap_or(old_plan).in_phase(number);
            self.check_evidence(world, &gated, phase, canary.revision, &canary.hash);
        }
        if gate_opens && !stays {
            self.readings.clear();
            self.grants = Grants { skips_all: self.grants.skips_all, ..Grants::default() };
        }
        // An edit that only adds an approval to a phase that has passed asks for nothing.
        let passed = plan.phases.iter().take((number - u32::from(!gate_opens || stays)) as usize);
        self.passed.extend(passed.filter(|phase| !self.passed.contains(phase)).collect::<Vec<_>>());
    }

    fn check_evidence(&mut self, world: &World, plan: &Plan, phase: Phase, revision: u32, hash: &str) {
        self.advances += 1;
        let pods = world.cluster.deployments.get(&revision).map_or(0, |canary| canary.replicas);
        self.check(pods > 0 || world.has_unwatched_pods(), || format!("evidence: v{revision} advanced with no pods"));
        self.check(world.plan.is_ok(), || format!("evidence: v{revision} advanced on an invalid plan"));
        if self.grants.skips_a_gate() {
            return;
        }
        self.check(!phase.approval || self.grants.approves_phase || world.is_in_lockstep, || {
            format!("evidence: v{revision} advanced with no approval")
        });
        self.check(world.listing_fault.is_none(), || format!("evidence: v{revision} advanced with its pods unseen"));
        self.check_restarts(world, revision, hash);
        if self.stable_before.as_deref() == Some(hash) {
            return;
        }
        let behaviour = world.behaviour(hash);
        let is_hopeless = matches!(behaviour, Behaviour::Down | Behaviour::Silent | Behaviour::Unready);
        self.check(!is_hopeless, || format!("evidence: v{revision} advanced though it is {behaviour:?}"));
        // At the last gate, stable has too few pods to show what share the canary is due.
        if !phase.keeps_stable || behaviour == Behaviour::Unscraped {
            self.check_coverage(world, plan, phase, revision, behaviour);
        }
        for gate in plan.gates.iter().filter(|gate| !gate.advisory) {
            let readings = self.readings.get(&gate.name).cloned().unwrap_or_default();
            let since_breach = || readings.iter().rev().take_while(|reading| reading.verdict != Verdict::Breach);
            let good = since_breach().filter(|reading| reading.value.is_some()).count();
            let passes = since_breach().filter(|reading| reading.verdict == Verdict::Pass);
            let requests: f64 = passes.filter_map(|reading| reading.requests).sum();
            let fresh = readings
                .last()
                .is_some_and(|last| last.value.is_some() && world.now - last.to < gate.interval * 2 + gate.lag);
            let enough = good >= gate.passes as usize
                && (!gate.counts_requests() || requests >= f64::from(gate.min_count))
                && fresh;
            let compared =
                readings.iter().filter(|reading| reading.verdict == Verdict::Pass && reading.stable.is_some());
            let is_trusted = readings.last().is_some_and(|last| last.message.contains("the judge passes it"));
            self.check(!is_trusted || compared.count() >= 3, || {
                format!("evidence: the judge of {} passed v{revision} on fewer than three verdicts", gate.name)
            });
            self.check(enough, || {
                format!("evidence: v{revision} advanced on {good} readings and {requests} requests of {}", gate.name)
            });
        }
    }

    /// Beside a sound stable with most of the requests, a canary that leaves requests or a pod uncounted must not pass.
    fn check_coverage(&mut self, world: &World, plan: &Plan, phase: Phase, revision: u32, behaviour: Behaviour) {
        let Some(stable) = &world.status.stable else { return };
        let share = |revision| world.share(revision);
        let pods = |revision| world.cluster.ready(revision, world.now);
        let due = f64::from(pods(revision)) / f64::from(pods(revision) + pods(stable.revision));
        let is_comparable = share(stable.revision) >= 0.5 && share(revision) <= due + 0.01;
        let is_plain = world.behaviour(&stable.hash) == Behaviour::Good
            && share(revision) > 0.0
            && (is_comparable || (phase.keeps_stable && pods(revision) > 1));
        let is_uncounted = matches!(behaviour, Behaviour::Hangs | Behaviour::Unscraped);
        self.check(!(is_plain && is_uncounted && plan.gates.iter().any(|gate| gate.is_shorthand())), || {
            format!("evidence: v{revision} advanced though it is {behaviour:?}")
        });
    }

    /// No budget of a world is over twice its first, and six more.
    fn check_restarts(&mut self, world: &World, revision: u32, hash: &str) {
        let (live, allowed) = (world.cluster.deployments.get(&revision), (world.setting.replicas * 2 + 6) / 20);
        let exits = live.map_or(0, |live| pods::exits(live, world.behaviour(hash), world.now));
        let is_shared = world.status.stable.iter().any(|stable| world.behaviour(&stable.hash) == Behaviour::Crashes);
        self.check(exits <= allowed.max(1) || is_shared, || {
            format!("evidence: v{revision} advanced after {exits} restarts")
        });
    }
}
