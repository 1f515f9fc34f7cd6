//! Reads and builds the Kubernetes objects around a release, one file for each kind.

pub mod archive;
pub mod autoscaler;
pub mod changes;
pub mod config;
pub mod deployment;
pub mod disruption;
pub mod endpoints;
pub mod job;
pub mod knative;
pub mod metadata;
pub mod pod;
pub mod preview;
pub mod replica_set;
pub mod revision;
pub mod rival;
pub mod rollout_status;
pub mod stateful_set;
pub mod template;

use serde_json::Value;

use haldane_api::TargetKind;

/// The admission policy that keeps a workload of this kind from releasing a version by itself.
pub fn guard_policy(kind: TargetKind) -> &'static str {
    match kind {
        TargetKind::Deployment => replica_set::GUARD_POLICY,
        TargetKind::StatefulSet => "haldane-statefulset",
        TargetKind::KnativeService => "haldane-knative",
    }
}

fn text(object: &Value, pointer: &str) -> Option<String> {
    object.pointer(pointer)?.as_str().map(String::from)
}

/// A file that `simulate` is given may have quotes around it.
fn number(value: &Value) -> Option<u32> {
    value.as_u64().or_else(|| value.as_str()?.trim().parse().ok()).map(|count| count.try_into().unwrap_or(u32::MAX))
}

fn count(object: &Value, pointer: &str) -> u32 {
    object.pointer(pointer).and_then(number).unwrap_or(0)
}

/// The array at a JSON pointer, or an empty one.
pub fn list<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The condition of this type, or null.
fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    list(object, "/status/conditions").iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// Where haldane stands in the object's `managedFields`, but for its status, which no deploy tool writes.
fn our_fields(object: &Value) -> Option<usize> {
    let is_ours = |entry: &Value| entry["manager"] == haldane_base::names::MANAGER && entry["subresource"] != "status";
    list(object, "/metadata/managedFields").iter().position(is_ours)
}

/// A map of strings, such as labels or a selector.
pub fn labels(object: &Value, pointer: &str) -> crate::rollout::Labels {
    let pairs = object.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
    pairs.filter_map(|(key, value)| Some((key, value.as_str()?))).collect()
}

/// The pod counts of a Deployment or a ReplicaSet, which spell them alike.
fn pods(object: &Value) -> crate::rollout::Pods {
    let failing = |condition: &&Value| condition["type"] == "ReplicaFailure" && condition["status"] == "True";
    crate::rollout::Pods {
        replicas: count(object, "/spec/replicas"),
        existing: count(object, "/status/replicas"),
        ready: count(object, "/status/readyReplicas"),
        available: count(object, "/status/availableReplicas"),
        current: count(object, "/status/observedGeneration") >= count(object, "/metadata/generation"),
        trouble: list(object, "/status/conditions")
            .iter()
            .find(failing)
            .and_then(|condition| text(condition, "/message")),
    }
}
