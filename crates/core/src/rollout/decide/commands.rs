//! People's commands. Each is handled once, and either obeyed or answered with why not.

use super::versions::{roll_back, undo};
use crate::rollout::{Activity, Draft, Status, Target};
use haldane_api::{CanaryStatus, Command, Hotfix, Reason, Verb};
use haldane_base::version;

const RELEASE_IS_RUNNING: &str =
    "a release is running: use `haldane abort` to stop it, or `haldane promote --full` to skip its gates";

/// Why a command is ignored.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CommandError {
    /// The Canary's state does not allow the command.
    #[error("{0}")]
    NotNow(&'static str),
    #[error("v{0} is stable already")]
    AlreadyStable(u32),
    #[error("v{0} has stable's own template, and config is not versioned in place: give --to an earlier one")]
    SameTemplate(u32),
    #[error("v{number} is not among those that were stable, are still kept and have not been rolled back: {choices}")]
    NotProven { number: u32, choices: String },
    #[error("no earlier stable version is kept: {choices}")]
    NoneEarlier { choices: String },
}

/// Answers each command that is new in the latest AnalysisRun, and carries out those that it accepts.
pub fn obey(draft: &mut Draft, target: &Target) {
    let seen = draft.seen;
    let written = u32::try_from(seen.commands.len()).unwrap_or(u32::MAX);
    // A rebuilt status knows its latest run only in its second step, and skips what is in it.
    if seen.status.last_revision != draft.status.last_revision {
        return;
    }
    let handled = draft.status.commands_seen;
    // Fewer than were handled means that the run was made anew.
    draft.status.commands_seen = written;
    for (place, command) in (0..).zip(&seen.commands).skip(handled as usize) {
        let note = command.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        let what = format!("{} ran {}{note}", command.by, command.typed());
        // One that was stored with no copies would come back on the very config that is being undone.
        let is_whole = |hash: &String| *hash == target.hash || hash != version::template(&target.hash);
        let stored: Vec<u32> =
            seen.proven.iter().copied().filter(|number| seen.archive.get(number).is_some_and(is_whole)).collect();
        let checked = match why_not(&draft.status, command) {
            Some(why) => Err(CommandError::NotNow(why)),
            None if matches!(command.verb, Verb::Resume | Verb::Promote | Verb::Override)
                && target.paused
                && draft.status.in_place.is_some() =>
            {
                Err(CommandError::NotNow("its Deployment is paused: run `kubectl rollout resume` first"))
            }
            None if command.verb == Verb::Rollback => {
                choose_destination(draft.status.stable_number(), &stored, command.to)
                    .and_then(|revision| what_to_restore(draft, revision))
            }
            None => Ok(None),
        };
        let what = if checked.is_ok() { what + &passage(&draft.status, command) } else { what };
        let answer = match &checked {
            Ok(_) => draft.note(Reason::CommandAccepted, what.clone()),
            Err(why) => draft.note(Reason::CommandIgnored, format!("{what}, but {why}")),
        };
        (answer.revision, answer.warning) = (Some(seen.status.last_revision), checked.is_err());
        answer.answers = Some((place, checked.as_ref().err().map(ToString::to_string)));
        match checked {
            Ok(Some(revision)) => undo(draft, target, revision, what),
            Ok(None) => apply(draft, target, command, what),
            Err(_) => {}
        }
    }
}

/// What a command that is accepted goes through, for the record.
fn passage(status: &Status, command: &Command) -> String {
    match status.blackout.as_ref().filter(|_| command.is_full_promotion()).map(|blackout| &blackout.freeze) {
        Some(Some(freeze)) => format!(", through the Freeze {freeze}"),
        Some(None) => ", outside the release windows".into(),
        None => String::new(),
    }
}

/// Nothing, if the running release is on its way to that revision's version already.
fn what_to_restore(draft: &Draft, revision: u32) -> Result<Option<u32>, CommandError> {
    let (status, hash) = (&draft.status, draft.seen.archive.get(&revision));
    if status.is_in_place() && status.stable.as_ref().is_some_and(|stable| Some(&stable.hash) == hash) {
        return Err(CommandError::SameTemplate(revision));
    }
    match status.on_trial() {
        None => Ok(Some(revision)),
        Some(canary) if draft.seen.archive.get(&revision) == Some(&canary.hash) => Ok(None),
        Some(_) => Err(CommandError::NotNow(RELEASE_IS_RUNNING)),
    }
}

/// Where a `rollback` goes. Only what has been stable may come back with no analysis.
pub fn destination(status: &CanaryStatus, proven: &[u32], to: Option<u32>) -> Result<u32, CommandError> {
    choose_destination(status.stable.as_ref().map(|stable| stable.revision), proven, to)
}

fn choose_destination(stable: Option<u32>, proven: &[u32], to: Option<u32>) -> Result<u32, CommandError> {
    let stable = stable.unwrap_or(0);
    let mut others: Vec<u32> = proven.iter().copied().filter(|&number| number != stable).collect();
    others.sort_unstable();
    let choices = match others.iter().map(u32::to_string).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "apply the version that you want".into(),
        numbers => format!("give --to one of {numbers}"),
    };
    match to {
        Some(number) if number == stable => Err(CommandError::AlreadyStable(number)),
        Some(number) if others.contains(&number) => Ok(number),
        Some(number) => Err(CommandError::NotProven { number, choices }),
        None => others.into_iter().rfind(|&number| number < stable).ok_or(CommandError::NoneEarlier { choices }),
    }
}

