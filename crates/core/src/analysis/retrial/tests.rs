//! The retrial's steps, on pods whose counts are given reading by reading.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::analysis::tests::{MINUTE, p99, share};
use crate::analysis::{Answers, Reading, Request, Slow, Subject, Trial, Window, Workload, carried_over, start};
use haldane_api::{Counts, Ending, Gate, Plan, Prometheus, Reason, RetrialStatus};
use haldane_base::Time;

const REQUESTS: f64 = 1000.0;
const STABLE_REQUESTS: f64 = 17_000.0;

fn counter() -> Gate {
    let source = Prometheus { counter: Some("hits".into()), errors: Some("code='500'".into()), ..Default::default() };
    Gate { prometheus: Some(source), critical: Some(0.7), retrial: true, ..share() }
}

fn plan(gates: &[Gate]) -> Plan {
    Plan { gates: gates.into(), hold_limit: MINUTE * 30, ..Plan::default() }
}

/// A phase in which each canary pod has 1,000 requests a reading.
struct Phase<'a> {
    trial: Trial<'a>,
    now: Time,
    /// Each pod's bad requests, by the end of the reading.
    history: BTreeMap<Time, Vec<f64>>,
    stable: Counts,
    fails_by_pod: bool,
    news: Vec<Reason>,
}

impl<'a> Phase<'a> {
    fn new(plan: &'a Plan, budget: u32) -> Self {
        let mut trial = Trial::new(plan, Time(0));
        trial.budget = Some(budget);
        let stable = Counts { bad: 0.0, total: STABLE_REQUESTS };
        Self { trial, now: Time(0), history: BTreeMap::new(), stable, fails_by_pod: false, news: Vec::new() }
    }

    fn answer(&self, request: Request) -> Reading {
        let (mut answers, mut sum) = (Answers::default(), Counts::default());
        let in_window = self.history.iter().filter(|(end, _)| **end > request.window.start).map(|(_, pods)| pods);
        for (number, &bad) in in_window.flat_map(|pods| pods.iter().enumerate()) {
            let (name, counts) = (format!("web-{number}"), Counts { bad, total: REQUESTS });
            match request.is_by_pod || request.pod_aside.as_ref() == Some(&name) {
                true => *answers.counts_by_pod.entry(name).or_default() += counts,
                false => sum += counts,
            }
        }
        let with = |sum: Counts, answers| Ok(Answers { value: Some(sum.bad), total: Some(sum.total), ..answers });
        let canary = if request.is_by_pod && self.fails_by_pod { Err("refused".into()) } else { with(sum, answers) };
        Reading { request, canary, stable: Some(with(self.stable, Answers::default())) }
    }

    /// Takes one reading, and the query by pod that it may lead to.
    fn read(&mut self, bad: &[f64]) -> (Option<Ending>, String) {
        self.now = self.now + MINUTE;
        self.history.insert(self.now, bad.into());
        let subject = Subject { stable: Some(Workload::default()), ..Subject::default() };
        for _ in 0..2 {
            let requests = self.trial.take_due(&subject, self.now);
            let readings = Vec::from_iter(requests.into_iter().map(|request| self.answer(request)));
            self.trial.record(&readings, self.now);
            self.news.extend(self.trial.news.take().map(|(reason, _)| reason));
        }
        self.trial.ending(self.now)
    }

    /// Takes the readings, and then the last again and again. Gives the ending, after how many, and why.
    fn play(&mut self, readings: &[&[f64]]) -> (Ending, usize, String) {
        for (count, bad) in (1..200).zip(readings.iter().chain(std::iter::repeat(&readings[readings.len() - 1]))) {
            if let (Some(ending), why) = self.read(bad) {
                return (ending, count, why);
            }
        }
        panic!("it never ended: {}", self.trial.ending(self.now).1)
    }

    fn retrial(&self) -> &RetrialStatus {
        self.trial.metrics[0].retrial.as_ref().unwrap()
    }
}

const GOOD: &[f64] = &[0.0, 0.0, 0.0];
const BAD: &[f64] = &[50.0, 50.0, 50.0];
const ONE_BAD: &[f64] = &[0.0, 90.0, 0.0];

