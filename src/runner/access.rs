//! Which credentials go to which server. Addresses are checked again here, since a plan in a status
//! may be older than the controller's flags.

use std::path::PathBuf;

use futures::future::BoxFuture;
use url::Url;

use super::Runner;
use super::reveal::Revealed;
use crate::analysis::{Call, Request, render};
use crate::api::{Connection, SecretRef, Source};
use crate::base::Span;
use crate::plan::{aws_host, datadog_site, is_reserved_header, parse_address};
use crate::providers::prometheus::{self, Prometheus};
use crate::providers::{Credentials, Session, Transport, aws};

const DEFAULT_SITE: &str = "datadoghq.com";
/// Where Argo Rollouts looks for Datadog's keys.
const DEFAULT_DATADOG_SECRET: &str = "datadog";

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
    /// The AWS region that its queries are signed for, where its address does not say.
    pub default_sigv4_region: Option<String>,
    /// `DD_SITE`, and `DD_API_KEY` and `DD_APP_KEY`.
    pub datadog_site: Option<String>,
    pub datadog_keys: Option<Credentials>,
    /// Those keys are a shared controller's, and not every namespace's to use.
    pub is_shared: bool,
}

fn connection(request: &Request) -> Result<Connection<'_>, String> {
    request.gate.source().and_then(Source::connection).ok_or("the metric names no server".into())
}

impl Runner {
    pub(super) async fn secret(&self, request: &Request, name: &str) -> Result<Option<Credentials>, String> {
        let namespace = (!request.gate.cluster_scoped).then_some(request.subject.namespace.as_str());
        let found = self.access.secrets.get(namespace, name).await?;
        if let Some(header) = found.iter().flat_map(Credentials::headers).find(|header| is_reserved_header(header)) {
            return Err(format!("the Secret {name}: header.{header} cannot be set: remove that key"));
        }
        Ok(found)
    }

    pub async fn labelled_secret(&self, namespace: &str, name: &str) -> Result<Credentials, String> {
        Ok(self.access.secrets.get(Some(namespace), name).await?.unwrap_or_default())
    }

    /// A Prometheus or a web metric's own. None if it names none, or only Secrets that cannot be had here.
    async fn own_credentials(&self, request: &Request, secrets: &Revealed) -> Result<Option<Credentials>, String> {
        let (reference, written) = (
            request.gate.source().map_or(&None, |source| source.common().secret_ref),
            connection(request)?.credentials,
        );
        let (found, place) = match reference {
            Some(SecretRef { name }) => (self.secret(request, name).await?, format!("secretRef: {name}")),
            None => {
                let keys = secrets.fill_all(written).ok().filter(|keys| !keys.is_empty());
                (
                    keys.map(|keys| keys.into_iter().map(|(key, value)| (key, value.into())).collect()),
                    "credentials".into(),
                )
            }
        };
        let Some(found) = found else { return Ok(None) };
        found.check_for_http().map_err(|cure| format!("{place}: {cure}"))?;
        found
            .text("token-url")
            .map(|url| self.reach.permit(&url))
            .transpose()
            .map_err(|cure| format!("{place}: token-url: {cure}"))?;
        Ok(Some(found))
    }

    /// The operator's credentials stand in for a Secret that cannot be had here.
    async fn http_credentials(
        &self,
        request: &Request,
        secrets: &Revealed,
        is_default: bool,
    ) -> Result<Credentials, String> {
        let reference = request.gate.source().map_or(&None, |source| source.common().secret_ref);
        match (self.own_credentials(request, secrets).await?, reference) {
            (Some(own), _) if is_default => {
                let operators = self.access.default_headers.iter().map(|(name, _)| name.as_str());
                Ok(own.without_headers(&Vec::from_iter(operators)))
            }
            (Some(own), _) => Ok(own),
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
            (_, None) => secrets.fill_all(connection(request)?.credentials).map(|_| Credentials::default()),
        }
    }

    /// Whether the request's credentials can be had. It asks no provider.
    pub(super) async fn check_credentials(&self, request: &Request) -> Result<(), String> {
        let is_default = match request.gate.source() {
            Some(Source::Datadog(_)) => return self.datadog_session(request).await.map(drop),
            Some(Source::CloudWatch(_)) => return self.cloudwatch_session(request).await.map(drop),
            Some(Source::Prometheus(source)) => self.reach.prometheus(source.address.as_deref())?.1,
            Some(Source::Web(_)) | None => false,
        };
        let secrets = self.reveal(request).await?;
        secrets.fill_all(connection(request)?.headers)?;
        request
            .canary_queries()
            .ok()
            .and_then(|queries| queries.call)
            .map(|call| secrets.fill_call(&call))
            .transpose()?;
        self.http_credentials(request, &secrets, is_default).await.map(drop)
    }

