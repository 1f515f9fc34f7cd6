//! What `haldane crds` prints.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{AnalysisRun, AnalysisTemplate, Canary, ClusterAnalysisTemplate};

const POLICIES: [&str; 2] =
    [include_str!("../../deploy/policies/guard.yaml"), include_str!("../../deploy/policies/commands.yaml")];
const PROPERTIES: &str = "/spec/versions/0/schema/openAPIV3Schema/properties";

/// The CRDs come first, because the guard is slow to start when its parameter's kind is missing.
pub fn manifest() -> Result<String, serde_saphyr::SerializeError> {
    let mut documents = definitions().iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
    documents.extend(POLICIES.map(String::from));
    Ok(documents.join("---\n"))
}

fn definitions() -> [Value; 4] {
    let mut crds = [Canary::crd(), AnalysisTemplate::crd(), ClusterAnalysisTemplate::crd(), AnalysisRun::crd()]
        .map(|crd| json!(crd));
    for crd in &mut crds {
        if let Some(status) = crd.pointer_mut(&format!("{PROPERTIES}/status")) {
            // Only the controller writes it, and a check that refused a write would stop a rollback.
            each_schema(status, &mut |schema| {
                schema.retain(|key, _| !matches!(key.as_str(), "default" | "maxLength" | "x-kubernetes-validations"));
            });
        }
        if let Some(spec) = crd.pointer_mut(&format!("{PROPERTIES}/spec")) {
            // Without `nullable`, the API server drops a `field:` that was left empty.
            each_schema(spec, &mut |schema| {
                schema.retain(|key, value| key != "nullable" && !value.is_null());
                if let Some(Value::Array(choices)) = schema.get_mut("enum") {
                    choices.retain(|choice| !choice.is_null());
                }
            });
        }
    }
    if let Some(status) = crds[0].pointer_mut(&format!("{PROPERTIES}/status")) {
        // Helm and Flux take an object with no status as ready.
        status["default"] = json!({"observedGeneration": -1});
    }
    crds
}

fn each_schema(schema: &mut Value, visit: &mut impl FnMut(&mut serde_json::Map<String, Value>)) {
    let Value::Object(schema) = schema else { return };
    visit(schema);
    for (key, child) in schema {
        match (key.as_str(), child) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(|field| each_schema(field, visit)),
            ("items" | "additionalProperties", child) => each_schema(child, visit),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_explain_documents_every_field() {
        let mut fields = 0;
        for mut crd in definitions() {
            let root = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema").unwrap();
            each_schema(root, &mut |schema| {
                for (name, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
                    assert!(field["description"].as_str().is_some_and(|text| text.ends_with('.')), "{name}");
                    fields += 1;
                }
            });
        }
        assert!(fields > 150, "only {fields} fields were checked");
    }
}
