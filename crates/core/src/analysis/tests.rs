//! The decision table, one reading at a time.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use haldane_api::{Conditions, Gate, MetricStatus, Plan, Prometheus, Reason, Unit, Verdict};
use haldane_base::{Span, Time};

pub const MINUTE: Span = Span::secs(60);

pub fn share() -> Gate {
    Gate {
        name: "success-rate".into(),
        prometheus: Some(Prometheus { bad: Some("bad".into()), total: Some("total".into()), ..Prometheus::default() }),
        unit: Unit::Percent,
        min: Some(0.99),
        min_count: 200,
        interval: MINUTE,
        breach_limit: 3,
        passes: 4,
        ..Gate::default()
    }
}

fn query(min: Option<f64>, max: Option<f64>) -> Gate {
    Gate {
        prometheus: Some(Prometheus { query: Some("q".into()), ..Prometheus::default() }),
        unit: Unit::Number,
        min,
        max,
        ..share()
    }
}

pub fn p99() -> Gate {
    Gate {
        prometheus: Some(Prometheus { histogram: Some("h".into()), ..Prometheus::default() }),
        unit: Unit::Seconds,
        ..query(None, Some(0.5))
    }
}

pub fn counts(value: f64, total: f64) -> Reply {
    Ok(Answers { value: Some(value), total: Some(total), ..Answers::default() })
}

fn value(value: f64) -> Reply {
    Ok(Answers { value: Some(value), ..Answers::default() })
}

pub struct Bench {
    pub plan: Plan,
    pub state: MetricStatus,
    pub stage: Stage,
    pub subject: Subject,
    pub now: Time,
}

impl Bench {
    pub fn new(gate: Gate) -> Self {
        let stage = Stage {
            phase: 1,
            at_split: true,
            warm_from: Some(Time(0)),
            blocking: true,
            policed: true,
            needs_coverage: false,
        };
        Self {
            state: start(&gate, Time(0)),
            plan: Plan { gates: vec![gate], hold_limit: MINUTE * 30, ..Plan::default() },
            stage,
            subject: Subject::default(),
            now: Time(0),
        }
    }

    fn take(&mut self, canary: Reply, stable: Option<Reply>) -> Reading {
        let gate = &self.plan.gates[0];
        self.now = due(gate, &self.state);
        Reading { request: request(gate, &self.state, &self.subject, self.now), canary, stable }
    }

    pub fn read(&mut self, canary: Reply, stable: Option<Reply>) -> Assessment {
        let reading = self.take(canary, stable);
        record(&self.plan.gates[0], &mut self.state, &reading, &self.stage, self.now).unwrap();
        end_warm_up(&self.plan.gates[0], &mut self.state, &self.stage, self.now);
        self.assess()
    }

    fn assess(&self) -> Assessment {
        assess(&self.plan, std::slice::from_ref(&self.state), &self.stage, self.now)
    }

    /// One letter a reading: Pass, Breach, Critical, shared Outage, No data, NaN (X), Error.
    /// Says how it ended, and after how many.
    fn play(&mut self, script: &str) -> (&'static str, usize) {
        for (index, letter) in script.chars().enumerate() {
            let canary = match letter {
                'P' => counts(0.0, 1000.0),
                'B' | 'O' => counts(50.0, 1000.0),
                'C' => counts(300.0, 1000.0),
                'N' => Ok(Answers::default()),
                'X' => counts(f64::NAN, 1000.0),
                _ => Err("refused".into()),
            };
            match self.read(canary, Some(counts(if letter == 'O' { 40.0 } else { 0.0 }, 1000.0))) {
                Assessment::Open(_) => return ("advance", index + 1),
                Assessment::Failed(..) => return ("roll back", index + 1),
                Assessment::AtLimit { .. } | Assessment::Inconclusive(_) => return ("limit", index + 1),
                Assessment::Held(..) | Assessment::Gathering(..) => {}
            }
        }
        ("hold", script.len())
    }
}

