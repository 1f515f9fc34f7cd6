//! What `init` needs to know of the Deployment.

use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::Error;
use crate::cluster::{self, call};
use haldane_api::{Canary, Mode, TargetKind};
use haldane_base::names;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::list;

/// A Deployment, and the Canary that it may have already.
pub struct Target {
    pub namespace: String,
    pub name: String,
    pub deployment: Deployment,
    /// Its pods, and at least 1.
    pub replicas: u32,
    /// The paths that the kubelet and Prometheus call.
    pub probe_paths: Vec<String>,
    /// The kubelet's requests a second, to all the pods.
    pub probe_rate: f64,
    /// The name and the mode of its Canary.
    pub canary: Option<(String, Mode)>,
}

impl Target {
    /// Reads it from the cluster, which need not have haldane yet.
    pub async fn read(client: &Client, name: &str) -> Result<Self, Error> {
        let object = call(cluster::targets(client, TargetKind::Deployment).get(name)).await?;
        let canaries = cluster::list(&Api::<Canary>::default_namespaced(client.clone()), &ListParams::default()).await;
        let canary = canaries
            .into_iter()
            .flatten()
            .find(|canary| canary.spec.target_ref.name == name && canary.spec.target_ref.target_kind().is_deployment());
        Ok(Self::of(client.default_namespace(), &json!(object), canary.as_ref()))
    }

    /// From the Deployment's JSON.
    pub fn of(namespace: &str, object: &Value, canary: Option<&Canary>) -> Self {
        let (deployment, template) = (Deployment::read(object), &object["spec"]["template"]);
        let budget =
            canary.and_then(|canary| canary.status.as_ref()).map(|status| status.budget).filter(|&pods| pods > 0);
        let replicas = budget.unwrap_or(deployment.pods.replicas).max(1);
        let probes = |kinds: &'static [&str]| {
            let all = list(template, "/spec/containers")
                .iter()
                .flat_map(move |container| kinds.iter().map(|kind| &container[kind]));
            all.filter(|probe| probe["httpGet"].is_object())
        };
        let paths = probes(&["readinessProbe", "livenessProbe", "startupProbe"])
            .map(|probe| probe["httpGet"]["path"].as_str().unwrap_or("/"))
            .chain(template["metadata"]["annotations"]["prometheus.io/path"].as_str());
        let path_alone =
            |path: &str| format!("/{}", path.split('?').next().unwrap_or_default().trim_start_matches('/'));
        let each_second = |probe: &Value| 1.0 / probe["periodSeconds"].as_f64().unwrap_or(10.0).max(1.0);
        Self {
            namespace: namespace.into(),
            name: object["metadata"]["name"].as_str().unwrap_or_default().into(),
            replicas,
            probe_paths: std::collections::BTreeSet::from_iter(paths.map(path_alone)).into_iter().collect(),
            probe_rate: probes(&["readinessProbe", "livenessProbe"]).map(each_second).sum::<f64>()
                * f64::from(replicas),
            canary: canary.map(|canary| (canary.name_any(), canary.spec.mode.unwrap_or_default())),
            deployment,
        }
    }

    /// The mode to release it in, and why.
    pub fn mode(&self) -> (Mode, &'static str) {
        match self.canary {
            Some((_, mode)) => (mode, "This is the mode of the Canary that it has now."),
            None if self.name.len() > names::LONGEST_IN_PLACE => {
                (Mode::Numbered, "Its name is too long to release in place, so its pods are replaced once at adoption.")
            }
            None => (
                Mode::InPlace,
                "Adding or deleting this Canary restarts no pod, and `kubectl rollout status` follows each release.",
            ),
        }
    }
}
