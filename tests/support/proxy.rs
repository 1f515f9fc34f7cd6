//! Stands between replicas and the lab's API server and Prometheus, and makes them fail.
//! A replica calls `/NAME/...`, so that its requests can be told from another's.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use super::namespace::{PROMETHEUS, lab};

/// Only ends a test that hangs.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub enum Fault {
    Refuse(StatusCode),
    /// The write is made, and its caller is told that it failed.
    LoseReply,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub by: String,
    pub method: Method,
    pub path: String,
}

/// The reply to a write that has been made. It is sent when this is dropped.
pub struct Held(oneshot::Sender<()>);

impl Held {
    /// Tells the writer that its write failed.
    pub fn lose(self) {
        self.0.send(()).unwrap();
    }
}

type Trap = (fn(&Value) -> bool, mpsc::Sender<Held>);

#[derive(Default)]
pub struct Proxy {
    calls: Mutex<Vec<Call>>,
    called: Condvar,
    /// One for each of the next writes.
    pub faults: Mutex<VecDeque<Fault>>,
    pub prometheus_hangs: watch::Sender<bool>,
    expiry: watch::Sender<()>,
    trap: Mutex<Option<Trap>>,
}

impl Call {
    pub fn is_about_lease(&self) -> bool {
        self.path.contains("/leases")
    }
}

impl Proxy {
    /// Gives its URL too, and serves until the process ends.
    pub fn start() -> (Arc<Self>, String) {
        let (proxy, listener) = (Arc::<Self>::default(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), proxy.clone());
        listener.set_nonblocking(true).unwrap();
        let config: Value = serde_saphyr::from_slice(&std::fs::read(lab("controller.kubeconfig")).unwrap()).unwrap();
        let token = format!("Bearer {}", config["users"][0]["user"]["token"].as_str().unwrap());
        let authority = reqwest::Certificate::from_pem(&std::fs::read(lab("pki/ca.crt")).unwrap()).unwrap();
        let headers = HeaderMap::from_iter([(header::AUTHORIZATION, token.parse().unwrap())]);
        let client = reqwest::Client::builder().tls_certs_only([authority]).default_headers(headers).build().unwrap();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let routes = axum::Router::new().fallback(relay).with_state((shared, client));
                axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes).await.unwrap();
            });
        });
        (proxy, url)
    }

    /// Does `cause`, and returns once an object for which `when` is true is stored, and its writer does not know yet.
    /// A Canary's status is sure to be stored only for a decision or a reading, and not for a batch or a count of pods.
    pub fn hold(&self, when: fn(&Value) -> bool, cause: impl FnOnce()) -> Held {
        let (sprung, held) = mpsc::channel();
        *self.trap.lock().unwrap() = Some((when, sprung));
        cause();
        held.recv_timeout(PATIENCE).expect("that object was never written")
    }

    pub fn expire_watches(&self) {
        self.expiry.send_replace(());
    }

    pub fn count(&self) -> usize {
        self.calls.lock().unwrap().len()
    }

    /// Waits for such a call among those from `from` on, and gives all of those.
    pub fn calls_until(&self, from: usize, holds: impl Fn(&Call) -> bool) -> Vec<Call> {
        let missing = |calls: &mut Vec<Call>| !calls[from..].iter().any(&holds);
        let (calls, waited) = self.called.wait_timeout_while(self.calls.lock().unwrap(), PATIENCE, missing).unwrap();
        let calls = calls[from..].to_vec();
        assert!(!waited.timed_out(), "the call never came");
        calls
    }
}

fn failure(code: StatusCode) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": "the proxy says no"})
}

async fn relay(
    State((proxy, client)): State<(Arc<Proxy>, reqwest::Client)>,
    method: Method,
    uri: Uri,
    mut headers: HeaderMap,
    body: Bytes,
) -> Response {
    let whole = uri.to_string();
    let (by, path) = whole[1..].split_once('/').unwrap();
    let (mut fault, mut server) = (None, "https://127.0.0.1:6443");
    if by == "prometheus" {
        server = PROMETHEUS;
        proxy.prometheus_hangs.subscribe().wait_for(|hangs| !hangs).await.unwrap();
    } else {
        let call = Call { by: by.into(), method: method.clone(), path: path.into() };
        if method != Method::GET && !call.is_about_lease() {
            fault = proxy.faults.lock().unwrap().pop_front();
        }
        proxy.calls.lock().unwrap().push(call);
        proxy.called.notify_all();
    }
    let refusal = |code| (code, [(header::RETRY_AFTER, "1")], failure(code).to_string()).into_response();
    if let Some(Fault::Refuse(code)) = fault {
        return refusal(code);
    }
    headers.remove(header::HOST);
    let (expiry, is_write) = (proxy.expiry.subscribe(), method != Method::GET);
    let reply = client.request(method, format!("{server}/{path}")).headers(headers).body(body).send().await;
    let Some(reply) = reply.ok().filter(|_| fault.is_none()) else { return refusal(StatusCode::GATEWAY_TIMEOUT) };
    if path.contains("watch=true") {
        return (reply.status(), stream(reply, expiry)).into_response();
    }
    let (code, body) = (reply.status(), reply.bytes().await.unwrap_or_default());
    let stored: Value = serde_json::from_slice(&body).unwrap_or_default();
    let trap = proxy.trap.lock().unwrap().take_if(|(when, _)| is_write && code.is_success() && when(&stored));
    if let Some((_, sprung)) = trap {
        let (held, released) = oneshot::channel();
        sprung.send(Held(held)).unwrap();
        if released.await.is_ok() {
            return refusal(StatusCode::GATEWAY_TIMEOUT);
        }
    }
    (code, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Ends a watch as the API server does one whose version is too old.
fn stream(reply: reqwest::Response, expiry: watch::Receiver<()>) -> Body {
    Body::from_stream(futures::stream::unfold(Some((reply, expiry)), async |open| {
        let (mut reply, mut expiry) = open?;
        let gone = format!("\n{}\n", json!({"type": "ERROR", "object": failure(StatusCode::GONE)}));
        tokio::select! {
            chunk = reply.chunk() => Some((chunk.transpose()?, Some((reply, expiry)))),
            _ = expiry.changed() => Some((Ok(gone.into()), None)),
        }
    }))
}
