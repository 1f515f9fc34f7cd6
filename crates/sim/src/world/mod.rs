//! The simulated world, which does for the core what the controller and the API server do.

mod deployment_controller;
mod knative;
mod observe;
mod other_kinds;
mod replica_sets;
mod stateful_set;
mod unstored;
mod writes;

#[cfg(test)]
pub use deployment_controller::is_complete;

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

use super::autoscaler::Autoscalers;
use super::cluster::{Cluster, Deployment, NEVER, TARGET};
use super::jobs::Jobs;
use super::router::{self, SimulatedRouter};
use super::traffic::Traffic;
use super::{Behaviour, Setting};
use haldane_api::{
    Activity, CanaryStatus, Command, ConfigKind, DEFAULT_HISTORY, Mode, Outcome, Plan, Routing, State, TargetKind, Verb,
};
use haldane_base::{Span, Time, version};
use haldane_core::analysis::Reading;
use haldane_core::plan::Problem;
use haldane_core::rollout::{self, DisruptionBudget, Labels, Observed, Pods, Preflight, Service, Step, Target, Write};

const START: Time = Time(1_767_225_600_000);
/// In a calm world, a pod takes up to this long to turn ready.
pub const LONGEST_START: Span = Span::secs(8);
const WRITE_TIME: Span = Span(5);
const RETRY: Span = Span::secs(1);

/// How unkind the world is. Chances are from 0 to 1, and times are the longest.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub start_up: Span,
    pub min_ready: Span,
    pub lag: Span,
    pub write_fails: f64,
    /// The chance that a write is made, and its reply is lost.
    pub loses_replies: f64,
    pub query_fails: f64,
    /// The chance that the controller dies between storing a status and acting on it.
    pub crashes: f64,
}

/// Follows what happens in a world, to tell of it or to audit it.
pub trait Watcher {
    /// A step's status is about to replace `world.status`.
    fn stored(&mut self, world: &World, step: &Step);
    fn wrote(&mut self, _world: &World, _write: &Write) {}
    /// An autoscaler is about to scale this revision.
    fn autoscaled(&mut self, _world: &World, _revision: u32, _to: u32) {}
    /// Kubernetes' Deployment controller is about to resize the ReplicaSet with this key.
    fn resized(&mut self, _world: &World, _key: u32, _to: u32) {}
    /// It has written the target's status.
    fn reported(&mut self, _world: &World) {}
    /// ReplicaSets have got other keys, or have gone.
    fn rebound(&mut self, _moves: &[(u32, Option<u32>)]) {}
    /// Kubernetes has acted on a write.
    fn synced(&mut self, _world: &World, _revision: u32, _before: Before) {}
    /// A StatefulSet's pod has been made.
    fn started(&mut self, _world: &World, _ordinal: u32) {}
    /// One is about to be stopped, so that another revision's can take its place.
    fn stops(&mut self, _world: &World, _ordinal: u32) {}
    /// Knative's route has changed.
    fn rerouted(&mut self, _world: &World) {}
}

/// All pods and the available ones, and whether the revision had a ready one.
pub type Before = ((u32, u32), bool);

/// The step under test, which is the real one or a broken copy.
pub type Core = &'static dyn Fn(&Observed, Time) -> Step;

