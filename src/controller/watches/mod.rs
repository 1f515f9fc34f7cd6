//! Keeps the caches filled, and wakes the Canaries that a change concerns.

pub mod check_watch;
pub mod labelled;
pub mod on_demand;
pub mod pod_watch;
pub mod route_watch;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use kube::core::{NamespaceResourceScope, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::caches::summary::Summary;
use super::caches::{self, Cached};
use super::client::Key;
use super::context::{Context, Controller, Scope};
use super::error::Error;
use haldane_api::ConfigKind;
use haldane_base::names::CANARY_LABEL;
use haldane_core::workload::config::CopyId;
use haldane_core::workload::{archive, autoscaler, deployment, disruption, endpoints, replica_set};

/// Small pages bound the memory that a listing takes.
const PAGE_SIZE: u32 = 50;

/// One kind of object.
struct Watched {
    follow: fn(Arc<Context>, Scope) -> BoxFuture<'static, ()>,
    refusal: fn(kube::Client, Scope) -> BoxFuture<'static, Option<Error>>,
}

fn watched<T: Cached>() -> Watched {
    Watched {
        follow: |context, scope| follow::<T>(context, scope).boxed(),
        refusal: |client, scope| refusal(scope.api::<T>(client), T::KIND.plural).boxed(),
    }
}

/// A kind that is only ever read by name.
trait Config:
    kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + k8s_openapi::Resource
    + Clone
    + Debug
    + Send
    + Sync
    + 'static
{
    const IS: ConfigKind;
}

impl Config for ConfigMap {
    const IS: ConfigKind = ConfigKind::ConfigMap;
}

impl Config for Secret {
    const IS: ConfigKind = ConfigKind::Secret;
}

fn config<K: Config>() -> Watched {
    Watched {
        follow: |context, scope| follow_config::<K>(context, scope).boxed(),
        refusal: |client, scope| refusal(scope.metadata::<K>(client), K::URL_PATH_SEGMENT).boxed(),
    }
}

impl Scope {
    fn all(controller: &Controller) -> Vec<Self> {
        let listed = controller.namespaces.iter().cloned().map(Some);
        let served = listed.chain(controller.namespaces.is_empty().then_some(None));
        [Self::Cluster].into_iter().chain(served.map(Self::Served)).collect()
    }

    fn kinds(&self, controller: &Controller) -> Vec<Watched> {
        let secrets = (!controller.live_secrets).then(config::<Secret>);
        match self {
            Self::Cluster => vec![
                watched::<caches::ClusterTemplate>(),
                watched::<caches::freezes::Freeze>(),
                watched::<caches::Namespace>(),
            ],
            Self::Served(_) => [
                watched::<caches::Canary>(),
                watched::<caches::Template>(),
                watched::<caches::Fleet>(),
                watched::<caches::Run>(),
                watched::<caches::Service>(),
                watched::<deployment::Deployment>(),
                watched::<replica_set::ReplicaSet>(),
                watched::<archive::Archived>(),
                watched::<autoscaler::Autoscaler>(),
                watched::<disruption::Disruption>(),
                watched::<endpoints::Slice>(),
                config::<ConfigMap>(),
            ]
            .into_iter()
            .chain(secrets)
            .collect(),
        }
    }

