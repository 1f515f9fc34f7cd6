//! `haldane controller`

use std::net::SocketAddr;
use std::sync::Arc;

use url::Url;

use super::providers::Providers;
use super::{Connection, Error, Exit, connection};
use crate::controller::ClusterSecrets;
use crate::plan::{Reach, parse_address};
use crate::runner::{Access, Runner};
use crate::telemetry::{self, Telemetry};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    providers: Providers,
    /// Another scheme, host and port that a template may name; repeatable
    #[arg(long, value_name = "URL", value_parser = parse_address)]
    allow_address: Vec<Url>,
    /// Serve /metrics, /healthz and /readyz here, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR", value_parser = super::address)]
    listen: Option<SocketAddr>,
    /// Serve only this namespace; repeatable. Without it or -n, all are served
    #[arg(long, value_name = "NAMESPACE", value_parser = connection::name)]
    watch_namespace: Vec<String>,
    /// Where the Secrets of cluster templates are [default: the controller's own namespace]
    #[arg(long, value_name = "NAMESPACE", value_parser = connection::name)]
    credentials_namespace: Option<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    telemetry::init_logs();
    let client = connection.client().await?;
    connection::call(client.apiserver_version()).await?;
    let telemetry = Arc::new(Telemetry::new());
    let own_namespace = args.credentials_namespace.unwrap_or(client.default_namespace().into());
    let access =
        args.providers.access(Box::new(ClusterSecrets::new(client.clone(), telemetry.clone(), own_namespace)))?;
    let access = Access { is_shared: std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(), ..access };
    let runner =
        Runner::new(Reach::Listed { default: args.providers.prometheus_url, allowed: args.allow_address }, access);
    if let Some(address) = args.listen {
        tokio::spawn(telemetry::serve(super::listen(address).await?, telemetry.clone()));
    }
    let mut namespaces = args.watch_namespace;
    namespaces.extend(connection.namespace.clone());
    namespaces.sort();
    namespaces.dedup();

    // The status is stored before every act, so there is nothing to finish on the way out.
    super::until_stopped(crate::controller::run(client, runner, telemetry, &namespaces)).await
}
