//! Pod templates, carried as raw JSON so that fields newer than our types survive.

use serde_json::{Value, json};

use haldane_base::names::{self, CANARY_LABEL, RELABEL_ANNOTATION, REVISION_LABEL};

/// The annotation that `kubectl rollout restart` writes on a pod template.
pub const RESTART_STAMP: &str = "kubectl.kubernetes.io/restartedAt";

/// The template of a Deployment or a ReplicaSet as its user wrote it, without what we and Kubernetes add.
pub fn of(object: &Value) -> Value {
    let mut template = object.pointer("/spec/template").cloned().unwrap_or_else(|| json!({}));
    remove(&mut template, "labels", &[CANARY_LABEL, REVISION_LABEL, names::POD_TEMPLATE_HASH_LABEL]);
    match object["metadata"]["annotations"][RELABEL_ANNOTATION].as_str().map(|was| was.split_once('=').ok_or(was)) {
        Some(Ok((key, value))) => json_patch::merge(&mut template, &json!({"metadata": {"labels": {key: value}}})),
        Some(Err(key)) => remove(&mut template, "labels", &[key]),
        None => {}
    }
    super::config::use_sources(&mut template, &super::config::copies(object));
    template
}

/// Equal for templates that differ only by a restart.
pub fn hash(mut template: Value) -> String {
    remove(&mut template, "annotations", &[RESTART_STAMP]);
    if let Some(Value::Object(metadata)) = template.get_mut("metadata") {
        // Kubernetes wrote `creationTimestamp: null` here until 1.34.
        metadata.retain(|_, value| !value.is_null() && *value != json!({}));
    }
    template.sort_all_objects();
    names::digest(template.to_string().as_bytes())
}

fn containers(template: &Value) -> impl Iterator<Item = &Value> {
    super::list(template, "/spec/containers").iter().chain(super::list(template, "/spec/initContainers"))
}

/// The images of a template's containers and init containers.
pub fn images(template: &Value) -> Vec<String> {
    containers(template).filter_map(|container| super::text(container, "/image")).collect()
}

/// What clusters can compare, though each pulls from a registry of its own.
pub fn tags(template: &Value) -> String {
    let tag = |container: &Value| {
        let image = container["image"].as_str().unwrap_or_default();
        let (name, digest) = image.split_once('@').unwrap_or((image, "latest"));
        name.rsplit_once(':').map(|(_, tag)| tag).filter(|tag| !tag.contains('/')).unwrap_or(digest).to_owned()
    };
    let mut by_name = Vec::from_iter(containers(template));
    by_name.sort_by_key(|container| container["name"].as_str());
    Vec::from_iter(by_name.into_iter().map(tag)).join(",")
}

/// The time of a Deployment's or a ReplicaSet's last restart.
pub fn stamp(object: &Value) -> Option<String> {
    object["spec"]["template"]["metadata"]["annotations"][RESTART_STAMP].as_str().map(String::from)
}

/// The template with this stamp in place of its own.
pub fn with_stamp(mut template: Value, stamp: Option<&str>) -> Value {
    match stamp {
        Some(stamp) => json_patch::merge(&mut template, &json!({"metadata": {"annotations": {RESTART_STAMP: stamp}}})),
        None => remove(&mut template, "annotations", &[RESTART_STAMP]),
    }
    template
}

/// Compares the times that `kubectl rollout restart` writes.
pub fn is_later(stamp: Option<&String>, than: &Option<String>) -> bool {
    let time = |stamp: Option<&String>| stamp.and_then(|stamp| stamp.parse::<haldane_base::Time>().ok());
    time(stamp) > time(than.as_ref())
}

fn remove(template: &mut Value, map: &str, keys: &[&str]) {
    if let Some(Value::Object(entries)) = template.pointer_mut(&format!("/metadata/{map}")) {
        entries.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_leave_out_the_registry() {
        for (images, expected) in [
            (&["eu.example:5000/web:1.4", "proxy:2", "web:1.4"][..], "1.4,2,1.4"),
            (&["eu.example:5000/web"], "latest"),
            (&["web@sha256:ab"], "sha256:ab"),
            (&["web:1.4@sha256:ab"], "1.4"),
        ] {
            let containers = Vec::from_iter(images.iter().map(|image| json!({"name": image, "image": image})));
            assert_eq!(tags(&json!({"spec": {"containers": containers}})), expected);
        }
    }

    fn hash_with(metadata: Value, image: &str) -> String {
        hash(of(
            &json!({"spec": {"template": {"spec": {"containers": [{"name": "web", "image": image}]}, "metadata": metadata}}}),
        ))
    }

    /// Hashes are stored in clusters. If this value changes, an upgrade changes them all.
    #[test]
    fn the_hash_is_pinned_and_blind_to_what_is_no_change() {
        let same = [
            json!({"labels": {"app": "web"}}),
            json!({"labels": {"app": "web"}, "creationTimestamp": null, "annotations": {}}),
            json!({"labels": {"app": "web", "pod-template-hash": "5d8f", CANARY_LABEL: "web", REVISION_LABEL: "3"}}),
            json!({"labels": {"app": "web"}, "annotations": {RESTART_STAMP: "2026-01-01T00:00:00Z"}}),
        ];
        for metadata in same {
            assert_eq!(hash_with(metadata.clone(), "web:1"), "15dbc23d39618201", "{metadata}");
        }
        assert_ne!(hash_with(json!({"labels": {"app": "web"}}), "web:2"), "15dbc23d39618201");
        assert_ne!(
            hash_with(json!({"labels": {"app": "web"}, "annotations": {"a": "b"}}), "web:1"),
            "15dbc23d39618201"
        );
    }
}
