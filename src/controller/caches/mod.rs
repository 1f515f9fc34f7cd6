//! What is cached of each kind, and which Canaries a change to it concerns.

mod copies;
pub mod foreign;
pub mod freezes;
pub mod on_demand;
mod store;
pub mod summary;
mod targets;

use std::fmt::Debug;

use compact_str::CompactString;
use kube::Resource;
use serde::Deserialize;
use serde_json::Value;

use super::client::{self, Key, Kind};
use haldane_api::{self as api, CanarySpec, CanaryStatus, Command, ConfigKind, Outcome, Routing, TemplateSpec};
use haldane_base::names;
use haldane_core::rollout::Labels;
use haldane_core::workload::archive::Archived;
use haldane_core::workload::autoscaler::Autoscaler;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::disruption::Disruption;
use haldane_core::workload::endpoints::Slice;
use haldane_core::workload::knative;
use haldane_core::workload::replica_set::ReplicaSet;
use haldane_core::workload::stateful_set::StatefulSet;
use store::Store;
use summary::Summary;

/// A store for each kind that is watched.
#[derive(Default)]
pub struct Caches {
    pub canaries: Store<Canary>,
    pub templates: Store<Template>,
    pub cluster_templates: Store<ClusterTemplate>,
    pub foreign: foreign::Templates,
    pub on_demand: on_demand::Watches,
    pub fleets: Store<Fleet>,
    pub freezes: Store<freezes::Freeze>,
    pub runs: Store<Run>,
    pub deployments: Store<Deployment>,
    pub replica_sets: Store<ReplicaSet>,
    pub stateful_sets: Store<StatefulSet>,
    pub knative_services: Store<knative::Service>,
    pub knative_revisions: Store<knative::Revision>,
    pub archive: Store<Archived>,
    pub autoscalers: Store<Autoscaler>,
    pub disruption_budgets: Store<Disruption>,
    pub copies: copies::Copies,
    pub services: Store<Service>,
    pub slices: Store<Slice>,
    pub namespaces: Store<Namespace>,
}

/// What is kept of a Canary.
#[derive(Clone, Debug, PartialEq)]
pub struct Canary {
    pub uid: String,
    pub created: CompactString,
    pub generation: i64,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    pub spec: CanarySpec,
    pub status: CanaryStatus,
}

/// What is kept of an AnalysisTemplate.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub TemplateSpec);

/// What is kept of a ClusterAnalysisTemplate.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterTemplate(pub api::ClusterTemplateSpec);

/// A namespace's labels, which policies select by.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace(pub Labels);

/// What is kept of an AnalysisRun.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    canary: CompactString,
    pub number: u32,
    pub owner: Option<String>,
    pub commands: Vec<Command>,
    pub outcome: Option<Outcome>,
}

/// What is kept of a Service: one of the user's, or one that haldane made for a side.
#[derive(Clone, Debug, PartialEq)]
pub enum Service {
    Users { selector: Labels, publishes_unready: bool },
    Side { canary: String, made_for: Box<Routing> },
}

type StoreOf<T> = fn(&mut Caches) -> &mut Store<T>;

/// A kind that is watched and kept in a store.
pub trait Cached: Clone + Debug + PartialEq + Send + 'static {
    const KIND: Kind;
    const LABEL: Option<&str> = None;
    /// A write to it can conflict, so a new version is news even when all that we keep is the same.
    const IS_WRITTEN: bool = false;

    /// `Ok(None)` is an object of no interest.
    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error>;
    /// Where its objects are kept.
    const STORE: StoreOf<Self>;
    /// Whether it is worth its room, as the other caches stand. One that is needed later must be read again.
    fn is_needed(&self, _: &Key, _: &Caches) -> bool {
        true
    }

    /// The name that it is looked up by, such as its owner's.
    fn parent(&self) -> Option<&str> {
        None
    }
    /// The Canaries that a change to it wakes: its parent, or with none all those of its namespace.
    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        let neighbours = || caches.canaries.keys_where(Some(&key.namespace), |_| true);
        self.parent().map_or_else(neighbours, |canary| vec![key.sibling(canary)])
    }
}

