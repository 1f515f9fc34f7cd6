//! The flags that `analyze`, `backtest` and `sidecar` share: which gate to run, and at what pace.

use std::path::PathBuf;

use super::{Error, files, values};
use crate::api::{Analysis, Plan, Scalar, TemplateRef, TemplateSpec};
use crate::base::{Span, names};
use crate::plan::documents::{Documents, NamedTemplate};
use crate::plan::{self, Reach};

#[derive(clap::Args)]
pub struct Pace {
    /// The time between readings [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(plan::MIN_INTERVAL))]
    interval: Option<Span>,
    /// How many breaches in a row fail [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    breach_limit: Option<u32>,
    /// How many passes in a row every metric needs [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    passes: Option<u32>,
    /// Only `critical` counts for this long at the start [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(Span::ZERO))]
    warm_up: Option<Span>,
    /// End undecided after this long without evidence, at least 1s [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration_from(Span::secs(1)))]
    hold_limit: Option<Span>,
}

#[derive(clap::Args)]
pub struct GateArgs {
    /// A file of templates, or a Canary and its templates; repeatable, and - is standard input
    #[arg(short, long, required = true)]
    file: Vec<PathBuf>,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(clap::Args)]
pub struct Tuning {
    /// A template's argument; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value)]
    arg: Vec<(String, String)>,
    /// The lowest value of a MetricTemplate that passes
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    min: Option<String>,
    /// The highest value of a MetricTemplate that passes
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    max: Option<String>,
    #[command(flatten)]
    pace: Pace,
}

/// Here an argument is a flag, whatever Canary the plan was made from.
fn as_flag(Error(exit, message): Error) -> Error {
    let flag = message.split_once("spec.analysis.templates[").and_then(|(before, rest)| {
        let field = rest.split_once("].")?.1;
        let bound =
            field.starts_with("min: ").then(|| format!("{before}--{}", field.replace("min or max", "--min or --max")));
        bound.or(field.strip_prefix("args.").map(|after| format!("{before}--arg {after}")))
    });
    Error(exit, flag.unwrap_or(message))
}

impl Pace {
    pub fn lay_over(&self, analysis: &mut Analysis) {
        let set = |field: &mut Option<Scalar>, flag: Option<String>| *field = flag.map(Scalar).or(field.take());
        set(&mut analysis.interval, self.interval.map(|span| span.to_string()));
        set(&mut analysis.hold_limit, self.hold_limit.map(|span| span.to_string()));
        set(&mut analysis.breach_limit, self.breach_limit.map(|count| count.to_string()));
        set(&mut analysis.passes, self.passes.map(|count| count.to_string()));
        set(&mut analysis.warm_up, self.warm_up.map(|span| span.to_string()));
    }

    /// Another tool's template has its pace in each metric, where a flag would otherwise never reach it.
    pub fn take_from_borrowed(&self, templates: &mut [NamedTemplate]) {
        let foreign = templates.iter_mut().filter(|template| template.spec.foreign.is_some());
        for metric in foreign.flat_map(|template| &mut template.spec.metrics) {
            metric.interval.take_if(|_| self.interval.is_some());
            metric.passes.take_if(|_| self.passes.is_some());
            metric.warm_up.take_if(|_| self.warm_up.is_some());
            metric.allowed_breaches.take_if(|_| self.breach_limit.is_some());
        }
    }
}

impl GateArgs {
    /// The plan, and what `{{ target }}` is for this workload.
    pub fn plan(&self, workload: &str, reach: &Reach) -> Result<(Plan, String), Error> {
        let (plan, target) = self.tuning.plan(&self.file, reach)?;
        Ok((plan, Some(target).filter(|name| !name.is_empty()).unwrap_or(names::target_of(workload).into())))
    }
}

impl Tuning {
    /// The plan of the files' Canary, with its target, or else of all their templates.
    pub fn plan(&self, paths: &[PathBuf], reach: &Reach) -> Result<(Plan, String), Error> {
        let mut documents = files::read(paths)?;
        let mut spec = documents.canary().map_err(Error::input)?;
        // There are no phases here, and whether any metric could fail is for the caller to say.
        spec.phases = plan::one_phase();
        let analysis = spec.analysis.get_or_insert_default();
        for (key, value) in &self.arg {
            give(&documents, &mut analysis.templates, key, value)
                .map_err(|cure| Error::input(format!("--arg {key}: {cure}")))?;
        }
        for (key, value) in [("min", &self.min), ("max", &self.max)] {
            let given = value.as_ref().map(|value| give(&documents, &mut analysis.templates, key, value));
            given
                .transpose()
                .map_err(|_| Error::input(format!("--{key}: only a MetricTemplate takes it: remove it")))?;
        }
        self.pace.lay_over(analysis);
        self.pace.take_from_borrowed(&mut documents.templates);
        let plan = plan::build(&spec, &|wanted| documents.template(wanted), &[], reach)
            .map_err(files::in_files)
            .map_err(as_flag)?;
        Ok((plan, spec.target_ref.name))
    }
}

/// Sets an argument of each template that has it, itself or in one that it includes.
fn give(documents: &Documents, references: &mut [TemplateRef], key: &str, value: &str) -> Result<(), String> {
    let has_it = |template: &TemplateSpec| {
        template.args.iter().any(|arg| arg.name == key)
            || template.foreign.as_ref().is_some_and(|foreign| foreign.fault.is_some())
    };
    let takes_it = |reference: &&mut TemplateRef| {
        let found = plan::with_includes("", reference, &|wanted| documents.template(wanted)).ok();
        found.is_none_or(|found| found.iter().any(|(_, template)| has_it(template)))
    };
    let mut is_taken = false;
    for reference in references.iter_mut().filter(takes_it) {
        reference.min.take_if(|_| key == "min");
        reference.max.take_if(|_| key == "max");
        reference.args.insert(key.into(), value.into());
        is_taken = true;
    }
    let known: Vec<&str> =
        documents.templates.iter().flat_map(|template| &template.spec.args).map(|arg| arg.name.as_str()).collect();
    let cure = if known.is_empty() { "remove it".into() } else { format!("use one of {}", known.join(", ")) };
    if is_taken { Ok(()) } else { Err(format!("no template has such an argument: {cure}")) }
}
