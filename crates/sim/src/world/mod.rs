//! The simulated world, which does for the core what the controller and the API server do.

mod actions;
mod controller;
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
use haldane_api::{CanaryStatus, Command, ConfigKind, DEFAULT_HISTORY, Mode, Outcome, Plan, Routing, TargetKind};
use haldane_base::{Span, Time, version};
use haldane_core::analysis::Reading;
use haldane_core::plan::Problem;
use haldane_core::rollout::{self, DisruptionBudget, Labels, Observed, Pods, Preflight, Service, Step, Target, Write};

const START: Time = Time(1_767_225_600_000);
/// In a calm world, a pod takes up to this long to turn ready.
pub const LONGEST_START: Span = Span::secs(8);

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
}
