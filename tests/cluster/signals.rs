//! What a release shows outside the cluster: metrics, traces, logs and notifications.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::namespace::*;
use crate::support::server::{Reply, free_address, serve};
use crate::support::{folder, run};

const MARKUP: &str = "<!channel>&<https://example.com|*x*>";

/// A server that hands over each body with its `x-key` header, after it has refused the first `refusals`.
fn inbox(refusals: usize) -> (String, impl Iterator<Item = (Value, String)>) {
    let ((posted, bodies), refusals) = (mpsc::channel(), Mutex::new(0..refusals));
    let url = serve(move |request| {
        if refusals.lock().unwrap().next().is_some() {
            return Reply::new(503, "");
        }
        let key = request.headers.get("x-key").cloned().unwrap_or_default();
        let _ = posted.send((serde_json::from_str(&request.body).unwrap(), key));
        Reply::new(200, "{}")
    });
    (url, std::iter::repeat_with(move || bodies.recv_timeout(Duration::from_secs(120)).expect("nothing more came")))
}

fn black_hole() -> String {
    serve(|_| {
        loop {
            std::thread::park();
        }
    })
}

fn scrape(address: &str) -> String {
    run(Command::new("curl").args(["-fsS", &format!("http://{address}/metrics")]), "").ok()
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_release_is_one_trace_across_a_restart_and_its_logs_carry_the_id() {
    let (collector, exports) = inbox(0);
    let mut lab = Namespace::without_controller("traced");
    lab.flags = vec!["--log-format=json".into()];
    lab.env = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", collector),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json".into()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=k1".into()),
        ("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=lab".into()),
    ];
    lab.start_controller();
    lab.adopt(web(2, json!({})), canary(passing(), held_at_half()));
    let trace_id = lab.deploy_until_approval()["timeline"]["traceId"].take();
    let mut first = lab.controller.take().unwrap();
    first.signal("TERM");
    first.0.wait().unwrap();
    lab.start_controller();
    lab.haldane("approve web").ok();
    lab.wait().ok();

    let mut spans: Vec<Value> = Vec::new();
    for (export, key) in exports {
        let resource = export["resourceSpans"][0]["resource"].to_string();
        assert!(key == "k1" && resource.contains("\"haldane\"") && resource.contains("k8s.cluster.name"), "{resource}");
        spans.extend(export["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone());
        if spans.iter().any(|span| span["name"] == "release") {
            break;
        }
    }
    assert!(spans.iter().all(|span| span["traceId"] == trace_id));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let names: BTreeMap<_, _> = spans.iter().map(|span| (text(&span["spanId"]), text(&span["name"]))).collect();
    assert_eq!(names.len(), spans.len());
    let edge = |span: &Value| {
        format!("{} < {}", text(&span["name"]), names.get(&text(&span["parentSpanId"])).map_or("", String::as_str))
    };
    let edges: BTreeSet<String> = spans.iter().map(edge).collect();
    let want = "batch < phase 1, batch < phase 2, phase 1 < release, phase 2 < release, query constant < phase 1, query constant < phase 2, release < ";
    assert_eq!(Vec::from_iter(edges).join(", "), want);

    let log = std::fs::read_to_string(crate::support::namespace::lab("log/haldane-traced.log")).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let traced: Vec<String> =
        lines.filter(|line| line["trace_id"] == trace_id).map(|line| text(&line["reason"])).collect();
    assert!(traced.first().unwrap() == "ReleaseStarted" && traced.last().unwrap() == "Promoted", "{traced:?}");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn each_milestone_is_told_once_beside_a_dead_receiver_and_a_dead_collector() {
    let ((webhook, hooks), (slack, mut posts)) = (inbox(1), inbox(0));
    let receivers = json!([
        {"webhook": black_hole()},
        {"webhook": webhook, "headers": {"X-Key": "k2"}},
        {"slack": slack, "events": ["RollingBack"], "namespaces": ["told"]},
        {"webhook": slack, "namespaces": ["elsewhere"]},
    ]);
    let settings = json!({"cluster": "lab", "grafanaUrl": "https://example.com/grafana/", "receivers": receivers});
    let files = folder(&[("notify.yaml", &settings.to_string())]);
    let mut lab = Namespace::without_controller("told");
    lab.flags = vec![format!("--notifications={}/notify.yaml", files.path().display())];
    lab.env = vec![("OTEL_EXPORTER_OTLP_ENDPOINT", black_hole())];
    lab.start_controller();
    lab.adopt(web(2, json!({})), canary(constant("vector({{ revision }} * 10)"), held_at_half()));

    lab.deploy_until_approval();
    lab.haldane("approve web").ok();
    lab.wait().ok();
    std::fs::write(files.path().join("notify.yaml"), "receivers: oops").unwrap();
    lab.deploy("VERSION=3");
    lab.canaries
        .until(|canary| canary["status"]["canary"]["revision"] == 3 && canary["status"]["reason"] == "ApprovalNeeded");
    lab.haldane(&format!("abort web --note {MARKUP}")).ok();
    lab.wait().says(1, "admin ran abort");

    let (hooks, keys): (Vec<Value>, BTreeSet<String>) = hooks.take(6).unzip();
    let told: Vec<String> =
        hooks.iter().map(|hook| format!("{} {}", hook["revision"], hook["event"].as_str().unwrap())).collect();
    assert_eq!(
        told.join(", "),
        "2 Started, 2 AwaitingApproval, 2 Promoted, 3 Started, 3 AwaitingApproval, 3 RollingBack"
    );
    assert_eq!(Vec::from_iter(keys), ["k2"]);
    let figure = json!({"name": "constant", "value": 20.0, "stable": 10.0, "unit": "Number", "bound": "at least 1", "verdict": "Pass"});
    assert_eq!(hooks[1]["metrics"], json!([figure]));
    assert_eq!(hooks[2]["metrics"][0]["value"], 20.0);
    let link = "https://example.com/grafana/d/haldane-run?var-namespace=told&var-canary=web&var-run=web-v3&from=";
    assert!(hooks[5]["dashboard"].as_str().unwrap().starts_with(link), "{}", hooks[5]);

    let (post, _) = posts.next().unwrap();
    let fallback = post["text"].as_str().unwrap();
    assert!(
        fallback.starts_with("told/web-v3 in lab is rolling back") && fallback.contains("&lt;!channel&gt;&amp;"),
        "{post}"
    );
    let blocks = post["blocks"].as_array().unwrap();
    let quoting: Vec<&Value> = blocks.iter().filter(|block| block.to_string().contains(MARKUP)).collect();
    assert_eq!((quoting.len(), &quoting[0]["text"]["type"]), (1, &json!("plain_text")));
    assert_eq!(blocks[2]["text"]["text"], "constant: 30, stable 20 (must be at least 1)");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn the_series_show_why_it_rolled_back_and_go_with_their_canary() {
    let address = free_address();
    let mut lab = Namespace::new("series", &["--listen", &address]);
    lab.adopt(web(2, json!({})), canary(constant("vector(2 - {{ revision }})"), json!({})));
    lab.deploy("VERSION=2");
    lab.wait().says(1, "breach 3 of 3");
    let page = scrape(&address);
    for (name, rest) in [
        ("canary_state", r#"state="RolledBack",reason="BreachLimit"} 1"#),
        ("canary_pods", r#"side="stable"} 2"#),
        ("canary_workload", r#"side="stable",target="web",workload="web-v1"} 1"#),
        ("metric_value", r#"run="web-v2",metric="constant",side="canary"} 0"#),
        ("metric_value", r#"run="web-v2",metric="constant",side="stable"} 1"#),
        ("metric_bound", r#"run="web-v2",metric="constant",bound="min"} 1"#),
        ("metric_breaches", r#"run="web-v2",metric="constant"} 3"#),
        ("run_event_timestamp_seconds", r#"run="web-v2",event="rollback"} "#),
    ] {
        let line = format!("\nhaldane_{name}{{namespace=\"series\",canary=\"web\",{rest}");
        assert!(page.contains(&line), "{line} is not in {page}");
    }
    assert!(page.contains("\nhaldane_decisions_total{reason=\"Promoted\"} 0\n"), "{page}");
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let undocumented: Vec<&str> =
        families.filter(|name| !include_str!("../../docs/monitoring.md").contains(name)).collect();
    assert_eq!(undocumented, [""; 0]);

    lab.kubectl("delete hc web --timeout 5m").ok();
    lab.event("HandedBack");
    assert!(!scrape(&address).contains("canary=\"web\""));
}
