//! What every call to a provider has: its credentials, a time limit, a size limit and a place in a queue.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Response, StatusCode};
use url::Url;

use super::Credentials;
use super::oauth::Tokens;
use super::slots::Slots;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const LATE: &str = "no answer in time";
const MAX_REPLY_BYTES: usize = 1024 * 1024;
const MAX_QUOTE_CHARS: usize = 300;
const MAX_CLIENTS: usize = 64;
const TLS_KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transport {
    pub timeout: Duration,
    pub checks_certificate: bool,
}

impl Transport {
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
    credentials: Credentials,
    secrets: Mutex<Vec<String>>,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn into_response(self) -> http::Response<Vec<u8>> {
        let mut response = http::Response::new(self.body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }
}

impl Http {
    /// Later `headers` win over earlier ones, and the credentials' win over all.
    pub async fn session(
        &self,
        namespace: &str,
        url: Url,
        headers: &[(&str, &str)],
        credentials: Credentials,
        transport: Transport,
    ) -> Result<Session<'_>, String> {
        let client = self.client(&url, &credentials, Roots::Private, transport)?;
        let secrets = credentials.secret_texts().chain(url.password().map(String::from)).collect();
        let secrets = Mutex::new(secrets);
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
        for (name, value) in headers {
            session.set_header(name, value)?;
        }
        for (key, name) in credentials.keys().filter_map(|key| Some((key, key.strip_prefix("header.")?))) {
            session.set_header(name, &credentials.text(key).unwrap_or_default())?;
        }
        let token = match credentials.text("token-url") {
            Some(issuer) => {
                let issuer = Url::parse(&issuer).map_err(|_| "cannot get an OAuth2 token: token-url is not a URL")?;
                let client = self.client(&issuer, &credentials, Roots::Both, Transport::USUAL)?;
                Some(self.tokens.get(&client, &credentials).await.map_err(|error| session.quote(&error))?)
            }
            None => credentials.text("token"),
        };
        let request = match (token, credentials.text("username")) {
            (Some(token), _) => session.client.get("http://unsent.invalid").bearer_auth(token),
            (None, Some(user)) => {
                session.client.get("http://unsent.invalid").basic_auth(user, credentials.text("password"))
            }
            (None, None) => return Ok(session),
        };
        let request = request.build().map_err(|_| "the token cannot go in a header: keep it to one line")?;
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
    ) -> Result<Client, String> {
        let key = (credentials.digest(&TLS_KEYS), trusted, transport, url.scheme() == "https");
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let read_roots = |authority| {
            let roots = Certificate::from_pem_bundle(authority).ok().filter(|roots| !roots.is_empty());
            roots.ok_or("ca.crt holds no certificate: give it in PEM")
        };
        let roots = credentials.bytes("ca.crt").map(read_roots).transpose()?;
        let pair = [credentials.bytes("tls.crt"), credentials.bytes("tls.key")].into_iter().flatten().map(Vec::from);
        let identity =
            pair.reduce(|crt, key| [crt, key].join(&b'\n')).map(|pair| Identity::from_pem(&pair)).transpose();
        let identity =
            identity.map_err(|_| "tls.crt and tls.key are not a certificate and its key: give both, in PEM")?;
        let client = build_client(url, |builder| {
            let builder = match (roots.clone(), trusted) {
                (Some(roots), Roots::Both) => builder.tls_certs_merge(roots),
                (Some(roots), Roots::Private) => builder.tls_certs_only(roots),
                (None, _) => builder,
            };
            let builder = identity.iter().cloned().fold(builder, ClientBuilder::identity);
            builder.timeout(transport.timeout).tls_danger_accept_invalid_certs(!transport.checks_certificate)
        })?;
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(key, client.clone());
        Ok(client)
    }
}

/// A client for this URL's scheme. It follows no redirect, which could lead to a host that was not allowed.
pub fn build_client(url: &Url, configure: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<Client, String> {
    let builder = || {
        let agent = concat!("haldane/", env!("CARGO_PKG_VERSION"));
        configure(Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent(agent))
    };
    // An image may have no CA bundle. Plain HTTP needs one only for a proxy that speaks TLS.
    let client = builder().build().or_else(|error| match url.scheme() {
        "http" => builder().tls_certs_only([]).build(),
        _ => Err(error),
    });
    client.map_err(|error| format!("cannot make an HTTP client: {}", cause(&error)))
}

impl Session<'_> {
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let invalid = || format!("the header {name} is not valid: keep its name to one word and its value to one line");
        let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
        Ok(())
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Keeps these out of what is quoted.
    pub fn hide(&self, secrets: impl IntoIterator<Item = String>) {
        self.secrets.lock().extend(secrets);
    }

    /// Starts the request when the server has a place for it, and reads the reply.
    pub async fn send<E: Error + 'static>(
        &self,
        request: impl Future<Output = Result<Response, E>>,
    ) -> Result<Answer, String> {
        let server = self.url.origin().ascii_serialization();
        let busy =
            |_| self.quote(&format!("{server} is too slow for the queries that wait for it: lengthen the intervals"));
        let _slot =
            tokio::time::timeout(TIMEOUT, self.http.slots.take(&server, &self.namespace)).await.map_err(busy)?;
        let failed = |error| self.quote(&format!("{server}: {}", cause(&error).replace(LATE, &self.lateness())));
        let response = request.await.map_err(failed)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.http.tokens.forget(&self.credentials);
        }
        read(response).await
    }

    fn lateness(&self) -> String {
        format!("no answer within {}s", self.timeout.as_secs())
    }

    /// A server's words, made short, free of our credentials, and safe to show in a terminal.
    pub fn quote(&self, text: &str) -> String {
        quote(
            &self
                .secrets
                .lock()
                .iter()
                .filter(|secret| !secret.is_empty())
                .fold(text.to_owned(), |text, secret| text.replace(secret, "***")),
        )
    }
}

pub async fn read(mut response: Response) -> Result<Answer, String> {
    let too_large = || "the reply is over 1 MiB: make the query give one number, as with sum()".to_owned();
    if response.content_length().is_some_and(|length| length > MAX_REPLY_BYTES as u64) {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| cause(&error))? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Answer { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
}

/// The innermost cause, which says the most and, unlike the outer ones, holds no URL.
pub fn cause(error: &(dyn Error + 'static)) -> String {
    let chain = || std::iter::successors(Some(error), |&error| error.source());
    if chain().any(|error| error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_timeout)) {
        return LATE.into();
    }
    chain().last().map(ToString::to_string).unwrap_or_default()
}

pub fn quote(text: &str) -> String {
    text.trim().chars().take(MAX_QUOTE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// A reply that is no answer, with what to do about it where its status says.
pub fn refusal(status: StatusCode) -> String {
    let hint = match status.as_u16() {
        300..=399 => ", and redirects are not followed: use the final address",
        401 | 403 => ": check the credentials",
        404 => ": check the address and its path",
        _ => "",
    };
    format!("the server answered {status}{hint}")
}
