//! What is stored of the containers that exit during a release.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use haldane_base::Time;

/// The restarts of both sides since a release began.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Restarts {
    /// The canary's, which `analysis.maxRestarts` bounds.
    pub canary: SideRestarts,
    /// Stable's, which can excuse the canary's.
    pub stable: SideRestarts,
    /// How many more the canary may have, because of stable's.
    pub excused: f64,
    /// How long stable's pods have run in the release, added up.
    pub stable_pod_seconds: f64,
    /// The time up to which that is counted.
    pub counted_until: Option<Time>,
    /// When the canary's pods had all been ready, and the exits so far of both sides' pods were noted.
    pub all_ready_at: Option<Time>,
    /// The canary's last exit that was counted.
    pub last: Option<Exit>,
    /// Since when the canary has had more than it is allowed.
    pub exceeded_at: Option<Time>,
}

/// One side's restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SideRestarts {
    /// How many times a container has exited after its pod was ready.
    pub count: u32,
    /// Each pod's exits when it was last seen, so that none counts twice.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub seen: BTreeMap<String, u32>,
}

/// One exit of a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Exit {
    /// The pod's name.
    pub pod: String,
    /// The container's name.
    pub container: String,
    /// When it exited.
    pub at: Time,
    /// Its exit code.
    pub exit_code: i32,
    /// The kubelet's word for it, such as Error or OOMKilled.
    pub reason: String,
}

/// A canary container's exit, with the end of its log.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Crash {
    #[serde(flatten)]
    pub exit: Exit,
    /// The last lines that it wrote, up to 50 and 4 KiB.
    pub log: Option<String>,
    /// Why there is no log.
    pub no_log: Option<String>,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { pod, container, exit_code, reason, .. } = self;
        write!(f, "the container {container} of {pod} exited with code {exit_code}")?;
        // These two only repeat the code.
        if ["", "Error", "Completed"].contains(&reason.as_str()) { Ok(()) } else { write!(f, " ({reason})") }
    }
}
