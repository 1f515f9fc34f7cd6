//! Reads and patches the target, whatever its kind.

use kube::api::Patch;
use serde_json::Value;

use super::Writer;
use crate::controller::client::{self, Failure, Kind};
use haldane_api::TargetKind;
use haldane_core::rollout::Owner;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::knative;
use haldane_core::workload::stateful_set::StatefulSet;

impl Writer<'_> {
    /// The target's kind, as the API server's paths spell it.
    pub(super) fn target_kind(&self) -> Kind {
        client::of_target(self.snapshot.seen.kind())
    }

    /// The whole target, as the API server has it.
    pub(super) async fn live_target(&self) -> Result<Value, Failure> {
        self.context.cluster.require(self.target_kind(), &self.workload(Owner::Target)).await
    }

    /// The same, unless its spec has changed since it was observed.
    pub(super) async fn unchanged_target(&self) -> Result<Value, Failure> {
        let (live, seen) = (self.live_target().await?, self.snapshot.target.as_ref().ok_or(Failure::Stale)?);
        if live["metadata"]["generation"] != seen.generation || live["metadata"]["uid"] != seen.uid {
            self.remember_target(&live);
            return Err(Failure::Stale);
        }
        Ok(live)
    }

    /// Takes the target into its cache, ahead of its watch event.
    pub(super) fn remember_target(&self, object: &Value) {
        match self.snapshot.seen.kind() {
            TargetKind::Deployment => self.context.remember::<Deployment>(object),
            TargetKind::StatefulSet => self.context.remember::<StatefulSet>(object),
            TargetKind::KnativeService => self.context.remember::<knative::Service>(object),
        }
    }

    /// Patches the target, and caches what the API server stored.
    pub(super) async fn patch_target(&self, patch: &Patch<Value>) -> Result<(), Failure> {
        let stored = self.context.cluster.patch(self.target_kind(), &self.workload(Owner::Target), patch).await?;
        self.remember_target(&stored);
        Ok(())
    }
}
