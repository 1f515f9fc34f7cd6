//! Other tools that drive a Deployment. haldane would fight them, so their target is `Invalid`.

use serde_json::Value;

use super::text;
use crate::plan::Problem;
use haldane_api::{Mode, Reason, TargetKind};

/// What to do about a KEDA ScaledObject that scales the target.
pub const KEDA_CURE: &str =
    "point its scaleTargetRef at the Canary, and give that a spec.replicas, or use `mode: InPlace`";

/// A kind of object through which another tool drives a Deployment.
pub struct Rival {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    title: &'static str,
    reference: &'static str,
    cure: &'static str,
}

/// The kinds that are looked through before an adoption.
pub const RIVALS: [Rival; 3] = [
    Rival {
        group: "flagger.app",
        version: "v1beta1",
        plural: "canaries",
        title: "Flagger Canary",
        reference: "targetRef",
        cure: "set revertOnDeletion: true on it, then delete it",
    },
    Rival {
        group: "argoproj.io",
        version: "v1alpha1",
        plural: "rollouts",
        title: "Argo Rollout",
        reference: "workloadRef",
        cure: "scale the Deployment up, then delete the Rollout",
    },
    Rival {
        group: "keda.sh",
        version: "v1alpha1",
        plural: "scaledobjects",
        title: "KEDA ScaledObject",
        reference: "scaleTargetRef",
        cure: KEDA_CURE,
    },
];

impl Rival {
    /// Whether it would fight a Canary in this mode. In place, KEDA scales the Deployment as any autoscaler does.
    pub fn fights(&self, mode: Mode) -> bool {
        mode == Mode::Numbered || self.cure != KEDA_CURE
    }

    /// The problem, if this object of its kind drives `target`.
    pub fn problem(&self, object: &Value, kind: TargetKind, target: &str) -> Option<Problem> {
        let reference = &object["spec"][self.reference];
        let drives =
            reference["name"] == target && reference["kind"].as_str().unwrap_or("Deployment") == kind.resource().1;
        let name = text(object, "/metadata/name").filter(|_| drives)?;
        let message = format!("spec.targetRef: {target} is driven by the {} {name}: {}", self.title, self.cure);
        Some(Problem::new(Reason::TargetTaken, message))
    }
}
