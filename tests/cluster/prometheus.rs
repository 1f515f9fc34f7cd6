//! The shorthands on a real Prometheus, which scrapes a scripted pod.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use serde_json::{Value, json};

use crate::support::namespace::merged;
use crate::support::server::{Reply, free_address, serve};
use crate::support::{HALDANE, Process, run};

/// Scrapes with no traffic, so that the first window starts before the script and the last ends after it.
const LEAD_IN: usize = 25;

/// Serves `script` one scrape at a time, where an empty page is a failed scrape, and gives what `analyze` reads.
fn analyze(script: Vec<String>, metric: Value) -> Value {
    let (scrapes, (scraped, first_scrapes)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    let (counted, scraped) = (scrapes.clone(), Mutex::new(scraped));
    let pod = serve(move |_| {
        let _ = scraped.lock().unwrap().send(());
        let page = &script[counted.fetch_add(1, Ordering::SeqCst).saturating_sub(LEAD_IN).min(script.len() - 1)];
        Reply {
            headers: vec![("content-type", "text/plain; version=0.0.4".into())],
            ..Reply::new(if page.is_empty() { 500 } else { 200 }, page)
        }
    });
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    let job = json!({"job_name": "pod", "scrape_interval": "200ms", "static_configs": [{"targets": [pod.trim_start_matches("http://")]}]});
    std::fs::write(folder.path().join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
    let mut prometheus = Command::new("prometheus");
    let _prometheus = Process(
        prometheus.current_dir(&folder).args(["--web.listen-address", &address]).stderr(Stdio::null()).spawn().unwrap(),
    );
    assert_eq!(first_scrapes.iter().take(8).count(), 8);

    let metric = merged(metric, json!({"name": "m", "minCount": 1, "prometheus": {"lag": "500ms"}}));
    let template = json!({"apiVersion": "haldane.dev/v1", "kind": "AnalysisTemplate", "metadata": {"name": "t"}, "spec": {"metrics": [metric]}});
    let flags = format!(
        "analyze -f - --prometheus-url http://{address} --canary web --interval 1s --passes 99 --hold-limit 8s -o json"
    );
    serde_json::from_str(&run(Command::new(HALDANE).args(flags.split(' ')), &template.to_string()).out).unwrap()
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
