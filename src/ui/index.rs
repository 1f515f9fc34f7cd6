//! A line for every Canary and Fleet, kept up by a watch, so that the overview asks the cluster for no list.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{self, call};
use crate::overdue::Overdue;
use crate::raw::{self, RawObject};
use crate::watch;
use haldane_api::{Canary, CanaryStatus, Fleet, created_at};
use haldane_base::Time;
use haldane_core::workload::list;

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// A watch is renewed this often, so one that hangs is soon given up.
const WATCH_SECONDS: u32 = 20;
/// How long the overview waits for the cluster, before it says that it is loading or out of date.
const PATIENCE: Duration = Duration::from_secs(3);

/// What the overview shows of one Canary or Fleet.
#[derive(Clone)]
pub struct Row {
    pub is_fleet: bool,
    pub namespace: String,
    pub name: String,
    /// Empty until a controller has seen it.
    pub state: String,
    pub is_stalled: bool,
    pub phase: String,
    pub versions: String,
    pub message: String,
    pub changed_at: Option<Time>,
    pub overdue: Option<Overdue>,
}

/// What is known of one kind.
#[derive(Clone, Default)]
pub struct Listing {
    /// By namespace and name. None until the first list has come.
    pub rows: Option<BTreeMap<(String, String), Row>>,
    /// The one namespace that it is of.
    pub namespace: Option<String>,
    /// Why it is missing, or out of date.
    pub trouble: Option<String>,
}

/// The listings of Canaries and of Fleets.
pub struct Index {
    client: Client,
    namespace: Option<String>,
    kinds: [(ApiResource, Mutex<Listing>); 2],
    changed: tokio::sync::watch::Sender<()>,
}

impl Index {
    /// An empty one, which [`Self::follow`] fills.
    pub fn new(client: Client, namespace: Option<String>) -> Self {
        let kinds =
            [ApiResource::erase::<Canary>(&()), ApiResource::erase::<Fleet>(&())].map(|kind| (kind, Mutex::default()));
        Self { client, namespace, kinds, changed: tokio::sync::watch::Sender::new(()) }
    }

    /// The Canaries and the Fleets. A watch takes a while to fail, so the cluster is also asked whether it answers.
    pub async fn listings(&self) -> [Listing; 2] {
        let is_known = |listing: &Listing| listing.rows.is_some() || listing.trouble.is_some();
        let mut changes = self.changed.subscribe();
        let loaded = async {
            changes.wait_for(|()| self.kinds.iter().all(|(_, listing)| is_known(&listing.lock()))).await.map(drop)
        };
        let answered = tokio::time::timeout(PATIENCE, self.client.apiserver_version());
        let (answered, _) = tokio::join!(answered, tokio::time::timeout(PATIENCE, loaded));
        let mut listings = self.kinds.each_ref().map(|(_, listing)| listing.lock().clone());
        let silence = match answered {
            Ok(Ok(_) | Err(kube::Error::Api(_))) => None,
            Ok(Err(error)) => Some(cluster::Error::Unreachable(error)),
            Err(elapsed) => Some(elapsed.into()),
        };
        if let Some(silence) = silence.filter(|_| listings[0].rows.is_some()) {
            listings[0].trouble.get_or_insert(silence.to_string());
        }
        listings
    }

    /// Keeps both listings up, for as long as it is polled.
    pub async fn follow(&self) {
        let follow = async |(kind, listing): &(ApiResource, Mutex<Listing>)| {
            loop {
                let trouble = self.watch(kind, listing).await.err();
                listing.lock().trouble = trouble.map(|error| error.to_string());
                self.changed.send_replace(());
                tokio::time::sleep(RETRY_AFTER).await;
            }
        };
        futures::future::join_all(self.kinds.iter().map(follow)).await;
    }

    /// The namespace that was asked for, or else all, or else the context's if the user may not list all.
    async fn scope(&self, kind: &ApiResource) -> Result<Option<String>, cluster::Error> {
        let (all, one) = (Api::<DynamicObject>::all_with(self.client.clone(), kind), ListParams::default().limit(1));
        let is_forbidden =
            async || matches!(all.list_metadata(&one).await, Err(kube::Error::Api(status)) if status.code == 403);
        let is_one = self.namespace.is_some() || tokio::time::timeout(cluster::TIMEOUT, is_forbidden()).await?;
        let namespace = is_one.then(|| self.client.default_namespace().to_owned());
        let api: Api<DynamicObject> = raw::api(self.client.clone(), kind, namespace.as_deref());
        call(api.list_metadata(&one)).await?;
        Ok(namespace)
    }

    /// Lists and watches one kind until that fails. Only a new list shows that the trouble is over.
    async fn watch(&self, kind: &ApiResource, listing: &Mutex<Listing>) -> Result<(), cluster::Error> {
        let namespace = self.scope(kind).await?;
        let api = raw::api(self.client.clone(), kind, namespace.as_deref());
        let (mut events, mut listed) =
            (watch::objects(api, watcher::Config::default().timeout(WATCH_SECONDS)), BTreeMap::new());
        let entry = |object: RawObject| {
            let object = object.parse().map_err(|error| cluster::Error::Refused(error.to_string()))?;
            let row = Row::of(&object, kind.kind == "Fleet");
            Ok::<_, cluster::Error>(((row.namespace.clone(), row.name.clone()), row))
        };
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => listed.extend([entry(object)?]),
                Ok(Event::InitDone) => {
                    *listing.lock() = Listing {
                        rows: Some(std::mem::take(&mut listed)),
                        namespace: namespace.clone(),
                        trouble: None,
                    };
                    self.changed.send_replace(());
                }
                Ok(Event::Apply(object)) => listing.lock().rows.get_or_insert_default().extend([entry(object)?]),
                Ok(Event::Delete(object)) => {
                    drop(listing.lock().rows.get_or_insert_default().remove(&entry(object)?.0))
                }
                // The watch was too old to resume, and the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => return Err(cluster::Error::Refused(error.to_string())),
            }
        }
        Ok(())
    }
}

impl Row {
    /// Reads the JSON leniently, so that one odd object cannot hide the others.
    pub fn of(object: &DynamicObject, is_fleet: bool) -> Self {
        let status = &object.data["status"];
        let text = |pointer: &str| {
            status.pointer(pointer).and_then(Value::as_str).filter(|text| *text != "-").unwrap_or_default()
        };
        let sides = Vec::from_iter(
            ["/summary/stable", "/summary/canary", "/version"].map(text).into_iter().filter(|it| !it.is_empty()),
        );
        let phases = list(status, "/phases").len() as u64;
        let fleets_phase =
            status["phase"].as_u64().filter(|phase| (1..=phases).contains(phase) && status["ending"].is_null());
        let last_decision = list(status, "/history").last().and_then(|decision| decision["at"].as_str());
        let times = [text("/timeline/endedAt"), text("/timeline/startedAt"), last_decision.unwrap_or_default()];
        let releasing = Some(status).filter(|status| !is_fleet && status["release"].is_object());
        Self {
            overdue: releasing.and_then(|status| Overdue::of(&CanaryStatus::deserialize(status).ok()?)),
            is_fleet,
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            state: text("/state").into(),
            is_stalled: list(status, "/conditions").iter().any(|it| it["type"] == "Stalled" && it["status"] == "True"),
            phase: fleets_phase.map_or(text("/summary/phase").into(), |phase| format!("{phase}/{phases}")),
            versions: sides.join(" → "),
            message: text("/message").into(),
            changed_at: times.iter().find_map(|time| time.parse().ok()).or(created_at(&object.metadata)),
        }
    }
}
