//! The series of each Canary, run and Fleet. They are read from the source at each scrape and stored
//! nowhere, so they take no memory between scrapes and go when their Canary does.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::clock;
use haldane_api::{CanaryStatus, FleetStatus, MetricStatus, Side};
use haldane_base::{Span, Time};
use haldane_core::analysis::judge;

/// How long a run is shown after it ends, which is long enough for any scrape to see the reading that ended a run.
const SHOWN_AFTER_END: Span = Span::secs(300);

/// What a scrape reads the Canaries, runs and Fleets from.
pub trait Source: Send + Sync {
    /// Visits each Canary, or each workload that the sidecar has judged lately.
    fn each(&self, now: Time, visit: &mut dyn FnMut(&Shown));
    /// Visits each Fleet, with its namespace and name.
    fn each_fleet(&self, _visit: &mut dyn FnMut(&str, &str, &FleetStatus)) {}
}

/// A Canary, or a workload that the sidecar judges.
pub struct Shown<'a> {
    pub namespace: &'a str,
    pub canary: &'a str,
    /// The state and its reason.
    pub state: Option<(String, String)>,
    /// A Canary's target and status.
    pub workloads: Option<(&'a str, &'a CanaryStatus)>,
    pub run: Option<ShownRun<'a>>,
}

/// A release, or a sidecar's run, whose metrics a scrape shows.
pub struct ShownRun<'a> {
    pub name: String,
    pub started_at: Time,
    pub metrics: &'a [MetricStatus],
}

/// Whether a run is still running, or ended so lately that scrapes should still show it.
pub fn is_recent(ended_at: Option<Time>, now: Time) -> bool {
    ended_at.is_none_or(|at| now - at < SHOWN_AFTER_END)
}

/// Takes a sample's labels, after those that say whose it is, and its value.
type Emit<'a> = dyn FnMut(&[(&str, &str)], f64) + 'a;
type Pair = fn(&MetricStatus) -> [(&str, Option<f64>); 2];
type Samples = fn(&Shown, &mut Emit);

const FAMILIES: [(&str, &str, Samples); 22] = [
    ("canary_state", "1 for the present state and reason", |shown, emit| {
        if let Some((state, reason)) = &shown.state {
            emit(&[("state", state), ("reason", reason)], 1.0);
        }
    }),
    ("canary_stalled", "1 while nothing more will happen without a person", |shown, emit| {
        if let Some((_, status)) = shown.workloads {
            emit(&[], status.is_stalled().into());
        }
    }),
    (
        "canary_blackout_end_timestamp_seconds",
        "When a Freeze or the windows will let a waiting release go on",
        |shown, emit| {
            if let Some(blackout) = shown.workloads.and_then(|(_, status)| status.blackout.as_ref()) {
                let end = blackout.until.map_or(f64::INFINITY, |time| (time - Time(0)).as_secs_f64());
                emit(&[("freeze", blackout.freeze.as_deref().unwrap_or_default())], end);
            }
        },
    ),
    ("check_state", "1 for each check's present state", |shown, emit| {
        for check in shown.workloads.iter().flat_map(|(_, status)| &status.checks) {
            emit(
                &[("check", &check.name), ("when", &check.when.to_string()), ("state", &check.state.to_string())],
                1.0,
            );
        }
    }),
    ("canary_phase", "The running release's phase, or 0", |shown, emit| {
        if let Some((_, status)) = shown.workloads {
            emit(&[], status.phase.unwrap_or(0).into());
        }
    }),
    ("canary_pods", "The pods that a side is asked to run", |shown, emit| {
        sides(shown).for_each(|(name, side)| emit(&[("side", name)], side.replicas.into()));
    }),
    ("canary_ready_pods", "A side's ready pods", |shown, emit| {
        sides(shown).for_each(|(name, side)| emit(&[("side", name)], side.ready.into()));
    }),
    ("canary_weight", "A side's share of the traffic, from 0 to 1", |shown, emit| {
        sides(shown).for_each(|(name, side)| emit(&[("side", name)], f64::from(side.traffic) / 100.0));
    }),
    ("canary_restarts", "How many times a side's containers have exited in the running release", restarts),
    ("canary_workload", "1 for the Deployment that runs a side", workloads),
    ("run_event_timestamp_seconds", "When a run started, entered its phase, or began to roll back", events),
    ("metric_value", "A metric's last value, as a ratio or in seconds", |shown, emit| {
        by_metric(shown, emit, "side", |state| [("canary", state.value), ("stable", state.stable)]);
    }),
    ("metric_bound", "The least or the most that passes", |shown, emit| {
        by_metric(shown, emit, "bound", |state| [("min", state.min), ("max", state.max)]);
    }),
    ("metric_judge_progress", "How far the judge is on the way to a decision, from 0 to 1", |shown, emit| {
        by_metric(shown, emit, "towards", |state| {
            let [rollback, pass] = state.judge.as_deref().map_or([None; 2], |status| judge::progress(status).map(Some));
            [("rollback", rollback), ("pass", pass)]
        });
    }),
    ("metric_judge_ratio", "The ends of the 95% interval of the canary's bad share over stable's", |shown, emit| {
        by_metric(shown, emit, "end", |state| {
            let (low, high) = state.judge.as_ref().map_or((None, None), |status| (status.ratio_low, status.ratio_high));
            [("low", low), ("high", high)]
        });
    }),
    ("metric_share_of_due", "The canary's requests as a part of what it is due beside stable", |shown, emit| {
        each_metric(shown, emit, |state| state.coverage.as_ref()?.share_of_due);
    }),
    ("metric_retrial_allowance_left", "How many more bad requests a running retrial allows", |shown, emit| {
        each_metric(shown, emit, |state| state.retrial.as_ref().filter(|it| it.is_running())?.allowance_left());
    }),
    ("run_pod_aside", "1 for the canary pod that a retrial has set aside", |shown, emit| {
        let Some(run) = &shown.run else { return };
        if let Some(pod) = run.metrics.iter().find_map(|state| state.retrial.as_ref()?.pod_aside.as_ref()) {
            emit(
                &[("run", &run.name), ("aside", &pod.name), ("on_node", pod.node.as_deref().unwrap_or_default())],
                1.0,
            );
        }
    }),
    ("metric_breaches", "Breaches in a row", |shown, emit| each_metric(shown, emit, |state| Some(state.breaches))),
    ("metric_breach_limit", "How many roll back", |shown, emit| each_metric(shown, emit, |state| state.breach_limit)),
    ("metric_passes", "Passes in a row", |shown, emit| each_metric(shown, emit, |state| Some(state.passes))),
    ("metric_errors", "Failed queries in a row", |shown, emit| each_metric(shown, emit, |state| Some(state.errors))),
];

