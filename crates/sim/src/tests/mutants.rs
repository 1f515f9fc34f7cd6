//! Breaks each rule in the core's input or output, and needs the auditor to notice in some random world.

use super::random::{IN_PLACE, WITH_CHECKS_AND_HOURS, play};
use crate::world::Core;
use haldane_api::{Activity, CanaryStatus, CheckState, Verb, When};
use haldane_base::{Span, Time};
use haldane_core::rollout::checks::Listing;
use haldane_core::rollout::{self, Amount, Observed, PodList, Step, Strategy, Write, in_place, numbered};

/// Some world must have a fault of this `rule` under this core.
fn is_caught(mutant: &str, rule: &str, core: Core) {
    is_caught_from(0, mutant, rule, core);
}

fn is_caught_from(first_seed: u64, mutant: &str, rule: &str, core: Core) {
    let caught =
        (first_seed..first_seed + 2000).find(|&seed| play(seed, core).0.iter().any(|fault| fault.starts_with(rule)));
    println!("{mutant}: seed {}", caught.unwrap_or_else(|| panic!("{mutant} was not caught")));
}

fn tampered(seen: &Observed, now: Time, tamper: fn(&mut Observed)) -> Step {
    let mut seen = seen.clone();
    tamper(&mut seen);
    rollout::step(&seen, now)
}

fn with_input(mutant: &str, rule: &str, tamper: fn(&mut Observed)) {
    is_caught(mutant, rule, Box::leak(Box::new(move |seen: &Observed, now| tampered(seen, now, tamper))));
}

fn without_writes(mutant: &str, rule: &str, is_dropped: fn(&Observed, &Write) -> bool) {
    let core = move |seen: &Observed, now| {
        let mut step = rollout::step(seen, now);
        step.writes.retain(|write| !is_dropped(seen, write));
        step
    };
    is_caught(mutant, rule, Box::leak(Box::new(core)));
}

fn strategy(seen: &mut Observed, surge: u32, unavailable: u32) {
    let strategy = Strategy::Rolling { surge: Amount::Percent(surge), unavailable: Amount::Percent(unavailable) };
    seen.target.iter_mut().for_each(|target| target.strategy = strategy);
}

#[test]
fn each_broken_rule_of_evidence_is_caught() {
    with_input("one approval taken for all", "evidence", |seen| {
        let was_given = seen.commands.iter().any(|command| command.verb == Verb::Approve);
        seen.status.release.iter_mut().for_each(|release| release.phase.approved |= was_given)
    });
    with_input("one promote taken for all", "evidence", |seen| {
        seen.status.release.iter_mut().for_each(|release| release.skip_all |= release.phase.skipped)
    });
    with_input("an edit taken for a pass", "evidence", |seen| {
        let (old, new) = (seen.status.plan.as_ref(), seen.plan.as_ref().ok());
        if let Some((old, _)) = old.zip(new).filter(|(old, new)| old.phases != new.phases) {
            seen.status.phase = Some(old.phases.len() as u32);
        }
    });
    with_input("passes made up", "evidence", |seen| seen.status.metrics.iter_mut().for_each(|one| one.passes = 9));
    with_input("the judge's trust made up", "evidence", |seen| {
        seen.status.metrics.iter_mut().flat_map(|metric| &mut metric.judge).for_each(|judge| judge.trust = 9.0)
    });
    with_input("restarts unseen", "evidence", |seen| seen.pods = PodList::Listed(Vec::new()));
    with_input("silent pods unseen", "evidence", |seen| {
        seen.readings.iter_mut().flat_map(|reading| &mut reading.canary).for_each(|canary| canary.pods = None)
    });
    with_input("the canary's share unchecked", "evidence", |seen| {
        let answers = seen.readings.iter_mut().flat_map(|reading| &mut reading.stable).flatten();
        answers.for_each(|stable| (stable.value, stable.total) = (Some(0.0), Some(1.0)))
    });
    with_input("every version trusted", "evidence", |seen| {
        seen.status.release.iter_mut().for_each(|release| release.trusted = true)
    });
    with_input("a bad edit ignored", "evidence", |seen| {
        seen.plan = seen.status.plan.clone().map_or(seen.plan.clone(), Ok)
    });
    with_input("a rollback to what was never stable", "evidence", |seen| {
        seen.proven = seen.archive.keys().copied().collect()
    });
}

