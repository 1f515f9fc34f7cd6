//! Installs, finds and removes the canary's own release.

use std::ffi::OsString;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, ListParams};
use serde_json::Value;

use super::canary::MARK;
use super::prepare::write;
use super::{Release, Stop, call};

/// The canary is installed as a chart of this name, which holds the rewritten objects. It also tells it from a release of the user's.
const CANARY_CHART: &str = "haldane-canary";
const LOOK_GAP: Duration = Duration::from_millis(500);

impl Release<'_> {
    /// The status of the canary's release, if there is one of ours.
    pub(super) async fn canary_status(&self) -> Result<Option<String>, Stop> {
        match self.helm.history(&self.canary_name()).await?.last() {
            Some(last) if !last.chart.starts_with(CANARY_CHART) => Err(Stop::Refused(format!(
                "the release {} is not a canary of haldane's: rename or uninstall it",
                self.canary_name()
            ))),
            last => Ok(last.map(|last| last.status.clone())),
        }
    }

    pub(super) async fn install_objects(&self, objects: &[Value]) -> Result<(), Stop> {
        let chart = self.folder.path().join(CANARY_CHART);
        write(&chart.join("Chart.yaml"), &format!("{{apiVersion: v2, name: {CANARY_CHART}, version: 1.0.0}}"))?;
        // As files, since a template would be rendered again.
        let documents = objects.iter().map(|object| serde_saphyr::to_string(object).map(|text| format!("---\n{text}")));
        let documents =
            documents.collect::<Result<String, _>>().map_err(|error| Stop::CouldNotRun(error.to_string()))?;
        write(&chart.join("objects.yaml"), &documents)?;
        write(&chart.join("templates/objects.yaml"), r#"{{ .Files.Get "objects.yaml" }}"#)?;
        let words = ["install".into(), self.canary_name().into(), chart.into_os_string()];
        let installed = self.helm.run(words.into_iter().chain(self.helm.patience(self.helm.waits))).await;
        installed.map_err(|stop| stop.reworded(|words| format!("the canary did not come up: {words}"))).map(drop)
    }

    /// Whether there was one.
    pub(super) async fn remove_canary(&self) -> Result<bool, Stop> {
        let is_there = match self.canary_status().await {
            Err(Stop::Refused(_)) => return Ok(false),
            status => status?.is_some(),
        };
        if is_there {
            self.step(format!("Removing {}", self.canary_name()));
            let words = ["uninstall", &self.canary_name(), "--cascade=foreground"].map(OsString::from);
            let removed = self.helm.run(words.into_iter().chain(self.helm.clean_up_patience(false))).await;
            removed.map_err(|stop| Stop::CouldNotRun(stop.message().into()))?;
        }
        self.outlast_pods().await.map(|()| is_there)
    }

    /// Helm 4.2's own wait sometimes ends, or fails, while the Deployment is still terminating.
    async fn outlast_pods(&self) -> Result<(), Stop> {
        let deployments = Api::<Deployment>::default_namespaced(self.client.clone());
        let marked = ListParams::default().labels(&format!("{MARK}={}", self.name));
        let gone = async {
            while !call("list the Deployments", deployments.list_metadata(&marked)).await?.items.is_empty() {
                tokio::time::sleep(LOOK_GAP).await;
            }
            Ok(())
        };
        let (name, limit) = (self.canary_name(), self.helm.clean_up_time());
        let late =
            format!("the Deployment of {name} is still there after {limit}: see what holds it, or raise --timeout");
        tokio::time::timeout(limit.into(), gone).await.unwrap_or(Err(Stop::CouldNotRun(late)))
    }
}
