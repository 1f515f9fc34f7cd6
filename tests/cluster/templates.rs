//! Every shipped PromQL template, on a real Prometheus and series with its source's own names.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::prometheus::Prometheus;
use crate::support::{HALDANE, repository, run};

/// Each kind of canary has a namespace of its name. Stable is healthy and fast in all.
const CANARIES: [&str; 3] = ["healthy", "failing", "slow"];

/// A source's counter, its labels for a success and for a failure, its histogram, and its unit in seconds.
/// Then the labels of a user's request, and those of a probe, which must not count.
/// NS, POD, WORKLOAD, SIDE and CANARY stand for the side.
const SOURCES: [(&str, &str, &str, &str, f64, &str, &str); 10] = [
    (
        "kn_serving_invocation_duration_seconds_count",
        r#"http_response_status_code="200""#,
        r#"http_response_status_code="502""#,
        "kn_serving_invocation_duration_seconds",
        1.0,
        r#"namespace="NS",pod="POD""#,
        r#"namespace="NS",pod="other-POD""#,
    ),
    (
        "revision_request_count",
        r#"response_code="200",response_code_class="2xx""#,
        r#"response_code="502",response_code_class="5xx""#,
        "revision_request_latencies",
        0.001,
        r#"namespace_name="NS",revision_name="WORKLOAD",pod_name="POD""#,
        r#"namespace_name="NS",revision_name="other-WORKLOAD",pod_name="other-POD""#,
    ),
    (
        "http_requests_total",
        r#"code="200""#,
        r#"code="503""#,
        "http_request_duration_seconds",
        1.0,
        r#"namespace="NS",pod="POD",path="/cart""#,
        r#"namespace="NS",pod="POD",path="/healthz""#,
    ),
    (
        "http_server_requests_seconds_count",
        r#"status="200",outcome="SUCCESS""#,
        r#"status="500",outcome="SERVER_ERROR""#,
        "http_server_requests_seconds",
        1.0,
        r#"namespace="NS",pod="POD",uri="/cart/{id}""#,
        r#"namespace="NS",pod="POD",uri="/actuator/health/**""#,
    ),
    (
        "http_server_request_duration_seconds_count",
        r#"http_response_status_code="200""#,
        r#"error_type="TimeoutError""#,
        "http_server_request_duration_seconds",
        1.0,
        r#"namespace="NS",pod="POD",http_route="/cart""#,
        r#"namespace="NS",pod="POD",http_route="/readyz""#,
    ),
    (
        "grpc_server_handled_total",
        r#"grpc_code="NotFound""#,
        r#"grpc_code="Internal""#,
        "grpc_server_handling_seconds",
        1.0,
        r#"namespace="NS",pod="POD",grpc_type="unary",grpc_service="shop.Cart""#,
        r#"namespace="NS",pod="POD",grpc_type="unary",grpc_service="grpc.health.v1.Health""#,
    ),
    (
        "istio_requests_total",
        r#"response_code="200""#,
        r#"response_code="503""#,
        "istio_request_duration_milliseconds",
        0.001,
        r#"reporter="destination",destination_workload_namespace="NS",destination_workload="WORKLOAD""#,
        r#"reporter="source",destination_workload_namespace="NS",destination_workload="WORKLOAD""#,
    ),
    (
        "response_total",
        r#"classification="success""#,
        r#"classification="failure""#,
        "response_latency_ms",
        0.001,
        r#"direction="inbound",namespace="NS",deployment="WORKLOAD",route_name="default",target_port="8080""#,
        r#"direction="inbound",namespace="NS",deployment="WORKLOAD",route_name="probe",target_port="8080""#,
    ),
    (
        "nginx_ingress_controller_requests",
        r#"status="200""#,
        r#"status="502""#,
        "nginx_ingress_controller_request_duration_seconds",
        1.0,
        r#"exported_namespace="NS",ingress="web",service="metrics",exported_service="web-stable",canary="CANARY""#,
        r#"exported_namespace="NS",ingress="web",service="metrics",exported_service="api-stable",canary="CANARY""#,
    ),
    (
        "traefik_service_requests_total",
        r#"code="200""#,
        r#"code="502""#,
        "traefik_service_request_duration_seconds",
        1.0,
        r#"exported_service="httproute-NS-web-gw-0-svc-NS-web-SIDE-1@kubernetesgateway""#,
        r#"exported_service="httproute-NS-api-gw-0-svc-NS-api-SIDE-1@kubernetesgateway""#,
    ),
];

