//! `haldane simulate`

mod odds;

use std::path::PathBuf;
use std::sync::Arc;

use console::style;
use serde_json::Value;

use super::screen::{self, plain, print};
use super::{Error, Exit, files, values, view};
use haldane_api::{State, TargetKind};
use haldane_base::{Span, counted};
use haldane_core::plan::{self, Reach};
use haldane_core::rollout::rollback_time;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::stateful_set;
use haldane_sim::{Behaviour, LONGEST_START, Line, Setting, Simulation, Story};

const EXAMPLE: &str = include_str!("../../../examples/simulate.yaml");
const MAX_REPLICAS: u32 = 10_000;

/// The arguments of `haldane simulate`.
#[derive(clap::Args)]
pub struct Args {
    /// A Canary, with its templates and workload if you like. Without one, a built-in example
    files: Vec<PathBuf>,
    /// Release only this version, and exit with its outcome. The default plays good, errors and slow
    #[arg(long, value_enum)]
    scenario: Option<Behaviour>,
    /// Requests a second, to both sides together
    #[arg(long, default_value_t = 100.0, value_parser = values::rate)]
    rate: f64,
    /// The pod budget [default: the files', or 10]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    replicas: Option<u32>,
    /// The same seed gives the same story
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Show every reading, and not only the decisions
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    odds: odds::Odds,
}

/// Plays releases on a simulated cluster, and prints their decisions or their odds.
pub fn run(args: &Args) -> Result<Exit, Error> {
    let setting = setting(args)?;
    let (mut simulation, adoption) = Simulation::new(setting.clone());
    if adoption.status.state == Some(State::Invalid) {
        return Err(Error::input(adoption.status.message));
    }
    if let Some(runs) = args.odds.runs {
        return odds::run(&args.odds, &setting, runs);
    }
    print(&introduction(&setting));
    if setting.plan.kind.moves_pods() {
        let Setting { plan, replicas, strategy, rollback_surge, .. } = &setting;
        print(&format!(
            "Here, {}.",
            rollback_time::describe(plan, *replicas, *strategy, *rollback_surge, Some(LONGEST_START))
        ));
    }
    let mut exit = Exit::Passed;
    for behaviour in args.scenario.map_or(vec![Behaviour::Good, Behaviour::Errors, Behaviour::Slow], |one| vec![one]) {
        print(&format!("\n{}", style(title(behaviour)).bold()));
        exit = print_story(&simulation.release(behaviour), setting.plan.kind, args.verbose);
    }
    Ok(if args.scenario.is_some() { exit } else { Exit::Passed })
}

fn introduction(Setting { name, replicas, rate, plan, .. }: &Setting) -> String {
    let pods = if plan.kind.moves_pods() { counted(*replicas, "pod") } else { "a Knative Service".into() };
    let name = plain(name);
    format!("Simulating {name}: {pods}, {rate} requests a second. No cluster is touched.")
}

fn setting(args: &Args) -> Result<Setting, Error> {
    let mut documents = files::read(&args.files)?;
    if args.files.is_empty() {
        documents.read(EXAMPLE.as_bytes()).map_err(Error::could_not_run)?;
    }
    let spec = documents.canary().map_err(Error::input)?;
    documents.add_shipped_for(&spec).map_err(Error::could_not_run)?;
    let mut plan =
        plan::build(&spec, &|wanted| documents.template(wanted), &[], &Reach::offline()).map_err(files::in_files)?;
    if !std::mem::take(&mut plan.windows).is_empty() {
        screen::note("spec.windows is left out, so the times are those of a release whose window stays open");
    }

    let name = if spec.target_ref.name.is_empty() { "web".into() } else { spec.target_ref.name.clone() };
    let is_it = |workload: &&Value| workload["metadata"]["name"] == name && workload["kind"] == plan.kind.resource().1;
    let written = documents.workloads.iter().find(is_it);
    if written.is_none() && plan.kind.is_deployment() {
        screen::note(&format!(
            "the files have no apps/v1 Deployment named {name}, so it has Kubernetes' default strategy"
        ));
    }
    let Deployment { pods, strategy, deadline, .. } = Deployment::read(written.unwrap_or_default());
    let strategy = if plan.kind.is_deployment() { strategy } else { stateful_set::STRATEGY };
    let deadline = if plan.kind.is_deployment() { deadline } else { spec.deadline() };
    let rollback_surge = plan::rollback_surge::read(&spec).map_err(Error::input)?;
    let of_deployment = Some(pods.replicas).filter(|&replicas| replicas > 0);
    let replicas = args.replicas.or(spec.replicas).or(of_deployment).unwrap_or(10);
    if replicas > MAX_REPLICAS {
        return Err(Error::input(format!(
            "replicas: {replicas} are too many to simulate: use --replicas, up to {MAX_REPLICAS}"
        )));
    }
    Ok(Setting {
        name,
        plan: Arc::new(plan),
        replicas,
        strategy,
        rollback_surge,
        deadline,
        rate: args.rate,
        seed: args.seed,
    })
}

fn title(behaviour: Behaviour) -> &'static str {
    match behaviour {
        Behaviour::Good => "A good version",
        Behaviour::Mild => "A version with more errors than stable, inside the bound",
        Behaviour::Errors => "A version that returns errors",
        Behaviour::Down => "A version that fails every request",
        Behaviour::Slow => "A slow version",
        Behaviour::Silent => "A version that gives no metrics",
        Behaviour::Unready => "A version whose pods never turn ready",
        Behaviour::Hangs => "A version that hangs on nine requests in ten",
        Behaviour::Unscraped => "A version with a pod that is not scraped",
        Behaviour::SlowPod => "A good version with one slow pod",
        Behaviour::BadRoute => "A version that fails one request in ten on a rare route",
        Behaviour::Crashes => "A version that crashes every two minutes",
    }
}

fn print_story(story: &Story, kind: TargetKind, verbose: bool) -> Exit {
    for (at, line) in &story.lines {
        let (word, message) = match line {
            Line::Decision(note) if note.warning => (style(note.reason).yellow().to_string(), &note.message),
            Line::Decision(note) => (style(note.reason).cyan().to_string(), &note.message),
            Line::Reading(reading) if verbose => (view::verdict(reading.verdict), &reading.message),
            Line::Reading(_) => continue,
        };
        print(&format!("  {:>8}  {}  {}", at.rounded(), view::padded(&word, 16), plain(message)));
    }
    let (exit, outcome) = match story.status.state {
        Some(State::Healthy) => (Exit::Passed, style("Promoted").green()),
        Some(State::RolledBack) => (Exit::Failed, style("Rolled back").red()),
        _ => (Exit::Undecided, style("Undecided").yellow()),
    };
    let took = story.lines.last().map_or(Span::ZERO, |(at, _)| at.rounded());
    let (outcome, fewest, most) = (outcome.bold(), story.fewest_available, story.most_pods);
    let pods = format!(" Pods: never under {fewest} available, never over {most} in all.");
    print(&format!("  {outcome} after {took}.{}", if kind.moves_pods() { &pods } else { "" }));
    exit
}
