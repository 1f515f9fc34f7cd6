//! One Canary in several clusters, released in lockstep.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, Decision, Phase, Reason, schema};
use haldane_base::{Span, Time};

/// The most clusters that a Fleet may have.
pub const MAX_MEMBERS: usize = 100;

/// Which Canary, in which clusters.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "Fleet", shortname = "hf", namespaced)]
#[kube(category = "haldane", status = "FleetStatus")]
#[kube(
    doc = "A Fleet keeps the Canaries of several clusters at the same phase, and advances them when all have passed."
)]
#[kube(validation = Rule::new("size(self.metadata.name) <= 63").message("use at most 63 characters"))]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Version", type_ = "string", json_path = ".status.version"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
pub struct FleetSpec {
    /// The Canary's name in every member. It needs `lockstep: true`.
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub canary: String,
    /// The clusters. The hub is one only if it is listed.
    #[schemars(length(min = 1, max = MAX_MEMBERS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub members: Vec<Member>,
    /// When a member fails, `Halt` (the default) for a person to answer, or `Rollback` every member at once.
    pub on_failure: Option<OnFailure>,
}

/// One cluster of a Fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Member {
    /// Its name in the status and in commands.
    #[schemars(length(min = 1, max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// A Secret in this namespace, labelled `haldane.dev/credentials: "true"`, with the key `kubeconfig`.
    #[schemars(length(min = 1, max = 253), regex(pattern = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub kubeconfig_secret: String,
}

/// What a Fleet does with its other members when one fails.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    Halt,
    #[serde(alias = "RollBack")]
    Rollback,
}

/// Where the fleet stands, and why. The hub decides from this and the members' own statuses.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetStatus {
    /// Healthy, Progressing, AwaitingApproval, Halted, Failed, RollingBack, RolledBack or Invalid. The set may grow.
    #[schemars(schema_with = "schema::open_set")]
    pub state: Option<FleetState>,
    /// Why, in one word. The set may grow.
    #[schemars(schema_with = "schema::open_set")]
    pub reason: Option<Reason>,
    /// Why, in a sentence that names the members.
    pub message: String,
    /// The Fleet's generation that this status describes.
    pub observed_generation: i64,
    /// The number of the latest release, or 0. Its commands are in the AnalysisRun `fleet.<name>-v<number>`.
    pub release: u32,
    /// Its version.
    pub version: String,
    /// The phase that every member may be in, counted from 1. Past the last, they are promoted.
    pub phase: u32,
    /// The phases that the members share.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<Phase>,
    /// Someone has approved this phase.
    pub approved: bool,
    /// Since when all have been seen to pass. Each is asked once more before the fleet advances.
    pub passed_at: Option<Time>,
    /// Promoted, Failed or Cancelled, once the release has ended.
    #[schemars(schema_with = "schema::open_set")]
    pub ending: Option<FleetEnding>,
    /// How many commands of the release's AnalysisRun have been handled.
    pub commands_seen: u32,
    /// Each member, as it was last seen.
    pub members: Vec<MemberStatus>,
    /// The last 50 decisions and commands.
    pub history: Vec<Decision>,
    /// Ready, Reconciling and Stalled.
    pub conditions: Vec<Condition>,
}

/// How a Fleet stands, as `kubectl get` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum FleetState {
    Healthy,
    Progressing,
    AwaitingApproval,
    Halted,
    Failed,
    RollingBack,
    RolledBack,
    Invalid,
    #[serde(other)]
    Unknown,
}

/// How a Fleet's release ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FleetEnding {
    Promoted,
    Failed,
    Cancelled,
}

/// What the hub last saw of one member.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct MemberStatus {
    /// Its name.
    pub name: String,
    /// Idle, Missing, Working, Passed, Promoted, RollingBack, Failed, Unreachable or Invalid. The set may grow.
    #[schemars(schema_with = "schema::open_set")]
    pub state: MemberState,
    /// Why, where that is not plain.
    pub message: String,
    /// The version that it has been given.
    pub version: String,
    /// Its own phase.
    pub phase: Option<u32>,
    /// The fleet goes on without it in this release.
    pub ignored: bool,
    /// The hash of the template that it has for the fleet's version. Another starts the release again.
    pub hash: Option<String>,
    /// It has been seen to release that template.
    pub joined: bool,
    /// Its failed revision that someone has asked to retry.
    pub retried: Option<u32>,
}

/// How one member stands in the Fleet's release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
pub enum MemberState {
    /// There has been no release yet.
    Idle,
    Missing,
    Working,
    Passed,
    Promoted,
    RollingBack,
    Failed,
    Invalid,
    #[default]
    #[serde(other)]
    Unreachable,
}

/// What a Canary in lockstep tells its hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Lockstep {
    /// The `releaseId`, or else the image tags, of the Deployment as it is now.
    pub version: String,
    /// The phases, which every member must share.
    pub phases: Vec<Phase>,
    /// The shortest time between readings, or 0 with no metric. A hub tells by them that this status is alive.
    pub pulse: Span,
}

impl FleetStatus {
    /// The phase that the members are in. None before the first release, and past the last phase.
    pub fn current_phase(&self) -> Option<&Phase> {
        self.phases.get((self.phase as usize).wrapping_sub(1))
    }

    /// Whether the release has failed or was cancelled.
    pub fn is_given_up(&self) -> bool {
        matches!(self.ending, Some(FleetEnding::Failed | FleetEnding::Cancelled))
    }

    /// Whether a release runs, so that the members are worth asking often.
    pub fn is_active(&self) -> bool {
        matches!(
            self.state,
            Some(FleetState::Progressing | FleetState::AwaitingApproval | FleetState::Halted | FleetState::RollingBack)
        )
    }
}