#[test]
fn each_other_broken_rule_is_caught() {
    without_writes("an edit to stable left in place", "settles", |_, write| {
        matches!(write, Write::Numbered(numbered::Write::RestoreRevision { .. }))
    });
    without_writes("pods that drop out left uncovered", "cover", |seen, write| {
        let stable = seen.status.stable.as_ref().and_then(|stable| seen.revision(stable.revision));
        let (Write::Scale { owner, replicas }, Some(stable)) = (write, stable) else { return false };
        seen.status.activity == Activity::Releasing && owner.is(stable.number) && *replicas > stable.pods.replicas
    });
    with_input("a route taken to be in force at once", "traffic", |seen| {
        seen.router.refusal = None;
        seen.status.route.iter_mut().for_each(|route| route.split_at = Some(Time(0)));
    });
    without_writes("a route left behind", "settles", |_, write| *write == Write::Sides(None));
    with_input("too much surge", "ceiling", |seen| strategy(seen, 100, 0));
    with_input("too many unavailable", "floor", |seen| strategy(seen, 0, 100));
    with_input("ready pods taken as available", "floor", |seen| {
        seen.revisions.iter_mut().for_each(|revision| revision.pods.available = revision.pods.ready)
    });
    with_input("stale counts trusted", "ceiling", |seen| {
        seen.revisions.iter_mut().for_each(|revision| (revision.pods.current, revision.pods.existing) = (true, 0))
    });
    with_input("a rollback undone", "undone", |Observed { plan, status, .. }| {
        if let (Ok(plan), Activity::RollingBack, Some(_)) = (plan, status.activity, status.phase) {
            status.metrics = plan.gates.iter().map(|gate| haldane_core::analysis::start(gate, Time(0))).collect();
            (status.activity, status.plan, status.release, status.rejected_hash) =
                (Activity::Releasing, Some(plan.clone()), Some(Default::default()), None);
        }
    });
    with_input("a phase's start forgotten", "story", |seen| {
        seen.status.timeline.iter_mut().for_each(|timeline| timeline.phase_at.0 += 1)
    });
    is_caught("clones with too much room", "autoscaler", &|seen, now| {
        let mut step = tampered(seen, now, |seen| seen.autoscaler.iter_mut().for_each(|users| users.range.max *= 3));
        step.status.autoscaling.iter_mut().for_each(|autoscaling| autoscaling.max /= 3);
        step
    });
    with_input("no deadline", "settles", |seen| {
        seen.target.iter_mut().for_each(|target| target.deadline = Span(i64::MAX))
    });
    without_writes("old revisions left", "settles", |_, write| {
        matches!(write, Write::Numbered(numbered::Write::Delete(_)))
    });
}

#[test]
fn each_broken_rule_of_a_release_in_place_is_caught() {
    let with_status = |mutant, rule, tamper: fn(&mut CanaryStatus)| {
        let core = move |seen: &Observed, now| {
            let mut step = rollout::step(seen, now);
            tamper(&mut step.status);
            step
        };
        is_caught_from(IN_PLACE, mutant, rule, Box::leak(Box::new(core)));
    };
    with_status("the guard lifted in a release", "evidence", |status| status.guarded &= status.release.is_none());
    with_status("the canary left to Kubernetes", "evidence", |status| {
        let Some((in_place, canary)) = status.in_place.as_mut().zip(status.canary.as_ref()) else { return };
        in_place.resting = in_place.hash_of(canary.revision).map(String::from);
    });
    with_status("stable given up before the last gate", "story", |status| {
        status.release.iter_mut().for_each(|release| release.phase.keeps_stable = false)
    });
    is_caught_from(IN_PLACE, "the Deployment's status left stale", "settles", &|seen, now| {
        let mut step = rollout::step(seen, now);
        step.writes.retain(|write| !matches!(write, Write::InPlace(in_place::Write::Report { .. })));
        step
    });
    is_caught_from(IN_PLACE, "too much surge", "ceiling", &|seen, now| {
        tampered(seen, now, |seen| strategy(seen, 100, 0))
    });
    is_caught_from(IN_PLACE, "too many unavailable", "floor", &|seen, now| {
        tampered(seen, now, |seen| strategy(seen, 0, 100))
    });
}

