//! Answers the real engine's requests from a benchmark's pods, as Prometheus answers a shorthand's queries.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Rng;

use super::pods::{Pods, Tally};
use super::scenarios::{Scenario, Twist};
use crate::course::Service;
use crate::routes;
use haldane_base::Time;
use haldane_core::analysis::{Answers, Census, PodCounts, ReadyPod, Reply, Request, Slow, quantity};

/// The histogram has edges at this many seconds, and at twice as many.
const EDGE: f64 = 0.5;

pub struct Prometheus {
    pub pods: Pods,
    /// How many phases have begun.
    pub phases: usize,
    pub queries_by_pod: u32,
    twist: Twist,
    rng: Rng,
}

impl Prometheus {
    pub fn new(scenario: Scenario, rate: f64, seed: u64) -> Self {
        let (pods, rng) = (Pods::new(scenario, rate, seed), Rng::seed_from_u64(!seed));
        Self { pods, phases: 0, queries_by_pod: 0, twist: scenario.twist, rng }
    }
}

impl Service for Prometheus {
    fn split(&mut self, share: f64, now: Time) -> Option<Census> {
        self.pods.enter(self.phases, share, now);
        self.phases += 1;
        let ready = |is_canary| {
            let pods = self.pods.all.iter().filter(|pod| pod.is_running && pod.is_canary == is_canary);
            pods.map(|pod| ReadyPod { name: pod.name.clone(), since: pod.started }).collect()
        };
        let is_weighted = matches!(self.twist, Twist::Drops { has_router: true, .. });
        Some(Census { canary: ready(true), stable: ready(false), due_share: share, is_weighted })
    }

    fn read(&mut self, request: &Request, is_canary: bool) -> Reply {
        let (metric, mut sum, mut answers) =
            (usize::from(!request.gate.is_share()), Tally::default(), Answers::default());
        self.queries_by_pod += u32::from(request.is_by_pod && is_canary);
        let pods = self.pods.between(request.window.start, request.window.end);
        for (pod, tally) in pods.filter(|(pod, _)| pod.is_canary == is_canary && pod.is_running) {
            if request.is_by_pod || request.pod_aside.as_ref() == Some(&pod.name) {
                answers.counts_by_pod.insert(pod.name.clone(), tally.counts(metric));
            } else {
                sum.add(&tally, 1.0);
            }
            if request.checks_coverage {
                let counts = PodCounts { has_series: true, requests: Some(tally.requests) };
                answers.pods.get_or_insert_default().insert(pod.name.clone(), counts);
            }
        }
        let counts = sum.counts(metric);
        if request.gate.route_label.is_some() {
            let rare = self.twist.route_part().map(|_| sum.on_route);
            answers.counts_by_route = routes::deal(counts, rare, &mut self.rng);
        }
        let (value, slow) =
            (if metric == 0 { counts.bad } else { quantity::quantile(0.99, EDGE, counts) }, request.gate.slower_than());
        let slow = slow.map(|edge| Slow { edge, count: counts.bad });
        Ok(Answers { value: Some(value), total: Some(counts.total), slow, ..answers })
    }
}
