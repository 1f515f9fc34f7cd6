use serde_json::{Value, json};

use super::bounds::History;
use super::*;
use haldane_core::plan::documents::parse;

/// A service whose metrics are written as in a scrape: `name{label=value,…} requests-a-second`, a line each.
struct Service {
    metrics: &'static str,
    replicas: u32,
    probe_path: &'static str,
    scrape: i64,
    history: History,
    choices: Choices,
}

const HTTP: &str = "http_requests_total{code=200,path=/} 100
    http_requests_total{code=200,path=/healthz} 1
    http_request_duration_seconds_bucket{path=/} 100";

fn service(metrics: &'static str, rate: f64) -> Service {
    let edges = vec![0.005, 0.025, 0.1, 0.25, 0.5, 1.0];
    let history =
        History { span: Span::secs(600), rates: vec![rate], failed_shares: vec![0.0], p99s: vec![0.02], edges };
    Service { metrics, replicas: 10, probe_path: "/healthz", scrape: 15, history, choices: Choices::default() }
}

impl Service {
    fn exports(&self) -> Exports {
        let scrape_interval = Some(Span::secs(self.scrape));
        let mut exports =
            Exports { pod_label: "pod", namespace_label: "namespace", scrape_interval, ..Exports::default() };
        for line in self.metrics.split("\n    ") {
            let ((name, rest), rate) =
                line.rsplit_once("} ").map(|(series, rate)| (series.split_once('{').unwrap(), rate)).unwrap();
            let labels = rest
                .split(',')
                .filter_map(|label| label.split_once('='))
                .map(|(name, value)| (name.into(), value.into()));
            let tally = Tally {
                labels: labels.collect(),
                rate: rate.parse().unwrap(),
                count: 1000.0 * rate.parse::<f64>().unwrap(),
            };
            let (families, name) = match name.strip_suffix("_bucket") {
                Some(name) if histograms::may_time_work(name) => (&mut exports.histograms, name),
                None if counters::may_count_work(name) => (&mut exports.counters, name),
                _ => continue,
            };
            match families.iter_mut().find(|family| family.name == name) {
                Some(family) => family.series.push(tally),
                None => families.push(Family { name: name.into(), series: vec![tally] }),
            }
        }
        exports
    }

    fn draft(&self) -> Result<Draft, Error> {
        let containers = json!([{"readinessProbe": {"httpGet": {"path": self.probe_path}}}]);
        let deployment = json!({"metadata": {"name": "web"}, "spec": {"replicas": self.replicas, "template": {"spec": {"containers": containers}}}});
        let (target, exports, mut doubts) = (Target::of("shop", &deployment, None), self.exports(), Vec::new());
        let counter = counters::choose(&exports, &target, &self.choices, &mut doubts)?;
        let histogram = histograms::choose(&exports, &target, &counter, &self.choices, &mut doubts)?;
        manifest::write(
            &gate::Findings { target: &target, exports: &exports, counter, histogram, history: self.history.clone() },
            doubts,
        )
    }

    /// The Canary's spec, and the doubts on one line.
    #[track_caller]
    fn spec(&self) -> (Value, String) {
        let draft = self.draft().unwrap();
        let [canary]: [Value; 1] = parse(draft.yaml.as_bytes()).unwrap().try_into().unwrap();
        (canary["spec"].clone(), draft.doubts.join("; "))
    }
}

#[test]
fn a_usual_service_gets_the_template_with_its_reasons() {
    let yaml = service(HTTP, 100.0).draft().unwrap().yaml;
    assert!(
        include_str!("../../docs/init.md").contains(&format!("```yaml\n{yaml}```")),
        "docs/init.md shows another:\n{yaml}"
    );
}

