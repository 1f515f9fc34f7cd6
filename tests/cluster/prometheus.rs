//! Queries and credentials on a real Prometheus and a real VictoriaMetrics.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::namespace::{PROMETHEUS, merged};
use crate::support::server::{Reply, free_address, serve};
use crate::support::{HALDANE, Process, Ran, folder, run, template};

/// Scrapes with no traffic, so that the first window starts before the script and the last ends after it.
const LEAD_IN: usize = 25;

/// A Prometheus of one test's own.
pub struct Prometheus {
    pub address: String,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    /// Scrapes `page` of the scrape's number five times a second, where an empty page is a failed scrape.
    pub fn scraping(page: impl Fn(usize) -> String + Send + Sync + 'static, flags: &[&str]) -> Self {
        let (scrapes, (scraped, first_scrapes)) = (AtomicUsize::new(0), mpsc::channel());
        let scraped = Mutex::new(scraped);
        let pod = serve(move |_| {
            let _ = scraped.lock().unwrap().send(());
            let page = page(scrapes.fetch_add(1, Ordering::SeqCst));
            Reply {
                headers: vec![("content-type", "text/plain; version=0.0.4".into())],
                ..Reply::new(if page.is_empty() { 500 } else { 200 }, page)
            }
        });
        let job = json!({"job_name": "pod", "scrape_interval": "200ms", "static_configs": [{"targets": [pod.trim_start_matches("http://")]}]});
        let prometheus = Self::start(job, flags);
        (0..8).for_each(|_| {
            first_scrapes.recv_timeout(std::time::Duration::from_secs(120)).expect("Prometheus does not scrape")
        });
        prometheus
    }