impl Caches {
    /// Takes an object unless a later version has been taken since `epoch`. Gives the Canaries to wake.
    pub fn put<T: Cached>(&mut self, object: Summary<T>, epoch: u64) -> Vec<Key> {
        let Summary { key, version, value } = object;
        if T::STORE(self).is_ahead_of(&key, &version, epoch) {
            return Vec::new();
        }
        let Some(value) = value else {
            return T::STORE(self).remove(&key, Some(&version)).map(|old| old.concerns(&key, self)).unwrap_or_default();
        };
        if !value.is_needed(&key, self) {
            // It has not gone, so a later reading of this very version must be taken.
            let before = version.parse::<u128>().map(|version| version.saturating_sub(1).to_string()).ok();
            return T::STORE(self)
                .remove(&key, before.as_deref())
                .map(|old| old.concerns(&key, self))
                .unwrap_or_default();
        }
        let held = T::STORE(self).entry(&key);
        let is_news = held.is_none_or(|held| held.value != value || (T::IS_WRITTEN && held.version != version));
        let mut concerned = if is_news { value.concerns(&key, self) } else { Vec::new() };
        let parent = value.parent().map(CompactString::from);
        let replaced = T::STORE(self).put(key.clone(), version, parent.clone(), value);
        if let Some(old) = replaced.filter(|old| old.parent() != parent.as_deref()) {
            concerned.extend(old.concerns(&key, self));
        }
        concerned
    }

    /// Takes an object out, and gives the Canaries to wake.
    pub fn remove<T: Cached>(&mut self, key: &Key) -> Vec<Key> {
        T::STORE(self).remove(key, None).map(|old| old.concerns(key, self)).unwrap_or_default()
    }

    /// The Canaries that target this Deployment, or whose revision or decoy it is.
    fn around(&self, deployment: &Key) -> Vec<Key> {
        let mark = self.deployments.get(deployment).and_then(|deployment| deployment.parent());
        let targeting = self.canaries.children(deployment).into_iter().map(|(name, _)| name);
        let decoy_of = deployment.name.strip_suffix(names::DECOY_SUFFIX);
        let parking = decoy_of.filter(|name| self.canaries.get(&deployment.sibling(name)).is_some());
        targeting.chain(mark).chain(parking).map(|name| deployment.sibling(name)).collect()
    }

    /// The Canaries whose target uses this ConfigMap or Secret.
    pub fn using(&self, kind: ConfigKind, config: &Key) -> Vec<Key> {
        let uses = |canary: &Canary| {
            let target = self.deployments.get(&config.sibling(&canary.spec.target_ref.name));
            target.is_some_and(|target| target.config.iter().any(|used| used.kind == kind && used.name == config.name))
        };
        self.canaries.keys_where(Some(&config.namespace), uses)
    }
}

impl Cached for Canary {
    const KIND: Kind = client::CANARY;
    const IS_WRITTEN: bool = true;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        let canary = api::Canary::deserialize(object)?;
        Ok(Some(Self {
            uid: canary.meta().uid.clone().unwrap_or_default(),
            created: object["metadata"]["creationTimestamp"].as_str().unwrap_or_default().into(),
            generation: canary.meta().generation.unwrap_or_default(),
            deleting: canary.meta().deletion_timestamp.is_some(),
            finalizers: canary.metadata.finalizers.unwrap_or_default(),
            spec: canary.spec,
            status: canary.status.unwrap_or_default(),
        }))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.canaries;

    fn parent(&self) -> Option<&str> {
        Some(&self.spec.target_ref.name)
    }

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        [vec![key.clone()], caches.around(&key.sibling(&self.spec.target_ref.name))].concat()
    }
}

impl Cached for Template {
    const KIND: Kind = client::TEMPLATE;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        TemplateSpec::deserialize(&object["spec"]).map(|spec| Some(Self(spec)))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.templates;
}

impl Cached for ClusterTemplate {
    const KIND: Kind = client::CLUSTER_TEMPLATE;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        // In two parts, since serde's `flatten` would compile a second parser of templates.
        let (template, enforce) =
            (Deserialize::deserialize(&object["spec"])?, Option::deserialize(&object["spec"]["enforce"])?);
        Ok(Some(Self(api::ClusterTemplateSpec { template, enforce })))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.cluster_templates;

    fn concerns(&self, _: &Key, caches: &Caches) -> Vec<Key> {
        caches.canaries.keys().cloned().collect()
    }
}

impl Cached for Run {
    const KIND: Kind = client::RUN;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        // The name is what the admission policy checks a command against, so nothing else may say whose it is.
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let Some((canary, number)) = names::split_revision(name) else { return Ok(None) };
        Ok(Some(Self {
            canary: canary.into(),
            number,
            owner: object["metadata"]["ownerReferences"][0]["uid"].as_str().map(String::from),
            commands: Option::deserialize(&object["spec"]["commands"])?.unwrap_or_default(),
            outcome: Outcome::deserialize(&object["status"]["outcome"]).ok(),
        }))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.runs;

    fn parent(&self) -> Option<&str> {
        Some(&self.canary)
    }
}

