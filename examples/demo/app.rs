//! The service that the demo and the cluster tests release, and the load that they send it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use clap::{Parser, ValueEnum};
use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

/// More arguments, for a chart that can mount a file and set none.
const ARGUMENTS: &str = "/etc/demo/arguments";
const LOAD_SECONDS: u64 = 900;
/// Longer than the preStop hook, so that a pod must finish it while it stops.
const SLOW: Duration = Duration::from_secs(4);
/// What every other request takes in a pod that has been turned slow.
const SLUGGISH: Duration = Duration::from_millis(1200);
/// Load sends one request in this many to `/checkout`, in a version that has it.
const CHECKOUT_EVERY: usize = 25;
const BUCKETS: [f64; 9] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5];

#[derive(Parser)]
enum Cli {
    /// Serve on port 8080
    Serve(Version),
    /// Send requests until SIGTERM or the time is up, then print how many were sent and how many failed
    Load {
        #[arg(value_parser = lab_address)]
        address: SocketAddr,
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1000))]
        rate: u32,
        #[arg(long, default_value_t = LOAD_SECONDS)]
        seconds: u64,
        /// Make one request in this many take four seconds
        #[arg(long)]
        slow_every: Option<usize>,
    },
}

#[derive(clap::Args)]
struct Version {
    /// What it answers
    #[arg(long = "name", env = "VERSION", default_value = "1")]
    name: String,
    #[arg(long, env = "ERROR_PERCENT", default_value_t = 0.0)]
    error_percent: f64,
    #[arg(long, env = "DELAY_MS", default_value_t = 0)]
    delay_ms: u64,
    /// Answer only one request in this many, and hang on the others without counting them
    #[arg(long, env = "ANSWER_EVERY", default_value_t = 1)]
    answer_every: u64,
    /// Exit with the code 3 at this request
    #[arg(long, env = "EXIT_AT")]
    exit_at: Option<u64>,
    /// Take this long over a scrape, after its counts were taken
    #[arg(long, env = "SCRAPE_DELAY_MS", default_value_t = 0)]
    scrape_delay_ms: u64,
    #[arg(long, env = "READY", value_enum, default_value = "always")]
    ready: Ready,
    /// Seconds to go on serving after SIGTERM, while it fails its readiness probe
    #[arg(long, env = "DRAIN_SECONDS", default_value_t = 0)]
    drain_seconds: u64,
    /// Requests a second to send itself over loopback, for its first 15 minutes
    #[arg(long, env = "SELF_LOAD", value_parser = clap::value_parser!(u32).range(1..=1000))]
    self_load: Option<u32>,
    /// Serve /checkout, and send it one in 25 of the requests to itself
    #[arg(long, env = "CHECKOUT", value_enum)]
    checkout: Option<Checkout>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Checkout {
    Works,
    Broken,
}

#[derive(Clone, Copy, ValueEnum)]
enum Ready {
    Always,
    Never,
    Flicker,
}

type Labels = Vec<(&'static str, String)>;

struct App {
    version: Version,
    started: Instant,
    served: AtomicU64,
    received: AtomicU64,
    is_stopping: AtomicBool,
    /// A request for `/hide-metrics` makes every later scrape fail.
    hides_metrics: AtomicBool,
    /// A request for `/turn-unready` makes every later probe fail.
    is_unready: AtomicBool,
    /// A request for `/turn-slow` makes every other later request slow, as a bad node would.
    is_sluggish: AtomicBool,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    registry: Registry,
}

fn lab_address(text: &str) -> Result<SocketAddr, String> {
    let address: SocketAddr = text.parse().map_err(|_| "write IP:PORT")?;
    let is_lab_service = matches!(address.ip(), IpAddr::V4(ip) if ip.octets()[..2] == [10, 96])
        && std::env::var_os("HALDANE_LAB").is_some();
    if address.ip().is_loopback() || is_lab_service {
        Ok(address)
    } else {
        Err("load goes only to loopback, or to a Service from inside the lab cluster".into())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let terminated = async move { terminate.recv().await.unwrap_or_default() };
    let mounted = std::fs::read_to_string(ARGUMENTS).unwrap_or_default();
    match Cli::parse_from(std::env::args().chain(mounted.split_whitespace().map(String::from))) {
        Cli::Serve(version) => serve(version, terminated).await?,
        Cli::Load { address, rate, seconds, slow_every } => {
            load(
                address,
                rate,
                slow_every.zip(Some("slow")),
                tokio::time::timeout(Duration::from_secs(seconds), terminated),
            )
            .await?
        }
    }
    Ok(())
}

async fn serve(version: Version, terminated: impl Future<Output = ()> + Send + 'static) -> std::io::Result<()> {
    let requests = Family::default();
    let durations = Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(BUCKETS));
    let mut registry = Registry::default();
    registry.register("http_requests", "Requests served", requests.clone());
    registry.register("http_request_duration_seconds", "Time to serve a request", durations.clone());
    let app = Arc::new(App {
        version,
        started: Instant::now(),
        served: AtomicU64::new(0),
        received: AtomicU64::new(0),
        is_stopping: false.into(),
        hides_metrics: false.into(),
        is_unready: false.into(),
        is_sluggish: false.into(),
        requests,
        durations,
        registry,
    });
    let listener = tokio::net::TcpListener::bind("0.0.0.0:8080").await?;
    if let Some(rate) = app.version.self_load {
        tokio::spawn(load(
            ([127, 0, 0, 1], 8080).into(),
            rate,
            app.version.checkout.map(|_| (CHECKOUT_EVERY, "checkout")),
            tokio::time::sleep(Duration::from_secs(LOAD_SECONDS)),
        ));
    }
    let routes = axum::Router::new().fallback(answer).with_state(app.clone());
    let drained = async move {
        terminated.await;
        app.is_stopping.store(true, Relaxed);
        tokio::time::sleep(Duration::from_secs(app.version.drain_seconds)).await;
    };
    axum::serve(listener, routes).with_graceful_shutdown(drained).await
}

/// Probes and scrapes are counted too, as in most real services.
async fn answer(State(app): State<Arc<App>>, request: Request) -> (StatusCode, String) {
    let (began, mut body) = (Instant::now(), String::new());
    let (path, works) = match request.uri().path() {
        "/metrics" => {
            let is_written = prometheus_client::encoding::text::encode(&mut body, &app.registry).is_ok();
            tokio::time::sleep(Duration::from_millis(app.version.scrape_delay_ms)).await;
            ("/metrics", is_written && !app.hides_metrics.load(Relaxed))
        }
        "/hide-metrics" => ("/metrics", !app.hides_metrics.swap(true, Relaxed)),
        "/turn-unready" => ("/healthz", !app.is_unready.swap(true, Relaxed)),
        "/turn-slow" => ("/healthz", !app.is_sluggish.swap(true, Relaxed)),
        "/checkout" if let Some(checkout) = app.version.checkout => ("/checkout", checkout == Checkout::Works),
        "/healthz" if app.is_unready.load(Relaxed) => ("/healthz", false),
        "/healthz" => match app.version.ready {
            Ready::Always => ("/healthz", !app.is_stopping.load(Relaxed)),
            Ready::Never => ("/healthz", false),
            Ready::Flicker => ("/healthz", app.started.elapsed().as_secs() % 9 < 5),
        },
        "/slow" => {
            tokio::time::sleep(SLOW).await;
            ("/slow", true)
        }
        _ => {
            let number = app.received.fetch_add(1, Relaxed) + 1;
            if app.version.exit_at == Some(number) {
                eprintln!("fatal: request {number} was one too many");
                std::process::exit(3);
            }
            if !number.is_multiple_of(app.version.answer_every) {
                std::future::pending::<()>().await;
            }
            if number.is_multiple_of(2) && app.is_sluggish.load(Relaxed) {
                tokio::time::sleep(SLUGGISH).await;
            }
            body = format!("{}\n", app.version.name);
            tokio::time::sleep(Duration::from_millis(app.version.delay_ms)).await;
            // Spread evenly, so that every window sees the same share.
            let per_million = (app.version.error_percent * 1e4).round().min(1e6) as u64;
            ("/", app.served.fetch_add(per_million, Relaxed) % 1_000_000 + per_million < 1_000_000)
        }
    };
    let status = if works { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    app.requests.get_or_create(&vec![("path", path.into()), ("code", status.as_str().into())]).inc();
    app.durations.get_or_create(&vec![("path", path.into())]).observe(began.elapsed().as_secs_f64());
    (status, body)
}

/// With `rare`, one request in so many goes to that path.
async fn load(address: SocketAddr, rate: u32, rare: Option<(usize, &str)>, stop: impl Future) -> reqwest::Result<()> {
    // A new connection for each request: one that is kept alive never reaches a new pod.
    let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(Duration::from_secs(10));
    // Its image has no CA bundle, and it speaks plain HTTP.
    let client = client.tls_certs_only([]).build()?;
    let (mut ticks, mut requests) = (tokio::time::interval(Duration::from_secs(1) / rate), JoinSet::new());
    let mut stop = std::pin::pin!(stop);
    loop {
        tokio::select! {
            _ = &mut stop => break,
            _ = ticks.tick() => {}
        }
        let path = rare.filter(|(every, _)| requests.len().is_multiple_of(*every)).map_or("", |(_, path)| path);
        let reply = client.get(format!("http://{address}/{path}")).header("host", "localhost").send();
        requests.spawn(async {
            let reply = reply.await.and_then(reqwest::Response::error_for_status);
            // A 500 is the service's own, and a bad version is meant to give them.
            let is_lost = |error: &&reqwest::Error| error.status() != Some(StatusCode::INTERNAL_SERVER_ERROR);
            reply.as_ref().err().filter(is_lost).inspect(|error| eprintln!("{} {error:?}", jiff::Timestamp::now()));
            reply.is_ok()
        });
    }
    let results = requests.join_all().await;
    println!("{} {}", results.len(), results.iter().filter(|worked| !**worked).count());
    Ok(())
}
