//! The judge's suspicion of each route, for a fault that the canary's whole share of errors would hide.

use std::cmp::Reverse;

use super::{SUSPICION, Sample};
use crate::analysis::{CountsByValue, MAX_ROUTES};
use haldane_api::{Counts, Judge, JudgeStatus, RouteSuspicion};

/// How many times stable's bad share, with the floor, a broken route has.
const WORSE: f64 = 10.0;
/// From this suspicion, a route keeps the gate shut.
const HOLDS_FROM: f64 = 4.0;
/// How many verdicts of a phase the routes may keep the gate shut for.
pub const PATIENCE: u32 = 60;
/// A fresh start cuts a route's suspicion to this, which still keeps the gate shut.
const AFTER_FRESH_START: f64 = 5.0;
/// How many routes under suspicion are stored. The others start again from 0.
const MAX_STORED: usize = 12;

/// Both sides' requests by route, in one window.
pub struct Routes<'a> {
    pub canary: &'a CountsByValue,
    pub stable: &'a CountsByValue,
}

/// The weaker of two likelihood ratios: against the same route on stable, and against the canary's other routes.
/// The second is what keeps a blip, which hits every route, from counting.
fn evidence(judge: Judge, whole: &Sample, canary: Counts, stable: Counts) -> f64 {
    let (all, all_stable) = (whole.canary, whole.stable.total);
    let spread = ((WORSE * all.total + all_stable) / (all.total + all_stable)).ln();
    let against_stable = (canary.bad + stable.bad + judge.floor * stable.total) * spread;
    let others = (all.total - canary.total).max(0.0);
    let spread = (1.0 + (WORSE - 1.0) * canary.total / (canary.total + others)).ln();
    let against_others = (all.bad.max(canary.bad) + judge.floor * others) * spread;
    canary.bad * WORSE.ln() - against_stable.max(against_others)
}

/// Adds one window's evidence to each route's suspicion.
pub fn hear(judge: Judge, status: &mut JudgeStatus, whole: &Sample, routes: &Routes) {
    let named = || routes.canary.iter().filter(|(name, counts)| !name.is_empty() && counts.total > 0.0);
    status.route_count = status.route_count.max(Some(named().count() as u32));
    let limit = limit(status);
    // Stable may have a route that is not among its busiest, with any number of errors.
    let is_whole_list = routes.stable.values().filter(|counts| counts.total > 0.0).count() < MAX_ROUTES;
    for (name, &canary) in named() {
        let Some(stable) = routes.stable.get(name).copied().or(is_whole_list.then(Counts::default)) else { continue };
        let step = SUSPICION.step(evidence(judge, whole, canary, stable));
        match status.routes.iter_mut().find(|route| route.name == *name) {
            Some(route) => {
                route.suspicion = (route.suspicion + step).min(limit);
                route.canary += canary;
                route.stable += stable;
            }
            None if step > 0.0 => {
                status.routes.push(RouteSuspicion { name: name.clone(), suspicion: step, canary, stable });
            }
            None => {}
        }
    }
    status.routes.retain(|route| route.suspicion > 0.0);
    // Paths that were called once and failed must not crowd out a route that is in use.
    let claim = |route: &RouteSuspicion| {
        let requests_now = routes.canary.get(&route.name).map_or(0, |counts| counts.total as u64);
        Reverse((route.suspicion >= HOLDS_FROM, requests_now))
    };
    status.routes.sort_by_cached_key(claim);
    status.routes.truncate(MAX_STORED);
    status.routes.sort_by(|one, other| other.suspicion.total_cmp(&one.suspicion));
    if suspected(status).is_some() {
        status.held_by_routes = status.held_by_routes.saturating_add(1);
    }
}

/// The suspicion at which a route rolls back. Each route is one more chance to be wrong, so it grows with their number.
pub fn limit(status: &JudgeStatus) -> f64 {
    SUSPICION.limit + f64::from(status.route_count.unwrap_or(0).max(1)).ln()
}

/// The route that rolls the canary back, if one does.
pub fn worse(status: &JudgeStatus) -> Option<&RouteSuspicion> {
    status.routes.first().filter(|route| route.suspicion >= limit(status))
}

/// The most suspected route, if its suspicion is enough to keep the gate shut.
pub fn suspected(status: &JudgeStatus) -> Option<&RouteSuspicion> {
    status.routes.first().filter(|route| route.suspicion >= HOLDS_FROM)
}

/// Whether a route keeps the gate shut.
pub fn holds(status: &JudgeStatus) -> bool {
    suspected(status).is_some() && status.held_by_routes <= PATIENCE
}

