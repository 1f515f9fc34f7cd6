//! Whether the target's version may start: its config is there and at rest, and the API server would take it.

use crate::api::{Activity, Reason, State};
use crate::base::Span;
use crate::plan::Problem;
use crate::rollout::{Target, Turn};

/// A deploy writes its config and its Deployment one after the other, and they are one release.
const SETTLING: Span = Span::secs(5);

/// While there is one, nothing starts or advances, and a running release is still guarded.
pub enum Hold {
    ConfigMissing(String),
    Settling,
    Trying,
    Refused(Problem),
}

pub fn note_change(turn: &mut Turn, target: &Target) {
    let (now, record) = (turn.now, &mut turn.step.status.target);
    record.changed_at.take_if(|at| *at + SETTLING <= now);
    if record.hash != target.hash && !turn.seen.config.sources.is_empty() && record.uid == target.uid {
        record.changed_at = Some(now);
    }
    record.config.clone_from(&turn.seen.config.sources);
}

pub fn of_config(turn: &Turn) -> Option<Hold> {
    turn.seen.config.problem.clone().map(Hold::ConfigMissing)
}

pub fn of_new_version(turn: &mut Turn, target: &Target) -> Option<Hold> {
    let seen = turn.seen;
    if turn.status().target.changed_at.is_some_and(|at| !turn.reached(at + SETTLING)) {
        return Some(Hold::Settling);
    }
    let answer = seen.dry_run.as_ref().filter(|(version, _)| *version == target.hash).map(|(_, answer)| answer);
    if answer == Some(&Ok(())) || seen.plan.as_ref().is_ok_and(|plan| plan.skip_dry_run) {
        return None;
    }
    turn.step.wants_dry_run = true;
    let Some(Err(refusal)) = answer else { return Some(Hold::Trying) };
    let message = format!(
        "the new version of {} is not started, since a dry run was refused: {refusal}. Mend that, or set spec.skipDryRun",
        seen.target_name
    );
    Some(Hold::Refused(Problem::new(Reason::DryRunRefused, message)))
}

impl Hold {
    pub fn say(self, turn: &mut Turn) {
        let is_rolling_back = turn.status().activity == Activity::RollingBack;
        let state = if is_rolling_back { State::RollingBack } else { State::Progressing };
        match self {
            _ if turn.seen.deleting => {}
            Self::Settling => {
                turn.say(state, Reason::Preparing, format!("waiting {SETTLING} for the rest of the change"))
            }
            Self::Trying => turn.say(state, Reason::Preparing, "trying the new version in a dry run"),
            // The rollback is the greater news.
            Self::ConfigMissing(message) | Self::Refused(Problem { message, .. }) if is_rolling_back => {
                turn.headline.iter_mut().for_each(|headline| headline.message += &format!(". Also, {message}"));
            }
            Self::ConfigMissing(message) => turn.say(State::Holding, Reason::ConfigMissing, message),
            Self::Refused(problem) => super::say_invalid(turn, problem),
        }
    }
}
