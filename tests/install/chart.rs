//! Installing, upgrading and uninstalling, around a service that is in use.

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::{Ran, repository};
use crate::{NODE_PROMETHEUS, Undo, load_image, restrict, shell, shell_with};

fn helm(verb: &str, more: &str) {
    let line =
        format!("helm {verb} haldane deploy/chart -n haldane --wait --set prometheus.url={NODE_PROMETHEUS} {more}");
    shell(line.trim()).ok();
}

fn controller_pods() -> String {
    shell("kubectl get pods -n haldane -l app.kubernetes.io/name=haldane -o name").ok()
}

fn may(who: &str, what: &str) -> bool {
    shell(&format!("kubectl auth can-i --as {who} {what}")).code == 0
}

/// What must not change while nobody touches the release.
fn standing(lab: &Namespace) -> Value {
    let status = &lab.get("hc web")["status"];
    json!([status["phase"], status["stable"], status["canary"], status["timeline"], lab.pod_uids("app=web")])
}

fn awaits_approval(lab: &mut Namespace, revision: u32) {
    lab.canaries.until(|canary| {
        let status = &canary["status"];
        status["reason"] == "ApprovalNeeded"
            && status["canary"]["revision"] == revision
            && status["canary"]["traffic"] == 50
    });
}

/// No controller may be leading yet to answer it.
#[track_caller]
fn assert_recorded(command: Ran) {
    assert!(command.code == 0 || command.err.contains("is recorded"), "{command:?}");
}

/// The lab starts it again.
fn restart_api_server() {
    shell("pkill -KILL -x kube-apiserver").ok();
    let ready = "-fsk --retry 120 --retry-delay 1 --retry-all-errors https://127.0.0.1:6443/readyz";
    shell(&format!("curl {ready}")).ok();
}

