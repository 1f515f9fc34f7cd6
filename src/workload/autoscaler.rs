//! Others that scale a Deployment. haldane would fight them, so their target is `Invalid`.

use serde_json::Value;

use super::{list, text};
use crate::api::Reason;
use crate::plan::Problem;

/// A HorizontalPodAutoscaler of a Deployment.
#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaler {
    pub target: String,
    /// The KEDA ScaledObject that made it.
    made_by: Option<String>,
}

impl Autoscaler {
    pub fn read(object: &Value) -> Option<Self> {
        let target = text(object, "/spec/scaleTargetRef/name")
            .filter(|_| object["spec"]["scaleTargetRef"]["kind"] == "Deployment")?;
        let keda = list(object, "/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "ScaledObject");
        Some(Self { target, made_by: keda.and_then(|owner| text(owner, "/name")) })
    }

    pub fn problem(&self, name: &str) -> Problem {
        let scaler = match &self.made_by {
            Some(owner) => format!("the KEDA ScaledObject {owner}"),
            None => format!("the HorizontalPodAutoscaler {name}"),
        };
        let cure = "which haldane does not support: delete it, and set the budget with spec.replicas";
        Problem::new(Reason::TargetAutoscaled, format!("spec.targetRef: {} is scaled by {scaler}, {cure}", self.target))
    }
}

/// A kind of object through which another tool drives a Deployment.
pub struct Rival {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    title: &'static str,
    reference: &'static str,
    cure: &'static str,
}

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
        cure: "delete it, and set the budget with spec.replicas",
    },
];

impl Rival {
    pub fn problem(&self, object: &Value, target: &str) -> Option<Problem> {
        let reference = &object["spec"][self.reference];
        let drives = reference["name"] == target && reference["kind"].as_str().is_none_or(|kind| kind == "Deployment");
        let name = text(object, "/metadata/name").filter(|_| drives)?;
        Some(Problem::new(
            Reason::TargetTaken,
            format!("spec.targetRef: {target} is driven by the {} {name}: {}", self.title, self.cure),
        ))
    }
}
