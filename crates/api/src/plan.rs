//! A Canary and its templates, validated and with every default and argument filled in.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Gate, OnHoldLimit, Routing, TargetKind};
use haldane_base::Span;

/// The `holdLimit` of a Canary that sets none, and the longest that a policy's metric allows.
pub const DEFAULT_HOLD_LIMIT: Span = Span::secs(30 * 60);

/// A Canary and its templates, validated and with every default and argument filled in.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    /// The phases, the last of which is 100%.
    pub phases: Vec<Phase>,
    /// The metrics of the Canary and of all its templates.
    pub gates: Vec<Gate>,
    /// A digest of the metrics' queries, which tells when they must be tried again.
    pub digest: String,
    /// How long a phase may go without evidence.
    pub hold_limit: Span,
    /// How many restarts a canary of up to 20 pods may have. It is absent where they are left to the template `restarts`.
    pub max_restarts: Option<u32>,
    /// The pod label that each revision's number is appended to.
    pub revision_label: Option<String>,
    /// What happens at the hold limit.
    pub on_hold_limit: OnHoldLimit,
    /// A release starts with no dry run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_dry_run: bool,
    /// It is for a release in place, in which stable keeps a pod until the promotion.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    /// The kind of workload that it is for, unless that is a Deployment.
    #[serde(skip_serializing_if = "TargetKind::is_deployment")]
    pub kind: TargetKind,
    /// The router that splits the requests.
    pub routing: Option<Box<Routing>>,
    /// The hours in which the release may advance.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<super::Window>,
    /// The gates of the phases that have their own templates, by number. A stored plan has its phase's as `gates`.
    #[serde(skip)]
    pub phase_gates: BTreeMap<u32, Vec<Gate>>,
    /// The checks of the Canary and of all its templates. A stored plan has none, since Jobs are large.
    #[serde(skip)]
    pub checks: Vec<super::Check>,
}

/// One phase of a plan.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Phase {
    /// The canary's share of the pods, or 0 where it has a count.
    pub percent: u32,
    /// The canary's pods, in place of a share.
    pub count: Option<u32>,
    /// They come on top of the budget, which stable keeps.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub extra: bool,
    /// The canary's share of the requests, where it was written.
    pub traffic: Option<u32>,
    /// The least time at that share.
    pub min_duration: Span,
    /// Whether a person must approve.
    pub approval: bool,
    /// It is the implied last phase, in which stable keeps a few pods until the gate opens.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_stable: bool,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plus = if self.extra { "+" } else { "" };
        match self.count {
            Some(count) => write!(f, "{plus}{}", haldane_base::counted(count, "pod")),
            None => write!(f, "{plus}{}%", self.percent),
        }?;
        self.traffic.map_or(Ok(()), |traffic| write!(f, " ({traffic}% traffic)"))
    }
}

impl Plan {
    /// This plan as it is stored: with only the gates of the phase with this number, and no checks.
    pub fn in_phase(self: &Arc<Self>, number: u32) -> Arc<Self> {
        if self.phase_gates.is_empty() && self.checks.is_empty() {
            return self.clone();
        }
        let mut plan = Self::clone(self);
        plan.checks = Vec::new();
        if let Some(gates) = std::mem::take(&mut plan.phase_gates).remove(&number) {
            plan.gates = gates;
        }
        Arc::new(plan)
    }

    /// This plan for a release in place. Kubernetes calls a rollout complete once every pod is new, so even a last
    /// phase that was written out keeps a little of stable.
    pub fn for_in_place(mut self) -> Self {
        if let Some(last) = self.phases.last_mut() {
            last.keeps_stable = true;
        }
        Self { in_place: true, ..self }
    }

    /// The gates of all phases, each once.
    pub fn every_gate(&self) -> Vec<&Gate> {
        let usual = self.gates.iter().filter(|_| self.phase_gates.len() < self.phases.len().max(1));
        let mut gates = Vec::new();
        for gate in usual.chain(self.phase_gates.values().flatten()) {
            if !gates.contains(&gate) {
                gates.push(gate);
            }
        }
        gates
    }

    /// Whether a weight sets the canary's share of the requests, and not its share of the pods.
    pub fn is_weighted(&self) -> bool {
        self.routing.is_some() || !self.kind.moves_pods()
    }

    /// The Service that a router splits, where there is one.
    pub fn routed_service(&self) -> Option<String> {
        self.routing.as_ref().map(|routing| routing.service.clone())
    }

    /// Whether a release could go on from this plan to the other with its route as it is.
    pub fn routes_like(&self, other: &Self) -> bool {
        match (&self.routing, &other.routing) {
            (Some(ours), Some(theirs)) => ours.has_objects_of(theirs),
            (ours, theirs) => ours == theirs,
        }
    }
}
