//! The fleet's rules. Like a Canary's step, they have no I/O and no clock, and a restarted hub carries on from the status.

mod commands;
mod member;
mod words;

pub use commands::refusal;
pub use member::{MemberReport, View};

use haldane_api::{
    Blackout, Command, Decision, FleetEnding, FleetSpec, FleetStatus, MemberState, MemberStatus, OnFailure, Reason,
    Verb,
};
use haldane_base::Time;
use member::MemberActivity;

const MAX_HISTORY: usize = 50;

/// All that a Fleet's step may know.
pub struct Observed<'a> {
    pub name: &'a str,
    pub generation: i64,
    pub spec: &'a FleetSpec,
    pub status: &'a FleetStatus,
    /// Those of the status's release.
    pub commands: &'a [Command],
    /// In the order of the spec's members.
    pub reports: &'a [MemberReport],
}

/// A command for one member's AnalysisRun, and so for one release.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberOrder {
    pub member: usize,
    pub revision: u32,
    pub verb: Verb,
    pub phase: Option<u32>,
    pub version: String,
    /// How many commands the member had handled. With more in its run, the order waits.
    pub commands_seen: u32,
}

/// Store `status` first, and send the `orders` only once it is stored. Each stays due until it is seen to be obeyed.
#[derive(Debug)]
pub struct Step {
    pub status: FleetStatus,
    pub orders: Vec<MemberOrder>,
    pub notes: Vec<Decision>,
}

struct Draft<'a> {
    seen: &'a Observed<'a>,
    now: Time,
    status: FleetStatus,
    notes: Vec<Decision>,
}

/// Gives a Fleet's new status, and the orders to send once that is stored.
pub fn step(seen: &Observed, now: Time) -> Step {
    let mut draft = Draft { seen, now, status: seen.status.clone(), notes: Vec::new() };
    let known = |name: &String| seen.status.members.iter().find(|member| member.name == *name).cloned();
    let members =
        seen.spec.members.iter().map(|member| {
            known(&member.name).unwrap_or(MemberStatus { name: member.name.clone(), ..Default::default() })
        });
    draft.status.members = members.collect();
    if draft.counted().next().is_none() {
        // The others have left the spec, and a release that no one judges must not pass.
        draft.status.members.iter_mut().for_each(|member| member.ignored = false);
    }
    draft.judge_members();
    commands::obey(&mut draft);
    if let Some(view) = draft.next_release() {
        draft.begin(view);
    }
    draft.judge_members();
    draft.decide();
    draft.judge_members();
    words::report(&mut draft);
    let orders = draft.orders();
    let Draft { mut status, notes, .. } = draft;
    status.history.extend(notes.iter().cloned());
    status.history.drain(..status.history.len().saturating_sub(MAX_HISTORY));
    Step { status, orders, notes }
}

impl<'a> Draft<'a> {
    fn note(&mut self, reason: Reason, message: String) {
        self.notes.push(Decision { at: self.now, reason, message });
    }

    fn views(&self) -> impl Iterator<Item = (usize, &MemberStatus, &'a View)> {
        let both = self.status.members.iter().zip(self.seen.reports).enumerate();
        both.filter_map(|(index, (member, report))| Some((index, member, report.view.as_ref().ok()?)))
    }

    /// The members that count and that a Freeze or their windows hold.
    fn blackouts(&self) -> impl Iterator<Item = (&MemberStatus, &'a Blackout)> {
        let counted = self.views().filter(|(_, member, _)| !member.ignored);
        counted.filter_map(|(_, member, view)| Some((member, view.blackout.as_ref()?)))
    }

    fn counted(&self) -> impl Iterator<Item = &MemberStatus> {
        self.status.members.iter().filter(|member| !member.ignored)
    }

    fn count(&self, states: &[MemberState]) -> usize {
        self.counted().filter(|member| states.contains(&member.state)).count()
    }

    fn is_last_phase(&self) -> bool {
        self.status.phase as usize >= self.status.phases.len()
    }

