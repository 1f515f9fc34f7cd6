//! A Fleet on the lab cluster, and its members, which may be other clusters or only other namespaces.

use std::process::Command;

use serde_json::{Value, json};

use super::namespace::{Namespace, canary, web};
use super::watch::Watch;
use super::{HALDANE, Ran, repository, run};

pub struct Member {
    pub name: String,
    pub namespace: String,
    /// Where the hub calls it.
    pub server: String,
    /// An administrator's.
    pub kubeconfig: String,
}

impl Member {
    pub fn run(&self, program: &str, arguments: &str, input: &str) -> Ran {
        run(
            Command::new(program).args(arguments.split(' ')).args([
                "--kubeconfig",
                &self.kubeconfig,
                "-n",
                &self.namespace,
            ]),
            input,
        )
    }

    pub fn kubectl(&self, arguments: &str) -> String {
        self.run("kubectl", arguments, "").ok()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str::<Value>(&self.kubectl("get hc web -o json")).unwrap()["status"].take()
    }

    /// Two phases, the first with an approval. Its one metric fails while `release` has said so.
    fn canary(id: &str, is_bad: bool) -> Value {
        let metric =
            json!({"name": "constant", "prometheus": {"query": format!("vector({})", u8::from(!is_bad))}, "min": 1});
        canary(metric, json!({"lockstep": true, "releaseId": id, "phases": [{"percent": 50, "approval": true}]}))
    }

    pub fn set_gate(&self, id: &str, is_bad: bool) {
        self.run("kubectl", "apply -f -", &Self::canary(id, is_bad).to_string()).ok();
    }

    pub fn release(&self, id: &str, is_bad: bool) {
        self.set_gate(id, is_bad);
        self.kubectl(&format!("set env deployment/web VERSION={id}"));
    }

    /// With the shipped Role and no more.
    fn kubeconfig_for_the_hub(&self) -> String {
        self.kubectl(&format!("apply -f {}", repository("deploy/fleet-member.yaml")));
        let authority =
            self.kubectl("config view --raw --flatten -o jsonpath={.clusters[0].cluster.certificate-authority-data}");
        let cluster = json!({"server": self.server, "certificate-authority-data": authority, "tls-server-name": "kubernetes.default.svc"});
        json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": self.namespace}}],
            "clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": {"token": self.kubectl("create token haldane-hub").trim()}}],
        })
        .to_string()
    }
}

pub struct Fleet {
    pub hub: Namespace,
    pub members: Vec<Member>,
    pub states: Watch,
}

impl Fleet {
    pub fn new(hub: Namespace, members: Vec<Member>) -> Self {
        let mut objects = Vec::new();
        for member in &members {
            let [deployment, _] = web(1, json!({}));
            member
                .run(
                    "kubectl",
                    "apply -f -",
                    &json!({"apiVersion": "v1", "kind": "List", "items": [deployment, Member::canary("1", false)]})
                        .to_string(),
                )
                .ok();
            let metadata = json!({"name": member.name, "labels": {"haldane.dev/credentials": "true"}});
            objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": member.kubeconfig_for_the_hub()}}));
        }
        members.iter().for_each(|member| drop(member.run(HALDANE, "wait web --timeout 10m", "").says(0, "Healthy")));
        let listed: Vec<Value> =
            members.iter().map(|member| json!({"name": member.name, "kubeconfigSecret": member.name})).collect();
        objects.push(json!({"apiVersion": "haldane.dev/v1", "kind": "Fleet", "metadata": {"name": "web"}, "spec": {"canary": "web", "members": listed}}));
        hub.apply(&objects).ok();
        let mut fleet = Self { states: Watch::start(&hub.name, "fleets"), hub, members };
        fleet.until("Healthy", "no release is running");
        fleet
    }

    #[track_caller]
    pub fn until(&mut self, state: &str, words: &str) -> Value {
        let says = |fleet: &Value| {
            fleet["status"]["state"] == state && fleet["status"]["message"].as_str().unwrap().contains(words)
        };
        self.states.until(says)["status"].take()
    }

    pub fn haldane(&self, arguments: &str) -> Ran {
        self.hub.haldane(&format!("fleet {arguments}"))
    }

    /// Each member's phase, or at rest its stable revision, as in `1 1 v2`.
    pub fn places(&self) -> String {
        let place = |status: Value| {
            status["phase"].as_u64().map_or(format!("v{}", status["stable"]["revision"]), |phase| phase.to_string())
        };
        Vec::from_iter(self.members.iter().map(|member| place(member.status()))).join(" ")
    }

    /// It fails in the member at this place, if there is one.
    pub fn release(&self, id: &str, failing: Option<usize>) {
        self.members.iter().enumerate().for_each(|(index, member)| member.release(id, failing == Some(index)));
    }

    #[track_caller]
    pub fn approve_and_finish(&mut self, id: &str) {
        self.until("AwaitingApproval", &format!("{id} is in phase 1"));
        self.haldane("approve web").ok();
        self.haldane(&format!("wait web --release {id} --timeout 10m")).says(0, &format!("{id} is promoted"));
    }
}
