//! One phase's gate on workloads that already run, with no cluster.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::Runner;
use crate::analysis::{self, Assessment, Stage, Subject};
use crate::api::{MetricStatus, Plan, ReadingRecord, Time};

pub struct Ending {
    /// `Open`, `Failed` or `AtLimit`.
    pub assessment: Assessment,
    pub metrics: Vec<MetricStatus>,
}

pub async fn run(
    runner: &Runner,
    plan: &Plan,
    subject: &Subject,
    mut on_reading: impl FnMut(&ReadingRecord),
) -> Ending {
    let start = Time::now();
    let stage = Stage { phase: 1, at_split: true, warm_from: Some(start), blocking: true };
    let mut metrics: Vec<MetricStatus> = plan.gates.iter().map(|gate| analysis::start(gate, start)).collect();
    let mut in_flight = vec![false; metrics.len()];
    let mut looks = FuturesUnordered::new();
    loop {
        let now = Time::now();
        let (mut due, mut wake) = (Vec::new(), Time(i64::MAX));
        for ((gate, state), in_flight) in plan.gates.iter().zip(&mut metrics).zip(&mut in_flight) {
            analysis::end_warm_up(gate, state, &stage, now);
            let at = analysis::due(gate, state);
            if at <= now && !*in_flight {
                *in_flight = true;
                due.push(analysis::request(gate, state, subject, now));
            }
            wake = [Some(at), stage.warm_at(gate)].into_iter().flatten().filter(|&at| at > now).fold(wake, Time::min);
        }
        if !due.is_empty() {
            looks.push(runner.read_all(due));
        }
        let readings = tokio::select! {
            Some(readings) = looks.next() => readings,
            () = tokio::time::sleep((wake - now).into()) => continue,
        };
        let now = Time::now();
        for ((gate, state), in_flight) in plan.gates.iter().zip(&mut metrics).zip(&mut in_flight) {
            if let Some(reading) = readings.iter().find(|reading| reading.request.gate.name == gate.name) {
                *in_flight = false;
                analysis::record(gate, state, reading, &stage, now).iter().for_each(&mut on_reading);
            }
        }
        match analysis::assess(plan, &metrics, &stage, now) {
            Assessment::Held(..) | Assessment::Gathering(..) => {}
            assessment => return Ending { assessment, metrics },
        }
    }
}
