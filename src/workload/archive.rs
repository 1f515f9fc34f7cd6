//! The ControllerRevision that stores a version's template, so that its Deployment can be made again.
//! It owns the version's copies of config, which so outlive that Deployment.

use serde_json::{Value, json};

use super::config::Copy;
use super::revision::{marks, owned_by};
use crate::api::names::{self, CANARY_LABEL, COPIES_ANNOTATION, HASH_ANNOTATION, REVISION_LABEL};

#[derive(Clone, Debug, PartialEq)]
pub struct Archived {
    pub canary: String,
    pub number: u32,
    pub hash: String,
}

impl Archived {
    pub fn read(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        Some(Self {
            canary: metadata["labels"][CANARY_LABEL].as_str()?.into(),
            number: metadata["labels"][REVISION_LABEL].as_str()?.parse().ok()?,
            hash: metadata["annotations"][HASH_ANNOTATION].as_str()?.into(),
        })
    }
}

pub fn manifest(target: &Value, template: &Value, canary: &str, revision: u32, hash: &str, copies: &[Copy]) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {
            "name": names::workload(target["metadata"]["name"].as_str().unwrap_or_default(), revision),
            "labels": marks(canary, revision),
            "annotations": {HASH_ANNOTATION: hash, COPIES_ANNOTATION: json!(copies).to_string()},
            "ownerReferences": [owned_by(target)],
        },
        "revision": revision,
        "data": {"spec": {"template": template}},
    })
}

pub fn template(object: &Value) -> Value {
    super::template::of(&object["data"])
}
