//! OAuth2's client-credentials grant, with each token kept until shortly before it expires.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use oauth2::basic::BasicClient;
use oauth2::{ClientId, ClientSecret, HttpRequest, RequestTokenError, Scope, TokenResponse, TokenUrl};
use parking_lot::Mutex;

use super::Credentials;
use super::http::{self, exchange};
use crate::client::now;
use haldane_base::{Span, Time};

const KEYS: [&str; 4] = ["token-url", "client-id", "client-secret", "scopes"];
const MAX_TOKENS: usize = 256;
/// For a token that does not say.
const LIFETIME: Duration = Duration::from_secs(300);

/// Locked while it is fetched, so that the queries of one look share one request.
type Slot = Arc<tokio::sync::Mutex<(String, Time)>>;

/// The OAuth2 tokens in use, by the digest of their credentials.
#[derive(Default)]
pub struct Tokens(Mutex<BTreeMap<[u8; 32], Slot>>);

/// The failure to get a token.
#[derive(Debug, thiserror::Error)]
#[error("cannot get an OAuth2 token: {0}")]
pub struct NoToken(pub Error);

/// Why the issuer gave no token.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the credentials lack {0}")]
    MissingKey(&'static str),
    #[error("token-url is not a URL")]
    BadUrl,
    #[error("no answer in time")]
    Timeout,
    #[error(transparent)]
    Http(http::Error),
    #[error("the server says {0}")]
    Refused(String),
    #[error("the reply is not a token: check token-url")]
    NotAToken,
}

impl Tokens {
    /// The token for these credentials. It is fetched if there is none, or it is about to expire.
    pub async fn get(&self, client: &reqwest::Client, credentials: &Credentials) -> Result<String, Error> {
        let slot = {
            let mut slots = self.0.lock();
            if slots.len() >= MAX_TOKENS {
                slots.clear();
            }
            slots.entry(credentials.digest(&KEYS)).or_default().clone()
        };
        let fresh = async {
            let mut held = slot.lock().await;
            if held.1 <= now() {
                *held = fetch(client.clone(), credentials).await?;
            }
            Ok(held.0.clone())
        };
        tokio::time::timeout(http::TIMEOUT, fresh).await.unwrap_or(Err(Error::Timeout))
    }

    /// Drops the token for these credentials, so that the next call fetches another.
    pub fn forget(&self, credentials: &Credentials) {
        self.0.lock().remove(&credentials.digest(&KEYS));
    }
}

async fn fetch(client: reqwest::Client, credentials: &Credentials) -> Result<(String, Time), Error> {
    let key = |name| credentials.text(name).ok_or(Error::MissingKey(name));
    let url = TokenUrl::new(key("token-url")?).map_err(|_| Error::BadUrl)?;
    let grant = BasicClient::new(ClientId::new(key("client-id")?))
        .set_client_secret(ClientSecret::new(key("client-secret")?))
        .set_token_uri(url);
    let scopes = credentials.text("scopes").unwrap_or_default();
    let request =
        grant.exchange_client_credentials().add_scopes(scopes.split_whitespace().map(|scope| Scope::new(scope.into())));
    let send = move |request: HttpRequest| exchange(client.clone(), request);
    let token = request.request_async(&send).await.map_err(|error| match error {
        RequestTokenError::ServerResponse(refusal) => Error::Refused(refusal.error().to_string()),
        RequestTokenError::Request(error) => Error::Http(error),
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => Error::NotAToken,
    })?;
    let lifetime = token.expires_in().unwrap_or(LIFETIME).as_secs().min(86_400);
    Ok((token.access_token().secret().clone(), now() + Span(lifetime as i64 * 900)))
}
