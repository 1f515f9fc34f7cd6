//! How a task stores a step's status and makes its writes, and backs off when they fail.

use super::{CanaryTask, STALE_RETRY};
use crate::clock;
use crate::controller::client::backoff::Backoff;
use crate::controller::client::{Failure, Key};
use crate::controller::observe::Snapshot;
use crate::controller::observe::routes::Routed;
use crate::controller::writes::{Writer, preflight};
use haldane_api::CanaryStatus;
use haldane_base::{Span, Time};
use haldane_core::rollout::storing::Unstored;
use haldane_core::rollout::{self, Owner, Preflight, Step, Write};

const FIRST_RETRY: Span = Span(100);
const LONGEST_RETRY: Span = Span::secs(30);

/// A write that is not to be tried again yet, and why it failed if it did.
pub struct Failed {
    pub write: Write,
    backoff: Backoff,
    pub cause: Option<String>,
}

impl Failed {
    /// The name of the check's object, and why its write failed.
    pub fn of_check(&self) -> Option<(String, String)> {
        let Write::Check(write) = &self.write else { return None };
        Some((write.name().into(), self.cause.clone()?))
    }

    /// Whether the status of its check says why it failed.
    pub fn is_told_by_its_check(&self) -> bool {
        use rollout::checks::Write::{MakeJob, MakeService, TryPod};
        matches!(self.write, Write::Check(MakeJob(_) | MakeService { .. } | TryPod(_)))
    }
}

impl CanaryTask {
    /// Whether the API server has this very status.
    pub(super) fn is_stored(&self, status: &CanaryStatus, snapshot: &Snapshot) -> bool {
        *status == snapshot.seen.status && !self.unstored.is_some_and(|unstored| unstored.has_batch())
    }

    /// The Canary's version once all that cannot wait is stored.
    pub(super) async fn store(
        &mut self,
        writer: &Writer<'_>,
        status: &CanaryStatus,
        now: Time,
    ) -> Result<String, Failure> {
        let Snapshot { seen, version, .. } = writer.snapshot;
        if self.is_stored(status, writer.snapshot) {
            self.unstored = None;
            return Ok(version.clone());
        }
        // After a status that had no answer, the cache may not show what is stored.
        if self.unannounced.is_empty()
            && let Some(unstored) = Unstored::after_step(self.unstored, seen, status, now)
        {
            self.wake(if status.decides_like(&seen.status) { unstored.due } else { now });
            self.unstored = Some(unstored);
            return Ok(version.clone());
        }
        match writer.status(status).await {
            Ok(version) => {
                (self.unstored, self.status_backoff) = Default::default();
                self.unannounced = Vec::new();
                self.wake(now);
                Ok(version)
            }
            Err(Failure::Stale) => {
                self.wake(now + STALE_RETRY);
                Err(Failure::Stale)
            }
            Err(failure) => {
                if !failure.has_code(404) {
                    let trace_id = status.trace_id();
                    tracing::warn!(namespace = seen.namespace, canary = seen.name, trace_id, %failure, "cannot store the status");
                }
                self.status_backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY);
                self.wake(self.status_backoff.until);
                Err(failure)
            }
        }
    }

    /// Makes the step's writes, but for those that must back off.
    pub(super) async fn write(&mut self, writer: &Writer<'_>, step: &Step, version: &str) {
        let earlier = std::mem::take(&mut self.failed);
        if earlier.iter().any(|failed| failed.cause.is_some() && !step.writes.contains(&failed.write)) {
            // The status still tells of that failure.
            self.wake(clock::now());
        }
        for write in &step.writes {
            let before = earlier.iter().find(|failed| failed.write == *write);
            let (mut backoff, cause) = before.map(|failed| (failed.backoff, failed.cause.clone())).unwrap_or_default();
            if !self.reached(backoff.until) {
                self.failed.push(Failed { write: write.clone(), backoff, cause });
                continue;
            }
            let result = match write {
                Write::Preflight => self.run_preflight(writer, &step.status).await,
                Write::Sides(_) | Write::Split(_) => {
                    let routed = Routed {
                        route: step.status.route.as_deref(),
                        bindings: step.status.in_place.as_deref(),
                        ..Routed::of(writer.snapshot, writer.key)
                    };
                    let routes = self.routes.get_or_insert_default();
                    let written = Box::pin(routes.write(writer.context, &routed, write)).await;
                    let due_at = routes.due_at();
                    self.wake(due_at);
                    written.map(|()| true)
                }
                _ => writer.apply(write, &step.status, version).await.map(|()| true),
            };
            let cause = match result {
                Ok(true) if *write == Write::Preflight => {
                    self.wake(clock::now());
                    continue;
                }
                // If the next step asks for it again, a webhook undoes it, and it must not spin.
                Ok(true) => {
                    self.wake(clock::now());
                    None
                }
                Ok(false) => None,
                Err(Failure::Stale) => {
                    self.wake(clock::now() + STALE_RETRY);
                    continue;
                }
                Err(failure) => {
                    let (Key { namespace, name }, trace_id) = (writer.key, step.status.trace_id());
                    tracing::warn!(namespace = namespace.as_str(), canary = name.as_str(), trace_id, ?write, %failure, "a write failed");
                    if matches!(failure, Failure::Unknown(_)) {
                        self.unconfirmed.extend(write.scaled());
                    }
                    self.wake(clock::now());
                    Some(failure.to_string())
                }
            };
            let awaits_guard = *write == Write::Preflight && self.rival.is_none();
            backoff.extend(clock::now(), FIRST_RETRY, if awaits_guard { Span::secs(5) } else { LONGEST_RETRY });
            self.wake(backoff.until);
            self.failed.push(Failed { write: write.clone(), backoff, cause });
        }
        self.failed.shrink_to_fit();
        if self.reached(self.disown_backoff.until) {
            match writer.disown_target().await {
                Ok(()) => self.disown_backoff = Backoff::default(),
                Err(_) => {
                    self.disown_backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY);
                    self.wake(self.disown_backoff.until);
                }
            }
        }
    }

    /// Whether it got any further.
    async fn run_preflight(&mut self, writer: &Writer<'_>, status: &CanaryStatus) -> Result<bool, Failure> {
        let (cluster, target) = (&writer.context.cluster, writer.workload(Owner::Target));
        if writer.snapshot.seen.rival.as_ref() != self.rival.as_deref() {
            // The caches show a rival, and will show it leave.
            return Ok(false);
        }
        let (before, seen) = ((self.preflight, self.rival.clone()), &writer.snapshot.seen);
        let (kind, mode) = (seen.kind(), seen.mode_in_force());
        if self.preflight == Preflight::NotRun {
            self.rival = preflight::find_rival(cluster, kind, &target, mode).await?.map(Box::new);
            self.preflight = if self.rival.is_none() { Preflight::NoRival } else { Preflight::NotRun };
        } else if status.guarded && preflight::guard_works(cluster, kind, &target, mode).await? {
            self.preflight = Preflight::GuardWorks;
        }
        Ok(before != (self.preflight, self.rival.clone()))
    }
}
