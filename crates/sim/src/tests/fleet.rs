//! Whole simulated clusters under one hub, with partitions and restarts. `SIM_RUNS` sets how many fleets are played.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::stage::Stage;
use crate::Behaviour::{self, Errors, Good};
use haldane_api::{
    Activity, Command, FleetEnding, FleetSpec, FleetState, FleetStatus, Member, MemberState, OnFailure, Reason, State,
    Verb,
};
use haldane_base::{Span, Time};
use haldane_core::hours::Freeze;
use haldane_core::rollout::fleet::{self, MemberOrder, MemberReport, Observed};

const TICK: Span = Span::secs(10);
const PHASES: u32 = 3;
/// Ticks, which is two hours.
const PATIENCE: usize = 720;

struct Hub {
    spec: FleetSpec,
    status: FleetStatus,
    commands: Vec<Command>,
    members: Vec<Stage>,
    reports: Vec<MemberReport>,
    is_cut: Vec<bool>,
    is_down: bool,
    now: Time,
    /// The highest phase in which each member has been seen to wait, by its version.
    passed: Vec<(String, u32)>,
    approvals: u32,
}

impl Hub {
    fn new(size: usize) -> Self {
        let stage = |index: usize| {
            let mode = ["Numbered", "InPlace"][index % 2];
            let phases = json!([{"percent": 25}, {"percent": 50, "approval": true}]);
            let mut stage = Stage::new(
                4,
                1,
                Good,
                json!({"mode": mode, "phases": phases, "analysis": {"interval": "20s", "passes": 2}}),
            );
            stage.world.is_in_lockstep = true;
            stage.world.wake(stage.world.now);
            stage
        };
        let members: Vec<Stage> = (0..size).map(stage).collect();
        let named = (0..size).map(|index| Member { name: format!("m{index}"), ..Member::default() });
        let mut hub = Self {
            spec: FleetSpec { members: named.collect(), ..FleetSpec::default() },
            status: FleetStatus::default(),
            commands: Vec::new(),
            reports: vec![MemberReport::unasked(); size],
            is_cut: vec![false; size],
            is_down: false,
            now: members[0].world.now,
            passed: vec![Default::default(); size],
            approvals: 0,
            members,
        };
        hub.until(|hub| hub.members.iter().all(|member| member.world.status.state == Some(State::Healthy)));
        hub
    }

    fn deploy(&mut self, behaviours: &[Behaviour]) {
        self.members.iter_mut().zip(behaviours).for_each(|(member, behaviour)| member.world.deploy(*behaviour));
    }

    fn command(&mut self, verb: Verb, member: Option<usize>) {
        let member = member.map(|index| format!("m{index}"));
        self.commands.push(Command { phase: Some(self.status.phase), member, ..Command::new(verb, "someone".into()) });
    }

    fn restart(&mut self) {
        self.reports.fill(MemberReport::unasked());
    }

    fn tick(&mut self) {
        self.now = self.now + TICK;
        for (Stage { world, log }, passed) in self.members.iter_mut().zip(&mut self.passed) {
            while world.next_event().is_some_and(|next| next <= self.now) {
                world.tick(log);
                if world.status.reason == Some(Reason::WaitingForFleet) {
                    let (version, phase) = (world.target.hash.clone(), world.status.phase.unwrap());
                    *passed = (version.clone(), if passed.0 == version { passed.1.max(phase) } else { phase });
                }
            }
            world.now = self.now;
        }
        if !self.is_down {
            self.run_hub();
        }
    }

    fn run_hub(&mut self) {
        for ((report, member), is_cut) in self.reports.iter_mut().zip(&self.members).zip(&self.is_cut) {
            let answer =
                if *is_cut { Err((MemberState::Unreachable, "cut off".into())) } else { Ok(&member.world.status) };
            *report = report.then(self.now, answer);
        }
        self.step();
    }

    fn step(&mut self) {
        let Self { spec, status, commands, reports, .. } = &*self;
        let step = fleet::step(&Observed { name: "web", generation: 1, spec, status, commands, reports }, self.now);
        self.audit(&step);
        self.commands.drain(..if step.status.release == self.status.release { 0 } else { self.commands.len() });
        self.status = serde_json::from_value(json!(step.status)).unwrap();
        for MemberOrder { member, revision, verb, phase, version, commands_seen } in step.orders {
            let world = &mut self.members[member].world;
            let run = world.commands.entry(revision).or_default();
            if run.len() <= commands_seen as usize {
                run.push(Command { phase, version: Some(version), ..Command::new(verb, "the hub".into()) });
                world.wake(self.now);
            }
        }
    }

