use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use statrs::distribution::{Binomial, Discrete};

use super::*;
use crate::analysis::tests::{Bench, MINUTE, counts, p99, share};
use crate::analysis::{Answers, Assessment, Reply, Slow, carried_over, clear_counters, clear_passes};
use haldane_api::{MetricStatus, Prometheus, Reason, Verdict};
use haldane_base::Time;

const JUDGE: Judge = Judge { floor: 0.001, slower_than: None };

fn judged() -> Gate {
    Gate { judge: Some(JUDGE), ..share() }
}

fn judged_p99() -> Gate {
    let source = Prometheus { histogram: Some("h".into()), quantile: Some("0.99".into()), ..Prometheus::default() };
    Gate { judge: Some(Judge { slower_than: Some(0.5), ..JUDGE }), prometheus: Some(source), ..p99() }
}

fn latency(value: f64, count: f64, edge: f64, total: f64) -> Reply {
    Ok(Answers { value: Some(value), total: Some(total), slow: Some(Slow { edge, count }), ..Answers::default() })
}

fn status(bench: &Bench) -> &JudgeStatus {
    bench.state.judge.as_ref().unwrap()
}

/// One letter a reading: as Good as stable, Worse inside the bound, a Breach, a shared Outage, a Hiccup of
/// stable's, stable Unread, stable Idle, and No stable.
fn play(bench: &mut Bench, script: &str) -> (String, usize) {
    for (index, letter) in script.chars().enumerate() {
        let canary = match letter {
            'W' => 80.0,
            'B' | 'O' => 500.0,
            _ => 20.0,
        };
        let stable = match letter {
            'O' | 'H' => Some(counts(500.0, 1e4)),
            'U' => Some(Ok(Answers::default())),
            'I' => Some(counts(0.0, 0.0)),
            'N' => None,
            _ => Some(counts(20.0, 1e4)),
        };
        match bench.read(counts(canary, 1e4), stable) {
            Assessment::Open(_) => return (status(bench).finding.to_string(), index + 1),
            Assessment::Failed(reason, _) => return (reason.to_string(), index + 1),
            Assessment::AtLimit { .. } | Assessment::Inconclusive(_) => return ("limit".into(), index + 1),
            Assessment::Held(..) | Assessment::Gathering(..) => {}
        }
    }
    ("hold".into(), script.len())
}

#[test]
fn the_judge_beside_the_bounds() {
    let cases = [
        ("both pass", 4, "GGGG".into(), ("Trusted", 4)),
        ("it needs three verdicts, whatever the bound needs", 1, "GGG".into(), ("Trusted", 3)),
        ("a hiccup of stable's is one verdict", 1, "HGG".into(), ("Trusted", 3)),
        ("worse inside the bound", 4, "WWWW".into(), ("WorseThanStable", 4)),
        ("three bad verdicts are forgiven", 4, "WWWGGGGGG".into(), ("Trusted", 9)),
        ("worse on two readings in three", 4, "WWG".repeat(9), ("WorseThanStable", 11)),
        ("worse on every other reading", 4, "WG".repeat(99), ("limit", 40)),
        ("three breaches in a row still roll back", 4, "BBB".into(), ("BreachLimit", 3)),
        ("after a breach, six passes", 4, "GBGGGGGG".into(), ("Trusted", 8)),
        ("so one bad reading in five never passes", 4, "BGGGG".repeat(9), ("BreachLimit", 26)),
        ("a shared outage earns nothing and costs nothing", 1, "OOOOOGGG".into(), ("Trusted", 8)),
        ("an unread stable holds", 4, "U".repeat(99), ("limit", 30)),
        ("an idle stable leaves it to the bounds", 4, "IIII".into(), ("Skipped", 4)),
        ("also once it has been compared", 4, "GIIII".into(), ("Skipped", 5)),
        ("a moment without stable opens nothing", 4, "WWWNW".into(), ("WorseThanStable", 5)),
        ("and so does none", 4, "NNNN".into(), ("Skipped", 4)),
    ];
    for (case, passes, script, (ending, readings)) in cases {
        let script: String = script;
        assert_eq!(play(&mut Bench::new(Gate { passes, ..judged() }), &script), (ending.into(), readings), "{case}");
    }
}

