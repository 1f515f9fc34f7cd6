//! All that a step may know about the world.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::analysis::Reading;
use crate::plan::Problem;
use haldane_api::{CanaryStatus, Command, ConfigRecord, Exit, Leg, Plan, Routing, Selector, Side};
use haldane_base::{Span, Time, version};

/// The workload that some pods belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// The user's own.
    Target,
    Revision(u32),
}

/// The status stores the target as the number 0, which no revision has.
impl From<u32> for Owner {
    fn from(stored: u32) -> Self {
        if stored == 0 { Self::Target } else { Self::Revision(stored) }
    }
}

impl Owner {
    /// The revision's number, unless it is the target.
    pub fn revision(self) -> Option<u32> {
        if let Self::Revision(number) = self { Some(number) } else { None }
    }

    /// Whether it is this revision.
    pub fn is(self, revision: impl Into<Option<u32>>) -> bool {
        revision.into().is_some_and(|number| self == Self::Revision(number))
    }

    /// The number that stands for it in the status.
    pub fn stored(self) -> u32 {
        self.revision().unwrap_or(0)
    }
}

pub use haldane_base::Labels;

/// One Canary and the objects around it, as a step finds them.
#[derive(Clone, Debug)]
pub struct Observed {
    pub name: String,
    pub namespace: String,
    pub target_name: String,
    pub generation: i64,
    pub deleting: bool,
    pub has_finalizer: bool,
    /// The mode that is asked for. `driver_state` has the one in force.
    pub mode: haldane_api::Mode,
    pub replicas: Option<u32>,
    /// In lockstep, the version that the target has.
    pub lockstep: Option<String>,
    pub status: CanaryStatus,
    pub plan: Result<Arc<Plan>, Problem>,
    /// Another Canary, an autoscaler or another tool has the target.
    pub rival: Option<Problem>,
    pub target: Option<Target>,
    /// Why it is not known whether the target exists.
    pub unread_target: Option<String>,
    pub driver_state: super::DriverState,
    /// The revisions that exist, by rising number.
    pub revisions: Vec<Revision>,
    /// The hashes of the stored templates, by revision.
    pub archive: BTreeMap<u32, String>,
    /// The stored templates that no Deployment owns, and stable's if the Canary does not.
    pub unowned_templates: Vec<u32>,
    /// The stored templates that are labelled as stable's.
    pub marked_stable: Vec<u32>,

    /// The numbers of the AnalysisRuns that exist.
    pub runs: Vec<u32>,
    /// The revisions whose run says that they were stable, and were not rolled back since.
    pub proven: Vec<u32>,
    pub history_limit: u32,

    /// The commands in the newest AnalysisRun, oldest first.
    pub commands: Vec<Command>,
    pub pods: PodList,
    pub check_objects: super::checks::Listing,
    /// Why the last write of a check's Job or Service failed, by that object's name.
    pub check_failures: BTreeMap<String, String>,
    pub services: Vec<Service>,
    /// The Freezes that select its namespace, whether or not they are in force.
    pub freezes: Vec<crate::hours::Freeze>,
    pub router: RouteState,
    pub config: Config,
    /// The user's autoscaler, if it scales the target or is parked.
    pub autoscaler: Option<Autoscaler>,

    /// The last dry run.
    pub dry_run: Option<DryRun>,
    /// Why a revision's pods are pending.
    pub hindrance: Option<(u32, String)>,
    pub readings: Vec<Reading>,
    pub preflight: Preflight,
    /// Why the last write failed, if it did.
    pub failure: Option<String>,
    /// When this controller started.
    pub running_since: Time,
    /// When it last began on this Canary from the stored status alone. That is later if the Canary's task has panicked.
    pub remembers_since: Time,
}

/// The pods of a Canary's revisions.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum PodList {
    /// Outside a release or a rollback, and until the first listing.
    #[default]
    Unlisted,
    Listed(Vec<Pod>),
    /// They cannot be listed, with the API server's words for why.
    Failed(String),
}

impl PodList {
    /// The pods, if they have been listed.
    pub fn listed(&self) -> Option<&[Pod]> {
        if let Self::Listed(pods) = self { Some(pods) } else { None }
    }
}