/// One Canary with its cluster, its traffic and its clock.
pub struct World {
    pub setting: Setting,
    pub weather: Weather,
    pub is_in_lockstep: bool,
    pub core: Core,
    pub rng: Rng,
    pub now: Time,
    pub cluster: Cluster,
    pub versions: Vec<Behaviour>,
    pub target: Target,
    pub plan: Result<std::sync::Arc<Plan>, Problem>,
    pub replicas: Option<u32>,
    /// The one that is asked for.
    pub mode: Mode,
    pub kubernetes: deployment_controller::Kubernetes,
    /// Each is empty unless the target is of its kind.
    pub stateful_set: stateful_set::StatefulSet,
    pub knative: knative::Knative,
    /// What the stored templates call their revisions, for those kinds.
    revision_names: BTreeMap<u32, String>,
    /// The Canary's.
    pub generation: i64,
    pub deleting: bool,
    pub has_finalizer: bool,
    pub status: CanaryStatus,
    pub archive: BTreeMap<u32, String>,
    pub marked_stable: BTreeSet<u32>,
    /// By revision.
    pub commands: BTreeMap<u32, Vec<Command>>,
    pub wake_at: Option<Time>,
    pub autoscalers: Autoscalers,
    pub router: SimulatedRouter,
    pub jobs: Jobs,
    pub disruption_budget: Option<DisruptionBudget>,
    /// The digests of its clones, by revision.
    pub protections: BTreeMap<u32, String>,
    /// It took its revisions with it.
    pub target_is_deleted: bool,
    pub services: Vec<Service>,
    pub freezes: Vec<haldane_core::hours::Freeze>,
    pub config_is_missing: bool,
    /// What the target's config is.
    pub config_kind: ConfigKind,
    /// Why the pods cannot be listed, if they cannot.
    pub listing_fault: Option<String>,
    /// Why a dry run is refused, if it is.
    pub refusal: Option<String>,
    pub history_limit: u32,
    /// The AnalysisRuns.
    pub runs: BTreeMap<u32, Option<Outcome>>,
    dry_run: Option<rollout::DryRun>,
    /// Why a write of the last step seemed to fail.
    failure: Option<String>,
    traffic: Traffic,
    readings: Vec<Reading>,
    preflight: Preflight,
    running_since: Time,
    unstored: Option<rollout::storing::Unstored>,
}

/// Each version's pods have a label of their own.
pub fn labels(version: &str) -> Labels {
    Labels::from_iter([("version", version::template(version))])
}

impl World {
    /// A calm world whose Deployment runs `first` and has yet to be adopted.
    pub fn new(setting: Setting, first: Behaviour) -> Self {
        let replicas = setting.replicas;
        let ready_at = if first == Behaviour::Unready { NEVER } else { Time(0) };
        let mut own =
            Deployment { hash: "0".into(), replicas, pods: [(ready_at, replicas)].into(), ..Deployment::default() };
        own.report(START, || Span::ZERO);
        let target = Target {
            uid: "target".into(),
            generation: 1,
            hash: own.hash.clone(),
            labels: Default::default(),
            selector: "app=web".into(),
            stamp: None,
            replicas,
            replicas_writer: None,
            paused: false,
            strategy: setting.strategy,
            rollback_surge: setting.rollback_surge,
            deadline: setting.deadline,
            pods: Pods::default(),
            active: Vec::new(),
        };
        let calm = Weather { start_up: LONGEST_START, lag: Span(20), ..Weather::default() };
        let mut world = Self {
            is_in_lockstep: false,
            weather: calm,
            core: &rollout::step,
            rng: Rng::seed_from_u64(setting.seed),
            now: START,
            cluster: Cluster { deployments: [(TARGET, own)].into(), quota: None },
            versions: vec![first],
            target,
            plan: Ok(setting.plan.clone()),
            replicas: None,
            generation: 1,
            deleting: false,
            has_finalizer: false,
            status: CanaryStatus::default(),
            archive: BTreeMap::new(),
            marked_stable: BTreeSet::new(),
            mode: if setting.plan.in_place { Mode::InPlace } else { Mode::Numbered },
            kubernetes: Default::default(),
            stateful_set: Default::default(),
            knative: Default::default(),
            revision_names: BTreeMap::new(),
            commands: BTreeMap::new(),
            wake_at: Some(START),
            autoscalers: Autoscalers::default(),
            router: SimulatedRouter::default(),
            jobs: Jobs::default(),
            disruption_budget: None,
            protections: BTreeMap::new(),
            target_is_deleted: false,
            services: Vec::new(),
            freezes: Vec::new(),
            config_is_missing: false,
            config_kind: ConfigKind::ConfigMap,
            listing_fault: None,
            refusal: None,
            history_limit: DEFAULT_HISTORY,
            runs: BTreeMap::new(),
            dry_run: None,
            failure: None,
            traffic: Traffic::default(),
            readings: Vec::new(),
            preflight: Preflight::NotRun,
            running_since: START,
            unstored: None,
            setting,
        };
        match world.kind() {
            TargetKind::Deployment => world.follow_bindings(&mut crate::Story::default()),
            TargetKind::StatefulSet => {
                world.target.strategy = haldane_core::workload::stateful_set::STRATEGY;
                world.fill_stateful_set();
            }
            TargetKind::KnativeService => world.fill_knative(),
        }
        world
    }

