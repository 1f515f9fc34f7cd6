//! The labels and annotations that a revision takes from its target, so that policies and people find them there too.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use haldane_base::names::{self, METADATA_ANNOTATION};

/// A deploy tool takes an object with one of its marks for its own, and prunes, restarts or scales it.
const TOOL_DOMAINS: [&str; 25] = [
    "applyset.kubernetes.io",
    "argoproj.io",
    "config.k8s.io",
    "config.kubernetes.io",
    "configmanagement.gke.io",
    "configsync.gke.io",
    "deployment.kubernetes.io",
    "downscaler",
    "flux.weave.works",
    "fluxcd.io",
    "haldane.dev",
    "helm.sh",
    "image.openshift.io",
    "k14s.io",
    "keel.sh",
    "kluctl.io",
    "kubectl.kubernetes.io",
    "objectset.rio.cattle.io",
    "pulumi.com",
    "secrets.doppler.com",
    "secrets.infisical.com",
    "spinnaker.io",
    "stakater.com",
    "wave.pusher.com",
    "werf.io",
];
const TOOL_LABELS: [&str; 5] =
    ["app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "heritage", "release", "chart"];
const MAPS: [&str; 2] = ["labels", "annotations"];

/// What a revision was last given, which tells that from what others have added to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    digest: String,
    labels: Vec<String>,
    annotations: Vec<String>,
}

fn is_a_tools(map: &str, key: &str) -> bool {
    let is_under = |domain: &str, tool: &str| domain == tool || domain.ends_with(&format!(".{tool}"));
    (map == "labels" && TOOL_LABELS.contains(&key))
        || key.split_once('/').is_some_and(|(domain, _)| TOOL_DOMAINS.iter().any(|tool| is_under(domain, tool)))
}

/// The target's `labels` and `annotations`, without the tools' marks.
pub fn of_users(target: &Value) -> Value {
    let users = |map: &str| {
        let entries = target["metadata"][map].as_object().into_iter().flatten();
        let kept = entries.filter(|(key, _)| !is_a_tools(map, key)).map(|(key, value)| (key.clone(), value.clone()));
        (map.to_owned(), Value::Object(kept.collect()))
    };
    Value::Object(Map::from_iter(MAPS.map(users)))
}

/// The digest of what a target gives its revisions.
pub fn digest(target: &Value) -> String {
    names::digest(of_users(target).to_string().as_bytes())
}

fn record(revision: &Value) -> Record {
    let written = revision["metadata"]["annotations"][METADATA_ANNOTATION].as_str();
    written.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The digest of what a revision was last given.
pub fn given_digest(revision: &Value) -> String {
    record(revision).digest
}

/// A merge patch that gives a revision the target's, and removes what the target no longer has.
pub fn patch(target: &Value, revision: &Value) -> Value {
    let (mut metadata, before) = (of_users(target), record(revision));
    let [labels, annotations] =
        MAPS.map(|map| Vec::from_iter(metadata[map].as_object().into_iter().flatten().map(|(key, _)| key.clone())));
    for (map, keys) in MAPS.into_iter().zip([before.labels, before.annotations]) {
        for key in keys.into_iter().filter(|key| !is_a_tools(map, key)) {
            metadata[map][&key] = metadata[map][&key].take();
        }
    }
    let record = Record { digest: digest(target), labels, annotations };
    metadata["annotations"][METADATA_ANNOTATION] = json!(record).to_string().into();
    json!({"metadata": metadata})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_follows_the_target_and_keeps_what_others_add() {
        let target = |annotations| json!({"metadata": {"labels": {"team": "shop"}, "annotations": annotations}});
        let first =
            target(json!({"owner": "a", "nothelm.sh/x": "1", "meta.helm.sh/release-name": "r", "release": "7"}));
        let mut revision = json!({"metadata": {"annotations": {"added": "by a webhook"}}});
        let change = patch(&first, &revision);
        json_patch::merge(&mut revision, &change);
        let annotations = |revision: &Value| of_users(revision)["annotations"].take();
        assert_eq!(
            annotations(&revision),
            json!({"added": "by a webhook", "owner": "a", "nothelm.sh/x": "1", "release": "7"})
        );
        assert_eq!(revision["metadata"]["annotations"]["meta.helm.sh/release-name"], Value::Null);

        let second = target(json!({"owner": "b"}));
        assert_ne!(given_digest(&revision), digest(&second));
        let change = patch(&second, &revision);
        json_patch::merge(&mut revision, &change);
        assert_eq!(annotations(&revision), json!({"added": "by a webhook", "owner": "b"}));
        assert_eq!(
            (given_digest(&revision), &revision["metadata"]["labels"]),
            (digest(&second), &json!({"team": "shop"}))
        );
    }
}
