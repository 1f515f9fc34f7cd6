//! Plays every scenario with every rule, checks the targets, and writes the tables and the chart of `docs/decisions.md`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::models::Model;
use super::scenarios::{self, HARDER, HELD_OUT, MAIN, Scenario};
use super::{Outcome, RATES, Rule, chart, wrong_share};

/// The constants were chosen at none of these.
const HELD_OUT_RATES: [u32; 3] = [20, 100, 2000];
/// The rule that the targets are for.
const LEAD: &str = "with retrial and routes";
const JUDGE: &str = "http-judge";
/// The other rules play this many times fewer releases, since no target is checked on them.
const FEWER_FOR_OTHERS: usize = 4;
/// A mean of fewer runs than this share is not shown.
const TOO_FEW: f64 = 0.05;
/// How much longer than the judge's alone a clean release may measure, for sampling error.
const TIME_TOLERANCE: f64 = 1.02;

/// A table's row: its title, its scenario, and how a figure is made from that scenario's outcomes.
type Row = (String, Scenario, fn(&[Outcome], Scenario) -> Option<f64>);

/// The outcomes by rule, scenario and rate.
struct Results(BTreeMap<(&'static str, &'static str, u32), Vec<Outcome>>);

fn rules() -> Vec<(&'static str, Rule)> {
    vec![
        (LEAD, Rule::with_retrial_and_routes()),
        (JUDGE, Rule::template(JUDGE)),
        ("http", Rule::template("http")),
        ("first breach", Rule::Model(Model::FirstBreach)),
        ("Flagger, 3 steps", Rule::Model(Model::Flagger(1))),
        ("Flagger, 15 steps", Rule::Model(Model::Flagger(5))),
        ("Argo", Rule::Model(Model::Argo)),
        ("Mann-Whitney", Rule::Model(Model::MannWhitney)),
        ("always-valid", Rule::Model(Model::AlwaysValid)),
    ]
}

fn measure(rules: &[(&'static str, Rule)], runs: usize, seed: u64) -> Results {
    let usual = MAIN.into_iter().chain(HARDER).flat_map(|scenario| RATES.map(|rate| (scenario, rate, rules)));
    let held_out = HELD_OUT.into_iter().flat_map(|scenario| HELD_OUT_RATES.map(|rate| (scenario, rate, &rules[..2])));
    let (cells, next) = (Vec::from_iter(usual.chain(held_out)), AtomicUsize::new(0));
    let play = |index: usize| {
        let &(scenario, rate, rules) = cells.get(index)?;
        let of_rule = |(name, rule): &(&'static str, Rule)| {
            let has_target = *name == LEAD && HARDER.iter().all(|harder| harder.name != scenario.name);
            let runs = if has_target { runs } else { runs / FEWER_FOR_OTHERS };
            ((*name, scenario.name, rate), rule.play(scenario, rate.into(), runs, seed * 1000 + index as u64))
        };
        Some(Vec::from_iter(rules.iter().map(of_rule)))
    };
    let work =
        || Vec::from_iter(std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).map_while(play).flatten());
    std::thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..std::thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)));
        Results(threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect())
    })
}

/// A figure as the tables and the chart show it.
pub fn short(number: f64) -> String {
    match number {
        0.0 => "0".into(),
        ..0.05 => "<.1".into(),
        ..9.95 => format!("{number:.1}").trim_end_matches(".0").into(),
        _ => format!("{number:.0}"),
    }
}

fn mean(outcomes: &[Outcome], of: fn(&Outcome) -> Option<f64>) -> Option<f64> {
    let values: Vec<f64> = outcomes.iter().filter_map(of).collect();
    let count = values.len() as f64;
    (count >= TOO_FEW * outcomes.len() as f64).then(|| values.iter().sum::<f64>() / count)
}

fn minutes_to_promote(outcomes: &[Outcome], _: Scenario) -> Option<f64> {
    mean(outcomes, |outcome| (!outcome.is_stopped).then(|| outcome.took.as_secs_f64() / 60.0))
}

fn wrong_rows(scenarios: &[Scenario]) -> Vec<Row> {
    let row = |&scenario: &Scenario| -> Row {
        let title = format!("{}: {}", if scenario.is_good { "rolled back %" } else { "promoted %" }, scenario.name);
        (title, scenario, |outcomes, scenario| Some(100.0 * wrong_share(outcomes, scenario)))
    };
    scenarios.iter().map(row).collect()
}

fn price_rows() -> Vec<Row> {
    let row = |what: &str, name, figure| -> Row { (format!("{what}: {name}"), scenarios::named(name), figure) };
    let minutes_to_stop = |outcomes: &[Outcome], _| {
        mean(outcomes, |outcome| outcome.is_stopped.then(|| outcome.took.as_secs_f64() / 60.0))
    };
    let harm = |outcomes: &[Outcome], _| mean(outcomes, |outcome| outcome.is_stopped.then_some(outcome.harm));
    let stopped = ["catastrophic", "moderate", "mild", "flapping", "p99", "every third pod", "one route"];
    let mut rows = Vec::from_iter(stopped.map(|name| row("bad requests", name, harm)));
    rows.extend(["catastrophic", "moderate", "mild"].map(|name| row("minutes to roll back", name, minutes_to_stop)));
    rows.extend(["clean", "cold start", "slow node"].map(|name| row("minutes to promote", name, minutes_to_promote)));
    rows
}