#[test]
fn the_threshold_rule() {
    let cases = [
        ("four passes advance", "PPPP".into(), ("advance", 4)),
        ("a pass ends a run of breaches", "BBPBB".into(), ("hold", 5)),
        ("three in a row roll back", "PBBB".into(), ("roll back", 4)),
        ("a breach starts the passes again", "PPPBPPPP".into(), ("advance", 8)),
        ("every other reading bad", "PB".repeat(20), ("roll back", 12)),
        ("one past critical", "PPC".into(), ("roll back", 3)),
        ("no data does not end a run of breaches", "BNBEXB".into(), ("roll back", 6)),
        ("no data keeps the passes", "PPNNNXPP".into(), ("advance", 8)),
        ("two errors keep the passes", "PPPEEP".into(), ("advance", 6)),
        ("three errors clear the passes", "PPPEEEPPPP".into(), ("advance", 10)),
        ("a shared outage holds, and starts the passes again", "PPPOOOOOOOPPPP".into(), ("advance", 14)),
        ("a shared outage does not end a run of breaches", "BBOB".into(), ("roll back", 4)),
        ("no data for the hold limit", "N".repeat(99), ("limit", 30)),
        ("NaN for the hold limit", "X".repeat(99), ("limit", 30)),
        ("a dead provider for the hold limit", "E".repeat(99), ("limit", 30)),
        ("an outage's time adds up", "OOOOOOOOOOP".repeat(9), ("limit", 32)),
        ("forty verdicts and still shut", "PPPO".repeat(20), ("limit", 40)),
    ];
    for (case, script, want) in cases {
        let script: String = script;
        assert_eq!(Bench::new(Gate { critical: Some(0.8), ..share() }).play(&script), want, "{case}");
    }
}

#[test]
fn counts_become_verdicts() {
    use Verdict::*;
    let only_total = Ok(Answers { total: Some(500.0), ..Answers::default() });
    let only_bad = value(500.0);
    let past_last_bucket =
        |edge| Ok(Answers { value: Some(edge), total: Some(500.0), overflow: Some(0.0), ..Answers::default() });
    let cases = [
        ("exactly on the bound", share(), counts(2.0, 200.0), Pass),
        ("too few to pass", share(), counts(0.0, 199.0), Pending),
        ("two bad are allowed of minCount", share(), counts(2.0, 2.0), Pending),
        ("three of three", share(), counts(3.0, 3.0), Breach),
        ("4 of 200 is chance 14% of the time", share(), counts(4.0, 200.0), Pending),
        ("5 of 200 is chance 5.2% of the time", share(), counts(5.0, 200.0), Pending),
        ("6 of 200 is chance 1.6% of the time", share(), counts(6.0, 200.0), Breach),
        ("fractional counts", share(), counts(5.4, 200.3), Breach),
        ("just over, with under ten times minCount", share(), counts(21.0, 1999.0), Pending),
        ("just over, with ten times minCount", share(), counts(21.0, 2000.0), Breach),
        ("a bound of 100%", Gate { min: Some(1.0), ..share() }, counts(1.0, 50.0), Breach),
        ("a little more bad than total", share(), counts(330.0, 300.0), Breach),
        ("far more bad than total", share(), counts(900.0, 300.0), Error),
        ("bad beside a total of zero", share(), counts(900.0, 0.0), Error),
        ("a negative bad", share(), counts(-900.0, 1000.0), Error),
        ("a bad that rounding left negative", share(), counts(-1e-9, 1000.0), Pass),
        ("a negative total", p99(), counts(0.1, -1000.0), Error),
        ("an empty bad is zero", share(), only_total, Pass),
        ("an empty total is no data", share(), only_bad, NoData),
        ("a total of zero", share(), counts(0.0, 0.0), NoData),
        ("an infinite value", query(Some(1.0), None), value(f64::INFINITY), NoData),
        ("no total, so a verdict at once", query(None, Some(5.0)), value(5.1), Breach),
        ("a slow quantile of too few", p99(), counts(2.0, 199.0), Pending),
        ("a slow quantile of enough", p99(), counts(0.51, 200.0), Breach),
        ("past a last bucket that is the bound", p99(), past_last_bucket(0.5), Breach),
        ("past a last bucket below the bound", p99(), past_last_bucket(0.25), NoData),
    ];
    for (case, gate, reply, want) in cases {
        let mut bench = Bench::new(gate);
        bench.read(reply, None);
        assert_eq!(bench.state.verdict, Some(want), "{case}: {}", bench.state.message);
    }
}

