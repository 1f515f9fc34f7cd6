//! Turns a Canary's references into the gates and checks of their templates.

use super::gate;
use super::{ALL_METRICS, InTemplate, Problem, Reach, Templates, check_template, checks, foreign};
use crate::analysis::render;
use haldane_api::{
    Check, Gate, Group, MAX_METRICS, MAX_TEMPLATES, Metric, Reason, TemplateKind, TemplateRef, TemplateSpec,
};
use haldane_base::{Cause, Fault, at_most, fault};
use haldane_providers::metric::Common;
use haldane_providers::{Arg, Args, Fields, Source};

const FAMILIES: [(Group, TemplateKind); 5] = [
    (Group::Haldane, TemplateKind::AnalysisTemplate),
    (Group::Haldane, TemplateKind::ClusterAnalysisTemplate),
    (Group::Argo, TemplateKind::AnalysisTemplate),
    (Group::Argo, TemplateKind::ClusterAnalysisTemplate),
    (Group::Flagger, TemplateKind::MetricTemplate),
];

/// The gates and checks of the templates that are listed at `field`, and of those that they include.
pub fn gates_and_checks(
    field: &str,
    listed: &[TemplateRef],
    templates: &Templates,
    pace: &Gate,
    reach: &Reach,
) -> Result<(Vec<Gate>, Vec<Check>), Problem> {
    let (mut all, mut all_checks): (Vec<Gate>, _) = Default::default();
    for (index, reference) in listed.iter().enumerate() {
        let (field, mut gates, mut patterns) = (format!("{field}[{index}]"), Vec::new(), Vec::new());
        let (run_jobs, mut own) = (reference.run_jobs, Vec::new());
        for (reference, template) in with_includes(&field, reference, templates)? {
            let dry_run = template.foreign.iter().flat_map(|foreign| &foreign.dry_run);
            patterns.extend(dry_run.map(|pattern| (title(&reference), pattern)));
            gates.extend(own_gates(&field, &reference, template, pace, reach)?);
            own.extend(own_checks(&field, &TemplateRef { run_jobs, ..reference }, template)?);
        }
        for (title, pattern) in patterns {
            let metrics = gates.iter_mut().map(|gate| (gate.name.as_str(), &mut gate.advisory));
            let metrics =
                metrics.chain(own.iter_mut().map(|check: &mut Check| (check.name.as_str(), &mut check.advisory)));
            foreign::mark_dry_run(pattern, metrics).map_err(|cure| fault(&format!("{title}spec.dryRun"), cure))?;
        }
        // Argo runs a template once, though it is both listed and included.
        gates.retain(|gate| reference.family().0 != Group::Argo || !all.contains(gate));
        all.extend(gates);
        checks::add(&mut all_checks, own, None)?;
        at_most(MAX_METRICS, all.len(), ALL_METRICS)?;
    }
    Ok((all, all_checks))
}

fn title(reference: &TemplateRef) -> String {
    format!("{} {}: ", reference.family().1, reference.name)
}

/// The template, and each that it includes, once. An included one takes the arguments of the one that includes it.
pub fn with_includes<'a>(
    field: &str,
    reference: &TemplateRef,
    templates: &Templates<'a>,
) -> Result<Vec<(TemplateRef, &'a TemplateSpec)>, Problem> {
    if !FAMILIES.contains(&reference.family()) {
        let (group, kind) = reference.family();
        let cure = format!("{group} has no {kind}: correct it, or the apiGroup");
        return Err(fault(&format!("{field}.kind"), cure).into());
    }
    let find = |field: &str, wanted: &TemplateRef| templates(wanted).ok_or_else(|| not_found(field, wanted, templates));
    let (mut found, mut next) = (vec![(reference.clone(), find(field, reference)?)], 0);
    while let Some((parent, template)) = found.get(next).cloned() {
        let field = format!("{}spec.templates", title(&parent));
        let defaults = template.args.iter().filter_map(|arg| Some((arg.name.clone(), arg.default.clone()?)));
        for include in template.foreign.iter().flat_map(|foreign| &foreign.includes) {
            if found.iter().all(|(known, _)| (known.family(), &known.name) != (include.family(), &include.name)) {
                let included = find(&field, include)?;
                let lacks = |name: &String| included.args.iter().any(|arg| arg.name == *name && arg.default.is_none());
                let inherited = defaults.clone().filter(|(name, value)| lacks(name) && !value.0.is_empty());
                let args = inherited.chain(parent.args.clone()).collect();
                found.push((TemplateRef { args, ..include.clone() }, included));
                at_most(MAX_TEMPLATES, found.len(), &field)?;
            }
        }
        next += 1;
    }
    Ok(found)
}

