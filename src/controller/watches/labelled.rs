//! A watch on the objects of one kind that have one Canary's labels. It lasts only as long as that Canary needs it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::clock;
use crate::controller::client::backoff::Backoff;
use crate::controller::client::{Failure, Key, Kind, TIMEOUT};
use crate::controller::context::Context;
use crate::{raw, watch};
use haldane_base::Span;

const PAGE_SIZE: u32 = 50;
const FIRST_RETRY: Span = Span(200);
const LONGEST_RETRY: Span = Span::secs(10);
/// An API server that is back by then was only restarting.
const PATIENCE: Span = Span::secs(30);

/// What is kept of each object, by name, or why they cannot be listed. It is None until the first listing.
pub type Listed<T> = Option<Result<BTreeMap<String, T>, Failure>>;
/// Gives what is kept of an object, or None for one of no interest.
type Reader<T> = Box<dyn Fn(&Value) -> Option<T> + Send + Sync>;

/// Dropping it ends the watch.
pub struct LabelledWatch<T> {
    listed: Arc<Mutex<Listed<T>>>,
    _task: JoinSet<()>,
}

struct Follower<T> {
    context: Arc<Context>,
    canary: Key,
    kind: Kind,
    labels: String,
    read: Reader<T>,
    listed: Arc<Mutex<Listed<T>>>,
}

impl<T: Clone + PartialEq + Send + Sync + 'static> LabelledWatch<T> {
    /// Starts on the objects that the selector `labels` finds. Each change wakes the Canary.
    pub fn start(context: &Arc<Context>, canary: &Key, kind: Kind, labels: String, read: Reader<T>) -> Self {
        let (listed, mut task) = (Arc::<Mutex<Listed<T>>>::default(), JoinSet::new());
        let follower =
            Follower { context: context.clone(), canary: canary.clone(), kind, labels, read, listed: listed.clone() };
        task.spawn(follower.keep_following());
        Self { listed, _task: task }
    }

    /// The objects as they were last seen.
    pub fn listed(&self) -> Listed<T> {
        self.listed.lock().clone()
    }
}

impl<T: Clone + PartialEq> Follower<T> {
    /// Every failure leads to a fresh listing, so a role that may list and not watch still works.
    async fn keep_following(self) {
        let (mut backoff, mut unlisted_since, Key { namespace, name }) = (Backoff::default(), None, &self.canary);
        loop {
            let (began, mut has_listed) = (clock::now(), false);
            let failure = self.follow(&mut has_listed).await;
            tracing::debug!(namespace = namespace.as_str(), canary = name.as_str(), kind = self.kind.name, %failure, "a watch failed");
            if has_listed {
                unlisted_since = None;
            } else {
                let is_lasting =
                    clock::now() - *unlisted_since.get_or_insert(began) >= PATIENCE || failure.has_code(403);
                *self.listed.lock() = is_lasting.then(|| Err(failure.clone()));
                self.context.wake(&self.canary);
            }
            if has_listed && clock::now() - began > LONGEST_RETRY {
                backoff = Backoff::default();
            }
            backoff.extend(clock::now(), FIRST_RETRY, LONGEST_RETRY);
            tokio::time::sleep((backoff.until - clock::now()).into()).await;
        }
    }

    /// Lists the objects and follows them, until the first failure.
    async fn follow(&self, has_listed: &mut bool) -> Failure {
        let client = self.context.cluster.client.clone();
        let api = raw::api(client, &self.kind.resource(), Some(&self.canary.namespace));
        let config = watcher::Config::default().labels(&self.labels).page_size(PAGE_SIZE);
        let (mut events, mut listing) = (watch::objects(api, config).map(super::parsed), BTreeMap::new());
        let read =
            |object: Value| (object["metadata"]["name"].as_str().unwrap_or_default().to_owned(), (self.read)(&object));
        loop {
            let event = match has_listed {
                true => events.next().await,
                false => tokio::time::timeout(TIMEOUT, events.next()).await.ok().flatten(),
            };
            let is_news = match event {
                Some(Ok(Event::Init)) => false,
                Some(Ok(Event::InitApply(object))) => {
                    let (name, kept) = read(object);
                    listing.extend(kept.map(|kept| (name, kept)));
                    false
                }
                Some(Ok(Event::InitDone)) => {
                    (*self.listed.lock(), *has_listed) = (Some(Ok(std::mem::take(&mut listing))), true);
                    true
                }
                Some(Ok(Event::Apply(object))) => self.update(read(object)),
                Some(Ok(Event::Delete(object))) => self.update((read(object).0, None)),
                Some(Err(watcher::Error::InitialListFailed(error))) => return error.into(),
                Some(Err(error)) => return Failure::Unknown(error.to_string()),
                None => return Failure::no_answer(),
            };
            if is_news {
                self.context.wake(&self.canary);
            }
        }
    }

    /// Gives whether anything that is kept of the object has changed.
    fn update(&self, (name, kept): (String, Option<T>)) -> bool {
        let Some(Ok(all)) = &mut *self.listed.lock() else { return false };
        match kept {
            Some(kept) => all.insert(name, kept.clone()) != Some(kept),
            None => all.remove(&name).is_some(),
        }
    }
}
