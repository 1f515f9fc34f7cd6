//! Keeps the caches filled, and wakes the Canaries that a change concerns.

use std::sync::Arc;

use futures::StreamExt;
use kube::api::Api;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::Context;
use super::cache::{self, Cached};
use super::summary::Summary;
use crate::workload::{archive, autoscaler, deployment, replica_set};

/// Small pages bound the memory that a listing takes.
const PAGE_SIZE: u32 = 50;

type Listed = mpsc::UnboundedSender<Result<(), String>>;

/// Returns once every kind has been listed.
pub async fn start(context: &Arc<Context>, namespaces: &[String]) -> Result<JoinSet<()>, String> {
    let (listed, mut listings) = mpsc::unbounded_channel();
    let mut watches = JoinSet::new();
    let scopes: Vec<Option<String>> =
        if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
    watches.spawn(follow::<cache::ClusterTemplate>(context.clone(), None, listed.clone()));
    watches.spawn(follow::<cache::Namespace>(context.clone(), None, listed.clone()));
    for scope in scopes {
        watches.spawn(follow::<cache::Canary>(context.clone(), scope.clone(), listed.clone()));
        watches.spawn(follow::<cache::Template>(context.clone(), scope.clone(), listed.clone()));
        watches.spawn(follow::<cache::Run>(context.clone(), scope.clone(), listed.clone()));
        watches.spawn(follow::<cache::Selector>(context.clone(), scope.clone(), listed.clone()));
        watches.spawn(follow::<deployment::Deployment>(context.clone(), scope.clone(), listed.clone()));
        watches.spawn(follow::<replica_set::ReplicaSet>(context.clone(), scope.clone(), listed.clone()));
        watches.spawn(follow::<archive::Archived>(context.clone(), scope.clone(), listed.clone()));
        watches.spawn(follow::<autoscaler::Autoscaler>(context.clone(), scope, listed.clone()));
    }
    drop(listed);
    while let Some(listing) = listings.recv().await {
        listing?;
    }
    Ok(watches)
}

async fn follow<T: Cached>(context: Arc<Context>, namespace: Option<String>, listed: Listed) {
    let (mut listed, mut epoch) = (Some(listed), 0);
    let mut events = events::<T>(&context, namespace.as_deref());
    while let Some(event) = events.next().await {
        let mut caches = context.caches.lock();
        let concerned = match event {
            Ok(Event::Init) => {
                epoch = T::store(&mut caches).begin_listing();
                continue;
            }
            Ok(Event::InitApply(object) | Event::Apply(object)) => caches.put(object, epoch),
            Ok(Event::Delete(mut object)) => {
                object.value = None;
                caches.put(object, epoch)
            }
            Ok(Event::InitDone) => {
                listed = None;
                let gone = T::store(&mut caches).unlisted(epoch, namespace.as_deref());
                gone.iter().flat_map(|key| caches.remove::<T>(key)).collect()
            }
            Err(error) => {
                match listed.as_ref().zip(hopeless(&error, T::KIND.plural)) {
                    Some((listed, why)) => drop(listed.send(Err(why))),
                    None => tracing::warn!(kind = T::KIND.name, %error, "the watch failed, and is tried again"),
                }
                continue;
            }
        };
        drop(caches);
        concerned.into_iter().for_each(|key| context.wake(key));
    }
}

fn events<T: Cached>(
    context: &Context,
    namespace: Option<&str>,
) -> futures::stream::BoxStream<'static, watcher::Result<Event<Summary<T>>>> {
    let client = context.cluster.client.clone();
    let api = match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &()),
        None => Api::all(client),
    };
    let config = watcher::Config { label_selector: T::LABEL.map(String::from), ..watcher::Config::default() };
    watcher::watcher(api, config.page_size(PAGE_SIZE)).default_backoff().boxed()
}

/// Why a first listing will not work however often it is tried.
fn hopeless(error: &watcher::Error, plural: &str) -> Option<String> {
    let watcher::Error::InitialListFailed(kube::Error::Api(status)) = error else { return None };
    match status.code {
        404 => Some(format!("the cluster has no {plural}: run `haldane crds | kubectl apply --server-side -f -`")),
        401 | 403 => Some(format!(
            "cannot list {plural}: {}; deploy/rbac.yaml has the role that the controller needs",
            status.message
        )),
        _ => None,
    }
}
