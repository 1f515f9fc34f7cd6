//! Calls to the API server, in raw JSON and each with a time limit.

pub mod backoff;
pub mod connections;
pub mod fence;
mod kinds;
pub mod secrets;
pub mod shallow;

pub use kinds::*;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{AsyncReadExt, FutureExt};
use kube::api::{DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::request;
use serde_json::Value;

use crate::telemetry::Telemetry;
use fence::Fence;
use haldane_base::names::MANAGER;
use haldane_core::workload::archive::ESCAPED_BY_GO;
use shallow::Shallow;

/// The longest that one call may take.
pub const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_LOG_BYTES: u32 = 1024 * 1024;

/// Why a call to the API server gave no object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// Our cache was behind, and its next event brings another step.
    #[error("the object has changed")]
    Stale,
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// The write may have been made.
    #[error("{0}")]
    Unknown(String),
}

impl Failure {
    /// The call passed its time limit.
    pub fn no_answer() -> Self {
        Self::Unknown("the API server did not answer in time".into())
    }

    /// What was not even asked for.
    pub fn refused(message: String) -> Self {
        Self::Refused { code: 400, message }
    }

    /// Whether the API server refused it with this HTTP status.
    pub fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_conflict() => Self::Stale,
            kube::Error::Api(status) if status.code < 500 => {
                Self::Refused { code: status.code, message: status.message }
            }
            kube::Error::Api(status) => Self::Unknown(status.message),
            error => Self::Unknown(error.to_string()),
        }
    }
}

/// A request, or why it could not be built.
type BuiltRequest = Result<http::Request<Vec<u8>>, request::Error>;

/// What answers a call. A test puts its own in place of the cluster's.
pub trait ApiServer: Send + Sync {
    fn call(&self, request: http::Request<Vec<u8>>) -> BoxFuture<'_, Result<Value, Failure>>;
}

impl ApiServer for kube::Client {
    fn call(&self, request: http::Request<Vec<u8>>) -> BoxFuture<'_, Result<Value, Failure>> {
        async { Ok(self.request::<Shallow>(request).await?.0) }.boxed()
    }
}

/// One API server, behind a term's fence.
pub struct Cluster {
    /// The client for watches and logs, which are streams.
    pub client: kube::Client,
    pub server: Arc<dyn ApiServer>,
    telemetry: Arc<Telemetry>,
    pub fence: Fence,
}

impl Cluster {
    /// A client whose calls stop when `fence` shuts.
    pub fn new(client: kube::Client, telemetry: Arc<Telemetry>, fence: Fence) -> Self {
        let server = Arc::new(client.clone());
        Self { client, server, telemetry, fence }
    }

