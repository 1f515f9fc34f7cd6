//! A Canary's status: what a user reads, and all that a controller needs to carry on.

use std::sync::Arc;

use compact_str::CompactString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Lockstep, MetricStatus, Phase, Plan, Reason, Restarts, Route, State, schema};
use haldane_base::Time;

/// Where the release stands, and why. The controller decides from this alone.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CanaryStatus {
    /// Adopting, Healthy, Progressing, Holding, Paused, AwaitingApproval, RollingBack, RolledBack, HandingBack or Invalid. The set may grow.
    #[schemars(schema_with = "schema::open_set")]
    pub state: Option<State>,
    /// Why, in one word. The set may grow.
    #[schemars(schema_with = "schema::open_set")]
    pub reason: Option<Reason>,
    /// Why, in a sentence with the numbers.
    pub message: String,
    /// The Canary's generation that this status describes, or -1 before the first.
    pub observed_generation: i64,
    /// The Deployment's generation that this status describes.
    pub observed_target_generation: i64,
    /// The running release's phase, counted from 1.
    pub phase: Option<u32>,
    /// The pod budget in force.
    pub budget: u32,
    /// The pods of all revisions, for the scale subresource.
    pub replicas: u32,
    /// A label selector for those pods, for the scale subresource.
    pub selector: Option<String>,
    /// The version that was last promoted or adopted.
    pub stable: Option<Side>,
    /// The version on trial.
    pub canary: Option<Side>,
    /// Each metric's last reading and counters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<MetricStatus>,
    /// Each check of the running or last release.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<super::CheckStatus>,
    /// Jobs, Services or a preview pod may exist for checks, and are being watched.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_check_objects: bool,
    /// Ready, Reconciling, Stalled and MetricsFound, and TrafficBalanced, StableSelected and ConfigIntact while they are false.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The columns of `kubectl get`.
    pub summary: Summary,
    /// While true, the admission policy keeps the target from releasing a version by itself.
    pub guarded: bool,
    /// Which of the Deployment's ReplicaSets run the revisions, while it is released in place.
    pub in_place: Option<Box<super::InPlaceStatus>>,
    /// What a StatefulSet or Knative calls the revisions that are in use: stable's, the canary's, and then older ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revision_names: Vec<super::RevisionName>,
    /// The ControllerRevision that a StatefulSet's pods come back on. The admission policy lets Kubernetes make no other current.
    pub current_revision: Option<String>,
    /// How many pods the Deployment may start during hand-back.
    pub handed_back: u32,
    /// What the controller is doing. Unlike `state`, it goes on while the Canary is Invalid.
    #[schemars(schema_with = "schema::open_set")]
    pub activity: Activity,
    /// What is remembered of the user's Deployment.
    pub target: TargetRecord,
    /// How the Deployment's HorizontalPodAutoscaler is shared out, while it sets the budget.
    pub autoscaling: Option<Box<Autoscaling>>,
    /// What has been asked of the router, from a release's start until all is put back.
    pub route: Option<Box<Route>>,
    /// The highest revision number given out.
    pub last_revision: u32,
    /// How many commands of that revision's AnalysisRun have been handled.
    pub commands_seen: u32,
    /// The template hash of the version before stable. Going back to it needs no passes. While stable is lost, it is stable's.
    pub previous_hash: Option<String>,
    /// The template hash that was rolled back, while the Deployment has it and it is not retried.
    pub rejected_hash: Option<String>,
    /// The last 20 versions that were rolled back and not retried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rejections: Vec<Rejection>,
    /// The running release.
    pub release: Option<Box<Release>>,
    /// The running or last rollback.
    pub rollback: Option<Box<Rollback>>,
    /// When the running or last release did what, and its trace.
    pub timeline: Option<Box<Timeline>>,
    /// The pods that are being waited for.
    pub batch: Option<Batch>,
    /// The running release's last valid plan, which goes on guarding after a bad edit.
    pub plan: Option<Arc<Plan>>,
    /// What a Fleet's hub reads, with `lockstep`.
    pub lockstep: Option<Box<Lockstep>>,
    /// The Freeze or the shut windows that a release waits for. With `lockstep`, a Freeze is shown at rest too.
    pub blackout: Option<Box<super::Blackout>>,
    /// The digest of the queries that MetricsFound describes.
    pub probed: Option<String>,
}

