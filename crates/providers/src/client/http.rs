//! What every call to a provider has: its credentials, a time limit, a size limit and a place in a queue.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Body, Certificate, Client, ClientBuilder, Identity, RequestBuilder, Response, StatusCode};
use url::Url;

use super::oauth::{self, NoToken, Tokens};
use super::slots::Slots;
use super::{Credentials, ProviderError, aws};

/// The usual time limit of a call, and of the wait for a place in a server's queue.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1024 * 1024;
const MAX_QUOTE_CHARS: usize = 300;
const MAX_CLIENTS: usize = 64;
const TLS_KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// Why a call to a server failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("ca.crt holds no certificate: give it in PEM")]
    BadAuthority,
    #[error("tls.crt and tls.key are not a certificate and its key: give both, in PEM")]
    BadIdentity,
    #[error("cannot make an HTTP client: {}", cause(.0))]
    NoClient(reqwest::Error),
    #[error("the header {0} is not valid: keep its name to one word and its value to one line")]
    BadHeader(String),
    #[error("the token cannot go in a header: keep it to one line")]
    BadToken,
    #[error("the reply is over 1 MiB: make the query give one number, as with sum()")]
    TooLarge,
    /// A status that is no answer, and the server's words for it.
    #[error("{}{}", refusal(*.0), .1.as_ref().map(|words| format!(" ({words})")).unwrap_or_default())]
    Refused(StatusCode, Option<String>),
    #[error("{}", cause(.0))]
    Transport(#[from] reqwest::Error),
    /// An error that may hold a server's words, after [`Session::quote`].
    #[error("{0}")]
    Redacted(String),
}

/// The HTTP clients, queues and OAuth2 tokens that all calls share.
#[derive(Default)]
pub struct Http {
    clients: Mutex<BTreeMap<ClientKey, Client>>,
    slots: Slots,
    tokens: Tokens,
}

/// It starts with the digest of the certificates, and ends with whether it is for HTTPS.
type ClientKey = ([u8; 32], Roots, Transport, bool);

/// Whom to trust when the credentials have a CA.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Roots {
    Private,
    /// The system's too, since a private server's tokens often come from a public issuer.
    Both,
}

/// The time limit and the certificate check of a session's calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transport {
    pub timeout: Duration,
    pub checks_certificate: bool,
}

impl Transport {
    /// The usual time limit, with the certificate checked.
    pub const USUAL: Self = Self { timeout: TIMEOUT, checks_certificate: true };
}

/// How to call one server.
pub struct Session<'a> {
    pub client: Client,
    pub url: Url,
    pub headers: HeaderMap,
    pub timeout: Duration,
    http: &'a Http,
    /// Whose queries they are.
    namespace: String,
    pub credentials: Credentials,
    secrets: Mutex<Vec<String>>,
}

/// A server's whole reply.
pub type Answer = http::Response<Vec<u8>>;

impl Http {
    /// Opens a session with one server. Later `headers` win over earlier ones, and the credentials' win over all.
    pub async fn session(
        &self,
        namespace: &str,
        url: Url,
        headers: &[(String, String)],
        credentials: Credentials,
        transport: Transport,
    ) -> Result<Session<'_>, Error> {
        let client = self.client(&url, &credentials, Roots::Private, transport)?;
        let secrets = Mutex::new(credentials.secret_texts().chain(url.password().map(String::from)).collect());
        let mut session = Session {
            client,
            url,
            headers: HeaderMap::new(),
            timeout: transport.timeout,
            http: self,
            namespace: namespace.into(),
            credentials: credentials.clone(),
            secrets,
        };
        for (name, value) in headers.iter().cloned().chain(credentials.headers()) {
            session.set_header(&name, &value)?;
        }
        let token = match credentials.text("token-url") {
            Some(issuer) => {
                let issuer =
                    Url::parse(&issuer).map_err(|_| Error::Redacted(NoToken(oauth::Error::BadUrl).to_string()))?;
                let client = self.client(&issuer, &credentials, Roots::Both, Transport::USUAL)?;
                Some(self.tokens.get(&client, &credentials).await.map_err(|error| session.redact(NoToken(error)))?)
            }
            None => credentials.text("token"),
        };
        let unsent = session.client.get("http://unsent.invalid");
        let request = match (token, credentials.text("username")) {
            (Some(token), _) => unsent.bearer_auth(token),
            (None, Some(user)) => unsent.basic_auth(user, credentials.text("password")),
            (None, None) => return Ok(session),
        };
        let request = request.build().map_err(|_| Error::BadToken)?;
        let sent = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        session.hide(sent.map(|(_, secret)| secret.to_owned()));
        session.headers.extend(request.headers().clone());
        Ok(session)
    }

    fn client(
        &self,
        url: &Url,
        credentials: &Credentials,
        trusted: Roots,
        transport: Transport,
    ) -> Result<Client, Error> {
        let key = (credentials.digest(&TLS_KEYS), trusted, transport, url.scheme() == "https");
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let read_roots = |authority| {
            let roots = Certificate::from_pem_bundle(authority).ok().filter(|roots| !roots.is_empty());
            roots.ok_or(Error::BadAuthority)
        };
        let roots = credentials.bytes("ca.crt").map(read_roots).transpose()?;
        let pair = [credentials.bytes("tls.crt"), credentials.bytes("tls.key")].into_iter().flatten().map(Vec::from);
        let identity =
            pair.reduce(|crt, key| [crt, key].join(&b'\n')).map(|pair| Identity::from_pem(&pair)).transpose();
        let identity = identity.map_err(|_| Error::BadIdentity)?;
        let client = build_client(url.scheme(), |builder| {
            let builder = match (roots.clone(), trusted) {
                (Some(roots), Roots::Both) => builder.tls_certs_merge(roots),
                (Some(roots), Roots::Private) => builder.tls_certs_only(roots),
                (None, _) => builder,
            };
            let builder = if let Some(identity) = identity.clone() { builder.identity(identity) } else { builder };
            builder.timeout(transport.timeout).tls_danger_accept_invalid_certs(!transport.checks_certificate)
        })?;
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }
}

