//! An API server in memory, whose replies a test can hold back, lose or turn into a panic.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};

use crate::controller::caches::summary::Summary;
use crate::controller::caches::{Cached, Canary, Run};
use crate::controller::client::{ApiServer, Failure};
use crate::controller::context::Context;
use haldane_core::workload::archive::Archived;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::replica_set::ReplicaSet;

/// What becomes of the next scale of a Deployment, once it has been made.
pub enum Fault {
    HeldUntil(oneshot::Receiver<()>),
    /// Neither the reply nor the watch tells of it.
    Lost,
    Panic,
}

#[derive(Default)]
pub struct Server {
    /// By plural and name, as in `deployments/web`.
    objects: Mutex<BTreeMap<String, Value>>,
    last_version: Mutex<u64>,
    pub context: OnceLock<Weak<Context>>,
    pub fault: Mutex<Option<Fault>>,
    /// Each call, as in `PATCH deployments/web-v1`.
    pub calls: Mutex<Vec<String>>,
    /// No pod that is asked for turns ready.
    pub pods_hang: Mutex<bool>,
    changed: Notify,
}

impl Server {
    pub fn get(&self, path: &str) -> Value {
        self.objects.lock().get(path).cloned().unwrap_or_default()
    }

    pub fn all(&self, plural: &str) -> Vec<Value> {
        let objects = self.objects.lock();
        objects.iter().filter(|(path, _)| path.starts_with(plural)).map(|(_, object)| object.clone()).collect()
    }

    /// Changes or makes an object, and sends its watch event.
    pub fn apply(&self, path: &str, patch: &Value) {
        let object = self.store(path, patch);
        self.announce(path, &object, true);
    }

    pub fn delete(&self, path: &str) {
        let object = self.store(path, &json!({}));
        self.objects.lock().remove(path);
        self.announce(path, &object, false);
    }

    /// Fails after an hour of the paused clock, which takes no time.
    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let wait = async {
            while !holds(self) {
                self.changed.notified().await;
            }
        };
        let came = tokio::time::timeout(std::time::Duration::from_secs(3600), wait).await;
        assert!(came.is_ok(), "it is still: {}", self.get("canaries/web")["status"]["message"]);
    }

    /// Changes or makes an object, and sends no event.
    pub fn store(&self, path: &str, patch: &Value) -> Value {
        let (mut object, mut version) = (self.get(path), self.last_version.lock());
        *version += 1;
        let (before, name) = (object["spec"].clone(), path.split('/').nth(1));
        json_patch::merge(&mut object, patch);
        let generation = object["metadata"]["generation"].as_u64().unwrap_or(0) + u64::from(object["spec"] != before);
        let uid = object["metadata"]["uid"].as_str().map_or(format!("uid-{version}"), String::from);
        let metadata = json!({"namespace": "shop", "name": name, "uid": uid, "generation": generation, "resourceVersion": version.to_string()});
        json_patch::merge(&mut object, &json!({"metadata": metadata}));
        if path.starts_with("deployments/") || path.starts_with("replicasets/") {
            let pods = &object["spec"]["replicas"];
            let had = object["status"]["readyReplicas"].as_u64().unwrap_or(0);
            let ready = if *self.pods_hang.lock() { pods.as_u64().min(Some(had)) } else { pods.as_u64() };
            object["status"] = json!({"observedGeneration": generation, "replicas": pods, "readyReplicas": ready, "availableReplicas": ready});
        }
        self.objects.lock().insert(path.into(), object.clone());
        self.changed.notify_one();
        object
    }

    fn announce(&self, path: &str, object: &Value, exists: bool) {
        fn put<T: Cached>(context: &Arc<Context>, object: &Value, exists: bool) {
            let mut summary = Summary::<T>::of(object);
            summary.value.take_if(|_| !exists);
            let concerned = context.caches.lock().put(summary, 0);
            concerned.into_iter().for_each(|key| context.wake_or_start(key));
        }
        let Some(context) = self.context.get().and_then(Weak::upgrade) else { return };
        match path.split('/').next() {
            Some("canaries") => put::<Canary>(&context, object, exists),
            Some("deployments") => put::<Deployment>(&context, object, exists),
            Some("replicasets") => put::<ReplicaSet>(&context, object, exists),
            Some("controllerrevisions") => put::<Archived>(&context, object, exists),
            Some("analysisruns") => put::<Run>(&context, object, exists),
            _ => {}
        }
    }

    async fn answer(&self, request: http::Request<Vec<u8>>) -> Result<Value, Failure> {
        let address = request.uri().path().split_once("/namespaces/shop/").unwrap().1;
        let mut body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let path = match *request.method() {
            Method::POST => format!("{address}/{}", body["metadata"]["name"].as_str().unwrap_or_default()),
            _ => address.trim_end_matches("/status").to_owned(),
        };
        self.calls.lock().push(format!("{} {path}", request.method()));
        let (found, expected) = (self.get(&path), &body["metadata"]["resourceVersion"]);
        let refused = |code| Err(Failure::Refused { code, message: format!("{code} for {path}") });
        match *request.method() {
            Method::POST if !found.is_null() => return refused(409),
            Method::POST => {}
            _ if found.is_null() => return refused(404),
            Method::GET => return Ok(found),
            Method::DELETE => {
                self.delete(&path);
                return Ok(found);
            }
            _ if !expected.is_null() && *expected != found["metadata"]["resourceVersion"] => {
                return Err(Failure::Stale);
            }
            Method::PUT => _ = self.objects.lock().get_mut(&path).map(|object| object["status"].take()),
            _ => {}
        }
        let is_scale = request.method() == Method::PATCH && body["spec"]["replicas"].is_number();
        body["metadata"]["resourceVersion"].take();
        let (stored, fault) = (self.store(&path, &body), self.fault.lock().take_if(|_| is_scale));
        if !matches!(fault, Some(Fault::Lost)) {
            self.announce(&path, &stored, true);
        }
        match fault {
            Some(Fault::HeldUntil(release)) => release.await.unwrap(),
            Some(Fault::Lost) => return Err(Failure::no_answer()),
            Some(Fault::Panic) => panic!("the test asked for this"),
            None => {}
        }
        Ok(stored)
    }
}

impl ApiServer for Server {
    fn call(&self, request: http::Request<Vec<u8>>) -> BoxFuture<'_, Result<Value, Failure>> {
        self.answer(request).boxed()
    }
}
