//! Releases of StatefulSets, against Kubernetes' own controller and with a volume for each pod.

use serde_json::{Value, json};

use crate::support::namespace::*;

/// The demo as a StatefulSet on this version, which `by_label` passes if it is good. Each pod adds its version to a file
/// on its volume before it starts.
fn version(replicas: usize, name: &str, is_good: bool, spec: Value) -> [Value; 2] {
    let [deployment, service] = web(replicas, json!({}));
    let mount = json!([{"name": "data", "mountPath": "/data"}]);
    let script = format!("echo {name} >> /data/versions; cat /data/versions");
    let note = json!({"name": "note", "image": "localhost/busybox:1", "args": ["-c", script], "volumeMounts": mount});
    let labels = json!({"good": u8::from(is_good).to_string(), "version": name});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let change = json!({
        "strategy": null, "serviceName": "web", "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        "template": {"metadata": {"labels": labels}, "spec": {"initContainers": [note]}},
    });
    [merged(deployment, json!({"kind": "StatefulSet", "spec": merged(change, spec)})), service]
}

/// A namespace with a volume for each of these ordinals.
fn with_volumes(name: &str, ordinals: std::ops::Range<u32>) -> Namespace {
    let namespace = Namespace::new(name, &[]);
    let volume = |ordinal: u32| {
        let path = lab(&format!("volumes/{name}-{ordinal}"));
        std::fs::create_dir_all(&path).unwrap();
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        let spec = json!({
            "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": path},
            "claimRef": {"namespace": name, "name": format!("data-web-{ordinal}")},
        });
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("{name}-{ordinal}")}, "spec": spec})
    };
    namespace.apply(&Vec::from_iter(ordinals.map(volume))).ok();
    namespace
}

fn stateful(metric: Value, change: Value) -> Value {
    canary(metric, merged(json!({"targetRef": {"kind": "StatefulSet"}}), change))
}

/// The pods' versions, by ordinal.
fn versions(lab: &Namespace) -> String {
    lab.kubectl("get pods -l app=web -o jsonpath={.items[*].metadata.labels.version}").ok()
}

