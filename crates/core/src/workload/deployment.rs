//! The little that is kept in memory of each Deployment, the user's or a revision.

use compact_str::CompactString;
use serde_json::Value;

use super::config::{self, CopyId, Reference};
use super::replica_set::ReplicaSet;
use super::rollout_status::RolloutStatus;
use super::{count, labels, list, metadata, number, our_fields, pods, template, text};
use crate::rollout::{Amount, Labels, Pods, Revision, Strategy, Target};
use haldane_base::names::{
    self, ADMITTED_ANNOTATION, BUDGET_ANNOTATION, CANARY_LABEL, CONFIG_ANNOTATION, HANDED_BACK_ANNOTATION, MANAGER,
    PARKED_LABEL, RELABEL_ANNOTATION, REVISION_LABEL, UNPROVEN_ANNOTATION,
};
use haldane_base::{Span, version};

/// A Deployment's summary, with no template.
#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub uid: String,
    pub generation: i64,
    pub terminating: bool,
    /// The hash of its template as it was written. A revision's has its config's digest too.
    pub hash: String,
    /// The hash of its template as it stands, where admission changed that in one of our writes.
    admitted_hash: Option<Box<str>>,
    /// Empty for a revision.
    pub config: Vec<Reference>,
    /// The tags of its images. Empty for a revision.
    pub tags: CompactString,
    /// The digest of the labels and annotations that it gives its revisions, or that a revision was given.
    pub metadata: CompactString,
    pub handed_back: Option<Box<HandedBack>>,
    pub stamp: Option<String>,
    pub paused: bool,
    pub strategy: Strategy,
    pub deadline: Span,
    pub min_ready_seconds: u32,
    pub pods: Pods,
    pub rollout: RolloutStatus,
    /// Its pods' labels, with the values that the user wrote.
    pub pod_labels: Labels,
    /// Empty for a revision.
    pub selector_keys: Vec<String>,
    /// The digest of its selector. Empty for a revision.
    selector: CompactString,
    pub replicas_writer: Option<String>,
    /// Where haldane stands in its `managedFields`.
    pub our_fields: Option<usize>,
    pub mark: Option<Box<Mark>>,
}

/// What says that a Deployment uses a revision's copies of its config.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct HandedBack {
    pub revision: u32,
    pub version: String,
    /// The hash of the template that names those copies.
    pub template: String,
}

/// What says that a Deployment is a revision.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub canary: CompactString,
    pub number: u32,
    /// The copies of its config, which its pods need in order to start.
    pub copies: Box<[CopyId]>,
    budget: u32,
    tried_against: Option<u32>,
    owner: Option<String>,
    running_labels: Labels,
    /// Its template has changed since it was made.
    retemplated: bool,
    /// Why its ReplicaSet cannot be made.
    refusal: Option<String>,
}

impl Deployment {
    /// Summarises a whole object.
    pub fn read(object: &Value) -> Self {
        let (mut template, mark) = (template::of(object), mark(object).map(Box::new));
        let annotation = |name: &str| object["metadata"]["annotations"][name].as_str();
        let digest = annotation(CONFIG_ANNOTATION).filter(|_| mark.is_some());
        let managers = list(object, "/metadata/managedFields");
        let mut others = managers.iter().filter(|entry| entry["manager"] != MANAGER);
        let writer = others.rfind(|entry| entry.pointer("/fieldsV1/f:spec/f:replicas").is_some());
        let deadline = Some(count(object, "/spec/progressDeadlineSeconds")).filter(|&seconds| seconds > 0);
        let (config, tags) = match mark {
            Some(_) => Default::default(),
            None => (config::references(&mut template), template::tags(&template).into()),
        };
        let pod_labels = match mark.as_ref().filter(|_| annotation(RELABEL_ANNOTATION).is_none()) {
            Some(mark) => mark.running_labels.clone(),
            None => labels(&template, "/metadata/labels"),
        };
        let hash = template::hash(template);
        let written = annotation(ADMITTED_ANNOTATION).and_then(|pair| pair.strip_prefix(&hash)?.strip_prefix('='));
        Self {
            uid: text(object, "/metadata/uid").unwrap_or_default(),
            generation: count(object, "/metadata/generation").into(),
            terminating: text(object, "/metadata/deletionTimestamp").is_some(),
            stamp: template::stamp(object),
            paused: object["spec"]["paused"] == true,
            strategy: strategy(&object["spec"]["strategy"]),
            deadline: Span::secs(deadline.unwrap_or(600).into()),
            min_ready_seconds: count(object, "/spec/minReadySeconds"),
            pods: pods(object),
            rollout: RolloutStatus::read(object),
            pod_labels,
            selector_keys: if mark.is_some() { Vec::new() } else { selector_keys(&object["spec"]["selector"]) },
            selector: if mark.is_some() {
                CompactString::default()
            } else {
                names::digest(object["spec"]["selector"].to_string().as_bytes()).into()
            },
            replicas_writer: writer.and_then(|entry| text(entry, "/manager")),
            our_fields: our_fields(object),
            config,
            tags,
            metadata: if mark.is_some() { metadata::given_digest(object) } else { metadata::digest(object) }.into(),
            handed_back: annotation(HANDED_BACK_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()),
            hash: version::of(written.unwrap_or(&hash), digest),
            admitted_hash: written.map(|_| hash.into()),
            mark,
        }
    }