impl Cached for Deployment {
    const KIND: Kind = client::DEPLOYMENT;
    const IS_WRITTEN: bool = true;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Some(Deployment::read(object)))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.deployments;

    fn parent(&self) -> Option<&str> {
        self.mark.as_ref().map(|mark| mark.canary.as_str())
    }

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        caches.around(key).into_iter().chain(self.parent().map(|canary| key.sibling(canary))).collect()
    }
}

impl Cached for ReplicaSet {
    const KIND: Kind = client::REPLICA_SET;
    const IS_WRITTEN: bool = true;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(ReplicaSet::read(object))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.replica_sets;

    /// Most of a cluster's have no pods. Such a one matters only in place, as a side or as the target's version.
    fn is_needed(&self, key: &Key, caches: &Caches) -> bool {
        let owner = key.sibling(&self.owner);
        let may_use = |(_, canary): (_, &Canary)| {
            let (status, Some(target)) = (&canary.status, caches.deployments.get(&owner)) else { return false };
            let mut versions = status.stable.iter().chain(&status.canary).map(|side| &side.hash).chain([&target.hash]);
            let is_in_place = status.in_place.is_some() || canary.spec.mode == Some(api::Mode::InPlace);
            is_in_place && (!self.pods.current || versions.any(|hash| *hash == target.as_written(self)))
        };
        self.has_pods() || caches.canaries.children(&owner).into_iter().any(may_use)
    }

    fn parent(&self) -> Option<&str> {
        Some(&self.owner)
    }

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        caches.around(&key.sibling(&self.owner))
    }
}

impl Cached for Archived {
    const KIND: Kind = client::CONTROLLER_REVISION;
    const LABEL: Option<&str> = Some(names::CANARY_LABEL);

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Archived::read(object))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.archive;

    fn parent(&self) -> Option<&str> {
        Some(&self.canary)
    }
}

impl Cached for Autoscaler {
    const KIND: Kind = client::AUTOSCALER;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Autoscaler::read(object))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.autoscalers;

    fn parent(&self) -> Option<&str> {
        Some(&self.target)
    }

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        caches.around(&key.sibling(&self.target))
    }
}

impl Cached for Disruption {
    const KIND: Kind = client::DISRUPTION_BUDGET;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Disruption::read(object))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.disruption_budgets;
}

impl Cached for Service {
    const KIND: Kind = client::SERVICE;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        let selector = haldane_core::workload::labels(object, "/spec/selector");
        Ok(match object["metadata"]["labels"][names::CANARY_LABEL].as_str() {
            Some(canary) => haldane_core::routing::made_for(object)
                .map(|routing| Self::Side { canary: canary.into(), made_for: routing.into() }),
            None if selector.is_empty() || object["metadata"]["labels"][names::CHECK_LABEL].is_string() => None,
            None => Some(Self::Users {
                selector,
                publishes_unready: haldane_core::workload::preview::calls_unready_pods(object),
            }),
        })
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.services;

    fn parent(&self) -> Option<&str> {
        match self {
            Self::Users { .. } => None,
            Self::Side { canary, .. } => Some(canary),
        }
    }
}

impl Cached for Slice {
    const KIND: Kind = client::ENDPOINT_SLICE;
    const LABEL: Option<&str> = Some(names::CANARY_LABEL);

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Slice::read(object))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.slices;

    fn parent(&self) -> Option<&str> {
        Some(&self.canary)
    }
}

impl Cached for Namespace {
    const KIND: Kind = client::NAMESPACE;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Some(Self(haldane_core::workload::labels(object, "/metadata/labels"))))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.namespaces;

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        caches.canaries.keys_where(Some(&key.name), |_| true)
    }
}

/// What is kept of a Fleet.
#[derive(Clone, Debug, PartialEq)]
pub struct Fleet {
    pub uid: String,
    pub generation: i64,
    pub spec: api::FleetSpec,
    pub status: api::FleetStatus,
}

impl Cached for Fleet {
    const KIND: Kind = client::FLEET;
    const IS_WRITTEN: bool = true;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        let api::Fleet { metadata, spec, status } = api::Fleet::deserialize(object)?;
        let (uid, generation) = (metadata.uid.unwrap_or_default(), metadata.generation.unwrap_or_default());
        Ok(Some(Self { uid, generation, spec, status: status.unwrap_or_default() }))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.fleets;

    fn concerns(&self, key: &Key, _: &Caches) -> Vec<Key> {
        vec![task_key(key)]
    }
}

/// The key of a Fleet's task, which also names its AnalysisRuns. No Canary may have such a name.
pub fn task_key(fleet: &Key) -> Key {
    fleet.sibling(&format!("{}{}", names::FLEET_PREFIX, fleet.name))
}
