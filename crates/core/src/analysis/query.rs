//! The request for a gate's next reading, and the ways in which its queries may pick the wrong pods.

use std::collections::BTreeSet;

use super::{Request, Subject, Window, render, retrial};
use haldane_api::{Gate, MetricStatus, Source};
use haldane_base::Time;

/// When no decision needs stable's value, the one that is shown is this many intervals old at most.
const STABLE_REFRESH: u32 = 5;
/// A query by pod goes back at most this many intervals.
const LONGEST_QUERY_BY_POD: u32 = 120;

/// The request for a gate's next reading, from the start of its open window until `now` less its lag.
pub fn request(gate: &Gate, state: &MetricStatus, subject: &Subject, now: Time) -> Request {
    let window = Window { start: state.window_start.ceil(gate.bucket), end: (now - gate.lag).floor(gate.bucket) };
    if let Some(retrial) = state.retrial.as_ref().filter(|retrial| retrial.asks_by_pod) {
        let start = retrial.calm_at.max(state.warmed_at.unwrap_or(retrial.calm_at));
        let window = Window { start: start.max(window.end - gate.interval * LONGEST_QUERY_BY_POD), ..window };
        // Where the pods are not known, stable's are counted from their series.
        let (gate, wants_stable, subject) = (gate.clone(), subject.census.is_none(), subject.clone());
        return Request {
            gate,
            window,
            subject,
            is_by_pod: true,
            wants_stable,
            warmed_at: state.warmed_at,
            ..Request::default()
        };
    }
    let is_stale = state.stable_read_at.is_none_or(|at| now - at >= gate.interval * STABLE_REFRESH);
    // The event of an advance gives both sides' numbers.
    let may_open = state.passes + 1 == gate.passes;
    // The last two passes are checked, so that one lucky window opens no gate.
    let is_nearly_open = state.passes.saturating_add(state.pending) >= gate.passes.saturating_sub(2);
    let checks_coverage = subject.census.is_some() && gate.counts_requests() && is_nearly_open;
    let pod_aside = retrial::left_out(gate, state).map(|pod| pod.name.clone());
    let wants_stable = gate.comparison().is_some() || is_stale || may_open || checks_coverage || pod_aside.is_some();
    Request {
        gate: gate.clone(),
        window,
        subject: subject.clone(),
        is_probe: false,
        wants_stable,
        checks_coverage,
        warmed_at: state.warmed_at,
        is_by_pod: false,
        pod_aside,
    }
}

/// Says so if a gate means to tell the sides apart by a label, and cannot: it would judge their mixture.
pub fn sides_look_alike(gate: &Gate, subject: &Subject) -> Option<String> {
    let variables =
        gate.source()?.templates().filter(|template| template.contains("labels.")).flat_map(render::variables);
    let label = |name: String| {
        let key = name.strip_prefix("labels.")?;
        subject.canary.labels.get(key).map(|value| format!("{key}={value}"))
    };
    let labels: BTreeSet<String> = variables.filter_map(label).collect();
    if labels.is_empty() || subject.stable.is_none() {
        return None;
    }
    let request = request(gate, &MetricStatus::default(), subject, Time::default());
    let is_alike = request.canary_queries().is_ok() && request.stable_queries().is_none();
    is_alike.then(|| {
        format!("{} asks the same of both sides, since both have {}", gate.name, Vec::from_iter(labels).join(", "))
    })
}

/// Says so if a gate picks pods by something that only Argo Rollouts or Flagger gives them.
pub fn foreign_label(source: &Source) -> Option<String> {
    const HASH: &str = "which only Argo Rollouts sets: pick them by their Deployment, {{ workload }}, or in PromQL with pod=~\"{{ pods }}\"";
    const PRIMARY: &str =
        "which only Flagger makes: compare the sides with versusStable or a judge, or drop the suffix";
    let marks = [
        ("rollouts-pod-template-hash", HASH),
        ("rollouts_pod_template_hash", HASH),
        ("{{ workload }}-primary", PRIMARY),
        (
            "{{ workload }}-canary",
            "such as web-v7-canary, which only Flagger makes: write web-canary, or {{ service }}-canary in a MetricTemplate",
        ),
    ];
    let (mark, cure) = marks.into_iter().find(|(mark, _)| source.templates().any(|text| text.contains(mark)))?;
    Some(format!("it picks pods by {mark}, {cure}"))
}
