//! Checks: Jobs that a release runs, as they are written, planned, shown and recorded.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_with::skip_serializing_none;

use super::{Scalar, schema};
use haldane_base::{Span, Time};

/// The most checks that a Canary may have, with those of its templates.
pub const MAX_CHECKS: usize = 16;

/// A Job that passes if it completes, and fails if it fails or takes too long.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct CheckSpec {
    /// A name that no other check of the Canary has.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// BeforeRelease, BeforeTraffic, EachPhase, Throughout, AfterPromotion or AfterRollback.
    pub when: When,
    /// How long it may take. The default is `10m`, which for Throughout bounds only the start of its pod.
    #[serde(default)]
    #[schemars(schema_with = "schema::duration")]
    pub timeout: Option<Scalar>,
    /// Report its failure, and let it decide nothing.
    pub advisory: Option<bool>,
    /// A JobSpec. Its `backoffLimit` defaults to 0, and a container with no image gets the new version's.
    #[schemars(schema_with = "any_object")]
    pub job: Value,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The moment of a release at which a check runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum When {
    BeforeRelease,
    BeforeTraffic,
    #[default]
    EachPhase,
    Throughout,
    AfterPromotion,
    AfterRollback,
}

/// A check of a plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Check {
    pub name: String,
    pub when: When,
    /// As it was written.
    pub timeout: Option<Span>,
    pub advisory: bool,
    /// The numbers of the phases that it runs in, unless it runs in all.
    pub phases: Option<Vec<u32>>,
    pub job: Value,
    /// The values for its template's `{{ args.NAME }}`. They are filled in when the Job is made.
    pub args: BTreeMap<String, String>,
}

/// How far a check has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum CheckState {
    /// Its moment has not come.
    #[default]
    Waiting,
    /// Its Job is to be made.
    Pending,
    /// Its Job exists, and no pod of it has run.
    Starting,
    Running,
    Passed,
    Failed,
    /// The release no longer needed it.
    Stopped,
    Skipped,
}

/// One check of the running or last release.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct CheckStatus {
    /// The check's name.
    pub name: String,
    /// The moment at which it runs.
    #[schemars(schema_with = "schema::open_set")]
    pub when: When,
    /// The revision that it checks.
    pub revision: u32,
    /// Its failure decides nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub advisory: bool,
    /// Waiting, Pending, Starting, Running, Passed, Failed, Stopped or Skipped.
    #[schemars(schema_with = "schema::open_set")]
    pub state: CheckState,
    /// The name of its last Job.
    pub job: Option<String>,
    /// The phase in which that began.
    pub phase: Option<u32>,
    /// When that was.
    pub started_at: Option<Time>,
    /// How long it may take, where that was written.
    pub timeout: Option<Span>,
    /// When it last ended.
    pub ended_at: Option<Time>,
    /// With Throughout: when one of its Jobs last completed.
    pub completed_at: Option<Time>,
    /// With BeforeTraffic: the pod that it calls was gone or unready at some time while its Job existed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lost_preview: bool,
    /// What keeps it from running, or why it failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// A check that failed, with the end of its log.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct FailedCheck {
    /// The check's name.
    pub name: String,
    /// Its Job's name.
    pub job: String,
    /// Why it failed.
    pub message: String,
    /// The last lines that its container wrote, up to 50 and 4 KiB.
    pub log: Option<String>,
    /// Why there is no log.
    pub no_log: Option<String>,
}

impl When {
    /// Whether a failure rejects the version.
    pub fn gates(self) -> bool {
        self <= Self::Throughout
    }

    /// Whether it calls the canary's own pods.
    pub fn calls_the_canary(self) -> bool {
        matches!(self, Self::EachPhase | Self::Throughout | Self::AfterPromotion)
    }
}

impl Check {
    /// Whether its failure rejects the version.
    pub fn can_reject(&self) -> bool {
        self.when.gates() && !self.advisory
    }

    /// Whether it has a part in the phase with this number.
    pub fn is_in_phase(&self, number: u32) -> bool {
        self.phases.as_ref().is_none_or(|phases| phases.contains(&number))
    }
}

impl CheckStatus {
    /// Whether it tells of this check.
    pub fn is_of(&self, check: &Check) -> bool {
        (&self.name, self.when) == (&check.name, check.when)
    }
}

impl CheckState {
    /// Whether it has begun, and has yet to end.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Starting | Self::Running)
    }

    /// Whether it is active, or has yet to begin.
    pub fn is_unfinished(self) -> bool {
        self == Self::Waiting || self.is_active()
    }
}