    /// A version's hash, or else its config's digest, is its place in `versions`.
    pub fn behaviour(&self, hash: &str) -> Behaviour {
        let index = version::config(hash).unwrap_or(hash).parse::<usize>().ok();
        index.and_then(|index| self.versions.get(index)).copied().unwrap_or(Behaviour::Good)
    }

    /// Applies a new version to the user's Deployment.
    pub fn deploy(&mut self, behaviour: Behaviour) {
        self.versions.push(behaviour);
        let hash = self.version(self.versions.len() - 1);
        self.edit_target(|target| target.hash = hash);
    }

    /// The hash of the version at this place in `versions`.
    pub fn version(&self, index: usize) -> String {
        version::of(&index.to_string(), version::config(&self.target.hash).map(|_| index.to_string()).as_deref())
    }

    /// Changes the user's Deployment, whose ReplicaSet follows as far as the guard allows.
    pub fn edit_target(&mut self, edit: impl FnOnce(&mut Target)) {
        edit(&mut self.target);
        self.target.generation += 1;
        self.follow_target();
    }

    fn follow_target(&mut self) {
        self.wake(self.now);
        self.wake_kubernetes();
        let sync_at = self.now + self.lag();
        let (target, status) = (&self.target, &self.status);
        let Some(own) = self.cluster.deployments.get_mut(&TARGET) else { return };
        if own.hash != target.hash && !target.paused && (!status.guarded || own.replicas == 0) {
            own.hash.clone_from(&target.hash);
        }
        let may_grow = !status.guarded || (target.replicas <= status.handed_back && own.hash == target.hash);
        if target.replicas < own.replicas || (target.replicas > own.replicas && may_grow) {
            own.scale(target.replicas, sync_at);
        }
    }

    /// A revision's Deployment, with its pods and its clones.
    pub fn delete(&mut self, revision: u32) {
        self.cluster.deployments.remove(&revision);
        self.wake_kubernetes();
        self.autoscalers.clones.remove(&revision);
        self.protections.remove(&revision);
    }

    /// Deletes the user's Deployment, which takes the revisions with it.
    #[cfg(test)]
    pub fn delete_target(&mut self) {
        Vec::from_iter(self.cluster.deployments.keys().copied()).into_iter().for_each(|number| self.delete(number));
        (self.target_is_deleted, self.autoscalers.has_decoy) = (true, false);
        self.wake(self.now);
    }

    /// Makes the user's Deployment again, on the version that it had.
    #[cfg(test)]
    pub fn recreate_target(&mut self, replicas: u32) {
        let mut own = Deployment { hash: self.target.hash.clone(), ..Deployment::default() };
        own.report(self.now, || Span::ZERO);
        self.cluster.deployments.extend((self.mode_in_force() == Mode::Numbered).then_some((TARGET, own)));
        (self.target_is_deleted, self.kubernetes.status) = (false, Default::default());
        self.edit_target(|target| {
            (target.uid, target.paused) = (format!("{}+", target.uid), false);
            (target.replicas, target.replicas_writer) = (replicas, Some("kubectl".into()));
        });
    }

    /// Adds a command to the latest run, and gives it to be filled in.
    pub fn command(&mut self, verb: Verb) -> &mut Command {
        self.wake(self.now);
        let command = Command { phase: self.status.phase, ..Command::new(verb, "the simulation".into()) };
        self.commands.entry(self.status.last_revision).or_default().push_mut(command)
    }

    /// The commands in the newest AnalysisRun, oldest first.
    pub fn latest_commands(&self) -> &[Command] {
        self.commands.get(&self.status.last_revision).map_or(&[], Vec::as_slice)
    }

    /// Whether the controller has answered every command.
    pub fn has_heard_all(&self) -> bool {
        self.latest_commands().len() <= self.status.commands_seen as usize
    }