    fn metadata<K: Config>(&self, client: kube::Client) -> Api<PartialObjectMeta<K>> {
        match self.namespace() {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }

    fn api<T: Cached>(&self, client: kube::Client) -> Api<Summary<T>> {
        match self.namespace() {
            Some(namespace) => Api::namespaced_with(client, namespace, &()),
            None => Api::all(client),
        }
    }
}

/// A replica that could never lead must not look ready. One namespace that is gone stops no other.
pub async fn check(controller: &Controller) -> Result<(), Error> {
    let mut refused = Vec::new();
    let scopes = Scope::all(controller);
    for scope in &scopes {
        let ask = |kind: Watched| (kind.refusal)(controller.client.clone(), scope.clone());
        let refusals = join_all(scope.kinds(controller).into_iter().map(ask));
        match refusals.await.into_iter().flatten().next() {
            Some(why) if *scope == Scope::Cluster || refused.len() + 2 == scopes.len() => return Err(why),
            Some(why) => refused.push(why),
            None => {}
        }
    }
    refused.iter().for_each(|why| tracing::warn!("a namespace is not served until this is mended: {why}"));
    Ok(())
}

/// Why a listing will not work however often it is tried.
async fn refusal<K: kube::Resource + Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    plural: &'static str,
) -> Option<Error> {
    let one = ListParams::default().limit(1);
    let listed = tokio::time::timeout(super::client::TIMEOUT, api.list_metadata(&one)).await;
    let Ok(Err(kube::Error::Api(status))) = listed else { return None };
    match status.code {
        404 => Some(Error::NoCrd(plural)),
        401 | 403 => Some(Error::MayNotList { plural, message: status.message }),
        _ => None,
    }
}

/// Starts the watches on every kind that is always watched. Dropping the set ends them.
pub fn start(context: &Arc<Context>) -> JoinSet<()> {
    let mut watches = JoinSet::new();
    for scope in Scope::all(&context.controller) {
        let kinds = scope.kinds(&context.controller);
        context.expect(scope.clone(), kinds.len());
        kinds.iter().for_each(|kind| drop(watches.spawn((kind.follow)(context.clone(), scope.clone()))));
    }
    watches
}

async fn follow<T: Cached>(context: Arc<Context>, scope: Scope) {
    let (mut listings, mut is_listed) = (listings::<T>(&context, &scope).boxed(), false);
    while let Some(listed) = listings.next().await {
        match listed {
            Ok(()) if !std::mem::replace(&mut is_listed, true) => context.count_listing(&scope),
            Ok(()) => {}
            Err(error) => {
                let namespace = scope.namespace();
                tracing::warn!(kind = T::KIND.name, namespace, %error, "the watch failed, and is tried again");
            }
        }
    }
}

/// Keeps a kind's cache filled while it is polled, and gives the end of each listing, and each failure.
pub fn listings<'a, T: Cached>(
    context: &'a Arc<Context>,
    scope: &'a Scope,
) -> impl Stream<Item = Result<(), watcher::Error>> + Send + 'a {
    let config = watcher::Config { label_selector: T::LABEL.map(String::from), ..watcher::Config::default() };
    let (api, mut epoch) = (scope.api::<T>(context.cluster.client.clone()), 0);
    let mut take = move |event| {
        let (mut caches, ends_listing) = (context.caches.lock(), matches!(event, Event::InitDone));
        let concerned = match event {
            Event::Init => {
                epoch = T::STORE(&mut caches).begin_listing();
                Vec::new()
            }
            Event::InitApply(object) | Event::Apply(object) => caches.put::<T>(object, epoch),
            Event::Delete(mut object) => {
                object.value = None;
                caches.put(object, epoch)
            }
            Event::InitDone => {
                let gone = T::STORE(&mut caches).unlisted(epoch, scope.namespace());
                gone.iter().flat_map(|key| caches.remove::<T>(key)).collect()
            }
        };
        drop(caches);
        concerned.into_iter().for_each(|key| context.wake_or_start(key));
        ends_listing.then_some(())
    };
    let events = watcher::watcher(api, config.page_size(PAGE_SIZE)).default_backoff();
    events.filter_map(move |event| std::future::ready(event.map(&mut take).transpose()))
}

/// Asks for metadata alone, and keeps only which of the revisions' copies exist.
async fn follow_config<K: Config>(context: Arc<Context>, scope: Scope) {
    let api = scope.metadata::<K>(context.cluster.client.clone());
    let mut events =
        watcher::watcher(api, watcher::Config::default().page_size(4 * PAGE_SIZE)).default_backoff().boxed();
    let (mut is_listed, mut listing) = (false, BTreeSet::new());
    let key_of = |object: &PartialObjectMeta<K>| Key::new(&object.namespace().unwrap_or_default(), &object.name_any());
    let id_of = |key: &Key| CopyId::new(K::IS, &key.namespace, &key.name);
    while let Some(event) = events.next().await {
        let exists = matches!(event, Ok(Event::Apply(_)));
        let concerned = match event {
            Ok(Event::Init) => {
                listing.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                listing.extend(object.labels().get(CANARY_LABEL).map(|_| id_of(&key_of(&object))));
                continue;
            }
            Ok(Event::Apply(object) | Event::Delete(object)) => {
                let (key, mut caches) = (key_of(&object), context.caches.lock());
                if let Some(canary) = object.labels().get(CANARY_LABEL) {
                    let copies = caches.copies.of_watch(scope.namespace(), K::IS);
                    _ = if exists { copies.insert(id_of(&key)) } else { copies.remove(&id_of(&key)) };
                    context.wake(&key.sibling(canary));
                }
                caches.using(K::IS, &key)
            }
            Ok(Event::InitDone) => {
                *context.caches.lock().copies.of_watch(scope.namespace(), K::IS) = std::mem::take(&mut listing);
                if !std::mem::replace(&mut is_listed, true) {
                    context.count_listing(&scope);
                    continue;
                }
                // Anything may have changed while the watch was down.
                context.canaries_in(&scope)
            }
            Err(error) => {
                let namespace = scope.namespace();
                tracing::warn!(kind = K::KIND, namespace, %error, "the watch failed, and is tried again");
                continue;
            }
        };
        concerned.iter().for_each(|key| context.wake_for_config(key));
    }
}
