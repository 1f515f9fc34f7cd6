//! What adopting a workload would run into, from the objects around it. It changes nothing.

mod dry_run;
mod examination;
mod queries;
mod reader;
mod requests;
mod rollback;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster;
use crate::exit::{Exit, HasExit};
use crate::runner::Runner;
use haldane_api::{CanarySpec, Group, Mode, TargetKind, TargetRef, TemplateKind, TemplateRef};
use haldane_core::plan::arguments::UnknownArgument;
use haldane_core::plan::documents::{self, Documents};
use haldane_core::plan::{self, Problem, Reach};
use haldane_core::routing::Id;
use haldane_core::workload::config::Reference;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::rival::Rival;
use reader::Reader;

/// Why a workload could not be examined at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no {kind} {name} in the namespace {namespace}: check the name and -n, and the kind, which is written as in deploy/{name}, sts/{name} or ksvc/{name}"
    )]
    NoWorkload { kind: TargetKind, name: String, namespace: String },
    #[error(transparent)]
    Plan(#[from] Problem),
    #[error(transparent)]
    Argument(#[from] UnknownArgument),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Path(#[from] http::Error),
    #[error(transparent)]
    StoredCanary(#[from] serde_json::Error),
    #[error("{0}")]
    ShippedTemplate(String),
}

impl HasExit for Error {
    fn exit(&self) -> Exit {
        match self {
            Self::NoWorkload { .. } | Self::Plan(_) | Self::Argument(_) => Exit::WrongInput,
            Self::Cluster(error) => error.exit(),
            Self::Path(_) | Self::StoredCanary(_) | Self::ShippedTemplate(_) => Exit::CouldNotRun,
        }
    }
}

/// How grave a finding is, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
pub enum Level {
    /// haldane would not go on.
    Refused,
    Warning,
    Note,
}

impl Level {
    fn finding(self, topic: &'static str, message: impl Into<String>) -> Finding {
        Finding { level: self, topic, message: message.into() }
    }
}

/// One thing that `doctor` has to say, under a one-word topic.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    pub topic: &'static str,
    pub message: String,
}

/// The objects of the workload's namespace, as the API server gives them.
#[derive(Default)]
pub struct Surroundings {
    pub kind: TargetKind,
    pub workload: Value,
    pub has_guard: bool,
    pub canaries: Vec<Value>,
    pub replica_sets: Vec<Value>,
    pub services: Vec<Value>,
    pub autoscalers: Vec<Value>,
    pub disruption_budgets: Vec<Value>,
    pub quotas: Vec<Value>,
    pub claims: Vec<Value>,
    /// Some of the workload's own.
    pub pods: Vec<Value>,
    /// The objects that the routing names or would make, unless one could not be read.
    pub route: Option<BTreeMap<Id, Value>>,
    pub rivals: Vec<(&'static Rival, Value)>,
    /// Each ConfigMap and Secret that the pods use, with `None` for one that is missing.
    pub config: Vec<(Reference, Option<Value>)>,
}

impl Surroundings {
    /// The Canary that targets the workload already, if one does.
    fn canary(&self) -> Option<&Value> {
        let is_it = |target: TargetRef| target.name == name_of(&self.workload) && target.target_kind() == self.kind;
        self.canaries.iter().find(|canary| TargetRef::deserialize(&canary["spec"]["targetRef"]).is_ok_and(is_it))
    }

    /// The pod budget: the Canary's once it has adopted the workload, and else the workload's replicas.
    fn budget(&self) -> u32 {
        let adopted = self.canary().and_then(|canary| canary["status"]["budget"].as_u64()?.try_into().ok());
        adopted.filter(|&budget| budget > 0).unwrap_or(Deployment::read(&self.workload).pods.replicas)
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// A workload that has been read from the cluster, and is ready to be checked against a Canary.
pub struct Doctor {
    reader: Reader,
    around: Surroundings,
}

impl Doctor {
    /// Reads the workload and the objects around it.
    pub async fn read(client: kube::Client, kind: TargetKind, name: &str) -> Result<Self, Error> {
        let mut reader = Reader { client, unread: Vec::new() };
        Ok(Self { around: reader.surroundings(kind, name).await?, reader })
    }

    /// Runs every check, and gives the findings, gravest first. Without a `spec` it takes the workload's own Canary,
    /// or else the usual template. A template is looked for in `known`, then in the cluster, then among the shipped ones.
    pub async fn diagnose(
        self,
        spec: Option<CanarySpec>,
        mode: Option<Mode>,
        arguments: &[(String, String)],
        mut known: Documents,
        runner: &Runner,
    ) -> Result<Vec<Finding>, Error> {
        let Self { mut reader, mut around } = self;
        let usual = if around.kind.moves_pods() { "http" } else { "knative" };
        let spec = match (spec, around.canary()) {
            (Some(spec), _) => spec,
            (_, Some(canary)) => CanarySpec::deserialize(&canary["spec"])?,
            _ => documents::using([TemplateRef::to((Group::Haldane, TemplateKind::ClusterAnalysisTemplate), usual)]),
        };
        let mut spec = CanarySpec { mode: mode.or(spec.mode), ..spec };
        if spec.target_ref.target_kind() != around.kind {
            spec.target_ref = TargetRef::to(around.kind, name_of(&around.workload));
        }
        known.templates.extend(reader.templates(&spec).await);
        known.add_shipped_for(&spec).map_err(|error| Error::ShippedTemplate(error.to_string()))?;
        known.set_arguments(&mut spec, arguments)?;
        let plan = Arc::new(plan::build(&spec, &|wanted| known.template(wanted), &[], &Reach::offline())?);
        around.route = reader.route(&plan).await;
        let mut findings = examination::examine(&around, &plan);
        findings.extend(rollback::time(&around, &plan, plan::rollback_surge::read(&spec).map_err(Problem::from)?));
        findings.extend(queries::try_all(runner, &plan, &around, reader.client.default_namespace()).await);
        findings.extend(dry_run::try_split(&reader.client, &plan, &around).await);
        findings.extend(reader.unread);
        findings.sort_by_key(|finding| finding.level);
        Ok(findings)
    }
}
