//! The flags and variables that say how to reach the providers.

use std::path::PathBuf;
use std::sync::Arc;

use url::Url;

use super::{Error, values};
use crate::runner::{Access, FolderSecrets, Runner, Secrets};
use haldane_base::Span;
use haldane_core::plan::{Reach, parse_address};
use haldane_providers::Credentials;
use haldane_providers::cloudwatch::aws_host;

/// The flags that say how to reach the default Prometheus.
#[derive(clap::Args)]
pub struct Providers {
    /// The default Prometheus. Outside the controller, it replaces every template's address
    #[arg(long, value_name = "URL", value_parser = parse_address)]
    pub prometheus_url: Option<Url>,
    /// Its credentials: a file for each key of a Secret, such as token or ca.crt
    #[arg(long, value_name = "DIR", requires = "prometheus_url")]
    prometheus_credentials: Option<PathBuf>,
    /// A header to send it, such as X-Scope-OrgID=shop; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::key_value, requires = "prometheus_url")]
    prometheus_header: Vec<(String, String)>,
    /// Sign its queries for Amazon Managed Service for Prometheus in this region. Amazon's own addresses need no flag
    #[arg(long, value_name = "REGION", value_parser = |text: &str| aws_host(text).map(|_| text.to_owned()), requires = "prometheus_url")]
    prometheus_sigv4_region: Option<String>,
    /// How late a sample may arrive, as with remote write. A metric's own lag wins [default: 15s, or a shorter interval]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(Span::ZERO))]
    pub prometheus_lag: Option<Span>,
}

/// How to reach the providers, in the commands that have no cluster to read Secrets from.
#[derive(clap::Args)]
pub struct LocalProviders {
    #[command(flatten)]
    providers: Providers,
    /// Where a secretRef is looked up: DIR/NAME has a file for each key
    #[arg(long, value_name = "DIR")]
    secrets: Option<PathBuf>,
}

impl Providers {
    /// The credentials and headers that queries may use, from the flags, Datadog's variables and `secrets`.
    pub fn access(&self, secrets: Box<dyn Secrets>) -> Result<Access, Error> {
        let usable =
            self.prometheus_credentials.as_deref().map(|folder| Credentials::from_folder(folder)?.check_for_http());
        usable.transpose().map_err(|cure| Error::input(format!("--prometheus-credentials: {cure}")))?;
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let keys = variable("DD_API_KEY").zip(variable("DD_APP_KEY"));
        Ok(Access {
            secrets,
            is_shared: false,
            default_credentials: self.prometheus_credentials.clone(),
            default_headers: self.prometheus_header.clone(),
            default_sigv4_region: self.prometheus_sigv4_region.clone(),
            datadog_site: variable("DD_SITE").or(variable("DD_ADDRESS")),
            datadog_keys: keys.map(|(api, app)| {
                [("api-key".into(), api.into()), ("app-key".into(), app.into())].into_iter().collect()
            }),
        })
    }
}

impl LocalProviders {
    /// A runner that reads Secrets from folders, and may query any address that a template names.
    pub fn runner(&self) -> Result<Runner, Error> {
        let access = self.providers.access(Box::new(FolderSecrets(self.secrets.clone())))?;
        let reach =
            Reach::Trusted { prometheus: self.providers.prometheus_url.clone(), lag: self.providers.prometheus_lag };
        Ok(Runner::new(reach, access, Arc::default()))
    }
}
