//! The objects of a rendered chart.

use serde_json::Value;

use super::Refusal;
use haldane_core::plan::documents::{self, text};

const MAX_BYTES: usize = 32 * 1024 * 1024;
/// The annotation that makes an object a Helm hook.
pub const HOOK: &str = "helm.sh/hook";
const WORKLOADS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

/// The objects in the YAML that helm rendered.
pub fn parse(manifest: &str) -> Result<Vec<Value>, Refusal> {
    if manifest.len() > MAX_BYTES {
        return Err(Refusal::TooLarge);
    }
    // Plain words such as `yes` and `0400` mean what they do to Kubernetes.
    let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let parsed: Vec<Value> = serde_saphyr::read_with_options(&mut manifest.as_bytes(), options)
        .collect::<Result<_, _>>()
        .map_err(|error| Refusal::Unreadable(error.to_string()))?;
    Ok(parsed.iter().flat_map(documents::objects).map(|(_, object)| object.clone()).filter(Value::is_object).collect())
}

/// The object's kind.
pub fn kind(object: &Value) -> &str {
    text(object, "/kind")
}

/// The object's name.
pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

/// The object's kind and name, as messages give them.
pub fn title(object: &Value) -> String {
    format!("{} {}", kind(object), name(object))
}

/// The events that the object is a Helm hook for.
pub fn hook_events(object: &Value) -> Vec<&str> {
    let events = object["metadata"]["annotations"][HOOK].as_str();
    events.map(|events| events.split(',').map(str::trim).collect()).unwrap_or_default()
}

/// Whether the object is a Deployment, StatefulSet or DaemonSet that is not a hook.
pub fn is_workload(object: &Value) -> bool {
    WORKLOADS.contains(&kind(object)) && hook_events(object).is_empty()
}

/// The Deployment to canary, by its place among the objects.
pub fn choose(objects: &[Value], wanted: Option<&str>) -> Result<usize, Refusal> {
    if let Some(rival) = objects.iter().find(|object| ["Canary", "Rollout"].contains(&kind(object))) {
        return Err(Refusal::HasController(title(rival)));
    }
    let workloads: Vec<(usize, &Value)> =
        objects.iter().enumerate().filter(|(_, object)| is_workload(object)).collect();
    let all = workloads.iter().map(|(_, object)| title(object)).collect::<Vec<_>>().join(", ");
    let is_wanted = |(_, object): &&(usize, &Value)| wanted.is_none_or(|wanted| name(object) == wanted);
    match (workloads.iter().find(is_wanted), wanted) {
        (_, None) if workloads.len() > 1 => Err(Refusal::SeveralWorkloads(all)),
        (Some((index, object)), _) if kind(object) == "Deployment" => Ok(*index),
        (None, Some(wanted)) if !workloads.is_empty() => Err(Refusal::UnknownWorkload { wanted: wanted.into(), all }),
        _ => Err(Refusal::NoDeployment),
    }
}

/// The objects as YAML, with no Secret's values.
pub fn redacted(objects: &[Value]) -> String {
    let shown = |object: &Value| {
        let mut object = object.clone();
        let fields =
            if kind(&object) == "Secret" { &["/data", "/stringData", "/metadata/annotations"][..] } else { &[] };
        for field in fields {
            let values = object.pointer_mut(field).and_then(Value::as_object_mut).into_iter().flatten();
            values.filter(|(key, _)| !key.starts_with("helm.sh/")).for_each(|(_, value)| *value = "REDACTED".into());
        }
        format!("---\n{}", serde_saphyr::to_string(&object).unwrap_or_default())
    };
    objects.iter().map(shown).collect()
}