/// What the controller is doing with a Canary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Activity {
    #[default]
    Unadopted,
    Adopting,
    Resting,
    Releasing,
    Promoting,
    RollingBack,
    HandingBack,
}

/// Stable or the canary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Side {
    /// The revision's number.
    pub revision: u32,
    /// The hash of its pod template, and after a `+` the digest of its config.
    pub hash: String,
    /// The same with no regard to Secrets, where it uses any.
    #[serde(rename = "withoutSecrets", skip_serializing_if = "Option::is_none")]
    pub without_secrets: Option<String>,
    /// It was adopted, and has passed no gate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// `haldane rollback` brought it back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
    /// The hash of the template that its Deployment may run, which differs after an edit by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
    /// Its Deployment was edited during a release, and is being put back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restoring: bool,
    /// The time of a `kubectl rollout restart` that waits until the pods are at rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<String>,
    /// The Services that have selected its pods since it became stable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    /// The pods that it is asked to run.
    pub replicas: u32,
    /// Its ready pods.
    pub ready: u32,
    /// Its percentage of the requests: the router's weight, or else its share of the ready pods.
    pub traffic: u32,
}

/// The columns of `kubectl get`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    /// The phase, their number, and its percent.
    pub phase: CompactString,
    /// Stable's revision, ready pods and wanted pods.
    pub stable: CompactString,
    /// The canary's revision, ready pods and wanted pods.
    pub canary: CompactString,
}

/// What is remembered of the user's Deployment.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TargetRecord {
    /// The Deployment's UID.
    pub uid: String,
    /// The hash of its pod template, and after a `+` the digest of its config.
    pub hash: String,
    /// The ConfigMaps and Secrets that are versioned with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<ConfigRecord>,
    /// When it or they last changed, if that was a moment ago.
    pub changed_at: Option<Time>,
    /// The digest of the selector that it had with stable's version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub selector: String,
    /// Since when it has been missing.
    pub gone_at: Option<Time>,
    /// The last non-zero `replicas` that someone else wrote to it.
    pub replicas: u32,
    /// Whether haldane paused it for adoption, and so must resume it.
    pub paused: bool,
    /// How many times in a row its `replicas` was set back to that number.
    pub overwrites: u32,
    /// When that last happened.
    pub overwritten_at: Option<Time>,
    /// A `haldane promote --full` for its version, until that starts.
    pub hotfix: Option<Box<super::Hotfix>>,
}

/// The two kinds of config that are versioned with a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ConfigKind {
    ConfigMap,
    Secret,
}

/// One ConfigMap or Secret that is versioned with the template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
pub struct ConfigRecord {
    /// ConfigMap or Secret.
    pub kind: ConfigKind,
    /// Its name.
    pub name: String,
    /// The version that this status describes. It is empty while the object is missing.
    pub resource_version: String,
}

/// How the user's autoscaler is shared out among the revisions.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Autoscaling {
    /// The HorizontalPodAutoscaler's name.
    pub name: String,
    /// Its `minReplicas`.
    pub min: u32,
    /// Its `maxReplicas`.
    pub max: u32,
    /// The split at which each side is free within its share of that range. It is absent while pods move.
    pub split: Option<String>,
    /// Each revision's replicas when they were last seen, which tells what its autoscaler has added.
    pub revisions: Vec<Scaled>,
}

/// One revision's replicas when they were last seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(description = "")]
pub struct Scaled {
    /// The revision's number.
    pub revision: u32,
    /// Its replicas.
    pub replicas: u32,
}

