//! Turns a Canary and its templates into one validated [`Plan`], or says which field is wrong.

pub mod documents;
mod fields;
mod gate;
mod reach;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use gate::MIN_INTERVAL;
pub use reach::{Reach, parse_address};

use crate::api::{
    Analysis, CanarySpec, Gate, MAX_ARGS, MAX_METRICS, MAX_PHASES, MAX_TEMPLATES, Phase, PhaseSpec, Plan, Reason, Span,
    TemplateKind, TemplateRef, TemplateSpec, names,
};
use fields::Fields;
use gate::Pace;

const DEFAULT_PERCENTS: [u32; 4] = [10, 25, 50, 100];
/// The plan is stored in the status, which is written at every reading.
const MAX_PLAN_BYTES: usize = 128 * 1024;

/// Why a Canary is `Invalid`. The message names the field and the cure.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    fn at(field: &str, cure: impl std::fmt::Display) -> Self {
        Self::new(Reason::InvalidSpec, format!("{field}: {cure}"))
    }
}

pub type Templates<'a> = dyn Fn(TemplateKind, &str) -> Option<&'a TemplateSpec> + 'a;

pub fn build(spec: &CanarySpec, templates: &Templates, reach: &Reach) -> Result<Plan, Problem> {
    let none = Analysis::default();
    let analysis = spec.analysis.as_ref().unwrap_or(&none);
    let fields = Fields::plain("spec.analysis".into());
    let pace = Pace::DEFAULT.overridden(
        &fields,
        &analysis.interval,
        &analysis.breach_limit,
        &analysis.passes,
        &analysis.warm_up,
    )?;
    let phases = phases(&spec.phases)?;

    at_most(MAX_TEMPLATES, analysis.templates.len(), "spec.analysis.templates")?;
    let mut gates = Vec::new();
    for (index, reference) in analysis.templates.iter().enumerate() {
        gates.extend(template_gates(&format!("spec.analysis.templates[{index}]"), reference, templates, pace, reach)?);
    }
    at_most(MAX_METRICS, gates.len() + analysis.metrics.len(), "spec.analysis.metrics, with those of its templates")?;
    for (index, metric) in analysis.metrics.iter().enumerate() {
        gates.push(gate::build(metric, &Fields::plain(format!("spec.analysis.metrics[{index}]")), pace, reach)?);
    }
    check_gates(&gates, &phases)?;

    let queries =
        serde_json::json!(gates.iter().map(|gate| (&gate.name, &gate.prometheus)).collect::<Vec<_>>()).to_string();
    if queries.len() > MAX_PLAN_BYTES {
        return Err(Problem::at("spec.analysis", "the queries add up to over 128 KiB: use recording rules"));
    }
    Ok(Plan {
        phases,
        digest: names::digest(queries.as_bytes()),
        gates,
        hold_limit: fields.duration("holdLimit", &analysis.hold_limit, Span::secs(1))?.unwrap_or(Span::secs(30 * 60)),
        on_hold_limit: analysis.on_hold_limit.unwrap_or_default(),
    })
}

fn at_most(limit: usize, length: usize, field: &str) -> Result<(), Problem> {
    if length > limit { Err(Problem::at(field, format!("there are {length}: keep at most {limit}"))) } else { Ok(()) }
}

fn phases(specs: &[PhaseSpec]) -> Result<Vec<Phase>, Problem> {
    let plain = |percent| Phase { percent, ..Phase::default() };
    if specs.is_empty() {
        return Ok(DEFAULT_PERCENTS.map(plain).into());
    }
    at_most(MAX_PHASES, specs.len(), "spec.phases")?;
    let mut phases: Vec<Phase> = Vec::new();
    for (index, spec) in specs.iter().enumerate() {
        let fields = Fields::plain(format!("spec.phases[{index}]"));
        let percent = spec.percent;
        if !(1..=100).contains(&percent) {
            return Err(fields.problem("percent", format!("{percent} is out of range: use 1 to 100")));
        }
        if let Some(before) = phases.last().map(|phase| phase.percent).filter(|&before| before >= percent) {
            return Err(
                fields.problem("percent", format!("{percent} comes after {before}: put the phases in rising order"))
            );
        }
        let min_duration = fields.duration("minDuration", &spec.min_duration, Span::ZERO)?.unwrap_or_default();
        phases.push(Phase { percent, min_duration, approval: spec.approval.unwrap_or_default() });
    }
    if phases.last().is_some_and(|phase| phase.percent < 100) {
        phases.push(plain(100));
    }
    Ok(phases)
}

