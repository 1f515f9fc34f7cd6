//! The flags that `analyze`, `backtest` and `sidecar` share: which gate to run, and at what pace.

use std::path::PathBuf;

use super::providers::LocalProviders;
use super::{Error, files, values};
use crate::runner::Runner;
use haldane_api::{Analysis, Plan, Scalar};
use haldane_base::{Span, names};
use haldane_core::analysis::{Subject, Workload};
use haldane_core::plan::documents::NamedTemplate;
use haldane_core::plan::{self, Problem};

/// The flags that set how often a gate reads, and how many readings decide.
#[derive(clap::Args)]
pub struct PaceArgs {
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
    /// Before failing, set one odd pod aside or count afresh, as analysis.retrial does
    #[arg(long)]
    retrial: bool,
}

/// The flags of a command that runs one gate from files.
#[derive(clap::Args)]
pub struct GateArgs {
    /// A file of templates, or a Canary and its templates; repeatable, and - is standard input
    #[arg(short, long, required = true)]
    file: Vec<PathBuf>,
    #[command(flatten)]
    plan_args: PlanArgs,
}

/// The flags that fill in the files' templates, and say how to reach their providers.
#[derive(clap::Args)]
pub struct PlanArgs {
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
    pace: PaceArgs,
    #[command(flatten)]
    providers: LocalProviders,
}

impl PaceArgs {
    /// Sets each field of `analysis` whose flag was given.
    pub fn apply_to(&self, analysis: &mut Analysis) {
        let set = |field: &mut Option<Scalar>, flag: Option<String>| *field = flag.map(Scalar).or(field.take());
        set(&mut analysis.interval, self.interval.map(|span| span.to_string()));
        set(&mut analysis.hold_limit, self.hold_limit.map(|span| span.to_string()));
        set(&mut analysis.breach_limit, self.breach_limit.map(|count| count.to_string()));
        set(&mut analysis.passes, self.passes.map(|count| count.to_string()));
        set(&mut analysis.warm_up, self.warm_up.map(|span| span.to_string()));
        analysis.retrial = self.retrial.then_some(true).or(analysis.retrial);
    }

    /// Clears from other tools' templates what these flags set. Such a template has its pace in each metric, where a
    /// flag would otherwise never reach it.
    pub fn override_foreign(&self, templates: &mut [NamedTemplate]) {
        let foreign = templates.iter_mut().filter(|template| template.spec.foreign.is_some());
        for metric in foreign.flat_map(|template| &mut template.spec.metrics) {
            metric.interval.take_if(|_| self.interval.is_some());
            metric.passes.take_if(|_| self.passes.is_some());
            metric.warm_up.take_if(|_| self.warm_up.is_some());
            metric.allowed_breaches.take_if(|_| self.breach_limit.is_some());
        }
    }
}

/// Words a template's argument or bound as its flag, where the problem is about one or its hint names one.
pub fn as_flag(mut problem: Problem) -> Error {
    if problem.cause == haldane_base::Cause::NoBounds {
        problem.cure = problem.cure.replace("min or max", "--min or --max");
    }
    let flag = |path: &str| match path.strip_prefix("spec.analysis.templates[")?.split_once("].")?.1 {
        "min" => Some("--min".into()),
        field => field.strip_prefix("args.").map(|name| format!("--arg {name}")),
    };
    if problem.field.is_empty() {
        return Error::input(problem);
    }
    Error::input(problem.in_files().worded(|path| flag(path).unwrap_or(path.into())))
}

impl GateArgs {
    /// The plan, the runner of its queries, and whose metrics they read.
    pub fn prepare(
        &self,
        namespace: String,
        canary: Workload,
        stable: Option<Workload>,
    ) -> Result<(Plan, Runner, Subject), Error> {
        let (plan, runner, target) = self.plan_args.plan(&self.file)?;
        let target = if target.is_empty() { names::target_of(&canary.name).into() } else { target };
        let subject =
            Subject { namespace, target, service: plan.routed_service(), canary, stable, ..Subject::default() };
        Ok((plan, runner, subject))
    }
}

impl PlanArgs {
    /// The plan of the files' Canary or else of all their templates, the runner of its queries, and the Canary's
    /// target.
    pub fn plan(&self, paths: &[PathBuf]) -> Result<(Plan, Runner, String), Error> {
        let runner = self.providers.runner()?;
        let mut documents = files::read(paths)?;
        let mut spec = documents.canary().map_err(Error::input)?;
        // There are no phases here, and whether any metric could fail is for the caller to say.
        spec.phases = plan::one_phase();
        documents.add_shipped_for(&spec).map_err(Error::could_not_run)?;
        documents.set_arguments(&mut spec, &self.arg).map_err(Error::input)?;
        for (key, value) in [("min", &self.min), ("max", &self.max)] {
            if value.as_ref().is_some_and(|value| !documents.set_argument(&mut spec, key, value)) {
                return Err(Error::input(format!("--{key}: only a MetricTemplate takes it: remove it")));
            }
        }
        self.pace.apply_to(spec.analysis.get_or_insert_default());
        self.pace.override_foreign(&mut documents.templates);
        let plan = plan::build(&spec, &|wanted| documents.template(wanted), &[], &runner.reach).map_err(as_flag)?;
        Ok((plan, runner, spec.target_ref.name))
    }
}
