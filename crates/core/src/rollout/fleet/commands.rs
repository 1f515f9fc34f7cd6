//! People's commands to a fleet. Each is handled once, and either obeyed or answered with why not.

use super::{Draft, MemberReport};
use haldane_api::{Command, FleetEnding, FleetStatus, MemberState, MemberStatus, Reason, Verb};

/// Answers each command that is new in the Fleet's AnalysisRun.
pub(super) fn obey(draft: &mut Draft) {
    let (commands, handled) = (draft.seen.commands, draft.status.commands_seen as usize);
    let knows_all = draft.seen.reports.iter().all(MemberReport::was_asked);
    draft.status.commands_seen = handled.min(commands.len()) as u32;
    // A hub that has just started must see its members before it can tell which have failed.
    for command in commands.iter().skip(handled).take_while(|command| knows_all || command.verb == Verb::Cancel) {
        draft.status.commands_seen += 1;
        let words = [command.member.clone(), command.note.as_ref().map(|note| format!("({note})"))];
        let lead = format!("{} ran fleet {}", command.by, command.verb);
        let what = words.into_iter().flatten().fold(lead, |all, word| format!("{all} {word}"));
        match refusal(&draft.status, command) {
            Some(why) => draft.note(Reason::CommandIgnored, format!("{what}, but {why}")),
            None => {
                draft.note(Reason::CommandAccepted, what);
                apply(draft, command);
            }
        }
    }
}

fn has_failed(member: &MemberStatus) -> bool {
    matches!(member.state, MemberState::Failed | MemberState::RollingBack)
}

/// Why the command cannot be obeyed as things stand.
pub fn refusal(status: &FleetStatus, command: &Command) -> Option<String> {
    let named = command.member.as_ref().map(|name| status.members.iter().find(|member| member.name == *name));
    let names = || Vec::from_iter(status.members.iter().map(|member| member.name.as_str())).join(", ");
    let asks = status.current_phase().is_some_and(|phase| phase.approval);
    let why = match (command.verb, named) {
        (_, Some(None)) => return Some(format!("it has no such member: use one of {}", names())),
        _ if status.release == 0 => "it has had no release",
        (Verb::Retry, Some(_)) if status.is_given_up() => {
            "the release was given up: name no member, which retries them all"
        }
        (Verb::Retry, Some(Some(member))) if !has_failed(member) => "that member has not failed",
        (Verb::Retry, None) if !status.members.iter().any(has_failed) => "no member has failed",
        (Verb::Retry, _) => return None,
        _ if status.ending.is_some() => "no release is running",
        (Verb::Approve, _) if command.phase != Some(status.phase) => "the release is in another phase by now",
        (Verb::Approve, _) if !asks => "this phase asks for no approval",
        (Verb::Ignore, Some(Some(member))) if [MemberState::Passed, MemberState::Promoted].contains(&member.state) => {
            "that member holds no one back"
        }
        (Verb::Ignore, Some(Some(member)))
            if status.members.iter().all(|other| other.ignored || other.name == member.name) =>
        {
            "no member would be left: cancel the release"
        }
        (Verb::Cancel, _) if status.members.iter().any(|member| member.state == MemberState::Promoted) => {
            "some members are promoted already: run `haldane rollback` in each, once the rest have ended"
        }
        (Verb::Approve | Verb::Cancel, None) | (Verb::Ignore, Some(_)) => return None,
        _ => "that is no command for a fleet",
    };
    Some(why.into())
}

fn apply(draft: &mut Draft, command: &Command) {
    let status = &mut draft.status;
    let is_meant = |member: &MemberStatus| {
        command.member.as_ref().map_or(!member.ignored || status.ending.is_some(), |name| *name == member.name)
    };
    let meant: Vec<bool> = status.members.iter().map(is_meant).collect();
    match command.verb {
        Verb::Approve => status.approved = true,
        Verb::Cancel => status.ending = Some(FleetEnding::Cancelled),
        Verb::Ignore => status.members.iter_mut().zip(meant).for_each(|(member, is_meant)| member.ignored |= is_meant),
        _ => {
            let members = status.members.iter_mut().zip(draft.seen.reports).zip(meant);
            for ((member, report), _) in members.filter(|((member, _), is_meant)| *is_meant && has_failed(member)) {
                (member.retried, member.ignored) = (report.view.as_ref().ok().map(|view| view.revision), false);
            }
            // A release that was given up starts again, with its approvals.
            let is_out = status.members.iter().any(|member| member.state == MemberState::Promoted);
            if status.ending.take().is_some() && !is_out {
                (status.phase, status.approved) = (1, false);
            }
        }
    }
    draft.judge_members();
}
