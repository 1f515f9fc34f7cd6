//! The phase machine. [`step`] has no I/O and no clock: equal inputs give equal outputs, so a
//! restarted controller carries on from the status alone.
//!
//! A step has four parts. `decide` brings the status up to date and gives the goal, the driver turns
//! the goal into the next safe writes, `report` puts it all into words, and `timeline` notes the times.

mod batch;
pub mod checks;
mod decide;
mod driver;
pub mod fleet;
mod goal;
pub mod history;
mod last_gate;
mod moves;
mod observed;
mod refused_pods;
mod report;
pub mod rollback_time;
mod services;
mod status;
pub mod storing;
mod stuck_pods;
pub mod timeline;
mod traffic;

pub use decide::{destination, refusal, unsupported};
pub use driver::{DriverState, in_place, knative, mode, named, numbered, stateful_set};
pub use goal::{Limits, canary_share, phase_pods};
pub use observed::*;
pub use traffic::{overloads, too_slow};

use crate::analysis::Request;
use haldane_api::{CanaryStatus, Milestone, Outcome, ReadingRecord, Reason, Sides, Split, State};
use haldane_base::Time;
use status::{Activity, Releasing, RollingBack, Status};

/// Store `status` first, and make the `writes` only once it is stored, unless [`storing`] lets it wait.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub status: CanaryStatus,
    /// The changes to make. They do not depend on each other: one that fails must not stop the next.
    pub writes: Vec<Write>,
    /// The readings that are due. They stay due until their results are observed.
    pub requests: Vec<Request>,
    /// Queries to try on stable, for the condition `MetricsFound`.
    pub probes: Vec<Request>,
    /// The target's version is to be tried on the API server.
    pub wants_dry_run: bool,
    /// A revision whose pods are slow to start, and are to be asked why.
    pub inspect: Option<u32>,
    pub notes: Vec<Note>,
    /// The readings that were counted, by revision.
    pub readings: Vec<(u32, ReadingRecord)>,
    /// The parts of a release that ended with this step, for its trace.
    pub ended_parts: Vec<timeline::EndedPart>,
    /// When to step again if nothing else happens.
    pub wake_at: Option<Time>,
}

/// A change to the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    AddFinalizer,
    RemoveFinalizer,
    /// Finds out whether the guard works, and whether another tool drives the target.
    Preflight,
    /// Sets how many pods a workload is to run.
    Scale {
        owner: Owner,
        replicas: u32,
    },
    /// Makes, points or removes the two Services that the route leads to.
    Sides(Option<Sides>),
    /// Sets the route's weights, or puts it back.
    Split(Option<Split>),
    /// One to what is kept of a revision.
    History(history::Write),
    /// One to what exists for checks.
    Check(checks::Write),
    /// One that only the numbered driver makes.
    Numbered(numbered::Write),
    /// One that only the in-place driver makes.
    InPlace(in_place::Write),
    /// One that only the StatefulSet's driver makes.
    StatefulSet(stateful_set::Write),
    /// One that only Knative's driver makes.
    Knative(knative::Write),
}

impl Write {
    /// The workload whose pods or traffic it moves, if it moves any.
    pub fn scaled(&self) -> Option<Owner> {
        match self {
            Self::Scale { owner, .. } => Some(*owner),
            Self::InPlace(in_place::Write::Resize { .. })
            | Self::StatefulSet(_)
            | Self::Knative(knative::Write::Route(_)) => Some(Owner::Target),
            _ => None,
        }
    }
}

/// A decision, which becomes an Event and a line in a revision's AnalysisRun.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub revision: Option<u32>,
    pub reason: Reason,
    pub message: String,
    pub warning: bool,
    pub outcome: Option<Outcome>,
    pub milestone: Option<Milestone>,
    /// The place of the command that it answers, and why that was ignored.
    pub answers: Option<(u32, Option<String>)>,
}

/// Decides all that is due for one Canary at `now`.
pub fn step(seen: &Observed, now: Time) -> Step {
    let mut draft = Draft { seen, now, status: seen.status.clone().into(), step: Step::default(), headline: None };
    traffic::acknowledge(&mut draft);
    checks::results::follow(&mut draft);
    let mut has_other_driver = false;
    if let Some(target) = &seen.target {
        let goal = decide::decide(&mut draft, target);
        has_other_driver = mode::change(&mut draft, target);
        if !has_other_driver {
            seen.driver().converge(&mut draft, target, &goal);
        }
    } else {
        decide::without_target(&mut draft);
        traffic::without_target(&mut draft);
    }
    checks::schedule::follow_outcome(&mut draft);
    checks::schedule::add_to_message(&mut draft);
    checks::objects::converge(&mut draft);
    traffic::write(&mut draft);
    if !has_other_driver {
        seen.driver().clean_up(&mut draft);
    }
    history::follow_target(&mut draft);
    history::mark_stable(&mut draft);
    keep_finalizer(&mut draft);
    report::report(&mut draft);
    timeline::keep(&mut draft);
    Step { status: draft.status.into(), ..draft.step }
}

/// The finalizer comes before the guard and goes after it, so that a guarded target is always handed back.
fn keep_finalizer(draft: &mut Draft) {
    let (seen, status) = (draft.seen, &draft.status);
    let holds_target = status.guarded || status.route.is_some() || seen.driver().holds_target(seen, status);
    let is_working = draft.headline.as_ref().is_some_and(|said| !said.stalled);
    // Its runs would take a migration with them.
    if seen.deleting && !holds_target && checks::objects::may_be_migrating(seen) {
        draft.say(State::HandingBack, Reason::Checking, "waiting for any Job of a BeforeRelease check to end");
    } else if seen.deleting && seen.has_finalizer && !holds_target {
        draft.step.writes.push(Write::RemoveFinalizer);
    } else if !seen.deleting && !seen.has_finalizer && (holds_target || is_working) {
        draft.step.writes.push(Write::AddFinalizer);
    }
}

/// A step in the making.
struct Draft<'a> {
    seen: &'a Observed,
    now: Time,
    status: Status,
    /// All that the step gives but the status.
    step: Step,
    headline: Option<Headline>,
}

struct Headline {
    state: State,
    reason: Reason,
    message: String,
    /// Nothing more will happen without a person.
    stalled: bool,
}

impl Draft<'_> {
    /// Starts an activity, with a clock of its own.
    fn begin(&mut self, activity: Activity) {
        self.status.activity = activity;
        self.status.batch = None;
    }

    fn say(&mut self, state: State, reason: Reason, message: impl Into<String>) {
        self.headline = Some(Headline { state, reason, message: message.into(), stalled: false });
    }

    fn say_stalled(&mut self, state: State, reason: Reason, message: impl Into<String>) {
        self.headline = Some(Headline { state, reason, message: message.into(), stalled: true });
    }

    fn add_to_message(&mut self, more: &str) {
        if let Some(headline) = &mut self.headline {
            headline.message += &format!("; {more}");
        }
    }

    fn note(&mut self, reason: Reason, message: impl Into<String>) -> &mut Note {
        let revision = self.status.canary_number().or(self.status.stable_number());
        let message = message.into();
        let note = Note { revision, reason, message, warning: false, outcome: None, milestone: None, answers: None };
        self.step.notes.push_mut(note)
    }

    fn warn(&mut self, reason: Reason, message: impl Into<String>) {
        self.note(reason, message).warning = true;
    }

    /// Whether the time has come. If not, the step asks to be woken then.
    fn reached(&mut self, time: Time) -> bool {
        if time > self.now {
            self.step.wake_at = Some(self.step.wake_at.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }
}
