//! A server's logs, metrics, probes and traces.

pub mod gauges;
mod metrics;
mod traces;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tracing_subscriber::EnvFilter;

pub use metrics::Telemetry;
pub use traces::{TraceSpan, Traces};

/// Starts the log on standard error, at the level that `RUST_LOG` sets.
pub fn start_logs(as_json: bool) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,haldane=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match as_json {
        true => logs.json().flatten_event(true).with_current_span(false).with_span_list(false).init(),
        false => logs.with_ansi(console::colors_enabled_stderr()).init(),
    }
}

/// Serves [`routes`] on `listener`.
pub async fn serve(listener: tokio::net::TcpListener, telemetry: Arc<Telemetry>) -> std::io::Result<()> {
    axum::serve(listener, routes(telemetry)).await
}

/// `/healthz`, `/readyz` and `/metrics`.
pub fn routes(telemetry: Arc<Telemetry>) -> axum::Router {
    let ready = async |State(telemetry): State<Arc<Telemetry>>| match telemetry.ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "filling the caches\n"),
    };
    let metrics = async |State(telemetry): State<Arc<Telemetry>>| {
        let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        telemetry.page().map(|body| (kind, body)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = axum::Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    routes.with_state(telemetry)
}
