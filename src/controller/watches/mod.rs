//! Keeps the caches filled, and wakes the Canaries that a change concerns.

pub mod check_watch;
pub mod labelled;
pub mod on_demand;
pub mod pod_watch;
pub mod route_watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use kube::ResourceExt;
use kube::api::{Api, DynamicObject, ListParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use serde_json::Value;
use tokio::task::JoinSet;

use super::caches::summary::Summary;
use super::caches::{self, Cached, Caches};
use super::client::shallow::Shallow;
use super::client::{Key, Kind};
use super::context::{Context, Controller, Scope};
use super::error::Error;
use crate::raw::{self, RawObject};
use crate::watch::{self, Metadata};
use haldane_api::ConfigKind;
use haldane_base::names::CANARY_LABEL;
use haldane_core::workload::config::CopyId;
use haldane_core::workload::{archive, autoscaler, deployment, disruption, endpoints, replica_set};

/// A connection keeps the buffer that its largest page needed, so small pages bound the memory.
const PAGE_SIZE: u32 = 25;

/// How one kind's objects get into their cache.
#[derive(Clone, Copy)]
pub struct Filler {
    pub kind: Kind,
    label: Option<&'static str>,
    /// Takes one event in a scope, with the epoch of its listing, and gives the Canaries to wake.
    apply_event: fn(&mut Caches, &Scope, &mut u64, Event<Value>) -> Vec<Key>,
}

/// One kind of object.
enum Watched {
    Cached(Filler),
    /// A kind that is only ever read by name.
    Config(ConfigKind),
}

impl Filler {
    /// The one for the cache of `T`.
    pub fn of<T: Cached>() -> Self {
        Self { kind: T::KIND, label: T::LABEL, apply_event: apply_event::<T> }
    }
}

fn watched<T: Cached>() -> Watched {
    Watched::Cached(Filler::of::<T>())
}

impl Watched {
    fn kind(&self) -> Kind {
        match self {
            Self::Cached(filler) => filler.kind,
            Self::Config(kind) => (*kind).into(),
        }
    }
}

impl Scope {
    fn all(controller: &Controller) -> Vec<Self> {
        let listed = controller.namespaces.iter().cloned().map(Some);
        let served = listed.chain(controller.namespaces.is_empty().then_some(None));
        [Self::Cluster].into_iter().chain(served.map(Self::Served)).collect()
    }

    fn kinds(&self, controller: &Controller) -> Vec<Watched> {
        let secrets = (!controller.live_secrets).then_some(Watched::Config(ConfigKind::Secret));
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
                Watched::Config(ConfigKind::ConfigMap),
            ]
            .into_iter()
            .chain(secrets)
            .collect(),
        }
    }
}

