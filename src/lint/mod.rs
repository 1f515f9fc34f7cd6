//! Checks files offline, with the planner that the controller uses, and places each fault.

mod checks;
mod minutes;
mod positions;
mod queries;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use haldane_api::{
    Analysis, Argument, CanarySpec, FleetSpec, FreezeSpec, Gate, Group, MAX_FREEZE_NOTE, MAX_MEMBERS, Metric, Plan,
    Scalar, TemplateRef, TemplateSpec,
};
use haldane_base::{Cause, names};
use haldane_core::plan::documents::{self, Fault, NamedTemplate, Object, Unreadable};
use haldane_core::plan::{self, Policy, Problem, Reach, foreign};
use positions::FieldPositions;
pub use queries::{SAME_QUERY, reads_whole_service};

/// A class of finding. `--ignore` takes all but the first three.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    #[value(skip)]
    Yaml,
    #[value(skip)]
    Schema,
    #[value(skip)]
    Invalid,
    Promql,
    TotalLabels,
    QuantileTotal,
    FixedRange,
    SameQuery,
    ForeignLabel,
    UnevenTraffic,
    NoWindow,
    Minutes,
    StatusCodes,
    StrayField,
}

/// Whether a finding is a fault, or only may be one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
}

impl Rule {
    /// Whether this rule's findings are errors or warnings.
    pub fn level(self) -> Level {
        match self {
            Self::NoWindow | Self::Minutes | Self::StatusCodes | Self::StrayField => Level::Warning,
            _ => Level::Error,
        }
    }
}

/// One fault or doubt, with its place in a file.
#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub file: String,
    pub line: u64,
    pub column: u64,
    pub rule: Rule,
    pub level: Level,
    pub message: String,
}

/// A rule, the field at fault, and its cure.
type Flaw = (Rule, String, String);

/// Checks these files. Gives the findings in the files' order, and how many of our objects there are.
pub fn lint(files: &[(PathBuf, Vec<u8>)]) -> (Vec<Finding>, usize) {
    let parsed: Vec<_> = files.iter().map(|(_, bytes)| documents::parse::<Value>(bytes)).collect();
    let written = parsed.iter().flatten().flatten().flat_map(documents::objects);
    let templates: Vec<NamedTemplate> = written.filter_map(|(_, object)| read_template(object)).collect();
    let (mut findings, mut objects) = (Vec::new(), 0);
    for ((path, bytes), documents) in files.iter().zip(parsed) {
        let mut report = |(line, column), rule: Rule, message| {
            let file = path.display().to_string();
            findings.push(Finding { file, line, column, rule, level: rule.level(), message });
        };
        let documents = documents.unwrap_or_else(|Unreadable { message, at }| {
            report(at, Rule::Yaml, message);
            Vec::new()
        });
        let positions = std::cell::LazyCell::new(|| documents::parse::<FieldPositions>(bytes).unwrap_or_default());
        for (index, document) in documents.iter().enumerate() {
            for (prefix, object) in documents::objects(document) {
                let Some(flaws) = check(object, &templates) else { continue };
                objects += 1;
                for (rule, field, cure) in flaws {
                    let at = positions.get(index).map_or((1, 1), |it| it.of(&format!("{prefix}{field}")));
                    report(at, rule, format!("{field}: {cure}"));
                }
            }
        }
    }
    (findings, objects)
}

/// The files that have a Rollout or a Flagger Canary, which are not checked.
pub fn unconverted(files: &[(PathBuf, Vec<u8>)]) -> impl Iterator<Item = &PathBuf> {
    let has_one = |bytes: &[u8]| {
        let parsed = documents::parse::<Value>(bytes).unwrap_or_default();
        parsed.iter().flat_map(documents::objects).any(|(_, object)| crate::convert::is_a_release(object))
    };
    files.iter().filter(move |(_, bytes)| has_one(bytes)).map(|(path, _)| path)
}

