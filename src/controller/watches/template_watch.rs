//! Watches on Argo Rollouts' and Flagger's templates. Each starts when a Canary first refers to one, since
//! most clusters lack their CRDs.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Error;

use super::listings;
use crate::controller::caches::foreign::{ListingError, Template, Watch, Watched, needs};
use crate::controller::caches::{Cached, Canary};
use crate::controller::client::Key;
use crate::controller::context::{Context, Scope};

/// A first listing that takes longer must not keep a release from being guarded.
const PATIENCE: Duration = Duration::from_secs(5);

/// Starts the watches that the Canary needs. Until each has listed or failed, a template would only seem to be missing.
pub fn are_listed(context: &Arc<Context>, key: &Key) -> bool {
    let caches = &mut *context.caches.lock();
    let references = caches.canaries.get(key).into_iter().flat_map(|canary| canary.spec.references());
    let mut are_listed = true;
    for (kind, namespace) in references.flat_map(|reference| needs(reference, key)) {
        let is_everywhere = namespace.is_empty() || context.controller.namespaces.is_empty();
        let watched = (kind, (!is_everywhere).then(|| namespace.to_owned()));
        let watch = caches.foreign.watches.entry(watched.clone()).or_insert_with(|| {
            let task = match kind {
                0 => tokio::spawn(follow::<Template<0>>(context.clone(), watched)),
                1 => tokio::spawn(follow::<Template<1>>(context.clone(), watched)),
                _ => tokio::spawn(follow::<Template<2>>(context.clone(), watched)),
            };
            Watch { task, listed: None }
        });
        are_listed &= watch.listed.is_some();
    }
    are_listed
}

async fn follow<T: Cached>(context: Arc<Context>, watched: Watched) {
    let scope = Scope::Served(watched.1.clone());
    let mut listings = listings::<T>(&context, &scope).boxed();
    loop {
        let next = tokio::time::timeout(PATIENCE, listings.next()).await;
        let mut caches = context.caches.lock();
        let needs_it = |(key, canary): &(&Key, &Canary)| {
            let mut needed = canary.spec.references().flat_map(|reference| needs(reference, key));
            needed.any(|(kind, namespace)| kind == watched.0 && scope.namespace().is_none_or(|own| own == namespace))
        };
        let users: Vec<Key> = caches.canaries.iter().filter(needs_it).map(|(key, _)| key.clone()).collect();
        let Some(watch) = caches.foreign.watches.get_mut(&watched).filter(|_| !users.is_empty()) else {
            return drop(caches.foreign.watches.remove(&watched));
        };
        let listed = match next {
            Ok(Some(Ok(()))) => Ok(()),
            Ok(Some(Err(Error::InitialListFailed(error)))) if watch.listed != Some(Ok(())) => Err(match error {
                kube::Error::Api(status) if status.code == 404 => ListingError::NoCrd(T::KIND),
                kube::Error::Api(status) if status.code == 403 => ListingError::Forbidden(T::KIND),
                _ => ListingError::Failed(T::KIND),
            }),
            Err(_) if watch.listed.is_none() => Err(ListingError::Slow(T::KIND)),
            // What was listed stays in use while the watch is tried again.
            Ok(Some(Err(_))) | Err(_) => continue,
            Ok(None) => return drop(caches.foreign.watches.remove(&watched)),
        };
        let is_news = watch.listed.replace(listed) != Some(listed);
        drop(caches);
        users.into_iter().filter(|_| is_news).for_each(|key| context.wake_or_start(key));
    }
}
