//! The ConfigMaps and Secrets that a pod template uses, and each revision's copies of them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::list;
use super::revision::{marks, owned_by};
use haldane_api::ConfigKind::{self, ConfigMap, Secret};
use haldane_base::names::{self, COPIES_ANNOTATION, VERSIONED_ANNOTATION};

/// Kubernetes rotates it, and sets no owner on it.
const CLUSTER_CA: &str = "kube-root-ca.crt";

/// Where a pod's spec names one, with `*` for each item of a list, and the field that has the name.
const PLACES: [(&str, ConfigKind, &str); 12] = [
    ("containers/*/env/*/valueFrom/configMapKeyRef", ConfigMap, "name"),
    ("containers/*/env/*/valueFrom/secretKeyRef", Secret, "name"),
    ("containers/*/envFrom/*/configMapRef", ConfigMap, "name"),
    ("containers/*/envFrom/*/secretRef", Secret, "name"),
    ("initContainers/*/env/*/valueFrom/configMapKeyRef", ConfigMap, "name"),
    ("initContainers/*/env/*/valueFrom/secretKeyRef", Secret, "name"),
    ("initContainers/*/envFrom/*/configMapRef", ConfigMap, "name"),
    ("initContainers/*/envFrom/*/secretRef", Secret, "name"),
    ("volumes/*/configMap", ConfigMap, "name"),
    ("volumes/*/secret", Secret, "secretName"),
    ("volumes/*/projected/sources/*/configMap", ConfigMap, "name"),
    ("volumes/*/projected/sources/*/secret", Secret, "name"),
];

/// A ConfigMap or a Secret that a pod template names.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub kind: ConfigKind,
    pub name: String,
    /// Wherever it is used.
    pub optional: bool,
}

/// What a ConfigMap or a Secret adds to a version.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Missing,
    /// It is never copied, so that what rotates reaches stable too.
    Live,
    /// It is copied for each revision. This is the digest of its data.
    Versioned(String),
}

/// A source, and the name that it has in one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Copy {
    pub kind: ConfigKind,
    pub source: String,
    pub name: String,
    /// The source was optional and missing, so this is too, whatever becomes of the source.
    #[serde(default, rename = "absent", skip_serializing_if = "std::ops::Not::not")]
    pub is_absent: bool,
}

/// Stands for a copy in memory. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CopyId {
    pub kind: ConfigKind,
    hash: u64,
}

impl CopyId {
    /// The id of the copy with this name.
    pub fn new(kind: ConfigKind, namespace: &str, name: &str) -> Self {
        Self { kind, hash: BuildHasherDefault::<DefaultHasher>::new().hash_one((namespace, name)) }
    }
}

fn descend(value: &mut Value, path: &[&str], visit: &mut dyn FnMut(&mut Value)) {
    match path {
        [] => visit(value),
        ["*", rest @ ..] => value.as_array_mut().into_iter().flatten().for_each(|item| descend(item, rest, visit)),
        [field, rest @ ..] => {
            if let Some(inner) = value.get_mut(field) {
                descend(inner, rest, visit);
            }
        }
    }
}

/// Visits each reference's kind, name, and whether it is optional.
fn each_reference(template: &mut Value, mut visit: impl FnMut(ConfigKind, &mut String, bool)) {
    for (place, kind, field) in PLACES {
        let path: Vec<&str> = ["spec"].into_iter().chain(place.split('/')).collect();
        descend(template, &path, &mut |reference| {
            let optional = reference.get("optional") == Some(&Value::Bool(true));
            if let Some(Value::String(name)) = reference.get_mut(field) {
                visit(kind, name, optional);
            }
        });
    }
}

/// The ConfigMaps and Secrets that a template names, each once and in order. The template is left as it is.
pub fn references(template: &mut Value) -> Vec<Reference> {
    let mut found = BTreeMap::new();
    each_reference(template, |kind, name, optional| *found.entry((kind, name.clone())).or_insert(true) &= optional);
    let named = found.into_iter().filter(|((_, name), _)| names::is_name(name));
    named.map(|((kind, name), optional)| Reference { kind, name, optional }).collect::<Box<[_]>>().into()
}

