//! Gathers what the caches hold about one Canary.

pub mod config;
mod in_place;
mod named;
mod numbered;
pub mod routes;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::caches::{self, Caches, Canary};
use super::client::Key;
use super::context::{Context, Controller};
use super::watches::labelled::Listed;
use haldane_api::{
    Activity, CanarySpec, DEFAULT_HISTORY, Group, Mode, Outcome, Plan, Reason, TargetKind, TemplateKind, TemplateRef,
};
use haldane_base::{Time, names, version};
use haldane_core::analysis::Reading;
use haldane_core::plan::{self, Policy, Problem, Reach};
use haldane_core::rollout::named::NamedPod;
use haldane_core::rollout::{DriverState, DryRun, Labels, Observed, Owner, PodList, Preflight, Service, checks};
use haldane_core::workload::config::Reference;
use haldane_core::workload::deployment::Deployment;
use numbered::Workloads;
use routes::Routed;

/// What a command can name.
const MAX_VERSION_CHARS: usize = 1024;

/// An observation, and the versions that it was made from. Writes carry them as preconditions.
pub struct Snapshot {
    pub seen: Observed,
    pub uid: String,
    pub version: String,
    pub finalizers: Vec<String>,
    pub target: Option<Deployment>,
    /// The `resourceVersion` of each workload.
    pub versions: BTreeMap<Owner, String>,
    /// In place, that of each of the target's ReplicaSets, by name.
    pub replica_set_versions: BTreeMap<String, String>,
    /// The numbers of the runs that have no outcome.
    pub open_runs: Vec<u32>,
}

/// The config that this Canary's target uses, and that may be copied. In place, none is.
pub fn references(caches: &Caches, key: &Key, controller: &Controller) -> Vec<Reference> {
    let Some(canary) = caches.canaries.get(key) else { return Vec::new() };
    let target_key = key.sibling(&canary.spec.target_ref.name);
    let workloads = Workloads::new(caches, key, canary, &target_key, &[]);
    let target = workloads.target.filter(|target| !target.config.is_empty() && workloads.mode() == Mode::Numbered);
    target.map(|target| controller.versioned(&target.config)).unwrap_or_default()
}

/// What a Canary's task knows that no cache holds.
pub struct TaskFacts<'a> {
    pub config: &'a config::ConfigDigests,
    pub routes: Option<&'a routes::RouteCache>,
    /// A Deployment's pods, and those of a target of another kind.
    pub pods: PodList,
    pub named_pods: Listed<NamedPod>,
    pub check_objects: checks::Listing,
    pub check_failures: BTreeMap<String, String>,
    pub readings: &'a [Reading],
    /// What has been checked before adoption, and the other tool that the check found.
    pub preflight: (Preflight, Option<&'a Problem>),
    pub dry_run: Option<DryRun>,
    pub hindrance: Option<(u32, String)>,
    pub failure: Option<String>,
    /// The workloads whose last write had no answer, so that their cached counts prove nothing.
    pub unconfirmed: &'a [Owner],
    /// When the task began, with nothing but the stored status.
    pub remembers_since: Time,
}

