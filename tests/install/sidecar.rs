//! `deploy/sidecar`, in a restricted pod.

use serde_json::{Value, json};

use crate::dashboards::{Dashboard, scraped};
use crate::support::namespace::PROMETHEUS;
use crate::support::repository;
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