#[test]
fn the_first_step_that_fits_applies() {
    use Ending::*;
    use Reason::{FreshStart, PodSetAside};
    let two_bursts = [[BAD; 3], [GOOD; 3], [BAD; 3], [GOOD; 3]].concat();
    let endless_bursts = [[BAD; 3], [GOOD; 3]].concat().repeat(7);
    let another = [&[ONE_BAD; 3][..], &[&[90.0, 90.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]]].concat();
    let moves = [&[ONE_BAD; 3][..], &[&[90.0, 0.0, 0.0][..]]].concat();
    let worsens = |to: &'static [f64]| [&[ONE_BAD; 3][..], &[to]].concat();
    let three = [&[ONE_BAD; 3][..], &[&[50.0, 90.0, 50.0][..]]].concat();
    type Case<'a> = (&'a [&'a [f64]], u32, Ending, usize, &'a [Reason], &'a str);
    let cases: [Case; 12] = [
        (&[GOOD], 20, Passed, 4, &[], "success-rate is 100%"),
        (&[&[400.0; 3]], 20, Failed, 1, &[], "past the critical"),
        (&[&[250.0; 10]], 20, Failed, 3, &[], "no retrial, since the canary has had 7200 bad requests too many"),
        (&[BAD], 20, Failed, 8, &[FreshStart], "outlasted this phase's fresh start, and no pod stands out"),
        (&[BAD, BAD, BAD, BAD, BAD, GOOD], 20, Passed, 11, &[FreshStart], "is 100%"),
        (&two_bursts, 20, Passed, 17, &[FreshStart; 2], "is 100%"),
        (&endless_bursts, 20, Failed, 33, &[FreshStart; 5], "this phase has had 5 fresh starts"),
        (&[ONE_BAD], 20, Passed, 7, &[PodSetAside], "the pod web-1 is set aside, since it had 9% of 3000 requests bad"),
        (&[ONE_BAD], 9, Failed, 8, &[FreshStart], "no pod is set aside among fewer than 10"),
        (&another, 20, Failed, 6, &[PodSetAside], "the pod web-1 is still odd, and so is the pod web-0"),
        (&moves, 20, Passed, 10, &[PodSetAside; 2], "the pod web-0 is set aside"),
        (&three, 20, Failed, 11, &[PodSetAside, FreshStart], "no other pod stands out"),
    ];
    for (index, (readings, budget, ending, after, news, words)) in cases.into_iter().enumerate() {
        let plan = plan(&[counter()]);
        let mut phase = Phase::new(&plan, budget);
        phase.stable.total = if index == 2 { 10_000.0 } else { STABLE_REQUESTS };
        let (found, count, why) = phase.play(readings);
        assert_eq!((found, count, &phase.news[..]), (ending, after, news), "{index}: {why}");
        assert!(why.contains(words), "{index}: {why}");
    }

    // The other pods pass while the one that is aside fails four requests in five.
    let plan = plan(&[Gate { passes: 30, ..counter() }]);
    let (ending, count, why) = Phase::new(&plan, 20).play(&worsens(&[0.0, 800.0, 0.0]));
    assert_eq!((ending, count), (Failed, 11), "{why}");
    assert!(why.contains("with the pod web-1, which is set aside, and a retrial allows 6010"), "{why}");
    let (ending, count, why) = Phase::new(&plan, 20).play(&worsens(&[0.0, 1000.0, 0.0]));
    assert_eq!((ending, count), (Failed, 4), "{why}");
    assert!(why.contains("the pod web-1 is set aside, and `critical` counts it too"), "{why}");
}

#[test]
fn a_pod_that_is_aside_and_gets_all_the_requests_still_spends_the_allowance() {
    let plan = plan(&[Gate { critical: None, ..counter() }]);
    let (ending, count, why) = Phase::new(&plan, 20).play(&[&[90.0, 0.0], &[90.0, 0.0], &[90.0, 0.0], &[1000.0]]);
    assert_eq!((ending, count), (Ending::Failed, 6), "{why}");
    assert!(why.contains("there were no requests") && why.contains("bad requests too many"), "{why}");
}

#[test]
fn slow_requests_past_another_edge_than_the_bound_are_no_debt_without_a_stable() {
    for (edge, want) in [(0.5, 290.0), (0.1, 0.0)] {
        let gate = Gate { retrial: true, ..p99() };
        let (slow, window) = (Some(Slow { edge, count: 300.0 }), Window { start: Time(0), end: Time(60_000) });
        let canary = Ok(Answers { value: Some(0.4), total: Some(1000.0), slow, ..Answers::default() });
        let gate =
            Gate { prometheus: gate.prometheus.map(|it| Prometheus { quantile: Some("0.99".into()), ..it }), ..gate };
        let (request, mut retrial) = (Request { window, ..Request::default() }, RetrialStatus::default());
        super::allowance::charge(&gate, &mut retrial, &Reading { request, canary, stable: None }, true);
        assert_eq!(retrial.debt.round(), want, "{edge}");
    }
}

#[test]
fn without_a_retrial_the_breach_limit_rolls_back_and_a_metric_with_none_is_never_overruled() {
    let strict = Gate { name: "policy/success-rate".into(), retrial: false, ..counter() };
    for gates in [vec![strict.clone()], vec![counter(), strict]] {
        let plan = plan(&gates);
        let mut phase = Phase::new(&plan, 20);
        let (ending, count, _) = phase.play(&[ONE_BAD]);
        assert_eq!((ending, count, phase.news.len()), (Ending::Failed, 3, 0));
    }
}

#[test]
fn a_query_by_pod_that_fails_sets_no_pod_aside_and_is_told_of() {
    let plan = plan(&[counter()]);
    let (ending, count, why) = Phase { fails_by_pod: true, ..Phase::new(&plan, 20) }.play(&[ONE_BAD]);
    assert_eq!((ending, count), (Ending::Failed, 8));
    assert!(why.ends_with("and the query by pod failed (refused)"), "{why}");
}

#[test]
fn a_pod_is_set_aside_five_times_at_most() {
    let plan = plan(&[counter()]);
    let (mut phase, one, other) = (Phase::new(&plan, 20), [ONE_BAD; 3], [&[90.0, 0.0, 0.0][..]; 3]);
    let (ending, _, why) = phase.play(&[one, other].concat().repeat(4));
    assert_eq!((ending, phase.retrial().pods_set_aside), (Ending::Failed, 5), "{why}");
    assert_eq!(phase.news, [[Reason::PodSetAside; 5].as_slice(), &[Reason::FreshStart; 2]].concat());
}

#[test]
fn a_small_stable_excuses_what_it_shares_and_critical_waits_for_a_stable_that_is_bad_too() {
    // Stable's bad requests of 40, each canary pod's, and then: excused, critical.
    let cases =
        [(2.0, 150.0, true, false), (1.0, 150.0, false, false), (1.0, 310.0, false, true), (1.5, 310.0, false, false)];
    for (stable_bad, bad, is_excused, is_critical) in cases {
        let plan = plan(&[counter()]);
        let mut phase = Phase { stable: Counts { bad: stable_bad, total: 40.0 }, ..Phase::new(&plan, 20) };
        phase.read(&[bad]);
        let state = &phase.trial.metrics[0];
        assert_eq!((state.excused, state.critical), (is_excused, is_critical), "{}", state.message);
    }
    let plan = plan(&[counter()]);
    let mut phase = Phase { stable: Counts { bad: 60.0, total: 1000.0 }, ..Phase::new(&plan, 20) };
    let (ending, count, why) = phase.play(&[&[550.0]]);
    assert_eq!((ending, count), (Ending::Failed, 2));
    assert!(why.ends_with("860 bad requests too many in this phase, and a retrial allows 610"), "{why}");
}

#[test]
fn an_edit_gives_back_nothing_and_a_new_metric_leaves_the_same_pod_out() {
    let before = plan(&[counter()]);
    let mut phase = Phase::new(&before, 20);
    [ONE_BAD, ONE_BAD, ONE_BAD, BAD, BAD, BAD].into_iter().for_each(|bad| drop(phase.read(bad)));
    let used = phase.retrial().clone();
    assert!(used.fresh_starts == 1 && used.debt > 0.0 && used.pod_aside.is_some());
    let after = |gate: Gate| carried_over(&gate, &before, &phase.trial.metrics, phase.now).retrial;
    assert_eq!(after(Gate { min: Some(0.98), ..counter() }).as_deref(), Some(&used));
    let renamed = after(Gate { name: "other".into(), ..counter() }).unwrap();
    assert_eq!((renamed.fresh_starts, &renamed.pod_aside), (1, &used.pod_aside));
    assert_eq!(after(Gate { retrial: false, ..counter() }), None);
}

#[test]
fn a_pod_that_is_aside_does_not_make_a_metric_of_the_whole_service_its_own_stable() {
    let subject = Subject { stable: Some(Workload::default()), ..Subject::default() };
    let request = Request { gate: counter(), subject, pod_aside: Some("web-1".into()), ..Request::default() };
    assert!(request.canary_queries().is_ok() && request.stable_queries().is_none());
}

#[test]
fn a_metric_stops_asking_by_pod_once_another_has_failed_for_good() {
    let plan = plan(&[counter(), Gate { name: "other".into(), ..counter() }]);
    let mut states = Vec::from_iter(plan.gates.iter().map(|gate| start(gate, Time(0))));
    (states[0].breaches, states[0].retrial.as_mut().unwrap().allowance) = (3, Some(100.0));
    for is_critical in [false, true] {
        states[1].critical = is_critical;
        super::retry(&plan, &mut states, &[], &Default::default(), Time(0));
        assert_eq!(super::asks_by_pod(&states[0]), !is_critical);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_retrial_passes_only_on_passes_in_a_row_and_never_fails_sooner_than_the_plain_rule(
        readings in prop::collection::vec(prop::collection::vec(prop::sample::select(vec![0.0, 0.0, 0.0, 60.0, 200.0]), 3), 1..12),
        times in 1..4usize,
    ) {
        let readings = Vec::from_iter(readings.iter().flat_map(|pods| vec![pods.as_slice(); times]));
        let (with, without) = (plan(&[counter()]), plan(&[Gate { retrial: false, ..counter() }]));
        let mut phase = Phase::new(&with, 20);
        let ((ending, count, why), (plain_ending, plain_count, _)) = (phase.play(&readings), Phase::new(&without, 20).play(&readings));
        prop_assert!(count >= plain_count && (plain_ending == Ending::Failed || ending == plain_ending), "{why}");
        let aside = phase.retrial().pod_aside.as_ref().map(|pod| pod.name.as_str());
        let is_good = |(number, bad): (usize, &f64)| *bad == 0.0 || aside == Some(&format!("web-{number}"));
        let last_four_are_good = phase.history.values().rev().take(4).all(|pods| pods.iter().enumerate().all(is_good));
        prop_assert!(ending != Ending::Passed || last_four_are_good, "{why}");
    }
}
