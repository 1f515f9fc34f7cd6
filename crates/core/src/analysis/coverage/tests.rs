//! The rules on silent pods and on the canary's share, one reading at a time.

use std::sync::Arc;

use super::*;
use crate::analysis::tests::{Bench, share};
use crate::analysis::{Assessment, Reply, Subject, Workload, clear_counters};

/// Stands for a pod that has no series.
const SILENT: f64 = -1.0;
/// Stands for one that has a series, and was not scraped in this window.
const UNSCRAPED: f64 = -2.0;
const EVEN: &[f64] = &[1000.0; 6];

fn side(side: &str, requests: &[f64]) -> (Vec<ReadyPod>, Reply) {
    let ready = Vec::from_iter((0..requests.len()).map(|at| ReadyPod { name: format!("{side}{at}"), since: Time(0) }));
    let counts = |requests: f64| PodCounts { has_series: true, requests: (requests >= 0.0).then_some(requests) };
    let found = ready.iter().zip(requests).filter(|(_, requests)| **requests != SILENT);
    let pods = found.map(|(pod, requests)| (pod.name.clone(), counts(*requests))).collect();
    let total = requests.iter().map(|requests| requests.max(0.0)).sum();
    (ready, Ok(Answers { total: Some(total), pods: Some(pods), ..Answers::default() }))
}

fn bench(min_share: Option<f64>) -> Bench {
    let mut bench = Bench::new(Gate { passes: 1, min_share, ..share() });
    bench.stage.needs_coverage = true;
    bench
}

/// Each number is a pod's requests in the window.
fn read(bench: &mut Bench, canary: &[f64], stable: &[f64], weight: Option<f64>) -> Assessment {
    let ((canary_pods, canary_reply), (stable_pods, stable_reply)) = (side("new", canary), side("old", stable));
    let of_pods = canary.len() as f64 / (canary.len() + stable.len()) as f64;
    let census = Census {
        canary: canary_pods,
        stable: stable_pods,
        due_share: of_pods.min(weight.unwrap_or(1.0)),
        is_weighted: weight.is_some(),
    };
    let has_stable = !stable.is_empty();
    bench.subject =
        Subject { census: Some(Arc::new(census)), stable: has_stable.then(Workload::default), ..Subject::default() };
    bench.read(canary_reply, has_stable.then_some(stable_reply))
}

