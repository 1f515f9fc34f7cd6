//! A release's checks. `schedule` says which are due, `results` follows their Jobs, and `objects` makes and removes what they need.
//!
//! A Job's name is stored before it is made, and once it has been seen it is never made again. So each runs once, whatever restarts.

pub(super) mod objects;
pub(super) mod results;
pub(super) mod schedule;

use std::collections::{BTreeMap, BTreeSet};

use super::{Draft, Observed, Service, Target};
use crate::plan::Problem;
use haldane_api::{CheckStatus, Plan, Reason, When};
use haldane_base::Span;

/// The `timeout` of a check that sets none.
const DEFAULT_TIMEOUT: Span = Span::secs(600);
/// How long a failed check's pods are left, so that their log can be read.
const LOG_TIME: Span = Span::secs(15);

/// What exists for a Canary's checks.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Listing {
    /// While the status has no such objects, and until the first listing.
    #[default]
    Unlisted,
    Listed(Objects),
    /// They cannot be listed, with the API server's words for why.
    Failed(String),
}

/// The objects that carry a Canary's label for checks, by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Objects {
    pub jobs: BTreeMap<String, Job>,
    pub services: BTreeSet<String>,
    /// Those that are not being deleted.
    pub pods: BTreeMap<String, CheckPod>,
}

/// One check's Job.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub when: When,
    /// That it has completed, or Kubernetes' words for why it has failed.
    pub ending: Option<Result<(), String>>,
    /// It has ended, and its pods have stopped too.
    pub has_stopped: bool,
    pub is_suspended: bool,
}

/// A Job's pod, or a preview pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckPod {
    /// The name of its Job, or of its preview.
    pub owner: String,
    pub has_run: bool,
    pub are_containers_ready: bool,
    /// A cloud load balancer has given it a readiness gate, and so will call it once its containers are ready.
    pub awaits_a_load_balancer: bool,
    /// How a container has failed, or why it cannot start.
    pub trouble: Option<String>,
}

/// A change to what exists for checks. Each may be repeated.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Makes the Job of the check that has this Job's name in the status.
    MakeJob(String),
    /// Tries the pod of a Job that has none in a dry run, and so fails with the cause.
    TryPod(String),
    DeleteJob(String),
    /// Makes the Service for a revision's own pods, or for its preview pod with that pod. It has the ports of the Services `like`.
    MakeService {
        name: String,
        revision: u32,
        like: Vec<String>,
        is_preview: bool,
    },
    /// A preview pod goes with its Service.
    DeleteService(String),
}

impl Write {
    /// The name of its object.
    pub fn name(&self) -> &str {
        let (Self::MakeJob(name)
        | Self::TryPod(name)
        | Self::DeleteJob(name)
        | Self::MakeService { name, .. }
        | Self::DeleteService(name)) = self;
        name
    }
}

impl Objects {
    fn pods_of<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a CheckPod> {
        self.pods.values().filter(move |pod| pod.owner == owner)
    }

    /// Whether this Service or one of its pods exists.
    fn has_preview(&self, name: &str) -> bool {
        self.services.contains(name) || self.pods_of(name).next().is_some()
    }
}

/// When Kubernetes is to end this check's Job by itself, which is once its log has been read.
pub fn job_deadline(check: &CheckStatus) -> Option<Span> {
    check.timeout.or((check.when != When::Throughout).then_some(DEFAULT_TIMEOUT)).map(|timeout| timeout + LOG_TIME)
}

/// The name of the Service that this check is given.
pub fn service_of(canary: &str, check: &CheckStatus) -> String {
    match check.when {
        When::BeforeTraffic => haldane_base::names::preview(canary, check.revision),
        _ => haldane_base::names::check_service(canary, check.revision),
    }
}

/// A Service that would send users' requests to a preview pod.
fn leak<'a>(seen: &'a Observed, target: &Target) -> Option<&'a Service> {
    seen.services.iter().find(|service| service.publishes_unready && service.selects_labels(&target.labels))
}

/// Why these checks could not keep their promise here.
pub(super) fn problem(seen: &Observed, target: &Target, plan: &Plan) -> Option<Problem> {
    let check = plan.checks.iter().find(|check| check.when == When::BeforeTraffic)?;
    Some(leaky_service(&check.name, &leak(seen, target)?.name))
}

/// The problem of a check before traffic, beside a Service that publishes unready addresses.
pub fn leaky_service(check: &str, service: &str) -> Problem {
    let message = format!(
        "spec.checks: {check} runs BeforeTraffic, but the Service {service} would send requests to its pod, by publishNotReadyAddresses or a cloud load balancer that calls pods directly: change that, or use `when: EachPhase`"
    );
    Problem::new(Reason::InvalidSpec, message)
}

/// Tells of a check in an Event, and in its own revision's run.
fn tell(draft: &mut Draft, check: &CheckStatus, reason: Reason, message: String) {
    let note = draft.note(reason, message);
    (note.revision, note.warning) = (Some(check.revision), reason == Reason::CheckFailed);
}

/// How a check stands, in a sentence.
fn describe(check: &CheckStatus) -> String {
    use haldane_api::CheckState::{Failed, Running, Starting};
    let cause = if check.message.is_empty() { String::new() } else { format!(": {}", check.message) };
    let state = match check.state {
        Failed => "failed",
        Running => "is running",
        Starting if !check.message.is_empty() => "is not running",
        _ => "has yet to run",
    };
    format!("the check {} {state}{cause}", check.name)
}
