//! Gathers what the caches hold about one Canary.

pub mod config;
pub mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::caches::{self, Caches, Canary};
use super::client::Key;
use super::context::Controller;
use crate::api::{Activity, DEFAULT_HISTORY, Group, Leg, Outcome, Plan, Reason, Routing, TemplateKind, TemplateRef};
use crate::base::{Time, names, version};
use crate::plan::{self, Policy, Problem, Reach};
use crate::rollout::DriverState;
use crate::rollout::numbered::Numbered;
use crate::rollout::{
    Config, DisruptionBudget, Labels, Metadata, Observed, Owner, Preflight, RouteState, Service, Target,
};
use crate::workload::autoscaler::{self, Autoscaler};
use crate::workload::config::Reference;
use crate::workload::deployment::Deployment;
use crate::workload::disruption::Disruption;
use crate::workload::endpoints;
use crate::workload::replica_set::ReplicaSet;

/// What a command can name.
const MAX_VERSION_CHARS: usize = 1024;

/// An observation, and the versions that it was made from. Writes carry them as preconditions.
pub struct Snapshot {
    pub seen: Observed,
    pub uid: String,
    pub version: String,
    pub finalizers: Vec<String>,
    pub target: Option<Deployment>,
    /// Of the Deployments, by revision.
    pub versions: BTreeMap<Owner, String>,
    /// The numbers of the runs that have no outcome.
    pub open_runs: Vec<u32>,
}

/// The config that this Canary's target uses, and that may be copied.
pub fn references(caches: &Caches, key: &Key, controller: &Controller) -> Vec<Reference> {
    let target =
        caches.canaries.get(key).and_then(|canary| caches.deployments.get(&key.sibling(&canary.spec.target_ref.name)));
    target.map(|target| controller.versioned(&target.config)).unwrap_or_default()
}

