//! The web page. It runs beside its user, with their kubeconfig, and the controller knows nothing of it.

mod actions;
mod canary;
mod fleet;
mod forms;
mod guard;
mod index;
mod layout;
mod overview;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Router, middleware};
use kube::{Api, Client};
use tokio::net::TcpListener;

use crate::cluster;
use crate::report::html;
use haldane_base::names;
use index::Index;

/// Room for the longest note, with every character percent-encoded.
const MAX_BODY_BYTES: usize = 32 * 1024;

/// What every request shares.
pub struct Ui {
    client: Client,
    /// The name of the kubeconfig's context, so that nobody takes one cluster for another.
    context: Option<String>,
    token: String,
    index: Index,
}

/// Why a page cannot be shown.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
}

type Shared = axum::extract::State<Arc<Ui>>;

impl Ui {
    /// A page with a new token. It shows one namespace if it is given one, and else all that the user may list.
    pub fn new(client: Client, context: Option<String>, namespace: Option<String>) -> Result<Self, getrandom::Error> {
        let token = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        Ok(Self { index: Index::new(client.clone(), namespace), client, context, token })
    }

    /// The path with the token. A cookie would also go to every other server on this machine, so each link has it.
    pub fn link(&self, path: &str) -> String {
        format!("{path}?token={}", self.token)
    }

    /// Answers requests on `listener` until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> std::io::Result<()> {
        let ui = Arc::new(self);
        tokio::select! {
            served = axum::serve(listener, router(ui.clone())) => served,
            () = ui.index.follow() => Ok(()),
        }
    }

    /// Reads the Canary or the Fleet that a path names.
    async fn read<K>(&self, namespace: &str, name: &str) -> Result<K, Error>
    where
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
        K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
    {
        let missing = || Error::NotFound(format!("There is no {} {name} in the namespace {namespace}.", K::kind(&())));
        if !names::is_name(namespace) || !names::is_name(name) {
            return Err(missing());
        }
        cluster::get_opt(&Api::<K>::namespaced(self.client.clone(), namespace), name).await?.ok_or_else(missing)
    }
}

impl Error {
    fn status(&self) -> StatusCode {
        if matches!(self, Self::NotFound(_)) { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY }
    }
}

fn router(ui: Arc<Ui>) -> Router {
    let file = |kind: &'static str, text: String| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(overview::show))
        .route("/canaries/{namespace}/{name}", get(canary::show))
        .route("/canaries/{namespace}/{name}/releases/{revision}", get(canary::show))
        .route("/canaries/{namespace}/{name}/releases/{revision}/report.html", get(canary::download))
        .route(
            "/canaries/{namespace}/{name}/commands/{action}",
            get(forms::ask::<haldane_api::Canary>).post(forms::give::<haldane_api::Canary>),
        )
        .route("/fleets/{namespace}/{name}", get(fleet::show))
        .route(
            "/fleets/{namespace}/{name}/commands/{action}",
            get(forms::ask::<haldane_api::Fleet>).post(forms::give::<haldane_api::Fleet>),
        )
        .route("/style.css", file("text/css; charset=utf-8", [html::STYLE, include_str!("page.css")].concat()))
        .route("/page.js", file("text/javascript; charset=utf-8", include_str!("page.js").into()))
        .fallback(async |ui: Shared| ui.respond(Err(Error::NotFound("There is no such page.".into()))))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(ui.clone(), guard::check))
        .with_state(ui)
}
