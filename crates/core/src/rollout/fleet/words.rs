//! A fleet's state, and why. No decision reads it.

use super::Draft;
use haldane_api::{Blackout, Condition, FleetEnding, FleetState, MemberState, MemberStatus, Reason};

/// More would not fit in an Event.
const MOST_NAMED: usize = 8;
const MOST_EXPLAINED: usize = 2;

/// These members' names, for a message.
pub(super) fn names<'a>(members: impl Iterator<Item = &'a MemberStatus>) -> String {
    let all: Vec<&str> = members.map(|member| member.name.as_str()).collect();
    let more = all.len().checked_sub(MOST_NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    all[..all.len().min(MOST_NAMED)].join(", ") + &more.unwrap_or_default()
}

/// The members in these states, the first few with why.
fn explained(draft: &Draft, states: &[MemberState]) -> String {
    let all: Vec<&MemberStatus> = draft.counted().filter(|member| states.contains(&member.state)).collect();
    let (first, rest) = all.split_at(all.len().min(MOST_EXPLAINED));
    let first = first.iter().map(|member| format!("{} ({})", member.name, member.message));
    Vec::from_iter(first.chain(Some(names(rest.iter().copied())).filter(|rest| !rest.is_empty()))).join(", ")
}

/// Which members have failed and why, for a message.
pub(super) fn failures(draft: &Draft) -> String {
    format!("it failed in {}", explained(draft, &[MemberState::Failed, MemberState::RollingBack]))
}

/// The first member whose blackout `is_meant`, with what holds it and until when, and the names of the others.
fn held(draft: &Draft, is_meant: fn(&Blackout) -> bool) -> Option<(Reason, String)> {
    let mut all = draft.blackouts().filter(|(_, blackout)| is_meant(blackout));
    let (first, blackout) = all.next()?;
    let cause = blackout.freeze.as_ref().map_or("its release windows".into(), |name| format!("the Freeze {name}"));
    let until = blackout.until.map_or("a Freeze is lifted".into(), |time| time.to_string());
    let others = Some(names(all.map(|(member, _)| member))).filter(|names| !names.is_empty());
    let others = others.map(|names| format!(". Also held: {names}")).unwrap_or_default();
    Some((blackout.reason(), format!("{} is held by {cause} until {until}{others}", first.name)))
}

fn headline(draft: &Draft) -> (FleetState, Reason, String) {
    use MemberState::{Failed, Invalid, Missing, Passed, Promoted, RollingBack, Unreachable, Working};
    let (status, name) = (&draft.status, draft.seen.name);
    let (version, has) = (&status.version, |states: &[MemberState]| draft.count(states) > 0);
    let those = |states: &[MemberState]| names(draft.counted().filter(|member| states.contains(&member.state)));
    let place = match status.current_phase() {
        Some(phase) => format!("{version} is in phase {} of {} ({phase})", status.phase, status.phases.len()),
        None => format!("{version} is being promoted"),
    };
    let why_ended = || {
        let endings = [Reason::MemberFailed, Reason::FleetCancelled, Reason::CommandAccepted];
        let last = status.history.iter().chain(&draft.notes).rfind(|note| endings.contains(&note.reason));
        let out = if has(&[Promoted]) {
            format!(". It is promoted in {}: run `haldane rollback` there to undo that", those(&[Promoted]))
        } else {
            String::new()
        };
        last.map(|note| note.message.clone()).unwrap_or_default() + &out
    };
    let ignored = Some(names(status.members.iter().filter(|member| member.ignored))).filter(|names| !names.is_empty());
    let aside = ignored.map(|names| format!(", without {names}")).unwrap_or_default();
    let is_over = status.release == 0
        || status.ending == Some(FleetEnding::Promoted)
        || draft.count(&[Missing]) == draft.counted().count();
    let unfinished = [Working, Passed, RollingBack, Unreachable, Invalid];
    // The last release's outcome must not be taken for that of a version that has yet to start.
    let has_ended = is_over || (status.is_given_up() && !has(&unfinished));
    match status.ending {
        _ if let Some((reason, why)) = held(draft, |blackout| blackout.holds_new_version).filter(|_| has_ended) => {
            (FleetState::Progressing, reason, format!("a new version waits to start: {why}"))
        }
        Some(FleetEnding::Failed) => (FleetState::Failed, Reason::MemberFailed, why_ended()),
        Some(FleetEnding::Cancelled) if has(&unfinished) => (
            FleetState::RollingBack,
            Reason::FleetCancelled,
            format!("{}; waiting for {}", why_ended(), those(&unfinished)),
        ),
        Some(FleetEnding::Cancelled) => (FleetState::RolledBack, Reason::FleetCancelled, why_ended()),
        _ if has(&[Invalid]) => (
            FleetState::Invalid,
            Reason::MemberInvalid,
            format!("nobody advances until this is mended: {}", explained(draft, &[Invalid])),
        ),
        _ if is_over && has(&[Unreachable]) => (
            FleetState::Healthy,
            Reason::MemberUnreachable,
            format!("no release is running, and there is no answer from {}", explained(draft, &[Unreachable])),
        ),
        Some(FleetEnding::Promoted) => (FleetState::Healthy, Reason::Ready, format!("{version} is promoted{aside}")),
        None if is_over => (FleetState::Healthy, Reason::Ready, "no release is running".into()),
        None if has(&[Failed, RollingBack])
            && draft.count(&[Failed, RollingBack, Promoted]) + draft.stopped() == draft.counted().count() =>
        {
            let answers = format!(
                "Run `haldane fleet retry {name}`, `haldane fleet ignore {name} MEMBER` or `haldane fleet cancel {name}`"
            );
            (FleetState::Halted, Reason::MemberFailed, format!("{place}, and {}. {answers}", failures(draft)))
        }
        None if has(&[Unreachable]) => (
            FleetState::Progressing,
            Reason::MemberUnreachable,
            format!("{place}, and nobody advances without {}", explained(draft, &[Unreachable])),
        ),
        None if has(&[Failed, RollingBack]) => (
            FleetState::Progressing,
            Reason::MemberFailed,
            format!("{place}, and {}; waiting for {}", failures(draft), those(&[Working, Missing])),
        ),
        None if let Some((reason, why)) = held(draft, |_| true) => {
            (FleetState::Progressing, reason, format!("{place}, and nobody advances: {why}"))
        }
        None if has(&[Missing]) => (
            FleetState::Progressing,
            Reason::MemberMissing,
            format!("{place}, and has yet to reach {}", explained(draft, &[Missing])),
        ),
        None if has(&[Working]) => (
            FleetState::Progressing,
            Reason::Analysing,
            format!("{place}{aside}; waiting for {}", explained(draft, &[Working])),
        ),
        None if draft.awaits_approval() => (
            FleetState::AwaitingApproval,
            Reason::ApprovalNeeded,
            format!("{place}, which all have passed{aside}. Run `haldane fleet approve {name}`"),
        ),
        None => (FleetState::Progressing, Reason::Analysing, format!("{place}, which all have passed{aside}")),
    }
}

/// Fills in the fields of the status that people read.
pub(super) fn report(draft: &mut Draft) {
    let (state, reason, message) = headline(draft);
    let is_news = (draft.status.state, draft.status.reason) != (Some(state), Some(reason));
    let is_told = draft.notes.last().is_some_and(|note| note.reason == reason);
    let is_first_sight = draft.seen.reports.iter().any(|report| !report.was_asked());
    if draft.status.is_given_up() {
        // Why has been told, and the message quotes that note.
        if is_news && state == FleetState::RolledBack {
            draft.note(Reason::RolledBack, format!("{} is rolled back", draft.status.version));
        }
    } else if is_news && !is_told && !is_first_sight && ![Reason::Analysing, Reason::Ready].contains(&reason) {
        draft.note(reason, message.clone());
    }
    let is_stalled =
        matches!(state, FleetState::Halted | FleetState::Failed | FleetState::RolledBack | FleetState::Invalid);
    let is_ready = state == FleetState::Healthy;
    let condition = |(kind, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let before = draft.status.conditions.iter().find(|old| old.kind == kind && old.status == status);
        let last_transition_time = before.map_or(draft.now, |old| old.last_transition_time);
        let message = if holds { message.clone() } else { String::new() };
        Condition {
            kind: kind.into(),
            status: status.into(),
            reason: reason.to_string().into(),
            message,
            last_transition_time,
        }
    };
    draft.status.conditions =
        [("Ready", is_ready), ("Reconciling", !is_ready && !is_stalled), ("Stalled", is_stalled)].map(condition).into();
    (draft.status.state, draft.status.reason, draft.status.message) = (Some(state), Some(reason), message);
    draft.status.observed_generation = draft.seen.generation;
}
