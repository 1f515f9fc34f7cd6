//! `haldane analyze`

use std::path::PathBuf;

use serde_json::json;
use url::Url;

use super::screen::{self, plain, print};
use super::{Connection, Error, Exit, Output, connection, files, view};
use crate::analysis::{self, Assessment, Subject, Workload, quantity};
use crate::api::{CanarySpec, Plan, Scalar, Span, TemplateRef, Time, names};
use crate::plan::documents::Documents;
use crate::plan::{self, Reach, parse_address};
use crate::runner::{Runner, standalone};

#[derive(clap::Args)]
pub struct Args {
    /// A file of templates, or a Canary and its templates; repeatable, and - is standard input
    #[arg(short, long, required = true)]
    file: Vec<PathBuf>,
    /// The Prometheus to ask, whatever address a template names
    #[arg(long, value_name = "URL", value_parser = parse_address)]
    prometheus_url: Url,
    /// The name of the Deployment to judge
    #[arg(long, value_name = "WORKLOAD", value_parser = connection::name)]
    canary: String,
    /// The name of the Deployment to compare it with
    #[arg(long, value_name = "WORKLOAD", value_parser = connection::name)]
    stable: Option<String>,
    /// A template's argument; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    arg: Vec<(String, String)>,
    /// The time between readings [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| at_least(text, plan::MIN_INTERVAL))]
    interval: Option<Span>,
    /// How many breaches in a row fail [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    breach_limit: Option<u32>,
    /// How many passes in a row every metric needs [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    passes: Option<u32>,
    /// Give up, with exit status 3, after this long without evidence [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| at_least(text, Span::secs(1)))]
    hold_limit: Option<Span>,
    /// With json, one object at the end
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

fn key_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().into(), value.into()))
        .ok_or("write KEY=VALUE, such as minSuccess=99.5%".into())
}

fn at_least(text: &str, least: Span) -> Result<Span, String> {
    text.parse().and_then(|span| if span >= least { Ok(span) } else { Err(format!("use at least {least}")) })
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let reach = Reach::Only(args.prometheus_url.clone());
    let documents = files::read(&args.file)?;
    let spec = spec(&args, &documents)?;
    let plan = plan::build(&spec, &|kind, name| documents.template(kind, name), &reach).map_err(Error::input)?;
    let subject = subject(&args, &spec, connection);
    check(&plan, &subject)?;
    let runner = Runner::new(reach).map_err(Error::could_not_run)?;

    let is_text = args.output == Output::Text;
    if is_text {
        print(&format!("Judging {} in the namespace {}.", subject.canary.name, subject.namespace));
        for gate in &plan.gates {
            print(&format!(
                "  {}: {}, {} times in a row, read every {}",
                gate.name,
                quantity::show_bound(gate),
                gate.passes,
                gate.interval
            ));
        }
    }
    let warn_of_empty_queries = async {
        let probes = plan.gates.iter().map(|gate| analysis::probe(gate, &subject, Time::now())).collect();
        runner
            .read_all(probes)
            .await
            .iter()
            .filter_map(analysis::missing)
            .for_each(|missing| screen::complain("warning", &format!("so far, {missing}")));
        std::future::pending().await
    };
    let mut readings = Vec::new();
    let gate = standalone::run(&runner, &plan, &subject, |reading| match args.output {
        Output::Json => readings.push(reading.clone()),
        Output::Text => print(&format!(
            "{} {} {}",
            screen::clock(reading.to),
            view::padded(&view::verdict(reading.verdict), 7),
            plain(&reading.message)
        )),
    });
    let ending = tokio::select! { ending = gate => ending, never = warn_of_empty_queries => never };

    let (exit, state, message) = match ending.assessment {
        Assessment::Open(message) => (Exit::Passed, "Passed", message),
        Assessment::Failed(_, message) => (Exit::Failed, "Failed", message),
        Assessment::AtLimit { message, .. } | Assessment::Held(_, message) | Assessment::Gathering(_, message) => {
            (Exit::Undecided, "Undecided", message)
        }
    };
    match args.output {
        Output::Text => print(&format!("{state}: {}", plain(&message))),
        Output::Json => print(&format!(
            "{:#}",
            json!({"state": state, "message": message, "metrics": ending.metrics, "readings": readings})
        )),
    }
    Ok(exit)
}

/// The files' Canary, or else one that uses all their templates, with the flags laid over it.
fn spec(args: &Args, documents: &Documents) -> Result<CanarySpec, Error> {
    let mut spec = documents.canary().map_err(Error::input)?;
    let analysis = spec.analysis.get_or_insert_default();
    for (key, value) in &args.arg {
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
            let cure = if known.is_empty() { "remove it".into() } else { format!("use one of {}", known.join(", ")) };
            return Err(Error::input(format!("--arg {key}: no template has such an argument: {cure}")));
        }
    }
    let set = |field: &mut Option<Scalar>, flag: Option<String>| *field = flag.map(Scalar).or(field.take());
    set(&mut analysis.interval, args.interval.map(|span| span.to_string()));
    set(&mut analysis.hold_limit, args.hold_limit.map(|span| span.to_string()));
    set(&mut analysis.breach_limit, args.breach_limit.map(|count| count.to_string()));
    set(&mut analysis.passes, args.passes.map(|count| count.to_string()));
    Ok(spec)
}

fn subject(args: &Args, spec: &CanarySpec, connection: &Connection) -> Subject {
    let workload = |name: &String| Workload { name: name.clone(), ..Workload::default() };
    let stem = names::split_revision(&args.canary).map_or(args.canary.as_str(), |(stem, _)| stem);
    Subject {
        namespace: connection.namespace.clone().unwrap_or("default".into()),
        target: if spec.target_ref.name.is_empty() { stem.into() } else { spec.target_ref.name.clone() },
        canary: workload(&args.canary),
        stable: args.stable.as_ref().map(workload),
    }
}

/// Refuses now what would fail at every reading, or could never fail.
fn check(plan: &Plan, subject: &Subject) -> Result<(), Error> {
    if plan.gates.is_empty() {
        return Err(Error::input("spec.analysis: there is no metric to judge: add one"));
    }
    for gate in &plan.gates {
        let request = analysis::request(gate, &analysis::start(gate, Time::default()), subject, Time::default());
        let stable = request.stable_queries();
        if let Err((field, cure)) = request.canary_queries().and(stable.clone().transpose()) {
            return Err(Error::input(format!("{}: {field}: {cure}", gate.name)));
        }
        if gate.versus_stable.is_some() && stable.is_none() {
            screen::complain(
                "warning",
                &format!(
                    "{}: versusStable is skipped: it needs --stable, and a query that tells the two apart",
                    gate.name
                ),
            );
        }
    }
    Ok(())
}