/// A client for URLs of this scheme. It follows no redirect, which could lead to a host that was not allowed.
pub fn build_client(scheme: &str, configure: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<Client, Error> {
    let builder = || {
        let agent = concat!("haldane/", env!("CARGO_PKG_VERSION"));
        configure(Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent(agent))
    };
    // An image may have no CA bundle. Plain HTTP needs one only for a proxy that speaks TLS.
    let client = builder().build().or_else(|error| match scheme {
        "http" => builder().tls_certs_only([]).build(),
        _ => Err(error),
    });
    client.map_err(Error::NoClient)
}

impl Session<'_> {
    /// Sets a header for all later requests, and marks its value as sensitive.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let invalid = || Error::BadHeader(name.into());
        let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
        Ok(())
    }

    /// Keeps these secrets out of all that the session quotes.
    pub fn hide(&self, secrets: impl IntoIterator<Item = String>) {
        self.secrets.lock().extend(secrets);
    }

    /// Adds the session's headers and any signature, waits until the server has a place for the request, and reads the reply.
    pub async fn send(&self, request: RequestBuilder, signer: Option<&aws::Signer>) -> Result<Answer, ProviderError> {
        let mut request = request.headers(self.headers.clone()).build().map_err(|error| self.redact(cause(&error)))?;
        if let Some(signer) = signer {
            Box::pin(aws::sign(signer, self, &mut request)).await?;
        }
        let server = self.url.origin().ascii_serialization();
        let busy =
            |_| self.redact(format!("{server} is too slow for the queries that wait for it: lengthen the intervals"));
        let _slot =
            tokio::time::timeout(TIMEOUT, self.http.slots.take(&server, &self.namespace)).await.map_err(busy)?;
        let response = self.client.execute(request).await.map_err(|error| match error.is_timeout() {
            true => self.redact(format!("{server}: no answer within {}s", self.timeout.as_secs())),
            false => self.redact(format!("{server}: {}", cause(&error))),
        })?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.http.tokens.forget(&self.credentials);
        }
        Ok(read(response).await?)
    }

    /// A server's words, made short, free of our credentials, and safe to show in a terminal.
    pub fn quote(&self, text: &str) -> String {
        let secrets = self.secrets.lock();
        let secrets = secrets.iter().filter(|secret| !secret.is_empty());
        quote(&secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***")))
    }

    /// Words an error that may hold a server's words, and puts it through [`Self::quote`].
    pub fn redact(&self, error: impl ToString) -> Error {
        Error::Redacted(self.quote(&error.to_string()))
    }
}

/// Sends a request that a library has made, with no session and no queue.
pub async fn exchange(client: Client, request: http::Request<impl Into<Body>>) -> Result<Answer, Error> {
    read(client.execute(request.try_into()?).await?).await
}

async fn read(mut response: Response) -> Result<Answer, Error> {
    if response.content_length().is_some_and(|length| length > MAX_REPLY_BYTES as u64) {
        return Err(Error::TooLarge);
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Error::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    let mut answer = Answer::new(body);
    (*answer.status_mut(), *answer.headers_mut()) = (response.status(), std::mem::take(response.headers_mut()));
    Ok(answer)
}

/// The innermost cause, which says the most and, unlike the outer ones, holds no URL.
pub fn cause(error: &reqwest::Error) -> String {
    let innermost = std::iter::successors(Some(error as &dyn std::error::Error), |&error| error.source()).last();
    innermost.filter(|_| !error.is_timeout()).map_or("no answer in time".into(), ToString::to_string)
}

/// A server's words, made short and safe to show in a terminal.
pub fn quote(text: &str) -> String {
    text.trim().chars().take(MAX_QUOTE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Words a status that is no answer, with what to do about it where the status says.
pub fn refusal(status: StatusCode) -> String {
    let hint = match status.as_u16() {
        300..=399 => ", and redirects are not followed: use the final address",
        401 | 403 => ": check the credentials",
        404 => ": check the address and its path",
        _ => "",
    };
    format!("the server answered {status}{hint}")
}