    async fn session(
        &self,
        request: &Request,
        secrets: Revealed,
        url: Url,
        is_default: bool,
    ) -> Result<Session<'_>, String> {
        let Connection { headers, insecure, timeout, .. } = connection(request)?;
        let mut headers = secrets.fill_all(headers)?;
        let authorization = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let tokens: Vec<String> =
            authorization.filter_map(|(_, value)| Some(value.rsplit(' ').next()?.into())).collect();
        // The operator's headers win, or a template could read another tenant.
        headers.extend(self.access.default_headers.iter().filter(|_| is_default).cloned());
        let is_operators = is_default
            && (self.access.default_credentials.is_some()
                || !self.access.default_headers.is_empty()
                || !url.username().is_empty());
        let transport = Transport {
            timeout: timeout
                .as_ref()
                .and_then(|timeout| timeout.0.parse::<Span>().ok())
                .map_or(Transport::USUAL.timeout, Into::into),
            // No template may expose the operator's credentials to a server that is not checked.
            checks_certificate: *insecure != Some(true) || is_operators,
        };
        let headers: Vec<(&str, &str)> = headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let credentials = self.http_credentials(request, &secrets, is_default).await?;
        let session = self.http.session(&request.subject.namespace, url, &headers, credentials, transport).await?;
        session.hide(secrets.into_values().chain(tokens));
        Ok(session)
    }

    pub(super) async fn prometheus(&self, request: &Request) -> Result<Prometheus<'_>, String> {
        let source = request.gate.prometheus.as_ref().ok_or("the metric is not Prometheus's")?;
        let (url, is_default) = self.reach.prometheus(source.address.as_deref())?;
        let session = self.session(request, self.reveal(request).await?, url, is_default).await?;
        let operators = self.access.default_sigv4_region.as_deref().filter(|_| is_default);
        let written = source.sigv4.as_ref().map(|sigv4| sigv4.region.as_str());
        let keys = Some(session.credentials()).filter(|keys| keys.bytes("AWS_ACCESS_KEY_ID").is_some());
        let signer = match operators.or(written).or(prometheus::amazon_region(&session.url)) {
            Some(region) => Some(self.aws.signer(aws::PROMETHEUS, region, keys)?),
            None => None,
        };
        Ok(Prometheus { session, signer, strict_servers: &self.strict_servers })
    }

    /// Also gives the body to send.
    pub(super) async fn web_session(
        &self,
        request: &Request,
        call: &Call,
    ) -> Result<(Session<'_>, Option<String>), String> {
        let secrets = self.reveal(request).await?;
        let (Call { url, body }, is_secret) =
            (secrets.fill_call(call)?, render::split_origin(&call.url).0.contains("{{"));
        let url = self.reach.permit(&url).map_err(|cure| match is_secret {
            true => {
                "url: its Secret does not hold an HTTP URL that --allow-address lists: correct one of the two".into()
            }
            false => cure,
        })?;
        let origin = is_secret.then(|| url.origin().ascii_serialization());
        let session = self.session(request, secrets, url, false).await?;
        session.hide(origin);
        Ok((session, body))
    }

    /// The Secret that the metric names. Without one, the environment's keys come before the default Secret.
    async fn datadog_secret(
        &self,
        request: &Request,
        reference: &Option<SecretRef>,
        may_use_own: bool,
    ) -> Result<Option<Credentials>, String> {
        match reference {
            Some(SecretRef { name }) => self.secret(request, name).await,
            None if may_use_own && self.access.datadog_keys.is_some() => Ok(None),
            None => Ok(self.secret(request, DEFAULT_DATADOG_SECRET).await.ok().flatten()),
        }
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
        let may_use_own = !self.access.is_shared || request.gate.cluster_scoped;
        let secret = self.datadog_secret(request, &source.secret_ref, may_use_own).await?;
        let site = source.site.clone().or(secret.as_ref().and_then(|secret| secret.text("address")));
        let url = site.map_or_else(own_site, |site| self.reach.datadog(&site))?;
        let keys = match secret {
            Some(keys) => keys,
            None if !may_use_own => {
                return Err("secretRef: in a cluster, only a cluster template may use DD_API_KEY: name a Secret, or label one named datadog".into());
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
        Ok((self.http.session(&request.subject.namespace, url, &[], keys.clone(), Transport::USUAL).await?, keys))
    }

    /// Also gives the region, and the metric's own keys.
    pub(super) async fn cloudwatch_session(
        &self,
        request: &Request,
    ) -> Result<(Session<'_>, String, Option<Credentials>), String> {
        let source = request.gate.cloudwatch.as_ref().ok_or("the metric is not CloudWatch's")?;
        let (own_region, endpoint) = aws::settings().await?;
        let region = source.region.clone().or(own_region).ok_or("region: there is none: set it, or AWS_REGION")?;
        let url = parse_address(&endpoint.unwrap_or(format!("https://{}", aws_host(&region)?)));
        let keys = match &source.secret_ref {
            Some(SecretRef { name }) => self.secret(request, name).await?,
            None => None,
        };
        keys.as_ref().map(aws::keys).transpose()?;
        let url = url.map_err(|cure| format!("AWS_ENDPOINT_URL: {cure}"))?;
        let session =
            self.http.session(&request.subject.namespace, url, &[], Credentials::default(), Transport::USUAL).await?;
        session.hide(keys.iter().flat_map(Credentials::secret_texts));
        Ok((session, region, keys))
    }
}
