//! `haldane backtest`

use console::style;
use textplots::{Chart, LabelBuilder, LabelFormat, Plot, Shape};

use super::gate::GateArgs;

use super::screen::{self, plain, print};
use super::{Connection, Error, Exit, Output, values};
use crate::backtest::{self, Report, Series};
use crate::clock;
use crate::runner::standalone;
use haldane_api::{self as api, Ending};
use haldane_base::{Span, Time, counted, names};
use haldane_core::analysis::quantity::{show, show_bound, show_exact};
use haldane_core::analysis::{Window, Workload};

const SHOWN_ROLLBACKS: usize = 5;

/// The arguments of `haldane backtest`.
#[derive(clap::Args)]
pub struct Args {
    /// The Deployment whose past is replayed. {{ pods }} matches those of its revisions too
    #[arg(long, alias = "canary", value_parser = values::name)]
    workload: String,
    /// Another Deployment that ran at the same time, to compare it with. Then neither takes in its revisions
    #[arg(long, value_name = "WORKLOAD", value_parser = values::name)]
    stable: Option<String>,
    /// Without --stable, a judge compares the workload with itself this long before
    #[arg(long, value_name = "DURATION", default_value = "1h", conflicts_with = "stable", value_parser = values::duration_from(Span::secs(1)))]
    baseline: Span,
    /// How far back to go
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::duration_from(Span::secs(1)))]
    since: Span,
    /// When the replay ends, such as 2026-03-01T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    #[command(flatten)]
    gate: GateArgs,

    /// With json, every reading too
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

/// Replays the gate over a workload's past, and prints each metric's chart and how the phases would have ended.
pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let pods = args.stable.is_none().then(|| names::family_pattern(&args.workload));
    let canary = Workload::named(&args.workload, Default::default());
    let canary = Workload { pods: pods.unwrap_or(canary.pods), ..canary };
    let stable = args.stable.as_ref().map(|name| Workload::named(name, Default::default()));
    let (mut plan, runner, subject) = args.gate.prepare(connection.namespace_or_default(), canary, stable)?;
    // It gates nothing, and Jobs have no past to replay.
    plan.checks.clear();
    for gate in plan.gates.extract_if(.., |gate| gate.prometheus.is_none()) {
        screen::warn(&format!("{} is left out: only Prometheus is replayed", gate.name));
    }
    if plan.gates.is_empty() {
        return Err(Error::input("there is nothing to replay: give a template with a Prometheus metric"));
    }
    for gate in plan.gates.iter_mut().filter(|gate| gate.advisory) {
        screen::note(&format!("{} is advisory, and is replayed as if it counted", gate.name));
        gate.advisory = false;
    }
    if args.stable.as_ref() == Some(&args.workload) {
        return Err(Error::input("--stable: it is the workload itself: name another, or leave it out"));
    }
    if args.stable.is_none() && plan.gates.iter().any(|gate| gate.judge.is_some()) {
        screen::note(&format!("to the judge, stable is the same workload {} before", args.baseline));
    }
    standalone::check(&runner, &plan, &subject).await.map_err(Error::input)?;
    // The past has all its samples, so only its end needs to lag.
    let lag = plan.gates.iter_mut().map(|gate| std::mem::take(&mut gate.lag)).max().unwrap_or_default();
    let end = args.until.unwrap_or(clock::now() - lag);
    if end > clock::now() {
        return Err(Error::input(format!("--until: {end} has not come yet: give a time in the past")));
    }
    let period = Window { start: end - args.since, end };
    let readings = backtest::count_readings(&plan, period).map_err(Error::input)?;
    screen::note(&format!("replaying {readings} readings of each metric, one after another"));
    let report =
        backtest::replay(&runner, &plan, &subject, period, args.baseline).await.map_err(Error::could_not_run)?;

    if args.output == Output::Json {
        screen::print_json(&report);
    } else {
        let (name, namespace) = (&subject.canary.name, &subject.namespace);
        print(&format!(
            "{name} in the namespace {namespace}, from {} to {}",
            period.start.to_the_second(),
            end.to_the_second()
        ));
        plan.gates.iter().zip(&report.metrics).for_each(|(gate, series)| print_metric(gate, series, period));
        print_phases(&report);
    }
    Ok(match (report.count(Ending::Failed), report.count(Ending::Passed)) {
        (1.., _) => Exit::Failed,
        (0, 0) => Exit::Undecided,
        (0, _) => Exit::Passed,
    })
}

