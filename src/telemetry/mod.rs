//! A server's logs, and its own metrics and probes over HTTP.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tracing_subscriber::EnvFilter;

pub type CounterBy = Family<[(&'static str, String); 1], Counter>;

pub struct Telemetry {
    registry: Registry,
    /// Every cache has been filled.
    pub ready: AtomicBool,
    pub decisions: CounterBy,
    pub readings: CounterBy,
    pub writes: CounterBy,
    pub runs: CounterBy,
    pub reloads: CounterBy,
}

pub fn init_logs() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,haldane=info"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(console::colors_enabled_stderr())
        .with_writer(std::io::stderr)
        .init();
}

impl Telemetry {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("haldane");
        let mut counter = |name, help| {
            let family = CounterBy::default();
            registry.register(name, help, family.clone());
            family
        };
        let decisions = counter("decisions", "Decisions, by the reason of their event");
        let readings = counter("readings", "Readings of a canary's metrics, by verdict");
        let writes = counter("api_writes", "Writes to the Kubernetes API, by result");
        let runs = counter("sidecar_runs", "The sidecar's runs, by the state that they entered");
        let reloads = counter("sidecar_reloads", "Times that the sidecar read its files, by result");
        Self { registry, ready: AtomicBool::new(false), decisions, readings, writes, runs, reloads }
    }
}

pub async fn serve(listener: tokio::net::TcpListener, telemetry: Arc<Telemetry>) -> std::io::Result<()> {
    axum::serve(listener, routes(telemetry)).await
}

pub fn routes(telemetry: Arc<Telemetry>) -> axum::Router {
    let ready = async |State(telemetry): State<Arc<Telemetry>>| match telemetry.ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "filling the caches\n"),
    };
    let metrics = async |State(telemetry): State<Arc<Telemetry>>| {
        let mut body = String::new();
        let encoded = prometheus_client::encoding::text::encode(&mut body, &telemetry.registry);
        let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        encoded.map(|()| (kind, body)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = axum::Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    routes.with_state(telemetry)
}