pub fn observe(
    caches: &Caches,
    key: &Key,
    controller: &Controller,
    known: &config::ConfigDigests,
    running_since: Time,
) -> Option<Snapshot> {
    let reach = &controller.runner.reach;
    let entry = caches.canaries.entry(key)?;
    let canary = &entry.value;
    let target_key = key.sibling(&canary.spec.target_ref.name);
    let target = caches.deployments.get(&target_key).filter(|target| !target.terminating);
    let mut versions =
        BTreeMap::from_iter(caches.deployments.entry(&target_key).map(|entry| (Owner::Target, entry.version.clone())));

    let (mut revisions, mut taken) = (Vec::new(), Vec::new());
    let prefix = key.sibling(&names::workload_prefix(&target_key.name));
    for (name, deployment) in caches.deployments.starting_with(&prefix) {
        let Some((_, number)) = names::split_revision(&name.name) else { continue };
        if name.name != names::workload(&target_key.name, number) || deployment.terminating && deployment.mark.is_some()
        {
            continue;
        }
        if deployment.mark.as_ref().is_some_and(|mark| mark.canary == key.name && mark.number == number) {
            revisions.extend(
                deployment
                    .as_revision(&replica_sets(caches, name, deployment), target.map(|target| target.uid.as_str())),
            );
            versions
                .extend(caches.deployments.entry(name).map(|entry| (Owner::Revision(number), entry.version.clone())));
        } else {
            taken.push(number);
        }
    }
    revisions.sort_by_key(|revision| revision.number);
    for revision in &mut revisions {
        let name = key.sibling(&names::workload(&target_key.name, revision.number));
        let live = caches.deployments.get(&name);
        revision.metadata = match live.zip(target) {
            Some((live, _)) if live.metadata.is_empty() => Metadata::NeverGiven,
            Some((live, target)) if live.metadata != target.metadata => Metadata::Outdated,
            _ => Metadata::Current,
        };
        let mark = live.and_then(|live| live.mark.as_ref());
        revision.lacks_config =
            mark.iter().flat_map(|mark| &mark.copies).any(|copy| caches.copies.lacks(&key.namespace, *copy));
        let clone = caches.autoscalers.get(&name).filter(|found| found.is_clone);
        revision.autoscaler = clone.map(|clone| clone.observed(&name.name, false));
        if let Some(Disruption::Clone { digest }) = caches.disruption_budgets.get(&name) {
            revision.protection = Some(digest.clone());
        }
    }
    // What the target's own pods depend on is no longer the Canary's to prune or to use again.
    let lent = target.and_then(Deployment::uses_copies_of);
    taken.extend(lent.filter(|&number| revisions.iter().all(|revision| revision.number != number)));
    let (digest, config) = known.observed(&target_key.name, &references(caches, key, controller));
    let autoscalers = autoscalers(caches, key, &target_key);
    let runs = caches.runs.children(key);

    let archive = caches.archive.children(key).into_iter().filter(|(name, stored)| {
        *name == names::workload(&target_key.name, stored.number) && Some(stored.number) != lent
    });
    let archive: Vec<_> = archive.collect();
    let is_stables = |number| canary.status.stable.as_ref().is_some_and(|stable| stable.revision == number);
    let unowned =
        archive.iter().filter(|(_, stored)| !stored.is_owned || (stored.lacks_canary && is_stables(stored.number)));
    let run = caches.runs.get(&key.sibling(&names::run(&key.name, canary.status.last_revision)));
    let commands =
        run.filter(|run| run.owner.as_ref().is_none_or(|owner| *owner == canary.uid)).map(|run| run.commands.clone());
    let stable =
        canary.status.stable.as_ref().and_then(|stable| {
            caches.deployments.get(&key.sibling(&names::workload(&target_key.name, stable.revision)))
        });
    let plan = build_plan(caches, key, canary, target, stable.map(|stable| &stable.pod_labels), reach).map(Arc::new);
    let release_id = canary.spec.release_id.as_ref().map(|id| id.0.as_str()).or(target.map(|target| &*target.tags));
    let lockstep = release_id.filter(|_| canary.spec.lockstep == Some(true));
    let seen = Observed {
        lockstep: lockstep.map(|version| version.chars().take(MAX_VERSION_CHARS).collect()),
        name: key.name.clone(),
        namespace: key.namespace.clone(),
        generation: canary.generation,
        deleting: canary.deleting,
        has_finalizer: canary.finalizers.iter().any(|finalizer| finalizer == names::FINALIZER),
        replicas: canary.spec.replicas,
        status: canary.status.clone(),
        plan,
        rival: rival(caches, key, canary, &target_key).or_else(|| autoscaler::problem(&target_key.name, &autoscalers)),
        target: target.map(|target| Target {
            hash: target_version(canary, target, digest, &config),
            ..target.as_target(&replica_sets(caches, &target_key, target))
        }),
        config,
        autoscaler: match &autoscalers[..] {
            [(name, one)] if autoscaler::problem("", &autoscalers).is_none() => {
                Some(one.observed(name, one.target != target_key.name))
            }
            // One that is parked must still be put back.
            several => several
                .iter()
                .find(|(_, one)| one.target != target_key.name)
                .map(|(name, one)| one.observed(name, true)),
        },

        dry_run: None,
        hindrance: None,
        history_limit: canary.spec.history_limit.unwrap_or(DEFAULT_HISTORY),
        proven: runs
            .iter()
            .filter(|(_, run)| run.outcome.is_some_and(Outcome::was_stable))
            .map(|(_, run)| run.number)
            .collect(),
        target_name: target_key.name.clone(),
        services: services(caches, key),
        router: router(caches, key, canary),
        revisions,

        archive: archive.iter().map(|(_, stored)| (stored.number, stored.hash.clone())).collect(),
        runs: runs.iter().map(|(_, run)| run.number).collect(),
        driver_state: DriverState::Numbered(Numbered {
            has_decoy: caches.deployments.get(&key.sibling(&names::decoy(&key.name))).is_some_and(Deployment::is_decoy),
            disruption_budgets: disruption_budgets(caches, key),
            unowned_templates: unowned.map(|(_, stored)| stored.number).collect(),
            taken,
        }),
        commands: commands.unwrap_or_default(),
        pods: None,
        readings: Vec::new(),
        preflight: Preflight::NotRun,
        failure: None,
        running_since,
    };
    Some(Snapshot {
        seen,
        uid: canary.uid.clone(),
        version: entry.version.clone(),
        finalizers: canary.finalizers.clone(),
        target: target.cloned(),
        versions,
        open_runs: runs.iter().filter(|(_, run)| run.outcome.is_none()).map(|(_, run)| run.number).collect(),
    })
}

