//! Lets in only requests that have the token, and that come from this page on this machine.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};

use super::Shared;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
        form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    // With no-referrer, a browser would send a form's Origin as null.
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Refuses a request, or gives its response the headers that keep other pages out.
pub async fn check(ui: Shared, request: Request, next: Next) -> Response {
    let mut response = match refusal(&ui.token, &request) {
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
        None => next.run(request).await,
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refusal(token: &str, request: &Request) -> Option<&'static str> {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let mut origins = request.headers().get_all(header::ORIGIN).iter();
    let mut query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let given = query.find(|(name, _)| name == "token").map(|(_, value)| value).unwrap_or_default();
    if !is_loopback(host) {
        Some("haldane ui answers only as localhost or a loopback address.")
    } else if origins.any(|origin| *origin != format!("http://{host}")) {
        Some("haldane ui answers no page but its own.")
    } else if Sha256::digest(token) != Sha256::digest(given.as_bytes()) {
        // Digests are compared, so that the time it takes says nothing of the token.
        Some("This link has no token, or that of an earlier `haldane ui`. Open the link that it printed.")
    } else {
        None
    }
}

/// Any port will do, since `ssh -L` may change it. Another name could be one that someone has pointed at loopback.
fn is_loopback(host: &str) -> bool {
    let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
    let name = authority.host();
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
