//! Carries out a step's writes, each on the condition that its object is as it was observed.

mod companions;
pub mod lookups;
pub mod preflight;
mod revisions;

use kube::api::Patch;
use serde_json::{Value, json};

use super::caches::{Cached, Canary, Run};
use super::client::{DEPLOYMENT, Failure, Key};
use super::context::Context;
use super::observe::Snapshot;
use crate::api::CanaryStatus;
use crate::base::{names, version};
use crate::rollout::{Owner, Write};
use crate::workload::archive::Archived;
use crate::workload::autoscaler::Autoscaler;
use crate::workload::deployment::Deployment;
use crate::workload::disruption::Disruption;
use crate::workload::{metadata, revision, template};

pub struct Writer<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
    pub snapshot: &'a Snapshot,
}

pub(super) fn json_patch_of(edits: Value) -> Result<Patch<Value>, Failure> {
    serde_json::from_value(edits).map(Patch::Json).map_err(|error| Failure::Unknown(error.to_string()))
}

impl Writer<'_> {
    /// Gives the Canary's new version.
    pub async fn status(&self, status: &CanaryStatus) -> Result<String, Failure> {
        let stored =
            self.context.cluster.replace_status(Canary::KIND, self.key, &self.snapshot.version, json!(status)).await?;
        self.context.remember::<Canary>(&stored);
        Ok(stored["metadata"]["resourceVersion"].as_str().unwrap_or_default().into())
    }

    /// `version` is the Canary's, at which `status` is stored.
    pub async fn apply(&self, write: &Write, status: &CanaryStatus, version: &str) -> Result<(), Failure> {
        match write {
            Write::AddFinalizer | Write::RemoveFinalizer => {
                self.set_finalizer(*write == Write::AddFinalizer, version).await
            }
            // The actor makes these, with what it has read for them.
            Write::Preflight | Write::Sides(_) | Write::Split(_) => Ok(()),
            Write::PauseTarget(paused) => {
                self.merge(Owner::Target, json!({"spec": {"paused": paused.then_some(true)}})).await
            }
            Write::RestoreTarget { revision, hash, replicas } => self.restore_target(*revision, hash, *replicas).await,
            Write::Create { revision, hash, tried_against } => {
                self.create(*revision, hash, *tried_against, status.budget).await
            }
            Write::SetProof { revision, tried_against } => {
                self.merge(Owner::Revision(*revision), revision::proof(*tried_against)).await
            }
            Write::Scale { owner, replicas } => self.update(*owner, json!({"replicas": replicas}), status.budget).await,
            Write::Restart { revision, stamp } => {
                let spec = json!({"template": {"metadata": {"annotations": {template::RESTART_STAMP: stamp}}}});
                self.update(Owner::Revision(*revision), spec, status.budget).await
            }
            Write::Reown { revision } => {
                let owner = revision::owned_by(&self.live_target().await?);
                self.merge(Owner::Revision(*revision), json!({"metadata": {"ownerReferences": [owner]}})).await
            }
            Write::RestoreRevision { revision, hash } => self.restore_revision(*revision, hash).await,
            Write::CopyMetadata { revision } => {
                let live = self
                    .context
                    .cluster
                    .get(DEPLOYMENT, &self.workload(Owner::Revision(*revision)))
                    .await?
                    .ok_or(Failure::Stale)?;
                self.merge(Owner::Revision(*revision), metadata::patch(&self.live_target().await?, &live)).await
            }
            Write::Delete { revision } => {
                self.delete::<Deployment>(
                    &self.workload(Owner::Revision(*revision)),
                    self.version(Owner::Revision(*revision))?,
                )
                .await
            }
            Write::Forget { revision } => {
                self.forget::<Archived>(&self.workload(Owner::Revision(*revision))).await?;
                // A deleted Canary takes its runs with it.
                if self.snapshot.seen.deleting {
                    Ok(())
                } else {
                    self.forget::<Run>(&self.key.sibling(&names::run(&self.key.name, *revision))).await
                }
            }
            Write::ReownTemplate { revision } => self.reown_template(*revision).await,
            Write::DeleteTemplate { revision } => {
                self.forget::<Archived>(&self.workload(Owner::Revision(*revision))).await
            }
            Write::Autoscale { revision, range } => self.autoscale(*revision, *range).await,
            Write::StopAutoscaling { revision } => {
                self.forget::<Autoscaler>(&self.workload(Owner::Revision(*revision))).await
            }
            Write::Decoy(wanted) => self.set_decoy(*wanted).await,
            Write::Park(wanted) => self.park(*wanted).await,
            Write::Protect { revision, like, is_whole, digest } => {
                self.protect(*revision, like, *is_whole, digest).await
            }
            Write::StopProtecting { revision } => {
                self.forget::<Disruption>(&self.workload(Owner::Revision(*revision))).await
            }
        }
    }

    /// Helm reports a conflict on any field of the user's Deployment that haldane owns.
    pub async fn disown_target(&self) -> Result<(), Failure> {
        let key = self.workload(Owner::Target);
        let index = self.context.caches.lock().deployments.get(&key).and_then(|target| target.our_fields);
        let Some(entry) = index.map(|index| format!("/metadata/managedFields/{index}")) else { return Ok(()) };
        let edits = json!([{"op": "test", "path": format!("{entry}/manager"), "value": names::MANAGER}, {"op": "remove", "path": entry}]);
        match self.edit::<Deployment>(&key, edits).await {
            Err(failure) if failure.has_code(422) => Err(Failure::Stale),
            result => result,
        }
    }

    pub fn workload(&self, owner: Owner) -> Key {
        self.key.sibling(&self.snapshot.seen.workload(owner))
    }

    pub(super) fn version(&self, owner: Owner) -> Result<&str, Failure> {
        self.snapshot.versions.get(&owner).map(String::as_str).ok_or(Failure::Stale)
    }

    async fn set_finalizer(&self, wanted: bool, version: &str) -> Result<(), Failure> {
        let others =
            self.snapshot.finalizers.iter().map(String::as_str).filter(|&finalizer| finalizer != names::FINALIZER);
        let finalizers: Vec<&str> = others.chain(wanted.then_some(names::FINALIZER)).collect();
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}}));
        let stored = self.context.cluster.patch(Canary::KIND, self.key, &patch).await?;
        if finalizers.is_empty() {
            // The reply to the write that lets it go shows it as it was before.
            self.context.caches.lock().remove::<Canary>(self.key).into_iter().for_each(|key| self.context.wake(&key));
        } else {
            self.context.remember::<Canary>(&stored);
        }
        Ok(())
    }

    async fn update(&self, owner: Owner, spec: Value, budget: u32) -> Result<(), Failure> {
        let mut patch = match &self.snapshot.target {
            Some(target) if owner != Owner::Target => revision::settings(target, budget),
            _ => json!({}),
        };
        for (field, value) in spec.as_object().into_iter().flatten() {
            patch["spec"][field] = value.clone();
        }
        self.merge(owner, patch).await
    }

    async fn merge(&self, owner: Owner, mut patch: Value) -> Result<(), Failure> {
        patch["metadata"]["resourceVersion"] = self.version(owner)?.into();
        let stored = self.patch_deployment(owner, &Patch::Merge(patch)).await?;
        let target = self.snapshot.target.as_ref().filter(|_| owner == Owner::Target).map(|target| &target.hash);
        match target.or(self.snapshot.seen.revision(owner.stored()).map(|before| &before.hash)) {
            Some(before) => self.note_admission(owner, &stored, before).await,
            None => Ok(()),
        }
    }

    /// A template that differs in the reply to our own write was changed by admission, which is no edit by hand.
    pub(super) async fn note_admission(&self, owner: Owner, stored: &Value, sent: &str) -> Result<(), Failure> {
        let sent = version::template(sent);
        if version::template(&Deployment::read(stored).hash) == sent {
            return Ok(());
        }
        let pair = format!("{}={sent}", template::hash(template::of(stored)));
        let patch = json!({"metadata": {"annotations": {names::ADMITTED_ANNOTATION: pair}}});
        self.patch_deployment(owner, &Patch::Merge(patch)).await.map(drop)
    }

    /// One that the API server no longer has leaves the cache, since a watch that was down may have missed that.
    pub(super) async fn patch_deployment(&self, owner: Owner, patch: &Patch<Value>) -> Result<Value, Failure> {
        let (key, version) = (self.workload(owner), self.version(owner).ok());
        let reply = self.context.cluster.patch(DEPLOYMENT, &key, patch).await;
        match &reply {
            Ok(stored) => self.context.remember::<Deployment>(stored),
            Err(failure) if failure.has_code(404) => {
                let mut caches = self.context.caches.lock();
                if caches.deployments.entry(&key).is_some_and(|held| Some(held.version.as_str()) == version) {
                    caches.remove::<Deployment>(&key);
                }
            }
            Err(_) => {}
        }
        reply
    }

    pub(super) async fn edit<T: Cached>(&self, key: &Key, edits: Value) -> Result<(), Failure> {
        self.context.remember::<T>(&self.context.cluster.patch(T::KIND, key, &json_patch_of(edits)?).await?);
        Ok(())
    }

    pub(super) async fn live_target(&self) -> Result<Value, Failure> {
        self.context.cluster.get(DEPLOYMENT, &self.workload(Owner::Target)).await?.ok_or(Failure::Stale)
    }

    pub(super) async fn forget<T: Cached>(&self, key: &Key) -> Result<(), Failure> {
        let version = T::store(&mut self.context.caches.lock()).entry(key).map(|entry| entry.version.clone());
        match version {
            Some(version) => self.delete::<T>(key, &version).await,
            None => Ok(()),
        }
    }

    async fn delete<T: Cached>(&self, key: &Key, version: &str) -> Result<(), Failure> {
        self.context.cluster.delete(T::KIND, key, version).await?;
        self.context.caches.lock().remove::<T>(key);
        Ok(())
    }
}
