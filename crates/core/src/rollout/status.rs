//! The status as a step works on it. Each activity holds its own data, where the stored form has loose options.

use std::sync::Arc;

use super::{Amount, Observed, Revision, Target};
use haldane_api::{self as api, CanaryStatus, Condition, Phase, Plan, Reason, Release, Rollback, Side};

/// What the controller is doing with a Canary.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Unadopted,
    Adopting,
    Resting,
    Releasing(Releasing),
    /// The version that was stable is on its way out.
    Promoting,
    RollingBack(RollingBack),
    HandingBack,
}

/// A running release.
#[derive(Clone, Debug, PartialEq)]
pub struct Releasing {
    pub canary: Side,
    /// The last valid plan, with the gates of the present phase.
    pub plan: Arc<Plan>,
    /// The present phase, counted from 1.
    pub phase: u32,
    pub progress: Release,
}

/// A running rollback.
#[derive(Clone, Debug, PartialEq)]
pub struct RollingBack {
    /// The version that is on its way out.
    pub canary: Side,
    /// The phase that it had reached, unless it had been promoted or the status was lost.
    pub phase: Option<u32>,
    pub rollback: Rollback,
}

/// Declares [`Status`] and its conversions from one list of the fields that it shares with [`CanaryStatus`], which documents them.
macro_rules! status_with {
    ($($field:ident: $kind:ty,)*) => {
        /// A Canary's status, while a step works on it.
        #[derive(Clone, Debug, Default)]
        pub struct Status {
            pub activity: Activity,
            /// The rollback that has ended, for as long as people are told of it.
            pub last_rollback: Option<Rollback>,
            $(pub $field: $kind,)*
        }

        impl From<CanaryStatus> for Status {
            fn from(mut stored: CanaryStatus) -> Self {
                let activity = Activity::take_from(&mut stored);
                Self { activity, last_rollback: stored.rollback.map(|rollback| *rollback), $($field: stored.$field,)* }
            }
        }

        impl From<Status> for CanaryStatus {
            fn from(status: Status) -> Self {
                let (activity, rollback) = (api::Activity::default(), status.last_rollback.map(Box::new));
                let mut stored = Self { activity, rollback, canary: None, phase: None, plan: None, release: None, $($field: status.$field,)* };
                status.activity.put_into(&mut stored);
                stored
            }
        }
    };
}

status_with! {
    state: Option<api::State>, reason: Option<Reason>, message: String, conditions: Vec<Condition>, summary: api::Summary,
    observed_generation: i64, observed_target_generation: i64, target: api::TargetRecord, guarded: bool, handed_back: u32,
    budget: u32, replicas: u32, selector: Option<String>, autoscaling: Option<Box<api::Autoscaling>>, batch: Option<api::Batch>,
    stable: Option<Side>, last_revision: u32, previous_hash: Option<String>, commands_seen: u32,
    rejected_hash: Option<String>, rejections: Vec<api::Rejection>, metrics: Vec<api::MetricStatus>, probed: Option<String>,
    route: Option<Box<api::Route>>, timeline: Option<Box<api::Timeline>>, lockstep: Option<Box<api::Lockstep>>,
    in_place: Option<Box<api::InPlaceStatus>>, blackout: Option<Box<api::Blackout>>,
    revision_names: Vec<api::RevisionName>, current_revision: Option<String>,
    checks: Vec<api::CheckStatus>, has_check_objects: bool,
}

impl Activity {
    /// A release that lacks a part gets a plan with no phases, which rolls it back.
    fn take_from(stored: &mut CanaryStatus) -> Self {
        match (stored.activity, stored.canary.take()) {
            (api::Activity::Releasing, Some(canary)) => {
                let (plan, progress) = stored.plan.take().zip(stored.release.take()).unwrap_or_default();
                Self::Releasing(Releasing { canary, plan, phase: stored.phase.unwrap_or(0), progress: *progress })
            }
            (api::Activity::RollingBack, Some(canary)) => {
                let unknown = || Rollback::new(canary.revision, Reason::Unknown, String::new());
                let rollback = stored.rollback.take().map_or_else(unknown, |rollback| *rollback);
                Self::RollingBack(RollingBack { canary, phase: stored.phase, rollback })
            }
            (api::Activity::Resting | api::Activity::Releasing | api::Activity::RollingBack, _) => Self::Resting,
            (api::Activity::Unadopted, _) => Self::Unadopted,
            (api::Activity::Adopting, _) => Self::Adopting,
            (api::Activity::Promoting, _) => Self::Promoting,
            (api::Activity::HandingBack, _) => Self::HandingBack,
        }
    }

