//! What is stored of whether a metric's counts cover all of the canary.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use haldane_base::Span;

/// Whether the canary's counts cover its pods and its requests. It is checked from the last pass but one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    /// The last reading was checked.
    pub checked: bool,
    /// Ready canary pods have no series.
    pub silent_pods: Option<Gap>,
    /// The canary counts too few requests beside stable.
    pub low_share: Option<Gap>,
    /// The share of stable's ready pods that had no series or no requests, when it last had pods.
    pub stable_silent: Option<f64>,
    /// Stable's own pods are as uneven as a low share is. It is absent where that cannot be told.
    pub stable_uneven: Option<bool>,
    /// The canary's requests in the phase's checked windows, in which an older window counts for less.
    pub canary_requests: f64,
    /// Stable's, likewise.
    pub stable_requests: f64,
    /// The canary's requests as a part of what it is due, where 1 is all.
    pub share_of_due: Option<f64>,
    /// The largest share that it has been due in the open window, whose requests may be from before the split changed.
    pub open_due_share: Option<f64>,
    /// Time in this phase with a gap, which `holdLimit` bounds.
    pub held: Span,
}

/// Something that the canary's counts leave out, which keeps the gate shut.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gap {
    /// What it is, with its likely causes.
    pub message: String,
    /// Why it may be usual for this service. The release then waits for a person at the hold limit.
    pub doubt: Option<String>,
}