/// The object as a template, if it is a well-formed one of ours, Argo Rollouts' or Flagger's.
pub fn read_template(object: &Value) -> Option<NamedTemplate> {
    if let Ok(Some(Object::Template(template))) = Object::read(object) { Some(template) } else { None }
}

/// An object's flaws, or `None` for an object that is not ours.
fn check(written: &Value, templates: &[NamedTemplate]) -> Option<Vec<Flaw>> {
    let mut flaws = match Object::read(written) {
        Err(Fault { field, cure, .. }) => return Some(vec![(Rule::Schema, field, cure)]),
        Ok(None | Some(Object::Workload(_))) => return None,
        Ok(Some(Object::Test(_))) => return Some(Vec::new()),
        Ok(Some(Object::Fleet(spec))) => check_fleet(&spec),
        Ok(Some(Object::Freeze(spec))) => check_freeze(&spec),
        Ok(Some(Object::Template(template))) => check_template(&template),
        Ok(Some(Object::Canary(spec))) => check_canary(*spec, templates),
    };
    if foreign::family(written).is_none() {
        let cure = "no such field is read here, and kubectl may refuse it: correct or remove it";
        flaws.extend(documents::strays(written).into_iter().map(|field| (Rule::StrayField, field, cure.into())));
    }
    let longest = if written["kind"] == "Canary" || written["kind"] == "Fleet" { 63 } else { 253 };
    if written["metadata"]["name"].as_str().is_some_and(|name| !names::is_name(name) || name.len() > longest) {
        let cure = format!("use up to {longest} lower-case letters, digits, dashes and dots");
        flaws.insert(0, (Rule::Schema, "metadata.name".into(), cure));
    }
    Some(flaws)
}

fn check_fleet(spec: &FleetSpec) -> Vec<Flaw> {
    const NAME: &str = "write a name of lower-case letters, digits, dashes and dots";
    let mut faults = vec![
        ("spec.canary".to_owned(), !names::is_name(&spec.canary), NAME),
        ("spec.members".into(), !(1..=MAX_MEMBERS).contains(&spec.members.len()), "list 1 to 100"),
    ];
    for (index, member) in spec.members.iter().enumerate().take(MAX_MEMBERS) {
        let field = |name| format!("spec.members[{index}].{name}");
        faults.push((field("name"), !names::is_name(&member.name), NAME));
        let is_repeated = spec.members[..index].iter().any(|earlier| earlier.name == member.name);
        faults.push((field("name"), is_repeated, "an earlier member has it: rename one"));
        faults.push((field("kubeconfigSecret"), !names::is_name(&member.kubeconfig_secret), NAME));
    }
    faults.retain(|(_, is_wrong, _)| *is_wrong);
    faults.into_iter().map(|(field, _, cure)| (Rule::Schema, field, cure.into())).collect()
}

fn check_freeze(spec: &FreezeSpec) -> Vec<Flaw> {
    let is_backwards = spec.from.zip(spec.until).is_some_and(|(from, until)| until <= from);
    let is_long = spec.note.as_ref().is_some_and(|note| note.chars().count() > MAX_FREEZE_NOTE);
    let faults = [
        is_backwards.then(|| ("spec.until", "it is not later than from: correct one".into())),
        is_long.then(|| ("spec.note", format!("keep it to {MAX_FREEZE_NOTE} characters"))),
    ];
    faults.into_iter().flatten().map(|(field, cure)| (Rule::Schema, field.into(), cure)).collect()
}

fn invalid(problem: &Problem, field: &str) -> Flaw {
    (Rule::Invalid, field.into(), problem.cure_with_hint())
}

