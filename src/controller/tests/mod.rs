//! One Canary's task on a paused clock, with replies that are late or lost.

mod server;

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::client::Cluster;
use super::client::fence::Fence;
use super::context::{Context, Controller};
use super::leadership::Term;
use crate::runner::{Access, FolderSecrets, Runner};
use crate::telemetry::Telemetry;
use haldane_base::names::FINALIZER;
use haldane_core::plan::Reach;
use haldane_core::workload::{replica_set, revision};
use server::{Fault, Server};

struct Rig {
    server: Arc<Server>,
    context: Arc<Context>,
    _term: Term,
    /// The watch on pods connects to it, and is never answered.
    _listener: std::net::TcpListener,
}

fn template(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}})
}

impl Rig {
    fn empty() -> Self {
        let (server, telemetry) = (Arc::<Server>::default(), Arc::<Telemetry>::default());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let client: kube::Client = config.try_into().unwrap();
        let access = Access {
            secrets: Box::new(FolderSecrets(None)),
            default_credentials: None,
            default_headers: Vec::new(),
            default_sigv4_region: None,
            datadog_site: None,
            datadog_keys: None,
            is_shared: false,
        };
        let controller = Controller {
            client: client.clone(),
            runner: Runner::new(Reach::offline(), access, telemetry.clone()),
            telemetry: telemetry.clone(),
            traces: None,
            notifier: None,
            namespaces: Vec::new(),
            live_secrets: false,
            keeps_crash_logs: false,
            runs_checks: true,
        };
        let mut cluster = Cluster::new(client, telemetry, Fence::default());
        cluster.server = server.clone();
        let term = Term::new(Arc::new(controller), cluster, Default::default());
        let context = term.context.clone();
        server.context.set(Arc::downgrade(&context)).unwrap();
        Self { server, context, _term: term, _listener: listener }
    }

    /// `web-v1` runs four pods.
    async fn at_rest() -> Self {
        let rig = Self::empty();
        rig.apply_a_stable();
        rig.until_status(|status| status["reason"] == "Ready").await;
        rig.server.until(|server| !server.get("controllerrevisions/web-v1").is_null()).await;
        rig
    }