    pub fn start(job: Value, flags: &[&str]) -> Self {
        let (folder, address) =
            (folder(&[("prometheus.yml", &json!({"scrape_configs": [job]}).to_string())]), free_address());
        let mut command = Command::new("prometheus");
        let process = Process(
            command
                .current_dir(&folder)
                .args(["--web.listen-address", &address])
                .args(flags)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        Self { address, _process: process, _folder: folder }
    }
}

fn haldane(arguments: &str, metric: Value) -> Ran {
    run(Command::new(HALDANE).args(arguments.split(' ')).args(["-f", "-"]), &template(metric))
}

/// What `analyze` reads while `script` is served, one page a scrape.
fn analyze(script: Vec<String>, metric: Value) -> Value {
    let prometheus =
        Prometheus::scraping(move |scrape| script[scrape.saturating_sub(LEAD_IN).min(script.len() - 1)].clone(), &[]);
    let flags = format!(
        "analyze --prometheus-url http://{} --canary web --interval 1s --passes 99 --hold-limit 8s -o json",
        prometheus.address
    );
    serde_json::from_str(&haldane(&flags, merged(metric, json!({"minCount": 1, "prometheus": {"lag": "500ms"}}))).out)
        .unwrap()
}

/// The requests and the errors in all the windows that had a verdict.
fn counted(script: impl Iterator<Item = Option<(u32, u32)>>) -> (f64, f64) {
    let page = |(good, bad)| {
        format!("hits{{code=\"200\"}} {good}\n")
            + &if bad > 0 { format!("hits{{code=\"500\"}} {bad}\n") } else { String::new() }
    };
    let metric = json!({"prometheus": {"counter": "hits", "errors": "code=~\"5..\""}, "min": "1%"});
    let ending = analyze(script.map(|counts| counts.map(page).unwrap_or_default()).collect(), metric);
    let passes = ending["readings"].as_array().unwrap().iter().filter(|reading| reading["verdict"] == "Pass");
    let counts = passes.map(|reading| (reading["requests"].as_f64().unwrap(), reading["value"].as_f64().unwrap()));
    counts.fold((0.0, 0.0), |(all, bad), (requests, good)| (all + requests, bad + (requests * (1.0 - good)).round()))
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn counter_is_exact_across_failed_scrapes_and_an_error_series_that_is_born_non_zero() {
    let script = (0..=30).map(|scrape| {
        (!(8..16).contains(&scrape)).then_some((1_000_000 + 10 * scrape, if scrape >= 20 { 7 } else { 0 }))
    });
    assert_eq!(counted(script), (307.0, 7.0));
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn counter_counts_neither_less_nor_a_whole_life_across_a_restart() {
    let before = (0..=12).map(|scrape| Some((1_000_000 + 10 * scrape, 500)));
    let after = (1..=12).map(|scrape| Some((10 * scrape, 500)));
    let (requests, errors) = counted(before.chain(after));
    // The window with the restart falls back on increase(), which estimates its first scrape's share.
    assert!((220.0..=260.0).contains(&requests) && errors == 0.0, "{requests} requests and {errors} errors");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn after_a_warm_up_each_pods_first_scrape_is_its_baseline_and_a_series_born_later_counts_whole() {
    let (scrapes, (scraped, first_scrapes)) = (AtomicUsize::new(0), mpsc::channel());
    let scraped = Mutex::new(scraped);
    // Each scrape has 100 more errors than the one before, up to the third. The fifth has 7 of a new kind.
    let pod = serve(move |_| {
        let scrape = scrapes.fetch_add(1, Ordering::SeqCst) + 1;
        let _ = scraped.lock().unwrap().send(jiff::Timestamp::now());
        let born = if scrape >= 5 { "hits{code=\"503\"} 7\n" } else { "" };
        let page =
            format!("hits{{code=\"200\"}} {}\nhits{{code=\"500\"}} {}\n{born}", 100 * scrape, 100 * scrape.min(3));
        Reply { headers: vec![("content-type", "text/plain; version=0.0.4".into())], ..Reply::new(200, page) }
    });
    let job = json!({"job_name": "pod", "scrape_interval": "2s", "static_configs": [{"targets": [pod.trim_start_matches("http://")]}]});
    let prometheus = Prometheus::start(job, &[]);
    let at = Vec::from_iter(first_scrapes.iter().take(8));
    // A backtest is the same engine on a clock of its own, so its warm-up can end between two scrapes, before a reading is due.
    let (start, end) = (at[0] + at[0].duration_until(at[1]) / 2, at[6]);
    let (warm_up, since) = (start.duration_until(at[1] + at[1].duration_until(at[2]) / 4), start.duration_until(end));
    let flags = format!(
        "backtest --prometheus-url http://{} --workload web --until {end} --since {}ms --warm-up {}ms --interval 2s -o json",
        prometheus.address,
        since.as_millis(),
        warm_up.as_millis(),
    );
    let metric =
        json!({"prometheus": {"counter": "hits", "errors": "code=~'5..'"}, "min": "1%", "minCount": 1, "passes": 9});
    let report: Value = serde_json::from_str(&haldane(&flags, metric).out).unwrap();
    let values = report["metrics"][0]["points"].as_array().unwrap().iter().map(|point| point[1].as_f64().unwrap());
    assert_eq!(Vec::from_iter(values), [1.0, 100.0 / 107.0, 1.0], "{report:#}");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn after_a_warm_up_old_errors_stay_out_though_a_pod_is_scraped_twice_at_two_paces() {
    let (scrapes, (scraped, slow_scrapes)) = (AtomicUsize::new(0), mpsc::channel());
    let scraped = Mutex::new(scraped);
    let pod = serve(move |request| {
        if request.path == "/slow" {
            let _ = scraped.lock().unwrap().send(());
        }
        let page =
            format!("hits{{code=\"200\"}} {}\nhits{{code=\"500\"}} 9000\n", scrapes.fetch_add(100, Ordering::SeqCst));
        Reply { headers: vec![("content-type", "text/plain; version=0.0.4".into())], ..Reply::new(200, page) }
    });
    let targets = [("slow", "1s"), ("quick", "200ms")].map(|(pace, interval)| {
        let labels = json!({"pace": pace, "__metrics_path__": format!("/{pace}"), "__scrape_interval__": interval});
        json!({"targets": [pod.trim_start_matches("http://")], "labels": labels})
    });
    let prometheus =
        Prometheus::start(json!({"job_name": "pod", "scrape_interval": "200ms", "static_configs": targets}), &[]);
    assert_eq!(slow_scrapes.iter().take(3).count(), 3);
    let flags =
        format!("analyze --prometheus-url http://{} --canary web --interval 2s --warm-up 3s", prometheus.address);
    let counter = json!({"counter": "hits", "errors": "code=~'5..'"});
    haldane(&flags, json!({"prometheus": counter, "min": "99%", "breachLimit": 1, "passes": 2})).ok();
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_histogram_whose_last_bucket_is_the_bound_can_still_breach() {
    let page = |scrape: u32| {
        format!(
            "took_bucket{{le=\"100\"}} {0}\ntook_bucket{{le=\"500\"}} {0}\ntook_bucket{{le=\"+Inf\"}} {1}\n",
            10 * scrape,
            20 * scrape
        )
    };
    let ending = analyze(
        (0..99).map(page).collect(),
        json!({"prometheus": {"histogram": "took", "unit": "ms"}, "max": "500ms"}),
    );
    assert_eq!(ending["message"], "m is over 500ms, above 500ms; breach 3 of 3");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn a_private_ca_a_client_certificate_and_a_password_are_each_needed() {
    // The hash is bcrypt's, of the password beside it.
    let web = json!({
        "tls_server_config": {"cert_file": "tls.crt", "key_file": "tls.key", "client_ca_file": "ca.crt", "client_auth_type": "RequireAndVerifyClientCert"},
        "basic_auth_users": {"haldane": "$2b$04$jpvMj5xZvN73NRlakUjO2Os0aMBEAcJ1NaMZ/7FFYrC27AGP0lorK"},
    });
    let keys = folder(&[("web.json", &web.to_string()), ("username", "haldane\n"), ("password", "opensesame\r\n")]);
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    let leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for arguments in [
        format!("{request} -subj /CN=ca -keyout ca.key -out ca.crt"),
        format!("{request} -subj /CN=leaf {leaf} -keyout tls.key -out tls.crt"),
    ] {
        run(Command::new("openssl").current_dir(&keys).args(arguments.split(' ')), "").ok();
    }
    let prometheus = Prometheus::scraping(
        |_| "depth 3\n".into(),
        &["--web.config.file", keys.path().join("web.json").to_str().unwrap()],
    );
    let with = |names: &[&str]| {
        let given = folder(&[]);
        names.iter().for_each(|name| _ = std::fs::copy(keys.path().join(name), given.path().join(name)).unwrap());
        let flags = format!(
            "--prometheus-url https://{} --prometheus-credentials {}",
            prometheus.address,
            given.path().display()
        );
        haldane(
            &format!("analyze {flags} --canary web --interval 500ms --passes 1 --hold-limit 2s"),
            json!({"prometheus": {"query": "depth"}, "max": 5}),
        )
    };
    with(&["ca.crt", "tls.crt", "tls.key", "username", "password"]).says(0, "m is 3");
    with(&["ca.crt", "tls.crt", "tls.key", "username"]).says(3, "401 Unauthorized: check the credentials");
    with(&["ca.crt", "username", "password"]).says(3, "could not be read");
    with(&["tls.crt", "tls.key", "username", "password"]).says(3, "UnknownIssuer");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn backtest_finds_the_outages_of_the_past_and_draws_them() {
    // Five minutes of each hour are over the bound, and so is one minute at half past.
    let metric = json!({"prometheus": {"query": "vector(10 + 80 * (time() % 3600 < bool 300) + 500 * (time() % 3600 == bool 1800))"}, "max": 50});
    let flags =
        format!("backtest --prometheus-url {PROMETHEUS} --workload web --since 3h --until 2024-01-01T03:10:00Z");
    let text = haldane(&flags, metric.clone())
        .says(1, "3 would have rolled back")
        .says(1, "18 of 180 verdicts were breaches")
        .says(1, "Suggested max: 140")
        .out;
    assert!(text.contains("2024-01-01T01:02:00Z m is 90, above 50; breach 3 of 3") && text.contains("-3h"), "{text}");
    assert!(text.chars().filter(|c| ('\u{2801}'..='\u{28ff}').contains(c)).count() > 80, "{text}");
    haldane(&flags, merged(metric, json!({"max": 140}))).says(0, "0 would have rolled back");
}

#[test]
#[ignore = "needs the lab cluster: run `make test`"]
fn victoria_metrics_gives_the_same_counts_and_its_bucket_edges() {
    let (data, address) = (folder(&[]), free_address());
    let flags = [format!("-httpListenAddr={address}"), format!("-storageDataPath={}", data.path().display())];
    let _server = Process(Command::new("victoria-metrics").args(flags).stderr(Stdio::null()).spawn().unwrap());
    let curl = |path: &str, body: &str| {
        let retries = ["-fsS", "--retry", "60", "--retry-delay", "1", "--retry-all-errors", "--data-binary", "@-"];
        run(Command::new("curl").args(retries).arg(format!("http://{address}{path}")), body).ok()
    };
    // A sample every 15 s, with 100 requests between two. Errors are born at 5 minutes, with 20 at once.
    let end = jiff::Timestamp::now().as_second() / 60 * 60 - 120;
    let sample = |index: i64| {
        let (at, good, pod) =
            ((end - 900 + 15 * index - 7) * 1000, 1_000_000 + 100 * index, r#"pod="POD",k8s.pod.name="POD""#);
        let pod = pod.replace("POD", "web-v7-5d8f7c9b64-x7k2p");
        let errors = if index > 40 { format!("hits{{{pod},code=\"500\"}} 20 {at}\n") } else { String::new() };
        let buckets = ["0.1", "0.3", "1.2", "+Inf"]
            .map(|edge| format!("took_seconds_bucket{{{pod},le=\"{edge}\"}} {good} {at}\n"));
        format!("hits{{{pod},code=\"200\"}} {good} {at}\n{errors}{}", buckets.concat())
    };
    curl("/api/v1/import/prometheus", &(0..=64).map(sample).collect::<String>());
    curl("/internal/force_flush", "");

    let flags = format!(
        "backtest --prometheus-url http://{address} --workload web --since 10m --until {}",
        jiff::Timestamp::from_second(end).unwrap()
    );
    let rate = json!({"prometheus": {"counter": "hits{pod=~\"{{ pods }}\"}", "errors": "code=~\"5..\""}, "min": "99%"});
    let report: Value = serde_json::from_str(&haldane(&format!("{flags} -o json"), rate).ok()).unwrap();
    let values: Vec<f64> =
        report["metrics"][0]["points"].as_array().unwrap().iter().map(|point| point[1].as_f64().unwrap()).collect();
    assert_eq!(values, [1.0, 1.0, 1.0, 1.0, 1.0, 400.0 / 420.0, 1.0, 1.0, 1.0, 1.0]);
    let dotted =
        json!({"prometheus": {"counter": "hits{k8s.pod.name=~\"{{ pods }}\"}", "errors": "code='500'"}, "min": "99%"});
    haldane(&flags, dotted).says(0, "1 of 10 verdicts");
    let absent = json!({"prometheus": {"histogram": "absent"}, "max": 1});
    haldane(&flags, absent).says(3, "no series matches");
    let latency = json!({"prometheus": {"histogram": "took_seconds{pod=~\"{{ pods }}\"}"}, "max": "500ms"});
    haldane(&flags, latency)
        .says(0, "Suggested max: 300ms")
        .says(0, "500ms is not a bucket's edge, so a value near it is a guess: use 300ms or 1.2s");
}
