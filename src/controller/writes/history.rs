//! Carries out the writes to stored templates and runs.

use kube::api::Patch;
use serde_json::json;

use super::Writer;
use crate::controller::caches::Run;
use crate::controller::client::Failure;
use haldane_base::names;
use haldane_core::rollout::Owner;
use haldane_core::rollout::history::Write;
use haldane_core::workload::archive::{self, Archived};

impl Writer<'_> {
    /// Makes one write.
    pub(super) async fn apply_history(&self, write: &Write) -> Result<(), Failure> {
        match *write {
            Write::Forget(revision) => {
                self.forget::<Archived>(&self.workload(revision)).await?;
                // A deleted Canary takes its runs with it.
                let run = self.key.sibling(&names::run(&self.key.name, revision));
                if self.snapshot.seen.deleting { Ok(()) } else { self.forget::<Run>(&run).await }
            }
            Write::ReownTemplate(revision) => self.reown_template(revision).await,
            Write::DeleteTemplate(revision) => self.forget::<Archived>(&self.workload(revision)).await,
        }
    }

    /// Its copies of config go with it, so it must not depend on the Canary alone while pods may need them.
    async fn reown_template(&self, number: u32) -> Result<(), Failure> {
        let owner = self.stub(if self.snapshot.target.is_some() { Owner::Target } else { Owner::Revision(number) })?;
        let patch =
            json!({"metadata": {"ownerReferences": archive::owners(&owner, &self.key.name, &self.snapshot.uid)}});
        self.patch::<Archived>(&self.workload(number), &Patch::Merge(patch)).await.map(drop)
    }
}
