//! What adopting a Deployment would run into, from the objects around it. It changes nothing.

mod examination;
mod queries;
mod reader;
mod requests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster;
use crate::exit::{Exit, HasExit};
use crate::runner::Runner;
use haldane_api::{CanarySpec, Group, Mode, TemplateKind, TemplateRef};
use haldane_core::plan::documents::{self, Documents};
use haldane_core::plan::{self, Problem, Reach};
use haldane_core::routing::Id;
use haldane_core::workload::config::Reference;
use haldane_core::workload::deployment::Deployment;
use haldane_core::workload::rival::Rival;
use reader::Reader;

/// Why a Deployment could not be examined at all.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no Deployment {name} in the namespace {namespace}: check the name and -n")]
    NoDeployment { name: String, namespace: String },
    #[error(transparent)]
    Plan(#[from] Problem),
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
            Self::NoDeployment { .. } | Self::Plan(_) => Exit::WrongInput,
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

/// The objects of the Deployment's namespace, as the API server gives them.
#[derive(Default)]
pub struct Surroundings {
    pub deployment: Value,
    pub has_guard: bool,
    pub canaries: Vec<Value>,
    pub replica_sets: Vec<Value>,
    pub services: Vec<Value>,
    pub autoscalers: Vec<Value>,
    pub disruption_budgets: Vec<Value>,
    pub quotas: Vec<Value>,
    pub claims: Vec<Value>,
    /// The objects that the routing names or would make, unless one could not be read.
    pub route: Option<BTreeMap<Id, Value>>,
    pub rivals: Vec<(&'static Rival, Value)>,
    /// Each ConfigMap and Secret that the pods use, with `None` for one that is missing.
    pub config: Vec<(Reference, Option<Value>)>,
}

impl Surroundings {
    /// The Canary that targets the Deployment already, if one does.
    fn canary(&self) -> Option<&Value> {
        self.canaries.iter().find(|canary| canary["spec"]["targetRef"]["name"] == name_of(&self.deployment))
    }

    /// The pod budget: the Canary's once it has adopted the Deployment, and else the Deployment's replicas.
    fn budget(&self) -> u32 {
        let adopted = self.canary().and_then(|canary| canary["status"]["budget"].as_u64()?.try_into().ok());
        adopted.filter(|&budget| budget > 0).unwrap_or(Deployment::read(&self.deployment).pods.replicas)
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// A Deployment that has been read from the cluster, and is ready to be checked against a Canary.
pub struct Doctor {
    reader: Reader,
    around: Surroundings,
}

impl Doctor {
    /// Reads the Deployment and the objects around it.
    pub async fn read(client: kube::Client, deployment: &str) -> Result<Self, Error> {
        let mut reader = Reader { client, unread: Vec::new() };
        Ok(Self { around: reader.surroundings(deployment).await?, reader })
    }

    /// Runs every check, and gives the findings, gravest first. Without a `spec` it takes the Deployment's own Canary,
    /// or else the `http` template. A template is looked for in `known`, then in the cluster, then among the shipped ones.
    pub async fn diagnose(
        self,
        spec: Option<CanarySpec>,
        mode: Option<Mode>,
        mut known: Documents,
        runner: &Runner,
    ) -> Result<Vec<Finding>, Error> {
        let (Self { mut reader, mut around }, mut shipped) = (self, Documents::default());
        shipped.read_shipped().map_err(|error| Error::ShippedTemplate(error.to_string()))?;
        let spec = match (spec, around.canary()) {
            (Some(spec), _) => spec,
            (_, Some(canary)) => CanarySpec::deserialize(&canary["spec"])?,
            _ => documents::using([TemplateRef::to((Group::Haldane, TemplateKind::ClusterAnalysisTemplate), "http")]),
        };
        let spec = CanarySpec { mode: mode.or(spec.mode), ..spec };
        known.templates.extend(reader.templates(&spec).await.into_iter().chain(shipped.templates));
        let plan = Arc::new(plan::build(&spec, &|wanted| known.template(wanted), &[], &Reach::offline())?);
        around.route = reader.route(&plan).await;
        let mut findings = examination::examine(&around, &plan);
        findings.extend(queries::try_all(runner, &plan, &around, reader.client.default_namespace()).await);
        findings.extend(reader.unread);
        findings.sort_by_key(|finding| finding.level);
        Ok(findings)
    }
}