/// Why the command cannot be obeyed as things stand.
pub fn refusal(status: &CanaryStatus, command: &Command) -> Option<&'static str> {
    why_not(&status.clone().into(), command)
}

fn why_not(status: &Status, command: &Command) -> Option<&'static str> {
    let moved_on = command.phase.is_some() && command.phase != status.phase() && !command.is_full_promotion();
    let is_outdated = status.canary().is_some_and(|canary| canary.hash != status.target.hash);
    let is_for_another =
        status.lockstep.as_ref().is_none_or(|lockstep| command.version.as_ref() != Some(&lockstep.version));
    let is_led_by_a_hub = status.lockstep.is_some() && status.activity != Activity::Unadopted;
    match command.verb {
        Verb::Approve | Verb::Promote | Verb::Override | Verb::Abort | Verb::Retry
            if is_led_by_a_hub && !(command.verb == Verb::Abort && status.is_rolling_back()) =>
        {
            Some(
                "it is in lockstep with a Fleet: run `haldane fleet approve`, `retry` or `cancel` on the hub, or set spec.lockstep to false",
            )
        }
        Verb::Ignore => Some("that is a command for a fleet"),
        Verb::Permit | Verb::Cancel | Verb::Rejoin if is_for_another => Some("it is not in lockstep with that version"),
        Verb::Note => status.stable.is_none().then_some("it has no release yet"),
        Verb::Rollback if let Some(release) = status.progress() => {
            // Without `--to`, the caller may well mean to undo this release, and not to hurry it.
            let may_hurry = release.trusted && command.to.is_some() && !is_outdated && status.lockstep.is_none();
            (!may_hurry).then_some(RELEASE_IS_RUNNING)
        }
        Verb::Rollback => (status.activity != Activity::Resting)
            .then_some("its pods are still moving: try again after `haldane wait`"),
        Verb::Retry | Verb::Rejoin => {
            status.rejected_hash.is_none().then_some("its present template was not rolled back")
        }
        Verb::Abort if status.is_rolling_back() => None,
        Verb::Promote if status.blackout.as_ref().is_some_and(|blackout| blackout.freeze.is_some()) => {
            Some("a Freeze is in force, and only `haldane promote --full` with the RBAC verb override goes through it")
        }
        Verb::Promote if status.blackout.is_some() && !command.is_full_promotion() => {
            Some("no release window is open, and only `haldane promote --full` goes on outside them")
        }
        Verb::Promote | Verb::Override if status.holds_new_version() => {
            (command.version.as_ref() != Some(&status.target.hash)).then_some("another version waits to start by now")
        }
        _ if !status.is_releasing() && status.holds_new_version() => {
            Some("its new version has not started: to call that off, apply stable's template again")
        }
        _ if !status.is_releasing() => Some("no release is running"),
        Verb::Promote | Verb::Override if is_outdated => {
            Some("a newer version is waiting to replace this canary: try again once it has")
        }
        Verb::Promote if !command.is_full_promotion() && status.progress().is_some_and(|it| it.awaits.is_some()) => {
            Some("its checks come before the first phase, and only `haldane promote --full` skips those before traffic")
        }
        Verb::Permit if command.phase != status.phase() => Some("the release is in another phase by now"),
        Verb::Approve | Verb::Promote if moved_on => Some("the release is in another phase by now"),
        Verb::Approve if !status.current_phase().is_some_and(|phase| phase.approval) => {
            Some("this phase asks for no approval; `haldane promote` skips a gate")
        }
        _ => None,
    }
}

fn apply(draft: &mut Draft, target: &Target, command: &Command, what: String) {
    let (status, overrides_freezes) = (&mut draft.status, matches!(command.verb, Verb::Override | Verb::Rollback));
    if command.is_full_promotion() && status.holds_new_version() {
        let hash = status.target.hash.clone();
        return status.target.hotfix = Some(Hotfix { hash, overrides_freezes, message: what }.into());
    }
    match (command.verb, draft.status.release_mut().map(|release| &mut release.progress)) {
        (Verb::Cancel, _) => roll_back(draft, Reason::FleetCancelled, what),
        (Verb::Permit, Some(release)) => release.phase.permit.clone_from(&command.version),
        (Verb::Retry | Verb::Rejoin, _) => super::rejections::lift(draft, target),
        (Verb::Abort, _) => {
            roll_back(draft, Reason::Aborted, what);
            if let Activity::RollingBack(running) = &mut draft.status.activity {
                running.rollback.now |= command.now == Some(true);
            }
        }
        (Verb::Pause | Verb::Resume, Some(release)) => release.paused = command.verb == Verb::Pause,
        (Verb::Approve, Some(release)) => release.phase.approved = true,
        (Verb::Promote | Verb::Override | Verb::Rollback, Some(release)) => {
            release.skip_all |= command.is_full_promotion() || command.verb == Verb::Rollback;
            release.overrides_freezes |= overrides_freezes;
            (release.phase.skipped, release.paused) = (true, false);
        }
        (Verb::Note | Verb::Ignore, _) | (_, None) => {}
    }
}
