//! The commands that the page offers, and what each will do.

use maud::{Markup, html};

use super::Ui;
use haldane_api::{Command, Verb};

/// One button.
pub struct Action {
    /// The end of its path.
    pub id: &'static str,
    pub label: &'static str,
    pub verb: Verb,
    /// It is `promote --full` or `abort --now`.
    pub is_forced: bool,
    /// It stops a release or skips evidence, so its form asks for a confirmation.
    pub is_destructive: bool,
    pub effect: &'static str,
}

const fn plain(id: &'static str, label: &'static str, verb: Verb, effect: &'static str) -> Action {
    Action { id, label, verb, is_forced: false, is_destructive: false, effect }
}

const fn destructive(id: &'static str, label: &'static str, verb: Verb, effect: &'static str) -> Action {
    Action { is_destructive: true, ..plain(id, label, verb, effect) }
}

const fn forced(id: &'static str, label: &'static str, verb: Verb, effect: &'static str) -> Action {
    Action { is_forced: true, ..destructive(id, label, verb, effect) }
}

/// The commands to a Canary.
pub const OF_A_CANARY: &[Action] = &[
    plain("approve", "Approve", Verb::Approve, "The release may leave this phase. Its metrics must still pass."),
    plain("pause", "Pause", Verb::Pause, "The release stays where it is. Its metrics can still roll it back."),
    plain("resume", "Resume", Verb::Resume, "The release goes on from where it was paused."),
    plain("retry", "Retry", Verb::Retry, "The version that was rolled back is released again, through every gate."),
    plain("note", "Add a note", Verb::Note, "The note goes in the record of the latest release."),
    destructive("abort", "Abort", Verb::Abort, "The release is rolled back in batches, and its version is rejected."),
    forced(
        "abort-now",
        "Abort now",
        Verb::Abort,
        "The canary's pods are removed at once. Until stable has its pods back, the service has less capacity.",
    ),
    destructive(
        "promote",
        "Skip this gate",
        Verb::Promote,
        "The release leaves this phase with no evidence that it is sound.",
    ),
    forced(
        "promote-full",
        "Skip every gate",
        Verb::Promote,
        "The new version replaces stable with no evidence that it is sound, outside the release windows too. If you have the right, it goes through a Freeze.",
    ),
    destructive(
        "rollback",
        "Restore an earlier version",
        Verb::Rollback,
        "A version that was stable before replaces today's, with no analysis, until the workload's template changes.",
    ),
];

/// The commands to a Fleet.
pub const OF_A_FLEET: &[Action] = &[
    plain("approve", "Approve", Verb::Approve, "Every member may leave this phase. Their metrics must still pass."),
    plain(
        "retry",
        "Retry",
        Verb::Retry,
        "A member that failed is released again, and climbs back to the fleet's phase through its gates.",
    ),
    destructive(
        "ignore",
        "Ignore a member",
        Verb::Ignore,
        "This release goes on without the member, and without its evidence.",
    ),
    destructive("cancel", "Cancel", Verb::Cancel, "Every member that is still releasing is rolled back."),
];

impl Action {
    /// The command, with no caller, note or option yet.
    pub fn command(&self) -> Command {
        let flag = |verb| (self.is_forced && self.verb == verb).then_some(true);
        Command { now: flag(Verb::Abort), full: flag(Verb::Promote), ..Command::new(self.verb, String::new()) }
    }

    /// The class of its button.
    pub fn look(&self) -> &'static str {
        match self.verb {
            _ if self.is_destructive => "danger",
            Verb::Approve | Verb::Resume => "primary",
            _ => "",
        }
    }
}

/// A link to each action's form. `path` is that of the Canary or the Fleet.
pub fn buttons<'a>(ui: &Ui, path: &str, actions: impl Iterator<Item = &'a Action>) -> Markup {
    html! {
        nav #commands aria-label="Commands" {
            @for action in actions {
                a.button.(action.look()) id=(action.id) href=(ui.link(&format!("{path}/commands/{}", action.id))) { (action.label) "…" }
            }
        }
    }
}

/// The query string of a page that a command's form leads back to.
#[derive(serde::Deserialize)]
pub struct Accepted {
    accepted: Option<String>,
}

impl Accepted {
    /// Says which command was accepted, if one just was.
    pub fn notice(&self, actions: &[Action]) -> Markup {
        let action = actions.iter().find(|action| self.accepted.as_deref() == Some(action.id));
        html! { @if let Some(action) = action { div #accepted { (super::layout::notice("good", &format!("Your {} was accepted.", action.command().typed()))) } } }
    }
}
