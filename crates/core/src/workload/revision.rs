//! The Deployment that runs one version.

use serde_json::{Value, json};

use super::config::{self, Copy};
use crate::rollout::{Amount, Strategy};
use haldane_api::TargetKind;
use haldane_base::names::{
    self, BUDGET_ANNOTATION, CANARY_LABEL, CONFIG_ANNOTATION, COPIES_ANNOTATION, RELABEL_ANNOTATION, REVISION_LABEL,
};

/// The two labels on all that belongs to a revision.
pub fn marks(canary: &str, revision: u32) -> Value {
    json!({CANARY_LABEL: canary, REVISION_LABEL: revision.to_string()})
}

/// As much of a Deployment as it takes to be owned by it.
pub fn stub(name: &str, uid: &str) -> Value {
    stub_of(TargetKind::Deployment, name, uid)
}

/// As much of a workload of any kind as an owner reference needs.
pub fn stub_of(kind: TargetKind, name: &str, uid: &str) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.resource().1, "metadata": {"name": name, "uid": uid}})
}

/// A controlling owner reference to this object.
pub fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true})
}

/// A revision of `target` that runs `template`, with no pods yet.
pub fn manifest(target: &Value, template: Value, canary: &str, revision: u32, budget: u32) -> Value {
    let mut manifest = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": names::workload(target["metadata"]["name"].as_str().unwrap_or_default(), revision),
            "annotations": {BUDGET_ANNOTATION: budget.to_string()},
            "ownerReferences": [owned_by(target)],
        },
        "spec": target["spec"],
    });
    manifest["spec"]["template"] = template;
    json_patch::merge(&mut manifest, &super::metadata::patch(target, &Value::Null));
    let marks = marks(canary, revision);
    let ours = json!({
        "metadata": {"labels": marks},
        "spec": {
            "replicas": 0,
            "paused": null,
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": marks},
            "template": {"metadata": {"labels": marks}},
        },
    });
    json_patch::merge(&mut manifest, &ours);
    manifest
}

/// Appends `-vN` to one of a revision's pod labels, and notes what it was, so that its template still hashes the same.
pub fn relabel(manifest: &mut Value, key: &str, revision: u32) {
    let was = manifest["spec"]["template"]["metadata"]["labels"][key].as_str();
    let suffix = format!("-v{revision}");
    let value = format!("{:.room$}{suffix}", was.unwrap_or_default(), room = 63 - suffix.len());
    let note = was.map_or(key.into(), |was| format!("{key}={was}"));
    let labels = json!({key: value.trim_start_matches('-')});
    let spec = json!({"template": {"metadata": {"labels": labels}}});
    json_patch::merge(manifest, &json!({"metadata": {"annotations": {RELABEL_ANNOTATION: note}}, "spec": spec}));
}

/// Points a revision's pods at its copies, and notes which they are, so that its template still hashes the same.
pub fn configure(manifest: &mut Value, version: &str, copies: &[Copy]) {
    let Some(digest) = haldane_base::version::config(version) else { return };
    config::use_copies(&mut manifest["spec"]["template"], copies);
    let annotations = json!({CONFIG_ANNOTATION: digest, COPIES_ANNOTATION: json!(copies).to_string()});
    json_patch::merge(manifest, &json!({"metadata": {"annotations": annotations}}));
}

/// The template that a revision had before it was edited: the stored one, with what was added to it and its last restart.
pub fn restored_template(live: &Value, stored: Value, canary: &str, revision: u32) -> Value {
    let mut made = json!({"spec": {"template": stored}});
    if let Some(note) = live["metadata"]["annotations"][RELABEL_ANNOTATION].as_str() {
        relabel(&mut made, note.split_once('=').map_or(note, |(key, _)| key), revision);
    }
    let mut template = made["spec"]["template"].take();
    config::use_copies(&mut template, &config::copies(live));
    let stamp = json!({super::template::RESTART_STAMP: super::template::stamp(live)});
    json_patch::merge(&mut template, &json!({"metadata": {"labels": marks(canary, revision), "annotations": stamp}}));
    template
}

