//! The fields and limits that providers share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Connection;

/// The longest that a query may be, before and after its arguments are filled in.
pub const MAX_QUERY_BYTES: usize = 8192;
/// The most headers that a metric may set.
pub const MAX_HEADERS: usize = 16;
/// The most named queries that a metric may have.
pub const MAX_QUERY_PARTS: usize = 32;

/// How the points of a window become one number.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Aggregator {
    Avg,
    Min,
    Max,
    Sum,
    Last,
    Percentile,
    Mean,
    L2norm,
    Area,
}

/// The Secret that holds a metric's credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// A Secret labelled `haldane.dev/credentials: "true"`, in the template's namespace or, for a cluster template, the controller's.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// The fields that every provider has.
pub struct Common<'a> {
    /// The provider's own field in a metric, such as `prometheus`.
    pub field: &'static str,
    /// What tells its servers apart. Metrics with the same server are read together.
    pub server: Option<&'a str>,
    pub query: &'a Option<String>,
    pub bad: &'a Option<String>,
    pub total: &'a Option<String>,
    pub secret_ref: &'a Option<SecretRef>,
    /// Present if a template may set headers and credentials.
    pub connection: Option<Connection<'a>>,
}

/// A field from which the provider writes the queries itself, in place of `query`, `bad` and `total`.
#[derive(Clone, Copy)]
pub enum Shorthand {
    /// The value is the good share of a counter's requests.
    Counter,
    /// The value is a quantile. `is_latency`: the buckets are times.
    Histogram { quantile: Option<f64>, is_latency: bool },
}