type FleetSamples = fn(&FleetStatus, &mut Emit);

const FLEET_FAMILIES: [(&str, &str, FleetSamples); 3] = [
    ("fleet_state", "1 for the present state and reason", |status, emit| {
        if let Some((state, reason)) = status.state.zip(status.reason) {
            emit(&[("state", &state.to_string()), ("reason", &reason.to_string())], 1.0);
        }
    }),
    ("fleet_phase", "The running release's phase, or 0", |status, emit| {
        emit(&[], if status.is_active() { status.phase.min(status.phases.len() as u32).into() } else { 0.0 });
    }),
    ("fleet_member_state", "1 for each member's present state", |status, emit| {
        for member in &status.members {
            emit(&[("member", &member.name), ("state", &member.state.to_string())], 1.0);
        }
    }),
];

fn sides<'a>(shown: &Shown<'a>) -> impl Iterator<Item = (&'static str, &'a Side)> + use<'a> {
    let both = |(_, status): (_, &'a CanaryStatus)| [("stable", &status.stable), ("canary", &status.canary)];
    shown.workloads.into_iter().flat_map(both).filter_map(|(name, side)| Some((name, side.as_ref()?)))
}

fn restarts(shown: &Shown, emit: &mut Emit) {
    let Some(release) = shown.workloads.and_then(|(_, status)| status.release.as_ref()) else { return };
    let counts = release.restarts.as_ref().map(|restarts| [restarts.stable.count, restarts.canary.count]);
    for (side, count) in ["stable", "canary"].into_iter().zip(counts.unwrap_or_default()) {
        emit(&[("side", side)], count.into());
    }
}

fn workloads(shown: &Shown, emit: &mut Emit) {
    let Some((target, status)) = shown.workloads else { return };
    for (name, side) in sides(shown) {
        emit(&[("side", name), ("target", target), ("workload", &status.workload(target, side.revision))], 1.0);
    }
}

fn events(shown: &Shown, emit: &mut Emit) {
    let Some(run) = &shown.run else { return };
    let mut event = |event: &str, at: Time| emit(&[("run", &run.name), ("event", event)], at.0 as f64 / 1000.0);
    event("start", run.started_at);
    if let Some(timeline) = shown.workloads.and_then(|(_, status)| status.timeline.as_ref()) {
        event(&format!("phase {}", timeline.phase), timeline.phase_at);
        for (name, at) in [("rollback", timeline.rollback_at), ("end", timeline.ended_at)] {
            if let Some(at) = at {
                event(name, at);
            }
        }
    }
}

fn by_metric(shown: &Shown, emit: &mut Emit, label: &str, values: Pair) {
    let Some(run) = &shown.run else { return };
    for state in run.metrics {
        for (which, value) in values(state).into_iter().filter_map(|(which, value)| Some((which, value?))) {
            emit(&[("run", &run.name), ("metric", &state.name), (label, which)], value);
        }
    }
}

fn each_metric<T: Into<f64>>(shown: &Shown, emit: &mut Emit, number: fn(&MetricStatus) -> Option<T>) {
    let Some(run) = &shown.run else { return };
    for (state, number) in run.metrics.iter().filter_map(|state| Some((state, number(state)?))) {
        emit(&[("run", &run.name), ("metric", &state.name)], number.into());
    }
}

/// The collector that reads the current [`Source`], if there is one, at each scrape.
#[derive(Clone, Default)]
pub(super) struct Gauges(pub Arc<Mutex<Option<Arc<dyn Source>>>>);

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (Some(source), now) = (self.0.lock().clone(), clock::now()) else { return Ok(()) };
        let mut result = Ok(());
        for (name, help, samples) in FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            source.each(now, &mut |shown| {
                samples(shown, &mut |labels, value| {
                    let labels = [&[("namespace", shown.namespace), ("canary", shown.canary)], labels].concat();
                    result = result.and_then(|()| family.encode_family(&labels)?.encode_gauge(&value));
                });
            });
        }
        for (name, help, samples) in FLEET_FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            source.each_fleet(&mut |namespace, fleet, status| {
                samples(status, &mut |labels, value| {
                    let labels = [&[("namespace", namespace), ("fleet", fleet)], labels].concat();
                    result = result.and_then(|()| family.encode_family(&labels)?.encode_gauge(&value));
                });
            });
        }
        result
    }
}
