//! What a member's Canary says, and what that is to the fleet.

use haldane_api::{
    self as api, Blackout, CanaryStatus, FleetEnding, FleetStatus, MemberState, MemberStatus, Phase, Reason, Side,
    State,
};
use haldane_base::{Span, Time};

/// A member whose readings have stopped for this much longer than three intervals has lost its controller.
const SILENCE: Span = Span::secs(30);

/// The last answer from a member, or why there was none.
#[derive(Clone, Debug)]
pub struct MemberReport {
    /// By the hub's clock, before it asked.
    pub asked_at: Time,
    pub view: Result<View, (MemberState, String)>,
    /// Why it refused the order that is due.
    pub undelivered: Option<String>,
}

/// What a member's Canary is doing, as the hub sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MemberActivity {
    /// It has a version that it has yet to start on.
    Pending,
    Releasing,
    /// The version is its stable one.
    Settled,
    RollingBack,
    RolledBack,
}

/// The part of a member's status that the hub decides on.
#[derive(Clone, Debug)]
pub struct View {
    pub(super) version: String,
    pub(super) hash: String,
    pub(super) activity: MemberActivity,
    pub(super) revision: u32,
    pub(super) commands_seen: u32,
    pub(super) phase: Option<u32>,
    pub(super) phases: Vec<Phase>,
    pub(super) has_passed: bool,
    /// The Freeze or the shut windows that hold it.
    pub(super) blackout: Option<Blackout>,
    is_invalid: bool,
    /// Why it rolled back, or why it does not go on.
    why: String,
    /// Its last reading's time, by its own clock, and since when the hub has seen that same one.
    pulse: (Option<Time>, Time),
}

impl MemberReport {
    /// The report of a member that has yet to be asked.
    pub fn unasked() -> Self {
        let view = Err((MemberState::Unreachable, "it has not answered yet".into()));
        Self { asked_at: Time(0), view, undelivered: None }
    }

    /// Whether the hub has had an answer or a failure from it.
    pub fn was_asked(&self) -> bool {
        self.asked_at > Time(0)
    }

    /// The report that follows this one. No two clocks are compared: a status is alive if it is seen to change.
    pub fn then(&self, asked_at: Time, status: Result<&CanaryStatus, (MemberState, String)>) -> Self {
        let view = status.and_then(|status| View::of(status, self.view.as_ref().ok(), asked_at));
        Self { asked_at, view, undelivered: None }
    }
}

impl View {
    fn of(status: &CanaryStatus, before: Option<&Self>, now: Time) -> Result<Self, (MemberState, String)> {
        let lacking = "its Canary is not in lockstep: set spec.lockstep: true, and run haldane there";
        let lockstep = status.lockstep.as_ref().ok_or_else(|| (MemberState::Invalid, lacking.into()))?;
        let is = |side: &Option<Side>| side.as_ref().is_some_and(|side| side.hash == status.target.hash);
        let is_rejected = status.rejected_hash.as_ref() == Some(&status.target.hash);
        let activity = match status.activity {
            api::Activity::Releasing if is(&status.canary) => MemberActivity::Releasing,
            api::Activity::RollingBack if is_rejected => MemberActivity::RollingBack,
            _ if is_rejected => MemberActivity::RolledBack,
            api::Activity::Resting | api::Activity::Promoting if is(&status.stable) => MemberActivity::Settled,
            _ => MemberActivity::Pending,
        };
        let read_at = status.metrics.iter().filter_map(|metric| metric.read_at).max();
        // Time(0) stands for a reading that was there at first sight, and may be of any age.
        let since = match before {
            Some(before) if before.pulse.0 == read_at => before.pulse.1,
            Some(_) => now,
            None => Time(0),
        };
        let is_watched = activity == MemberActivity::Releasing && lockstep.pulse > Span::ZERO;
        let is_alive = !is_watched || now - since < lockstep.pulse * 3 + SILENCE;
        let says_it_passed = status.reason == Some(Reason::WaitingForFleet);
        let why = match &status.rollback {
            Some(rollback) if is_rejected => rollback.message.clone(),
            _ if says_it_passed && !is_alive => {
                "it has passed, but no new reading has been seen: is its controller running?".into()
            }
            _ if status.state == Some(State::Invalid) || status.is_stalled() => status.message.clone(),
            _ => status.reason.map(|reason| reason.to_string()).unwrap_or_default(),
        };
        Ok(Self {
            version: lockstep.version.clone(),
            hash: status.target.hash.clone(),
            activity,
            revision: status.last_revision,
            commands_seen: status.commands_seen,
            phase: status.phase.filter(|_| activity == MemberActivity::Releasing),
            phases: lockstep.phases.clone(),
            has_passed: says_it_passed && is_alive && activity == MemberActivity::Releasing,
            is_invalid: status.state == Some(State::Invalid),
            blackout: status.blackout.as_deref().cloned(),
            why: why.chars().take(300).collect(),
            pulse: (read_at, since),
        })
    }

