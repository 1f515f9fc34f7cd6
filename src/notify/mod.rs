//! Notifications of a release's milestones. Each receiver has a bounded queue and a task of its
//! own, so a dead one delays neither a release nor another receiver.

mod notice;
mod settings;
mod slack;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use url::Url;

pub use notice::Notice;

use crate::telemetry::Telemetry;
use haldane_providers::{Credentials, Http, Transport, http};
use settings::{Format, Receiver, Settings, SettingsError};

const MAX_QUEUED: usize = 1000;
const WAITS: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15), Duration::from_secs(40)];
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// Reads the file of receivers, as it is now.
pub type LoadSettings = Box<dyn Fn() -> std::io::Result<Vec<u8>> + Send + Sync>;

/// Sends each notice to the receivers that want it.
pub struct Notifier {
    load: LoadSettings,
    deliverer: Arc<Deliverer>,
    state: Mutex<State>,
}

struct State {
    /// The last settings that could be used.
    settings: Settings,
    queues: BTreeMap<Url, mpsc::Sender<Delivery>>,
    tasks: JoinSet<()>,
}

struct Delivery {
    receiver: Arc<Receiver>,
    body: String,
    notice: Arc<Notice>,
}

struct Deliverer {
    http: Http,
    telemetry: Arc<Telemetry>,
}

struct Undelivered {
    why: String,
    /// The least wait before another try, if one could help.
    retry_after: Option<Duration>,
}

fn read(load: &LoadSettings) -> Result<Settings, SettingsError> {
    settings::parse(&load()?)
}

impl Notifier {
    /// Reads the file of receivers, and refuses one that cannot be used.
    pub fn new(load: LoadSettings, telemetry: Arc<Telemetry>) -> Result<Self, SettingsError> {
        let state = Mutex::new(State { settings: read(&load)?, queues: BTreeMap::new(), tasks: JoinSet::new() });
        Ok(Self { load, deliverer: Arc::new(Deliverer { http: Http::default(), telemetry }), state })
    }

    /// Reads the file again, and queues the notice for each receiver that wants it. It never waits.
    pub fn send(&self, mut notice: Notice) {
        let State { settings, queues, tasks } = &mut *self.state.lock();
        match read(&self.load) {
            Ok(fresh) => *settings = fresh,
            Err(fault) => tracing::warn!("the receivers are as they were before a bad edit: {fault}"),
        }
        queues.retain(|url, _| settings.receivers.iter().any(|receiver| receiver.url == *url));
        while tasks.try_join_next().is_some() {}
        notice.add_context(settings.cluster.as_deref(), settings.grafana.as_ref());
        let notice = Arc::new(notice);
        for receiver in settings.receivers.iter().filter(|receiver| receiver.wants(&notice)) {
            let queue = queues.entry(receiver.url.clone()).or_insert_with(|| {
                let (queue, deliveries) = mpsc::channel(MAX_QUEUED);
                tasks.spawn(self.deliverer.clone().serve(deliveries));
                queue
            });
            let body = match receiver.format {
                Format::Slack => slack::message(&notice),
                Format::Webhook => serde_json::json!(notice),
            };
            if let Err(refused) =
                queue.try_send(Delivery { receiver: receiver.clone(), body: body.to_string(), notice: notice.clone() })
            {
                self.deliverer.count("dropped");
                refused.into_inner().log_loss(&format!("{MAX_QUEUED} are waiting"));
            }
        }
    }

    /// Gives what is queued a moment to leave.
    pub async fn drain(&self) {
        let tasks = {
            let mut state = self.state.lock();
            state.queues.clear();
            std::mem::take(&mut state.tasks)
        };
        let _ = tokio::time::timeout(DRAIN_TIME, tasks.join_all()).await;
    }
}

impl Delivery {
    fn log_loss(&self, why: &str) {
        let Notice { namespace, canary, event, trace_id, .. } = &*self.notice;
        tracing::warn!(namespace, canary, %event, trace_id, receiver = self.receiver.place, "a notification is lost: {why}");
    }
}

impl Deliverer {
    fn count(&self, result: &str) {
        self.telemetry.notifications.get_or_create(&[("result", result.into())]).inc();
    }

    async fn serve(self: Arc<Self>, mut deliveries: mpsc::Receiver<Delivery>) {
        while let Some(delivery) = deliveries.recv().await {
            self.count(if self.deliver(&delivery).await { "sent" } else { "failed" });
        }
    }

    async fn deliver(&self, delivery: &Delivery) -> bool {
        let mut waits = WAITS.into_iter();
        while let Err(Undelivered { why, retry_after }) = self.post(delivery).await {
            let Some(wait) = retry_after.zip(waits.next()).map(|(asked, own)| asked.clamp(own, LONGEST_WAIT)) else {
                delivery.log_loss(&why);
                return false;
            };
            tokio::time::sleep(wait).await;
        }
        true
    }

    /// Makes one try at a delivery. The URL is a secret, so no message has more of it than its host.
    async fn post(&self, Delivery { receiver, body, .. }: &Delivery) -> Result<(), Undelivered> {
        let transient = |why| Undelivered { why, retry_after: Some(Duration::ZERO) };
        let session = self.http.session("", receiver.url.clone(), &[], Credentials::default(), Transport::USUAL);
        let session = session.await.map_err(|why| transient(why.to_string()))?;
        let request = session.client.post(session.url.clone()).header(CONTENT_TYPE, "application/json");
        let request = request.headers(receiver.headers.clone()).body(body.clone());
        let response = request.send().await.map_err(|error| transient(http::cause(&error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let asked = response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let is_transient = status.is_server_error() || [408, 429].contains(&status.as_u16());
        let retry_after = is_transient.then(|| Duration::from_secs(asked.unwrap_or(0)));
        Err(Undelivered { why: http::refusal(status), retry_after })
    }
}