/// Points a template at the copies in place of their sources.
pub fn use_copies(template: &mut Value, copies: &[Copy]) {
    each_reference(template, |kind, name, _| {
        let copy = copies.iter().find(|copy| copy.kind == kind && copy.source == *name);
        if let Some(copy) = copy {
            name.clone_from(&copy.name);
        }
    });
}

/// Points a template back at the sources of these copies.
pub fn use_sources(template: &mut Value, copies: &[Copy]) {
    let reversed = |copy: &Copy| Copy { source: copy.name.clone(), name: copy.source.clone(), ..*copy };
    if !copies.is_empty() {
        use_copies(template, &copies.iter().map(reversed).collect::<Vec<_>>());
    }
}

/// The copies that a revision, or its stored template, was made with.
pub fn copies(object: &Value) -> Vec<Copy> {
    let written = object["metadata"]["annotations"][COPIES_ANNOTATION].as_str();
    written.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Whether an object is one of this revision's copies. A restore gives its owner another UID, or none, so its labels say.
pub fn is_copy_of(object: &Value, canary: &str, revision: u32) -> bool {
    let (labels, marks) = (&object["metadata"]["labels"], marks(canary, revision));
    [names::CANARY_LABEL, names::REVISION_LABEL].iter().all(|label| labels[label] == marks[label])
}

/// Why it stays live, if it does.
pub fn why_live(kind: ConfigKind, object: &Value) -> Option<&'static str> {
    let annotation = object["metadata"]["annotations"][VERSIONED_ANNOTATION].as_str().map(str::to_lowercase);
    match (annotation.as_deref().map(str::trim), kind) {
        (Some("true"), _) => None,
        (Some("false"), _) => Some("its annotation says so"),
        (_, ConfigMap) => (object["metadata"]["name"] == CLUSTER_CA).then_some("Kubernetes rotates it"),
        (_, Secret) if object["type"].as_str().is_some_and(|kind| kind != "Opaque") => Some("it is not Opaque"),
        (_, Secret) => list(object, "/metadata/ownerReferences").first().map(|_| "a controller owns it"),
    }
}

/// The keys and values of a ConfigMap or a Secret, under `data` and `binaryData`.
pub fn data(object: &Value) -> Value {
    let mut data = json!({"data": object["data"], "binaryData": object["binaryData"]});
    if let Some(fields) = data.as_object_mut() {
        fields.retain(|_, keys| !keys.is_null() && *keys != json!({}));
    }
    data.sort_all_objects();
    data
}

/// The digest of a ConfigMap's or a Secret's keys and values.
pub fn data_digest(object: &Value) -> String {
    names::digest(data(object).to_string().as_bytes())
}

/// The content of an object, which may be missing.
pub fn content(kind: ConfigKind, object: Option<&Value>) -> Content {
    match object {
        None => Content::Missing,
        Some(object) if why_live(kind, object).is_some() => Content::Live,
        Some(object) => Content::Versioned(data_digest(object)),
    }
}

/// None for a template that uses no config.
pub fn digest<'a>(used: impl IntoIterator<Item = (&'a Reference, &'a Content)>) -> Option<String> {
    let line = |(Reference { kind, name, .. }, content): (&Reference, &Content)| match content {
        Content::Missing => format!("{kind} {name} missing\n"),
        Content::Live => String::new(),
        Content::Versioned(digest) => format!("{kind} {name} {digest}\n"),
    };
    used.into_iter().map(line).reduce(|all, line| all + &line).map(|lines| names::digest(lines.as_bytes()))
}

