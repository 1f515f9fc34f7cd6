//! Gives a person's command to a Canary or a Fleet, and waits for the answer. The command line and the web page share it.

pub mod canary;
pub mod fleet;

use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;

use crate::cluster::{self, call};
use crate::exit::{Exit, HasExit};
use crate::raw;
use haldane_api::{AnalysisRun, Command, Verb};

/// How long a running controller may take to make a run, or to answer a command.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// The longest note that an AnalysisRun accepts.
pub const MAX_NOTE_CHARS: usize = 1024;

/// Why a command was not given, or did not take effect.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the note is empty: give its text")]
    EmptyNote,
    #[error("the note is too long: keep to {MAX_NOTE_CHARS} characters")]
    LongNote,
    /// The status of the Canary or the Fleet does not allow it.
    #[error("cannot {verb} {name}: {why}")]
    NotNow { verb: Verb, name: String, why: String },
    #[error("cannot promote {name} through the Freeze {freeze}: {cause}")]
    Frozen { name: String, freeze: String, cause: Box<Error> },
    #[error("the AnalysisRun {0} does not exist: is `haldane controller` running?")]
    NoRun(String),
    #[error("the cluster does not say who you are")]
    NoUser,
    #[error("the {verb} is recorded, but no {who} has answered: it takes effect when one runs")]
    Unanswered { verb: Verb, who: &'static str },
    #[error("the {verb} came too late, or no longer applies: `kubectl describe hc {name}` says why")]
    TooLate { verb: Verb, name: String },
    /// With the words of the controller or the hub.
    #[error("{0}")]
    Ignored(String),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Patch(#[from] serde_json::Error),
}

impl HasExit for Error {
    fn exit(&self) -> Exit {
        match self {
            Self::EmptyNote | Self::LongNote | Self::NotNow { .. } => Exit::WrongInput,
            Self::Unanswered { .. } | Self::TooLate { .. } | Self::Ignored(_) => Exit::Undecided,
            Self::NoRun(_) | Self::NoUser | Self::Patch(_) => Exit::CouldNotRun,
            Self::Frozen { cause, .. } => cause.exit(),
            Self::Cluster(error) => error.exit(),
        }
    }
}

/// Refuses a note that is too long, and a `note` that has none.
pub fn check_note(Command { verb, note, .. }: &Command) -> Result<(), Error> {
    match note.as_deref().unwrap_or_default() {
        note if *verb == Verb::Note && note.trim().is_empty() => Err(Error::EmptyNote),
        note if note.chars().count() > MAX_NOTE_CHARS => Err(Error::LongNote),
        _ => Ok(()),
    }
}

/// The caller's user name, as the API server knows it.
pub async fn user_name(client: &Client) -> Result<String, Error> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = call(reviews.create(&PostParams::default(), &SelfSubjectReview::default())).await?;
    review.status.and_then(|status| status.user_info?.username).ok_or(Error::NoUser)
}

/// Adds a command to an AnalysisRun, once that exists. Gives the command's place in the list, counted from 1.
async fn append(runs: &Api<AnalysisRun>, run: &str, command: &Command) -> Result<usize, Error> {
    if cluster::get_opt(runs, run).await?.is_none() {
        let made = cluster::first_state(cluster::follow(runs.clone(), run, |_| {}), ANSWER_TIME, |_| true).await;
        made.ok().flatten().ok_or_else(|| Error::NoRun(run.into()))?;
    }
    let edit = serde_json::from_value(json!([{"op": "add", "path": "/spec/commands/-", "value": command}]))?;
    let stored = call(raw::api_of(runs).patch(run, &PatchParams::default(), &Patch::<()>::Json(edit))).await?;
    Ok(stored.read::<AnalysisRun>().map_err(cluster::Error::from)?.spec.commands.len())
}