/// All that a step of this Canary may know. None if it is gone.
pub fn observe(context: &Context, caches: &Caches, key: &Key, facts: TaskFacts) -> Option<Snapshot> {
    let (controller, entry) = (&context.controller, caches.canaries.entry(key)?);
    let (canary, target_key) = (&entry.value, key.sibling(&entry.value.spec.target_ref.name));
    let workloads = Workloads::new(caches, key, canary, &target_key, facts.unconfirmed);
    let (target, mode, runs) = (workloads.target, workloads.mode(), caches.runs.children(key));
    let (kind, is_in_place) = (workloads.kind, mode == Mode::InPlace);
    let (digest, config) = facts.config.observed(&target_key.name, &references(caches, key, controller));
    let (mut seen_target, numbered) = (workloads.target(digest, &config), workloads.revisions());
    let versions = workloads.versions(&numbered);
    let (replica_sets, replica_set_versions) =
        if is_in_place && kind.is_deployment() { in_place::replica_sets(&workloads) } else { Default::default() };
    let (driver_state, revisions) = match kind {
        TargetKind::StatefulSet => named::stateful_set(&workloads, seen_target.as_mut(), &facts.named_pods),
        TargetKind::KnativeService => named::knative(&workloads, seen_target.as_mut()),
        TargetKind::Deployment if is_in_place => {
            let (state, revisions) = in_place::observe(&workloads, replica_sets, seen_target.as_mut(), numbered);
            (DriverState::InPlace(state), revisions)
        }
        TargetKind::Deployment => (workloads.driver_state(&numbered), numbered),
    };
    let stable =
        canary.status.stable.as_ref().and_then(|stable| revisions.iter().find(|live| live.number == stable.revision));
    let stable_labels = workloads.stable_labels().or(stable.map(|stable| &stable.labels));
    let is_on_stable = seen_target
        .as_ref()
        .zip(canary.status.stable.as_ref())
        .is_none_or(|(target, stable)| target.hash == stable.hash);
    let build = |spec: &CanarySpec| build_plan(caches, key, spec, target, stable_labels, &controller.runner.reach);
    let plan =
        plan::for_mode_in_force(&canary.spec, mode, is_on_stable, build).and_then(|plan| permitted(plan, controller));
    let version_of = |hash: &str| if is_in_place { version::template(hash) } else { hash }.to_owned();

    let numbers = |is_meant: fn(Option<Outcome>) -> bool| {
        Vec::from_iter(runs.iter().filter(|(_, run)| is_meant(run.outcome)).map(|(_, run)| run.number))
    };
    let last_run = caches.runs.get(&key.sibling(&names::run(&key.name, canary.status.last_revision)));
    let last_run = last_run.filter(|run| run.owner.as_ref().is_none_or(|owner| *owner == canary.uid));
    let release_id = canary.spec.release_id.as_ref().map(|id| id.0.as_str()).or(target.map(|target| &*target.tags));
    let lockstep = release_id.filter(|_| canary.spec.lockstep == Some(true));
    let cached_rival = rival(caches, canary, &target_key).or_else(|| workloads.rival());
    let is_checking = canary.status.activity == Activity::Unadopted && cached_rival.is_none();
    let (preflight, found_rival) = if is_checking { facts.preflight } else { (Preflight::NotRun, None) };
    let routing = routes::routing_in_use(caches, key, canary);
    let route = canary.status.route.as_deref();
    let routed = Routed {
        key,
        target: target.map(|target| (&*target_key.name, target)),
        routing,
        route,
        bindings: canary.status.in_place.as_deref(),
    };
    let endpoints = routed.endpoints(caches, |pod| match &driver_state {
        DriverState::InPlace(state) => in_place::revision_of_pod(state, &canary.status, pod),
        DriverState::Numbered(_) => workloads.revision_of_pod(&revisions, pod),
        DriverState::StatefulSet(_) | DriverState::Knative(_) => None,
    });
    let mut proven = numbers(|outcome| outcome.is_some_and(Outcome::was_stable));
    if let DriverState::Knative(knative) = &driver_state {
        proven.retain(|number| knative.can_restore(*number));
    }
    let seen = Observed {
        name: key.name.to_string(),
        namespace: key.namespace.to_string(),
        target_name: target_key.name.to_string(),
        generation: canary.generation,
        deleting: canary.deleting,
        has_finalizer: canary.finalizers.iter().any(|finalizer| finalizer == names::FINALIZER),
        mode: canary.spec.wanted_mode(),
        replicas: canary.spec.replicas.filter(|_| !is_in_place),
        history_limit: canary.spec.history_limit.unwrap_or(DEFAULT_HISTORY),
        lockstep: lockstep.map(|version| version.chars().take(MAX_VERSION_CHARS).collect()),
        status: canary.status.clone(),
        plan: plan.map(Arc::new),
        rival: cached_rival.or(found_rival.cloned()),
        target: seen_target,
        unread_target: named::why_unread(&workloads),
        config,
        autoscaler: workloads.autoscaler(),
        archive: workloads.archive().map(|stored| (stored.number, version_of(&stored.hash))).collect(),
        marked_stable: workloads
            .archive()
            .filter(|stored| stored.is_marked_stable)
            .map(|stored| stored.number)
            .collect(),
        unowned_templates: workloads.unowned_templates(),
        driver_state,
        revisions,
        runs: numbers(|_| true),
        proven,
        commands: last_run.map(|run| run.commands.clone()).unwrap_or_default(),
        services: services(caches, key),
        freezes: caches.freezes_of(&key.namespace),
        router: routes::state(facts.routes, &routed, endpoints),
        pods: if kind.is_deployment() { facts.pods } else { named::pod_list(&workloads, facts.named_pods) },
        check_objects: facts.check_objects,
        check_failures: facts.check_failures,
        readings: facts.readings.to_vec(),
        preflight,
        dry_run: facts.dry_run,
        hindrance: facts.hindrance,
        failure: facts.failure.or_else(|| facts.routes?.failure.clone()),
        running_since: context.running_since,
        remembers_since: facts.remembers_since,
    };
    Some(Snapshot {
        versions,
        replica_set_versions,
        seen,
        uid: canary.uid.clone(),
        version: entry.version.to_string(),
        finalizers: canary.finalizers.clone(),
        target: target.cloned(),
        open_runs: numbers(|outcome| outcome.is_none()),
    })
}

