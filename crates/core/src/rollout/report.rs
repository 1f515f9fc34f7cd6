//! Puts a step into the status fields that people and deploy tools read. No decision reads them.

use compact_str::format_compact;

use super::{Draft, Headline, services};
use haldane_api::{Condition, Milestone, Mode, Reason, Release, Side, State, Summary, Verdict};
use haldane_base::names;

/// Events refuse longer messages, and a provider's error can be any length.
const MAX_MESSAGE_BYTES: usize = 1000;

/// Fills in the counts, the state, the message and the conditions, and announces a new hold.
pub fn report(draft: &mut Draft) {
    count_pods(draft);
    draft.status.observed_generation = draft.seen.generation;
    if let Some(mut headline) = draft.headline.take() {
        if let Some(failure) = draft.seen.failure.as_ref().filter(|failure| !headline.message.contains(*failure)) {
            headline.message += &format!(". The last write failed: {failure}");
        }
        clip(&mut headline.message);
        announce(draft, &headline);
        set_conditions(draft, &headline);
        let status = &mut draft.status;
        (status.state, status.reason, status.message) = (Some(headline.state), Some(headline.reason), headline.message);
    }
    draft.step.notes.iter_mut().for_each(|note| clip(&mut note.message));
}

/// Cuts a message down to what an Event or a condition may hold.
pub fn clip(message: &mut String) {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
}

fn count_pods(draft: &mut Draft) {
    let (shares, seen) = (draft.seen.driver().shares(draft), draft.seen);
    let reached = Vec::from_iter(seen.revisions.iter().filter(|live| services::reaches(seen, &draft.status, live)));
    let all = || seen.revisions.iter().map(|revision| &revision.pods);
    let own_ready = seen.target.as_ref().map_or(0, |target| target.pods.ready);
    let all_ready = reached.iter().map(|live| f64::from(live.pods.ready)).sum::<f64>() + f64::from(own_ready);
    let status = &mut draft.status;
    for side in status.sides_mut() {
        let pods = seen.revision(side.revision).map(|live| live.pods.clone()).unwrap_or_default();
        (side.replicas, side.ready) = (pods.replicas, pods.ready.min(pods.replicas));
        let part = |&(share, selected): &(u32, Option<u32>)| match selected {
            _ if reached.iter().all(|live| live.number != side.revision) => 0.0,
            Some(revision) if revision == side.revision => f64::from(share),
            Some(_) => 0.0,
            None => f64::from(share) * f64::from(pods.ready) / all_ready.max(1.0),
        };
        side.traffic = shares.iter().map(part).sum::<f64>().round() as u32;
    }
    status.replicas = all().map(|pods| pods.existing).fold(0, u32::saturating_add);
    status.selector =
        (seen.mode_in_force() == Mode::Numbered).then(|| format!("{}={}", names::CANARY_LABEL, seen.name));
    let side = |side: Option<&Side>| {
        side.map_or("-".into(), |side| format_compact!("v{} {}/{}", side.revision, side.ready, side.replicas))
    };
    let phase = match (status.phase(), status.plan(), status.current_phase()) {
        (Some(number), Some(plan), Some(phase)) => format_compact!("{number}/{} {phase}", plan.phases.len()),
        _ => "-".into(),
    };
    status.summary = Summary { phase, stable: side(status.stable.as_ref()), canary: side(status.canary()) };
}

/// A hold is a decision too, and so is each breach that prolongs it.
fn announce(draft: &mut Draft, headline: &Headline) {
    let before = &draft.seen.status;
    let changed = (before.state, before.reason) != (Some(headline.state), Some(headline.reason));
    let breached_again = headline.reason == Reason::Breach
        && draft.step.readings.iter().any(|(_, reading)| reading.verdict == Verdict::Breach);
    let waits = matches!(headline.state, State::Holding | State::Invalid | State::Paused | State::AwaitingApproval);
    let reworded = headline.state == State::Invalid && before.observed_generation != draft.seen.generation;
    let is_asking = |progress: Option<&Release>| progress.is_some_and(|progress| progress.phase.asked);
    let asks = is_asking(draft.status.progress()) && !is_asking(before.release.as_deref());
    let is_told = draft.status.condition(services::CONDITION).is_some();
    if waits && (changed || breached_again || reworded || asks) {
        let note = draft.note(headline.reason, headline.message.clone());
        note.warning = matches!(headline.state, State::Holding | State::Invalid);
        note.milestone = asks.then_some(Milestone::AwaitingApproval);
    } else if headline.stalled && !waits && headline.state != State::RolledBack && !before.is_stalled() && !is_told {
        draft.warn(Reason::DeadlineExceeded, headline.message.clone());
    }
}

/// Flux takes the first of Reconciling and Stalled that is true, so they are never both.
fn set_conditions(draft: &mut Draft, headline: &Headline) {
    let healthy = headline.state == State::Healthy;
    let reason = headline.reason.to_string();
    let ready = healthy && headline.reason == Reason::Ready;
    for (kind, holds) in
        [("Ready", ready), ("Reconciling", !healthy && !headline.stalled), ("Stalled", headline.stalled)]
    {
        set_condition(draft, kind, Some(holds), &reason, if holds || kind == "Ready" { &headline.message } else { "" });
    }
}

/// A fault that lasts: an Event when it begins, and until it ends a false condition and a part of the message.
pub fn concern(draft: &mut Draft, kind: &str, reason: Reason, message: Option<String>) {
    if let Some(message) = &message {
        draft.add_to_message(message);
    }
    flag(draft, kind, reason, message);
}

/// The same, and leaves the message alone.
pub fn flag(draft: &mut Draft, kind: &str, reason: Reason, message: Option<String>) {
    let Some(message) = message else {
        return draft.status.conditions.retain(|condition| condition.kind != kind);
    };
    if draft.status.condition(kind).is_none() {
        draft.warn(reason, message.clone());
    }
    set_condition(draft, kind, Some(false), &reason.to_string(), &message);
}

/// Sets one condition, whose time moves only when its status does. `holds` is None for Unknown.
pub fn set_condition(draft: &mut Draft, kind: &str, holds: Option<bool>, reason: &str, message: &str) {
    let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let unchanged = draft.status.condition(kind).filter(|old| old.status == status);
    let since = unchanged.map_or(draft.now, |old| old.last_transition_time);
    let mut condition = Condition {
        kind: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        last_transition_time: since,
    };
    clip(&mut condition.message);
    let conditions = &mut draft.status.conditions;
    match conditions.iter_mut().find(|old| old.kind == kind) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}