fn template_gates(
    field: &str,
    reference: &TemplateRef,
    templates: &Templates,
    pace: Pace,
    reach: &Reach,
) -> Result<Vec<Gate>, Problem> {
    let (kind, name) = (reference.kind.unwrap_or_default(), &reference.name);
    let template = templates(kind, name).ok_or_else(|| not_found(field, kind, name, templates))?;
    at_most(MAX_ARGS, template.args.len(), &format!("{kind} {name}: spec.args"))?;
    at_most(MAX_METRICS, template.metrics.len(), &format!("{kind} {name}: spec.metrics"))?;
    if template.metrics.is_empty() {
        return Err(Problem::at(&format!("{kind} {name}: spec.metrics"), "there is none: add a metric"));
    }
    let args = arguments(field, reference, template)?;
    let gate = |(index, metric): (usize, &crate::api::Metric)| {
        let fields = Fields { path: format!("{kind} {name}: spec.metrics[{index}]"), args: &args };
        let address = metric.prometheus.address.as_deref().unwrap_or_default();
        if kind == TemplateKind::ClusterAnalysisTemplate && address.contains("{{") {
            return Err(
                fields.problem("prometheus.address", "a cluster template's address takes no arguments: write the URL")
            );
        }
        gate::build(metric, &fields, pace, reach)
    };
    template.metrics.iter().enumerate().map(gate).collect()
}

fn not_found(field: &str, kind: TemplateKind, name: &str, templates: &Templates) -> Problem {
    let other = match kind {
        TemplateKind::AnalysisTemplate => TemplateKind::ClusterAnalysisTemplate,
        TemplateKind::ClusterAnalysisTemplate => TemplateKind::AnalysisTemplate,
    };
    let cure = match templates(other, name) {
        Some(_) => format!("set `kind: {other}` to use the one that exists"),
        None => "apply it, or correct the name".into(),
    };
    Problem::new(Reason::TemplateNotFound, format!("{field}: there is no {kind} named {name}: {cure}"))
}

fn arguments(
    field: &str,
    reference: &TemplateRef,
    template: &TemplateSpec,
) -> Result<BTreeMap<String, String>, Problem> {
    let known: Vec<&str> = template.args.iter().map(|arg| arg.name.as_str()).collect();
    if let Some(unknown) = reference.args.keys().find(|name| !known.contains(&name.as_str())) {
        let cure = if known.is_empty() { "it takes none".into() } else { format!("use one of {}", known.join(", ")) };
        return Err(Problem::at(
            &format!("{field}.args.{unknown}"),
            format!("{} has no such argument: {cure}", reference.name),
        ));
    }
    let value = |arg: &crate::api::Argument| {
        let at = |cure: &str| Problem::at(&format!("{field}.args.{}", arg.name), cure);
        match reference.args.get(&arg.name).or(arg.default.as_ref()) {
            Some(value) if value.0.len() > 1024 => Err(at("it is too long: keep to 1024 bytes")),
            Some(value) => Ok((arg.name.clone(), value.0.clone())),
            None => Err(at("the template has no default for it: give a value")),
        }
    };
    template.args.iter().map(value).collect()
}

fn check_gates(gates: &[Gate], phases: &[Phase]) -> Result<(), Problem> {
    if gates.is_empty() && !phases.iter().any(|phase| phase.approval) {
        let cure = "nothing could stop a bad release: add templates or metrics, or `approval: true` on a phase";
        return Err(Problem::at("spec.analysis", cure));
    }
    for (index, gate) in gates.iter().enumerate() {
        if gates[..index].iter().any(|earlier| earlier.name == gate.name) {
            return Err(Problem::at("spec.analysis", format!("two metrics are named {}: rename one", gate.name)));
        }
    }
    Ok(())
}