#[test]
fn each_kind_of_service_gets_a_template_with_only_the_arguments_that_it_needs() {
    let usual = routes::USUAL_PROBES;
    let cases = [
        (HTTP, "http", json!({})),
        (
            "shop_calls_total{status=2xx,endpoint=cart} 9\n    shop_calls_total{status=2xx,endpoint=health} 1\n    \
            shop_latency_ms_bucket{endpoint=cart} 9\n    shop_db_duration_seconds_bucket{} 9\n    promhttp_metric_handler_requests_total{code=200} 1",
            "http",
            json!({
                "counter": "shop_calls_total", "codeLabel": "status", "histogram": "shop_latency_ms", "histogramUnit": "ms",
                "pathLabel": "endpoint", "probePaths": format!("{usual}|health"),
            }),
        ),
        (
            "http_server_requests_seconds_count{status=200,outcome=SUCCESS,error=none,uri=/} 9\n    http_server_requests_seconds_bucket{uri=/} 9",
            "micrometer",
            json!({"probePaths": "/(actuator|livez|readyz)(/.*)?|/healthz"}),
        ),
        (
            "http_server_request_duration_seconds_count{http_response_status_code=200,http_route=/} 9\n    \
            http_server_request_duration_seconds_bucket{http_route=/} 9",
            "opentelemetry-http",
            json!({}),
        ),
        (
            "grpc_server_handled_total{grpc_code=OK,grpc_service=a.B} 9\n    grpc_server_handling_seconds_bucket{grpc_service=a.B} 9",
            "grpc",
            json!({}),
        ),
        (
            "istio_requests_total{response_code=200} 9\n    istio_request_duration_milliseconds_bucket{} 9",
            "istio",
            json!({}),
        ),
    ];
    for (metrics, name, mut args) in cases {
        let (spec, doubts) = service(metrics, 2.0).spec();
        json_patch::merge(&mut args, &json!({"minSuccess": "99%", "maxP99": "100ms"}));
        assert_eq!(
            spec["analysis"]["templates"],
            json!([{"name": name, "kind": "ClusterAnalysisTemplate", "args": args}])
        );
        assert_eq!(
            (&spec["mode"], &spec["analysis"]["metrics"], doubts.as_str()),
            (&json!("InPlace"), &Value::Null, ""),
            "{name}"
        );
    }
}

#[test]
fn the_phases_and_the_judge_suit_the_pods_and_the_rate() {
    let cases = [
        (20, 500.0, "10 25 50 http-judge"),
        (20, 20.0, "25 50 http-judge"),
        (20, 5.0, "10 25 50 http"),
        (20, 2.0, "25 50 http"),
        (20, 0.1, "50 http"),
        (4, 500.0, "25 50 http-judge"),
        (3, 500.0, "25 50 http-judge"),
        (2, 500.0, "50 http-judge"),
        (1, 1.0, "50 http"),
    ];
    for (replicas, rate, want) in cases {
        let (spec, _) = Service { replicas, ..service(HTTP, rate) }.spec();
        let percents =
            String::from_iter(spec["phases"].as_array().unwrap().iter().map(|phase| format!("{} ", phase["percent"])));
        assert_eq!(
            percents + spec["analysis"]["templates"][0]["name"].as_str().unwrap(),
            want,
            "{replicas} pods at {rate}"
        );
    }
    let intervals = [1, 5, 15, 30, 60].map(|scrape| gate::interval(Some(Span::secs(scrape))).to_string());
    assert_eq!(intervals, ["5s", "20s", "1m", "1m", "2m"]);
}

#[test]
fn the_retrial_and_the_routes_are_turned_on_where_they_can_help() {
    const ROUTED: &str = "http_requests_total{code=200,path=/} 90\n    http_requests_total{code=200,path=/pay} 9\n    \
        http_request_duration_seconds_bucket{path=/} 99";
    const UNTIMED: &str = "http_requests_total{code=200,path=/} 90\n    http_requests_total{code=200,path=/pay} 9";
    let cases = [
        (ROUTED, 100.0, true, Some("path")),
        (UNTIMED, 100.0, true, Some("path")),
        (HTTP, 100.0, true, None),
        (ROUTED, 2.0, false, None),
    ];
    for (metrics, rate, has_retrial, label) in cases {
        let analysis = service(metrics, rate).spec().0["analysis"].take();
        let by =
            analysis["templates"][0]["args"]["routeLabel"].as_str().or(analysis["metrics"][0]["judge"]["by"].as_str());
        assert_eq!((analysis["retrial"] == true, by), (has_retrial, label), "{analysis}");
    }
}

