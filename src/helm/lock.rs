//! A Lease for each release, which keeps two runs apart and holds what the next run must know of this one.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Api, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::history::Baseline;
use super::{Stop, call};

const RECORD: &str = "haldane.dev/run";
const APPROVED_BY: &str = "haldane.dev/approved-by";
const PROMOTION_LABEL: &str = "haldane.dev/promotion";
/// A Lease that stays unchanged for this long is a killed run's. No two clocks are compared.
const DURATION: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(1);

/// What the last run on a release did, kept in its Lease. It is stored in clusters, so add fields and never rename one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub stage: RunStage,
    pub baseline: Baseline,
    /// The digest of the chart and its values.
    pub digest: String,
    /// The digest of the chart, its values, and how the canary was made from them.
    pub canary_digest: String,
    pub keeps_failed_install: bool,
    /// The label that the promotion gives its revision, until that revision is known to be the promotion's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
}

/// How far the last run on a release got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RunStage {
    #[default]
    Idle,
    Canary,
    AwaitingApproval,
    /// The canary did not pass.
    Rejected,
    Promoting,
    Promoted,
    RolledBack,
}

/// A release's Lease, while this run holds it.
pub struct Lock {
    leases: Api<Lease>,
    name: String,
    identity: String,
    record: RefCell<Record>,
    approver: RefCell<Option<String>>,
    renewed: Cell<Instant>,
}

