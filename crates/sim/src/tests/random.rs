//! Thousands of seeded worlds, with edits, faults and restarts at any moment.
//! `SIM_RUNS` sets how many, and `SIM_SEED` replays one with its trace.

use std::iter::once;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use serde_json::json;

use super::auditor::Auditor;
use super::record::Record;
use super::{judged_metrics, plan_with};
use haldane_api::{Activity, CanaryStatus, Check, CheckState, Mode, Plan, Reason, Selector, State, Verb, When};
use haldane_base::{Span, Time, version};
use haldane_core::hours::Freeze;
use haldane_core::plan::Problem;

use haldane_core::workload::rollout_status::Progress;

use crate::cluster::TARGET;
use crate::jobs::JobFault;
use crate::world::{Core, Weather, World, labels};
use crate::{Behaviour, Setting};
use haldane_core::rollout::{self, Amount, DisruptionBudget, Range, Service, Strategy};

pub const MAX_TICKS: u32 = 60_000;
/// Worlds from this seed on begin in place, or change to it.
pub const IN_PLACE: u64 = 1_000_000;
/// Worlds from this seed on, in each mode, have checks, windows and Freezes.
pub const WITH_CHECKS_AND_HOURS: u64 = 500_000;
/// Worlds with a cover that waits for the router, a route that is put back late, a window that outlasts its split,
/// a clone beside a full second set of pods, and three in which a clone grows a canary whose pods have dropped out.
/// Then two that lose their status and their checks at once, and a Canary that is deleted while it changes mode.
const RARE_SEEDS: [u64; 10] = [5_442, 10_947, 41_071, 41_274, 14_784, 32_521, 37_717, 512_723, 1_507_303, 1_515_129];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

fn budget(rng: &mut Rng) -> u32 {
    let most = pick(rng, &[2, 5, 12, 12, 40, 1000]);
    rng.random_range(0..=most)
}

/// `settle_time` is the world's, which an edit does not change. With none, there is no router.
fn plan(rng: &mut Rng, settle_time: Option<Span>, mode: Mode) -> std::sync::Arc<Plan> {
    let percents: &[u32] = pick(rng, &[&[10, 50], &[25], &[1, 99], &[50], &[100]]);
    let phase = |percent| json!({"percent": percent, "approval": rng.random_bool(0.1), "minDuration": pick(rng, &["0s", "0s", "2m"])});
    let mut phases: Vec<_> = percents.iter().map(phase).collect();
    if rng.random_bool(0.15) {
        phases.insert(0, json!({"count": rng.random_range(1..=3)}));
    }
    if settle_time.is_some() && rng.random_bool(0.5) {
        let mut smoke = phases[0].clone();
        smoke["traffic"] = pick(rng, &[0, 0, 1]).into();
        smoke["templates"] = json!([{"name": "smoke"}]);
        let has_room = smoke["percent"] != 100 && smoke["percent"] != 1 && smoke["count"].is_null();
        phases.splice(0..0, has_room.then_some(smoke));
    }
    let cookie = pick(rng, &[None, Some("beta")]);
    let routing = settle_time.map(|time| json!({"service": "web", "istio": {}, "settleTime": time, "cookie": cookie}));
    let spec = json!({"mode": mode, "routing": routing, "phases": phases, "strategy": pick(rng, &["Progressive", "Progressive", "Progressive", "Standard"]), "analysis": {
        "passes": rng.random_range(1..=3),
        "breachLimit": rng.random_range(1..=3),
        "warmUp": pick(rng, &["0s", "0s", "90s"]),
        "holdLimit": "5m",
        "onHoldLimit": pick(rng, &["RollBack", "RollBack", "Wait"]),
    }});
    plan_with_some_judging(rng, spec)
}

/// The spec's plan, with the judge in one world of four, and with retrial where it takes three passes.
pub fn plan_with_some_judging(rng: &mut Rng, mut spec: serde_json::Value) -> std::sync::Arc<Plan> {
    if rng.random_bool(0.25) {
        spec["analysis"]["metrics"] = judged_metrics();
    }
    spec["analysis"]["retrial"] = (spec["analysis"]["passes"] == 3).into();
    plan_with(spec)
}

