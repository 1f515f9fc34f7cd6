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

/// What kind of Canary each service has.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Canaries {
    Numbered,
    InPlace,
    /// Numbered, behind an Ingress of its own.
    Routed,
}

pub struct Estate {
    pub client: kube::Client,
    provider: String,
    address: String,
    controller: Option<Process>,
    canaries: Canaries,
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
    pub async fn new(provider: String, canaries: Canaries) -> Self {
        lab("");
        let client = kube::Client::try_default().await.unwrap();
        tokio::task::spawn_local(play_kubelet(client.clone()));
        Self { client, provider, address: free_address(), controller: None, canaries, size: 0, rolled_back: 0 }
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

    /// Adds services until there are `size`, and has each adopted.
    pub async fn grow_to(&mut self, size: usize) {
        for start in (self.size..size).step_by(500) {
            self.add(start..size.min(start + 500)).await;
            self.until_adopted().await;
        }
        self.settle().await;
    }

    pub async fn until_adopted(&self) {
        self.until(self.size - self.rolled_back, &["state=\"Healthy\",reason=\"Ready\""]).await;
    }

    /// Adds the next services.
    pub async fn add(&mut self, which: Range<usize>) {
        let home = |index| ("POST", "/api/v1/namespaces".into(), json!({"metadata": {"name": namespace(index)}}));
        self.send(which.clone().filter(|index| index % PER_NAMESPACE == 0).map(home)).await;
        self.send(which.clone().flat_map(|index| self.objects(index))).await;
        self.size = which.end;
    }

    /// The requests that make one service: a ConfigMap, a Deployment, a Service, any Ingress, and a Canary.
    fn objects(&self, index: usize) -> impl Iterator<Item = (&'static str, String, Value)> {
        let [deployment, service] = web((self.canaries == Canaries::InPlace).into(), json!({}));
        let (labels, metadata) = (json!({"app": name(index)}), json!({"name": name(index)}));
        let pods = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        let mut deployment = merged(deployment, json!({"spec": pods}));
        deployment["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": metadata}]);
        let backend =
            json!({"service": {"name": name(index), "port": {"number": service["spec"]["ports"][0]["port"]}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        let rules = json!([{"host": format!("{}.example", name(index)), "http": {"paths": paths}}]);
        let analysis = json!({
            "interval": format!("{}s", INTERVAL.as_secs()),
            "templates": [{"name": "http", "kind": "ClusterAnalysisTemplate"}],
        });
        let of_its_kind = match self.canaries {
            Canaries::Numbered => json!({"replicas": 1}),
            Canaries::InPlace => json!({"mode": "InPlace"}),
            Canaries::Routed => {
                json!({"replicas": 1, "routing": {"service": name(index), "nginx": {"ingress": name(index)}}})
            }
        };
        let spec = merged(json!({"targetRef": metadata, "analysis": analysis}), of_its_kind);
        let objects = [
            ("api", "configmaps", json!({"data": {"GREETING": "hello"}})),
            ("apis/apps", "deployments", deployment),
            ("api", "services", merged(service, json!({"spec": {"selector": labels, "clusterIP": "None"}}))),
            ("apis/networking.k8s.io", "ingresses", json!({"spec": {"ingressClassName": "nginx", "rules": rules}})),
            ("apis/haldane.dev", "canaries", json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "spec": spec})),
        ];
        let is_routed = self.canaries == Canaries::Routed;
        objects.into_iter().filter(move |(_, plural, _)| is_routed || *plural != "ingresses").map(
            move |(group, plural, object)| {
                let path = format!("/{group}/v1/namespaces/{}/{plural}", namespace(index));
                ("POST", path, merged(object, json!({"metadata": metadata})))
            },
        )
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