/// The flaws of a template's metrics. Each is planned on its own, so that one's fault hides no other's.
fn check_metrics(template: &NamedTemplate, path: &str) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    for (index, metric) in template.spec.metrics.iter().enumerate() {
        let mut alone = template.clone();
        (alone.spec.metrics, alone.spec.checks) = (vec![metric.clone()], Vec::new());
        alone.spec.foreign = alone.spec.foreign.map(|_| Box::default());
        let (args, at) = (placeholder_args(&alone.spec, metric), format!("{path}[{index}]"));
        let guessed = |field: &str| {
            let uses_placeholder = |text: &str| args.keys().any(|name| text.contains(&format!("args.{name}")));
            json!(metric)[field].as_str().is_some_and(uses_placeholder)
        };
        let plan_with = |args| plan::of_template(&alone, &[], args, &Analysis::default(), &Reach::offline());
        let is_sound = |plan: &Plan| plan.gates.iter().flat_map(queries::faults).all(|(rule, ..)| rule != Rule::Promql);
        // An argument that was taken for a name or a duration may be a number.
        let as_number = |name: &String| {
            plan_with(args.clone().into_iter().chain([(name.clone(), "1".into())]).collect()).ok().filter(is_sound)
        };
        let first = plan_with(args.clone());
        match if first.as_ref().is_ok_and(is_sound) { first } else { args.keys().find_map(as_number).map_or(first, Ok) }
        {
            Ok(plan) => {
                // In the manner of Argo Rollouts, a metric with conditions may be told its side by an argument.
                let has_conditions = metric.pass_if.is_some() || metric.fail_if.is_some();
                let sources = json!([metric.prometheus, metric.datadog, metric.cloudwatch]).to_string();
                let may_differ = has_conditions && sources.contains("args.");
                let all = plan.gates.iter().flat_map(|gate| query_flaws(gate, &at));
                flaws.extend(all.filter(|(rule, ..)| *rule != Rule::SameQuery || !may_differ));
            }
            Err(problem) => {
                let field = problem.field.split_once("spec.metrics[0]").map(|(_, field)| field);
                let is_our_guess = match field {
                    Some(".min" | ".max" | ".critical") => ["min", "max", "critical"].into_iter().any(guessed),
                    Some(".allowedBreaches") => problem.cause == Cause::AllowsEveryBreach && guessed("allowedBreaches"),
                    _ => false,
                };
                if !is_our_guess {
                    flaws.push(invalid(&problem, &field.map_or("spec.args".into(), |field| format!("{at}{field}"))));
                }
            }
        }
        flaws.extend(minutes::in_metric(metric, &template.spec, &at));
        if template.spec.metrics[..index].iter().any(|earlier| earlier.name == metric.name) {
            flaws.push((Rule::Invalid, format!("{at}.name"), "an earlier metric has it: rename one".into()));
        }
    }
    flaws
}

fn query_flaws(gate: &Gate, metric: &str) -> Vec<Flaw> {
    let provider = gate.source().map_or("", |source| source.field());
    let in_metric = |(rule, field, cure)| (rule, format!("{metric}.{provider}.{field}"), cure);
    queries::faults(gate).into_iter().map(in_metric).collect()
}

/// A likely value for each argument that has no default, going by the field that it stands in.
fn placeholder_args(template: &TemplateSpec, metric: &Metric) -> BTreeMap<String, Scalar> {
    let kinds: [(&[&str], &str); 9] = [
        (&["interval", "warmUp", "lag", "window", "since", "step"], "1m"),
        (&["min", "max", "critical", "versusStable", "quantile", "passIf", "failIf"], "0.5"),
        (&["passes", "breachLimit", "minCount", "timeout", "period"], "60"),
        (&["allowedBreaches", "allowedErrors", "allowedInconclusive", "until"], "0"),
        (&["unit"], "s"),
        (&["address", "url", "token-url"], "http://example.invalid"),
        (&["site"], "datadoghq.com"),
        (&["region"], "eu-west-1"),
        (&["query", "bad", "total"], "x"),
    ];
    let metric = json!(metric);
    let placeholder = |name: &str| {
        let variable = format!("{{{{args.{name}}}}}");
        let is_in = |field: &&str| {
            texts_of(&metric, field).iter().any(|text| match ["address", "url", "token-url"].contains(field) {
                true => text.starts_with(&variable),
                false => text.contains(&variable),
            })
        };
        let is_after = |sign: &str| metric.to_string().replace(' ', "").contains(&format!("{sign}{variable}"));
        match kinds.iter().find(|(fields, _)| fields.iter().any(is_in)) {
            _ if is_after("[") => "1m",
            Some((_, value)) => value,
            // It may be a port.
            None if is_after(":") => "1",
            None => "x",
        }
    };
    let is_bound =
        |name: &str| ["min", "max"].iter().any(|bound| texts_of(&metric, bound) == [format!("{{{{args.{name}}}}}")]);
    let is_unset = |arg: &&Argument| arg.default.as_ref().is_none_or(|it| it.0.is_empty() && is_bound(&arg.name));
    template.args.iter().filter(is_unset).map(|arg| (arg.name.clone(), placeholder(&arg.name).into())).collect()
}

