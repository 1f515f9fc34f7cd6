//! The flags that `analyze`, `backtest` and `sidecar` share: which gate to run, and at what pace.

use std::path::PathBuf;

use super::providers::key_value;
use super::{Connection, Error, files};
use crate::api::{Analysis, Plan, Scalar, Span, TemplateRef, names};
use crate::plan::{self, Reach};

#[derive(clap::Args)]
pub struct Pace {
    /// The time between readings [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| in_range(text, plan::MIN_INTERVAL))]
    interval: Option<Span>,
    /// How many breaches in a row fail [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    breach_limit: Option<u32>,
    /// How many passes in a row every metric needs [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    passes: Option<u32>,
    /// End undecided after this long without evidence, at least 1s [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| in_range(text, Span::secs(1)))]
    hold_limit: Option<Span>,
}

#[derive(clap::Args)]
pub struct Gate {
    /// A file of templates, or a Canary and its templates; repeatable, and - is standard input
    #[arg(short, long, required = true)]
    file: Vec<PathBuf>,
    /// A template's argument; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    arg: Vec<(String, String)>,
    #[command(flatten)]
    pace: Pace,
}

pub fn in_range(text: &str, least: Span) -> Result<Span, String> {
    text.parse().and_then(|span| {
        if (least..=plan::MAX_DURATION).contains(&span) { Ok(span) } else { Err(format!("use {least} to 30d")) }
    })
}

/// Here an argument is a flag, whatever Canary the plan was made from.
fn as_flag(Error(exit, message): Error) -> Error {
    let parts = message
        .split_once("spec.analysis.templates[")
        .and_then(|(before, rest)| Some((before, rest.split_once("].args.")?.1)));
    Error(exit, parts.map_or(message.clone(), |(before, after)| format!("{before}--arg {after}")))
}

pub fn namespace(connection: &Connection) -> String {
    connection.namespace.clone().unwrap_or("default".into())
}

impl Pace {
    pub fn lay_over(&self, analysis: &mut Analysis) {
        let set = |field: &mut Option<Scalar>, flag: Option<String>| *field = flag.map(Scalar).or(field.take());
        set(&mut analysis.interval, self.interval.map(|span| span.to_string()));
        set(&mut analysis.hold_limit, self.hold_limit.map(|span| span.to_string()));
        set(&mut analysis.breach_limit, self.breach_limit.map(|count| count.to_string()));
        set(&mut analysis.passes, self.passes.map(|count| count.to_string()));
    }
}

impl Gate {
    /// The plan of the files' Canary, or else of all their templates, and what `{{ target }}` is for this workload.
    pub fn plan(&self, workload: &str, reach: &Reach) -> Result<(Plan, String), Error> {
        let documents = files::read(&self.file)?;
        let mut spec = documents.canary().map_err(Error::input)?;
        // There are no phases here, and whether any metric could fail is for the caller to say.
        spec.phases = plan::one_phase();
        let analysis = spec.analysis.get_or_insert_default();
        for (key, value) in &self.arg {
            let takes_it = |reference: &&mut TemplateRef| {
                documents
                    .template(reference.kind.unwrap_or_default(), &reference.name)
                    .is_none_or(|template| template.args.iter().any(|arg| arg.name == *key))
            };
            let given = analysis
                .templates
                .iter_mut()
                .filter(takes_it)
                .map(|reference| reference.args.insert(key.clone(), value.as_str().into()))
                .count();
            if given == 0 {
                let known: Vec<&str> = documents
                    .templates
                    .iter()
                    .flat_map(|template| &template.spec.args)
                    .map(|arg| arg.name.as_str())
                    .collect();
                let cure =
                    if known.is_empty() { "remove it".into() } else { format!("use one of {}", known.join(", ")) };
                return Err(Error::input(format!("--arg {key}: no template has such an argument: {cure}")));
            }
        }
        self.pace.lay_over(analysis);
        let plan = plan::build(&spec, &|kind, name| documents.template(kind, name), &[], reach)
            .map_err(files::in_files)
            .map_err(as_flag)?;
        Ok((
            plan,
            Some(spec.target_ref.name).filter(|name| !name.is_empty()).unwrap_or(names::target_of(workload).into()),
        ))
    }
}