#[test]
fn the_bounds_follow_the_history_and_no_outage_loosens_them() {
    let usual = service(HTTP, 1.0).history;
    let mostly = |value: f64, outage: f64| [vec![value; 7], vec![outage; 3]].concat();
    let failures = [(0.0, 0.5, Some(0.01)), (0.008, 0.009, Some(0.02)), (0.04, 0.04, Some(0.1)), (0.3, 0.3, None)];
    for (share, outage, want) in failures {
        assert_eq!(
            History { failed_shares: mostly(share, outage), ..usual.clone() }.allowed_failures(1e6),
            want,
            "{share}"
        );
    }
    let long = History { span: Span::secs(86_400), ..usual.clone() };
    assert_eq!((long.allowed_failures(600.0), long.allowed_failures(400.0)), (Some(0.005), Some(0.01)));
    for (p99, outage, want) in
        [(0.004, 1.0, Some(0.1)), (0.1, 0.12, Some(0.25)), (0.7, 0.7, Some(1.0)), (1.0, 1.0, None)]
    {
        assert_eq!(History { p99s: mostly(p99, outage), ..usual.clone() }.max_p99(), want, "{p99}");
    }
    let loose =
        Service { history: History { failed_shares: vec![0.15], ..usual.clone() }, ..service(HTTP, 1.0) }.spec();
    assert_eq!(loose.0["analysis"]["templates"][0]["args"]["criticalSuccess"], "30%");
    assert!(loose.1.contains("the bound is a loose 60%"), "{}", loose.1);
}

