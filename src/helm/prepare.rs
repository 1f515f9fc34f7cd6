//! Renders the chart for both releases, and refuses what would not work. It changes nothing.

use std::ffi::OsString;
use std::path::Path;

use k8s_openapi::api::core::v1::Service;
use kube::api::{Api, ApiResource, DynamicObject, ListParams};
use serde::Deserialize;
use serde_json::{Value, json};

use super::canary::{self, CanaryObjects, MARK, Renderings, Selector};
use super::history::Baseline;
use super::{Event, HelmRelease, Stop, call, manifest};
use haldane_base::names;
use haldane_core::analysis::Workload;
use haldane_core::workload::labels;

const MAX_PODS: u32 = 1000;

/// How many pods the canary gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instances {
    Count(u32),
    /// Of stable's replicas.
    Percent(u32),
}

/// The chart to release, and how.
#[derive(Default)]
pub struct ChartChange {
    pub chart: String,
    /// The chart's values, and the rest of what helm is given.
    pub flags: Vec<OsString>,
    pub workload: Option<String>,
    /// The canary's pods, for a command that installs one.
    pub instances: Option<Instances>,
    pub more_kinds: Vec<String>,
    pub runs_canary_hooks: bool,
    pub runs_tests: bool,
    pub renders_on_server: bool,
    pub ignores_failed_history: bool,
    pub keeps_failed_install: bool,
    pub shows_manifests: bool,
}

/// A chart as helm renders it for one release, with its hooks.
pub struct Rendering {
    pub objects: Vec<Value>,
    values: Value,
    /// The digest of the chart and its values, and not of the objects, which may be random.
    pub digest: String,
}

/// A change that has been rendered and checked.
pub struct Prepared {
    pub baseline: Baseline,
    pub next: Rendering,
    /// Stable's Deployment once it is promoted.
    pub promoted: Workload,
    /// The canary beside stable. There is none for a first install, or for a promotion alone.
    pub pair: Option<Pair>,
}

/// The canary and stable as they will run side by side, with the pods of each.
pub struct Pair {
    pub canary: CanaryObjects,
    pub pods: u32,
    pub stable: Workload,
    pub stable_pods: u32,
}

/// The text is neither a count of pods nor a percentage.
#[derive(Debug, thiserror::Error)]
#[error("write a count from 1 to {MAX_PODS}, or a whole percentage such as 25%")]
pub struct InvalidInstances;

impl std::str::FromStr for Instances {
    type Err = InvalidInstances;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str, most| text.trim().parse().ok().filter(|number| (1..=most).contains(number));
        match text.trim().strip_suffix('%') {
            Some(percent) => number(percent, 100).map(Self::Percent).ok_or(InvalidInstances),
            None => number(text, MAX_PODS).map(Self::Count).ok_or(InvalidInstances),
        }
    }
}

impl Instances {
    fn beside(self, stable: u32) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => stable.saturating_mul(percent).div_ceil(100).max(1),
        }
    }
}

/// A Deployment's name and pod labels, for the queries.
pub fn workload_of(deployment: &Value) -> Workload {
    let labels = labels(deployment, "/spec/template/metadata/labels");
    Workload::named(manifest::name(deployment), labels)
}

/// Writes a file, and creates its folder if need be.
pub fn write(path: &Path, text: &str) -> Result<(), Stop> {
    let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    written.map_err(|error| Stop::CouldNotRun(format!("cannot write {}: {error}", path.display())))
}

/// Removes the times from a chart's JSON. Helm 4 says when each file was written, which differs in each checkout.
fn without_times(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !key.to_lowercase().ends_with("modtime"));
            fields.values_mut().for_each(without_times);
        }
        Value::Array(items) => items.iter_mut().for_each(without_times),
        _ => {}
    }
}

/// The digests of a chart's subcharts, which Helm's dry run leaves out. Those of a chart from a repository go with its
/// version.
fn subcharts(chart: &Path) -> Vec<String> {
    let root = if chart.is_dir() { chart.join("charts") } else { chart.into() };
    let files = walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().flatten();
    files.filter_map(|file| std::fs::read(file.path()).ok()).map(|bytes| names::digest(&bytes)).collect()
}