#[test]
fn it_says_both_rates_their_ratio_and_how_far_it_is() {
    let mut bench = Bench::new(judged());
    let found = "0.8% of 10000 requests bad against stable's 0.2%, 4 times as many (95% interval 2.4 to 6.4)";
    let want = format!(
        "success-rate is 99.2% (stable 99.8%); pass 1 of 4; the judge is 0% of the way to a pass and 25% to a rollback: {found}"
    );
    assert_eq!(bench.read(counts(80.0, 1e4), Some(counts(20.0, 1e4))), Assessment::Held(Reason::Suspicious, want));

    let mut bench = Bench::new(judged_p99());
    bench.read(latency(0.4, 9.0, 0.3, 1e3), Some(latency(0.1, 0.0, 0.3, 9e3)));
    let want = "0.9% of 1000 requests over 300ms against stable's 0%, at least 10 times as many (97.5% sure)";
    assert!(status(&bench).message.ends_with(want), "{}", status(&bench).message);
}

#[test]
fn thin_traffic_is_left_to_the_bounds_and_the_judge_can_still_roll_back() {
    let slowly = |bad: f64| {
        let mut bench = Bench::new(judged());
        let mut assessments = (0..400).map(|look| {
            let part = f64::from(look % 10 + 1) / 10.0;
            bench.read(counts(bad * part, 200.0 * part), Some(counts(0.0, 1800.0 * part)))
        });
        assessments.find(|assessment| matches!(assessment, Assessment::Open(_) | Assessment::Failed(..))).unwrap()
    };
    let want = "too thin for the judge, so the bounds decide: it needs 3.6 times as much to pass within 30 readings";
    assert!(matches!(slowly(0.0), Assessment::Open(evidence) if evidence.contains(want)), "{:?}", slowly(0.0));

    let mut bench = Bench::new(Gate { interval: MINUTE, passes: 99, ..judged() });
    let mut assessments = (0..99).map(|_| bench.read(counts(2.0, 200.0), Some(counts(0.0, 20_000.0))));
    assert!(assessments.any(|assessment| matches!(assessment, Assessment::Failed(Reason::WorseThanStable, _))));
}

#[test]
fn a_histogram_is_judged_on_its_slow_requests() {
    let quick = || latency(0.1, 10.0, 0.5, 1e4);
    let cases = [
        (latency(0.1, 10.0, 0.5, 1e4), quick(), Verdict::Pass, Finding::Trusted),
        (latency(0.49, 90.0, 0.5, 1e4), quick(), Verdict::Pass, Finding::Worse),
        (latency(0.1, 10.0, 0.3, 1e4), quick(), Verdict::Pass, Finding::Skipped),
        (counts(0.1, 1e4), quick(), Verdict::Pass, Finding::Skipped),
        // At the bound's own edge, 3 slow requests of 200 may be chance. At another, only P99 is known.
        (latency(0.6, 3.0, 0.5, 200.0), quick(), Verdict::Pending, Finding::Weighing),
        (latency(0.6, 3.0, 0.3, 200.0), quick(), Verdict::Breach, Finding::Skipped),
    ];
    for (index, (canary, stable, verdict, finding)) in cases.into_iter().enumerate() {
        let mut bench = Bench::new(judged_p99());
        (0..4).for_each(|_| drop(bench.read(canary.clone(), Some(stable.clone()))));
        assert_eq!((bench.state.verdict, status(&bench).finding), (Some(verdict), finding), "case {index}");
    }
}

