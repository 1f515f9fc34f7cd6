//! The body of Flagger's webhooks, as an order.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::order::Order;
use haldane_api::Scalar;
use haldane_base::{Fault, fault, names};

/// What Flagger posts. It may gain fields.
#[derive(Deserialize)]
pub struct Webhook {
    name: String,
    namespace: String,
    /// It differs for each version of the pod template and its config.
    checksum: String,
    #[serde(default)]
    metadata: BTreeMap<String, Scalar>,
}

/// A run's key, each part of which begins the next.
pub struct Key {
    /// What the runs of one Flagger Canary share.
    pub of_canary: String,
    /// What those of one of its versions share.
    pub of_version: String,
    pub whole: String,
}

impl Webhook {
    /// The token in its metadata, since Flagger can send no header.
    pub fn token(&self) -> Option<&str> {
        self.metadata.get("token").map(|token| token.0.trim())
    }

    /// The run's key, and what it judges. Two hooks share a run if they ask the same of the same version.
    pub fn order(self, template: String) -> Result<(Key, Order), Fault> {
        if self.checksum.is_empty() {
            return Err(fault("checksum", "it is empty, so one version's verdict could answer for another"));
        }
        let mut order =
            Order { template, canary: self.name.clone(), namespace: Some(self.namespace), ..Order::default() };
        for (key, value) in self.metadata {
            match key.split_once('.').unwrap_or((&key, "")) {
                ("token", "") => {}
                ("canary", "") => order.canary = value.0,
                ("stable", "") => order.stable = Some(value.0),
                ("args", name) => drop(order.args.insert(name.into(), value)),
                ("canaryLabels", name) => drop(order.canary_labels.insert(name.into(), value)),
                ("stableLabels", name) => drop(order.stable_labels.insert(name.into(), value)),
                _ => {
                    let cure = "use token, canary, stable, args.NAME, canaryLabels.KEY or stableLabels.KEY";
                    return Err(fault(&format!("metadata.{key:.63}"), cure));
                }
            }
        }
        order.stable.get_or_insert(format!("{}-primary", order.canary));
        let after = |start: &str, part: Value| format!("{start}-{}", names::digest(part.to_string().as_bytes()));
        let of_canary = after("flagger", json!([order.namespace, self.name]));
        let of_version = after(&of_canary, json!(self.checksum));
        Ok((Key { whole: after(&of_version, json!(order)), of_canary, of_version }, order))
    }
}