fn build_plan(
    caches: &Caches,
    key: &Key,
    spec: &CanarySpec,
    target: Option<&Deployment>,
    stable: Option<&Labels>,
    reach: &Reach,
) -> Result<Plan, Problem> {
    let is_in_selector = |label: &&String| target.is_some_and(|target| target.selector_keys.contains(label));
    if let Some(label) = spec.revision_label.as_ref().filter(is_in_selector) {
        let message = format!(
            "spec.revisionLabel: {label} is in the Deployment's selector, which would lose its pods: use another label"
        );
        return Err(Problem::new(Reason::InvalidSpec, message));
    }
    let everywhere = Key::new("", "");
    let mut policies = Vec::new();
    for (name, cached) in caches.cluster_templates.starting_with(&everywhere) {
        let Some(enforce) = &cached.0.enforce else { continue };
        // Stable's labels count too, or a release could shed its policy by dropping a label.
        let mut pod_labels = target.map(|target| &target.pod_labels).into_iter().chain(stable);
        let selects_pods = pod_labels.any(|labels| enforce.pod_selector.matches(labels));
        if selects_pods && caches.selects_namespace(&enforce.namespace_selector, &key.namespace) {
            policies.push(Policy { name: &name.name, template: &cached.0.template, allow_args: &enforce.allow_args });
        }
    }
    let templates = |wanted: &TemplateRef| match wanted.family() {
        (Group::Haldane, TemplateKind::ClusterAnalysisTemplate) => {
            caches.cluster_templates.get(&everywhere.sibling(&wanted.name)).map(|cached| &cached.0.template)
        }
        (Group::Haldane, _) => caches.templates.get(&key.sibling(&wanted.name)).map(|cached| &cached.0),
        _ => caches.foreign.get(&caches.on_demand, wanted, key),
    };
    plan::build(spec, &templates, &policies, reach)
        .map_err(|problem| caches::foreign::Templates::explain(&caches.on_demand, problem, spec.references(), key))
}

/// Leaving a check out would release a version without its gate.
fn permitted(plan: Plan, controller: &Controller) -> Result<Plan, Problem> {
    let Some(check) = plan.checks.first().filter(|_| !controller.runs_checks) else { return Ok(plan) };
    let cure = "this controller makes no Jobs: remove the check, or have the chart's value `checks` turned on";
    Err(Problem::new(Reason::InvalidSpec, format!("spec.checks: {} cannot run, since {cure}", check.name)))
}

fn services(caches: &Caches, key: &Key) -> Vec<Service> {
    let users = |(key, service): (&Key, &caches::Service)| match service {
        caches::Service::Users { selector, publishes_unready } => Some(Service {
            name: key.name.to_string(),
            selector: selector.clone(),
            publishes_unready: *publishes_unready,
        }),
        caches::Service::Side { .. } => None,
    };
    caches.services.starting_with(&key.sibling("")).filter_map(users).collect()
}

fn rival(caches: &Caches, canary: &Canary, target: &Key) -> Option<Problem> {
    let taken =
        |cure: String| Some(Problem::new(Reason::TargetTaken, format!("spec.targetRef: {} {cure}", target.name)));
    let claims = caches.canaries.children(target);
    let first = claims.iter().min_by_key(|(name, other)| (!other.status.guarded, &other.created, *name));
    let kind = canary.spec.target_ref.target_kind();
    if let Some((name, first)) = first.filter(|(_, first)| first.uid != canary.uid) {
        if first.spec.target_ref.target_kind() != kind {
            return taken(format!(
                "has the name of the target of the Canary {name}, so their revisions would be named alike: rename one of the two workloads"
            ));
        }
        return taken(format!("already has the Canary {name}: delete one of the two"));
    }
    if let Some(mark) = caches.target(kind, target).and_then(|(deployment, _)| deployment.mark.as_ref()) {
        return taken(format!("is a revision of the Canary {}: name a Deployment of your own", mark.canary));
    }
    None
}