/// What a retrial's fresh start leaves of the routes' suspicion. A blip hits every route, so it explains none of it.
pub fn after_fresh_start(status: &JudgeStatus) -> Vec<RouteSuspicion> {
    let cut =
        |route: &RouteSuspicion| RouteSuspicion { suspicion: route.suspicion.min(AFTER_FRESH_START), ..route.clone() };
    status.routes.iter().map(cut).collect()
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Discrete, Poisson};

    use super::*;
    use crate::analysis::judge::{self, Hearing};
    use haldane_api::{Finding, Gate};
    use haldane_base::Span;

    const JUDGE: Judge = Judge { floor: 0.001, slower_than: None };

    fn side(routes: &[(&str, f64, f64)]) -> (Counts, CountsByValue) {
        let routes =
            CountsByValue::from_iter(routes.iter().map(|&(name, bad, total)| (name.into(), Counts { bad, total })));
        let mut all = Counts::default();
        routes.values().for_each(|counts| all += *counts);
        (all, routes)
    }

    fn hear(status: &mut JudgeStatus, canary: &[(&str, f64, f64)], stable: &[(&str, f64, f64)]) {
        let gate =
            Gate { judge: Some(JUDGE), route_label: Some("route".into()), interval: Span::secs(60), ..Gate::default() };
        let ((canary, canary_routes), (stable, stable_routes)) = (side(canary), side(stable));
        let (sample, routes) =
            (Sample { canary, stable, edge: None }, Routes { canary: &canary_routes, stable: &stable_routes });
        let hearing = Hearing {
            sample: Ok(sample),
            routes: Some(routes),
            window: gate.interval,
            is_breach: false,
            at_split: true,
        };
        judge::hear(&gate, status, &hearing);
    }

    const STABLE: [(&str, f64, f64); 2] = [("/", 180.0, 90_000.0), ("/pay", 2.0, 900.0)];
    const BROKEN: [(&str, f64, f64); 2] = [("/", 20.0, 10_000.0), ("/pay", 10.0, 100.0)];

    #[test]
    fn a_broken_route_holds_from_the_second_verdict_and_rolls_back_at_the_fifth() {
        let mut status = JudgeStatus::default();
        let findings = [0; 5].map(|_| {
            hear(&mut status, &BROKEN, &STABLE);
            (status.finding, judge::is_suspicious(&status))
        });
        let held = (Finding::Weighing, true);
        assert_eq!(findings, [(Finding::Weighing, false), held, held, held, (Finding::Worse, true)]);
        let want = "the judge finds it worse on the route /pay: 10% of 500 requests bad against stable's 0.2";
        assert!(status.message.starts_with(want), "{}", status.message);
        assert_eq!(after_fresh_start(&status)[0].suspicion, 5.0);
    }

    #[test]
    fn a_blip_a_route_that_is_as_bad_on_stable_and_a_missing_label_raise_no_suspicion() {
        type Side<'a> = &'a [(&'a str, f64, f64)];
        let names = Vec::from_iter((0..MAX_ROUTES).map(|number| format!("/{number}")));
        let crowded = Vec::from_iter(names.iter().map(|name| (name.as_str(), 4.0, 2000.0)));
        let cases: [(Side, Side); 4] = [
            (&[("/", 1000.0, 10_000.0), ("/pay", 10.0, 100.0)], &STABLE),
            (&BROKEN, &[STABLE[0], ("/pay", 90.0, 900.0)]),
            (&BROKEN, &crowded),
            (&[("", 30.0, 10_100.0)], &[("", 182.0, 90_900.0)]),
        ];
        for (index, (canary, stable)) in cases.into_iter().enumerate() {
            let mut status = JudgeStatus::default();
            hear(&mut status, canary, stable);
            assert_eq!(status.routes, [], "{index}");
            assert_eq!(status.message.contains("No series has the label route"), index == 3);
        }
    }

    #[test]
    fn a_route_that_goes_quiet_holds_for_sixty_verdicts_and_is_then_told_of() {
        let mut status = JudgeStatus::default();
        (0..2).for_each(|_| hear(&mut status, &BROKEN, &STABLE));
        let held = (0..100).filter(|_| {
            hear(&mut status, &BROKEN[..1], &STABLE);
            !judge::allows(&status)
        });
        assert_eq!(held.count(), 59);
        assert!(status.message.contains("The route /pay is undecided after 60 verdicts"), "{}", status.message);
    }

    #[test]
    fn twelve_routes_are_stored_and_stray_paths_crowd_out_none_that_is_in_use() {
        let names = Vec::from_iter((0..30).map(|number| format!("/{number}")));
        let canary = Vec::from_iter(names.iter().map(|name| (name.as_str(), 5.0, 10.0)).chain([("/", 0.0, 1e5)]));
        let mut status = JudgeStatus::default();
        hear(&mut status, &canary, &[("/", 0.0, 1e6)]);
        assert_eq!((status.routes.len(), status.route_count), (12, Some(31)));
        let idle = Vec::from_iter((0..MAX_ROUTES).map(|number| format!("/idle/{number}")));
        let stable = Vec::from_iter(idle.iter().map(|name| (name.as_str(), 0.0, 0.0)).chain([STABLE[0]]));
        (0..6).for_each(|_| hear(&mut status, &BROKEN, &stable));
        assert_eq!(worse(&status).map(|route| route.name.as_str()), Some("/pay"));
    }

    /// This is what bounds the rate of wrong rollbacks.
    #[test]
    fn a_route_that_is_at_its_baseline_gains_nothing_on_average() {
        for (own, others, times, share) in
            [(100.0, 900.0, 9.0, 0.002), (30.0, 3000.0, 1.0, 0.05), (500.0, 10.0, 3.0, 0.0)]
        {
            let chances = |mean: f64| {
                let poisson = Poisson::new(mean.max(1e-12)).unwrap();
                (0..60).map(move |count| (count as f64, poisson.pmf(count)))
            };
            let mut mean = 0.0;
            for (bad, chance) in chances(own * (share + JUDGE.floor)) {
                for (stable_bad, stable_chance) in chances(own * times * share) {
                    let (canary, stable) = (Counts { bad, total: own }, Counts { bad: stable_bad, total: own * times });
                    let [all, all_stable] = [(bad, 1.0), (stable_bad, times)]
                        .map(|(bad, times)| Counts { bad, total: (own + others) * times });
                    let whole = Sample { canary: all, stable: all_stable, edge: None };
                    mean += chance * stable_chance * SUSPICION.step(evidence(JUDGE, &whole, canary, stable)).exp();
                }
            }
            assert!(mean <= 1.0 + 1e-9 && mean > 0.1, "{mean}");
        }
    }
}
