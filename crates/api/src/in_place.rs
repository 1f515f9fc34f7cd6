//! What a Canary's status holds while it releases in place. The admission policy reads it too.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::CanaryStatus;

/// Which ReplicaSet runs which revision, and how Kubernetes may resize them. Each is named by its `pod-template-hash`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InPlaceStatus {
    /// Stable's, the canary's, and then those of older revisions that are still in use.
    pub replica_sets: Vec<BoundReplicaSet>,
    /// The one that Kubernetes may scale to the Deployment's `replicas`, while no other has pods.
    pub resting: Option<String>,
    /// Those that Kubernetes may grow when the Deployment's `replicas` rise.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_grow: Vec<String>,
    /// The one that stable's pods are leaving, in a restart.
    pub restarting_from: Option<String>,
    /// The release is paused because the Deployment is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// The mode has just changed, and the Deployment has yet to be given its `replicas` back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_replicas: bool,
}

/// The ReplicaSet that runs one revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct BoundReplicaSet {
    /// The revision's number.
    pub revision: u32,
    /// The label that selects its pods.
    pub pod_template_hash: String,
}

impl InPlaceStatus {
    /// The `pod-template-hash` of a revision's pods.
    pub fn hash_of(&self, revision: u32) -> Option<&str> {
        self.replica_sets.iter().find(|bound| bound.revision == revision).map(|bound| &*bound.pod_template_hash)
    }

    /// The revision that the pods with this `pod-template-hash` belong to. A version that comes back has had several.
    pub fn revision_of(&self, hash: &str) -> Option<u32> {
        self.replica_sets.iter().find(|bound| bound.pod_template_hash == hash).map(|bound| bound.revision)
    }
}

impl CanaryStatus {
    /// Whether its versions run as the target's own, and not as numbered Deployments.
    pub fn is_in_place(&self) -> bool {
        self.in_place.is_some() || !self.revision_names.is_empty()
    }

    /// The name of the ReplicaSet, ControllerRevision or Knative Revision that a revision is in place, or else its own.
    pub fn workload(&self, target: &str, revision: u32) -> String {
        if let Some(name) = super::RevisionName::of(&self.revision_names, revision) {
            return name.into();
        }
        match self.in_place.as_ref().and_then(|in_place| in_place.hash_of(revision)) {
            Some(hash) => haldane_base::names::replica_set(target, hash),
            None => haldane_base::names::workload(target, revision),
        }
    }
}
