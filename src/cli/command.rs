//! `haldane abort`, `retry`, `approve`, `promote`, `pause`, `resume`, `rollback` and `note`

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client};
use serde_json::json;

use super::connection::{self, call};
use super::{Connection, Error, Exit, screen, view};
use crate::api::{AnalysisRun, Canary, CanaryStatus, Command, Outcome, Verb, names};
use crate::rollout;

/// How long a running controller may take to make a run, or to answer a command.
const ANSWER_TIME: Duration = Duration::from_secs(10);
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
    if note.as_ref().is_some_and(|note| note.chars().count() > MAX_NOTE_CHARS) {
        return Err(Error::input(format!("--note: it is too long: keep to {MAX_NOTE_CHARS} characters")));
    }
    let client = connection.client().await?;
    let canaries = Api::<Canary>::default_namespaced(client.clone());
    let status = call(canaries.get(&name)).await?.status.unwrap_or_default();
    let mut command = Command {
        phase: status.phase,
        note,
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

fn took_effect(command: &Command, before: &CanaryStatus, after: &CanaryStatus) -> bool {
    let is_promoted = after.stable.as_ref().is_some_and(|stable| stable.revision == before.last_revision);
    let release = after.release.as_ref().filter(|_| after.last_revision == before.last_revision);
    match command.verb {
        Verb::Note => true,
        Verb::Rollback => after.stable.as_ref().map(|stable| stable.revision) == command.to,
        Verb::Abort => !is_promoted && release.is_none(),
        Verb::Retry => after.last_revision != before.last_revision || after.rejected_hash.is_none(),
        Verb::Approve | Verb::Promote => is_promoted || release.is_some(),
        Verb::Pause => release.is_some_and(|release| release.paused),
        Verb::Resume => is_promoted || release.is_some_and(|release| !release.paused),
    }
}

async fn who_am_i(client: &Client) -> Result<String, Error> {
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
async fn append(client: &Client, run: &str, command: &Command) -> Result<usize, Error> {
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