fn world(seed: u64, core: Core) -> World {
    let rng = &mut Rng::seed_from_u64(seed);
    let replicas = budget(rng);
    // Batches of one pod are kept to small budgets, where they are as telling and far quicker.
    let step = Amount::Pods(rng.random_range(1..=3) + replicas / 8);
    let (none, percent) = (Amount::Pods(0), Amount::Percent(rng.random_range(15..=60)));
    let (surge, unavailable) =
        pick(rng, &[(step, none), (percent, none), (percent, percent), (none, step), (none, percent), (step, step)]);
    let strategy = Strategy::Rolling { surge, unavailable };
    let settle_time = seed.is_multiple_of(3).then(|| Span::secs(pick(rng, &[1, 5, 30])));
    let mode = if seed >= IN_PLACE && seed % 10 != 9 { Mode::InPlace } else { Mode::Numbered };
    let plan = plan(rng, settle_time, mode);
    let rate = pick(rng, &[30.0, 3000.0]);
    let rollback_surge =
        [(6, Amount::Percent(100)), (9, step)].into_iter().find(|(rest, _)| seed % 11 == *rest).map(|(_, it)| it);
    let setting =
        Setting { name: "web".into(), plan, replicas, strategy, rollback_surge, deadline: Span::secs(300), rate, seed };
    let first = if rng.random_bool(0.1) { pick(rng, &[Behaviour::Unready, Behaviour::Down]) } else { Behaviour::Good };
    let mut world = World::new(setting, first);
    world.services = vec![Service { name: "web".into(), selector: Default::default(), publishes_unready: false }];
    world.core = core;
    world.router.accepts_in = pick(rng, &[None, Some(Span(50)), Some(Span::secs(4)), Some(Span::secs(40))]);
    world.history_limit = pick(rng, &[0, 1, 10]);
    world.kubernetes.keeps_no_history = seed % 4 == 1;
    if rng.random_bool(0.3) && seed < IN_PLACE {
        world.target.hash = "0+0".into();
        world.cluster.deployments.entry(TARGET).and_modify(|own| own.hash = "0+0".into());
    }
    if rng.random_bool(0.3) {
        autoscale(&mut world, rng);
    }
    let selector =
        Selector { match_labels: [("version".into(), pick(rng, &["0", "1"]).into())].into(), ..Selector::default() };
    world.disruption_budget =
        rng.random_bool(0.3).then_some(DisruptionBudget { name: "web".into(), selector, digest: "d".into() });
    world.weather = Weather {
        start_up: Span::secs(pick(rng, &[1, 8, 45])),
        min_ready: Span::secs(pick(rng, &[0, 0, 15])),
        lag: Span(pick(rng, &[0, 50, 3000])),
        write_fails: pick(rng, &[0.0, 0.05, 0.3]),
        loses_replies: if seed % 7 == 1 { 0.3 } else { 0.0 },
        query_fails: pick(rng, &[0.0, 0.0, 0.2]),
        crashes: pick(rng, &[0.0, 0.03]),
    };
    world
}

fn autoscale(world: &mut World, rng: &mut Rng) {
    let replicas = world.setting.replicas.max(1);
    let range = Range { min: rng.random_range(1..=replicas), max: rng.random_range(replicas..=2 * replicas) };
    world.autoscalers.users.get_or_insert_default().range = range;
    world.autoscalers.demand = replicas;
}

