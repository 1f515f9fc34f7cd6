//! The writes to a Deployment that any driver makes.

use kube::api::Patch;
use serde_json::{Value, json};

use super::Writer;
use crate::controller::client::Failure;
use haldane_base::{names, version};
use haldane_core::rollout::Owner;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::template;

/// One operation of a JSON patch, which adds or replaces a value.
pub(super) fn set(path: &str, value: impl serde::Serialize) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

impl Writer<'_> {
    /// A template that differs in the reply to our own write was changed by admission, which is no edit by hand.
    pub(super) async fn note_admission(
        &self,
        owner: impl Into<Owner> + Copy,
        stored: &Value,
        sent: &str,
    ) -> Result<(), Failure> {
        let sent = version::template(sent);
        if version::template(&Deployment::read(stored).hash) == sent {
            return Ok(());
        }
        let pair = format!("{}={sent}", template::hash(template::of(stored)));
        let patch = json!({"metadata": {"annotations": {names::ADMITTED_ANNOTATION: pair}}});
        self.patch_deployment(owner, &Patch::Merge(patch)).await.map(drop)
    }

    /// One that the API server no longer has leaves the cache, since a watch that was down may have missed that.
    pub(super) async fn patch_deployment(
        &self,
        owner: impl Into<Owner> + Copy,
        patch: &Patch<Value>,
    ) -> Result<Value, Failure> {
        let (key, version) = (self.workload(owner), self.version(owner).ok());
        let reply = self.patch::<Deployment>(&key, patch).await;
        if reply.as_ref().is_err_and(|failure| failure.has_code(404)) {
            let mut caches = self.context.caches.lock();
            if caches.deployments.entry(&key).is_some_and(|held| Some(held.version.as_str()) == version) {
                caches.remove::<Deployment>(&key);
            }
        }
        reply
    }
}
