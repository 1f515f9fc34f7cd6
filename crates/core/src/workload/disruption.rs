//! PodDisruptionBudgets: the user's, and the clone for a revision that they leave out.

use serde::Deserialize;
use serde_json::{Value, json};

use super::revision::{marks, owned_by};
use haldane_api::Selector;
use haldane_base::names::{self, CANARY_LABEL, SOURCE_ANNOTATION};

/// What is kept of a PodDisruptionBudget: the user's, or a revision's clone.
#[derive(Clone, Debug, PartialEq)]
pub enum Disruption {
    Users { selector: Selector, digest: String },
    Clone { digest: String },
}

impl Disruption {
    /// Summarises a PodDisruptionBudget, unless it has no selector and so covers no pod.
    pub fn read(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        if let Some(digest) =
            metadata["annotations"][SOURCE_ANNOTATION].as_str().filter(|_| metadata["labels"][CANARY_LABEL].is_string())
        {
            return Some(Self::Clone { digest: digest.into() });
        }
        let mut spec = object["spec"].clone();
        spec.sort_all_objects();
        Some(Self::Users {
            selector: Selector::deserialize(&spec["selector"]).ok()?,
            digest: names::digest(spec.to_string().as_bytes()),
        })
    }
}

/// `owner` is the revision's Deployment, which runs the whole budget or a part.
pub fn manifest(source: &Value, owner: &Value, canary: &str, revision: u32, is_whole: bool, digest: &str) -> Value {
    let mut spec = source["spec"].clone();
    spec["selector"] = json!({"matchLabels": marks(canary, revision)});
    // A number that is meant for the whole service would let no pod of a part be evicted.
    if spec["minAvailable"].is_number() && !is_whole {
        json_patch::merge(&mut spec, &json!({"minAvailable": null, "maxUnavailable": 1}));
    }
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {
            "name": owner["metadata"]["name"],
            "labels": marks(canary, revision),
            "annotations": {SOURCE_ANNOTATION: digest},
            "ownerReferences": [owned_by(owner)],
        },
        "spec": spec,
    })
}
