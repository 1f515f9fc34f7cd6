//! `make demo CONTEXT=lab`: the whole story, with the controller in a restricted pod under its own
//! ServiceAccount, and then the dashboards and the rules on the Prometheus that watched it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::dashboards::{Dashboard, query};
use crate::support::namespace::{canary, constant, lab, merged, web};
use crate::support::{HALDANE, folder, repository, run};
use crate::{IMAGE, load_image, shell, shell_with};

/// Its current context leads nowhere, so a call that does not name the lab fails.
fn demo(context: &str) -> (Command, tempfile::TempDir) {
    let config =
        std::fs::read_to_string(lab("kubeconfig")).unwrap().replace("current-context: lab", "current-context: other");
    let (mut make, home) = (Command::new("make"), folder(&[("kubeconfig", &config)]));
    make.args(["demo", &format!("CONTEXT={context}")])
        .current_dir(repository(""))
        .env("KUBECONFIG", home.path().join("kubeconfig"));
    make.envs([("HALDANE", HALDANE), ("HALDANE_IMAGE", IMAGE), ("APP_IMAGE", "localhost/demo-app:1")]);
    make.envs([("PROMETHEUS_IMAGE", "localhost/prometheus:1"), ("GRAFANA_IMAGE", "localhost/grafana:absent")]);
    (make, home)
}

/// The story has no Canary that is invalid or waits for a person.
fn add_what_the_story_lacks(namespace: &str) {
    let named = |name: &str, object: Value| merged(object, json!({"metadata": {"name": name}}));
    let labels = json!({"app": "api"});
    let [api, _] =
        web(1, json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}));
    let held = json!({"targetRef": {"name": "api"}, "phases": [{"percent": 50, "approval": true}]});
    let lost = canary(constant("vector(1)"), json!({"targetRef": {"name": "lost"}}));
    let items = [named("api", api), named("api", canary(constant("vector(1)"), held)), named("lost", lost)];
    shell_with(
        &format!("kubectl apply -n {namespace} -f -"),
        &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    )
    .ok();
    shell(&format!("{HALDANE} wait api -n {namespace}")).ok();
    shell(&format!("kubectl set env deployment/api VERSION=2 -n {namespace}")).ok();
    shell(&format!(
        "kubectl wait hc/api -n {namespace} --for jsonpath={{.status.state}}=AwaitingApproval --timeout 2m"
    ))
    .ok();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_demo_runs_in_pods_fills_every_panel_and_leaves_nothing() {
    load_image();
    let prometheus = shell("which prometheus").ok();
    shell(&format!("tests/lab/cluster load-program {} prometheus:1 {}", lab(""), prometheus.trim())).ok();
    let everything = || {
        shell("kubectl get namespaces,crds,clusterroles,clusterrolebindings,validatingadmissionpolicies -o name").ok()
    };
    let before = everything();
    run(&mut demo("nowhere").0, "").says(2, "there is no context nowhere");

    let (mut make, _home) = demo("lab");
    let mut playing = make.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(playing.stdout.take().unwrap()).lines().map_while(Result::ok);
    let story: Vec<String> = lines.by_ref().take_while(|line| !line.starts_with("Press Enter")).collect();
    let story = story.join("\n");
    let summary = story.split_once("== In all").unwrap_or_else(|| panic!("{story}")).1;
    let ceilings = Vec::from_iter(
        summary.split("never under 8 ready, never over ").skip(1).filter_map(|rest| rest.split(' ').next()),
    );
    assert_eq!(ceilings, ["8", "10", "10", "10"], "{summary}");
    let namespace = summary.split_once("/d/haldane-run?var-namespace=").unwrap().1.split('&').next().unwrap();
    let link = summary.split_once("their graphs are at ").unwrap().1.lines().next().unwrap();
    shell(&format!("curl -fsS {link}")).says(0, "web-v4 was rolled back");
    run(&mut demo("lab").0, "").says(2, "haldane is installed in lab already");
    let controller = format!("system:serviceaccount:{namespace}:haldane");
    shell(&format!("kubectl auth can-i --as {controller} patch deployments -n default")).says(1, "no");
    shell(&format!("kubectl logs -n {namespace} -l app.kubernetes.io/name=haldane --tail -1")).ok().lines().for_each(
        |line| {
            assert!(!line.contains("forbidden"), "{line}");
        },
    );

    add_what_the_story_lacks(namespace);
    let address = shell(&format!("kubectl get service prometheus -n {namespace} -o jsonpath={{.spec.clusterIP}}")).ok();
    let prometheus = format!("http://{address}:9090");
    crate::support::scraped(&prometheus, r#"haldane_canary_state{state="AwaitingApproval"}"#);
    assert_eq!(Dashboard::open("overview", &prometheus, &[]).empty(), ["Fleets", "Members"]);
    assert_eq!(Dashboard::open("controller", &prometheus, &[]).empty(), [""; 0]);
    let failed = [("namespace", namespace), ("canary", "web"), ("run", "web-v3"), ("metric", "success-rate")];
    assert_eq!(Dashboard::open("run", &prometheus, &failed).empty(), ["The judge", "Bad share over stable's"]);

    let now = |expression: &str| query(&prometheus, "query", &[format!("query={expression}")])["result"].take();
    let by_side = now(
        r#"count by (target, side) (up * on (namespace, pod) group_left (target, side) haldane:pod:info{canary="web"})"#,
    );
    assert_eq!(
        (&by_side[0]["metric"], &by_side[0]["value"][1]),
        (&json!({"target": "web", "side": "stable"}), &json!("8"))
    );
    assert_eq!(
        now(r#"ALERTS{alertstate="firing",reason="BreachLimit"}"#)[0]["metric"]["alertname"],
        "HaldaneRolledBack"
    );

    drop(playing.stdin.take());
    let ending: Vec<String> = lines.collect();
    assert!(playing.wait().unwrap().success(), "{ending:#?}");
    assert_eq!(everything(), before);
}