impl Results {
    fn table(&self, rules: &[&'static str], rates: &[u32], rows: &[Row]) -> String {
        let corner = Vec::from_iter(rates.iter().map(u32::to_string)).join("/");
        let mut table = format!("| {corner} a second | {} |\n|{}\n", rules.join(" | "), "---|".repeat(rules.len() + 1));
        for (title, scenario, figure) in rows {
            let cell = |rule: &&'static str| {
                let figures = rates.iter().map(|&rate| figure(&self.0[&(*rule, scenario.name, rate)], *scenario));
                Vec::from_iter(figures.map(|figure| figure.map_or("-".into(), short))).join("/")
            };
            table += &format!("| {title} | {} |\n", Vec::from_iter(rules.iter().map(cell)).join(" | "));
        }
        table
    }

    /// The mean percentage of wrong outcomes in the first table's good or bad scenarios, from 50 requests a second.
    fn overall(&self, rule: &'static str, is_good: bool) -> f64 {
        let cells = MAIN.into_iter().filter(|it| it.is_good == is_good).flat_map(|it| [(it, 50), (it, 500)]);
        let shares = Vec::from_iter(cells.map(|(it, rate)| wrong_share(&self.0[&(rule, it.name, rate)], it)));
        100.0 * shares.iter().sum::<f64>() / shares.len() as f64
    }

    fn missed_targets(&self) -> Vec<String> {
        let mut missed = Vec::new();
        for (scenario, rate) in MAIN.into_iter().flat_map(|scenario| RATES.map(|rate| (scenario, rate))) {
            let outcomes = &self.0[&(LEAD, scenario.name, rate)];
            let wrong = wrong_share(outcomes, scenario);
            if scenario.target(rate.into()).is_some_and(|target| wrong > target) {
                missed.push(format!("{} at {rate} a second is {}% wrong", scenario.name, 100.0 * wrong));
            }
            let took = |rule| minutes_to_promote(&self.0[&(rule, scenario.name, rate)], scenario).unwrap();
            if scenario.name == "clean" && took(LEAD) > TIME_TOLERANCE * took(JUDGE) {
                missed.push(format!("a clean release at {rate} a second takes {} minutes", took(LEAD)));
            }
        }
        missed
    }
}

/// Puts a table between the page's two lines that name it.
fn replace_table(page: &str, name: &str, table: &str) -> String {
    let (start, end) = (format!("<!-- generated: {name} -->\n"), "<!-- end -->");
    let (before, rest) = page.split_once(&start).unwrap();
    format!("{before}{start}{table}{end}{}", rest.split_once(end).unwrap().1)
}

#[test]
#[ignore = "takes minutes: run `make bench-decisions`"]
fn benchmark() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (runs, seed, rules) = (setting("DECISION_RUNS"), setting("DECISION_SEED"), rules());
    let results = measure(&rules, runs.unwrap_or(2000) as usize, seed.unwrap_or(3));
    let names = Vec::from_iter(rules.iter().map(|(name, _)| *name));
    let (ours, others) = names.split_at(3);
    let every_row = [wrong_rows(&MAIN), wrong_rows(&HARDER), price_rows()].concat();
    let tables = [
        ("outcomes", results.table(ours, &RATES, &wrong_rows(&MAIN))),
        ("price", results.table(ours, &RATES, &price_rows())),
        ("held out", results.table(&ours[..2], &HELD_OUT_RATES, &wrong_rows(&HELD_OUT))),
        ("harder", results.table(ours, &RATES, &wrong_rows(&HARDER))),
        ("other rules", results.table(others, &RATES, &every_row)),
    ];
    tables.iter().for_each(|(name, table)| println!("\n{name}\n\n{table}"));
    if runs.is_none() && seed.is_none() {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
        let page = std::fs::read_to_string(docs.join("decisions.md")).unwrap();
        let page = tables.iter().fold(page, |page, (name, table)| replace_table(&page, name, table));
        std::fs::write(docs.join("decisions.md"), page).unwrap();
        let bar = |(name, rule): &(&'static str, Rule)| chart::Bar {
            name: if matches!(rule, Rule::Model(_)) { format!("{name} (model)") } else { format!("haldane: {name}") },
            wrong: [true, false].map(|is_good| results.overall(name, is_good)),
        };
        chart::draw(&docs.join("decisions.svg"), &Vec::from_iter(rules.iter().map(bar)));
    }
    assert_eq!(results.missed_targets(), [""; 0]);
}
