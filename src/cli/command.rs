//! `haldane abort`, `retry`, `approve`, `promote`, `pause`, `resume`, `rollback` and `note`

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{Connection, Error, Exit, screen, values, view};
use crate::cluster::{self, call};
use crate::wait::Awaited;
use haldane_api::{AnalysisRun, Canary, CanaryStatus, Command, Outcome, Reason, Side, Verb};
use haldane_base::names;
use haldane_core::rollout;

/// How long a running controller may take to make a run, or to answer a command.
pub const ANSWER_TIME: Duration = Duration::from_secs(10);
const START_TIME: Duration = Duration::from_secs(30);
const MAX_NOTE_CHARS: usize = 1024;

/// What every command to a Canary takes, or to a Fleet.
#[derive(clap::Args)]
pub struct CommandArgs<const TO_FLEET: bool = false> {
    #[arg(value_parser = values::name, help = if TO_FLEET { "The Fleet" } else { "The Canary" })]
    pub name: String,
    /// Why, for the release's record
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

/// The flags that only some verbs take.
#[derive(Default)]
pub struct Flags {
    pub now: bool,
    pub full: bool,
    pub to: Option<u32>,
}

/// Records a command for a Canary's release, and waits until the controller has acted on it.
pub async fn run(args: CommandArgs, verb: Verb, flags: Flags, connection: &Connection) -> Result<Exit, Error> {
    let CommandArgs { name, note } = args;
    if verb == Verb::Note && note.as_ref().is_none_or(|text| text.trim().is_empty()) {
        return Err(Error::input("the note is empty: give its text after the Canary's name"));
    }
    check_note(note.as_deref())?;
    let client = connection.client().await?;
    let canaries = Api::<Canary>::default_namespaced(client.clone());
    let status = once_started(&client, call(canaries.get(&name)).await?, verb).await.status.unwrap_or_default();
    let mut command = Command {
        phase: status.phase,
        note,
        to: flags.to,
        now: flags.now.then_some(true),
        full: flags.full.then_some(true),
        ..Command::new(verb, user_name(&client).await?)
    };
    if let Some(blackout) = status.blackout.as_ref().filter(|_| command.is_full_promotion()) {
        command.version = blackout.holds_new_version.then(|| status.target.hash.clone());
        command.verb = if blackout.freeze.is_some() { Verb::Override } else { verb };
    }
    if let Some(why) = rollout::refusal(&status, &command) {
        return Err(refused(verb, &name, why));
    }
    if verb == Verb::Rollback {
        let runs = super::history::runs(&client, &name).await?;
        let proven = proven(&runs, flags.to.is_none().then_some(&status));
        let destination = rollout::destination(&status, &proven, flags.to);
        command.to = Some(destination.map_err(|why| refused(verb, &name, why))?);
    }
    let place = append(&client, &names::run(&name, status.last_revision), &command).await;
    let freeze = status.blackout.as_ref().and_then(|blackout| blackout.freeze.as_ref());
    let place = match freeze.filter(|_| command.verb == Verb::Override) {
        Some(freeze) => place
            .map_err(|Error(exit, why)| {
                Error(exit, format!("cannot promote {name} through the Freeze {freeze}: {why}"))
            })
            .inspect(|_| screen::warn(&format!("this goes through the Freeze {freeze}, and is recorded")))?,
        None => place?,
    };

    // So that a `haldane wait` that comes next sees the command's effect.
    let states = cluster::follow(canaries, &name, screen::warn).take_while(|state| std::future::ready(state.is_some()));
    let has_answered =
        |now: &CanaryStatus| now.last_revision != status.last_revision || now.commands_seen as usize >= place;
    let answer = cluster::first_state(states, ANSWER_TIME, |canary| canary.status.as_ref().is_some_and(has_answered));
    if let Some(canary) = answer.await.map_err(|_| unanswered(verb, "controller"))? {
        screen::print(&view::line(&canary));
        if canary.status.is_some_and(|after| took_effect(&command, &status, &after)) {
            return Ok(Exit::Passed);
        }
    }
    Err(Error::undecided(format!(
        "the {verb} came too late, or no longer applies: `kubectl describe hc {name}` says why"
    )))
}

/// The error for a command that the status of the Canary or Fleet does not allow.
pub fn refused(verb: Verb, name: &str, why: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot {verb} {name}: {why}"))
}

/// The error for a command that is recorded, and that no controller or hub has acted on in time.
pub fn unanswered(verb: Verb, who: &str) -> Error {
    Error::undecided(format!("the {verb} is recorded, but no {who} has answered: it takes effect when one runs"))
}

/// Refuses a note that is longer than an AnalysisRun accepts.
pub fn check_note(note: Option<&str>) -> Result<(), Error> {
    if note.is_some_and(|note| note.chars().count() > MAX_NOTE_CHARS) {
        return Err(Error::input(format!("the note is too long: keep to {MAX_NOTE_CHARS} characters")));
    }
    Ok(())
}

/// The Canary once its release has started. A command that follows a deploy is meant for that deploy's release, which
/// takes a moment to start.
async fn once_started(client: &Client, canary: Canary, verb: Verb) -> Canary {
    let is_releasing = canary.status.as_ref().is_some_and(|status| status.release.is_some());
    let waits = matches!(verb, Verb::Promote | Verb::Retry | Verb::Rollback)
        || (matches!(verb, Verb::Abort | Verb::Pause) && !is_releasing);
    if !waits {
        return canary;
    }
    let Ok(awaited) = Awaited::now(client, &canary).await else { return canary };
    let has_started = |canary: &Canary| {
        awaited.is_described_by(canary)
            && canary.status.as_ref().is_some_and(|status| status.reason != Some(Reason::Preparing))
    };
    if has_started(&canary) {
        return canary;
    }
    let states = cluster::follow(Api::default_namespaced(client.clone()), &canary.name_any(), screen::warn);
    cluster::first_state(states, START_TIME, has_started).await.ok().flatten().unwrap_or(canary)
}

fn took_effect(command: &Command, before: &CanaryStatus, after: &CanaryStatus) -> bool {
    let is_promoted = after.stable.as_ref().is_some_and(|stable| stable.revision == before.last_revision);
    let release = after.release.as_ref().filter(|_| after.last_revision == before.last_revision);
    match command.verb {
        Verb::Note => true,
        Verb::Ignore => false,
        Verb::Rollback if before.release.is_some() => is_promoted || release.is_some_and(|release| release.skip_all),
        Verb::Rollback => after.stable.as_ref().map(|stable| stable.revision) == command.to,
        Verb::Abort | Verb::Cancel => !is_promoted && release.is_none(),
        Verb::Retry | Verb::Rejoin => after.last_revision != before.last_revision || after.rejected_hash.is_none(),
        Verb::Promote | Verb::Override if let Some(version) = &command.version => {
            let has_it = |side: &Option<Side>| side.as_ref().is_some_and(|side| side.hash == *version);
            let is_hurried = after.release.as_ref().is_some_and(|release| release.skip_all);
            after.target.hotfix.is_some() || has_it(&after.stable) || (has_it(&after.canary) && is_hurried)
        }
        Verb::Approve | Verb::Promote | Verb::Override | Verb::Permit => is_promoted || release.is_some(),
        Verb::Pause => release.is_some_and(|release| release.paused),
        Verb::Resume => is_promoted || release.is_some_and(|release| !release.paused),
    }
}

/// The caller's user name, as the API server knows it.
pub async fn user_name(client: &Client) -> Result<String, Error> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = call(reviews.create(&PostParams::default(), &SelfSubjectReview::default())).await?;
    let user = review.status.and_then(|status| status.user_info?.username);
    user.ok_or_else(|| Error::could_not_run("the cluster does not say who you are"))
}