#[test]
fn a_worker_is_gated_on_its_jobs_and_a_result_that_is_new_is_a_failure() {
    let probed = "http_requests_total{code=200,path=/healthz} 1\n    mails_total{outcome=sent} 20\n    mails_total{outcome=send_failed} 0.01";
    let (spec, doubts) = service(probed, 20.0).spec();
    let (template, args) = (&spec["analysis"]["templates"][0], &spec["analysis"]["templates"][0]["args"]);
    assert_eq!([&template["name"], &args["counter"], &args["resultLabel"]], ["worker", "mails_total", "outcome"]);
    let failures = args["failures"].as_str().unwrap();
    assert!(
        matches(failures, "send_failed")
            && matches(failures, "Timeout")
            && !matches(failures, "sent")
            && doubts.is_empty()
    );
    assert_eq!(spec["analysis"]["metrics"][0]["prometheus"]["errors"], r#"outcome!~"sent""#);

    let (spec, _) =
        service("calls_total{result=ok,path=/} 20\n    calls_total{result=ok,path=/healthz} 1", 20.0).spec();
    assert!(
        spec["analysis"]["templates"].is_null() && spec["analysis"]["metrics"][0].to_string().contains("path!~"),
        "{spec}"
    );

    let (spec, doubts) = service("mails_total{outcome=sent} 20\n    mails_total{outcome=skipped} 1", 20.0).spec();
    assert_eq!(spec["analysis"]["metrics"][0]["prometheus"]["errors"], r#"outcome!~"sent|skipped""#);
    assert!(
        doubts.contains("every new value counts as one") && doubts.contains("skipped, which count as successes"),
        "{doubts}"
    );

    let (spec, doubts) = service("jobs_done_total{} 20\n    jobs_failed_total{} 0", 20.0).spec();
    assert!(
        spec["analysis"]["metrics"][0]["prometheus"]["bad"]
            .as_str()
            .unwrap()
            .starts_with("sum(increase(jobs_failed_total{")
    );
    assert_eq!(doubts, "jobs_failed_total is taken to count the failures, by its name alone");
}

#[test]
fn what_is_unsure_is_said() {
    let with_p99s = |p99s| Service { history: History { p99s, ..service(HTTP, 9.0).history }, ..service(HTTP, 9.0) };
    let two = "http_requests_total{code=200,path=/} 9\n    admin_requests_total{code=200,path=/} 1\n    http_client_requests_total{code=200} 90";
    let cases = [
        (
            service(two, 9.0),
            "http_requests_total (9 a second) is taken for the service's own work. To use one of these, give --counter: admin_requests_total (1 a second), http_client_requests_total (90 a second)",
        ),
        (service("http_client_requests_total{code=200,path=/} 9", 9.0), "the calls that the pods make"),
        (
            service("http_requests_total{code=200} 9", 9.0),
            "no label of http_requests_total tells the probes to /healthz apart",
        ),
        (service("http_requests_total{code=200,action=show} 9", 9.0), "tells the probes to /healthz apart"),
        (
            service("http_requests_total{code=200,path=/live/:id} 500", 9.0),
            "/live/:id is left out as a probe by its name",
        ),
        (service("http_requests_total{code=200,outcome=ok,path=/} 9", 9.0), "give --status-label: outcome"),
        (with_p99s(vec![0.02, 0.02, 0.4]), "its P99 was outside the bound in 33% of the history"),
        (with_p99s(vec![0.97]), "leaves little room above its P99"),
        (Service { probe_path: "/", ..service(HTTP, 100.0) }, "users call the probes' path / too"),
        (
            service("http_requests_total{code=200,path=/} 9\n    render_seconds_bucket{} 70", 9.0),
            "give --histogram: render_seconds",
        ),
        (service("http_requests_total{code=200,path=/healthz} 1", 0.0), "it has had no requests but probes"),
        (service(HTTP, 0.01), "one phase takes about 11h"),
    ];
    for (service, want) in cases {
        let draft = service.draft().unwrap();
        assert!(
            draft.doubts.concat().contains(want) && draft.yaml.contains("# Unsure, so check:\n# - "),
            "{:?}",
            draft.doubts
        );
    }
    let (spec, _) = Service {
        probe_path: "/status?full=1",
        ..service("a_requests_total{code=200,url=/} 9\n    a_requests_total{code=200,url=/status} 1", 9.0)
    }
    .spec();
    assert!(
        spec["analysis"]["metrics"][0]["prometheus"]["counter"].as_str().unwrap().ends_with(r#"(/.*)?|/status"}"#),
        "{spec}"
    );
}

#[test]
fn with_no_way_to_see_a_failure_there_is_no_canary_but_the_candidates() {
    let blind =
        "hits_total{kind=a} 90\n    hits_total{kind=b} 1\n    promhttp_metric_handler_requests_total{code=200} 1";
    let refusal = |choices| {
        Service { choices, ..service(blind, 9.0) }.draft().err().map(|error| (error.exit(), error.to_string()))
    };
    let (exit, words) = refusal(Choices::default()).unwrap();
    assert!(exit == Exit::Undecided && words.contains("with their labels: hits_total (kind). Choose"), "{words}");
    let named = |name: &str| Some(name.to_owned());
    for choices in [
        Choices { counter: named("miss_total"), ..Choices::default() },
        Choices { status_label: named("miss"), ..Choices::default() },
    ] {
        assert_eq!(refusal(choices).unwrap().0, Exit::WrongInput);
    }
    let (spec, _) =
        Service { choices: Choices { status_label: named("kind"), ..Choices::default() }, ..service(blind, 9.0) }
            .spec();
    let failures = spec["analysis"]["templates"][0]["args"]["failures"].as_str().unwrap();
    assert!(matches(failures, "b") && !matches(failures, "a"));
}

#[test]
fn a_labels_value_stays_text() {
    let hostile = "jobs_total{result=ok} 9\n    jobs_total{result=x'\"{{ pods }}\nreplicas: 0\u{2028}kind: \\|.*} 1";
    let (spec, _) = service(hostile, 9.0).spec();
    assert_eq!(
        spec["analysis"]["metrics"][0]["prometheus"]["errors"],
        r#"result!~"ok|x.... pods ...replicas: 0.kind: .[|][.][*]""#
    );
    assert_eq!(spec["replicas"], Value::Null);
}
