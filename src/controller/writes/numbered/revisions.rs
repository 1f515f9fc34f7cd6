//! The writes that need a whole version: its template and its config. Neither is kept in memory,
//! so each is fetched from whichever object still holds it.

use kube::api::Patch;
use serde_json::{Value, json};

use crate::controller::client::{DEPLOYMENT, Failure, POD};
use crate::controller::observe::config::{self, Source};
use crate::controller::writes::deployments::set;
use crate::controller::writes::{Writer, json_patch_of};
use haldane_base::names::{self, HANDED_BACK_ANNOTATION};
use haldane_base::version;
use haldane_core::rollout::Owner;
use haldane_core::workload::archive::{self, Archived};
use haldane_core::workload::config::{Content, Copy};
use haldane_core::workload::deployment::{Deployment, HandedBack};
use haldane_core::workload::{config as copies, pod, revision, template};

type Sources = Vec<(Source, Option<Value>)>;

impl Writer<'_> {
    /// The template is stored first and the config next, so that a revision that exists can always be made again.
    pub(super) async fn create(
        &self,
        number: u32,
        version: &str,
        tried_against: Option<u32>,
        budget: u32,
    ) -> Result<(), Failure> {
        let (cluster, namespace, target) = (&self.context.cluster, &self.key.namespace, self.live_target().await?);

        let (stored, mut sources) = match self.stored(number).await? {
            Some(stored) => (stored, None),
            None => {
                self.store_template(number, version, &target).await.map(|(stored, sources)| (stored, Some(sources)))?
            }
        };
        let (template, planned, is_new) = (archive::template(&stored), copies::copies(&stored), sources.is_some());
        for copy in planned.iter().filter(|copy| !copy.is_absent) {
            if is_new || !self.has_copy(copy, number).await? {
                if sources.is_none() {
                    sources = self.sources(&template, version).await?;
                }
                let is_its = |(source, _): &&(Source, _)| {
                    (source.reference.kind, &source.reference.name) == (copy.kind, &copy.source)
                };
                let source = sources.iter().flatten().find(is_its).and_then(|(_, object)| object.as_ref());
                let gone = || {
                    Failure::refused(format!(
                        "the {} {} is gone, and the config that it was copied with has changed since: restore it with its labels, or release a new version",
                        copy.kind, copy.name
                    ))
                };
                let manifest = copies::manifest(copy, source.ok_or_else(gone)?, &stored, &self.key.name, number);
                cluster.create(copy.kind.into(), namespace, &manifest).await?;
            }
        }
        if self.snapshot.seen.revision(number).is_none() {
            let mut manifest = self.manifest(&target, template, number, version, &planned, budget);
            json_patch::merge(&mut manifest, &revision::proof(tried_against));
            self.note_admission(number, &self.make::<Deployment>(&manifest).await?, version).await?;
        }
        Ok(())
    }

    /// Makes a revision's ControllerRevision, which names its copies of config. Gives it, and the config to copy.
    async fn store_template(&self, number: u32, version: &str, target: &Value) -> Result<(Value, Sources), Failure> {
        let (cluster, key, is_running) =
            (&self.context.cluster, self.workload(number), self.snapshot.seen.revision(number).is_some());
        let lost = |why: &str| Failure::refused(format!("the ControllerRevision {} was deleted, and {why}", key.name));
        let template = self.template(number, version, target).await?;
        let Some(sources) = self.sources(&template, version).await? else {
            let why = "its config has changed since, so a pod that restarts will fail: release a version anew";
            return Err(if is_running { lost(why) } else { Failure::Stale });
        };
        let in_use = if is_running { cluster.get(DEPLOYMENT, &key).await? } else { None };
        let planned = match in_use.as_ref().map(copies::copies).filter(|in_use| !in_use.is_empty()) {
            Some(in_use) => in_use,
            None => self.with_free_names(self.plan_copies(&sources, number), number).await?,
        };
        for Copy { kind, name, .. } in planned.iter().filter(|_| is_running) {
            if cluster.get((*kind).into(), &key.sibling(name)).await?.is_some() {
                return Err(lost(&format!("is made again once its old {kind} {name} has gone too")));
            }
        }
        let canary = (&*self.key.name, &*self.snapshot.uid);
        let manifest = archive::manifest(target, &template, canary, number, version, &planned);
        Ok((self.make::<Archived>(&manifest).await?, sources))
    }

    /// Gives the refusal, if the API server would not take the target's version as the next revision.
    pub(in super::super) async fn dry_run_numbered(&self, version: &str) -> Result<Option<String>, Failure> {
        let (seen, target) = (&self.snapshot.seen, self.live_target().await?);
        let (number, template) = (seen.status.last_revision.saturating_add(1), template::of(&target));
        if Deployment::read(&target).hash != version::template(version) {
            return Err(Failure::Stale);
        }
        let sources = self.sources(&template, version).await?.ok_or(Failure::Stale)?;
        let planned = self.plan_copies(&sources, number);
        let deployment = self.manifest(&target, template, number, version, &planned, seen.status.budget);
        let versioned = sources.iter().filter(|(source, _)| source.content != Content::Live).zip(&planned);
        let copy = |((_, object), copy): (&(Source, Option<Value>), &Copy)| {
            Some((copy.kind.into(), copies::manifest(copy, object.as_ref()?, &target, &self.key.name, number)))
        };
        let objects: Vec<_> =
            versioned.filter_map(copy).chain([(POD, pod::of(&deployment)), (DEPLOYMENT, deployment)]).collect();
        self.first_refusal(objects).await
    }

    /// Config that has changed since was never released, so the pods then go on using stable's copies.
    pub(super) async fn restore_target(&self, revision: u32, version: &str, replicas: u32) -> Result<(), Failure> {
        let target = self.live_target().await?;
        let mut template = self.template(revision, version, &target).await?;
        let mut annotations = target["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| ![HANDED_BACK_ANNOTATION, names::ADMITTED_ANNOTATION].contains(&key.as_str()));
        // Unless it will be seen as that version by itself, the mark says that it is.
        let is_plain = version::config(version).is_some() || copies::references(&mut template).is_empty();
        let is_unedited = template::hash(template.clone()) == version::template(version);
        if !is_plain || !is_unedited || self.sources(&template, version).await?.is_none() {
            let planned = self.stored(revision).await?.as_ref().map(copies::copies).unwrap_or_default();
            copies::use_copies(&mut template, &planned);
            let mark = HandedBack { revision, version: version.into(), template: template::hash(template.clone()) };
            annotations.insert(HANDED_BACK_ANNOTATION.into(), json!(mark).to_string().into());
        }
        let sent = template::hash(template.clone());
        let edits = [
            set("/metadata/resourceVersion", self.version(Owner::Target)?),
            set("/metadata/annotations", annotations),
            set("/spec/template", template),
            set("/spec/replicas", replicas),
            set("/spec/paused", false),
        ];
        let stored = self.patch_deployment(Owner::Target, &json_patch_of(json!(edits))?).await?;
        let admitted = template::hash(template::of(&stored));
        if admitted != sent {
            // A mutating webhook has changed it, and would again at every try.
            let mark = json!(HandedBack { revision, version: version.into(), template: admitted }).to_string();
            let patch = json!({"metadata": {"annotations": {HANDED_BACK_ANNOTATION: mark}}});
            self.patch_deployment(Owner::Target, &Patch::Merge(patch)).await?;
        }
        Ok(())
    }

    /// It gets the very template that its ReplicaSet has, so no pod of that one restarts.
    pub(super) async fn restore_revision(&self, number: u32, version: &str) -> Result<(), Failure> {
        let live = self.context.cluster.require(DEPLOYMENT, &self.workload(number)).await?;
        let stored = self.stored(number).await?.ok_or(Failure::Stale)?;
        let template = revision::restored_template(&live, archive::template(&stored), &self.key.name, number);
        let edits = [set("/metadata/resourceVersion", self.version(number)?), set("/spec/template", template)];
        let reply = self.patch_deployment(number, &json_patch_of(json!(edits))?).await?;
        self.note_admission(number, &reply, version).await
    }

    fn manifest(
        &self,
        target: &Value,
        template: Value,
        number: u32,
        version: &str,
        planned: &[Copy],
        budget: u32,
    ) -> Value {
        let mut manifest = revision::manifest(target, template, &self.key.name, number, budget);
        revision::configure(&mut manifest, version, planned);
        let plan = self.snapshot.seen.plan.as_ref().ok().or(self.snapshot.seen.status.plan.as_ref());
        let label = plan.and_then(|plan| plan.revision_label.as_ref());
        if let Some(key) = label {
            revision::relabel(&mut manifest, key, number);
        }
        manifest
    }

    fn plan_copies(&self, sources: &Sources, number: u32) -> Vec<Copy> {
        let copy = |Source { reference, content, .. }: &Source| Copy {
            kind: reference.kind,
            source: reference.name.clone(),
            name: names::copy(&self.key.name, &reference.name, number),
            is_absent: *content == Content::Missing,
        };
        sources.iter().map(|(source, _)| source).filter(|source| source.content != Content::Live).map(copy).collect()
    }

    /// Renames those whose name an object has, or another Canary could give to one of its own at this moment.
    async fn with_free_names(&self, mut planned: Vec<Copy>, number: u32) -> Result<Vec<Copy>, Failure> {
        for copy in &mut planned {
            let is_contested = {
                let (caches, namespace) = (self.context.caches.lock(), self.key.sibling(""));
                let mut others = caches.canaries.starting_with(&namespace).filter(|(other, _)| *other != self.key);
                // Of two that could spell it, the shorter name keeps it.
                others.any(|(other, _)| self.key.name.starts_with(&format!("{}-", other.name)))
            };
            let key = self.key.sibling(&copy.name);
            if is_contested || self.context.cluster.get(copy.kind.into(), &key).await?.is_some() {
                copy.name = names::distinct_copy(&self.key.name, &copy.source, number);
            }
        }
        Ok(planned)
    }

    /// A namesake that is somebody else's is no copy, and making ours then fails by name.
    async fn has_copy(&self, copy: &Copy, number: u32) -> Result<bool, Failure> {
        let found = self.context.cluster.get(copy.kind.into(), &self.key.sibling(&copy.name)).await?;
        Ok(found.is_some_and(|found| copies::is_copy_of(&found, &self.key.name, number)))
    }

    /// The template's config as it is now, if that is still this version's.
    async fn sources(&self, template: &Value, version: &str) -> Result<Option<Sources>, Failure> {
        let Some(digest) = version::config(version) else { return Ok(Some(Vec::new())) };
        let references = self.context.controller.versioned(&copies::references(&mut template.clone()));
        let sources = config::fetch(&self.context.cluster, self.key, &references).await?;
        Ok((config::digest(sources.iter().map(|(source, _)| source)).as_deref() == Some(digest)).then_some(sources))
    }
}
