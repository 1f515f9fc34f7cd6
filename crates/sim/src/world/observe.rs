//! What the controller sees of the simulated cluster, and what its queries find.

use std::sync::Arc;

use rand::RngExt;

use super::{World, labels};
use crate::cluster::{Deployment, TARGET};
use crate::traffic::{SMOKE_TESTS, Side};
use crate::{Behaviour, pods};
use haldane_api::{Activity, ConfigKind, ConfigRecord, Mode, Outcome, Plan, TargetKind};
use haldane_base::{names, version};
use haldane_core::analysis::{self, Reading, Request, Workload};
use haldane_core::rollout::checks::Listing;
use haldane_core::rollout::numbered::Numbered;
use haldane_core::rollout::{Config, DriverState, Observed, Pod, PodList, Revision, Target, named};

impl World {
    /// All that a step may know.
    pub(super) fn observe(&self) -> Observed {
        let own = self.cluster.deployments.get(&TARGET).cloned().unwrap_or_default();
        let has_pods = own.cached.replicas > 0 || own.cached.existing > 0;
        let active = Vec::from_iter(has_pods.then(|| version::template(&own.hash).to_owned()));
        let revision = |(&number, deployment): (&u32, &Deployment)| Revision {
            number,
            hash: deployment.hash.clone(),
            budget: deployment.budget,
            tried_against: deployment.tried_against,
            labels: labels(&deployment.hash),
            protection: self.protections.get(&number).cloned(),
            owned: true,

            retemplated: deployment.retemplated,
            autoscaler: self.autoscalers.observed(number),
            pods: deployment.cached.clone(),
            ..Revision::default()
        };
        let settings = |digest: &str| ConfigRecord {
            kind: self.config_kind,
            name: "settings".into(),
            resource_version: digest.into(),
        };
        let numbered = self.cluster.deployments.range(1..).filter(|(_, live)| live.replica_set.is_none());
        let mut revisions = Vec::from_iter(numbered.map(revision));
        let (hash, labels) = (self.seen_version(), labels(&self.target.hash));
        let mut target = Target { hash, pods: own.cached, active, labels, ..self.target.clone() };
        let is_in_place = self.mode_in_force() == Mode::InPlace;
        let (mut pods, mut proven) = (self.pod_list(), self.proven());
        let driver_state = if self.kind() == TargetKind::StatefulSet {
            let state = self.observe_stateful_set();
            revisions = state.revisions(&self.status, &mut target, self.now);
            pods = match (&state.pods, &self.listing_fault) {
                (Some(listed), _) => PodList::Listed(self.with_exits(named::pods(&self.status, listed))),
                (None, fault) => fault.clone().map_or(PodList::Unlisted, PodList::Failed),
            };
            DriverState::StatefulSet(state)
        } else if self.kind() == TargetKind::KnativeService {
            let state = self.observe_knative();
            revisions = state.revisions(&self.status, &mut target);
            proven.retain(|number| state.can_restore(*number));
            DriverState::Knative(state)
        } else if is_in_place {
            let state = self.observe_in_place(revisions.iter().map(|live| live.number).collect());
            revisions = state.revisions(&self.status, &mut target, revisions);
            DriverState::InPlace(state)
        } else {
            DriverState::Numbered(Numbered {
                taken: Vec::new(),
                has_decoy: self.autoscalers.has_decoy,
                disruption_budgets: self.disruption_budget.iter().cloned().collect(),
            })
        };
        let config = Config {
            sources: Vec::from_iter(version::config(&self.target.hash).map(settings)),
            without_secrets: (self.config_kind == ConfigKind::Secret).then(String::new),
            problem: self.config_is_missing.then(|| "its config is missing".into()),
        };
        let stored = |(&number, hash): (&u32, &String)| {
            (number, if is_in_place { version::template(hash) } else { hash }.to_owned())
        };
        let for_the_mode = |plan: Arc<Plan>| match (plan.in_place, is_in_place) {
            (false, true) => Arc::new(Plan::clone(&plan).for_in_place()),
            (true, false) => Arc::new(Plan { in_place: false, ..Plan::clone(&plan) }),
            _ => plan,
        };
        Observed {
            name: self.setting.name.clone(),
            namespace: "default".into(),
            target_name: self.setting.name.clone(),
            generation: self.generation,
            deleting: self.deleting,
            has_finalizer: self.has_finalizer,
            replicas: self.replicas.filter(|_| !is_in_place),
            status: self.status.clone(),
            plan: self.plan.clone().map(for_the_mode),
            rival: None,
            lockstep: self.is_in_lockstep.then(|| version::template(&self.target.hash).into()),
            target: Some(target).filter(|_| !self.target_is_deleted),
            unread_target: None,
            revisions,
            archive: self.archive.iter().map(stored).collect(),
            unowned_templates: Vec::new(),
            marked_stable: self
                .marked_stable
                .iter()
                .copied()
                .filter(|number| self.archive.contains_key(number))
                .collect(),
            mode: self.mode,
            runs: self.runs.keys().copied().collect(),
            proven,
            history_limit: self.history_limit,
            config: if is_in_place { Config::default() } else { config },
            autoscaler: self.autoscalers.users.clone(),
            driver_state,
            dry_run: self.dry_run.clone(),
            hindrance: None,

            commands: self.latest_commands().to_vec(),
            services: self.services.clone(),
            freezes: self.freezes.clone(),
            router: self.router.observed(self.status.route.as_deref(), self.routing(), self.now),
            pods,
            check_objects: match self.status.has_check_objects && self.now > self.running_since {
                true => self
                    .jobs
                    .listing_fault
                    .clone()
                    .map_or_else(|| Listing::Listed(self.jobs.objects(self.now)), Listing::Failed),
                false => Listing::Unlisted,
            },
            check_failures: self.jobs.refusals.clone(),
            readings: self.readings.clone(),
            preflight: self.preflight,
            failure: self.failure.clone(),
            running_since: self.running_since,
            remembers_since: self.running_since,
        }
    }

