//! Makes and removes the Jobs, the Services and the preview pods of checks. Each goes with its revision's AnalysisRun.

use serde_json::{Value, json};

use super::Writer;
use crate::controller::client::{DEPLOYMENT, Failure, JOB, POD, REPLICA_SET, RUN, SERVICE};
use haldane_api::{CanaryStatus, Mode, RevisionName, TargetKind};
use haldane_base::names::{self, CHECK_LABEL, CONTROLLER_REVISION_LABEL, POD_TEMPLATE_HASH_LABEL};
use haldane_core::rollout::checks::{self, Write};
use haldane_core::workload::{archive, job, pod, preview, revision, stateful_set, template};

/// An object that exists already was made by an earlier try, whose watch event is on its way.
fn unless_it_exists(made: Result<Value, Failure>) -> Result<Option<Value>, Failure> {
    match made {
        Err(failure) if failure.has_code(409) => Ok(None),
        made => made.map(Some),
    }
}

impl Writer<'_> {
    /// Makes one write, after `status` has been stored.
    pub(super) async fn apply_check(&self, write: &Write, status: &CanaryStatus) -> Result<(), Failure> {
        let (cluster, namespace) = (&self.context.cluster, &self.key.namespace);
        match write {
            Write::MakeJob(name) => {
                let job = self.job(name, status).await?;
                unless_it_exists(cluster.create_strictly(JOB, namespace, &job).await).map(drop)
            }
            Write::TryPod(name) => {
                cluster.dry_run(POD, namespace, &pod::of(&self.job(name, status).await?)).await.map(drop)
            }
            Write::DeleteJob(name) => cluster.delete_by_name(JOB, &self.key.sibling(name)).await,
            Write::MakeService { name, revision, like, is_preview: true } => {
                let service = self.make_service(name, *revision, like, preview::selector(name, &self.key.name)).await?;
                let mut set = preview::replica_set(name, &self.key.name, self.preview_template(*revision).await?);
                set["metadata"]["ownerReferences"] = json!([revision::owned_by(&service)]);
                if unless_it_exists(cluster.create(REPLICA_SET, namespace, &set).await)?.is_none() {
                    // It still has no pod, and this says why.
                    cluster.dry_run(POD, namespace, &pod::of(&set)).await?;
                }
                Ok(())
            }
            Write::MakeService { name, revision, like, is_preview: false } => {
                let selector = match &status.in_place {
                    Some(in_place) => {
                        json!({POD_TEMPLATE_HASH_LABEL: in_place.hash_of(*revision).ok_or(Failure::Stale)?})
                    }
                    None if let Some(name) = RevisionName::of(&status.revision_names, *revision) => {
                        json!({CONTROLLER_REVISION_LABEL: name})
                    }
                    None => revision::marks(&self.key.name, *revision),
                };
                self.make_service(name, *revision, like, selector).await.map(drop)
            }
            Write::DeleteService(name) => cluster.delete_by_name(SERVICE, &self.key.sibling(name)).await,
        }
    }

    async fn owned_by_run(&self, revision: u32, mut object: Value) -> Result<Value, Failure> {
        let run = self.context.cluster.require(RUN, &self.key.sibling(&names::run(&self.key.name, revision))).await?;
        object["metadata"]["ownerReferences"] = json!([revision::owned_by(&run)]);
        Ok(object)
    }

    /// The manifest of the Job that has this name in the status.
    async fn job(&self, name: &str, status: &CanaryStatus) -> Result<Value, Failure> {
        let seen = &self.snapshot.seen;
        let state = status.checks.iter().find(|check| check.job.as_deref() == Some(name)).ok_or(Failure::Stale)?;
        let plan = seen.plan.as_ref().map_err(|_| Failure::Stale)?;
        let gone = || Failure::refused("the Canary no longer has that check".into());
        let check = plan.checks.iter().find(|check| check.name == state.name).ok_or_else(gone)?;
        let template = self.stored(state.revision).await?.as_ref().map(archive::template);
        let setting = job::Setting {
            name,
            canary: &seen.name,
            namespace: &seen.namespace,
            revision: state.revision,
            phase: state.phase.unwrap_or(0),
            service: &seen
                .own_host(state.revision)
                .and_then(Result::ok)
                .unwrap_or(checks::service_of(&seen.name, state)),
            deadline: checks::job_deadline(state),
            services: seen
                .services
                .iter()
                .filter(|service| seen.revisions.iter().any(|live| service.selects(live)))
                .collect(),
            variables: [
                seen.namespace.clone(),
                seen.target_name.clone(),
                plan.routed_service().unwrap_or(seen.target_name.clone()),
                status.workload(&seen.target_name, state.revision),
                state.revision.to_string(),
            ],
            template: &template.ok_or(Failure::refused("its revision's template is not stored".into()))?,
        };
        self.owned_by_run(state.revision, job::manifest(check, &setting)).await
    }

    /// Gives the Service, whether or not it had to be made.
    async fn make_service(
        &self,
        name: &str,
        revision: u32,
        like: &[String],
        selector: Value,
    ) -> Result<Value, Failure> {
        let cluster = &self.context.cluster;
        match cluster.get(SERVICE, &self.key.sibling(name)).await? {
            Some(found) if found["metadata"]["labels"][CHECK_LABEL] == *self.key.name => return Ok(found),
            Some(_) => return Err(Failure::refused("a Service of yours has that name: rename it".into())),
            None => {}
        }
        let mut users = Vec::new();
        for name in like {
            users.extend(cluster.get(SERVICE, &self.key.sibling(name)).await?);
        }
        let service = self.owned_by_run(revision, preview::service(name, &self.key.name, selector, &users)).await?;
        cluster.create(SERVICE, &self.key.namespace, &service).await
    }

    /// The template that the canary's own pods will have. A numbered one uses its revision's copies of config.
    async fn preview_template(&self, revision: u32) -> Result<Value, Failure> {
        let (cluster, seen) = (&self.context.cluster, &self.snapshot.seen);
        if seen.mode_in_force() == Mode::Numbered {
            return Ok(cluster.require(DEPLOYMENT, &self.workload(revision)).await?["spec"]["template"].take());
        }
        if seen.kind() == TargetKind::StatefulSet {
            let stored = self.stored(revision).await?.ok_or(Failure::Stale)?;
            return Ok(stateful_set::with_empty_volumes(&self.live_target().await?, archive::template(&stored)));
        }
        let name = self.replica_set_of(revision.into()).ok_or(Failure::Stale)?;
        Ok(template::of(&cluster.require(REPLICA_SET, &self.key.sibling(name)).await?))
    }
}
