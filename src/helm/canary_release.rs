//! Installs, finds and removes the canary's own release.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, ListParams};
use serde_json::Value;

use super::canary::MARK;
use super::prepare::write;
use super::program::wait_flags;
use super::{HelmRelease, Stop, call};

/// The canary is installed as a chart of this name, which holds the rewritten objects. It also tells it from a release of the user's.
const CANARY_CHART: &str = "haldane-canary";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

impl HelmRelease<'_> {
    /// The status of the canary's release, if there is one of ours.
    pub(super) async fn canary_status(&self) -> Result<Option<String>, Stop> {
        let name = self.canary_name();
        match self.helm.history(&name).await?.last() {
            Some(last) if !last.chart.starts_with(CANARY_CHART) => {
                Err(Stop::Refused(format!("the release {name} is not a canary of haldane's: rename or uninstall it")))
            }
            last => Ok(last.map(|last| last.status.clone())),
        }
    }

    /// Installs these objects as the canary's release.
    pub(super) async fn install_objects(&self, objects: &[Value]) -> Result<(), Stop> {
        let chart = self.folder.path().join(CANARY_CHART);
        write(&chart.join("Chart.yaml"), &format!("{{apiVersion: v2, name: {CANARY_CHART}, version: 1.0.0}}"))?;
        // As files, since a template would be rendered again.
        let documents = objects.iter().map(|object| serde_saphyr::to_string(object).map(|text| format!("---\n{text}")));
        let documents = documents.collect::<Result<String, _>>().map_err(Stop::could_not_run)?;
        write(&chart.join("objects.yaml"), &documents)?;
        write(&chart.join("templates/objects.yaml"), r#"{{ .Files.Get "objects.yaml" }}"#)?;
        let flags = [vec![chart.into_os_string()], wait_flags(self.helm.timeout, self.helm.waits)].concat();
        let installed = self.helm.run(&["install", &self.canary_name()], &flags).await;
        installed.map_err(|stop| stop.reworded(|words| format!("the canary did not come up: {words}"))).map(drop)
    }

    /// Uninstalls the canary's release, and says whether there was one.
    pub(super) async fn remove_canary(&self) -> Result<bool, Stop> {
        let is_there = match self.canary_status().await {
            Err(Stop::Refused(_)) => return Ok(false),
            status => status?.is_some(),
        };
        if is_there {
            self.announce(format!("Removing {}", self.canary_name()));
            let words = ["uninstall", &self.canary_name(), "--cascade=foreground"];
            self.helm.run(&words, &wait_flags(self.helm.clean_up_time(), false)).await.map_err(Stop::could_not_run)?;
        }
        self.await_deployment_gone().await.map(|()| is_there)
    }

    /// Waits until the canary's Deployment is gone. Helm 4.2's own wait sometimes ends, or fails, while the Deployment
    /// is still terminating.
    async fn await_deployment_gone(&self) -> Result<(), Stop> {
        let deployments = Api::<Deployment>::default_namespaced(self.client.clone());
        let marked = ListParams::default().labels(&format!("{MARK}={}", self.name));
        let gone = async {
            while !call("list the Deployments", deployments.list_metadata(&marked)).await?.items.is_empty() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        let (name, limit) = (self.canary_name(), self.helm.clean_up_time());
        let late =
            format!("the Deployment of {name} is still there after {limit}: see what holds it, or raise --timeout");
        tokio::time::timeout(limit.into(), gone).await.unwrap_or(Err(Stop::CouldNotRun(late)))
    }
}