fn until_sides(lab: &mut Namespace, revision: u32, stable: u32, new: u32) {
    lab.canaries.until(|canary| {
        let status = &canary["status"];
        let found = [&status["canary"]["revision"], &status["stable"]["ready"], &status["canary"]["ready"]];
        status["reason"] == "ApprovalNeeded" && found == [revision, stable, new]
    });
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_stateful_set_is_promoted_and_rolled_back_from_its_last_phase_under_load_and_through_kills() {
    let mut lab = with_volumes("stateful", 0..3);
    let histogram = r#"http_request_duration_seconds{namespace="{{ namespace }}",pod=~"{{ pods }}",path="/"}"#;
    let p99 = json!({"name": "p99", "prometheus": {"histogram": histogram}, "max": "500ms", "minCount": 5});
    let phases = json!([{"percent": 33}, {"percent": 100, "approval": true}]);
    lab.run_plain(version(3, "a", true, json!({})));
    let (first, claims) = (lab.pod_uids("app=web"), lab.kubectl("get pvc -o jsonpath={..uid}").ok());
    lab.haldane("doctor sts/web").says(0, "never under 2 available");
    lab.apply(&[stateful(p99.clone(), json!({"phases": phases, "analysis": {"metrics": [success_rate(), p99]}}))]).ok();
    lab.wait().says(0, "web-v1 runs all 3 pods");
    assert_eq!(lab.pod_uids("app=web"), first);
    let load = lab.load(40);

    lab.apply(&version(3, "b", true, json!({}))).ok();
    lab.canaries.until(|canary| canary["status"]["phase"] == 2);
    lab.start_controller();
    until_sides(&mut lab, 2, 1, 2);
    assert_eq!(versions(&lab), "a b b");
    lab.haldane("approve web").ok();
    lab.wait().says(0, "web-v2 runs all 3 pods");

    lab.apply(&version(3, "c", true, json!({}))).ok();
    until_sides(&mut lab, 3, 1, 2);
    // Slow answers breach, and lose no request.
    let address = lab.get("pod web-1")["status"]["podIP"].as_str().unwrap().to_owned();
    crate::support::run(
        std::process::Command::new("curl").args(["-fs", &format!("http://{address}:8080/turn-slow")]),
        "",
    )
    .ok();
    lab.until("RollingBack", "BreachLimit");
    lab.start_controller();
    lab.wait().says(1, "web-v3 was rolled back");
    assert_eq!(versions(&lab), "b b b");
    lab.assert_bounds(3, 2, 3);
    load.assert_none_lost();
    assert_eq!(lab.kubectl("get pvc -o jsonpath={..uid}").ok(), claims);
    assert_eq!(
        ["web-0", "web-2"].map(|pod| lab.kubectl(&format!("logs {pod} -c note")).ok()),
        ["a\nb\n", "a\nb\nc\nb\n"]
    );

    lab.haldane("rollback web").ok();
    lab.wait().says(1, "rolled back");
    assert_eq!(versions(&lab), "a a a");
    lab.assert_bounds(3, 2, 3);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn with_the_controller_down_no_apply_replace_scale_or_deletion_gives_a_pod_a_new_template() {
    let mut lab = with_volumes("stateful-guard", 0..3);
    lab.adopt(version(2, "a", true, json!({})), stateful(by_label(), held_at_half()));
    lab.controller = None;
    lab.apply(&version(2, "b", false, json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}})))
        .says(1, "only haldane may lower");
    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}});
    lab.kubectl(&format!("patch sts web --type merge -p {on_delete}")).says(1, "only haldane may lower");
    let mut replace = std::process::Command::new("kubectl");
    let [bad, _] = version(2, "b", false, json!({}));
    crate::support::run(replace.args(["-n", &lab.name, "replace", "-f", "-"]), &bad.to_string()).says(1, "1000000");

    lab.apply(&version(3, "b", false, json!({}))).ok();
    lab.kubectl("delete pod web-0").ok();
    lab.assert_bounds(3, 0, 3);
    assert_eq!(versions(&lab), "a a a");
    // With no pod, Kubernetes would make the template's revision the current one.
    lab.kubectl("scale sts/web --replicas 0").ok();
    lab.kubectl("wait pods --all --for delete --timeout 2m").ok();
    lab.kubectl("scale sts/web --replicas 2").ok();
    lab.assert_bounds(2, 0, 3);
    assert_eq!(versions(&lab), "a a");

    lab.start_controller();
    lab.wait().says(1, "web-v2 was rolled back");
    lab.kubectl("delete hc web --timeout 2m").ok();
    let spec = lab.get("sts web")["spec"].take();
    assert_eq!(spec["updateStrategy"]["rollingUpdate"]["partition"], 0);
    assert_eq!((&spec["template"]["metadata"]["labels"]["version"], versions(&lab)), (&json!("a"), "a a".into()));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn parallel_pods_a_start_ordinal_scaling_a_disruption_budget_and_a_pod_that_never_turns_ready() {
    let mut lab = with_volumes("stateful-odd", 5..9);
    let odd = json!({"podManagementPolicy": "Parallel", "ordinals": {"start": 5}});
    lab.adopt(version(2, "a", true, odd.clone()), stateful(by_label(), held_at_half()));
    lab.apply(&version(2, "b", true, odd.clone())).ok();
    until_sides(&mut lab, 2, 1, 1);
    assert_eq!(versions(&lab), "a b");
    lab.kubectl("scale sts/web --replicas 4").ok();
    until_sides(&mut lab, 2, 2, 2);
    assert_eq!(versions(&lab), "a b a b");

    lab.kubectl("create pdb web --selector app=web --min-available 4").ok();
    lab.kubectl("wait pdb/web --for jsonpath={.status.currentHealthy}=4 --timeout 2m").ok();
    lab.haldane("abort web").ok();
    lab.until_says("RollingBack", "Aborted", "web-8 may not be stopped");
    assert_eq!(versions(&lab), "a b a b");
    lab.kubectl(r#"patch pdb web -p {"spec":{"minAvailable":3}}"#).ok();
    lab.wait().says(1, "web-v2 was rolled back");
    lab.assert_bounds(4, 1, 4);

    let [mut unready, _] = version(4, "c", true, odd);
    unready["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "READY", "value": "never"}]);
    lab.apply(&[stateful(by_label(), json!({"progressDeadline": "20s"})), unready]).ok();
    lab.wait().says(1, "the pod web-8 is not ready");
    assert_eq!(versions(&lab), "a a a a");
    lab.assert_bounds(4, 3, 4);

    lab.kubectl(r#"patch pdb web -p {"spec":{"minAvailable":4}}"#).ok();
    lab.kubectl("wait pdb/web --for jsonpath={.status.desiredHealthy}=4 --timeout 2m").ok();
    lab.haldane("retry web").ok();
    lab.until_says("RolledBack", "DeadlineExceeded", "web-8 may not be stopped");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_check_before_traffic_touches_no_claim_and_a_restart_needs_no_gate() {
    let mut lab = with_volumes("stateful-check", 0..2);
    let call = json!({"name": "call", "image": "localhost/busybox:1", "command": ["wget", "-O", "-", "http://$(HALDANE_HOST)/"]});
    let check =
        json!({"name": "smoke", "when": "BeforeTraffic", "job": {"template": {"spec": {"containers": [call]}}}});
    lab.adopt(version(2, "a", true, json!({})), stateful(by_label(), json!({"checks": [check]})));
    lab.apply(&version(2, "b", true, json!({}))).ok();
    lab.wait().says(0, "web-v2 runs all 2 pods");
    assert!(lab.event("CheckPassed").contains("smoke"));
    assert_eq!(lab.kubectl("logs web-1 -c note").ok(), "a\nb\n");

    let before = lab.pod_uids("app=web,controller-revision-hash");
    lab.kubectl("rollout restart sts/web").ok();
    lab.wait().says(0, "web-v2 runs all 2 pods");
    assert!(lab.pod_uids("app=web,controller-revision-hash").iter().all(|uid| !before.contains(uid)));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_daemon_set_and_a_deployment_config_are_refused_by_name() {
    let lab = Namespace::without_controller("other-kinds");
    for (kind, why) in [("DaemonSet", "would keep spreading"), ("DeploymentConfig", "deprecated")] {
        lab.apply(&[canary(passing(), json!({"targetRef": {"kind": kind}}))]).says(1, why);
    }
}
