//! Turns a Canary and its templates into one validated [`Plan`], or says which field is wrong.

pub mod arguments;
pub mod checks;
pub mod documents;
pub mod foreign;
mod gate;
mod in_place;
mod phases;
pub mod rollback_surge;
pub mod routing;
mod target;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::json;

pub use gate::{MIN_INTERVAL, example_subject};
pub use in_place::for_mode_in_force;
pub use phases::DEFAULT_PERCENTS;

pub use template::with_includes;

use haldane_api::{
    Analysis, CanarySpec, Check, DEFAULT_HOLD_LIMIT, Gate, Group, MAX_ARGS, MAX_HISTORY, MAX_METRICS, MAX_TEMPLATES,
    Mode, PhaseSpec, Plan, Reason, ReleaseStrategy, Scalar, TemplateKind, TemplateRef, TemplateSpec,
};
use haldane_base::{Cause, Fault, Span, at_most, fault, names};
use haldane_providers::Fields;
pub use haldane_providers::{MAX_DURATION, Reach, parse_address};

/// The plan is stored in the status, which is written at every reading.
const MAX_PLAN_BYTES: usize = 128 * 1024;
const DEFAULT_MAX_RESTARTS: u32 = 1;
const ALL_METRICS: &str = "spec.analysis.metrics, with those of its templates";

/// Why a Canary is `Invalid`. The message names the field and the cure.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    /// The field that the message starts with, if it names one.
    pub field: String,
    /// The rest of the message.
    pub cure: String,
    /// Which problem it is, for a caller that treats it apart.
    pub cause: Cause,
    /// The reference to a template that does not exist, if that is the problem.
    pub missing_template: Option<Box<TemplateRef>>,
    /// Where in a template the problem is, if it is in one of its metrics.
    pub in_template: Option<Box<InTemplate>>,
}

/// A field of a template's metric, as the template's author and its user know it.
#[derive(Clone, Debug, PartialEq)]
pub struct InTemplate {
    /// The template's title and the field's path, which for another tool's template is that tool's.
    pub field: String,
    /// The path of the argument that fills the field, if one does.
    pub argument: Option<String>,
}

impl Problem {
    /// A problem that names no field.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let (message, field) = (message.into(), String::new());
        Self {
            reason,
            cure: message.clone(),
            message,
            field,
            cause: Cause::Other,
            missing_template: None,
            in_template: None,
        }
    }

    /// Words the message anew. `shown` gives each path as the reader knows it.
    pub fn worded(mut self, shown: impl Fn(&str) -> String) -> Self {
        if let Some(at) = &mut self.in_template {
            at.argument = at.argument.as_deref().map(&shown);
        }
        let field = self.in_template.as_ref().map_or(&self.field, |at| &at.field);
        Self { message: format!("{}: {}", shown(field), self.cure_with_hint()), ..self }
    }

    /// The cure, and which argument fills the field, if one does.
    pub fn cure_with_hint(&self) -> String {
        let argument = self.in_template.as_ref().and_then(|at| at.argument.as_ref());
        argument.map_or_else(|| self.cure.clone(), |path| format!("{} (set it with {path})", self.cure))
    }

    /// The problem as a command that reads files tells it, where nothing can be applied.
    pub fn in_files(self) -> Self {
        let Some(wanted) = self.missing_template.as_ref().filter(|_| self.cause == Cause::NoSuchTemplate) else {
            return self;
        };
        Self { cure: format!("{}: give its file too, or correct the name", template::absence(wanted)), ..self }
            .worded(str::to_owned)
    }
}

impl From<Fault> for Problem {
    fn from(Fault { field, cure, cause }: Fault) -> Self {
        Self { field, cause, ..Self::new(Reason::InvalidSpec, cure) }.worded(str::to_owned)
    }
}

/// Finds the template that a reference is to.
pub type Templates<'a> = dyn Fn(&TemplateRef) -> Option<&'a TemplateSpec> + 'a;

