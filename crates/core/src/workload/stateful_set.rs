//! StatefulSets: what is kept of one, its pods, and the ControllerRevisions that Kubernetes makes its pods from.

use serde_json::{Value, json};

use super::deployment::Deployment;
use super::{count, labels, list, pod, template, text};
use crate::rollout::named::NamedPod;
use crate::rollout::{Amount, Strategy, stateful_set};
use haldane_base::Span;
use haldane_base::names::CONTROLLER_REVISION_LABEL;

/// A pod stops before its successor starts.
pub const STRATEGY: Strategy = Strategy::Rolling { surge: Amount::Pods(0), unavailable: Amount::Pods(1) };

/// A StatefulSet's summary, with no template.
#[derive(Clone, Debug, PartialEq)]
pub struct StatefulSet {
    /// The fields that it spells as a Deployment does.
    pub common: Deployment,
    pub rollout: stateful_set::Rollout,
    /// A label selector that finds all its pods, and perhaps others.
    pub pod_selector: String,
}

impl StatefulSet {
    /// Summarises a whole object.
    pub fn read(object: &Value) -> Self {
        let mut common = Deployment::read(object);
        (common.strategy, common.config) = (STRATEGY, Vec::new());
        let is_rolling = object["spec"]["updateStrategy"]["type"] != "OnDelete";
        let rollout = stateful_set::Rollout {
            partition: is_rolling.then(|| count(object, "/spec/updateStrategy/rollingUpdate/partition")),
            start: count(object, "/spec/ordinals/start"),
            min_ready: Span::secs(common.min_ready_seconds.into()),
            current_revision: text(object, "/status/currentRevision").unwrap_or_default(),
            update_revision: text(object, "/status/updateRevision").unwrap_or_default(),
            current_replicas: count(object, "/status/currentReplicas"),
            pods: common.pods.clone(),
        };
        let matched = labels(object, "/spec/selector/matchLabels");
        let terms =
            matched.iter().map(|(key, value)| format!("{key}={value}")).chain([CONTROLLER_REVISION_LABEL.into()]);
        Self { common, rollout, pod_selector: Vec::from_iter(terms).join(",") }
    }
}

/// One of the pods of the StatefulSet with this name, which may be stopping.
pub fn read_pod(object: &Value, stateful_set: &str) -> Option<NamedPod> {
    let is_its = |owner: &Value| owner["kind"] == "StatefulSet" && owner["name"] == stateful_set;
    let owners = list(object, "/metadata/ownerReferences");
    // After `kubectl delete --cascade=orphan`, its pods have no owner until it has adopted them again.
    let pod = pod::read_named(object, CONTROLLER_REVISION_LABEL)
        .filter(|_| owners.is_empty() || owners.iter().any(is_its))?;
    pod.name.strip_prefix(stateful_set)?.strip_prefix('-')?.parse::<u32>().is_ok().then_some(pod)
}

/// A merge patch that sets the partition.
pub fn partition_patch(partition: u32) -> Value {
    json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": partition}}}})
}

/// A merge patch that a working guard refuses. It is only ever sent as a dry run.
pub fn guard_test() -> Value {
    json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}})
}

/// The ControllerRevision that Kubernetes would have made for this template, under the name that it had.
pub fn controller_revision(stateful_set: &Value, name: &str, mut template: Value) -> Value {
    let mut labels = template["metadata"]["labels"].clone();
    json_patch::merge(&mut labels, &json!({"controller.kubernetes.io/hash": name.rsplit('-').next()}));
    json_patch::merge(&mut template, &json!({"$patch": "replace"}));
    template.sort_all_objects();
    json!({
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [super::revision::owned_by(stateful_set)]},
        "revision": 0,
        "data": {"spec": {"template": template}},
    })
}

/// The pod template in one of Kubernetes' ControllerRevisions.
pub fn template_in(controller_revision: &Value) -> Value {
    let mut template = template::of(&controller_revision["data"]);
    json_patch::merge(&mut template, &json!({"$patch": null}));
    template
}

/// The template with an empty folder in place of each claim, for a pod that must not touch a real one's data.
pub fn with_empty_volumes(stateful_set: &Value, mut template: Value) -> Value {
    let claims =
        Vec::from_iter(list(stateful_set, "/spec/volumeClaimTemplates").iter().map(|claim| &claim["metadata"]["name"]));
    let others = list(&template, "/spec/volumes").iter().filter(|volume| !claims.contains(&&volume["name"])).cloned();
    let volumes = Vec::from_iter(others.chain(claims.iter().map(|name| json!({"name": name, "emptyDir": {}}))));
    json_patch::merge(&mut template, &json!({"spec": {"volumes": volumes}}));
    template
}
