//! Pods, which haldane never watches or makes. It tries one in a dry run, and asks a slow one why.

use serde_json::{Value, json};

use super::{list, text};

/// One of the Deployment's, as its ReplicaSet would make it.
pub fn of(deployment: &Value) -> Value {
    let (mut pod, name) =
        (deployment["spec"]["template"].clone(), text(deployment, "/metadata/name").unwrap_or_default());
    json_patch::merge(
        &mut pod,
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": null, "generateName": format!("{name}-")}}),
    );
    pod
}

/// Why it is pending, in Kubernetes' words.
pub fn hindrance(pod: &Value) -> Option<String> {
    let is_unscheduled = |condition: &&Value| condition["type"] == "PodScheduled" && condition["status"] == "False";
    if let Some(condition) = list(pod, "/status/conditions").iter().find(is_unscheduled) {
        let why = text(condition, "/message")?;
        return Some(format!("a pod cannot be scheduled: {}", why.split(" preemption:").next()?.trim_end_matches('.')));
    }
    let containers = list(pod, "/status/initContainerStatuses").iter().chain(list(pod, "/status/containerStatuses"));
    containers.filter_map(|container| text(container, "/state/waiting/message")).next()
}