/// What has happened in the running release.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Release {
    /// The version is the one promoted before stable, so it needs no passes.
    pub trusted: bool,
    /// Someone ran `haldane pause`.
    pub paused: bool,
    /// Someone ran `haldane promote --full`.
    pub skip_all: bool,
    /// No Freeze holds it: that command had the verb `override`, or was a `haldane rollback`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overrides_freezes: bool,
    /// BeforeRelease or BeforeTraffic, while the canary may have no pod until those checks have passed.
    #[schemars(schema_with = "schema::open_set")]
    pub awaits: Option<super::When>,
    /// A canary pod has been ready, so readings are taken.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_served: bool,
    /// The most ready pods that the canary has had, where a metric has a warm-up.
    pub most_ready: u32,
    /// When new pods last turned ready, where a metric has a warm-up.
    pub warm_from: Option<Time>,
    /// The containers that have exited.
    pub restarts: Option<Box<Restarts>>,
    /// What has happened in the present phase.
    pub phase: PhaseProgress,
}

/// What has happened in the present phase.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PhaseProgress {
    /// When the phase got its pods. Passes count from then.
    pub split_at: Option<Time>,
    /// The metrics have passed, and an approval was asked for.
    pub asked: bool,
    /// Someone ran `haldane approve`.
    pub approved: bool,
    /// The version that a Fleet's hub has permitted to leave this phase.
    pub permit: Option<String>,
    /// Someone ran `haldane promote`.
    pub skipped: bool,
    /// The last gate has yet to open, so stable keeps a few pods.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_stable: bool,
    /// The hold limit was reached, and the release waits for a person.
    pub at_limit: bool,
    /// Since when no pod may move: a Service excludes the canary, the pods cannot be listed, or a metric cannot tell the sides apart.
    pub blocked_since: Option<Time>,
    /// When canary pods that had been ready first dropped out.
    pub unsteady_since: Option<Time>,
    /// Since when they have all been ready again.
    pub steady_since: Option<Time>,
    /// The checks that run in each phase have been set back for this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_own_checks: bool,
}

/// Which revision is rolled back, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    /// The revision that is rolled back.
    pub revision: u32,
    /// Why, in one word.
    #[schemars(schema_with = "schema::open_set")]
    pub reason: Reason,
    /// Why, with the numbers.
    pub message: String,
    /// Someone ran `haldane abort --now`, so the canary's pods go at once.
    #[serde(default)]
    pub now: bool,
    /// The size that stable is scaled down to, so that its stuck pods are replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacing: Option<u32>,
    /// That has been done, and is not done again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    /// If some of stable's pods were refused, as by a quota, when they were last asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_at: Option<Time>,
}

/// A version that was rolled back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Rejection {
    /// The hash of its pod template, and after a `+` the digest of its config.
    pub hash: String,
    /// The revision that was rolled back.
    pub revision: u32,
    /// Why, in one word.
    #[schemars(schema_with = "schema::open_set")]
    pub reason: Reason,
    /// The same hash with no regard to Secrets, where it uses any.
    #[serde(default, rename = "withoutSecrets", skip_serializing_if = "Option::is_none")]
    pub without_secrets: Option<String>,
}

impl Rollback {
    /// One that has just been decided on.
    pub fn new(revision: u32, reason: Reason, message: String) -> Self {
        Self { revision, reason, message, now: false, replacing: None, replaced: false, asked_at: None }
    }
}

/// When a release did what, and its trace.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeline {
    /// The revision that is released.
    pub revision: u32,
    /// The id of its OpenTelemetry trace, which its logs carry too.
    pub trace_id: String,
    /// When it started.
    pub started_at: Time,
    /// The last phase that it entered.
    pub phase: u32,
    /// When that was.
    pub phase_at: Time,
    /// When it began to roll back.
    pub rollback_at: Option<Time>,
    /// When it was promoted, replaced or rolled back in full.
    pub ended_at: Option<Time>,
}