#[test]
fn a_breach_is_excused_up_to_twice_as_bad_as_a_breaching_stable() {
    let cases = [
        (query(None, Some(1.0)), 4.0, 2.0, true),
        (query(None, Some(1.0)), 4.1, 2.0, false),
        (query(None, Some(1.0)), 1.5, 1.0, false),
        (query(Some(0.99), None), 0.9, 0.95, true),
        (query(Some(0.99), None), 0.89, 0.95, false),
        (query(Some(100.0), None), 40.0, 80.0, true),
        (query(Some(100.0), None), 39.0, 80.0, false),
        (query(Some(1.0), Some(2.0)), 0.5, 3.0, false),
    ];
    for (gate, canary, stable, excused) in cases {
        let mut bench = Bench::new(gate);
        bench.read(value(canary), Some(value(stable)));
        assert_eq!(
            (bench.state.excused, bench.state.breaches),
            (excused, u32::from(!excused)),
            "{canary} against {stable}"
        );
    }
}

#[test]
fn a_quantile_past_the_last_bucket_is_excused_only_by_a_stable_that_is_past_it_about_as_often() {
    let past = |requests: f64| {
        Ok(Answers { value: Some(1.0), total: Some(1000.0), overflow: Some(1000.0 - requests), ..Answers::default() })
    };
    let cases = [
        (0.9, past(1000.0), counts(0.6, 1000.0), "CriticalBreach"),
        (1.0, past(1000.0), counts(0.6, 1000.0), "CriticalBreach"),
        (2.0, past(1000.0), counts(0.6, 1000.0), "Breach"),
        (2.0, past(1000.0), counts(1.8, 1000.0), "Breach"),
        (0.9, past(1000.0), past(20.0), "CriticalBreach"),
        (0.9, past(1000.0), past(600.0), "SharedOutage"),
    ];
    for (critical, canary, stable, want) in cases {
        let mut bench = Bench::new(Gate { critical: Some(critical), ..p99() });
        let (Assessment::Failed(reason, message) | Assessment::Held(reason, message)) =
            bench.read(canary, Some(stable))
        else {
            panic!("{}", bench.state.message)
        };
        assert_eq!((reason.to_string().as_str(), bench.state.beats_stable), (want, false), "{message}");
    }
}

#[test]
fn a_query_that_takes_several_intervals_opens_its_gate_and_is_told_of() {
    let answer_after = |took: Span| {
        let mut bench = Bench::new(Gate { passes: 1, ..share() });
        let reading = bench.take(counts(0.0, 1000.0), None);
        bench.now = bench.now + took;
        record(&bench.plan.gates[0], &mut bench.state, &reading, &bench.stage, bench.now);
        (matches!(bench.assess(), Assessment::Open(_)), bench.state.message)
    };
    let slow = "success-rate is 100%; pass 1 of 1; its answer took 3m, which is longer than the interval";
    assert_eq!(answer_after(MINUTE * 3), (true, slow.into()));
    assert!(!answer_after(MINUTE * 60).0, "no query takes that long, so haldane itself was stopped");
}

#[test]
fn stables_last_reading_stands_in_only_while_it_has_no_pods() {
    let mut bench = Bench::new(share());
    bench.play("O");
    assert!(matches!(bench.read(counts(50.0, 1000.0), None), Assessment::Held(Reason::SharedOutage, _)));
    assert!(matches!(bench.read(counts(50.0, 1000.0), Some(Err("down".into()))), Assessment::Held(Reason::Breach, _)));
}

