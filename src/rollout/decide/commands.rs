//! People's commands. Each is handled once, and either obeyed or answered with why not.

use super::versions::roll_back;
use crate::api::{Activity, CanaryStatus, Command, Reason, Verb};
use crate::rollout::{Turn, goal};

pub fn obey(turn: &mut Turn) {
    let seen = turn.seen;
    let written = u32::try_from(seen.commands.len()).unwrap_or(u32::MAX);
    // A rebuilt status knows its latest run only in its second step, and skips what is in it.
    if seen.status.last_revision != turn.status().last_revision {
        return;
    }
    let handled = turn.status().commands_seen;
    // Fewer than were handled means that the run was made anew.
    turn.step.status.commands_seen = written;
    for command in seen.commands.iter().skip(handled as usize) {
        let flag = match (command.now, command.full) {
            (Some(true), _) => " --now",
            (_, Some(true)) => " --full",
            _ => "",
        };
        let note = command.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        let what = format!("{} ran {}{flag}{note}", command.by, command.verb);
        if let Some(why) = refusal(turn.status(), command) {
            turn.warn(Reason::CommandIgnored, format!("{what}, but {why}"));
        } else {
            turn.note(Reason::CommandAccepted, what.clone()).revision = Some(seen.status.last_revision);
            apply(turn, command, what);
        }
    }
}

/// Why the command cannot be obeyed as things stand.
pub fn refusal(status: &CanaryStatus, command: &Command) -> Option<&'static str> {
    let moved_on = command.phase.is_some() && command.phase != status.phase && command.full != Some(true);
    match command.verb {
        Verb::Retry => status.rejected_hash.is_none().then_some("its present template was not rolled back"),
        Verb::Abort if status.activity == Activity::RollingBack => None,
        _ if status.activity != Activity::Releasing => Some("no release is running"),
        Verb::Approve | Verb::Promote if moved_on => Some("the release is in another phase by now"),
        Verb::Approve if !goal::current_phase(status).is_some_and(|phase| phase.approval) => {
            Some("this phase asks for no approval; `haldane promote` skips a gate")
        }
        _ => None,
    }
}

fn apply(turn: &mut Turn, command: &Command, what: String) {
    let status = &mut turn.step.status;
    match (command.verb, &mut status.release) {
        (Verb::Retry, _) => status.rejected_hash = None,
        (Verb::Abort, _) => {
            if status.activity == Activity::Releasing {
                roll_back(turn, Reason::Aborted, what);
            }
            turn.step.status.rollback.iter_mut().for_each(|rollback| rollback.now |= command.now == Some(true));
        }
        (Verb::Pause | Verb::Resume, Some(release)) => release.paused = command.verb == Verb::Pause,
        (Verb::Approve, Some(release)) => release.phase.approved = true,
        (Verb::Promote, Some(release)) => {
            release.skip_all |= command.full == Some(true);
            (release.phase.skipped, release.paused) = (true, false);
        }
        (_, None) => {}
    }
}