    /// Approves, if the release waits for that and no command is unanswered.
    pub fn approve_if_asked(&mut self) {
        if self.status.state == Some(State::AwaitingApproval) && self.has_heard_all() {
            self.command(Verb::Approve);
        }
    }

    /// The controller dies, and another starts after `downtime` with fresh caches and nothing else.
    pub fn restart(&mut self, downtime: Span) {
        self.running_since = self.now + downtime;
        (self.readings, self.preflight, self.wake_at) = (Vec::new(), Preflight::NotRun, Some(self.running_since));
        (self.dry_run, self.failure) = (None, None);
        self.lose_what_is_unstored();
        for live in self.cluster.deployments.values_mut() {
            live.cached = live.status.clone();
            if let Some(set) = &mut live.replica_set {
                set.is_uncached = live.status.is_empty();
            }
        }
    }

    /// Has the controller step by then.
    pub fn wake(&mut self, at: Time) {
        let at = at.max(self.running_since);
        self.wake_at = Some(self.wake_at.map_or(at, |wake| wake.min(at)));
    }

    /// When anything next happens, or None if the world is at rest.
    pub fn next_event(&self) -> Option<Time> {
        let exists = self.has_finalizer || !self.deleting;
        let sync_at = self.autoscalers.next_sync(&self.cluster, self.now);
        let of_target = self.autoscaled_target().map(|_| self.autoscalers.due_at(self.now));
        let events = [
            self.cluster.next_event(self.now),
            sync_at,
            of_target,
            self.jobs.next_event(self.now),
            self.kubernetes.sync_at,
            self.next_stateful_set_event(),
            self.next_knative_event(),
            self.router.next_event(self.now),
        ];
        events.into_iter().flatten().chain(self.wake_at.filter(|_| exists)).min()
    }

    /// Jumps to the next event. False when nothing will ever happen again.
    pub fn tick(&mut self, watcher: &mut dyn Watcher) -> bool {
        let Some(next) = self.next_event() else { return false };
        if self.jobs.next_event(self.now) == Some(next) {
            self.wake(next);
        }
        self.now = self.now.max(next);
        self.run_kubernetes(watcher);
        if (self.has_finalizer || !self.deleting) && self.wake_at.take_if(|at| *at <= self.now).is_some() {
            self.run_controller(watcher);
        }
        true
    }

    fn lag(&mut self) -> Span {
        Span(self.rng.random_range(0..=self.weather.lag.0))
    }

    /// In place, what the user's own autoscaler would scale the target to.
    fn autoscaled_target(&self) -> Option<u32> {
        let is_in_charge = self.mode_in_force() == Mode::InPlace && !self.target_is_deleted;
        is_in_charge.then(|| self.autoscalers.wanted_of_target(self.target.replicas)).flatten()
    }

    fn run_kubernetes(&mut self, watcher: &mut dyn Watcher) {
        let (now, weather) = (self.now, self.weather);
        if let Some(replicas) = self.autoscaled_target().filter(|_| self.autoscalers.due_at(now) == now) {
            self.edit_target(|target| target.replicas = replicas);
        }
        if !self.kind().is_deployment() {
            return self.run_other_kind(watcher);
        }
        self.run_deployment_controller(watcher);
        for (number, replicas) in self.autoscalers.sync(&self.cluster, now) {
            watcher.autoscaled(self, number, replicas);
            let sync_at = now + self.lag();
            self.cluster.deployments.entry(number).and_modify(|deployment| deployment.scale(replicas, sync_at));
        }
        let due =
            self.cluster.deployments.iter().filter(|(_, deployment)| deployment.sync_at.is_some_and(|at| at <= now));
        for (number, behaviour) in
            due.map(|(&number, deployment)| (number, self.behaviour(&deployment.hash))).collect::<Vec<_>>()
        {
            let (before, report_at) =
                ((self.cluster.totals(now), self.cluster.ready(number, now) > 0), now + self.lag());
            let ready_at = || match behaviour {
                Behaviour::Unready => NEVER,
                _ => now + Span(self.rng.random_range(1..=weather.start_up.0)),
            };
            let room = self.cluster.room(now);
            self.cluster.deployments.entry(number).and_modify(|deployment| deployment.sync(report_at, room, ready_at));
            watcher.synced(self, number, before);
        }
        let (mut news, mut has_reported) = (false, false);
        for deployment in self.cluster.deployments.values_mut() {
            let (before, reported) = (deployment.cached.clone(), deployment.status.clone());
            deployment.report(now, || Span(self.rng.random_range(0..=weather.lag.0)));
            news |= deployment.cached != before;
            has_reported |= deployment.status != reported;
        }
        if has_reported {
            self.wake_kubernetes();
        }
        news |= self.router.run(&self.cluster, now, || Span(self.rng.random_range(0..=weather.lag.0)));
        if news {
            self.wake(now);
        }
    }

