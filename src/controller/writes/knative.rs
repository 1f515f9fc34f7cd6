//! Carries out the writes of Knative's driver.

use kube::api::Patch;
use serde_json::{Value, json};

use super::Writer;
use crate::controller::client::Failure;
use haldane_core::rollout::knative::Write;
use haldane_core::workload::knative::{self, NO_GC_ANNOTATION, Revision};

impl Writer<'_> {
    async fn set_traffic(&self, traffic: impl FnOnce(&Value) -> Value) -> Result<(), Failure> {
        let live = self.unchanged_target().await?;
        let metadata = json!({"resourceVersion": live["metadata"]["resourceVersion"]});
        self.patch_target(&Patch::Merge(json!({"metadata": metadata, "spec": {"traffic": traffic(&live)}}))).await
    }

    /// Makes one write, after its status has been stored.
    pub(super) async fn apply_knative(&self, write: &Write) -> Result<(), Failure> {
        match write {
            Write::Route(shares) => self.set_traffic(|live| knative::traffic(live, shares)).await,
            Write::Untag(revision) => self.set_traffic(|live| knative::untagged(live, revision)).await,
            Write::Keep { revision, is_kept } => {
                let patch = json!({"metadata": {"annotations": {NO_GC_ANNOTATION: is_kept.then_some("true")}}});
                self.patch::<Revision>(&self.key.sibling(revision), &Patch::Merge(patch)).await.map(drop)
            }
        }
    }
}