#[test]
fn a_compared_metric_needs_stable_to_pass_but_not_to_breach() {
    let basket = Gate { versus_stable: Some(0.2), ..query(Some(0.0), None) };
    let latency = Gate { versus_stable: Some(0.1), ..query(None, Some(10.0)) };
    let cases = [
        (&basket, 40.0, Some(value(50.0)), Verdict::Pass),
        (&basket, 39.9, Some(value(50.0)), Verdict::Breach),
        (&basket, 500.0, Some(value(50.0)), Verdict::Pass),
        (&latency, 0.33, Some(value(0.3)), Verdict::Pass),
        (&latency, 0.34, Some(value(0.3)), Verdict::Breach),
        (&basket, 1.0, None, Verdict::Pass),
        (&basket, 40.0, Some(Ok(Answers::default())), Verdict::NoData),
        (&basket, -1.0, Some(Ok(Answers::default())), Verdict::Breach),
    ];
    for (gate, canary, stable, want) in cases {
        let mut bench = Bench::new(gate.clone());
        bench.read(value(canary), stable);
        assert_eq!(bench.state.verdict, Some(want), "{}", bench.state.message);
    }
}

#[test]
fn a_stable_with_too_few_requests_neither_excuses_nor_condemns() {
    let compared = Gate { versus_stable: Some(0.1), ..p99() };
    let cases = [
        (share(), counts(30.0, 200.0), counts(1.0, 10.0), Verdict::Breach, false),
        (p99(), counts(0.9, 200.0), counts(0.8, 20.0), Verdict::Breach, false),
        (p99(), counts(0.9, 200.0), counts(0.8, 190.0), Verdict::Breach, true),
        (compared.clone(), counts(0.3, 200.0), counts(0.1, 20.0), Verdict::Pending, false),
        (compared, counts(0.3, 2000.0), counts(0.1, 200.0), Verdict::Breach, false),
    ];
    for (gate, canary, stable, verdict, excused) in cases {
        let mut bench = Bench::new(gate);
        bench.read(canary, Some(stable));
        assert_eq!((bench.state.verdict, bench.state.excused), (Some(verdict), excused), "{}", bench.state.message);
    }
}

#[test]
fn thin_traffic_stretches_the_window_and_earns_a_pass_for_each_look() {
    let mut bench = Bench::new(share());
    for look in 1..40 {
        let assessment = bench.read(counts(0.0, 5.0 * f64::from(look)), None);
        assert!(matches!(assessment, Assessment::Gathering(..)), "{assessment:?}");
    }
    assert_eq!(bench.state.message, "success-rate is 100%; 195 of 200 requests, about 1m to go");
    assert_eq!(bench.take(value(0.0), None).request.window, Window { start: Time(0), end: Time(0) + MINUTE * 40 });
    assert!(matches!(bench.read(counts(0.0, 200.0), None), Assessment::Open(_)));
    assert!(matches!(bench.read(counts(0.0, 5.0), None), Assessment::Open(_)), "pending inside the bound");
    assert!(matches!(bench.read(counts(1.0, 10.0), None), Assessment::Gathering(..)), "pending outside it");
}

#[test]
fn traffic_that_stops_reaches_the_hold_limit() {
    let mut bench = Bench::new(share());
    let looks = (1..99).find(|_| matches!(bench.read(counts(0.0, 20.0), None), Assessment::AtLimit { .. }));
    assert_eq!(looks, Some(31));
}

#[test]
fn the_message_gives_the_numbers() {
    let mut bench = Bench::new(share());
    bench.play("B");
    let want = "success-rate is 97.1%, below 99% (stable 99.9%); breach 2 of 3";
    assert_eq!(
        bench.read(counts(29.0, 1000.0), Some(counts(1.0, 1000.0))),
        Assessment::Held(Reason::Breach, want.into())
    );
}

