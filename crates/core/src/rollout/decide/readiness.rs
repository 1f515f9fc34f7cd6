//! Whether the target's version may start: its config is there and at rest, no blackout holds it, and the API server would take it.

use super::blackouts;
use crate::plan::Problem;
use crate::rollout::{Draft, Target};
use haldane_api::{Reason, State};
use haldane_base::Span;

/// A deploy writes its config and its Deployment one after the other, and they are one release.
const SETTLING: Span = Span::secs(5);

/// While there is one, nothing starts or advances, and a running release is still guarded.
pub enum Hold {
    ConfigMissing(String),
    Settling,
    Blackout(Reason, String),
    Trying,
    Refused(Problem),
}

/// Notes when the target's version last changed, and which config it has.
pub fn note_change(draft: &mut Draft, target: &Target) {
    let (now, record) = (draft.now, &mut draft.status.target);
    record.changed_at.take_if(|at| *at + SETTLING <= now);
    if record.hash != target.hash && !draft.seen.config.sources.is_empty() && record.uid == target.uid {
        record.changed_at = Some(now);
    }
    record.config.clone_from(&draft.seen.config.sources);
}

/// A hold if config that the target needs is missing or cannot be read.
pub fn of_config(draft: &Draft) -> Option<Hold> {
    draft.seen.config.problem.clone().map(Hold::ConfigMissing)
}

/// A hold until a new version has stopped changing, may start at this hour, and has passed its dry run.
pub fn of_new_version(draft: &mut Draft, target: &Target) -> Option<Hold> {
    let seen = draft.seen;
    if draft.status.target.changed_at.is_some_and(|at| !draft.reached(at + SETTLING)) {
        return Some(Hold::Settling);
    }
    if let Some((reason, message)) = blackouts::hold_new_version(draft, target) {
        return Some(Hold::Blackout(reason, message));
    }
    let answer = seen.dry_run.as_ref().filter(|tried| tried.version == target.hash).map(|tried| &tried.refusal);
    if answer == Some(&None) || seen.plan.as_ref().is_ok_and(|plan| plan.skip_dry_run) {
        return None;
    }
    draft.step.wants_dry_run = true;
    let Some(Some(refusal)) = answer else { return Some(Hold::Trying) };
    let message = format!(
        "the new version of {} is not started, since a dry run was refused: {refusal}. Mend that, or set spec.skipDryRun",
        seen.target_name
    );
    Some(Hold::Refused(Problem::new(Reason::DryRunRefused, message)))
}

impl Hold {
    /// Puts the hold into the headline.
    pub fn say(self, draft: &mut Draft) {
        let is_rolling_back = draft.status.is_rolling_back();
        let state = if is_rolling_back { State::RollingBack } else { State::Progressing };
        match self {
            _ if draft.seen.deleting => {}
            Self::Settling => {
                draft.say(state, Reason::Preparing, format!("waiting {SETTLING} for the rest of the change"))
            }
            Self::Blackout(reason, message) => blackouts::say_waiting(draft, reason, message),
            Self::Trying => draft.say(state, Reason::Preparing, "trying the new version in a dry run"),
            // The rollback is the greater news.
            Self::ConfigMissing(message) | Self::Refused(Problem { message, .. }) if is_rolling_back => {
                if let Some(headline) = &mut draft.headline {
                    headline.message += &format!(". Also, {message}");
                }
            }
            Self::ConfigMissing(message) => draft.say(State::Holding, Reason::ConfigMissing, message),
            Self::Refused(problem) => super::say_invalid(draft, problem),
        }
    }
}
