//! Which credentials go to which server. Addresses are checked again here, since a plan in a status
//! may be older than the controller's flags.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures::future::BoxFuture;
use url::Url;

use super::Runner;
use crate::analysis::Request;
use crate::api::{Scalar, SecretRef};
use crate::plan::{datadog_site, parse_address};
use crate::providers::{Credentials, Session};

const DEFAULT_SITE: &str = "datadoghq.com";

pub trait Secrets: Send + Sync {
    /// With no `namespace`, it is a cluster template's. None if Secrets cannot be had here at all.
    fn get<'a>(
        &'a self,
        namespace: Option<&'a str>,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Credentials>, String>>;
}

/// Outside a cluster: a folder with a folder for each Secret.
pub struct FolderSecrets(pub Option<PathBuf>);

impl Secrets for FolderSecrets {
    fn get<'a>(&'a self, _: Option<&'a str>, name: &'a str) -> BoxFuture<'a, Result<Option<Credentials>, String>> {
        Box::pin(async move { self.0.as_ref().map(|folder| Credentials::from_folder(&folder.join(name))).transpose() })
    }
}

/// What the operator has given, beside the templates.
pub struct Access {
    pub secrets: Box<dyn Secrets>,
    /// The default Prometheus's, read at each use so that they can rotate.
    pub default_credentials: Option<PathBuf>,
    pub default_headers: Vec<(String, String)>,
    /// `DD_SITE`, and `DD_API_KEY` and `DD_APP_KEY`.
    pub datadog_site: Option<String>,
    pub datadog_keys: Option<Credentials>,
    /// Those keys are a shared controller's, and not every namespace's to use.
    pub is_shared: bool,
}

fn pairs(headers: &BTreeMap<String, Scalar>) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().map(|(name, value)| (name.as_str(), value.0.as_str()))
}

impl Runner {
    async fn secret(&self, request: &Request, reference: &Option<SecretRef>) -> Result<Option<Credentials>, String> {
        let Some(SecretRef { name }) = reference else { return Ok(None) };
        let namespace = (!request.gate.cluster_scoped).then_some(request.subject.namespace.as_str());
        let credentials = self.access.secrets.get(namespace, name).await?;
        if let Some(url) = credentials.as_ref().and_then(|credentials| credentials.text("token-url")) {
            self.reach.permit(&url).map_err(|cure| format!("token-url in the Secret {name}: {cure}"))?;
        }
        Ok(credentials)
    }

    /// Those of a Prometheus or a web metric. The operator's stand in for a Secret that cannot be had here.
    async fn http_credentials(&self, request: &Request, is_default: bool) -> Result<Credentials, String> {
        let reference = request.gate.source().map_or(&None, |source| source.common().secret_ref);
        match (self.secret(request, reference).await?, reference) {
            (Some(found), Some(SecretRef { name })) => {
                found.check_for_http().map(|()| found).map_err(|cure| format!("secretRef: {name}: {cure}"))
            }
            _ if is_default => Ok(self
                .access
                .default_credentials
                .as_deref()
                .map(Credentials::from_folder)
                .transpose()?
                .unwrap_or_default()),
            (_, Some(SecretRef { name })) => {
                Err(format!("secretRef: give --secrets DIR, with a file for each key in DIR/{name}"))
            }
            (_, None) => Ok(Credentials::default()),
        }
    }

    /// Whether the request's credentials can be had. It asks no provider.
    pub(super) async fn check_credentials(&self, request: &Request) -> Result<(), String> {
        if request.gate.datadog.is_some() {
            return self.datadog_session(request).await.map(drop);
        }
        let place = request
            .gate
            .prometheus
            .as_ref()
            .map(|source| self.reach.prometheus(source.address.as_deref()))
            .transpose()?;
        self.http_credentials(request, place.is_some_and(|(_, is_default)| is_default)).await.map(drop)
    }

    pub(super) async fn prometheus_session(&self, request: &Request) -> Result<Session<'_>, String> {
        let source = request.gate.prometheus.as_ref().ok_or("the metric is not Prometheus's")?;
        let (url, is_default) = self.reach.prometheus(source.address.as_deref())?;
        let mut headers: Vec<_> = pairs(&source.headers).collect();
        if is_default {
            // The operator's headers win, or a template could read another tenant.
            headers.extend(self.access.default_headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        }
        self.http.session(url, &headers, self.http_credentials(request, is_default).await?).await
    }

    pub(super) async fn web_session(&self, request: &Request, url: &str) -> Result<Session<'_>, String> {
        let headers: Vec<_> = request.gate.web.iter().flat_map(|source| pairs(&source.headers)).collect();
        self.http.session(self.reach.permit(url)?, &headers, self.http_credentials(request, false).await?).await
    }

    pub(super) async fn datadog_session(&self, request: &Request) -> Result<(Session<'_>, Credentials), String> {
        let source = request.gate.datadog.as_ref().ok_or("the metric is not Datadog's")?;
        let own_site = || -> Result<Url, String> {
            let site = self.access.datadog_site.as_deref().unwrap_or(DEFAULT_SITE);
            parse_address(site)
                .ok()
                .filter(|_| datadog_site(site).is_none())
                .map_or_else(|| self.reach.datadog(site), Ok)
                .map_err(|cure| format!("DD_SITE: {cure}"))
        };
        let url = source.site.as_deref().map_or_else(own_site, |site| self.reach.datadog(site))?;
        let keys = match self.secret(request, &source.secret_ref).await? {
            Some(keys) => keys,
            None if self.access.is_shared && !request.gate.cluster_scoped => {
                return Err("secretRef: in a cluster, only a cluster template may use DD_API_KEY: name a Secret".into());
            }
            None if datadog_site(url.as_str()).is_none() && own_site().as_ref() != Ok(&url) => {
                return Err("site: DD_API_KEY goes only to Datadog's own hosts and to DD_SITE: give a secretRef".into());
            }
            None => self
                .access
                .datadog_keys
                .clone()
                .ok_or("there are no Datadog keys: give a secretRef, or set DD_API_KEY and DD_APP_KEY")?,
        };
        Ok((self.http.session(url, &[], keys.clone()).await?, keys))
    }
}