fn side(scrape: usize, namespace: &str, is_canary: bool) -> String {
    let (count, fails, is_slow) =
        (1000 * scrape, is_canary && namespace == "failing", is_canary && namespace == "slow");
    let mut lines = Vec::new();
    for (counter, success, failure, histogram, unit, users, probes) in SOURCES {
        lines.push(format!(
            "{counter}{{{users},{}}} {count}\n{counter}{{{probes},{success}}} {count}",
            if fails { failure } else { success }
        ));
        for edge in [0.1, 0.3, 0.5, 1.0, f64::INFINITY] {
            let (le, within) =
                (format!("{}", edge / unit).replace("inf", "+Inf"), if is_slow && edge < 1.0 { 0 } else { count });
            lines.push(format!(
                "{histogram}_bucket{{{users},le=\"{le}\"}} {within}\n{histogram}_bucket{{{probes},le=\"{le}\"}} {}",
                999 * count
            ));
        }
    }
    let pod = r#"namespace="NS",pod="POD",container="web""#;
    lines.extend([
        format!("kube_pod_container_status_restarts_total{{{pod}}} {}", if fails { scrape } else { 4 }),
        format!("container_memory_working_set_bytes{{{pod}}} {}", if fails { 99 } else { 40 }),
        format!("kube_pod_container_resource_limits{{{pod},resource=\"memory\"}} 100\nkube_pod_container_resource_limits{{{pod},resource=\"cpu\"}} 1"),
        format!("container_cpu_cfs_periods_total{{{pod}}} {count}\ncontainer_cpu_cfs_throttled_periods_total{{{pod}}} {}", if is_slow { count } else { 0 }),
        format!("checkouts_started_total{{{pod}}} {count}"),
        format!("up{{{pod}}} 1"),
    ]);
    lines.extend((!fails).then(|| format!("orders_placed_total{{{pod}}} {}", count / if is_slow { 8 } else { 4 })));
    // The slow worker has finished no job, so it has no series.
    let result = if fails { "failed" } else { "done" };
    lines.extend((!is_slow).then(|| format!("jobs_processed_total{{{pod},result=\"{result}\"}} {count}")));
    let (workload, side, canary) =
        if is_canary { ("web-v2", "canary", "NS-web-canary-80") } else { ("web-v1", "stable", "") };
    let page = lines
        .join("\n")
        .replace("POD", "WORKLOAD-5d8f7c9b64-x7k2p")
        .replace("WORKLOAD", workload)
        .replace("SIDE", side);
    page.replace("CANARY", canary).replace("NS", namespace) + "\n"
}

