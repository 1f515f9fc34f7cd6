//! The record of one revision's release, and people's commands to it.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{CanaryStatus, Crash, Outcome, Reason, Unit, Verdict, schema};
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
    /// The revision that was stable when it began.
    pub replaces: Option<u32>,
    /// Its phases, as `haldane status` shows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<String>,
    /// The last that it entered, counted from 1.
    pub phase: Option<u32>,
    /// A command had it skip every gate that was left.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_gates: bool,
    /// How it differs from the replaced revision, up to 50 changes. It is absent until both have been read.
    pub changes: Option<Vec<Change>>,
    /// The Deployment's annotation `kubernetes.io/change-cause`.
    pub change_cause: Option<String>,
    /// The digest of each ConfigMap that it uses and has no copy of, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config_maps: BTreeMap<String, String>,
    /// What became of each of `spec.commands`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Response>,
    /// The last decision, with its numbers.
    pub message: String,
    /// The queries of each metric's last reading of the canary, as they were sent.
    pub queries: Vec<QueryRecord>,
    /// The last 200 readings.
    pub readings: Vec<ReadingRecord>,
    /// A sample of the readings before those, without their words. It spans all that time, and keeps the worst.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_readings: Vec<ReadingRecord>,
    /// Up to 100 decisions: the release's start, each advance, and the latest of the others.
    pub decisions: Vec<Decision>,
    /// The last 3 exits of the canary's containers, each with the end of its log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<Crash>,
    /// The last 16 checks that failed, each with the end of its log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_checks: Vec<super::FailedCheck>,
}

/// One way in which a revision differs from the one that it replaces.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(description = "")]
pub struct Change {
    /// A field of the pod template, or a ConfigMap or a Secret.
    pub what: String,
    /// The field's value before. It is absent if the field is new.
    pub before: Option<String>,
    /// Its value after. It is absent if the field was removed.
    pub after: Option<String>,
    /// What is known of a change whose values are not kept.
    pub remark: Option<String>,
}

/// The queries that were sent for one metric.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(description = "")]
pub struct QueryRecord {
    /// The metric's name.
    pub metric: String,
    /// The series that its `counter` or `histogram` selects, with the variables filled in.
    pub selector: Option<String>,
    /// Its queries, with shorthands expanded and variables filled in.
    pub sent: Vec<String>,
}

/// One reading of one metric, with its verdict.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// The lowest value that would have passed.
    pub min: Option<f64>,
    /// The highest value that would have passed.
    pub max: Option<f64>,
    /// How the values are shown.
    pub unit: Option<Unit>,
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

impl RunStatus {
    /// The readings that are kept of the whole release, oldest first.
    pub fn all_readings(&self) -> impl Iterator<Item = &ReadingRecord> {
        self.earlier_readings.iter().chain(&self.readings)
    }
}

impl ReadingRecord {
    /// How far the value is outside its bounds, which is negative inside them. None without a value or a bound.
    pub fn past_bound(&self) -> Option<f64> {
        let value = self.value?;
        self.min.map(|min| min - value).into_iter().chain(self.max.map(|max| value - max)).reduce(f64::max)
    }
}

impl CanaryStatus {
    /// What the running release's AnalysisRun keeps of this status: its phases, and the revision that it would replace.
    pub fn release_record(&self) -> RunStatus {
        RunStatus {
            replaces: self.stable.as_ref().map(|stable| stable.revision),
            phases: self.plan.iter().flat_map(|plan| &plan.phases).map(ToString::to_string).collect(),
            phase: self.phase,
            skips_gates: self.release.as_ref().is_some_and(|release| release.skip_all),
            ..RunStatus::default()
        }
    }
}
