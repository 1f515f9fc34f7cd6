//! Plays every scenario with every rule, and prints the tables of `docs/decisions.md`.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::models::Model;
use super::scenarios::{HARDER, LOOK, MAIN, Scenario};
use super::{Outcome, RATES, Rule, Stop, TARGET, has_target, play, wrong_share};

const RIVALS: usize = 8;
/// A mean of fewer runs than this share is not shown.
const TOO_FEW: f64 = 0.05;

type Figure = fn(&[Outcome], Scenario) -> String;

struct Results {
    names: Vec<&'static str>,
    scenarios: Vec<Scenario>,
    /// By scenario and rate, and then by rule.
    cells: Vec<Vec<Vec<Outcome>>>,
}

fn rules() -> Vec<(&'static str, Rule)> {
    let models = [
        ("first breach", Model::FirstBreach),
        ("Flagger, 3 steps", Model::Flagger(1)),
        ("Flagger, 15 steps", Model::Flagger(5)),
        ("Argo", Model::Argo),
        ("Mann-Whitney", Model::MannWhitney),
        ("always-valid", Model::AlwaysValid),
        ("3 in a row", Model::ThreeInARow),
        ("pooled", Model::Pooled),
        ("threshold", Model::Threshold),
        ("simple judge", Model::SimpleJudge),
        ("both", Model::Both(0.01)),
        ("both, 5 %", Model::Both(0.05)),
    ];
    let engines = ["http-judge", "http"].map(|template| (template, Rule::engine(template)));
    engines.into_iter().chain(models.map(|(name, model)| (name, Rule::Model(model)))).collect()
}

fn measure(runs: usize, seed: u64) -> Results {
    let (names, rules): (Vec<_>, Vec<_>) = rules().into_iter().unzip();
    let scenarios: Vec<Scenario> = MAIN.into_iter().chain(HARDER).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let cell = |index: usize| {
            let (scenario, rate) = (*scenarios.get(index / RATES.len())?, RATES[index % RATES.len()]);
            Some((index, play(&Vec::from_iter(&rules), scenario, rate, runs, seed * 1000 + index as u64)))
        };
        indices.map_while(cell).collect::<Vec<_>>()
    };
    let mut cells: Vec<_> = std::thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..std::thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    cells.sort_by_key(|(index, _)| *index);
    Results { names, scenarios, cells: cells.into_iter().map(|(_, outcomes)| outcomes).collect() }
}

fn short(number: f64) -> String {
    match number {
        0.0 => "0".into(),
        ..0.05 => "<.1".into(),
        ..9.95 => format!("{number:.1}").trim_end_matches(".0").into(),
        _ => format!("{number:.0}"),
    }
}

fn mean(outcomes: &[Outcome], of: fn(&Outcome) -> Option<f64>) -> String {
    let values: Vec<f64> = outcomes.iter().filter_map(of).collect();
    let count = values.len() as f64;
    if count < TOO_FEW * outcomes.len() as f64 { "-".into() } else { short(values.iter().sum::<f64>() / count) }
}

const WRONG: Figure = |outcomes, scenario| short(100.0 * wrong_share(outcomes, scenario));
const ERRORS: Figure = |outcomes, _| mean(outcomes, |outcome| outcome.stop.map(|_| outcome.errors));
const MINUTES_TO_STOP: Figure = |outcomes, _| mean(outcomes, |outcome| outcome.stop.map(|_| minutes(outcome)));
const COSTS: [(&str, &str, Figure); 6] = [
    ("hold limit %", "clean", |all, _| {
        mean(all, |outcome| Some(100.0 * f64::from(outcome.stop == Some(Stop::AtLimit))))
    }),
    ("minutes to promote", "clean", |all, _| mean(all, |outcome| outcome.stop.is_none().then(|| minutes(outcome)))),
    ("minutes to roll back", "mild", MINUTES_TO_STOP),
    ("minutes to roll back", "catastrophic", MINUTES_TO_STOP),
    ("errors served", "catastrophic", ERRORS),
    ("errors served", "flapping", ERRORS),
];

fn minutes(outcome: &Outcome) -> f64 {
    outcome.looks as f64 * LOOK.as_secs_f64() / 60.0
}

impl Results {
    fn at_each_rate(&self, scenario: &str, rule: usize) -> impl Iterator<Item = (Scenario, f64, &[Outcome])> {
        let index = self.scenarios.iter().position(|known| known.name == scenario).unwrap();
        let cells = RATES.into_iter().zip(&self.cells[index * RATES.len()..]);
        cells.map(move |(rate, cell)| (self.scenarios[index], rate, &cell[rule][..]))
    }

    fn print(&self, rules: std::ops::Range<usize>, scenarios: &[Scenario], costs: &[(&str, &str, Figure)]) {
        println!("\n| 2/10/50/1,000 a second | {} |", self.names[rules.clone()].join(" | "));
        println!("|{}", "---|".repeat(rules.len() + 1));
        let wrong =
            |scenario: &Scenario| (if scenario.is_good { "rolled back %" } else { "promoted %" }, scenario.name, WRONG);
        for (what, name, figure) in scenarios.iter().map(wrong).chain(costs.iter().copied()) {
            let cell = |rule| {
                let figures = self.at_each_rate(name, rule).map(|(scenario, _, outcomes)| figure(outcomes, scenario));
                figures.collect::<Vec<_>>().join("/")
            };
            println!("| {what}: {name} | {} |", rules.clone().map(cell).collect::<Vec<_>>().join(" | "));
        }
    }
}

#[test]
#[ignore = "takes minutes: run `make bench-decisions`"]
fn benchmark() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let results = measure(setting("DECISION_RUNS", 4000) as usize, setting("DECISION_SEED", 2));
    results.print(0..RIVALS, &MAIN, &COSTS);
    results.print(0..RIVALS, &HARDER, &[]);
    results.print(RIVALS..results.names.len(), &results.scenarios, &COSTS);
    let cells = MAIN.iter().flat_map(|scenario| results.at_each_rate(scenario.name, 0));
    let missed: Vec<String> = cells
        .filter(|&(scenario, rate, outcomes)| has_target(scenario, rate) && wrong_share(outcomes, scenario) > TARGET)
        .map(|(scenario, rate, _)| format!("{} at {rate} a second", scenario.name))
        .collect();
    assert!(missed.is_empty(), "over 1% of the outcomes are wrong in: {}", missed.join(", "));
}
