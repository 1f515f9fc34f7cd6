//! A stand-in for Knative's controllers, after their source: a Revision for each template, and a route that changes only
//! while every Revision that it lists is ready. It runs no pod. The image `missing` never turns ready.

use std::process::Command;

use serde_json::{Value, json};

use super::run;
use super::watch::Watch;

const STOP: &str = "stand-in-stops";

pub struct StandIn {
    namespace: String,
}

fn kubectl(namespace: &str, arguments: &[&str], input: &Value) {
    run(Command::new("kubectl").args(["-n", namespace]).args(arguments), &input.to_string()).ok();
}

fn set_status(namespace: &str, kind: &str, name: &str, status: Value) {
    let arguments = ["patch", kind, name, "--subresource=status", "--type=merge", "--patch-file=/dev/stdin"];
    kubectl(namespace, &arguments, &json!({"status": status}));
}

fn condition(kind: &str, trouble: Option<&str>) -> Value {
    json!({"type": kind, "status": if trouble.is_some() { "False" } else { "True" }, "reason": trouble})
}

/// Makes the Revision, and gives whether it is ready.
fn make_revision(namespace: &str, name: &str, template: &Value) -> bool {
    let metadata = json!({"name": name, "labels": {"serving.knative.dev/service": "web"}});
    let revision = json!({"apiVersion": "serving.knative.dev/v1", "kind": "Revision", "metadata": metadata, "spec": template["spec"]});
    kubectl(namespace, &["create", "-f", "-"], &revision);
    let trouble = (template["spec"]["containers"][0]["image"] == "missing").then_some("ContainerMissing");
    let pods = u32::from(trouble.is_none());
    let status = json!({"conditions": [condition("Ready", trouble)], "desiredReplicas": pods, "actualReplicas": pods});
    set_status(namespace, "revision", name, status);
    trouble.is_none()
}

impl StandIn {
    /// Serves the Knative Service `web` until it is dropped.
    pub fn start(namespace: &str) -> Self {
        let mut services = Watch::at(format!("/apis/serving.knative.dev/v1/namespaces/{namespace}/services"));
        let (stand_in, namespace) = (Self { namespace: namespace.into() }, namespace.to_owned());
        std::thread::spawn(move || {
            let (mut generation, mut template, mut revisions) = (0, Value::Null, Vec::<(String, bool)>::new());
            loop {
                let is_stopped = |service: &Value| service["metadata"]["annotations"][STOP].is_string();
                let service =
                    services.until(|it| it["metadata"]["generation"].as_u64() > Some(generation) || is_stopped(it));
                if is_stopped(&service) {
                    return;
                }
                generation = service["metadata"]["generation"].as_u64().unwrap();
                if service["spec"]["template"] != template {
                    template = service["spec"]["template"].clone();
                    let name = format!("web-{:05}", revisions.len() + 1);
                    revisions.push((name.clone(), make_revision(&namespace, &name, &template)));
                }
                set_status(&namespace, "ksvc", "web", status(&service, &revisions));
            }
        });
        stand_in
    }
}

fn status(service: &Value, revisions: &[(String, bool)]) -> Value {
    let route = |entry: &Value| {
        let is_meant = |name: &str| entry["revisionName"].is_null() || entry["revisionName"] == name;
        let (name, _) = revisions.iter().rfind(|(name, is_ready)| *is_ready && is_meant(name))?;
        Some(json!({"revisionName": name, "percent": entry["percent"].as_u64().unwrap_or(0), "tag": entry["tag"]}))
    };
    let asked = service["spec"]["traffic"].as_array().cloned().unwrap_or(vec![json!({"percent": 100})]);
    let (routed, (latest, is_ready)) = (asked.iter().map(route).collect::<Option<Vec<_>>>(), revisions.last().unwrap());
    let conditions = [
        condition("ConfigurationsReady", (!is_ready).then_some("RevisionFailed")),
        condition("RoutesReady", routed.is_none().then_some("RevisionMissing")),
    ];
    let url = format!("http://web.{}.svc.cluster.local", service["metadata"]["namespace"].as_str().unwrap());
    json!({
        "observedGeneration": service["metadata"]["generation"], "latestCreatedRevisionName": latest, "address": {"url": url},
        "conditions": conditions, "traffic": routed.map_or(service["status"]["traffic"].clone(), Value::from),
    })
}

impl Drop for StandIn {
    fn drop(&mut self) {
        run(Command::new("kubectl").args(["-n", &self.namespace, "annotate", "ksvc/web", &format!("{STOP}=now")]), "");
    }
}