/// A replica that could never lead must not look ready. One namespace that is gone stops no other.
pub async fn check(controller: &Controller) -> Result<(), Error> {
    let mut refused = Vec::new();
    let scopes = Scope::all(controller);
    for scope in &scopes {
        let ask = |watched: Watched| refusal(controller.client.clone(), watched.kind(), scope);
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
async fn refusal(client: kube::Client, kind: Kind, scope: &Scope) -> Option<Error> {
    let (api, plural): (Api<DynamicObject>, _) = (raw::api(client, &kind.resource(), scope.namespace()), kind.plural);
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
        for watched in kinds {
            match watched {
                Watched::Cached(filler) => watches.spawn(follow(context.clone(), filler, scope.clone())),
                Watched::Config(kind) => watches.spawn(follow_config(context.clone(), kind, scope.clone())),
            };
        }
    }
    watches
}

async fn follow(context: Arc<Context>, filler: Filler, scope: Scope) {
    let (mut listings, mut is_listed) = (listings(&context, filler, &scope), false);
    while let Some(listed) = listings.next().await {
        match listed {
            Ok(()) if !std::mem::replace(&mut is_listed, true) => context.count_listing(&scope),
            Ok(()) => {}
            Err(error) => {
                let namespace = scope.namespace();
                tracing::warn!(kind = filler.kind.name, namespace, %error, "the watch failed, and is tried again");
            }
        }
    }
}

/// Keeps a kind's cache filled while it is polled, and gives the end of each listing, and each failure.
pub fn listings<'a>(
    context: &'a Arc<Context>,
    filler: Filler,
    scope: &'a Scope,
) -> BoxStream<'a, Result<(), watcher::Error>> {
    let config = watcher::Config { label_selector: filler.label.map(String::from), ..watcher::Config::default() };
    let (api, mut epoch) = (raw::api(context.cluster.client.clone(), &filler.kind.resource(), scope.namespace()), 0);
    let mut take = move |event| {
        let ends_listing = matches!(event, Event::InitDone);
        let concerned = (filler.apply_event)(&mut context.caches.lock(), scope, &mut epoch, event);
        concerned.into_iter().for_each(|key| context.wake_or_start(key));
        ends_listing.then_some(())
    };
    let events = watch::objects(api, config.page_size(PAGE_SIZE)).default_backoff();
    events.filter_map(move |event| std::future::ready(parsed(event).map(&mut take).transpose())).boxed()
}

fn parsed(event: Result<Event<RawObject>, watcher::Error>) -> Result<Event<Value>, watcher::Error> {
    let parse = |object: RawObject| object.parse().map(|Shallow(value)| value).map_err(watcher::Error::WatchFailed);
    Ok(match event? {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(parse(object)?),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(parse(object)?),
        Event::Delete(object) => Event::Delete(parse(object)?),
    })
}

fn apply_event<T: Cached>(caches: &mut Caches, scope: &Scope, epoch: &mut u64, event: Event<Value>) -> Vec<Key> {
    match event {
        Event::Init => {
            *epoch = T::STORE(caches).begin_listing();
            Vec::new()
        }
        Event::InitApply(object) | Event::Apply(object) => caches.put(Summary::<T>::of(&object), *epoch),
        Event::Delete(object) => caches.put(Summary::<T> { value: None, ..Summary::of(&object) }, *epoch),
        Event::InitDone => {
            let gone = T::STORE(caches).unlisted(*epoch, scope.namespace());
            gone.iter().flat_map(|key| caches.remove::<T>(key)).collect()
        }
    }
}

/// Asks for metadata alone, and keeps only which of the revisions' copies exist.
async fn follow_config(context: Arc<Context>, kind: ConfigKind, scope: Scope) {
    let api = raw::api(context.cluster.client.clone(), &Kind::from(kind).resource(), scope.namespace());
    let mut events = watch::metadata(api, 4 * PAGE_SIZE);
    let (mut is_listed, mut listing) = (false, BTreeSet::new());
    let key_of = |object: &Metadata| Key::new(&object.namespace().unwrap_or_default(), &object.name_any());
    let id_of = |key: &Key| CopyId::new(kind, &key.namespace, &key.name);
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
                    let copies = caches.copies.of_watch(scope.namespace(), kind);
                    _ = if exists { copies.insert(id_of(&key)) } else { copies.remove(&id_of(&key)) };
                    context.wake(&key.sibling(canary));
                }
                caches.using(kind, &key)
            }
            Ok(Event::InitDone) => {
                *context.caches.lock().copies.of_watch(scope.namespace(), kind) = std::mem::take(&mut listing);
                if !std::mem::replace(&mut is_listed, true) {
                    context.count_listing(&scope);
                    continue;
                }
                // Anything may have changed while the watch was down.
                context.canaries_in(&scope)
            }
            Err(error) => {
                let namespace = scope.namespace();
                tracing::warn!(kind = Kind::from(kind).name, namespace, %error, "the watch failed, and is tried again");
                continue;
            }
        };
        concerned.iter().for_each(|key| context.wake_for_config(key));
    }
}