/// The API server's answer to a dry run of a version.
#[derive(Clone, Debug, PartialEq)]
pub struct DryRun {
    pub version: String,
    /// Why it would not take it, if it would not.
    pub refusal: Option<String>,
}

/// The route and its Services, against what the stored status asks of them.
#[derive(Clone, Debug, Default)]
pub struct RouteState {
    /// The routing that was read: the status's, or else the Canary's.
    pub routing: Option<Routing>,
    pub problem: Option<Problem>,
    /// Whether the two Services are as the status asks. It is None while they cannot be read.
    pub has_sides: Option<bool>,
    pub has_split: Option<bool>,
    /// Why the router has not accepted the route as it stands, where it says.
    pub refusal: Option<String>,
    /// The canary's weight, if the route leads to the two Services.
    pub weight: Option<u32>,
    /// The route keeps a client on the side that it first reached.
    pub is_sticky: bool,
    /// The ready pods of each Service, by revision. Stable's has an entry as soon as Kubernetes has looked for any.
    pub endpoints: BTreeMap<(Leg, u32), u32>,
}

impl RouteState {
    /// How many ready pods of this workload a side's Service has.
    pub fn endpoints(&self, leg: Leg, owner: Owner) -> u32 {
        owner.revision().and_then(|number| self.endpoints.get(&(leg, number))).copied().unwrap_or(0)
    }
}

/// The ConfigMaps and Secrets that the target uses.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The ConfigMaps and Secrets that are versioned, or missing.
    pub sources: Vec<ConfigRecord>,
    /// The digest of the ConfigMaps alone, where a Secret is versioned too.
    pub without_secrets: Option<String>,
    /// Why the config is unusable: a required object is missing, or one cannot be read.
    pub problem: Option<String>,
}

/// An autoscaler's `minReplicas` and `maxReplicas`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Range {
    pub min: u32,
    pub max: u32,
}

/// The user's HorizontalPodAutoscaler, or a revision's clone of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Autoscaler {
    pub name: String,
    pub range: Range,
    /// The digest of the user's metrics and behaviour. A clone has the one that it was made from.
    pub digest: String,
    pub is_parked: bool,
    /// Kubernetes has stopped it, because another autoscaler seems to have the same pods.
    pub is_ambiguous: bool,
}

/// One of the user's PodDisruptionBudgets.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub name: String,
    pub selector: Selector,
    pub digest: String,
}

/// What has been checked before adoption.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Preflight {
    #[default]
    NotRun,
    /// No other tool drives the target.
    NoRival,
    /// And the guard was seen to refuse a ReplicaSet.
    GuardWorks,
}

/// The pods of one Deployment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pods {
    pub replicas: u32,
    /// The pods that exist and are not terminating.
    pub existing: u32,
    pub ready: u32,
    pub available: u32,
    /// The counts describe the latest spec.
    pub current: bool,
    /// Why Kubernetes cannot make them, such as a quota.
    pub trouble: Option<String>,
}

/// One pod that is not being removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub revision: u32,
    /// Absent until it is scheduled.
    pub node: Option<String>,
    pub created_at: Time,
    /// When it last turned ready, if it is ready.
    pub ready_since: Option<Time>,
    /// When it last stopped being ready, or started, if it is not ready.
    pub unready_since: Option<Time>,
    /// It is ready, or has been.
    pub was_ready: bool,
    /// How many times its containers and sidecars have exited.
    pub exits: u32,
    /// How many times its init containers have failed.
    pub init_exits: u32,
    pub last_exit: Option<Exit>,
    /// The kubelet has gone on from that container, so its log is the previous one.
    pub last_exit_is_previous: bool,
}

/// A `maxSurge` or a `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Pods(u32),
    Percent(u32),
}

/// A Deployment's `spec.strategy`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Rolling { surge: Amount, unavailable: Amount },
    Recreate,
}

