//! Carries out a step's writes, each on the condition that its object is as it was observed.

use kube::api::Patch;
use serde_json::{Value, json};

use super::Context;
use super::cache::{Cached, Canary, Run};
use super::cluster::{CONTROLLER_REVISION, DEPLOYMENT, Failure, REPLICA_SET};
use super::observe::Snapshot;
use super::store::Key;
use super::summary::Summary;
use crate::api::{CanaryStatus, names};
use crate::rollout::{OWN, Write};
use crate::workload::archive::{self, Archived};
use crate::workload::deployment::Deployment;
use crate::workload::{revision, template};

pub struct Writer<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
    pub snapshot: &'a Snapshot,
}

impl Context {
    /// Takes the reply to a write into the cache, ahead of its watch event.
    pub fn remember<T: Cached>(&self, object: &Value) {
        self.caches.lock().put(Summary::<T>::of(object), 0);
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
            Write::Preflight => Ok(()),
            Write::PauseTarget(paused) => self.merge(OWN, json!({"spec": {"paused": paused.then_some(true)}})).await,
            Write::RestoreTarget { revision, hash, replicas } => self.restore_target(*revision, hash, *replicas).await,
            Write::Create { revision, hash } => self.create(*revision, hash, status.budget).await,
            Write::Scale { revision, replicas } => {
                self.update(*revision, json!({"replicas": replicas}), status.budget).await
            }
            Write::Restart { revision, stamp } => {
                let spec = json!({"template": {"metadata": {"annotations": {template::RESTART_STAMP: stamp}}}});
                self.update(*revision, spec, status.budget).await
            }
            Write::Reown { revision } => {
                let owner = revision::owned_by(&self.live_target().await?);
                self.merge(*revision, json!({"metadata": {"ownerReferences": [owner]}})).await
            }
            Write::Delete { revision } => {
                self.delete::<Deployment>(&self.workload(*revision), self.version(*revision)?).await
            }
            Write::Forget { revision } => {
                self.forget::<Archived>(&self.workload(*revision)).await?;
                // A deleted Canary takes its runs with it.
                if self.snapshot.seen.deleting {
                    Ok(())
                } else {
                    self.forget::<Run>(&self.key.sibling(&names::run(&self.key.name, *revision))).await
                }
            }
        }
    }

    /// Helm reports a conflict on any field of the user's Deployment that haldane owns.
    pub async fn disown_target(&self) -> Result<(), Failure> {
        let key = self.workload(OWN);
        let Some(index) = self.context.caches.lock().deployments.get(&key).and_then(|target| target.our_fields) else {
            return Ok(());
        };
        let entry = format!("/metadata/managedFields/{index}");
        let edits = json!([{"op": "test", "path": format!("{entry}/manager"), "value": names::MANAGER}, {"op": "remove", "path": entry}]);
        match self.edit(&key, edits).await {
            Err(failure) if failure.has_code(422) => Err(Failure::Stale),
            result => result,
        }
    }

    pub fn workload(&self, revision: u32) -> Key {
        self.key.sibling(&self.snapshot.seen.workload(revision))
    }

    fn version(&self, revision: u32) -> Result<&str, Failure> {
        self.snapshot.versions.get(&revision).map(String::as_str).ok_or(Failure::Stale)
    }

    async fn set_finalizer(&self, wanted: bool, version: &str) -> Result<(), Failure> {
        let others =
            self.snapshot.finalizers.iter().map(String::as_str).filter(|&finalizer| finalizer != names::FINALIZER);
        let finalizers: Vec<&str> = others.chain(wanted.then_some(names::FINALIZER)).collect();
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}}));
        let stored = self.context.cluster.patch(Canary::KIND, self.key, &patch).await?;
        if finalizers.is_empty() {
            // The reply to the write that lets it go shows it as it was before.
            self.context.caches.lock().remove::<Canary>(self.key).into_iter().for_each(|key| self.context.ring(&key));
        } else {
            self.context.remember::<Canary>(&stored);
        }
        Ok(())
    }

    async fn update(&self, revision: u32, spec: Value, budget: u32) -> Result<(), Failure> {
        let mut patch = match &self.snapshot.target {
            Some(target) if revision != OWN => revision::settings(target, budget),
            _ => json!({}),
        };
        for (field, value) in spec.as_object().into_iter().flatten() {
            patch["spec"][field] = value.clone();
        }
        self.merge(revision, patch).await
    }

    async fn merge(&self, revision: u32, mut patch: Value) -> Result<(), Failure> {
        patch["metadata"]["resourceVersion"] = self.version(revision)?.into();
        let stored = self.context.cluster.patch(DEPLOYMENT, &self.workload(revision), &Patch::Merge(patch)).await?;
        self.context.remember::<Deployment>(&stored);
        Ok(())
    }

    async fn edit(&self, key: &Key, edits: Value) -> Result<(), Failure> {
        let edits = serde_json::from_value(edits).map_err(|error| Failure::Unknown(error.to_string()))?;
        self.context.remember::<Deployment>(&self.context.cluster.patch(DEPLOYMENT, key, &Patch::Json(edits)).await?);
        Ok(())
    }

    async fn restore_target(&self, revision: u32, hash: &str, replicas: u32) -> Result<(), Failure> {
        let template = self.template(revision, hash, &self.live_target().await?).await?;
        let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let edits = [
            set("/metadata/resourceVersion", self.version(OWN)?.into()),
            set("/spec/template", template),
            set("/spec/replicas", replicas.into()),
            set("/spec/paused", false.into()),
        ];
        self.edit(&self.workload(OWN), json!(edits)).await
    }

    /// The template is stored first, so that a revision that exists can always be made again.
    async fn create(&self, number: u32, hash: &str, budget: u32) -> Result<(), Failure> {
        let (cluster, Key { namespace, name }) = (&self.context.cluster, self.key);
        let target = self.live_target().await?;
        let template = self.template(number, hash, &target).await?;
        if !self.snapshot.seen.archive.contains_key(&number) {
            let stored = cluster
                .create(CONTROLLER_REVISION, namespace, &archive::manifest(&target, &template, name, number, hash))
                .await?;
            self.context.remember::<Archived>(&stored);
        }
        let mut manifest = revision::manifest(&target, template, name, number, budget);
        let plan = self.snapshot.seen.plan.as_ref().ok().or(self.snapshot.seen.status.plan.as_ref());
        plan.iter()
            .filter_map(|plan| plan.revision_label.as_ref())
            .for_each(|key| revision::relabel(&mut manifest, key, number));
        let made = cluster.create(DEPLOYMENT, namespace, &manifest).await?;
        self.context.remember::<Deployment>(&made);
        Ok(())
    }

    async fn live_target(&self) -> Result<Value, Failure> {
        self.context.cluster.get(DEPLOYMENT, &self.workload(OWN)).await?.ok_or(Failure::Stale)
    }

    /// Templates are not kept in memory, so this fetches whichever object still holds the one with `hash`.
    async fn template(&self, revision: u32, hash: &str, target: &Value) -> Result<Value, Failure> {
        let (cluster, key) = (&self.context.cluster, self.workload(revision));
        let matching =
            |object: &Value| Some(template::of(object)).filter(|template| template::hash(template.clone()) == hash);
        if let Some(template) = matching(target) {
            return Ok(template);
        }
        if let Some(live) =
            cluster.get(DEPLOYMENT, &key).await?.filter(|_| self.snapshot.seen.revision(revision).is_some())
        {
            return Ok(template::of(&live));
        }
        if let Some(stored) =
            cluster.get(CONTROLLER_REVISION, &key).await?.filter(|_| self.snapshot.seen.archive.contains_key(&revision))
        {
            return Ok(archive::template(&stored));
        }
        let running = self
            .context
            .caches
            .lock()
            .replica_sets
            .children(&self.workload(OWN))
            .into_iter()
            .find(|(_, set)| set.hash == hash)
            .map(|(name, _)| self.key.sibling(name));
        let set = cluster.get(REPLICA_SET, &running.ok_or(Failure::Stale)?).await?;
        set.as_ref().and_then(matching).ok_or(Failure::Stale)
    }

    async fn forget<T: Cached>(&self, key: &Key) -> Result<(), Failure> {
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
