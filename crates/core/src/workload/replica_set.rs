//! ReplicaSets: the true count of a guarded Deployment's pods, and the guard's own test.

use serde_json::{Value, json};

use super::{list, pods, template, text};
use crate::rollout::Pods;

/// The API server names the policy when it refuses a request.
pub const GUARD_POLICY: &str = "haldane-guard";

/// What is kept of a Deployment's ReplicaSet.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaSet {
    pub owner: String,
    pub owner_uid: String,
    pub created: String,
    pub hash: String,
    pub stamp: Option<String>,
    pub pods: Pods,
}

impl ReplicaSet {
    /// Summarises a ReplicaSet, if it is a Deployment's and has pods, which leaves out most of a cluster's.
    pub fn read(object: &Value) -> Option<Self> {
        let owner = list(object, "/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "Deployment")?;
        let pods = Some(pods(object)).filter(|pods| pods.replicas > 0 || pods.existing > 0)?;
        Some(Self {
            owner: text(owner, "/name")?,
            owner_uid: text(owner, "/uid")?,
            created: text(object, "/metadata/creationTimestamp")?,
            hash: template::hash(template::of(object)),
            stamp: template::stamp(object),
            pods,
        })
    }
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
