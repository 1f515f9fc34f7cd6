//! Which credentials go to which server. Addresses are checked again here, since a plan in a status
//! may be older than the controller's flags.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures::future::BoxFuture;
use url::Url;

use super::{Caller, Credentials, Session, Transport};
use crate::{Call, Connection, ProviderError, SecretRef, Source, is_reserved_header, render, secret_name};
use haldane_base::{Scalar, Span, fault};

/// The result of reading a Secret. Whoever implements [`Secrets`] words the error.
pub type SecretResult<T> = Result<T, String>;

/// Where Secrets are read from.
pub trait Secrets: Send + Sync {
    /// Reads a Secret. With no `namespace`, it is a cluster template's. None if Secrets cannot be had here at all.
    fn get<'a>(&'a self, namespace: Option<&'a str>, name: &'a str)
    -> BoxFuture<'a, SecretResult<Option<Credentials>>>;
}

/// The Secrets outside a cluster: a folder with a folder for each.
pub struct FolderSecrets(pub Option<PathBuf>);

impl Secrets for FolderSecrets {
    fn get<'a>(&'a self, _: Option<&'a str>, name: &'a str) -> BoxFuture<'a, SecretResult<Option<Credentials>>> {
        let read =
            move |folder: &PathBuf| Credentials::from_folder(&folder.join(name)).map_err(|error| error.to_string());
        Box::pin(async move { self.0.as_ref().map(read).transpose() })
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

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the Secret {0}: header.{1} cannot be set: remove that key")]
    ReservedHeader(String, String),
    #[error("the Secret {0} has no key {1}: add it")]
    MissingKey(String, String),
    #[error("it needs a Secret: give --secrets DIR with the file DIR/{0}, or give the argument")]
    NoSecretFile(String),
    #[error("secretRef: give --secrets DIR, with a file for each key in DIR/{0}")]
    NoSecretFolder(String),
    #[error("a secret is not a plain word: put its variable inside double quotes")]
    UnquotedSecret,
}

impl<'a> Caller<'a> {
    /// The Secret with this name, from the namespace of the gate's template. None if Secrets cannot be had here.
    pub async fn secret(self, name: &str) -> Result<Option<Credentials>, ProviderError> {
        let namespace = (!self.request.gate.cluster_scoped).then_some(self.request.subject.namespace.as_str());
        let found = self.access.secrets.get(namespace, name).await?;
        if let Some((header, _)) = found.iter().flat_map(Credentials::headers).find(|(key, _)| is_reserved_header(key))
        {
            return Err(Error::ReservedHeader(name.into(), header).into());
        }
        Ok(found)
    }

    /// A session with a provider whose templates set no headers and no time limit.
    pub async fn session(self, url: Url, credentials: Credentials) -> Result<Session<'a>, ProviderError> {
        Ok(self.shared.http.session(&self.request.subject.namespace, url, &[], credentials, Transport::USUAL).await?)
    }

    /// Reads each `{{ secrets.NAME/KEY }}` that the metric uses. That waits until now, so that no plan or record holds one.
    pub async fn with_secrets(self, connection: Connection<'a>) -> Result<Connector<'a>, ProviderError> {
        let written = connection.headers.values().chain(connection.credentials.values()).map(|value| value.0.as_str());
        let texts = written.chain(self.request.gate.sources().flat_map(Source::templates));
        let variables = Vec::from_iter(texts.filter(|text| text.contains("secrets.")).flat_map(render::variables));
        let mut secrets = BTreeMap::new();
        for variable in variables {
            let Some((name, key)) = secret_name(&variable) else { continue };
            if let Some(secret) = self.secret(name).await? {
                let value = secret.text(key).ok_or_else(|| Error::MissingKey(name.into(), key.into()))?;
                secrets.insert(variable, value);
            }
        }
        Ok(Connector { caller: self, connection, secrets })
    }
}

/// Opens a session with a server whose template sets headers and credentials.
///
/// In its methods, `is_default` says that the server is the operator's default one.
pub struct Connector<'a> {
    caller: Caller<'a>,
    connection: Connection<'a>,
    /// By variable. Those that cannot be had here are left out.
    secrets: BTreeMap<String, String>,
}

