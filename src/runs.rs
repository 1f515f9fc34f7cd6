//! Reads the AnalysisRuns of a Canary.

use kube::api::ListParams;
use kube::{Api, Client};

use crate::cluster;
use haldane_api::AnalysisRun;
use haldane_base::{Time, names};

/// A Canary's AnalysisRuns, oldest first.
pub async fn list(client: &Client, namespace: &str, canary: &str) -> Result<Vec<AnalysisRun>, cluster::Error> {
    let its = ListParams::default().labels(&format!("{}={canary}", names::CANARY_LABEL));
    let mut runs = cluster::list(&Api::<AnalysisRun>::namespaced(client.clone(), namespace), &its).await?;
    // Only its name and its status cannot be rewritten by whoever may give commands.
    runs.retain(|run| run.metadata.name == Some(names::run(canary, run.spec.revision)));
    runs.sort_by_key(|run| run.spec.revision);
    Ok(runs)
}

/// When a release began, which is when its AnalysisRun was created.
pub fn started_at(run: &AnalysisRun) -> Option<Time> {
    haldane_api::created_at(&run.metadata)
}
