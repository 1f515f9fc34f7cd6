//! When releases may run: a Canary's windows, the cluster's Freezes, and what the status says of them.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Reason, Scalar, Selector};
use haldane_base::Time;

/// The most windows that a Canary may list.
pub const MAX_WINDOWS: usize = 16;
/// The most characters of a Freeze's note, which every Canary that it holds repeats.
pub const MAX_FREEZE_NOTE: usize = 256;

/// Hours of the week in which a release may start and advance.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Window {
    /// The days on which it opens, such as `Mon-Thu` or `Mon,Wed,Fri`. The default is every day.
    pub days: Option<Scalar>,
    /// The time of day at which it opens, such as `"09:00"`.
    pub from: Scalar,
    /// The time of day at which it shuts, up to `"24:00"`. One before `from` is on the next day.
    pub to: Scalar,
    /// The zone of those days and times, such as `Europe/Berlin`. The default is `UTC`.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

/// Where and when no release may start or advance.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "haldane.dev", version = "v1", kind = "Freeze", plural = "freezes", category = "haldane")]
#[kube(doc = "A Freeze keeps releases from starting or advancing. Rollbacks go on.")]
#[kube(printcolumn(name = "From", type_ = "string", json_path = ".spec.from"))]
#[kube(printcolumn(name = "Until", type_ = "string", json_path = ".spec.until"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Note", type_ = "string", json_path = ".spec.note"))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.from) || !has(self.until) || self.from < self.until",
    "message": "until must be later than from",
    "fieldPath": ".until",
}]))]
pub struct FreezeSpec {
    /// The namespaces whose Canaries it holds. The default is all.
    pub namespace_selector: Option<Selector>,
    /// When it begins, such as `2026-12-24T00:00:00+01:00`. The default is at once.
    pub from: Option<Time>,
    /// When it ends. Without it, the Freeze lasts until it is deleted.
    pub until: Option<Time>,
    /// Why, for the people whose releases wait.
    #[schemars(length(max = MAX_FREEZE_NOTE))]
    pub note: Option<String>,
}

/// A time in which a Freeze or the windows keep a release from starting or advancing.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Blackout {
    /// The Freeze in force that lasts longest. Without one, no window is open.
    pub freeze: Option<String>,
    /// When no Freeze is in force and a window is open. It is absent if a Freeze has no end.
    pub until: Option<Time>,
    /// The Deployment has a new version, which waits to start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub holds_new_version: bool,
}

/// A `haldane promote --full` for a version whose release has yet to start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hotfix {
    /// The version that it is for.
    pub hash: String,
    /// It was given with the verb `override`.
    pub overrides_freezes: bool,
    /// Who gave it and why, for the release's record.
    pub message: String,
}

impl Blackout {
    /// The reason that a status gives for it.
    pub fn reason(&self) -> Reason {
        if self.freeze.is_some() { Reason::Frozen } else { Reason::OutsideWindow }
    }
}