#[test]
fn only_critical_counts_during_a_warm_up_whose_end_starts_a_window() {
    let gate = Gate { warm_up: Span::secs(210), critical: Some(0.8), ..share() };
    assert_eq!(Bench::new(gate.clone()).play("BC"), ("roll back", 2));
    let mut bench = Bench::new(gate);
    assert_eq!(bench.play("BBBN"), ("hold", 4));
    assert_eq!((bench.state.breaches, bench.state.window_start), (0, Time(210_000)));
    assert_eq!(bench.play("PPPP"), ("advance", 4));
}

#[test]
fn before_the_split_a_pass_only_ends_a_run_of_breaches() {
    let mut bench = Bench::new(share());
    bench.stage = Stage { at_split: false, blocking: false, ..bench.stage };
    assert_eq!(bench.play("BBPPPPPBB"), ("hold", 9));
    assert_eq!(bench.play("B"), ("roll back", 1));
}

#[test]
fn a_long_wait_does_not_gather_breaches_by_chance() {
    let mut bench = Bench::new(share());
    for _ in 0..20 {
        assert_eq!(bench.play("BBPPPP"), ("advance", 6));
        bench.stage.blocking = false;
    }
}

#[test]
fn a_reading_counts_once_and_only_while_it_is_fresh() {
    let mut bench = Bench::new(Gate { lag: Span::secs(30), passes: 1, ..share() });
    let reading = bench.take(counts(0.0, 1000.0), None);
    assert_eq!((bench.now, reading.request.window.end), (Time(90_000), Time(60_000)));
    let counted =
        [(); 2].map(|()| record(&bench.plan.gates[0], &mut bench.state, &reading, &bench.stage, bench.now).is_some());
    assert_eq!(counted, [true, false]);
    assert!(matches!(bench.assess(), Assessment::Open(_)));
    bench.now = bench.now + MINUTE * 2;
    assert!(matches!(bench.assess(), Assessment::Gathering(..)));
}

