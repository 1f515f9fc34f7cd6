//! Carries out a step's writes, each on the condition that its object is as it was observed.

mod checks;
mod deployments;
mod history;
mod in_place;
mod knative;
pub mod lookups;
mod numbered;
pub mod preflight;
mod stateful_set;
mod target;

use kube::api::Patch;
use serde_json::{Value, json};

use super::caches::{Cached, Canary};
use super::client::{Failure, Key};
use super::context::Context;
use super::observe::Snapshot;
use haldane_api::{CanaryStatus, Mode};
use haldane_base::names;
use haldane_core::rollout::storing::Unstored;
use haldane_core::rollout::{Owner, Write};

use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::revision;

/// Makes one Canary's writes, against the snapshot that its step decided on.
pub struct Writer<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
    pub snapshot: &'a Snapshot,
}

/// A list of operations as a JSON patch.
pub(super) fn json_patch_of(edits: Value) -> Result<Patch<Value>, Failure> {
    serde_json::from_value(edits).map(Patch::Json).map_err(|error| Failure::Unknown(error.to_string()))
}

/// Tries once to store the batch that was waiting as the term ends. If that fails, the next leader finds it again.
pub async fn last_batch(context: &Context, key: &Key, unstored: Unstored) {
    let cached =
        context.caches.lock().canaries.entry(key).map(|entry| (entry.version.clone(), entry.value.status.clone()));
    if let Some((version, status)) = cached.filter(|(_, status)| status.batch == unstored.stored_batch) {
        let status = CanaryStatus { batch: unstored.batch, ..status };
        _ = context.cluster.replace_status(Canary::KIND, key, &version, json!(status)).await;
    }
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
            // The task makes these, with what it has read for them.
            Write::Preflight | Write::Sides(_) | Write::Split(_) => Ok(()),
            Write::Scale { owner, replicas } if let Some(name) = self.replica_set_of(*owner) => {
                self.resize(name, *replicas).await
            }
            Write::Scale { owner, replicas } => self.update(*owner, json!({"replicas": replicas}), status.budget).await,
            Write::InPlace(write) => self.apply_in_place(write).await,
            Write::StatefulSet(write) => Box::pin(self.apply_stateful_set(write)).await,
            Write::Knative(write) => self.apply_knative(write).await,
            Write::Check(write) => Box::pin(self.apply_check(write, status)).await,
            Write::History(write) => self.apply_history(write).await,
            Write::Numbered(write) => self.apply_numbered(write, status).await,
        }
    }

    /// Reads a workload into the cache, after a write to it that got no answer.
    pub async fn read_back(&self, owner: Owner) -> Result<(), Failure> {
        if !self.snapshot.seen.kind().is_deployment() {
            let live = self.context.cluster.get(self.target_kind(), &self.workload(Owner::Target)).await?;
            live.inspect(|live| self.remember_target(live));
            return Ok(());
        }
        let is_in_place = self.snapshot.seen.mode_in_force() == Mode::InPlace;
        let owner = if is_in_place && !self.snapshot.versions.contains_key(&owner) { Owner::Target } else { owner };
        let Some(live) = self.context.cluster.get(Deployment::KIND, &self.workload(owner)).await? else {
            return Ok(());
        };
        self.context.remember::<Deployment>(&live);
        if is_in_place && owner == Owner::Target {
            self.list_replica_sets(&live).await?;
        }
        Ok(())
    }

    /// Helm reports a conflict on any field of the user's workload that haldane owns.
    pub async fn disown_target(&self) -> Result<(), Failure> {
        let key = self.workload(Owner::Target);
        let index = self
            .context
            .caches
            .lock()
            .target(self.snapshot.seen.kind(), &key)
            .and_then(|(target, _)| target.our_fields);
        let Some(entry) = index.map(|index| format!("/metadata/managedFields/{index}")) else { return Ok(()) };
        let edits = json!([{"op": "test", "path": format!("{entry}/manager"), "value": names::MANAGER}, {"op": "remove", "path": entry}]);
        match self.patch_target(&json_patch_of(edits)?).await {
            Err(failure) if failure.has_code(422) => Err(Failure::Stale),
            result => result,
        }
    }

    /// The key of a revision or of the target.
    pub fn workload(&self, owner: impl Into<Owner> + Copy) -> Key {
        self.key.sibling(&self.snapshot.seen.workload(owner))
    }

    /// The `resourceVersion` that a workload was observed at.
    pub(super) fn version(&self, owner: impl Into<Owner> + Copy) -> Result<&str, Failure> {
        self.snapshot.versions.get(&owner.into()).map(String::as_str).ok_or(Failure::Stale)
    }

    /// As much of a cached workload as an owner reference needs.
    fn stub(&self, owner: impl Into<Owner> + Copy) -> Result<Value, Failure> {
        let (kind, key) = (self.snapshot.seen.kind(), self.workload(owner));
        let uid =
            self.context.caches.lock().target(kind, &key).map(|(live, _)| live.uid.clone()).ok_or(Failure::Stale)?;
        Ok(revision::stub_of(kind, &key.name, &uid))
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

    /// Makes an object, and takes it into its cache.
    async fn make<T: Cached>(&self, manifest: &Value) -> Result<Value, Failure> {
        let made = self.context.cluster.create(T::KIND, &self.key.namespace, manifest).await;
        made.inspect(|made| self.context.remember::<T>(made))
    }

    /// Sends a JSON patch, and takes the reply into the cache.
    pub(super) async fn edit<T: Cached>(&self, key: &Key, edits: Value) -> Result<(), Failure> {
        self.patch::<T>(key, &json_patch_of(edits)?).await.map(drop)
    }

    /// Patches an object, and caches and returns what the API server stored.
    async fn patch<T: Cached>(&self, key: &Key, patch: &Patch<Value>) -> Result<Value, Failure> {
        self.context.cluster.patch(T::KIND, key, patch).await.inspect(|stored| self.context.remember::<T>(stored))
    }

    /// Deletes an object if its cache has it.
    pub(super) async fn forget<T: Cached>(&self, key: &Key) -> Result<(), Failure> {
        let version = T::STORE(&mut self.context.caches.lock()).entry(key).map(|entry| entry.version.clone());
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