/// The gates of a template's own metrics, without those of the templates that it includes.
pub fn own_gates(
    field: &str,
    reference: &TemplateRef,
    template: &TemplateSpec,
    pace: &Gate,
    reach: &Reach,
) -> Result<Vec<Gate>, Problem> {
    let ((group, kind), title) = (reference.family(), title(reference));
    check_template(template, &title)?;
    check_reference(field, reference, template)?;
    let args = arguments(field, reference, template)?;
    if kind == TemplateKind::MetricTemplate
        && ["min", "max"].iter().all(|name| args.get(*name).is_none_or(|arg| !arg.is_given))
    {
        let cure = format!("{} has no bounds of its own, so the gate cannot fail: set min or max", reference.name);
        return Err(Fault { cause: Cause::NoBounds, ..fault(&format!("{field}.min"), cure) }.into());
    }
    let gate = |(index, metric): (usize, &Metric)| {
        let fields = Fields {
            args: &args,
            is_shared: kind == TemplateKind::ClusterAnalysisTemplate || template.is_served,
            is_foreign: group != Group::Haldane,
            ..Fields::plain(format!("{title}spec.metrics[{index}]"))
        };
        let renamed = reference.metric_name.clone().map(|name| Metric { name, ..metric.clone() });
        gate::build(renamed.as_ref().unwrap_or(metric), &fields, pace, reach).map_err(|fault| {
            let theirs = foreign::their_field(group, fault.field.strip_prefix(&title).unwrap_or_default());
            let argument = filling_argument(&fault, metric, &fields.path).map(|name| format!("{field}.{name}"));
            let in_template = Some(InTemplate { field: format!("{title}{theirs}"), argument }.into());
            Problem { in_template, ..fault.into() }.worded(str::to_owned)
        })
    };
    template.metrics.iter().enumerate().map(gate).collect()
}

/// A template's own checks. Whoever may write a template of the namespace may not be allowed to run pods there.
pub fn own_checks(field: &str, reference: &TemplateRef, template: &TemplateSpec) -> Result<Vec<Check>, Fault> {
    if template.checks.is_empty() {
        return Ok(Vec::new());
    }
    if !reference.run_jobs.unwrap_or(reference.family().1 == TemplateKind::ClusterAnalysisTemplate) {
        let cure = format!(
            "{} has checks, whose Jobs can use any service account here: set it to true if you trust whoever may write that template",
            reference.name
        );
        return Err(fault(&format!("{field}.runJobs"), cure));
    }
    let args = arguments(field, reference, template)?;
    checks::build(&template.checks, &Fields { args: &args, ..Fields::plain(format!("{}spec", title(reference))) }, true)
}