impl<'a> Connector<'a> {
    fn fill(&self, renderer: render::Renderer, text: &str) -> Result<String, Error> {
        if let Some(absent) = render::variables(text).iter().find(|name| !self.secrets.contains_key(*name)) {
            return Err(Error::NoSecretFile(absent.trim_start_matches("secrets.").into()));
        }
        // A renderer's own words would quote the value.
        renderer(text, &|name| Ok(self.secrets.get(name).cloned())).map_err(|_| Error::UnquotedSecret)
    }

    fn fill_all(&self, texts: &BTreeMap<String, Scalar>) -> Result<Vec<(String, String)>, Error> {
        texts.iter().map(|(name, text)| Ok((name.clone(), self.fill(render::text, &text.0)?))).collect()
    }

    /// Fills the secrets into a URL and a body.
    pub fn fill_call(&self, Call { url, body }: &Call) -> Result<Call, ProviderError> {
        let (start, rest) = render::split_origin(url);
        let url = self.fill(render::text, start)? + &self.fill(render::url, rest)?;
        Ok(Call { url, body: body.as_deref().map(|body| self.fill(render::query, body)).transpose()? })
    }

    /// The metric's own credentials. None if it names none, or only Secrets that cannot be had here.
    async fn own_credentials(&self) -> Result<Option<Credentials>, ProviderError> {
        let (found, place) = match self.connection.secret_ref {
            Some(SecretRef { name }) => (self.caller.secret(name).await?, format!("secretRef: {name}")),
            None => {
                let keys = self.fill_all(self.connection.credentials).ok().filter(|keys| !keys.is_empty());
                let in_bytes = |(key, value): (String, String)| (key, value.into());
                (keys.map(|keys| keys.into_iter().map(in_bytes).collect()), "credentials".into())
            }
        };
        let Some(found) = found else { return Ok(None) };
        found.check_for_http().map_err(|error| fault(&place, error))?;
        if let Some(url) = found.text("token-url") {
            self.caller.reach.permit(&url).map_err(|error| fault(&place, fault("token-url", error)))?;
        }
        Ok(Some(found))
    }

    /// The operator's credentials stand in for a Secret that cannot be had here.
    async fn credentials(&self, is_default: bool) -> Result<Credentials, ProviderError> {
        let Access { default_headers, default_credentials, .. } = self.caller.access;
        Ok(match (self.own_credentials().await?, self.connection.secret_ref) {
            (Some(own), _) if is_default => own.without_headers(default_headers),
            (Some(own), _) => own,
            _ if is_default => {
                default_credentials.as_deref().map(Credentials::from_folder).transpose()?.unwrap_or_default()
            }
            (_, Some(SecretRef { name })) => return Err(Error::NoSecretFolder(name.clone()).into()),
            (_, None) => self.fill_all(self.connection.credentials).map(|_| Credentials::default())?,
        })
    }

    /// Checks that every secret and credential can be had. It calls no server.
    pub async fn check(self, is_default: bool) -> Result<(), ProviderError> {
        self.fill_all(self.connection.headers)?;
        if let Some(call) = self.caller.request.canary_queries().ok().and_then(|queries| queries.call) {
            self.fill_call(&call)?;
        }
        self.credentials(is_default).await.map(drop)
    }

    /// Opens the session, with the template's headers, credentials and time limit.
    pub async fn session(self, url: Url, is_default: bool) -> Result<Session<'a>, ProviderError> {
        let Caller { request, access, shared, .. } = self.caller;
        let mut headers = self.fill_all(self.connection.headers)?;
        let authorization = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let tokens = Vec::from_iter(authorization.filter_map(|(_, value)| Some(value.rsplit(' ').next()?.into())));
        // The operator's headers win, or a template could read another tenant.
        headers.extend(access.default_headers.iter().filter(|_| is_default).cloned());
        let is_operators = is_default
            && (access.default_credentials.is_some()
                || !access.default_headers.is_empty()
                || !url.username().is_empty());
        let timeout = self.connection.timeout.as_ref().and_then(|timeout| timeout.0.parse::<Span>().ok());
        let transport = Transport {
            timeout: timeout.map_or(Transport::USUAL.timeout, Into::into),
            // No template may expose the operator's credentials to a server that is not checked.
            checks_certificate: *self.connection.insecure != Some(true) || is_operators,
        };
        let credentials = self.credentials(is_default).await?;
        let session = shared.http.session(&request.subject.namespace, url, &headers, credentials, transport).await?;
        session.hide(self.secrets.into_values().chain(tokens));
        Ok(session)
    }
}