#[test]
fn a_query_that_does_not_tell_the_sides_apart_excuses_nothing() {
    let named = |name: &str| Workload::named(name, Default::default());
    let subject = Subject { canary: named("web-v2"), stable: Some(named("web-v1")), ..Subject::default() };
    let mut gate = query(Some(1.0), None);
    assert!(request(&gate, &MetricStatus::default(), &subject, Time(1)).stable_queries().is_none());
    gate.prometheus.as_mut().unwrap().query =
        Some(r#"m{w="{{ workload }}",r="{{revision}}",s="{{ side }}"}[{{ window }}]"#.into());
    let stable = request(&gate, &MetricStatus::default(), &subject, Time(60_500)).stable_queries();
    assert_eq!(stable.unwrap().unwrap().value, r#"m{w="web-v1",r="1",s="stable"}[60500ms]"#);
}

#[test]
fn an_advisory_metric_decides_nothing_and_says_what_it_would_have() {
    let mut bench = Bench::new(Gate { advisory: true, ..share() });
    let assessments = [(); 3].map(|()| bench.read(counts(50.0, 1000.0), None));
    assert!(assessments.iter().all(|assessment| matches!(assessment, Assessment::Open(_))));
    clear_counters(&bench.plan.gates[0], &mut bench.state);
    assert_eq!(bench.state.would_roll_back.as_deref(), Some("success-rate is 95%, below 99%; breach 3 of 3"));
}

#[test]
fn windows_of_a_bucketed_provider_are_whole_buckets_and_leave_none_out() {
    let gate = Gate { bucket: MINUTE, lag: MINUTE, ..share() };
    let mut state = start(&gate, Time(12_345));
    let stage = Stage::default();
    for minute in 1..4 {
        let now = due(&gate, &state) + Span(777);
        let request = request(&gate, &state, &Subject::default(), now);
        assert_eq!(
            (request.window.start, request.window.end),
            (Time(0) + MINUTE * minute, Time(0) + MINUTE * (minute + 1))
        );
        record(&gate, &mut state, &Reading { request, canary: counts(0.0, 500.0), stable: None }, &stage, now).unwrap();
    }
}

#[test]
fn stable_is_asked_for_the_first_reading_the_deciding_one_a_breach_and_every_fifth() {
    let (mut bench, subject) =
        (Bench::new(share()), Subject { stable: Some(Workload::default()), ..Subject::default() });
    let mut asked = String::new();
    for letter in "PPPPPPPPPPBP".chars() {
        let gate = &bench.plan.gates[0];
        let now = due(gate, &bench.state);
        let (request, canary) =
            (request(gate, &bench.state, &subject, now), counts(if letter == 'B' { 50.0 } else { 0.0 }, 1000.0));
        let stable = (request.wants_stable || needs_stable(gate, &canary)).then(|| counts(1.0, 1000.0));
        asked.push(if stable.is_some() { 'S' } else { '.' });
        record(gate, &mut bench.state, &Reading { request, canary, stable }, &bench.stage, now);
        assert_eq!(bench.state.stable, Some(0.999));
    }
    assert_eq!(asked, "S..S....S.S.");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_advance_follows_four_passes_with_no_breach_among_them(script in "[PPPPBONXE]{0,40}") {
        if let ("advance", length) = Bench::new(share()).play(&script) {
            let verdicts: String = script[..length].chars().filter(|letter| "PBO".contains(*letter)).collect();
            prop_assert!(verdicts.ends_with("PPPP") && script[..length].ends_with('P'));
        }
    }

    #[test]
    fn any_numbers_give_a_status_that_can_be_stored(numbers in prop::array::uniform4(prop::num::f64::ANY)) {
        for gate in [share(), p99(), Gate { versus_stable: Some(0.1), ..query(Some(-1.0), Some(1.0)) }] {
            let mut bench = Bench::new(gate);
            bench.read(counts(numbers[0], numbers[1]), Some(counts(numbers[2], numbers[3])));
            let stored = serde_json::to_string(&bench.state).unwrap();
            prop_assert_eq!(serde_json::from_str::<MetricStatus>(&stored).unwrap(), bench.state);
        }
    }
}

/// One letter a reading: a Pass, a Failure, Inconclusive, an Error and No data.
#[test]
fn the_limits_count_as_argos_do() {
    let [pass_if, fail_if] = ["result < 1", "result > 2"].map(|text| Some(text.into()));
    let conditions = Some(Conditions { pass_if, fail_if, allowed_inconclusive: 1 }.into());
    let gate = Gate { conditions, passes: 3, allowed_breaches: Some(2), allowed_errors: Some(2), ..query(None, None) };
    let cases = [
        ("PPP", "open"),
        ("PFPFPPP", "open"),
        ("FPFPPF", "failed"),
        ("PPIPPP", "open"),
        ("IPI", "a person"),
        ("EEPEEPP", "open"),
        ("EEE", "limit"),
        ("NNNNNNNN", "held"),
    ];
    for (script, want) in cases {
        let mut bench = Bench::new(gate.clone());
        let mut endings = script.chars().map(|letter| {
            let result = match letter {
                'P' => 0.0.into(),
                'F' => 3.0.into(),
                'I' => 1.5.into(),
                'E' => "text".into(),
                _ => condition::Found::Nil,
            };
            match bench.read(condition::evaluate(gate.conditions.as_ref().unwrap(), result), None) {
                Assessment::Open(_) => "open",
                Assessment::Failed(Reason::BreachLimit, _) => "failed",
                Assessment::Inconclusive(_) => "a person",
                Assessment::AtLimit { .. } => "limit",
                _ => "held",
            }
        });
        let early: Vec<&str> = endings.by_ref().take(script.len() - 1).collect();
        assert!(early.iter().all(|ending| *ending == "held"), "{script}: {early:?}");
        assert_eq!(endings.next(), Some(want), "{script}");
    }
}
