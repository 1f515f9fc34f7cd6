//! Flagger's MetricTemplate. Its bounds become the arguments `min` and `max`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::go_template::{self, Input};
use super::{PROVIDERS, metric_name, read};
use crate::analysis::render;
use crate::plan::documents::{Fault, fault};
use haldane_api::{
    Aggregator, Argument, CloudWatch, DataQuery, Datadog, DatadogApi, Metric, Prometheus, Scalar, SecretRef,
    TemplateSpec,
};

/// Our fields of a metric and theirs. The first that fits applies.
pub const FIELDS: [(&str, &str); 11] = [
    ("name", "metadata.name"),
    ("prometheus.query", "spec.query"),
    ("prometheus", "spec.provider"),
    ("datadog.query", "spec.query"),
    ("datadog.site", "spec.provider.address"),
    ("datadog", "spec.provider"),
    ("cloudwatch.queries", "spec.query"),
    ("cloudwatch.query", "spec.query"),
    ("cloudwatch", "spec.provider"),
    ("min", "its reference's min"),
    ("max", "its reference's max"),
];
const WINDOW: &str = "10 intervals";

#[derive(Deserialize)]
struct Template {
    provider: FlaggerProvider,
    query: Scalar,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FlaggerProvider {
    #[serde(rename = "type")]
    kind: String,
    address: Option<String>,
    headers: Option<BTreeMap<String, Vec<Scalar>>>,
    secret_ref: Option<SecretRef>,
    region: Option<String>,
    insecure_skip_verify: Option<bool>,
}

/// Translates the `spec` of the MetricTemplate with this name into a template of one metric.
pub fn translate(name: &str, spec: &Value) -> Result<TemplateSpec, Fault> {
    let Template { provider, query } = read(spec, "spec")?;

    let (query, inputs) = go_template::translate(&query.0).map_err(|error| fault("spec.query", error))?;
    let renamed = |variable: &str| Some(format!("args.{}", argument_of(variable.strip_prefix("variables.")?)));
    let query = render::rename(&query, renamed).map_err(|error| fault("spec.query", error))?;

    let argument = |name: &str, default: Option<&str>| Argument {
        name: name.into(),
        default: default.map(Scalar::from),
        description: None,
    };
    let of_query = inputs.iter().map(|input| match input {
        Input::Name(name) => argument(name, Some("{{ target }}")),
        Input::Variable(key) => argument(&argument_of(key), None),
    });
    let metric = Metric {
        name: metric_name(name),
        min: Some("{{ args.min }}".into()),
        max: Some("{{ args.max }}".into()),
        ..source(provider, query)?
    };
    Ok(TemplateSpec {
        checks: Vec::new(),
        args: ["min", "max"].map(|bound| argument(bound, Some(""))).into_iter().chain(of_query).collect(),
        metrics: vec![metric],
        foreign: Some(Box::default()),
        is_served: false,
    })
}

/// The name of the argument for one of Flagger's variables. It is the same, unless that stands for something else.
pub fn argument_of(variable: &str) -> String {
    let is_taken = ["min", "max"].contains(&variable) || go_template::NAMES.contains(&variable);
    if is_taken { format!("variables.{variable}") } else { variable.into() }
}

fn source(provider: FlaggerProvider, query: String) -> Result<Metric, Fault> {
    let FlaggerProvider { kind, address, headers, secret_ref, region, insecure_skip_verify: insecure } = provider;
    if !["prometheus", "datadog", "cloudwatch"].contains(&kind.as_str()) {
        return Err(fault("spec.provider.type", format!("{kind}: {PROVIDERS}")));
    }
    let (address, none) = (address.filter(|address| !address.is_empty()), Metric::default());
    let only_prometheus = [("headers", headers.is_some()), ("insecureSkipVerify", insecure == Some(true))];
    if let Some((field, _)) = only_prometheus.into_iter().find(|(_, is_set)| *is_set && kind != "prometheus") {
        return Err(fault(&format!("spec.provider.{field}"), format!("haldane cannot run it with {kind}: remove it")));
    }
    let (window, lag) = (Some(WINDOW.into()), Some("0s".into()));
    Ok(match kind.as_str() {
        "prometheus" => {
            let joined =
                |values: Vec<Scalar>| Scalar(Vec::from_iter(values.into_iter().map(|value| value.0)).join(", "));
            let headers = headers.into_iter().flatten().map(|(name, values)| (name, joined(values))).collect();
            let (query, last_series) = (Some(query), Some(true));
            let ours = Prometheus { address, query, headers, secret_ref, insecure, last_series, ..Default::default() };
            Metric { prometheus: Some(ours), ..none }
        }
        "datadog" => {
            let (query, api_version, oldest_point) = (Some(query), Some(DatadogApi::V1), Some(true));
            let ours = Datadog {
                site: address,
                secret_ref,
                query,
                api_version,
                oldest_point,
                window,
                lag,
                ..Default::default()
            };
            Metric { datadog: Some(ours), ..none }
        }
        // Flagger reads the newest point of the first result, with its own AWS identity.
        _ => {
            let queries = data_queries(&query)?;
            let query = queries.iter().find(|query| query.return_data != Some(false)).map(|query| query.id.clone());
            let ours = CloudWatch {
                region,
                queries,
                query,
                aggregator: Some(Aggregator::Last),
                window,
                lag,
                ..Default::default()
            };
            Metric { cloudwatch: Some(ours.into()), ..none }
        }
    })
}

fn data_queries(json: &str) -> Result<Vec<DataQuery>, Fault> {
    let cure = |error| format!("it is not JSON ({error}): write a list of queries, with each variable inside a text");
    let written: Value = serde_json::from_str(json).map_err(|error| fault("spec.query", cure(error)))?;
    read(&with_lower_case_keys(written), "spec.query")
}

fn with_lower_case_keys(value: Value) -> Value {
    let field = |(mut name, value): (String, Value)| {
        if let Some(first) = name.get_mut(..1) {
            first.make_ascii_lowercase();
        }
        (name, with_lower_case_keys(value))
    };
    match value {
        Value::Array(items) => items.into_iter().map(with_lower_case_keys).collect(),
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        other => other,
    }
}
