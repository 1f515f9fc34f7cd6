//! HorizontalPodAutoscalers: the user's, each revision's clone of it, and the decoy that it is parked on.

use serde_json::{Value, json};

use super::revision::{marks, owned_by};
use super::{count, list, text};
use crate::plan::Problem;
use crate::rollout::{self, Range};
use haldane_api::Reason;
use haldane_base::names::{self, CANARY_LABEL, PARKED_LABEL, SOURCE_ANNOTATION};

/// What is kept of a HorizontalPodAutoscaler that scales a Deployment.
#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaler {
    pub target: String,
    pub is_clone: bool,
    /// The KEDA ScaledObject that made it.
    made_by: Option<String>,
    range: Range,
    digest: String,
    is_ambiguous: bool,
}

impl Autoscaler {
    /// Summarises a HorizontalPodAutoscaler, if it scales a Deployment.
    pub fn read(object: &Value) -> Option<Self> {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let target = text(spec, "/scaleTargetRef/name").filter(|_| spec["scaleTargetRef"]["kind"] == "Deployment")?;
        let keda = list(metadata, "/ownerReferences").iter().find(|owner| owner["kind"] == "ScaledObject");
        let is_ours = metadata["labels"][CANARY_LABEL].is_string();
        let made_from = metadata["annotations"][SOURCE_ANNOTATION].as_str().filter(|_| is_ours);
        let conditions = list(object, "/status/conditions");
        let min = count(spec, "/minReplicas").max(1);
        Some(Self {
            target,
            is_clone: made_from.is_some(),
            made_by: keda.and_then(|owner| text(owner, "/name")),
            range: Range { min, max: count(spec, "/maxReplicas").max(min) },
            digest: made_from.map_or_else(|| digest(object), String::from),
            is_ambiguous: conditions.iter().any(|condition| condition["reason"] == "AmbiguousSelector"),
        })
    }

    /// The autoscaler as a step sees it.
    pub fn observed(&self, name: &str, is_parked: bool) -> rollout::Autoscaler {
        let (name, digest) = (name.into(), self.digest.clone());
        rollout::Autoscaler { name, range: self.range, digest, is_parked, is_ambiguous: self.is_ambiguous }
    }
}

/// Why a target's autoscalers, by name, cannot be shared out.
pub fn problem(target: &str, autoscalers: &[(&str, &Autoscaler)]) -> Option<Problem> {
    let keda = autoscalers.iter().find_map(|(_, autoscaler)| autoscaler.made_by.as_ref());
    let cure = match (keda, autoscalers) {
        (Some(owner), _) => format!("the KEDA ScaledObject {owner}: {}", super::rival::KEDA_CURE),
        (None, [(one, _), (other, _), ..]) => format!("two HorizontalPodAutoscalers, {one} and {other}: keep one"),
        (None, _) => return None,
    };
    Some(Problem::new(Reason::TargetAutoscaled, format!("spec.targetRef: {target} is scaled by {cure}")))
}

/// Whether one of its metrics has a quantity as its target, as with `averageValue` and not `averageUtilization`.
pub fn aims_at_a_quantity(object: &Value) -> bool {
    let sources = list(object, "/spec/metrics").iter().flat_map(Value::as_object).flat_map(|metric| metric.values());
    let mut targets = sources.map(|source| &source["target"]);
    targets.any(|target| !target["value"].is_null() || !target["averageValue"].is_null())
}

fn digest(object: &Value) -> String {
    let mut settings = json!([object["spec"]["metrics"], object["spec"]["behavior"]]);
    settings.sort_all_objects();
    names::digest(settings.to_string().as_bytes())
}

/// `owner` is the revision's Deployment.
pub fn manifest(source: &Value, owner: &Value, canary: &str, revision: u32, range: Range) -> Value {
    let name = &owner["metadata"]["name"];
    let mut spec = source["spec"].clone();
    let ours = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "minReplicas": range.min,
        "maxReplicas": range.max,
        // With no `behavior` at all, Kubernetes scales a side that a batch has shrunk back up to its recent peak.
        "behavior": {},
    });
    json_patch::merge(&mut spec, &ours);
    let annotations = json!({SOURCE_ANNOTATION: digest(source)});
    json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": name, "labels": marks(canary, revision), "annotations": annotations, "ownerReferences": [owned_by(owner)]},
        "spec": spec,
    })
}

/// It has replicas, or the autoscaler would not look at its selector. It is paused, so it has no pod.
pub fn decoy(target: &Value, canary: &str, replicas: u32) -> Value {
    let labels = json!({PARKED_LABEL: canary});
    let mut template = super::template::of(target);
    template["metadata"] = json!({"labels": labels});
    let mut metadata = super::metadata::of_users(target);
    json_patch::merge(&mut metadata, &json!({"name": names::decoy(canary), "ownerReferences": [owned_by(target)]}));
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {"paused": true, "replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    })
}
