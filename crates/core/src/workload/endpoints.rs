//! The EndpointSlices of the Services that haldane makes, which carry their labels.

use serde_json::Value;

use super::{list, text};
use haldane_base::names::CANARY_LABEL;

/// The pods in one EndpointSlice of a side's Service.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub canary: String,
    pub service: String,
    /// The names of the pods that are ready and have a port to be called on.
    pub pods: Vec<String>,
}

impl Slice {
    /// Summarises an EndpointSlice, if its Service is one of haldane's.
    pub fn read(object: &Value) -> Option<Self> {
        let label = |key: &str| object["metadata"]["labels"][key].as_str().map(String::from);
        let serves = |endpoint: &&Value| endpoint["conditions"]["ready"] != false && !list(object, "/ports").is_empty();
        let pods = list(object, "/endpoints").iter().filter(serves).filter_map(|one| text(one, "/targetRef/name"));
        Some(Self { canary: label(CANARY_LABEL)?, service: label("kubernetes.io/service-name")?, pods: pods.collect() })
    }
}
