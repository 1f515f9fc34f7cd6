//! What each provider is sent, with which credentials, and what is made of its replies.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::command;
use crate::support::namespace::merged;
use crate::support::server::{Reply, serve};
use crate::support::{Ran, datadog, folder, repository, run, template};

const ANALYZE: &str = "analyze -f - --canary web-v2 --interval 100ms --hold-limit 1s";

fn analyze(flags: &str, metric: Value) -> Ran {
    run(&mut command(format!("{ANALYZE} {flags}").trim()), &template(metric))
}

fn through_datadog(site: &str, flags: &str, template: &str) -> Ran {
    let keys = [("DD_SITE", site), ("DD_API_KEY", datadog::API_KEY), ("DD_APP_KEY", datadog::APP_KEY)];
    let base = if flags.contains("--hold-limit") { ANALYZE.trim_end_matches(" --hold-limit 1s") } else { ANALYZE };
    run(command(format!("{base} {flags}").trim()).envs(keys), template)
}

fn cpu() -> String {
    template(
        json!({"datadog": {"query": "avg:system.cpu.user{kube_deployment:{{ workload }}}.rollup(avg, 1)", "lag": "0s"}, "max": 50, "passes": 1}),
    )
}

#[test]
fn one_datadog_request_serves_a_reading_of_the_shipped_template() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let site = serve(move |request| match datadog::check(request) {
        Ok(attributes) => {
            log.lock().unwrap().push(attributes.clone());
            datadog::answer(&attributes, |query| {
                if query.starts_with("p99") { Some(0.2) } else { query.contains(".hits").then_some(900.0) }
            })
        }
        Err(refusal) => refusal,
    });
    let shipped = std::fs::read_to_string(repository("analysis-templates/datadog-apm.yaml")).unwrap();
    let quick = shipped
        .replace("      datadog:\n", "      datadog:\n        lag: 0s\n")
        .replace("*}\"", "*}.rollup(1)\"")
        .replace("as_count()", "as_count().rollup(sum, 1)");
    let labels = |side: &str, version: &str| {
        ["env=prod", "service=web", version].map(|label| format!("--{side}-label tags.datadoghq.com/{label}")).join(" ")
    };
    let sides = |version: &str| {
        format!("--passes 1 --stable web-v1 {} {}", labels("canary", "version=2"), labels("stable", version))
    };
    through_datadog(&site, &sides("version=1"), &quick)
        .says(0, "success-rate is 100% (stable 100%), p99 is 200ms (stable 200ms)");

    let asked = asked.lock().unwrap().clone();
    let readings =
        asked.iter().filter(|request| request["to"].as_i64().unwrap() - request["from"].as_i64().unwrap() < 300_000);
    let mut aggregators: Vec<Vec<&str>> = readings
        .map(|request| {
            request["queries"].as_array().unwrap().iter().map(|query| query["aggregator"].as_str().unwrap()).collect()
        })
        .collect();
    aggregators.sort();
    assert_eq!(aggregators, [["percentile", "sum", "percentile", "sum"], ["sum"; 4]]);
    assert!(json!(asked).to_string().contains("sum:trace.http.request.errors{env:prod,service:web,version:1,"));
    through_datadog(&site, &sides("version=2"), &quick)
        .says(2, "asks the same of both sides, since both have tags.datadoghq.com/env=prod,");
}

#[test]
fn datadogs_recorded_replies_are_read() {
    let Some(recorded) = crate::support::data("datadog") else { return };
    let cases = [
        ("v2-scalar.200.json", 200, 0, "m is 6.37"),
        ("v2-scalar-empty.200.json", 200, 3, "m has no data"),
        (
            "v2-scalar-bad-request.400.json",
            400,
            3,
            "400 Bad Request (Queries ending outside the retention date are invalid)",
        ),
        ("v1-query-forbidden.403.json", 403, 3, "403 Forbidden: check the credentials"),
    ];
    for (file, status, code, words) in cases {
        let body = std::fs::read_to_string(recorded.join(file)).unwrap();
        let site =
            serve(move |request| datadog::check(request).map_or_else(|refusal| refusal, |_| Reply::new(status, &body)));
        through_datadog(&site, "", &cpu()).says(code, words);
    }
}

