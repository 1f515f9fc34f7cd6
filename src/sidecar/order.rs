//! What a caller asks to have judged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use haldane_api::Scalar;
use haldane_base::{Fault, fault, names};
use haldane_core::analysis::{Subject, Workload};

/// Kubernetes' own limits on a label.
const LONGEST_LABEL_KEY: usize = 317;
const LONGEST_LABEL_VALUE: usize = 63;
const LONGEST_HASH: usize = 16;
/// The label in which Argo Rollouts gives its pods their hash.
const HASH_LABEL: &str = "rollouts-pod-template-hash";

/// The body of `POST /runs` and `PUT /runs/KEY`. Callers see this name, in `openapi.json` and in errors.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Order {
    pub template: String,
    pub canary: String,
    pub stable: Option<String>,
    /// With a hash, a side is one ReplicaSet of the workload.
    pub canary_hash: Option<Scalar>,
    pub stable_hash: Option<Scalar>,
    pub namespace: Option<String>,
    #[serde(default)]
    pub args: BTreeMap<String, Scalar>,
    #[serde(default)]
    pub canary_labels: BTreeMap<String, Scalar>,
    #[serde(default)]
    pub stable_labels: BTreeMap<String, Scalar>,
}

fn check_name(field: &str, name: &str) -> Result<(), Fault> {
    names::is_name(name)
        .then_some(())
        .ok_or(fault(field, "a name has only lower-case letters, digits, dashes and dots"))
}

/// `side` is the field that names it.
fn workload(
    side: &str,
    name: &str,
    hash: Option<&Scalar>,
    labels: &BTreeMap<String, Scalar>,
) -> Result<Workload, Fault> {
    check_name(side, name)?;
    if labels.iter().any(|(key, value)| key.len() > LONGEST_LABEL_KEY || value.0.len() > LONGEST_LABEL_VALUE) {
        let cure = format!("keep each key to {LONGEST_LABEL_KEY} bytes, and each value to {LONGEST_LABEL_VALUE}");
        return Err(fault(&format!("{side}Labels"), cure));
    }
    let mut labels = BTreeMap::from_iter(labels.iter().map(|(key, value)| (key.clone(), value.0.clone())));
    let Some(Scalar(hash)) = hash else { return Ok(Workload::named(name, labels.into_iter().collect())) };
    let is_plain = hash.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    if !is_plain || !(1..=LONGEST_HASH).contains(&hash.len()) {
        let cure = format!("write the hash in its pods' names, of up to {LONGEST_HASH} lower-case letters and digits");
        return Err(fault(&format!("{side}Hash"), cure));
    }
    if name.len() > names::LONGEST_IN_PLACE {
        let cure =
            format!("past {} characters, the hash is cut out of its pods' names: use labels", names::LONGEST_IN_PLACE);
        return Err(fault(side, cure));
    }
    labels.entry(HASH_LABEL.into()).or_insert(hash.clone());
    Ok(Workload {
        revision: None,
        ..Workload::replica_set(&names::replica_set(name, hash), labels.into_iter().collect(), 0)
    })
}

impl Order {
    /// Whose metrics are read. `usual_namespace` is for an order that names none.
    pub fn subject(&self, usual_namespace: &str) -> Result<Subject, Fault> {
        let namespace = self.namespace.as_deref().unwrap_or(usual_namespace);
        let canary = workload("canary", &self.canary, self.canary_hash.as_ref(), &self.canary_labels)?;
        let stable = self.stable.as_ref().or(self.stable_hash.as_ref().map(|_| &self.canary));
        let stable = stable.map(|name| workload("stable", name, self.stable_hash.as_ref(), &self.stable_labels));
        let stable = stable.transpose()?;
        check_name("namespace", namespace)?;
        let is_one_workload = self.stable.as_ref().is_none_or(|stable| *stable == self.canary);
        let hashes_differ =
            self.canary_hash.as_ref().zip(self.stable_hash.as_ref()).is_some_and(|(one, other)| one != other);
        if stable.is_some() && is_one_workload && !hashes_differ {
            return Err(fault(
                "stable",
                "it is the canary itself: name another workload, give each side its own hash, or leave it out",
            ));
        }
        let target = if self.canary_hash.is_some() { &self.canary } else { names::target_of(&self.canary) };
        Ok(Subject { namespace: namespace.into(), target: target.into(), canary, stable, ..Subject::default() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_side_is_a_workload_or_one_hash_of_it_and_the_two_share_no_pod() {
        let pods = ["web-5d8f7c9b64-x7k2p", "web-6c54544bf9-b2n4q", "web-primary-6c54544bf9-b2n4q"];
        for (change, want) in [
            (json!({"stable": "web-primary"}), Ok([[true, true, false], [false, false, true]])),
            (
                json!({"canaryHash": "5d8f7c9b64", "stableHash": "6c54544bf9"}),
                Ok([[true, false, false], [false, true, false]]),
            ),
            (json!({"canaryHash": "5d8f7c9b64", "stableHash": "5d8f7c9b64"}), Err("stable")),
            (json!({"canaryHash": "5d8f7c9b64", "stable": "web"}), Err("stable")),
            (json!({"stableHash": "5d8f7c9b64"}), Err("stable")),
            (json!({"canaryHash": ".*"}), Err("canaryHash")),
            (json!({"canaryHash": ""}), Err("canaryHash")),
            (json!({"canaryHash": "5", "canary": "w".repeat(53)}), Err("canary")),
            (json!({"stable": "old", "stableLabels": {"version": "1".repeat(64)}}), Err("stableLabels")),
        ] {
            let mut order = json!({"template": "t", "canary": "web"});
            json_patch::merge(&mut order, &change);
            let matched = |side: &Workload| {
                pods.map(|pod| regex::Regex::new(&format!("^(?:{})$", side.pods)).unwrap().is_match(pod))
            };
            let subject = serde_json::from_value::<Order>(order).unwrap().subject("shop");
            let found = subject.map(|subject| [matched(&subject.canary), matched(&subject.stable.unwrap())]);
            assert_eq!(found.map_err(|fault| fault.field), want.map_err(String::from), "{change}");
        }
    }
}
