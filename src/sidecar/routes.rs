//! The HTTP interface, which `openapi.json` describes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Sidecar;
use super::flagger::Webhook;
use super::runs::{Handle, Refusal, Run, RunState};
use haldane_api::Ending;
use haldane_base::Span;

const OPENAPI: &str = include_str!("openapi.json");
const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_WAIT: Span = Span::secs(3600);
const LONGEST_KEY: usize = 253;
/// How long a request's headers may take to arrive, and then its body.
pub const READ_TIME: Duration = Duration::from_secs(10);
const ORDER: &str = r#"{"template":"http","canary":"web-v2"}"#;
const WEBHOOK: &str = r#"{"name":"web","namespace":"shop","checksum":"5d8f7c9b64"}"#;

struct Error(StatusCode, String);

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        // Argo Rollouts and Flagger drop the reply's text.
        if matches!(self.0.as_u16(), 400 | 401 | 409 | 429) {
            tracing::warn!(status = self.0.as_u16(), reason = ?format!("{:.500}", self.1), "a request was refused");
        }
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(json!({"error": self.1}))).into_response()
    }
}

fn wrong(message: String) -> Error {
    Error(StatusCode::BAD_REQUEST, message)
}

/// All of the sidecar's HTTP routes, with the probes and metrics.
pub fn router(sidecar: Arc<Sidecar>) -> Router {
    let yes_once = |awaited| {
        post(move |State(sidecar), Path(template), request| answer_flagger(sidecar, template, request, awaited))
    };
    Router::new()
        .route("/runs", post(start))
        .route("/runs/{id}", get(show).put(find_or_start).delete(cancel))
        .route_layer(middleware::from_fn_with_state(sidecar.clone(), authorize))
        .route("/flagger/{template}/confirm", yes_once(Ending::Passed))
        .route("/flagger/{template}/rollback", yes_once(Ending::Failed))
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], OPENAPI)))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(sidecar.clone())
        .merge(crate::telemetry::routes(sidecar.telemetry.clone()))
        .method_not_allowed_fallback(async || {
            Error(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method: see /openapi.json".into())
        })
        .fallback(async || Error(StatusCode::NOT_FOUND, "there is no such route: see /openapi.json".into()))
}

/// `in_body` is the token that the body has, for a caller that can send no header.
fn check_token(sidecar: &Sidecar, headers: &HeaderMap, in_body: Option<&str>) -> Result<(), Error> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    match &sidecar.settings.token {
        // Digests, so that the time a comparison takes says nothing of the token.
        Some(token) if Sha256::digest(token) != Sha256::digest(in_body.or(given).unwrap_or_default()) => {
            let cure = "send the token as Authorization: Bearer TOKEN, or from Flagger as metadata.token";
            Err(Error(StatusCode::UNAUTHORIZED, cure.into()))
        }
        // Any web page can post to loopback, and only a browser sends this header.
        None if headers.contains_key(header::ORIGIN) => {
            Err(Error(StatusCode::FORBIDDEN, "a browser needs a token: start the sidecar with one".into()))
        }
        _ => Ok(()),
    }
}

async fn authorize(State(sidecar): State<Arc<Sidecar>>, request: Request, next: Next) -> Result<Response, Error> {
    check_token(&sidecar, request.headers(), None)?;
    Ok(next.run(request).await)
}

/// The request's body, which must be one JSON value like `example`.
async fn body<T: DeserializeOwned>(request: Request, example: &str) -> Result<T, Error> {
    let read = tokio::time::timeout(READ_TIME, Bytes::from_request(request, &())).await;
    let bytes = read
        .map_err(|_| Error(StatusCode::REQUEST_TIMEOUT, format!("send the whole body within {READ_TIME:?}")))?
        .map_err(|rejection| Error(rejection.status(), "the body could not be read: keep it to 64 KiB".into()))?;
    let mut json = serde_json::Deserializer::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
    let malformed = |why: &dyn std::fmt::Display| wrong(format!("{why}; send JSON such as {example}"));
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| malformed(&error))?;
    json.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Full(_) => StatusCode::TOO_MANY_REQUESTS,
            Refusal::KeyInUse => StatusCode::CONFLICT,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, refusal.to_string())
    }
}

