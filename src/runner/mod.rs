//! Runs the queries that the analysis says are due, and counts them. It remembers nothing that a decision reads.

pub mod standalone;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{OptionFuture, join_all};

use crate::clock;
use crate::telemetry::Telemetry;
use haldane_base::Time;
use haldane_core::analysis::{self, Reading, Request, Window};
pub use haldane_providers::client::{Access, FolderSecrets, Secrets};
use haldane_providers::client::{Caller, SecretResult, Shared};
use haldane_providers::prometheus::client::Series;
use haldane_providers::prometheus::{self, Prometheus, Range};
use haldane_providers::{Credentials, ProviderError, Reach};

/// Takes readings from the providers, each with its own credentials.
pub struct Runner {
    pub reach: Reach,
    pub telemetry: Arc<Telemetry>,
    access: Access,
    shared: Shared,
}

/// The failure of a query that is not part of a reading.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct QueryError(#[from] ProviderError);

/// Groups the requests by server. Each group's readings are to be recorded together, so that a
/// rollback wins a tie with an advance, and apart from the others, so that a slow server delays no other.
pub fn looks(requests: Vec<Request>) -> Vec<Vec<Request>> {
    let mut looks: BTreeMap<_, Vec<Request>> = BTreeMap::new();
    for request in requests {
        let server = request.gate.source().map(|source| (source.field(), source.common().server.map(String::from)));
        looks.entry(server).or_default().push(request);
    }
    looks.into_values().collect()
}

impl Runner {
    /// A runner that calls the servers in `reach`, with the credentials in `access`.
    pub fn new(reach: Reach, access: Access, telemetry: Arc<Telemetry>) -> Self {
        Self { reach, telemetry, access, shared: Shared::default() }
    }

    fn caller<'a>(&'a self, request: &'a Request) -> Caller<'a> {
        Caller { request, reach: &self.reach, access: &self.access, shared: &self.shared }
    }

    /// Takes a reading for each request, all at once. A failure is a reading too.
    pub async fn read_all(&self, requests: Vec<Request>) -> Vec<Reading> {
        self.read_each(requests, |_, _| {}).await
    }

    /// Does what [`Self::read_all`] does, and gives `on_read` each reading as it arrives, with when it began.
    pub async fn read_each(&self, requests: Vec<Request>, on_read: impl Fn(&Reading, Time)) -> Vec<Reading> {
        let timed = async |request| {
            let began = clock::now();
            let reading = self.read(request).await;
            self.telemetry.count_query(
                reading.request.gate.provider(),
                clock::now() - began,
                reading.error().is_some(),
            );
            on_read(&reading, began);
            reading
        };
        join_all(requests.into_iter().map(timed)).await
    }

    async fn read(&self, request: Request) -> Reading {
        let (caller, canary) = (self.caller(&request), request.canary_queries());
        // A condition compares nothing with stable.
        let stable = request.stable_queries().filter(|_| request.gate.conditions.is_none());
        let ask_stable =
            |is_needed| OptionFuture::from(stable.as_ref().filter(|_| is_needed).map(|stable| caller.ask(stable)));
        let (canary, stable) = if let Some(both) = caller.ask_together(&canary, stable.as_ref()).await {
            both
        } else if request.wants_stable {
            futures::join!(caller.ask(&canary), ask_stable(true))
        } else {
            let canary = caller.ask(&canary).await;
            let stable = ask_stable(analysis::needs_stable(&request.gate, &canary)).await;
            (canary, stable)
        };
        Reading { request, canary, stable }
    }

    /// The finite bucket edges of the request's `histogram`, in seconds and in order.
    pub async fn bucket_edges(&self, request: &Request) -> Result<Vec<f64>, QueryError> {
        let caller = self.caller(request);
        Ok(caller.client()?.bucket_edges(caller).await?)
    }

    /// Every series that a query gives on the default Prometheus, at the time `at` or over a range that ends then.
    pub async fn series(&self, query: String, range: Option<Range>, at: Time) -> Result<Vec<Series>, QueryError> {
        let source = Prometheus {
            query: Some(query),
            range: range.map(Box::new),
            timeout: Some("1m".into()),
            ..Prometheus::default()
        };
        let request = Request { window: Window { start: at, end: at }, ..Request::default() };
        Ok(prometheus::client::series(&source, self.caller(&request)).await?)
    }

    /// The keys of a Secret that is labelled for haldane's use. There are none outside a cluster.
    pub async fn labelled_secret(&self, namespace: &str, name: &str) -> SecretResult<Credentials> {
        Ok(self.access.secrets.get(Some(namespace), name).await?.unwrap_or_default())
    }
}
