//! `haldane doctor`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use console::{Color, style};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::{self, call};
use super::providers::LocalProviders;
use super::screen::{plain, print};
use super::{Connection, Error, Exit, Output, files, view};
use crate::analysis::{self, Subject, Workload};
use crate::api::{CanarySpec, ConfigKind, Group, Plan, TemplateKind, TemplateRef};
use crate::base::{Time, names};
use crate::doctor::{self, Finding, Level, Surroundings};
use crate::plan::documents::{self, Documents, Object};
use crate::plan::{self, Reach};
use crate::routing::{self, Id};
use crate::runner::Runner;
use crate::workload::rival::RIVALS;
use crate::workload::{config, labels, list, template};

#[derive(clap::Args)]
pub struct Args {
    /// The Deployment
    #[arg(value_parser = connection::name)]
    deployment: String,
    /// The Canary or the templates that you mean to use; repeatable [default: its Canary, or the http template]
    #[arg(short, long)]
    file: Vec<PathBuf>,
    #[command(flatten)]
    providers: LocalProviders,
    /// Exit with 1 for a warning too
    #[arg(long)]
    strict: bool,
    /// With json, a list of the findings
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

/// Reads what it may, and notes what it may not.
struct Reader {
    client: Client,
    unread: Vec<Finding>,
}

impl Reader {
    /// `Err` if it cannot be told whether it exists.
    async fn get(&mut self, path: &str) -> Result<Option<Value>, Error> {
        let request = http::Request::get(path).body(Vec::new()).map_err(Error::could_not_run)?;
        let found = async {
            match self.client.request(request).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                found => found.map(Some),
            }
        };
        call(found).await.inspect_err(|Error(_, why)| {
            self.unread.push(Finding {
                level: Level::Warning,
                topic: "access",
                message: format!("not checked: {why}"),
            });
        })
    }

    fn inside(&self, group: &str, rest: &str) -> String {
        format!(
            "/{}{group}/namespaces/{}/{rest}",
            if group == "v1" { "api/" } else { "apis/" },
            self.client.default_namespace()
        )
    }

    async fn items(&mut self, path: &str) -> Vec<Value> {
        self.get(path).await.ok().flatten().map(|found| list(&found, "/items").to_vec()).unwrap_or_default()
    }

    async fn list(&mut self, group: &str, plural: &str) -> Vec<Value> {
        self.items(&self.inside(group, plural)).await
    }

    async fn surroundings(&mut self, name: &str) -> Result<Surroundings, Error> {
        let deployment = self.get(&self.inside("apps/v1", &format!("deployments/{name}"))).await?;
        let namespace = self.client.default_namespace();
        let deployment = deployment.ok_or(Error::input(format!(
            "there is no Deployment {name} in the namespace {namespace}: check the name and -n"
        )))?;
        let guard = self.get("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/haldane-guard").await;
        let mut around = Surroundings {
            has_guard: !matches!(guard, Ok(None)),
            canaries: self.list("haldane.dev/v1", "canaries").await,
            services: self.list("v1", "services").await,
            autoscalers: self.list("autoscaling/v2", "horizontalpodautoscalers").await,
            disruption_budgets: self.list("policy/v1", "poddisruptionbudgets").await,
            quotas: self.list("v1", "resourcequotas").await,
            claims: self.list("v1", "persistentvolumeclaims").await,
            deployment,
            ..Surroundings::default()
        };
        for rival in &RIVALS {
            let theirs = self.list(&format!("{}/{}", rival.group, rival.version), rival.plural).await;
            around.rivals.extend(theirs.into_iter().map(|object| (rival, object)));
        }
        for used in config::references(&mut template::of(&around.deployment)) {
            let plural = if used.kind == ConfigKind::Secret { "secrets" } else { "configmaps" };
            let object = self.get(&self.inside("v1", &format!("{plural}/{}", used.name))).await;
            around.config.extend(object.ok().map(|object| (used, object)));
        }
        Ok(around)
    }

    async fn route(&mut self, plan: &Plan) -> Option<BTreeMap<Id, Value>> {
        let mut objects = BTreeMap::new();
        for id in routing::objects(plan.routing.as_ref()?) {
            let path = self.inside(&id.kind.api_version(), &format!("{}/{}", id.kind.resource().1, id.name));
            objects.extend(self.get(&path).await.ok()?.map(|object| (id, object)));
        }
        Some(objects)
    }

