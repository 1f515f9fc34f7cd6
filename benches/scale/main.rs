//! Measures the release build with thousands of Canaries, on a real API server and the real
//! Deployment controller with no node, and fails if it misses a target. It takes the names of parts to skip,
//! or else `unadopted` and a kind of Canary, for only a start on 1,000 of those.

mod estate;
#[path = "../measure/mod.rs"]
mod measure;
mod provider;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use estate::{Canaries, Estate, INTERVAL, name};
use futures::StreamExt;
use kube::api::{Api, PostParams};
use measure::*;
use parking_lot::Mutex;
use provider::Provider;
use serde_json::json;
use support::browser::Browser;
use support::namespace::web;
use support::ui::Ui;
use tokio::time::sleep;

const YARDSTICKS: usize = 20;
/// The seconds from a window's start to its reading: the interval, and a default lag that is as long.
const DUE_AT: f64 = 2.0 * INTERVAL.as_secs_f64();
const MOST_MIB: f64 = 16.0;
const SCRAPE: Duration = Duration::from_secs(30);

struct Idle {
    mib: f64,
    cpu_percent: f64,
    requests: usize,
}

/// A minute, with two scrapes.
async fn idle(estate: &Estate) -> Idle {
    let (audit, cpu) = (Audit::from_now(), cpu_seconds(estate.pid()));
    for _ in 0..2 {
        estate.get("metrics").await.unwrap();
        sleep(SCRAPE).await;
    }
    let cpu_percent = 100.0 * (cpu_seconds(estate.pid()) - cpu) / (2.0 * SCRAPE.as_secs_f64());
    Idle { mib: anonymous_mib(estate.pid()), cpu_percent, requests: audit.calls().len() }
}

/// Gives the memory of the process that adopted them, which has had its chance to fragment.
async fn at_size(estate: &mut Estate, size: usize, most_mib: f64) -> (bool, f64) {
    estate.grow_to(size).await;
    println!("\n{size} idle canaries");
    at_rest(estate, most_mib).await
}

/// The controller finds all of them at once.
async fn unadopted(provider: String, canaries: Canaries) -> bool {
    println!("\n1000 idle canaries that were there before the controller: {canaries}");
    let estate = &mut Estate::new(provider, canaries).await;
    estate.add(0..1000).await;
    let audit = Audit::from_now();
    estate.restart().await;
    estate.until_adopted().await;
    estate.settle().await;
    show("API requests to adopt each", audit.calls().len() as f64 / 1000.0);
    at_rest(estate, MOST_MIB).await.0
}

async fn at_rest(estate: &mut Estate, most_mib: f64) -> (bool, f64) {
    let size = estate.size;
    let (Idle { mib, cpu_percent, requests }, scale) = (idle(estate).await, (size as f64 / 1000.0).max(1.0));
    let mut met = under("Anonymous memory, MiB", mib, most_mib)
        & under("CPU, % of a core", cpu_percent, 0.2 * scale)
        & none("API requests in a minute, but for the Lease and the watches", requests);
    let audit = Audit::from_now();
    met &= under("Ready after a restart, s", estate.restart().await, 5.0 * scale);
    estate.settle().await;
    met &= none("Writes after that restart", audit.calls().iter().filter(|call| call.is_write()).count());
    show("Anonymous memory after that restart, MiB", anonymous_mib(estate.pid()));
    (met, mib)
}

/// Chromium opens the overview as soon as `haldane ui` has printed its link, and then five times more.
async fn overview(estate: &Estate) -> bool {
    println!("\nThe web page's overview of {} canaries", estate.size);
    let (browser, before, audit) = (Browser::start().await, anonymous_mib(estate.pid()), Audit::from_now());
    browser.open("about:blank").await;
    let ui = Ui::start(std::process::Command::new(support::HALDANE).arg("ui"));
    let mut seconds = Vec::new();
    for _ in 0..6 {
        let began = std::time::Instant::now();
        browser.open(&ui.link).await;
        let rows =
            browser.run("return document.body.offsetHeight && document.querySelectorAll('tbody tr').length").await;
        seconds.push(began.elapsed().as_secs_f64());
        assert_eq!(rows, estate.size);
    }
    show("The first time, with the list of the Canaries, s", seconds.remove(0));
    show("Anonymous memory of haldane ui, MiB", anonymous_mib(ui.process.0.id()));
    under("Loaded and laid out, s (the worst of five)", seconds.into_iter().fold(0.0, f64::max), 1.0)
        & under("Anonymous memory that the controller gains, MiB", anonymous_mib(estate.pid()) - before, 0.1)
        & none("API requests of the controller", audit.calls().len())
}

