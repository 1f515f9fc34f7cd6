//! Leader election on a Lease. Every write to it carries the version that was read, and no
//! replica compares its clock with another's: it only times how long the Lease stays unchanged.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::controller::client::Failure;
use crate::controller::client::fence::{Fence, Moment};
use crate::controller::error::Error;

const RENEWAL_RETRY: Duration = Duration::from_millis(250);
const ELECTION_RETRY: Duration = Duration::from_secs(2);
const CALL_TIME: Duration = Duration::from_secs(10);
const RELEASE_TIME: Duration = Duration::from_secs(2);

/// This replica's part in the election on one Lease.
pub struct Election {
    leases: Api<Lease>,
    pub name: String,
    identity: String,
    duration: Duration,
    /// As this replica last wrote it.
    held: Option<Lease>,
    /// After that, a refusal may be an API server that has only just started.
    has_read: bool,
}

/// The Lease as it was last seen, and when it may be taken if it stays so.
struct SeenLease {
    lease: Option<Lease>,
    free_at: Instant,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn version(lease: &Option<Lease>) -> Option<&String> {
    lease.as_ref()?.metadata.resource_version.as_ref()
}

/// For how long from now its holder may still be writing.
fn claim(lease: &Lease, identity: &str, default: Duration) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
    match holder(lease) {
        Some(holder) if holder != identity => seconds.map_or(default, Duration::from_secs),
        _ => Duration::ZERO,
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(timeout(limit, call).await.map_err(|_| Failure::no_answer())??)
}

impl Election {
    /// `duration` is how long a Lease holds without a renewal.
    pub fn new(client: kube::Client, name: String, identity: String, duration: Duration) -> Self {
        Self { leases: Api::default_namespaced(client), name, identity, duration, held: None, has_read: false }
    }

    /// The last third is left for a write that is on its way to arrive.
    fn writing_time(&self) -> Duration {
        self.duration * 2 / 3
    }

    fn renewal_gap(&self) -> Duration {
        self.duration / 5
    }

    /// Waits until this replica leads, and calls `stand_by` while another does.
    pub(super) async fn win(&mut self, stand_by: impl Fn()) -> Result<Fence, Error> {
        let mut changes = crate::watch::one(self.leases.clone(), &self.name);
        let mut seen = self.look(None).await?;
        loop {
            if seen.free_at > Instant::now() {
                stand_by();
            }
            tokio::select! {
                // A thawed replica has old news waiting, which must not keep it from a free Lease.
                biased;
                () = sleep_until(seen.free_at) => {}
                Some(change) = changes.next() => {
                    match change {
                        Ok(lease) => seen = self.seen_lease(lease, Some(seen)),
                        Err(error) => tracing::warn!(lease = self.name, %error, "cannot watch the Lease"),
                    }
                    continue;
                }
            }
            let (fence, began) = (Fence::default(), Moment::now());
            match self.write(seen.lease.clone(), self.writing_time().min(CALL_TIME)).await {
                Ok(()) => {
                    fence.open_for(self.writing_time(), began);
                    tracing::info!(lease = self.name, identity = self.identity, "leading");
                    return Ok(fence);
                }
                // Another replica took it, or made it, first.
                Err(failure) if failure == Failure::Stale || failure.has_code(409) => {}
                Err(failure) => {
                    tracing::warn!(lease = self.name, %failure, "cannot take the Lease");
                    sleep(ELECTION_RETRY).await;
                }
            }
            seen = self.look(Some(seen)).await?;
        }
    }

    /// Asks the API server itself, since a watch can be behind.
    async fn look(&mut self, before: Option<SeenLease>) -> Result<SeenLease, Error> {
        loop {
            match within(CALL_TIME, self.leases.get_opt(&self.name)).await {
                Ok(lease) => {
                    self.has_read = true;
                    return Ok(self.seen_lease(lease, before));
                }
                Err(failure) if !self.has_read && (failure.has_code(401) || failure.has_code(403)) => {
                    return Err(Error::MayNotReadLease(self.name.clone(), failure));
                }
                Err(failure) => tracing::warn!(lease = self.name, %failure, "cannot read the Lease"),
            }
            sleep(ELECTION_RETRY).await;
        }
    }