/// The text of every field with this name, without its spaces.
fn texts_of(value: &Value, name: &str) -> Vec<String> {
    let own = value[name].as_str().map(|text| text.replace(' ', ""));
    let inner =
        value.as_object().into_iter().flat_map(|fields| fields.values()).chain(value.as_array().into_iter().flatten());
    own.into_iter().chain(inner.flat_map(|inner| texts_of(inner, name))).collect()
}

/// The flaws of a template, in its metrics and in its `enforce`.
pub(super) fn check_template(template: &NamedTemplate) -> Vec<Flaw> {
    if let Some(problem) = plan::check_template(&template.spec, "").err() {
        return vec![invalid(&problem, &problem.field)];
    }
    let mut flaws = [check_metrics(template, "spec.metrics"), checks::in_template(&template.spec)].concat();
    if template.group != Group::Haldane {
        // It runs unchanged, so advice on how ours are best written is not for it.
        flaws.retain(|(rule, ..)| [Rule::Invalid, Rule::Promql, Rule::ForeignLabel].contains(rule));
        flaws.iter_mut().for_each(|(_, field, _)| *field = foreign::their_field(template.group, field));
    }
    let Some(enforce) = &template.enforce else { return flaws };
    for (index, name) in enforce.allow_args.iter().enumerate() {
        if template.spec.args.iter().all(|arg| arg.name != *name) {
            let cure = format!("there is no argument {name}: correct or remove it");
            flaws.push((Rule::Invalid, format!("spec.enforce.allowArgs[{index}]"), cure));
        }
    }
    for (index, arg) in template.spec.args.iter().enumerate() {
        if arg.default.is_none() && !enforce.allow_args.contains(&arg.name) {
            let cure = "no Canary may set it, so all that the policy selects would be Invalid: give a default";
            flaws.push((Rule::Invalid, format!("spec.args[{index}]"), cure.into()));
        }
    }
    flaws
}

/// The phases whose traffic would overload a side. With no budget to go by, percentages are taken of 100 pods, and
/// counts are passed over.
fn uneven_traffic(mut plan: Plan, replicas: Option<u32>) -> Vec<Flaw> {
    for phase in plan.phases.iter_mut().filter(|phase| phase.count.is_some() && replicas.is_none()) {
        phase.traffic = None;
    }
    let overloads = haldane_core::rollout::overloads(&plan, replicas.unwrap_or(100)).into_iter();
    overloads.map(|(index, why)| (Rule::UnevenTraffic, format!("spec.phases[{index}].traffic"), why)).collect()
}

/// A template with this spec, under the name and kind that a reference gives.
pub fn named(reference: &TemplateRef, spec: TemplateSpec) -> NamedTemplate {
    let (group, kind) = reference.family();
    NamedTemplate { group, kind, name: reference.name.clone(), spec, enforce: None }
}