fn target_version(canary: &Canary, target: &Deployment, digest: Option<String>, config: &Config) -> String {
    let (last, is_handing_back) = (&canary.status.target.hash, canary.status.activity == Activity::HandingBack);
    match target.handed_back.as_ref().filter(|mark| is_handing_back && mark.template == target.hash) {
        Some(mark) => mark.version.clone(),
        None if config.problem.is_none() => version::of(&target.hash, digest.as_deref()),
        // Config that is away for a moment is no new version, but nor can pods be handed back to it.
        None if version::template(last) == target.hash && !is_handing_back => last.clone(),
        None => version::of(&target.hash, Some("unknown")),
    }
}

/// The user's, whether they point at the target or are parked.
fn autoscalers<'a>(caches: &'a Caches, key: &Key, target: &Key) -> Vec<(&'a str, &'a Autoscaler)> {
    let decoy = key.sibling(&names::decoy(&key.name));
    let parked =
        caches.deployments.get(&decoy).is_none_or(Deployment::is_decoy).then(|| caches.autoscalers.children(&decoy));
    [caches.autoscalers.children(target), parked.unwrap_or_default()].concat()
}

fn disruption_budgets(caches: &Caches, key: &Key) -> Vec<DisruptionBudget> {
    let users = |(key, budget): (&Key, &Disruption)| match budget {
        Disruption::Users { selector, digest } => {
            Some(DisruptionBudget { name: key.name.clone(), selector: selector.clone(), digest: digest.clone() })
        }
        Disruption::Clone { .. } => None,
    };
    caches.disruption_budgets.starting_with(&key.sibling("")).filter_map(users).collect()
}

fn build_plan(
    caches: &Caches,
    key: &Key,
    canary: &Canary,
    target: Option<&Deployment>,
    stable: Option<&Labels>,
    reach: &Reach,
) -> Result<Plan, Problem> {
    if let Some(label) = canary
        .spec
        .revision_label
        .as_ref()
        .filter(|label| target.is_some_and(|target| target.selector_keys.contains(label)))
    {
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
        let selects_pods = target
            .map(|target| &target.pod_labels)
            .into_iter()
            .chain(stable)
            .any(|labels| enforce.pod_selector.matches(labels));
        // A namespace that the cache has yet to see is taken as selected.
        let namespace = caches.namespaces.get(&everywhere.sibling(&key.namespace));
        if selects_pods && namespace.is_none_or(|namespace| enforce.namespace_selector.matches(&namespace.0)) {
            policies.push(Policy { name: &name.name, template: &cached.0.template, allow_args: &enforce.allow_args });
        }
    }
    let templates = |wanted: &TemplateRef| match wanted.family() {
        (Group::Haldane, TemplateKind::ClusterAnalysisTemplate) => {
            caches.cluster_templates.get(&everywhere.sibling(&wanted.name)).map(|cached| &cached.0.template)
        }
        (Group::Haldane, _) => caches.templates.get(&key.sibling(&wanted.name)).map(|cached| &cached.0),
        _ => caches.foreign.get(wanted, key),
    };
    plan::build(&canary.spec, &templates, &policies, reach)
        .map_err(|problem| caches.foreign.explain(problem, canary.spec.references(), key))
}

