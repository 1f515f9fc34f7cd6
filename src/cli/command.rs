//! `haldane abort`, `retry`, `approve`, `promote`, `pause`, `resume`, `rollback` and `note`

use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::connection::{self, call};
use super::wait::Awaited;
use super::{Connection, Error, Exit, screen, view};
use crate::api::{AnalysisRun, Canary, CanaryStatus, Command, Outcome, Reason, Verb};
use crate::base::names;
use crate::rollout;

/// How long a running controller may take to make a run, or to answer a command.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const START_TIME: Duration = Duration::from_secs(30);
const MAX_NOTE_CHARS: usize = 1024;

#[derive(clap::Args)]
pub struct Order {
    /// The Canary
    #[arg(value_parser = connection::name)]
    name: String,
    /// Why, for the release's record
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl Order {
    pub fn noting(name: String, text: String) -> Self {
        Self { name, note: Some(text) }
    }
}

/// What only some verbs take.
#[derive(Default)]
pub struct Flags {
    pub now: bool,
    pub full: bool,
    pub to: Option<u32>,
}

pub async fn run(
    Order { name, note }: Order,
    verb: Verb,
    flags: Flags,
    connection: &Connection,
) -> Result<Exit, Error> {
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
        ..Command::new(verb, who_am_i(&client).await?)
    };
    let refused = |why: &str| Error::input(format!("cannot {verb} {name}: {why}"));
    rollout::refusal(&status, &command).map_or(Ok(()), |why| Err(refused(why)))?;
    if verb == Verb::Rollback {
        let runs = super::history::runs(&client, &name).await?;
        let was_stable =
            |run: &&AnalysisRun| run.status.as_ref().and_then(|log| log.outcome).is_some_and(Outcome::was_stable);
        let proven: Vec<u32> = runs.iter().filter(was_stable).map(|run| run.spec.revision).collect();
        command.to = Some(rollout::destination(&status, &proven, flags.to).map_err(|why| refused(&why))?);
    }
    let place = append(&client, &names::run(&name, status.last_revision), &command).await?;

    // So that a `haldane wait` that comes next sees the command's effect.
    let mut states = connection::follow(canaries, &name);
    let answer = async {
        while let Some(Some(canary)) = states.next().await {
            if canary
                .status
                .as_ref()
                .is_some_and(|now| now.last_revision != status.last_revision || now.commands_seen as usize >= place)
            {
                return Some(canary);
            }
        }
        None
    };
    let late = format!("the {verb} is recorded, but no controller has answered: it takes effect when one runs");
    let canary = tokio::time::timeout(ANSWER_TIME, answer).await.map_err(|_| Error(Exit::Undecided, late))?;
    canary.iter().for_each(|canary| screen::print(&view::line(canary)));
    match canary.and_then(|canary| canary.status) {
        Some(after) if took_effect(&command, &status, &after) => Ok(Exit::Passed),
        _ => Err(Error(
            Exit::Undecided,
            format!("the {verb} came too late, or no longer applies: `kubectl describe hc {name}` says why"),
        )),
    }
}

pub fn check_note(note: Option<&str>) -> Result<(), Error> {
    if note.is_some_and(|note| note.chars().count() > MAX_NOTE_CHARS) {
        return Err(Error::input(format!("the note is too long: keep to {MAX_NOTE_CHARS} characters")));
    }
    Ok(())
}

/// A command that follows a deploy is meant for that deploy's release, which takes a moment to start.
async fn once_started(client: &Client, canary: Canary, verb: Verb) -> Canary {
    let is_releasing = canary.status.as_ref().is_some_and(|status| status.release.is_some());
    let waits = matches!(verb, Verb::Promote | Verb::Retry | Verb::Rollback)
        || (matches!(verb, Verb::Abort | Verb::Pause) && !is_releasing);
    let Some(awaited) = OptionFuture::from(waits.then(|| Awaited::now(client, &canary))).await.and_then(Result::ok)
    else {
        return canary;
    };
    let has_started = |canary: &Canary| {
        awaited.is_described_by(canary)
            && canary.status.as_ref().is_some_and(|status| status.reason != Some(Reason::Preparing))
    };
    if has_started(&canary) {
        return canary;
    }
    let states = connection::follow(Api::default_namespaced(client.clone()), &canary.name_any());
    let mut started = states.filter_map(|state| std::future::ready(state.filter(has_started)));
    tokio::time::timeout(START_TIME, started.next()).await.ok().flatten().unwrap_or(canary)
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
        Verb::Approve | Verb::Promote | Verb::Permit => is_promoted || release.is_some(),
        Verb::Pause => release.is_some_and(|release| release.paused),
        Verb::Resume => is_promoted || release.is_some_and(|release| !release.paused),
    }
}

pub async fn who_am_i(client: &Client) -> Result<String, Error> {
    let review = call(
        Api::<SelfSubjectReview>::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()),
    )
    .await?;
    review
        .status
        .and_then(|status| status.user_info?.username)
        .ok_or_else(|| Error::could_not_run("the cluster does not say who you are"))
}

/// Gives the command's place in the list, counted from 1.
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
