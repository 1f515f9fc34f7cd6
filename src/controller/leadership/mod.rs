//! Which replica may write: the election, and the terms that follow from it.

mod lease;
mod memory;
mod tasks;
mod term;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::OptionFuture;

use super::client::Cluster;
use super::client::fence::Fence;
use super::context::Controller;
use super::error::Error;
use super::watches;
use crate::notify::Notifier;
use crate::telemetry::Traces;
pub use lease::Election;
pub use term::Term;

impl Controller {
    /// Leads whenever it may, until `stop`.
    pub async fn run(self, mut election: Option<Election>, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let this = Arc::new(self);
        tokio::spawn(memory::keep_trimming());
        let ended = this.lead_terms(election.as_mut(), stop).await;
        OptionFuture::from(election.as_ref().map(Election::release)).await;
        futures::join!(
            OptionFuture::from(this.notifier.as_ref().map(Notifier::drain)),
            OptionFuture::from(this.traces.as_ref().map(Traces::drain))
        );
        ended
    }

    /// Each term lists everything afresh, so that it acts on nothing older than its predecessor's writes.
    async fn lead_terms(
        self: &Arc<Self>,
        mut election: Option<&mut Election>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let mut stop = pin!(stop);
        tokio::select! {
            checked = watches::check(self) => checked?,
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
                    () = term.serve() => return Err(Error::WatchEnded),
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
