//! ReplicaSets: the true count of a guarded Deployment's pods, the sides of a release in place, and the guard's own test.

use compact_str::CompactString;
use serde_json::{Value, json};

use super::{labels, list, number, pods, template, text};
use crate::rollout::{Labels, Pods, in_place};
use haldane_base::names::{self, POD_TEMPLATE_HASH_LABEL};

/// The API server names the policy when it refuses a request.
pub const GUARD_POLICY: &str = "haldane-guard";
/// Words that only its rule for a release in place has.
pub const GUARD_IN_PLACE: &str = "pods in place";
const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
const REVISION: &str = "deployment.kubernetes.io/revision";
const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";

/// What is kept of a Deployment's ReplicaSet.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaSet {
    pub owner: CompactString,
    pub owner_uid: String,
    pub created: CompactString,
    pub hash: String,
    pub stamp: Option<String>,
    pub pods: Pods,
    /// Its pods' labels as `KEY=VALUE,…`, which takes far less room than a map.
    labels: Box<str>,
    desired: Option<u32>,
}

impl ReplicaSet {
    /// Summarises a ReplicaSet, if it is a Deployment's.
    pub fn read(object: &Value) -> Option<Self> {
        let owner = list(object, "/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "Deployment")?;
        let labels = labels(object, "/spec/template/metadata/labels");
        Some(Self {
            owner: text(owner, "/name")?.into(),
            owner_uid: text(owner, "/uid")?,
            created: text(object, "/metadata/creationTimestamp")?.into(),
            hash: template::hash(template::of(object)),
            stamp: template::stamp(object),
            pods: pods(object),
            labels: Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",").into(),
            desired: number(&object["metadata"]["annotations"][DESIRED_REPLICAS]),
        })
    }

    /// Whether it has a pod, or is asked for one.
    pub fn has_pods(&self) -> bool {
        self.pods.replicas > 0 || self.pods.existing > 0
    }

    /// The ReplicaSet as the in-place driver sees it. `hash` is its version.
    pub fn in_place(&self, name: &str, hash: String) -> in_place::ReplicaSet {
        let labels = Labels::from_iter(self.labels.split(',').filter_map(|pair| pair.split_once('=')));
        let pod_template_hash = labels.get(POD_TEMPLATE_HASH_LABEL).unwrap_or_default().into();
        let (name, stamp, pods) = (name.into(), self.stamp.clone(), self.pods.clone());
        in_place::ReplicaSet { name, pod_template_hash, hash, stamp, labels, desired: self.desired, pods }
    }
}

/// One of the Deployment's that runs `template`, with no pods yet. Kubernetes knows it by its owner and its template.
pub fn manifest(deployment: &Value, mut template: Value) -> Value {
    template.sort_all_objects();
    let hash = names::pod_template_hash(template.to_string().as_bytes());
    let label = json!({POD_TEMPLATE_HASH_LABEL: hash});
    json_patch::merge(&mut template, &json!({"metadata": {"labels": label}}));
    let mut selector = deployment["spec"]["selector"].clone();
    json_patch::merge(&mut selector, &json!({"matchLabels": label}));
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {
            "name": names::replica_set(deployment["metadata"]["name"].as_str().unwrap_or_default(), &hash),
            "labels": template["metadata"]["labels"],
            "annotations": super::metadata::of_users(deployment)["annotations"],
            "ownerReferences": [super::revision::owned_by(deployment)],
        },
        "spec": {"replicas": 0, "minReadySeconds": deployment["spec"]["minReadySeconds"], "selector": selector, "template": template},
    })
}

/// Gives a manifest the place after these ReplicaSets in `kubectl rollout history`. Kubernetes numbers only the one with
/// the Deployment's template, and keeps that one last, so `kubectl rollout undo` then leads to this one.
pub fn number_after(manifest: &mut Value, others: &[Value]) {
    let last = others.iter().filter_map(|set| number(&set["metadata"]["annotations"][REVISION])).max().unwrap_or(0);
    manifest["metadata"]["annotations"][REVISION] = last.saturating_add(1).to_string().into();
}

/// A merge patch that scales one while its Deployment has `budget` replicas. When those change, Kubernetes resizes it
/// in proportion to the second annotation, so that leaves out the surge, which a gate does not use.
pub fn resize(replicas: u32, budget: u32, min_ready_seconds: u32) -> Value {
    let annotations = json!({DESIRED_REPLICAS: budget.to_string(), MAX_REPLICAS: budget.to_string()});
    json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas, "minReadySeconds": min_ready_seconds}})
}

/// A label selector that finds all of a Deployment's ReplicaSets, and perhaps others.
pub fn selector(deployment: &Value) -> String {
    let labels = labels(deployment, "/spec/selector/matchLabels");
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
}

/// A ReplicaSet that a working guard refuses. It is only ever sent as a dry run.
pub fn guard_test(target: &Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {
            "generateName": "haldane-guard-test-",
            "labels": target["spec"]["template"]["metadata"]["labels"],
            "ownerReferences": [super::revision::owned_by(target)],
        },
        "spec": {"replicas": 1, "selector": target["spec"]["selector"], "template": target["spec"]["template"]},
    })
}
