//! Reads the end of a canary container's log when it exits, since a rollback deletes its pod. No decision waits for it.

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::controller::client::Key;
use crate::controller::context::Context;
use haldane_api::{Crash, Exit};
use haldane_core::rollout::{Observed, Pod};

const MAX_LINES: usize = 50;
const MAX_BYTES: usize = 4096;

/// The reading of one Canary's crash logs, one at a time.
#[derive(Default)]
pub struct CrashLogs {
    /// The last exit whose log was asked for, and whether as the container's previous one.
    asked: Option<(Exit, bool)>,
    /// At most one, which gives the canary's revision too.
    running: JoinSet<(u32, Crash)>,
}

impl CrashLogs {
    /// Starts on the canary's latest exit. One that is asked for at once may have been replaced by the
    /// next container, so it is asked for again once the kubelet calls it the previous.
    pub fn start(&mut self, context: &Arc<Context>, seen: &Observed) {
        self.asked.take_if(|_| seen.status.canary.is_none());
        let (Some(pods), Some(canary)) = (seen.pods.listed(), &seen.status.canary) else { return };
        let exit = |pod: &Pod| Some((pod.last_exit.clone()?, pod.last_exit_is_previous));
        let exits = pods.iter().filter(|pod| pod.revision == canary.revision).filter_map(exit);
        let Some(latest) = exits.max_by_key(|(exit, _)| exit.at) else { return };
        if self.asked.as_ref() == Some(&latest) || !self.running.is_empty() {
            return;
        }
        self.asked = Some(latest.clone());
        let (context, pod, revision) = (context.clone(), Key::new(&seen.namespace, &latest.0.pod), canary.revision);
        self.running.spawn(async move { (revision, read(&context, &pod, latest).await) });
    }

    /// Whether it reads nothing and remembers nothing.
    pub fn is_idle(&self) -> bool {
        self.asked.is_none() && self.running.is_empty()
    }

    /// Waits for the log that is being read, and gives None at once if there is none.
    pub async fn next(&mut self) -> Option<(u32, Crash)> {
        self.running.join_next().await?.ok()
    }
}

async fn read(context: &Context, pod: &Key, (exit, is_previous): (Exit, bool)) -> Crash {
    let log = tail(context, pod, &exit.container, is_previous).await;
    Crash { exit, log: log.clone().ok(), no_log: log.err() }
}

/// The end of a container's log, or the words that are stored for why there is none.
pub(super) async fn tail(context: &Context, pod: &Key, container: &str, is_previous: bool) -> Result<String, String> {
    if !context.controller.keeps_crash_logs {
        return Err("the controller runs with --no-crash-logs".into());
    }
    let log = context.cluster.log(pod, container, is_previous, MAX_LINES).await;
    log.map(|log| end_of(&log)).map_err(|why| end_of(&why.to_string()))
}

fn end_of(log: &str) -> String {
    log[log.ceil_char_boundary(log.len().saturating_sub(MAX_BYTES))..].trim_end().into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_log_keeps_its_end() {
        let kept = super::end_of(&format!("{}panic!\n", "é".repeat(9000)));
        assert_eq!((kept.len(), kept.ends_with("épanic!")), (4094, true));
    }
}
