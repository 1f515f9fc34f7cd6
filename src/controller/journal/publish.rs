//! Tells the world outside the cluster of a step that is acted on: logs, metrics, traces and notifications.

use opentelemetry::KeyValue;

use crate::clock;
use crate::controller::context::Controller;
use crate::notify::Notice;
use crate::telemetry::TraceSpan;
use haldane_api::{Outcome, Timeline};
use haldane_base::Time;
use haldane_core::analysis::Reading;
use haldane_core::rollout::timeline::{self, EndedPart, Part};
use haldane_core::rollout::{Observed, Step};

/// Counts, logs, traces and notifies what a step has decided.
pub fn step(controller: &Controller, seen: &Observed, step: &Step, now: Time) {
    let telemetry = &controller.telemetry;
    for (_, record) in &step.readings {
        telemetry.readings.get_or_create(&[("verdict", record.verdict.to_string())]).inc();
    }
    for note in &step.notes {
        let mut timelines = seen.status.timeline.as_deref().into_iter().chain(step.status.timeline.as_deref());
        let timeline =
            timelines.find(|timeline| timeline.ended_at.is_none() && Some(timeline.revision) == note.revision);
        let trace_id = timeline.map(|timeline| timeline.trace_id.as_str());
        telemetry.decisions.get_or_create(&[("reason", note.reason.to_string())]).inc();
        tracing::info!(namespace = seen.namespace, canary = seen.name, reason = %note.reason, trace_id, "{}", note.message);
        if let Some(notifier) = &controller.notifier
            && let Some(notice) = Notice::of(seen, step, note, timeline, now)
        {
            notifier.send(notice);
        }
    }
    if let Some(traces) = &controller.traces {
        step.ended_parts.iter().for_each(|ended| traces.record(span(seen, ended, now)));
    }
}

fn span(seen: &Observed, ended: &EndedPart, now: Time) -> TraceSpan {
    let text = |key, value: &str| KeyValue::new(key, value.to_owned());
    let number = |key, value: u32| KeyValue::new(key, i64::from(value));
    let mut attributes = vec![
        text("haldane.namespace", &seen.namespace),
        text("haldane.canary", &seen.name),
        number("haldane.revision", ended.timeline.revision),
    ];
    if let Part::Batch { revision, from, to } = ended.part {
        let workload = text("haldane.workload", &seen.workload(revision));
        attributes.extend([workload, number("haldane.pods.from", from), number("haldane.pods.to", to)]);
    }
    let mut error = None;
    if let Some(note) = &ended.note {
        attributes.extend([text("haldane.reason", &note.reason.to_string()), text("haldane.message", &note.message)]);
        attributes.extend(note.outcome.map(|outcome| text("haldane.outcome", &outcome.to_string())));
        let has_failed = note.warning || (ended.part == Part::Release && note.outcome == Some(Outcome::RolledBack));
        error = has_failed.then(|| note.message.clone());
    }
    let (trace_id, name) = (ended.timeline.trace_id.clone(), ended.part.to_string());
    let (id, parent_id) = (ended.id(), ended.parent_id());
    TraceSpan { trace_id, id, parent_id, name, began: ended.began, ended: now, attributes, error }
}

/// Adds one query's span to the running release's trace.
pub fn query(controller: &Controller, timeline: Option<&Timeline>, reading: &Reading, began: Time) {
    let (Some(traces), Some(timeline), request) = (&controller.traces, timeline, &reading.request) else { return };
    let name = format!("query {}", request.gate.name);
    let attributes = vec![
        KeyValue::new("haldane.metric", request.gate.name.clone()),
        KeyValue::new("haldane.provider", request.gate.provider()),
        KeyValue::new("haldane.window.start", request.window.start.to_string()),
        KeyValue::new("haldane.window.end", request.window.end.to_string()),
    ];
    traces.record(TraceSpan {
        trace_id: timeline.trace_id.clone(),
        id: timeline::span_id(timeline, &name, began),
        parent_id: Some(timeline::stage_id(timeline)),
        name,
        began,
        ended: clock::now(),
        attributes,
        error: reading.error().map(String::from),
    });
}
