//! The benchmark of decisions: simulated releases through the real engine, beside models of other rules.
//! `DECISION_RUNS` and `DECISION_SEED` set its size and its draws.

mod models;
mod scenarios;
mod tables;

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use serde_json::json;

use super::course::Course;
use haldane_api::{Counts, Ending};
use haldane_base::{Span, Time};
use haldane_core::analysis::{Answers, Slow};
use haldane_core::plan::documents::Documents;
use haldane_core::plan::{self, Reach};
use models::Model;
use scenarios::{COMPARED_PHASES, Draws, LOOK, Look, MAIN, SHARES, Scenario};

const RATES: [f64; 4] = [2.0, 10.0, 50.0, 1000.0];
/// The most wrong outcomes that the targets allow.
const TARGET: f64 = 0.01;
const EDGE: f64 = 0.5;

enum Rule {
    Engine(Course),
    Model(Model),
}

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    RolledBack,
    AtLimit,
}

#[derive(Clone, Copy, Default)]
struct Outcome {
    stop: Option<Stop>,
    reached_all_traffic: bool,
    /// Those of the compared phases, and the canary's errors in them.
    looks: usize,
    errors: f64,
}

impl Outcome {
    /// haldane gates the 100% phase too. A good release that it stops there counts against it, and a bad one does not count for it.
    fn is_wrong(self, scenario: Scenario) -> bool {
        if scenario.is_good { self.stop.is_some() } else { self.reached_all_traffic }
    }
}

impl Rule {
    /// A default Canary with this shipped template as it comes.
    fn engine(template: &str) -> Self {
        let mut documents = Documents::default();
        documents.read_shipped().unwrap();
        let analysis = json!({"interval": LOOK, "templates": [{"name": template, "kind": "ClusterAnalysisTemplate"}]});
        let spec = serde_json::from_value(json!({"targetRef": {"name": "web"}, "analysis": analysis})).unwrap();
        // Every rule that is compared gets its counts at once.
        let reach =
            Reach::Trusted { prometheus: plan::parse_address("http://unsent.invalid").ok(), lag: Some(Span::ZERO) };
        let plan = plan::build(&spec, &|wanted| documents.template(wanted), &[], &reach).unwrap();
        Self::Engine(Course::new(&Arc::new(plan), 100))
    }

    fn play(&self, draws: &mut Draws) -> Outcome {
        match self {
            Self::Engine(course) => through_the_engine(course, draws),
            Self::Model(model) => model.play(draws),
        }
    }
}

fn looks_in(span: Span) -> usize {
    (span.0 / LOOK.0) as usize
}

fn through_the_engine(course: &Course, draws: &mut Draws) -> Outcome {
    let (mut outcome, mut phase, mut since) = (Outcome::default(), 0, Time(0));
    let run = course.play(u64::MAX, |share, request, is_canary| {
        if share != SHARES[phase] {
            (phase, since) = (phase + 1, request.window.start);
        }
        let (window, metric) = (request.window, usize::from(!request.gate.is_share()));
        let (mut sum, last) = (Look::default(), looks_in(window.end - since) - 1);
        (looks_in(window.start - since)..=last).for_each(|index| sum += draws.look(phase, index));
        if is_canary && metric == 0 && phase < COMPARED_PHASES {
            outcome.looks += 1;
            outcome.errors += draws.look(phase, last).canary[0].bad;
        }
        let counts = if is_canary { sum.canary[metric] } else { sum.stable[metric] };
        let value = if metric == 0 { counts.bad } else { p99(counts) };
        let slow = request.gate.judge.and_then(|judge| judge.slower_than).map(|edge| Slow { edge, count: counts.bad });
        Ok(Answers { value: Some(value), total: Some(counts.total), slow, ..Answers::default() })
    });
    let stop = match run.ending.unwrap() {
        Ending::Passed => None,
        Ending::Failed => Some(Stop::RolledBack),
        Ending::Undecided => Some(Stop::AtLimit),
    };
    Outcome { stop, reached_all_traffic: phase >= COMPARED_PHASES, ..outcome }
}

/// As `histogram_quantile` gives it, with edges at 500ms and 1s.
fn p99(Counts { bad: slow, total }: Counts) -> f64 {
    let (rank, quick) = (0.99 * total, total - slow);
    if rank <= quick { EDGE * rank / quick } else { EDGE + EDGE * (rank - quick) / slow }
}

/// Each rule's outcomes, of the same releases.
fn play(rules: &[&Rule], scenario: Scenario, rate: f64, runs: usize, seed: u64) -> Vec<Vec<Outcome>> {
    let (mut rng, mut outcomes) = (Rng::seed_from_u64(seed), vec![Vec::new(); rules.len()]);
    for _ in 0..runs {
        let mut draws = Draws::new(scenario, rate, &mut rng);
        rules.iter().zip(&mut outcomes).for_each(|(rule, outcomes)| outcomes.push(rule.play(&mut draws)));
    }
    outcomes
}

fn wrong_share(outcomes: &[Outcome], scenario: Scenario) -> f64 {
    outcomes.iter().filter(|outcome| outcome.is_wrong(scenario)).count() as f64 / outcomes.len() as f64
}

fn has_target(scenario: Scenario, rate: f64) -> bool {
    let in_thin_traffic = ["clean", "moderate", "flapping", "p99"].contains(&scenario.name);
    in_thin_traffic || (rate >= 50.0 && MAIN.iter().any(|main| main.name == scenario.name))
}

/// Too few runs to hold each cell to 1%, as the benchmark does: it holds all of them together to that, and each to 3%.
#[test]
fn the_judge_template_keeps_its_rates() {
    let (rule, mut shares) = (Rule::engine("http-judge"), Vec::new());
    for (scenario, rate) in MAIN.into_iter().flat_map(|scenario| RATES.map(|rate| (scenario, rate))) {
        if has_target(scenario, rate) {
            let wrong = wrong_share(&play(&[&rule], scenario, rate, 100, 7)[0], scenario);
            assert!(wrong <= 3.0 * TARGET, "{} at {rate} a second: {wrong}", scenario.name);
            shares.push(wrong);
        }
    }
    assert!(shares.len() == 34 && shares.iter().sum::<f64>() / 34.0 <= TARGET / 4.0, "{shares:?}");
}

#[test]
fn the_bounds_alone_miss_what_the_judge_is_for() {
    let mild = MAIN.into_iter().find(|scenario| scenario.name == "mild").unwrap();
    assert!(wrong_share(&play(&[&Rule::engine("http")], mild, 1000.0, 50, 7)[0], mild) > 0.9);
}