    fn put_into(self, stored: &mut CanaryStatus) {
        stored.activity = match self {
            Self::Releasing(Releasing { canary, plan, phase, progress }) => {
                (stored.canary, stored.plan, stored.phase, stored.release) =
                    (Some(canary), Some(plan), Some(phase), Some(progress.into()));
                api::Activity::Releasing
            }
            Self::RollingBack(RollingBack { canary, phase, rollback }) => {
                (stored.canary, stored.phase, stored.rollback) = (Some(canary), phase, Some(rollback.into()));
                api::Activity::RollingBack
            }
            Self::Unadopted => api::Activity::Unadopted,
            Self::Adopting => api::Activity::Adopting,
            Self::Resting => api::Activity::Resting,
            Self::Promoting => api::Activity::Promoting,
            Self::HandingBack => api::Activity::HandingBack,
        };
    }

    /// The version that is on trial or on its way out.
    pub fn canary_mut(&mut self) -> Option<&mut Side> {
        match self {
            Self::Releasing(Releasing { canary, .. }) | Self::RollingBack(RollingBack { canary, .. }) => Some(canary),
            _ => None,
        }
    }
}

impl Status {
    /// The running release.
    pub fn release(&self) -> Option<&Releasing> {
        if let Activity::Releasing(release) = &self.activity { Some(release) } else { None }
    }

    /// The running release, to change.
    pub fn release_mut(&mut self) -> Option<&mut Releasing> {
        if let Activity::Releasing(release) = &mut self.activity { Some(release) } else { None }
    }

    /// Whether its versions run as the target's own, and not as numbered Deployments.
    pub fn is_in_place(&self) -> bool {
        self.in_place.is_some() || !self.revision_names.is_empty()
    }

    /// Whether a release is running.
    pub fn is_releasing(&self) -> bool {
        self.release().is_some()
    }

    /// Whether a blackout keeps the target's new version from starting.
    pub fn holds_new_version(&self) -> bool {
        self.blackout.as_ref().is_some_and(|blackout| blackout.holds_new_version)
    }

    /// Whether a rollback is running.
    pub fn is_rolling_back(&self) -> bool {
        matches!(self.activity, Activity::RollingBack(_))
    }

    /// Whether a rollback is running that takes the canary's pods away at once.
    pub fn is_forced(&self) -> bool {
        matches!(&self.activity, Activity::RollingBack(running) if running.rollback.now)
    }

    /// The surge that the running rollback has in place of the target's `maxSurge`, if it has one.
    pub fn rollback_surge(&self, target: &Target) -> Option<Amount> {
        target.rollback_surge.filter(|_| self.is_rolling_back())
    }

    /// The running rollback, or else the last one.
    pub fn rollback(&self) -> Option<&Rollback> {
        if let Activity::RollingBack(running) = &self.activity {
            Some(&running.rollback)
        } else {
            self.last_rollback.as_ref()
        }
    }

    /// The version that is on trial or on its way out.
    pub fn canary(&self) -> Option<&Side> {
        if let Activity::RollingBack(running) = &self.activity { Some(&running.canary) } else { self.on_trial() }
    }

    /// The version that the running release tries.
    pub fn on_trial(&self) -> Option<&Side> {
        Some(&self.release()?.canary)
    }

    /// Stable's revision.
    pub fn stable_number(&self) -> Option<u32> {
        Some(self.stable.as_ref()?.revision)
    }

    /// The canary's revision.
    pub fn canary_number(&self) -> Option<u32> {
        Some(self.canary()?.revision)
    }

    /// Stable as it runs in the cluster.
    pub fn live_stable<'a>(&self, seen: &'a Observed) -> Option<&'a Revision> {
        seen.revision(self.stable_number()?)
    }

    /// The canary as it runs in the cluster.
    pub fn live_canary<'a>(&self, seen: &'a Observed) -> Option<&'a Revision> {
        seen.revision(self.canary_number()?)
    }

    /// Stable and the canary, as far as there are any.
    pub fn sides_mut(&mut self) -> impl Iterator<Item = &mut Side> {
        self.stable.iter_mut().chain(self.activity.canary_mut())
    }

    /// The running release's plan.
    pub fn plan(&self) -> Option<&Arc<Plan>> {
        Some(&self.release()?.plan)
    }

    /// What has happened in the running release.
    pub fn progress(&self) -> Option<&Release> {
        Some(&self.release()?.progress)
    }

    /// The number of the running release's phase.
    pub fn phase(&self) -> Option<u32> {
        Some(self.release()?.phase)
    }

    /// The running release's phase.
    pub fn current_phase(&self) -> Option<Phase> {
        self.plan()?.phases.get(self.phase()?.checked_sub(1)? as usize).copied()
    }

    /// The condition of this type, if the status has it.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}
