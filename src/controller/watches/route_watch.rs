//! Watches on the routers' kinds. Each starts when a Canary first needs it, since most clusters
//! lack most of their CRDs. It asks for metadata alone, and keeps none of it.

use std::sync::Arc;

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::watcher::Event;

use crate::controller::caches::Canary;
use crate::controller::client::Key;
use crate::controller::context::{Context, RouteWatch};
use crate::{raw, watch};
use haldane_core::routing::{self, Kind};

const PAGE_SIZE: u32 = 200;

/// This kind's bit in a waker's `route_changed`.
pub fn bit(kind: Kind) -> u8 {
    1 << kind as u8
}

/// Starts the watch that covers this kind in this namespace, unless it runs.
pub fn ensure(context: &Arc<Context>, kind: Kind, namespace: &str) {
    let watched = (kind, (!context.controller.namespaces.is_empty()).then(|| namespace.to_owned()));
    let mut watches = context.route_watches.lock();
    if watches.get(&watched).is_none_or(|watch| watch.is_finished()) {
        watches.insert(watched.clone(), tokio::spawn(follow(context.clone(), watched)));
    }
}

/// The Canaries that use this object, or with no name any of its kind.
fn users(context: &Context, kind: Kind, namespace: Option<&str>, name: Option<&str>) -> Vec<Key> {
    let uses = |canary: &Canary| {
        let routings =
            canary.spec.routing.as_deref().into_iter().chain(canary.status.route.as_ref().map(|route| &route.routing));
        routings.flat_map(routing::objects).any(|id| id.kind == kind && name.is_none_or(|name| name == id.name))
    };
    context.caches.lock().canaries.keys_where(namespace, uses)
}

async fn follow(context: Arc<Context>, (kind, namespace): RouteWatch) {
    let (client, resource, namespace) =
        (context.cluster.client.clone(), crate::controller::client::Kind::from(kind).resource(), namespace.as_deref());
    let mut events = watch::metadata(raw::api(client, &resource, namespace), PAGE_SIZE);
    let mut is_failing = false;
    while let Some(event) = events.next().await {
        let concerned = match event {
            Ok(Event::Init | Event::InitApply(_)) => continue,
            Ok(Event::Apply(object) | Event::Delete(object)) => {
                users(&context, kind, object.namespace().as_deref(), Some(&object.name_any()))
            }
            // Anything may have changed before the watch began, or while it was down.
            Ok(Event::InitDone) => {
                is_failing = false;
                users(&context, kind, namespace, None)
            }
            Err(_) if users(&context, kind, namespace, None).is_empty() => return,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%kind, namespace, %error, "the watch failed, and is tried again");
                }
                continue;
            }
        };
        concerned.iter().for_each(|key| context.wake_for_route(key, bit(kind)));
    }
}