    /// The Canary's, which an edit that breaks the plan leaves as it was.
    pub fn routing(&self) -> Option<&Routing> {
        self.plan.as_ref().unwrap_or(&self.setting.plan).routing.as_deref()
    }

    /// Changes the Services or the route, as the controller or a deploy tool does.
    pub fn reroute(&mut self, objects: router::Objects) {
        let settle_time = self.status.route.as_ref().map_or(Span::ZERO, |route| route.routing.settle_time());
        let lag = Span(self.rng.random_range(0..=settle_time.0));
        self.router.write(objects, self.now, lag);
        self.router.run(&self.cluster, self.now, || self.weather.lag);
    }

    /// The target's version as the controller sees it, which in place has no config.
    fn seen_version(&self) -> String {
        if self.mode_in_force() == Mode::InPlace { version::template(&self.target.hash) } else { &self.target.hash }
            .into()
    }

    fn run_controller(&mut self, watcher: &mut dyn Watcher) {
        let seen = self.observe();
        let step = (self.core)(&seen, self.now);
        if self.now == self.running_since {
            self.wake(self.now + WRITE_TIME);
        }
        if !step.status.decides_like(&self.status) {
            if self.rng.random_bool(self.weather.write_fails) {
                return self.wake(self.now + RETRY);
            }
            self.wake(self.now + WRITE_TIME);
        }
        watcher.stored(self, &step);
        self.note_what_is_unstored(&seen, &step.status);
        if step.status.last_revision > 0 {
            self.runs.entry(step.status.last_revision).or_default();
        }
        self.runs.extend(step.notes.iter().filter_map(|note| Some((note.revision?, Some(note.outcome?)))));
        let Step { status, writes, requests, wake_at, wants_dry_run, .. } = step;
        let answer =
            wants_dry_run.then(|| rollout::DryRun { version: self.seen_version(), refusal: self.refusal.clone() });
        if std::mem::replace(&mut self.dry_run, answer) != self.dry_run && wants_dry_run {
            self.wake(self.now + WRITE_TIME);
        }
        let guard_lifts = self.status.guarded && !status.guarded;
        let permits_change =
            self.status.in_place != status.in_place || self.status.current_revision != status.current_revision;
        (self.status, self.readings) = (status, Vec::new());
        if self.kind().is_deployment() {
            self.follow_bindings(watcher)
        } else {
            self.mirror()
        }
        if self.mode_in_force() == Mode::Numbered && guard_lifts {
            self.follow_target();
        } else if permits_change {
            self.follow_policy();
        }
        if self.status.activity != Activity::Unadopted {
            self.preflight = Preflight::NotRun;
        }
        if self.rng.random_bool(self.weather.crashes) {
            return self.restart(RETRY);
        }
        self.failure = None;
        for write in &writes {
            let made = !self.rng.random_bool(self.weather.write_fails) && self.apply(write, watcher);
            let is_lost = made && self.weather.loses_replies > 0.0 && self.rng.random_bool(self.weather.loses_replies);
            if is_lost {
                self.failure = Some("the API server did not answer in time".into());
            }
            self.wake(self.now + if made && !is_lost { WRITE_TIME } else { RETRY });
            if made {
                watcher.wrote(self, write);
            }
        }
        self.readings = requests.into_iter().map(|request| self.read(request)).collect();
        let answered_at = (!self.readings.is_empty()).then_some(self.now + WRITE_TIME);
        wake_at.into_iter().chain(answered_at).for_each(|at| self.wake(at));
    }
}