fn outcome(assessment: Assessment) -> String {
    match assessment {
        Assessment::Open(_) => "open".into(),
        Assessment::Held(reason, _) | Assessment::Gathering(reason, _) => reason.to_string(),
        Assessment::AtLimit { doubt: None, .. } => "rolls back".into(),
        Assessment::AtLimit { .. } => "waits".into(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_gate_opens_only_on_counts_that_cover_the_canary() {
    type Case = (&'static str, &'static [f64], &'static [f64], Option<f64>, &'static str);
    let cases: [Case; 17] = [
        ("all is well", &[1000.0, 1000.0], EVEN, None, "open"),
        ("it hangs on 9 in 10", &[100.0, 100.0], EVEN, None, "LowShare"),
        ("just over a third", &[340.0, 340.0], EVEN, None, "open"),
        ("a router's weight asks for more", &[700.0, 700.0], EVEN, Some(0.25), "LowShare"),
        ("a weight under its share of the pods", &[150.0, 150.0], EVEN, Some(0.05), "open"),
        ("a weight of 0", &[100.0, 100.0], EVEN, Some(0.0), "open"),
        ("stable has too few requests", &[25.0; 8], &[199.0], None, "open"),
        ("clients are pinned", &[100.0, 100.0], &[3000.0, 3000.0, 0.0, 0.0, SILENT, 50.0], None, "open"),
        ("one quiet stable pod excuses no two", &[100.0, 100.0], &[0.0, 1200.0, 1200.0, 1200.0], None, "LowShare"),
        ("a pod is not scraped", &[1000.0, SILENT], EVEN, None, "SilentPods"),
        (
            "one silent stable pod excuses no half",
            &[1000.0, SILENT],
            &[SILENT, 999.0, 999.0, 999.0, 999.0],
            None,
            "SilentPods",
        ),
        ("half of stable is not scraped either", &[1000.0, SILENT], &[1000.0, SILENT, 1000.0, SILENT], None, "open"),
        (
            "scrapes are slower than readings",
            &[1000.0, UNSCRAPED],
            &[1000.0, UNSCRAPED, 1000.0, UNSCRAPED],
            None,
            "open",
        ),
        (
            "and they excuse no silent pod",
            &[1000.0, SILENT],
            &[1000.0, UNSCRAPED, 1000.0, UNSCRAPED],
            None,
            "SilentPods",
        ),
        ("a stable that is all idle excuses none", &[1000.0, SILENT], &[0.0], None, "SilentPods"),
        ("the last phase", &[1000.0, 1000.0], &[], None, "open"),
        ("a silent pod in the last phase", &[1000.0, SILENT], &[], None, "SilentPods"),
    ];
    for (case, canary, stable, weight, want) in cases {
        assert_eq!(outcome(read(&mut bench(None), canary, stable, weight)), want, "{case}");
    }
    assert_eq!(outcome(read(&mut bench(Some(0.0)), &[100.0, 100.0], EVEN, Some(0.25))), "open");
}

#[test]
fn the_messages_name_the_pod_and_both_causes() {
    let said = |canary: &[f64]| match read(&mut bench(None), canary, EVEN, None) {
        Assessment::Held(_, message) => message,
        other => panic!("{other:?}"),
    };
    assert_eq!(
        said(&[1000.0, SILENT]),
        "success-rate is 100% (stable 100%); pass 1 of 1, but it has no series for 1 of the canary's 2 ready pods: new1. \
         Such a pod is not scraped, or has answered no request; hold limit in 30m"
    );
    assert_eq!(
        said(&[100.0, 100.0]),
        "success-rate is 100% (stable 100%); pass 1 of 1, but the canary counted 200 requests where it is due 2000 beside \
         stable, and analysis.minShare asks for 33.3%. It may hang on requests and never count them, or keep-alive \
         clients may not have reached it yet; hold limit in 30m"
    );
}

#[test]
fn a_gap_rolls_back_at_the_hold_limit_unless_it_may_be_usual() {
    let cases: [(&[f64], &[f64], &str); 4] = [
        (&[100.0, 100.0], EVEN, "rolls back"),
        (&[200.0], &[2000.0, 2000.0], "waits"),
        (&[1000.0, SILENT], EVEN, "rolls back"),
        (&[1000.0, SILENT], &[], "waits"),
    ];
    for (canary, stable, want) in cases {
        let mut bench = bench(None);
        let outcomes = [(); 31].map(|()| outcome(read(&mut bench, canary, stable, None)));
        assert_eq!((outcomes[29] == outcomes[0], &*outcomes[30]), (true, want), "{canary:?} beside {stable:?}");
    }
}

#[test]
fn a_slow_start_is_forgotten_but_one_lucky_window_opens_nothing() {
    let play = |shares: &[f64], weight| {
        let mut bench = bench(None);
        bench.plan.gates[0].passes = 4;
        shares.iter().map(|&each| outcome(read(&mut bench, &[each, each], EVEN, weight))).last().unwrap()
    };
    assert_eq!(play(&[&[200.0; 20][..], &[1000.0]].concat(), None), "open");
    assert_eq!(play(&[700.0, 700.0, 700.0, 850.0], Some(0.25)), "LowShare");
    assert_eq!(play(&[1000.0, 1000.0, 1000.0, 100.0], None), "LowShare");
}

#[test]
fn a_gate_that_was_open_shuts_before_a_starved_window_has_its_verdict() {
    let mut bench = bench(None);
    assert_eq!(outcome(read(&mut bench, &[1000.0, 1000.0], EVEN, None)), "open");
    assert_eq!(outcome(read(&mut bench, &[1.0, 0.0], &[3.0; 6], None)), "open", "a few requests prove nothing");
    assert_eq!(outcome(read(&mut bench, &[10.0, 10.0], EVEN, None)), "LowShare");
}

#[test]
fn neither_a_stable_that_is_away_nor_an_unchecked_reading_opens_a_gate() {
    let mut starved = bench(None);
    read(&mut starved, &[100.0, 100.0], EVEN, None);
    assert_eq!(outcome(read(&mut starved, &[100.0, 100.0], &[], None)), "LowShare");

    let mut failing = bench(None);
    failing.subject = starved.subject.clone();
    assert_eq!(outcome(failing.read(side("new", &[999.0]).1, Some(Err("timeout".into())))), "QueryFailed");
    assert_eq!(outcome(bench(None).read(side("new", &[999.0]).1, None)), "Analysing");
}

#[test]
fn stables_silent_share_is_remembered_for_the_last_phase() {
    let mut bench = bench(None);
    read(&mut bench, &[1000.0], &[1000.0, SILENT], None);
    clear_counters(&bench.plan.gates[0], &mut bench.state);
    assert_eq!(outcome(read(&mut bench, &[1000.0, SILENT], &[], None)), "open");
    assert!(bench.state.message.ends_with(", with 1 silent pod, as stable has some too"), "{}", bench.state.message);
    assert_eq!(outcome(read(&mut bench, &[1000.0, SILENT, SILENT, SILENT], &[], None)), "SilentPods");
}

#[test]
fn a_pod_that_has_just_turned_ready_and_series_that_name_other_pods_hold_nothing() {
    let (mut ready, reply) = side("new", &[1000.0, SILENT]);
    let silent = |ready: &[ReadyPod]| silent_pods(&pods_of(ready, reply.as_ref().unwrap(), Time(5))?, None);
    assert!(silent(&ready).is_some());
    ready[1].since = Time(6);
    assert_eq!((silent(&ready), silent(&side("other", &[0.0]).0)), (None, None));
}