#[test]
fn nothing_is_sent_to_datadog_until_its_rate_limit_resets() {
    for (reset, code, words, most) in [("3600", 3, "rate limit is spent", 1), ("1", 0, "m is 5", 3)] {
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        let site = serve(move |request| match counted.fetch_add(1, SeqCst) {
            0 => Reply {
                headers: vec![("X-RateLimit-Reset", reset.into())],
                ..Reply::new(429, json!({"errors": ["Too many requests"]}))
            },
            _ => datadog::answer(&datadog::check(request).ok().unwrap(), |_| Some(5.0)),
        });
        through_datadog(&site, "--hold-limit 4s", &cpu()).says(code, words);
        assert!(requests.load(SeqCst) <= most);
    }
}

#[test]
fn the_keys_in_the_environment_go_only_to_their_own_site() {
    let (own, other) = (datadog::serve(|_| Some(1.0)), datadog::serve(|_| Some(1.0)));
    through_datadog(&own, "", &cpu().replace("\"lag\"", &format!("\"site\":\"{other}\",\"lag\"")))
        .says(2, "DD_API_KEY goes only to Datadog's own hosts and to DD_SITE");
}

/// Answers only a request with this header, and otherwise repeats what it was sent.
fn requiring(name: &'static str, value: &'static str) -> String {
    serve(move |request| match request.headers.get(name) {
        Some(given) if given == value => Reply::vector(&["1"]),
        _ => Reply::new(400, json!({"status": "error", "error": format!("refused {:?}", request.headers)})),
    })
}

fn up(change: Value) -> Value {
    json!({"prometheus": merged(json!({"query": "up"}), change), "min": 1, "passes": 1})
}

#[test]
fn a_secrets_keys_choose_how_to_authenticate_and_are_never_shown() {
    let secrets = folder(&[
        ("bearer/token", "\u{feff}s3cret\r\n"),
        ("misnamed/Token", "s3cret"),
        ("basic/username", "me"),
        ("basic/password", "s3cret"),
        ("key/header.X-Api-Key", "s3cret"),
    ]);
    let flags = format!("--secrets {}", secrets.path().display());
    for (secret, name, value) in [
        ("bearer", "authorization", "Bearer s3cret"),
        ("basic", "authorization", "Basic bWU6czNjcmV0"),
        ("key", "x-api-key", "s3cret"),
    ] {
        analyze(&flags, up(json!({"address": requiring(name, value), "secretRef": {"name": secret}}))).ok();
        let echoed = analyze(&flags, up(json!({"address": requiring("no", "one"), "secretRef": {"name": secret}})))
            .says(3, "***");
        assert!(!["s3cret", "bWU6czNjcmV0"].iter().any(|secret| format!("{echoed:?}").contains(secret)), "{echoed:?}");
    }
    analyze("", up(json!({"address": requiring("no", "one"), "secretRef": {"name": "bearer"}})))
        .says(2, "give --secrets DIR");
    analyze(&flags, up(json!({"address": requiring("no", "one"), "secretRef": {"name": "misnamed"}})))
        .says(2, "no key that is known");
}

#[test]
fn the_operators_tenant_wins_over_a_templates() {
    let tenant = json!({"headers": {"X-Scope-OrgID": 42}});
    analyze(&format!("--prometheus-url {}", requiring("x-scope-orgid", "42")), up(tenant.clone())).ok();
    analyze(
        &format!("--prometheus-url {} --prometheus-header x-scope-orgid=ops", requiring("x-scope-orgid", "ops")),
        up(tenant),
    )
    .ok();
}

#[test]
fn an_oauth2_token_is_kept_until_it_is_refused() {
    let issued = Arc::new(AtomicUsize::new(0));
    let counted = issued.clone();
    let issuer = serve(move |request| {
        assert_eq!(
            (request.form("grant_type"), request.form("scope")),
            ("client_credentials".into(), "metrics read".into())
        );
        assert_eq!(request.headers["authorization"], "Basic aWQ6czNjcmV0");
        let token = json!({"access_token": format!("token-{}", counted.fetch_add(1, SeqCst)), "token_type": "Bearer", "expires_in": 3600});
        Reply { headers: vec![("content-type", "application/json".into())], ..Reply::new(200, token) }
    });
    let prometheus = serve(|request| {
        if request.headers["authorization"] == "Bearer token-0" { Reply::new(401, "") } else { Reply::vector(&["1"]) }
    });
    let keys =
        folder(&[("token-url", &issuer), ("client-id", "id"), ("client-secret", "s3cret"), ("scopes", "metrics read")]);
    analyze(
        &format!("--prometheus-url {prometheus} --prometheus-credentials {}", keys.path().display()),
        merged(up(json!({})), json!({"passes": 8})),
    )
    .ok();
    assert!((2..=3).contains(&issued.load(SeqCst)), "{issued:?} tokens for 8 readings");
}