    /// Reads an object, which may not exist.
    pub async fn get(&self, kind: Kind, key: &Key) -> Result<Option<Value>, Failure> {
        match self.send(kind.request(&key.namespace).get(&key.name, &GetParams::default())).await {
            Err(failure) if failure.has_code(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Reads an object that a cache has shown, so that its absence means that the cache is behind.
    pub async fn require(&self, kind: Kind, key: &Key) -> Result<Value, Failure> {
        self.get(kind, key).await?.ok_or(Failure::Stale)
    }

    /// Lists a namespace's objects of one kind.
    pub async fn list(&self, kind: Kind, namespace: &str, which: &ListParams) -> Result<Value, Failure> {
        self.send(kind.request(namespace).list(which)).await
    }

    /// The last lines of a container's log, or of the container that ran before it.
    pub async fn log(&self, pod: &Key, container: &str, previous: bool, lines: usize) -> Result<String, Failure> {
        let params = LogParams {
            container: Some(container.into()),
            previous,
            tail_lines: lines.try_into().ok(),
            limit_bytes: Some(MAX_LOG_BYTES.into()),
            ..LogParams::default()
        };
        let request = POD.request(&pod.namespace).logs(&pod.name, &params).map_err(kube::Error::BuildRequest)?;
        let read = async {
            let (stream, mut bytes) = (self.client.request_stream(request).await?, Vec::new());
            let read = std::pin::pin!(stream).take(MAX_LOG_BYTES.into()).read_to_end(&mut bytes).await;
            read.map_err(|error| Failure::Unknown(error.to_string()))?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        tokio::time::timeout(TIMEOUT, read).await.map_err(|_| Failure::no_answer())?
    }

    /// Makes an object, and gives it as it was stored.
    pub async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value, Failure> {
        self.write(kind.request(namespace).create(&post(false), as_go_writes(object).into())).await
    }

    /// Makes an object that a person wrote. A field that the API server does not know is refused, where it would be dropped.
    pub async fn create_strictly(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value, Failure> {
        let request = kind.request(namespace).create(&post(false), object.to_string().into()).and_then(|request| {
            let strict = http::Request::post(format!("{}&fieldValidation=Strict", request.uri()));
            let strict = strict.header(http::header::CONTENT_TYPE, "application/json");
            strict.body(request.into_body()).map_err(request::Error::BuildRequest)
        });
        self.write(request).await
    }

    /// Asks whether an object would be taken, and stores nothing.
    pub async fn dry_run(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value, Failure> {
        self.send(kind.request(namespace).create(&post(true), object.to_string().into())).await
    }

    /// Patches an object. An apply takes over the fields of other managers.
    pub async fn patch(&self, kind: Kind, key: &Key, patch: &Patch<Value>) -> Result<Value, Failure> {
        let params = PatchParams { force: matches!(patch, Patch::Apply(_)), ..PatchParams::apply(MANAGER) };
        self.write(kind.request(&key.namespace).patch(&key.name, &params, patch)).await
    }

    /// Asks whether a merge patch would be taken from another field manager than haldane, and stores nothing.
    pub async fn dry_run_as_another(&self, kind: Kind, key: &Key, patch: Value) -> Result<Value, Failure> {
        let params = PatchParams::apply("haldane-guard-test").dry_run();
        self.send(kind.request(&key.namespace).patch(&key.name, &params, &Patch::Merge(patch))).await
    }

    /// Evicts the pod that has this name and UID, unless its disruption budget forbids that.
    pub async fn evict(&self, pod: &Key, uid: &str, is_dry_run: bool) -> Result<(), Failure> {
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let body = eviction.to_string().into();
        let request = POD.request(&pod.namespace).create_subresource("eviction", &pod.name, &post(is_dry_run), body);
        if is_dry_run { self.send(request).await } else { self.write(request).await }.map(drop)
    }

    /// Deletes the object that has this name and UID.
    pub async fn delete_by_uid(&self, kind: Kind, key: &Key, uid: &str) -> Result<(), Failure> {
        let with_uid = Preconditions { resource_version: None, uid: Some(uid.into()) };
        self.delete_with(kind, key, &DeleteParams::background().preconditions(with_uid)).await
    }

    /// Patches an object's status.
    pub async fn patch_status(&self, kind: Kind, key: &Key, patch: &Patch<Value>) -> Result<Value, Failure> {
        let request =
            kind.request(&key.namespace).patch_subresource("status", &key.name, &PatchParams::apply(MANAGER), patch);
        self.write(request).await
    }

    /// Fails as stale unless the object is still at the version that it names.
    pub async fn replace(&self, kind: Kind, key: &Key, object: &Value) -> Result<Value, Failure> {
        self.write(kind.request(&key.namespace).replace(&key.name, &post(false), object.to_string().into())).await
    }

    /// Fails as stale unless the object is still at `version`.
    pub async fn replace_status(&self, kind: Kind, key: &Key, version: &str, status: Value) -> Result<Value, Failure> {
        let object = serde_json::json!({
            "apiVersion": kind.resource().api_version,
            "kind": kind.name,
            "metadata": {"name": key.name, "resourceVersion": version},
            "status": status,
        });
        let (request, body) = (kind.request(&key.namespace), object.to_string().into());
        self.write(request.replace_subresource("status", &key.name, &post(false), body)).await
    }

    /// Never orphans: the user's Deployment would adopt a revision's ReplicaSet and scale it to 0.
    pub async fn delete(&self, kind: Kind, key: &Key, version: &str) -> Result<(), Failure> {
        let at_version = Preconditions { resource_version: Some(version.into()), uid: None };
        self.delete_with(kind, key, &DeleteParams::background().preconditions(at_version)).await
    }

    /// Deletes an object whose name is never used again, and all that it owns.
    pub async fn delete_by_name(&self, kind: Kind, key: &Key) -> Result<(), Failure> {
        self.delete_with(kind, key, &DeleteParams::background()).await
    }

    async fn delete_with(&self, kind: Kind, key: &Key, params: &DeleteParams) -> Result<(), Failure> {
        match self.write(kind.request(&key.namespace).delete(&key.name, params)).await {
            Err(failure) if !failure.has_code(404) => Err(failure),
            _ => Ok(()),
        }
    }

    async fn write(&self, request: BuiltRequest) -> Result<Value, Failure> {
        let reply = self.send(request).await;
        let result = match &reply {
            Ok(_) => "ok",
            Err(Failure::Stale) => "conflict",
            Err(_) => "error",
        };
        self.telemetry.writes.get_or_create(&[("result", result.into())]).inc();
        reply
    }

    async fn send(&self, request: BuiltRequest) -> Result<Value, Failure> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        let call = async { tokio::time::timeout(TIMEOUT, self.server.call(request)).await };
        let reply = self.fence.guard(call).await.ok_or(Failure::Unknown("this replica no longer leads".into()))?;
        reply.map_err(|_| Failure::no_answer())?
    }
}

/// A ControllerRevision's `data` is compared byte by byte, and cannot change. Any patch encodes it anew as Go
/// does, so unless it was sent that way, even the garbage collector cannot take an owner off it.
fn as_go_writes(object: &Value) -> String {
    let mut text = object.to_string();
    for escaped in ESCAPED_BY_GO {
        text = text.replace(escaped, &format!("\\u{:04x}", u32::from(escaped)));
    }
    text
}

fn post(dry_run: bool) -> PostParams {
    PostParams { dry_run, field_manager: Some(MANAGER.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_sent_is_what_go_would_write() {
        let object = serde_json::json!({"z": "a && b > c", "a": "\\<\u{2028}"});
        assert_eq!(as_go_writes(&object), r#"{"a":"\\\u003c\u2028","z":"a \u0026\u0026 b \u003e c"}"#);
    }

    #[tokio::test]
    async fn nothing_is_sent_past_a_shut_fence() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(format!("http://{}", server.local_addr().unwrap()).parse().unwrap());
        let cluster = Cluster::new(config.try_into().unwrap(), Arc::default(), Fence::default());
        cluster.fence.shut();
        let reply = cluster.delete(DEPLOYMENT, &Key::new("shop", "web-v1"), "7").await;
        assert_eq!(reply, Err(Failure::Unknown("this replica no longer leads".into())));
        server.set_nonblocking(true).unwrap();
        assert!(server.accept().is_err());
    }
}