impl HelmRelease<'_> {
    /// Renders the chart as helm would upgrade it, so with the cluster's API versions, and the values that it would
    /// reuse.
    pub(super) async fn render(
        &self,
        release: &str,
        change: &ChartChange,
        first: Vec<OsString>,
    ) -> Result<Rendering, Stop> {
        let mode = if change.renders_on_server { "--dry-run=server" } else { "--dry-run=client" };
        let words = ["upgrade", release, &change.chart, "--install", mode, "--output=json"];
        let printed = match self.helm.run(&words, &[first, change.flags.clone()].concat()).await {
            Err(Stop::Failed(words)) => return Err(Stop::Refused(words)),
            printed => printed?,
        };
        // A registry's progress may come before it.
        let line = printed.split(|byte| *byte == b'\n').rfind(|line| line.starts_with(b"{")).unwrap_or_default();
        let mut release: Value = serde_json::from_slice(line)
            .map_err(|_| Stop::CouldNotRun("helm's dry run cannot be read: use Helm 3.13 or later".into()))?;
        let hooks = haldane_core::workload::list(&release, "/hooks").iter().map(|hook| &hook["manifest"]);
        let texts = [&release["manifest"]].into_iter().chain(hooks).filter_map(Value::as_str);
        let objects = texts.map(manifest::parse).collect::<Result<Vec<_>, _>>()?.concat();
        without_times(&mut release["chart"]);
        let values = Some(release["config"].take()).filter(Value::is_object).unwrap_or(json!({}));
        let inputs = json!([release["chart"], values, subcharts(Path::new(&change.chart))]);
        Ok(Rendering { objects, digest: names::digest(inputs.to_string().as_bytes()), values })
    }

    /// Reads stable's history and renders the chart. With `with_canary` it makes the canary too, unless this is a first
    /// install.
    pub(super) async fn prepare(&self, change: &ChartChange, with_canary: bool) -> Result<Prepared, Stop> {
        let baseline = self.helm.history(&self.name).await?.baseline(change.ignores_failed_history);
        let baseline =
            baseline.map_err(|why| Stop::Refused(format!("{} cannot be upgraded, since {why}", self.name)))?;
        let next = self.render(&self.name, change, Vec::new()).await?;
        let place = manifest::choose(&next.objects, change.workload.as_deref())?;
        let pair = match baseline.deployed.filter(|_| with_canary) {
            Some(revision) => Some(self.pair(change, &next, place, revision).await?),
            None => None,
        };
        Ok(Prepared { baseline, promoted: workload_of(&next.objects[place]), next, pair })
    }

    async fn pair(&self, change: &ChartChange, next: &Rendering, workload: usize, revision: u32) -> Result<Pair, Stop> {
        let printed = self.helm.run(&["get", "manifest", &self.name, &format!("--revision={revision}")], &[]).await?;
        let live = manifest::parse(&String::from_utf8_lossy(&printed))?;
        let name = manifest::name(&next.objects[workload]);
        // The new chart may have renamed it.
        let running = manifest::choose(&live, Some(name)).or_else(|_| manifest::choose(&live, None));
        let lacking =
            || Stop::Refused(format!("stable has no Deployment {name} to compare with: use plain `helm upgrade`"));
        let deployments = crate::cluster::targets(&self.client, haldane_api::TargetKind::Deployment);
        let running = manifest::name(&live[running.map_err(|_| lacking())?]);
        let stable = json!(call("read stable's Deployment", deployments.get_opt(running)).await?.ok_or_else(lacking)?);
        let stable_pods = stable["spec"]["replicas"].as_u64().unwrap_or(1) as u32;
        let selectors = self.selectors(&stable["spec"]["template"]["metadata"]["labels"]).await?;
        if selectors.is_empty() {
            (self.on_event)(Event::Warning(format!(
                "no Service selects the pods of {name}, so the canary gets only the work that it finds itself"
            )));
        }

        // The canary's release has no earlier values to reuse, so it is given those that stable would get.
        let values = self.folder.path().join("values.json");
        write(&values, &next.values.to_string())?;
        let rendered = self.render(&self.canary_name(), change, vec!["--values".into(), values.into()]).await.map_err(|stop| {
            let cure = "the chart has a fixed name, which the canary would share with stable: put the release's name in it, as by removing fullnameOverride";
            stop.reworded(|words| if words.contains("cannot be imported") { format!("{cure}. {words}") } else { words.into() })
        })?;
        let pods = change.instances.map_or(1, |instances| instances.beside(stable_pods));
        let (next, rendered, namespace, release) = (&next.objects, &rendered.objects, &self.helm.namespace, &self.name);
        let renderings =
            Renderings { next, rendered, live: &live, workload, selectors: &selectors, namespace, release, pods };
        let canary = canary::make(&renderings, change)?;
        Ok(Pair { canary, pods, stable: workload_of(&stable), stable_pods })
    }

    /// The selector of every Service that sends to pods with these labels, whether or not it is the chart's.
    async fn selectors(&self, pod_labels: &Value) -> Result<Vec<Selector>, Stop> {
        let services =
            Api::<DynamicObject>::default_namespaced_with(self.client.clone(), &ApiResource::erase::<Service>(&()));
        let all = call("list the Services", services.list(&ListParams::default())).await?;
        let selectors =
            all.into_iter().filter_map(|service| Selector::deserialize(&service.data["spec"]["selector"]).ok());
        let is_stables = |it: &Selector| !it.contains_key(MARK) && canary::selects(&json!(it), pod_labels);
        Ok(selectors.filter(is_stables).collect())
    }
}

#[test]
fn instances_are_a_count_or_a_share_of_stable_rounded_up() {
    for (text, stable, want) in [("2", 100, 2), ("25%", 10, 3), (" 25 % ", 8, 2), ("1%", 0, 1), ("100%", 3, 3)] {
        assert_eq!(text.parse::<Instances>().unwrap().beside(stable), want, "{text}");
    }
    for text in ["0", "0%", "101%", "1.5", "-1", "1001", "two"] {
        assert!(text.parse::<Instances>().is_err(), "{text}");
    }
}
