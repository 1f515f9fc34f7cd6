//! Reads the end of a failed check's log, while its pods are still there. No decision waits for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::api::ListParams;
use tokio::task::JoinSet;

use super::crash_logs::tail;
use crate::controller::client::{Key, POD};
use crate::controller::context::Context;
use haldane_api::{CanaryStatus, CheckState, FailedCheck};
use haldane_base::names::JOB_LABEL;
use haldane_core::workload::{list, pod};

const MAX_PODS: u32 = 20;

/// The reading of one Canary's check logs.
#[derive(Default)]
pub struct CheckLogs {
    /// The Jobs whose log was asked for.
    asked: BTreeSet<String>,
    /// Each gives its check's revision too.
    running: JoinSet<(u32, FailedCheck)>,
}

impl CheckLogs {
    /// Starts on each check that has just failed. A new leader asks again, in case the last one died first.
    pub fn start(&mut self, context: &Arc<Context>, canary: &Key, status: &CanaryStatus) {
        let failed = status.checks.iter().filter(|check| check.state == CheckState::Failed && status.has_check_objects);
        let asked = std::mem::take(&mut self.asked);
        for (check, job) in failed.filter_map(|check| Some((check, check.job.clone()?))) {
            self.asked.insert(job.clone());
            if !asked.contains(&job) {
                let (context, key, revision) = (context.clone(), canary.sibling(&job), check.revision);
                let record = FailedCheck {
                    name: check.name.clone(),
                    job,
                    message: check.message.clone(),
                    ..FailedCheck::default()
                };
                self.running.spawn(async move {
                    let log = read(&context, &key).await;
                    (revision, FailedCheck { log: log.clone().ok(), no_log: log.err(), ..record })
                });
            }
        }
    }

    /// Whether it reads nothing and remembers nothing.
    pub fn is_idle(&self) -> bool {
        self.asked.is_empty() && self.running.is_empty()
    }

    /// Waits for a log that is being read, and gives None at once if there is none.
    pub async fn next(&mut self) -> Option<(u32, FailedCheck)> {
        self.running.join_next().await?.ok()
    }
}

/// That of the container that failed last, or else of the newest pod's first.
async fn read(context: &Context, job: &Key) -> Result<String, String> {
    let its_own = ListParams::default().labels(&format!("{JOB_LABEL}={}", job.name)).limit(MAX_PODS);
    let listed = context.cluster.list(POD, &job.namespace, &its_own).await.map_err(|why| why.to_string())?;
    let pods = list(&listed, "/items");
    if let Some((exit, is_previous)) = pods.iter().filter_map(pod::failed_container).max_by_key(|(exit, _)| exit.at) {
        return tail(context, &job.sibling(&exit.pod), &exit.container, is_previous).await;
    }
    let newest = pods.iter().max_by_key(|pod| pod["metadata"]["creationTimestamp"].as_str());
    let names =
        newest.and_then(|pod| pod["metadata"]["name"].as_str().zip(pod["spec"]["containers"][0]["name"].as_str()));
    let (pod, container) = names.ok_or("its Job has no pod")?;
    tail(context, &job.sibling(pod), container, false).await
}
