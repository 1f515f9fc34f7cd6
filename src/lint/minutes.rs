//! Bounds such as `50m`, which are minutes here and thousandths in Kubernetes.

use super::{Flaw, Rule};
use haldane_api::{Metric, Scalar, TemplateRef, TemplateSpec};
use haldane_core::analysis::{quantity, render};

/// A metric's fields that hold a value of it.
fn bounds(metric: &Metric) -> impl Iterator<Item = (&'static str, &Scalar)> {
    let slower_than = metric.judge.as_ref().map_or(&None, |judge| &judge.slower_than);
    [("min", &metric.min), ("max", &metric.max), ("critical", &metric.critical), ("judge.slowerThan", slower_than)]
        .into_iter()
        .filter_map(|(field, written)| Some((field, written.as_ref()?)))
}

fn argument(Scalar(written): &Scalar) -> Option<&str> {
    render::lone_variable(written)?.strip_prefix("args.")
}

fn flaw(field: String, Scalar(written): &Scalar) -> Option<Flaw> {
    Some((Rule::Minutes, field, quantity::minutes_or_thousandths(quantity::bare_minutes(written)?)))
}

/// Finds bare minutes in a metric's bounds, or the defaults that fill them. `path` is the metric's.
/// The planner refuses a large one.
pub fn in_metric(metric: &Metric, template: &TemplateSpec, path: &str) -> Vec<Flaw> {
    let of_bound = |(field, written): (&str, &Scalar)| {
        let default = template.args.iter().find(|arg| Some(arg.name.as_str()) == argument(written));
        let written = default.and_then(|arg| arg.default.as_ref()).unwrap_or(written);
        flaw(format!("{path}.{field}"), written).filter(|_| quantity::parse(&written.0).is_ok())
    };
    bounds(metric).filter_map(of_bound).collect()
}

/// Finds bare minutes in the arguments that fill a bound. Without the template, their names have to tell.
pub fn in_arguments(reference: &TemplateRef, template: Option<&TemplateSpec>, path: &str) -> Vec<Flaw> {
    let of_argument = |(name, written): (&String, &Scalar)| {
        let is_bound = match template {
            Some(template) => {
                let mut all = template.metrics.iter().flat_map(bounds);
                quantity::parse(&written.0).is_ok() && all.any(|(_, bound)| argument(bound) == Some(name))
            }
            None => ["min", "max", "critical"].iter().any(|start| name.starts_with(start)),
        };
        flaw(format!("{path}.args.{name}"), written).filter(|_| is_bound)
    };
    reference.args.iter().filter_map(of_argument).collect()
}
