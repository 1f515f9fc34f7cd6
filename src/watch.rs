//! Watches on the API server. kube's watcher is compiled anew for each type that it gives, so every watch of whole
//! objects gives [`RawObject`].

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::Api;
use kube::api::DynamicObject;
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Error, Event};

use crate::raw::{self, RawObject, Typed};

/// An object of any kind, of which only the metadata was asked for.
pub type Metadata = PartialObjectMeta<DynamicObject>;

/// Each listing of these objects, and each change after it. The caller decides how soon a failure is tried again.
pub fn objects(api: Api<RawObject>, config: Config) -> BoxStream<'static, Result<Event<RawObject>, Error>> {
    watcher::watcher(api, config).boxed()
}

/// Each listing of these objects' metadata, and each change after it. A failure is tried again after a while.
pub fn metadata(api: Api<Metadata>, page_size: u32) -> BoxStream<'static, Result<Event<Metadata>, Error>> {
    watcher::watcher(api, Config::default().page_size(page_size)).default_backoff().boxed()
}

/// Each state of one object, and None when it is gone. A failure is tried again after a while.
pub fn one<K: Typed>(api: Api<K>, name: &str) -> impl Stream<Item = Result<Option<K>, Error>> + Unpin + Send + use<K> {
    states(raw::api_of(&api), name)
        .map(|state| state?.map(|object| object.read()).transpose().map_err(Error::WatchFailed))
}

/// Each state of every object. A failure is tried again after a while.
pub fn all<K: Typed>(api: Api<K>) -> impl Stream<Item = Result<K, Error>> + Unpin + Send {
    let objects = objects(raw::api_of(&api), Config::default()).default_backoff().applied_objects().boxed();
    objects.map(|object| object?.read().map_err(Error::WatchFailed))
}

fn states(api: Api<RawObject>, name: &str) -> BoxStream<'static, Result<Option<RawObject>, Error>> {
    watcher::watch_object(api, name).default_backoff().boxed()
}