    /// A member's release that is not the fleet's. Another version waits while anyone is still on trial with the fleet's.
    fn next_release(&self) -> Option<&'a View> {
        let status = &self.status;
        let releasing = || self.views().filter(|(.., view)| view.activity == MemberActivity::Releasing);
        let is_ours = |view: &View| status.release > 0 && view.version == status.version;
        let has_changed = |(_, member, view): &(usize, &MemberStatus, &View)| {
            is_ours(view) && member.hash.as_ref().is_some_and(|hash| *hash != view.hash)
        };
        // One that was given up keeps its place until its members have been told.
        let is_busy = releasing().any(|(_, member, view)| is_ours(view) && (!member.ignored || status.is_given_up()));
        let other = || releasing().find(|(.., view)| !is_ours(view)).filter(|_| !is_busy);
        releasing().find(has_changed).or_else(other).map(|(.., view)| view)
    }

    fn begin(&mut self, view: &View) {
        let FleetStatus { release, members, history, conditions, state, reason, .. } = std::mem::take(&mut self.status);
        let members =
            members.into_iter().map(|member| MemberStatus { name: member.name, ..Default::default() }).collect();
        let (version, phases) = (view.version.clone(), view.phases.clone());
        self.status = FleetStatus {
            release: release + 1,
            version,
            phase: 1,
            phases,
            members,
            history,
            conditions,
            state,
            reason,
            ..Default::default()
        };
        let message = format!("releasing {} to {} members", view.version, self.status.members.len());
        self.note(Reason::ReleaseStarted, message);
    }

    fn judge_members(&mut self) {
        // After an edit that all have had, the members' phases are the fleet's.
        let on_trial =
            self.views().filter(|(_, member, view)| !member.ignored && view.is_on_trial(&self.status.version));
        let lists = Vec::from_iter(on_trial.map(|(.., view)| &view.phases));
        let shared = lists.first().copied().filter(|first| lists.iter().all(|phases| phases == first));
        if let Some(phases) =
            shared.filter(|phases| **phases != self.status.phases && self.status.ending.is_none()).cloned()
        {
            // Numbers mean something else now, so what the members have passed is found afresh.
            (self.status.phases, self.status.phase, self.status.approved) = (phases, 1, false);
        }
        let mut members = std::mem::take(&mut self.status.members);
        for (member, report) in members.iter_mut().zip(self.seen.reports) {
            member::judge(member, report, &self.status);
        }
        self.status.members = members;
    }

    fn decide(&mut self) {
        let passed_at = self.status.passed_at.take();
        if self.status.release == 0 || self.status.ending.is_some() || self.status.members.is_empty() {
            return;
        }
        let (all, failed) = (self.counted().count(), self.count(&[MemberState::Failed, MemberState::RollingBack]));
        let promoted = self.count(&[MemberState::Promoted]);
        let version = self.status.version.clone();
        if failed > 0 {
            let rolls_back = self.seen.spec.on_failure == Some(OnFailure::Rollback);
            let ending = match failed + promoted + self.stopped() == all {
                _ if failed == all => Some(FleetEnding::Failed),
                // With a member promoted it could not be cancelled, so a halt would lack that answer.
                true if self.is_last_phase() || promoted > 0 => Some(FleetEnding::Failed),
                _ => (rolls_back && promoted == 0).then_some(FleetEnding::Cancelled),
            };
            if let Some(ending) = ending {
                let why = words::failures(self);
                let reason = if ending == FleetEnding::Failed { Reason::MemberFailed } else { Reason::FleetCancelled };
                self.note(reason, format!("{version} is given up: {why}"));
            }
            self.status.ending = ending;
        } else if promoted == all {
            self.status.ending = Some(FleetEnding::Promoted);
            self.note(Reason::Promoted, format!("{version} is promoted in {}", words::names(self.counted())));
        } else if self.count(&[MemberState::Passed]) + promoted == all
            && !self.awaits_approval()
            && self.blackouts().next().is_none()
            && self.status.phase as usize <= self.status.phases.len()
        {
            // A member that was cut off a moment ago still looks as if it had passed.
            let is_confirmed = |since| {
                let mut members = self.status.members.iter().zip(self.seen.reports);
                members.all(|(member, report)| member.ignored || report.asked_at > since)
            };
            match passed_at.filter(|since| is_confirmed(*since)) {
                Some(_) => self.advance(),
                None => self.status.passed_at = passed_at.or(Some(self.now)),
            }
        }
    }

    /// The members that have passed, and get no permit while another has failed.
    fn stopped(&self) -> usize {
        let is_stopped = |member: &MemberStatus, view: &View| {
            member.state == MemberState::Passed
                || (member.state == MemberState::Working && view.has_passed && member.retried.is_none())
        };
        self.views().filter(|(_, member, view)| !member.ignored && is_stopped(member, view)).count()
    }

    /// Members that are all past the phase had their approval from a Fleet that has since been made anew.
    fn awaits_approval(&self) -> bool {
        let status = &self.status;
        let asks = status.current_phase().is_some_and(|phase| phase.approval);
        asks && !status.approved && self.counted().any(|member| member.phase == Some(status.phase))
    }

    fn advance(&mut self) {
        let (passed, of) = (self.status.phase, self.status.phases.len());
        (self.status.phase, self.status.approved) = (passed + 1, false);
        let next =
            self.status.phases.get(passed as usize).map_or("promoting".into(), |next| format!("going to {next}"));
        let message = format!("phase {passed} of {of} passed in {}; {next}", words::names(self.counted()));
        self.note(Reason::Advanced, message);
    }

    fn orders(&self) -> Vec<MemberOrder> {
        let status = &self.status;
        let is_given_up = status.is_given_up();
        let is_blocked =
            self.count(&[MemberState::Unreachable, MemberState::Invalid]) > 0 || self.blackouts().next().is_some();
        let has_failure = self.count(&[MemberState::Failed, MemberState::RollingBack]) > 0;
        let order = |(index, member, view): (usize, &MemberStatus, &View)| {
            let is_ours = view.version == status.version && member.hash.as_ref() == Some(&view.hash);
            let may_follow =
                !is_blocked && (!has_failure || member.retried.is_some()) && member.state != MemberState::Invalid;
            let verb = match view.activity {
                _ if !is_ours => return None,
                MemberActivity::Releasing if is_given_up => Verb::Cancel,
                MemberActivity::Releasing if view.has_passed && view.phase < Some(status.phase) && may_follow => {
                    Verb::Permit
                }
                MemberActivity::RollingBack | MemberActivity::RolledBack
                    if member.retried == Some(view.revision) && !is_given_up =>
                {
                    Verb::Rejoin
                }
                _ => return None,
            };
            let (revision, phase, commands_seen) = (view.revision, view.phase, view.commands_seen);
            Some(MemberOrder { member: index, revision, verb, phase, version: view.version.clone(), commands_seen })
        };
        self.views().filter_map(order).collect()
    }
}