    fn proven(&self) -> Vec<u32> {
        let proven = self.runs.iter().filter(|(_, outcome)| outcome.is_some_and(Outcome::was_stable));
        proven.map(|(&number, _)| number).collect()
    }

    /// Gives the oldest of each revision's pods the exits of its version.
    fn with_exits(&self, mut listed: Vec<Pod>) -> Vec<Pod> {
        for (&number, live) in &self.cluster.deployments {
            let crashing = pods::sample(&self.setting.name, number, live, self.behaviour(&live.hash), self.now);
            let oldest = listed.iter_mut().filter(|pod| pod.revision == number).min_by_key(|pod| pod.created_at);
            if let Some((pod, crashing)) = oldest.zip(crashing.first()) {
                (pod.exits, pod.last_exit) = (crashing.exits, crashing.last_exit.clone());
            }
        }
        listed
    }

    /// A controller that has just started has yet to list them.
    fn pod_list(&self) -> PodList {
        let of_revision = |(&number, live): (&u32, &Deployment)| {
            pods::sample(&self.setting.name, number, live, self.behaviour(&live.hash), self.now)
        };
        let list = || self.cluster.deployments.range(1..).flat_map(of_revision).collect();
        let is_watched = matches!(self.status.activity, Activity::Releasing | Activity::RollingBack);
        if !is_watched || self.now <= self.running_since {
            return PodList::Unlisted;
        }
        self.listing_fault.clone().map_or_else(|| PodList::Listed(list()), PodList::Failed)
    }

    /// Answers one request for both sides.
    pub(super) fn read(&mut self, request: Request) -> Reading {
        let fails = self.rng.random_bool(self.weather.query_fails);
        let mut side = |workload: &Workload, is_canary| {
            let number = workload.revision.unwrap_or(TARGET);
            let (ordinals, prefix) = (self.ready_ordinals(number), names::workload(&self.setting.name, number));
            let pod =
                &|index: u32| ordinals.get(index as usize).cloned().unwrap_or_else(|| format!("{prefix}-{index}"));
            let is_matched = is_canary && self.router.in_force.1.is_some_and(|split| split.matching);
            let share = self.share(number);
            let rate = self.setting.rate * if is_matched && share == 0.0 { SMOKE_TESTS } else { share };
            let rate = rate + if is_canary { self.jobs.load() } else { 0.0 };
            let live = self.cluster.deployments.get(&number);
            let behaviour = live.map_or(Behaviour::Silent, |deployment| self.behaviour(&deployment.hash));
            let health = behaviour.health(&request.gate);
            let ready = self.cluster.ready(number, self.now);
            let rate = rate * behaviour.counted_part(ready);
            let side = Side { is_canary, health, rate, name_of: pod, pods: ready };
            let mut reply = self.traffic.read(&request, &side, &mut self.rng);
            if let Some(answers) =
                reply.as_mut().ok().filter(|_| request.checks_coverage && request.gate.is_shorthand())
            {
                let listed = ready.min(pods::SAMPLE).max(ordinals.len() as u32);
                answers.pods = answers.total.map(|total| pods::counts((0..listed).map(pod), behaviour, ready, total));
            }
            if fails { Err("the server answered 503".into()) } else { reply }
        };
        let canary = side(&request.subject.canary, true);
        let is_asked = request.wants_stable || analysis::needs_stable(&request.gate, &canary);
        let stable = request.subject.stable.as_ref().filter(|_| is_asked).map(|stable| side(stable, false));
        Reading { request, canary, stable }
    }
}