#[test]
fn a_partial_reply_is_no_pass() {
    let partial = serve(|request| {
        assert_eq!(
            (request.form("partial_response"), request.form("deny_partial_response")),
            ("false".into(), "1".into())
        );
        let whole: Value = serde_json::from_str(&Reply::vector(&["1"]).body).unwrap();
        Reply::new(200, merged(whole, json!({"isPartial": true})))
    });
    analyze(&format!("--prometheus-url {partial}"), up(json!({}))).says(3, "the reply is partial");
}

/// The refusal has the shape that Google's managed Prometheus gives.
#[test]
fn a_server_that_refuses_unknown_parameters_is_asked_without_them_from_then_on() {
    let refusals = Arc::new(AtomicUsize::new(0));
    let counted = refusals.clone();
    let google = serve(move |request| {
        if request.body.contains("partial_response") {
            counted.fetch_add(1, SeqCst);
            return Reply::new(
                400,
                json!({"error": {"code": 400, "message": "Unknown name", "status": "INVALID_ARGUMENT"}}),
            );
        }
        Reply::vector(&["1"])
    });
    analyze(&format!("--prometheus-url {google}"), merged(up(json!({})), json!({"passes": 8}))).ok();
    assert!((1..=2).contains(&refusals.load(SeqCst)), "{refusals:?} refusals in 8 readings and a probe");
}

#[test]
fn amazons_prometheus_gets_a_signature_over_the_query() {
    let amazon = serve(|request| {
        let digest = reqsign_core::hash::hex_sha256(request.body.as_bytes());
        let is_signed = |signature: &String| {
            signature.contains("Credential=KEY/") && signature.contains("/eu-west-1/aps/aws4_request")
        };
        match request.headers.get("authorization") {
            Some(signature) if is_signed(signature) && request.headers["x-amz-content-sha256"] == digest => {
                Reply::vector(&["1"])
            }
            _ => Reply::new(403, json!({"message": "Missing Authentication Token"})),
        }
    });
    let keys = folder(&[("AWS_ACCESS_KEY_ID", "KEY"), ("AWS_SECRET_ACCESS_KEY", "s3cret")]);
    let flags = format!("--prometheus-url {amazon} --prometheus-credentials {}", keys.path().display());
    analyze(&flags, up(json!({}))).says(3, "check the credentials (Missing Authentication Token)");
    analyze(&flags, up(json!({"sigv4": {"region": "eu-west-1"}}))).ok();
    analyze(&format!("{flags} --prometheus-sigv4-region eu-west-1"), up(json!({}))).ok();
}

#[test]
fn every_window_ends_the_operators_lag_ago() {
    let late = serve(move |request| {
        let is_after_lag =
            request.form("time").parse::<f64>().unwrap() <= jiff::Timestamp::now().as_duration().as_secs_f64() - 2.0;
        Reply::vector(&[if is_after_lag { "1" } else { "0" }])
    });
    let flags = format!("analyze -f - --canary web --interval 100ms --prometheus-url {late} --prometheus-lag");
    run(&mut command(&format!("{flags} 2s")), &template(up(json!({})))).ok();
    run(&mut command(&format!("{flags} soon")), "").says(2, "--prometheus-lag");
}

#[test]
fn plain_http_needs_no_ca_bundle() {
    let (url, empty) = (serve(|_| Reply::vector(&["1"])), folder(&[("none.pem", "")]));
    let without_roots = |url: &str| {
        let mut command = command(&format!("{ANALYZE} --prometheus-url {url}"));
        command.env("SSL_CERT_FILE", empty.path().join("none.pem")).env("SSL_CERT_DIR", empty.path());
        run(&mut command, &template(up(json!({}))))
    };
    without_roots(&url).ok();
    without_roots(&url.replace("http:", "https:")).says(3, "No CA certificates");
}

#[test]
fn a_histogram_with_no_buckets_is_read_as_a_native_one_where_the_server_has_them() {
    let metric = json!({"prometheus": {"histogram": "took_seconds"}, "max": "500ms"});
    let native = serve(|request| match request.form("query") {
        query if query.contains("_bucket") || query.starts_with("histogram_fraction") => Reply::vector(&[]),
        query => Reply::vector(&[if query.starts_with("histogram_count") { "900" } else { "0.7" }]),
    });
    analyze(&format!("--prometheus-url {native}"), metric.clone()).says(1, "m is 700ms, above 500ms");
    let old = serve(|request| match request.form("query").contains("histogram_count") {
        true => Reply::new(400, json!({"status": "error", "error": "unknown function"})),
        false => Reply::vector(&[]),
    });
    analyze(&format!("--prometheus-url {old}"), metric).says(3, "m has no data: no series matches");
}