    /// Ours, and those of each other tool that the Canary refers to.
    async fn templates(&mut self, spec: &CanarySpec) -> Documents {
        let mut paths = vec![
            self.inside("haldane.dev/v1", "analysistemplates"),
            "/apis/haldane.dev/v1/clusteranalysistemplates".into(),
        ];
        for reference in spec.references() {
            let namespace = reference
                .namespace
                .as_deref()
                .filter(|name| names::is_name(name))
                .unwrap_or(self.client.default_namespace());
            paths.extend(match reference.family().0 {
                Group::Haldane => Vec::new(),
                Group::Argo => vec![
                    self.inside("argoproj.io/v1alpha1", "analysistemplates"),
                    "/apis/argoproj.io/v1alpha1/clusteranalysistemplates".into(),
                ],
                Group::Flagger => vec![format!("/apis/flagger.app/v1beta1/namespaces/{namespace}/metrictemplates")],
            });
        }
        let mut installed = Documents::default();
        for path in BTreeSet::from_iter(paths) {
            for found in self.items(&path).await {
                if let Ok(Some(Object::Template(template))) = Object::read(&found) {
                    installed.templates.push(template);
                }
            }
        }
        installed
    }
}

/// The files' templates come first, then the cluster's, then the built-in one.
async fn plan(reader: &mut Reader, around: &Surroundings, files: &[PathBuf]) -> Result<Plan, Error> {
    let (given, mut shipped) = (files::read(files)?, Documents::default());
    shipped.read_shipped().map_err(Error::could_not_run)?;
    let spec = match doctor::canary_of(around) {
        _ if !files.is_empty() => given.canary().map_err(Error::input)?,
        Some(canary) => CanarySpec::deserialize(&canary["spec"]).map_err(Error::could_not_run)?,
        None => documents::using([TemplateRef::to((Group::Haldane, TemplateKind::ClusterAnalysisTemplate), "http")]),
    };
    let installed = reader.templates(&spec).await;
    let templates =
        |wanted: &TemplateRef| given.template(wanted).or(installed.template(wanted)).or(shipped.template(wanted));
    plan::build(&spec, &templates, &[], &Reach::offline()).map_err(files::in_files)
}

async fn try_queries(
    runner: &Runner,
    plan: &Arc<Plan>,
    around: &Surroundings,
    namespace: &str,
    name: &str,
) -> Vec<Finding> {
    let stable =
        doctor::canary_of(around).and_then(|canary| canary["status"]["stable"]["revision"].as_u64()?.try_into().ok());
    let running = stable.map_or(name.into(), |revision| names::workload(name, revision));
    let canary =
        Workload { name: running, labels: labels(&around.deployment, "/spec/template/metadata/labels"), pods: None };
    let subject = Subject {
        namespace: namespace.into(),
        target: name.into(),
        service: plan.routed_service(),
        canary,
        ..Subject::default()
    };
    let is_reachable = |gate: &&crate::api::Gate| {
        gate.prometheus.as_ref().is_none_or(|source| runner.reach.prometheus(source.address.as_deref()).is_ok())
    };
    let (tried, untried): (Vec<_>, Vec<_>) = plan.every_gate().into_iter().partition(is_reachable);
    let readings =
        runner.read_all(tried.iter().map(|gate| analysis::probe(gate, &subject, Time::now())).collect()).await;
    let finding = |level, message| Finding { level, topic: "metrics", message };
    let found = readings.iter().map(|reading| match analysis::missing(reading) {
        Some(missing) if reading.request.gate.advisory => finding(Level::Warning, missing),
        Some(missing) => finding(Level::Warning, format!("{missing}. A release would hold, and then roll back")),
        None => finding(Level::Note, format!("{} finds data on {}", reading.request.gate.name, subject.canary.name)),
    });
    let remarks = readings.iter().filter_map(analysis::probe::remark);
    found
        .chain(
            remarks.map(|remark| finding(if remark.is_warning { Level::Warning } else { Level::Note }, remark.message)),
        )
        .chain(doctor::enough_requests(plan, doctor::budget(around), &readings))
        .chain(
            untried
                .first()
                .map(|_| finding(Level::Note, "the Prometheus queries were not tried: give --prometheus-url".into())),
        )
        .collect()
}

pub async fn run(args: Args, connection: &Connection) -> Result<Exit, Error> {
    let runner = args.providers.runner()?;
    let mut reader = Reader { client: connection.client().await?, unread: Vec::new() };
    let mut around = reader.surroundings(&args.deployment).await?;
    let plan = Arc::new(plan(&mut reader, &around, &args.file).await?);
    around.route = reader.route(&plan).await;
    let mut findings = doctor::examine(&around, &plan);
    findings.extend(try_queries(&runner, &plan, &around, reader.client.default_namespace(), &args.deployment).await);
    findings.extend(reader.unread);
    findings.sort_by_key(|finding| finding.level);
    match args.output {
        Output::Json => print(&format!("{:#}", json!(findings))),
        Output::Text => findings.iter().for_each(|Finding { level, topic, message }| {
            let colour = [Color::Red, Color::Yellow, Color::Cyan][*level as usize];
            print(&format!("{} {topic:<11} {}", view::padded(&style(level).fg(colour).to_string(), 8), plain(message)));
        }),
    }
    let fails = |finding: &Finding| finding.level == Level::Refused || (args.strict && finding.level == Level::Warning);
    Ok(if findings.iter().any(fails) { Exit::Failed } else { Exit::Passed })
}
