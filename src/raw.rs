//! An object of any kind, as JSON text. kube's calls and serde's parsers are compiled anew for each type that they
//! give, so asking for this one keeps the program small.

use std::borrow::Cow;

use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// An unparsed object. A page of these takes far less memory than one of `Value`s.
#[derive(Clone, Debug)]
pub struct RawObject {
    /// Only the version, which is all that a watcher asks of it.
    metadata: ObjectMeta,
    json: Box<RawValue>,
}

/// A resource that has a Rust type of its own.
pub trait Typed: Resource<DynamicType = ()> + Clone + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned> Typed for K {}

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

/// The same objects as `typed` has, unparsed.
pub fn api_of<K: Resource<DynamicType = ()> + Clone>(typed: &Api<K>) -> Api<RawObject> {
    api(typed.clone().into_client(), &ApiResource::erase::<K>(&()), typed.namespace())
}

impl RawObject {
    /// Parses the text as a `T`, which is for a `Value` or the like.
    pub fn parse<T: DeserializeOwned>(&self) -> kube::Result<T> {
        serde_json::from_str(self.json.get()).map_err(kube::Error::SerdeError)
    }

    /// The object as a resource's own type. It goes by way of a `Value`, for which each such type has its code already.
    pub fn read<K: DeserializeOwned>(&self) -> kube::Result<K> {
        K::deserialize(&self.parse::<Value>()?).map_err(kube::Error::SerdeError)
    }
}

/// In a watch event, this needs `type` to come before `object`, as the API server writes it.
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
