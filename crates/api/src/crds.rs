//! What `haldane crds` prints.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{AnalysisRun, AnalysisTemplate, Canary, ClusterAnalysisTemplate, Fleet, Freeze};

const POLICIES: [&str; 5] = [
    include_str!("../../../deploy/policies/guard.yaml"),
    include_str!("../../../deploy/policies/commands.yaml"),
    include_str!("../../../deploy/policies/scale.yaml"),
    include_str!("../../../deploy/policies/statefulset.yaml"),
    include_str!("../../../deploy/policies/knative.yaml"),
];
const PROPERTIES: &str = "/spec/versions/0/schema/openAPIV3Schema/properties";

/// The CRDs and admission policies as YAML. The CRDs come first, because the guard is slow to start when its parameter's kind is missing.
pub fn manifest() -> Result<String, serde_saphyr::SerializeError> {
    let mut documents = definitions().iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
    documents.extend(POLICIES.map(String::from));
    Ok(documents.join("---\n"))
}

/// One JSON Schema for editors, which covers the kinds that people write and lets any other pass.
pub fn editor_schema() -> Value {
    let generator = schemars::generate::SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let test = (json!("AnalysisTest"), json!(generator.into_root_schema_for::<super::TestSpec>()));
    let spec = |crd: Value| {
        (crd["spec"]["names"]["kind"].clone(), crd.pointer(&format!("{PROPERTIES}/spec")).cloned().unwrap_or_default())
    };
    let rule = |(kind, mut spec): (Value, Value)| {
        each_schema(&mut spec, &mut |schema| {
            schema.retain(|key, _| {
                !key.starts_with("x-kubernetes") && !["$schema", "format", "title"].contains(&key.as_str())
            });
            if schema.contains_key("properties") {
                schema.insert("additionalProperties".into(), false.into());
            }
        });
        json!({
            "if": {"properties": {"apiVersion": {"const": "haldane.dev/v1"}, "kind": {"const": kind}}, "required": ["apiVersion", "kind"]},
            "then": {"properties": {"metadata": {"required": ["name"]}, "spec": spec}, "required": ["metadata", "spec"]},
        })
    };
    let rules: Vec<Value> = definitions().into_iter().take(5).map(spec).chain([test]).map(rule).collect();
    json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "haldane", "allOf": rules})
}

/// The CRDs of Canary, AnalysisTemplate, ClusterAnalysisTemplate, Fleet, Freeze and AnalysisRun, in that order.
pub fn definitions() -> [Value; 6] {
    let mut crds = [
        Canary::crd(),
        AnalysisTemplate::crd(),
        ClusterAnalysisTemplate::crd(),
        Fleet::crd(),
        Freeze::crd(),
        AnalysisRun::crd(),
    ]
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
    let [canary, _, _, fleet, ..] = &mut crds;
    for status in [canary, fleet].into_iter().filter_map(|crd| crd.pointer_mut(&format!("{PROPERTIES}/status"))) {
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
    fn every_field_is_in_camel_case_and_kubectl_explain_documents_it() {
        let mut fields = 0;
        for mut crd in definitions() {
            let root = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema").unwrap();
            each_schema(root, &mut |schema| {
                for (name, field) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
                    assert!(field["description"].as_str().is_some_and(|text| text.ends_with('.')), "{name}");
                    assert!(!name.contains('_'), "{name}");
                    fields += 1;
                }
            });
        }
        assert!(fields > 150, "only {fields} fields were checked");
    }
}
