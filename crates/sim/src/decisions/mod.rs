//! The benchmark of decisions: simulated releases through the real engine, beside models of other rules.
//! `DECISION_RUNS` and `DECISION_SEED` set its size and its draws.

mod chart;
mod models;
mod pods;
mod prometheus;
mod scenarios;
mod tables;
mod weather;

use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::course::Course;
use haldane_api::Ending;
use haldane_base::Span;
use haldane_core::plan::documents::Documents;
use haldane_core::plan::{self, Reach};
use models::Model;
use pods::{BUDGET, Pods};
use prometheus::Prometheus;
use scenarios::{MAIN, Scenario};

/// The canary's share of the requests in each phase. Only haldane gates the last.
const SHARES: [f64; 4] = [0.1, 0.25, 0.5, 0.9];
const RATES: [u32; 4] = [2, 10, 50, 500];
const COMPARED_PHASES: usize = 3;

enum Rule {
    Engine(Course),
    Model(Model),
}

#[derive(Clone, Copy, Default)]
struct Outcome {
    /// It was rolled back, or reached a hold limit.
    is_stopped: bool,
    reached_last_phase: bool,
    took: Span,
    /// The canary's errors and slow requests beyond the usual ones.
    harm: f64,
    asked_by_pod: bool,
}

impl Outcome {
    /// haldane gates the last phase too. A good release that it stops there counts against it, and a bad one does not count for it.
    fn is_wrong(self, scenario: Scenario) -> bool {
        if scenario.is_good { self.is_stopped } else { self.reached_last_phase }
    }
}

impl Rule {
    /// A default Canary with this shipped template as it comes.
    fn template(name: &str) -> Self {
        Self::engine(json!({"templates": [{"name": name, "kind": "ClusterAnalysisTemplate"}]}))
    }

    /// `http-judge` with `retrial` and `judge.by`.
    fn with_retrial_and_routes() -> Self {
        let template =
            json!({"name": "http-judge", "kind": "ClusterAnalysisTemplate", "args": {"routeLabel": "route"}});
        Self::engine(json!({"retrial": true, "templates": [template]}))
    }

    fn engine(analysis: serde_json::Value) -> Self {
        let mut documents = Documents::default();
        documents.read_shipped().unwrap();
        let spec = serde_json::from_value(json!({"targetRef": {"name": "web"}, "analysis": analysis})).unwrap();
        let reach = Reach::Trusted { prometheus: plan::parse_address("http://unsent.invalid").ok(), lag: None };
        let plan = plan::build(&spec, &|wanted| documents.template(wanted), &[], &reach).unwrap();
        Self::Engine(Course::new(&Arc::new(plan), BUDGET as u32))
    }

    fn play_one(&self, scenario: Scenario, rate: f64, seed: u64) -> Outcome {
        let course = match self {
            Self::Engine(course) => course,
            Self::Model(model) => return model.play(Pods::new(scenario, rate, seed)),
        };
        let mut prometheus = Prometheus::new(scenario, rate, seed);
        let run = course.play(u64::MAX, &mut prometheus);
        Outcome {
            is_stopped: run.ending != Some(Ending::Passed),
            reached_last_phase: prometheus.phases > COMPARED_PHASES,
            took: run.took,
            harm: prometheus.pods.harm,
            asked_by_pod: prometheus.queries_by_pod > 0,
        }
    }

    /// The outcomes of this many releases. With one seed, every rule meets faults of the same sizes.
    fn play(&self, scenario: Scenario, rate: f64, runs: usize, seed: u64) -> Vec<Outcome> {
        let mut seeds = Rng::seed_from_u64(seed);
        (0..runs).map(|_| self.play_one(scenario, rate, seeds.random())).collect()
    }
}

fn wrong_share(outcomes: &[Outcome], scenario: Scenario) -> f64 {
    outcomes.iter().filter(|outcome| outcome.is_wrong(scenario)).count() as f64 / outcomes.len() as f64
}

/// Too few runs to hold each cell to its target, as the benchmark does. It holds each to three times that, and all of
/// them together to a quarter. Gives how many cells have a target.
fn assert_keeps_its_rates(rule: &Rule, scenarios: &[Scenario]) -> usize {
    let mut parts_of_target = Vec::new();
    for (&scenario, rate) in scenarios.iter().flat_map(|scenario| RATES.map(|rate| (scenario, f64::from(rate)))) {
        if let Some(target) = scenario.target(rate) {
            let wrong = wrong_share(&rule.play(scenario, rate, 100, 7), scenario);
            assert!(wrong <= 3.0 * target, "{} at {rate} a second: {wrong}", scenario.name);
            parts_of_target.push(wrong / target);
        }
    }
    assert!(parts_of_target.iter().sum::<f64>() <= parts_of_target.len() as f64 / 4.0, "{parts_of_target:?}");
    parts_of_target.len()
}

#[test]
fn the_retrial_and_the_routes_keep_their_rates() {
    assert_eq!(assert_keeps_its_rates(&Rule::with_retrial_and_routes(), &MAIN), 60);
}

/// Blips that begin at any moment, and pods or routes that differ, are what the retrial is for.
#[test]
fn the_judge_template_keeps_its_rates_where_pods_are_alike() {
    let good = ["clean", "spotless", "outage", "near-slo", "hotfix"];
    let bad = ["mild", "moderate", "catastrophic", "flapping", "p99", "load-only", "masked"];
    let scenarios = Vec::from_iter(good.into_iter().chain(bad).map(scenarios::named));
    assert_eq!(assert_keeps_its_rates(&Rule::template("http-judge"), &scenarios), 32);
}

#[test]
fn each_rule_gets_wrong_what_the_next_is_for() {
    for (template, scenario, least) in
        [("http", "mild", 0.9), ("http-judge", "slow node", 0.9), ("http-judge", "one route", 0.5)]
    {
        let scenario = scenarios::named(scenario);
        let wrong = wrong_share(&Rule::template(template).play(scenario, 500.0, 50, 7), scenario);
        assert!(wrong > least, "{template}, {}: {wrong}", scenario.name);
    }
}

#[test]
fn a_healthy_release_makes_no_query_by_pod_and_half_of_all_requests_failing_stops_at_the_first_reading() {
    let play = |name, rate| Rule::with_retrial_and_routes().play(scenarios::named(name), rate, 30, 7);
    for rate in [10.0, 50.0, 500.0] {
        assert!(play("clean", rate).iter().all(|outcome| !outcome.asked_by_pod));
        assert!(play("slow node", rate).iter().any(|outcome| outcome.asked_by_pod));
        assert!(play("catastrophic", rate * 2.0).iter().all(|outcome| outcome.took == Span::secs(75)));
    }
}
