//! The kinds of workload that a Canary can release, and what its status holds for those that are no Deployment.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use haldane_base::{Fault, fault};

const KINDS: &str = "use Deployment, StatefulSet, or Service with the apiVersion serving.knative.dev/v1";
const NO_DAEMON_SET: &str = "a DaemonSet cannot be released: every pod that it starts, on any new node too, gets the new template, so a rejected version would keep spreading";
const NO_DEPLOYMENT_CONFIG: &str = "a DeploymentConfig cannot be released: it runs its own rollouts, and is deprecated since OpenShift 4.14. Replace it with a Deployment";

/// The workload that a Canary releases.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// `apps/v1`, the default, or `serving.knative.dev/v1`.
    #[schemars(length(max = 253))]
    pub api_version: Option<String>,
    /// `Deployment`, the default, `StatefulSet`, or Knative's `Service`.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [
        {"rule": "self != 'DaemonSet'", "message": NO_DAEMON_SET},
        {"rule": "self != 'DeploymentConfig'", "message": NO_DEPLOYMENT_CONFIG},
        {"rule": "self in ['Deployment', 'StatefulSet', 'Service', 'DaemonSet', 'DeploymentConfig']", "message": KINDS},
    ]))]
    pub kind: Option<String>,
    /// The workload's name.
    #[schemars(length(min = 1, max = 253), regex(pattern = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

/// A kind of workload that can be released.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum TargetKind {
    #[default]
    Deployment,
    StatefulSet,
    #[strum(to_string = "Knative Service")]
    KnativeService,
}

impl TargetKind {
    /// Its API group, kind and plural. All are at version 1.
    pub const fn resource(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Deployment => ("apps", "Deployment", "deployments"),
            Self::StatefulSet => ("apps", "StatefulSet", "statefulsets"),
            Self::KnativeService => ("serving.knative.dev", "Service", "services"),
        }
    }

    /// Its `apiVersion`.
    pub fn api_version(self) -> String {
        format!("{}/v1", self.resource().0)
    }

    /// Whether it is the kind of a `targetRef` that names none.
    pub fn is_deployment(&self) -> bool {
        *self == Self::Deployment
    }

    /// Whether a release moves pods. On Knative it moves only traffic.
    pub fn moves_pods(self) -> bool {
        self != Self::KnativeService
    }
}

impl TargetRef {
    /// A reference to this workload, with no more fields than it needs.
    pub fn to(kind: TargetKind, name: &str) -> Self {
        let api_version = (kind == TargetKind::KnativeService).then(|| kind.api_version());
        Self { api_version, kind: (!kind.is_deployment()).then(|| kind.resource().1.into()), name: name.into() }
    }

    /// The kind that it names, or why that cannot be released.
    pub fn checked_kind(&self) -> Result<TargetKind, Fault> {
        let kind = self.target_kind();
        let cure = match self.kind.as_deref() {
            Some("DaemonSet") => NO_DAEMON_SET,
            Some("DeploymentConfig") => NO_DEPLOYMENT_CONFIG,
            Some(written) if written != kind.resource().1 => KINDS,
            _ if self.api_version.as_deref().unwrap_or("apps/v1") == kind.api_version() => return Ok(kind),
            _ => {
                return Err(fault(
                    "spec.targetRef.apiVersion",
                    format!("a {kind} has {}: write that", kind.api_version()),
                ));
            }
        };
        Err(fault("spec.targetRef.kind", cure))
    }

    /// The kind that it means, whether or not it is valid.
    pub fn target_kind(&self) -> TargetKind {
        match self.kind.as_deref() {
            Some("StatefulSet") => TargetKind::StatefulSet,
            Some("Service") => TargetKind::KnativeService,
            _ => TargetKind::Deployment,
        }
    }
}

/// What Kubernetes or Knative calls one revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(description = "")]
pub struct RevisionName {
    /// The revision's number.
    pub revision: u32,
    /// A StatefulSet's ControllerRevision, or a Knative Revision.
    pub name: String,
}

impl RevisionName {
    /// A revision's newest name in this list. A restart gives it another.
    pub fn of(names: &[Self], revision: u32) -> Option<&str> {
        names.iter().find(|named| named.revision == revision).map(|named| &*named.name)
    }

    /// The revision that has this name in this list. A version that comes back has had several.
    pub fn revision_of(names: &[Self], name: &str) -> Option<u32> {
        names.iter().find(|named| named.name == name).map(|named| named.revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_taken_or_refused_by_name() {
        for (api_version, kind, want) in [
            (None, None, Ok(TargetKind::Deployment)),
            (Some("apps/v1"), Some("Deployment"), Ok(TargetKind::Deployment)),
            (None, Some("StatefulSet"), Ok(TargetKind::StatefulSet)),
            (Some("serving.knative.dev/v1"), Some("Service"), Ok(TargetKind::KnativeService)),
            (None, Some("Service"), Err("a Knative Service has serving.knative.dev/v1")),
            (Some("apps.kruise.io/v1beta1"), Some("StatefulSet"), Err("a StatefulSet has apps/v1")),
            (None, Some("statefulset"), Err("use Deployment, StatefulSet")),
            (None, Some("DaemonSet"), Err("would keep spreading")),
            (Some("apps.openshift.io/v1"), Some("DeploymentConfig"), Err("deprecated")),
        ] {
            let written =
                TargetRef { api_version: api_version.map(Into::into), kind: kind.map(Into::into), name: "web".into() };
            match (written.checked_kind(), want) {
                (Ok(found), Ok(want)) => {
                    assert_eq!((found, TargetRef::to(want, "web").checked_kind()), (want, Ok(want)))
                }
                (Err(fault), Err(words)) => assert!(fault.cure.contains(words), "{}", fault.cure),
                (found, _) => panic!("{written:?} gave {found:?}"),
            }
        }
    }
}
