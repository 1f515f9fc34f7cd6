//! The phase machine. [`step`] has no I/O and no clock: equal inputs give equal outputs, so a
//! restarted controller carries on from the status alone.
//!
//! A step has four parts. `decide` brings the status up to date and so fixes the goal, `converge` turns
//! the goal into the next safe writes, `report` puts it all into words, and `timeline` notes the times.

mod autoscaling;
mod batch;
mod converge;
mod decide;
pub mod fleet;
mod goal;
mod last_gate;
mod observed;
mod protection;
mod report;
mod services;
mod status;
mod stuck_pods;
pub mod timeline;
mod traffic;
mod upkeep;

pub use decide::{destination, refusal, unsupported};
pub use goal::{Limits, canary_share, phase_pods};
pub use observed::*;
pub use traffic::{overloads, too_slow};

use crate::analysis::Request;
use crate::api::{CanaryStatus, Milestone, Outcome, ReadingRecord, Reason, Sides, Split, State};
use crate::base::Time;
use status::{Activity, Releasing, RollingBack, Status};

/// Store `status` first, and make the `writes` only once it is stored.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub status: CanaryStatus,
    /// They do not depend on each other: one that fails must not stop the next.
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

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    AddFinalizer,
    RemoveFinalizer,
    /// Finds out whether the guard works, and whether another tool drives the target.
    Preflight,
    PauseTarget(bool),
    /// Puts this revision's template into the user's Deployment.
    RestoreTarget {
        revision: u32,
        hash: String,
        replicas: u32,
    },
    /// Makes whatever a revision lacks: its stored template, its config, and a Deployment with no pods.
    Create {
        revision: u32,
        hash: String,
        tried_against: Option<u32>,
    },
    /// Sets how many pods a workload is to run.
    Scale {
        owner: Owner,
        replicas: u32,
    },
    Restart {
        revision: u32,
        stamp: Option<String>,
    },
    /// Makes the user's Deployment a revision's owner again.
    Reown {
        revision: u32,
    },
    /// Puts a revision's stored template back into its Deployment.
    RestoreRevision {
        revision: u32,
        hash: String,
    },
    /// Writes on a revision which one it is tried against, or with none that it is proven.
    SetProof {
        revision: u32,
        tried_against: Option<u32>,
    },
    /// Gives a revision the target's labels and annotations.
    CopyMetadata {
        revision: u32,
    },
    Delete {
        revision: u32,
    },
    /// Deletes an old revision's stored template, config and run.
    Forget {
        revision: u32,
    },
    /// Gives a stored template a Deployment as its owner again.
    ReownTemplate {
        revision: u32,
    },
    /// Deletes a revision's stored template and config, and keeps its run.
    DeleteTemplate {
        revision: u32,
    },
    /// Makes or updates a revision's clone of the user's autoscaler.
    Autoscale {
        revision: u32,
        range: Range,
    },
    StopAutoscaling {
        revision: u32,
    },
    /// Makes or deletes the Deployment that a parked autoscaler points at.
    Decoy(bool),
    Park(bool),
    /// Makes or updates a revision's clone of the disruption budget `like`.
    Protect {
        revision: u32,
        like: String,
        is_whole: bool,
        digest: String,
    },
    StopProtecting {
        revision: u32,
    },
    /// Makes, points or removes the two Services that the route leads to.
    Sides(Option<Sides>),
    /// Sets the route's weights, or puts it back.
    Split(Option<Split>),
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

pub fn step(seen: &Observed, now: Time) -> Step {
    let mut draft = Draft { seen, now, status: seen.status.clone().into(), step: Step::default(), headline: None };
    traffic::acknowledge(&mut draft);
    if let Some(target) = &seen.target {
        decide::decide(&mut draft, target);
        services::remember(&mut draft);
        services::tell(&mut draft);
        upkeep::tell_of_lost_config(&mut draft);
        converge::converge(&mut draft, target);
    } else {
        decide::without_target(&mut draft);
        traffic::without_target(&mut draft);
    }
    traffic::write(&mut draft);
    autoscaling::park(&mut draft);
    upkeep::templates(&mut draft);
    upkeep::finalizer(&mut draft);
    report::report(&mut draft);
    timeline::keep(&mut draft);
    Step { status: draft.status.into(), ..draft.step }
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
        self.step.notes.push_mut(Note {
            revision,
            reason,
            message: message.into(),
            warning: false,
            outcome: None,
            milestone: None,
            answers: None,
        })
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
