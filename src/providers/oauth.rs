//! OAuth2's client-credentials grant, with each token kept until shortly before it expires.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use oauth2::basic::BasicClient;
use oauth2::{ClientId, ClientSecret, HttpRequest, HttpResponse, RequestTokenError, Scope, TokenResponse, TokenUrl};
use parking_lot::Mutex;

use super::Credentials;
use super::http::{cause, read};
use crate::base::{Span, Time};

const KEYS: [&str; 4] = ["token-url", "client-id", "client-secret", "scopes"];
const MAX_TOKENS: usize = 256;
/// For a token that does not say.
const LIFETIME: Duration = Duration::from_secs(300);

/// Locked while it is fetched, so that the queries of one look share one request.
type Slot = Arc<tokio::sync::Mutex<(String, Time)>>;

#[derive(Default)]
pub struct Tokens(Mutex<BTreeMap<[u8; 32], Slot>>);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unreachable(String);

impl Tokens {
    pub async fn get(&self, client: &reqwest::Client, credentials: &Credentials) -> Result<String, String> {
        let slot = {
            let mut slots = self.0.lock();
            if slots.len() >= MAX_TOKENS {
                slots.clear();
            }
            slots.entry(credentials.digest(&KEYS)).or_default().clone()
        };
        let fresh = async {
            let mut held = slot.lock().await;
            if held.1 <= Time::now() {
                *held = fetch(client.clone(), credentials).await?;
            }
            Ok(held.0.clone())
        };
        let token = tokio::time::timeout(super::http::TIMEOUT, fresh).await.unwrap_or(Err("no answer in time".into()));
        token.map_err(|why: String| format!("cannot get an OAuth2 token: {why}"))
    }

    pub fn forget(&self, credentials: &Credentials) {
        self.0.lock().remove(&credentials.digest(&KEYS));
    }
}

async fn fetch(client: reqwest::Client, credentials: &Credentials) -> Result<(String, Time), String> {
    let key = |name: &str| credentials.text(name).ok_or(format!("the credentials lack {name}"));
    let url = TokenUrl::new(key("token-url")?).map_err(|_| "token-url is not a URL")?;
    let grant = BasicClient::new(ClientId::new(key("client-id")?))
        .set_client_secret(ClientSecret::new(key("client-secret")?))
        .set_token_uri(url);
    let scopes: Vec<Scope> = credentials
        .text("scopes")
        .unwrap_or_default()
        .split_whitespace()
        .map(|scope| Scope::new(scope.into()))
        .collect();
    let send = move |request| exchange(client.clone(), request);
    let token =
        grant.exchange_client_credentials().add_scopes(scopes).request_async(&send).await.map_err(
            |error| match error {
                RequestTokenError::ServerResponse(refusal) => format!("the server says {}", refusal.error()),
                RequestTokenError::Request(error) => error.to_string(),
                RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
                    "the reply is not a token: check token-url".into()
                }
            },
        )?;
    let lifetime = token.expires_in().unwrap_or(LIFETIME).as_secs().min(86_400);
    Ok((token.access_token().secret().clone(), Time::now() + Span(lifetime as i64 * 900)))
}

async fn exchange(client: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, Unreachable> {
    let failed = |error: reqwest::Error| Unreachable(cause(&error));
    let response = client.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
    Ok(read(response).await.map_err(Unreachable)?.into_response())
}
