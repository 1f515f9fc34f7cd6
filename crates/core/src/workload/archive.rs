//! The ControllerRevision that stores a version's template, so that its Deployment can be made again.
//! It owns the version's copies of config, which so outlive that Deployment. Both the target and the Canary own it,
//! so that it outlives a target that is deleted and made again.

use compact_str::CompactString;
use serde_json::{Value, json};

use super::config::Copy;
use super::revision::{marks, owned_by};
use crate::rollout::named::StoredName;
use haldane_base::names::{self, CANARY_LABEL, COPIES_ANNOTATION, HASH_ANNOTATION, REVISION_LABEL};

/// The characters that Go's JSON encoder escapes, and ours does not.
pub const ESCAPED_BY_GO: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];

/// What is kept in memory of a stored template.
#[derive(Clone, Debug, PartialEq)]
pub struct Archived {
    pub canary: CompactString,
    pub number: u32,
    pub hash: String,
    /// A workload is among its owners.
    pub is_owned: bool,
    /// An older haldane made it, and the Canary can be added to its owners.
    pub lacks_canary: bool,
    /// It is labelled as stable's.
    pub is_marked_stable: bool,
    /// What a StatefulSet or Knative calls it.
    pub named: Option<Box<StoredName>>,
}

impl Archived {
    /// Summarises a ControllerRevision, if haldane made it.
    pub fn read(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let has_owner =
            |kind: &str| super::list(metadata, "/ownerReferences").iter().any(|owner| owner["kind"] == kind);
        // An older haldane stored these characters in a form that no patch keeps, so the API server refuses all.
        let is_frozen = !has_owner("Canary") && object["data"].to_string().contains(ESCAPED_BY_GO);
        Some(Self {
            is_owned: ["Deployment", "StatefulSet", "Service"].into_iter().any(has_owner) || is_frozen,
            named: metadata["annotations"][names::REVISION_NAME_ANNOTATION].as_str().map(|name| {
                StoredName { name: name.into(), labels: super::labels(object, "/data/spec/template/metadata/labels") }
                    .into()
            }),
            lacks_canary: !has_owner("Canary") && !is_frozen,
            is_marked_stable: metadata["labels"][names::STABLE_LABEL] == "true",
            canary: metadata["labels"][CANARY_LABEL].as_str()?.into(),
            number: metadata["labels"][REVISION_LABEL].as_str()?.parse().ok()?,
            hash: metadata["annotations"][HASH_ANNOTATION].as_str()?.into(),
        })
    }
}

/// `workload` is the target, or in its absence the revision's own Deployment.
pub fn owners(workload: &Value, canary: &str, canary_uid: &str) -> Value {
    let mut owner = owned_by(workload);
    // A StatefulSet keeps ControllerRevisions of its own, and must not take ours for one.
    owner["controller"] = (workload["kind"] == "Deployment").into();
    json!([owner, {"apiVersion": "haldane.dev/v1", "kind": "Canary", "name": canary, "uid": canary_uid}])
}

/// The ControllerRevision for one revision's template and the names of its copies.
pub fn manifest(
    target: &Value,
    template: &Value,
    (canary, canary_uid): (&str, &str),
    revision: u32,
    hash: &str,
    copies: &[Copy],
) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "ControllerRevision",
        "metadata": {
            "name": names::workload(target["metadata"]["name"].as_str().unwrap_or_default(), revision),
            "labels": marks(canary, revision),
            "annotations": {HASH_ANNOTATION: hash, COPIES_ANNOTATION: json!(copies).to_string()},
            "ownerReferences": owners(target, canary, canary_uid),
        },
        "revision": revision,
        "data": {"spec": {"template": template}},
    })
}

/// The pod template that a ControllerRevision holds.
pub fn template(object: &Value) -> Value {
    super::template::of(&object["data"])
}
