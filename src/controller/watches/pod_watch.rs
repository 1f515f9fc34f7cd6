//! The watch on one Canary's pods. It runs only during a release, so an idle Canary holds none of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{Api, DynamicObject};
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::clock;
use crate::controller::client::backoff::Backoff;
use crate::controller::client::{Failure, Key, POD, TIMEOUT};
use crate::controller::context::Context;
use haldane_api::{Activity, BoundReplicaSet, CanaryStatus, InPlaceStatus};
use haldane_base::Span;
use haldane_base::names::{CANARY_LABEL, POD_TEMPLATE_HASH_LABEL};
use haldane_core::rollout::{Pod, PodList};
use haldane_core::workload::pod;

const PAGE_SIZE: u32 = 50;
const FIRST_RETRY: Span = Span(200);
const LONGEST_RETRY: Span = Span::secs(10);
/// An API server that is back by then was only restarting.
const PATIENCE: Span = Span::secs(30);

type Listed = Option<Result<BTreeMap<String, Pod>, Failure>>;

/// Dropping it ends the watch.
pub struct PodWatch {
    /// In place, the sides whose pods it follows.
    sides: Option<InPlaceStatus>,
    listed: Arc<Mutex<Listed>>,
    _task: JoinSet<()>,
}

impl PodWatch {
    /// Starts, replaces or ends a Canary's watch, as its status calls for. True if there is a new one.
    pub fn follow(watch: &mut Option<Self>, context: &Arc<Context>, canary: &Key, status: &CanaryStatus) -> bool {
        let is_wanted = matches!(status.activity, Activity::Releasing | Activity::RollingBack);
        let sides = status.in_place.as_ref().filter(|_| is_wanted).map(|in_place| {
            let is_a_side = |bound: &&BoundReplicaSet| {
                status.stable.iter().chain(&status.canary).any(|side| side.revision == bound.revision)
            };
            InPlaceStatus {
                replica_sets: in_place.replica_sets.iter().filter(is_a_side).cloned().collect(),
                ..InPlaceStatus::default()
            }
        });
        watch.take_if(|watch| !is_wanted || watch.sides != sides);
        let starts = is_wanted && watch.is_none();
        if starts {
            let (listed, mut task) = (Arc::default(), JoinSet::new());
            task.spawn(keep_following(context.clone(), canary.clone(), sides.clone(), Arc::clone(&listed)));
            *watch = Some(Self { sides, listed, _task: task });
        }
        starts
    }

    /// The pods as they were last seen.
    pub fn pods(&self) -> PodList {
        match &*self.listed.lock() {
            None => PodList::Unlisted,
            Some(Ok(pods)) => PodList::Listed(pods.values().cloned().collect()),
            Some(Err(failure)) => PodList::Failed(failure.to_string()),
        }
    }
}

/// Every failure leads to a fresh listing, so a role that may list pods and not watch them still works.
async fn keep_following(context: Arc<Context>, canary: Key, sides: Option<InPlaceStatus>, listed: Arc<Mutex<Listed>>) {
    let (mut backoff, mut unlisted_since) = (Backoff::default(), None);
    loop {
        let (began, mut has_listed) = (clock::now(), false);
        let failure = follow(&context, &canary, sides.as_ref(), &listed, &mut has_listed).await;
        tracing::debug!(namespace = canary.namespace, canary = canary.name, %failure, "the watch on pods failed");
        if has_listed {
            unlisted_since = None;
        } else {
            let is_lasting = clock::now() - *unlisted_since.get_or_insert(began) >= PATIENCE || failure.has_code(403);
            *listed.lock() = is_lasting.then(|| Err(failure.clone()));
            context.wake(&canary);
        }
        if has_listed && clock::now() - began > LONGEST_RETRY {
            backoff = Backoff::default();
        }
        backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY);
        tokio::time::sleep((backoff.until - clock::now()).into()).await;
    }
}

/// Lists the pods and follows them, until the first failure.
async fn follow(
    context: &Context,
    canary: &Key,
    sides: Option<&InPlaceStatus>,
    listed: &Mutex<Listed>,
    has_listed: &mut bool,
) -> Failure {
    let api = Api::<DynamicObject>::namespaced_with(context.cluster.client.clone(), &canary.namespace, &POD.resource());
    let hashes =
        sides.map(|sides| Vec::from_iter(sides.replica_sets.iter().map(|bound| &*bound.pod_template_hash)).join(","));
    let labels = match hashes {
        Some(hashes) => format!("{POD_TEMPLATE_HASH_LABEL} in ({hashes})"),
        None => format!("{CANARY_LABEL}={}", canary.name),
    };
    let config = watcher::Config::default().labels(&labels).page_size(PAGE_SIZE);
    let (mut events, mut listing) = (watcher::watcher(api, config).boxed(), BTreeMap::new());
    let read = |object: DynamicObject| {
        (object.metadata.name.clone().unwrap_or_default(), pod::read(&serde_json::json!(object), sides))
    };
    loop {
        let event = match has_listed {
            true => events.next().await,
            false => tokio::time::timeout(TIMEOUT, events.next()).await.ok().flatten(),
        };
        let is_news = match event {
            Some(Ok(Event::Init)) => false,
            Some(Ok(Event::InitApply(object))) => {
                let (name, pod) = read(object);
                listing.extend(pod.map(|pod| (name, pod)));
                false
            }
            Some(Ok(Event::InitDone)) => {
                (*listed.lock(), *has_listed) = (Some(Ok(std::mem::take(&mut listing))), true);
                true
            }
            Some(Ok(Event::Apply(object))) => update(listed, read(object)),
            Some(Ok(Event::Delete(object))) => update(listed, (read(object).0, None)),
            Some(Err(watcher::Error::InitialListFailed(error))) => return error.into(),
            Some(Err(error)) => return Failure::Unknown(error.to_string()),
            None => return Failure::no_answer(),
        };
        if is_news {
            context.wake(canary);
        }
    }
}

/// Gives whether anything that is kept of the pod has changed.
fn update(listed: &Mutex<Listed>, (name, pod): (String, Option<Pod>)) -> bool {
    let Some(Ok(pods)) = &mut *listed.lock() else { return false };
    match pod {
        Some(pod) => pods.insert(name, pod.clone()) != Some(pod),
        None => pods.remove(&name).is_some(),
    }
}
