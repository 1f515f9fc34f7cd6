//! The targets of every kind, and Knative's Revisions.

use serde_json::Value;

use super::{Cached, Caches, StoreOf};
use crate::controller::client::{self, Key, Kind};
use haldane_api::TargetKind;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::knative;
use haldane_core::workload::stateful_set::StatefulSet;

impl Caches {
    /// What a workload of any kind has in common with a Deployment, and its `resourceVersion`.
    pub fn target(&self, kind: TargetKind, key: &Key) -> Option<(&Deployment, &str)> {
        match kind {
            TargetKind::Deployment => self.deployments.entry(key).map(|held| (&held.value, &*held.version)),
            TargetKind::StatefulSet => self.stateful_sets.entry(key).map(|held| (&held.value.common, &*held.version)),
            TargetKind::KnativeService => {
                self.knative_services.entry(key).map(|held| (&held.value.common, &*held.version))
            }
        }
    }
}

impl Cached for StatefulSet {
    const KIND: Kind = client::of_target(TargetKind::StatefulSet);
    const IS_WRITTEN: bool = true;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Some(StatefulSet::read(object)))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.stateful_sets;

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        caches.around(key)
    }
}

impl Cached for knative::Service {
    const KIND: Kind = client::of_target(TargetKind::KnativeService);
    const IS_WRITTEN: bool = true;

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(Some(knative::Service::read(object)))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.knative_services;

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        caches.around(key)
    }
}

impl Cached for knative::Revision {
    const KIND: Kind = client::kind("serving.knative.dev", "Revision", "revisions");

    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        Ok(knative::Revision::read(object))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.knative_revisions;

    fn parent(&self) -> Option<&str> {
        Some(&self.service)
    }

    fn concerns(&self, key: &Key, caches: &Caches) -> Vec<Key> {
        caches.around(&key.sibling(&self.service))
    }
}
