//! Seeded worlds whose target is a StatefulSet, for an even seed, or a Knative Service.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng, seq::IteratorRandom};
use serde_json::json;

use super::auditor::Auditor;
use super::meddling::{answer, choose_checks};
use super::random::{MAX_TICKS, assert_no_faults, pick, plan_with_some_judging, runs};
use crate::world::{Core, Weather, World};
use crate::{Behaviour, Setting};
use haldane_api::{Activity, CanaryStatus, Plan, Reason, State, TargetKind, TargetRef, Verb, When};
use haldane_base::Span;
use haldane_core::plan::Problem;
use haldane_core::rollout::Service;
use haldane_core::rollout::stateful_set::RESTING_PARTITION;
use haldane_core::workload::stateful_set::STRATEGY;

fn plan(rng: &mut Rng, kind: TargetKind) -> std::sync::Arc<Plan> {
    let percents: &[u32] = pick(rng, &[&[10, 50], &[25], &[1, 99], &[100]]);
    let phases =
        Vec::from_iter(percents.iter().map(|percent| json!({"percent": percent, "approval": rng.random_bool(0.1)})));
    let spec = json!({"targetRef": TargetRef::to(kind, "web"), "phases": phases, "analysis": {
        "passes": rng.random_range(1..=3),
        "breachLimit": rng.random_range(1..=3),
        "warmUp": pick(rng, &["0s", "0s", "90s"]),
        "holdLimit": "5m",
    }});
    plan_with_some_judging(rng, spec)
}

fn world(seed: u64, core: Core) -> World {
    let rng = &mut Rng::seed_from_u64(seed);
    let kind = if seed.is_multiple_of(2) { TargetKind::StatefulSet } else { TargetKind::KnativeService };
    let (plan, replicas, rate) = (plan(rng, kind), pick(rng, &[2, 3, 3, 5, 8]), pick(rng, &[30.0, 3000.0]));
    let setting = Setting {
        name: "web".into(),
        plan,
        replicas,
        strategy: STRATEGY,
        rollback_surge: None,
        deadline: Span::secs(300),
        rate,
        seed,
    };
    let mut world =
        World::new(setting, pick(rng, &[Behaviour::Good, Behaviour::Good, Behaviour::Good, Behaviour::Down]));
    (world.core, world.history_limit) = (core, pick(rng, &[0, 1, 10]));
    world.services = vec![Service { name: "web".into(), selector: Default::default(), publishes_unready: false }];
    if kind == TargetKind::StatefulSet {
        (world.stateful_set.is_parallel, world.stateful_set.start) = (rng.random_bool(0.5), pick(rng, &[0, 0, 8]));
        world.fill_stateful_set();
    }
    if rng.random_bool(0.2) {
        choose_checks(&mut world, rng);
        let plan = std::sync::Arc::make_mut(world.plan.as_mut().unwrap());
        plan.checks.retain(|check| kind.moves_pods() || check.when != When::BeforeRelease);
    }
    world.weather = Weather {
        start_up: Span::secs(pick(rng, &[1, 8, 45])),
        min_ready: Span::secs(if kind.moves_pods() { pick(rng, &[0, 0, 15]) } else { 0 }),
        lag: Span(pick(rng, &[0, 50, 3000])),
        write_fails: pick(rng, &[0.0, 0.05, 0.3]),
        loses_replies: pick(rng, &[0.0, 0.0, 0.3]),
        query_fails: pick(rng, &[0.0, 0.0, 0.2]),
        crashes: pick(rng, &[0.0, 0.03]),
    };
    world
}

/// One thing that a user or the world might do.
fn meddle(world: &mut World, auditor: &mut Auditor, rng: &mut Rng) {
    use Behaviour::*;
    let (has_pods, now) = (world.kind().moves_pods(), world.now);
    let may_apply = world.takes_a_template() && !world.deleting && world.status.stable.is_some();
    let some_pod = world.stateful_set.pods.keys().copied().choose(rng);
    match rng.random_range(0..30) {
        0..=9 if may_apply => {
            world.deploy(pick(rng, &[Good, Good, Good, Good, Errors, Down, Slow, Silent, Unready, Crashes]))
        }
        10 if may_apply => {
            let earlier = world.version(rng.random_range(0..world.versions.len()));
            world.edit_target(|target| target.hash = earlier);
        }
        11 | 12 if may_apply && has_pods => world.edit_target(|target| target.stamp = Some(format!("at{}", now.0))),
        13..=15 if has_pods => {
            let replicas = pick(rng, &[0, 2, 3, 4, 9]);
            world.edit_target(|target| target.replicas = replicas);
            auditor.pods_dropped_out = true;
        }
        16..=18 if let Some(ordinal) = some_pod => {
            let back_at = now + Span::secs(pick(rng, &[3, 40, 900]));
            match world.stateful_set.pods.get_mut(&ordinal).filter(|pod| pod.is_ready(now) && rng.random_bool(0.5)) {
                Some(pod) => (pod.ready_at, pod.dropped_out_at) = (back_at, Some(now)),
                None => world.stop_pod(ordinal),
            }
            auditor.pods_dropped_out = true;
        }
        11 | 12 if !has_pods => world.knative.tagged = world.knative.revisions.last().map(|latest| latest.name.clone()),
        13..=18 if !has_pods => world.collect_revisions(),
        19 if has_pods => world.stateful_set.refuses_evictions ^= true,
        19 => world.knative.is_stuck ^= true,
        20 => world.plan = Ok(plan(rng, world.kind())),
        21 => world.plan = Err(Problem::new(Reason::InvalidSpec, "a bad edit")),
        22 | 23 => {
            use Verb::{Abort, Approve, Pause, Promote, Resume, Retry};
            let (verb, forceful) =
                (pick(rng, &[Abort, Abort, Retry, Pause, Resume, Promote, Approve]), rng.random_bool(0.3));
            let command = world.command(verb);
            *(if verb == Verb::Abort { &mut command.now } else { &mut command.full }) = forceful.then_some(true);
        }
        24 => world.command(Verb::Rollback).to = rng.random_bool(0.5).then(|| rng.random_range(1..=4)),
        25 | 26 => world.restart(Span::secs(pick(rng, &[0, 5, 3600]))),
        27 if world.status.activity == Activity::Releasing && !world.marked_stable.is_empty() => {
            world.status = CanaryStatus::default()
        }
        28 if rng.random_bool(0.5) => world.deleting = true,
        29 if world.setting.seed.is_multiple_of(5) => {
            world.listing_fault = world.listing_fault.clone().xor(Some("forbidden".into()))
        }
        _ => {}
    }
    world.wake_kubernetes();
    world.wake(now);
}