    /// Whether the member is releasing this version.
    pub(super) fn is_on_trial(&self, version: &str) -> bool {
        self.activity == MemberActivity::Releasing && self.version == version
    }
}

/// Sets a member's state in the Fleet's status from its last report.
pub(super) fn judge(member: &mut MemberStatus, report: &MemberReport, fleet: &FleetStatus) {
    let view = match &report.view {
        Ok(view) => view,
        Err(_) if !report.was_asked() && member.state == MemberState::Promoted => return,
        Err((state, why)) => return (member.state, member.message, member.phase) = (*state, why.clone(), None),
    };
    (member.version, member.phase) = (view.version.clone(), view.phase);
    let has_version = fleet.release > 0 && view.version == fleet.version;
    // A stable template with the version's name may be the one from before a change of config.
    let is_bystander = view.activity == MemberActivity::Settled && !member.joined;
    let is_ours = has_version && !is_bystander && *member.hash.get_or_insert_with(|| view.hash.clone()) == view.hash;
    member.joined |= is_ours && view.activity == MemberActivity::Releasing;
    let is_retried = member.retried == Some(view.revision) && fleet.ending.is_none();
    let worded = |phase: &Phase| format!("{phase}{}", if phase.approval { " with an approval" } else { "" });
    let listed = |phases: &[Phase]| Vec::from_iter(phases.iter().map(worded)).join(", ");
    (member.state, member.message) = match view.activity {
        _ if fleet.release == 0 => (MemberState::Idle, String::new()),
        _ if !has_version => (MemberState::Missing, format!("it has {}", view.version)),
        MemberActivity::RollingBack | MemberActivity::RolledBack if is_ours && is_retried => {
            (MemberState::Working, "it is to be retried".into())
        }
        MemberActivity::RollingBack if is_ours => (MemberState::RollingBack, view.why.clone()),
        MemberActivity::RolledBack if is_ours => (MemberState::Failed, view.why.clone()),
        MemberActivity::Settled if is_ours && member.joined => (MemberState::Promoted, String::new()),
        // The version may stand for a change of config that has yet to reach it.
        MemberActivity::Settled | MemberActivity::RollingBack | MemberActivity::RolledBack => {
            (MemberState::Missing, "it has no release of that version".into())
        }
        _ if view.is_invalid => (MemberState::Invalid, view.why.clone()),
        MemberActivity::Releasing if view.phases != fleet.phases && fleet.ending != Some(FleetEnding::Promoted) => {
            let (its, others) = (listed(&view.phases), listed(&fleet.phases));
            (MemberState::Invalid, format!("its phases ({its}) are not the others' ({others}): give all the same"))
        }
        MemberActivity::Releasing
            if is_ours && (view.phase > Some(fleet.phase) || (view.has_passed && view.phase == Some(fleet.phase))) =>
        {
            (MemberState::Passed, String::new())
        }
        MemberActivity::Releasing | MemberActivity::Pending => (MemberState::Working, view.why.clone()),
    };
    if let Some(why) = &report.undelivered {
        member.message = format!("the hub cannot send it a command: {why}");
    }
}
