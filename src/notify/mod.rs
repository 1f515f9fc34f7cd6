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

use crate::providers::{Credentials, Http, Transport, http};
use crate::telemetry::Telemetry;
use settings::{Format, Receiver, Settings};

const MAX_QUEUED: usize = 1000;
const WAITS: [Duration; 4] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15), Duration::from_secs(40)];
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const DRAIN_TIME: Duration = Duration::from_secs(2);

pub type Load = Box<dyn Fn() -> std::io::Result<Vec<u8>> + Send + Sync>;

pub struct Notifier {
    load: Load,
    courier: Arc<Courier>,
    state: Mutex<State>,
}

struct State {
    /// The last that could be used.
    settings: Settings,
    queues: BTreeMap<Url, mpsc::Sender<Letter>>,
    tasks: JoinSet<()>,
}

struct Letter {
    receiver: Arc<Receiver>,
    body: String,
    notice: Arc<Notice>,
}

struct Courier {
    http: Http,
    telemetry: Arc<Telemetry>,
}

struct Undelivered {
    why: String,
    /// The least wait before another try, if one could help.
    retry_after: Option<Duration>,
}

fn read(load: &Load) -> Result<Settings, String> {
    settings::parse(&load().map_err(|error| error.to_string())?)
}

impl Notifier {
    pub fn new(load: Load, telemetry: Arc<Telemetry>) -> Result<Self, String> {
        let state = Mutex::new(State { settings: read(&load)?, queues: BTreeMap::new(), tasks: JoinSet::new() });
        Ok(Self { load, courier: Arc::new(Courier { http: Http::default(), telemetry }), state })
    }

    pub fn send(&self, mut notice: Notice) {
        let State { settings, queues, tasks } = &mut *self.state.lock();
        match read(&self.load) {
            Ok(fresh) => *settings = fresh,
            Err(fault) => tracing::warn!("the receivers are as they were before a bad edit: {fault}"),
        }
        queues.retain(|url, _| settings.receivers.iter().any(|receiver| receiver.url == *url));
        while tasks.try_join_next().is_some() {}
        notice.place(settings.cluster.as_deref(), settings.grafana.as_ref());
        let notice = Arc::new(notice);
        for receiver in settings.receivers.iter().filter(|receiver| receiver.wants(&notice)) {
            let queue = queues.entry(receiver.url.clone()).or_insert_with(|| {
                let (queue, letters) = mpsc::channel(MAX_QUEUED);
                tasks.spawn(self.courier.clone().serve(letters));
                queue
            });
            let body = match receiver.format {
                Format::Slack => slack::message(&notice),
                Format::Webhook => serde_json::json!(notice),
            };
            if let Err(refused) =
                queue.try_send(Letter { receiver: receiver.clone(), body: body.to_string(), notice: notice.clone() })
            {
                self.courier.count("dropped");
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

impl Letter {
    fn log_loss(&self, why: &str) {
        let Notice { namespace, canary, event, trace_id, .. } = &*self.notice;
        tracing::warn!(namespace, canary, %event, trace_id, receiver = self.receiver.place, "a notification is lost: {why}");
    }
}

impl Courier {
    fn count(&self, result: &str) {
        self.telemetry.notifications.get_or_create(&[("result", result.into())]).inc();
    }

    async fn serve(self: Arc<Self>, mut letters: mpsc::Receiver<Letter>) {
        while let Some(letter) = letters.recv().await {
            self.count(if self.deliver(&letter).await { "sent" } else { "failed" });
        }
    }

    async fn deliver(&self, letter: &Letter) -> bool {
        let mut waits = WAITS.into_iter();
        while let Err(Undelivered { why, retry_after }) = self.post(letter).await {
            let Some(wait) = retry_after.zip(waits.next()).map(|(asked, own)| asked.clamp(own, LONGEST_WAIT)) else {
                letter.log_loss(&why);
                return false;
            };
            tokio::time::sleep(wait).await;
        }
        true
    }

    /// The URL is a secret, so no message has more of it than its host.
    async fn post(&self, Letter { receiver, body, .. }: &Letter) -> Result<(), Undelivered> {
        let passing = |why| Undelivered { why, retry_after: Some(Duration::ZERO) };
        let session = self
            .http
            .session("", receiver.url.clone(), &[], Credentials::default(), Transport::USUAL)
            .await
            .map_err(passing)?;
        let request = session.client.post(session.url.clone()).header(CONTENT_TYPE, "application/json");
        let request = request.headers(receiver.headers.clone()).body(body.clone());
        let response = request.send().await.map_err(|error| passing(http::cause(&error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let asked = response.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let may_pass = status.is_server_error() || [408, 429].contains(&status.as_u16());
        Err(Undelivered {
            why: http::refusal(status),
            retry_after: may_pass.then(|| Duration::from_secs(asked.unwrap_or(0))),
        })
    }
}