/// The pods that are being waited for.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Batch {
    /// When it began. The Deployment's `progressDeadlineSeconds` counts from then.
    pub since: Time,
    /// The revision that grows, or 0 for the user's Deployment.
    pub revision: Option<u32>,
    /// Its pods before the batch.
    pub from: u32,
    /// Its pods after the batch.
    pub to: u32,
}

/// One of Kubernetes' usual conditions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(description = "")]
pub struct Condition {
    /// Ready, Reconciling, Stalled, MetricsFound, TrafficBalanced, StableSelected or ConfigIntact.
    #[serde(rename = "type")]
    pub kind: CompactString,
    /// True, False or Unknown.
    pub status: CompactString,
    /// Why, in one word.
    pub reason: CompactString,
    /// Why, in a sentence.
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Time,
}

impl Release {
    /// Forgets what happened in the phase before.
    pub fn enter(&mut self, phase: Phase) {
        self.phase = PhaseProgress { keeps_stable: phase.keeps_stable && !self.skip_all, ..PhaseProgress::default() };
    }
}

impl CanaryStatus {
    /// The condition of this type, if the status has it.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The warning that a metric finds no data, or doubtful data, if there is one.
    pub fn missing_metrics(&self) -> Option<&str> {
        self.condition("MetricsFound")
            .filter(|condition| condition.status == "False" || condition.reason == Reason::MetricsDoubtful.to_string())
            .map(|condition| condition.message.as_str())
    }

    /// What a person should be warned of, beside the message.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        let uneven = self.condition("TrafficBalanced").map(|condition| condition.message.as_str());
        self.missing_metrics().into_iter().chain(uneven)
    }

    /// What each judge has found, how a retrial stands, and which advisory metrics would have rolled back, as sentences.
    pub fn findings(&self) -> impl Iterator<Item = String> {
        let judged = self.metrics.iter().filter_map(|metric| Some((&metric.name, &metric.judge.as_ref()?.message)));
        let judged = judged.filter(|(_, found)| !found.is_empty()).map(|(name, found)| format!("For {name}, {found}"));
        let advice = self.metrics.iter().filter_map(|metric| metric.would_roll_back.as_ref());
        let retrials = || self.metrics.iter().filter_map(|metric| Some((&metric.name, metric.retrial.as_deref()?)));
        let aside = retrials().find_map(|(_, retrial)| retrial.pod_aside.as_ref());
        let aside = aside.map(|pod| format!("The retrial has set aside {pod}, which {}", pod.message));
        let left = retrials().filter_map(|(name, it)| Some(format!("For {name}, {}", it.allowance_in_words()?)));
        judged
            .chain(aside)
            .chain(left)
            .chain(advice.map(|why| format!("An advisory metric would have rolled back: {why}")))
    }

    /// That of the running release.
    pub fn trace_id(&self) -> Option<&str> {
        self.timeline.as_ref().filter(|timeline| timeline.ended_at.is_none()).map(|timeline| timeline.trace_id.as_str())
    }

    /// Whether nothing more will happen without a person.
    pub fn is_stalled(&self) -> bool {
        self.condition("Stalled").is_some_and(|condition| condition.status == "True")
    }

    /// Whether the two differ only in what no decision reads, so that storing it can wait.
    pub fn decides_like(&self, other: &Self) -> bool {
        self.without_display() == other.without_display()
    }

    fn without_display(&self) -> Self {
        let mut status = Self { message: String::new(), replicas: 0, summary: Summary::default(), ..self.clone() };
        for side in status.stable.iter_mut().chain(&mut status.canary) {
            (side.replicas, side.ready, side.traffic) = (0, 0, 0);
        }
        for condition in status.conditions.iter_mut().filter(|condition| condition.kind != "MetricsFound") {
            condition.message.clear();
        }
        status
    }
}
