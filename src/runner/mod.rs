//! Runs the queries that the analysis says are due. It remembers nothing that a decision reads.

mod access;
mod reveal;
pub mod standalone;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{OptionFuture, join_all};

pub use access::{Access, FolderSecrets, Secrets};

use crate::analysis::{self, Queries, Reading, Reply, Request, promql};
use crate::api::Source;
use crate::base::Time;
use crate::plan::Reach;
use crate::providers::aws::{self, Aws};
use crate::providers::datadog::{self, Datadog};
use crate::providers::prometheus::StrictServers;
use crate::providers::{Http, cloudwatch, web};
use crate::telemetry::Telemetry;

pub struct Runner {
    pub reach: Reach,
    pub telemetry: Arc<Telemetry>,
    access: Access,
    http: Http,
    datadog: Datadog,
    aws: Aws,
    strict_servers: StrictServers,
}

/// Groups the requests by server. Each group's readings are to be recorded together, so that a
/// rollback wins a tie with an advance, and apart from the others, so that a slow server delays no other.
pub fn looks(requests: Vec<Request>) -> Vec<Vec<Request>> {
    let mut looks: BTreeMap<_, Vec<Request>> = BTreeMap::new();
    for request in requests {
        let server =
            request.gate.source().map(Source::server).map(|(provider, address)| (provider, address.map(String::from)));
        looks.entry(server).or_default().push(request);
    }
    looks.into_values().collect()
}

fn worded((field, cure): promql::Fault) -> String {
    format!("{field}: {cure}")
}

impl Runner {
    pub fn new(reach: Reach, access: Access, telemetry: Arc<Telemetry>) -> Self {
        Self {
            reach,
            telemetry,
            access,
            http: Http::default(),
            datadog: Datadog::default(),
            aws: Aws::default(),
            strict_servers: StrictServers::default(),
        }
    }

    /// Always gives a reading for each request: a failure is a reading too.
    pub async fn read_all(&self, requests: Vec<Request>) -> Vec<Reading> {
        self.read_each(requests, |_, _| {}).await
    }

    /// The same, and shows each reading as it arrives, with when it began.
    pub async fn read_each(&self, requests: Vec<Request>, on_read: impl Fn(&Reading, Time)) -> Vec<Reading> {
        let timed = async |request| {
            let began = Time::now();
            let reading = self.read(request).await;
            self.telemetry.count_query(reading.request.gate.provider(), Time::now() - began, reading.error().is_some());
            on_read(&reading, began);
            reading
        };
        join_all(requests.into_iter().map(timed)).await
    }

    async fn read(&self, request: Request) -> Reading {
        // A condition compares nothing with stable.
        let stable = request.stable_queries().filter(|_| request.gate.conditions.is_none());
        let (canary, stable) =
            (request.canary_queries().map_err(worded), stable.map(|queries| queries.map_err(worded)));
        let (canary, stable) = if datadog::is_batched(&request.gate) {
            self.ask_datadog(&request, canary, stable).await
        } else if request.wants_stable {
            futures::join!(
                self.ask(&request, canary),
                OptionFuture::from(stable.map(|stable| self.ask(&request, stable)))
            )
        } else {
            let canary = self.ask(&request, canary).await;
            let stable = stable.filter(|_| analysis::needs_stable(&request.gate, &canary));
            (canary, OptionFuture::from(stable.map(|stable| self.ask(&request, stable))).await)
        };
        Reading { request, canary, stable }
    }

    async fn ask(&self, request: &Request, queries: Result<Queries, String>) -> Reply {
        let (queries, gate) = (queries?, &request.gate);
        // Boxed, so that a reading holds room only for its own provider.
        match (gate.source(), &queries.call) {
            (_, Some(call)) => {
                let (session, body) = self.web_session(request, call).await?;
                Box::pin(web::read(&session, gate, &queries, body)).await
            }
            (Some(Source::Datadog(_)), _) => {
                let (session, keys) = self.datadog_session(request).await?;
                Box::pin(self.datadog.read_one(session, &keys, request, &queries)).await
            }
            (Some(Source::CloudWatch(_)), _) => {
                let (session, region, keys) = Box::pin(self.cloudwatch_session(request)).await?;
                let signer = self.aws.signer(aws::CLOUDWATCH, &region, keys.as_ref())?;
                Box::pin(cloudwatch::read(session, &signer, request, &queries)).await
            }
            _ => self.prometheus(request).await?.read(gate, &queries, request.window.end).await,
        }
    }

    async fn ask_datadog(
        &self,
        request: &Request,
        canary: Result<Queries, String>,
        stable: Option<Result<Queries, String>>,
    ) -> (Reply, Option<Reply>) {
        let both = async {
            let sides: Vec<Queries> = [canary?].into_iter().chain(stable.clone().and_then(Result::ok)).collect();
            let (session, keys) = self.datadog_session(request).await?;
            self.datadog.read_sides(session, &keys, request, &sides).await
        };
        let answers = both.await;
        let side = |index: usize| {
            answers.as_ref().map(|answers| answers.get(index).cloned().unwrap_or_default()).map_err(String::clone)
        };
        (side(0), stable.map(|queries| queries.and_then(|_| side(1))))
    }

    /// The finite bucket edges of the request's `histogram`, in seconds and in order.
    pub async fn bucket_edges(&self, request: &Request) -> Result<Vec<f64>, String> {
        let Some(selector) = request.gate.prometheus.as_ref().and_then(|source| source.histogram.as_ref()) else {
            return Ok(Vec::new());
        };
        let query = promql::edges(&request.render(selector)?, request.window.length()).unwrap_or_default();
        let series = self.prometheus(request).await?.by_label(&query, "le", request.window.end).await?;
        Ok(analysis::probe::edges(&request.gate, series.iter().map(|(edge, _)| edge)))
    }
}
