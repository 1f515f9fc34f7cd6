//! An object that is cut down to what its cache keeps while it is parsed, so that a listing
//! never holds more than one whole object.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Cached;
use crate::controller::client::Key;
use crate::controller::client::shallow::Shallow;

/// An object's key and version, and what its cache keeps of it.
#[derive(Clone, Debug)]
pub struct Summary<T> {
    /// Only the version, which is all that a watcher asks of it.
    metadata: ObjectMeta,
    pub key: Key,
    /// What the cache keeps, or None for an object of no interest.
    pub value: Option<T>,
}

impl<T: Cached> Summary<T> {
    /// Cuts a whole object down. One that cannot be read is logged, and has no value.
    pub fn of(object: &Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let key = Key::new(text("namespace"), text("name"));
        let value = T::read(object).unwrap_or_else(|error| {
            tracing::warn!(kind = T::KIND.name, namespace = %key.namespace, name = %key.name, %error, "passing over an object that cannot be read");
            None
        });
        let metadata = ObjectMeta { resource_version: Some(text("resourceVersion").into()), ..ObjectMeta::default() };
        Self { metadata, key, value }
    }

    /// Its `resourceVersion`.
    pub fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }
}

impl<'de, T: Cached> Deserialize<'de> for Summary<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Shallow::deserialize(deserializer).map(|Shallow(object)| Self::of(&object))
    }
}

impl<T: Cached> kube::Resource for Summary<T> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        T::KIND.name.into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        T::KIND.group.into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        T::KIND.version.into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        T::KIND.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
