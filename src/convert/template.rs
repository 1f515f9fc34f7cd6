//! Their template as one of ours. It is the translation that runs theirs unchanged.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Conversion, doubts, services};
use crate::lint::{self, Rule};
use haldane_api::{Argument, Gate, Group, Metric, TemplateKind, TemplateSpec};
use haldane_core::analysis::{foreign_label, render};
use haldane_core::plan::documents::{Fault, NamedTemplate, fault};
use haldane_core::plan::{self, foreign};

/// The fields in which a cluster template of ours takes no argument.
const DESTINATIONS: [&str; 7] = [
    "/prometheus/address",
    "/prometheus/headers",
    "/prometheus/credentials",
    "/datadog/site",
    "/web/url",
    "/web/headers",
    "/web/credentials",
];

/// The kind of ours that a template of their kind becomes.
pub fn our_kind(theirs: TemplateKind) -> TemplateKind {
    if theirs == TemplateKind::ClusterAnalysisTemplate { theirs } else { TemplateKind::AnalysisTemplate }
}

/// Their template under our group and kind, with the spec that it was converted to.
pub fn as_ours(theirs: &NamedTemplate, spec: TemplateSpec) -> NamedTemplate {
    NamedTemplate { group: Group::Haldane, kind: our_kind(theirs.kind), spec, ..theirs.clone() }
}

/// The spec of their template as one of ours, with the metrics of all that it includes.
pub fn ours(conversion: &Conversion, theirs: &NamedTemplate) -> Result<TemplateSpec, Fault> {
    let find = |wanted: &_| match theirs.is(wanted) {
        true => Some(&theirs.spec),
        false => conversion.find(wanted).map(|index| &conversion.templates[index].0.spec),
    };
    let in_files = |problem: plan::Problem| {
        let plan::Problem { field, cure, .. } = problem.in_files();
        fault(field.rsplit(": ").next().unwrap_or_default(), cure)
    };
    let all = plan::with_includes("spec", &theirs.reference(), &find).map_err(in_files)?;
    let mut ours = TemplateSpec::default();
    for (reference, template) in &all {
        let named = lint::named(reference, TemplateSpec::clone(template));
        if let Some((_, field, cure)) = lint::check_template(&named).into_iter().find(|it| it.0 == Rule::Invalid) {
            let title = if named.is(&theirs.reference()) { String::new() } else { format!("{}: ", named.name) };
            return Err(fault(&(title + &field), cure));
        }
        ours.metrics.extend(template.metrics.iter().cloned());
        ours.checks.extend(template.checks.iter().cloned());
        template.args.iter().for_each(|arg| add_argument(&mut ours.args, arg));
    }
    for pattern in all.iter().flat_map(|(_, template)| &template.foreign).flat_map(|foreign| &foreign.dry_run) {
        foreign::mark_dry_run_in(pattern, &mut ours.metrics, &mut ours.checks)
            .map_err(|cure| fault("spec.dryRun", cure))?;
    }
    if theirs.kind == TemplateKind::ClusterAnalysisTemplate {
        ours.metrics = ours.metrics.iter().map(|metric| with_defaults_in_destinations(metric, &ours.args)).collect();
    }
    services::pick_pods_instead(conversion.objects, &theirs.name, &mut ours);
    let used = foreign::used_variables(&ours.metrics, &ours.checks);
    ours.args.retain(|arg| used.contains(&format!("args.{}", arg.name)));
    Ok(ours)
}

/// Adds an argument. Of two with one name, the first that has a value gives it.
fn add_argument(args: &mut Vec<Argument>, more: &Argument) {
    match args.iter_mut().find(|arg| arg.name == more.name) {
        Some(arg) if arg.default.as_ref().is_none_or(|default| default.0.is_empty()) => {
            arg.default = more.default.clone().filter(|default| !default.0.is_empty() || arg.default.is_some());
        }
        Some(_) => {}
        None => args.push(more.clone()),
    }
}

