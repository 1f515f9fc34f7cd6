//! When a release did what. The times are in the status and the ids follow from them, so any
//! controller can close a stretch that another opened. No decision reads it.

use super::{Draft, Note};
use haldane_api::{Milestone, Timeline};
use haldane_base::{Time, names};

/// A part of a release that has a span of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Release,
    Phase(u32),
    Rollback,
    Batch { revision: u32, from: u32, to: u32 },
}

/// A part of a release that has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct EndedPart {
    /// As it was while the part ran.
    pub timeline: Timeline,
    pub part: Part,
    pub began: Time,
    /// The decision that ended it.
    pub note: Option<Note>,
}

/// An id in the trace, of 16 hex digits.
pub fn span_id(timeline: &Timeline, what: impl std::fmt::Display, began: Time) -> String {
    names::digest(format!("{} {what} {}", timeline.trace_id, began.0).as_bytes())
}

/// The phase or the rollback that is running, and since when.
fn stage(timeline: &Timeline) -> (Part, Time) {
    timeline.rollback_at.map_or((Part::Phase(timeline.phase), timeline.phase_at), |at| (Part::Rollback, at))
}

/// The parent of what happens now.
pub fn stage_id(timeline: &Timeline) -> String {
    let (part, began) = stage(timeline);
    span_id(timeline, part, began)
}

/// Ids follow from these names, so a release that runs across an upgrade needs them to stay.
impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Release => write!(f, "release"),
            Self::Phase(number) => write!(f, "phase {number}"),
            Self::Rollback => write!(f, "rollback"),
            Self::Batch { .. } => write!(f, "batch"),
        }
    }
}

impl EndedPart {
    /// Its span's id.
    pub fn id(&self) -> String {
        span_id(&self.timeline, self.part, self.began)
    }

    /// The id of the span that it is inside, unless it is the whole release.
    pub fn parent_id(&self) -> Option<String> {
        match self.part {
            Part::Release => None,
            Part::Batch { .. } => Some(stage_id(&self.timeline)),
            _ => Some(span_id(&self.timeline, Part::Release, self.timeline.started_at)),
        }
    }
}

/// Closes the parts that this step has ended, and starts a new release's timeline.
pub(super) fn keep(draft: &mut Draft) {
    let (seen, now) = (draft.seen, draft.now);
    if let Some(running) = seen.status.timeline.clone().filter(|timeline| timeline.ended_at.is_none()) {
        draft.status.timeline = Some(follow(draft, *running).into());
    }
    let status = &mut draft.status;
    let is_running = status.timeline.as_ref().is_some_and(|timeline| timeline.ended_at.is_none());
    if let Some(revision) = status.canary_number().filter(|_| !is_running) {
        let half = |half| names::digest(format!("{half} {} {} {revision} {now}", seen.namespace, seen.name).as_bytes());
        status.timeline = Some(Box::new(Timeline {
            revision,
            trace_id: half(1) + &half(2),
            started_at: now,
            phase: status.phase().unwrap_or(1),
            phase_at: now,
            rollback_at: (status.is_rolling_back()).then_some(now),
            ended_at: None,
        }));
    }
}

fn follow(draft: &mut Draft, mut timeline: Timeline) -> Timeline {
    let (before, now, status) = (&draft.seen.status, draft.now, &draft.status);
    let super::Step { notes, ended_parts, .. } = &mut draft.step;
    let revision = timeline.revision;
    let own_notes = || notes.iter().filter(|note| note.revision == Some(revision));
    let rollback = own_notes().find(|note| note.milestone == Some(Milestone::RollingBack));
    let outcome = own_notes().find(|note| note.outcome.is_some());
    let goes_on = status.canary().is_some_and(|canary| canary.revision == revision);
    let phase = status.phase().filter(|_| goes_on);
    let mut close = |timeline: &Timeline, (part, began), note: Option<&Note>| {
        ended_parts.push(EndedPart { timeline: timeline.clone(), part, began, note: note.cloned() });
    };

    let leaves_phase = timeline.rollback_at.is_none() && phase != Some(timeline.phase);
    if let Some((batch, revision)) = before.batch.and_then(|batch| Some((batch, batch.revision?))) {
        let is_same = status.batch.is_some_and(|next| (next.revision, next.to) == (batch.revision, batch.to));
        if !is_same || leaves_phase || !goes_on {
            close(&timeline, (Part::Batch { revision, from: batch.from, to: batch.to }, batch.since), None);
        }
    }
    if leaves_phase {
        let advanced = own_notes().find(|note| note.reason == haldane_api::Reason::Advanced);
        close(&timeline, stage(&timeline), rollback.or(advanced).or(outcome));
        match phase {
            Some(phase) => (timeline.phase, timeline.phase_at) = (phase, now),
            None => timeline.rollback_at = (goes_on || rollback.is_some()).then_some(now),
        }
    }
    if !goes_on {
        if timeline.rollback_at.is_some() {
            close(&timeline, stage(&timeline), outcome);
        }
        close(&timeline, (Part::Release, timeline.started_at), outcome);
        timeline.ended_at = Some(now);
    }
    timeline
}
