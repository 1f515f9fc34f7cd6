//! Carries out the numbered driver's writes.

mod companions;
mod revisions;

use kube::api::Patch;
use serde_json::{Value, json};

use super::Writer;

use crate::controller::client::{DEPLOYMENT, Failure};
use haldane_api::CanaryStatus;

use haldane_core::rollout::Owner;
use haldane_core::rollout::numbered::Write;

use haldane_core::workload::autoscaler::Autoscaler;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::disruption::Disruption;
use haldane_core::workload::{metadata, revision, template};

impl Writer<'_> {
    /// Makes one write, after `status` has been stored.
    pub(super) async fn apply_numbered(&self, write: &Write, status: &CanaryStatus) -> Result<(), Failure> {
        match write {
            Write::PauseTarget(paused) => {
                self.merge(Owner::Target, json!({"spec": {"paused": paused.then_some(true)}})).await
            }
            Write::RestoreTarget { revision, hash, replicas } => self.restore_target(*revision, hash, *replicas).await,
            Write::Create { revision, hash, tried_against } => {
                self.create(*revision, hash, *tried_against, status.budget).await
            }
            Write::SetProof { revision, tried_against } => self.merge(*revision, revision::proof(*tried_against)).await,
            Write::Restart { revision, stamp } => {
                let spec = json!({"template": {"metadata": {"annotations": {template::RESTART_STAMP: stamp}}}});
                self.update(*revision, spec, status.budget).await
            }
            Write::Reown(revision) => {
                let owner = revision::owned_by(&self.live_target().await?);
                self.merge(*revision, json!({"metadata": {"ownerReferences": [owner]}})).await
            }
            Write::RestoreRevision { revision, hash } => self.restore_revision(*revision, hash).await,
            Write::CopyMetadata(revision) => {
                let live = self.context.cluster.require(DEPLOYMENT, &self.workload(*revision)).await?;
                self.merge(*revision, metadata::patch(&self.live_target().await?, &live)).await
            }
            Write::Delete(revision) => {
                self.delete::<Deployment>(&self.workload(*revision), self.version(*revision)?).await
            }
            Write::Autoscale { revision, range } => self.autoscale(*revision, *range).await,
            Write::StopAutoscaling(revision) => self.forget::<Autoscaler>(&self.workload(*revision)).await,
            Write::Decoy(wanted) => self.set_decoy(*wanted).await,
            Write::Park(wanted) => self.park(*wanted).await,
            Write::Protect { revision, like, is_whole, digest } => {
                self.protect(*revision, like, *is_whole, digest).await
            }
            Write::StopProtecting(revision) => self.forget::<Disruption>(&self.workload(*revision)).await,
        }
    }

    /// Changes these fields of a Deployment's spec, and gives a revision the target's settings with them.
    pub(super) async fn update(&self, owner: impl Into<Owner> + Copy, spec: Value, budget: u32) -> Result<(), Failure> {
        let mut patch = match &self.snapshot.target {
            Some(target) if owner.into() != Owner::Target => revision::settings(target, budget),
            _ => json!({}),
        };
        for (field, value) in spec.as_object().into_iter().flatten() {
            patch["spec"][field] = value.clone();
        }
        self.merge(owner, patch).await
    }

    async fn merge(&self, owner: impl Into<Owner> + Copy, mut patch: Value) -> Result<(), Failure> {
        patch["metadata"]["resourceVersion"] = self.version(owner)?.into();
        let stored = self.patch_deployment(owner, &Patch::Merge(patch)).await?;
        let target = self.snapshot.target.as_ref().filter(|_| owner.into() == Owner::Target).map(|target| &target.hash);
        match target.or(self.snapshot.seen.live(owner.into()).map(|before| &before.hash)) {
            Some(before) => self.note_admission(owner, &stored, before).await,
            None => Ok(()),
        }
    }
}
