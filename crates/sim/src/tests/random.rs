//! Thousands of seeded worlds, with edits, faults and restarts at any moment.
//! `SIM_RUNS` sets how many, and `SIM_SEED` replays one with its trace.

use std::iter::once;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use serde_json::json;

use super::auditor::Auditor;
use super::endings::is_at_an_end;
use super::meddling::{
    answer, choose_checks, hold_rollbacks_to_a_quota, meddle, meddle_with_checks, meddle_with_hours,
};
use super::record::Record;
use super::{judged_metrics, plan_with};
use crate::cluster::TARGET;
use crate::world::{Core, Weather, World};
use crate::{Behaviour, Setting};
use haldane_api::{CanaryStatus, Mode, Plan, Selector};
use haldane_base::Span;
use haldane_core::rollout::{self, Amount, DisruptionBudget, Range, Service, Strategy};

pub const MAX_TICKS: u32 = 60_000;
/// Worlds from this seed on begin in place, or change to it.
pub const IN_PLACE: u64 = 1_000_000;
/// Worlds from this seed on, in each mode, have checks, windows and Freezes.
pub const WITH_CHECKS_AND_HOURS: u64 = 500_000;
/// Worlds with a cover that waits for the router, a route that is put back late, a window that outlasts its split,
/// a clone beside a full second set of pods, and three in which a clone grows a canary whose pods have dropped out.
/// Then two that lose their status and their checks at once, and a Canary that is deleted while it changes mode.
/// Last, two that lose stable's ReplicaSet beside a full canary.
const RARE_SEEDS: [u64; 12] =
    [5_442, 10_947, 41_071, 41_274, 14_784, 32_521, 37_717, 512_723, 1_507_303, 1_515_129, 1_011_417, 1_026_235];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *choices.choose(rng).unwrap()
}

pub fn budget(rng: &mut Rng) -> u32 {
    let most = pick(rng, &[2, 5, 12, 12, 40, 1000]);
    rng.random_range(0..=most)
}

/// `settle_time` is the world's, which an edit does not change. With none, there is no router.
pub fn plan(rng: &mut Rng, settle_time: Option<Span>, mode: Mode) -> std::sync::Arc<Plan> {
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

pub fn autoscale(world: &mut World, rng: &mut Rng) {
    let replicas = world.setting.replicas.max(1);
    let range = Range { min: rng.random_range(1..=replicas), max: rng.random_range(replicas..=2 * replicas) };
    world.autoscalers.users.get_or_insert_default().range = range;
    world.autoscalers.demand = replicas;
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
            if seed % 13 == 7 {
                // The last run must be able to end.
                hold_rollbacks_to_a_quota(world, most == MAX_TICKS || seed.is_multiple_of(2));
            }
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
