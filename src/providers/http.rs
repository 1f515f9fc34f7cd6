//! The limits that every call to a provider keeps.

use std::error::Error;
use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1024 * 1024;
const MAX_QUOTE_CHARS: usize = 300;

/// Follows no redirect, which could lead to a host that was not allowed.
pub fn client() -> Result<reqwest::Client, String> {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
    let built = builder.user_agent(concat!("haldane/", env!("CARGO_PKG_VERSION"))).build();
    built.map_err(|error| format!("cannot make an HTTP client: {}; is a CA bundle installed?", cause(&error)))
}

pub async fn read_body(mut response: reqwest::Response) -> Result<Vec<u8>, String> {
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
    Ok(body)
}

/// The innermost cause, which says the most and, unlike the outer ones, holds no URL.
pub fn cause(error: &(dyn Error + 'static)) -> String {
    let chain = || std::iter::successors(Some(error), |&error| error.source());
    if chain().any(|error| error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_timeout)) {
        return format!("no answer within {}s", TIMEOUT.as_secs());
    }
    chain().last().map(ToString::to_string).unwrap_or_default()
}

/// A server's words, made short and safe to show in a terminal.
pub fn quote(text: &str) -> String {
    text.trim().chars().take(MAX_QUOTE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
