//! Translates Argo Rollouts' and Flagger's templates into ours, so that one planner and one engine run them all.

mod argo;
mod argo_providers;
mod flagger;
mod go_template;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use argo::{mark_dry_run, mark_dry_run_in, used_variables};
pub use flagger::argument_of;

use super::documents::{Fault, fault, leniently, text};
use haldane_api::{Foreign, Group, TemplateKind, TemplateSpec};

const PROVIDERS: &str =
    "haldane cannot run this provider: use Prometheus, Datadog, CloudWatch, a web endpoint or a Job";

/// The group and kind of another tool's template. None for any other object.
pub fn family(object: &Value) -> Option<(Group, TemplateKind)> {
    match (text(object, "/apiVersion").split('/').next()?, text(object, "/kind")) {
        ("argoproj.io", "AnalysisTemplate") => Some((Group::Argo, TemplateKind::AnalysisTemplate)),
        ("argoproj.io", "ClusterAnalysisTemplate") => Some((Group::Argo, TemplateKind::ClusterAnalysisTemplate)),
        ("flagger.app", "MetricTemplate") => Some((Group::Flagger, TemplateKind::MetricTemplate)),
        _ => None,
    }
}

/// Translates another tool's template into ours. One that cannot be run keeps its fault, for whoever uses it.
pub fn translate(group: Group, object: &Value) -> TemplateSpec {
    let translated = match group {
        Group::Flagger => flagger::translate(text(object, "/metadata/name"), &object["spec"]),
        Group::Argo | Group::Haldane => argo::translate(&object["spec"]),
    };
    translated.unwrap_or_else(|fault| TemplateSpec {
        foreign: Some(Foreign { fault: Some(fault), ..Foreign::default() }.into()),
        ..TemplateSpec::default()
    })
}

/// A field that is not known may change a verdict, so it is refused.
fn read<T: DeserializeOwned>(value: &Value, root: &str) -> Result<T, Fault> {
    let (parsed, unknown) = leniently(value, root);
    match unknown.first() {
        Some(field) if field.rsplit('.').nth(1) == Some("provider") && field.contains("metrics[") => {
            Err(fault(field, PROVIDERS))
        }
        Some(field) => Err(fault(field, "haldane cannot run this field: correct or remove it")),
        None => parsed,
    }
}

/// Our name for a metric of theirs, which may have spaces and other signs that ours cannot.
pub fn metric_name(theirs: &str) -> String {
    let words =
        theirs.split(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").trim_start_matches(['_', '.', '-']).chars().take(63).collect()
}

/// The field of their template that one of the translation came from.
pub fn their_field(group: Group, ours: &str) -> String {
    let Some((metric, field)) = ours.split_once("].").filter(|(metric, _)| metric.starts_with("spec.metrics[")) else {
        return ours.into();
    };
    let renamed = |names: &[(&str, &str)]| {
        let renamed = names.iter().find_map(|(ours, theirs)| Some(format!("{theirs}{}", field.strip_prefix(ours)?)));
        renamed.unwrap_or(field.into())
    };
    match group {
        Group::Haldane => ours.into(),
        Group::Argo => format!("{metric}].{}", renamed(&argo::FIELDS)),
        Group::Flagger => renamed(&flagger::FIELDS),
    }
}
