//! What names an object: its kind and its key.

use kube::api::ApiResource;
use kube::core::{GroupVersionKind, Request};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

const fn kind(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { group, version: "v1", name, plural }
}

pub const CANARY: Kind = kind("haldane.dev", "Canary", "canaries");
pub const TEMPLATE: Kind = kind("haldane.dev", "AnalysisTemplate", "analysistemplates");
pub const CLUSTER_TEMPLATE: Kind = kind("haldane.dev", "ClusterAnalysisTemplate", "clusteranalysistemplates");
pub const RUN: Kind = kind("haldane.dev", "AnalysisRun", "analysisruns");
pub const FLEET: Kind = kind("haldane.dev", "Fleet", "fleets");
pub const DEPLOYMENT: Kind = kind("apps", "Deployment", "deployments");
pub const REPLICA_SET: Kind = kind("apps", "ReplicaSet", "replicasets");
pub const CONTROLLER_REVISION: Kind = kind("apps", "ControllerRevision", "controllerrevisions");
pub const AUTOSCALER: Kind =
    Kind { version: "v2", ..kind("autoscaling", "HorizontalPodAutoscaler", "horizontalpodautoscalers") };
pub const DISRUPTION_BUDGET: Kind = kind("policy", "PodDisruptionBudget", "poddisruptionbudgets");
pub const ENDPOINT_SLICE: Kind = kind("discovery.k8s.io", "EndpointSlice", "endpointslices");
pub const POD: Kind = kind("", "Pod", "pods");
pub const CONFIG_MAP: Kind = kind("", "ConfigMap", "configmaps");
pub const SERVICE: Kind = kind("", "Service", "services");
pub const NAMESPACE: Kind = kind("", "Namespace", "namespaces");
pub const SECRET: Kind = kind("", "Secret", "secrets");
pub const EVENT: Kind = kind("", "Event", "events");

impl Kind {
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(self.group, self.version, self.name), self.plural)
    }

    pub(super) fn request(self, namespace: &str) -> Request {
        Request::new(<kube::api::DynamicObject as kube::Resource>::url_path(&self.resource(), Some(namespace)))
    }
}

impl From<crate::routing::Kind> for Kind {
    fn from(of_route: crate::routing::Kind) -> Self {
        let (group, plural) = of_route.resource();
        kind(group, of_route.into(), plural)
    }
}

impl From<crate::api::ConfigKind> for Kind {
    fn from(of_config: crate::api::ConfigKind) -> Self {
        if of_config == crate::api::ConfigKind::Secret { SECRET } else { CONFIG_MAP }
    }
}