/// The ending and its message.
fn analyze(prometheus: &Prometheus, template: &str, namespace: &str, flags: &str) -> String {
    let (file, url) = (repository(&format!("analysis-templates/{template}")), format!("http://{}", prometheus.address));
    let mut command = Command::new(HALDANE);
    command.args(["analyze", "-f", &file, "-n", namespace, "--prometheus-url", &url]).args(flags.split_whitespace());
    command.args("--canary web-v2 --interval 2s --passes 1 --breach-limit 1 --hold-limit 30s -o json".split(' '));
    command.args(template.contains("nginx").then_some("--arg=ingress=web"));
    let ending: Value = serde_json::from_str(&run(&mut command, "").out).unwrap();
    format!("{}: {}", ending["state"].as_str().unwrap(), ending["message"].as_str().unwrap())
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn each_template_passes_a_healthy_canary_and_fails_one_with_only_errors_and_a_slow_one() {
    let prometheus = Prometheus::scraping(
        |scrape| {
            CANARIES.iter().flat_map(|name| [true, false].map(|is_canary| side(scrape, name, is_canary))).collect()
        },
        &[],
    );
    let requests = [
        "Passed: success-rate is 100% (stable 100%), p99 is 99ms (stable 99ms)",
        "Failed: success-rate is 0%, below 99% (stable 100%)",
        "Failed: p99 is 995ms",
    ];
    let others = BTreeMap::from([
        ("restarts.yaml", ["Passed: restarts is 0 (stable 0)", "Failed: restarts is", "Passed"]),
        (
            "saturation.yaml",
            [
                "Passed: memory is 40% (stable 40%), cpu-unthrottled is 100%",
                "Failed: memory is 99%",
                "Failed: cpu-unthrottled is 0%",
            ],
        ),
        (
            "worker.yaml",
            [
                "Passed: success-rate is 100% (stable 100%), jobs-per-pod is",
                "Failed: success-rate is 0%",
                "Failed: jobs-per-pod is 0, over 80% below stable",
            ],
        ),
        (
            "conversion.yaml",
            [
                "Passed: conversion is 25% (stable 25%)",
                "Failed: conversion is 0%",
                "Failed: conversion is 12.5%, over 20% below stable",
            ],
        ),
    ]);
    let files = std::fs::read_dir(repository("analysis-templates"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let templates: Vec<String> = files.filter(|name| name.ends_with(".yaml") && !name.starts_with("datadog")).collect();
    assert_eq!(templates.iter().filter(|name| !name.contains("-judge")).count(), SOURCES.len() + others.len());
    for template in &templates {
        let endings = std::thread::scope(|scope| {
            CANARIES
                .map(|name| scope.spawn(|| analyze(&prometheus, template, name, "--stable web-v1")))
                .map(|thread| thread.join().unwrap())
        });
        for (ending, &want) in endings.iter().zip(others.get(template.as_str()).unwrap_or(&requests)) {
            assert!(ending.starts_with(want), "{template}: {ending}");
        }
    }
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn each_template_sees_the_other_ways_in_which_its_source_tells_of_a_failure() {
    const ISTIO: &str = r#"destination_workload_namespace="NS",destination_workload="web-v2""#;
    const POD: &str = r#"namespace="NS",pod="web-v2-5d8f7c9b64-x7k2p""#;
    const NGINX: &str = r#"exported_namespace="NS",ingress="web",canary="c""#;
    let istio = |labels: &str| format!("istio_requests_total{{{ISTIO},{labels}}}");
    let grpc = |code: &str| format!(r#"grpc_server_handled_total{{{POD},grpc_type="UNARY",grpc_code="{code}"}}"#);
    let nginx = |labels: &str| format!("nginx_ingress_controller_requests{{{NGINX},{labels}}}");
    let traefik =
        |code| format!(r#"traefik_service_requests_total{{exported_service="NS-web-canary-1@k",code="{code}"}}"#);
    // The first series of each has a tenth of the requests that count, and is the failure.
    let cases = [
        (
            "istio.yaml",
            [r#"grpc_response_status="13""#, r#"grpc_response_status="5""#]
                .map(|status| istio(&format!(r#"reporter="destination",response_code="200",{status}"#)))
                .to_vec(),
        ),
        (
            "istio-judge.yaml",
            [r#""0""#, r#""200""#].map(|code| istio(&format!(r#"reporter="waypoint",response_code={code}"#))).to_vec(),
        ),
        (
            "istio.yaml",
            [r#""503",grpc_response_status="14""#, r#""200",grpc_response_status="0""#]
                .map(|code| istio(&format!(r#"reporter="destination",response_code={code}"#)))
                .to_vec(),
        ),
        ("grpc.yaml", vec![grpc("DEADLINE_EXCEEDED"), grpc("OK")]),
        ("traefik.yaml", vec![traefik(13), traefik(2)]),
        (
            "ingress-nginx.yaml",
            [r#""web",status="500""#, r#""web",status="200""#, r#""api",status="200""#]
                .map(|labels| nginx(&format!("service={labels}")))
                .to_vec(),
        ),
    ];
    let series: Vec<(String, usize)> = (0..)
        .zip(&cases)
        .flat_map(|(case, (_, all))| {
            all.iter().map(move |one| one.replace("NS", &format!("n{case}"))).zip([100, 900, 9000])
        })
        .collect();
    let page = move |scrape: usize| {
        let counters = series.iter().map(|(series, step)| format!("{series} {}\n", step * scrape));
        let java =
            format!(r#"grpc_server_handled_latency_seconds_bucket{{{POD},grpc_type="UNARY",le="#).replace("NS", "java");
        let slow = format!("{java}\"0.5\"}} 0\n{java}\"1\"}} {0}\n{java}\"+Inf\"}} {0}\n", 1000 * scrape);
        // kube-state-metrics moves to another node at every other scrape.
        let restarts = format!("kube_pod_container_status_restarts_total{{{POD},node=\"{}\"}} 7\n", scrape / 2);
        counters.chain([slow, restarts.replace("NS", "moved")]).collect()
    };
    let prometheus = &Prometheus::scraping(page, &[]);
    let shares =
        (0..).zip(&cases).map(|(case, (template, _))| (*template, format!("n{case}"), "Failed: success-rate is 90%"));
    let others = [
        ("grpc.yaml", "java".into(), "Failed: p99 is 995ms"),
        ("restarts.yaml", "moved".into(), "Passed: restarts is 0"),
    ];
    std::thread::scope(|scope| {
        for (template, namespace, want) in shares.chain(others) {
            scope.spawn(move || {
                let ending = analyze(prometheus, template, &namespace, "");
                assert!(ending.starts_with(want), "{template} in {namespace}: {ending}");
            });
        }
    });
}
