//! The words that states, events and readings are told in.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

/// How a Canary stands, as `kubectl get` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumIter)]
pub enum State {
    Adopting,
    Healthy,
    Progressing,
    Holding,
    Paused,
    AwaitingApproval,
    RollingBack,
    RolledBack,
    HandingBack,
    Invalid,
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

/// The `reason` of a status and of an event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumIter)]
pub enum Reason {
    InvalidSpec,
    TemplateNotFound,
    TargetNotFound,
    TargetTaken,
    TargetAutoscaled,
    UnsupportedStrategy,
    TargetPaused,
    TargetRolling,
    WaitingForGuard,
    MovingPods,
    Adopted,
    Ready,
    PodsNotReady,
    Scaling,
    Restarting,
    ZeroBudget,
    BudgetChanged,
    ReplicasOverwritten,
    ReleaseStarted,
    Superseded,
    Analysing,
    WarmingUp,
    MinDuration,
    Advanced,
    Promoting,
    Promoted,
    Breach,
    SharedOutage,
    NoData,
    QueryFailed,
    PodsUnsteady,
    ServiceExcludesCanary,
    SameQuery,
    WouldRollBack,
    HoldLimit,
    Paused,
    ApprovalNeeded,
    BreachLimit,
    CriticalBreach,
    DeadlineExceeded,
    Aborted,
    Reverted,
    CanaryDeleted,
    RevisionEdited,
    StatusLost,
    StableLost,
    RolledBack,
    TemplateRestored,
    HandedBack,
    CommandAccepted,
    CommandIgnored,
    MetricsMissing,
    Preparing,
    ConfigMissing,
    DryRunRefused,
    Undone,
    RouteNotFound,
    RouteUnusable,
    MovingTraffic,
    RouteReset,
    RouteBypassed,
    UnevenTraffic,
    Suspicious,
    Inconclusive,
    WorseThanStable,
    TooThinToJudge,
    WaitingForFleet,
    FleetCancelled,
    MemberMissing,
    MemberFailed,
    MemberUnreachable,
    MemberInvalid,
    PodsCrashing,
    RestartLimit,
    PodsUnknown,
    SilentPods,
    LowShare,
    MetricsDoubtful,
    PodsReplaced,
    InternalError,
    RestartPutOff,
    RejectedBefore,
    SecretNotReleased,
    ConfigLost,
    ServiceExcludesStable,
    ModeChanged,
    OutsideWindow,
    Frozen,
    Checking,
    CheckStarted,
    CheckPassed,
    CheckFailed,
    Retrial,
    FreshStart,
    PodSetAside,
    AllowanceSpent,
    /// Written by a later release.
    #[serde(other)]
    Unknown,
}

/// What one reading says of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumIter, Default)]
pub enum Verdict {
    Pass,
    Breach,
    #[default]
    Pending,
    Inconclusive,
    NoData,
    Error,
}

/// How a revision's release ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
pub enum Outcome {
    Adopted,
    Promoted,
    RolledBack,
    Superseded,
}

/// The moments of a release that people are notified of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumIter)]
pub enum Milestone {
    Started,
    AwaitingApproval,
    Promoted,
    RollingBack,
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_docs_have_a_row_for_every_state_and_reason() {
        let states = State::iter().map(|state| (format!("`{state}`"), include_str!("../../../docs/reference.md")));
        let reasons = Reason::iter()
            .map(|reason| (format!("\n| `{reason}` |"), include_str!("../../../docs/troubleshooting.md")));
        let missing: Vec<String> =
            states.chain(reasons).filter(|(row, page)| !page.contains(row)).map(|(row, _)| row).collect();
        assert_eq!(missing, ["`Unknown`", "\n| `Unknown` |"]);
    }
}
