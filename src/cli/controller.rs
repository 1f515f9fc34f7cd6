//! `haldane controller`

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use url::Url;

use super::providers::Providers;
use super::{Connection, Error, Exit, Logs, files, values};
use crate::cluster;
use crate::controller::{ClusterSecrets, Controller, Election, connections};
use crate::notify::Notifier;
use crate::runner::{Access, Runner};
use crate::telemetry::{self, Telemetry, Traces};
use haldane_base::Span;
use haldane_core::plan::{Reach, parse_address};

/// The arguments of `haldane controller`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    providers: Providers,
    /// Another scheme, host and port that a template may name; repeatable
    #[arg(long, value_name = "URL", value_parser = parse_address)]
    allow_address: Vec<Url>,
    /// Serve /metrics, /healthz and /readyz here, such as 0.0.0.0:8080
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// Serve only this namespace; repeatable. Without it or -n, all are served
    #[arg(long, value_name = "NAMESPACE", value_parser = values::name)]
    watch_namespace: Vec<String>,
    /// Where the Secrets of cluster templates are [default: the controller's own namespace]
    #[arg(long, value_name = "NAMESPACE", value_parser = values::name)]
    credentials_namespace: Option<String>,
    /// Never watch or copy the Secrets that pods use, so that it needs no right to
    #[arg(long)]
    live_secrets: bool,
    /// Never read the log of a canary container that exits or of a check that fails, which is otherwise kept in the AnalysisRun
    #[arg(long)]
    no_crash_logs: bool,
    /// Never make a Job, so that it needs no right to. A Canary that has a check is then Invalid
    #[arg(long)]
    no_checks: bool,
    /// Work only while holding this Lease, in the controller's own namespace, so that replicas can stand by
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    lease: Option<String>,
    /// How long a leader may be silent before another replica takes over
    #[arg(long, value_name = "DURATION", value_parser = values::lease_duration, default_value = "15s", requires = "lease")]
    lease_duration: Span,
    /// A file of Slack and webhook receivers, which is read again for each notification
    #[arg(long, value_name = "FILE")]
    notifications: Option<PathBuf>,
    #[command(flatten)]
    logs: Logs,
}

/// This replica's name in the Lease. A pod runs one process at a time, so a container that restarts may take its own
/// Lease back.
fn identity() -> String {
    let pod = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty());
    pod.unwrap_or_else(|| format!("haldane-{:016x}", RandomState::new().hash_one(())))
}

fn notifier(path: PathBuf, telemetry: Arc<Telemetry>) -> Result<Notifier, Error> {
    let wrong = |cure: String| Error::input(format!("--notifications {}: {cure}", path.display()));
    if files::is_stream(&path) {
        return Err(wrong("it is read again for each notification: give a plain file".into()));
    }
    let file = path.clone();
    Notifier::new(Box::new(move || files::bytes(&file)), telemetry).map_err(|error| wrong(error.to_string()))
}

/// Runs the controller until SIGTERM or Ctrl-C.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    // First, since a container's first process ignores a signal that it does not catch.
    let stop = super::stop_signal()?;
    args.logs.start();
    let telemetry = Arc::new(Telemetry::for_controller());
    let notifier = args.notifications.map(|path| notifier(path, telemetry.clone())).transpose()?;
    let traces = Traces::from_environment().map_err(Error::input)?;
    let client = connection.connect(connections::client).await?;
    cluster::call(client.apiserver_version()).await?;
    let own_namespace = args.credentials_namespace.unwrap_or(client.default_namespace().into());
    let access =
        args.providers.access(Box::new(ClusterSecrets::new(client.clone(), telemetry.clone(), own_namespace)))?;
    let access = Access { is_shared: std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(), ..access };
    let Providers { prometheus_url, prometheus_lag, .. } = args.providers;
    let reach = Reach::Listed { default: prometheus_url, allowed: args.allow_address, lag: prometheus_lag };
    let runner = Runner::new(reach, access, telemetry.clone());
    if let Some(address) = args.listen {
        tokio::spawn(telemetry::serve(super::listen(address).await?, telemetry.clone()));
    }
    let mut namespaces = args.watch_namespace;
    namespaces.extend(connection.namespace.clone());
    namespaces.sort();
    namespaces.dedup();

    let election = args.lease.map(|name| Election::new(client.clone(), name, identity(), args.lease_duration.into()));
    let (live_secrets, keeps_crash_logs, runs_checks) = (args.live_secrets, !args.no_crash_logs, !args.no_checks);
    let controller = Controller {
        client,
        runner,
        telemetry,
        traces,
        notifier,
        namespaces,
        live_secrets,
        keeps_crash_logs,
        runs_checks,
    };
    controller.run(election, stop).await.map_err(Error::could_not_run)?;
    Ok(Exit::Passed)
}
