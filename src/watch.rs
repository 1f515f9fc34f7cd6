//! Watches on the API server. kube's watcher is compiled anew for each type that it gives, so every watch of whole
//! objects gives the one type here.

use std::borrow::Cow;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::{DynamicResourceScope, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Error, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// An object of any kind, as JSON text. A page of these takes a tenth of the memory that it would take parsed.
#[derive(Clone, Debug)]
pub struct RawObject {
    /// Only the version, which is all that a watcher asks of it.
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

/// An object of any kind, of which only the metadata was asked for.
pub type Metadata = PartialObjectMeta<DynamicObject>;

/// The objects of one kind, in a namespace or in all.
pub fn api<K>(client: Client, kind: &ApiResource, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
{
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, kind),
        None => Api::all_with(client, kind),
    }
}

/// Each listing of these objects, and each change after it. The caller decides how soon a failure is tried again.
pub fn objects(api: Api<RawObject>, config: Config) -> BoxStream<'static, Result<Event<RawObject>, Error>> {
    watcher::watcher(api, config).boxed()
}

/// Each listing of these objects' metadata, and each change after it. A failure is tried again after a while.
pub fn metadata(api: Api<Metadata>, page_size: u32) -> BoxStream<'static, Result<Event<Metadata>, Error>> {
    watcher::watcher(api, Config::default().page_size(page_size)).default_backoff().boxed()
}

/// Each state of one object, and None when it is gone. A failure is tried again after a while.
pub fn one<K>(api: Api<K>, name: &str) -> impl Stream<Item = Result<Option<K>, Error>> + Unpin + Send + use<K>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    states(as_raw(api), name).map(|state| state?.as_ref().map(RawObject::parse).transpose())
}

/// Each state of every object. A failure is tried again after a while.
pub fn all<K>(api: Api<K>) -> impl Stream<Item = Result<K, Error>> + Unpin + Send
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    objects(as_raw(api), Config::default()).default_backoff().applied_objects().map(|object| object?.parse()).boxed()
}

fn states(api: Api<RawObject>, name: &str) -> BoxStream<'static, Result<Option<RawObject>, Error>> {
    watcher::watch_object(api, name).default_backoff().boxed()
}

fn as_raw<K: Resource<DynamicType = ()>>(typed: Api<K>) -> Api<RawObject> {
    let namespace = typed.namespace().map(String::from);
    api(typed.into_client(), &ApiResource::erase::<K>(&()), namespace.as_deref())
}

impl RawObject {
    /// The object as a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(self.json.get()).map_err(|error| Error::WatchFailed(kube::Error::SerdeError(error)))
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Version,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Object { metadata } = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { resource_version: metadata.resource_version, ..ObjectMeta::default() }, json })
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(kind)
    }

    fn group(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(kind)
    }

    fn version(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(kind)
    }

    fn plural(kind: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(kind)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use kube::api::{ObjectList, WatchEvent};
    use serde_json::Value;

    use super::*;

    #[test]
    fn an_object_that_is_too_deep_to_parse_fails_neither_its_listing_nor_its_event() {
        let deep =
            format!(r#"{{"metadata": {{"resourceVersion": "7"}}, "spec": {}1{}}}"#, "[".repeat(9000), "]".repeat(9000));
        let plain = r#"{"metadata": {"name": "web", "resourceVersion": "8"}}"#;
        let list = format!(r#"{{"kind": "List", "apiVersion": "v1", "metadata": {{}}, "items": [{deep}, {plain}]}}"#);
        let items = serde_json::from_str::<ObjectList<RawObject>>(&list).unwrap().items;
        assert!(items[0].parse::<Value>().is_err());
        assert_eq!(items[1].parse::<Value>().unwrap()["metadata"]["name"], "web");

        let event = serde_json::from_str::<WatchEvent<RawObject>>(&format!(r#"{{"type": "ADDED", "object": {deep}}}"#));
        let Ok(WatchEvent::Added(added)) = event else { panic!("{event:?}") };
        assert_eq!(added.meta().resource_version.as_deref(), Some("7"));
    }
}
