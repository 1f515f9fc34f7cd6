//! The benchmark's cluster: its services, the kubelet that it plays, and the controller.

use std::fs::File;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::measure::Audit;
use crate::support::namespace::{lab, merged, web};
use crate::support::server::free_address;
use crate::support::{HALDANE, Process};

pub const INTERVAL: Duration = Duration::from_secs(10);
/// The guard costs each ReplicaSet write a little for every Canary in its namespace.
const PER_NAMESPACE: usize = 20;
const IN_FLIGHT: usize = 8;

pub struct Estate {
    pub client: kube::Client,
    provider: String,
    address: String,
    controller: Option<Process>,
    is_in_place: bool,
    pub size: usize,
    /// Those of them that will stay so.
    pub rolled_back: usize,
}

pub fn name(index: usize) -> String {
    format!("web{index}")
}

fn namespace(index: usize) -> String {
    format!("team{}", index / PER_NAMESPACE)
}

async fn play_kubelet(client: kube::Client) {
    let config = watcher::Config::default().labels("app").fields("status.phase=Pending");
    let pods = watcher(Api::<Pod>::all(client.clone()), config).default_backoff().applied_objects();
    let make_ready = async |pod: Result<Pod, _>| {
        let Ok(Pod { metadata, .. }) = pod else { return };
        let ready =
            json!({"type": "Ready", "status": "True", "lastTransitionTime": jiff::Timestamp::now().to_string()});
        let status = Patch::Merge(json!({"status": {"phase": "Running", "conditions": [ready]}}));
        let pods = Api::<Pod>::namespaced(client.clone(), &metadata.namespace.unwrap());
        match pods.patch_status(&metadata.name.unwrap(), &PatchParams::default(), &status).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            patched => drop(patched.unwrap()),
        }
    };
    pods.for_each_concurrent(IN_FLIGHT, make_ready).await;
}