fn started(run: Run) -> Response {
    (StatusCode::CREATED, [(header::LOCATION, format!("/runs/{}", run.id))], Json(run)).into_response()
}

async fn start(State(sidecar): State<Arc<Sidecar>>, request: Request) -> Result<Response, Error> {
    let (handle, _) = sidecar.start(None, body(request, ORDER).await?).await?;
    Ok(started(handle.borrow().clone()))
}

async fn find_or_start(
    State(sidecar): State<Arc<Sidecar>>,
    Path(key): Path<String>,
    query: Result<Query<WaitQuery>, QueryRejection>,
    request: Request,
) -> Result<Response, Error> {
    if key.len() > LONGEST_KEY || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(wrong(format!("the key: use up to {LONGEST_KEY} letters, digits and any of -_.")));
    }
    let wait = wait_of(query)?;
    let (handle, is_new) = sidecar.start(Some(&key), body(request, ORDER).await?).await?;
    let run = after(wait, &handle).await;
    if run.state != RunState::Running {
        handle.send_modify(|run| _ = run.delivered_at.get_or_insert_with(crate::clock::now));
    }
    Ok(if is_new { started(run) } else { Json(run).into_response() })
}

/// Says yes once the run has come to `awaited`. Flagger takes any status up to 202 for a yes, and retries a 429
/// or a 5xx.
async fn answer_flagger(
    sidecar: Arc<Sidecar>,
    template: String,
    request: Request,
    awaited: Ending,
) -> Result<Json<Run>, Error> {
    let headers = request.headers().clone();
    let webhook: Webhook = body(request, WEBHOOK).await?;
    check_token(&sidecar, &headers, webhook.token())?;
    let (key, order) = webhook.order(template).map_err(Refusal::from)?;
    // Every version has the same Deployment, so another's run would go on to judge this one's pods.
    let is_superseded = |id: &str| id.starts_with(&key.of_canary) && !id.starts_with(&key.of_version);
    sidecar.discard("Flagger has gone on to another version", is_superseded);
    let no = |why: String| Error(StatusCode::PRECONDITION_FAILED, why);
    let (handle, _) = sidecar.start(Some(&key.whole), order).await.map_err(|refusal| match refusal {
        Refusal::Full(_) => {
            tracing::warn!("Flagger is told no: {refusal}");
            no(refusal.to_string())
        }
        _ => refusal.into(),
    })?;
    let run = handle.borrow().clone();
    // Flagger waits for ever, so a run with no outcome must not be the last.
    if run.state == RunState::Ended(Ending::Undecided) {
        sidecar.free_key(&handle);
    }
    if run.state != RunState::Ended(awaited) {
        return Err(no(format!("the run {} is {}: {}", run.id, run.state, run.message)));
    }
    Ok(Json(run))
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

fn wait_of(query: Result<Query<WaitQuery>, QueryRejection>) -> Result<Span, Error> {
    let wait = query.map_err(|rejection| wrong(rejection.body_text()))?.wait.unwrap_or_default();
    if wait > MAX_WAIT {
        return Err(wrong(format!("wait: keep it to {MAX_WAIT}, and ask again")));
    }
    Ok(wait)
}

/// The run once it has ended, or after this long.
async fn after(wait: Span, handle: &Handle) -> Run {
    let mut changes = handle.subscribe();
    _ = tokio::time::timeout(wait.into(), changes.wait_for(|run| run.state != RunState::Running)).await;
    changes.borrow().clone()
}

async fn show(
    State(sidecar): State<Arc<Sidecar>>,
    Path(id): Path<String>,
    query: Result<Query<WaitQuery>, QueryRejection>,
) -> Result<Json<Run>, Error> {
    Ok(Json(after(wait_of(query)?, &find(&sidecar, &id)?).await))
}

async fn cancel(State(sidecar): State<Arc<Sidecar>>, Path(id): Path<String>) -> Result<Json<Run>, Error> {
    let handle = find(&sidecar, &id)?;
    sidecar.update(&handle, RunState::Ended(Ending::Undecided), "it was cancelled", |_| {});
    sidecar.free_key(&handle);
    Ok(Json(handle.borrow().clone()))
}
