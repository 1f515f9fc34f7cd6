//! Runs the queries that the analysis says are due. It keeps nothing between readings.

pub mod standalone;

use futures::future::{OptionFuture, join_all};

use crate::analysis::{Answers, Queries, Reading, Reply, Request, promql::Fault};
use crate::plan::Reach;
use crate::providers::{self, prometheus};

pub struct Runner {
    client: reqwest::Client,
    pub reach: Reach,
}

impl Runner {
    pub fn new(reach: Reach) -> Result<Self, String> {
        Ok(Self { client: providers::client()?, reach })
    }

    /// Always gives a reading for each request: a failure is a reading too.
    pub async fn read_all(&self, requests: Vec<Request>) -> Vec<Reading> {
        join_all(requests.into_iter().map(|request| self.read(request))).await
    }

    async fn read(&self, request: Request) -> Reading {
        let stable = OptionFuture::from(request.stable_queries().map(|queries| self.ask(&request, queries)));
        let (canary, stable) = futures::join!(self.ask(&request, request.canary_queries()), stable);
        Reading { request, canary, stable }
    }

    async fn ask(&self, request: &Request, queries: Result<Queries, Fault>) -> Reply {
        let queries = queries.map_err(|(field, cure)| format!("{field}: {cure}"))?;
        // Checked again, since a plan in a status may be older than the controller's flags.
        let address = &self.reach.resolve(request.gate.prometheus.address.as_deref())?;
        let one = async |query: Option<String>| match query {
            Some(query) => prometheus::query(&self.client, address, &query, request.window.end).await,
            None => Ok(None),
        };
        let (value, total, overflow) =
            futures::try_join!(one(Some(queries.value)), one(queries.total), one(queries.overflow))?;
        Ok(Answers { value, total, overflow: overflow.is_some() })
    }
}
