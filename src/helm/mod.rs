//! Canaries a whole Helm release, on the real `helm` program and with no controller.

mod analysis;
mod canary;
mod canary_release;
mod error;
mod history;
mod lock;
mod manifest;
mod prepare;
mod program;
mod release;
mod step;

use serde::Serialize;

pub use analysis::Checks;
use error::Refusal;
pub use error::Stop;
pub use lock::approve;
pub use prepare::{ChartChange, Instances};
pub use program::{Helm, check_flags};
pub use release::HelmRelease;

use crate::runner::standalone::Progress;

const CANARY_SUFFIX: &str = "-canary";
/// The longest name of a stable release: Helm's limit, less the canary's suffix.
pub const MAX_NAME: usize = 53 - CANARY_SUFFIX.len();

/// What there is to show while a command runs.
pub enum Event<'a> {
    Announcement(String),
    Warning(String),
    Manifests(String),
    Progress(&'a Progress<'a>),
}

/// Where a command left the release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, strum::Display)]
pub enum State {
    #[default]
    Unchanged,
    Planned,
    Deployed,
    Deleted,
    Promoted,
    RolledBack,
    /// It ended early, with stable as it was, unless the message says otherwise.
    Stopped,
}

/// How a command ended, for people and for scripts.
#[serde_with::skip_serializing_none]
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub release: String,
    pub namespace: String,
    pub state: State,
    pub message: String,
    pub first_install: bool,
    /// What became of the unfinished promotion of an earlier run, if this one undid it.
    pub undone: Option<String>,
    /// Stable's revision before the command, which a rollback goes to.
    pub previous_revision: Option<u32>,
    pub revision: Option<u32>,
    pub stable_workload: Option<String>,
    pub canary_release: Option<String>,
    pub canary_workload: Option<String>,
    pub canary_pods: Option<u32>,
    pub metrics: Vec<haldane_api::MetricStatus>,
    pub manifests: Option<String>,
}

/// One call to the API server, within a time limit.
async fn call<T>(what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Stop> {
    let why = match tokio::time::timeout(crate::cluster::TIMEOUT, request).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => crate::cluster::Error::TimedOut(elapsed).to_string(),
    };
    Err(Stop::CouldNotRun(format!("cannot {what}: {why}")))
}