#[test]
fn suspicion_outlasts_a_phase_and_an_edit_and_trust_does_not() {
    let edited = Gate { min: Some(0.98), ..judged() };
    let changes: [&dyn Fn(&mut Bench); 2] = [&|bench| clear_counters(&judged(), &mut bench.state), &|bench| {
        bench.state = carried_over(&edited, &bench.plan, std::slice::from_ref(&bench.state), bench.now)
    }];
    for change in changes {
        for (script, suspicion) in [("GGG", 0.0), ("WWW", 6.0)] {
            let mut bench = Bench::new(judged());
            play(&mut bench, script);
            change(&mut bench);
            assert_eq!(*status(&bench), JudgeStatus { suspicion, ..JudgeStatus::default() });
        }
    }
    let mut bench = Bench::new(Gate { passes: 1, ..judged() });
    play(&mut bench, "GG");
    clear_passes(&mut bench.state);
    assert_eq!(play(&mut bench, "GGG"), ("Trusted".into(), 3));
    let mut bench = Bench::new(judged());
    play(&mut bench, "WW");
    clear_passes(&mut bench.state);
    assert!(status(&bench).trust < 0.0 && status(&bench).canary.total == 0.0, "{:?}", status(&bench));
}

#[test]
fn no_trust_is_earned_before_the_split_and_nothing_counts_in_a_warm_up() {
    let mut bench = Bench::new(judged());
    bench.stage.at_split = false;
    assert_eq!((play(&mut bench, "GGGGG").0, status(&bench).trust), ("hold".into(), 0.0));
    assert_eq!(play(&mut bench, "WWWW"), ("WorseThanStable".into(), 4));
    let mut bench = Bench::new(Gate { warm_up: MINUTE * 5, ..judged() });
    assert_eq!((play(&mut bench, "WWWWWGGGG"), bench.now), (("Trusted".into(), 9), Time(0) + MINUTE * 9));
}

/// This is what the stated error rates rest on, by Ville's inequality.
#[test]
fn neither_score_grows_on_average_where_it_is_wrong() {
    for (canary_total, stable_total, usual) in [(150, 1350, 0.002), (750, 750, 0.0), (200, 20, 0.05), (40, 400, 0.2)] {
        let mean = |score: &Score, sign: f64, canary_share: f64| {
            let side = |share, total: u64| {
                let binomial = Binomial::new(share, total).unwrap();
                let counts = move |bad: u64| Counts { bad: bad as f64, total: total as f64 };
                (0..=total).map(|bad| (counts(bad), binomial.pmf(bad))).filter(|(_, p)| *p > 1e-15).collect::<Vec<_>>()
            };
            let stables = side(usual, stable_total);
            let with_each = |(canary, p): (Counts, f64)| {
                stables
                    .iter()
                    .map(|(stable, q)| p * q * score.step(sign * evidence(JUDGE, canary, *stable)).exp())
                    .sum::<f64>()
            };
            side(canary_share, canary_total).into_iter().map(with_each).sum::<f64>()
        };
        let (same, worse) = (usual + JUDGE.floor, 3.0 * (usual + JUDGE.floor));
        assert!(mean(&SUSPICION, 1.0, same) <= 1.0 && mean(&TRUST, -1.0, worse) <= 1.0, "{usual}");
        assert!(mean(&SUSPICION, 1.0, worse) > 1.0 && mean(&TRUST, -1.0, usual) > 1.0, "{usual}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_canary_with_no_higher_share_is_never_suspected(totals in (200.0..1e9, 1.0..1e9), share in 0.0..1.0, part in 0.0..=1.0) {
        let mut bench = Bench::new(judged());
        bench.read(counts(totals.0 * share * part, totals.0), Some(counts(totals.1 * share, totals.1)));
        prop_assert_eq!(status(&bench).suspicion, 0.0);
    }

    #[test]
    fn any_counts_give_a_status_that_can_be_stored(numbers in prop::array::uniform4(prop_oneof![prop::num::f64::ANY, 0.0..1e4])) {
        let [ours, our_total, theirs, their_total] = numbers;
        let histograms = (judged_p99(), latency(0.1, ours, 0.5, our_total), latency(0.1, theirs, 0.5, their_total));
        for (gate, canary, stable) in [(judged(), counts(ours, our_total), counts(theirs, their_total)), histograms] {
            let mut bench = Bench::new(gate);
            (0..2).for_each(|_| drop(bench.read(canary.clone(), Some(stable.clone()))));
            let stored = serde_json::to_string(&bench.state).unwrap();
            prop_assert_eq!(serde_json::from_str::<MetricStatus>(&stored).unwrap(), bench.state);
        }
    }
}
