//! Watches on other tools' templates, and on the targets that are no Deployments. Each starts when a Canary first needs it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Error;

use super::{Filler, listings};
use crate::controller::caches::Canary;
use crate::controller::caches::foreign::Template;
use crate::controller::caches::on_demand::{Demanded, ListingError, Watch, Watched, needs};
use crate::controller::client::Key;
use crate::controller::context::{Context, Scope};
use haldane_core::workload::knative;
use haldane_core::workload::stateful_set::StatefulSet;

/// A first listing that takes longer must not keep a release from being guarded.
const PATIENCE: Duration = Duration::from_secs(5);

/// Starts the watches that the Canary needs. Until each has listed or failed, an object would only seem to be missing.
pub fn are_listed(context: &Arc<Context>, key: &Key) -> bool {
    let caches = &mut *context.caches.lock();
    let mut are_listed = true;
    for (kind, namespace) in caches.canaries.get(key).into_iter().flat_map(|canary| needs(canary, key)) {
        let is_everywhere = namespace.is_empty() || context.controller.namespaces.is_empty();
        let watched = (kind, (!is_everywhere).then(|| namespace.to_owned()));
        let watch = caches.on_demand.0.entry(watched.clone()).or_insert_with(|| {
            let filler = match kind {
                Demanded::Template(0) => Filler::of::<Template<0>>(),
                Demanded::Template(1) => Filler::of::<Template<1>>(),
                Demanded::Template(_) => Filler::of::<Template<2>>(),
                Demanded::StatefulSet => Filler::of::<StatefulSet>(),
                Demanded::KnativeService => Filler::of::<knative::Service>(),
                Demanded::KnativeRevision => Filler::of::<knative::Revision>(),
            };
            Watch { task: tokio::spawn(follow(context.clone(), filler, watched)), listed: None }
        });
        are_listed &= watch.listed.is_some();
    }
    are_listed
}

async fn follow(context: Arc<Context>, filler: Filler, watched: Watched) {
    let scope = Scope::Served(watched.1.clone());
    let mut listings = listings(&context, filler, &scope);
    loop {
        let next = tokio::time::timeout(PATIENCE, listings.next()).await;
        let mut caches = context.caches.lock();
        let needs_it = |(key, canary): &(&Key, &Canary)| {
            needs(canary, key)
                .any(|(kind, namespace)| kind == watched.0 && scope.namespace().is_none_or(|own| own == namespace))
        };
        let users: Vec<Key> = caches.canaries.iter().filter(needs_it).map(|(key, _)| key.clone()).collect();
        let Some(watch) = caches.on_demand.0.get_mut(&watched).filter(|_| !users.is_empty()) else {
            return drop(caches.on_demand.0.remove(&watched));
        };
        let listed = match next {
            Ok(Some(Ok(()))) => Ok(()),
            Ok(Some(Err(Error::InitialListFailed(error)))) if watch.listed != Some(Ok(())) => Err(match error {
                kube::Error::Api(status) if status.code == 404 => ListingError::NoCrd(filler.kind),
                kube::Error::Api(status) if status.code == 403 => ListingError::Forbidden(filler.kind),
                _ => ListingError::Failed(filler.kind),
            }),
            Err(_) if watch.listed.is_none() => Err(ListingError::Slow(filler.kind)),
            // What was listed stays in use while the watch is tried again.
            Ok(Some(Err(_))) | Err(_) => continue,
            Ok(None) => return drop(caches.on_demand.0.remove(&watched)),
        };
        let is_news = watch.listed.replace(listed) != Some(listed);
        drop(caches);
        users.into_iter().filter(|_| is_news).for_each(|key| context.wake_or_start(key));
    }
}