/// A ClusterAnalysisTemplate whose `enforce` selects the Canary.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub name: &'a str,
    pub template: &'a TemplateSpec,
    pub allow_args: &'a [String],
}

/// Turns a Canary, its templates and the policies that select it into a plan, or says which field is wrong.
pub fn build(spec: &CanarySpec, templates: &Templates, policies: &[Policy], reach: &Reach) -> Result<Plan, Problem> {
    let (kind, none) = (target::check(spec)?, Analysis::default());
    let analysis = spec.analysis.as_ref().unwrap_or(&none);
    let fields = Fields::plain("spec.analysis".into());
    let Analysis { interval, breach_limit, passes, warm_up, min_share, .. } = analysis;
    let usual = Gate { retrial: analysis.retrial.unwrap_or_default(), ..gate::default_pace() };
    let pace = &gate::paced(&usual, &fields, [interval, breach_limit, passes, warm_up, min_share])?;
    rollback_surge::read(spec)?;
    spec.routing.as_deref().map(routing::check).transpose()?;
    let phases = phases::build(&spec.phases, spec.strategy == Some(ReleaseStrategy::Standard), spec.routing.is_some())?;
    at_most(MAX_HISTORY as usize, spec.history_limit.unwrap_or(0) as usize, "spec.historyLimit")?;
    crate::hours::parse_windows(&spec.windows)?;

    let mut all_checks = checks::build(&spec.checks, &Fields::plain("spec".into()), false)?;
    let mut gates_with = |field: &str, listed: &[TemplateRef], numbers: &[u32]| -> Result<Vec<Gate>, Problem> {
        at_most(MAX_TEMPLATES, listed.len(), field)?;
        let (mut gates, own_checks) = template::gates_and_checks(field, listed, templates, pace, reach)?;
        checks::add(&mut all_checks, own_checks, Some(numbers))?;
        at_most(MAX_METRICS, gates.len() + analysis.metrics.len(), ALL_METRICS)?;
        for (index, metric) in analysis.metrics.iter().enumerate() {
            gates.push(gate::build(metric, &Fields::plain(format!("spec.analysis.metrics[{index}]")), pace, reach)?);
        }
        for policy in policies {
            enforce(*policy, &[listed, &analysis.templates].concat(), &mut gates, reach)?;
        }
        Ok(gates)
    };
    let listed_by = |number: u32| spec.phases.get(number as usize - 1).and_then(|phase| phase.templates.as_ref());
    let field_of = |number: u32| format!("spec.phases[{}].templates", number - 1);
    let usual_phases = Vec::from_iter((1..=phases.len() as u32).filter(|number| listed_by(*number).is_none()));
    let gates = gates_with("spec.analysis.templates", &analysis.templates, &usual_phases)?;
    let mut phase_gates = BTreeMap::new();
    for (number, listed) in (1..=phases.len() as u32).filter_map(|number| Some((number, listed_by(number)?))) {
        phase_gates.insert(number, gates_with(&field_of(number), listed, &[number])?);
    }
    for policy in policies {
        enforce_checks(*policy, spec, &mut all_checks)?;
    }
    let mut phases_queries = String::new();
    for (&number, own) in &phase_gates {
        let (phase, last) = (phases[number as usize - 1], phases.len() as u32);
        // A phase that only waits needs no gate, so long as the last phase has one.
        let is_last_gated = phase_gates.get(&last).unwrap_or(&gates).iter().any(|gate| !gate.advisory);
        let only_waits =
            phase.min_duration > Span::ZERO && listed_by(number).is_some_and(Vec::is_empty) && is_last_gated;
        let needs_no_metric = phase.approval || only_waits || checks::gate(&all_checks, number);
        phases_queries += &check_gates(&field_of(number), own, needs_no_metric)?;
    }
    let needs_no_metric = usual_phases.iter().all(|number| checks::gate(&all_checks, *number))
        || phases.iter().any(|phase| phase.approval);
    let queries = check_gates("spec.analysis", &gates, needs_no_metric)? + &phases_queries;
    let default_max_restarts = default_max_restarts(spec, &analysis.templates, phases.len(), templates);
    let plan = Plan {
        phases,
        in_place: false,
        kind,
        digest: names::digest(queries.as_bytes()),
        gates,
        hold_limit: fields.duration("holdLimit", &analysis.hold_limit, Span::secs(1))?.unwrap_or(DEFAULT_HOLD_LIMIT),
        max_restarts: fields.whole("maxRestarts", &analysis.max_restarts, 0)?.or(default_max_restarts),
        on_hold_limit: analysis.on_hold_limit.unwrap_or_default(),
        skip_dry_run: spec.skip_dry_run.unwrap_or_default(),
        routing: spec.routing.clone(),
        checks: all_checks,
        windows: spec.windows.clone(),
        phase_gates,
        revision_label: spec.revision_label.as_deref().map(revision_label).transpose()?,
    };
    target::check_checks(&plan)?;
    if spec.wanted_mode() != Mode::InPlace {
        return Ok(plan);
    }
    in_place::check(spec, &plan)?;
    Ok(plan.for_in_place())
}