/// One thing that a user or the world might do. `wanted` is the budget that the user last asked for.
fn meddle(world: &mut World, auditor: &mut Auditor, rng: &mut Rng, wanted: &mut u32) {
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
fn meddle_with_checks(world: &mut World, rng: &mut Rng) {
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
fn meddle_with_hours(world: &mut World, rng: &mut Rng) {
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

/// Gives the faults, and how many phases were passed.
pub fn play(seed: u64, core: Core) -> (Vec<String>, u32) {
    let (mut world, mut auditor) = (world(seed, core), Auditor::default());
    auditor.record = Record::if_asked_for(seed);
    let rng = &mut Rng::seed_from_u64(!seed);
    if seed % IN_PLACE >= WITH_CHECKS_AND_HOURS && !seed.is_multiple_of(4) {
        choose_checks(&mut world, rng);
    }
    let (mut wanted, mut ticks, trace) = (world.setting.replicas, 0, std::env::var_os("SIM_SEED").is_some());
    let mut run = |world: &mut World, auditor: &mut Auditor, most: u32| {
        for _ in 0..most {
            if !auditor.faults.is_empty() || !world.tick(auditor) {
                break;
            }
            ticks += 1;
            if trace {
                let all = world.cluster.deployments.iter();
                let pods = Vec::from_iter(
                    all.map(|(number, of)| (number, of.replicas, of.existing(), of.available(world.now))),
                );
                let CanaryStatus { activity, budget, message, .. } = &world.status;
                println!("{} {activity:?} {pods:?} budget {budget} {message}", world.now);
                if world.status.in_place.is_some() {
                    println!("  {:?} {:?}", world.rollout_status(), world.status.in_place);
                }
            }
            if most == MAX_TICKS {
                answer(world);
            }
        }
    };
    for _ in 0..rng.random_range(2..=7) {
        let most = pick(rng, &[5, 30, 100, 250]);
        run(&mut world, &mut auditor, rng.random_range(0..most));
        meddle(&mut world, &mut auditor, rng, &mut wanted);
        if seed % IN_PLACE >= WITH_CHECKS_AND_HOURS {
            run(&mut world, &mut auditor, pick(rng, &[0, 10, 60]));
            if seed.is_multiple_of(2) {
                meddle_with_hours(&mut world, rng);
            }
            meddle_with_checks(&mut world, rng);
            world.wake(world.now);
        }
    }
    world.plan = world.plan.clone().or(Ok(world.setting.plan.clone()));
    (world.config_is_missing, world.refusal, world.router.is_broken) = (false, None, false);
    world.listing_fault = None;
    world.freezes.retain(|freeze| freeze.until.is_some());
    if world.target.paused && !world.status.target.paused {
        world.edit_target(|target| target.paused = false);
    }
    world.services.iter_mut().for_each(|service| service.selector = Default::default());
    world.wake(world.now);
    run(&mut world, &mut auditor, MAX_TICKS);
    if auditor.faults.is_empty()
        && (world.next_event().is_some() || !is_at_an_end(&world, world.replicas.unwrap_or(wanted)))
    {
        let CanaryStatus { state, message, .. } = &world.status;
        auditor.faults.push(format!("settles: after {ticks} events it is {state:?}: {message}"));
    }
    (auditor.faults, auditor.advances)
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

fn is_at_an_end(world: &World, wanted: u32) -> bool {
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

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// How many worlds of each sort to play.
pub fn runs() -> u64 {
    setting("SIM_RUNS").unwrap_or(3000)
}

#[test]
fn every_promise_holds_in_random_worlds() {
    let runs = runs();
    let in_each_mode =
        (0..runs).flat_map(|seed| once(seed).chain(seed.is_multiple_of(3).then_some(WITH_CHECKS_AND_HOURS + seed / 3)));
    let usual = in_each_mode.flat_map(|seed| [seed, IN_PLACE + seed]).chain(RARE_SEEDS);
    assert_no_faults(usual.collect(), play);
}

/// Plays these worlds, or the one that `SIM_SEED` names.
pub fn assert_no_faults(usual: Vec<u64>, play: fn(u64, Core) -> (Vec<String>, u32)) {
    let seeds = setting("SIM_SEED").map_or(usual, |seed| vec![seed]);
    let play_all = |seeds: &[u64]| seeds.iter().map(|&seed| (seed, play(seed, &rollout::step))).collect::<Vec<_>>();
    let (low, high) = seeds.split_at(seeds.len() / 2);
    let results = std::thread::scope(|scope| {
        [scope.spawn(|| play_all(low)), scope.spawn(|| play_all(high))].map(|half| half.join().unwrap())
    })
    .concat();
    let faults: Vec<String> = results
        .iter()
        .flat_map(|(seed, (faults, _))| faults.iter().map(move |fault| format!("SIM_SEED={seed} {fault}")))
        .collect();
    assert!(faults.is_empty(), "{} faults, such as:\n{}", faults.len(), faults[..faults.len().min(25)].join("\n"));
    let advances: u32 = results.iter().map(|(_, (_, advances))| advances).sum();
    assert!(advances as usize >= seeds.len() / 2, "only {advances} phases were passed, which proves little");
}