fn replica_sets<'a>(caches: &'a Caches, key: &Key, owner: &Deployment) -> Vec<&'a ReplicaSet> {
    caches.replica_sets.children(key).into_iter().map(|(_, set)| set).filter(|set| set.owner_uid == owner.uid).collect()
}

fn services(caches: &Caches, key: &Key) -> Vec<Service> {
    let users = |(key, service): (&Key, &caches::Service)| match service {
        caches::Service::Users(selector) => Some(Service { name: key.name.clone(), selector: selector.clone() }),
        caches::Service::Side { .. } => None,
    };
    caches.services.starting_with(&key.sibling("")).filter_map(users).collect()
}

/// The part that the caches know. A routing counts though the rest of the plan is invalid, since it may have to be put back.
fn router(caches: &Caches, key: &Key, canary: &Canary) -> RouteState {
    let is_sound = |routing: &&Routing| plan::routing::check(routing).is_ok();
    let written = canary.spec.routing.as_deref().filter(is_sound);
    let sides = caches.services.children(key).into_iter().filter_map(|(_, service)| match service {
        caches::Service::Side { made_for, .. } => Some(&**made_for),
        caches::Service::Users(_) => None,
    });
    let left_over = sides.filter(is_sound).find(|old| written.is_none_or(|written| !written.has_objects_of(old)));
    let Some(routing) = canary.status.route.as_ref().map(|route| &route.routing).or(left_over).or(written) else {
        return RouteState::default();
    };
    let (slices, mut endpoints) = (caches.slices.children(key), BTreeMap::new());
    let has_looked = slices.iter().any(|(_, slice)| slice.service == routing.service_for(Leg::Stable));
    endpoints
        .extend(canary.status.route.iter().filter(|_| has_looked).map(|route| ((Leg::Stable, route.opened_for), 0)));
    for leg in Leg::BOTH {
        // With two IP families, a pod is in two slices.
        let of_leg = slices.iter().filter(|(_, slice)| slice.service == routing.service_for(leg));
        let pods: BTreeSet<&String> = of_leg.flat_map(|(_, slice)| &slice.pods).collect();
        for revision in pods.into_iter().filter_map(|pod| endpoints::revision_of(pod, &canary.spec.target_ref.name)) {
            *endpoints.entry((leg, revision)).or_default() += 1;
        }
    }
    RouteState { routing: Some(routing.clone()), endpoints, ..RouteState::default() }
}

fn rival(caches: &Caches, key: &Key, canary: &Canary, target: &Key) -> Option<Problem> {
    let taken =
        |cure: String| Some(Problem::new(Reason::TargetTaken, format!("spec.targetRef: {} {cure}", target.name)));
    let claims = caches.canaries.children(target);
    let first = claims.iter().min_by_key(|(name, other)| (!other.status.guarded, &other.created, *name));
    if let Some((name, _)) = first.filter(|(_, first)| first.uid != canary.uid) {
        return taken(format!("already has the Canary {name}: delete one of the two"));
    }
    if let Some(mark) = caches.deployments.get(target).and_then(|deployment| deployment.mark.as_ref()) {
        return taken(format!("is a revision of the Canary {}: name a Deployment of your own", mark.canary));
    }
    let prefix = key.sibling(&names::workload_prefix(&target.name));
    let marks = caches
        .deployments
        .starting_with(&prefix)
        .filter_map(|(name, deployment)| Some((name, deployment.mark.as_ref()?)));
    let mut left =
        marks.filter(|(name, mark)| mark.canary != key.name && name.name == names::workload(&target.name, mark.number));
    if let Some((name, mark)) = left.next().filter(|_| canary.status.stable.is_none()) {
        return taken(format!(
            "runs as {} for a Canary named {}: use that name, which takes those pods over",
            name.name, mark.canary
        ));
    }
    None
}