/// After a restart, Kubernetes backs off for a minute or more, and meanwhile the old Service leads to pods that
/// have stopped, whoever stopped them. A new one for the same pods can be seen to be up to date.
fn load_through_a_new_service(lab: &Namespace) -> Load {
    let address = lab.kubectl("expose service web --name fresh --target-port http -o jsonpath={.spec.clusterIP}").ok();
    let retries = "--retry 120 --retry-delay 1 --retry-all-errors --max-time 2";
    let until_served = |port: u16| shell(&format!("curl -fs {retries} http://{address}:{port}/healthz")).ok();
    until_served(80);
    // Kubernetes can make an EndpointSlice while its own cache of them is stale, but cannot change one.
    let renamed = json!({"spec": {"ports": [{"name": "renamed", "port": 81, "targetPort": "http"}]}});
    lab.kubectl(&format!("patch service fresh --type merge -p {renamed}")).ok();
    until_served(81);
    Load::start(&format!("{address}:81"), "--rate 20")
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn an_upgrade_a_restart_of_the_api_server_and_an_uninstall_change_no_release() {
    let _undo = Undo(&[
        "helm uninstall haldane -n haldane --wait",
        "kubectl delete namespace haldane",
        "kubectl delete -f deploy/policies --ignore-not-found",
    ]);
    load_image();
    shell("kubectl create namespace haldane").ok();
    restrict("haldane");
    shell("kubectl create secret generic receivers -n haldane --from-literal notifications.yaml={\"receivers\":[]}")
        .ok();
    helm("install", "--set versionSecrets=false");
    assert_eq!(
        shell("kubectl get hcat -o name").ok().lines().count(),
        std::fs::read_dir(repository("analysis-templates")).unwrap().count() - 1
    );
    let controller = "system:serviceaccount:haldane:haldane";
    assert!(may(controller, "get secrets -n haldane") && !may(controller, "get secrets -n kube-system"));

    let mut lab = Namespace::without_controller("shop");
    lab.adopt(web(2, json!({})), canary(passing(), held_at_half()));
    let load = lab.load(20);
    lab.deploy("VERSION=2");
    awaits_approval(&mut lab, 2);
    let (before, old_pods) = (standing(&lab), controller_pods());
    shell(r#"kubectl patch crd canaries.haldane.dev -p {"spec":{"names":{"shortNames":["hc","stale"]}}}"#).ok();
    helm("upgrade", "--set logFormat=json --set notifications.secretName=receivers");
    shell(&format!("kubectl wait -n haldane --for delete --timeout 2m {}", old_pods.trim().replace('\n', " "))).ok();
    assert_eq!(shell("kubectl get crd canaries.haldane.dev -o jsonpath={.spec.names.shortNames}").ok(), r#"["hc"]"#);
    assert_eq!(standing(&lab), before);

    for role in ["viewer", "approver"] {
        lab.kubectl(&format!("create rolebinding {role} --clusterrole haldane-{role} --serviceaccount shop:{role}"))
            .ok();
        lab.kubectl(&format!("create serviceaccount {role}")).ok();
    }
    lab.haldane_as("viewer", "status web").says(0, "AwaitingApproval");
    lab.haldane_as("viewer", "approve web").says(4, "forbidden");
    lab.haldane_as("approver", "promote web").says(4, "you need the RBAC verb promote");
    load.assert_none_lost();

    // With no pod being made, which Kubernetes itself would make twice if its reply were lost.
    restart_api_server();
    assert_recorded(lab.haldane_as("approver", "approve web"));
    lab.wait().says(0, "web-v2 runs all 2 pods");
    lab.deploy("VERSION=3");
    awaits_approval(&mut lab, 3);
    let third_is_bad = merged(constant("vector({{ revision }} != bool 3)"), json!({"breachLimit": 4}));
    lab.apply(&[canary(third_is_bad, held_at_half())]).ok();
    lab.until("Holding", "Breach");
    restart_api_server();
    lab.wait().says(1, "breach 4 of 4");
    lab.assert_bounds(2, 2, 3);

    let load = load_through_a_new_service(&lab);
    lab.deploy("VERSION=4");
    awaits_approval(&mut lab, 4);
    let before = standing(&lab);
    let mut in_place = Namespace::without_controller("in-place");
    in_place.adopt(web(1, json!({})), canary(constant("vector(0)"), json!({"mode": "InPlace"})));
    in_place.deploy("VERSION=2");
    in_place.wait().says(1, "web-v2 was rolled back");
    shell("helm uninstall haldane -n haldane --wait").ok();
    shell("kubectl wait pods -n haldane --all --for delete --timeout 2m").ok();
    assert_eq!(standing(&lab), before);

    // Kubernetes tries the rejected version again at every change, and the guard is still there to refuse it.
    in_place.pods.censuses_until(1);
    in_place.kubectl("scale deployment/web --replicas 2").ok();
    in_place.pods.censuses_until(2);
    let stable = in_place.get("hc web")["status"]["inPlace"]["resting"].as_str().unwrap().to_owned();
    assert_eq!(in_place.pod_uids(&format!("pod-template-hash={stable}")).len(), 2);

    // The plain manifests take the same release up again, and hand its pods back.
    let manifests = std::fs::read_to_string(repository("deploy/manifests.yaml")).unwrap();
    let _undo = Undo(&["kubectl delete -f deploy/manifests.yaml"]);
    let manifests = manifests.replace("http://prometheus-operated.monitoring.svc:9090", NODE_PROMETHEUS);
    shell_with("kubectl apply --server-side -f deploy/chart/crds -f -", &manifests).ok();
    assert_recorded(lab.haldane("approve web"));
    lab.wait().says(0, "web-v4 runs all 2 pods");
    in_place.kubectl("delete hc web --timeout 5m").ok();
    lab.kubectl("delete hc web --timeout 5m").ok();
    lab.assert_replicas(&[("web", 2)]);
    lab.assert_bounds(2, 2, 3);
    load.assert_none_lost();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_monitor_and_the_rules_are_what_the_prometheus_operator_takes() {
    let flags = "--set monitoring.serviceMonitor=true,monitoring.rules=true -s templates/monitoring.yaml";
    let rendered = shell(&format!("helm template haldane deploy/chart -n default {flags}")).ok();
    let [rules, monitor]: [Value; 2] = serde_saphyr::from_multiple(&rendered).unwrap().try_into().unwrap();
    for object in [&monitor, &rules] {
        assert_eq!(object["metadata"]["labels"]["release"], "kube-prometheus-stack");
    }
    assert_eq!(monitor["spec"]["endpoints"][0]["honorLabels"], true);
    let shipped = ["alerts", "recording"].map(|name| {
        let text = std::fs::read_to_string(repository(&format!("deploy/rules/{name}.yaml"))).unwrap();
        serde_saphyr::from_str::<Value>(&text).unwrap()["groups"][0].take()
    });
    assert_eq!(rules["spec"]["groups"], json!(shipped));

    let Some(crds) = crate::support::data("crds") else { return };
    let crds = ["servicemonitors", "prometheusrules"]
        .map(|kind| format!("-f {}/{kind}.monitoring.coreos.com.yaml", crds.display()));
    shell(&format!("kubectl apply --server-side {}", crds.join(" "))).ok();
    await_crds(&crds.join(" "));
    shell_with("kubectl apply --dry-run=server --validate=strict -f -", &rendered).ok();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_values_reach_the_controller_and_take_away_its_rights_to_logs_and_jobs() {
    let rendered = |flags: &str| shell(&format!("helm template haldane deploy/chart {flags}")).ok();
    let values =
        "crashLogs=false,checks=false,prometheus.url=https://amp,prometheus.lag=60s,prometheus.sigv4Region=eu-west-1";
    let (usual, changed) = (rendered("--set replicas=2"), rendered(&format!("--set {values}")));
    for flag in ["--no-crash-logs", "--no-checks", "--prometheus-lag=60s", "--prometheus-sigv4-region=eu-west-1"] {
        assert_eq!(
            (usual.contains(&format!("- {flag}")), changed.contains(&format!("- {flag}"))),
            (false, true),
            "{flag}"
        );
    }
    for right in ["[pods/log]", "[jobs]"] {
        assert_eq!((usual.contains(right), changed.contains(right)), (true, false), "{right}");
    }
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn no_user_id_is_fixed_unless_one_is_given_and_other_kinds_can_be_left_out() {
    let rendered = |values: &str| shell(&format!("helm template haldane deploy/chart --set-json {values}")).ok();
    let (usual, changed) = (rendered("replicas=2"), rendered("runAsUser=1000650000,workloads=[]"));
    assert!(!usual.contains("runAsUser:") && changed.contains("runAsUser: 1000650000\n"));
    assert!(usual.contains("[pods/eviction]") && !changed.contains("[pods/eviction]"));
    assert!(!std::fs::read_to_string(repository("deploy/sidecar/web.yaml")).unwrap().contains("runAsUser:"));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_wrong_value_is_named() {
    for (values, words) in [
        ("watchNamespace={shop}", "watchNamespace"),
        ("prometheus.url=prometheus:9090", "url"),
        ("prometheus.secretName=token", "set prometheus.url too"),
    ] {
        shell(&format!("helm template haldane deploy/chart --set {values}")).says(1, words);
    }
    shell("helm template haldane deploy/chart --kube-version 1.29.9").says(1, ">=1.30.0-0");
}
