//! The record of one revision's release, and people's commands to it.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Crash, Outcome, Reason, Verdict, schema};
use haldane_base::Time;

/// Which revision this is, and what people have asked of its release.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "AnalysisRun", shortname = "har", namespaced)]
#[kube(category = "haldane", status = "RunStatus")]
#[kube(doc = "The record of one revision's release. The controller makes it, and names it <canary>-v<revision>.")]
#[kube(printcolumn(name = "Outcome", type_ = "string", json_path = ".status.outcome"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(default)]
pub struct RunSpec {
    /// The Canary's name.
    pub canary: String,
    /// The revision's number.
    pub revision: u32,
    /// People's commands, oldest first. The list only grows, by one a write.
    #[schemars(length(max = 256))]
    pub commands: Vec<Command>,
}

/// One thing that a person or a Fleet asks of a release.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Command {
    /// What to do. The caller needs it as an RBAC verb on the Canary. `override` is a `promote --full` that also goes through a Freeze.
    pub verb: Verb,
    /// The phase that the caller saw. `approve` and `promote` are ignored in any other.
    #[schemars(range(max = 1000))]
    pub phase: Option<u32>,
    /// The caller's user name, which the admission policy checks.
    #[schemars(length(max = 512))]
    pub by: String,
    /// Why, in the caller's words.
    #[schemars(length(max = 1024))]
    pub note: Option<String>,
    /// With `abort`: remove the canary's pods at once, even below the floor.
    pub now: Option<bool>,
    /// With `promote`: skip every gate, and not only this phase's.
    pub full: Option<bool>,
    /// With `rollback`: the revision to go back to. The default is the one that was stable before.
    #[schemars(range(max = 1_000_000_000))]
    pub to: Option<u32>,
    /// With a fleet's `retry` and `ignore`: the member.
    #[schemars(length(max = 63))]
    pub member: Option<String>,
    /// With a hub's `permit`, `cancel` and `rejoin`, and to promote a version that waits to start: the version that it is for.
    #[schemars(length(max = 1024))]
    pub version: Option<String>,
}

/// What a command asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Abort,
    Retry,
    Approve,
    Promote,
    Pause,
    Resume,
    Rollback,
    Note,
    Ignore,
    Cancel,
    Permit,
    Rejoin,
    Override,
}

/// A bounded log that no decision reads.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RunStatus {
    /// Adopted, Promoted, RolledBack or Superseded. It is absent while the release runs.
    #[schemars(schema_with = "schema::open_set")]
    pub outcome: Option<Outcome>,
    /// Why it had that outcome, in one word.
    #[schemars(schema_with = "schema::open_set")]
    pub reason: Option<Reason>,
    /// When.
    pub ended_at: Option<Time>,
    /// The images of its containers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// What became of each of `spec.commands`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Response>,
    /// The last decision, with its numbers.
    pub message: String,
    /// The queries of each metric's last reading of the canary, as they were sent.
    pub queries: Vec<QueryRecord>,
    /// The last 200 readings.
    pub readings: Vec<ReadingRecord>,
    /// The last 100 decisions.
    pub decisions: Vec<Decision>,
    /// The last 3 exits of the canary's containers, each with the end of its log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<Crash>,
    /// The last 16 checks that failed, each with the end of its log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_checks: Vec<super::FailedCheck>,
}

/// The queries that were sent for one metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(description = "")]
pub struct QueryRecord {
    /// The metric's name.
    pub metric: String,
    /// Its queries, with shorthands expanded and variables filled in.
    pub sent: Vec<String>,
}

/// One reading of one metric, with its verdict.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct ReadingRecord {
    /// The metric's name.
    pub metric: String,
    /// The phase, counted from 1.
    pub phase: u32,
    /// The start of the window.
    pub from: Time,
    /// The end of the window.
    pub to: Time,
    /// Pass, Breach, Pending, Inconclusive, NoData or Error.
    #[schemars(schema_with = "schema::open_set")]
    pub verdict: Verdict,
    /// The canary's value.
    pub value: Option<f64>,
    /// Stable's value.
    pub stable: Option<f64>,
    /// The canary's requests.
    pub requests: Option<f64>,
    /// The reading in words.
    pub message: String,
}

/// One thing that the controller decided, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Decision {
    /// When it was made.
    pub at: Time,
    /// Why, in one word.
    #[schemars(schema_with = "schema::open_set")]
    pub reason: Reason,
    /// Why, with the numbers.
    pub message: String,
}

/// The controller's answer to one command.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Response {
    /// The command's place in `spec.commands`, counted from 0.
    pub command: u32,
    /// When the controller handled it.
    pub at: Time,
    /// Why it was ignored, if it was.
    pub ignored: Option<String>,
}

impl Command {
    /// A command from `by` that has no options.
    pub fn new(verb: Verb, by: String) -> Self {
        Self { verb, by, phase: None, note: None, now: None, full: None, to: None, member: None, version: None }
    }

    /// Whether it skips every gate, as `haldane promote --full` does.
    pub fn is_full_promotion(&self) -> bool {
        self.verb == Verb::Override || (self.verb == Verb::Promote && self.full == Some(true))
    }

    /// As it was typed, without its note.
    pub fn typed(&self) -> String {
        match (self.now, self.full, self.to) {
            _ if self.verb == Verb::Override => "promote --full".into(),
            (Some(true), ..) => format!("{} --now", self.verb),
            (_, Some(true), _) => format!("{} --full", self.verb),
            (.., Some(revision)) => format!("{} --to {revision}", self.verb),
            _ => self.verb.to_string(),
        }
    }
}

impl Outcome {
    /// Whether a revision with this outcome became the stable one.
    pub fn was_stable(self) -> bool {
        matches!(self, Self::Adopted | Self::Promoted)
    }
}