fn with_defaults_in_destinations(metric: &Metric, args: &[Argument]) -> Metric {
    let default =
        |variable: &str| args.iter().find(|arg| variable.strip_prefix("args.") == Some(&arg.name))?.default.clone();
    let mut written = json!(metric);
    for pointer in DESTINATIONS {
        let texts: Vec<&mut Value> = match written.pointer_mut(pointer) {
            Some(Value::Object(fields)) => fields.values_mut().collect(),
            other => other.into_iter().collect(),
        };
        for text in texts {
            let whole = text.as_str().unwrap_or_default();
            let (place, query) =
                whole.split_at(whole.find('?').filter(|_| pointer == "/web/url").unwrap_or(whole.len()));
            if let Ok(filled) = render::text(place, &|variable| Ok(default(variable).map(|value| value.0))) {
                *text = (filled + query).into();
            }
        }
    }
    Metric::deserialize(&written).unwrap_or(metric.clone())
}

/// Converts their template to one of ours, and notes what did not carry over.
pub fn convert(conversion: &mut Conversion, theirs: &NamedTemplate) -> Result<(), Fault> {
    let (spec, kind) = (ours(conversion, theirs)?, our_kind(theirs.kind));
    let written = &conversion.theirs["spec"];
    if services::pick_pods_instead(conversion.objects, &theirs.name, &mut theirs.spec.clone()) {
        conversion.note("spec.metrics", "a query that picked pods by the canary's or the preview's Service now picks them by name, so its series need the label `pod`");
    }
    if written["templates"][0].is_object() {
        conversion.note("spec.templates", "their metrics are written out here");
    }
    if !written["measurementRetention"].is_null() {
        conversion.note("spec.measurementRetention", "did not carry over: each run keeps its latest readings");
    }
    if theirs.group == Group::Flagger {
        conversion.note("min and max", "a MetricTemplate has no bounds, so give one of these arguments, or a default, as a bare number in the query's own unit");
    }
    for (index, metric) in written["metrics"].as_array().into_iter().flatten().enumerate() {
        let (field, has) = (format!("spec.metrics[{index}]"), |name: &str| !metric[name].is_null());
        if metric["provider"]["job"].is_object() {
            conversion.note(&field, "it is now a check, whose Job runs once in each phase, for 10m unless it has a timeout. $(HALDANE_HOST) reaches only the new version");
            let of_job = (!metric["provider"]["job"]["metadata"].is_null()).then_some("provider.job.metadata");
            for name in
                ["count", "interval", "initialDelay", "failureLimit"].into_iter().filter(|name| has(name)).chain(of_job)
            {
                conversion.note(&format!("{field}.{name}"), "did not carry over");
            }
        } else if has("count") && has("consecutiveSuccessLimit") {
            conversion.note(
                &format!("{field}.count"),
                "did not carry over: readings go on until the passes in a row, or a limit",
            );
        } else if has("interval") && !has("count") && !has("consecutiveSuccessLimit") {
            conversion.note(&field, "it has no count, so each phase needs the Canary's number of passes");
        }
    }
    for metric in &spec.metrics {
        let gate = Gate::of_source(metric);
        if let Some(why) = gate.source().and_then(foreign_label) {
            conversion.note(super::TO_MEND, format!("{}: {why}", metric.name));
        }
        doubts::note(conversion, metric);
        if gate.source().is_some_and(|source| source.common().secret_ref.is_some())
            || json!((metric, &spec.args)).to_string().contains("{{ secrets.")
        {
            let place = if kind == TemplateKind::AnalysisTemplate { "this" } else { "the controller's" };
            conversion
                .note("Secrets", format!("put them in {place} namespace, with the label haldane.dev/credentials=true"));
        }
    }
    let differ = |(theirs, ours)| Gate::of_source(theirs) != Gate::of_source(ours);
    if kind == TemplateKind::ClusterAnalysisTemplate && theirs.spec.metrics.iter().zip(&spec.metrics).any(differ) {
        conversion.note(
            "spec.args",
            "a cluster template's addresses and headers take no arguments, so their defaults are written there",
        );
    }
    let converted = as_ours(theirs, spec);
    for (_, field, cure) in lint::check_template(&converted).into_iter().filter(|(rule, ..)| *rule == Rule::Invalid) {
        conversion.note(super::TO_MEND, format!("{field}: {cure}"));
    }
    conversion.print("haldane.dev/v1", &kind.to_string(), converted.spec)
}