/// The versions that serve, each with its pods or its percentage.
pub fn serving(world: &World) -> Vec<(&str, u32)> {
    let (set, knative) = (&world.stateful_set, &world.knative);
    let mut all = std::collections::BTreeMap::<&str, u32>::new();
    let of_pods =
        set.pods.values().filter(|pod| pod.is_ready(world.now)).map(|pod| (&set.versions[&pod.revision_name], 1));
    for (hash, part) in of_pods.chain(knative.revisions.iter().map(|live| (&live.hash, knative.percent(&live.name)))) {
        *all.entry(hash).or_default() += part;
    }
    all.into_iter().filter(|(_, part)| *part > 0).collect()
}

/// Stable has it all, and no new template could take any.
fn is_at_an_end(world: &World, auditor: &Auditor) -> bool {
    let (status, serving) = (&world.status, serving(world));
    let whole = if world.kind().moves_pods() { world.target.replicas } else { 100 };
    let has_all = |hash: &str| serving == Vec::from_iter((whole > 0).then_some((hash, whole)));
    if world.deleting {
        let is_free = world.stateful_set.partition == 0 && world.knative.revisions.iter().all(|live| !live.is_kept);
        return !world.has_finalizer
            && is_free
            && world.archive.is_empty()
            && (auditor.proven.iter().any(|hash| has_all(hash)) || has_all("0"));
    }
    let Some(stable) = &status.stable else { return false };
    // A person may have promoted a version that cannot start.
    if world.behaviour(&stable.hash) == Behaviour::Unready {
        return true;
    }
    let is_held = match world.kind() {
        TargetKind::StatefulSet => world.stateful_set.partition == RESTING_PARTITION,
        _ => world.knative.revisions.iter().any(|live| live.is_kept && world.knative.percent(&live.name) == 100),
    };
    let is_settled = match status.state {
        Some(State::Healthy) => stable.hash == world.target.hash,
        Some(State::RolledBack) => stable.hash != world.target.hash,
        _ => status.reason == Some(Reason::ZeroBudget) && whole == 0,
    };
    has_all(&stable.hash) && is_held && is_settled && world.archive.len() <= world.history_limit as usize + 2
}

/// Gives the faults, and how many phases were passed.
pub fn play(seed: u64, core: Core) -> (Vec<String>, u32) {
    let (mut world, mut auditor, rng) = (world(seed, core), Auditor::default(), &mut Rng::seed_from_u64(!seed));
    let is_traced = std::env::var_os("SIM_SEED").is_some();
    let run = |world: &mut World, auditor: &mut Auditor, most: u32| {
        for _ in 0..most {
            if !auditor.faults.is_empty() || !world.tick(auditor) {
                break;
            }
            if is_traced {
                let (set, status) = (&world.stateful_set, &world.status);
                let pods = Vec::from_iter(set.pods.values().map(|pod| (&pod.revision_name, pod.is_ready(world.now))));
                println!(
                    "{} {:?} {pods:?} {} {:?} {}",
                    world.now,
                    status.activity,
                    set.partition,
                    serving(world),
                    status.message
                );
            }
            if most == MAX_TICKS {
                answer(world);
            }
        }
    };
    for _ in 0..rng.random_range(2..=9) {
        let most = pick(rng, &[5, 30, 100, 250]);
        run(&mut world, &mut auditor, rng.random_range(0..most));
        meddle(&mut world, &mut auditor, rng);
    }
    world.plan = world.plan.clone().or(Ok(world.setting.plan.clone()));
    (world.stateful_set.refuses_evictions, world.knative.is_stuck, world.listing_fault) = (false, false, None);
    world.wake_kubernetes();
    world.wake(world.now);
    run(&mut world, &mut auditor, MAX_TICKS);
    if auditor.faults.is_empty() && (world.next_event().is_some() || !is_at_an_end(&world, &auditor)) {
        let CanaryStatus { state, message, .. } = &world.status;
        auditor.faults.push(format!("settles: with {:?} it is {state:?}: {message}", serving(&world)));
    }
    (auditor.faults, auditor.advances)
}

/// Two whose canary crashes while no controller runs, one that keeps a crashing pod through a retry, one that loses its
/// status with no pods, and two whose Canary is deleted while a pod is away.
const RARE_SEEDS: [u64; 6] = [29_549, 35_578, 42_220, 40_828, 45_260, 46_118];

#[test]
fn every_promise_holds_for_stateful_sets_and_knative_services() {
    assert_no_faults((0..runs()).chain(RARE_SEEDS).collect(), play);
}
