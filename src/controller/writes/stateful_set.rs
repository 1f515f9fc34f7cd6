//! Carries out the writes of the StatefulSet's driver.
//!
//! A pod has no precondition on its neighbours, so before one that serves is stopped, all are read again.

use std::collections::BTreeMap;

use kube::api::{ListParams, Patch};
use serde_json::{Value, json};

use super::deployments::set;
use super::{Writer, json_patch_of};
use crate::controller::client::{CONTROLLER_REVISION, Failure, POD};
use haldane_api::RevisionName;
use haldane_core::rollout::named::NamedPod;
use haldane_core::rollout::stateful_set::{self, Write};
use haldane_core::rollout::{DriverState, Owner};
use haldane_core::workload::stateful_set::{StatefulSet, controller_revision, partition_patch, read_pod, template_in};
use haldane_core::workload::{archive, list};

/// Each pod's UID and whether it is ready, or None if it is stopping, by name.
fn readiness<'a>(pods: impl Iterator<Item = &'a NamedPod>) -> BTreeMap<&'a str, (&'a str, Option<bool>)> {
    pods.map(|pod| (&*pod.name, (&*pod.uid, pod.live.as_ref().map(|live| live.ready_since.is_some())))).collect()
}

impl Writer<'_> {
    /// Makes one write, after its status has been stored.
    pub(super) async fn apply_stateful_set(&self, write: &Write) -> Result<(), Failure> {
        let cluster = &self.context.cluster;
        match write {
            Write::Partition { partition, replaces } => {
                let mut patch = partition_patch(*partition);
                if let Some(pod) = replaces {
                    self.confirm_pods(&self.unchanged_target().await?).await?;
                    self.evict(pod, true).await?;
                }
                // Raising it is safe whatever has changed, and must not wait.
                if *partition < stateful_set::RESTING_PARTITION {
                    patch["metadata"] = json!({"resourceVersion": self.version(Owner::Target)?});
                }
                self.patch_target(&Patch::Merge(patch)).await
            }
            Write::SetCurrent(revision) => {
                self.controller_revision(&self.live_target().await?, revision).await?;
                // The count was of the other revision's pods. Kubernetes corrects it at once.
                let patch = Patch::Merge(json!({"status": {"currentRevision": revision.name, "currentReplicas": 0}}));
                self.remember_target(
                    &cluster.patch_status(self.target_kind(), &self.workload(Owner::Target), &patch).await?,
                );
                Ok(())
            }
            Write::Evict(pod) => {
                self.confirm_pods(&self.confirm_current().await?).await?;
                self.evict(pod, false).await
            }
            Write::Delete(pod) => {
                let target = self.confirm_current().await?;
                if !self.snapshot.seen.status.rollback.as_ref().is_some_and(|rollback| rollback.now) {
                    self.confirm_pods(&target).await?;
                }
                cluster.delete_by_uid(POD, &self.key.sibling(pod), self.uid_of(pod)?).await
            }
            Write::RestoreTemplate(revision) => {
                let template = template_in(&self.controller_revision(&self.live_target().await?, revision).await?);
                let edits =
                    [set("/metadata/resourceVersion", self.version(Owner::Target)?), set("/spec/template", template)];
                self.patch_target(&json_patch_of(json!(edits))?).await
            }
        }
    }

    fn stateful_set(&self) -> Result<&stateful_set::StatefulSet, Failure> {
        if let DriverState::StatefulSet(state) = &self.snapshot.seen.driver_state {
            Ok(state)
        } else {
            Err(Failure::Stale)
        }
    }

    fn uid_of(&self, name: &str) -> Result<&str, Failure> {
        let mut pods = self.stateful_set()?.pods.iter().flatten();
        pods.find(|pod| pod.name == name).map(|pod| &*pod.uid).ok_or(Failure::Stale)
    }

    async fn evict(&self, pod: &str, is_dry_run: bool) -> Result<(), Failure> {
        self.context.cluster.evict(&self.key.sibling(pod), self.uid_of(pod)?, is_dry_run).await.map_err(|failure| {
            match failure {
                Failure::Refused { code: 404, .. } => Failure::Stale,
                Failure::Refused { code, message } => {
                    Failure::Refused { code, message: format!("{pod} may not be stopped: {message}") }
                }
                failure => failure,
            }
        })
    }

    /// Fails as stale unless the pods are as they were observed.
    async fn confirm_pods(&self, target: &Value) -> Result<(), Failure> {
        let selected = ListParams::default().labels(&StatefulSet::read(target).pod_selector);
        let listed = self.context.cluster.list(POD, &self.key.namespace, &selected).await?;
        let live = Vec::from_iter(
            list(&listed, "/items").iter().filter_map(|pod| read_pod(pod, &self.snapshot.seen.target_name)),
        );
        (readiness(live.iter()) == readiness(self.stateful_set()?.pods.iter().flatten()))
            .then_some(())
            .ok_or(Failure::Stale)
    }

    /// Gives the target, once it is sure that a pod would come back on the revision that was observed as current.
    /// Without that ControllerRevision, Kubernetes would use the template.
    async fn confirm_current(&self) -> Result<Value, Failure> {
        let (target, name) = (self.unchanged_target().await?, &self.stateful_set()?.rollout.current_revision);
        let revision = RevisionName::revision_of(&self.snapshot.seen.status.revision_names, name);
        let revision = revision.filter(|_| target["status"]["currentRevision"] == *name).ok_or(Failure::Stale)?;
        self.controller_revision(&target, &RevisionName { revision, name: name.clone() }).await?;
        Ok(target)
    }

    /// Kubernetes' ControllerRevision for a revision, which is made again from the stored template if it is gone.
    async fn controller_revision(
        &self,
        target: &Value,
        RevisionName { revision, name }: &RevisionName,
    ) -> Result<Value, Failure> {
        let cluster = &self.context.cluster;
        if let Some(found) = cluster.get(CONTROLLER_REVISION, &self.key.sibling(name)).await? {
            return Ok(found);
        }
        let Some(stored) = self.stored(*revision).await? else {
            let seen = &self.snapshot.seen;
            return Err(Failure::refused(format!(
                "the ControllerRevision {name} and the stored template of {} are gone: apply that version to {} again",
                seen.workload(*revision),
                seen.target_name
            )));
        };
        cluster
            .create(
                CONTROLLER_REVISION,
                &self.key.namespace,
                &controller_revision(target, name, archive::template(&stored)),
            )
            .await
    }
}