/// A Canary that has the template `restarts` in every phase has chosen its own limit.
fn default_max_restarts(spec: &CanarySpec, usual: &[TemplateRef], phases: usize, templates: &Templates) -> Option<u32> {
    let listed =
        |index| spec.phases.get(index).and_then(|phase: &PhaseSpec| phase.templates.as_deref()).unwrap_or(usual);
    let counts = |template: &TemplateSpec| template.metrics.iter().any(|metric| metric.advisory != Some(true));
    let judges_restarts =
        |reference: &TemplateRef| reference.name == "restarts" && templates(reference).is_some_and(counts);
    (0..phases).any(|index| !listed(index).iter().any(judges_restarts)).then_some(DEFAULT_MAX_RESTARTS)
}

/// The phases for a gate that runs on its own. The approval lets metrics that are all advisory be planned.
pub fn one_phase() -> Vec<PhaseSpec> {
    vec![PhaseSpec { percent: Some(100), approval: Some(true), ..PhaseSpec::default() }]
}

/// The plan of one template and those that it includes, at the pace that `analysis` sets.
pub fn of_template(
    template: &documents::NamedTemplate,
    includable: &[documents::NamedTemplate],
    args: BTreeMap<String, Scalar>,
    analysis: &Analysis,
    reach: &Reach,
) -> Result<Plan, Problem> {
    let templates = vec![TemplateRef { args, run_jobs: Some(true), ..template.reference() }];
    let phases = one_phase();
    let spec =
        CanarySpec { phases, analysis: Some(Analysis { templates, ..analysis.clone() }), ..CanarySpec::default() };
    let find = |wanted: &TemplateRef| {
        [template].into_iter().chain(includable).find(|named| named.is(wanted)).map(|named| &named.spec)
    };
    // The caller gives arguments, and wrote no Canary.
    build(&spec, &find, &[], reach).map_err(|problem| {
        problem.worded(|path| match path.strip_prefix("spec.analysis.templates[0].") {
            Some("min") => "args.min".into(),
            Some(argument) if argument.starts_with("args") => argument.into(),
            _ => path.into(),
        })
    })
}

fn revision_label(key: &str) -> Result<String, Fault> {
    let is_part = |part: &str, most| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        part.len() <= most
            && part.starts_with(is_edge)
            && part.ends_with(is_edge)
            && part.chars().all(|c| is_edge(c) || "-_.".contains(c))
    };
    let is_key =
        key.split_once('/').map_or(is_part(key, 63), |(domain, name)| is_part(domain, 253) && is_part(name, 63));
    if !is_key || key.starts_with("haldane.dev/") || key == "pod-template-hash" {
        let cure = "write the key of a label of your own, such as tags.datadoghq.com/version";
        return Err(fault("spec.revisionLabel", cure));
    }
    Ok(key.into())
}

