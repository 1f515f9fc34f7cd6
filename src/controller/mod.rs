//! The controller: watches fill the caches, and one task for each Canary observes, steps and writes.

mod actor;
mod apply;
mod borrowed;
mod cache;
mod cluster;
mod companions;
mod config;
mod copies;
mod crash_logs;
mod fence;
mod fleet;
mod inquiries;
mod journal;
mod lease;
mod memory;
mod observe;
mod pod_watch;
mod preflight;
mod publish;
mod queries;
mod retry;
mod revisions;
mod route_watch;
mod routes;
mod scribe;
mod secrets;
mod shallow;
mod store;
mod summary;
mod tasks;
mod term;
#[cfg(test)]
mod tests;
mod watch;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::OptionFuture;

use crate::api::ConfigKind;
use crate::notify::Notifier;
use crate::runner::Runner;
use crate::telemetry::{Telemetry, Traces};
use crate::workload::config::Reference;
pub use lease::Election;
pub use secrets::ClusterSecrets;

use cluster::Cluster;
use fence::Fence;
use term::{Context, Term};

pub struct Controller {
    pub client: kube::Client,
    pub runner: Runner,
    pub telemetry: Arc<Telemetry>,
    pub traces: Option<Traces>,
    pub notifier: Option<Notifier>,
    /// With none, it serves them all.
    pub namespaces: Vec<String>,
    /// No Secret is watched or copied.
    pub live_secrets: bool,
    /// The end of a canary container's log is kept in the run when it exits.
    pub keeps_crash_logs: bool,
}

impl Controller {
    /// Those that may be copied.
    fn versioned(&self, references: &[Reference]) -> Vec<Reference> {
        references.iter().filter(|used| used.kind != ConfigKind::Secret || !self.live_secrets).cloned().collect()
    }

    /// Leads whenever it may, until `stop`.
    pub async fn run(self, mut election: Option<Election>, stop: impl Future<Output = ()>) -> Result<(), String> {
        let this = Arc::new(self);
        tokio::spawn(memory::keep_trimming());
        let ended = this.take_turns(election.as_mut(), stop).await;
        OptionFuture::from(election.as_ref().map(Election::release)).await;
        futures::join!(
            OptionFuture::from(this.notifier.as_ref().map(Notifier::drain)),
            OptionFuture::from(this.traces.as_ref().map(Traces::drain))
        );
        ended
    }

    /// Each term lists everything afresh, so that it acts on nothing older than its predecessor's writes.
    async fn take_turns(
        self: &Arc<Self>,
        mut election: Option<&mut Election>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), String> {
        let mut stop = pin!(stop);
        tokio::select! {
            checked = watch::check(self) => checked?,
            () = &mut stop => return Ok(()),
        }
        let lease = election.as_ref().map(|election| election.name.clone()).unwrap_or_default();
        let leader = self.telemetry.leader.get_or_create_owned(&[("lease", lease)]);
        loop {
            let stand_by = || self.telemetry.ready.store(true, Ordering::Relaxed);
            let fence = match &mut election {
                Some(election) => tokio::select! {
                    fence = election.win(stand_by) => fence?,
                    () = &mut stop => return Ok(()),
                },
                None => Fence::default(),
            };
            let cluster = Cluster::new(self.client.clone(), self.telemetry.clone(), fence.clone());
            let term = Term::new(self.clone(), cluster, leader.clone());
            let serve = async {
                tokio::select! {
                    why = term.serve() => return Err(why),
                    () = &mut stop => {}
                }
                term.wind_down().await;
                Ok(())
            };
            let mut serve = pin!(serve);
            tokio::select! {
                ended = &mut serve => return ended,
                Some(why) = OptionFuture::from(election.as_mut().map(|election| election.keep(&fence))) => {
                    if term.is_winding_down() {
                        return Ok(());
                    }
                    tracing::warn!("no longer leading, since the Lease is lost: {why}");
                }
            }
        }
    }
}
