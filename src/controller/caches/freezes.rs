//! The cluster's Freezes, and which of them a Canary must keep to.

use serde::Deserialize;
use serde_json::Value;

use super::{Cached, Caches, StoreOf};
use crate::controller::client::{self, Key, Kind};
use haldane_api::{FreezeSpec, Selector};
use haldane_core::hours;

/// What is kept of a Freeze.
#[derive(Clone, Debug, PartialEq)]
pub struct Freeze(FreezeSpec);

impl Cached for Freeze {
    const KIND: Kind = client::FREEZE;

    /// Kubernetes takes a few times that cannot be read here, such as the end of the year 9999. Such a Freeze is in force until it is mended.
    fn read(object: &Value) -> Result<Option<Self>, serde_json::Error> {
        let in_force = |error| FreezeSpec {
            namespace_selector: Selector::deserialize(&object["spec"]["namespaceSelector"]).ok(),
            note: Some(format!("it cannot be read: {error}")),
            ..FreezeSpec::default()
        };
        Ok(Some(Self(Option::deserialize(&object["spec"]).map_or_else(in_force, Option::unwrap_or_default))))
    }

    const STORE: StoreOf<Self> = |caches| &mut caches.freezes;

    fn concerns(&self, _: &Key, caches: &Caches) -> Vec<Key> {
        caches.canaries.keys().cloned().collect()
    }
}

impl Caches {
    /// Whether the selector picks this namespace. One that the cache has yet to see is taken as picked.
    pub fn selects_namespace(&self, selector: &Selector, name: &str) -> bool {
        self.namespaces.get(&Key::new("", name)).is_none_or(|namespace| selector.matches(&namespace.0))
    }

    /// The Freezes that select this namespace.
    pub fn freezes_of(&self, namespace: &str) -> Vec<hours::Freeze> {
        let of_namespace = |(key, Freeze(spec)): (&Key, &Freeze)| {
            let FreezeSpec { namespace_selector, from, until, note } = spec;
            let is_selected =
                namespace_selector.as_ref().is_none_or(|selector| self.selects_namespace(selector, namespace));
            is_selected.then(|| hours::Freeze {
                name: key.name.to_string(),
                from: *from,
                until: *until,
                note: note.clone(),
            })
        };
        self.freezes.iter().filter_map(of_namespace).collect()
    }
}
