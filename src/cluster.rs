//! Calls and watches of the API server, for the commands that a person runs. The controller has its own client.

use std::future::ready;
use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::Api;
use kube::api::ListParams;
use tokio::time::error::Elapsed;

use crate::exit::{Exit, HasExit};
use crate::raw::{self, RawObject, Typed};

/// How long one call may take.
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// Why a call to the API server failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "haldane is not installed here: install its chart, or run `haldane crds | kubectl apply --server-side -f -`"
    )]
    NotInstalled,
    /// With the API server's message.
    #[error("{0}: check the name and -n")]
    NotFound(String),
    /// With the API server's message.
    #[error("{0}")]
    Refused(String),
    #[error("cannot reach the cluster: {}", with_causes(.0))]
    Unreachable(kube::Error),
    #[error("the cluster did not answer in time")]
    TimedOut(#[from] Elapsed),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code != 404 => Self::Refused(status.message),
            // A 404 that names no object is about the kind itself.
            kube::Error::Api(status) if status.details.as_ref().is_none_or(|it| it.name.is_empty()) => {
                Self::NotInstalled
            }
            kube::Error::Api(status) => Self::NotFound(status.message),
            other => Self::Unreachable(other),
        }
    }
}

impl HasExit for Error {
    fn exit(&self) -> Exit {
        if matches!(self, Self::NotFound(_)) { Exit::WrongInput } else { Exit::CouldNotRun }
    }
}

/// An error's message, followed by each of its causes that the message does not already quote.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut words = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !words.contains(&cause) {
            words += &format!(": {cause}");
        }
    }
    words
}

/// Makes one call to the API server, within [`TIMEOUT`].
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(TIMEOUT, request).await??)
}

/// Reads one object.
pub async fn get<K: Typed>(api: &Api<K>, name: &str) -> Result<K, Error> {
    Ok(call(raw::api_of(api).get(name)).await?.read()?)
}

/// Reads one object, which may not exist.
pub async fn get_opt<K: Typed>(api: &Api<K>, name: &str) -> Result<Option<K>, Error> {
    Ok(call(raw::api_of(api).get_opt(name)).await?.map(|object| object.read()).transpose()?)
}

/// Lists objects.
pub async fn list<K: Typed>(api: &Api<K>, which: &ListParams) -> Result<Vec<K>, Error> {
    let listed = call(raw::api_of(api).list(which)).await?;
    Ok(listed.iter().map(RawObject::read).collect::<Result<_, _>>()?)
}

/// Each state of one object, and `None` when it is gone. A watch that fails is reported to `warn`, and starts again.
pub fn follow<K: Typed>(api: Api<K>, name: &str, warn: fn(&str)) -> impl Stream<Item = Option<K>> + Unpin + use<K> {
    crate::watch::one(api, name)
        .filter_map(move |state| ready(state.inspect_err(|error| warn(&error.to_string())).ok()))
}

/// The first wanted state from [`follow`] within `limit`, or `None` if the stream ends first.
pub async fn first_state<K>(
    states: impl Stream<Item = Option<K>> + Unpin,
    limit: Duration,
    is_wanted: impl Fn(&K) -> bool,
) -> Result<Option<K>, Elapsed> {
    tokio::time::timeout(limit, states.filter_map(|state| ready(state.filter(&is_wanted))).next()).await
}

/// The workloads of one kind, in the client's namespace.
pub fn targets(client: &kube::Client, kind: haldane_api::TargetKind) -> kube::Api<kube::api::DynamicObject> {
    let (group, name, plural) = kind.resource();
    let resource =
        kube::api::ApiResource::from_gvk_with_plural(&kube::core::GroupVersionKind::gvk(group, "v1", name), plural);
    kube::Api::default_namespaced_with(client.clone(), &resource)
}
