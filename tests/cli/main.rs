//! The commands that need no cluster.

mod analyze;
mod checks;
mod cloudwatch;
mod convert;
mod convert_faults;
mod foreign;
mod gates_for_others;
mod judge;
mod providers;
mod retrial;
mod sidecar;
#[path = "../support/mod.rs"]
mod support;
mod ui;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use support::server::{Reply, serve};
use support::{HALDANE, Ran, folder, repository, run};

const GAUGE: &str = "apiVersion: haldane.dev/v1
kind: AnalysisTemplate
metadata: {name: gauge}
spec:
  metrics: [{name: queue, prometheus: {query: 'depth{pod=~\"{{ pods }}\"}[{{ window }}]'}, max: 10}]";

/// With none of the caller's clusters or keys.
fn command(arguments: &str) -> Command {
    let mut command = Command::new(HALDANE);
    command.current_dir(repository("")).env_clear().env("KUBECONFIG", "/nonexistent").args(arguments.split(' '));
    command
}

fn haldane(arguments: &str, input: &str) -> Ran {
    run(&mut command(arguments), input)
}

/// A folder with the file `kubeconfig`, whose one cluster is this server.
fn kubeconfig_for(server: &str) -> tempfile::TempDir {
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {}}],
    });
    folder(&[("kubeconfig", &config.to_string())])
}

#[test]
fn simulate_tells_the_demos_story() {
    let story = haldane("simulate", "").ok();
    let outcomes: Vec<&str> = story.lines().filter_map(|line| Some(line.split_once(" after ")?.0.trim())).collect();
    assert_eq!(outcomes, ["Promoted", "Rolled back", "Rolled back"]);
    assert_eq!(story.matches("never under 20 available, never over 22 in all").count(), 3);
    assert_eq!(story, haldane("simulate", "").ok());
    haldane("simulate examples/demo/web.yaml examples/demo/canary.yaml --rate 200 --scenario good", "")
        .says(0, "never over 10");
    haldane("simulate - --scenario errors", GAUGE)
        .says(1, "queue is 16, above 10")
        .says(1, "no apps/v1 Deployment named web");
    let quoted = include_str!("../../examples/simulate.yaml")
        .replace("replicas: 20", "replicas: '20'")
        .replace("maxSurge: 2", "maxSurge: '2'");
    assert_eq!(haldane("simulate -", &quoted).ok(), story);
}

#[test]
fn wrong_input_exits_2_and_no_cluster_exits_4() {
    let analyze = "analyze -f analysis-templates/http.yaml --prometheus-url http://127.0.0.1:9 --canary";
    let cases = [
        (format!("{analyze} web --arg minSuccess=99"), 2, "write 99% (set it with --arg minSuccess)"),
        (
            format!("{analyze} web --arg nope=1"),
            2,
            "--arg nope: no template has such an argument: use one of minSuccess",
        ),
        (format!("{analyze} web --interval 5"), 2, "needs a unit"),
        (format!("{analyze} web\"}}"), 2, "a name has only"),
        ("simulate missing.yaml".into(), 2, "missing.yaml: No such file"),
        ("simulate /dev/zero".into(), 2, "over 1 MiB"),
        ("helm upgrade web chart".into(), 2, "nothing could stop a bad release"),
        ("helm deploy web chart --instances 0".into(), 2, "write a count from 1"),
        ("helm deploy web chart -- --kube-context=other".into(), 2, "--kube-context cannot be passed to helm"),
        ("helm deploy web chart -- -nother".into(), 2, "give haldane -n"),
        ("helm deploy web chart --env KUBECONFIG=other".into(), 2, "would point helm alone"),
        (format!("helm delete {}", "a".repeat(47)), 2, "keep it to 46 characters"),
        ("status".into(), 4, "cannot find a cluster"),
        ("controller".into(), 4, "cannot find a cluster"),
    ];
    for (arguments, code, words) in cases {
        haldane(&arguments, "").says(code, words);
    }
}

#[test]
fn crds_come_before_the_policies_that_read_them() {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&haldane("crds", "").ok()).unwrap();
    let kinds: Vec<&str> = documents.iter().map(|document| document["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds[..6], ["CustomResourceDefinition"; 6]);
    assert_eq!(kinds[6..], ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"].repeat(5));
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = haldane("completions bash", "").ok();
    let complete = |words: &str| {
        let call = "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _haldane haldane ${COMP_WORDS[-1]} ${COMP_WORDS[-2]}";
        run(&mut Command::new("bash"), &format!("{script}\nCOMP_WORDS=({words}); {call}; echo ${{COMPREPLY[@]}}")).ok()
    };
    assert_eq!(complete("haldane appr"), "approve\n");
    assert_eq!(complete("haldane promote --fu"), "--full\n");
    haldane("completions tcsh", "").says(2, "fish");
}

#[test]
fn the_controller_refuses_wrong_settings_before_it_looks_for_a_cluster() {
    let files = support::folder(&[("notify.yaml", "receivers: [{slack: hooks.example.com/SECRET}]")]);
    let refused = haldane(&format!("controller --notifications {}/notify.yaml", files.path().display()), "");
    assert!(!refused.says(2, "notify.yaml: receivers[0].slack: write a URL").err.contains("SECRET"));
    haldane("controller --lease haldane --lease-duration 1s", "").says(2, "from 2s to 1h");
    haldane("controller --lease-duration 20s", "").says(2, "--lease <NAME>");
    let mut grpc = command("controller");
    grpc.envs([("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]);
    run(&mut grpc, "").says(2, "use http/protobuf");
}

#[test]
fn a_command_tries_again_when_the_api_server_throttles_it() {
    let was_throttled = AtomicBool::new(false);
    let server = serve(move |_| match was_throttled.swap(true, Ordering::SeqCst) {
        false => {
            Reply::new(429, json!({"kind": "Status", "status": "Failure", "code": 429, "message": "too many requests"}))
        }
        true => Reply::new(200, json!({"metadata": {"name": "web"}, "spec": {"targetRef": {"name": "web"}}})),
    });
    let files = kubeconfig_for(&server);
    haldane(&format!("status web -o json --kubeconfig {}/kubeconfig", files.path().display()), "").says(0, "targetRef");
}

#[test]
fn the_controller_goes_through_a_proxy_if_it_is_given_one() {
    let (asked, tunnels) = std::sync::mpsc::channel();
    let proxy = serve(move |request| {
        asked.send(format!("{} {}", request.method, request.path)).unwrap();
        Reply::new(403, "")
    });
    let server = support::server::free_address();
    let files = kubeconfig_for(&format!("http://{server}"));
    let mut controller = command(&format!("controller --kubeconfig {}/kubeconfig", files.path().display()));
    run(controller.env("HTTPS_PROXY", proxy), "").says(4, "tunnel");
    assert_eq!(Vec::from_iter(tunnels.try_iter()), [format!("CONNECT {server}")]);
}