    /// By what the clusters really did, and not by what the hub believes.
    fn audit(&mut self, step: &fleet::Step) {
        let counted = || (0..self.members.len()).filter(|index| !step.status.members[*index].ignored);
        for order in step.orders.iter().filter(|order| order.verb == Verb::Permit) {
            assert!(counted().all(|index| !self.is_cut[index]), "a permit with a member cut off");
            assert!(counted().all(|index| self.members[index].world.status.blackout.is_none()), "a permit in a Freeze");
            let phase = order.phase.unwrap();
            let has_passed = |index: usize| self.passed[index].0 == order.version && self.passed[index].1 >= phase;
            assert!(counted().all(has_passed), "{order:?}: {:?}", self.passed);
            let is_approving = self.commands.iter().any(|command| command.verb == Verb::Approve);
            assert!(phase != 2 || is_approving || self.approvals > 0, "no approval");
        }
        for (index, Stage { world, .. }) in self.members.iter().enumerate() {
            let permits = world.latest_commands().iter().filter(|command| command.verb == Verb::Permit);
            let is_promoted = self.runs(index) > 1 && self.runs(index) == world.status.last_revision;
            let reached = if is_promoted { PHASES + 1 } else { world.status.phase.unwrap_or(1) };
            let permitted = permits.filter_map(|permit| permit.phase).max().unwrap_or(0);
            assert!(permitted + 1 >= reached, "m{index} went on with no permit");
        }
        self.approvals += u32::from(step.status.approved && !self.status.approved);
    }

    fn runs(&self, member: usize) -> u32 {
        self.members[member].world.status.stable.as_ref().map_or(0, |stable| stable.revision)
    }

    #[track_caller]
    fn until(&mut self, holds: impl Fn(&Self) -> bool) -> &str {
        for _ in 0..PATIENCE {
            self.tick();
            if holds(self) {
                return &self.status.message;
            }
        }
        panic!("it never came: {:#}", json!(self.status));
    }

    #[track_caller]
    fn until_state(&mut self, state: FleetState) -> &str {
        self.until(|hub| hub.status.state == Some(state) && hub.status.release > 0)
    }

    fn finish(&mut self) -> Vec<u32> {
        self.until_state(FleetState::AwaitingApproval);
        self.command(Verb::Approve, None);
        self.until(|hub| hub.status.ending == Some(FleetEnding::Promoted));
        self.stables()
    }

    fn stables(&self) -> Vec<u32> {
        (0..self.members.len()).map(|member| self.runs(member)).collect()
    }

    fn phases(&self) -> Vec<Option<u32>> {
        self.members.iter().map(|member| member.world.status.phase).collect()
    }

    fn idle(&mut self, ticks: usize) {
        (0..ticks).for_each(|_| self.tick());
    }

    /// m1 fails at this phase, once the others have passed it.
    fn with_a_failure_in(phase: u32) -> Self {
        let mut hub = Self::new(3);
        hub.deploy(&[Good; 3]);
        while hub.phases() != [Some(phase); 3] {
            hub.tick();
            (hub.status.state == Some(FleetState::AwaitingApproval)).then(|| hub.command(Verb::Approve, None));
        }
        hub.members[1].world.versions[1] = Errors;
        hub
    }
}

#[test]
fn a_fleet_waits_for_a_late_member_and_asks_for_its_approval_once() {
    let mut hub = Hub::new(3);
    hub.deploy(&[Good; 2]);
    hub.idle(60);
    assert_eq!(
        (hub.status.message.as_str(), hub.phases()),
        ("1 is in phase 1 of 3 (25%), and has yet to reach m2 (it has 0)", vec![Some(1), Some(1), None])
    );
    hub.members[2].world.deploy(Good);
    assert_eq!((hub.finish(), hub.approvals), (vec![2; 3], 1));
}

#[test]
fn a_frozen_member_holds_them_all_and_a_version_that_waits_is_no_success() {
    let set_frozen = |hub: &mut Hub, member: usize, is_frozen: bool| {
        let world = &mut hub.members[member].world;
        world.freezes = Vec::from_iter(is_frozen.then(|| Freeze { name: "incident".into(), ..Freeze::default() }));
        world.wake(world.now);
    };
    let mut hub = Hub::new(2);
    (0..2).for_each(|member| set_frozen(&mut hub, member, true));
    hub.deploy(&[Good; 2]);
    hub.idle(6);
    let waits =
        "a new version waits to start: m0 is held by the Freeze incident until a Freeze is lifted. Also held: m1";
    assert_eq!((hub.status.state, hub.status.message.as_str()), (Some(FleetState::Progressing), waits));

    // The hub has let both go on, and m1's permit is lost.
    (0..2).for_each(|member| set_frozen(&mut hub, member, false));
    hub.until(|hub| hub.status.phase == 2);
    hub.members[1].world.commands.clear();
    hub.is_down = true;
    hub.idle(1);
    set_frozen(&mut hub, 0, true);
    hub.is_down = false;
    hub.idle(60);
    assert_eq!((hub.status.reason, hub.phases()), (Some(Reason::Frozen), vec![Some(2), Some(1)]));
    set_frozen(&mut hub, 0, false);
    assert_eq!(hub.finish(), [2; 2]);
}

