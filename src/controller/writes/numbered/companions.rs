//! The writes to autoscalers and disruption budgets.

use kube::api::Patch;
use serde_json::{Value, json};

use crate::controller::caches::Cached;
use crate::controller::client::{AUTOSCALER, DISRUPTION_BUDGET, Failure, Key};
use crate::controller::writes::Writer;
use crate::controller::writes::deployments::set;
use haldane_base::names::{self, SOURCE_ANNOTATION};
use haldane_core::rollout::{self, Range};
use haldane_core::workload::autoscaler::{self, Autoscaler};
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::disruption::{self, Disruption};
use haldane_core::workload::list;

impl Writer<'_> {
    fn users_autoscaler(&self) -> Result<(Key, &rollout::Autoscaler), Failure> {
        let user = self.snapshot.seen.autoscaler.as_ref().ok_or(Failure::Stale)?;
        Ok((self.key.sibling(&user.name), user))
    }

    /// Gives a revision a clone of the user's autoscaler with this range.
    pub(super) async fn autoscale(&self, revision: u32, range: Range) -> Result<(), Failure> {
        let (key, user) = self.users_autoscaler()?;
        let clone = self.snapshot.seen.revision(revision).and_then(|live| live.autoscaler.as_ref());
        if clone.is_some_and(|clone| clone.digest == user.digest) {
            let edits = json!([set("/spec/minReplicas", range.min), set("/spec/maxReplicas", range.max)]);
            return self.edit::<Autoscaler>(&self.workload(revision), edits).await;
        }
        let source = self.context.cluster.require(AUTOSCALER, &key).await?;
        let manifest = autoscaler::manifest(&source, &self.stub(revision)?, &self.key.name, revision, range);
        self.put_clone::<Autoscaler>(revision, &manifest, clone.is_some()).await
    }

    /// Gives a revision a clone of the disruption budget `like`. `is_whole`: it is the only revision.
    pub(super) async fn protect(&self, revision: u32, like: &str, is_whole: bool, digest: &str) -> Result<(), Failure> {
        let source = self.context.cluster.require(DISRUPTION_BUDGET, &self.key.sibling(like)).await?;
        let manifest = disruption::manifest(&source, &self.stub(revision)?, &self.key.name, revision, is_whole, digest);
        let exists = self.snapshot.seen.revision(revision).is_some_and(|live| live.protection.is_some());
        self.put_clone::<Disruption>(revision, &manifest, exists).await
    }

    /// A name that somebody else has is refused, and never taken over.
    async fn put_clone<T: Cached>(&self, revision: u32, manifest: &Value, exists: bool) -> Result<(), Failure> {
        if exists {
            let source = format!("/metadata/annotations/{}", SOURCE_ANNOTATION.replace('/', "~1"));
            let made_from = &manifest["metadata"]["annotations"][SOURCE_ANNOTATION];
            let edits = json!([set("/spec", &manifest["spec"]), set(&source, made_from)]);
            return self.edit::<T>(&self.workload(revision), edits).await;
        }
        self.make::<T>(manifest).await.map(drop)
    }

    /// Makes or deletes the Deployment that a parked autoscaler points at.
    pub(super) async fn set_decoy(&self, wanted: bool) -> Result<(), Failure> {
        if !wanted {
            return self.forget::<Deployment>(&self.key.sibling(&names::decoy(&self.key.name))).await;
        }
        let decoy = autoscaler::decoy(&self.live_target().await?, &self.key.name, self.users_autoscaler()?.1.range.min);
        self.make::<Deployment>(&decoy).await.map(drop)
    }

    /// Kubernetes takes any patch to an autoscaler whose metrics hold a quantity for a change to those metrics, and
    /// Helm would then conflict with us over them. So this is an apply, and only other autoscalers are disowned.
    pub(super) async fn park(&self, wanted: bool) -> Result<(), Failure> {
        let key = self.users_autoscaler()?.0;
        let target = if wanted { names::decoy(&self.key.name) } else { self.snapshot.seen.target_name.clone() };
        let change = json!({
            "apiVersion": AUTOSCALER.resource().api_version,
            "kind": AUTOSCALER.name,
            "metadata": {"name": key.name},
            "spec": {"scaleTargetRef": {"name": target}},
        });
        let stored = self.patch::<Autoscaler>(&key, &Patch::Apply(change)).await?;
        let others = list(&stored, "/metadata/managedFields").iter().filter(|entry| entry["manager"] != names::MANAGER);
        let others: Vec<&Value> = others.collect();
        let metadata = json!({"managedFields": others, "resourceVersion": stored["metadata"]["resourceVersion"]});
        if !others.is_empty() && !autoscaler::aims_at_a_quantity(&stored) {
            self.patch::<Autoscaler>(&key, &Patch::Merge(json!({"metadata": metadata}))).await?;
        }
        Ok(())
    }
}