fn lease_name(release: &str) -> String {
    format!("haldane-helm-{release}")
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn record_of(lease: &Lease) -> Result<Record, Stop> {
    let (Some(text), name) = (lease.annotations().get(RECORD), lease.name_any()) else { return Ok(Record::default()) };
    let unreadable = format!("the Lease {name} is a later haldane's, or was edited: upgrade, or delete it");
    serde_json::from_str(text).map_err(|_| Stop::Refused(unreadable))
}

fn annotation(name: &str) -> String {
    format!("/metadata/annotations/{}", name.replace('/', "~1"))
}

async fn patch(leases: &Api<Lease>, name: &str, operations: Value) -> kube::Result<Lease> {
    let patch = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
    leases.patch(name, &PatchParams::default(), &Patch::Json::<()>(patch)).await
}

fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

impl Lock {
    /// Takes the release's Lease. Calls `on_wait` if it must first see whether another run is alive.
    pub async fn take(client: Client, release: &str, on_wait: impl FnOnce(Duration)) -> Result<Self, Stop> {
        let (leases, name) = (Api::<Lease>::default_namespaced(client), lease_name(release));
        let busy = |holder: &str| {
            Stop::Undecided(format!("another run ({holder}) is at work on {release}: wait for it, and run this again"))
        };
        let look = || call("read the release's Lease", leases.get_opt(&name));
        let mut found = look().await?;
        if let Some(first) = found.clone().filter(|lease| holder(lease).is_some()) {
            on_wait(DURATION);
            let free_at = Instant::now() + DURATION;
            while let Some(lease) = found.as_ref().filter(|lease| holder(lease).is_some() && Instant::now() < free_at) {
                if lease.spec != first.spec {
                    return Err(busy(holder(lease).unwrap_or_default()));
                }
                sleep(RENEWAL / 2).await;
                found = look().await?;
            }
        }
        let record = found.as_ref().map(record_of).transpose()?.unwrap_or_default();
        let host = std::env::var("HOSTNAME").unwrap_or("haldane".into());
        let identity = format!("{host}-{:08x}", RandomState::new().hash_one(()) as u32);
        let metadata = json!({
            "name": name, "resourceVersion": found.as_ref().and_then(Lease::resource_version),
            "annotations": {RECORD: json!(record).to_string()},
        });
        let spec = json!({"holderIdentity": identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now()});
        let lease = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).map_err(Stop::could_not_run)?;
        let (renewed, params) = (Cell::new(Instant::now()), PostParams::default());
        let write = async {
            let written = match found {
                Some(_) => leases.replace(&name, &params, &lease).await,
                None => leases.create(&params, &lease).await,
            };
            match written {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                written => written.map(|_| true),
            }
        };
        if !call("take the release's Lease", write).await? {
            return Err(busy("which has just begun"));
        }
        Ok(Self { leases, name, identity, record: record.into(), approver: RefCell::default(), renewed })
    }

    async fn write(&self, operation: Value) -> kube::Result<Lease> {
        let is_ours = json!({"op": "test", "path": "/spec/holderIdentity", "value": self.identity});
        patch(&self.leases, &self.name, json!([is_ours, operation])).await
    }

    /// The label for this run's promotion, which no other run has.
    pub fn mark(&self) -> String {
        format!("{PROMOTION_LABEL}={}", haldane_base::names::digest(self.identity.as_bytes()))
    }

    /// The record as it was last stored.
    pub fn record(&self) -> Record {
        self.record.borrow().clone()
    }

    /// Writes the record to the Lease. Call it before the act that it records.
    pub async fn store(&self, record: Record) -> Result<(), Stop> {
        let operation = json!({"op": "add", "path": annotation(RECORD), "value": json!(record).to_string()});
        call("write the release's Lease", self.write(operation)).await?;
        self.record.replace(record);
        Ok(())
    }

    /// Stores the record with this stage.
    pub async fn enter(&self, stage: RunStage) -> Result<(), Stop> {
        self.store(Record { stage, ..self.record() }).await
    }

    /// Renews the Lease, and returns only once another run may have taken it.
    pub async fn keep(&self) -> Stop {
        // The last third is left for helm to be stopped in.
        while let Some(left) = (DURATION * 2 / 3).checked_sub(self.renewed.get().elapsed()) {
            let (began, renewal) = (Instant::now(), json!({"op": "add", "path": "/spec/renewTime", "value": now()}));
            if let Ok(Ok(lease)) = timeout(left.min(DURATION / 3), self.write(renewal)).await {
                self.renewed.set(began);
                self.approver.replace(lease.annotations().get(APPROVED_BY).cloned());
            }
            sleep(RENEWAL).await;
        }
        Stop::CouldNotRun(format!(
            "the Lease {} could not be renewed, so this run has stopped: the next one cleans up",
            self.name
        ))
    }

    /// Waits until a renewal finds an approval on the Lease, and gives who approved.
    pub async fn approval(&self) -> String {
        loop {
            if let Some(approver) = self.approver.take() {
                return approver;
            }
            sleep(RENEWAL / 4).await;
        }
    }

    /// Gives the Lease up. If this fails, the next run only has to wait.
    pub async fn release(self) {
        let _ = timeout(DURATION / 3, self.write(json!({"op": "remove", "path": "/spec/holderIdentity"}))).await;
    }
}

/// Approves the run that waits, and no later one: each run starts by clearing it.
pub async fn approve(client: Client, release: &str, by: &str) -> Result<(), Stop> {
    let (leases, name) = (Api::<Lease>::default_namespaced(client), lease_name(release));
    let found = call("read the release's Lease", leases.get_opt(&name)).await?;
    let is_waiting = |lease: &Lease| record_of(lease).is_ok_and(|record| record.stage == RunStage::AwaitingApproval);
    let Some(holder) = found.as_ref().filter(|lease| is_waiting(lease)).and_then(holder) else {
        return Err(Stop::Refused(format!("no run of {release} waits for an approval: check the name and -n")));
    };
    let operations = json!([
        {"op": "test", "path": "/spec/holderIdentity", "value": holder},
        {"op": "add", "path": annotation(APPROVED_BY), "value": by},
    ]);
    call("approve", patch(&leases, &name, operations)).await.map(drop)
}

#[test]
fn a_stored_record_reads_back_whole() {
    let stored = json!({"stage": "Promoting", "baseline": {"deployed": 3, "last": 4}, "digest": "a", "canaryDigest": "b", "keepsFailedInstall": true});
    assert_eq!(json!(serde_json::from_value::<Record>(stored.clone()).unwrap()), stored);
}
