//! Finds the cluster as kubectl does, and words its errors.

use std::path::PathBuf;
use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config};

use super::Error;
use crate::base::names;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The namespace, in place of the context's
    #[arg(short, long, global = true, value_parser = name)]
    pub namespace: Option<String>,
    /// The kubeconfig context, in place of the current one
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file, in place of $KUBECONFIG
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

/// Names go into URLs and queries, so only what Kubernetes allows gets that far.
pub fn name(text: &str) -> Result<String, String> {
    if names::is_name(text) {
        Ok(text.into())
    } else {
        Err("a name has only lower-case letters, digits, dashes and dots".into())
    }
}

impl Connection {
    /// It tries again when the API server is busy or throttles it, as kubectl does.
    pub async fn client(&self) -> Result<Client, Error> {
        self.connect(true).await
    }

    /// For the controller, where a hidden retry would send a write long after the step that decided on it.
    pub async fn client_without_retries(&self) -> Result<Client, Error> {
        self.connect(false).await
    }

    async fn connect(&self, retries: bool) -> Result<Client, Error> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => match Kubeconfig::read_from(path) {
                Ok(file) => Config::from_custom_kubeconfig(file, &options).await.map_err(|error| causes(&error)),
                Err(error) => Err(causes(&error)),
            },
            (None, Some(_)) => Config::from_kubeconfig(&options).await.map_err(|error| causes(&error)),
            (None, None) => Config::infer().await.map_err(|error| error.to_string()),
        };
        let mut config = config.map_err(|why| {
            Error::could_not_run(format!("cannot find a cluster: {why}. Set KUBECONFIG, or use --context"))
        })?;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.default_retry = retries;
        config.headers.push((
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("haldane/", env!("CARGO_PKG_VERSION"))),
        ));
        Client::try_from(config).map_err(|error| Error::could_not_run(causes(&error)))
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut words = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !words.contains(&cause) {
            words += &format!(": {cause}");
        }
    }
    words
}

/// Makes one call, within a time limit.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(TIMEOUT, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status)))
            if status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty()) =>
        {
            Err(Error::could_not_run(
                "haldane is not installed here: install its chart, or run `haldane crds | kubectl apply --server-side -f -`",
            ))
        }
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => {
            Err(Error::input(format!("{}: check the name and -n", status.message)))
        }
        Ok(Err(kube::Error::Api(status))) => Err(Error::could_not_run(status.message)),
        Ok(Err(error)) => Err(Error::could_not_run(format!("cannot reach the cluster: {}", causes(&error)))),
        Err(_) => Err(Error::could_not_run("the cluster did not answer in time")),
    }
}

/// Each state of one object, and `None` when it is gone. It rides out an API server's restart.
pub fn follow<K>(api: Api<K>, name: &str) -> impl Stream<Item = Option<K>> + Unpin + use<K>
where
    K: kube::Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let states = watcher::watch_object(api, name).default_backoff();
    Box::pin(states.filter_map(async |state| {
        state.inspect_err(|error| super::screen::complain("warning", &error.to_string())).ok()
    }))
}
