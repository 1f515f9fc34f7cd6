//! How long a rollback would take, by how long the pods that run now took to start.

use serde_json::Value;

use super::{Finding, Level, Surroundings};
use haldane_api::Plan;
use haldane_base::{Span, Time};
use haldane_core::rollout::{Amount, rollback_time};
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::{list, stateful_set};

/// The shortest time from a pod's creation until it was ready. A longer one may be of a pod that has been unready since.
fn quickest_start(pods: &[Value]) -> Option<Span> {
    let time = |at: &Value| at.as_str()?.parse::<Time>().ok();
    let start = |pod: &Value| {
        let ready =
            list(pod, "/status/conditions").iter().find(|it| it["type"] == "Ready" && it["status"] == "True")?;
        Some(time(&ready["lastTransitionTime"])? - time(&pod["metadata"]["creationTimestamp"])?)
    };
    pods.iter().filter_map(start).min().map(|start| start.max(Span::secs(1)))
}

/// A note on it, where a rollback moves pods.
pub fn time(around: &Surroundings, plan: &Plan, surge: Option<Amount>) -> Option<Finding> {
    let budget = Some(around.budget()).filter(|budget| *budget > 0 && around.kind.moves_pods())?;
    let Deployment { strategy, min_ready_seconds, .. } = Deployment::read(&around.workload);
    let strategy = if around.kind.is_deployment() { strategy } else { stateful_set::STRATEGY };
    let start = quickest_start(&around.pods).map(|start| start + Span::secs(min_ready_seconds.into()));
    Some(Level::Note.finding("rollback", rollback_time::describe(plan, budget, strategy, surge, start)))
}
