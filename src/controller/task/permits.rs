//! The line for permits to call the API server in a step.
//!
//! Adoptions come by the thousand and are in no hurry, so only a few at a time join the line. A release then waits behind
//! those few alone.

use std::time::Duration;

use tokio::sync::SemaphorePermit;

use crate::controller::client::Key;
use crate::controller::context::Context;
use haldane_api::Activity;

const LONGEST_WAIT_FOR_JOURNALS: Duration = Duration::from_secs(1);

/// A permit, if one is free and this Canary may take it without waiting.
pub fn try_take<'a>(context: &'a Context, key: &Key) -> Option<SemaphorePermit<'a>> {
    if is_adopting(context, key) { None } else { context.steps.try_acquire().ok() }
}

/// Waits in line for a permit.
pub async fn wait<'a>(context: &'a Context, key: &Key) -> Option<SemaphorePermit<'a>> {
    let mut _turn = None;
    if is_adopting(context, key) {
        _turn = context.adoptions.acquire().await.ok();
        // A step is often one call and its journal six, so journals would pile up in memory unless they went first.
        // Boxed, so that the adoptions which wait for a turn hold no room for it.
        _ = Box::pin(tokio::time::timeout(LONGEST_WAIT_FOR_JOURNALS, context.flushes.acquire())).await;
    }
    context.steps.acquire().await.ok()
}

fn is_adopting(context: &Context, key: &Key) -> bool {
    let activity = context.caches.lock().canaries.get(key).map(|canary| canary.status.activity);
    matches!(activity, Some(Activity::Unadopted | Activity::Adopting))
}