    fn seen_lease(&self, lease: Option<Lease>, before: Option<SeenLease>) -> SeenLease {
        let was = before.as_ref().and_then(|before| before.lease.as_ref());
        if let Some(next) = lease.as_ref().and_then(holder).filter(|&next| Some(next) != was.and_then(holder)) {
            tracing::info!(lease = self.name, holder = next, "the Lease is held");
        }
        let free_at = match before {
            Some(ref before) if version(&before.lease) == version(&lease) => before.free_at,
            // The holder of a Lease that was deleted has yet to hear of it.
            _ => {
                let last = lease.as_ref().or(was);
                Instant::now() + last.map_or(Duration::ZERO, |last| claim(last, &self.identity, self.duration))
            }
        };
        SeenLease { lease, free_at }
    }

    /// Renews the Lease and so keeps the fence open. It returns only to say why it no longer can.
    pub(super) async fn keep(&mut self, fence: &Fence) -> String {
        let (mut gap, mut why) = (self.renewal_gap(), "this process was stopped or starved".to_owned());
        loop {
            sleep(gap.min(fence.time_left())).await;
            // One request that hangs must leave time for another.
            let (began, limit) = (Moment::now(), fence.time_left().min(self.duration / 3));
            if limit.is_zero() {
                return format!("it was not renewed in time: {why}");
            }
            gap = RENEWAL_RETRY;
            match self.write(self.held.clone(), limit).await {
                Ok(()) => {
                    fence.open_for(self.writing_time(), began);
                    gap = self.renewal_gap();
                }
                // A renewal that had no answer may have been made.
                Err(failure) if failure == Failure::Stale || failure.has_code(404) => {
                    match within(limit, self.leases.get_opt(&self.name)).await {
                        Ok(Some(lease)) if holder(&lease) == Some(&self.identity) => self.held = Some(lease),
                        Ok(_) => return "it was taken or deleted".into(),
                        Err(failure) => why = failure.to_string(),
                    }
                }
                Err(failure) => why = failure.to_string(),
            }
        }
    }

    async fn write(&mut self, before: Option<Lease>, limit: Duration) -> Result<(), Failure> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = before.clone().unwrap_or(Lease { metadata, spec: None });
        let (is_ours, now) = (holder(&lease) == Some(&self.identity), MicroTime(jiff::Timestamp::now()));
        let was = lease.spec.take().unwrap_or_default();
        let changes_hands = i32::from(!is_ours && before.is_some());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: self.duration.as_millis().div_ceil(1000).try_into().ok(),
            acquire_time: if is_ours { was.acquire_time } else { Some(now.clone()) },
            renew_time: Some(now),
            lease_transitions: Some(was.lease_transitions.unwrap_or(0).saturating_add(changes_hands)),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        self.held = Some(match before {
            Some(_) => within(limit, self.leases.replace(&self.name, &params, &lease)).await?,
            None => within(limit, self.leases.create(&params, &lease)).await?,
        });
        Ok(())
    }

    /// Lets the next replica lead at once. Call it only when nothing more will be written.
    pub(super) async fn release(&self) {
        let give_up = async {
            while let Some(mut lease) = self.leases.get_opt(&self.name).await? {
                if holder(&lease) != Some(&self.identity) {
                    break;
                }
                lease.spec.get_or_insert_default().holder_identity = None;
                match self.leases.replace(&self.name, &PostParams::default(), &lease).await {
                    Err(kube::Error::Api(status)) if status.is_conflict() => {}
                    released => return released.map(drop),
                }
            }
            Ok(())
        };
        if let Err(failure) = within(RELEASE_TIME, give_up).await {
            tracing::warn!(lease = self.name, %failure, "cannot release the Lease, so it will run out");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_another_replicas_claim_is_waited_out_and_at_its_own_length() {
        let cases = [
            (json!({"holderIdentity": "other", "leaseDurationSeconds": 40}), 40),
            (json!({"holderIdentity": "other", "leaseDurationSeconds": -1}), 15),
            (json!({"holderIdentity": "other"}), 15),
            (json!({"holderIdentity": "me", "leaseDurationSeconds": 40}), 0),
            (json!({"holderIdentity": "", "leaseDurationSeconds": 40}), 0),
            (json!(null), 0),
        ];
        for (spec, seconds) in cases {
            let lease = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            assert_eq!(claim(&lease, "me", Duration::from_secs(15)).as_secs(), seconds, "{spec}");
        }
    }
}
