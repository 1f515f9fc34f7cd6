//! Tries each gate's queries on the pods that run now.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::Level::{Note, Warning};
use super::{Finding, Surroundings, name_of, requests};
use crate::clock;
use crate::runner::Runner;
use haldane_api::{CanaryStatus, Gate, Plan, TargetKind};
use haldane_base::names;
use haldane_core::analysis::{self, Subject, Workload};
use haldane_core::rollout::knative;
use haldane_core::workload::{labels, list};

/// Says which gates find data, and whether each phase would get enough requests.
pub async fn try_all(runner: &Runner, plan: &Arc<Plan>, around: &Surroundings, namespace: &str) -> Vec<Finding> {
    let (namespace, target) = (namespace.into(), name_of(&around.workload).to_owned());
    let status =
        around.canary().and_then(|canary| CanaryStatus::deserialize(&canary["status"]).ok()).unwrap_or_default();
    let stable = status.stable.as_ref().map(|stable| stable.revision);
    let name = stable.map_or(target.clone(), |revision| status.workload(&target, revision));
    let labels = |workload| labels(workload, "/spec/template/metadata/labels");
    let is_its = |set: &&Value| {
        list(set, "/metadata/ownerReferences").iter().any(|owner| owner["uid"] == around.workload["metadata"]["uid"])
    };
    let running = around
        .replica_sets
        .iter()
        .filter(is_its)
        .max_by_key(|set| (name_of(set) == name, set["spec"]["replicas"].as_u64()));
    let runs_in_place = if stable.is_some() { status.in_place.is_some() } else { plan.in_place };
    // Once it is adopted it has a revision.
    let revision = stable.unwrap_or(1);
    let whole = Workload { revision: Some(revision), ..Workload::named(&name, labels(&around.workload)) };
    let serving = || list(&around.workload, "/status/traffic").iter().max_by_key(|share| share["percent"].as_u64());
    let canary = match (around.kind, running.filter(|_| runs_in_place)) {
        (TargetKind::Deployment, Some(set)) => Workload::replica_set(name_of(set), labels(set), revision),
        (TargetKind::Deployment, None) => whole,
        (TargetKind::StatefulSet, _) => {
            Workload { pods: names::ordinals_pattern(&target, None), is_in_place: true, ..whole }
        }
        (TargetKind::KnativeService, _) => {
            let name = serving().and_then(|share| share["revisionName"].as_str()).unwrap_or(&name);
            knative::workload(name, whole.labels, revision)
        }
    };
    let subject = Subject { namespace, target, service: plan.routed_service(), canary, ..Subject::default() };
    let is_reachable = |gate: &&Gate| {
        gate.prometheus.as_ref().is_none_or(|source| runner.reach.prometheus(source.address.as_deref()).is_ok())
    };
    let (tried, untried): (Vec<_>, Vec<_>) = plan.every_gate().into_iter().partition(is_reachable);
    let readings =
        runner.read_all(tried.iter().map(|gate| analysis::probe(gate, &subject, clock::now())).collect()).await;
    let mut findings = Vec::from_iter(readings.iter().map(|reading| match analysis::missing(reading) {
        Some(missing) if reading.request.gate.advisory => Warning.finding("metrics", missing),
        Some(missing) => Warning.finding("metrics", format!("{missing}. A release would hold, and then roll back")),
        None => Note.finding("metrics", format!("{} finds data on {}", reading.request.gate.name, subject.canary.name)),
    }));
    for remark in readings.iter().filter_map(analysis::probe::remark) {
        findings.push(if remark.is_warning { Warning } else { Note }.finding("metrics", remark.message));
    }
    findings.extend(requests::enough_requests(plan, around.budget(), &readings));
    if !untried.is_empty() {
        findings.push(Note.finding("metrics", "the Prometheus queries were not tried: give --prometheus-url"));
    }
    findings
}
