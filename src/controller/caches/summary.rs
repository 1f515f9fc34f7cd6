//! An object that is cut down to what its cache keeps.

use compact_str::CompactString;
use serde_json::Value;

use super::Cached;
use crate::controller::client::Key;

/// An object's key and version, and what its cache keeps of it.
pub struct Summary<T> {
    pub key: Key,
    /// Its `resourceVersion`.
    pub version: CompactString,
    /// What the cache keeps, or None for an object of no interest.
    pub value: Option<T>,
}

impl<T: Cached> Summary<T> {
    /// Cuts a whole object down. One that cannot be read is logged, and has no value.
    pub fn of(object: &Value) -> Self {
        let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
        let key = Key::new(text("namespace"), text("name"));
        let value = T::read(object).map_err(|error| pass_over(T::KIND.name, &key, &error)).unwrap_or_default();
        Self { key, version: text("resourceVersion").into(), value }
    }
}

fn pass_over(kind: &str, Key { namespace, name }: &Key, error: &serde_json::Error) {
    tracing::warn!(kind, %namespace, %name, %error, "passing over an object that cannot be read");
}
