//! Each revision's copies of its config, and the history that they belong to.

use serde_json::{Value, json};

use crate::support::namespace::*;

fn settings(errors: u32) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"ERROR_PERCENT": errors.to_string()}})
}

fn secret(name: &str, kind: &str, password: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": kind, "stringData": {"password": password}})
}

fn configured(version: u32) -> [Value; 2] {
    let mut objects = web(2, json!({}));
    let pod = &mut objects[0]["spec"]["template"]["spec"];
    pod["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}, {"configMapRef": {"name": "extra", "optional": true}}]);
    pod["containers"][0]["env"] = json!([{"name": "VERSION", "value": version.to_string()}]);
    pod["volumes"] = json!([{"name": "keys", "projected": {"sources": [{"secret": {"name": "key"}}]}}, {"name": "login", "secret": {"secretName": "login"}}]);
    objects
}

fn supply(lab: &Namespace) {
    lab.apply(&[settings(0), secret("key", "Opaque", "k1"), secret("login", "kubernetes.io/basic-auth", "p1")]).ok();
}

fn copies(lab: &Namespace) -> String {
    let names = lab.kubectl("get configmaps,secrets -l haldane.dev/canary -o jsonpath={.items[*].metadata.name}");
    names.ok()
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn config_is_released_like_an_image_and_stable_keeps_its_own() {
    let mut lab = Namespace::new("configured", &[]);
    supply(&lab);
    lab.haldane("doctor web").says(2, "there is no Deployment web");
    lab.run_plain(configured(1));
    lab.haldane(&format!("doctor web --prometheus-url {PROMETHEUS}"))
        .says(0, "the Secret login stays live for both versions, since it is not Opaque")
        .says(0, "the ConfigMap settings is copied")
        .says(0, "success-rate has no data");
    lab.apply(&[canary(success_rate(), json!({}))]).ok();
    lab.wait().ok();
    assert_eq!(copies(&lab), "web-settings-v1 web-key-v1");
    let load = lab.load(30);

    lab.apply(&[secret("login", "kubernetes.io/basic-auth", "p2"), settings(100)]).ok();
    lab.wait().says(1, "web-v2 was rolled back: success-rate is 0%");
    lab.assert_bounds(2, 2, 3);
    load.stop();
    lab.kubectl("delete pods -l haldane.dev/revision=1").ok();
    lab.pods.censuses_until(2);
    let load = lab.load(30);

    lab.kubectl("delete secret key").ok();
    lab.until_says("Holding", "ConfigMissing", "web uses the Secret key, which does not exist");
    lab.apply(&[configured(2)[0].clone()]).ok();
    lab.apply(&[secret("key", "Opaque", "k2")]).ok();
    lab.apply(&[settings(0)]).ok();
    lab.wait().says(0, "web-v3 runs all 2 pods");
    assert_eq!(lab.get("secret web-key-v1")["data"]["password"], "azE=");
    lab.kubectl("wait har/web-v3 --for jsonpath={.status.outcome}=Promoted").ok();
    let changes = |run: &str| lab.get(&format!("har web-{run}"))["status"]["changes"].take();
    assert_eq!(changes("v2"), json!([{"what": "ConfigMap settings", "remark": "changed in ERROR_PERCENT"}]));
    let version = json!({"what": "containers[web].env[VERSION]", "before": "1", "after": "2"});
    assert_eq!(changes("v3"), json!([{"what": "Secret key", "remark": "changed in password"}, version]));

    // Hand-back must not be the way that rejected config gets out.
    load.assert_none_lost();
    let load = lab.load(30);
    lab.apply(&[settings(100)]).ok();
    lab.wait().says(1, "web-v4 was rolled back");
    lab.kubectl("wait pods -l haldane.dev/revision=4 --for delete").ok();
    load.stop();
    let load = lab.load(30);
    lab.kubectl("delete hc web --timeout 5m").ok();
    assert!(lab.event("TemplateRestored").contains("keeps that revision's copies"));
    lab.kubectl("wait cm/web-settings-v1 cm/web-settings-v4 secret/web-key-v4 --for delete --timeout 2m").ok();
    assert_eq!(lab.get("cm web-settings-v3")["data"]["ERROR_PERCENT"], "0");
    lab.assert_replicas(&[("web", 2)]);
    lab.assert_bounds(2, 2, 3);
    load.assert_none_lost();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_finished_release_is_rolled_back_with_its_config_told_of_and_pruned() {
    let mut lab = Namespace::new("history", &[]);
    supply(&lab);
    lab.adopt(configured(1), canary(passing(), json!({"phases": [{"percent": 100}]})));
    lab.haldane("rollback web").says(2, "no earlier stable version is kept");
    let git = [configured(2)[0].clone(), settings(100)];
    lab.apply(&git).ok();
    lab.wait().says(0, "web-v2 runs all 2 pods");
    lab.haldane("note web it|broke").says(0, "note was accepted for web");
    lab.haldane("rollback web --to 9").says(2, "give --to one of 1");
    lab.haldane("rollback web --note errors").ok();
    lab.wait().says(1, "web-v2 was rolled back: admin ran rollback --to 1 (errors)");
    lab.apply(&git).ok();
    lab.wait().says(1, "web-v2 was rolled back");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);
    lab.assert_bounds(2, 2, 3);
    let source = &lab.get("deployment web-v1")["spec"]["template"]["spec"]["containers"][0]["envFrom"][0]["configMapRef"]
        ["name"];
    assert_eq!(lab.get(&format!("cm {}", source.as_str().unwrap()))["data"]["ERROR_PERCENT"], "0");

    lab.kubectl("wait har/web-v2 --for jsonpath={.status.outcome}=RolledBack").ok();
    let listed: Value = serde_json::from_str(&lab.haldane("history web -o json").ok()).unwrap();
    let row = |release: &Value| {
        json!([release["revision"], release["stable"], release["images"][0], release["outcome"], release["reason"]])
    };
    let image = "localhost/demo-app:1";
    assert_eq!(
        [&listed[0], &listed[1]].map(row),
        [json!([1, true, image, "Adopted", "Adopted"]), json!([2, false, image, "RolledBack", "Undone"])]
    );
    lab.haldane("history web").says(0, "1 (stable)");
    lab.haldane("history web --report v2")
        .says(0, r"Z | admin | note | it\|broke | done |")
        .says(0, "| Promoted | web-v2 is promoted");

    lab.kubectl(r#"patch hc web --type merge -p {"spec":{"historyLimit":0}}"#).ok();
    lab.haldane("retry web").ok();
    lab.wait().says(0, "web-v3 runs all 2 pods");
    let old = ["1", "2"].map(|number| format!("har/web-v{number} cm/web-settings-v{number} secret/web-key-v{number}"));
    lab.kubectl(&format!("wait {} --for delete --timeout 2m", old.join(" "))).ok();
    assert_eq!(copies(&lab), "web-settings-v3 web-key-v3");
    lab.kubectl("delete deployment web-v3").ok();
    lab.kubectl("wait deployment/web-v3 --for create").ok();
    lab.kubectl("delete namespace history --timeout 5m").ok();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn lost_copies_are_made_again_and_a_rollback_that_could_not_serve_is_called_off() {
    let mut lab = Namespace::new("called-off", &[]);
    supply(&lab);
    lab.adopt(configured(1), canary(passing(), held_at_half()));
    lab.kubectl("delete controllerrevision web-v1 --cascade=foreground").ok();
    lab.kubectl("wait controllerrevision/web-v1 --for create").ok();
    lab.kubectl("wait cm/web-settings-v1 --for create").ok();

    let [deployment, service] = configured(2);
    let tier = json!({"tier": "gold"});
    lab.apply(&[merged(deployment, json!({"spec": {"template": {"metadata": {"labels": tier}}}})), settings(1)]).ok();
    // As in a hotfix, before the release has started.
    lab.haldane("promote web --full").ok();
    lab.wait().says(0, "web-v2 runs all 2 pods");
    let serving = lab.pod_uids("app=web");
    lab.apply(&[merged(service, json!({"spec": {"selector": tier}}))]).ok();
    for why in ["the Service web selects tier=gold", "the ConfigMap web-settings-v1 is gone"] {
        lab.haldane("rollback web");
        lab.events.ever(|event| event["message"].as_str().unwrap().contains(&format!("is called off: {why}")));
        lab.wait().says(0, "web-v2 runs all 2 pods");
        lab.kubectl("wait deployment/web-v1 --for delete").ok();
        lab.kubectl("delete cm web-settings-v1 --ignore-not-found").ok();
    }
    assert_eq!(lab.pod_uids("app=web"), serving);
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_copy_that_is_deleted_is_made_again_or_missed_and_one_that_is_restored_is_used() {
    let mut lab = Namespace::new("copies", &[]);
    supply(&lab);
    lab.apply(&[merged(settings(7), json!({"metadata": {"name": "web-settings-v2"}}))]).ok();
    lab.adopt(configured(1), canary(passing(), held_at_half()));
    lab.kubectl("delete secret web-key-v1").ok();
    lab.kubectl("wait secret/web-key-v1 --for create --timeout 2m").ok();

    lab.apply(&[settings(1)]).ok();
    lab.until("AwaitingApproval", "ApprovalNeeded");
    assert_eq!(lab.get("cm web-settings-v2")["data"]["ERROR_PERCENT"], "7");
    let backup = merged(
        lab.get("cm web-settings-v1"),
        json!({"metadata": {"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null}}),
    );
    lab.kubectl("delete cm web-settings-v1").ok();
    assert!(lab.event("ConfigLost").contains("a copy of the config of web-v1 was deleted"));
    lab.until_says("AwaitingApproval", "ApprovalNeeded", "the ConfigMap web-settings-v1 is gone, and the config that");

    lab.apply(&[backup]).ok();
    lab.kubectl("delete deployment web-v1").ok();
    lab.haldane("abort web").ok();
    lab.haldane("wait web --allow-manual-rollback --timeout 5m").says(0, "web-v2 was rolled back");
    lab.assert_replicas(&[("web", 0), ("web-v1", 2)]);
    assert!(!lab.get("hc web")["status"]["conditions"].to_string().contains("ConfigIntact"));
}