/// A merge patch that says which revision this one is tried against, or that it is proven.
pub fn proof(tried_against: Option<u32>) -> Value {
    json!({"metadata": {"annotations": {names::UNPROVEN_ANNOTATION: tried_against.map(|number| number.to_string())}}})
}

/// The settings that a revision takes from its target with every write, so that edits reach it.
pub fn settings(target: &super::deployment::Deployment, budget: u32) -> Value {
    let amount = |amount| match amount {
        Amount::Pods(pods) => json!(pods),
        Amount::Percent(percent) => json!(format!("{percent}%")),
    };
    let mut patch = json!({
        "metadata": {"annotations": {BUDGET_ANNOTATION: budget.to_string()}},
        "spec": {"minReadySeconds": target.min_ready_seconds, "progressDeadlineSeconds": target.deadline.0 / 1000},
    });
    if let Strategy::Rolling { surge, unavailable } = target.strategy {
        let rolling = json!({"maxSurge": amount(surge), "maxUnavailable": amount(unavailable)});
        patch["spec"]["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": rolling});
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::deployment::Deployment;
    use crate::workload::template;

    #[test]
    fn a_revision_keeps_the_users_fields_and_none_of_their_tools_marks() {
        let target = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {
                "name": "web",
                "uid": "u1",
                "labels": {"team": "shop", "helm.sh/chart": "c", "app.kubernetes.io/instance": "i", "kustomize.toolkit.fluxcd.io/name": "k"},
                "annotations": {"meta.helm.sh/release-name": "r", "reloader.stakater.com/auto": "true", "owner": "shop"},
            },
            "spec": {
                "replicas": 4,
                "paused": true,
                "selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
                "template": {"metadata": {"labels": {"app": "web"}}, "spec": {"fieldOfTheFuture": {"a": 1}}},
            },
        });
        let made = manifest(&target, template::of(&target), "shop", 7, 4);
        assert_eq!(made["metadata"]["name"], "web-v7");
        assert_eq!(made["metadata"]["labels"], json!({"team": "shop", CANARY_LABEL: "shop", REVISION_LABEL: "7"}));
        let record = &made["metadata"]["annotations"][names::METADATA_ANNOTATION];
        let annotations = json!({BUDGET_ANNOTATION: "4", names::METADATA_ANNOTATION: record, "owner": "shop"});
        assert_eq!(made["metadata"]["annotations"], annotations);
        assert_eq!((&made["spec"]["replicas"], &made["spec"]["paused"]), (&json!(0), &Value::Null));
        assert_eq!(made["spec"]["selector"]["matchExpressions"], target["spec"]["selector"]["matchExpressions"]);
        assert_eq!(made["spec"]["template"]["spec"]["fieldOfTheFuture"]["a"], 1);
        let revision = Deployment::read(&made).as_revision(&[], Some("u1")).unwrap();
        assert_eq!((revision.number, revision.owned, revision.hash), (7, true, Deployment::read(&target).hash));
    }

    #[test]
    fn a_relabelled_revision_has_the_targets_hash() {
        let long = "x".repeat(63);
        for (was, want) in [
            (Some("1.4"), "1.4-v7".to_owned()),
            (Some(""), "v7".into()),
            (None, "v7".into()),
            (Some(&long), format!("{long:.60}-v7")),
        ] {
            let mut target =
                json!({"metadata": {"name": "web"}, "spec": {"template": {"metadata": {"labels": {"app": "web"}}}}});
            json_patch::merge(&mut target["spec"]["template"]["metadata"]["labels"], &json!({"version": was}));
            let mut made = manifest(&target, template::of(&target), "web", 7, 1);
            relabel(&mut made, "version", 7);
            assert_eq!(made["spec"]["template"]["metadata"]["labels"]["version"], want);
            assert_eq!(template::of(&made), template::of(&target));
        }
    }
}
