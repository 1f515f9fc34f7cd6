//! Finds the cluster as kubectl does.

use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};

use http::{HeaderValue, header};
use kube::{Client, Config};

use super::{Error, values};
use crate::cluster::with_causes;

/// The global flags that choose the cluster and the namespace.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The namespace, in place of the context's
    #[arg(short, long, global = true, value_parser = values::name)]
    pub namespace: Option<String>,
    /// The kubeconfig context, in place of the current one
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file, in place of $KUBECONFIG
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

impl Connection {
    /// The namespace for a command that reads no kubeconfig.
    pub fn namespace_or_default(&self) -> String {
        self.namespace.clone().unwrap_or("default".into())
    }

    /// The name of the kubeconfig's context that is used, if there is a kubeconfig.
    pub fn context_name(&self) -> Option<String> {
        let file = || self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        self.context.clone().or_else(|| file().ok()?.current_context)
    }

    /// A client that tries again when the API server is busy or throttles it, as kubectl does.
    pub async fn client(&self) -> Result<Client, Error> {
        self.connect(Client::try_from).await
    }

    /// The client that `build` makes of the chosen cluster's settings.
    pub async fn connect(&self, build: fn(Config) -> kube::Result<Client>) -> Result<Client, Error> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (self.kubeconfig.as_ref().map(Kubeconfig::read_from), &self.context) {
            (Some(Ok(file)), _) => Config::from_custom_kubeconfig(file, &options).await.map_err(|it| with_causes(&it)),
            (Some(Err(error)), _) => Err(with_causes(&error)),
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(|error| with_causes(&error)),
            (None, None) => Config::infer().await.map_err(|error| error.to_string()),
        };
        let not_found = |why| format!("cannot find a cluster: {why}. Set KUBECONFIG, or use --context");
        let mut config = config.map_err(not_found).map_err(Error::could_not_run)?;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config
            .headers
            .push((header::USER_AGENT, HeaderValue::from_static(concat!("haldane/", env!("CARGO_PKG_VERSION")))));
        build(config).map_err(|error| Error::could_not_run(with_causes(&error)))
    }
}
