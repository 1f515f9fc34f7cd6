//! `haldane analyze`

use serde_json::json;

use super::gate::GateArgs;

use super::screen::{self, plain, print};
use super::{Connection, Error, Exit, Output, values, view};
use crate::clock;
use crate::runner::{Runner, standalone};
use haldane_api::{Ending, Plan, ReadingRecord, Source};
use haldane_core::analysis::{self, Subject, Workload, quantity};

/// The arguments of `haldane analyze`.
#[derive(clap::Args)]
pub struct Args {
    /// The name of the Deployment to judge
    #[arg(long, value_name = "WORKLOAD", value_parser = values::name)]
    canary: String,
    /// The name of the Deployment to compare it with
    #[arg(long, value_name = "WORKLOAD", value_parser = values::name)]
    stable: Option<String>,
    /// A label of the canary's pods, for {{ labels.KEY }}; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value)]
    canary_label: Vec<(String, String)>,
    /// A label of stable's pods; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_value, requires = "stable")]
    stable_label: Vec<(String, String)>,
    #[command(flatten)]
    gate: GateArgs,

    /// With json, one object at the end
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

/// Runs one phase's gate on running workloads, and prints each reading and the ending.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let workload = |name: String, labels: Vec<_>| Workload::named(&name, labels.into_iter().collect());
    let canary = workload(args.canary, args.canary_label);
    let stable = args.stable.map(|name| workload(name, args.stable_label));
    let (plan, runner, subject) = args.gate.prepare(connection.namespace_or_default(), canary, stable)?;
    standalone::check(&runner, &plan, &subject).await.map_err(Error::input)?;
    introduce(&plan, &subject, args.output);

    let (mut readings, mut message, mut metrics) = (Vec::new(), String::new(), Vec::new());
    let gate = standalone::run(&runner, &plan, &subject, clock::now(), |progress| {
        (message, metrics) = (progress.message.into(), progress.metrics.to_vec());
        match args.output {
            Output::Json => readings.extend(progress.readings),
            Output::Text => progress.readings.iter().for_each(print_reading),
        }
        if let Some((reason, news)) = progress.news {
            screen::warn(&format!("{reason}: {news}"));
        }
    });
    let ending =
        tokio::select! { ending = gate => ending, never = warn_of_empty_queries(&runner, &plan, &subject) => never };
    if args.output == Output::Json {
        screen::print_json(&json!({"state": ending, "message": message, "metrics": metrics, "readings": readings}));
    } else {
        for why in metrics.iter().filter_map(|metric| metric.would_roll_back.as_ref()) {
            print(&plain(&format!("An advisory metric would have failed: {why}")));
        }
        print(&format!("{ending}: {}", plain(&message)));
    }
    Ok(match ending {
        Ending::Passed => Exit::Passed,
        Ending::Failed => Exit::Failed,
        Ending::Undecided => Exit::Undecided,
    })
}

fn print_reading(ReadingRecord { to, verdict, message, .. }: &ReadingRecord) {
    print(&format!("{} {} {}", to.to_the_second(), view::padded(&view::verdict(*verdict), 7), plain(message)));
}

fn introduce(plan: &Plan, subject: &Subject, output: Output) {
    if output == Output::Text {
        print(&format!("Judging {} in the namespace {}.", subject.canary.name, subject.namespace));
        for gate in &plan.gates {
            let role = if gate.advisory { "advisory".into() } else { format!("{} in a row", gate.passes) };
            print(&format!("  {}: {}, {role}, read every {}", gate.name, quantity::show_bound(gate), gate.interval));
        }
    }
    standalone::warnings(plan, subject, "--stable").for_each(|warning| screen::warn(&warning));
}

/// Tries each query once, so that a wrong name shows at once, and not after the first interval.
async fn warn_of_empty_queries(runner: &Runner, plan: &Plan, subject: &Subject) -> Ending {
    let probes = plan.gates.iter().map(|gate| analysis::probe(gate, subject, clock::now())).collect();
    for reading in runner.read_all(probes).await {
        if let Some(remark) = analysis::probe::remark(&reading).filter(|remark| remark.is_warning) {
            screen::warn(&remark.message);
        }
        let Some(missing) = analysis::missing(&reading) else { continue };
        let written = reading.request.gate.source().into_iter().flat_map(Source::templates);
        let asked: Vec<String> = written.filter_map(|template| reading.request.render(template).ok()).collect();
        screen::warn(&format!("so far, {missing}. It reads {}", asked.join(" and ")));
    }
    std::future::pending().await
}
