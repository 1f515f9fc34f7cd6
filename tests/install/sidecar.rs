//! `deploy/sidecar`, in a restricted pod.

use serde_json::{Value, json};

use crate::dashboards::Dashboard;
use crate::support::namespace::PROMETHEUS;
use crate::support::{repository, scraped};
use crate::{NODE_PROMETHEUS, Undo, load_image, restrict, shell, shell_with};

const TOKEN: &str = "0123456789abcdef";

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_sidecar_reaches_both_verdicts_in_a_pod_and_shows_on_the_dashboards() {
    let _undo = Undo(&["kubectl delete namespace beside --wait=false"]);
    load_image();
    shell("kubectl create namespace beside").ok();
    restrict("beside");
    shell(&format!("kubectl create secret generic haldane-token -n beside --from-literal token={TOKEN}")).ok();
    let shipped = std::fs::read_to_string(repository("deploy/sidecar/web.yaml")).unwrap();
    let manifest = shipped
        .replace("http://prometheus-operated.monitoring.svc:9090", NODE_PROMETHEUS)
        .replace("min: 99%", "min: 99%\n          judge: {}")
        .replace("--interval=1m", "--interval=2s")
        .replace("args: [serve]", "args: [serve, --self-load=200]");
    let failing = manifest.replace("web", "bad").replace("--self-load=200", "--self-load=200, --error-percent=10");
    shell_with("kubectl apply -n beside -f -", &format!("{manifest}---\n{failing}")).ok();
    shell("kubectl wait deployments --all -n beside --for condition=Available --timeout 2m").ok();

    let verdict = |own: &str, other: &str| {
        let address =
            shell(&format!("kubectl get pods -n beside -l app={own} -o jsonpath={{.items[0].status.podIP}}")).ok();
        let call = |path: &str, body: &str| {
            let line = format!("curl -fsS --oauth2-bearer {TOKEN} http://{address}:8780{path}{body}");
            serde_json::from_str::<Value>(&shell(&line).ok()).unwrap()
        };
        let run = call("/runs", &format!(" -d {}", json!({"template": "gate", "canary": own, "stable": other})));
        call(&format!("/runs/{}?wait=3m", run["id"].as_str().unwrap()), "")
    };
    let (good, bad) = (verdict("web", "bad"), verdict("bad", "web"));
    assert_eq!((&good["state"], &bad["state"]), (&json!("Passed"), &json!("Failed")), "{good:#}{bad:#}");

    scraped(PROMETHEUS, r#"haldane_canary_state{namespace="beside",state="Failed"}"#);
    let run = Dashboard::open("run", PROMETHEUS, &[("namespace", "beside"), ("canary", "bad")]);
    assert_eq!(run.empty(), ["Ready pods by version", "Traffic", "Rollbacks"]);
    let overview = Dashboard::open("overview", PROMETHEUS, &[("namespace", "beside")]);
    assert_eq!(
        overview.empty(),
        ["Healthy", "Waiting for a person", "Holding", "Invalid", "Traffic on the canary", "Fleets", "Members"]
    );
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_chart_installs_the_sidecar_alone_as_a_service_that_flagger_can_call() {
    let _undo = Undo(&["helm uninstall haldane -n gate --wait", "kubectl delete namespace gate --wait=false"]);
    load_image();
    shell("kubectl create namespace gate").ok();
    restrict("gate");
    shell(&format!("kubectl create secret generic haldane-token -n gate --from-literal token={TOKEN}")).ok();
    let metric = json!({"prometheus": {"query": r#"vector(1) unless absent_metric{pod=~"{{ pods }}"}"#}, "min": 1});
    let sidecar = json!({"enabled": true, "tokenSecretName": "haldane-token", "args": ["--interval=1s"], "templates": crate::support::template(metric)});
    let shared = json!({"policies": false, "analysisTemplates": false, "roles": false, "upgradeCRDs": false});
    let values = json!({"replicas": 0, "prometheus": {"url": NODE_PROMETHEUS}, "sidecar": sidecar, "shared": shared});
    shell_with("helm install haldane deploy/chart -n gate --skip-crds --wait -f -", &values.to_string()).ok();

    let address = shell("kubectl get service haldane-sidecar -n gate -o jsonpath={.spec.clusterIP}").ok();
    let body = json!({"name": "web", "namespace": "shop", "checksum": "5d8f", "metadata": {"token": TOKEN}});
    let retries = "--retry 120 --retry-delay 1 --retry-all-errors --max-time 5";
    shell(&format!("curl -fs {retries} http://{address}:8780/flagger/t/confirm -d {body}"))
        .says(0, r#""state":"Passed""#);
    shell("helm template haldane deploy/chart --set sidecar.enabled=true").says(1, "sidecar.tokenSecretName");
}
