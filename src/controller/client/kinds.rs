//! What names an object: its kind and its key.

use compact_str::CompactString;
use kube::api::ApiResource;
use kube::core::{GroupVersionKind, Request};

/// An object's namespace and name. The namespace is empty for a kind that has none.
/// The caches hold many of these, and a short `CompactString` takes no allocation of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: CompactString,
    pub name: CompactString,
}

impl Key {
    /// The key of this object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

/// A kind of object, as the API server's paths spell it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

/// A kind at the version `v1`.
pub const fn kind(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { group, version: "v1", name, plural }
}

/// haldane's Canary.
pub const CANARY: Kind = kind("haldane.dev", "Canary", "canaries");
/// haldane's AnalysisTemplate.
pub const TEMPLATE: Kind = kind("haldane.dev", "AnalysisTemplate", "analysistemplates");
/// haldane's ClusterAnalysisTemplate.
pub const CLUSTER_TEMPLATE: Kind = kind("haldane.dev", "ClusterAnalysisTemplate", "clusteranalysistemplates");
/// haldane's AnalysisRun.
pub const RUN: Kind = kind("haldane.dev", "AnalysisRun", "analysisruns");
/// haldane's Fleet.
pub const FLEET: Kind = kind("haldane.dev", "Fleet", "fleets");
/// haldane's Freeze.
pub const FREEZE: Kind = kind("haldane.dev", "Freeze", "freezes");
/// The kind of a target and of its revisions.
pub const DEPLOYMENT: Kind = kind("apps", "Deployment", "deployments");
/// The kind that a target's own pods are counted from.
pub const REPLICA_SET: Kind = kind("apps", "ReplicaSet", "replicasets");
/// The kind that stores a revision's template.
pub const CONTROLLER_REVISION: Kind = kind("apps", "ControllerRevision", "controllerrevisions");
/// The kind of the user's autoscaler and of its clones.
pub const AUTOSCALER: Kind =
    Kind { version: "v2", ..kind("autoscaling", "HorizontalPodAutoscaler", "horizontalpodautoscalers") };
/// The kind of the user's disruption budget and of its clones.
pub const DISRUPTION_BUDGET: Kind = kind("policy", "PodDisruptionBudget", "poddisruptionbudgets");
/// The kind that shows which pods a side's Service leads to.
pub const ENDPOINT_SLICE: Kind = kind("discovery.k8s.io", "EndpointSlice", "endpointslices");
/// Kubernetes' Pod.
pub const POD: Kind = kind("", "Pod", "pods");
/// The kind that runs a check.
pub const JOB: Kind = kind("batch", "Job", "jobs");
/// Kubernetes' ConfigMap.
pub const CONFIG_MAP: Kind = kind("", "ConfigMap", "configmaps");
/// Kubernetes' Service.
pub const SERVICE: Kind = kind("", "Service", "services");
/// Kubernetes' Namespace.
pub const NAMESPACE: Kind = kind("", "Namespace", "namespaces");
/// Kubernetes' Secret.
pub const SECRET: Kind = kind("", "Secret", "secrets");
/// Kubernetes' Event, of the core group.
pub const EVENT: Kind = kind("", "Event", "events");

/// The kind of a Canary's target.
pub const fn of_target(target: haldane_api::TargetKind) -> Kind {
    let (group, name, plural) = target.resource();
    kind(group, name, plural)
}

impl Kind {
    /// The kind as the `kube` crate takes it.
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, self.version, self.name), self.plural)
    }

    /// A builder of requests for this kind in a namespace.
    pub(super) fn request(self, namespace: &str) -> Request {
        Request::new(<kube::api::DynamicObject as kube::Resource>::url_path(&self.resource(), Some(namespace)))
    }
}

impl From<haldane_core::routing::Kind> for Kind {
    fn from(of_route: haldane_core::routing::Kind) -> Self {
        let (group, plural) = of_route.resource();
        kind(group, of_route.into(), plural)
    }
}

impl From<haldane_api::ConfigKind> for Kind {
    fn from(of_config: haldane_api::ConfigKind) -> Self {
        if of_config == haldane_api::ConfigKind::Secret { SECRET } else { CONFIG_MAP }
    }
}
