//! What people, tools and faults do to a random world while it runs.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, seq::IndexedRandom};
use serde_json::json;

use super::auditor::Auditor;
use super::random::{IN_PLACE, autoscale, budget, pick, plan};
use crate::Behaviour;
use crate::jobs::JobFault;
use crate::world::{World, labels};
use haldane_api::{Activity, CanaryStatus, Check, CheckState, Mode, Plan, Reason, State, Verb, When};
use haldane_base::{Span, Time};
use haldane_core::hours::Freeze;
use haldane_core::plan::Problem;
use haldane_core::rollout::Service;

/// One thing that a user or the world might do. `wanted` is the budget that the user last asked for.
pub fn meddle(world: &mut World, auditor: &mut Auditor, rng: &mut Rng, wanted: &mut u32) {
    use Behaviour::*;
    let is_adopted = world.status.stable.is_some() && !world.deleting;
    let new_budget = budget(rng).min(world.setting.replicas * 2 + 6);
    let (is_in_place, may_change) = (world.mode_in_force() == Mode::InPlace, world.setting.seed >= IN_PLACE);
    match rng.random_range(0..if may_change { 56 } else { 45 }) {
        45..=47 if is_in_place => {
            let stamp = Some(world.now.to_string());
            world.edit_target(|target| target.stamp = stamp);
        }
        48 if is_in_place => world.edit_target(|target| target.stamp = None),
        49 | 50 if is_in_place && is_adopted => world.edit_target(|target| target.paused ^= true),
        51..=55 if is_adopted && (world.setting.seed % 10 >= 7) => {
            world.mode = if world.mode == Mode::InPlace { Mode::Numbered } else { Mode::InPlace };
            world.generation += 1;
        }
        8..=10 | 42 if is_in_place => {
            *wanted = new_budget;
            world.edit_target(|target| target.replicas = new_budget);
        }
        10 if may_change => {}
        42 if is_adopted => {
            world.deploy(pick(rng, &[Good, Errors]));
            let stable = world.status.stable.as_ref().filter(|stable| stable.accepted.is_some());
            if let Some(live) = stable.and_then(|stable| world.cluster.deployments.get_mut(&stable.revision)) {
                (live.hash, live.retemplated) = (world.target.hash.clone(), true);
            }
        }
        43 | 44 => {
            let selector = pick(rng, &[None, world.status.stable.as_ref(), world.status.canary.as_ref()]);
            let selector = selector.map(|side| labels(&side.hash)).unwrap_or_default();
            world.services = vec![Service { name: "web".into(), selector, publishes_unready: false }];
        }
        39..=41 => {
            let (now, back_in) = (world.now, Span::secs(pick(rng, &[3, 40, 200, 900])));
            let revision =
                world.status.canary.as_ref().filter(|_| rng.random_bool(0.7)).or(world.status.stable.as_ref());
            if let Some(live) = revision.and_then(|side| world.cluster.deployments.get_mut(&side.revision)) {
                live.drop_out(pick(rng, &[1, live.replicas / 2, live.replicas]), now, now + back_in);
                auditor.excuse_the_floor();
                auditor.traffic.is_excused = true;
            }
        }
        0..=6 | 33..=38 if !world.deleting => {
            let unreported = [Silent, Crashes, Hangs, Unscraped][(world.setting.seed / 3 % 4) as usize];
            let subtle = [Mild, SlowPod, BadRoute][(world.setting.seed / 12 % 3) as usize];
            world.deploy(pick(rng, &[Good, Good, Good, subtle, Errors, Down, Slow, unreported, Unready]))
        }
        7 if !world.deleting => {
            let earlier = world.version(rng.random_range(0..world.versions.len()));
            world.edit_target(|target| target.hash = earlier);
        }
        // While the Deployment has pods of its own, scaling it down is the user's own doing.
        8 | 9 if is_adopted && !world.status.target.paused => {
            *wanted = new_budget.max(1);
            let replicas = *wanted;
            world.edit_target(|target| (target.replicas, target.replicas_writer) = (replicas, Some("kubectl".into())));
        }
        10 if !world.deleting => world.replicas = Some(new_budget),
        11 => {
            let settle_time = world.setting.plan.routing.as_ref().map(|routing| routing.settle_time());
            let is_routed = world.routing().is_some() ^ rng.random_bool(0.3);
            world.plan = Ok(plan(rng, settle_time.filter(|_| is_routed), world.mode));
        }
        29 | 30 if world.router.written.1.is_some() => {
            world.reroute((world.router.written.0, None));
            auditor.traffic.is_excused = true;
        }
        31 | 32 => world.router.is_broken ^= true,
        12 => world.plan = Err(Problem::new(Reason::InvalidSpec, "a bad edit")),
        13 | 14 => {
            use Verb::{Abort, Approve, Pause, Promote, Resume, Retry};
            let verb = pick(rng, &[Abort, Retry, Retry, Pause, Resume, Promote, Approve]);
            let forceful = rng.random_bool(0.2).then_some(true);
            let command = world.command(verb);
            *(if verb == Verb::Abort { &mut command.now } else { &mut command.full }) = forceful;
        }
        15 | 16 => world.restart(Span::secs(pick(rng, &[0, 5, 3600]))),
        17 if world.status.activity == Activity::Releasing
            && world.mode == world.mode_in_force()
            && world.cluster.deployments.len() > 1
            && world.replicas.is_none()
            && world.status.budget == world.setting.replicas
            && *wanted == world.status.budget =>
        {
            world.status = CanaryStatus::default();
            // A Canary that is made anew has lost its runs too, and what they own.
            if world.setting.seed.is_multiple_of(2) {
                world.runs.clear();
                world.jobs.jobs.clear();
                world.jobs.services.clear();
            }
        }
        18 if rng.random_bool(0.5) => world.deleting = true,
        19..=21 => world.autoscalers.demand = new_budget,
        22 if world.autoscalers.users.is_some() => autoscale(world, rng),
        23 | 24 => world.command(Verb::Rollback).to = rng.random_bool(0.5).then(|| rng.random_range(1..=4)),
        27 => {
            let revisions: Vec<u32> = world.cluster.deployments.range(1..).map(|(&number, _)| number).collect();
            if let Some(&revision) = revisions.choose(rng) {
                world.delete(revision);
                auditor.excuse(revision);
                let is_stable = world.status.stable.iter().any(|stable| stable.revision == revision);
                let canary =
                    world.status.canary.as_ref().and_then(|side| world.cluster.deployments.get(&side.revision));
                auditor.stable_is_lost |=
                    is_stable && canary.is_some_and(|live| live.replicas >= world.target.replicas);
                auditor.traffic.is_excused = true;
            }
        }
        28 if rng.random_bool(0.3) => {
            world.cluster.deployments.keys().for_each(|&revision| auditor.excuse(revision));
            auditor.traffic.is_excused = true;
            world.delete_target();
            if is_adopted && !world.status.target.paused && rng.random_bool(0.5) {
                // With another selector, stable cannot be made again.
                if world.setting.seed.is_multiple_of(4) {
                    world.target.selector.push('+');
                }
                world.recreate_target(pick(rng, &[0, *wanted]));
            }
        }
        25 => world.config_is_missing ^= true,
        26 if world.setting.seed.is_multiple_of(5) => {
            world.listing_fault = world.listing_fault.clone().xor(Some("forbidden".into()))
        }
        26 => world.refusal = world.refusal.clone().xor(Some("a policy says no".into())),
        _ => {}
    }
    world.wake(world.now);
}