    /// Whether it is the one that a parked autoscaler points at.
    pub fn is_decoy(&self) -> bool {
        self.selector_keys == [PARKED_LABEL]
    }

    /// The revision whose copies its pods use since a hand-back, and which must therefore stay.
    pub fn uses_copies_of(&self) -> Option<u32> {
        let revision = self.handed_back.as_ref()?.revision;
        self.config.iter().any(|used| used.name.ends_with(&format!("-v{revision}"))).then_some(revision)
    }

    /// The Deployment as a step sees a target. `sets` are its ReplicaSets that have pods.
    pub fn as_target(&self, sets: &[&ReplicaSet]) -> Target {
        Target {
            rollback_surge: None,
            uid: self.uid.clone(),
            generation: self.generation,
            hash: self.hash.clone(),
            labels: self.pod_labels.clone(),
            selector: self.selector.to_string(),
            stamp: self.stamp.clone(),
            replicas: self.pods.replicas,
            replicas_writer: self.replicas_writer.clone(),
            paused: self.paused,
            strategy: self.strategy,
            deadline: self.deadline,
            pods: Pods::sum(sets.iter().map(|set| &set.pods)),
            active: sets.iter().map(|set| self.as_written(set)).collect(),
        }
    }

    /// The hash of one of its ReplicaSets, without what admission added to the template in a write of ours.
    pub fn as_written(&self, set: &ReplicaSet) -> String {
        if self.admitted_hash.as_deref() == Some(&set.hash) { &self.hash } else { &set.hash }.clone()
    }

    /// The Deployment as a step sees it, if it is a revision. `sets` are its ReplicaSets that have pods.
    pub fn as_revision(&self, sets: &[&ReplicaSet], target_uid: Option<&str>) -> Option<Revision> {
        let mark = self.mark.as_ref()?;
        // One ReplicaSet with another stamp is a restart that has not made its new pods yet.
        let restarting = sets.len() > 1 || sets.iter().any(|set| set.stamp != self.stamp);
        let oldest = sets.iter().min_by_key(|set| (&set.created, &set.stamp));
        Some(Revision {
            number: mark.number,
            hash: self.hash.clone(),
            labels: mark.running_labels.clone(),
            stamp: self.stamp.clone(),
            restarting_from: oldest.filter(|_| restarting).map(|set| set.stamp.clone()),
            budget: mark.budget,
            tried_against: mark.tried_against,
            owned: mark.owner.as_deref() == target_uid,
            retemplated: mark.retemplated,
            lacks_config: false,
            metadata: Default::default(),
            autoscaler: None,
            protection: None,
            pods: match &mark.refusal {
                // Kubernetes then never moves observedGeneration, and waiting for it would stop the rollback.
                Some(refusal) if sets.is_empty() => {
                    Pods { current: true, trouble: Some(refusal.clone()), ..self.pods.clone() }
                }
                _ => self.pods.clone(),
            },
        })
    }
}

fn mark(object: &Value) -> Option<Mark> {
    let metadata = &object["metadata"];
    let refused =
        list(object, "/status/conditions").iter().find(|condition| condition["reason"] == "ReplicaSetCreateError");
    let copy_id =
        |copy: &config::Copy| CopyId::new(copy.kind, metadata["namespace"].as_str().unwrap_or_default(), &copy.name);
    Some(Mark {
        canary: metadata["labels"][CANARY_LABEL].as_str()?.into(),
        number: metadata["labels"][REVISION_LABEL].as_str()?.parse().ok()?,
        copies: config::copies(object).iter().filter(|copy| !copy.is_absent).map(copy_id).collect(),
        budget: metadata["annotations"][BUDGET_ANNOTATION].as_str().and_then(|budget| budget.parse().ok()).unwrap_or(0),
        tried_against: metadata["annotations"][UNPROVEN_ANNOTATION].as_str().map(|number| number.parse().unwrap_or(0)),
        owner: text(metadata, "/ownerReferences/0/uid"),
        running_labels: labels(object, "/spec/template/metadata/labels"),
        retemplated: metadata["annotations"]["deployment.kubernetes.io/revision"]
            .as_str()
            .is_some_and(|count| count != "1"),
        refusal: refused.and_then(|condition| text(condition, "/message")),
    })
}

fn selector_keys(selector: &Value) -> Vec<String> {
    let expressions = list(selector, "/matchExpressions").iter().filter_map(|expression| text(expression, "/key"));
    labels(selector, "/matchLabels").iter().map(|(key, _)| key.into()).chain(expressions).collect::<Box<[_]>>().into()
}

fn strategy(written: &Value) -> Strategy {
    let amount = |field: &str| {
        let value = &written["rollingUpdate"][field];
        let percent = value.as_str().and_then(|text| text.strip_suffix('%')?.trim().parse().ok());
        number(value).map_or(Amount::Percent(percent.unwrap_or(25)), Amount::Pods)
    };
    if written["type"] == "Recreate" {
        Strategy::Recreate
    } else {
        Strategy::Rolling { surge: amount("maxSurge"), unavailable: amount("maxUnavailable") }
    }
}
