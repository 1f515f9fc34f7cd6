//! The HTTP interface, which `openapi.json` describes.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Sidecar;
use super::runs::{Handle, Refusal, Run, RunState};
use haldane_api::Ending;
use haldane_base::Span;

const OPENAPI: &str = include_str!("openapi.json");
const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_WAIT: Span = Span::secs(3600);

struct Error(StatusCode, String);

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(json!({"error": self.1}))).into_response()
    }
}

fn wrong(message: String) -> Error {
    Error(StatusCode::BAD_REQUEST, message)
}

/// All of the sidecar's HTTP routes, with the probes and metrics.
pub fn router(sidecar: Arc<Sidecar>) -> Router {
    Router::new()
        .route("/runs", post(start))
        .route("/runs/{id}", get(show).delete(cancel))
        .route_layer(middleware::from_fn_with_state(sidecar.clone(), authorize))
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(sidecar.clone())
        .merge(crate::telemetry::routes(sidecar.telemetry.clone()))
        .method_not_allowed_fallback(async || {
            Error(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method: see /openapi.json".into())
        })
        .fallback(async || Error(StatusCode::NOT_FOUND, "there is no such route: see /openapi.json".into()))
}

async fn authorize(State(sidecar): State<Arc<Sidecar>>, request: Request, next: Next) -> Result<Response, Error> {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim());
    match &sidecar.settings.token {
        // Digests, so that the time a comparison takes says nothing of the token.
        Some(token) if Sha256::digest(token) != Sha256::digest(given) => {
            Err(Error(StatusCode::UNAUTHORIZED, "send the token as Authorization: Bearer TOKEN".into()))
        }
        // Any web page can post to loopback, and only a browser sends this header.
        None if request.headers().contains_key(header::ORIGIN) => {
            Err(Error(StatusCode::FORBIDDEN, "a browser needs a token: start the sidecar with one".into()))
        }
        _ => Ok(next.run(request).await),
    }
}

async fn start(State(sidecar): State<Arc<Sidecar>>, body: Result<Bytes, BytesRejection>) -> Result<Response, Error> {
    let body =
        body.map_err(|rejection| Error(rejection.status(), "the body could not be read: keep it to 64 KiB".into()))?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let order = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body));
    let order = order.map_err(|error| {
        wrong(format!("{error}; send JSON such as {}", json!({"template": "http", "canary": "web-v2"})))
    })?;
    let run = sidecar.start(order).await.map_err(|refusal| match refusal {
        Refusal::Full(_) => Error(StatusCode::TOO_MANY_REQUESTS, refusal.to_string()),
        _ => wrong(refusal.to_string()),
    })?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/runs/{}", run.id))], Json(run)).into_response())
}

fn find(sidecar: &Sidecar, id: &str) -> Result<Handle, Error> {
    let why = "there is no such run, as after a restart, and that is no pass: start another";
    sidecar.find(id).ok_or(Error(StatusCode::NOT_FOUND, why.into()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaitQuery {
    wait: Option<Span>,
}

async fn show(
    State(sidecar): State<Arc<Sidecar>>,
    Path(id): Path<String>,
    query: Result<Query<WaitQuery>, QueryRejection>,
) -> Result<Json<Run>, Error> {
    let wait = query.map_err(|rejection| wrong(rejection.body_text()))?.wait.unwrap_or_default();
    if wait > MAX_WAIT {
        return Err(wrong(format!("wait: keep it to {MAX_WAIT}, and ask again")));
    }
    let mut changes = find(&sidecar, &id)?.subscribe();
    _ = tokio::time::timeout(wait.into(), changes.wait_for(|run| run.state != RunState::Running)).await;
    Ok(Json(changes.borrow().clone()))
}

async fn cancel(State(sidecar): State<Arc<Sidecar>>, Path(id): Path<String>) -> Result<Json<Run>, Error> {
    let handle = find(&sidecar, &id)?;
    sidecar.update(&handle, RunState::Ended(Ending::Undecided), "it was cancelled", |_| {});
    Ok(Json(handle.borrow().clone()))
}
