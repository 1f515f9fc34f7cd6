//! Waits for the outcome of the release that was just deployed, to a Canary or a Fleet.

mod awaited;

use std::time::Duration;

use futures::StreamExt;
use kube::{Api, Client};

pub use awaited::Awaited;

use crate::cluster;
use crate::exit::{Exit, HasExit};
use haldane_api::{Canary, CanaryStatus, Fleet, FleetEnding, FleetState, Reason};
use haldane_base::Span;

/// The warning for a status that is older than the Deployment, its config or a command.
pub const NOT_SEEN_YET: &str = "the latest change has not been seen yet: is `haldane controller` running?";
/// How long a status may stay that old before the warning is given.
const NOT_SEEN_TIME: Duration = Duration::from_secs(5);
/// An idle hub asks its members every five seconds, and they take a moment to start.
const FLEET_START_TIME: Duration = Duration::from_secs(15);

/// What else ends a wait for a Canary with a pass.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// A rollback that a person asked for has ended.
    pub allows_manual_rollback: bool,
    /// This phase has its pods.
    pub phase: Option<u32>,
}

/// Why a wait ended with neither a promotion nor a Canary's rollback. A bare message is the status's own.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("spec.targetRef.name: there is no {0} {1}: apply it, or correct the Canary")]
    NoTarget(haldane_api::TargetKind, String),
    #[error("--phase: the phases of this release are 1 to {0}: name one of those")]
    NoSuchPhase(usize),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    FleetFailed(String),
    #[error("{0}")]
    FleetHalted(String),
    #[error("the Canary is being deleted")]
    BeingDeleted,
    #[error("the {kind} {name} was deleted")]
    Deleted { kind: &'static str, name: String },
    #[error("another template was applied before this one had an outcome")]
    Superseded,
    #[error("it is stalled, and needs a person")]
    Stalled,
    #[error("{name} has no outcome{} after {limit}", version.as_ref().map(|it| format!(" for the version {it}")).unwrap_or_default())]
    TimedOut { name: String, version: Option<String>, limit: Span },
}

impl HasExit for Error {
    fn exit(&self) -> Exit {
        match self {
            Self::Cluster(error) => error.exit(),
            Self::NoTarget(..) | Self::NoSuchPhase(_) | Self::Invalid(_) => Exit::WrongInput,
            Self::FleetFailed(_) => Exit::Failed,
            _ => Exit::Undecided,
        }
    }
}

/// Runs a wait for at most `limit`. No limit, or one of 0, lets it run for ever.
pub async fn within<F: Future>(
    limit: Option<Span>,
    name: &str,
    version: Option<&str>,
    wait: F,
) -> Result<F::Output, Error> {
    let Some(limit) = limit.filter(|&limit| limit > Span::ZERO) else { return Ok(wait.await) };
    let timed_out = |_| Error::TimedOut { name: name.into(), version: version.map(String::from), limit };
    tokio::time::timeout(limit.into(), wait).await.map_err(timed_out)
}

/// Waits for the outcome of the version that is now in the cluster. `show` gets each state that describes it.
pub async fn canary(
    client: Client,
    name: &str,
    options: Options,
    mut show: impl FnMut(&Canary),
    warn: fn(&str),
) -> Result<Exit, Error> {
    let canaries = Api::<Canary>::default_namespaced(client.clone());
    let mut awaited = Awaited::now(&client, &cluster::get(&canaries, name).await?).await?;
    let (mut states, mut may_warn) = (cluster::follow(canaries, name, warn), true);
    loop {
        let state = tokio::select! {
            state = states.next() => state,
            () = tokio::time::sleep(NOT_SEEN_TIME), if may_warn => {
                may_warn = false;
                warn(NOT_SEEN_YET);
                continue;
            }
        };
        let canary = state.flatten().ok_or_else(|| Error::Deleted { kind: "Canary", name: name.into() })?;
        // A status that is older than the template would show the last release's outcome.
        if awaited.is_described_by(&canary) {
            may_warn = false;
            show(&canary);
        }
        if let Some(outcome) = awaited.outcome(&canary, options) {
            if let Some(missing) = canary.status.as_ref().and_then(CanaryStatus::missing_metrics) {
                warn(missing);
            }
            return outcome;
        }
    }
}

/// Waits for the outcome of a Fleet's release, and gives each state to `show`. With no `version` to go by, a Fleet at
/// rest is given a moment to show the release that was just deployed.
pub async fn fleet(
    fleets: Api<Fleet>,
    name: &str,
    version: Option<&str>,
    mut show: impl FnMut(&Fleet),
    warn: fn(&str),
) -> Result<Exit, Error> {
    let mut fleet = cluster::get(&fleets, name).await?;
    let (first, mut states) = (fleet.status.clone().unwrap_or_default(), cluster::follow(fleets, name, warn));
    let (mut has_started, mut start) = (version.is_some(), std::pin::pin!(tokio::time::sleep(FLEET_START_TIME)));
    loop {
        show(&fleet);
        let status = fleet.status.clone().unwrap_or_default();
        has_started |= status.is_active() || status.release != first.release;
        let is_meant = has_started
            && Some(status.observed_generation) == fleet.metadata.generation
            && version.is_none_or(|version| version == status.version);
        let has_passed =
            status.ending == Some(FleetEnding::Promoted) || (version.is_none() && status.reason == Some(Reason::Ready));
        match status.state {
            Some(FleetState::Invalid) => return Err(Error::Invalid(status.message)),
            _ if !is_meant => {}
            Some(FleetState::Healthy) if has_passed => return Ok(Exit::Passed),
            Some(FleetState::Failed | FleetState::RolledBack) => return Err(Error::FleetFailed(status.message)),
            Some(FleetState::Halted) => return Err(Error::FleetHalted(status.message)),
            _ => {}
        }
        tokio::select! {
            state = states.next() => fleet = state.flatten().ok_or(Error::Deleted { kind: "Fleet", name: name.into() })?,
            () = &mut start, if !has_started => has_started = true,
        }
    }
}
