//! `haldane simulate --runs`

use console::style;

use crate::cli::screen::{self, plain, print};
use crate::cli::{Error, Exit, Output, values};
use haldane_api::Unit;
use haldane_core::analysis::quantity::show;
use haldane_sim::Setting;
use haldane_sim::forecast::{Forecast, MISSED, Reach, Usual, forecast};

/// The flags that make `haldane simulate` play many releases.
#[derive(clap::Args)]
pub struct Odds {
    /// Play this many releases of each kind, and give the odds in place of the story
    #[arg(long, conflicts_with_all = ["scenario", "verbose"], value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub runs: Option<u32>,
    /// The share of stable's requests that fail, such as 0.2% [default: a fifth of what the bound allows]
    #[arg(long, value_name = "SHARE", requires = "runs", value_parser = values::share)]
    errors: Option<f64>,
    /// The share that are slower than the judge's edge, or else the bound [default: a fifth of what the bound allows]
    #[arg(long, value_name = "SHARE", requires = "runs", value_parser = values::share)]
    slow: Option<f64>,
    /// With json, the odds as one object
    #[arg(short, long, value_enum, requires = "runs")]
    output: Option<Output>,
}

/// Plays `runs` releases of each kind, and prints how the good ones fare and which regressions are caught.
pub fn run(args: &Odds, setting: &Setting, runs: u32) -> Result<Exit, Error> {
    let forecast = forecast(setting, Usual { errors: args.errors, slow: args.slow }, runs).map_err(Error::input)?;
    if args.output == Some(Output::Json) {
        screen::print_json(&forecast);
        return Ok(Exit::Passed);
    }
    print(&super::introduction(setting));
    print(&format!("\n{}", style(format!("Good releases: {runs}")).bold()));
    print_good(&forecast);
    let caught = runs - (f64::from(runs) * MISSED) as u32;
    let heading = format!("The smallest regression that is stopped in {caught} of {runs} releases");
    print(&format!("\n{}", style(heading).bold()));
    let all_stopped = 2 * (forecast.rolled_back + forecast.at_hold_limit) >= runs;
    for metric in &forecast.metrics {
        print(&format!("  {}: {}", plain(&metric.name), reach(metric, all_stopped)));
    }
    Ok(Exit::Passed)
}

fn print_good(forecast: &Forecast) {
    let part = |count: u32| format!("{count} ({})", show(Unit::Percent, f64::from(count) / f64::from(forecast.runs)));
    if let Some((median, p95)) = forecast.median.zip(forecast.p95) {
        let (median, p95) = (median.rounded(), p95.rounded());
        print(&format!(
            "  Half are promoted within {median} and 95% within {p95}, plus the time for pods and approvals."
        ));
    }
    let (rolled_back, held) = (part(forecast.rolled_back), part(forecast.at_hold_limit));
    print(&format!("  {rolled_back} are rolled back, and {held} reach the hold limit."));
}

fn reach(metric: &Reach, all_stopped: bool) -> String {
    let Some(usual) = metric.usual.map(|usual| show(Unit::Percent, usual)) else {
        return "not simulated, since a plain query's noise is unknown. It always passes here.".into();
    };
    let bad = if metric.is_latency { "slow" } else { "bad" };
    match metric.smallest_caught.zip(metric.caught_after) {
        Some((share, after)) => {
            let (share, after) = (show(Unit::Percent, share), after.rounded());
            format!("{share} {bad} requests against stable's {usual}. Half are stopped within {after}.")
        }
        None if all_stopped => {
            format!("not measured, since most good releases are stopped too. Stable has {usual} {bad} requests.")
        }
        None => format!("none, with stable at {usual} {bad} requests."),
    }
}