/// A policy takes nothing from the Canary but the arguments that it allows. Gives its field in messages too.
fn policy_reference<'a>(policy: Policy, listed: impl IntoIterator<Item = &'a TemplateRef>) -> (String, TemplateRef) {
    let family = (Group::Haldane, TemplateKind::ClusterAnalysisTemplate);
    let mut args = listed
        .into_iter()
        .find(|reference| reference.family() == family && reference.name == policy.name)
        .map(|reference| reference.args.clone())
        .unwrap_or_default();
    args.retain(|name, _| policy.allow_args.contains(name));
    let reference = TemplateRef { args, ..TemplateRef::to(family, policy.name) };
    let field = format!("the enforced ClusterAnalysisTemplate {}, under spec.analysis.templates[]", policy.name);
    (field, reference)
}

/// A policy's checks are named as its gates are. A Canary that lists it only to give arguments does not run them twice.
fn enforce_checks(policy: Policy, spec: &CanarySpec, all: &mut Vec<Check>) -> Result<(), Fault> {
    let (field, reference) = policy_reference(policy, spec.references());
    for check in template::own_checks(&field, &reference, policy.template)? {
        all.retain(|own| (Check { phases: None, ..own.clone() }) != check);
        checks::add(all, vec![Check { name: format!("{}/{}", policy.name, check.name), ..check }], None)?;
    }
    Ok(())
}

/// The names of a policy's gates have a slash, which no metric's may, so none can be shadowed.
fn enforce(policy: Policy, listed: &[TemplateRef], gates: &mut Vec<Gate>, reach: &Reach) -> Result<(), Problem> {
    let (field, reference) = policy_reference(policy, listed);
    for gate in template::own_gates(&field, &reference, policy.template, &gate::default_pace(), reach)? {
        gates.retain(|own| *own != gate);
        gates.push(Gate { name: format!("{}/{}", policy.name, gate.name), policy: Some(policy.name.into()), ..gate });
    }
    Ok(())
}

/// Checks a template as a whole, and not its metrics. `title` goes before each field's name.
pub fn check_template(template: &TemplateSpec, title: &str) -> Result<(), Problem> {
    if let Some(Fault { field, cure, .. }) = template.foreign.as_ref().and_then(|foreign| foreign.fault.as_ref()) {
        return Err(fault(&format!("{title}{field}"), cure).into());
    }
    at_most(MAX_ARGS, template.args.len(), &format!("{title}spec.args"))?;
    at_most(MAX_METRICS, template.metrics.len(), &format!("{title}spec.metrics"))?;
    if template.metrics.is_empty()
        && template.checks.is_empty()
        && template.foreign.as_ref().is_none_or(|foreign| foreign.includes.is_empty())
    {
        return Err(fault(&format!("{title}spec.metrics"), "there is none: add a metric").into());
    }
    Ok(())
}

/// Gives their queries as one text.
fn check_gates(field: &str, gates: &[Gate], needs_no_metric: bool) -> Result<String, Fault> {
    if gates.iter().all(|gate| gate.advisory) && !needs_no_metric {
        let cure = "nothing could stop a bad release: add a template, a metric or a check that is not advisory, or `approval: true` on a phase";
        return Err(fault(field, cure));
    }
    for (index, gate) in gates.iter().enumerate() {
        if gates[..index].iter().any(|earlier| earlier.name == gate.name) {
            let cure = format!("two metrics are named {}: rename one, or give its template a metricName", gate.name);
            return Err(fault(field, cure));
        }
    }
    let queries = |gate: &Gate| {
        let by_route = gate.route_label.as_ref().map(|label| json!(label));
        Vec::from_iter([json!(gate.name), json!(gate)[gate.provider()].take()].into_iter().chain(by_route))
    };
    let queries = json!(Vec::from_iter(gates.iter().map(queries))).to_string();
    if queries.len() > MAX_PLAN_BYTES {
        return Err(fault(field, "the queries add up to over 128 KiB: use recording rules"));
    }
    Ok(queries)
}
