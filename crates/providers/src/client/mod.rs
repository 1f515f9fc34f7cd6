//! Sends the providers' queries: the trait that each implements, and the credentials and HTTP that they share.

mod access;
pub mod aws;
mod credentials;
pub mod http;
mod oauth;
mod slots;

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;

pub use access::{Access, FolderSecrets, SecretResult, Secrets};
pub use credentials::Credentials;
pub use http::{Http, Session, Transport};

use super::{Answers, Conditions, ProviderError, Queries, Reach, Reply, Request, condition};
use haldane_base::{Fault, Time};

/// A call to a provider. It is boxed, so that a reading holds room only for its own provider.
pub type Pending<'a, T> = BoxFuture<'a, Result<T, ProviderError>>;

/// The half of a provider that does I/O. It is implemented on the provider's planned fields.
pub trait Client: Sync {
    /// Checks that the request's credentials can be had. It asks no provider.
    fn check<'a>(&'a self, caller: Caller<'a>) -> Pending<'a, ()>;

    /// Sends one side's queries.
    fn ask<'a>(&'a self, caller: Caller<'a>, queries: &'a Queries) -> Pending<'a, Answers>;

    /// Sends the queries of several sides in one request, if it can. The answers are in the same order.
    fn ask_together<'a>(&'a self, _: Caller<'a>, _sides: &'a [&Queries]) -> Option<Pending<'a, Vec<Answers>>> {
        None
    }

    /// The finite bucket edges of the request's `histogram`, in seconds and in order.
    fn bucket_edges<'a>(&'a self, _: Caller<'a>) -> Pending<'a, Vec<f64>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

/// What the providers' clients keep between readings. No decision reads any of it.
#[derive(Default)]
pub struct Shared {
    pub http: Http,
    by_type: Mutex<::http::Extensions>,
}

impl Shared {
    /// The one value of a type that a client keeps, such as its rate limits. It is made at its first use.
    pub fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.by_type.lock().get_or_insert_default::<Arc<T>>().clone()
    }
}

/// One request, with all that it takes to send it.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub request: &'a Request,
    pub reach: &'a Reach,
    pub access: &'a Access,
    pub shared: &'a Shared,
}

/// One side's queries, or why they cannot be rendered.
pub type Rendered = Result<Queries, Fault>;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the metric names no server")]
    NoProvider,
    #[error("the condition could not be run on the result")]
    ConditionPanicked,
}

impl<'a> Caller<'a> {
    /// The client of the request's provider.
    pub fn client(self) -> Result<&'a dyn Client, ProviderError> {
        Ok(self.request.gate.client().ok_or(Error::NoProvider)?)
    }

    /// Sends one side's queries, and words any failure for the status.
    pub async fn ask(self, queries: &Rendered) -> Reply {
        let queries = queries.as_ref().map_err(Fault::to_string)?;
        async { self.client()?.ask(self, queries).await }.await.map_err(|error| error.to_string())
    }

    /// Sends both sides' queries in one request. None if the provider cannot.
    pub async fn ask_together(self, canary: &Rendered, stable: Option<&Rendered>) -> Option<(Reply, Option<Reply>)> {
        let sides = Vec::from_iter([canary].into_iter().chain(stable).flatten());
        let pending = self.client().ok()?.ask_together(self, &sides)?;
        let answers = match canary {
            Ok(_) => pending.await.map_err(|error| error.to_string()),
            Err(fault) => Err(fault.to_string()),
        };
        let side = |queries: &Rendered, index: usize| {
            queries.as_ref().map_err(Fault::to_string)?;
            Ok(answers.clone()?.get(index).cloned().unwrap_or_default())
        };
        Some((side(canary, 0), stable.map(|stable| side(stable, 1))))
    }
}

/// Runs a gate's conditions on another thread, since a large result is work that other Canaries must not wait for.
pub async fn decide(conditions: &Conditions, result: condition::Found) -> Result<Answers, ProviderError> {
    let conditions = conditions.clone();
    let decided = tokio::task::spawn_blocking(move || condition::evaluate(&conditions, result)).await;
    Ok(decided.map_err(|_| Error::ConditionPanicked)??)
}

/// The present time, by the system's clock.
pub fn now() -> Time {
    Time(jiff::Timestamp::now().as_millisecond())
}