/// The first 1,000 fill each Canary's history of ten revisions.
async fn many_releases(estate: &Estate) -> bool {
    println!("\n2000 releases, 100 at a time");
    let quick = json!({"phases": [{"percent": 100}], "analysis": {"interval": "4s", "passes": 1}});
    estate.edit_canaries(0..100, quick).await;
    let mut memory = Vec::new();
    for round in 1..=20 {
        estate.deploy(0..100, round).await;
        estate.until(100, &["side=\"stable\",target=", &format!("-v{}\"", round + 1)]).await;
        if round % 5 == 0 {
            estate.settle().await;
            memory.push(anonymous_mib(estate.pid()));
            show(&format!("Anonymous memory after {}, MiB", round * 100), memory[memory.len() - 1]);
        }
    }
    under("Growth over the last 1000, MiB", memory[3] - memory[1], 1.0)
}

/// They start together, are read for a minute, and then fail one after another.
async fn releasing_at_once(estate: &mut Estate, provider: &Mutex<Provider>) -> bool {
    println!("\n200 of them releasing at once");
    let (which, deployments) = (100..300, Api::default_namespaced(estate.client.clone()));
    for index in 0..YARDSTICKS {
        let [yardstick, _] = web(0, json!({"metadata": {"name": name(index)}}));
        deployments.create(&PostParams::default(), &serde_json::from_value(yardstick).unwrap()).await.unwrap();
    }
    estate.edit_canaries(which.clone(), json!({"phases": [{"percent": 50, "minDuration": "1h"}]})).await;
    estate.deploy(which.clone(), 1).await;
    estate.until(which.len(), &["haldane_canary_ready_pods", "side=\"canary\"} 1"]).await;
    provider.lock().ages.clear();
    sleep(Duration::from_secs(60)).await;
    let busy_mib = anonymous_mib(estate.pid());

    let (audit, (listener, reports)) = (Audit::from_now(), futures::channel::mpsc::unbounded());
    provider.lock().listener = Some(listener);
    let failures = async {
        for index in which.clone() {
            provider.lock().broken.insert(format!("{}-v2", name(index)));
            sleep(Duration::from_millis(500)).await;
        }
    };
    // Readings come in clumps, so each round trip is timed at the moment of a deciding one.
    let trip = async |(index, ())| round_trip(&deployments, &name(index % YARDSTICKS)).await;
    let trips = reports.take(which.len()).enumerate().map(trip).buffer_unordered(YARDSTICKS).collect::<Vec<f64>>();
    let ((), trips) = futures::join!(failures, trips);
    estate.until(which.len(), &["state=\"RolledBack\""]).await;
    estate.rolled_back = which.len();
    let (calls, Provider { reported, ages, .. }) = (audit.calls(), std::mem::take(&mut *provider.lock()));
    let reaction = |(workload, at): (&String, &jiff::Timestamp)| {
        let scaled = calls.iter().find(|call| call.is_scale() && call.name == *workload).unwrap();
        scaled.at.duration_since(*at).as_secs_f64() * 1000.0
    };
    let (reaction, trip) = (quantile(reported.iter().map(reaction).collect(), 0.5), quantile(trips, 0.5));
    show("Anonymous memory, MiB", busy_mib);
    show("One API write's round trip, ms (median)", trip);
    show("Deciding reading to first scale write done, ms (median)", reaction);
    let late = format!("Lateness of {} readings, s (99th percentile)", ages.len());
    report("The same, in round trips", reaction / trip, "at most 5", reaction <= 5.0 * trip)
        & under(&late, quantile(ages, 0.99) - DUE_AT, 1.0)
}

/// Both after they arrive and after a restart, which lists what there is.
async fn unrelated(estate: &mut Estate) -> bool {
    println!("\n10000 each of unrelated pods, ConfigMaps and Secrets");
    estate.restart().await;
    estate.settle().await;
    let before = anonymous_mib(estate.pid());
    estate.add_unrelated(10_000).await;
    let arrived = anonymous_mib(estate.pid());
    estate.restart().await;
    estate.settle().await;
    under("Anonymous memory that they add, MiB", arrived.max(anonymous_mib(estate.pid())) - before, 3.0)
}

async fn measure() -> bool {
    let runs = |part: &str| std::env::args().all(|skipped| skipped != part);
    let (url, provider) = provider::start().await;
    if let Some(canaries) = std::env::args().skip_while(|argument| argument != "unadopted").nth(1) {
        return unadopted(url, canaries.parse().expect("name numbered, in-place or routed")).await;
    }
    let size = std::fs::metadata(support::HALDANE).unwrap().len() as f64 / 1024.0 / 1024.0;
    let mut met = under("The stripped binary, MiB", size, 20.0);
    let estate = &mut Estate::new(url, Canaries::Numbered).await;
    estate.restart().await;
    met &= at_size(estate, 100, MOST_MIB).await.0;
    if runs("releases") {
        met &= many_releases(estate).await;
    }
    let (at_1000, mib) = at_size(estate, 1000, MOST_MIB).await;
    met &= at_1000 & overview(estate).await & releasing_at_once(estate, &provider).await;
    if runs("unrelated") {
        met &= unrelated(estate).await;
    }
    if runs("5000") {
        met &= at_size(estate, 5000, 5.0 * mib).await.0;
    }
    met
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    u8::from(!tokio::task::LocalSet::new().run_until(measure()).await).into()
}
