//! What a notification says. Its JSON is a webhook's body, so fields are added and never renamed.

use serde::Serialize;
use serde_with::skip_serializing_none;
use url::Url;

use haldane_api::{MetricStatus, Milestone, Reason, Timeline, Unit, Verdict};
use haldane_base::{Span, Time, names};
use haldane_core::rollout::{Note, Observed, Step};

const DASHBOARD: [&str; 2] = ["d", "haldane-run"];
/// The time that a release's dashboard shows before and after it.
const MARGIN: Span = Span::secs(120);

/// One milestone of a release, as receivers are told of it.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub event: Milestone,
    pub at: Time,
    pub cluster: Option<String>,
    pub namespace: String,
    pub canary: String,
    pub revision: u32,
    pub workload: String,
    pub phase: Option<u32>,
    pub reason: Reason,
    pub message: String,
    pub metrics: Vec<Figure>,
    pub started_at: Time,
    pub trace_id: Option<String>,
    pub dashboard: Option<String>,
}

/// A metric's last reading and its bound, in a notice.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct Figure {
    pub name: String,
    pub value: Option<f64>,
    pub stable: Option<f64>,
    pub unit: Unit,
    pub bound: String,
    pub verdict: Option<Verdict>,
}

impl Notice {
    /// The notice for one of a step's notes, or `None` unless that note is a milestone.
    pub fn of(seen: &Observed, step: &Step, note: &Note, timeline: Option<&Timeline>, now: Time) -> Option<Self> {
        let (event, revision) = note.milestone.zip(note.revision)?;
        // A promotion, or a newer release, has cleared the figures that this step's readings went into.
        let is_current = step.status.canary.as_ref().is_some_and(|canary| canary.revision == revision);
        let status = if is_current { &step.status } else { &seen.status };
        let figure = |state: &MetricStatus| {
            let last = step.readings.iter().rfind(|(of, reading)| *of == revision && reading.metric == state.name);
            let last = last.map(|(_, reading)| reading);
            Figure {
                name: state.name.clone(),
                value: last.map_or(state.value, |last| last.value),
                stable: last.and_then(|last| last.stable).or(state.stable),
                unit: state.unit,
                bound: state.bound.clone(),
                verdict: last.map(|last| last.verdict).or(state.verdict),
            }
        };
        Some(Self {
            event,
            at: now,
            cluster: None,
            namespace: seen.namespace.clone(),
            canary: seen.name.clone(),
            revision,
            workload: seen.workload(revision),
            phase: status.phase,
            reason: note.reason,
            message: note.message.clone(),
            metrics: status.metrics.iter().map(figure).collect(),
            started_at: timeline.map_or(now, |timeline| timeline.started_at),
            trace_id: timeline.map(|timeline| timeline.trace_id.clone()),
            dashboard: None,
        })
    }

    /// Adds the cluster's name, and a link to the release's dashboard.
    pub(super) fn add_context(&mut self, cluster: Option<&str>, grafana: Option<&Url>) {
        let is_over = matches!(self.event, Milestone::Promoted | Milestone::RollingBack);
        let until = if is_over { (self.at + MARGIN).0.to_string() } else { "now".into() };
        self.cluster = cluster.map(String::from);
        self.dashboard = grafana.cloned().and_then(|mut link| {
            link.path_segments_mut().ok()?.pop_if_empty().extend(DASHBOARD);
            link.query_pairs_mut()
                .append_pair("var-namespace", &self.namespace)
                .append_pair("var-canary", &self.canary)
                .append_pair("var-run", &names::run(&self.canary, self.revision))
                .append_pair("from", &(self.started_at - MARGIN).0.to_string())
                .append_pair("to", &until);
            Some(link.into())
        });
    }
}