/// It has none of its source's labels or annotations, which would bring it to other tools' notice.
pub fn manifest(copy: &Copy, source: &Value, archive: &Value, canary: &str, revision: u32) -> Value {
    let mut manifest = data(source);
    let metadata =
        json!({"name": copy.name, "labels": marks(canary, revision), "ownerReferences": [owned_by(archive)]});
    let ours = json!({"apiVersion": "v1", "kind": copy.kind, "metadata": metadata, "immutable": true});
    json_patch::merge(&mut manifest, &ours);
    manifest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_reference_is_found_and_renamed_both_ways() {
        let container = |prefix: &str| {
            let named = |name: &str| json!({"name": format!("{prefix}{name}")});
            json!([{
                "env": [{"valueFrom": {"configMapKeyRef": named("1")}}, {"valueFrom": {"secretKeyRef": named("2")}}, {"value": "c1"}],
                "envFrom": [{"configMapRef": named("3")}, {"secretRef": named("4")}],
            }])
        };
        let sources = json!([{"configMap": {"name": "p1", "optional": true}}, {"secret": {"name": "v1"}}, {"configMap": {"name": "c1", "optional": true}}]);
        let volumes = json!([{"name": "v1", "configMap": {"name": "v1"}}, {"secret": {"secretName": "v2"}}, {"projected": {"sources": sources}}]);
        let written = json!({"spec": {"containers": container("c"), "initContainers": container("i"), "volumes": volumes, "imagePullSecrets": [{"name": "c2"}]}});
        let mut template = written.clone();
        let found = references(&mut template);
        let shown: Vec<String> =
            found.iter().map(|found| format!("{}{}", found.name, if found.optional { "?" } else { "" })).collect();
        assert_eq!(shown.join(" "), "c1 c3 i1 i3 p1? v1 c2 c4 i2 i4 v1 v2");

        let copy = |found: &Reference| Copy {
            kind: found.kind,
            source: found.name.clone(),
            name: names::copy("web", &found.name, 7),
            is_absent: false,
        };
        let copies: Vec<Copy> = found.iter().map(copy).collect();
        use_copies(&mut template, &copies);
        assert_eq!(template.to_string().matches("-v7").count(), 13);
        assert_eq!(template["spec"]["imagePullSecrets"], written["spec"]["imagePullSecrets"]);
        use_sources(&mut template, &copies);
        assert_eq!(template, written);
    }

    #[test]
    fn what_rotates_stays_live_unless_it_is_annotated() {
        let annotated = |value: &str| json!({VERSIONED_ANNOTATION: value});
        let cases = [
            (Secret, json!({"type": "Opaque"}), false),
            (Secret, json!({"type": "kubernetes.io/tls"}), true),
            (Secret, json!({"type": "Opaque", "metadata": {"ownerReferences": [{"kind": "ExternalSecret"}]}}), true),
            (Secret, json!({"type": "kubernetes.io/tls", "metadata": {"annotations": annotated("True")}}), false),
            (ConfigMap, json!({"metadata": {"ownerReferences": [{}]}}), false),
            (ConfigMap, json!({"metadata": {"annotations": annotated("false")}}), true),
            (ConfigMap, json!({"metadata": {"name": CLUSTER_CA}}), true),
        ];
        for (kind, object, is_live) in cases {
            assert_eq!(content(kind, Some(&object)) == Content::Live, is_live, "{object}");
        }
    }

    /// Digests are stored in clusters. If this value changes, an upgrade starts releases.
    #[test]
    fn the_digest_is_pinned_and_sees_only_the_data() {
        let reference = Reference { kind: ConfigMap, name: "settings".into(), optional: false };
        let of = |object: Value| digest([(&reference, &content(ConfigMap, Some(&object)))]).unwrap();
        assert_eq!(of(json!({"data": {"a": "1", "b": "2"}})), "a4173996b9986fe3");
        assert_eq!(
            of(json!({"metadata": {"uid": "u"}, "data": {"b": "2", "a": "1"}, "binaryData": {}})),
            "a4173996b9986fe3"
        );
        assert_ne!(of(json!({"data": {"a": "1", "b": "3"}})), "a4173996b9986fe3");
        assert_eq!(digest([]), None);
    }
}