    /// Applies the target, `web-v1`, and a Canary that has no status.
    fn apply_a_stable(&self) {
        let server = &self.server;
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template("web:1")});
        server.apply("deployments/web", &json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}));
        let mut stable = revision::manifest(&server.get("deployments/web"), template("web:1"), "web", 1, 4);
        stable["spec"]["replicas"] = 4.into();
        server.apply("deployments/web-v1", &stable);
        let spec =
            json!({"targetRef": {"name": "web"}, "phases": [{"percent": 50, "approval": true}], "skipDryRun": true});
        let canary = json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "metadata": {"finalizers": [FINALIZER]}, "spec": spec});
        server.apply("canaries/web", &canary);
    }

    async fn until_status(&self, holds: impl Fn(&Value) -> bool) {
        self.server.until(|server| holds(&server.get("canaries/web")["status"])).await;
    }

    async fn until_stable_has(&self, pods: u32) {
        self.server.until(|server| server.get("deployments/web-v1")["spec"]["replicas"] == pods).await;
    }

    fn scale(&self, replicas: u32, fault: Fault) {
        *self.server.fault.lock() = Some(fault);
        self.server.apply("canaries/web", &json!({"spec": {"replicas": replicas}}));
    }

    /// Starts a release whose first pod never turns ready.
    async fn start_a_release(&self) {
        *self.server.pods_hang.lock() = true;
        self.server.apply("deployments/web", &json!({"spec": {"template": template("web:2")}}));
        self.server.until(|server| server.get("deployments/web-v2")["spec"]["replicas"].as_u64() > Some(0)).await;
        self.server.until(|server| !server.get("analysisruns/web-v2").is_null()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_comes_after_the_delete_event_does_not_hide_that_stable_is_gone() {
    let (rig, (send_the_reply, held)) = (Rig::at_rest().await, oneshot::channel());
    rig.scale(6, Fault::HeldUntil(held));
    rig.until_stable_has(6).await;
    rig.server.delete("deployments/web-v1");
    send_the_reply.send(()).unwrap();
    rig.until_stable_has(6).await;
}

#[tokio::test(start_paused = true)]
async fn a_scale_whose_reply_is_lost_is_read_back_and_not_made_twice() {
    let rig = Rig::at_rest().await;
    rig.server.calls.lock().clear();
    rig.scale(6, Fault::Lost);
    rig.until_status(|status| status["message"] == "web-v1 runs all 6 pods").await;
    let calls =
        Vec::from_iter(rig.server.calls.lock().iter().filter(|call| call.ends_with("deployments/web-v1")).cloned());
    assert_eq!(calls, ["PATCH deployments/web-v1", "GET deployments/web-v1"]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_waits_for_a_permit_hears_an_abort_and_its_deadline() {
    for reason in ["Aborted", "DeadlineExceeded"] {
        let rig = Rig::at_rest().await;
        rig.start_a_release().await;
        let _every_permit = rig.context.steps.acquire_many(super::context::MAX_STEPS as u32).await.unwrap();
        // It has a status to store, and so gets in line.
        rig.server.apply("canaries/web", &json!({"spec": {"historyLimit": 3}}));
        tokio::task::yield_now().await;
        if reason == "Aborted" {
            rig.server.apply("analysisruns/web-v2", &json!({"spec": {"commands": [{"verb": "abort", "by": "admin"}]}}));
        }
        rig.until_status(|status| status["rollback"]["reason"] == reason).await;
        rig.server.until(|server| server.get("deployments/web-v2").is_null()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn journals_that_hang_stop_no_adoption_and_no_rollback() {
    let rig = Rig::empty();
    let _every_permit = rig.context.flushes.acquire_many(super::context::MAX_FLUSHES as u32).await.unwrap();
    rig.apply_a_stable();
    rig.until_status(|status| status["reason"] == "Ready").await;
    *rig.server.pods_hang.lock() = true;
    rig.server.apply("deployments/web", &json!({"spec": {"template": template("web:2")}}));
    rig.until_status(|status| status["rollback"]["reason"] == "DeadlineExceeded").await;
    assert_eq!(rig.server.all("events"), [] as [Value; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_release_does_not_wait_in_the_line_of_adoptions() {
    let rig = Rig::at_rest().await;
    let every_turn = rig.context.adoptions.acquire_many(super::context::MAX_QUEUED_ADOPTIONS as u32).await.unwrap();
    let spec = json!({"targetRef": {"name": "other"}});
    rig.server.apply("canaries/other", &json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "spec": spec}));
    rig.server.apply("deployments/web", &json!({"spec": {"template": template("web:2")}}));
    rig.until_status(|status| status["canary"]["ready"] == 2).await;
    assert_eq!(rig.server.get("canaries/other")["status"], Value::Null);
    drop(every_turn);
    rig.server.until(|server| server.get("canaries/other")["status"]["reason"] == "TargetNotFound").await;
}

#[tokio::test(start_paused = true)]
async fn a_task_that_panics_is_told_of_and_starts_again() {
    let rig = Rig::at_rest().await;
    rig.scale(6, Fault::Panic);
    rig.until_status(|status| status["message"] == "web-v1 runs all 6 pods").await;
    assert_eq!(rig.context.controller.telemetry.panics.get(), 1);
    assert!(rig.server.all("events").iter().any(|event| event["reason"] == "InternalError"));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_has_its_reason_in_the_history_though_the_first_note_of_it_was_lost() {
    let rig = Rig::at_rest().await;
    rig.start_a_release().await;
    *rig.server.pods_hang.lock() = false;
    let rollback = json!({"revision": 2, "reason": "BreachLimit", "message": "errors is 9%"});
    let rejected = rig.server.get("canaries/web")["status"]["canary"]["hash"].take();
    let status = json!({"activity": "RollingBack", "rollback": rollback, "rejectedHash": rejected, "release": null, "plan": null});
    rig.server.apply("canaries/web", &json!({"status": status}));
    rig.server.until(|server| server.get("analysisruns/web-v2")["status"]["outcome"] == "RolledBack").await;
    assert_eq!(rig.server.get("analysisruns/web-v2")["status"]["reason"], "BreachLimit");
}

#[tokio::test(start_paused = true)]
async fn a_scale_that_kubernetes_made_in_place_is_not_undone_while_the_deployments_event_is_late() {
    let rig = Rig::empty();
    let spec = json!({"replicas": 4, "selector": {"matchLabels": {"app": "web"}}, "template": template("web:1")});
    rig.server.apply("deployments/web", &json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}));
    let mut set = replica_set::manifest(&rig.server.get("deployments/web"), template("web:1"));
    set["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
    let path = format!("replicasets/{}", set["metadata"]["name"].as_str().unwrap());
    rig.server.apply(&path, &set);
    rig.server.apply(&path, &replica_set::resize(4, 4, 0));
    let stable = json!({"revision": 1, "hash": haldane_core::workload::template::hash(template("web:1"))});
    let status = json!({"activity": "Resting", "guarded": true, "inPlace": {}, "stable": stable, "lastRevision": 1, "budget": 4});
    let spec = json!({"targetRef": {"name": "web"}, "mode": "InPlace", "phases": [{"percent": 50, "approval": true}]});
    let metadata = json!({"finalizers": [FINALIZER]});
    rig.server.apply("canaries/web", &json!({"apiVersion": "haldane.dev/v1", "kind": "Canary", "metadata": metadata, "spec": spec, "status": status}));
    rig.until_status(|status| status["message"] == "web-v1 runs all 4 pods").await;

    rig.server.store("deployments/web", &json!({"spec": {"replicas": 8}}));
    rig.server.apply(&path, &replica_set::resize(8, 8, 0));
    rig.until_status(|status| status["message"] == "web-v1 runs all 8 pods").await;
    assert!(!rig.server.calls.lock().contains(&format!("PATCH {path}")));
}

#[tokio::test(start_paused = true)]
async fn batches_that_follow_each_other_at_once_share_their_status_writes() {
    let rig = Rig::at_rest().await;
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    rig.server.apply("deployments/web", &json!({"spec": {"strategy": strategy}}));
    rig.server.apply("canaries/web", &json!({"spec": {"replicas": 40}}));
    rig.until_status(|status| status["message"] == "web-v1 runs all 40 pods").await;
    rig.server.calls.lock().clear();
    rig.server.apply("deployments/web", &json!({"spec": {"template": template("web:2")}}));
    rig.until_status(|status| status["canary"]["ready"] == 20 && status["stable"]["ready"] == 20).await;
    let count = |wanted: &str| rig.server.calls.lock().iter().filter(|call| call.starts_with(wanted)).count();
    assert_eq!(count("PATCH deployments/web-v2"), 20);
    assert!(count("PUT canaries/web") <= 14, "{:?}", rig.server.calls.lock());
}
