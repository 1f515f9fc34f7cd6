//! `haldane controller`

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use url::Url;

use super::{Connection, Error, Exit, connection};
use crate::plan::{Reach, parse_address};
use crate::runner::Runner;
use crate::telemetry::{self, Telemetry};

#[derive(clap::Args)]
pub struct Args {
    /// The Prometheus for metrics that name no address
    #[arg(long, value_name = "URL", value_parser = parse_address)]
    prometheus_url: Option<Url>,
    /// Another scheme, host and port that a template may name; repeatable
    #[arg(long, value_name = "URL", value_parser = parse_address)]
    allow_address: Vec<Url>,
    /// Serve /metrics, /healthz and /readyz here, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Serve only this namespace; repeatable. Without it or -n, all are served
    #[arg(long, value_name = "NAMESPACE", value_parser = connection::name)]
    watch_namespace: Vec<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    telemetry::init_logs();
    let client = connection.client().await?;
    connection::call(client.apiserver_version()).await?;
    let runner = Runner::new(Reach::Listed { default: args.prometheus_url, allowed: args.allow_address })
        .map_err(Error::could_not_run)?;
    let telemetry = Arc::new(Telemetry::new());
    if let Some(address) = args.listen {
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.map_err(|error| Error::could_not_run(format!("--listen {address}: {error}")))?;
        tokio::spawn(telemetry::serve(listener, telemetry.clone()));
    }
    let mut namespaces = args.watch_namespace;
    namespaces.extend(connection.namespace.clone());
    namespaces.sort();
    namespaces.dedup();

    // The status is stored before every act, so there is nothing to finish on the way out.
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::could_not_run)?;
    tokio::select! {
        ended = crate::controller::run(client, runner, telemetry, &namespaces) => ended.map_err(Error::could_not_run)?,
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    Ok(Exit::Passed)
}