/// Has a quota in force while a rollback runs and is not stalled, with room for one pod past the budget or for none.
pub fn hold_rollbacks_to_a_quota(world: &mut World, has_room: bool) {
    let is_in_force = world.status.activity == Activity::RollingBack && !world.status.is_stalled();
    world.cluster.quota = is_in_force.then(|| world.status.budget + u32::from(has_room));
    let refused = world.cluster.deployments.values_mut().filter(|live| live.existing() < live.replicas);
    for live in refused.filter(|_| !is_in_force) {
        live.sync_at.get_or_insert(world.now);
    }
}

/// Gives the plan some checks, in place of those that it has.
pub fn choose_checks(world: &mut World, rng: &mut Rng) {
    use When::*;
    let mut checks = Vec::new();
    for when in [BeforeRelease, BeforeTraffic, EachPhase, Throughout, AfterPromotion, AfterRollback] {
        let check = Check { name: when.to_string(), when, advisory: rng.random_bool(0.1), ..Check::default() };
        checks.extend(rng.random_bool(0.5).then_some(check));
    }
    world.plan = world.plan.clone().map(|plan| Plan { checks, ..Plan::clone(&plan) }.into());
}

/// Edits the checks, or does harm to their Jobs.
pub fn meddle_with_checks(world: &mut World, rng: &mut Rng) {
    use JobFault::*;
    match rng.random_range(0..8) {
        0 => choose_checks(world, rng),
        1 => world.jobs.fault = pick(rng, &[None, None, Fails, Hangs, IsNotPulled, IsRefused]),
        // One that is deleted before any controller has seen it cannot be told from one that was never made.
        2 if world.status.checks.iter().all(|check| check.state != CheckState::Pending) => world.jobs.jobs.clear(),
        _ => {}
    }
}