#[test]
fn datadog_apm_leaves_out_probes_and_no_route_that_merely_starts_like_one() {
    let shipped = std::fs::read_to_string(repository("analysis-templates/datadog-apm.yaml")).unwrap();
    let patterns = shipped.split("!resource_name:").skip(1).filter_map(|rest| rest.split([',', '}']).next());
    let left_out = regex::RegexSet::new(patterns.map(|glob| format!("^{}$", glob.replace('*', ".*")))).unwrap();
    let routes =
        ["get_/healthz", "get_/actuator/health/liveness", "get_/ready", "get_/live-scores", "get_/health-plans"];
    assert_eq!(routes.map(|route| left_out.is_match(route)), [true, true, true, false, false]);
}

#[test]
fn one_server_gets_at_most_sixteen_queries_at_once() {
    let open = Arc::new((Mutex::new((0, 0)), Condvar::new()));
    let shared = open.clone();
    let url = serve(move |_| {
        let (counts, changed) = &*shared;
        let mut counts = counts.lock().unwrap();
        *counts = (counts.0 + 1, counts.1.max(counts.0 + 1));
        changed.notify_all();
        // Holds the first queries until a seventeenth could have come.
        let (mut counts, _) =
            changed.wait_timeout_while(counts, Duration::from_millis(300), |(_, most)| *most <= 16).unwrap();
        counts.0 -= 1;
        Reply::vector(&["1"])
    });
    let metrics: Vec<Value> =
        (0..32).map(|index| merged(up(json!({})), json!({"name": format!("m{index}"), "interval": "1s"}))).collect();
    let many = merged(serde_json::from_str(&template(json!({}))).unwrap(), json!({"spec": {"metrics": metrics}}));
    run(&mut command(&format!("analyze -f - --canary web --prometheus-url {url}")), &many.to_string()).ok();
    assert!((2..=16).contains(&open.0.lock().unwrap().1));
}

#[test]
fn web_reads_counts_from_json_and_keeps_values_as_text() {
    let url = serve(|request| {
        assert_eq!(request.path, "/orders/web-v2?team=a%26b%2F%22");
        assert_eq!(serde_json::from_str::<Value>(&request.body).unwrap(), json!({"team": "a&b/\""}));
        Reply::new(
            200,
            json!({"sides": [{"name": "stable", "failed": 0}, {"name": "canary", "failed": "30"}], "all": 300}),
        )
    });
    let web = json!({
        "url": format!("{url}/orders/{{{{ workload }}}}?team={{{{ labels.team }}}}"),
        "body": r#"{"team": "{{ labels.team }}"}"#,
        "bad": r#"$.sides[?@.name == "{{ side }}"].failed"#,
        "total": "$.all",
    });
    analyze("--canary-label team=a&b/\"", json!({"web": web, "min": "99%"}))
        .says(1, "m is 90%, below 99%; breach 3 of 3");
    let other = serve(|_| Reply::new(200, "{}"));
    let missed = analyze("", json!({"web": {"url": other, "query": "$.ok"}, "min": 1}))
        .says(3, "its path matches nothing in the reply");
    assert!(!missed.out.contains("scrape"));
    let down = serve(|_| Reply::new(503, json!({"ok": true})));
    analyze("", json!({"web": {"url": down, "query": "$.ok"}, "min": 1})).says(3, "503 Service Unavailable");
}

#[test]
fn a_secret_picks_neither_the_tenant_nor_the_host() {
    let server =
        serve(|request| Reply::vector(&[if request.headers["x-scope-orgid"] == "platform" { "1" } else { "0" }]));
    let secrets = folder(&[("tenant/header.x-scope-orgid", "other"), ("host/header.Host", "elsewhere")]);
    let flags = format!(
        "--prometheus-url {server} --prometheus-header X-Scope-OrgID=platform --secrets {}",
        secrets.path().display()
    );
    let with = |secret: &str| {
        analyze(&flags, json!({"prometheus": {"query": "up", "secretRef": {"name": secret}}, "min": 1, "passes": 1}))
    };
    with("tenant").ok();
    with("host").says(2, "the Secret host: header.Host cannot be set");
}