#[test]
fn different_versions_and_different_phases_are_never_paired() {
    let mut hub = Hub::new(2);
    hub.deploy(&[Good; 2]);
    hub.members[1].world.deploy(Good);
    hub.idle(60);
    assert_eq!((hub.status.reason, hub.phases()), (Some(Reason::MemberMissing), vec![Some(1); 2]));
    hub.members[0].world.plan = Ok(super::plan_with(json!({"phases": [{"percent": 30}]})));
    hub.members[0].world.deploy(Good);
    assert!(hub.until_state(FleetState::Invalid).contains("are not the others'"));
    hub.members[0].world.plan = hub.members[1].world.plan.clone();
    hub.members[0].world.wake(hub.now);
    hub.finish();
    assert_eq!(hub.status.version, "2");
}

#[test]
fn each_answer_to_a_halt() {
    for (verb, member, stables) in
        [(Verb::Retry, None, [2, 3, 2]), (Verb::Ignore, Some(1), [2, 1, 2]), (Verb::Cancel, None, [1; 3])]
    {
        let mut hub = Hub::with_a_failure_in(2);
        let message = hub.until_state(FleetState::Halted);
        assert!(message.contains("it failed in m1 (success is 9"), "{message}");
        hub.idle(30);
        assert_eq!(hub.phases(), [Some(2), None, Some(2)]);
        hub.members[1].world.versions[1] = Good;
        hub.command(verb, member);
        if verb == Verb::Cancel {
            assert_eq!(hub.until_state(FleetState::RolledBack), "someone ran fleet cancel");
        } else {
            hub.finish();
        }
        assert_eq!(hub.stables(), stables, "{verb}");
        assert!(hub.status.history.iter().any(|note| note.message.starts_with(&format!("someone ran fleet {verb}"))));
    }
}

#[test]
fn a_failure_is_progress_while_others_work_and_final_in_the_last_phase_or_in_all() {
    let is_resting = |hub: &Hub| hub.members.iter().all(|member| member.world.status.activity == Activity::Resting);
    let mut hub = Hub::new(2);
    hub.deploy(&[Errors]);
    hub.until(|hub| hub.status.members[0].state == MemberState::Failed);
    assert_eq!(hub.status.state, Some(FleetState::Progressing));
    hub.members[1].world.deploy(Errors);
    hub.until_state(FleetState::Failed);

    let mut hub = Hub::with_a_failure_in(PHASES);
    hub.until_state(FleetState::Failed);
    hub.until(is_resting);
    assert_eq!(hub.stables(), [1; 3]);
    hub.members[1].world.versions[1] = Good;
    hub.command(Verb::Retry, None);
    assert_eq!((hub.finish(), hub.approvals), (vec![3; 3], 2));

    let mut hub = Hub::with_a_failure_in(1);
    hub.spec.on_failure = Some(OnFailure::Rollback);
    assert!(hub.until_state(FleetState::RolledBack).contains("is given up: it failed in m1") && is_resting(&hub));
}

#[test]
fn a_cancel_reaches_the_members_though_one_has_a_newer_version() {
    let mut hub = Hub::new(3);
    hub.deploy(&[Good; 3]);
    hub.until_state(FleetState::AwaitingApproval);
    hub.members[2].world.deploy(Good);
    hub.idle(12);
    hub.command(Verb::Cancel, None);
    hub.idle(60);
    assert_eq!((hub.phases(), hub.status.version.as_str()), (vec![None, None, Some(1)], "2"));
}

#[test]
fn a_restarted_hub_keeps_a_retry_until_it_has_seen_its_members() {
    let mut hub = Hub::with_a_failure_in(1);
    hub.until_state(FleetState::Halted);
    hub.members[1].world.versions[1] = Good;
    hub.command(Verb::Retry, None);
    hub.restart();
    hub.step();
    assert_eq!((hub.status.commands_seen, hub.finish()), (0, vec![2, 3, 2]));
}