fn print_metric(gate: &api::Gate, series: &Series, period: Window) {
    print(&format!("\n{}, {}", style(&gate.name).bold(), show_bound(gate)));
    if series.verdicts == 0 {
        return print(&format!("  No reading had a verdict: {}", plain(&series.last_message)));
    }
    if !series.points.is_empty() {
        print(chart(gate, series, period).trim_end());
    }
    print(&format!("  {} of {} verdicts were breaches.", series.breaches, series.verdicts));
    if !series.findings.is_empty() {
        let findings: Vec<String> =
            series.findings.iter().map(|(finding, count)| format!("{finding} {count}")).collect();
        print(&format!("  The judge's findings, in phases: {}.", findings.join(", ")));
    }
    for (field, value) in [("min", series.suggested_min), ("max", series.suggested_max)] {
        if let Some(value) = value {
            print(&format!("  Suggested {field}: {}", show_exact(gate.unit, value)));
        }
    }
    series.warnings.iter().for_each(|warning| print(&format!("  {} {}", style("Warning:").yellow(), plain(warning))));
}

/// The series as a line, and each bound as a dotted one.
fn chart(gate: &api::Gate, series: &Series, period: Window) -> String {
    let columns = screen::width().clamp(40, 120) as u32 - 16;
    let length = period.length().as_secs_f64() as f32;
    let height = |value: f64| value.clamp(-1e30, 1e30) as f32;
    let line: Vec<(f32, f32)> =
        series.points.iter().map(|(at, value)| (-(period.end - *at).as_secs_f64() as f32, height(*value))).collect();
    let dots = |bound| (0..columns / 2).map(move |dot| (-length * 2.0 * dot as f32 / columns as f32, height(bound)));
    let bounds: Vec<(f32, f32)> = gate.min.into_iter().chain(gate.max).flat_map(dots).collect();
    let heights = || line.iter().chain(&bounds).map(|point| point.1);
    let (low, high) = (heights().fold(f32::MAX, f32::min), heights().fold(f32::MIN, f32::max));
    let (line, bounds, unit) = (Shape::Lines(&line), Shape::Points(&bounds), gate.unit);

    let mut chart =
        Chart::new_with_y_range(columns * 2, 32, -length, 0.0, low, high.max(low + low.abs().max(1.0) * 1e-4));
    let chart = chart
        .lineplot(&line)
        .lineplot(&bounds)
        .x_label_format(LabelFormat::Custom(Box::new(|ago| {
            if ago < 0.0 { format!("-{}", Span::secs(-ago as i64)) } else { "end".into() }
        })))
        .y_label_format(LabelFormat::Custom(Box::new(move |value| show(unit, value.into()))));
    chart.figures();
    chart.to_string()
}

fn print_phases(report: &Report) {
    let (all, failed) = (report.phases.len(), report.count(Ending::Failed));
    if all == 0 {
        return print("\nNo phase came to an end: go further back with --since.");
    }
    let (passed, undecided, share) =
        (report.count(Ending::Passed), report.count(Ending::Undecided), 100.0 * failed as f64 / all as f64);
    print(&format!(
        "\nOf {all} phases played back to back, {failed} would have rolled back ({share:.1}%), {passed} passed, and {undecided} reached the hold limit."
    ));
    for phase in report.phases.iter().filter(|phase| phase.ending == Ending::Failed).take(SHOWN_ROLLBACKS) {
        print(&format!("  {} {}", phase.at.to_the_second(), plain(&phase.message)));
    }
    if !report.retrials.is_empty() {
        print(&format!("The retrial put off {}.", counted(report.retrials.len() as u32, "rollback")));
    }
    for retrial in report.retrials.iter().take(SHOWN_ROLLBACKS) {
        print(&format!("  {} {}", retrial.at.to_the_second(), plain(&retrial.message)));
    }
}