fn set_windows(world: &mut World, windows: Vec<haldane_api::Window>) {
    world.plan = world.plan.clone().map(|plan| Plan { windows, ..Plan::clone(&plan) }.into());
}

/// Changes the windows or the Freezes, or has a person try to get through them.
pub fn meddle_with_hours(world: &mut World, rng: &mut Rng) {
    let now = world.now;
    let later = |rng: &mut Rng, minutes: &[u32]| now + Span::secs(60) * pick(rng, minutes);
    match rng.random_range(0..8) {
        0..=2 => {
            let clock = |time: Time| time.to_string()[11..16].to_owned();
            let (shuts, opens) = (later(rng, &[0, 1, 3]), later(rng, &[5, 12, 40]));
            let windows = serde_json::from_value(json!([{"from": clock(opens), "to": clock(shuts)}])).unwrap();
            set_windows(world, windows);
        }
        3 | 4 => {
            let (from, until) = (later(rng, &[0, 0, 2]), later(rng, &[4, 20]));
            let until = rng.random_bool(0.7).then_some(until);
            world.freezes.push(Freeze { name: "incident".into(), from: Some(from), until, note: None });
        }
        5 => world.freezes.clear(),
        _ => {
            let (version, verb) = (world.status.target.hash.clone(), pick(rng, &[Verb::Promote, Verb::Override]));
            let command = world.command(verb);
            (command.full, command.version) = (Some(true), Some(version));
        }
    }
}

/// What a person does when a release waits for one.
pub fn answer(world: &mut World) {
    let status = &world.status;
    let is_heard = world.has_heard_all();
    match status.state {
        _ if is_heard && status.reason == Some(Reason::StableLost) && status.rejected_hash.is_some() => {
            world.command(Verb::Retry);
        }
        // A release that waits for ever is woken at each window, so its world would never be at rest.
        _ if status.reason == Some(Reason::ZeroBudget)
            && world.plan.as_ref().is_ok_and(|plan| !plan.windows.is_empty()) =>
        {
            set_windows(world, Vec::new())
        }
        _ if !is_heard || status.activity != Activity::Releasing => {}
        Some(State::Paused) if status.reason == Some(Reason::Paused) => _ = world.command(Verb::Resume),
        Some(State::Holding | State::Invalid) if status.is_stalled() => _ = world.command(Verb::Abort),
        _ => world.approve_if_asked(),
    }
}
