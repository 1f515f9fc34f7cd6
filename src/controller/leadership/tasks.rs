//! Keeps each Canary's and Fleet's task running. One that panics starts again, since it decides from the status alone.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::json;

use crate::clock;
use crate::controller::client::backoff::Backoff;
use crate::controller::client::{CANARY, Key};
use crate::controller::context::{Context, Waker};
use crate::controller::{hub, journal, task};
use haldane_api::{Decision, Reason};
use haldane_base::{Span, names};

const FIRST_RETRY: Span = Span::secs(1);
const LONGEST_RETRY: Span = Span::secs(60);

/// Starts the task of the Canary or the Fleet with this key.
pub fn spawn(context: Arc<Context>, key: Key, waker: Arc<Waker>) -> tokio::task::JoinHandle<()> {
    tokio::spawn(keep_running(context, key, waker))
}

async fn keep_running(context: Arc<Context>, key: Key, waker: Arc<Waker>) {
    let mut backoff = Backoff::default();
    loop {
        let task: BoxFuture<()> = match key.name.starts_with(names::FLEET_PREFIX) {
            true => hub::run(context.clone(), key.clone(), waker.clone()).boxed(),
            false => task::run(context.clone(), key.clone(), waker.clone()).boxed(),
        };
        if AssertUnwindSafe(task).catch_unwind().await.is_ok() {
            return;
        }
        context.controller.telemetry.panics.inc();
        tracing::error!(namespace = &*key.namespace, name = &*key.name, "its task panicked, and is started again");
        Box::pin(tell_the_canary(&context, &key)).await;
        backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY);
        // Boxed, or every task would hold room for a timer that it hardly ever needs.
        Box::pin(tokio::time::sleep((backoff.until - clock::now()).into())).await;
    }
}

async fn tell_the_canary(context: &Context, key: &Key) {
    let Some(uid) = context.caches.lock().canaries.get(key).map(|canary| canary.uid.clone()) else { return };
    let about = json!({"apiVersion": CANARY.resource().api_version, "kind": CANARY.name, "name": key.name, "uid": uid});
    let message = "the controller met a fault of its own, so the status may be out of date: see its log".into();
    let decision = Decision { at: clock::now(), reason: Reason::InternalError, message };
    // If this fails, the log and the metric have it too.
    journal::record_event(context, &key.namespace, about, &decision, true).await;
}
