//! Values that people write as either a number or a string, and the schemas that check them.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The text of whatever was written. Planning parses it, so that an error can name the field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[schemars(schema_with = "scalar", description = "")]
pub struct Scalar(pub String);

impl From<&str> for Scalar {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        }))
    }
}

/// Reads arguments and leaves out the null ones, as the API server does.
pub fn without_nulls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Scalar>, D::Error> {
    let written = BTreeMap::<String, Option<Scalar>>::deserialize(deserializer)?;
    // YAML reads `{codes: 503,500}` as two arguments, of which the second is null.
    let is_cut_off = |name: &str| !name.starts_with(|c: char| c.is_ascii_lowercase());
    if let Some((name, _)) = written.iter().find(|(name, value)| value.is_none() && is_cut_off(name)) {
        return Err(serde::de::Error::custom(format!("`{name}` has no value: put a list with commas in quotes")));
    }
    Ok(written.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
}

/// Kubernetes has no "float or string": only an untyped field takes both 0.99 and "99%".
fn scalar(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true, "maxLength": 1024})
}

/// The schema of a duration with a unit, or of a template for one.
pub fn duration(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 80,
        "x-kubernetes-validations": [{
            "rule": "self.matches('^ *(0|([0-9.]+ *(ms|s|m|h|d|sec|min|hr|second|minute|hour|day)s? *)+)$') || self.contains('{{')",
            "message": "write a duration with a unit, such as 30s, 5m or 1m30s",
        }],
    })
}

/// The schema of a whole number from 1, or of a template for one.
pub fn count(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true, "maxLength": 80, "minimum": 1})
}

/// The schema of a whole number from 0, or of a template for one.
pub fn allowance(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true, "maxLength": 80, "minimum": 0})
}

/// The schema of a set of names that may grow, which an `enum` would freeze.
pub fn open_set(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string"})
}

/// The CEL rules for a provider that takes either `query`, or `bad` with `total`.
pub fn query_or_counts() -> Value {
    serde_json::json!([
        {"rule": "has(self.query) != has(self.bad)", "message": "set exactly one of query and bad (with total)"},
        {"rule": "!has(self.bad) || has(self.total)", "message": "bad needs total, which counts all requests"},
    ])
}