#[test]
fn a_fleet_that_is_left_with_only_an_ignored_failure_has_failed() {
    let mut hub = Hub::with_a_failure_in(1);
    hub.until_state(FleetState::Halted);
    hub.command(Verb::Ignore, Some(1));
    hub.tick();
    let (spec, reports) = (FleetSpec { members: hub.spec.members[1..2].into(), ..hub.spec }, &hub.reports[1..2]);
    let seen =
        Observed { name: "web", generation: 2, spec: &spec, status: &hub.status, commands: &hub.commands, reports };
    assert_eq!(fleet::step(&seen, hub.now).status.ending, Some(FleetEnding::Failed));
}

#[test]
fn with_the_hub_down_nobody_advances_and_a_breach_still_rolls_back() {
    let mut hub = Hub::with_a_failure_in(1);
    hub.is_down = true;
    hub.members[0].world.command(Verb::Promote);
    hub.members[2].world.command(Verb::Abort);
    hub.idle(60);
    assert_eq!(
        (hub.phases(), hub.members[1].world.status.state),
        (vec![Some(1), None, Some(1)], Some(State::RolledBack))
    );
}

#[test]
fn a_status_that_a_dead_controller_left_is_no_pass() {
    let mut hub = Hub::new(2);
    hub.deploy(&[Good]);
    hub.until(|hub| hub.status.members[0].state == MemberState::Passed);
    hub.members[0].world.restart(Span::secs(1800));
    hub.idle(12);
    hub.members[1].world.deploy(Good);
    hub.idle(60);
    assert_eq!(hub.phases(), [Some(1); 2]);
    assert!(hub.status.message.contains("is its controller running?"), "{}", hub.status.message);
    assert_eq!(hub.finish(), [2; 2]);
}

#[test]
fn every_promise_holds_through_partitions_and_restarts() {
    let runs = std::env::var("SIM_RUNS").map_or(20, |runs| runs.parse::<u64>().unwrap() / 50);
    let mut endings = Vec::new();
    // In 405, a retry starts afresh while a member that is promoted is out of sight.
    for seed in (0..runs).chain([405]) {
        let mut rng = Rng::seed_from_u64(seed);
        let mut hub = Hub::new(rng.random_range(2..=4));
        let size = hub.members.len();
        hub.spec.on_failure = rng.random_ratio(1, 4).then_some(OnFailure::Rollback);
        let arrivals: Vec<usize> = (0..size).map(|_| rng.random_range(0..20)).collect();
        for tick in 0..150 {
            let member = rng.random_range(0..size);
            for (stage, _) in hub.members.iter_mut().zip(&arrivals).filter(|(_, arrival)| **arrival == tick) {
                stage.world.deploy(Good);
            }
            match rng.random_range(0..200) {
                0..4 => hub.is_cut[member] = true,
                4..24 => hub.is_cut[member] = false,
                24..28 => hub.is_down = true,
                28..50 if hub.is_down => (hub.is_down, ()) = (false, hub.restart()),
                50..54 => hub.members[member].world.restart(Span::secs(rng.random_range(0..120))),
                54 => hub.members[member].world.versions.iter_mut().skip(1).for_each(|version| *version = Errors),
                55..75 => hub.command([Verb::Approve, Verb::Retry][rng.random_range(0..2)], None),
                75 if tick % 3 == 0 => hub.command(Verb::Ignore, Some(member)),
                76 if tick % 3 == 0 => hub.command(Verb::Cancel, None),
                _ => {}
            }
            hub.tick();
        }
        // Once all is calm and people answer, it ends, and every member that counts ends the same way.
        (hub.is_down, hub.is_cut) = (false, vec![false; size]);
        let is_over = |hub: &Hub| {
            hub.status.ending.is_some()
                && hub.members.iter().all(|member| member.world.status.activity == Activity::Resting)
        };
        for _ in 0..PATIENCE {
            hub.tick();
            match hub.status.state {
                Some(FleetState::AwaitingApproval) => hub.command(Verb::Approve, None),
                Some(FleetState::Halted) => hub.command(Verb::Cancel, None),
                _ if is_over(&hub) => break,
                _ => {}
            }
        }
        assert!(is_over(&hub), "seed {seed}: {:#}", json!(hub.status));
        let is_promoted = hub.status.ending == Some(FleetEnding::Promoted);
        // The last permits are not atomic, and the message then names who is promoted.
        let is_split = !is_promoted && (hub.status.phase > PHASES || hub.status.message.contains("It is promoted in"));
        let mut counted = (0..size).filter(|index| !hub.status.members[*index].ignored);
        assert!(
            is_split || counted.all(|index| (hub.runs(index) > 1) == is_promoted),
            "seed {seed}: {:#}",
            json!(hub.status)
        );
        endings.push(is_promoted);
    }
    assert!(endings.contains(&true) && endings.contains(&false));
}
