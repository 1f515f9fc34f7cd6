//! What a retrial keeps between readings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use haldane_base::Time;

/// What `analysis.retrial` has done for one metric, and what it may still do.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetrialStatus {
    /// The canary's bad requests in this phase, less those that the bound or stable's own share accounts for.
    pub debt: f64,
    /// What the open window would add to the debt, while a pod is aside and the others have no verdict yet.
    pub open_charge: f64,
    /// What the last verdict added to the debt, or took from it.
    pub last_charge: f64,
    /// That was nothing, or under three quarters of what the reading before it added. A spent allowance waits for such a fault to end.
    pub fading: bool,
    /// The most debt that a retrial allows. It is absent where the metric counts no bad requests.
    pub allowance: Option<f64>,
    /// The canary pod whose requests the metric leaves out.
    pub pod_aside: Option<PodAside>,
    /// How many times a pod has been set aside in this release.
    pub pods_set_aside: u32,
    /// The counters have been cleared in this phase, where the release would have rolled back.
    pub retried: bool,
    /// How many fresh starts this phase has had.
    pub fresh_starts: u32,
    /// The metric has passed with no suspicion since the last one, if only while it waited, so a burst of breaches now is a new one.
    pub recovered: bool,
    /// How many more readings that fresh start waits for, in which only `critical` and the allowance count.
    pub readings_to_wait: u32,
    /// The metric has yet to earn the extra passes that a fresh start asks for.
    pub owes_passes: bool,
    /// The last breach was past `critical`, which did not apply because stable was outside its bound too.
    pub critical_waived: bool,
    /// When the metric last had no breach and no suspicion. A query by pod goes back to then.
    pub calm_at: Time,
    /// The metric would roll back, and waits for each pod's counts.
    pub asks_by_pod: bool,
    /// Why the metric has no pod to set aside, once that is known.
    pub no_odd_pod: Option<String>,
    /// Why the metric gets no retrial, once it rolls back.
    pub refusal: Option<String>,
}

/// A canary pod that did far worse than the others. It keeps serving.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodAside {
    /// The pod's name.
    pub name: String,
    /// Its node, where the pods are known.
    pub node: Option<String>,
    /// It has been deleted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gone: bool,
    /// How it differed from the others when it was set aside.
    pub message: String,
}

impl std::fmt::Display for PodAside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the pod {}", self.name)?;
        self.node.iter().try_for_each(|node| write!(f, " on the node {node}"))?;
        f.write_str(if self.gone { " (now gone)" } else { "" })
    }
}

impl RetrialStatus {
    /// Whether the release goes on only because of the retrial.
    pub fn is_running(&self) -> bool {
        self.retried || self.pod_aside.is_some() || self.critical_waived
    }

    /// Whether bad requests may be going on that no counter sees, so that a spent allowance rolls back by itself.
    pub fn hides_a_fault(&self) -> bool {
        let is_starting_afresh = self.readings_to_wait > 0 || (self.fresh_starts > 0 && !self.recovered);
        is_starting_afresh || self.pod_aside.is_some() || self.critical_waived
    }

    /// How many more bad requests the allowance has room for.
    pub fn allowance_left(&self) -> Option<f64> {
        self.allowance.map(|allowance| (allowance - self.debt - self.open_charge).max(0.0))
    }

    /// What is left of the allowance, in words, while the retrial runs.
    pub fn allowance_in_words(&self) -> Option<String> {
        let (left, allowance) = self.allowance_left().zip(self.allowance).filter(|_| self.is_running())?;
        Some(format!("the retrial has {left:.0} of its {allowance:.0} bad requests left"))
    }
}