fn check_canary(mut spec: CanarySpec, templates: &[NamedTemplate]) -> Vec<Flaw> {
    let analysis = spec.analysis.get_or_insert_default();
    let metrics = analysis.metrics.iter().take(haldane_api::MAX_METRICS).cloned().collect();
    let own = TemplateRef::to((Group::Haldane, Default::default()), "its own");
    let own = named(&own, TemplateSpec { metrics, ..TemplateSpec::default() });
    let mut flaws = check_metrics(&own, "spec.analysis.metrics");
    flaws.extend(checks::stray_fields(&spec.checks));
    if !names::is_name(&spec.target_ref.name) {
        flaws.push((Rule::Schema, "spec.targetRef.name".into(), "write the workload's name".into()));
    }

    let mut references = Vec::new();
    let of_phases = spec.phases.iter().enumerate().map(|(index, it)| (format!("spec.phases[{index}]"), &it.templates));
    for (path, listed) in [("spec.analysis".into(), &Some(analysis.templates.clone()))].into_iter().chain(of_phases) {
        for (index, reference) in listed.iter().flatten().enumerate() {
            let path = format!("{path}.templates[{index}]");
            let template = templates.iter().find(|template| template.is(reference));
            flaws.extend(minutes::in_arguments(reference, template.map(|template| &template.spec), &path));
            references.push((path, reference.clone()));
        }
    }
    // A template that is not among the files may well be in the cluster, so a sound one stands in for it.
    let mut known = templates.to_vec();
    for (index, (_, reference)) in references.iter().enumerate() {
        if known.iter().all(|template| template.name != reference.name) {
            let namesakes = references.iter().filter(|(_, other)| other.name == reference.name);
            let given = namesakes.flat_map(|(_, other)| other.args.keys()).map(String::as_str);
            let bounds = ["min", "max"].into_iter().filter(|_| reference.family().0 == Group::Flagger);
            let args: Vec<Value> = given.chain(bounds).map(|name| json!({"name": name, "default": ""})).collect();
            let spec = json!({"args": args, "metrics": [{"name": format!("template-{index}"), "prometheus": {"query": "1"}, "min": 1}]});
            known.push(named(reference, serde_json::from_value(spec).unwrap_or_default()));
        }
    }
    let includes = known.iter().flat_map(|template| &template.spec.foreign).flat_map(|foreign| &foreign.includes);
    let absent = Vec::from_iter(includes.filter(|include| !known.iter().any(|it| it.is(include))).cloned());
    for foreign in known.iter_mut().flat_map(|template| &mut template.spec.foreign).filter(|_| !absent.is_empty()) {
        foreign.includes.retain(|include| !absent.contains(include));
        foreign.dry_run.clear();
    }
    // Whether a policy selects it is not known offline, but it may be all the gate that it has.
    let is_bare = analysis.templates.is_empty() && analysis.metrics.is_empty();
    let policy =
        known.iter().find(|template| is_bare && template.enforce.is_some() && check_template(template).is_empty());
    let policy = policy.map(|it| Policy { name: &it.name, template: &it.spec, allow_args: &[] });
    let lookup =
        |wanted: &TemplateRef| known.iter().find(|template| template.is(wanted)).map(|template| &template.spec);
    let problem = match plan::build(&spec, &lookup, policy.as_slice(), &Reach::offline()) {
        Ok(plan) => return [flaws, uneven_traffic(plan, spec.replicas)].concat(),
        Err(problem) => problem,
    };

    let in_template = references
        .iter()
        .find(|(_, reference)| problem.field.starts_with(&format!("{} {}: ", reference.family().1, reference.name)));
    match in_template {
        Some((path, reference)) if !reference.args.is_empty() => {
            flaws.push((Rule::Invalid, format!("{path}.args"), format!("with these, {}", problem.message)))
        }
        // The template's own check reports it.
        Some(_) => {}
        None if flaws.iter().any(|(_, field, _)| *field == problem.field) => {}
        None => flaws.insert(0, invalid(&problem, &problem.field)),
    }
    flaws
}