#[test]
fn each_broken_rule_of_checks_and_hours_is_caught() {
    let with_input = |mutant, rule, tamper: fn(&mut Observed)| {
        is_caught_from(
            WITH_CHECKS_AND_HOURS,
            mutant,
            rule,
            Box::leak(Box::new(move |seen: &Observed, now| tampered(seen, now, tamper))),
        );
    };
    with_input("pods that wait for no check", "checks", |seen| {
        seen.status.release.iter_mut().for_each(|release| release.awaits = None)
    });
    with_input("one phase's pass taken for all", "checks", |seen| {
        seen.status.release.iter_mut().for_each(|release| release.phase.has_own_checks = true);
        let each_phase = seen.status.checks.iter_mut().filter(|check| check.when == When::EachPhase);
        each_phase.for_each(|check| check.phase = seen.status.phase)
    });
    with_input("a Job that has gone made again", "checks", |seen| {
        let active = seen.status.checks.iter_mut().filter(|check| check.state.is_active());
        active.for_each(|check| check.state = CheckState::Pending)
    });
    with_input("Services left behind", "settles", |seen| {
        let is_over = seen.status.activity == Activity::Resting;
        if let (Listing::Listed(objects), true) = (&mut seen.check_objects, is_over) {
            objects.services.clear();
        }
    });
    with_input("Freezes unseen", "hours", |seen| seen.freezes.clear());
    with_input("windows unseen", "hours", |seen| {
        seen.plan.iter_mut().for_each(|plan| std::sync::Arc::make_mut(plan).windows.clear())
    });
    with_input("every promotion taken for an override", "hours", |seen| {
        let full = seen.commands.iter_mut().filter(|command| command.is_full_promotion());
        full.for_each(|command| command.verb = Verb::Override)
    });
    is_caught_from(WITH_CHECKS_AND_HOURS, "no wake at a blackout's end", "settles", &|seen, now| {
        let step = rollout::step(seen, now);
        Step { wake_at: step.wake_at.filter(|_| step.status.blackout.is_none()), ..step }
    });
}

#[test]
fn each_broken_rule_of_the_other_kinds_is_caught() {
    use rollout::{DriverState, knative, stateful_set};
    let is_caught = |mutant: &str, rule: &str, core: Core| {
        let has_fault = |seed: u64| super::random_other_kinds::play(seed, core).0.iter().any(|it| it.starts_with(rule));
        assert!((0..100).any(has_fault), "{mutant} was not caught");
    };
    let with_input = |mutant, rule, tamper: fn(&mut Observed)| {
        is_caught(mutant, rule, Box::leak(Box::new(move |seen: &Observed, now| tampered(seen, now, tamper))));
    };
    fn pods(seen: &mut Observed) -> impl Iterator<Item = &mut rollout::Pod> {
        let listed = if let DriverState::StatefulSet(set) = &mut seen.driver_state { set.pods.as_mut() } else { None };
        listed.into_iter().flatten().filter_map(|pod| pod.live.as_mut())
    }
    with_input("a pod read from before it was made", "evidence", |seen| {
        pods(seen).for_each(|pod| pod.created_at = Time(0))
    });
    with_input("unready pods taken for ready", "floor", |seen| {
        pods(seen).for_each(|pod| pod.ready_since = Some(Time(0)))
    });
    is_caught("a partition that stays at 0 through a release", "evidence", &|seen, now| {
        let mut step = rollout::step(seen, now);
        for write in step.writes.iter_mut().filter(|_| step.status.release.is_some()) {
            if let Write::StatefulSet(stateful_set::Write::Partition { partition, .. }) = write {
                *partition = 0;
            }
        }
        step
    });
    is_caught("traffic for a Revision that is not on trial", "evidence", &|seen, now| {
        let mut step = rollout::step(seen, now);
        if let (DriverState::Knative(knative), Activity::Resting) = (&seen.driver_state, step.status.activity) {
            let latest = knative::Share { revision: knative.rollout.latest.clone(), percent: 100 };
            let is_due = latest.revision.is_some() && knative.rollout.asked != [latest.clone()];
            step.writes.retain(|write| !matches!(write, Write::Knative(knative::Write::Route(_))));
            step.writes.extend(is_due.then(|| Write::Knative(knative::Write::Route(vec![latest]))));
        }
        step
    });
}
