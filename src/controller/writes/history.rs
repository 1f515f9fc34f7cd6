//! Reads stored templates, and carries out the writes to them and to runs.

use kube::api::Patch;
use serde_json::{Value, json};

use super::Writer;
use crate::controller::caches::Run;
use crate::controller::client::{CONTROLLER_REVISION, DEPLOYMENT, Failure, REPLICA_SET};
use haldane_base::{names, version};
use haldane_core::rollout::Owner;
use haldane_core::rollout::history::Write;
use haldane_core::workload::archive::{self, Archived};
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::template;

impl Writer<'_> {
    /// Makes one write.
    pub(super) async fn apply_history(&self, write: &Write) -> Result<(), Failure> {
        match *write {
            Write::Store { revision, ref hash, ref name } => self.store_named(revision, hash, name).await,
            Write::Forget(revision) => {
                self.forget::<Archived>(&self.workload(revision)).await?;
                // A deleted Canary takes its runs with it.
                let run = self.key.sibling(&names::run(&self.key.name, revision));
                if self.snapshot.seen.deleting { Ok(()) } else { self.forget::<Run>(&run).await }
            }
            Write::MarkStable { revision, is_stable } => {
                let patch = json!({"metadata": {"labels": {names::STABLE_LABEL: is_stable.then_some("true")}}});
                self.patch::<Archived>(&self.workload(revision), &Patch::Merge(patch)).await.map(drop)
            }
            Write::ReownTemplate(revision) => self.reown_template(revision).await,
            Write::DeleteTemplate(revision) => self.forget::<Archived>(&self.workload(revision)).await,
        }
    }

    /// A restart gives a revision another name, and a stored template cannot change, so that one is made anew.
    async fn store_named(&self, revision: u32, hash: &str, name: &str) -> Result<(), Failure> {
        let (target, canary) = (self.unchanged_target().await?, (&*self.key.name, &*self.snapshot.uid));
        let mut manifest = archive::manifest(&target, &template::of(&target), canary, revision, hash, &[]);
        manifest["metadata"]["annotations"][names::REVISION_NAME_ANNOTATION] = name.into();
        if self.snapshot.seen.archive.contains_key(&revision) {
            self.forget::<Archived>(&self.workload(revision)).await?;
        }
        self.make::<Archived>(&manifest).await.map(drop)
    }

    /// A revision's ControllerRevision, if the Canary has one.
    pub(super) async fn stored(&self, revision: u32) -> Result<Option<Value>, Failure> {
        let key = self.workload(revision);
        let is_ours = self.context.caches.lock().archive.get(&key).is_some_and(|stored| stored.canary == self.key.name);
        if is_ours { self.context.cluster.get(CONTROLLER_REVISION, &key).await } else { Ok(None) }
    }

    /// A version's template, from whichever object still holds it.
    pub(super) async fn template(&self, revision: u32, version: &str, target: &Value) -> Result<Value, Failure> {
        let (cluster, hash) = (&self.context.cluster, version::template(version));
        if Deployment::read(target).hash == hash {
            return Ok(template::of(target));
        }
        if self.snapshot.versions.contains_key(&Owner::Revision(revision))
            && let Some(live) = cluster.get(DEPLOYMENT, &self.workload(revision)).await?
        {
            return Ok(template::of(&live));
        }
        if let Some(stored) = self.stored(revision).await? {
            return Ok(archive::template(&stored));
        }
        let running = {
            let caches = self.context.caches.lock();
            let sets = caches.replica_sets.children(&self.workload(Owner::Target));
            sets.into_iter().find(|(_, set)| set.hash == hash).map(|(name, _)| self.key.sibling(name))
        };
        let set = cluster.get(REPLICA_SET, &running.ok_or(Failure::Stale)?).await?;
        set.as_ref().map(template::of).filter(|found| template::hash(found.clone()) == hash).ok_or(Failure::Stale)
    }

    /// Its copies of config go with it, so it must not depend on the Canary alone while pods may need them.
    async fn reown_template(&self, number: u32) -> Result<(), Failure> {
        let owner = self.stub(if self.snapshot.target.is_some() { Owner::Target } else { Owner::Revision(number) })?;
        let patch =
            json!({"metadata": {"ownerReferences": archive::owners(&owner, &self.key.name, &self.snapshot.uid)}});
        self.patch::<Archived>(&self.workload(number), &Patch::Merge(patch)).await.map(drop)
    }
}