/// The user's Deployment.
#[derive(Clone, Debug)]
pub struct Target {
    pub uid: String,
    pub generation: i64,
    /// Its version, with the config as it is now.
    pub hash: String,
    pub labels: Labels,
    /// The digest of its selector.
    pub selector: String,
    /// What `kubectl rollout restart` last wrote.
    pub stamp: Option<String>,
    pub replicas: u32,
    /// Who wrote `replicas`, unless it was haldane.
    pub replicas_writer: Option<String>,
    pub paused: bool,
    pub strategy: Strategy,
    /// The Canary's, which stands in for the strategy's surge in a rollback.
    pub rollback_surge: Option<Amount>,
    pub deadline: Span,
    /// Counted from its ReplicaSets, since its own status is stale while the guard denies. In place, only from those that are no revision's.
    pub pods: Pods,
    /// The template hashes of its ReplicaSets that have pods.
    pub active: Vec<String>,
}

/// The workload that runs one version.
#[derive(Clone, Debug, Default)]
pub struct Revision {
    pub number: u32,
    /// The hash of its live template, which sees the same defaults as the target's.
    pub hash: String,
    pub labels: Labels,
    pub stamp: Option<String>,
    /// While it runs two ReplicaSets, the stamp of the older.
    pub restarting_from: Option<Option<String>>,
    /// The budget when it was last written, for rebuilding a lost status.
    pub budget: u32,
    /// While it is not proven, the number of the revision that is.
    pub tried_against: Option<u32>,
    pub owned: bool,
    /// Its template has changed since it was made, by a restart or by hand.
    pub retemplated: bool,
    pub metadata: Metadata,
    /// One of its copies of config is missing.
    pub lacks_config: bool,
    pub autoscaler: Option<Autoscaler>,
    /// The digest of its own disruption budget, if it has one.
    pub protection: Option<String>,
    pub pods: Pods,
}

/// How a revision's labels and annotations stand to the target's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Metadata {
    #[default]
    Current,
    Outdated,
    /// An older haldane made it. Any write could have a webhook restart its pods, so an upgrade makes none.
    NeverGiven,
}

/// One of the user's Services that has a selector.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub name: String,
    pub selector: Labels,
    /// It sends requests to pods that are not ready.
    pub publishes_unready: bool,
}

impl Observed {
    /// The revision with this number, if it exists.
    pub fn revision(&self, number: u32) -> Option<&Revision> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    /// The revision that this owner is, if it is one and exists.
    pub fn live(&self, owner: Owner) -> Option<&Revision> {
        self.revision(owner.revision()?)
    }

    /// Whether someone changed this side's own Deployment, so that it no longer runs the side's template.
    pub fn is_edited(&self, side: &Side) -> bool {
        let differs = |live: &Revision| version::template(&live.hash) != version::template(&side.hash);
        self.revision(side.revision).is_some_and(|live| live.retemplated && differs(live))
    }

    /// Whether the user's autoscaler points at the decoy.
    pub fn has_parked_autoscaler(&self) -> bool {
        self.autoscaler.as_ref().is_some_and(|autoscaler| autoscaler.is_parked)
    }

    /// The name of a revision or of the target.
    pub fn workload(&self, owner: impl Into<Owner>) -> String {
        owner.into().revision().map_or_else(|| self.target_name.clone(), |number| self.driver().name(self, number))
    }
}

impl Range {
    /// The nearest count inside the range.
    pub fn clamp(self, pods: u32) -> u32 {
        pods.max(self.min).min(self.max)
    }
}

impl Target {
    /// Whether one of its ReplicaSets has pods of this version's template.
    pub fn runs(&self, version: &str) -> bool {
        self.active.iter().any(|hash| hash == version::template(version))
    }
}

impl Pods {
    /// Those of several ReplicaSets together.
    pub fn sum<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let sum = |count: fn(&Self) -> u32| all.clone().map(count).fold(0, u32::saturating_add);
        Self {
            replicas: sum(|pods| pods.replicas),
            existing: sum(|pods| pods.existing),
            ready: sum(|pods| pods.ready),
            available: sum(|pods| pods.available),
            current: all.clone().all(|pods| pods.current),
            trouble: all.clone().find_map(|pods| pods.trouble.clone()),
        }
    }

    /// Every pod that was asked for is available.
    pub fn is_whole(&self) -> bool {
        self.current && self.available >= self.replicas
    }

    /// It has no pod, and none is asked for.
    pub fn is_empty(&self) -> bool {
        self.current && self.replicas == 0 && self.existing == 0
    }
}
