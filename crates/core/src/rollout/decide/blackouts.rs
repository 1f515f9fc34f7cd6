//! Keeps a release to its windows and the Freezes. Only what waits has a blackout in its status, so an idle Canary writes nothing when one begins.

use crate::hours::{self, Hours};
use crate::rollout::{Draft, Status, Target};
use haldane_api::{Blackout, Reason, State};

/// What a person has let a release go through.
#[derive(Clone, Copy, Default)]
struct Exemptions {
    windows: bool,
    freezes: bool,
}

impl Exemptions {
    fn of_release(status: &Status) -> Self {
        let release = status.progress();
        release
            .map(|release| Self { windows: release.skip_all, freezes: release.overrides_freezes })
            .unwrap_or_default()
    }

    fn of_new_version(status: &Status) -> Self {
        let hotfix = status.target.hotfix.as_deref();
        hotfix.map(|hotfix| Self { windows: true, freezes: hotfix.overrides_freezes }).unwrap_or_default()
    }
}

/// The blackout now, with its words. The step is woken when that may change.
fn find(draft: &mut Draft, exempt: Exemptions) -> Option<(Blackout, String)> {
    let seen = draft.seen;
    let plan = seen.plan.as_ref().ok().or(draft.status.plan()).filter(|_| !exempt.windows);
    // A plan is made only of windows that parse.
    let windows = plan.and_then(|plan| hours::parse_windows(&plan.windows).ok()).unwrap_or_default();
    let hours = Hours { windows, freezes: if exempt.freezes { &[] } else { &seen.freezes } };
    if let Some(time) = hours.next_change(draft.now) {
        draft.reached(time);
    }
    hours.blackout(draft.now)
}

/// Forgets the last step's blackout, which commands were judged by, and a hotfix whose version has gone.
pub fn begin(draft: &mut Draft, target: &Target) {
    draft.status.blackout = None;
    draft.status.target.hotfix.take_if(|hotfix| hotfix.hash != target.hash);
}

/// Notes the blackout that keeps the target's new version from starting, and gives its reason and message.
pub fn hold_new_version(draft: &mut Draft, target: &Target) -> Option<(Reason, String)> {
    let (blackout, words) = find(draft, Exemptions::of_new_version(&draft.status))?;
    let (seen, reason) = (draft.seen, blackout.reason());
    let earlier = seen.proven.iter().filter(|number| seen.archive.get(number) == Some(&target.hash)).max();
    let way_through = match earlier.filter(|_| !draft.status.is_releasing()) {
        Some(number) => {
            format!(". It was stable before, so `haldane rollback {} --to {number}` goes back to it now", seen.name)
        }
        None => way_through(draft, &blackout),
    };
    draft.status.blackout = Some(Blackout { holds_new_version: true, ..blackout }.into());
    Some((reason, format!("the new version of {} waits to start, since {words}{way_through}", seen.target_name)))
}

/// Notes the blackout that holds the running release, and gives its reason and message. One that a newer version waits for holds it too.
pub fn hold_release(draft: &mut Draft) -> Option<(Reason, String)> {
    const STAYS: &str = "the release stays where it is, and a failure still rolls it back";
    if let Some(blackout) = &draft.status.blackout {
        return Some((blackout.reason(), STAYS.into()));
    }
    let (blackout, words) = find(draft, Exemptions::of_release(&draft.status))?;
    let hold = (blackout.reason(), format!("{words}, so {STAYS}{}", way_through(draft, &blackout)));
    draft.status.blackout = Some(blackout.into());
    Some(hold)
}

/// Once no release runs, only a new version has a blackout, or a Fleet's member, whose Freeze holds the others.
pub fn end(draft: &mut Draft) {
    let status = &draft.status;
    if !status.is_releasing() && !status.holds_new_version() {
        let for_the_hub =
            draft.seen.lockstep.as_ref().and_then(|_| find(draft, Exemptions { windows: true, freezes: false }));
        draft.status.blackout = for_the_hub.map(|(blackout, _)| blackout.into());
    }
}

/// Puts a new version's wait into the headline, after any greater news.
pub fn say_waiting(draft: &mut Draft, reason: Reason, message: String) {
    let has_news = draft.status.canary().is_some()
        || draft.headline.as_ref().is_some_and(|said| said.stalled && said.state != State::RolledBack);
    match &mut draft.headline {
        Some(headline) if has_news => headline.message += &format!(". Also, {message}"),
        _ => draft.say(State::Paused, reason, message),
    }
}

fn way_through(draft: &Draft, blackout: &Blackout) -> String {
    let right = if blackout.freeze.is_some() { ", with the RBAC verb override" } else { "" };
    match draft.seen.lockstep {
        Some(_) => String::new(),
        None => format!(". For a hotfix, `haldane promote {} --full` goes through{right}", draft.seen.name),
    }
}
