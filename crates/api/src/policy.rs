//! Which Canaries a ClusterAnalysisTemplate is enforced on.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which Canaries a ClusterAnalysisTemplate is enforced on, and what they may set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Enforce {
    /// The namespaces whose Canaries it joins. The default is all.
    pub namespace_selector: Selector,
    /// The pods whose Canaries it joins, by the labels of stable or of the new template. The default is all.
    pub pod_selector: Selector,
    /// The arguments that a Canary may set, by listing this template with them.
    #[schemars(length(max = super::MAX_ARGS))]
    pub allow_args: Vec<String>,
}

/// A Kubernetes label selector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    /// Labels that must have these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

/// One of a selector's `matchExpressions`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "", extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values, and Exists and DoesNotExist take none",
}]))]
pub struct Requirement {
    /// The label.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: Operator,
    /// The values, for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// How a requirement compares a label with its values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &haldane_base::Labels) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| {
            let is_in = labels.get(key).is_some_and(|value| values.iter().any(|listed| listed == value));
            match operator {
                Operator::In => is_in,
                Operator::NotIn => !is_in,
                Operator::Exists => labels.get(key).is_some(),
                Operator::DoesNotExist => labels.get(key).is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}
