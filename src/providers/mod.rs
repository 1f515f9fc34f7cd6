//! The outside systems that metrics are read from, one file each, and what they share.

pub mod aws;
pub mod cloudwatch;
mod credentials;
pub mod datadog;
pub mod http;
mod oauth;
pub mod prometheus;
mod slots;
pub mod web;

pub use credentials::Credentials;
pub use http::{Http, Session, Transport};

use crate::analysis::{Reply, condition};
use crate::api::Conditions;

/// A condition on a large result is work, which other Canaries must not wait for.
async fn decide(conditions: &Conditions, result: condition::Found) -> Reply {
    let conditions = conditions.clone();
    let decided = tokio::task::spawn_blocking(move || condition::evaluate(&conditions, result)).await;
    decided.unwrap_or_else(|_| Err("the condition could not be run on the result".into()))
}