impl Estate {
    pub async fn new(provider: String, is_in_place: bool) -> Self {
        lab("");
        let client = kube::Client::try_default().await.unwrap();
        tokio::task::spawn_local(play_kubelet(client.clone()));
        Self { client, provider, address: free_address(), controller: None, is_in_place, size: 0, rolled_back: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.controller.as_ref().unwrap().0.id()
    }

    /// Gives the seconds from the new process's start until it is ready.
    pub async fn restart(&mut self) -> f64 {
        if let Some(mut old) = self.controller.take() {
            old.signal("TERM");
            old.0.wait().unwrap();
        }
        let log = File::options().create(true).append(true).open(lab("log/haldane.log")).unwrap();
        let mut command = Command::new(HALDANE);
        command.args([
            "controller",
            "--lease",
            "haldane",
            "--prometheus-url",
            &self.provider,
            "--listen",
            &self.address,
        ]);
        let began = Instant::now();
        self.controller =
            Some(Process(command.env("KUBECONFIG", lab("controller.kubeconfig")).stderr(log).spawn().unwrap()));
        while self.get("readyz").await.is_none() {
            sleep(Duration::from_millis(20)).await;
        }
        began.elapsed().as_secs_f64()
    }

    pub async fn get(&self, route: &str) -> Option<String> {
        let stream = reqwest::get(format!("http://{}/{route}", self.address)).await.ok()?;
        stream.error_for_status().ok()?.text().await.ok()
    }

    /// Waits until the controller's metrics have `count` lines with all these words.
    pub async fn until(&self, count: usize, words: &[&str]) {
        let (mut found, mut changed_at) = (0, Instant::now());
        while found != count {
            sleep(Duration::from_millis(250 + self.size as u64)).await;
            let page = self.get("metrics").await.expect("the controller has stopped");
            let now = page.lines().filter(|line| words.iter().all(|word| line.contains(word))).count();
            if std::mem::replace(&mut found, now) != now {
                changed_at = Instant::now();
            }
            assert!(changed_at.elapsed().as_secs() < 300, "{found} of {count} reached {words:?}");
        }
    }

    /// Waits until the probes that follow an adoption are over, and the last Events are written.
    pub async fn settle(&self) {
        for _ in 0..20 {
            let audit = Audit::from_now();
            sleep(INTERVAL + Duration::from_secs(2)).await;
            if audit.calls().is_empty() {
                return;
            }
        }
    }

    async fn send(&self, requests: impl Iterator<Item = (&'static str, String, Value)>) {
        let send = async |(method, path, body): (&str, String, Value)| {
            let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
            let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
            self.client.request_text(request.body(body.to_string().into()).unwrap()).await.map(drop)
        };
        futures::stream::iter(requests).map(Ok).try_for_each_concurrent(IN_FLIGHT, send).await.unwrap();
    }

    /// Adds services until there are `size`, and has each adopted: a ConfigMap, a Deployment, a Service and a Canary.
    pub async fn grow_to(&mut self, size: usize) {
        let [deployment, service] = web(self.is_in_place.into(), json!({}));
        let budget = if self.is_in_place { json!({"mode": "InPlace"}) } else { json!({"replicas": 1}) };
        for wave in (self.size..size).step_by(500).map(|start| start..size.min(start + 500)) {
            let home = |index| ("POST", "/api/v1/namespaces".into(), json!({"metadata": {"name": namespace(index)}}));
            self.send(wave.clone().filter(|index| index % PER_NAMESPACE == 0).map(home)).await;
            let objects = |index| {
                let (labels, metadata) = (json!({"app": name(index)}), json!({"name": name(index)}));
                let pods = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
                let spec = json!({"targetRef": metadata, "analysis": {
                    "interval": format!("{}s", INTERVAL.as_secs()),
                    "templates": [{"name": "http", "kind": "ClusterAnalysisTemplate"}],
                }});
                let mut deployment = merged(deployment.clone(), json!({"spec": pods}));
                deployment["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
                    json!([{"configMapRef": metadata}]);
                [
                    ("api", "configmaps", json!({"data": {"GREETING": "hello"}})),
                    ("apis/apps", "deployments", deployment),
                    (
                        "api",
                        "services",
                        merged(service.clone(), json!({"spec": {"selector": labels, "clusterIP": "None"}})),
                    ),
                    (
                        "apis/haldane.dev",
                        "canaries",
                        json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "spec": merged(spec, budget.clone())}),
                    ),
                ]
                .map(|(group, plural, object)| {
                    let path = format!("/{group}/v1/namespaces/{}/{plural}", namespace(index));
                    ("POST", path, merged(object, json!({"metadata": metadata})))
                })
            };
            self.send(wave.clone().flat_map(objects)).await;
            self.size = wave.end;
            self.until(self.size - self.rolled_back, &["state=\"Healthy\",reason=\"Ready\""]).await;
        }
        self.settle().await;
    }

    async fn patch(&self, which: Range<usize>, group: &str, plural: &str, patch: Value) {
        let path = |index| format!("/apis/{group}/v1/namespaces/{}/{plural}/{}", namespace(index), name(index));
        self.send(which.map(|index| ("PATCH", path(index), patch.clone()))).await;
    }

    pub async fn edit_canaries(&self, which: Range<usize>, spec: Value) {
        self.patch(which, "haldane.dev", "canaries", json!({"spec": spec})).await;
    }

    pub async fn deploy(&self, which: Range<usize>, version: usize) {
        let template = json!({"metadata": {"annotations": {"version": version.to_string()}}});
        self.patch(which, "apps", "deployments", json!({"spec": {"template": template}})).await;
    }

    /// `count` each of pods, ConfigMaps and Secrets that no Canary uses, beside those that do.
    pub async fn add_unrelated(&self, count: usize) {
        let text = "x".repeat(1024);
        let objects = |index: usize| {
            [
                ("pods", json!({"spec": {"containers": [{"name": "other", "image": "localhost/other:1"}]}})),
                ("configmaps", json!({"data": {"text": text}})),
                ("secrets", json!({"stringData": {"text": text}})),
            ]
            .map(|(plural, object)| {
                let path = format!("/api/v1/namespaces/{}/{plural}", namespace(index % self.size));
                ("POST", path, merged(object, json!({"metadata": {"name": format!("other{index}")}})))
            })
        };
        self.send((0..count).flat_map(objects)).await;
    }
}