fn check_reference(field: &str, reference: &TemplateRef, template: &TemplateSpec) -> Result<(), Fault> {
    const ONLY_FLAGGERS: &str = "only a MetricTemplate takes it: remove it";
    let is_flaggers = reference.family().0 == Group::Flagger;
    let is_private = |Common { secret_ref, connection, .. }: Common| {
        secret_ref.is_some() || connection.is_some_and(|connection| !connection.headers.is_empty())
    };
    let is_private = |metric| Gate::of_source(metric).sources().map(Source::common).any(is_private);
    Fields::plain(field.into()).refuse_first([
        ("min", reference.min.is_some() && !is_flaggers, ONLY_FLAGGERS),
        ("max", reference.max.is_some() && !is_flaggers, ONLY_FLAGGERS),
        ("namespace", reference.namespace.is_some() && !is_flaggers, ONLY_FLAGGERS),
        (
            "namespace",
            reference.namespace.is_some() && template.metrics.iter().any(is_private),
            "the template has a Secret or headers, which are its own namespace's: copy both here, and remove this",
        ),
        (
            "metricName",
            reference.metric_name.is_some() && template.metrics.len() != 1,
            "the template has several metrics: remove it",
        ),
    ])
}

/// The template may be shared and sound, so a fault's message says which argument fills the field.
fn filling_argument(fault: &Fault, metric: &Metric, metric_path: &str) -> Option<String> {
    let pointer = fault.field.strip_prefix(metric_path)?.replace('.', "/");
    let mut variables = render::variables(serde_json::json!(metric).pointer(&pointer)?.as_str()?);
    // In `errors` a label comes before its values, which are what can be wrong.
    variables.pop().filter(|last| (variables.is_empty() || pointer.ends_with("/errors")) && last.starts_with("args."))
}

fn not_found(field: &str, wanted: &TemplateRef, templates: &Templates) -> Problem {
    let (group, name) = (wanted.family().0, &wanted.name);
    let namesake = FAMILIES.into_iter().find(|&family| templates(&TemplateRef::to(family, name)).is_some());
    let cure = match namesake {
        Some((other, kind)) if other == group => format!("set `kind: {kind}` to use the one that exists"),
        Some((other, kind)) => format!("set `apiGroup: {other}` and `kind: {kind}` to use the one that exists"),
        None => "apply it, or correct the name".into(),
    };
    let cause = if namesake.is_none() { Cause::NoSuchTemplate } else { Cause::Other };
    let problem = Fault { cause, ..fault(field, format!("{}: {cure}", absence(wanted))) }.into();
    Problem { reason: Reason::TemplateNotFound, missing_template: Some(wanted.clone().into()), ..problem }
}

/// The words for a template that does not exist.
pub fn absence(wanted: &TemplateRef) -> String {
    let (group, kind) = wanted.family();
    let of_group = if group == Group::Haldane { String::new() } else { format!(" of {group}") };
    format!("there is no {kind}{of_group} named {}", wanted.name)
}

fn arguments(field: &str, reference: &TemplateRef, template: &TemplateSpec) -> Result<Args, Fault> {
    let known: Vec<&str> = template.args.iter().map(|arg| arg.name.as_str()).collect();
    // Both other tools hand every argument to every template.
    let unknown = reference.args.keys().find(|name| !known.contains(&name.as_str()) && template.foreign.is_none());
    if let Some(unknown) = unknown {
        let cure = if known.is_empty() { "it takes none".into() } else { format!("use one of {}", known.join(", ")) };
        let cure = format!("{} has no such argument: {cure}", reference.name);
        return Err(fault(&format!("{field}.args.{unknown}"), cure));
    }
    let value = |arg: &haldane_api::Argument| {
        let at = |cure: &str| fault(&format!("{field}.args.{}", arg.name), cure);
        let bound = [("min", &reference.min), ("max", &reference.max)].into_iter().find(|(name, _)| *name == arg.name);
        let given = bound.and_then(|(_, bound)| bound.as_ref()).or(reference.args.get(&arg.name));
        match given.or(arg.default.as_ref()) {
            Some(value) if value.0.len() > 1024 => Err(at("it is too long: keep to 1024 bytes")),
            Some(value) => Ok((arg.name.clone(), Arg { value: value.0.clone(), is_given: given.is_some() })),
            None => Err(at("the template has no default for it: give a value")),
        }
    };
    template.args.iter().map(value).collect()
}
