//! Carries out the in-place driver's writes.

use kube::api::{ListParams, Patch};
use serde_json::{Value, json};

use super::deployments::set;
use super::{Writer, json_patch_of};
use crate::clock;
use crate::controller::client::{DEPLOYMENT, Failure, POD, REPLICA_SET};
use haldane_core::rollout::in_place::{self, Write};
use haldane_core::rollout::{DriverState, Owner};
use haldane_core::workload::archive::{self, Archived};
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::replica_set::{self, ReplicaSet};
use haldane_core::workload::{list, pod, template};

impl Writer<'_> {
    /// Makes one write, after its status has been stored.
    pub(super) async fn apply_in_place(&self, write: &Write) -> Result<(), Failure> {
        match write {
            Write::Make { revision, hash, stamp } => self.make_replica_set(*revision, hash, stamp).await,
            Write::Resize { replica_set, replicas } => self.resize(replica_set, *replicas).await,
            Write::Store { revision, hash } => {
                let target = self.live_target().await?;
                let template = self.template_in_place(*revision, hash, &target).await?;
                let canary = (&*self.key.name, &*self.snapshot.uid);
                self.make::<Archived>(&archive::manifest(&target, &template, canary, *revision, hash, &[]))
                    .await
                    .map(drop)
            }
            Write::RestoreTemplate { revision, hash, stamp } => {
                let template = self.template_in_place(*revision, hash, &self.live_target().await?).await?;
                let edits = [
                    set("/metadata/resourceVersion", self.version(Owner::Target)?),
                    set("/spec/template", template::with_stamp(template, stamp.as_deref())),
                ];
                let stored = self.patch_deployment(Owner::Target, &json_patch_of(json!(edits))?).await?;
                self.note_admission(Owner::Target, &stored, hash).await
            }
            Write::Report { status, message } => {
                let target = self.snapshot.target.as_ref().ok_or(Failure::Stale)?;
                let mut patch = status.patch(&target.rollout, target.generation, message, clock::now());
                patch["metadata"] = json!({"resourceVersion": self.version(Owner::Target)?});
                let key = self.workload(Owner::Target);
                let stored = self.context.cluster.patch_status(DEPLOYMENT, &key, &Patch::Strategic(patch)).await?;
                self.context.remember::<Deployment>(&stored);
                Ok(())
            }
        }
    }

    /// The name of the ReplicaSet that this workload is, if it runs in place.
    pub(super) fn replica_set_of(&self, owner: Owner) -> Option<&str> {
        let DriverState::InPlace(state) = &self.snapshot.seen.driver_state else { return None };
        Some(&state.of_revision(self.snapshot.seen.status.in_place.as_deref(), owner.revision()?)?.name)
    }

    /// Scales one of the target's ReplicaSets. The guard knows this write by its field manager.
    pub(super) async fn resize(&self, name: &str, replicas: u32) -> Result<(), Failure> {
        let (target, version) =
            self.snapshot.target.as_ref().zip(self.snapshot.replica_set_versions.get(name)).ok_or(Failure::Stale)?;
        let is_behind = |set: &in_place::ReplicaSet| {
            set.name == name && set.pods.replicas > 0 && set.desired != Some(target.pods.replicas)
        };
        if matches!(&self.snapshot.seen.driver_state, DriverState::InPlace(state) if state.replica_sets.iter().any(is_behind))
        {
            // It may be our cache of the target that is behind, and this would then undo a scale.
            let live = self.live_target().await?;
            if live["metadata"]["generation"] != target.generation {
                self.context.remember::<Deployment>(&live);
                return Err(Failure::Stale);
            }
        }
        let mut patch = replica_set::resize(replicas, target.pods.replicas, target.min_ready_seconds);
        patch["metadata"]["resourceVersion"] = version.as_str().into();
        self.patch::<ReplicaSet>(&self.key.sibling(name), &Patch::Merge(patch)).await.map(drop)
    }

    /// Lists the ReplicaSets that the target's selector finds, and takes them into the cache.
    pub(super) async fn list_replica_sets(&self, target: &Value) -> Result<Vec<Value>, Failure> {
        let selected = ListParams::default().labels(&replica_set::selector(target));
        let listed = self.context.cluster.list(REPLICA_SET, &self.key.namespace, &selected).await?;
        let sets = list(&listed, "/items").to_vec();
        sets.iter().for_each(|set| self.context.remember::<ReplicaSet>(set));
        Ok(sets)
    }

    async fn make_replica_set(&self, revision: Option<u32>, hash: &str, stamp: &Option<String>) -> Result<(), Failure> {
        let target = self.live_target().await?;
        let (summary, sets) = (Deployment::read(&target), self.list_replica_sets(&target).await?);
        let is_it =
            |set: &ReplicaSet| set.owner_uid == summary.uid && summary.as_written(set) == hash && set.stamp == *stamp;
        if sets.iter().filter_map(ReplicaSet::read).any(|set| is_it(&set)) {
            return Ok(());
        }
        // Kubernetes is about to adopt it, as after a restore.
        let is_orphan = |set: &Value| {
            list(set, "/metadata/ownerReferences").is_empty() && template::hash(template::of(set)) == hash
        };
        if sets.iter().any(is_orphan) || summary.terminating {
            return Err(Failure::Stale);
        }
        let template = match revision {
            Some(revision) => self.template_in_place(revision, hash, &target).await?,
            None if summary.hash == hash => template::of(&target),
            None => return Err(Failure::Stale),
        };
        let mut manifest = replica_set::manifest(&target, template::with_stamp(template, stamp.as_deref()));
        if summary.hash != hash {
            replica_set::number_after(&mut manifest, &sets);
        }
        self.make::<ReplicaSet>(&manifest).await.map(drop)
    }

    /// A stable whose template is nowhere needs a person, so that is no mere conflict.
    async fn template_in_place(&self, revision: u32, hash: &str, target: &Value) -> Result<Value, Failure> {
        let seen = &self.snapshot.seen;
        let is_stable = seen.status.stable.as_ref().is_some_and(|stable| stable.revision == revision);
        self.template(revision, hash, target).await.map_err(|failure| match failure {
            Failure::Stale if is_stable => Failure::refused(format!(
                "the ReplicaSet and the stored template of {} are gone: apply that version to {} again",
                seen.workload(revision),
                seen.target_name
            )),
            failure => failure,
        })
    }

    /// Gives the refusal, if the API server would not take a pod of the target's version.
    pub(super) async fn dry_run_in_place(&self, version: &str) -> Result<Option<String>, Failure> {
        let target = self.live_target().await?;
        if Deployment::read(&target).hash != version {
            return Err(Failure::Stale);
        }
        self.first_refusal(vec![(POD, pod::of(&target))]).await
    }
}
