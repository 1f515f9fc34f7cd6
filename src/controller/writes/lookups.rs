//! What a step asks of the API server that is no write: a dry run, and why pods are pending.

use serde_json::Value;

use super::Writer;
use crate::clock;
use crate::controller::client::{Failure, Kind, POD};
use haldane_api::RevisionName;
use haldane_base::names::{CANARY_LABEL, CONTROLLER_REVISION_LABEL, POD_TEMPLATE_HASH_LABEL, REVISION_LABEL};
use haldane_base::{Span, Time};
use haldane_core::rollout::{DriverState, DryRun, Step};
use haldane_core::workload::{list, pod, stateful_set, template};

/// A policy or a node may change, and no watch would say so.
const ASK_AGAIN: Span = Span::secs(20);
const RETRY: Span = Span::secs(1);

/// The answers to a Canary's dry run and its look at pending pods, and when to ask again.
#[derive(Default)]
pub struct Lookups {
    pub dry_run: Option<DryRun>,
    /// Why the dry run could not be made.
    pub failure: Option<String>,
    dry_run_at: Time,
    /// Why a revision's pods are pending.
    pub hindrance: Option<(u32, String)>,
    inspect_at: Time,
}

impl Writer<'_> {
    /// Gives the refusal, if the API server would not take what the target's version needs.
    async fn dry_run(&self, version: &str) -> Result<Option<String>, Failure> {
        match self.snapshot.seen.driver_state {
            DriverState::Numbered(_) => self.dry_run_numbered(version).await,
            DriverState::InPlace(_) => self.dry_run_in_place(version).await,
            DriverState::StatefulSet(_) => {
                let mut target = self.unchanged_target().await?;
                target["spec"]["template"] = stateful_set::with_empty_volumes(&target, template::of(&target));
                self.first_refusal(vec![(POD, pod::of(&target))]).await
            }
            // Knative has made the Revision already, and says itself what is wrong with it.
            DriverState::Knative(_) => Ok(None),
        }
    }

    /// Tries each object in a dry run, and gives the first refusal.
    pub(super) async fn first_refusal(&self, objects: Vec<(Kind, Value)>) -> Result<Option<String>, Failure> {
        for (kind, object) in objects {
            match self.context.cluster.dry_run(kind, &self.key.namespace, &object).await {
                // A release with no surge fits a full quota, and a batch that does not fit names it.
                Err(Failure::Refused { message, .. }) if kind == POD && message.contains("exceeded quota") => {}
                // The release may take another number.
                Err(Failure::Refused { code: 409, .. }) => {}
                Err(Failure::Refused { code, message }) if code != 429 => return Ok(Some(message)),
                answer => drop(answer?),
            }
        }
        Ok(None)
    }
}

impl Lookups {
    /// Whether this step asks for any.
    pub fn are_wanted(step: &Step) -> bool {
        step.wants_dry_run || step.inspect.is_some()
    }

    /// Gives when to step again.
    pub async fn make(&mut self, writer: &Writer<'_>, step: &Step) -> Time {
        let (now, version) = (clock::now(), &step.status.target.hash);
        let mut has_news = false;
        let is_new = self.dry_run.as_ref().is_some_and(|tried| tried.version != *version);
        if step.wants_dry_run && (is_new || self.dry_run_at <= now) {
            let answer = writer.dry_run(version).await;
            self.dry_run_at = now + if answer.is_ok() { ASK_AGAIN } else { RETRY };
            self.failure = answer.as_ref().err().filter(|failure| **failure != Failure::Stale).map(ToString::to_string);
            (self.dry_run, has_news) = (answer.ok().map(|refusal| DryRun { version: version.clone(), refusal }), true);
        } else if !step.wants_dry_run {
            (self.dry_run, self.failure, self.dry_run_at) = (None, None, Time::default());
        }
        if let Some(revision) = step.inspect.filter(|_| self.inspect_at <= now) {
            self.inspect_at = now + ASK_AGAIN;
            let labels = match step.status.in_place.as_ref().and_then(|in_place| in_place.hash_of(revision)) {
                Some(hash) => format!("{POD_TEMPLATE_HASH_LABEL}={hash}"),
                None if let Some(name) = RevisionName::of(&step.status.revision_names, revision) => {
                    format!("{CONTROLLER_REVISION_LABEL}={name}")
                }
                None => format!("{CANARY_LABEL}={},{REVISION_LABEL}={revision}", writer.key.name),
            };
            let pending = kube::api::ListParams::default().labels(&labels).fields("status.phase=Pending").limit(5);
            let pods = writer.context.cluster.list(POD, &writer.key.namespace, &pending).await.unwrap_or_default();
            self.hindrance = list(&pods, "/items").iter().find_map(pod::hindrance).map(|why| (revision, why));
            has_news = true;
        }
        let due = [step.wants_dry_run.then_some(self.dry_run_at), step.inspect.map(|_| self.inspect_at)];
        if has_news { now } else { due.into_iter().flatten().fold(now + ASK_AGAIN, Time::min) }
    }
}