/// Adds a command to an AnalysisRun, once that exists. Gives the command's place in the list, counted from 1.
pub async fn append(client: &Client, run: &str, command: &Command) -> Result<usize, Error> {
    let runs = Api::<AnalysisRun>::default_namespaced(client.clone());
    if call(runs.get_opt(run)).await?.is_none() {
        let made = await_condition(runs.clone(), run, |found: Option<&AnalysisRun>| found.is_some());
        let missing =
            || Error::could_not_run(format!("the AnalysisRun {run} does not exist: is `haldane controller` running?"));
        tokio::time::timeout(ANSWER_TIME, made).await.map_err(|_| missing())?.map_err(|_| missing())?;
    }
    let edit = serde_json::from_value(json!([{"op": "add", "path": "/spec/commands/-", "value": command}]))
        .map_err(Error::could_not_run)?;
    Ok(call(runs.patch(run, &PatchParams::default(), &Patch::<()>::Json(edit))).await?.spec.commands.len())
}

/// The revisions that were stable. With a `status`, not those that its stable only took over from in a change of mode,
/// since going back to one of them would change nothing.
fn proven(runs: &[AnalysisRun], status: Option<&CanaryStatus>) -> Vec<u32> {
    let logs = runs.iter().filter_map(|run| Some((run.spec.revision, run.status.as_ref()?)));
    let mut proven = BTreeMap::from_iter(logs.filter(|(_, log)| log.outcome.is_some_and(Outcome::was_stable)));
    let mut same = status.and_then(|status| status.stable.as_ref()).map(|stable| stable.revision);
    while let Some((number, log)) = same.and_then(|number| proven.remove_entry(&number)) {
        let took_over = log.decisions.iter().any(|decision| decision.reason == Reason::ModeChanged);
        same = proven.range(..number).next_back().map(|(before, _)| *before).filter(|_| took_over);
    }
    proven.into_keys().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollback_goes_past_the_revisions_that_only_changed_the_mode() {
        let run = |(revision, reason): (u32, &str)| {
            let log = json!({"outcome": "Adopted", "decisions": [{"at": "2026-01-01T00:00:00Z", "reason": reason, "message": ""}]});
            serde_json::from_value(
                json!({"metadata": {}, "spec": {"canary": "web", "revision": revision}, "status": log}),
            )
            .unwrap()
        };
        let runs = [(1, "Adopted"), (2, "Promoted"), (3, "ModeChanged"), (4, "ModeChanged"), (5, "Promoted")].map(run);
        for (stable, want) in [(5, 4), (4, 1), (3, 1), (2, 1)] {
            let status: CanaryStatus = serde_json::from_value(json!({"stable": {"revision": stable}})).unwrap();
            assert_eq!(rollout::destination(&status, &proven(&runs, Some(&status)), None), Ok(want), "from {stable}");
        }
    }
}
